"""What kernels are built from: vectors agree with NumPy, and the cache never runs stale code."""

import importlib
import sys

import numba
import numpy as np
import pytest

from skysift import simd
from skysift.jit import njit, was_cached


@pytest.mark.parametrize(("dtype", "width"), [(np.float64, 8), (np.float32, 32)])
def test_vectors_agree_with_numpy(dtype, width):
    kind = simd.VectorType(dtype, width)

    @njit()
    def work(given, out):
        a, b = simd.load(kind, given, 3), simd.load_row(kind, given, 2)
        simd.store(out, 0, a * b - simd.arange(kind) + 0.5)
        simd.store_row(out, 1, simd.where_greater(a, b, simd.saturate(a), simd.full(kind, 7)))
        simd.store_lanes(out, 2, b, 0b101)
        return simd.sum_lanes(a)

    given = np.random.default_rng(0).normal(size=3 * width).astype(np.float32)
    a, b, out = given[3 : 3 + width], given[2 * width :], simd.aligned(dtype, 3, width)
    assert work(given, out) == pytest.approx(a.sum(), abs=1e-5)
    assert out[0] == pytest.approx(a * b - np.arange(width) + 0.5, abs=1e-5)
    assert np.array_equal(out[1], np.where(a > b, a.clip(0, 1), 7))
    assert np.array_equal(out[2], b * np.isin(np.arange(width), (0, 2)))


SOURCES = {
    "its_constants": """
from typing import NamedTuple
STEP = 1
class Pair(NamedTuple):
    low: int; high: int
""",
    "its_callee": """
from skysift.jit import njit
from its_constants import STEP
@njit()
def inner(x):
    return x + STEP
""",
    "its_caller": """
from skysift.jit import njit
from its_callee import inner
from its_constants import Pair
@njit(cache=True)
def outer(pair: Pair):
    return inner(pair.low)
""",
}


def test_a_cached_kernel_follows_edits_to_other_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python's own cache misses an edit within a second
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source)

    def run_afresh():
        """Return the result, and whether it came from the cache."""
        caller = importlib.import_module("its_caller")
        result = caller.outer(caller.Pair(low=10, high=20))
        for name in SOURCES:
            del sys.modules[name]
        return result, bool(caller.outer.stats.cache_hits)

    assert [run_afresh(), run_afresh()] == [(11, False), (11, True)]
    for name, old, new, expected in [
        ("its_callee", "x + STEP", "x - STEP", 9),
        ("its_constants", "STEP = 1", "STEP = 2", 8),
        ("its_constants", "low: int; high: int", "high: int; low: int", 8),
    ]:
        path = tmp_path / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))
        assert [run_afresh(), run_afresh()] == [(expected, False), (expected, True)]


def test_a_cache_is_found_where_numba_keeps_it(tmp_path, monkeypatch):
    (tmp_path / "its_own.py").write_text(
        "from skysift.jit import njit\n@njit(cache=True)\ndef one(): return 1\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "elsewhere"))
    module = importlib.import_module("its_own")
    assert not was_cached(module)
    assert module.one() == 1 and was_cached(module) and not list(tmp_path.glob("__pycache__/*.nbi"))

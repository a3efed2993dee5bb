"""What more looks at a cell are worth, in confirmations. Raw information would undervalue confirming a hit.

A cell's *need* is the evidence, in log-odds, that it lacks to be confirmed. Looks that add a separation d² give a
target N(d²/2, d²) of it. A target that is left with a small need is worth most of a confirmation: one visit ends it.
"""

import math
from functools import cache

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.special import expit, ndtr

WORTH_SPREAD = 1.3  # of the need over which a hit's worth falls from most of a confirmation to little
NEEDS, DISTANCES = 48, 48  # the table's rows and columns
NEED_STEP, DISTANCE_STEP = 0.5, 0.25
ALL_PASSES = 1.4  # at one height give this many times the precision of one: only nearby places see a cell

# The kernels allocate nothing, so they do without reference counts, which would take most of their time.
entry = njit(cache=True, nogil=True, error_model="numpy", fastmath=True, _nrt=False)
kernel = njit(error_model="numpy", fastmath=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@cache
def gain_table(half_worth_need: float) -> NDArray:
    """Return, by need and added distance d, the share of a target's missing worth that it can expect to gain.

    A hit with `half_worth_need` is worth half a confirmation.
    """
    need, distance = np.arange(NEEDS)[:, None] * NEED_STEP, np.arange(DISTANCES) * DISTANCE_STEP
    edges = np.linspace(-4, 4, 82)
    left = (need - distance**2 / 2)[..., None] - distance[:, None] * (edges[1:] + edges[:-1]) / 2

    def worth(need: NDArray) -> NDArray:
        return np.where(need < 0, 1.0, expit((half_worth_need - need) / WORTH_SPREAD))

    after = worth(left) @ (np.diff(ndtr(edges)) / (ndtr(4) - ndtr(-4)))
    return np.maximum.accumulate(((after - worth(need)) / (1 - worth(need))).clip(0), axis=1)


@kernel
def gain_of(table: NDArray, need: float, added: float) -> float:
    """Read the table for an added separation d²."""
    row = min(max(need / NEED_STEP, 0.0), NEEDS - 1.001)
    column = min(math.sqrt(max(added, 0.0)) / DISTANCE_STEP, DISTANCES - 1.001)
    i, j = int(row), int(column)
    near = table[i, j] + (column - j) * (table[i, j + 1] - table[i, j])
    far = table[i + 1, j] + (column - j) * (table[i + 1, j + 1] - table[i + 1, j])
    return near + (row - i) * (far - near)


@kernel
def separation(first: float, second: float, persistent: float) -> float:
    """Return d² from the sums of the looks' precisions times their shifts, and times the squares of those.

    This is the separation of one level, as in `belief.Levels`; a plain model learns a little more.
    """
    return second * second / (second + persistent * first * first + 1e-12)


@kernel
def added_by_pass(first: float, second: float, persistent: float, precision: float, shift: float) -> float:
    """Return the d² that one more pass adds, given its precision over unseen ground."""
    # Looks with unlike shifts are from unlike heights, and share little of their noise.
    likeness = (min(second, first * shift) / max(second, first * shift, 1e-12)) ** 4
    new = max(precision - likeness * first * first / (second + 1e-12) / ALL_PASSES, 0.0)
    after = separation(first + new * shift, second + new * shift * shift, persistent)
    return after - separation(first, second, persistent)

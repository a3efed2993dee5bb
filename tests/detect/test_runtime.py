"""An accelerator is used only while it gives the CPU's results."""

import numpy as np
import pytest

from skysift.detect import runtime
from skysift.detect.network import BUILT_IN

GPU = "CUDAExecutionProvider"


class Accelerator:
    """Stands for a GPU's session, whose results are the CPU's after `change`."""

    def __init__(self, session, change):
        self.session, self.change, self.runs = session, change, 0

    def get_providers(self):
        return [GPU, runtime.CPU]

    def run(self, *given):
        self.runs += 1
        return [self.change(each, self.runs) for each in self.session.run(*given)]


def out_of_memory(scores, runs):
    if runs > 5:
        raise RuntimeError("out of memory")
    return scores


@pytest.mark.parametrize(
    ("change", "provider", "runs"),
    [
        (lambda x, _: x + 1e-5, GPU, 8),
        (lambda x, _: x + 0.05, runtime.CPU, 1),
        (out_of_memory, runtime.CPU, 6),
    ],
)
def test_results_are_those_of_the_cpu_whatever_the_accelerator_does(monkeypatch, change, provider, runs):
    weights = BUILT_IN["person"].read_bytes()
    cpu = runtime._session(weights, runtime.CPU, {})
    gpu = Accelerator(cpu, change)
    monkeypatch.setattr(runtime.onnxruntime, "get_available_providers", lambda: [GPU, runtime.CPU])
    monkeypatch.setattr(runtime, "_session", lambda _, name, __: gpu if name == GPU else cpu)
    model = runtime.OnnxModel(weights)
    for picture in np.random.default_rng(0).integers(0, 255, (8, 1, 64, 64, 3), np.uint8):
        given = {"input": picture}
        np.testing.assert_allclose(model.run(None, given), cpu.run(None, given), atol=1e-4)
    assert (model.provider, gpu.runs) == (provider, runs)

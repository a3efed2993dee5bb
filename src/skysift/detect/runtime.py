"""Running ONNX models: on one CPU thread, or on a GPU that ONNX Runtime offers and that gives the same results."""

import logging
from threading import Lock
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

CPU = "CPUExecutionProvider"
# In order of choice, each in full precision. Only a special build of ONNX Runtime has one.
ACCELERATORS: dict[str, dict[str, str]] = {
    "CUDAExecutionProvider": {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},
    "DmlExecutionProvider": {},
    "OpenVINOExecutionProvider": {"device_type": "GPU", "precision": "FP32"},
}
CHECKED_RUNS = 4  # an accelerator's first, which the CPU repeats
TOLERANCE = 1e-3  # absolute and relative; a stored score is coarser


class OnnxModel:
    """An ONNX model that any thread may run. An accelerator that fails, or differs from the CPU, is not used again."""

    def __init__(self, model: bytes) -> None:
        onnxruntime.set_default_logger_severity(4)
        onnxruntime.disable_telemetry_events()  # for builds that do not read ORT_DISABLE_TELEMETRY
        self._cpu, self._model = _session(model, CPU, {}), model
        self._accelerated: onnxruntime.InferenceSession | None = None
        self._turn, self._checked = Lock(), 0  # DirectML takes one run at a time
        offered = onnxruntime.get_available_providers()
        self.provider = next((name for name in ACCELERATORS if name in offered), CPU)

    @property
    def inputs(self) -> list[Any]:
        return self._cpu.get_inputs()

    @property
    def metadata(self) -> dict[str, str]:
        return self._cpu.get_modelmeta().custom_metadata_map

    def run(self, outputs: list[str] | None, inputs: dict[str, NDArray]) -> list[NDArray]:
        """Return the named outputs, or all."""
        with self._turn:
            if self.provider != CPU:
                try:
                    return self._accelerate(outputs, inputs)
                except Exception as error:  # each driver has errors of its own
                    logging.getLogger("skysift").info("%s is not used: %s", self.provider, error)
                    self.provider, self._accelerated = CPU, None
        return self._cpu.run(outputs, inputs)

    def _accelerate(self, outputs: list[str] | None, inputs: dict[str, NDArray]) -> list[NDArray]:
        self._accelerated = self._accelerated or _session(
            self._model, self.provider, ACCELERATORS[self.provider]
        )
        if self._accelerated.get_providers()[0] != self.provider:
            raise RuntimeError("it found no device")
        results = self._accelerated.run(outputs, inputs)
        if self._checked < CHECKED_RUNS:
            self._checked += 1
            for own, expected in zip(results, self._cpu.run(outputs, inputs), strict=True):
                if not np.allclose(own, expected, TOLERANCE, TOLERANCE):
                    raise ValueError("its results differ from the CPU's")
        return results


def _session(model: bytes, provider: str, settings: dict[str, str]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a second copy of the working memory
    options.log_severity_level = 4  # failures arrive as exceptions
    return onnxruntime.InferenceSession(model, options, [provider], [settings], enable_fallback=0)

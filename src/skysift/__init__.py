"""Drone search that knows what it has seen."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from skysift.errors import SkysiftError

if TYPE_CHECKING:
    from skysift.belief import Belief, ObservationModel, ScoreProcess
    from skysift.search import Search

__all__ = ["Belief", "ObservationModel", "ScoreProcess", "Search", "SkysiftError"]

# ONNX Runtime otherwise reports its use to Microsoft, from the moment that it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    # Numba and OpenCV take a second to import, which `skysift --help` must not pay.
    if name not in __all__:
        raise AttributeError(f"module 'skysift' has no attribute {name!r}")
    return getattr(import_module("skysift.search" if name == "Search" else "skysift.belief"), name)

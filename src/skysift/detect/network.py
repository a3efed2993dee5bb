"""Trained networks that give a dense logit map, run by ONNX Runtime."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import product
from typing import Annotated, Literal

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from pydantic import BaseModel, Field

FORMAT_VERSION = 1
CARD_KEY = "skysift"  # the entry of the ONNX metadata that holds the card
COARSEST_STRIDE = 16  # a network's input is a whole number of these cells
TILE_PX = 1792  # bounds the memory to a few hundred MB
MARGIN_PX = 96  # more than the network's reach, so that tiles join without a seam

_THREADS = ContextVar("threads", default=1)  # a scan has a frame on each core

Metres = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Card(BaseModel, frozen=True):
    """What a detector file says about itself."""

    version: int = FORMAT_VERSION
    kind: Literal["network", "hog"]
    target: str
    target_size_m: Metres  # the longer side of a typical box
    resolution_m: Metres
    native_resolution_m: Metres  # of the training images; assumed for an image of unknown scale
    stride: Literal[2, 4]  # picture pixels to a cell of the score map
    thermal: bool  # wants a white-hot grey picture
    threshold: float = Field(allow_inf_nan=False)  # a peak above it is a detection; set on held-out scenes

    @property
    def target_px(self) -> float:
        return self.target_size_m / self.resolution_m


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    """Have the models that are opened in this block share each picture among several threads."""
    token = _THREADS.set(count)
    try:
        yield
    finally:
        _THREADS.reset(token)


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # for builds that do not read ORT_DISABLE_TELEMETRY
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = _THREADS.get(), 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other threads need the cores
    options.log_severity_level = 4  # failures arrive as exceptions
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def score_in_tiles(picture: NDArray, stride: int, score_tile: Callable[[NDArray], NDArray]) -> NDArray:
    """Join the maps of overlapping tiles, each a whole number of the coarsest cells, into one."""
    rows, columns = (max(1, round(side / stride)) for side in picture.shape[:2])
    height, width = rows * stride, columns * stride
    # Dropping or repeating a line or two makes the map span the picture exactly, and blurs nothing.
    picture = cv2.resize(picture, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    below, beside = -height % COARSEST_STRIDE, -width % COARSEST_STRIDE
    picture = cv2.copyMakeBorder(picture, 0, below, 0, beside, cv2.BORDER_REPLICATE)
    scores = np.empty((rows, columns), np.float32)
    for y, x in product(range(0, height, TILE_PX), range(0, width, TILE_PX)):
        top, left = max(y - MARGIN_PX, 0), max(x - MARGIN_PX, 0)
        tile = score_tile(picture[top : y + TILE_PX + MARGIN_PX, left : x + TILE_PX + MARGIN_PX])
        core = scores[y // stride : (y + TILE_PX) // stride, x // stride : (x + TILE_PX) // stride]
        core[:] = tile[(y - top) // stride :, (x - left) // stride :][: core.shape[0], : core.shape[1]]
    return scores


class NetworkDetector:
    """A network made by `skysift train`. Its logits peak at the centre of each target."""

    def __init__(self, model: bytes, card: Card) -> None:
        self.card = card
        self.target = card.target
        self.target_size_m = card.target_size_m
        self.resolution_m = card.resolution_m
        self.native_resolution_m = card.native_resolution_m
        self.threshold = card.threshold
        self.thermal = card.thermal
        self._session = open_session(model)

    def score(self, picture: NDArray) -> NDArray:
        return score_in_tiles(picture, self.card.stride, self._score_tile)

    def _score_tile(self, tile: NDArray) -> NDArray:
        return self._session.run(None, {"input": self._features(tile)[None]})[0][0, 0]

    def _features(self, tile: NDArray) -> NDArray:
        return tile

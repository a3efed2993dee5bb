"""Trained networks that give a dense logit map, run by ONNX Runtime, alone or as a cascade."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise, product
from pathlib import Path
from typing import Annotated, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from skysift.detect.detector import CORES, FAST_REDUCTION, Detector, side_by_side
from skysift.detect.runtime import OnnxModel
from skysift.detect.sensor import rescale

SHEET_CROPS = 16  # scored at once: few enough to stay in the processor's cache

BUILT_IN = {
    name: Path(__file__).with_name("weights") / f"{name}.onnx" for name in ("person", "person-thermal")
}
FORMAT_VERSION = 1
CARD_KEY = "skysift"  # the entry of the ONNX metadata that holds the card
COARSEST_STRIDE = 16  # a network's input is a whole number of these cells
TILE_PX = 1792  # bounds the memory to a few hundred MB
MARGIN_PX = 96  # more than the network's reach, so that tiles join without a seam
# In multiples of the network's resolution. A frame that is finer has detail which a first look would lose.
CASCADE_FROM = 1.2
CASCADE_TARGET_PX = 16  # a first look at a target smaller than this loses too many


@dataclass(frozen=True)
class CascadeDetector:
    """A network on a frame that is coarser than it likes: a look at everything small, then at a few places enlarged.

    Enlarging a whole frame adds no detail, and multiplies the work. A network is unsure of a target at half its
    size, but still tells it from nearly all ground. The rule is local, so injected targets meet the same one as
    real people.
    """

    network: "NetworkDetector"
    resolution_m: float  # of the pictures that it is given
    first_m: float  # of the first look
    gate: float  # a peak of the first look above this gets the second
    crop_px: int  # the side of a second look

    def score(self, picture: NDArray) -> NDArray:
        first = self.network.score(rescale(picture, self.resolution_m / self.first_m))
        peaks = np.argwhere((first > self.gate) & (first >= cv2.dilate(first, np.ones((3, 3), np.uint8))))
        size, stride = np.array(picture.shape[1::-1]), self.network.card.stride
        cells = np.maximum(np.round(size * self._zoom / stride), 1).astype(int)
        corners = np.round((peaks[:, ::-1] + 0.5) * cells / first.shape[::-1]).astype(int)
        middles_px = corners * size / cells
        sheets = (middles_px[at : at + SHEET_CROPS] for at in range(0, len(corners), SHEET_CROPS))
        crops = side_by_side([partial(self._score_crops, picture, sheet) for sheet in sheets])
        reach = self.crop_px // stride // 4  # beyond the middle half, a crop's edges tell on the scores
        second = np.full(cells[::-1] + 2 * reach, -np.inf, np.float32)
        for (x, y), scores in zip(corners, chain.from_iterable(crops), strict=True):
            window = second[y : y + 2 * reach, x : x + 2 * reach]
            np.maximum(window, scores[reach:-reach, reach:-reach], out=window)
        second = second[reach:-reach, reach:-reach]
        return np.where(second > -np.inf, second, cv2.resize(np.minimum(first, self.gate), cells.tolist()))

    @property
    def _zoom(self) -> float:
        return self.resolution_m / self.network.resolution_m

    def _score_crops(self, picture: NDArray, middles_px: NDArray) -> list[NDArray]:
        crops, side = [], self.crop_px
        for middle_px in middles_px - 0.5:  # OpenCV puts a pixel's centre at whole numbers
            matrix = np.column_stack([self._zoom * np.eye(2), (side - 1) / 2 - self._zoom * middle_px])
            crops.append(
                cv2.warpAffine(picture, matrix, (side, side), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
            )
        return np.split(self.network.score_tile(np.vstack(crops)), len(crops))


Metres = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class ModelCard(BaseModel, frozen=True):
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


def score_in_tiles(picture: NDArray, stride: int, score_tile: Callable[[NDArray], NDArray]) -> NDArray:
    """Join the maps of overlapping tiles, each a whole number of the coarsest cells, into one."""
    rows, columns = (max(1, round(side / stride)) for side in picture.shape[:2])
    height, width = rows * stride, columns * stride
    # Dropping or repeating a line or two makes the map span the picture exactly, and blurs nothing.
    picture = cv2.resize(picture, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    below, beside = -height % COARSEST_STRIDE, -width % COARSEST_STRIDE
    picture = cv2.copyMakeBorder(picture, 0, below, 0, beside, cv2.BORDER_REPLICATE)
    across, down = (math.ceil(side / TILE_PX) for side in (width, height))
    while across * down % CORES.get():  # so that the cores finish together
        across, down = (across + 1, down) if width / across > height / down else (across, down + 1)

    def score_core(y_span: tuple[int, int], x_span: tuple[int, int]) -> NDArray:
        (y, bottom), (x, right) = y_span, x_span
        top, left = max(y - MARGIN_PX, 0), max(x - MARGIN_PX, 0)
        tile = score_tile(picture[top : bottom + MARGIN_PX, left : right + MARGIN_PX])
        return tile[
            (y - top) // stride : (bottom - top) // stride, (x - left) // stride : (right - left) // stride
        ]

    ys, xs = _spans(height, down), _spans(width, across)
    cores = side_by_side([partial(score_core, *spans) for spans in product(ys, xs)])
    return np.block([cores[at : at + len(xs)] for at in range(0, len(cores), len(xs))])[:rows, :columns]


def _spans(length_px: int, count: int) -> list[tuple[int, int]]:
    """Cut a side into at most `count` even parts, each a whole number of the coarsest cells."""
    edges = np.unique(np.linspace(0, math.ceil(length_px / COARSEST_STRIDE), count + 1).round().astype(int))
    return list(pairwise((COARSEST_STRIDE * edges).tolist()))


class NetworkDetector:
    """A network made by `skysift train`. Its logits peak at the centre of each target."""

    def __init__(self, model: bytes, card: ModelCard | None = None) -> None:
        """Without a `card`, the model's own is trusted."""
        self._model = OnnxModel(model)
        self.card = card = card or ModelCard.model_validate_json(self._model.metadata[CARD_KEY])
        self.target = card.target
        self.target_size_m = card.target_size_m
        self.resolution_m = card.resolution_m
        self.native_resolution_m = card.native_resolution_m
        self.threshold = card.threshold
        self.thermal = card.thermal

    def score(self, picture: NDArray) -> NDArray:
        return score_in_tiles(picture, self.card.stride, self.score_tile)

    def adapted(self, gsd_m: float) -> Detector:
        if gsd_m < CASCADE_FROM * self.resolution_m or self.card.target_px < 2 * CASCADE_TARGET_PX:
            return self
        first_m = 2 * self.resolution_m
        return self._cascade(min(gsd_m, first_m), first_m, below=2.4, lengths=2.2)

    def reduced(self) -> Detector:
        """Scores of the reduced frame alone lie far below the threshold, so its best places are enlarged again."""
        gsd_m = FAST_REDUCTION * self.resolution_m
        return self._cascade(gsd_m, gsd_m, below=1.6, lengths=1.8)

    def _cascade(self, gsd_m: float, first_m: float, below: float, lengths: float) -> CascadeDetector:
        """Look again at peaks up to `below` the threshold, in crops of so many target `lengths`."""
        crop_px = COARSEST_STRIDE * math.ceil(lengths * self.card.target_px / COARSEST_STRIDE)
        return CascadeDetector(self, gsd_m, first_m, self.threshold - below, crop_px)

    def score_tile(self, tile: NDArray) -> NDArray:
        return self._model.run(None, {"input": self._features(tile)[None]})[0][0, 0]

    def _features(self, tile: NDArray) -> NDArray:
        return tile

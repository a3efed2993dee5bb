"""People from any side and at any scale: a network that gives boxes, for frames that are tilted or have no GSD."""

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax

from skysift.detect.boxes import SAME_OBJECT_IOU, Found, distinct, find_in_tiles, overlaps, peaked_map
from skysift.detect.detector import Detector
from skysift.detect.network import NetworkDetector
from skysift.detect.runtime import OnnxModel
from skysift.detect.selection import BOTH, EnsembleDetector
from skysift.detect.sensor import Sensor, rescale

WEIGHTS = Path(__file__).with_name("weights") / "any-view.onnx"
STRIDE, COARSEST_STRIDE = 8, 16
MAX_TILE_PX, OVERLAP_PX = 1120, 160
NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))  # the cells that a peak must top
MAX_BOXES = 1000  # of all views of one picture
FLOOR = 0.03  # the least confidence of a box
THRESHOLD = 0.45  # a box with a higher logit is a detection; set on held-out photos of COCO and HERIDAL

ZOOMS = (0.35, 1.0, 1.5, 2.2)  # of the views of a picture whose scale is unknown
MAX_VIEW_PX = 25e6  # a picture is not enlarged beyond this, to bound the time
# A view counts most for a box that it shows at this length, and less by this law.
BEST_PX, LOG_SPREAD = 100, 0.7

# The height over the width at which a box begins to show someone from the side, and surely does.
UPRIGHT = 1.2, 1.7
# The logit that an overhead detector's peak is worth at its threshold, and for each unit above. Set like `THRESHOLD`.
OVERHEAD_LOGIT, LOGIT_PER_MARGIN = 0.0, 0.5
SIDE_PENALTY = 1.0  # on an overhead detector's peaks, in a picture that is plainly from the side


class AnyViewNetwork:
    """Finds people who are about 24 to 300 pixels long, upright or from above."""

    def __init__(self, model: bytes) -> None:
        self._model = OnnxModel(model)

    def boxes(self, picture: NDArray, zoom: float = 1.0) -> Found:
        """Return the boxes in a BGR picture, in its own pixels and best first, found with its sides times `zoom`."""
        shown = picture if zoom == 1 else rescale(picture, zoom)
        tile_shape = _even_tile_px(shown.shape[0]), _even_tile_px(shown.shape[1])
        boxes, logits = find_in_tiles(shown, tile_shape, OVERLAP_PX, self._boxes_in_tile)
        return boxes * np.tile(np.divide(picture.shape[1::-1], shown.shape[1::-1]), 2), logits

    def boxes_at_any_scale(self, picture: NDArray, max_zoom: float = math.inf) -> Found:
        """Return boxes as `boxes` does, each with its mean confidence over views of several sizes.

        Every other view is mirrored. Clutter seldom passes for a person in all of them.
        """
        height, width = picture.shape[:2]
        limit = max(min(max_zoom, math.sqrt(MAX_VIEW_PX / (height * width))), 1)
        zooms, views = [zoom for zoom in ZOOMS if zoom <= limit], []
        for zoom, mirrored in zip(zooms, cycle([True, False])):
            views.append(view := self.boxes(cv2.flip(picture, 1) if mirrored else picture, zoom))
            if mirrored:
                view[0][:, 0] = width - view[0][:, 0]
        boxes, logits = map(np.concatenate, zip(*views, strict=True))
        boxes = boxes[distinct(boxes, logits)[:MAX_BOXES]]
        confidences = [
            np.where(overlaps(boxes, seen) > SAME_OBJECT_IOU, expit(own), 0).max(axis=1, initial=FLOOR)
            for seen, own in views
        ]
        off_best = np.log(np.outer(zooms, boxes[:, 2:].max(axis=1)) / BEST_PX) / LOG_SPREAD
        logits = logit((confidences * softmax(-(off_best**2) / 2, axis=0)).sum(axis=0))
        order = np.argsort(-logits, kind="stable")
        return boxes[order], logits[order]

    def _boxes_in_tile(self, tile: NDArray) -> Found:
        below, beside = (-side % COARSEST_STRIDE for side in tile.shape[:2])
        tile = cv2.copyMakeBorder(tile, 0, below, 0, beside, cv2.BORDER_REPLICATE)
        cells = self._model.run(None, {"input": tile[None]})[0][0]
        y, x = np.nonzero((cells[0] > logit(FLOOR)) & (cells[0] >= cv2.dilate(cells[0], NEIGHBOURS)))
        logits, left, top, right, bottom = cells[:, y, x].astype(float)  # from the cell's centre
        centres = STRIDE * (x + 0.5) + (right - left) / 2, STRIDE * (y + 0.5) + (bottom - top) / 2
        return np.column_stack([*centres, left + right, top + bottom]), logits


@cache
def built_in() -> AnyViewNetwork:
    return AnyViewNetwork(WEIGHTS.read_bytes())


def with_overhead_peaks(found: Found, at_px: NDArray, margins: NDArray) -> tuple[NDArray, NDArray]:
    """Join a picture's boxes and an overhead detector's (n, 2) peaks; return points and logits, best first.

    `margins` are the peaks' scores less that detector's threshold. It is the better one from above, and is often wrong
    from the side, so its peaks count for less where the surest boxes are upright.
    """
    boxes, logits = found[0], found[1].copy()
    votes = np.maximum(logits - OVERHEAD_LOGIT, 0) ** 2
    upright = np.interp(boxes[:, 3] / boxes[:, 2], UPRIGHT, (-1, 1))
    from_side = max(votes @ upright / (votes.sum() + 0.1), 0)  # a weak box or two decide nothing
    worth = OVERHEAD_LOGIT + LOGIT_PER_MARGIN * np.arcsinh(margins) - SIDE_PENALTY * from_side
    # A peak belongs to the best box that holds it, unless that is a weak one, which may be wide of the mark.
    held = (np.abs(at_px[:, None] - boxes[:, :2]) < boxes[:, 2:] / 2).all(axis=2) & (
        logits > worth[:, None] - 1
    )
    alone = ~held.any(axis=1)
    if not alone.all():
        np.maximum.at(logits, held[~alone].argmax(axis=1), worth[~alone])
    points, logits = np.vstack([boxes[:, :2], at_px[alone]]), np.concatenate([logits, worth[alone]])
    order = np.argsort(-logits, kind="stable")
    return points[order], logits[order]


@dataclass(frozen=True)
class TiltedDetector:
    """The `person` network, and on its scale of scores the boxes of those whom it misses: the upright, near and far."""

    network: NetworkDetector
    form: Detector  # of the network, as it suits the frame
    threshold: float
    target_size_m: float
    native_resolution_m: float

    @classmethod
    def of(cls, network: NetworkDetector) -> "TiltedDetector":
        return cls(network, network, network.threshold, network.target_size_m, network.native_resolution_m)

    @property
    def resolution_m(self) -> float:
        return self.form.resolution_m

    def adapted(self, gsd_m: float) -> Detector:
        return replace(self, form=self.network.adapted(gsd_m))

    def reduced(self) -> Detector:
        return self.network.reduced()  # people are too small for boxes in the fast mode's picture

    def score(self, picture: NDArray) -> NDArray:
        scores, (boxes, logits) = self.form.score(picture), built_in().boxes(picture)
        floor, tops = (
            self.threshold + (each - THRESHOLD) / LOGIT_PER_MARGIN for each in (logit(FLOOR), logits)
        )
        bumps = cv2.resize(peaked_map(boxes, tops, floor, *picture.shape[:2]), scores.shape[::-1])
        return np.where(bumps > floor + 1e-3, np.maximum(scores, bumps), scores)


def finds_people_from_above(sensor: Sensor) -> bool:
    """Tell whether a sensor is one of the built-in ones for people in colour, which this network can help."""
    return sensor.name in ("person", BOTH)


def for_tilted_view(sensor: Sensor) -> Sensor:
    """Return the sensor that scores, and is measured on, a frame which does not look down."""
    if not finds_people_from_above(sensor):
        return sensor
    own = sensor.detector
    network = own.person if isinstance(own, EnsembleDetector) else own
    assert isinstance(network, NetworkDetector)
    tilted = TiltedDetector.of(network)
    return replace(
        sensor, detector=replace(own, person=tilted) if isinstance(own, EnsembleDetector) else tilted
    )


def _even_tile_px(length_px: int) -> int:
    """Return the side of the fewest equal tiles that cover a length with their overlap."""
    count = max(math.ceil((length_px - OVERLAP_PX) / (MAX_TILE_PX - OVERLAP_PX)), 1)
    return math.ceil((length_px + (count - 1) * OVERLAP_PX) / count)

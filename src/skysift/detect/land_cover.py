"""What covers the ground in a frame: a network reads the picture, and parallax against other frames checks it.

A cover map has four rows: the fractions of canopy, scrub, water and unknown ground. The rest is open ground.
"""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.detect.runtime import OnnxModel
from skysift.register.masks import black_bars, filled
from skysift.register.relief import Relief

WEIGHTS = Path(__file__).with_name("weights") / "land-cover.onnx"
GSD_M = 0.2  # at which the network works, as far as these bounds on the picture's longer side allow
MIN_SIDE_PX, MAX_SIDE_PX = 256, 576
SIDE_STEP_PX = 32
HIDING_HEIGHT_M = 1.5
RAISED_ODDS = 50.0  # on real flights, parallax raises 50 to 98% of canopy and 1 or 2% of open ground
# The network is taken to be this often wrong about open ground, so that what parallax contradicts is unknown.
MISSED_CANOPY = 1 / RAISED_ODDS


@cache
def _model() -> OnnxModel:
    return OnnxModel(WEIGHTS.read_bytes())


def _classify(picture: NDArray, gsd_m: float) -> NDArray:
    """Return (5, rows, columns) probabilities of open ground, canopy, scrub, water and sky in a BGR picture.

    The maps span the picture, with a value for about every 1.6 m. `gsd_m` is the ground size of its pixels.
    """
    longer = max(picture.shape[:2])
    scale = np.clip(longer * gsd_m / GSD_M, MIN_SIDE_PX, MAX_SIDE_PX) / longer
    size = [SIDE_STEP_PX * max(round(side * scale / SIDE_STEP_PX), 2) for side in picture.shape[1::-1]]
    small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    return _model().run(None, {"rgb": cv2.dnn.blobFromImage(small, 1 / 255, swapRB=True)})[0][0]


def colour_cover(picture: NDArray, gsd_m: float, relief: Relief) -> NDArray:
    """Return a BGR picture's cover map with a fifth row for sky or cloud, as (5, rows, columns).

    Parallax can only add to the odds of a tree. It cannot clear ground, because the top of a closed wood is
    often taken for the ground's surface.
    """
    probability = _classify(filled(picture, black_bars(picture)), gsd_m)
    if np.isfinite(relief.agreement).any():
        raised = _raised(picture, gsd_m, relief)
        raised = cv2.resize(raised, probability.shape[:0:-1], interpolation=cv2.INTER_AREA)
        probability[1] = (probability[1] + MISSED_CANOPY * raised * probability[0]) * RAISED_ODDS**raised
        probability /= probability.sum(axis=0)
    open_ground, canopy, scrub, water, sky = probability
    sure = _ramp(np.max([open_ground, canopy + scrub, water], axis=0), 0.5, 0.7)
    return np.stack([*(sure * np.array([canopy, scrub, water])), 1 - sure, _ramp(sky, 0.5, 0.9)])


def thermal_cover(picture: NDArray, gsd_m: float, relief: Relief) -> NDArray:
    """Return (4, rows, columns) fractions by parallax alone.

    Ground is open only where another frame agrees with it. Smooth ground may as well be water or a crown.
    """
    raised = _raised(picture, gsd_m, relief)
    unconfirmed = 1 - _ramp(cv2.medianBlur(np.nan_to_num(relief.agreement), 5), 0.4, 0.6)
    return np.stack([raised, 0 * raised, 0 * raised, (1 - raised) * unconfirmed])


def _raised(picture: NDArray, gsd_m: float, relief: Relief) -> NDArray:
    """Return from 0 to 1, in the relief's shape, where parallax shows something above head height.

    That is where it measures such a height, or where the picture has detail that no other frame agrees with at
    any height near the ground. Smooth ground agrees with nothing, and is not raised.
    """
    scale = min(gsd_m / GSD_M, 1.0)
    size = [max(round(side * scale), 8) for side in picture.shape[1::-1]]
    grey = cv2.cvtColor(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2GRAY)
    light = cv2.LUT(grey, np.log(np.arange(256) + 0.2 * cv2.mean(grey)[0] + 1).astype(np.float32))
    detail = cv2.convertScaleAbs(light - cv2.blur(light, (7, 7)), alpha=600)
    # A median, so that the edge of a road or of a shadow does not make the ground beside it rough. That of
    # 5 x 5 medians of 3 x 3 is close to one of 15 x 15, and twenty times as fast.
    roughness = cv2.medianBlur(cv2.medianBlur(detail, 3)[1::3, 1::3], 5) / np.float32(600)
    detailed = _ramp(cv2.resize(roughness, relief.agreement.shape[::-1]), 0.025, 0.05)
    agreement = cv2.medianBlur(np.fmin(relief.agreement, np.float32(1)), 5)
    return detailed * np.maximum(_ramp(-agreement, -0.68, -0.5), _ramp(relief.height_m, HIDING_HEIGHT_M, 2.2))


def cover_of_cells(cells: NDArray, cover: NDArray, size: int) -> NDArray:
    """Return the (4, size) cover of a grid from (n, 4) looks' fractions at (n,) `cells`; 0 where there is no look.

    A look that cannot tell gives way to one that can. A crown leans across the ground from frame to frame, so
    ground that is hidden in most frames is under it, and ground that is hidden in few is not.
    """
    weights = 1 - 0.9 * cover[:, 3].astype(np.float32)
    total = np.maximum(np.bincount(cells, weights, size), 1e-9)
    canopy, scrub, water, unknown = (np.bincount(cells, weights * each, size) / total for each in cover.T)
    known = np.maximum(1 - unknown, 1e-9)
    woody = known * _ramp((canopy + scrub) / known, 0.15, 0.7)
    tall = _ramp(canopy / (canopy + scrub + 1e-9), 0.15, 0.5)  # in doubt it is the class that hides more
    water = np.minimum(known * _ramp(water / known, 0.3, 0.7), known - woody)
    return np.array([woody * tall, woody * (1 - tall), water, unknown])


def _ramp(values: NDArray, low: float, high: float) -> NDArray:
    return np.clip((values - low) / (high - low), 0, 1)

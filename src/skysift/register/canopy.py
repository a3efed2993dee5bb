"""Where a frame shows something that could hide a person, and not the ground."""

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.register.relief import Relief

LEAF_SCALE_M = 0.17  # the ground size of a pixel at which crowns are roughest against fields
HIDING_HEIGHT_M = 1.5


def find_canopy(picture: NDArray, resolution_m: float, relief: Relief) -> NDArray:
    """Return a map of 0 (open) to 1 (hidden), of the relief's shape, for a BGR picture.

    Parallax decides where it can: textured ground that no other frame agrees with is not on the ground.
    Texture decides the rest, and catches a closed forest whose top was taken for the ground.
    """
    scale = min(resolution_m / LEAF_SCALE_M, 1.0)
    size = (max(round(picture.shape[1] * scale), 8), max(round(picture.shape[0] * scale), 8))
    small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)
    light = cv2.LUT(grey, np.log(np.arange(256) + 0.2 * cv2.mean(grey)[0] + 1).astype(np.float32))
    detail = cv2.convertScaleAbs(light - cv2.blur(light, (7, 7)), alpha=600)
    # A median, so that the edge of a road or of a shadow does not make the ground beside it rough. That of
    # 5 x 5 medians of 3 x 3 is close to one of 15 x 15, and twenty times as fast.
    roughness = cv2.medianBlur(cv2.medianBlur(detail, 3)[1::3, 1::3], 5) / np.float32(600)
    blue, green, red = cv2.blur(small, (15, 15))[1::3, 1::3].transpose(2, 0, 1).astype(np.float32)
    greenness = (2 * green - blue - red) / (blue + green + red + 1)
    rough, leafy = (cv2.resize(m, relief.agreement.shape[::-1]) for m in (roughness, greenness))

    by_texture = _ramp(rough, 0.06, 0.10)
    agreement = cv2.medianBlur(np.fmin(relief.agreement, np.float32(1)), 5)
    off_ground = np.maximum(_ramp(-agreement, -0.68, -0.5), _ramp(relief.height_m, HIDING_HEIGHT_M, 2.2))
    by_parallax = np.maximum(
        off_ground * _ramp(rough, 0.025, 0.05), 0.6 * by_texture * _ramp(leafy, 0.03, 0.1)
    )
    return np.where(np.isnan(relief.agreement), by_texture, by_parallax)


def _ramp(values: NDArray, low: float, high: float) -> NDArray:
    return np.clip((values - low) / (high - low), 0, 1)

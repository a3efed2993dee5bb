"""Pictures and maps as small files in memory."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

CROP_SIZES = 2.4  # the side of a crop, in target lengths
CROP_PX = 104
MOST_VIEWS = 48  # crops of one object


def to_jpeg(picture: NDArray, quality: int = 80) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def to_png(picture: NDArray) -> bytes:
    return cv2.imencode(".png", picture)[1].tobytes()


def from_file(data: bytes) -> NDArray:
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED))


@dataclass(frozen=True)
class Map:
    """Real values in 256 steps."""

    png: bytes
    low: float
    step: float

    @classmethod
    def of(cls, values: NDArray, low: float, high: float) -> "Map":
        step = max(high - low, 1e-6) / 255
        return cls(to_png(np.clip((values - low) / step + 0.5, 0, 255).astype(np.uint8)), low, step)

    def values(self) -> NDArray:
        return from_file(self.png) * np.float32(self.step) + np.float32(self.low)


def sample(values: NDArray, at: NDArray) -> NDArray:
    """Return a map's values at (n, 2) shares of its width and height."""
    size = np.array(values.shape[1::-1])
    column, row = np.clip(np.nan_to_num(at) * size, 0, size - 1).astype(np.intp).T
    return values[row, column]

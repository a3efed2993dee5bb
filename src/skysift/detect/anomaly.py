"""The detector of odd colours, which needs no training."""

import math
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from skysift.detect.detector import FAST_REDUCTION
from skysift.jit import njit

ANOMALY_TARGET_PX = 10
REACH_PX = 60  # how far around a pixel its colour is looked for
CLEAR_PX = 11  # beyond this, a pixel cannot be of the same target
NEAREST_PX = 5
SAMPLES = 256
LIGHTNESS = 0.2  # against chroma: sun and shade change lightness far more than clothing does
NOISE = 0.7  # colour differences below this mean nothing


@cache
def _surround(detail: float) -> NDArray:
    """Return (row, column) offsets on a spiral that winds inwards, closer together as it goes."""
    radius = detail * np.geomspace(REACH_PX, NEAREST_PX, round(detail * SAMPLES))
    angle = np.arange(len(radius)) * np.pi * (3 - 5**0.5)
    return np.round(radius[:, None] * np.column_stack([np.sin(angle), np.cos(angle)])).astype(np.int64)


@dataclass(frozen=True)
class AnomalyDetector:
    """Unlike a local mean and covariance, a nearest-colour test is not set off by edges, lines or shadows."""

    size_m: float
    detail: float = 1.0  # scales every length in pixels

    @property
    def resolution_m(self) -> float:
        return self.size_m / (self.detail * ANOMALY_TARGET_PX)

    def reduced(self) -> "AnomalyDetector":
        return replace(self, detail=1 / FAST_REDUCTION)

    def score(self, picture: NDArray) -> NDArray:
        colour = _evened(cv2.cvtColor(picture, cv2.COLOR_BGR2Lab).astype(np.float32))
        surround, reach = _surround(self.detail), round(self.detail * REACH_PX)
        padded = np.pad(colour.transpose(2, 0, 1), ((0, 0), (reach, reach), (reach, reach)), "reflect")
        outer = int((np.hypot(*surround.T) >= self.detail * CLEAR_PX).sum())
        oddness = _oddness(np.ascontiguousarray(padded), reach, surround, outer)
        odd = np.log(cv2.GaussianBlur(oddness, (0, 0), self.detail) + NOISE)
        window = (round(15 * self.detail) | 1,) * 2
        usual = cv2.blur(cv2.blur(odd, window), window)
        return odd - 0.6 * usual + 0.08 * cv2.GaussianBlur(_rarity(colour), (0, 0), self.detail)


def _evened(lab: NDArray) -> NDArray:
    """Shrink the directions of colour in which this ground varies most."""
    lab *= np.array([LIGHTNESS, 1, 1], np.float32)
    detail = (lab - cv2.blur(lab, (9, 9))).reshape(-1, 3)[::5]
    variance, axes = np.linalg.eigh(detail.T @ detail / len(detail) + 0.2 * np.eye(3))
    return cv2.transform(lab, (axes * (variance / np.exp(np.log(variance).mean())) ** -0.3).T)


def _rarity(colour: NDArray) -> NDArray:
    """Return minus the log of each colour's fraction of the picture, which finds things as large as a tent."""
    planes = [
        np.clip(plane / 2 - (plane.mean() / 2 - 24), 0, 47).astype(np.int32) for plane in cv2.split(colour)
    ]
    planes = [plane - max(plane.min() - 2, 0) for plane in planes]  # most of the cube is empty
    shape = [min(int(plane.max()) + 3, 48) for plane in planes]
    bins = (planes[0] * shape[1] + planes[1]) * shape[2] + planes[2]
    fraction = np.bincount(bins.ravel(), minlength=math.prod(shape)).astype(np.float32) / bins.size
    return -np.log(gaussian_filter(fraction.reshape(shape), 1.0, truncate=2).ravel() + 1e-6)[bins]


@njit(cache=True, nogil=True, fastmath=True)
def _oddness(padded: NDArray, reach: int, surround: NDArray, outer: int) -> NDArray:
    """Return the distance from each pixel's colour to the second nearest in its surround.

    The inner ring rules out lines and bush-sized patches; the outer ring alone has a say too, so that a
    target somewhat larger than expected does not rule out itself.
    """
    rows, columns = padded.shape[1] - 2 * reach, padded.shape[2] - 2 * reach
    oddness = np.zeros((rows, columns), np.float32)
    first, second = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for row in range(rows):
        first[:], second[:] = 1e9, 1e9
        y = row + reach
        a0, a1, a2 = padded[0, y, reach:], padded[1, y, reach:], padded[2, y, reach:]
        for start, end, fraction in ((0, outer, 0.25), (outer, len(surround), 1.0)):
            for sample in range(start, end, 2):  # two at a time are three times as fast
                other = min(sample + 1, end - 1)
                absent = np.float32(1e9 if other == sample else 0.0)
                v, u = y + surround[sample, 0], reach + surround[sample, 1]
                b0, b1, b2 = padded[0, v, u:], padded[1, v, u:], padded[2, v, u:]
                v, u = y + surround[other, 0], reach + surround[other, 1]
                c0, c1, c2 = padded[0, v, u:], padded[1, v, u:], padded[2, v, u:]
                for x in range(columns):
                    to_b = (a0[x] - b0[x]) ** 2 + (a1[x] - b1[x]) ** 2 + (a2[x] - b2[x]) ** 2
                    to_c = (a0[x] - c0[x]) ** 2 + (a1[x] - c1[x]) ** 2 + (a2[x] - c2[x]) ** 2 + absent
                    nearest = min(first[x], to_b)
                    second[x] = min(second[x], max(to_b, first[x]), max(to_c, nearest))
                    first[x] = min(nearest, to_c)
            for x in range(columns):
                oddness[row, x] += np.float32(fraction) * np.sqrt(second[x])
    return oddness

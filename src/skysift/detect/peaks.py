"""The peaks of a score map."""

import cv2
import numpy as np
from numpy.typing import NDArray


def find_peaks(scores: NDArray, radius_px: float, most: int) -> tuple[NDArray, NDArray]:
    """Return the best `most` points that top all within `radius_px`, and their scores, best first.

    Points are (n, 2), as shares of the map's width and height, placed between pixels by a parabola.
    """
    scores = np.ascontiguousarray(scores, np.float32)
    side = 2 * max(round(radius_px), 1) + 1
    window = np.ones((side, side), np.uint8)
    tops = (scores >= cv2.dilate(scores, window)) & (scores > cv2.erode(scores, window))
    row, column = np.nonzero(tops)
    # Tops within reach of each other are equal, as on a level one. The first of them stands for all.
    order = np.full(scores.shape, np.inf, np.float32)
    order[row, column] = np.arange(len(row))
    first = np.flatnonzero(order[row, column] == cv2.erode(order, window)[row, column])
    kept = first[np.argsort(-scores[row[first], column[first]], kind="stable")[:most]]
    row, column = row[kept], column[kept]
    padded, top = np.pad(scores, 1, mode="edge"), scores[row, column]
    at = []
    for middle, before, after in (
        (column, padded[row + 1, column], padded[row + 1, column + 2]),
        (row, padded[row, column + 1], padded[row + 2, column + 1]),
    ):
        at.append(middle + 0.5 + 0.5 * (after - before) / np.maximum(2 * top - before - after, 1e-9))
    return np.column_stack(at) / scores.shape[::-1], top

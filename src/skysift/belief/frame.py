"""Checking a frame's cells and scores in one pass. Apart from `checks`, so that priors do without Numba."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skysift.belief.checks import floats, numbers, on_grid
from skysift.belief.lanes import kernel
from skysift.errors import InputError

_LARGEST_SCORE = 1e30  # looks are kept as float32


def in_order(
    cells: NDArray, size: int, scores: ArrayLike, scale: NDArray | float
) -> tuple[NDArray, NDArray, NDArray | float]:
    """Return a frame's cells in ascending order, with their scores and their scale."""
    scores = np.ascontiguousarray(floats(scores, "scores", cells.shape))
    if not len(cells) or _sound(cells, size, scores):
        return cells, scores, scale
    on_grid(cells, size)
    order = np.argsort(cells)
    cells, scores = cells[order], numbers(scores, "scores", cells.shape)[order]
    if len(repeated := cells[1:][cells[1:] == cells[:-1]]):
        raise InputError(f"Cell {repeated[0]} is listed twice in one frame.")
    if not _sound(cells, size, scores):
        raise InputError(f"scores must lie within {_LARGEST_SCORE:g} of 0; got {np.abs(scores).max():g}.")
    return cells, scores, np.take(scale, order) if np.ndim(scale) else scale


@kernel
def _sound(cells: NDArray, size: int, scores: NDArray) -> bool:
    """Whether the cells ascend within the grid and the scores can be kept, in one pass over both."""
    sound = cells[0] >= 0 and cells[-1] < size and abs(scores[0]) < _LARGEST_SCORE
    for i in range(np.uint64(1), np.uint64(len(cells))):
        sound &= (cells[i] > cells[i - np.uint64(1)]) & (abs(scores[i]) < _LARGEST_SCORE)
    return sound

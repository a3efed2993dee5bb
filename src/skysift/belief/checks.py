"""Turning a caller's arguments into arrays, or saying what is wrong with them."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skysift.errors import InputError


def numbers(value: ArrayLike, name: str, shape: tuple[int | None, ...]) -> NDArray:
    """Return `value` as finite floats of the given shape, in which None stands for any length."""
    array = floats(value, name, shape)
    if not (all(map(math.isfinite, array.ravel().tolist())) if array.size <= 3 else np.isfinite(array).all()):
        raise InputError(f"{name} must be finite; got {array[~np.isfinite(array)].flat[0]}.")
    return array


def floats(value: ArrayLike, name: str, shape: tuple[int | None, ...]) -> NDArray:
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from error
    if array.shape != shape and (
        array.ndim != len(shape)
        or any(n not in (None, got) for n, got in zip(shape, array.shape, strict=True))
    ):
        raise InputError(f"{name} must have shape {str(shape).replace('None', 'n')}; got {array.shape}.")
    return array


def indices(value: ArrayLike, name: str) -> NDArray:
    """Return `value` as a contiguous (n,) array of int64."""
    array = np.asarray(value)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"{name} must be a list of whole numbers; got {array.dtype} of shape {array.shape}.")
    return np.ascontiguousarray(array, dtype=np.int64)


def one_or_each(value: ArrayLike, name: str, count: int) -> NDArray:
    """Return `value` as one finite float or `count` of them."""
    return numbers(value, name, (count,) if np.ndim(value) else ())


def on_grid(cells: NDArray, size: int) -> None:
    if len(cells) and not 0 <= cells.min() <= cells.max() < size:
        raise InputError(f"Cell {cells[(cells < 0) | (cells >= size)][0]} is outside 0 to {size - 1}.")

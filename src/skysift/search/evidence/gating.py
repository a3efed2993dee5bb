"""Data association: deciding which measurements are of one object.

Every step that joins detections or sightings uses this module. A measurement may join an object only within a *gate*,
a distance on the ground, and the assignment is greedy: the best measurement, or the closest pair, chooses first.
The steps differ only in their gates, and in what else they ask of a pair.
"""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

SAME_COLOUR = 45.0  # the max distance between the BGR of two views of one object
# The min cosine of the verifier's vectors. On two real flights, 94 and 99% of pairs of views of one object reach it.
SAME_APPEARANCE = 0.3
# The verifier's log odds beyond which a candidate is called a person, or an object: the worse mistake.
SEEMS_PERSON, SEEMS_OBJECT = 0.0, -2.0

T = TypeVar("T")


class Associator(Generic[T]):
    """The objects found so far, each at a place on the ground, for measurements that arrive best first."""

    def __init__(self) -> None:
        self._objects: list[T] = []
        self._places_m = np.empty((64, 2))
        self._rows: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._objects)

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects)

    def add(self, new: T, place_m: ArrayLike, instead_of: T | None = None) -> None:
        """Start an object at a (2,) east and north, or put it in the place of one that it has absorbed."""
        if instead_of is None:
            row = len(self)
            self._objects.append(new)
            if row == len(self._places_m):
                self._places_m = np.tile(self._places_m, (2, 1))
        else:
            self._objects[row := self._rows.pop(id(instead_of))] = new
        self._places_m[row], self._rows[id(new)] = place_m, row

    def match(
        self, place_m: ArrayLike, gate_m: float, accepts: Callable[[T, float], bool], tries: int | None = None
    ) -> T | None:
        """Return the nearest object within `gate_m` of a (2,) place that `accepts` takes for the same, or None.

        `accepts` is given an object and its distance in metres. Only the nearest `tries` are offered to it.
        """
        away_m = np.hypot(*(self._places_m[: len(self)] - np.asarray(place_m)).T)
        gated = np.flatnonzero(away_m < gate_m)
        for row in gated[np.argsort(away_m[gated], kind="stable")][:tries].tolist():
            if accepts(self._objects[row], away_m.item(row)):
                return self._objects[row]
        return None


def one_to_one(ours: NDArray, theirs: NDArray, order: NDArray) -> NDArray:
    """Return the indices of the pairs to keep, so that no value of `ours`, nor any of `theirs`, is in two.

    Both are (pairs,) integers from 0. `order` lists the pairs, best first, and each is kept if both its ends are free.
    """
    ours, theirs = ours[order], theirs[order]
    kept = (np.bincount(ours)[ours] == 1) & (np.bincount(theirs)[theirs] == 1)  # nearly all have no rival
    our_taken, their_taken = set[int](), set[int]()
    for pair in np.flatnonzero(~kept).tolist():
        if ours.item(pair) not in our_taken and theirs.item(pair) not in their_taken:
            kept[pair] = True
            our_taken.add(ours.item(pair))
            their_taken.add(theirs.item(pair))
    return order[kept]


def same_colour(bgr: NDArray, others: NDArray) -> NDArray:
    """Return which of (..., 3) float colours could be a view of the same object as a (3,) one."""
    return np.linalg.norm(others - bgr, axis=-1) < SAME_COLOUR


def same_appearance(vectors: NDArray | None, ours: NDArray | int, theirs: NDArray | int) -> NDArray:
    """Return which pairs of rows of the verifier's (n, d) vectors could be one object. A row of zeros could be any."""
    if vectors is None:
        return np.ones(np.broadcast(ours, theirs).shape, bool)
    a, b = vectors[ours].astype(np.float32), vectors[theirs].astype(np.float32)
    return ((a * b).sum(axis=-1) > SAME_APPEARANCE) | ~a.any(axis=-1) | ~b.any(axis=-1)


def local_maxima(image: NDArray) -> NDArray:
    """Return a flat mask of the cells of a fused (rows, columns) map that no neighbour exceeds: one for each object."""
    return (image >= cv2.dilate(image, np.ones((3, 3)))).ravel()

"""Cutting a long flight into blocks, since adjusting frames together costs more than in proportion."""

from collections.abc import Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from skysift.register.pairs import width_m
from skysift.register.shots import Shot

MOST_FRAMES = 600


def blocks_of(where_m: NDArray, members: NDArray) -> list[NDArray]:
    """Return the members in compact groups, each in ascending order."""
    if len(members) <= MOST_FRAMES:
        return [np.sort(members)]
    places_m = where_m[members, :2]
    order = np.argsort(places_m[:, np.ptp(places_m, axis=0).argmax()], kind="stable")
    return [block for half in np.array_split(members[order], 2) for block in blocks_of(where_m, half)]


def touching(shots: Sequence[Shot], blocks: Sequence[NDArray]) -> NDArray:
    """Return (blocks, blocks) flags: whether frames of the two may overlap."""
    where_m = np.array([shot.position_m[:2] for shot in shots])
    reach_m = np.array([width_m(shot) for shot in shots])[:, None] / 2
    low = np.array([(where_m - reach_m)[block].min(axis=0) for block in blocks])
    high = np.array([(where_m + reach_m)[block].max(axis=0) for block in blocks])
    return np.asarray(((low[:, None] <= high) & (low <= high[:, None])).all(axis=2))


def waves_of(touch: NDArray, first: int | None) -> list[list[int]]:
    """Return the blocks in turns, such that no two of a turn touch. `first` has a turn to itself."""
    turn, start = np.full(len(touch), -1), int(first is not None)
    if first is not None:
        turn[first] = 0
    for block in np.flatnonzero(turn < 0):
        turn[block] = next(number for number in count(start) if number not in turn[touch[block]])
    return [np.flatnonzero(turn == number).tolist() for number in range(turn.max() + 1)]

"""Candidates' numbers, which never change. Each is tied to a pixel of one frame, so it outlasts new poses."""

import numpy as np
from numpy.typing import NDArray

from skysift.search.assessed.leads import BY_EYE, ON_A_WEAK_ONE, ONE_OBJECT, Leads, length_in
from skysift.search.stored.records import Frame, Numbered
from skysift.search.stored.store import Store

LONGEST_RUN = 4096  # of numbers in one record


def stored_numbers(store: Store, after: int = 0) -> tuple[NDArray, Numbered]:
    """Return the numbers that were given after one, and what they are tied to."""
    runs = {first: store.get(Numbered, first) for first in store.numbers(Numbered) if first > after}
    runs = runs or {0: Numbered.lost(0)}
    numbers = np.concatenate([first + np.arange(len(run.frames)) for first, run in runs.items()])
    columns = zip(*((run.frames, run.at, run.place_m) for run in runs.values()), strict=True)
    return numbers, Numbered(*map(np.concatenate, columns))


class Numbering:
    """`ids` has the number of each lead, or 0."""

    def __init__(self, store: Store, leads: Leads, size_m: float) -> None:
        self._store, self._leads, self._size_m = store, leads, size_m
        self.ids, self._last = np.zeros(len(leads), int), 0
        self._restore()

    def give(self, sightings: NDArray) -> None:
        """Number the leads of these sightings that have none, in order."""
        leads, seen = self._leads.lead[sightings], self._leads.seen
        if self.ids[leads].all():
            return
        with self._store.transaction():
            self._restore()  # another reviewer may have come to the same leads first
            new = self.ids[leads] == 0
            self.ids[leads[new]] = self._last + 1 + np.arange(new.sum())
            left = sightings[new]
            while len(left):
                # Damage takes a whole record, so the low numbers, which get the verdicts, share theirs with few.
                run, left = np.split(left, [min(1 + self._last // 16, LONGEST_RUN)])
                looks = seen.starts[run]
                self._store.put(
                    Numbered(seen.frames[looks], seen.at[looks], seen.place_m[run]), self._last + 1
                )
                self._last += len(run)

    def _restore(self) -> None:
        numbers, tied = stored_numbers(self._store, self._last)
        self._last, seen = int(numbers.max(initial=self._last)), self._leads.seen
        # Nearly every number is still where it was given, and needs no search.
        clearest = seen.starts[:-1]
        still, sightings = _equal_pairs(
            _key(tied.frames, tied.at), _key(seen.frames[clearest], seen.at[clearest])
        )
        moved = np.flatnonzero(np.bincount(still, minlength=len(numbers)) == 0)
        which, near, lengths = self._near(tied.frames[moved], tied.at[moved])
        claims, sightings = np.r_[still, moved[which]], np.r_[sightings, near]
        drift_m = np.hypot(*(seen.place_m[sightings] - tied.place_m[claims]).T)
        self._settle(
            numbers[claims], self._leads.lead[sightings], np.r_[np.zeros(len(still)), lengths], drift_m
        )

    def _near(self, frames: NDArray, at: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return pairs of one of these pixels and a sighting that it may mean, and the target lengths between."""
        seen = self._leads.seen
        looks = np.flatnonzero(np.isin(seen.frames, frames))
        which, found = _equal_pairs(frames, seen.frames[looks])
        sightings, (used, row) = seen.owners[looks[found]], np.unique(frames[which], return_inverse=True)
        length = [length_in(self._store.get(Frame, frame), self._size_m) for frame in used.tolist()]
        lengths = np.hypot(*((seen.at[looks[found]] - at[which]) / np.reshape(length, (-1, 2))[row]).T)
        near = lengths < np.where(self._leads.flight[sightings] == BY_EYE, ON_A_WEAK_ONE, ONE_OBJECT)
        return which[near], sightings[near], lengths[near]

    def _settle(self, numbers: NDArray, leads: NDArray, lengths: NDArray, drift_m: NDArray) -> None:
        """Among rival claims the close ones come first, and of those the oldest number."""
        alone = (
            (np.bincount(numbers)[numbers] == 1) & (np.bincount(leads)[leads] == 1) & (self.ids[leads] == 0)
        )
        self.ids[leads[alone]] = numbers[alone]
        numbers, leads, lengths = numbers[~alone], leads[~alone], lengths[~alone]
        order, given = np.lexsort((drift_m[~alone], lengths, numbers, lengths > 0.5)), set()
        for number, lead in zip(numbers[order].tolist(), leads[order].tolist(), strict=True):
            if not self.ids[lead] and number not in given:
                self.ids[lead] = number
                given.add(number)


def _key(frames: NDArray, at: NDArray) -> NDArray:
    """Return 64 bits for each place in a frame. The odd factor spreads the frame's number over them all."""
    bits = np.ascontiguousarray(at, np.float32).view(np.uint64)[:, 0]
    return bits ^ (frames.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def _equal_pairs(ours: NDArray, theirs: NDArray) -> tuple[NDArray, NDArray]:
    """Return the two indices of every pair of equal values."""
    our_order, their_order = np.argsort(ours), np.argsort(theirs)
    first, end = (np.searchsorted(theirs[their_order], ours[our_order], side) for side in ("left", "right"))
    counts = end - first
    found = np.repeat(end - counts.cumsum(), counts) + np.arange(counts.sum())
    return np.repeat(our_order, counts), their_order[found]

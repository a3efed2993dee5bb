"""The sightings of every flight and the reviewers' marks, joined into one lead for each object."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skysift.search.review.marks import sighting_of
from skysift.search.review.verdicts import Mark
from skysift.search.stored.records import Evidence, Frame, Sighting, Sightings, Verdict
from skysift.search.stored.store import Store

BY_EYE = 0  # stands for the flight of a mark's sighting, whose position is the mark's number
ONE_OBJECT = 1.3  # in target lengths
ON_A_WEAK_ONE = 0.6  # weak objects are many, so a mark must be this near to mean one
FARTHEST_M = 200.0  # outside a flight's map, for an earlier object to be one of its own


@dataclass(frozen=True, eq=False)
class Leads:
    """`seen` holds each flight's sightings in turn, and then the marks. The next three are columns of it."""

    seen: Sightings
    flight: NDArray
    position: NDArray  # in its flight's evidence
    lead: NDArray
    strongest: NDArray  # for each lead, the sighting with the highest ratio

    def __len__(self) -> int:
        return len(self.strongest)

    def sightings(self, lead: int) -> list[int]:
        order, starts = self._grouped
        return order[starts[lead] : starts[lead + 1]].tolist()

    @cached_property
    def _grouped(self) -> tuple[NDArray, list[int]]:
        return np.argsort(self.lead, kind="stable"), [0, *np.bincount(self.lead).cumsum().tolist()]

    @property
    def marks(self) -> list[int]:
        """The sightings that reviewers made, oldest first."""
        return np.flatnonzero(self.flight == BY_EYE).tolist()

    def count_frames(self, among: NDArray) -> NDArray:
        """Return how many frames each lead has among some of `seen`'s looks."""
        of_look = self.lead[self.seen.owners]
        counts = np.bincount(of_look[among], minlength=len(self))
        for lead in set(self.lead[self.marks].tolist()):  # only a mark shares frames with another sighting
            looks = np.r_[tuple(map(self.seen.looks_of, self.sightings(lead)))]
            counts[lead] = len(set(self.seen.frames[looks][among[looks]].tolist()))
        return counts


def gather_leads(
    store: Store, evidence: Mapping[int, Evidence], verdicts: Mapping[int, Verdict], size_m: float
) -> Leads:
    marks = {
        number: sighting
        for number, mark in store.all(Mark).items()
        if number in verdicts and (sighting := sighting_of(store, mark, evidence.keys()))
    }
    parts = {flight: each.sightings for flight, each in evidence.items()}
    parts[BY_EYE] = Sightings.of(marks.values())
    seen, flights = Sightings.joined(parts.values()), np.repeat(list(parts), list(map(len, parts.values())))
    position = np.concatenate([*(np.arange(len(e.sightings)) for e in evidence.values()), list(marks)])
    joiner = _Joiner(seen, size_m)
    for flight, each in evidence.items():
        joiner.add_flight(np.flatnonzero(flights == flight), np.reshape(each.grid.bounds_m, (2, 2)))
    for index, marked in enumerate(marks.values(), len(seen) - len(marks)):
        joiner.add_mark(index, marked, length_in(store.get(Frame, marked.frames[0]), size_m))
    return Leads(seen, flights, position.astype(int), joiner.lead, joiner.strongest)


def length_in(frame: Frame, size_m: float) -> tuple[float, float]:
    """Return a length on the ground as shares of a frame's width and height."""
    length_px = size_m / frame.resolution_m
    return length_px / frame.tags.width, length_px / frame.tags.height


class _Joiner:
    def __init__(self, seen: Sightings, size_m: float) -> None:
        self.seen, self.size_m = seen, size_m
        self.lead, self.strongest = np.full(len(seen), -1), np.empty(0, int)
        self._first_m = np.empty((0, 2))  # where each lead was first seen

    def add_flight(self, new: NDArray, corners_m: NDArray) -> None:
        (west, south), (east, north) = corners_m + np.array([[-FARTHEST_M], [FARTHEST_M]])
        x, y = self._first_m.T
        near = np.flatnonzero((x > west) & (x < east) & (y > south) & (y < north))
        if len(near) and len(new):
            mine, theirs = self._same_objects(new, self.strongest[near])
            again, leads = new[mine], near[theirs]
            self.lead[again] = leads
            stronger = self.seen.log_ratio[again] > self.seen.log_ratio[self.strongest[leads]]
            self.strongest[leads[stronger]] = again[stronger]
        self._start(new[self.lead[new] < 0])

    def add_mark(self, index: int, marked: Sighting, length: tuple[float, float]) -> None:
        """A mark joins the object that it points at, if that is known already."""
        seen = self.seen
        lengths = np.hypot(*(seen.place_m - seen.place_m[index]).T) / self.size_m
        looks = np.flatnonzero(seen.frames == marked.frames[0])
        lengths[seen.owners[looks]] = np.hypot(*((seen.at[looks] - marked.at[0]) / length).T)
        near = np.flatnonzero((lengths < np.where(seen.alert, ONE_OBJECT, ON_A_WEAK_ONE))[:index])
        if len(near):
            self.lead[index] = self.lead[min(near, key=lambda other: (not seen.alert[other], lengths[other]))]
        else:
            self._start(np.array([index]))

    def _start(self, sightings: NDArray) -> None:
        self.lead[sightings] = len(self.strongest) + np.arange(len(sightings))
        self.strongest = np.concatenate([self.strongest, sightings])
        self._first_m = np.concatenate([self._first_m, self.seen.place_m[sightings]])

    def _same_objects(self, new: NDArray, old: NDArray) -> tuple[NDArray, NDArray]:
        """Pair a flight's sightings one to one with earlier ones, after taking out the GPS's shift between them."""
        from scipy.spatial import KDTree  # slow to import, and one flight does without

        s, close_m = self.seen, 0.9 * self.size_m + 0.3
        before, after = s.place_m[old], s.place_m[new]
        tree, strong = KDTree(before, balanced_tree=False), np.flatnonzero(s.alert[new])[:200]
        about = tree.query_ball_point(after[strong], math.sqrt(2) * np.minimum(s.error_m[new[strong]], 8.0))
        pairs = [(i, j) for i, others in zip(strong, about, strict=True) for j in others if s.alert[old[j]]]
        if pairs:
            steps = np.array([before[j] - after[i] for i, j in pairs])
            agree = np.hypot(*(axis[:, None] - axis for axis in steps.T)) < close_m / 2
            after = after + steps[agree[np.argmax(agree.sum(axis=1) - 0.01 * np.hypot(*steps.T))]].mean(
                axis=0
            )
        distance, nearest = tree.query(after)
        other = old[nearest]
        error_m = np.maximum(s.error_m[new], s.error_m[other])
        within = distance < np.where(s.matched[new] & s.matched[other], close_m, error_m)
        alike = np.flatnonzero(within & ((distance < close_m) | (s.alert[new] == s.alert[other])))
        alike = alike[np.argsort(distance[alike], kind="stable")]
        theirs, first = np.unique(nearest[alike], return_index=True)
        return alike[first], theirs

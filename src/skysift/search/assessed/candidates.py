"""The objects of every flight as one list of candidates, whose numbers never change."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skysift.search.review.marks import sighting_of
from skysift.search.review.verdicts import MARKED, Mark, standing
from skysift.search.stored.records import Evidence, Frame, Numbered, Sighting, Verdict
from skysift.search.stored.store import Store

BY_EYE = 0  # stands for a flight in the key of a mark's sighting, whose index is the mark's number
URGENT = 0.05  # a candidate this likely is worth a visit even if it raised no alert
ONE_OBJECT = 1.3  # in target lengths
ON_A_WEAK_ONE = 0.6  # weak objects are many, so a mark must be this near to mean one
FARTHEST_M = 200.0  # outside a flight's map, for an earlier object to be one of its own


class Seen(NamedTuple):
    """A sighting's place in a flight's evidence, and its clearest view, which tells whether it is still there."""

    flight: int
    position: int
    frame: int
    x: float  # shares of the frame's width and height
    y: float


@dataclass(frozen=True)
class Candidate:
    id: int
    probability: float  # if not `rated`, only that of the ground under it
    lat: float
    lon: float
    error_m: float  # the radius that holds 95% of true positions
    looks: int
    shown_in: int  # the looks in which it stands out
    alert: bool
    log_ratio: float
    matched: bool
    in_prior: bool
    verdict: str | None
    reopened: bool  # it had a verdict, and has raised an alert in looks that were not reviewed
    note: str
    sightings: tuple[Seen, ...]  # in the order in which to show them
    frames: tuple[int, ...]  # every one that had it in view
    mark: int | None  # if a reviewer marked it, the number of that verdict

    @property
    def rated(self) -> bool:
        """Whether its probability means anything. The detector's says nothing of a thing that it missed."""
        return self.mark is None or self.alert or self.verdict is not None

    @property
    def urgent(self) -> bool:
        """Whether it is open, and worth a close look or a walk."""
        return self.verdict is None and (self.status != "weak" or self.probability >= URGENT)

    @property
    def status(self) -> str:
        """Its verdict, or else `alert`, `marked` or `weak`."""
        return self.verdict or ("alert" if self.alert else "weak" if self.mark is None else MARKED)


@dataclass(eq=False)
class Lead:
    """One object over all flights, on its way to being a candidate."""

    sightings: dict[tuple[int, int], Sighting]
    id: int | None = None
    verdict: Verdict | None = None
    mark: int | None = None  # the latest
    note: str = ""

    @property
    def unreviewed(self) -> dict[tuple[int, int], Sighting]:
        """The sightings that the verdict does not cover. It may have been a rock then, and a person now."""
        if self.verdict is None:
            return self.sightings
        reviewed = set(self.verdict.frames)
        return {
            key: s
            for key, s in self.sightings.items()
            if s.alert and (reviewed.isdisjoint(s.frames) or not reviewed.issuperset(s.alerts_in))
        }

    @property
    def standing_verdict(self) -> str | None:
        if self.verdict is None or (self.verdict.kind != "found" and self.unreviewed):
            return None
        return self.verdict.kind

    @property
    def best(self) -> tuple[tuple[int, int], Sighting]:
        if len(self.sightings) == 1:  # as nearly all have
            return next(iter(self.sightings.items()))
        return max((self.unreviewed or self.sightings).items(), key=lambda item: item[1].log_ratio)


def gather_leads(store: Store, evidence: Mapping[int, Evidence], size_m: float) -> list[Lead]:
    leads = _joined(evidence, size_m)
    verdicts = standing(store)
    for number, mark in store.all(Mark).items():
        if number in verdicts and (sighting := sighting_of(store, mark, evidence.keys())):
            if (lead := _meant_by(store, sighting, leads, size_m)) is None:
                leads.append(lead := Lead({}))
            lead.sightings[BY_EYE, number], lead.mark, lead.note = sighting, number, verdicts[number].note
    _restore_numbers(store.all(Numbered), leads)
    latest = {verdict.candidate: verdict for verdict in verdicts.values() if verdict.candidate}
    for lead in leads:
        if verdict := latest.get(lead.id or 0):
            lead.verdict, lead.note = None if verdict.kind == MARKED else verdict, verdict.note or lead.note
    return leads


def _joined(evidence: Mapping[int, Evidence], size_m: float) -> list[Lead]:
    leads: list[Lead] = []
    first_m = np.empty((0, 2))  # where each was first seen
    for flight, each in evidence.items():
        low_m, high_m = np.reshape(each.grid.bounds_m, (2, 2))
        near = np.flatnonzero(((first_m > low_m - FARTHEST_M) & (first_m < high_m + FARTHEST_M)).all(axis=1))
        owners = _same_objects([leads[index].best[1] for index in near.tolist()], each.sightings, size_m)
        places_m = []
        for index, sighting in enumerate(each.sightings):
            if index in owners:
                leads[near[owners[index]]].sightings[flight, index] = sighting
            else:
                leads.append(Lead({(flight, index): sighting}))
                places_m.append((sighting.east_m, sighting.north_m))
        first_m = np.concatenate([first_m, np.reshape(places_m, (-1, 2))])
    return leads


def _meant_by(store: Store, marked: Sighting, leads: Sequence[Lead], size_m: float) -> Lead | None:
    """Return the object that a mark points at, if it is known already."""
    frame, nearest = marked.frames[0], []
    reach = _length_in(store.get(Frame, frame), size_m)
    for lead in leads:
        for each in lead.sightings.values():
            if frame in each.frames:
                lengths = math.hypot(*(each.at[each.frames.index(frame)] - marked.at[0]) / reach)
            else:
                lengths = math.hypot(each.east_m - marked.east_m, each.north_m - marked.north_m) / size_m
            if lengths < (ONE_OBJECT if each.alert else ON_A_WEAK_ONE):
                nearest.append((not each.alert, lengths, lead))
    return min(nearest, key=lambda claim: claim[:2])[2] if nearest else None


def _length_in(frame: Frame, size_m: float) -> tuple[float, float]:
    length_px = size_m / frame.resolution_m
    return length_px / frame.tags.width, length_px / frame.tags.height


def _same_objects(old: Sequence[Sighting], new: Sequence[Sighting], size_m: float) -> dict[int, int]:
    """Pair a flight's sightings one to one with earlier ones, after taking out the GPS's shift between them."""
    if not old or not new:
        return {}
    from scipy.spatial import KDTree  # slow to import, and one flight does without

    before, after = (np.array([(s.east_m, s.north_m) for s in side]) for side in (old, new))
    tree, close_m = KDTree(before), 0.9 * size_m + 0.3
    strong = [i for i, s in enumerate(new) if s.alert][:200]
    steps = np.array(
        [
            before[j] - after[i]
            for i in strong
            for j in tree.query_ball_point(after[i], math.sqrt(2) * min(new[i].error_m, 8.0))
            if old[j].alert
        ]
    ).reshape(-1, 2)
    if len(steps):
        agree = np.linalg.norm(steps[:, None] - steps, axis=2) < close_m / 2
        after = after + steps[agree[np.argmax(agree.sum(axis=1) - 0.01 * np.hypot(*steps.T))]].mean(axis=0)
    distance, nearest = tree.query(after)
    owners: dict[int, int] = {}
    taken: set[int] = set()
    for i in np.argsort(distance).tolist():
        j = int(nearest[i])
        reach_m = close_m if new[i].matched and old[j].matched else max(new[i].error_m, old[j].error_m)
        if (
            distance[i] < reach_m
            and j not in taken
            and (distance[i] < close_m or new[i].alert == old[j].alert)
        ):
            owners[i] = j
            taken.add(j)
    return owners


def _restore_numbers(numbered: Mapping[int, Numbered], leads: Sequence[Lead]) -> None:
    # Nearly every number is still where it was given, and needs no search.
    clearest = defaultdict(list)
    for lead in leads:
        for sighting in lead.sightings.values():
            clearest[sighting.frames[0], *sighting.at[0].tolist()].append(lead)
    claims, moved = [], {}
    for number, mark in numbered.items():
        if unmoved := clearest.get((mark.frame, *mark.at)):
            claims += [(False, number, 0.0, lead) for lead in unmoved]
        else:
            moved[number] = mark
    frames = {mark.frame for mark in moved.values()}
    in_frame = defaultdict(list)
    for lead in leads:
        for key, sighting in lead.sightings.items():
            if not frames.isdisjoint(sighting.frames):
                for frame, at in zip(sighting.frames, sighting.at.tolist(), strict=True):
                    in_frame[frame].append((lead, at, ON_A_WEAK_ONE if key[0] == BY_EYE else ONE_OBJECT))
    for number, mark in moved.items():
        for lead, (x, y), within in in_frame[mark.frame]:
            lengths = math.hypot((x - mark.at[0]) / mark.reach[0], (y - mark.at[1]) / mark.reach[1])
            if lengths < within:
                claims.append((lengths > 0.5, number, lengths, lead))
    given = set()
    for _, number, _, lead in sorted(claims, key=lambda claim: claim[:3]):
        if lead.id is None and number not in given:
            lead.id = number
            given.add(number)


def give_numbers(store: Store, leads: Sequence[Lead], size_m: float, last: int) -> None:
    """Number the leads that have none, in order. `last` was the highest number when they were gathered."""
    if not (new := [lead for lead in leads if lead.id is None]):
        return
    with store.transaction():
        since = {number: store.get(Numbered, number) for number in store.numbers(Numbered) if number > last}
        _restore_numbers(since, new)  # another reviewer may have come to the same leads first
        last = max(since, default=last)
        for lead in new:
            if lead.id is None:
                last = lead.id = last + 1
                sighting = lead.best[1]
                reach = _length_in(store.get(Frame, sighting.frames[0]), size_m)
                store.put(Numbered(sighting.frames[0], tuple(sighting.at[0].tolist()), reach), last)

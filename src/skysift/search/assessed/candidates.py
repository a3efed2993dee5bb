"""The objects that a search lists. There may be 100,000, so they are columns, and an object is made on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skysift.geo.projection import Projection
from skysift.search.assessed.judging import Judged
from skysift.search.assessed.leads import BY_EYE, Leads
from skysift.search.review.verdicts import MARKED

URGENT = 0.05  # a candidate this likely is worth a visit even if it raised no alert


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
    reopened: bool  # it had a verdict, and has raised an alert in looks that were not reviewed
    note: str
    status: str  # its verdict, or else `alert`, `marked` or `weak`
    rated: (
        bool  # whether its probability means anything; the detector's says nothing of a thing that it missed
    )
    urgent: bool  # whether it is open, and worth a close look or a walk
    verdict: str | None
    mark: int | None  # if a reviewer marked it, the number of that verdict
    sightings: tuple[Seen, ...]  # in the order in which to show them
    frames: tuple[int, ...]  # every one that had it in view


@dataclass(frozen=True, eq=False)
class Candidates(Sequence[Candidate]):
    """A column for each field of `Candidate`, with "" and 0 for None. A slice or a mask gives `Candidates`."""

    leads: Leads
    lead: NDArray
    first: NDArray  # the sighting to show first
    place_m: NDArray
    id: NDArray
    probability: NDArray
    lat: NDArray
    lon: NDArray
    error_m: NDArray
    looks: NDArray
    shown_in: NDArray
    alert: NDArray
    log_ratio: NDArray
    matched: NDArray
    in_prior: NDArray
    reopened: NDArray
    note: NDArray
    verdict: NDArray
    mark: NDArray

    @classmethod
    def of(
        cls, leads: Leads, judged: Judged, ids: NDArray, chance: NDArray, in_prior: NDArray, plane: Projection
    ) -> "Candidates":
        """Return one for each lead."""
        seen, best, first = leads.seen, judged.best, judged.best.copy()
        for index in leads.marks[::-1]:  # what a reviewer saw is shown before all but an alert
            if not seen.alert[best[leads.lead[index]]]:
                first[leads.lead[index]] = index
        lat, lon = plane.lat_lon(seen.place_m[best]).T
        return cls(
            leads,
            lead=np.arange(len(leads)),
            first=first,
            place_m=seen.place_m[best],
            id=ids,
            probability=chance,
            lat=lat,
            lon=lon,
            error_m=seen.error_m[best],
            looks=leads.count_frames(np.ones_like(seen.shown)),
            shown_in=leads.count_frames(seen.shown),
            alert=seen.alert[best],
            log_ratio=np.where(leads.flight[best] == BY_EYE, 0.0, seen.log_ratio[best]),
            matched=seen.matched[best],
            in_prior=in_prior,
            reopened=judged.reopened,
            note=judged.note,
            verdict=judged.verdict,
            mark=judged.mark,
        )

    @cached_property
    def status(self) -> NDArray:
        unjudged = np.array(["weak", MARKED, "alert"])[np.where(self.alert, 2, self.mark > 0)]
        return np.where(self.verdict == "", unjudged, self.verdict)

    @property
    def rated(self) -> NDArray:
        return self.status != MARKED

    @property
    def urgent(self) -> NDArray:
        return (self.verdict == "") & (self.alert | (self.mark > 0) | (self.probability >= URGENT))

    @property
    def clearest(self) -> tuple[NDArray, NDArray]:
        """The frame of each one's clearest view, and its (n, 2) place there as shares."""
        seen = self.leads.seen
        return seen.frames[seen.starts[self.first]], seen.at[seen.starts[self.first]]

    def count_of(self, status: str) -> int:
        return int(np.count_nonzero(self.status == status))

    def numbered(self, numbers: ArrayLike) -> "Candidates":
        """Return those of these numbers that are listed, in the list's own order."""
        return self[np.isin(self.id, numbers)]

    def get(self, number: int) -> Candidate | None:
        return next(iter(self.numbered(number)), None)

    def __len__(self) -> int:
        return len(self.id)

    @overload
    def __getitem__(self, which: int) -> Candidate: ...
    @overload
    def __getitem__(self, which: slice | NDArray) -> "Candidates": ...
    def __getitem__(self, which: int | slice | NDArray) -> "Candidate | Candidates":
        if not isinstance(which, slice | np.ndarray):
            return next(iter(self[np.array([which])]))
        rows = np.arange(len(self))[which]
        return replace(self, **{each.name: getattr(self, each.name)[rows] for each in fields(self)[1:]})

    def __iter__(self) -> Iterator[Candidate]:
        columns = [getattr(self, each.name).tolist() for each in fields(Candidate)[:-2]]
        for lead, first, *row, verdict, mark in zip(
            self.lead.tolist(), self.first.tolist(), *columns, strict=True
        ):
            row += verdict or None, mark or None, *self._sightings(lead, first)
            yield Candidate(*row)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def _sightings(self, lead: int, first: int) -> tuple[tuple[Seen, ...], tuple[int, ...]]:
        leads, seen, frames = self.leads, list[Seen](), list[int]()
        by_eye = leads.flight.item(first) == BY_EYE
        for index in sorted(
            leads.sightings(lead), key=lambda i: ((leads.flight.item(i) == BY_EYE) != by_eye, i != first)
        ):
            looks = leads.seen.looks_of(index)
            own, at = leads.seen.frames[looks].tolist(), leads.seen.at[looks.start].tolist()
            seen.append(Seen(leads.flight.item(index), leads.position.item(index), own[0], *at))
            frames += own
        return tuple(seen), tuple(dict.fromkeys(frames))

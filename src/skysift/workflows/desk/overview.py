"""A search at one moment, ready to be shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

import numpy as np
from numpy.typing import NDArray

from skysift.export import layers
from skysift.geo.grid import Grid
from skysift.geo.projection import Projection
from skysift.search import Search
from skysift.search.assessed.assessment import Assessment
from skysift.search.assessed.candidates import Candidate
from skysift.search.review.verdicts import MARKED
from skysift.search.stored.records import Ground, Mosaic, Performance, Verdict
from skysift.search.stored.store import Store
from skysift.workflows.desk.tiles import CORNERS, Sheet


@dataclass(frozen=True)
class Layer:
    sheets: list[Sheet]
    legend: layers.Legend

    @classmethod
    def of(cls, pictures: Sequence[layers.Map], projection: Projection, legend: layers.Legend) -> "Layer":
        return cls([Sheet(picture, grid, projection) for picture, grid in pictures], legend)


@dataclass(frozen=True, eq=False)
class Overview:
    assessment: Assessment
    verdicts: Mapping[int, Verdict]  # as they were just before it
    performances: Mapping[int, Performance]
    skipped: list[tuple[str, str]]
    mosaics: str  # changes when a flight is drawn again
    serial: int = field(default_factory=count().__next__)

    @classmethod
    def of(cls, search: Search) -> "Overview":
        store = search.store
        verdicts, assessment = store.all(Verdict), search.assess(finish=False)
        sizes = store.query("SELECT id, length(data) FROM records WHERE kind = 'Mosaic' ORDER BY id")
        return cls(
            assessment, verdicts, store.all(Performance), search.skipped, f"{abs(hash(tuple(sizes))):x}"
        )

    def candidates(self, verdicts: Mapping[int, Verdict]) -> list[Candidate]:
        """Return the candidates with these later verdicts, which are not in the probabilities yet."""
        changed = {v.candidate for number, v in verdicts.items() if self.verdicts.get(number) != v}
        latest = {v.candidate: v for v in verdicts.values() if v.candidate in changed and not v.undone}
        return [_judged(c, latest.get(c.id)) if c.id in changed else c for c in self.assessment.candidates]

    def pod_at(self, lat: float, lon: float) -> float:
        a = self.assessment
        [cell] = a.layout.cells_at(a.projection.east_north([(lat, lon)]))
        return float(a.flat("pod")[cell]) if cell >= 0 else 0.0

    @cached_property
    def layers(self) -> dict[str, Layer]:
        a = self.assessment
        chance, chance_ramp = layers.probability_colours(layers.probabilities(a))
        pod, pod_ramp = layers.pod_colours(a)
        return {
            "probability": Layer.of(
                chance, a.projection, layers.probability_legend(chance_ramp, a.settings.many)
            ),
            "pod": Layer.of(pod, a.projection, layers.pod_legend(pod_ramp)),
        }

    @cached_property
    def seen(self) -> tuple[float, float, NDArray]:
        """The hectares in any frame, their mean POD, and the (2, 2) degrees of two opposite corners of them."""
        a = self.assessment
        places_m = np.concatenate([_ends_m(r.looks > 0, r.grid) for r in a.regions if r.looks.any()])
        (west, south), (east, north) = places_m.min(axis=0), places_m.max(axis=0)
        return a.seen_ha, a.mean_pod, a.projection.lat_lon([(west, north), (east, south)])


def _ends_m(seen: NDArray, grid: Grid) -> NDArray:
    rows, columns = (np.flatnonzero(seen.any(axis=axis))[[0, -1]] for axis in (1, 0))
    return grid.centres_m(rows * grid.columns + columns)


def _judged(candidate: Candidate, verdict: Verdict | None) -> Candidate:
    """A verdict that was given on fewer looks than there are now leaves the candidate open, until it is assessed."""
    if verdict is None or verdict.kind == MARKED:
        return replace(candidate, verdict=None, note=verdict.note if verdict else "")
    covers = verdict.kind == "found" or set(verdict.frames) >= set(candidate.frames)
    return replace(
        candidate, verdict=verdict.kind if covers else None, note=verdict.note, reopened=not covers
    )


def mosaics_of(store: Store, projection: Projection) -> list[Sheet]:
    return [Sheet.of_mosaic(mosaic, projection) for mosaic in store.all(Mosaic).values()]


def tracks_of(store: Store, projection: Projection) -> list[NDArray]:
    """Return each flight's (frames, 2) degrees, from which its frames were taken."""
    flights = ([p.camera.position_m for p in ground.placed.values()] for ground in store.all(Ground).values())
    return [projection.lat_lon(np.array(positions_m)) for positions_m in flights if positions_m]


def footprints_of(store: Store, projection: Projection) -> list[NDArray]:
    """Return each frame's outline on the ground, as (n, 2) degrees. Sky is left out of it."""
    from shapely import MultiPoint, get_coordinates

    from skysift.search.evidence.looks import footprint  # slow to import

    outlines = []
    for ground in store.all(Ground).values():
        for camera in (placement.camera for placement in ground.placed.values()):
            points_m = ground.terrain.ground_from_pixels(
                camera, CORNERS * (camera.lens.width, camera.lens.height)
            )
            if not np.isfinite(points_m).all():
                points_m = get_coordinates(MultiPoint(footprint(camera, ground.terrain)).convex_hull)
            outlines.append(projection.lat_lon(points_m))
    return outlines

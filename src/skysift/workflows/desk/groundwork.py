"""What a team sets on a search by hand, before its first flight or after: the area and the last known point."""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import shapely

from skysift.belief.priors import RingPrior, load_prior
from skysift.errors import InputError
from skysift.geo.areas import Segment
from skysift.geo.grid import Grid
from skysift.search.assessed.assumptions import Assumptions
from skysift.search.options import Options
from skysift.search.review.verdicts import standing
from skysift.search.stored.records import Evidence, Settings
from skysift.search.stored.store import Store

Change = Callable[[Assumptions], Assumptions]


@dataclass(frozen=True)
class Groundwork:
    area: list[Segment]
    rings: RingPrior | None
    other_prior: str | None  # one that came from a file, in words

    @classmethod
    def of(cls, assumptions: Assumptions) -> "Groundwork":
        prior = load_prior(assumptions.prior_data) if assumptions.prior_data else None
        area = Assumptions(area=assumptions.area).table_segments()
        if isinstance(prior, RingPrior):
            return cls(area, prior, None)
        return cls(area, None, prior.describe() if prior else None)

    @classmethod
    def read(cls, store: Store) -> "Groundwork":
        return cls.of(store.find(Assumptions) or Assumptions())

    @contextmanager
    def options(self) -> Iterator[Options]:
        """Yield it as the options of a first scan or plan."""
        rings = self.rings
        with _as_file("The search area.geojson", _geojson(map(_feature, self.area))) as path:
            yield Options(
                area=path if self.area else None,
                last_known=(rings.lat, rings.lon) if rings else None,
                rings_m=rings.distances_m if rings else None,
            )


def footing(store: Store) -> dict[str, int]:
    """Return a checksum of each thing that a plan rests on, by its name in words."""
    assumptions = store.find(Assumptions) or Assumptions()
    parts = {
        "the photos": store.query("SELECT count(*) FROM frames"),
        "the verdicts": {v.candidate or -n: v.kind for n, v in standing(store).items()},
        "the search area": assumptions.area,
        "the last known point or prior": assumptions.prior_data,
    }
    return {name: zlib.crc32(repr(part).encode()) for name, part in parts.items()}


def apply(store: Store, change: Change) -> None:
    """Store the change, unless it leaves no prior or one that lies away from the ground that was flown."""
    with store.exclusive(), store.transaction():
        new = change(store.find(Assumptions) or Assumptions())
        new.prior()
        grids = [evidence.grid for evidence in store.all(Evidence).values()]
        if grids and (projection := store.get(Settings).projection):
            new.check_overlap(projection, Grid.union(grids).bounds_m)
        store.put(new)


def add_segment(name: str, corners: Sequence[tuple[float, float]], weight: float | None = None) -> Change:
    """`corners` are latitudes and longitudes. With no name, the segment takes the first free number."""

    def change(old: Assumptions) -> Assumptions:
        taken = {outline.name for outline in old.area}
        title = " ".join(name.split()) or next(
            str(n) for n in range(1, len(taken) + 2) if str(n) not in taken
        )
        if title in taken:
            raise InputError(f"There is a segment named {title} already.")
        ring = [(lon, lat) for lat, lon in corners]
        shape = {"type": "Polygon", "coordinates": [ring + ring[:1]]}
        drawn = {"type": "Feature", "properties": {"name": title, "weight": weight}, "geometry": shape}
        added = import_area("Your drawing.geojson", _geojson([drawn]))(old).area
        return replace(old, area=[*old.area, *added])

    return change


def remove_segment(index: int, name: str) -> Change:
    """The name guards against a list that someone else has changed."""

    def change(old: Assumptions) -> Assumptions:
        if not 0 <= index < len(old.area) or old.area[index].name != name:
            raise InputError("Someone else has changed the segments; look again.")
        return replace(old, area=old.area[:index] + old.area[index + 1 :])

    return change


def import_area(name: str, data: bytes) -> Change:
    """The file's polygons take the place of the area."""

    def change(old: Assumptions) -> Assumptions:
        with _as_file(name, data) as path:
            return old.with_area(path)

    return change


def set_rings(last_known: tuple[float, float], distances_m: Sequence[float]) -> Change:
    return lambda old: old.with_prior(RingPrior(*last_known, distances_m))


def drop_prior(old: Assumptions) -> Assumptions:
    return old.with_prior(None)


def _feature(segment: Segment) -> dict[str, object]:
    properties = {"name": segment.name, "weight": segment.weight, "cover": segment.cover}
    return {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(segment.shape)}


def _geojson(features: Iterable[Mapping[str, object]]) -> bytes:
    return json.dumps({"type": "FeatureCollection", "features": list(features)}).encode()


@contextmanager
def _as_file(name: str, data: bytes) -> Iterator[Path]:
    """Of the name, only the ending is used on disk. An error that names the file is given the rest."""
    title, _, ending = name.rpartition(".")
    with TemporaryDirectory() as scratch:
        path = Path(scratch, f"area.{''.join(filter(str.isalnum, ending))[:8]}")
        path.write_bytes(data)
        try:
            yield path
        except InputError as error:
            raise InputError(str(error).replace(str(path), title or name)) from None

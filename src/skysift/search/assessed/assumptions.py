"""What the user believes before any look: the prior, the area, its segments and their cover."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from skysift.belief.priors import (
    Prior,
    RasterPrior,
    SegmentPrior,
    WithinArea,
    dump_prior,
    load_prior,
    read_prior,
)
from skysift.errors import InputError
from skysift.geo.areas import Segment, cells_in, read_segments
from skysift.geo.grid import Bounds, Grid
from skysift.geo.projection import Projection
from skysift.geo.rasters import Raster, read_raster

COVER_REACH_M = 30_000.0  # the widest search
COVER_REACH_PX = 1500  # of a cover map is kept on each side of the ground flown


@dataclass(frozen=True)
class Outline:
    """A segment, as stored."""

    name: str
    wkb: bytes
    weight: float | None
    cover: float | None


@dataclass(frozen=True, eq=False)
class CoverMap:
    values: NDArray
    transform: tuple[float, ...]
    crs: str
    beyond: float = 0.0  # the cover off this map: its greatest, if it is only a part of the user's

    @classmethod
    def read(cls, path: Path, projection: Projection, bounds_m: Bounds) -> "CoverMap":
        """Keep far more than the ground flown so far, as later flights and plans need their cover too."""
        pixel_m = min(read_raster(path, (projection, bounds_m)).pixel_m(projection))
        kept_m = _widened(bounds_m, min(COVER_REACH_PX * pixel_m, COVER_REACH_M))
        raster = read_raster(path, (projection, kept_m))
        if np.isnan(raster.values).all():
            raise InputError(f"{path}: no data for the ground about the flight.")
        low, high = float(np.nanmin(raster.values)), float(np.nanmax(raster.values))
        if low < 0 or high > 1:
            raise InputError(f"{path}: cover must lie from 0 to 1, and this runs from {low:g} to {high:g}.")
        column, row = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * np.array(raster.values.shape[::-1])[:, None]
        whole = shapely.box(*kept_m).contains(shapely.multipoints(raster.points_m(column, row, projection)))
        is_part = not whole and COVER_REACH_PX * pixel_m < COVER_REACH_M
        return cls(raster.values, raster.transform[:6], raster.crs, high * is_part)

    def on(self, grid: Grid, projection: Projection) -> NDArray:
        """Return each cell's cover. A pixel without data hides nothing."""
        raster = Raster(np.nan_to_num(self.values), Affine(*self.transform), self.crs)
        return np.nan_to_num(raster.on(grid, projection), nan=self.beyond)


def _widened(bounds_m: Bounds, by_m: float) -> Bounds:
    west, south, east, north = bounds_m
    return west - by_m, south - by_m, east + by_m, north + by_m


def _stored(segments: Sequence[Segment]) -> list[Outline]:
    return [Outline(s.name, shapely.to_wkb(s.shape), s.weight, s.cover) for s in segments]


def _restored(outlines: Sequence[Outline]) -> list[Segment]:
    return [Segment(o.name, shapely.from_wkb(o.wkb), o.weight, o.cover) for o in outlines]


@dataclass(frozen=True, eq=False)
class Assumptions:
    """Kept whole in the search, so that none of the files that they came from is needed again."""

    prior_data: bytes | None = None
    area: list[Outline] = field(default_factory=list)
    segments: list[Outline] = field(default_factory=list)  # the rows of the POD table, if not the area's
    cover: list[Outline] = field(default_factory=list)
    cover_map: CoverMap | None = None
    prior_segments: list[Outline] = field(default_factory=list)  # of the latest prior that had any

    def with_prior(self, prior: Prior | None) -> "Assumptions":
        """Weighted segments become the table's rows too, unless the user has given others."""
        new = replace(self, prior_data=dump_prior(prior) if prior else None)
        return (
            replace(new, prior_segments=_stored(prior.segments)) if isinstance(prior, SegmentPrior) else new
        )

    def with_prior_file(self, path: Path) -> "Assumptions":
        return self.with_prior(read_prior(path))

    def with_area(self, path: Path) -> "Assumptions":
        return replace(self, area=_stored(read_segments(path)))

    def with_segments(self, path: Path) -> "Assumptions":
        return replace(self, segments=_stored(read_segments(path)))

    def with_cover(self, path: Path, projection: Projection, bounds_m: Bounds) -> "Assumptions":
        if path.suffix.lower() in (".tif", ".tiff"):
            return replace(self, cover=[], cover_map=CoverMap.read(path, projection, bounds_m))
        segments = [segment for segment in read_segments(path) if segment.cover is not None]
        if not segments:
            raise InputError(f"{path}: no segment has a cover property, from 0 to 1.")
        about = shapely.box(*_widened(bounds_m, COVER_REACH_M))
        if not any(segment.on(projection).intersects(about) for segment in segments):
            raise InputError(
                f"{path}: no cover within {COVER_REACH_M / 1000:g} km of the flight. "
                "Are latitude and longitude swapped?"
            )
        return replace(self, cover=_stored(segments), cover_map=None)

    def prior(self) -> Prior | None:
        area = _restored(self.area)
        if self.prior_data is None:
            return SegmentPrior(area) if area else None
        prior = load_prior(self.prior_data)
        return WithinArea(prior, area) if area else prior

    def outline(self) -> list[Segment]:
        """Return the ground that a flight must keep to, if any was drawn."""
        return _restored(self.area or self.prior_segments)

    def table_segments(self) -> list[Segment]:
        return _restored(self.segments or self.prior_segments or self.area)

    def hidden(self, grid: Grid, projection: Projection) -> NDArray:
        """Return the share of each cell that the user says is hidden from above."""
        hidden = np.zeros(grid.shape, np.float32)
        if self.cover_map is not None:
            hidden = self.cover_map.on(grid, projection)
        outlines = (*self.area, *self.prior_segments, *self.segments, *self.cover)
        for segment in _restored([outline for outline in outlines if outline.cover]):
            hidden = np.maximum(hidden, cells_in(segment.on(projection), grid) * np.float32(segment.cover))
        return hidden

    def check_overlap(self, projection: Projection, bounds_m: Bounds) -> None:
        """Refuse a prior or an area that lies wholly away from the ground that was flown."""
        flown = shapely.box(*bounds_m)
        area, prior = _restored(self.area), self.prior()
        if area and not any(segment.on(projection).intersects(flown) for segment in area):
            raise InputError("The area has no overlap with the flight. Are latitude and longitude swapped?")
        if prior is None or self.prior_data is None or prior.mass_in(flown, projection) > 1e-12:
            return
        # A map may give the ground that was flown no chance at all, and still be a map of this place.
        given, coarse = load_prior(self.prior_data), Grid.covering(bounds_m, (bounds_m[2] - bounds_m[0]) / 16)
        if isinstance(given, RasterPrior) and np.isfinite(given.raster.on(coarse, projection)).any():
            return
        if not any(segment.on(projection).intersects(flown) for segment in getattr(given, "segments", ())):
            raise InputError(f"The prior ({given.describe()}) has no overlap with the flight.")

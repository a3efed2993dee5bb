"""Where the subject is thought to be before any look. A prior has a total mass of 1 over the whole plane."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from scipy.special import ndtr, ndtri
from shapely import Geometry

from skysift.errors import InputError, SearchError
from skysift.geo.areas import Segment, edges_of, fractions_in, read_segments
from skysift.geo.coordinates import decimal_degrees
from skysift.geo.grid import Bounds, Grid
from skysift.geo.projection import Projection
from skysift.geo.rasters import Raster, read_raster


class Prior(Protocol):
    """Where the subject is thought to be before any look. Its mass over the whole Earth is 1."""

    def mass(self, grid: Grid, projection: Projection, within_m: Geometry | None = None) -> NDArray:
        """Return the fraction of the whole prior in each cell, or in its part of `within_m`: (rows, columns)."""

    def mass_in(self, shape_m: Geometry, projection: Projection) -> float:
        """Return the fraction of the whole prior inside a shape of any size."""

    def bounds_m(self, projection: Projection) -> Bounds:
        """Return a box round all of the mass, or round 99% of a prior that has no edge."""

    def describe(self) -> str:
        """Return a phrase for the report."""


def part_of(grid: Grid, bounds_m: Bounds) -> Grid | None:
    """Return the cells of `grid` that a box touches."""
    rows, columns = grid.window(Grid.covering(bounds_m, grid.cell_m))
    left, top = int(columns.start), int(rows.start)
    part = Grid(
        grid.cell_m, grid.west + left, grid.north - top, int(columns.stop) - left, int(rows.stop) - top
    )
    return part if part.size else None


# A prior from any map of mass.


class RasterPrior:
    """A map whose values are in proportion to the mass in each pixel. Pixels without data have none."""

    def __init__(self, raster: Raster, name: str) -> None:
        values = np.where(np.isnan(raster.values), np.float32(0), raster.values)
        if values.min() < 0:
            raise InputError(
                f"{name}: a prior cannot have negative values, and this has {values.min():g}. "
                "If that marks missing data, set it as the file's nodata value."
            )
        if np.isinf(values.max()):
            raise InputError(f"{name}: a prior cannot have infinite values.")
        if not values.any():
            raise InputError(f"{name}: no mass; every pixel is 0 or has no data.")
        self.raster, self.name = Raster(values, raster.transform, raster.crs), name
        self._total = float(values.sum(dtype=float))

    def mass(self, grid: Grid, projection: Projection, within_m: Geometry | None = None) -> NDArray:
        padded = Grid(grid.cell_m, grid.west, grid.north, grid.columns + 1, grid.rows + 1)
        mass = _gather(self.raster.values, *self.raster.pixels_under(padded, projection)) / self._total
        return mass if within_m is None else mass * fractions_in(within_m, grid)

    def mass_in(self, shape_m: Geometry, projection: Projection) -> float:
        if not shape_m.area:
            return 0.0
        dense = shapely.segmentize(shape_m, max(shape_m.length / 2000, 100))
        pixels = self.raster.pixels_at(shapely.get_coordinates(dense).T, projection).T
        if not np.isfinite(pixels).all():
            return 0.0
        # Rows count southward.
        shape = shapely.make_valid(shapely.transform(dense, lambda _: pixels * (1, -1)))
        whole = Grid(1.0, 0, 0, *self.raster.values.shape[::-1])
        if not (part := part_of(whole, shape.bounds)):
            return 0.0
        return float((self.raster.values[whole.window(part)] * fractions_in(shape, part)).sum() / self._total)

    def bounds_m(self, projection: Projection) -> Bounds:
        spans = (np.flatnonzero(self.raster.values.any(axis=axis)) for axis in (0, 1))
        column, row = np.meshgrid(*(np.linspace(span[0], span[-1] + 1, 17) for span in spans))
        points_m = self.raster.points_m(column.ravel(), row.ravel(), projection)
        (west, south), (east, north) = points_m.min(axis=0).tolist(), points_m.max(axis=0).tolist()
        return west, south, east, north

    def describe(self) -> str:
        return f"the map {Path(self.name).name}"


def _gather(values: NDArray, column: NDArray, row: NDArray) -> NDArray:
    """Sum the pixels under each cell, taken as a box of the cell's area that is square to the pixels.

    `column` and `row` place the cell centres, with one more of each to the south and east.
    """
    x, y = column[:-1, :-1], row[:-1, :-1]
    a, b, c, d = column[:-1, 1:] - x, column[1:, :-1] - x, row[:-1, 1:] - y, row[1:, :-1] - y
    with np.errstate(invalid="ignore", divide="ignore"):
        width = np.hypot(a, b)
        height = np.abs(a * d - b * c) / width
        xs = [np.clip(x + side * width, 0, values.shape[1]) for side in (-0.5, 0.5)]
        ys = [np.clip(y + side * height, 0, values.shape[0]) for side in (-0.5, 0.5)]
    mass, on_map = np.zeros(x.shape), (xs[0] < xs[1]) & (ys[0] < ys[1])
    at_x, at_y = (np.nan_to_num(edges[0]).astype(np.intp) for edges in (xs, ys))
    within = on_map & (xs[1] <= at_x + 1) & (ys[1] <= at_y + 1)  # one pixel, as most cells are
    mass[within] = values[at_y[within], at_x[within]] * ((xs[1] - xs[0]) * (ys[1] - ys[0]))[within]
    if not (on_map := on_map & ~within).any():
        return mass
    from scipy.ndimage import map_coordinates  # slow to import, and most maps are coarser than the cells

    left, right, top, bottom = (edge[on_map] for edge in (*xs, *ys))
    first_row, first_column = int(top.min()), int(left.min())
    part = values[first_row : int(bottom.max()) + 1, first_column : int(right.max()) + 1]
    totals = np.pad(part.cumsum(axis=0, dtype=float).cumsum(axis=1), ((1, 0), (1, 0)))

    def before(down: NDArray, across: NDArray) -> NDArray:
        return map_coordinates(totals, [down - first_row, across - first_column], order=1, mode="nearest")

    sums = before(bottom, right) - before(bottom, left) - before(top, right) + before(top, left)
    # Less is what rounding leaves of nothing.
    mass[on_map] = np.where(sums > 1e-14 * totals[-1, -1], sums, 0.0)
    return mass


# A prior from the distances at which such subjects have been found.


RING_FRACTIONS = (0.25, 0.5, 0.75, 0.95)
MAX_RING_M = 1e6


class RingPrior:
    """The same in every direction from a last known point, with 25, 50, 75 and 95% inside four distances.

    Between the rings the normal score of the share is a monotone cubic in log distance, so that distances
    from a log-normal give that log-normal back. The last slope continues as the tail.
    """

    def __init__(self, lat: float, lon: float, distances_m: Sequence[float]) -> None:
        self.lat, self.lon, self.distances_m = float(lat), float(lon), tuple(map(float, distances_m))
        typed = ", ".join(f"{distance:g}" for distance in self.distances_m)
        if not (abs(lat) <= 90 and abs(lon) <= 180):
            raise InputError(f"The last known point {lat:g}, {lon:g} is not on Earth; latitude comes first.")
        if len(distances_m) != len(RING_FRACTIONS):
            raise InputError(f"Rings need four distances, for 25, 50, 75 and 95%, not {typed or 'none'}.")
        if not (np.diff([0, *self.distances_m]) > 0).all():
            raise InputError(f"Ring distances must be above 0 and increase, and {typed} do not.")
        if self.distances_m[-1] > MAX_RING_M:
            raise InputError(f"Ring distances {typed} m pass the limit of {MAX_RING_M / 1000:g} km.")
        self._knots, self._scores = np.log(self.distances_m), ndtri(RING_FRACTIONS)
        secants = np.diff(self._scores) / np.diff(self._knots)
        self._slopes = np.r_[secants[0], 2 / (1 / secants[:-1] + 1 / secants[1:]), secants[-1]]

    def _curve(self, log: NDArray) -> NDArray:
        """Hermite's cubic. SciPy's takes longer to import than a prior takes to change."""
        ring = np.clip(np.searchsorted(self._knots, log) - 1, 0, len(self._knots) - 2)
        width, rise = np.diff(self._knots)[ring], np.diff(self._scores)[ring]
        t = (log - self._knots[ring]) / width
        bend = (1 - t) * (self._slopes[ring] * width - rise) - t * (self._slopes[ring + 1] * width - rise)
        return self._scores[ring] + t * (rise + (1 - t) * bend)

    def fraction_within(self, distance_m: NDArray) -> NDArray:
        """Return the fraction of the prior within these distances of the last known point."""
        log = np.log(np.maximum(distance_m, self.distances_m[0]))
        inner = np.minimum(log, self._knots[-1])
        outer = ndtr(self._curve(inner) + self._slopes[-1] * (log - inner))
        # Inside the first ring the share starts in proportion to area, and meets the curve at its slope.
        area = np.minimum(distance_m / self.distances_m[0], 1) ** 2
        slope = (
            math.exp(-(self._scores[0] ** 2) / 2)
            / math.sqrt(math.tau)
            * self._slopes[0]
            / 2
            / RING_FRACTIONS[0]
        )
        return np.where(area < 1, RING_FRACTIONS[0] * area / (slope + (1 - slope) * area), outer)

    def mass(self, grid: Grid, projection: Projection, within_m: Geometry | None = None) -> NDArray:
        centre_m = projection.east_north((self.lat, self.lon))
        if not np.isfinite(centre_m).all():
            return np.zeros(grid.shape)
        mass = self._sampled(grid, centre_m, 1)
        wanted = math.ceil(20 * grid.cell_m / np.diff([0, *self.distances_m]).min())
        for reach_m in (
            4 * np.array(self.distances_m[::-1]) + 2 * grid.cell_m
        ):  # split cells too big for a ring
            part = part_of(grid, _box(centre_m, reach_m))
            if part and (split := min(wanted, math.isqrt(400_000 // part.size))) > 1:
                mass[grid.window(part)] = self._sampled(part, centre_m, split)
        return mass if within_m is None else mass * fractions_in(within_m, grid)

    def mass_in(self, shape_m: Geometry, projection: Projection) -> float:
        centre_m = projection.east_north((self.lat, self.lon))
        if not (shape_m.area and np.isfinite(centre_m).all()):
            return 0.0
        # By Green's theorem, the mass is the share within each piece of outline times the angle it spans.
        # Dividing the edges may mend a sliver, which turns the outline round, so it is oriented afterwards.
        outline = shapely.orient_polygons(shapely.segmentize(shape_m, shape_m.length / 4000))
        starts, ends = ((points - centre_m) @ (1, 1j) for points in edges_of(outline))
        swept = self.fraction_within(np.abs(starts + ends) / 2) @ np.angle(ends * starts.conj())
        return float(np.clip(swept / math.tau, 0, 1))

    def bounds_m(self, projection: Projection) -> Bounds:
        reach_m = self.distances_m[-1] * math.exp((ndtri(0.99) - self._scores[-1]) / self._slopes[-1])
        return _box(projection.east_north((self.lat, self.lon)), reach_m)

    def describe(self) -> str:
        rings = (
            f"{fraction:.0%} within {m:,.0f} m"
            for fraction, m in zip(RING_FRACTIONS, self.distances_m, strict=True)
        )
        return f"rings about {decimal_degrees(self.lat, self.lon)}: {', '.join(rings)}"

    def _sampled(self, grid: Grid, centre_m: NDArray, split: int) -> NDArray:
        """Return each cell's mass from the density at `split` x `split` points in it."""
        step_m, (west, _, _, north) = grid.cell_m / split, grid.bounds_m
        east_m = west + (np.arange(grid.columns * split) + 0.5) * step_m - centre_m[0]
        north_m = north - (np.arange(grid.rows * split) + 0.5) * step_m - centre_m[1]
        distance_m = np.sqrt(east_m**2 + north_m[:, None] ** 2)
        edges_m = np.geomspace(max(distance_m.min() - step_m, step_m / 100), distance_m.max() + step_m, 8000)
        density = np.maximum(np.diff(self.fraction_within(edges_m)), 0) / np.diff(math.pi * edges_m**2)
        mass = np.interp(distance_m, (edges_m[:-1] + edges_m[1:]) / 2, density * step_m**2)
        return mass.reshape(grid.rows, split, grid.columns, split).sum(axis=(1, 3))


def _box(centre_m: NDArray, reach_m: float) -> Bounds:
    east, north = centre_m.tolist()
    return east - reach_m, north - reach_m, east + reach_m, north + reach_m


# Priors drawn as outlines on the map.


class SegmentPrior:
    """Uniform inside each segment, which gets its fraction of the weights; with none, uniform over them all."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = tuple(segments)
        self._weights = [segment.weight for segment in segments if segment.weight is not None]
        if not segments:
            raise InputError("a prior needs at least one segment.")
        if 0 < len(self._weights) < len(segments):
            bare = next(segment.name for segment in segments if segment.weight is None)
            raise InputError(
                f"segment {bare} has no weight, but others have. Give every segment one, or none."
            )
        if self._weights and not (min(self._weights) >= 0 and 0 < sum(self._weights) < math.inf):
            raise InputError("no mass: the segments' weights must be 0 or more, and not all 0.")
        self._placed: dict[Projection, list[tuple[Geometry, float]]] = {}

    def mass(self, grid: Grid, projection: Projection, within_m: Geometry | None = None) -> NDArray:
        mass = np.zeros(grid.shape)
        for shape_m, density in self._pieces(projection):
            if part := part_of(grid, shape_m.bounds):
                kept_m = shape_m if within_m is None else shape_m.intersection(within_m)
                mass[grid.window(part)] += density * grid.cell_m**2 * fractions_in(kept_m, part)
        return mass

    def mass_in(self, shape_m: Geometry, projection: Projection) -> float:
        return sum(density * piece.intersection(shape_m).area for piece, density in self._pieces(projection))

    def bounds_m(self, projection: Projection) -> Bounds:
        return shapely.GeometryCollection([piece for piece, _ in self._pieces(projection)]).bounds

    def describe(self) -> str:
        return f"{'as weighted' if self._weights else 'equally likely anywhere'} in {_named(self.segments)}"

    def _pieces(self, projection: Projection) -> list[tuple[Geometry, float]]:
        """Return shapes in metres, each with its mass per square metre."""
        if projection not in self._placed:
            weights = self._weights or [1.0]
            shapes = (
                [s.on(projection) for s in self.segments]
                if self._weights
                else [_union(self.segments, projection)]
            )
            self._placed[projection] = [
                (shape, weight / sum(weights) / shape.area)
                for shape, weight in zip(shapes, weights, strict=True)
                if weight and shape.area
            ]
        return self._placed[projection]


class WeightedPrior:
    """Another prior, shared out again among weighted segments, so that both count.

    Inside the segments its density is multiplied by each one's weight per square metre, and then scaled so that
    together they keep the probability that it gave them. It is unchanged outside them, and everywhere if it has
    no mass in any segment whose weight is above 0.
    """

    def __init__(self, prior: Prior, segments: Sequence[Segment]) -> None:
        self.prior, self.segments = prior, tuple(segments)
        self._placed: dict[Projection, tuple[Geometry, list[tuple[Geometry, float]]]] = {}

    def mass(self, grid: Grid, projection: Projection, within_m: Geometry | None = None) -> NDArray:
        union_m, pieces = self._pieces(projection)
        within_m = shapely.box(*grid.bounds_m) if within_m is None else within_m
        mass = self.prior.mass(grid, projection, within_m.difference(union_m))
        for shape_m, factor in pieces:
            if part := part_of(grid, shape_m.bounds):
                mass[grid.window(part)] += factor * self.prior.mass(part, projection, shape_m & within_m)
        return mass

    def mass_in(self, shape_m: Geometry, projection: Projection) -> float:
        union_m, pieces = self._pieces(projection)
        inside = sum(factor * self.prior.mass_in(piece & shape_m, projection) for piece, factor in pieces)
        outside = self.prior.mass_in(shape_m, projection) - self.prior.mass_in(union_m & shape_m, projection)
        return min(inside + max(outside, 0.0), 1.0)

    def bounds_m(self, projection: Projection) -> Bounds:
        return self.prior.bounds_m(projection)

    def describe(self) -> str:
        return (
            f"{self.prior.describe()}, multiplied inside {_named(self.segments)} by their weights per hectare"
        )

    def _pieces(self, projection: Projection) -> tuple[Geometry, list[tuple[Geometry, float]]]:
        """Return the ground that is weighted, and each segment's shape with the factor on its density."""
        if projection not in self._placed:
            shapes = [(segment.on(projection), segment.weight) for segment in self.segments]
            pieces = [(shape, weight / shape.area) for shape, weight in shapes if weight and shape.area]
            if total := sum(density * self.prior.mass_in(shape, projection) for shape, density in pieces):
                union_m = _union(self.segments, projection)
                scale = self.prior.mass_in(union_m, projection) / total
                self._placed[projection] = union_m, [(shape, scale * density) for shape, density in pieces]
            else:
                self._placed[projection] = shapely.Polygon(), []
        return self._placed[projection]


def _union(segments: Sequence[Segment], projection: Projection) -> Geometry:
    return shapely.union_all([segment.on(projection) for segment in segments])


def _named(segments: Sequence[Segment]) -> str:
    return f"segment {segments[0].name}" if len(segments) == 1 else f"{len(segments)} segments"


# Reading a prior from a user's file, and keeping it whole in a search.


FORMAT_VERSION = 1


def read_prior(path: Path) -> Prior:
    """Read a GeoTIFF of mass per pixel, or weighted segments, by the file's ending."""
    if path.suffix.lower() in (".tif", ".tiff"):
        return RasterPrior(read_raster(path), str(path))
    segments = read_segments(path)
    try:
        return SegmentPrior(segments)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def dump_prior(prior: Prior) -> bytes:
    """Return rings, a map or segments as a zip of NumPy arrays, one of which is its description in JSON."""
    arrays: dict[str, Any] = {}
    header = json.dumps({"version": FORMAT_VERSION, "prior": _fields(prior, arrays)})
    stream = io.BytesIO()
    np.savez_compressed(stream, header=np.frombuffer(header.encode(), np.uint8), **arrays)
    return stream.getvalue()


def load_prior(data: bytes) -> Prior:
    """Return a prior from the bytes that a search stores. Raise `SearchError` if they are damaged or too new."""
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["version"] != FORMAT_VERSION:
                raise SearchError(
                    f"The stored prior has format {header['version']}; update skysift to read it."
                )
            return _from_fields(header["prior"], arrays)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise SearchError("The stored prior is damaged; give the prior again.") from None


def _fields(prior: Prior, arrays: dict[str, Any]) -> dict[str, Any]:
    if isinstance(prior, RingPrior):
        return {"kind": "rings", "lat": prior.lat, "lon": prior.lon, "distances_m": prior.distances_m}
    if isinstance(prior, RasterPrior):
        raster, name = prior.raster, Path(prior.name).name
        arrays["values"] = raster.values
        return {"kind": "raster", "name": name, "transform": raster.transform[:6], "crs": raster.crs}
    assert isinstance(prior, SegmentPrior)
    segments = [(s.name, s.shape.wkb_hex, s.weight, s.cover) for s in prior.segments]
    return {"kind": "segments", "segments": segments}


def _from_fields(fields: dict[str, Any], arrays: Any) -> Prior:
    if fields["kind"] == "rings":
        return RingPrior(fields["lat"], fields["lon"], fields["distances_m"])
    if fields["kind"] == "raster":
        return RasterPrior(
            Raster(arrays["values"], Affine(*fields["transform"]), fields["crs"]), fields["name"]
        )
    segments = [Segment(name, shapely.from_wkb(wkb), *rest) for name, wkb, *rest in fields["segments"]]
    return SegmentPrior(segments)

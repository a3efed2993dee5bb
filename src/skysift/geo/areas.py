"""Search areas and their segments."""

import math
import re
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.features import rasterize
from shapely import Geometry

from skysift.errors import InputError
from skysift.geo.drawings import Drawing, Line, naming, read_drawings
from skysift.geo.grid import Grid
from skysift.geo.projection import Projection

_LOOP_SHARE = 0.02
_EDGE_DEG = 0.01  # an edge is straight in degrees; in pieces this short it is straight in metres too
_GAP_SHARE = 0.05  # of its length: a line whose ends are this near encloses an area


@dataclass(frozen=True)
class Segment:
    """A named part of the search area. Across the date line its longitudes run on past ±180."""

    name: str
    shape: Geometry  # longitude, latitude
    weight: float | None = None
    cover: float | None = None  # the share of its ground that is hidden from above

    def on(self, projection: Projection) -> Geometry:
        """Return the shape in metres; empty if it is too far round the globe to lie on that plane."""
        dense = shapely.segmentize(self.shape, _EDGE_DEG)
        shape_m = shapely.transform(dense, lambda lon_lat: projection.east_north(lon_lat[:, ::-1]))
        if not np.isfinite(shapely.get_coordinates(shape_m)).all():
            return shapely.Polygon()
        # The halves of a shape that was cut at the date line meet again here.
        return shapely.make_valid(shape_m, method="structure", keep_collapsed=False)


def cells_in(shape_m: Geometry, grid: Grid) -> NDArray:
    """Return (rows, columns) booleans: the cells whose centres are inside the shape."""
    if shape_m.is_empty:
        return np.zeros(grid.shape, bool)
    return rasterize([shape_m], grid.shape, transform=Affine(*grid.affine), dtype="uint8").view(bool)


def shares_in(shape_m: Geometry, grid: Grid) -> NDArray:
    """Return the exact share of each cell's area that is inside the shape, as (rows, columns)."""
    # Each piece of the outline adds its signed height to every cell east of it, and part of that to its own.
    change = np.zeros((grid.rows, grid.columns + 1))
    clipped = shapely.orient_polygons(shape_m.intersection(shapely.box(*grid.bounds_m)))
    starts, ends = (grid.column_row(points) for points in edges_of(clipped))
    steps = ends - starts
    edges, cuts = [np.arange(len(starts))] * 2, [np.zeros(len(starts)), np.ones(len(starts))]
    for start, end, step in zip(starts.T, ends.T, steps.T, strict=True):
        first = np.floor(np.minimum(start, end)) + 1
        counts = np.maximum(np.ceil(np.maximum(start, end)) - first, 0).astype(int)
        edge = np.repeat(np.arange(len(counts)), counts)
        lines = first[edge] + np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
        edges.append(edge)
        cuts.append((lines - start[edge]) / step[edge])
    edge, cut = np.concatenate(edges), np.concatenate(cuts)
    order = np.lexsort((cut, edge))
    edge, cut = edge[order][:-1], cut[order]
    lengths = np.maximum(np.diff(cut), 0)  # nothing between one edge's end and the next one's start
    middles = starts[edge] + (cut[:-1] + lengths / 2)[:, None] * steps[edge]
    column, row = np.clip(middles.astype(int), 0, (grid.columns - 1, grid.rows - 1)).T
    drop, inset = lengths * steps[edge, 1], middles[:, 0] - column
    np.add.at(change, (row, column), drop * (1 - inset))
    np.add.at(change, (row, column + 1), drop * inset)
    shares = change[:, :-1].cumsum(axis=1)
    return np.where(shares > 1e-10, np.minimum(shares, 1), 0)


def edges_of(shape: Geometry) -> tuple[NDArray, NDArray]:
    """Return the (n, 2) starts and ends of the edges of a shape's polygons."""
    rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(shape)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    joined = ring[:-1] == ring[1:]
    return points[:-1][joined], points[1:][joined]


def read_segments(path: Path) -> list[Segment]:
    with naming(path):
        return segments_of(read_drawings(path))


def segments_of(drawings: list[Drawing]) -> list[Segment]:
    """Return one segment for each feature that has a polygon, in their order. Call it under `naming`.

    In a file without polygons, as every GPX is, the lines that close stand for them.
    """
    chosen = [drawing for drawing in drawings if drawing.polygons]
    if not chosen:
        closed = [drawing for drawing in drawings if _loops(drawing.lines)]
        chosen = [drawing for drawing in closed if not drawing.recorded] or closed
    if not chosen:
        raise InputError(
            "no polygon in it; draw the area as a polygon, or as a line that ends where it began"
        )
    return [_segment(drawing, number) for number, drawing in enumerate(chosen, start=1)]


def _segment(drawing: Drawing, number: int) -> Segment:
    given = drawing.properties.items()
    properties = {key.strip().casefold(): v for key, v in given if v is not None and str(v).strip()}
    name = _name(properties) or str(number)
    return Segment(
        name,
        _shape(drawing.polygons, name) if drawing.polygons else _enclosed(_loops(drawing.lines), name),
        _quantity(properties, ("weight", "poa", "probability"), math.inf, name),
        _quantity(properties, ("cover",), 1, name),
    )


def _name(properties: dict[str, Any]) -> str:
    if properties.get("class") == "Assignment":  # CalTopo's
        parts = (str(properties[key]) for key in ("letter", "number") if key in properties)
        properties = {"title": " ".join(parts)} | properties
    name = str(next((properties[key] for key in ("name", "title", "id") if key in properties), ""))
    if re.fullmatch("[0-9a-f-]{36}", name):  # CalTopo's own id for an untitled shape: no use over a radio
        return ""
    return re.sub(r"[\s\x00-\x1f]+", " ", name).strip()


def _loops(lines: list[Line]) -> list[Line]:
    """Return the lines if they all close, or else their sum if that does, as a track with pauses may."""
    whole = [position for line in lines for position in line]
    return next((loops for loops in (lines, [whole]) if all(map(_closes, loops))), [])


def _closes(line: Line) -> bool:
    if len(line) < 4:
        return False
    lon, lat = _lon_lat(line).clip(-1e9, 1e9).T
    points = np.unwrap(lon, period=360) * np.cos(np.radians(lat[0])) + 1j * lat
    return bool(abs(points[-1] - points[0]) < _GAP_SHARE * np.abs(np.diff(points)).sum())


def _enclosed(loops: list[Line], name: str) -> Geometry:
    """A loop inside another is a hole in it."""
    rings = sorted((_ring(loop, float(loops[0][0][0]), name) for loop in loops), key=lambda ring: -ring.area)
    return reduce(
        lambda shape, ring: shape - ring if shapely.contains_properly(shape, ring) else shape | ring, rings
    )


def _lon_lat(line: Line) -> NDArray:
    return np.array([(float(position[0]), float(position[1])) for position in line]).reshape(-1, 2)


def _shape(polygons: list[list], name: str) -> Geometry:
    near_lon = float(polygons[0][0][0][0])
    parts = []
    for rings in polygons:
        shell, *holes = (_ring(ring, near_lon, name) for ring in rings)
        parts.append(shell.difference(shapely.union_all(holes)) if holes else shell)
    shape = parts[0] if len(parts) == 1 else shapely.union_all(parts)
    if shape.is_empty:
        raise InputError(f"segment {name} has no area outside its holes")
    return shape


def _ring(positions: list, near_lon: float, name: str) -> Geometry:
    lon_lat = _lon_lat(positions)
    if len(lon_lat) < 3:
        raise InputError(f"segment {name} has a ring of fewer than three corners")
    if not (on_earth := (np.abs(lon_lat) <= (360, 90)).all(axis=1)).all():
        x, y = lon_lat[on_earth.argmin()]
        raise InputError(
            f"segment {name} has the position {x:.10g}, {y:.10g}; it must be longitude, then latitude, "
            "in WGS 84 degrees and not projected"
        )
    lon_lat[:, 0] -= 360 * np.round((lon_lat[:, 0] - near_lon) / 360)
    ring = shapely.Polygon(lon_lat)
    # Outlines drawn by hand have doubled corners and tiny loops, which leave no doubt about what was meant.
    mended = shapely.make_valid(ring, method="structure", keep_collapsed=False)
    if not mended.area:
        raise InputError(f"segment {name} has a ring with no area")
    if not abs(mended.area - ring.area) < _LOOP_SHARE * mended.area:
        place = shapely.is_valid_reason(ring).partition("[")[2].rstrip("]")
        raise InputError(f"the outline of segment {name} crosses itself at {place} (longitude, latitude)")
    return mended


def _quantity(properties: dict[str, Any], keys: tuple[str, ...], most: float, name: str) -> float | None:
    key = next((key for key in keys if key in properties), None)
    if key is None:
        return None
    text = str(properties[key]).strip()
    try:
        value = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and 0 <= value <= most) or re.fullmatch("[1-9][0-9]*,[0-9]{3}", text):
        wanted = "0 to 1, or a percentage such as 40%" if most == 1 else "a plain number, 0 or more"
        raise InputError(f"segment {name} has {key} {text!r}; it must be {wanted}")
    return value

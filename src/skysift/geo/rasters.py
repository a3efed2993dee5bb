"""GeoTIFFs in and out, and moving their values onto the search's grid."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from rasterio import Affine, MemoryFile
from rasterio.errors import RasterioError
from rasterio.windows import Window
from scipy import ndimage

from skysift.errors import InputError
from skysift.files import replacing
from skysift.geo.grid import Bounds, Grid
from skysift.geo.projection import Projection
from skysift.geo.terrain import Terrain

MAX_PIXELS = 50_000_000
MAX_TERRAIN_CELLS = 4_000_000
MAX_VOID_M = 100.0  # ground farther than this from a known height, or three DEM pixels, is not guessed
_METRES_IN = {
    "m|met(er|re)s?": 1.0,
    "cm": 0.01,
    "us.*(ft|foot|feet)|f(oo)?t.?us": 1200 / 3937,
    "ft|f(oo|ee)t": 0.3048,
}
# Naming the driver keeps out formats such as VRT, which can point at other files and at URLs.
_DRIVERS = {".hgt": "SRTMHGT", ".asc": "AAIGrid", **dict.fromkeys((".dt0", ".dt1", ".dt2"), "DTED")}
_STRIP_PIXELS = 8_000_000
_KNOTS = 33  # a change of projection is worked out on this many points a side, and interpolated

Near = tuple[Projection, Bounds]


@dataclass(frozen=True, eq=False)
class Raster:
    """One band in any coordinate system."""

    values: NDArray  # (rows, columns) float32, NaN where there are no data
    transform: Affine  # from (column, row), with (0, 0) at the first pixel's corner
    crs: str  # WKT

    def on(self, grid: Grid, projection: Projection) -> NDArray:
        """Return the values at the grid's cell centres, bilinear; NaN outside and in pixels without data."""
        column, row = self.pixels_under(grid, projection)
        known = np.isfinite(self.values)
        at = np.nan_to_num([row, column], nan=-1) - 0.5
        total = ndimage.map_coordinates(np.where(known, self.values, 0), at, order=1, mode="nearest")
        if not known.all():
            total /= np.maximum(ndimage.map_coordinates(known, at, np.float32, order=1, mode="nearest"), 1e-6)
        return np.where(ndimage.map_coordinates(known, at, order=0, mode="grid-constant"), total, np.nan)

    def pixels_under(self, grid: Grid, projection: Projection) -> tuple[NDArray, NDArray]:
        """Return the fractional column and row of each cell centre, as two (rows, columns) arrays."""
        knots = self.pixels_at(_lattice(grid.bounds_m), projection)
        down, across = _interpolation(grid.rows), _interpolation(grid.columns)
        return down @ knots[0] @ across.T, down @ knots[1] @ across.T

    def pixels_at(self, east_north_m: NDArray, projection: Projection) -> NDArray:
        """Return (2, ...) fractional columns and rows for (2, ...) metres."""
        return _pixels(east_north_m, projection, self.crs, self.transform, self.values.shape)

    def points_m(self, column: NDArray, row: NDArray, projection: Projection) -> NDArray:
        """Return (..., 2) metres for fractional pixel positions; infinite for ground far round the globe."""
        transformer = _transformer(self.crs, projection.crs)
        return np.stack(transformer.transform(*_apply(self.transform, column, row)), axis=-1)

    def pixel_m(self, projection: Projection) -> tuple[float, float]:
        """Return the width and height on the ground of the middle pixel."""
        rows, columns = self.values.shape
        middle, *sides = self.points_m(columns / 2 + np.eye(3)[1], rows / 2 + np.eye(3)[2], projection)
        return math.dist(middle, sides[0]), math.dist(middle, sides[1])


def write_geotiff(path: Path, values: NDArray, grid: Grid, projection: Projection) -> None:
    """Write (rows, columns) values as one float32 band, in place of any file at `path`."""
    write_parts(path, [(values, grid)], projection)


def write_parts(
    path: Path, parts: Sequence[tuple[NDArray, Grid]], projection: Projection, description: str = ""
) -> None:
    """Write maps of one cell size into one GeoTIFF. The ground between them is not stored, and reads as 0."""
    grid = Grid.union(part for _, part in parts)
    # In memory first: GDAL only logs a write that fails as it closes a file.
    with MemoryFile() as memory, replacing(path) as scratch:
        with memory.open(
            driver="GTiff",
            width=grid.columns,
            height=grid.rows,
            count=1,
            dtype="float32",
            crs=projection.crs,
            transform=Affine(*grid.affine),
            tiled=True,
            compress="deflate",
            zlevel=1,
            sparse_ok=len(parts) > 1,
        ) as file:
            file.update_tags(TIFFTAG_IMAGEDESCRIPTION=description)
            for values, part in parts:
                window = Window.from_slices(*grid.window(part))
                file.write(np.asarray(values, np.float32).reshape(part.shape), 1, window=window)
        scratch.write_bytes(memory.getbuffer())


def read_raster(path: Path, near: Near | None = None) -> Raster:
    """Return the first band of a local GeoTIFF; with `near`, only the part about those bounds."""
    with _opened(path, near) as band:
        if (columns := band.window.width) * (rows := band.window.height) > MAX_PIXELS:
            raise InputError(
                f"{path}: {columns} x {rows} pixels is over the limit of {MAX_PIXELS // 10**6} million. "
                "Crop it or make its pixels larger."
            )
        return band.raster(band.values(band.window), 1, 1)


def read_height_bounds(path: Path, near: Near, pixels: int) -> tuple[Raster, Raster]:
    """Return a DEM's lowest and highest metres in square blocks, at least so many unless it has fewer pixels.

    A block with any void in it is NaN.
    """
    with _opened(path, near) as band:
        left, top, width, height = band.window.flatten()
        step = max(math.isqrt(width * height // pixels), 1)
        rows = step * max(_STRIP_PIXELS // (width * step), 1)
        lowest, highest = [], []
        for first in range(0, height, rows):
            strip = band.heights_m(Window(left, top + first, width, min(rows, height - first)))
            lowest.append(_pooled(strip, step, np.minimum))
            highest.append(_pooled(strip, step, np.maximum))
        return band.raster(np.vstack(lowest), step, step), band.raster(np.vstack(highest), step, step)


def read_terrain(path: Path, projection: Projection, bounds_m: Bounds) -> Terrain:
    """Return a DEM's heights in metres, on its own vertical datum. It must cover all of `bounds_m`."""
    with _opened(path, (projection, bounds_m)) as band:
        width, height = band.window.width, band.window.height
        step = math.ceil(math.sqrt(width * height / (4 * MAX_TERRAIN_CELLS)))
        rows, columns = math.ceil(height / step), math.ceil(width / step)
        raster = band.raster(band.heights_m(band.window, (rows, columns)), width / columns, height / rows)
    west, south, east, north = bounds_m
    pixel_m = raster.pixel_m(projection)
    # Half a pixel, because cells that fall between the DEM's own would round off its ridges.
    cell_m = max(min(pixel_m) / 2, math.sqrt((east - west) * (north - south) / MAX_TERRAIN_CELLS), 0.25)
    grid = Grid.around(np.reshape(bounds_m, (2, 2)), cell_m, margin_m=cell_m)
    height_m = raster.on(grid, projection).astype(float)
    void = np.isnan(height_m)
    if void.all():
        raise InputError(f"{path}: no heights for the ground that was flown.")
    if void.any():
        cells, nearest = ndimage.distance_transform_edt(void, return_indices=True)
        if (gap_m := cells.max() * cell_m) > max(MAX_VOID_M, 3 * max(pixel_m)):
            raise InputError(
                f"{path}: ground that was flown lies up to {gap_m:.0f} m from its nearest height."
            )
        height_m = height_m[tuple(nearest)]
        for _ in range(20):
            smooth_m = ndimage.uniform_filter(height_m, 3 + 2 * int(cells.max() / 4), mode="nearest")
            height_m[void] = smooth_m[void]
    return Terrain(grid, height_m)


@dataclass(frozen=True)
class _Band:
    """The part of an open file that is wanted."""

    path: Path
    file: rasterio.DatasetReader
    crs: str
    window: Window

    def values(self, window: Window, shape: tuple[int, int] | None = None) -> NDArray:
        band = self.file.read(1, window=window, out_shape=shape, out_dtype="float32", masked=True)
        return band.filled(np.nan) * np.float32(self.file.scales[0]) + np.float32(self.file.offsets[0])

    def heights_m(self, window: Window, shape: tuple[int, int] | None = None) -> NDArray:
        values = self.values(window, shape)
        heights_m = values * np.float32(_metres_in(self.path, self.file.units[0] or "", self.crs))
        # Many files mark their voids with a number such as -9999 and do not say so.
        return np.where((values > -9999) & (heights_m > -500) & (heights_m < 9000), heights_m, np.nan)

    def raster(self, values: NDArray, across: float, down: float) -> Raster:
        """Each of the values spans so many of the file's pixels."""
        a, b, _, d, e, _ = self.file.transform[:6]
        x, y = _apply(self.file.transform, self.window.col_off, self.window.row_off)
        return Raster(values, Affine(a * across, b * down, x, d * across, e * down, y), self.crs)


@contextmanager
def _opened(path: Path, near: Near | None) -> Iterator[_Band]:
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        driver = _DRIVERS.get(path.suffix.lower(), "GTiff")
        with warnings.catch_warnings(action="ignore"), rasterio.open(path.resolve(), driver=driver) as file:
            if not file.crs or file.transform.is_identity or file.transform.is_degenerate:
                raise InputError(f"{path}: no coordinate system. Export it as a georeferenced GeoTIFF.")
            if file.count > 2:
                raise InputError(f"{path}: {file.count} bands, as in a picture. Export one band of values.")
            crs = file.crs.to_wkt()
            _transformer(crs, "EPSG:4326")  # fails for a site grid that is not tied to the Earth
            window = (
                _window(near, crs, file.transform, file.shape) if near else Window(0, 0, *file.shape[::-1])
            )
            if window is None:
                raise InputError(f"{path}: no overlap with the ground that was flown.")
            yield _Band(path, file, crs, window)
    except RasterioError:
        raise InputError(f"{path}: not a readable GeoTIFF.") from None
    except ProjError:
        raise InputError(f"{path}: its coordinate system is not tied to the Earth.") from None


def _pooled(values: NDArray, step: int, pool: np.ufunc) -> NDArray:
    for _ in range(2):
        pooled = values[::step].copy()
        for offset in range(1, step):
            part = pooled[: len(values[offset::step])]
            pool(part, values[offset::step], out=part)
        values = pooled.T
    return values


def _metres_in(path: Path, band_unit: str, crs: str) -> float:
    """Return the size of the unit of height: the band's, or else that of the vertical datum."""
    axes = CRS(crs).axis_info
    stated = [m for unit, m in _METRES_IN.items() if re.fullmatch(unit, band_unit.strip(), re.IGNORECASE)]
    stated += [axis.unit_conversion_factor for axis in axes if axis.direction == "up"]
    if not stated and "foot" in axes[0].unit_name.casefold():
        raise InputError(
            f"{path}: its map is in feet, and it does not say whether its heights are. Record which with "
            f"`rio edit-info --bidx 1 --units ft {path.name}`, or `--units m`."
        )
    return stated[0] if stated else 1.0


def _window(near: Near, crs: str, transform: Affine, shape: tuple[int, ...]) -> Window | None:
    projection, bounds_m = near
    pixels = _pixels(_lattice(bounds_m), projection, crs, transform, shape).reshape(2, -1)
    low, high, size = pixels.min(axis=1), pixels.max(axis=1), shape[::-1]
    if not ((high > 0) & (low < size)).all():
        return None
    low, high = np.maximum(np.floor(low) - 3, 0), np.minimum(np.ceil(high) + 3, size)
    return Window(*map(int, (*low, *(high - low))))


def _lattice(bounds_m: Bounds) -> NDArray:
    west, south, east, north = bounds_m
    return np.array(np.meshgrid(np.linspace(west, east, _KNOTS), np.linspace(north, south, _KNOTS)))


def _interpolation(cells: int) -> NDArray:
    """Return the (cells, knots) weights from the knots, which run edge to edge, to the cell centres."""
    at = (np.arange(cells) + 0.5) / cells * (_KNOTS - 1)
    return np.maximum(1 - np.abs(at[:, None] - np.arange(_KNOTS)), 0)


def _pixels(
    east_north_m: NDArray, projection: Projection, crs: str, transform: Affine, shape: tuple[int, ...]
) -> NDArray:
    """Return (2, ...) columns and rows for (2, ...) metres; NaN for a place that the system lacks."""
    x, y = _transformer(projection.crs, crs).transform(*east_north_m)
    x, y = (np.where(np.isfinite(axis), axis, np.nan) for axis in (x, y))
    if CRS(crs).is_geographic:  # longitudes may run from 0 to 360, or on past the date line
        x = np.unwrap(x.ravel(), period=360).reshape(x.shape)
        x = x - 360 * np.round((x.mean() - _apply(transform, shape[1] / 2, shape[0] / 2)[0]) / 360)
    return np.array(_apply(~transform, x, y))


@lru_cache(maxsize=16)
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def _apply(transform: Affine, x: NDArray | float, y: NDArray | float) -> tuple:
    a, b, c, d, e, f = transform[:6]
    return a * x + b * y + c, d * x + e * y + f

"""The highest and the lowest that the ground may be about each place, above the take-off point."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.features import shapes
from scipy import ndimage
from shapely import Geometry

from skysift.errors import InputError
from skysift.geo.grid import Bounds, Grid
from skysift.geo.projection import Projection
from skysift.geo.rasters import read_height_bounds

CELL_M = 5.0
MOST_CELLS = 3_000_000
FEW_PIXELS = 1_000_000  # so many are read as they are; more may be taken in blocks half a cell wide


@dataclass(frozen=True, eq=False)
class Relief:
    """Each cell's bounds hold for its neighbours too, which allows for GPS error and for sampling once a cell.

    A void takes the nearest known heights, so that routes can be compared; no finished route may cross one.
    """

    grid: Grid
    ground_m: NDArray
    high_m: NDArray
    low_m: NDArray
    void: NDArray
    launch_elevation_m: float | None = None  # on the terrain model's datum; None for level ground
    name: str = ""

    @classmethod
    def flat(cls) -> "Relief":
        level = np.zeros((1, 1))
        return cls(Grid(CELL_M, 0, 0, 1, 1), level, level, level, level > 0)

    @classmethod
    def read(
        cls,
        path: Path,
        projection: Projection,
        bounds_m: Bounds,
        launch_m: NDArray,
        takeoff_m: float | None = None,
    ) -> "Relief":
        west, south, east, north = bounds_m
        cell_m = max(CELL_M, math.sqrt((east - west) * (north - south) / MOST_CELLS))
        grid = Grid.around(np.reshape(bounds_m, (2, 2)), cell_m, margin_m=4 * cell_m)
        ground_m, high_m, low_m = _sampled(path, grid, projection)
        launch_cell = Grid.around(launch_m[None], 0.01)
        at_launch, highest, lowest = (float(each[0, 0]) for each in _sampled(path, launch_cell, projection))
        if math.isnan(highest):
            raise InputError(f"{path}: no height at the launch point.")
        if takeoff_m is not None:
            if not abs(takeoff_m - at_launch) < 50:
                raise InputError(f"--takeoff is {takeoff_m:g} m, but {path} has {at_launch:.0f} m there.")
            at_launch = highest = lowest = takeoff_m
        void = np.isnan(high_m)
        if void.any():
            nearest = tuple(ndimage.distance_transform_edt(void, return_distances=False, return_indices=True))
            ground_m, high_m, low_m = ground_m[nearest], high_m[nearest], low_m[nearest]
        high_m, low_m = ndimage.maximum_filter(high_m, 3) - lowest, ndimage.minimum_filter(low_m, 3) - highest
        return cls(
            grid, ground_m - at_launch, high_m, low_m, ndimage.maximum_filter(void, 3), at_launch, str(path)
        )

    @property
    def level(self) -> bool:
        return self.grid.size == 1

    def cells_at(self, points_m: NDArray) -> tuple[NDArray, NDArray]:
        """Return the rows and columns under (..., 2) points."""
        last = self.grid.columns - 1, self.grid.rows - 1
        at = np.clip(self.grid.column_row(points_m), 0, last).astype(int)
        return at[..., 1], at[..., 0]

    def cliffs(self, rise_m: float) -> Geometry:
        """Return the ground that rises too much within a few cells for any one height to be legal over it."""
        steep = self._rise_m > rise_m
        if not steep.any():
            return shapely.Polygon()
        steep = ndimage.binary_fill_holes(ndimage.maximum_filter(steep, 3))
        outlines = shapes(steep.view(np.uint8), steep, transform=Affine(*self.grid.affine))
        return shapely.union_all([shapely.geometry.shape(outline).buffer(0) for outline, _ in outlines])

    @cached_property
    def _rise_m(self) -> NDArray:
        return ndimage.maximum_filter(self.high_m, 3) - ndimage.minimum_filter(self.low_m, 3)


def _sampled(path: Path, grid: Grid, projection: Projection) -> tuple[NDArray, NDArray, NDArray]:
    """Return the heights at the cells' centres, and their bounds, whether pixels are read as steps or as slopes."""
    try:
        lowest, highest = read_height_bounds(
            path, (projection, grid.bounds_m), max(4 * grid.size, FEW_PIXELS)
        )
    except InputError as error:
        what = "the launch point" if grid.size < 5 else "the ground to be flown"
        raise InputError(str(error).replace("the ground that was flown", what)) from None
    ground_m = replace(lowest, values=(lowest.values + highest.values) / 2).on(grid, projection)
    at = np.nan_to_num(lowest.pixels_under(grid, projection)[::-1], nan=-1) - 0.5
    across = grid.cell_m * math.sqrt(2) / min(lowest.pixel_m(projection))
    size = 1 if across < 1 else 1 + 2 * math.ceil(across / 2)  # so that no pixel falls between the cells
    bounds = []
    for sign, raster in ((1, highest), (-1, lowest)):
        pooled = ndimage.maximum_filter(np.nan_to_num(sign * raster.values, nan=1e9), size)
        pixel = ndimage.map_coordinates(pooled, at, order=0, mode="nearest")
        bounds.append(sign * np.maximum(np.where(pixel < 1e8, pixel, np.nan), sign * ground_m))
    return ground_m, bounds[0], bounds[1]

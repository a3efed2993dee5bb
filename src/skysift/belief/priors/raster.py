"""A prior from any map of mass."""

from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from skysift.belief.priors.prior import part_of
from skysift.errors import InputError
from skysift.geo.areas import shares_in
from skysift.geo.grid import Bounds, Grid
from skysift.geo.projection import Projection
from skysift.geo.rasters import Raster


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
        return mass if within_m is None else mass * shares_in(within_m, grid)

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
        return float((self.raster.values[whole.window(part)] * shares_in(shape, part)).sum() / self._total)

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

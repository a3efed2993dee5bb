"""Square cells on the search's plane."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bounds = tuple[float, float, float, float]  # west, south, east, north, in metres


@dataclass(frozen=True)
class Grid:
    """A rectangle of cells, north row first. Grids of one cell size share their cell edges."""

    cell_m: float
    west: int  # the western and northern edges, in cells from the origin
    north: int
    columns: int
    rows: int

    @classmethod
    def covering(cls, bounds_m: Bounds, cell_m: float) -> "Grid":
        west, south = (math.floor(edge / cell_m) for edge in bounds_m[:2])
        east, north = (math.ceil(edge / cell_m) for edge in bounds_m[2:])
        return cls(cell_m, west, north, max(east - west, 1), max(north - south, 1))

    @classmethod
    def around(cls, points_m: NDArray, cell_m: float, margin_m: float = 0.0) -> "Grid":
        """Return the grid that covers (n, 2) points; NaN points are ignored."""
        low, high = np.nanmin(points_m, axis=0) - margin_m, np.nanmax(points_m, axis=0) + margin_m
        return cls.covering((low[0], low[1], high[0], high[1]), cell_m)

    @classmethod
    def union(cls, grids: Iterable["Grid"]) -> "Grid":
        grids = list(grids)
        west, north = min(g.west for g in grids), max(g.north for g in grids)
        east, south = max(g.west + g.columns for g in grids), min(g.north - g.rows for g in grids)
        return cls(grids[0].cell_m, west, north, east - west, north - south)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def bounds_m(self) -> Bounds:
        cell = self.cell_m
        west, north = self.west * cell, self.north * cell
        return west, north - self.rows * cell, west + self.columns * cell, north

    @property
    def affine(self) -> tuple[float, float, float, float, float, float]:
        """The coefficients of `rasterio.Affine` from (column, row) to metres."""
        return self.cell_m, 0.0, self.west * self.cell_m, 0.0, -self.cell_m, self.north * self.cell_m

    def coarser(self, factor: int) -> "Grid":
        """Return the grid that covers this one with cells so many times as wide."""
        west, north = self.west // factor, -(-self.north // factor)
        east, south = -(-(self.west + self.columns) // factor), (self.north - self.rows) // factor
        return Grid(self.cell_m * factor, west, north, east - west, north - south)

    def finer(self, factor: int) -> "Grid":
        return Grid(
            self.cell_m / factor, *(factor * n for n in (self.west, self.north, self.columns, self.rows))
        )

    def touches(self, other: "Grid") -> bool:
        """Whether the two, of one cell size, share a cell."""
        across = self.west < other.west + other.columns and other.west < self.west + self.columns
        return across and self.north - self.rows < other.north and other.north - other.rows < self.north

    def centres_m(self, cells: ArrayLike | None = None) -> NDArray:
        """Return (n, 2) centres of the given flat cell indices, or of every cell."""
        row, column = np.divmod(np.arange(self.size) if cells is None else np.asarray(cells), self.columns)
        return np.stack([self.west + column + 0.5, self.north - row - 0.5], axis=-1) * self.cell_m

    def column_row(self, points_m: NDArray) -> NDArray:
        """Return (..., 2) fractional column and row, with (0, 0) at the grid's north-west corner."""
        return points_m[..., :2] / (self.cell_m, -self.cell_m) - (self.west, -self.north)

    def cells_at(self, points_m: NDArray) -> NDArray:
        """Return the flat index of the cell under each point, or -1 off the grid."""
        column, row = np.moveaxis(np.floor(self.column_row(points_m)), -1, 0)
        inside = (column >= 0) & (column < self.columns) & (row >= 0) & (row < self.rows)
        return np.where(inside, row * self.columns + column, -1).astype(np.int64)

    def window(self, other: "Grid") -> tuple[slice, slice]:
        """Return the rows and columns of this grid that `other`, of the same cell size, also has."""
        top, left = self.north - other.north, other.west - self.west
        rows = np.clip([top, top + other.rows], 0, self.rows)
        columns = np.clip([left, left + other.columns], 0, self.columns)
        return slice(*rows), slice(*columns)

"""Looks at cells, laid out for fusion.

Neighbouring cells are nearly always seen together, so cells go in blocks of `LANES` consecutive indices. One view of
one block is a row, with a lane for each cell.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skysift.belief.lanes import LANES


@dataclass(frozen=True)
class Looks:
    """Block i has the rows `start[i]:start[i + 1]`, perhaps none. Figures for cells are (blocks * LANES,)."""

    positions_m: NDArray  # (views, 3)
    start: NDArray  # (blocks + 1,)
    view: NDArray  # (rows,) int32, each at most once in a block
    mask: NDArray  # (rows,) uint8 with a bit set for each lane that the view saw
    residual: NDArray  # (rows, LANES) float32: the score less the empty class's mean
    shift: NDArray  # (rows, LANES) the target class's mean less the empty class's
    frames: NDArray | None = None  # (rows, LANES) how many frames were merged into the look
    peak: NDArray | None = None  # (rows, LANES) the greatest residual among those frames, and at least 0
    evidence: NDArray | None = None  # (rows, LANES) a baseline's log ratios, summed over those frames

    @classmethod
    def of(
        cls,
        positions_m: NDArray,
        cell: NDArray,
        view: NDArray,
        residual: NDArray | float,
        shift: NDArray | float,
    ) -> tuple[NDArray, "Looks"]:
        """Lay out looks given one by one. Returns their blocks too. Of a repeated look, the last is kept."""
        views = max(len(positions_m), 1)
        keys, row = np.unique(cell // LANES * views + view, return_inverse=True)
        seen, residuals, shifts = columns = np.zeros((3, len(keys), LANES))
        for column, values in zip(columns, (1.0, residual, shift), strict=True):
            column[row, cell % LANES] = values
        block, view = np.divmod(keys, views)
        first = np.flatnonzero(np.diff(block, prepend=-1))
        mask = np.packbits(seen > 0, bitorder="little")
        start = np.append(first, len(keys))
        return block[first], cls(
            positions_m, start, view.astype(np.int32), mask, residuals.astype(np.float32), shifts
        )

    @cached_property
    def seen(self) -> NDArray:
        """The masks as (rows, LANES) booleans."""
        return np.unpackbits(self.mask, bitorder="little").view(bool).reshape(-1, LANES)

    @cached_property
    def count(self) -> NDArray:
        """How many looks each cell has."""
        return self.sum(1)

    @property
    def block(self) -> NDArray:
        """For each row, the place of its block among these blocks."""
        return np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))

    def where(self, keep: NDArray) -> "Looks":
        """Return the same cells with only the rows that the (rows,) mask keeps."""
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        columns = {field.name: getattr(self, field.name) for field in fields(self)[2:]}
        kept = {name: column.take(rows, axis=0) for name, column in columns.items() if column is not None}
        return replace(self, start=np.searchsorted(rows, self.start), **kept)

    def from_views(self, keep: NDArray) -> "Looks":
        """Return the same cells with only the looks from the views that the (views,) mask keeps."""
        return self if keep.all() else self.where(keep[self.view])

    def sum(self, values: NDArray | int) -> NDArray:
        """Return each cell's sum of (rows, LANES) values."""
        return self._reduce(np.add, np.where(self.seen, values, 0))

    def max(self, values: NDArray) -> NDArray:
        """Return each cell's greatest of (rows, LANES) values; 0 for a cell with no looks."""
        greatest = self._reduce(np.maximum, np.where(self.seen, values, -np.inf))
        return np.where(greatest > -np.inf, greatest, 0.0)

    def by_cell(self) -> tuple[NDArray, NDArray]:
        """Return the row and the lane of every look, cell after cell."""
        row, lane = np.nonzero(self.seen)
        order = np.argsort(self.block[row] * LANES + lane, kind="stable")
        return row[order], lane[order]

    def _reduce(self, function: np.ufunc, values: NDArray) -> NDArray:
        used = np.diff(self.start) > 0
        result = np.zeros((len(used), LANES), values.dtype)
        result[used] = function.reduceat(values, self.start[:-1][used])
        return result.ravel()


def cells_of(blocks: NDArray) -> NDArray:
    """Return the cells of the blocks. Those of a grid's last block may run past its end."""
    return (blocks[:, None] * LANES + np.arange(LANES)).ravel()

"""The points that the drone can be at, what it sees from each, and the time between them.

Cell `i * columns + j` is also the number of the lowest point over it; each level adds one grid's worth.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skysift.pomdp.problem import Problem

OUTSIDE = 4  # zones 0 to 3 are the quadrants of a view
ZONES = 5
STEPS = ((-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, 1), (0, 0, -1))  # along i, along j, in level


class Space:
    """Whatever depends on a pair of points is kept in a flat table of offsets, indexed by `pair`."""

    def __init__(self, problem: Problem) -> None:
        rows, columns = problem.cells
        levels = len(problem.heights_m)
        self.shape = (levels, rows, columns)
        self.cells, self.points = rows * columns, math.prod(self.shape)
        self.level, self.i, self.j = np.indices(self.shape).reshape(3, -1)
        self.start = self.point(*(problem.start or (rows // 2, columns // 2, levels - 1)))
        self.zone = np.concatenate([self._zones(view) for view in problem.view_cells])  # (points, cells)
        # (points, 4): of each view, the first row, one past the last, and the same for columns.
        place, sides = np.column_stack([self.i, self.j]), np.array(problem.view_cells)[self.level]
        low, high = np.maximum(place - sides // 2, 0), np.minimum(place + (sides + 1) // 2, problem.cells)
        self.box = np.stack([low, high], axis=2).reshape(-1, 4)
        self.neighbours = np.stack([self._neighbours(step) for step in STEPS], axis=1)  # -1 past an edge

        # A table is (level of departure, level of arrival, offset along i, offset along j).
        self.table_shape = (levels, levels, 2 * rows - 1, 2 * columns - 1)
        departure = (self.level, 0, rows - 1 - self.i, columns - 1 - self.j)
        self.departure = np.ravel_multi_index(departure, self.table_shape)
        self.arrival = np.ravel_multi_index((0, self.level, self.i, self.j), self.table_shape)
        self.flight_s = self._flight_s(problem).ravel()

    def point(self, i: int, j: int, level: int) -> int:
        return int(np.ravel_multi_index((level, i, j), self.shape))

    def pair(self, start: Any, end: Any) -> Any:
        """Return the index in a table for points or arrays of points."""
        return self.departure[start] + self.arrival[end]

    def in_views(self, values: NDArray) -> NDArray:
        """Return the sums (n, points) of values (n, cells) over each point's view."""
        sums = np.pad(values.reshape(-1, *self.shape[1:]), ((0, 0), (1, 0), (1, 0))).cumsum(1).cumsum(2)
        top, bottom, left, right = self.box.T
        return sums[:, bottom, right] - sums[:, top, right] - sums[:, bottom, left] + sums[:, top, left]

    def steps_from(self, point: int) -> NDArray:
        return self.neighbours[point][self.neighbours[point] >= 0]

    def steps_between(self, start: Any, end: Any) -> Any:
        return sum(abs(axis[start] - axis[end]) for axis in (self.i, self.j, self.level))

    def walks(self, look_s: float, discount: float) -> tuple[NDArray, NDArray]:
        """Return tables of the least discounted cost, and the discount, of going by steps with a look each."""
        start, end, di, dj = np.indices(self.table_shape)
        _, rows, columns = self.shape
        rise, di, dj = end - start, di - rows + 1, dj - columns + 1
        here = np.arange(rise.size).reshape(self.table_shape)
        steps = abs(rise) + abs(di) + abs(dj)
        none = np.zeros_like(rise)
        ways = []  # for each axis: the cost of one step towards the end, and the walk that is then left
        for up, along_i, along_j in (
            (np.sign(rise), none, none),
            (none, np.sign(di), none),
            (none, none, np.sign(dj)),
        ):
            flight_s = self.flight_s[here[start, start + up, rows - 1 + along_i, columns - 1 + along_j]]
            left = here[start + up, end, di - along_i + rows - 1, dj - along_j + columns - 1]
            ways.append((np.where(left == here, np.inf, flight_s + look_s), left))
        cost = np.zeros(rise.size)
        for length in range(1, steps.max() + 1):
            at = steps == length
            cost[here[at]] = np.min([first[at] + discount * cost[left[at]] for first, left in ways], axis=0)
        return cost, discount ** steps.ravel()

    def _zones(self, view: tuple[int, int]) -> NDArray:
        i, j = self.i[: self.cells], self.j[: self.cells]
        di, dj = i - i[:, None], j - j[:, None]
        seen = (-view[0] <= 2 * di) & (2 * di < view[0]) & (-view[1] <= 2 * dj) & (2 * dj < view[1])
        return np.where(seen, 2 * (di >= 0) + (dj >= 0), OUTSIDE).astype(np.int8)

    def _neighbours(self, step: tuple[int, int, int]) -> NDArray:
        moved = np.array([self.level + step[2], self.i + step[0], self.j + step[1]])
        inside = ((moved >= 0) & (self.shape > moved.T).T).all(axis=0)
        return np.where(inside, np.ravel_multi_index(tuple(moved), self.shape, mode="clip"), -1)

    def _flight_s(self, problem: Problem) -> NDArray:
        """A straight line at the drone's speed, or slower where the climb rate binds."""
        start, end, di, dj = np.indices(self.table_shape)
        heights_m = np.array(problem.heights_m)
        rise_m = abs(heights_m[end] - heights_m[start])
        along_i_m = (di - problem.cells[0] + 1) * problem.cell_m[0]
        along_j_m = (dj - problem.cells[1] + 1) * problem.cell_m[1]
        straight_s = np.sqrt(along_i_m**2 + along_j_m**2 + rise_m**2) / problem.speed_m_s
        return np.maximum(straight_s, rise_m / (problem.climb_m_s or math.inf))

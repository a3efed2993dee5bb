"""A fixed route, shared among the drones."""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from skysift.flight.chart import Chart
from skysift.flight.planners.ground import to_search
from skysift.flight.planners.planner import Aim, Craft, Limits
from skysift.plan.airspace import polygons
from skysift.plan.lines import along, distances_m
from skysift.plan.patterns import lawnmower

THERE_S = 3.0  # a drone that is this near its last aim has reached it


class Route:
    """Each drone takes the nearest stretch that is free, and when none is, the far half of another's."""

    def __init__(
        self, limits: Limits, lines_m: Sequence[NDArray], height_m: float, mode: int = 0, drones: int = 1
    ) -> None:
        self._limits, self._height_m, self._mode = limits, height_m, mode
        self._free = [limits.airspace.nearest(np.array(line_m, float)) for line_m in lines_m]
        if len(self._free) == 1:
            self._free = _cut(self._free[0], drones)
        self._left: dict[int, NDArray] = {}  # each drone's aims, as of the last call
        self._places_m: dict[int, NDArray] = {}  # and its place then, once it had begun its stretch
        self._retried: set[tuple[float, ...]] = set()

    def plan(self, chart: Chart, crafts: Sequence[Craft], time_s: float) -> list[list[Aim]]:
        for number in sorted(self._left.keys() - {craft.number for craft in crafts}):
            self._hand_back(number)
        for craft in crafts:
            if craft.number in self._left:
                self._follow(craft)
        for craft in crafts:
            if craft.number not in self._left:
                self._assign(craft)
        lines_m = (self._left.get(craft.number, np.empty((0, 2))).tolist() for craft in crafts)
        return [
            [Aim(east, north, self._height_m, self._mode) for east, north in line_m] for line_m in lines_m
        ]

    def _follow(self, craft: Craft) -> None:
        left_m, number = self._left[craft.number], craft.number
        if craft.route:
            if len(craft.route) < len(left_m) or number in self._places_m:
                self._places_m[number] = craft.place_m
            self._left[number] = left_m[-len(craft.route) :]
            return
        # A hold wipes a drone's route, and so does a last aim that cannot be reached. Only a second try tells which.
        attempt = (*left_m[-1], *np.round(craft.place_m / 10))
        self._hand_back(number)
        short = math.dist(craft.place_m, left_m[-1]) > THERE_S * self._limits.speed_m_s
        if attempt in self._retried or not (
            short or distances_m(left_m)[-1] > THERE_S * self._limits.speed_m_s
        ):
            self._free.pop()
        self._retried.add(attempt)

    def _hand_back(self, number: int) -> None:
        self._free.append(np.vstack([self._places_m.pop(number, np.empty((0, 2))), self._left.pop(number)]))

    def _assign(self, craft: Craft) -> None:
        if self._free:
            nearest = np.argmin([math.dist(line_m[0], craft.place_m) for line_m in self._free])
            self._left[craft.number] = self._free.pop(int(nearest))
        elif self._left:
            busiest = max(self._left, key=lambda number: distances_m(self._left[number])[-1])
            halves = _cut(self._left[busiest], 2)
            if len(halves) == 2 and math.dist(craft.place_m, halves[1][0]) < distances_m(halves[1])[-1]:
                self._left[busiest], self._left[craft.number] = halves


def mown(chart: Chart, limits: Limits, height_m: float) -> NDArray:
    """Return the (n, 2) waypoints of a lawnmower over the ground that has some prior; none if there is none."""
    swath_m = 2 * chart.sensing.half_view[0] * height_m
    ground = polygons(_ground(chart, swath_m / 4).intersection(limits.airspace.shape))
    if ground.is_empty:
        return np.empty((0, 2))
    sides = np.diff(shapely.get_coordinates(shapely.oriented_envelope(ground))[:3], axis=0) @ (1, 1j)
    lengthwise = float(np.angle(sides[np.abs(sides).argmax()]))
    return lawnmower(ground, swath_m, lengthwise, limits.airspace.launch_m).reshape(-1, 2)


def _ground(chart: Chart, block_m: float) -> Geometry:
    """Blocks keep the outline simple where the prior is speckled."""
    grid, side = chart.grid, max(int(block_m / chart.grid.cell_m), 1)
    wanted = to_search(chart.prior).reshape(grid.shape)
    for axis, size in enumerate(grid.shape):
        wanted = np.logical_or.reduceat(wanted, np.arange(0, size, side), axis=axis)
    row, column = np.nonzero(np.diff(wanted, prepend=False, append=False))
    (west, east), north = (grid.west + side * column).reshape(-1, 2).T, grid.north - side * row[::2]
    runs = shapely.box(*(np.array([west, north - side, east, north]) * grid.cell_m))
    return shapely.union_all(runs).intersection(shapely.box(*grid.bounds_m)).simplify(0)


def _cut(line_m: NDArray, parts: int) -> list[NDArray]:
    """Return a line in parts of equal length."""
    flown_m = distances_m(line_m)
    if parts == 1 or flown_m[-1] == 0:
        return [line_m]
    cuts_m = np.linspace(0, flown_m[-1], parts + 1)
    ends_m = along(line_m, flown_m, cuts_m)
    return [
        np.vstack([ends_m[k], line_m[(flown_m > cuts_m[k]) & (flown_m < cuts_m[k + 1])], ends_m[k + 1]])
        for k in range(parts)
    ]

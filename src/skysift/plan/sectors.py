"""Sharing the ground between drones: a wedge about the launch point for each, with a gap between them.

The straight line home from anywhere in a wedge stays in it, so a lost link does not bring two drones together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from skysift.geo.areas import cells_in
from skysift.geo.grid import Grid
from skysift.plan.airspace import Airspace, polygons
from skysift.plan.outlook import Lead
from skysift.plan.site import Site

_SHIFTS = np.array(sorted(np.linspace(-0.4, 0.4, 17), key=abs))  # of a cut, in sectors

SPARE_GAP_M = 7.0  # beyond the separation: for the sampling of the check, and for waypoints that are merged


@dataclass(frozen=True, eq=False)
class Sector:
    """One drone's ground."""

    airspace: Airspace  # with the ways to its ground
    ground: Geometry
    grid: Grid

    @cached_property
    def cells(self) -> NDArray:
        return np.flatnonzero(cells_in(self.airspace.shape.buffer(0.75 * self.grid.cell_m, 2), self.grid))

    @cached_property
    def _from_launch_m(self) -> NDArray:
        return np.maximum(
            np.hypot(*(self.grid.centres_m(self.cells) - self.airspace.launch_m).T) - self.grid.cell_m, 0
        )

    def best_cells(self, worth: NDArray, range_m: float, area_m2: float) -> NDArray:
        """Return the cells, up to this area, that are worth most once the flight to them is allowed for."""
        net = worth.ravel()[self.cells] * (1 - 2 * self._from_launch_m / range_m)
        count = min(math.ceil(area_m2 / self.grid.cell_m**2), int((net > 1e-4 * net.max(initial=0)).sum()))
        return self.cells[np.argpartition(-net, count - 1)[:count]] if count else self.cells[:0]


def share_out(
    site: Site, whole: Sector, best_cells: NDArray, leads: Sequence[Lead], drones: int
) -> list[Sector]:
    """Return a sector for each drone that there is room for, with equal numbers of the best cells."""
    if drones == 1:
        return [whole]
    bearings = np.sort(np.angle((whole.grid.centres_m(best_cells) - site.launch_m) @ (1, 1j)))
    widest = int(np.diff(np.r_[bearings, bearings[0] + math.tau]).argmax())
    bearings = np.r_[bearings[widest + 1 :], bearings[: widest + 1] + math.tau]
    first = (bearings[0] + bearings[-1] - math.tau) / 2
    gap_m = site.rules.separation_m + SPARE_GAP_M
    choices = [
        first + _SHIFTS * math.tau / drones,
        *np.quantile(bearings, (np.arange(1, drones)[:, None] + _SHIFTS) / drones),
    ]
    cuts = [_clear_of(leads, each, site.launch_m, gap_m) for each in choices]
    cuts[0] = max(min(cuts[0], cuts[1] - 1e-3), cuts[-1] - math.tau + 1e-3)
    cuts.append(cuts[0] + math.tau)
    reach_m, sectors = 3 * math.dist(*np.reshape(site.bounds_m, (2, 2))), []
    for low, high in pairwise(cuts):
        arc = np.linspace(low, high, 9)
        wedge = shapely.Polygon(
            site.launch_m + np.r_[[(0, 0)], reach_m * np.column_stack([np.cos(arc), np.sin(arc)])]
        )
        wedge = wedge.buffer(-gap_m / 2, quad_segs=4)
        ground = polygons(wedge.intersection(whole.ground))
        if ground.buffer(-2).area > 100:
            sectors.append(Sector(site.airspace.joining(ground)[0], ground, whole.grid))
    return sectors if len(sectors) == drones else share_out(site, whole, best_cells, leads, drones - 1)


def _clear_of(leads: Sequence[Lead], bearings: NDArray, launch_m: NDArray, gap_m: float) -> float:
    """Return the first of the bearings whose gap would cost the fewest, and least likely, close looks."""
    places = (np.reshape([lead.place_m for lead in leads], (-1, 2)) - launch_m) @ (1, 1j)
    turned = places * np.exp(-1j * bearings[:, None])
    lost = (turned.real > 0) & (np.abs(turned.imag) < gap_m / 2)
    return float(bearings[np.argmin(lost @ np.array([lead.mass for lead in leads]))])

"""The vehicles of a flight, real or simulated, with their guard."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from skysift.errors import InputError
from skysift.flight.guard import Guard
from skysift.flight.vehicle import Clock, Vehicle, WallClock
from skysift.geo.projection import Projection
from skysift.search.assessed.assumptions import Assumptions
from skysift.search.stored.records import Settings
from skysift.sim import trial
from skysift.sim.vehicle import SimClock
from skysift.sim.world import GRID
from skysift.workflows.fly.request import FlyRequest
from skysift.workflows.fly.search import Past
from skysift.workflows.fly.site import area_of, guard_for


@dataclass(frozen=True, eq=False)
class Fleet:
    """What differs between real and simulated vehicles."""

    vehicles: Sequence[Vehicle]
    clock: Clock
    guard: Guard
    area: Geometry
    settings: Settings
    assumptions: Assumptions


def simulated_fleet(request: FlyRequest, past: Past) -> Fleet:
    clock = SimClock(request.pace)
    vehicles = trial.squadron(request.drones or 1, clock)
    choices = past.choices((trial.ORIGIN.lat, trial.ORIGIN.lon))
    assert past.world is not None
    guard = trial.guard_of(past.world)
    return Fleet(vehicles, clock, guard, shapely.box(*GRID.bounds_m), *choices)


def connected_fleet(request: FlyRequest, past: Past, stack: ExitStack) -> Fleet:
    from skysift.flight.autopilot import SYSTEM_ID, connect

    links = [
        stack.enter_context(
            connect(url, watch_only=request.watch_only, system_id=request.system_id or SYSTEM_ID)
        )
        for url in request.connect
    ]
    settings, assumptions = past.choices(links[0].home[:2])
    projection = settings.projection
    assert projection is not None
    homes_m = [projection.east_north(link.home[:2]) for link in links]
    area = area_of(request, assumptions, past.assessment, projection, homes_m[0])
    guard = guard_for(request, area, projection, homes_m, links[0].kind)
    # The terrain model says better than two GPS altitudes how one launch point lies above another.
    levels_m = [guard.ground_m(home_m) - guard.ground_m(homes_m[0]) for home_m in homes_m]
    vehicles = [link.vehicle(projection, level_m) for link, level_m in zip(links, levels_m, strict=True)]
    if request.mission:
        _check_mission(request.mission, guard, projection, homes_m[0], vehicles[0].telemetry().battery)
        vehicles[0].upload(request.mission)
    return Fleet(vehicles, WallClock(), guard, area, settings, assumptions)


def _check_mission(path: Path, guard: Guard, projection: Projection, home_m: NDArray, battery: float) -> None:
    from skysift.flight.autopilot import mission_points

    points = mission_points(path)
    points_m = np.column_stack([projection.east_north(points[:, :2]), points[:, 2]])
    if not (np.hypot(*(points_m[:, :2] - home_m).T) < 50_000).all():
        raise InputError(f"{path}: this mission is for another place.")
    # It climbs straight up from where it stands, which need not be where the mission was planned from.
    points_m = np.vstack([(*home_m, points_m[0, 2]), points_m, (*home_m, points_m[-1, 2])])
    if fault := guard.mission_fault(points_m, 60 * guard.aircraft.minutes * (battery - guard.reserve)):
        raise InputError(f"{path}: the mission {fault}.")

"""Put a flight together, fly it, then report."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from skysift.errors import InputError
from skysift.flight.chart import Chart, Eye
from skysift.flight.guard import Guard
from skysift.flight.loop import TICK_S, Flight, Terms
from skysift.flight.planners.choice import choose_planner
from skysift.flight.start import chart_grid, chart_prior
from skysift.flight.vehicle import Clock, Vehicle, WallClock
from skysift.geo.projection import Projection
from skysift.progress import Progress
from skysift.search.assessed.assumptions import Assumptions
from skysift.search.evidence.scored import Laws, ScoreLog
from skysift.search.frames.surveys import Elevation
from skysift.search.options import save_choices
from skysift.search.stored.detectors import keep_detector, sensors_of, with_digest
from skysift.search.stored.opening import open_to_add
from skysift.search.stored.records import Settings
from skysift.sim import trial
from skysift.sim.eye import ScoreEye
from skysift.sim.vehicle import SimClock
from skysift.sim.world import GRID, HALF_VIEW, MODEL, SEARCH_S, SHIFT, VISIBILITIES
from skysift.workflows.drawn_files import read_tracks
from skysift.workflows.fly.request import RADIUS_M, FlyRequest
from skysift.workflows.fly.search import Past, destination
from skysift.workflows.fly.session import Session
from skysift.workflows.fly.site import area_of, guard_for


@dataclass(frozen=True, eq=False)
class _Fleet:
    """What differs between real and simulated vehicles."""

    vehicles: Sequence[Vehicle]
    clock: Clock
    guard: Guard
    area: Geometry
    settings: Settings
    assumptions: Assumptions


@contextmanager
def open_flight(request: FlyRequest, progress: Progress | None = None) -> Iterator[Session]:
    """Yield a flight that is ready to run. Nothing arms until it is given `Word.GO`."""
    with ExitStack() as stack:
        store = stack.enter_context(open_to_add(destination(request)))
        past = Past(store, request, progress)
        fleet = _simulated(request, past) if request.sim else _connected(request, past, stack)
        projection, guard = fleet.settings.projection, fleet.guard
        assert projection is not None
        chart, eyes = _sight(request, past, fleet, cameras := stack.enter_context(ExitStack()))
        lines = [shapely.get_coordinates(line) for line in read_tracks(request.route, projection)]
        planner = choose_planner(
            request.planner_name,
            chart,
            guard.limits,
            drones=len(eyes),
            route_m=lines or None,
            policy=request.policy,
            height_m=request.height_m,
        )
        terms = Terms(
            request.search_s or (SEARCH_S if request.sim else math.inf),
            request.watch_only,
            request.mission is not None,
            trial.TICK_S if request.sim else TICK_S,
            _store_choices(request, past, fleet),
        )
        flight = Flight(fleet.vehicles, eyes, chart, planner, guard, projection, fleet.clock, terms)
        elevation = Elevation(request.dem, takeoff_m=guard.site.relief.launch_elevation_m)
        yield Session(flight, store, past.world, elevation, cameras, progress)


def _simulated(request: FlyRequest, past: Past) -> _Fleet:
    clock = SimClock(request.pace)
    vehicles = trial.squadron(request.drones or 1, clock)
    choices = past.choices((trial.ORIGIN.lat, trial.ORIGIN.lon))
    assert past.world is not None
    guard = trial.guard_of(past.world)
    return _Fleet(vehicles, clock, guard, shapely.box(*GRID.bounds_m), *choices)


def _connected(request: FlyRequest, past: Past, stack: ExitStack) -> _Fleet:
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
    return _Fleet(vehicles, WallClock(), guard, area, settings, assumptions)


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


def _sight(request: FlyRequest, past: Past, fleet: _Fleet, stack: ExitStack) -> tuple[Chart, Sequence[Eye]]:
    store, world, clock, guard = past.store, past.world, fleet.clock, fleet.guard
    settings = fleet.settings
    assert settings.projection is not None
    # A pilot keeps to no fence, and must be alerted wherever the drone is.
    roamed = shapely.Point(guard.site.launch_m).buffer(request.radius_m or RADIUS_M, 2)
    grid = (
        GRID
        if request.scores_only
        else chart_grid(roamed if request.watch_only else fleet.area, settings.target.cell_m)
    )
    prior = chart_prior(grid, fleet.area, settings, fleet.assumptions, past.assessment)
    if world and request.scores_only:
        chart, laws = (
            Chart(grid, prior, world.sensing),
            Laws(GRID, world.prior, MODEL, SHIFT, VISIBILITIES[world.name], HALF_VIEW),
        )
        keep = ScoreLog(store, laws, settings.projection, time.time() - clock.now()).keep
        numbered = enumerate(fleet.vehicles, 1)
        return chart, [
            ScoreEye(world, n, vehicle, chart, clock, guard.terrain, keep) for n, vehicle in numbered
        ]

    from skysift.flight.cameras import FrameSource, Optics, open_camera
    from skysift.flight.pictures import Lookout
    from skysift.sim.camera import RenderedCamera

    planned = not (request.watch_only or request.mission or request.planner_name == "route")
    sources: Sequence[FrameSource]
    if world:
        targets_m = GRID.centres_m(world.targets)
        sources = [
            RenderedCamera(vehicle, clock, targets_m, world.seed, terrain=guard.terrain)
            for vehicle in fleet.vehicles
        ]
    else:
        optics = Optics(request.fov_deg, request.mount, request.delay_s)
        if planned and optics.pitch_deg is not None and abs(optics.pitch_deg + 90) > 10:
            raise InputError(
                f"The planner needs a camera that looks straight down; with --mount {request.mount}, "
                "fly a --route or a --mission, or --watch-only."
            )
        sources = [stack.enter_context(open_camera(spec, optics, clock)) for spec in request.cameras]
    heights_m = guard.limits.lowest_m, guard.limits.highest_m
    lookout = stack.enter_context(
        Lookout(
            store,
            settings,
            grid,
            prior,
            guard.terrain,
            heights_m,
            clock,
            sources,
            fleet.vehicles,
            request.polarity,
            request.detector is not None,
            must_look_down=planned,
        )
    )
    return lookout.chart, lookout.eyes


def _store_choices(request: FlyRequest, past: Past, fleet: _Fleet) -> Callable[[], None]:
    """Return the means to store them, once a drone has armed: a flight that is refused changes nothing."""
    store, sensors = past.store, None if request.scores_only else sensors_of(past.store, fleet.settings)
    settings = with_digest(fleet.settings, sensors) if sensors else fleet.settings
    # In a search that has flights already, an area fences this one alone.
    assumptions = (
        replace(fleet.assumptions, area=past.assumptions.area) if past.assessment else fleet.assumptions
    )

    def keep() -> None:
        with store.transaction():
            if sensors:
                keep_detector(store, settings, sensors)
            save_choices(store, settings, assumptions)

    return keep

"""From a request and the drones' launch points to the guard of a real flight."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from skysift.errors import InputError
from skysift.flight.checks import search_top_m
from skysift.flight.fence import for_every_home, with_apron
from skysift.flight.guard import Guard
from skysift.geo.projection import Projection
from skysift.plan.aircraft import find_aircraft
from skysift.plan.airspace import polygons
from skysift.plan.relief import Relief
from skysift.plan.site import Rules, Site
from skysift.search.assessed.assessment import Assessment
from skysift.search.assessed.assumptions import Assumptions
from skysift.workflows.drawn_files import read_no_fly
from skysift.workflows.fly.request import RADIUS_M, FlyRequest

SPEED_M_S = 8.0  # unless told; a video's frames blur, and a look takes up to a second


def area_of(
    request: FlyRequest,
    assumptions: Assumptions,
    earlier: Assessment | None,
    plane: Projection,
    home_m: NDArray,
) -> Geometry:
    """Return the ground to search: the area, or else the prior's or the earlier flights', within the radius."""
    radius_m, prior = request.radius_m or RADIUS_M, assumptions.prior()
    circle = shapely.Point(home_m).buffer(radius_m, 8)
    if segments := assumptions.outline():
        ground = shapely.union_all([segment.on(plane) for segment in segments])
    elif prior:
        ground = shapely.box(*np.clip(np.nan_to_num(prior.bounds_m(plane)), -1e7, 1e7))
    elif request.watch_only or request.route or request.mission:
        ground = circle
    elif earlier:
        ground = shapely.union_all([shapely.box(*region.grid.bounds_m) for region in earlier.regions])
    else:
        raise InputError("Say where to look, with --area, --prior or --rings.")
    if (area := polygons(ground & circle)).area < 100:
        raise InputError(
            f"The ground to search lies {ground.distance(shapely.Point(home_m)) / 1000:,.1f} km from the drone, past "
            f"the --radius of {radius_m:g} m."
        )
    return area


def guard_for(
    request: FlyRequest, area: Geometry, projection: Projection, homes_m: Sequence[NDArray], autopilot: str
) -> Guard:
    given = {name: getattr(request, name) for name in ("obstacle_m", "ceiling_m", "separation_m")}
    rules = Rules(**{name: value for name, value in given.items() if value is not None})
    fence, no_fly = with_apron(area, homes_m), read_no_fly(request.no_fly, projection, homes_m[0])
    if no_fly.markers:
        raise InputError(f"{request.no_fly}: markers cannot be avoided; draw a polygon round each hazard.")
    bounds_m, relief = fence.buffer(10).bounds, Relief.flat()
    if request.dem:
        relief = Relief.read(request.dem, projection, bounds_m, homes_m[0], request.takeoff_m)
    site = for_every_home(Site(homes_m[0], bounds_m, fence, no_fly.zones, relief, rules), homes_m)
    aircraft = find_aircraft(request.aircraft or autopilot)
    if (speed_m_s := request.speed_m_s or min(SPEED_M_S, aircraft.speed_m_s)) > aircraft.airspeed_m_s:
        raise InputError(
            f"--speed {speed_m_s:g} is over the {aircraft.name}'s {aircraft.airspeed_m_s:g} m/s."
        )
    guard = Guard(
        site,
        aircraft.model_copy(update={"speed_m_s": speed_m_s, "minutes": request.minutes or aircraft.minutes}),
        top_m=math.inf if request.watch_only or request.mission else search_top_m(site, len(homes_m)),
    )
    return guard if request.reserve is None else replace(guard, reserve=request.reserve)

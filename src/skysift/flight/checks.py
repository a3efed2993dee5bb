"""What must hold before a drone arms."""

import math
from collections.abc import Sequence
from functools import lru_cache

from numpy.typing import NDArray

from skysift.flight.drone import STALE_S, Drone
from skysift.flight.guard import Guard
from skysift.flight.vehicle import Needs, Vehicle
from skysift.geo.areas import cells_in
from skysift.plan.safety import RETURN_STEP_M
from skysift.plan.site import LEAST_BAND_M, Site

LEAST_SEARCH_S = 60.0  # that the battery must leave, between take-off and return
AT_HOME_M = 5.0


def preflight_faults(drone: Drone, team: Sequence[Drone], guard: Guard) -> list[str]:
    """Return each reason not to arm."""
    state, home_m, site = drone.state, drone.vehicle.home_m, guard.site
    _, highest_m, void = _under_returns(site)
    needs = Needs(
        return_heights_m(guard, home_m, drone.number, len(team)),
        min(highest_m + site.rules.ceiling_m, guard.top_m) - home_m[2],
        guard.farthest_m(home_m),
    )
    up_s = site.rules.floor_m / guard.aircraft.climb_m_s
    needed_s = up_s + LEAST_SEARCH_S + guard.landing_s(0.0, drone.vehicle.return_height_m)
    from_home_m, separation_m = math.dist(state.position_m[:2], home_m[:2]), site.rules.separation_m
    faults = {
        "Its position is not arriving.": drone.silent_s > STALE_S,
        "It is armed already; land and disarm it, or only watch.": state.armed,
        "It is not at its home point; put it there, or set home again.": from_home_m > AT_HOME_M,
        "Its home point is outside the fence.": not site.airspace.holds(home_m[None])[0],
        "The terrain model has gaps under the area or the ways home; use a whole one, or a smaller area.": void,
        "It does not report its battery.": math.isnan(state.battery),
        f"Its battery, at {state.battery:.0%}, leaves no time to search above a reserve of {guard.reserve:.0%}.": (
            drone.battery.left_s(state.time_s) < needed_s
        ),
    }
    return [
        *(fault for fault, found in faults.items() if found),
        *drone.vehicle.faults(needs),
        *([f"Its camera is not ready: {drone.blind}."] if drone.blind else []),
        *(
            f"It stands {apart_m:.0f} m from drone {other.number}; they must launch {separation_m:g} m apart."
            for other in team
            if other is not drone
            and (apart_m := math.dist(home_m[:2], other.vehicle.home_m[:2])) < separation_m
        ),
    ]


def search_top_m(site: Site, drones: int) -> float:
    """Return the level on the plane that no drone searches above.

    An autopilot's own return is level, and never descends on the way. So it keeps under the ceiling only if it
    begins under that of the lowest ground. Where the highest ground leaves no such level, this is the next best.
    """
    lowest_m, highest_m, _ = _under_returns(site)
    levels_m = RETURN_STEP_M * drones * (drones > 1)
    return max(lowest_m + site.rules.ceiling_m - levels_m, highest_m + site.rules.floor_m + LEAST_BAND_M)


def return_heights_m(guard: Guard, home_m: NDArray, number: int, drones: int) -> tuple[float, float]:
    """Return the least and the most above its home. Several drones each have a level of their own, over the search."""
    if drones > 1:
        height_m = math.floor(guard.top_m + RETURN_STEP_M * number - home_m[2])
        return height_m, height_m
    site = guard.site
    return _under_returns(site)[1] + site.rules.floor_m - home_m[2], search_top_m(site, 1) - home_m[2]


def return_clearance_m(vehicle: Vehicle, guard: Guard) -> float:
    """Return how far above the ground a vehicle's own return may take it."""
    lowest_m, highest_m, _ = _under_returns(guard.site)
    flown_m = min(highest_m + guard.site.rules.ceiling_m, guard.top_m)
    return max(float(vehicle.home_m[2]) + vehicle.return_height_m, flown_m) - lowest_m


@lru_cache(maxsize=1)
def _under_returns(site: Site) -> tuple[float, float, bool]:
    """Return the lowest and the highest ground under any straight way home, and whether some is unknown."""
    relief = site.relief
    if relief.level:
        return 0.0, 0.0, False
    under = cells_in(site.airspace.shape.convex_hull.buffer(relief.grid.cell_m), relief.grid) > 0
    return float(relief.low_m[under].min()), float(relief.high_m[under].max()), bool(relief.void[under].any())

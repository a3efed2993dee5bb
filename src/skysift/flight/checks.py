"""What must hold before a drone arms."""

import math
from collections.abc import Sequence
from functools import lru_cache

from skysift.flight.drone import STALE_S, Drone
from skysift.flight.guard import Guard
from skysift.flight.vehicle import Needs, Vehicle
from skysift.geo.areas import cells_in
from skysift.plan.safety import RETURN_STEP_M
from skysift.plan.site import LEAST_BAND_M

LEAST_SEARCH_S = 60.0  # that the battery must leave, between take-off and return
AT_HOME_M = 5.0


def preflight_faults(drone: Drone, team: Sequence[Drone], guard: Guard) -> list[str]:
    """Return each reason not to arm."""
    state, home_m, site = drone.state, drone.vehicle.home_m, guard.site
    _, highest_m, void = _under_returns(guard)
    least_m = highest_m + site.rules.floor_m - home_m[2]
    if len(team) > 1:  # all search below the lowest level of return
        least_m += LEAST_BAND_M + RETURN_STEP_M
    needs = Needs(
        (least_m, max(site.rules.ceiling_m, least_m + RETURN_STEP_M * len(team))),
        min(highest_m + site.rules.ceiling_m, guard.top_m) - home_m[2],
        guard.farthest_m(home_m),
    )
    up_s = site.rules.floor_m / guard.aircraft.climb_m_s
    needed_s = up_s + LEAST_SEARCH_S + guard.home_s(home_m, home_m, drone.vehicle.return_height_m)
    faults = {
        "Its position is not arriving.": drone.silent_s > STALE_S,
        "It is armed already; land and disarm it, or only watch.": state.armed,
        "It is not at its home point; put it there, or set home again.": math.dist(
            state.position_m[:2], home_m[:2]
        )
        > AT_HOME_M,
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
        *(fault for other in team if other is not drone for fault in _clashes(drone, other, guard)),
    ]


def return_clearance_m(vehicle: Vehicle, guard: Guard) -> float:
    """Return how far above the ground a vehicle's own return may take it."""
    return float(vehicle.home_m[2]) + vehicle.return_height_m - _under_returns(guard)[0]


def search_top_m(levels_m: Sequence[float]) -> float:
    """Return how high drones may search that return by themselves at these levels."""
    return min(levels_m) - RETURN_STEP_M if len(levels_m) > 1 else math.inf


def _clashes(drone: Drone, other: Drone, guard: Guard) -> list[str]:
    mine, theirs, separation_m = drone.vehicle, other.vehicle, guard.site.rules.separation_m
    apart_m = math.dist(mine.home_m[:2], theirs.home_m[:2])
    level_m, their_level_m = (vehicle.home_m[2] + vehicle.return_height_m for vehicle in (mine, theirs))
    faults = {
        f"It stands {apart_m:.0f} m from drone {other.number}; they must launch {separation_m:g} m apart.": (
            apart_m < separation_m
        ),
        f"Its return height must differ from drone {other.number}'s by {RETURN_STEP_M:g} m.": (
            abs(level_m - their_level_m) < RETURN_STEP_M - 2
        ),
        "Its return height has changed; start the flight again.": level_m - RETURN_STEP_M < guard.top_m - 1,
    }
    return [fault for fault, found in faults.items() if found]


@lru_cache(maxsize=1)
def _under_returns(guard: Guard) -> tuple[float, float, bool]:
    """Return the lowest and the highest ground under any straight way home, and whether some is unknown."""
    relief = guard.site.relief
    if relief.level:
        return 0.0, 0.0, False
    under = cells_in(guard.site.airspace.shape.convex_hull.buffer(relief.grid.cell_m), relief.grid) > 0
    return float(relief.low_m[under].min()), float(relief.high_m[under].max()), bool(relief.void[under].any())

"""The checks that the requests to plan and to fly share."""

import math
from typing import Any

from skysift.errors import InputError

_RANGES = {  # of each number, with its option
    "drones": ("--drones", 1, 8),
    "batteries": ("--batteries", 1, 20),
    "minutes": ("--minutes", 1, 600),
    "distance_km": ("--distance-km", 0.01, 500),
    "reserve": ("--reserve", 0, 0.9),
    "height_m": ("--height", 5, math.inf),
    "speed_m_s": ("--speed", 0.5, 40),
    "swath_m": ("--swath", 2, 2000),
    "wind_m_s": ("--wind", 0, 100),
    "wind_from_deg": ("--wind-from", -360, 360),
    "obstacle_m": ("--obstacle-height", 0, 480),
    "ceiling_m": ("--ceiling", 15, 500),
    "separation_m": ("--separation", 10, 500),
    "corridor_m": ("--corridor", 2, 5000),
    "close_looks": ("--close-looks", 0, 100),
    "pod": ("--pod", 0.01, 0.99),
    "seconds": ("--seconds", 0.01, 3600),
    "seed": ("--seed", 0, 2**32),
    "search_s": ("--seconds", 1, 36_000),
    "radius_m": ("--radius", 20, 4000),
    "system_id": ("--system-id", 1, 254),
    "pace": ("--pace", 0.1, 1000),
}


def check_ranges(request: Any) -> None:
    if request.dem and request.flat:
        raise InputError("Give --dem or --flat, not both.")
    if request.takeoff_m is not None and not request.dem:
        raise InputError("--takeoff is an elevation in --dem, and needs it.")
    for name, (option, low, high) in _RANGES.items():
        if (value := getattr(request, name, None)) is not None and not low <= value <= high:
            limits = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise InputError(f"{option} must be {limits}, not {value:g}.")

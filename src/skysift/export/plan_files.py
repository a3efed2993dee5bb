"""The formats that a plan is written in, their limits, and writing all of a plan's files or none."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from skysift.errors import InputError
from skysift.export.dji_missions import litchi_table, wpml
from skysift.export.mavlink_missions import qgc_plan, waypoint_list
from skysift.export.route_maps import route_geojson, route_gpx, route_kml
from skysift.files import replacing
from skysift.plan.aircraft import Aircraft
from skysift.plan.mission import Mission
from skysift.plan.sortie import Budget


@dataclass(frozen=True)
class MissionFormat:
    """A file that a drone can fly, and the limits of one such mission."""

    app: str
    render: Callable[[Mission], bytes]
    before_flight: str  # what the pilot must do, because the file cannot say it
    waypoints: float = math.inf
    distance_m: float = math.inf
    heights_m: tuple[float, float] = (-math.inf, math.inf)  # above take-off
    speed_m_s: float = math.inf


_FAILSAFE = (
    "set the lost-link failsafe to return, and keep any altitude fence above the route and that height"
)
MISSIONS = {
    ".plan": MissionFormat(
        "QGroundControl",
        qgc_plan,
        "Enable the polygon fence. Set RTL_ALT (ArduPilot, in centimetres) or RTL_RETURN_ALT (PX4, in metres) "
        f"to the return height, {_FAILSAFE}.",
        waypoints=600,
    ),
    ".waypoints": MissionFormat(
        "Mission Planner",
        waypoint_list,
        "The file holds no fence and no return height. "
        f"Set RTL_ALT (in centimetres) to the return height, {_FAILSAFE}.",
        waypoints=600,
    ),
    ".kmz": MissionFormat(
        "DJI",
        wpml,
        "Check that the app shows the return height, that it returns at that preset height and not by an optimal "
        "route, and that its altitude limit is above the route.",
        heights_m=(-1500, 500),
        speed_m_s=15,
    ),
    ".csv": MissionFormat(
        "Litchi",
        litchi_table,
        "The file holds no mission settings. Choose straight lines, heading Auto and Return to Home at the finish, "
        "and set the return height and the drone's lost-link action to return. "
        "Over 99 waypoints, Litchi needs its link throughout.",
        waypoints=10_000,
        distance_m=29_000,  # its limit of 30 km counts climbs too
        heights_m=(-200, 500),
        speed_m_s=15,
    ),
}
MAPS = {".geojson": route_geojson, ".json": route_geojson, ".kml": route_kml, ".gpx": route_gpx}
BRIEFING = ".html"


def mission_formats(paths: Sequence[Path]) -> list[MissionFormat]:
    """Return the flyable formats among the paths, having checked that every path can be written."""
    for path in paths:
        if path.suffix.lower() not in (*MISSIONS, *MAPS, BRIEFING):
            raise InputError(f"{path}: the ending must be one of {', '.join((*MISSIONS, *MAPS, BRIEFING))}.")
        if not path.parent.is_dir() or path.is_dir():
            raise InputError(
                f"{path}: {'this is a folder' if path.is_dir() else 'its folder does not exist'}."
            )
    return [
        MISSIONS[ending]
        for ending in dict.fromkeys(path.suffix.lower() for path in paths)
        if ending in MISSIONS
    ]


def within_limits(budget: Budget, formats: Sequence[MissionFormat], aircraft: Aircraft) -> Budget:
    for each in formats:
        budget = replace(
            budget,
            waypoints=min(budget.waypoints, each.waypoints),
            distance_m=min(budget.distance_m, each.distance_m),
        )
        if each.render is wpml:
            if aircraft.dji is None:
                raise InputError(f"A .kmz mission needs DJI's codes, and the {aircraft.name} has none.")
            waypoints = min(budget.waypoints, aircraft.dji_waypoints)
            budget = replace(budget, waypoints=waypoints, photo_stops=not aircraft.interval_photos)
    return budget


def rendered(paths: Sequence[Path], missions: Sequence[Mission]) -> dict[Path, bytes]:
    """Return the contents of each file but the briefing. Where there are several missions, each gets its own."""
    files = {}
    for path in paths:
        if (ending := path.suffix.lower()) in MAPS:
            files[path] = MAPS[ending](missions)
        for mission in missions if ending in MISSIONS else ():
            _check_limits(path, MISSIONS[ending], mission)
            files[mission_path(path, mission, len(missions))] = MISSIONS[ending].render(mission)
    return files


def mission_path(path: Path, mission: Mission, missions: int) -> Path:
    which = f"-drone{mission.sortie.drone}-battery{mission.sortie.battery}" * (missions > 1)
    return path.with_stem(f"{path.stem}{which}")


def briefing_path(paths: Sequence[Path]) -> Path:
    named = (path for path in paths if path.suffix.lower() == BRIEFING)
    return next(named, paths[0].with_name(f"{paths[0].stem}-briefing{BRIEFING}"))


def write_all(files: Mapping[Path, bytes], paths: Sequence[Path]) -> None:
    """The missions of an earlier plan of the same name go too: flown beside these, they would not keep apart."""
    with ExitStack() as stack:
        for path, data in files.items():
            stack.enter_context(replacing(path)).write_bytes(data)
    for path in (path for path in paths if path.suffix.lower() in MISSIONS):
        own = re.compile(rf"{re.escape(path.stem)}(-drone\d+-battery\d+)?{re.escape(path.suffix)}")
        for old in list(path.parent.iterdir()):
            if own.fullmatch(old.name) and old not in files and old.is_file():
                old.unlink()


def _check_limits(path: Path, limits: MissionFormat, mission: Mission) -> None:
    lowest_m, highest_m = limits.heights_m
    low_m, high_m = mission.heights_m.min(), max(mission.heights_m.max(), mission.sortie.return_height_m)
    if low_m < lowest_m or high_m > highest_m:
        raise InputError(
            f"{path}: {limits.app} takes heights from {lowest_m:g} to {highest_m:g} m above take-off, and this route "
            f"needs {low_m:.0f} to {high_m:.0f} m. Launch nearer to the height of the ground to be searched."
        )
    if mission.imaging.speed_m_s > limits.speed_m_s:
        raise InputError(
            f"{path}: {limits.app} flies missions at up to {limits.speed_m_s:g} m/s; lower --speed."
        )

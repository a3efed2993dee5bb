"""What differs between autopilots: ArduCopter and PX4."""

import math
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from skysift.flight.autopilot.state import AutopilotState
from skysift.flight.vehicle import VehicleRequirements
from skysift.geo.projection import Projection
from skysift.mavlink.link import Link, dialect
from skysift.mavlink.mission_items import ABOVE_SEA, CHANGE_SPEED
from skysift.mavlink.protocols import REPOSITION, RETRY_S, SET_MODE, Command, send_command

GEOFENCE_SLACK_M = 2.0  # beyond the farthest setpoint, for overshoot


class Steering(Protocol):
    def steer(self, point_m: NDArray | None, speed_m_s: float) -> None:
        """Send what is due to fly to this east, north and height above the sea; None is to stop."""


class Audit:
    """Reasons not to arm, each naming a parameter and the value to give it."""

    def __init__(self, values: Mapping[str, float], battery_v: float, sticks_by_mavlink: bool) -> None:
        self.values, self.battery_v, self.sticks_by_mavlink = values, battery_v, sticks_by_mavlink
        self.faults: list[str] = []

    def name(self, *names: str) -> str:
        """Return the one that this version of the firmware has."""
        return next((name for name in names if name in self.values), names[0])

    def want(self, name: str, value: float, why: str, good: Callable[[float], bool] | None = None) -> None:
        if name not in self.values:
            self.faults.append(f"{name} cannot be read. It must be {value:g}, {why}.")
        elif not (good(self.values[name]) if good else self.values[name] == value):
            self.faults.append(f"{name} is {self.values[name]:g}. Set it to {value:g}, {why}.")

    def want_if_present(self, name: str, value: float, why: str) -> None:
        if name in self.values:
            self.want(name, value, why)

    def want_bits(self, name: str, why: str, *, on: int = 0, off: int = 0) -> None:
        self.want(name, (int(self.values.get(name, 0)) | on) & ~off, why)

    def return_altitude(self, name: str, per_m: float, needs: VehicleRequirements) -> None:
        min_m, max_m = needs.return_altitudes_m
        span = f"{min_m:.0f} m or more" if max_m == math.inf else f"{min_m:.0f} to {max_m:.0f} m"
        why = f"as only a return at {span} above the launch point is safe"
        best = round(min(math.ceil(min_m), max_m), 2) * per_m
        self.want(name, best, why, lambda value: min_m - 0.01 <= value / per_m <= max_m + 0.01)

    def fence(
        self, radius: str, ceiling: str, margin_m: float, return_m: float, needs: VehicleRequirements
    ) -> None:
        min_m, max_m = needs.return_altitudes_m
        top_m = max(needs.highest_m, return_m if min_m <= return_m <= max_m else math.ceil(min_m))
        for name, metres in (radius, needs.farthest_m), (ceiling, top_m):
            size_m = math.ceil(metres + margin_m)
            self.want(
                name, size_m, "or more, so that the vehicle's fence holds the flight", float(size_m).__le__
            )


class Firmware(Protocol):
    """What differs between autopilots: their modes, their return, and the parameters that make them safe."""

    kind: str
    parameters: tuple[str, ...]
    guided: int  # the modes, as a heartbeat gives them
    mission: int
    returning: int
    landing: int
    warm_up_s: float  # for which setpoints must flow before the guided mode is accepted

    def mode_name(self, mode: int) -> str: ...

    def mode_command(self, mode: int) -> Command: ...

    def return_altitude_m(self, values: Mapping[str, float]) -> float:
        """Return the height above home of the autopilot's own return, given its parameters by name."""

    def audit(self, audit: Audit, needs: VehicleRequirements, system_id: int) -> None:
        """Record in `audit` each parameter that is unsafe for a flight with these needs."""

    def reminder(self, values: Mapping[str, float], system_id: int) -> str:
        """Return what must be set back before the vehicle is flown without skysift; empty if nothing."""


_FENCE_CEILING, _FENCE_CIRCLE, _FENCE_FLOOR = 1, 2, 8
_SPARE_THE_PILOT, _GUIDED_BY_WAYPOINTS = 16, 64
_LOCAL_FRAME, _VELOCITY_ONLY, _GROUND_SPEED, _KEEP_MODE = 1, 0b1101_1100_0111, 1, 0
_STATION_ID, _ABOVE_HOME = ("SYSID_MYGCS", "MAV_GCS_SYSID"), 1
_MIN_GAP_S, _SPEED_GAP_S = 0.2, 1.0
_FLAT_FRACTION = 0.66  # of a full lithium cell's voltage; the default suits three cells and no more


class ArduPilot:
    """ArduCopter: flown in Guided, and brought home by its ground station failsafe if skysift falls silent."""

    kind = "ardupilot"
    guided, mission, returning, landing = 4, 3, 6, 9
    warm_up_s = 0.0
    parameters: tuple[str, ...] = (
        *(
            "FS_GCS_ENABLE",
            "FS_GCS_TIMEOUT",
            "FS_OPTIONS",
            "SYSID_MYGCS",
            "MAV_GCS_SYSID",
            "MAV_GCS_SYSID_HI",
        ),
        *("RTL_ALT", "RTL_ALT_FINAL", "RTL_CLIMB_MIN", "RTL_ALT_M", "RTL_ALT_FINAL_M", "RTL_CLIMB_MIN_M"),
        *("RTL_ALT_TYPE", "RTL_CONE_SLOPE", "RALLY_TOTAL", "GUID_OPTIONS", "MIS_RESTART"),
        *("FENCE_ENABLE", "FENCE_TYPE", "FENCE_ACTION", "FENCE_RADIUS", "FENCE_ALT_MAX", "FENCE_MARGIN"),
        "FENCE_ALT_MAX_TP",
        *("BATT_FS_LOW_ACT", "BATT_LOW_VOLT", "BATT_LOW_MAH"),
    )

    def mode_name(self, mode: int) -> str:
        known = dialect().enums["COPTER_MODE"].get(mode)
        return known.name.removeprefix("COPTER_MODE_") if known else f"mode {mode}"

    def mode_command(self, mode: int) -> Command:
        return SET_MODE, 1, mode

    def return_altitude_m(self, values: Mapping[str, float]) -> float:
        return values.get("RTL_ALT_M", values.get("RTL_ALT", math.nan) / 100)

    def audit(self, audit: Audit, needs: VehicleRequirements, system_id: int) -> None:
        values, want = audit.values, audit.want
        want("FS_GCS_ENABLE", 1, "so that the vehicle returns if skysift or the link dies")
        alone = "so that it notices losing skysift even beside another ground station"
        station = audit.name(*_STATION_ID)
        if audit.sticks_by_mavlink:
            audit.faults.append(
                "The pilot's sticks do not arrive through a receiver, or another station sends sticks. With "
                f"{station} at {system_id}, which a flight needs, sticks sent over MAVLink (a joystick, or ExpressLRS "
                "in its MAVLink mode) are ignored. Switch on a remote control whose receiver uses CRSF or SBUS, "
                "and stop any joystick; or only watch."
            )
        else:
            want(station, system_id, f"{alone}, and set it back after the flight")
        audit.want_if_present("MAV_GCS_SYSID_HI", 0, alone)
        want("FS_GCS_TIMEOUT", 5, "so that a lost link is acted on in 2 to 10 s", lambda s: 2 <= s <= 10)
        audit.want_bits("FS_OPTIONS", "so that a lost link does not overrule a pilot", on=_SPARE_THE_PILOT)

        name = audit.name("RTL_ALT", "RTL_ALT_M")
        audit.return_altitude(name, 100 if name == "RTL_ALT" else 1, needs)
        want("RTL_ALT_TYPE", 0, "so that the return altitude is measured from home")
        want(audit.name("RTL_ALT_FINAL", "RTL_ALT_FINAL_M"), 0, "so that a return ends on the ground")
        want(audit.name("RTL_CLIMB_MIN", "RTL_CLIMB_MIN_M"), 0, "so that a return stays under the ceiling")
        want("RTL_CONE_SLOPE", 3, "so that a return from near home still climbs", lambda s: not 0.5 <= s < 3)
        audit.want_if_present("RALLY_TOTAL", 0, "by clearing the rally points, so that a return leads home")

        want("FENCE_ENABLE", 1, "so that the vehicle has a fence of its own")
        shape = "so that the fence has a circle and a ceiling, and no floor"
        audit.want_bits("FENCE_TYPE", shape, on=_FENCE_CEILING | _FENCE_CIRCLE, off=_FENCE_FLOOR)
        want("FENCE_ACTION", 1, "so that a breach of the fence brings the vehicle home")
        audit.want_if_present(
            "FENCE_ALT_MAX_TP", _ABOVE_HOME, "so that the fence's ceiling is measured from home"
        )
        margin_m = values.get("FENCE_MARGIN", GEOFENCE_SLACK_M)
        audit.fence("FENCE_RADIUS", "FENCE_ALT_MAX", margin_m, self.return_altitude_m(values), needs)

        want("BATT_FS_LOW_ACT", 2, "so that a low battery brings the vehicle home")
        low_v = values.get("BATT_LOW_VOLT", 0)
        if not (low_v > _FLAT_FRACTION * audit.battery_v or values.get("BATT_LOW_MAH")):
            audit.faults.append(
                f"BATT_LOW_VOLT is {low_v:g}, which a battery now at {audit.battery_v:.1f} V would not reach in time. "
                "Set it for this battery, at about 3.5 V a cell."
            )
        audit.want_bits("GUID_OPTIONS", "so that setpoints are followed smoothly", off=_GUIDED_BY_WAYPOINTS)

    def reminder(self, values: Mapping[str, float], system_id: int) -> str:
        names = [name for name in _STATION_ID if values.get(name) == system_id]
        return "".join(
            f"Before it flies without skysift, set {name} back from {system_id} to your ground station's id, "
            "usually 255. Until then it has no failsafe for that station's link, and ignores its joystick."
            for name in names
        )


class Repositioning:
    """Acknowledgements do not say which setpoint they answer, and an old one may arrive last, so each is repeated.

    Outside Guided, the autopilot ignores both kinds of setpoint.
    """

    def __init__(self, link: Link, projection: Projection) -> None:
        self._link, self._projection = link, projection
        self._point_m: NDArray | None = None
        self._speed_m_s, self._sent_s, self._speed_sent_s = 0.0, -math.inf, -math.inf

    def steer(self, point_m: NDArray | None, speed_m_s: float) -> None:
        link, now = self._link, self._link.now()
        same = np.array_equal(point_m, self._point_m)  # type: ignore[arg-type]
        if now - self._sent_s < (RETRY_S if same else 0 if point_m is None else _MIN_GAP_S):
            return
        self._point_m, self._sent_s = point_m, now
        if point_m is None:
            # A speed of zero stops it wherever it is, however old our idea of that.
            link.send(
                "SET_POSITION_TARGET_LOCAL_NED", 0, *link.target, _LOCAL_FRAME, _VELOCITY_ONLY, *[0] * 11
            )
            self._speed_sent_s = -math.inf
            return
        lat, lon = (round(degrees * 1e7) for degrees in self._projection.lat_lon(point_m[:2]).tolist())
        link.tell(
            "COMMAND_INT", ABOVE_SEA, REPOSITION, 0, 0, -1, _KEEP_MODE, 0, math.nan, lat, lon, point_m[2]
        )
        # The first reposition resets the speed, so this must follow it.
        if speed_m_s != self._speed_m_s or now - self._speed_sent_s >= _SPEED_GAP_S:
            send_command(link, (CHANGE_SPEED, _GROUND_SPEED, speed_m_s, -1))
            self._speed_m_s, self._speed_sent_s = speed_m_s, now


# PX4: flown in Offboard from the ground up.
#
# Any station's heartbeat satisfies its data link failsafe, so that cannot show our death. The end of our
# setpoints does.


_MAIN_MODES = {1: "MANUAL", 2: "ALTITUDE", 3: "POSITION", 5: "ACRO", 6: "OFFBOARD", 7: "STABILIZED"}
_AUTO, _AUTO_MODES = 4, {2: "TAKEOFF", 3: "HOLD", 4: "MISSION", 5: "RTL", 6: "LAND", 8: "FOLLOW"}
_ABOVE_SEA_INT, _PLACE_SPEED_AND_YAW = 5, 0b1001_1100_0000
_GAP_S, _LEASH_M = 0.15, 10.0
_ACCELERATION_M_S2, _CLIMB_M_S, _DESCENT_M_S = 2.5, 2.5, 1.5


class Px4:
    kind = "px4"
    guided, mission, returning, landing = 6 << 16, *(_AUTO << 16 | sub << 24 for sub in (4, 5, 6))
    warm_up_s = 1.5
    parameters: tuple[str, ...] = (
        *("COM_OBL_RC_ACT", "COM_OBL_ACT", "COM_OF_LOSS_T", "COM_LOW_BAT_ACT"),
        *("RTL_RETURN_ALT", "RTL_TYPE", "RTL_CONE_ANG", "RTL_LAND_DELAY"),
        *("GF_ACTION", "GF_MAX_HOR_DIST", "GF_MAX_VER_DIST"),
    )

    def mode_name(self, mode: int) -> str:
        main, sub = mode >> 16 & 255, mode >> 24
        return (_AUTO_MODES.get(sub) if main == _AUTO else _MAIN_MODES.get(main)) or f"mode {main}.{sub}"

    def mode_command(self, mode: int) -> Command:
        return SET_MODE, 1, mode >> 16 & 255, mode >> 24

    def return_altitude_m(self, values: Mapping[str, float]) -> float:
        return values.get("RTL_RETURN_ALT", math.nan)

    def audit(self, audit: Audit, needs: VehicleRequirements, system_id: int) -> None:
        want, dies = audit.want, "so that the vehicle returns if skysift or the link dies"
        want("COM_OBL_RC_ACT", 3, dies)
        audit.want_if_present("COM_OBL_ACT", 2, dies)  # older versions use this one when there is no remote
        want("COM_OF_LOSS_T", 5, "so that a lost link is acted on in 1 to 10 s", lambda s: 1 <= s <= 10)
        audit.return_altitude("RTL_RETURN_ALT", 1, needs)
        want("RTL_TYPE", 0, "so that a return leads straight home")
        want("RTL_CONE_ANG", 0, "so that a return from near home still climbs")
        want("RTL_LAND_DELAY", 0, "so that a return ends on the ground", lambda s: s >= 0)
        want("GF_ACTION", 3, "so that a breach of the fence brings the vehicle home")
        audit.fence(
            "GF_MAX_HOR_DIST",
            "GF_MAX_VER_DIST",
            GEOFENCE_SLACK_M,
            self.return_altitude_m(audit.values),
            needs,
        )
        want("COM_LOW_BAT_ACT", 3, "so that a low battery brings the vehicle home")

    def reminder(self, values: Mapping[str, float], system_id: int) -> str:
        return ""


class Leading:
    """Offboard rushes at a setpoint, so the setpoint itself flies the leg, at a pace that the vehicle can keep."""

    def __init__(self, link: Link, projection: Projection, state: AutopilotState) -> None:
        self._link, self._projection, self._state = link, projection, state
        self._lead_m, self._velocity_m_s = np.zeros(3), np.zeros(3)
        self._yaw_rad, self._sent_s = 0.0, -math.inf

    def steer(self, point_m: NDArray | None, speed_m_s: float) -> None:
        link, fix = self._link, self._state.fix
        if (seconds := link.now() - self._sent_s) < _GAP_S or fix is None:
            return
        self._sent_s = link.now()
        place_m = np.append(self._projection.east_north((fix.lat, fix.lon)), fix.amsl_m)
        place_m += np.multiply(fix.velocity_m_s, self._state.fix_age_s)
        if self._state.mode != Px4.guided or not self._state.armed or seconds > 1:
            self._lead_m, self._velocity_m_s = place_m, np.array(fix.velocity_m_s)
            self._yaw_rad = math.radians(fix.heading_deg)
        else:
            waits = point_m is None or (
                math.dist(place_m, self._lead_m) > _LEASH_M
                and math.dist(place_m, point_m) > math.dist(self._lead_m, point_m)
            )
            self._advance(self._lead_m if point_m is None or waits else point_m, speed_m_s, seconds)
        lat, lon = (round(degrees * 1e7) for degrees in self._projection.lat_lon(self._lead_m[:2]).tolist())
        east, north, up = self._velocity_m_s.tolist()
        setpoint = (
            lat,
            lon,
            self._lead_m[2],
            north,
            east,
            -up,
            0,
            0,
            0,
            math.remainder(self._yaw_rad, math.tau),
            0,
        )
        link.send(
            "SET_POSITION_TARGET_GLOBAL_INT", 0, *link.target, _ABOVE_SEA_INT, _PLACE_SPEED_AND_YAW, *setpoint
        )

    def _advance(self, point_m: NDArray, speed_m_s: float, seconds: float) -> None:
        way_m, max_m_s = point_m - self._lead_m, _ACCELERATION_M_S2 * seconds
        wanted_m_s = np.zeros(3)
        if (length_m := math.hypot(*way_m)) > 1e-3:
            level, rise = math.hypot(*way_m[:2]) / length_m, way_m[2] / length_m
            wanted_m_s = (
                way_m
                / length_m
                * min(
                    speed_m_s / max(level, 1e-9),
                    (_CLIMB_M_S if rise > 0 else _DESCENT_M_S) / max(abs(rise), 1e-9),
                    math.sqrt(max_m_s**2 / 4 + 2 * _ACCELERATION_M_S2 * length_m) - max_m_s / 2,
                    length_m / seconds,
                )
            )
        change_m_s = wanted_m_s - self._velocity_m_s
        self._velocity_m_s = self._velocity_m_s + change_m_s * min(
            max_m_s / max(math.hypot(*change_m_s), 1e-9), 1
        )
        self._lead_m = self._lead_m + self._velocity_m_s * seconds
        if math.hypot(*way_m[:2]) > 2:
            self._yaw_rad = math.atan2(way_m[0], way_m[1])

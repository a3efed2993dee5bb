"""Where a camera points, from a gimbal's MAVLink reports."""

import math
from typing import Any

from skysift.ingest.attitude import Angles, from_quaternion

REPORTS = ("GIMBAL_DEVICE_ATTITUDE_STATUS", "MOUNT_ORIENTATION", "MOUNT_STATUS")  # the most trusted first
_STALE_S = 2.0  # a report holds this long
_YAW_LOCK, _YAW_FROM_VEHICLE, _YAW_FROM_NORTH = 16, 32, 64
_NO_HEADING = 65535


def heading_of(position: Any) -> float:
    """Return the degrees in a GLOBAL_POSITION_INT, or NaN."""
    return math.nan if position.hdg == _NO_HEADING else position.hdg / 100


class Gimbal:
    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, Any]] = {}

    def hear(self, time_s: float, report: Any) -> None:
        self._latest[report.get_type()] = time_s, report

    def angles(self, time_s: float, heading_deg: float) -> Angles | None:
        """Return the attitude over the earth, if a fresh report gives it."""
        heard = (self._latest[kind] for kind in REPORTS if kind in self._latest)
        fresh = (_camera_angles(report, heading_deg) for at_s, report in heard if time_s - at_s < _STALE_S)
        return next(filter(None, fresh), None)


def _camera_angles(report: Any, heading_deg: float) -> Angles | None:
    kind = report.get_type()
    if kind == "MOUNT_STATUS":
        pitch, roll, yaw = report.pointing_a / 100, report.pointing_b / 100, report.pointing_c / 100
        return (yaw + heading_deg, pitch, roll) if yaw or pitch or roll else None
    if kind == "MOUNT_ORIENTATION":
        # An absolute yaw that was not sent arrives as 0.
        absolute = report.yaw_absolute if report.yaw_absolute and math.isfinite(report.yaw_absolute) else None
        return absolute or report.yaw + heading_deg, report.pitch, report.roll
    if not abs(math.hypot(*report.q) - 1) < 0.01:
        return None
    yaw, pitch, roll = from_quaternion(*report.q)
    from_north = report.flags & _YAW_FROM_NORTH or report.flags & (_YAW_LOCK | _YAW_FROM_VEHICLE) == _YAW_LOCK
    return yaw if from_north else yaw + heading_deg, pitch, roll

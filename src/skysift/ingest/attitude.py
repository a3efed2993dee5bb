"""Other ways of writing where a camera points, turned into the yaw, pitch and roll of docs/files.md."""

import math

Angles = tuple[float, float, float]  # yaw, pitch, roll in degrees
Vector = tuple[float, float, float]  # north, east, down

# Straight down, the least sideways lean swings yaw and roll by 90 degrees each. One this small is dropped.
_LEVEL = math.sin(math.radians(0.5))


def axes(yaw_deg: float, pitch_deg: float, roll_deg: float) -> tuple[Vector, Vector, Vector]:
    """Return the forward, right and down axes of a body with this attitude."""
    (sy, cy), (sp, cp), (sr, cr) = (
        (math.sin(angle), math.cos(angle)) for angle in map(math.radians, (yaw_deg, pitch_deg, roll_deg))
    )
    return (
        (cy * cp, sy * cp, -sp),
        (cy * sp * sr - sy * cr, sy * sp * sr + cy * cr, cp * sr),
        (cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr),
    )


def from_nadir(yaw_deg: float, pitch_deg: float, roll_deg: float) -> Angles:
    """Return the angles of a camera that looks down from a body, with the top of its picture forward."""
    _, right, down = axes(yaw_deg, pitch_deg, roll_deg)
    return _angles(down, right)


def from_quaternion(w: float, x: float, y: float, z: float) -> Angles:
    forward = 1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)
    right = 2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)
    return _angles(forward, right)


def upright(yaw_deg: float, pitch_deg: float, roll_deg: float) -> Angles:
    """Return the same attitude with a roll within 90 degrees, and so perhaps a pitch past straight down."""
    if abs(wrapped(roll_deg)) <= 90:
        return yaw_deg, pitch_deg, wrapped(roll_deg)
    return wrapped(yaw_deg + 180), wrapped(180 - pitch_deg), wrapped(roll_deg + 180)


def wrapped(degrees: float) -> float:
    return math.remainder(degrees, 360)


def _angles(forward: Vector, right: Vector) -> Angles:
    if abs(right[2]) < _LEVEL and abs(forward[2]) > 0.99:
        yaw, roll = math.atan2(-right[0], right[1]), 0.0
    else:
        yaw = math.atan2(forward[1], forward[0])
        level = right[1] * math.cos(yaw) - right[0] * math.sin(yaw)
        roll = math.atan2(right[2] / max(math.hypot(*forward[:2]), 1e-12), level)
    pitch = math.atan2(-forward[2], forward[0] * math.cos(yaw) + forward[1] * math.sin(yaw))
    return upright(math.degrees(yaw), math.degrees(pitch), math.degrees(roll))

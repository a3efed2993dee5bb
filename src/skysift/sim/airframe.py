"""A multicopter as a point, with the modes and failsafes that matter to a search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

ARRIVED_M = 0.5
LINK_TIMEOUT_S = 5.0


class Autopilot(StrEnum):
    GUIDED = "GUIDED"
    AUTO = "AUTO"
    LOITER = "LOITER"  # the pilot's
    RTL = "RTL"
    LAND = "LAND"


@dataclass(eq=False)
class Airframe:
    """It moves and climbs at once, each at its own speed, and lands at its home's level."""

    home_m: NDArray
    speed_m_s: float = 8.0
    climb_m_s: float = 3.0
    acceleration_m_s2: float = math.inf  # horizontally
    endurance_s: float = 1500.0
    return_height_m: float = 90.0
    link_failsafe: bool = True
    battery: float = 1.0
    mode: Autopilot = Autopilot.LOITER
    armed: bool = False
    heading_deg: float = 0.0
    silent_s: float = 0.0  # since its ground station was heard
    goals_m: list[NDArray] = field(default_factory=list)  # it flies through them, and stops at the last

    def __post_init__(self) -> None:
        self.position_m, self.velocity_m_s = np.array(self.home_m, float), np.zeros(3)

    @property
    def stop_m(self) -> NDArray:
        speed = math.hypot(*self.velocity_m_s[:2])
        return self.position_m + self.velocity_m_s * (1, 1, 0) * speed / (2 * self.acceleration_m_s2)

    def set_mode(self, mode: Autopilot, mission_m: Sequence[NDArray] = ()) -> None:
        """Brake, then do what the mode does. A mission ends in a return."""
        stop_m = self.stop_m
        self.mode, self.goals_m = mode, [stop_m]
        if mode == Autopilot.AUTO:
            self.goals_m = list(mission_m)
        elif mode == Autopilot.LAND:
            self.goals_m.append(np.append(stop_m[:2], self.home_m[2]))
        elif mode == Autopilot.RTL:
            away = math.dist(stop_m[:2], self.home_m[:2]) > 2
            up_m = max(stop_m[2], self.home_m[2] + self.return_height_m * away)
            self.goals_m += [np.append(stop_m[:2], up_m), np.append(self.home_m[:2], up_m), self.home_m]

    def go_to(self, point_m: NDArray) -> None:
        if self.armed and self.mode == Autopilot.GUIDED:
            self.goals_m = [np.array(point_m, float)]

    def advance(self, seconds: float) -> None:
        before_s, self.silent_s = self.silent_s, self.silent_s + seconds
        if not self.armed:
            return
        self.battery = max(self.battery - seconds / self.endurance_s, 0.0)
        lost = self.link_failsafe and before_s < LINK_TIMEOUT_S <= self.silent_s
        if lost and self.mode in (Autopilot.GUIDED, Autopilot.AUTO):
            self.set_mode(Autopilot.RTL)
        steps = 1 if self.acceleration_m_s2 == math.inf else math.ceil(seconds / 0.1)
        for _ in range(steps):
            self._move(seconds / steps)

    def _move(self, seconds: float) -> None:
        east, north, up = (self.goals_m[0] - self.position_m).tolist() if self.goals_m else (0.0, 0.0, 0.0)
        way, most = complex(east, north), self.acceleration_m_s2 * seconds
        speed = min(self.speed_m_s, abs(way) / seconds)
        if most < math.inf:  # the speed from which it can just stop, a step at a time
            speed = min(speed, math.sqrt(most**2 / 4 + 2 * self.acceleration_m_s2 * abs(way)) - most / 2)
        level = complex(*self.velocity_m_s[:2])
        change = (way / abs(way) * speed if way else 0) - level
        level += change * min(most / abs(change), 1) if change else 0
        rise = max(min(up / seconds, self.climb_m_s), -self.climb_m_s)
        self.velocity_m_s = np.array([level.real, level.imag, rise])
        self.position_m = self.position_m + self.velocity_m_s * seconds
        if abs(level) > 1:
            self.heading_deg = math.degrees(math.atan2(level.real, level.imag)) % 360
        if self.goals_m and math.dist(self.goals_m[0], self.position_m) < ARRIVED_M:
            self._arrive()

    def _arrive(self) -> None:
        if len(self.goals_m) > 1:
            del self.goals_m[0]
        elif self.mode == Autopilot.AUTO:
            self.set_mode(Autopilot.RTL)
        elif self.mode in (Autopilot.RTL, Autopilot.LAND):
            self.armed, self.position_m, self.velocity_m_s = False, self.goals_m.pop(), np.zeros(3)

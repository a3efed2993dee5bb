"""How long a battery will last, by its rating or by how fast it has been draining, whichever is less."""

import math
from collections import deque

WINDOW_S = 90.0
TELLING = 0.03  # a smaller fall is lost in a reading that comes in whole percents


class Battery:
    def __init__(self, rated_s: float, reserve: float) -> None:
        self._rated_s, self._reserve = rated_s, reserve
        self._readings: deque[tuple[float, float]] = deque()
        self._share, self._time_s, self._endurance_s = math.nan, math.nan, rated_s

    def read(self, time_s: float, share: float, flying: bool) -> None:
        if not math.isfinite(share):
            return
        self._share, self._time_s = share, time_s
        if not flying:
            self._readings.clear()
            return
        self._readings.append((time_s, share))
        while time_s - self._readings[0][0] > WINDOW_S:
            self._readings.popleft()
        first_s, first = self._readings[0]
        if first - share >= TELLING:
            self._endurance_s = min((time_s - first_s) / (first - share), self._rated_s)

    def left_s(self, time_s: float) -> float:
        """Return the flying time above the reserve; it runs down without readings too. NaN before the first."""
        return (self._share - self._reserve) * self._endurance_s - (time_s - self._time_s)

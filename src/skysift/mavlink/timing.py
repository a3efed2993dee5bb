"""An autopilot's time since boot, on our clock."""

import math
import secrets
from collections import deque

from skysift.mavlink.codec import Message
from skysift.mavlink.link import Link

_DRIFT = 2e-4  # the most by which two crystals differ


class BootClock:
    """Nothing arrives before it was sent, which bounds the offset from above; an echo bounds it from both sides."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._pings: deque[tuple[int, float]] = deque(maxlen=5)
        self.reset()

    def reset(self) -> None:
        self._offset_s, self._round_trip_s, self._latest_s = math.inf, math.inf, self._link.now()
        self._pings.clear()

    def moment(self, boot_s: float) -> float:
        """Return when a message that has just arrived was stamped."""
        now = self._link.now()
        self._offset_s = min(self._offset_s + _DRIFT * (now - self._latest_s), now - boot_s)
        self._latest_s = now
        return boot_s + self._offset_s

    def ping(self) -> None:
        self._pings.append((secrets.randbits(62), self._link.now()))
        self._link.send("TIMESYNC", 0, self._pings[-1][0])

    def hear_echo(self, echo: Message) -> None:
        if not echo.tc1 or (sent_s := dict(self._pings).get(echo.ts1)) is None:
            return
        least_s, most_s = sent_s - echo.tc1 / 1e9, self._link.now() - echo.tc1 / 1e9
        if most_s - least_s <= self._round_trip_s:
            self._offset_s, self._round_trip_s = (least_s + most_s) / 2, most_s - least_s
        elif self._offset_s < least_s:  # its clock has fallen behind, as a simulator's does
            self._offset_s = least_s + self._round_trip_s / 2

"""A few of an autopilot's parameters, read again and again so that a change is noticed. None is ever set."""

import math
import struct
from collections import Counter
from collections.abc import Iterable

from skysift.mavlink.codec import Message
from skysift.mavlink.link import Link

_GAP_S, _AT_ONCE = 0.2, 5  # a radio's buffer, and ArduPilot's queue, hold only so many
_RETRY_S, _REFRESH_S = 0.3, 3.0
_ABSENT_AFTER = 10  # askings; an autopilot does not answer for a name that it lacks
_INT32 = 6


class Parameters:
    def __init__(self, link: Link, names: Iterable[str], *, bytewise: bool) -> None:
        """PX4 is `bytewise`: it puts an integer's bytes, and not its value, in the message's float."""
        self._link, self._bytewise = link, bytewise
        self._due_s = dict.fromkeys(names, -math.inf)
        self._next_s = -math.inf
        self.values: dict[str, float] = {}
        self._asked: Counter[str] = Counter()

    @property
    def settled(self) -> bool:
        """Whether each has been read or is taken to be absent."""
        return all(name in self.values or self._asked[name] >= _ABSENT_AFTER for name in self._due_s)

    def forget(self) -> None:
        self.values.clear()
        self._asked.clear()

    def hear_value(self, message: Message) -> None:
        if (name := message.param_id) not in self._due_s:
            return
        value = message.param_value
        if self._bytewise and message.param_type == _INT32:
            packet = message.get_msgbuf()
            (value,) = struct.unpack_from("<i", packet, 10 if packet[0] == 0xFD else 6)
        if math.isfinite(value):
            self.values[name], self._due_s[name] = value, self._link.now() + _REFRESH_S

    def ask(self) -> None:
        if (now := self._link.now()) < self._next_s:
            return
        self._next_s = now + _GAP_S
        for name in sorted(self._due_s, key=self._due_s.__getitem__)[:_AT_ONCE]:
            if self._due_s[name] <= now:
                self._link.tell("PARAM_REQUEST_READ", name.encode(), -1)
                self._asked[name] += 1
                absent = name not in self.values and self._asked[name] >= _ABSENT_AFTER
                self._due_s[name] = now + (_REFRESH_S if absent else _RETRY_S)

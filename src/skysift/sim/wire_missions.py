"""A vehicle's side of the mission protocol."""

from collections.abc import Callable

from skysift.mavlink.codec import Message, dialect

_ASK_S, _GIVE_UP_S = 1.0, 8.0


class MissionStore:
    """Like ArduPilot, it overwrites the old mission item by item, so that a failed upload leaves a mix."""

    def __init__(self, send: Callable[..., None], request: str) -> None:
        self._send, self._request, self._mav = send, request, dialect()
        self.items: list[Message] = []
        self.room, self.rally_points = 700, 0
        self._writer: tuple[int, int] | None = None
        self._count = self._next = 0
        self._asked_s = self._heard_s = 0.0

    def hear(self, message: Message, now_s: float) -> None:
        kind, mav = message.get_type(), self._mav
        station = message.get_srcSystem(), message.get_srcComponent()
        if kind == "MISSION_ACK":
            return
        if message.mission_type == mav.MAV_MISSION_TYPE_RALLY:
            self._send("MISSION_COUNT", *station, self.rally_points, message.mission_type)
        elif kind == "MISSION_COUNT" and message.count > self.room:
            self._send("MISSION_ACK", *station, mav.MAV_MISSION_NO_SPACE)
        elif kind == "MISSION_COUNT":
            del self.items[message.count :]
            self._writer, self._count, self._next, self._heard_s = station, message.count, 0, now_s
            self._ask(now_s)
        elif kind == "MISSION_ITEM_INT":
            self._take(message, station, now_s)
        elif self._writer:
            self._send("MISSION_ACK", *station, mav.MAV_MISSION_DENIED)
        elif kind == "MISSION_REQUEST_LIST":
            self._send("MISSION_COUNT", *station, len(self.items))
        elif kind == "MISSION_REQUEST_INT" and message.seq < len(self.items):
            item = self.items[message.seq]
            self._send("MISSION_ITEM_INT", *station, *(getattr(item, name) for name in item.fieldnames[2:]))

    def advance(self, now_s: float) -> None:
        if self._writer and now_s - self._heard_s > _GIVE_UP_S:
            self._finish(self._mav.MAV_MISSION_OPERATION_CANCELLED)
        elif self._writer and now_s - self._asked_s > _ASK_S:
            self._ask(now_s)

    def _take(self, item: Message, station: tuple[int, int], now_s: float) -> None:
        if not self._writer or item.seq != self._next:
            result = self._mav.MAV_MISSION_INVALID_SEQUENCE if self._writer else self._mav.MAV_MISSION_ERROR
            return self._send("MISSION_ACK", *station, result)
        self.items[item.seq : item.seq + 1] = [item]
        self._next, self._heard_s = item.seq + 1, now_s
        if self._next < self._count:
            self._ask(now_s)
        else:
            self._finish(self._mav.MAV_MISSION_ACCEPTED)

    def _ask(self, now_s: float) -> None:
        self._asked_s = now_s
        self._send(self._request, *self._writer or (), self._next)

    def _finish(self, result: int) -> None:
        self._send("MISSION_ACK", *self._writer or (), result)
        self._writer = None

"""pymavlink's messages. Its connections are not used: they take an address for a file to read, or a program to run."""

from types import ModuleType
from typing import Any

from skysift.errors import MissingExtra, SkysiftError

Message = Any
ARDUPILOT, PX4 = 3, 12  # as a heartbeat names them


class LinkError(SkysiftError):
    """A vehicle cannot be reached, or does not do as asked."""


def dialect() -> ModuleType:
    try:
        from pymavlink.dialects.v20 import ardupilotmega
    except ImportError:
        raise MissingExtra("Talking to a vehicle", "mavlink") from None
    return ardupilotmega


def build(kind: str, *fields: Any) -> Message:
    return getattr(dialect(), f"MAVLink_{kind.lower()}_message")(*fields)


def message_id(kind: str) -> int:
    return getattr(dialect(), f"MAVLINK_MSG_ID_{kind}")


class Codec:
    def __init__(self, system: int, component: int) -> None:
        self._codec = dialect().MAVLink(None, system, component)
        self._codec.robust_parsing = True

    def pack(self, message: Message) -> bytes:
        packet = message.pack(self._codec)
        self._codec.seq = (self._codec.seq + 1) % 256
        return packet

    def unpack(self, data: bytes) -> list[Message]:
        """Return the messages that these bytes complete, less the damaged and the unknown."""
        return [message for message in self._codec.parse_buffer(data) or () if message.get_msgId() >= 0]

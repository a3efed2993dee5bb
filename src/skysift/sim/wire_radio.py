"""A vehicle's end of a poor radio, on a loopback port."""

import heapq
import random
import socket
from contextlib import suppress
from itertools import count

from skysift.mavlink.address import LOOPBACK
from skysift.mavlink.codec import Codec, Message


class Radio:
    """Each packet, either way, may be lost, come up to `late_s` late, or come twice. It passes on what stations say."""

    def __init__(
        self, *, lost: float = 0, late: float = 0, copied: float = 0, late_s: float = 0.8, seed: int = 0
    ):
        self.lost, self.late, self.copied, self.late_s = lost, late, copied, late_s
        self.up = self.down = True  # False cuts that way
        self.bytes_up = self.bytes_down = 0
        self._random, self._order, self._now_s = random.Random(seed), count(), 0.0
        self._air: list[
            tuple[float, int, bytes, object]
        ] = []  # due, order, packet, and its sender if a station
        self._stations: list[object] = []
        self._reader = Codec(0, 0)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((LOOPBACK, 0))
        self._socket.setblocking(False)
        self.url = f"udpout:{LOOPBACK}:{self._socket.getsockname()[1]}"

    def send(self, packet: bytes) -> None:
        self.bytes_down += len(packet)
        if self.down:
            self._launch(packet, None)

    def exchange(self, now_s: float) -> list[Message]:
        """Deliver what is due, and return the vehicle's share."""
        self._now_s, messages = now_s, []
        with suppress(OSError):
            while True:
                packet, station = self._socket.recvfrom(4096)
                self.bytes_up += len(packet)
                if station not in self._stations:
                    self._stations.append(station)
                if self.up:
                    self._launch(packet, station)
        while self._air and self._air[0][0] <= now_s:
            _, _, packet, sender = heapq.heappop(self._air)
            if sender:
                messages += self._reader.unpack(packet)
            for other in self._stations:
                if other != sender and self.down:
                    with suppress(OSError):
                        self._socket.sendto(packet, other)  # type: ignore[call-overload]
        return messages

    def close(self) -> None:
        self._socket.close()

    def _launch(self, packet: bytes, sender: object) -> None:
        chance = self._random.random
        for _ in range(1 + (chance() < self.copied)):
            if chance() >= self.lost:
                delay_s = self.late_s * chance() if chance() < self.late else 0
                heapq.heappush(self._air, (self._now_s + delay_s, next(self._order), packet, sender))

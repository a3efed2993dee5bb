"""Who scores a scan's frames: this machine, unless it has a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from skysift.detect.choice import Sensors
from skysift.geo.camera import Camera
from skysift.geo.terrain import Terrain
from skysift.search.frames.intake import Pixels
from skysift.search.frames.reading import Scored, read_frame
from skysift.search.stored.records import Frame, Settings

Placed = tuple[Camera, Terrain]


class Reader(Protocol):
    def at_once(self, frames: Sequence[Frame], cores: int) -> int:
        """Return how many threads should call `read` for these frames."""

    def read(self, frame: Frame, pixels: Pixels, placed: Placed | None = None) -> Scored:
        """Score a frame, or raise `PhotoError`."""


@dataclass(frozen=True)
class LocalReader:
    settings: Settings
    sensors: Sensors

    def at_once(self, frames: Sequence[Frame], cores: int) -> int:
        return cores

    def read(self, frame: Frame, pixels: Pixels, placed: Placed | None = None) -> Scored:
        return read_frame(frame, pixels, self.sensors, self.settings.target.size_m, placed)

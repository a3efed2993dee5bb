"""Searches that are not real, so that all that is made from them can say so."""

from collections.abc import Iterable
from pathlib import Path

from skysift.errors import SearchError
from skysift.search.stored.records import Frame, Settings

DEMO_PHOTOS = "demo-photos"
DRAWN_CAMERA = "DJI Rendered"


def is_simulated(folder: Path, settings: Settings | None) -> bool:
    """Whether the search is of a simulated world, or is the demo, whose photos are drawn."""
    return bool(settings and settings.world) or (folder / DEMO_PHOTOS).is_dir()


def refuse_real(folder: Path, frames: Iterable[Frame]) -> None:
    """Keep real photos out of the demo, where they would be marked as simulated, among drawn people."""
    if is_simulated(folder, None) and any(frame.tags.camera != DRAWN_CAMERA for frame in frames):
        raise SearchError(f"{folder} holds the demo, which is simulated; scan real photos into a new folder.")

"""Searches that are not real, so that all that is made from them can say so."""

from pathlib import Path

from skysift.search.stored.records import Settings

DEMO_PHOTOS = "demo-photos"


def is_simulated(folder: Path, settings: Settings | None) -> bool:
    """Whether the search is of a simulated world, or is the demo, whose photos are drawn."""
    return bool(settings and settings.world) or (folder / DEMO_PHOTOS).is_dir()

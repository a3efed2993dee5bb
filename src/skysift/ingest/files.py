"""Finding the photos and videos among what was copied off a card."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from skysift.errors import InputError

PHOTO_ENDINGS = {".jpg", ".jpeg", ".tif", ".tiff", ".png"}
VIDEO_ENDINGS = {".mp4", ".mov", ".m4v", ".mkv", ".ts", ".mts", ".avi"}  # not the proxies .lrf and .lrv
AREA_ENDINGS = (".geojson", ".json", ".kml", ".kmz", ".gpx")
SUBTITLE_ENDINGS = (".srt", ".ass")
_LITTER = {"__macosx", "$recycle.bin", "recycler", "system volume information", "@eadir", "thm"}


def find_photos(inputs: Iterable[Path | str]) -> list[Path]:
    """Return the photos in these files and folders, each once, with every folder in natural order."""
    return _find(inputs, PHOTO_ENDINGS)


def find_videos(inputs: Iterable[Path | str]) -> list[Path]:
    """Return the videos in these files and folders, as `find_photos` does the photos."""
    return _find(inputs, VIDEO_ENDINGS)


def subtitles_beside(video: Path) -> Path | None:
    """Return the .srt or .ass file with the video's name, in any letter case."""
    wanted = {(name + ending).casefold() for name in (video.stem, video.name) for ending in SUBTITLE_ENDINGS}
    found = (entry for entry in video.parent.iterdir() if entry.name.casefold() in wanted)
    return max((entry for entry in found if entry.is_file() and entry.stat().st_size), default=None)


def is_gone(path: Path) -> bool:
    """Tell a file that has been taken away from one that is there and cannot be read."""
    try:
        path.stat()
    except FileNotFoundError:
        return True
    except OSError:
        return not _is_folder(path.parent)
    return False


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  # Path.is_dir raises on a failing card


def _find(inputs: Iterable[Path | str], endings: set[str]) -> list[Path]:
    seen: set[Path] = set()
    found: list[Path] = []
    for path in map(Path, inputs):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        if path.is_dir():
            found += _walk(path, endings, seen)
        elif _is_wanted(path, endings) and _first_visit(path, seen):  # a shell's * also names litter
            found.append(path)
    return found


def _walk(folder: Path, endings: set[str], seen: set[Path]) -> Iterator[Path]:
    try:
        if not _first_visit(folder, seen) or (folder / "search.sqlite").exists():
            return
        entries = sorted(folder.iterdir(), key=_natural)
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}).") from None
    for entry in entries:
        if entry.name.startswith(".") or entry.name.casefold() in _LITTER:
            continue
        if _is_folder(entry):
            yield from _walk(entry, endings, seen)
        elif _is_wanted(entry, endings) and _first_visit(entry, seen):
            yield entry


def _is_wanted(path: Path, endings: set[str]) -> bool:
    try:
        return path.suffix.lower() in endings and not path.name.startswith("._") and path.is_file()
    except OSError:  # a bad spot on the card: the scan will name the file, and go on
        return True


def _first_visit(path: Path, seen: set[Path]) -> bool:
    real = path.resolve()
    is_new = real not in seen
    seen.add(real)
    return is_new


def _natural(path: Path) -> tuple[list[int | str], str]:
    parts = re.split("([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name

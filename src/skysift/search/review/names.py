"""Finding a frame by the name that a user gives."""

from collections import defaultdict
from functools import lru_cache
from unicodedata import normalize

from skysift.errors import InputError
from skysift.search.stored.store import Store


def frame_named(store: Store, label: str) -> int:
    """The label may be any end of the stored one, in either case and with either slash."""
    wanted = _parts(label)
    namesakes = _by_name(store, store.changes()).get(wanted[-1], []) if wanted else []
    found = {frame: path for frame, path in namesakes if _parts(path)[-len(wanted) :] == wanted}
    if not found:
        raise InputError(f"{store.folder} has no frame {label}.")
    if len(found) > 1:
        raise InputError(f"{len(found)} photos are named {label}; give one of {', '.join(found.values())}.")
    return next(iter(found))


@lru_cache(maxsize=2)
def _by_name(store: Store, changes: tuple[int, int]) -> dict[str, list[tuple[int, str]]]:
    """A program may ask for each of 20,000 photos in turn."""
    by_name = defaultdict(list)
    for frame, path in store.query("SELECT frame, path FROM names"):
        by_name[_parts(path)[-1]].append((frame, path))
    return by_name


def _parts(path: str) -> list[str]:
    parts = normalize("NFC", path).casefold().replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]

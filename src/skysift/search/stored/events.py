"""The review log as it is stored: a table of events to which rows are only ever added.

Format 1 kept verdicts as records and changed them in place; `events_from_format_1` is its migration.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar

from skysift.search.stored.packing import pack, unpack
from skysift.search.stored.records import Numbered, Verdict

if TYPE_CHECKING:
    from skysift.search.stored.store import Store


EVENTS_TABLE = "TABLE events (id INTEGER PRIMARY KEY, data BLOB NOT NULL)"

FOUND, DISMISSED, TEST_OBJECT = "found", "dismissed", "test-object"
VERDICTS = (FOUND, "clue", DISMISSED, TEST_OBJECT)
PRECEDENCE = {DISMISSED: 0, "clue": 1, FOUND: 2}  # of two verdicts on one object, the higher stands
PROVING = (FOUND, TEST_OBJECT)  # the verdicts that bear on visibility
MARKED, NOTE, UNDO, RETAIN = "marked", "note", "undo", "retain"


@dataclass(frozen=True)
class Anchor:
    """A pixel of one frame, as fractions of its width and height. Unlike a position, it outlasts new poses."""

    frame: int
    x: float
    y: float


@dataclass(frozen=True)
class ReviewEvent:
    """One entry of the log.

    A verdict, a mark or a note is about `candidate`; a test object that was given by its position has none.
    An undo takes back the events in `numbers`, and a retain keeps the candidates in `numbers` listed for good.
    A retain with a `candidate` raises or places a live alert, whose events have NaN for a position until then.
    """

    kind: str
    candidate: int | None = None
    lat: float = 0.0  # where the subject was on the map at the time
    lon: float = 0.0
    note: str | None = None  # None leaves the note as it is; a mark's is added to it, any other replaces it
    frames: list[int] = field(default_factory=list)  # the looks that the author was shown
    anchor: Anchor | None = None  # the clearest of them, or the pixel that was marked
    anchor_m: tuple[float, float] | None = None  # where the poses of the time put that; for `PROVING` kinds
    numbers: list[int] = field(default_factory=list)
    number: int = 0  # its place in the log, from 1
    key: str = ""  # the idempotency key of its command; the events of one command share it
    author: str = ""  # empty for the program's own events, and for those from format 1
    time: str = ""  # ISO 8601, in UTC


@dataclass(frozen=True)
class AuthorName:
    """The name that a reviewer typed, for an `author` of the console's making. It holds from this time on."""

    TAG: ClassVar[str] = "AuthorName"

    author: str
    name: str
    time: str  # ISO 8601, in UTC


@dataclass(frozen=True, eq=False)
class Mark:
    """The picture of a mark, stored under the number of its event. Places are fractions of the frame."""

    TAG: ClassVar[str] = "Mark"

    frame: int
    at: tuple[float, float]
    crop: bytes | None = None  # in full detail, if the photo was at hand
    crop_box: tuple[float, float, float, float] | None = None


@dataclass(frozen=True)
class Outdated:
    """Marks a flight whose evidence was fused before a verdict that bears on its visibility."""

    TAG: ClassVar[str] = "Outdated"

    changes: int


def read_events(store: "Store") -> list[ReviewEvent]:
    """Return the whole log, oldest first."""
    return [_unpacked(data) for (data,) in store.query("SELECT data FROM events ORDER BY id")]


def write_events(store: "Store", events: Iterable[ReviewEvent]) -> None:
    """Append events whose `number`s are set and are new to the log."""
    for event in events:
        store.query("INSERT INTO events VALUES (?, ?)", event.number, pack(event))


def copy_event(store: "Store", data: bytes) -> None:
    """Add a packed event under the number that it holds, unless the log has that number already."""
    store.query("INSERT OR IGNORE INTO events VALUES (?, ?)", unpack(ReviewEvent, data).number, data)


@lru_cache(maxsize=100_000)
def _unpacked(data: bytes) -> ReviewEvent:
    """Each command reads the log, and the thousandth must be as quick as the first."""
    return unpack(ReviewEvent, data)


def events_from_format_1(store: "Store") -> list[ReviewEvent]:
    """Return the log that a search's `Verdict`, `Mark` and `Numbered` records stand for. Nothing is written.

    Each verdict keeps its number, and is a command of its own. Format 1 did not record which candidates had been
    alerts or were exported, so all that have a number are retained.
    """
    verdicts, marks = store.all(Verdict), store.all(Mark)
    anchors = {
        number: Anchor(frame, *at)
        for first, run in store.all(Numbered).items()
        for number, (frame, at) in enumerate(zip(run.frames.tolist(), run.at.tolist(), strict=True), first)
    }
    last = max([0, *anchors, *(verdict.candidate or 0 for verdict in verdicts.values())])
    events = []
    for number, v in verdicts.items():
        event = ReviewEvent(v.kind, v.candidate, v.lat, v.lon, v.note, v.frames, number=number, time=v.time)
        if mark := marks.get(number):
            # A mark beside a find was given no candidate, and its note hid the find's. It gets its own.
            candidate = v.candidate or (last := last + 1)
            event = replace(event, candidate=candidate, anchor=Anchor(mark.frame, *mark.at))
        elif v.candidate:
            event = replace(event, anchor=anchors.get(v.candidate))
        events.append(event)
    # A number that a mark brought about is listed while that mark stands, and needs no retaining.
    by_eye = {
        e.candidate for e in events if e.kind == MARKED and _same(e.anchor, anchors.get(e.candidate or 0))
    }
    later = [ReviewEvent(UNDO, numbers=[n], time=v.time) for n, v in verdicts.items() if v.undone]
    later.append(ReviewEvent(RETAIN, numbers=sorted(anchors.keys() - by_eye)))
    events += [replace(event, number=n) for n, event in enumerate(later, max(verdicts, default=0) + 1)]
    return [replace(event, key=f"format 1, {event.number}") for event in events]


def _same(one: Anchor | None, other: Anchor | None) -> bool:
    """`Numbered` holds single precision."""
    if one is None or other is None:
        return False
    return one.frame == other.frame and math.dist((one.x, one.y), (other.x, other.y)) < 1e-6

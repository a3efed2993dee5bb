"""Storing what reviewers say: at once, durably, and while other reviewers and a scan are at work."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache

from skysift.errors import InputError
from skysift.search.stored.packing import unpack
from skysift.search.stored.records import Verdict
from skysift.search.stored.store import Store

VERDICTS = ("found", "clue", "dismissed", "test-object")
PROVING = ("found", "test-object")  # the verdicts that bear on visibility
MARKED = "marked"  # the kind of the verdict that a `Mark` is stored beside; it judges nothing


@dataclass(frozen=True, eq=False)
class Mark:
    """Something that a reviewer saw in a frame, under the number of its verdict. Places are shares of the frame."""

    frame: int
    at: tuple[float, float]
    crop: bytes | None = None  # in full detail, if the photo was at hand
    crop_box: tuple[float, float, float, float] | None = None


@dataclass(frozen=True)
class Outdated:
    """Marks a flight whose evidence was fused before a verdict that bears on its visibility."""

    changes: int


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def every_verdict(store: Store) -> dict[int, Verdict]:
    rows = store.query("SELECT id, data FROM records WHERE kind = ? ORDER BY id", Verdict.__name__)
    return {number: _unpacked(data) for number, data in rows}


def standing(store: Store) -> dict[int, Verdict]:
    """Return the verdicts that were not undone, oldest first."""
    return {number: verdict for number, verdict in every_verdict(store).items() if not verdict.undone}


@lru_cache(maxsize=50_000)
def _unpacked(data: bytes) -> Verdict:
    """Each verdict reads the earlier ones, and the thousandth must be as quick as the first."""
    return unpack(Verdict, data)


def record(store: Store, verdicts: list[Verdict]) -> list[int]:
    """Add verdicts, and return their numbers."""
    with store.transaction():
        first = max(store.numbers(Verdict), default=0) + 1
        for number, verdict in enumerate(verdicts, first):
            store.put(verdict, number)
        _outdate(store, verdicts)
    return list(range(first, first + len(verdicts)))


def name_marked(store: Store, number: int, candidate: int) -> None:
    """Tie a mark to the candidate that it became, whose earlier verdict it thereby replaces."""
    with store.transaction():
        store.put(verdict := replace(store.get(Verdict, number), candidate=candidate), number)
        _outdate(store, [verdict])


def take_back(store: Store, candidate: int | None, number: int | None) -> Verdict:
    with store.transaction():
        chosen = {
            n: v
            for n, v in standing(store).items()
            if candidate in (None, v.candidate) and number in (None, n)
        }
        if not chosen:
            which = ("" if number is None else f" {number}") + (
                "" if candidate is None else f" on {candidate}"
            )
            raise InputError(f"There is no verdict{which} to undo.")
        number, verdict = chosen.popitem()
        store.put(replace(verdict, undone=True), number)
        _outdate(store, [verdict])
    return verdict


def _outdate(store: Store, changed: list[Verdict]) -> None:
    candidates = {verdict.candidate for verdict in changed} - {None}
    related = [*changed, *(v for v in standing(store).values() if v.candidate in candidates)]
    if proving := {frame for v in related if v.kind in PROVING for frame in v.frames}:
        for flight, frames in store.flights().items():
            if flight is not None and not proving.isdisjoint(frames):
                store.put(Outdated((store.find(Outdated, flight) or Outdated(0)).changes + 1), flight)


def known_targets(store: Store) -> list[Verdict]:
    """Return the finds and the test objects, for a flight to be tested on.

    A subject may have arrived after a flight, so a find that raised no alert says nothing against the detector.
    But one that a reviewer marked was there in the picture, and tests that flight, and no other, as a test
    object would.
    """
    verdicts = standing(store)
    seen_in = [(verdicts[n].candidate, mark.frame) for n, mark in store.all(Mark).items() if n in verdicts]
    known = []
    for verdict in {v.candidate or -n: v for n, v in verdicts.items()}.values():
        if verdict.kind not in PROVING:
            continue
        flights = {store.flight_of(frame) for candidate, frame in seen_in if candidate == verdict.candidate}
        if verdict.candidate and flights:
            frames = [frame for frame in verdict.frames if store.flight_of(frame) in flights]
            known += [replace(verdict, kind="found"), replace(verdict, kind="test-object", frames=frames)]
        else:
            known.append(verdict)
    return known

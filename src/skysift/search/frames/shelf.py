"""Putting frames into a search, each once under however many names."""

from contextlib import suppress
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path

from skysift.ingest.files import is_gone
from skysift.search.frames.intake import Corrections, digest_of
from skysift.search.frames.reading import Scored
from skysift.search.frames.sorties import reopen
from skysift.search.frames.tracks import Track
from skysift.search.stored.records import Frame
from skysift.search.stored.store import Store


class Shelf:
    """The frames of a search, as one scan finds and adds them."""

    def __init__(self, store: Store, corrections: Corrections) -> None:
        self.store, self.corrections = store, corrections
        self.numbers: dict[str, int] = dict(store.query("SELECT digest, id FROM frames"))
        self._last_before = max(self.numbers.values(), default=0)
        self.at_hand: dict[int, str] = {}  # the path of each stored frame that is among the inputs
        self.labels: set[str] = set()
        self.met: set[int] = set()  # the frames that this scan came across again
        self.added = self.already_stored = 0
        self._moves: set[tuple[str, str]] = set()  # the start of a stored path, and what stands for it now

    def stored_as(self, path: Path) -> int | None:
        with suppress(OSError):
            return self.numbers.get(digest_of(path.read_bytes())) if self.numbers else None
        return None

    def add(self, scored: Scored) -> None:
        frame = scored.frame
        if frame.digest in self.numbers:  # a copy was being read at the same time
            return self.meet(self.numbers[frame.digest], frame.path, frame.label)
        with self.store.transaction():
            [(number,)] = self.store.query(
                "INSERT INTO frames (digest) VALUES (?) RETURNING id", frame.digest
            )
            self.put(number, scored)
            self._name(number, frame.path, frame.label)
        self.numbers[frame.digest] = number
        self.added += 1

    def put(self, number: int, scored: Scored) -> None:
        with self.store.transaction():
            for record in (scored.frame, scored.detection, scored.pictures, scored.features):
                self.store.put(record, number)

    def meet(self, number: int, path: str, label: str) -> None:
        """Note a stored frame, and give it this scan's corrections. With none given, the earlier ones stand."""
        with self.store.transaction():
            self._name(number, path, label)
            if number <= self._last_before:
                old = self.store.get(Frame, number)
                if old.path != path:
                    old = self._moved(number, old, path)
                correct_frame(self.store, number, old, self.corrections.apply(replace(old, path=path)))
        self.met.add(number)
        self.already_stored += 1

    def _moved(self, number: int, old: Frame, path: str) -> Frame:
        then, now = _slashed(old.path), _slashed(path)
        shared = len(commonprefix([then[::-1], now[::-1]]))  # noqa: RUF071  # the ending that they share
        self._moves.add((then[: len(then) - shared], now[: len(now) - shared]))
        if is_gone(Path(old.path)):
            self.store.put(old := replace(old, path=path), number)
            self.store.drop(Track, self.store.flight_of(number) or 0)
        return old

    def note_skipped(self, skipped: dict[str, str]) -> None:
        """Store why this scan left some files out, in place of what earlier scans said of them."""
        store, videos = self.store, set(self.at_hand.values()) - self.labels
        mine = {_slashed(label): label for label in (*self.labels, *videos, *skipped)}
        for (old,) in store.query("SELECT path FROM skipped"):
            for then, now in self._moves:  # a card may come back under another drive letter
                if _slashed(old).startswith(then) and (new := mine.get(now + _slashed(old)[len(then) :])):
                    store.query("UPDATE OR REPLACE skipped SET path = ? WHERE path = ?", new, old)
        for path in videos:
            store.query("DELETE FROM skipped WHERE path = ?", path)
        for label, reason in skipped.items():
            store.query("INSERT OR REPLACE INTO skipped VALUES (?, ?)", label, reason)

    def _name(self, number: int, path: str, label: str) -> None:
        self.at_hand.setdefault(number, path)
        self.labels.add(label)
        self.store.query("INSERT OR IGNORE INTO names VALUES (?, ?)", number, label)


def _slashed(path: str) -> str:
    return path.replace("\\", "/")


def correct_frame(store: Store, number: int, old: Frame, new: Frame) -> None:
    if new.tags != old.tags:
        store.put(replace(new, path=old.path), number)
        if flight := store.flight_of(number):
            store.drop(Track, flight)
            reopen(store, flight)

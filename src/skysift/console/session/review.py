"""Several people reviewing one search: who is handed which candidate, and their commands to the review log.

A page acts on what it showed, which may be old. So a verdict names the verdict and the looks that were on the screen,
and a note the text that it started from; whatever came in meanwhile is never replaced unseen.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock
from typing import Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from skysift.console.session.session import SearchSession
from skysift.errors import InputError
from skysift.search import Search
from skysift.search.assessed.appearance import groups_of, learnt_order
from skysift.search.assessed.association import store_mark
from skysift.search.assessed.candidates import Candidate, Candidates
from skysift.search.assessed.clothing import colours_in
from skysift.search.assessed.views import views_of
from skysift.search.options import Options
from skysift.search.review.focus import averaged_view
from skysift.search.review.log import ReviewConflict, ReviewState, joined
from skysift.search.stored.events import DISMISSED, MARKED, ReviewEvent
from skysift.search.stored.records import CandidateView
from skysift.search.stored.store import Store

LEASE_S = 20.0  # since its page last asked for news, which it does every second
AHEAD = 3  # candidates whose views a page loads before it needs them

Held = TypeVar("Held")
Move = Literal["onward", "next", "previous", "here"]


class Leases(Generic[Held]):
    """Each reviewer holds a few things, such as candidates' numbers. A lease ends when its page falls silent."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.lock, self._clock = RLock(), clock
        self._held: dict[str, tuple[Sequence[Held], float]] = {}

    def take(self, reviewer: str, things: Sequence[Held]) -> None:
        """Hold these in place of any others."""
        with self.lock:
            self._held.pop(reviewer, None)
            if things:
                self._held[reviewer] = things, self._clock()

    def renew(self, reviewer: str) -> None:
        with self.lock:
            if reviewer in self._held:
                self.take(reviewer, self._held[reviewer][0])

    def of_others(self, reviewer: str) -> list[Held]:
        with self.lock:
            oldest_s = self._clock() - LEASE_S
            others = (held for who, (held, at_s) in self._held.items() if who != reviewer and at_s > oldest_s)
            return [number for held in others for number in held]


@dataclass(frozen=True)
class CandidateListing:
    """The candidates with every stored verdict and note, even those that the probabilities do not have yet.

    They are in the order that those verdicts give.
    """

    candidates: Candidates
    unassessed: NDArray  # which of them have such a one
    review: ReviewState

    def row(self, number: int) -> int:
        if not len(rows := np.flatnonzero(self.candidates.id == number)):
            raise InputError(f"This search lists no candidate {number}.")
        return int(rows[0])

    def get(self, number: int) -> Candidate:
        return self.candidates[self.row(number)]


class ReviewService:
    """Any thread may call it. A command whose idempotency `key` is in the log already changes nothing."""

    def __init__(self, search_session: SearchSession) -> None:
        self.search_session, self.leases = search_session, Leases[int]()

    def listing(self, search: Search) -> CandidateListing:
        overview, review = self.search_session.assessed(), search.review
        listed, unassessed = overview.assessment.candidates.after(review, overview.review_version)
        if unassessed.any():
            order = learnt_order(search.store, listed, review)
            listed, unassessed = listed[order], unassessed[order]
        return CandidateListing(listed, unassessed, review)

    def hand_out(
        self, reviewer: str, move: Move, start: int | None, picked: Sequence[int] = ()
    ) -> tuple[CandidateListing, NDArray]:
        """Lease a candidate. Return its row and those of a few that may follow it; no rows if none is free.

        `onward` is the first alert or mark after `start`, going round, and a weaker candidate only if `start` is one
        and no alert is free. `next` and `previous` step through all that are open. These three pass over what
        others hold; `here` is `start` itself, whoever has it. Those `picked` from a contact sheet stay leased too.
        """
        # The log is read under the lock: whoever let go of a candidate had stored their verdict by then.
        with self.search_session.open() as search, self.leases.lock:
            listing = self.listing(search)
            c, rows = listing.candidates, np.arange(len(listing.candidates))
            row = listing.row(start or 0) if move == "here" else next(iter(np.flatnonzero(c.id == start)), -1)
            theirs = self.leases.of_others(reviewer)
            free = (c.verdict == "") & (rows != row) & ~np.isin(c.id, theirs)
            weak = ~c.alert & (c.mark == 0)
            if move in ("next", "previous"):
                order = np.r_[rows[~weak], rows[weak]][:: 1 if move == "next" else -1]
                order = order[np.flatnonzero(order == row).max(initial=-1) + 1 :]
            else:
                order = np.roll(rows, -row - 1)
                order = np.r_[order[~weak[order]], order[weak[order] & (row >= 0 and weak[row])]]
            chosen = np.r_[[row] * (move == "here"), order[free[order]]][: AHEAD + 1].astype(int)
            if len(chosen) or move == "onward":  # a step past the end stays where it was
                self.leases.take(reviewer, [*c.id[chosen[:1]].tolist(), *(set(picked) - set(theirs))])
        return listing, chosen

    def hand_out_sheet(
        self, reviewer: str, count: int, weak: bool = False, first: Sequence[int] = ()
    ) -> list[list[tuple[Candidate, list[CandidateView]]]]:
        """Lease up to `count` free alerts, and return them with one view or two, in groups of like things.

        They are the head of the queue, after any that are named in `first`. With `weak`, weaker candidates follow.
        What a reviewer has marked or written on is never on a sheet, and nor is what has no picture.
        """
        with self.search_session.open() as search:
            with self.leases.lock:
                c = self.listing(search).candidates
                c = c[self._unclaimed(c, reviewer) & c.detected & (c.alert | weak | np.isin(c.id, first))]
                c = c[np.lexsort((~c.alert, ~np.isin(c.id, first)))[:count]]
                self.leases.take(reviewer, c.id.tolist())
            views = views_of(search.store, c)
            c = c[np.array([bool(views[number]) for number in c.id.tolist()], bool)]
            tiles = [(each, _tile_views(search.store, views[each.id])) for each in c]
            return [[tiles[row] for row in group] for group in groups_of(search.store, c)]

    def dismiss_all(self, author: str, key: str, looks: Mapping[int, int]) -> None:
        """Dismiss, as one command, the candidates that a contact sheet showed with these counts of looks.

        One that has since had a verdict, a mark, a note or new looks, or that another reviewer now holds, is left.
        """
        with self._command() as search:
            if (listing := self.listing(search)).review.done_before(key, DISMISSED):
                return
            c = listing.candidates.numbered(list(looks))
            if unchanged := [each for each in c[self._unclaimed(c, author)] if each.looks <= looks[each.id]]:
                search.give_verdict(unchanged, DISMISSED, author=author, key=key)

    def _unclaimed(self, c: Candidates, reviewer: str) -> NDArray:
        untouched = (c.verdict == "") & (c.mark == 0) & (c.note == "")
        return untouched & ~np.isin(c.id, self.leases.of_others(reviewer))

    def change_clothing(self, add: str, remove: str) -> None:
        """Add the colours that some text names, and take one away. The queue is ranked again on return."""
        with self._command() as search:
            kept = [colour for colour in search.wearing if colour != remove]
            search.update(Options(wearing=(*kept, *colours_in(add))))
        self.search_session.refresh()

    def judge(
        self,
        author: str,
        key: str,
        number: int,
        kind: str,
        shown: str | None,
        looks: int,
        overrule: bool = False,
    ) -> None:
        """Store a verdict. `shown` and `looks` are the verdict and the count of looks that were on the screen."""
        with self._command() as search:
            if (listing := self.listing(search)).review.done_before(key, kind):
                return
            candidate = listing.get(number)
            if candidate.verdict not in (None, shown, kind):
                raise ReviewConflict(
                    f"Another reviewer has just called {number} “{candidate.verdict}”. "
                    "Look again before you change that."
                )
            if candidate.looks > looks:
                raise ReviewConflict(f"There are new views of {number}. Look at them first.")
            given = listing.review.of(number).verdict
            if given and (given.author, candidate.verdict) == (author, kind) and not candidate.new_view:
                return  # said twice, it would take two undos
            search.give_verdict([candidate], kind, overrule=overrule, author=author, key=key)

    def write_note(self, author: str, key: str, number: int, note: str, edited: str) -> None:
        """Store a note in place of the text that was `edited`, or else beside the one that has come in since."""
        with self._command() as search:
            candidate = self.listing(search).get(number)
            if note == edited:  # nothing was typed, whatever has come in since
                return
            if candidate.note != edited:
                if edited and candidate.note.startswith(edited):  # both added to it
                    note = re.sub(rf"^{re.escape(edited)}[;,.]?\s+", "", note)
                note = joined(candidate.note, note)
            if note != candidate.note:
                search.write_note(candidate, note, author=author, key=key)

    def mark(self, author: str, key: str, frame: int, x_px: float, y_px: float, note: str) -> ReviewEvent:
        """Store a mark. The session lists its candidate by the time that this returns."""
        with self.search_session.open() as search:
            event = store_mark(search.store, frame, x_px, y_px, note, author, key)
        self.search_session.refresh()
        return event

    def mark_test_object(self, author: str, key: str, lat: float, lon: float) -> None:
        with self._command() as search:
            self.search_session.assessed()
            search.mark_test_object(lat, lon, author=author, key=key)

    def undo(self, author: str, key: str, event: int) -> list[ReviewEvent]:
        """Take back the command that gave an event, and return its events."""
        with self._command() as search:
            undone = search.take_back(verdict=event, whole=True, author=author, key=key)
        if undone[0].kind == MARKED:
            self.search_session.refresh()
        return undone

    @contextmanager
    def _command(self) -> Iterator[Search]:
        """Nobody else can write between a command's checks and its events."""
        with self.search_session.open() as search, search.store.transaction():
            yield search
        self.search_session.touch()


def _tile_views(store: Store, views: list[CandidateView]) -> list[CandidateView]:
    """Return the clearest view, and beside it a dual camera's other picture, or else any integral image."""
    second = next((view for view in views[1:2] if view.twin), None) or averaged_view(store, views)
    return [views[0], second] if second else views[:1]

"""Live alerts in the console: a watch that runs beside any job, and the review of alerts that have no position yet."""

from contextlib import closing
from threading import Lock
from typing import TYPE_CHECKING, Any

from skysift.console.session.session import Job, SearchSession
from skysift.errors import InputError, SearchError
from skysift.search.review.log import ReviewConflict
from skysift.search.stored.events import PRECEDENCE, ReviewEvent
from skysift.search.stored.records import LiveAlert

if TYPE_CHECKING:
    from skysift.api.watch import WatchRequest, WatchSession
    from skysift.search.search import Search

MAX_REVIEWED = 100  # that a page is sent, besides all that wait or were found


class LiveService:
    """Any thread may call it."""

    def __init__(self, search_session: SearchSession) -> None:
        self._search_session, self._turn = search_session, Lock()
        self.job: Job | None = None
        self.watch: WatchSession | None = None  # while it runs
        self._listed: tuple[object, list[dict[str, Any]]] = None, []
        self._raised: dict[int, dict[str, Any]] = {}

    @property
    def running(self) -> bool:
        return self.job is not None and self.job.running

    def start(self, request: "WatchRequest") -> Job:
        with self._turn:
            if self.running:
                raise SearchError("A picture is being watched already; stop that first.")
            if self._search_session.simulated:
                raise InputError("This search is simulated; make another for a real flight.")
            self.job = Job("watch", lambda job: self._run(request, job))
            return self.job

    def stop(self) -> None:
        """Return when it has stopped."""
        with self._turn:
            if job := self.job:
                job.cancel()
            if self.watch:
                self.watch.stop()
        if job:
            job.wait()

    def _run(self, request: "WatchRequest", job: Job) -> str:
        from skysift.api.watch import open_watch

        with open_watch(request) as watch:
            with self._turn:
                job.progress("Watching")
                self.watch, self._search_session.watching = watch, True
            try:
                watch.run()
            finally:
                self.watch, self._search_session.watching = None, False
        return f"Stopped watching, after {watch.looks:,} looks."

    def alerts(self) -> list[dict[str, Any]]:
        """Return the search's live alerts, newest first. Only a change to the search has them read again."""
        changes, listed = self._search_session.changes(), self._listed
        if changes == listed[0] or self._search_session.gone:
            return listed[1]
        with closing(self._search_session.open()) as search, search.store.snapshot():
            numbers = search.store.numbers(LiveAlert)[::-1]
            review, alerts = search.review, []
            unplaced = set(review.unplaced)
            for index, number in enumerate(numbers):
                if (verdict := review.of(number).kind) == "dismissed" and index >= MAX_REVIEWED:
                    continue
                if number not in self._raised:
                    alert = search.store.get(LiveAlert, number)
                    self._raised[number] = {"time": alert.time, "early": alert.frame is not None}
                alerts.append(
                    {"id": number, "verdict": verdict, "placed": number not in unplaced}
                    | self._raised[number]
                )
        self._listed = changes, alerts
        return alerts

    def judge(self, author: str, key: str, number: int, kind: str, shown: str | None, overrule: bool) -> None:
        """Store a verdict. `shown` is the one that was on the screen."""
        with self._search_session.open() as search, search.store.transaction():
            if search.store.find(LiveAlert, number) is None:
                raise InputError(f"This search has no live alert {number}.")
            if not search.review.done_before(key, kind):
                _judge(search, author, key, number, kind, shown, overrule)
        self._search_session.touch()

    def judge_provisional(self, author: str, key: str, frame: int, peak: int, kind: str) -> int:
        """Store a verdict on a peak in a scan's preview, and return its number.

        It replaces the verdict of another reviewer only if it outranks that.
        """
        from skysift.search.review.preview import FlightFinished, number_of, provisional

        def judge(number: int) -> None:
            with search.store.transaction():
                now = search.review.of(number).kind
                outranked = now in PRECEDENCE and PRECEDENCE[now] < PRECEDENCE.get(kind, 0)
                _judge(search, author, key, number, kind, now if outranked else None, False)

        with self._search_session.open() as search:
            if earlier := search.review.done_before(key, kind):
                return earlier[0].candidate or 0
            try:
                with search.store.transaction():
                    judge(number := number_of(search.store, frame, peak))
            except FlightFinished:
                if not PRECEDENCE.get(kind):  # a dismissal would now cover photos that were not shown
                    raise
                shown = provisional(search.store, frame, peak)
                judge(
                    number := search.mark(frame, shown.x_px, shown.y_px, author=author, key=f"{key}-mark").id
                )
        self._search_session.touch()
        return number

    def undo(self, author: str, key: str, event: int) -> list[ReviewEvent]:
        with self._search_session.open() as search:
            undone = search.take_back(verdict=event, author=author, key=key)
        self._search_session.touch()
        return undone


def _judge(
    search: "Search", author: str, key: str, number: int, kind: str, shown: str | None, overrule: bool
) -> None:
    if (now := search.review.of(number).kind) not in (None, shown, kind):
        raise ReviewConflict(
            f"Another reviewer has just called {number} “{now}”. Look again before you change that."
        )
    if now != kind:
        search.give_verdict([number], kind, overrule=overrule, author=author, key=key)

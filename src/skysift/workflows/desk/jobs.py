"""Long work in a thread of its own, which anyone may watch or cancel."""

import logging
from collections.abc import Callable
from itertools import count
from threading import Event, Thread
from typing import Literal

from skysift.errors import SkysiftError

State = Literal["running", "done", "failed", "cancelled"]
_NUMBERS = count(1)


class Cancelled(BaseException):
    """Like Ctrl-C, it passes every handler of errors on its way out."""


def explain(error: Exception) -> str:
    """Return what to tell a user. An error that we did not raise on purpose is logged too."""
    if isinstance(error, SkysiftError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    logging.getLogger("skysift").error("Unexpected fault", exc_info=error)
    return f"skysift met a fault of its own ({type(error).__name__}); the terminal has the details."


class Job:
    """`work` is given the job, to report to, and returns a sentence on what it did."""

    def __init__(self, kind: str, work: Callable[["Job"], str]) -> None:
        self.kind, self.number, self.message = kind, next(_NUMBERS), ""
        self.state: State = "running"
        self.step = ("Starting", 0, 0)
        self._cancel = Event()
        self._thread = Thread(target=self._run, args=(work,), name=kind, daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return self.state == "running"

    @property
    def cancelling(self) -> bool:
        return self._cancel.is_set()

    def progress(self, stage: str, done: int = 0, total: int = 0) -> None:
        """A job stops only here, between its steps."""
        if self.cancelling:
            raise Cancelled
        self.step = (stage, done, total)

    def cancel(self) -> None:
        self._cancel.set()

    def wait(self) -> None:
        self._thread.join()

    def _run(self, work: Callable[["Job"], str]) -> None:
        try:
            self.message, self.state = work(self), "done"
        except Cancelled:
            self.state = "cancelled"
        except Exception as error:
            self.message, self.state = explain(error), "failed"

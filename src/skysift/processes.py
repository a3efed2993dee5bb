"""Further interpreters, for work that holds the interpreter's lock for much of its time.

They are not `multiprocessing`'s, which run a user's script again, outlive a killed parent, and make the first
jobs wait for their imports. Here a job that finds no process free runs in the thread that brought it.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from queue import Empty, SimpleQueue
from typing import IO, Any, TypeVar, cast

Result = TypeVar("Result")

# Ctrl-C reaches every process of a terminal, and is the parent's to answer.
_PROGRAM = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[2:]; "
    "from skysift.processes import serve; serve(sys.argv[1])"
)
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
ONE_THREAD = dict.fromkeys(_THREAD_LIMITS, "1")


@dataclass(eq=False)
class _Child:
    process: subprocess.Popen
    work: object = None  # that it was sent last, and still has

    def ask(self, message: Any) -> Any:
        """Return its answer, or None if it has died, as when memory ran out."""
        requests, answers = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)
        try:
            _send(message, requests)
            return pickle.load(answers)
        except (EOFError, OSError, pickle.UnpicklingError):
            return None


class Processes:
    """Each process calls `preparation`, a "module:function", before it takes any job."""

    def __init__(self, count: int, preparation: str) -> None:
        self._count, self._preparation = count, preparation
        self._started: list[tuple[_Child, threading.Thread]] = []
        self._idle: SimpleQueue[_Child] = SimpleQueue()

    def start(self) -> None:
        """Start them, unless that is done, and return at once."""
        line, pipe = [sys.executable, "-P", "-c", _PROGRAM, self._preparation, *sys.path], subprocess.PIPE
        for _ in range(self._count - len(self._started)):
            child = _Child(subprocess.Popen(line, stdin=pipe, stdout=pipe, env=os.environ | ONE_THREAD))
            greeting = threading.Thread(target=self._greet, args=(child,), daemon=True)
            greeting.start()
            self._started.append((child, greeting))

    def close(self) -> None:
        for child, greeting in self._started:
            child.process.kill()
            greeting.join()
            with suppress(OSError), child.process:  # closes its pipes, and waits
                pass

    def _greet(self, child: _Child) -> None:
        if child.ask((int, ())):
            self._idle.put(child)

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work` is sent to each process once, so it may carry what its jobs have in common."""
        try:
            child = self._idle.get_nowait()
        except Empty:
            return work(*arguments)
        if answer := child.ask((None if child.work is work else work, arguments)):
            child.work = work
            self._idle.put(child)
            if answer[0]:
                return answer[1]
        return work(*arguments)  # a job that failed there fails here too, with its traceback


def serve(preparation: str) -> None:
    """Answer each job on stdin with whether it went well, and its result."""
    # The pipes get numbers of their own: a library may print, and on Windows may hang if stdin is being read.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    jobs: SimpleQueue[tuple[Any, tuple]] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, jobs), daemon=True).start()
    resolve_name(preparation)()
    work: Any = None
    while True:
        new, arguments = jobs.get()
        work = new or work
        try:
            answer = True, work(*arguments)
        except Exception:
            answer = False, None
        try:
            _send(answer, answers)
        except OSError:
            os._exit(0)


def _listen(requests: IO[bytes], jobs: SimpleQueue) -> None:
    """The pipe closes when the parent ends, however it ends. The job in hand is then dropped."""
    try:
        while True:
            jobs.put(pickle.load(requests))
    finally:
        os._exit(0)


def _send(message: Any, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()

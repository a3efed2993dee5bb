"""Work spread over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from operator import length_hint
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Crew:
    """Threads, not processes: the heavy libraries release the interpreter, and threads start for nothing."""

    workers: int = 1
    progress: Callable[[str, int, int], None] | None = None

    def map(
        self, stage: str, work: Callable[[Item], Result], items: Iterable[Item], total: int = 0
    ) -> Iterator[Result]:
        """Yield the results in order. Items are drawn in the caller's thread, only just ahead of need."""
        total = total or length_hint(items)
        for done, result in enumerate(self._run(work, items), 1):
            yield result
            if self.progress:
                self.progress(stage, done, total)

    def part(self, before: int, total: int) -> "Crew":
        """Return a crew for one part of a stage, which counts its progress on from that of the parts before."""
        report = self.progress
        return replace(self, progress=report and (lambda stage, done, _: report(stage, before + done, total)))

    def _run(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        if self.workers == 1:
            yield from map(work, items)
            return
        pool = ThreadPoolExecutor(self.workers)
        try:
            running: deque[Future[Result]] = deque()
            for item in items:
                running.append(pool.submit(work, item))
                if len(running) > self.workers + 1:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


ALONE = Crew()

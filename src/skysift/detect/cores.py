"""Sharing one frame among several cores. A scan has a frame on each core, so by default nothing is shared."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

Result = TypeVar("Result")

CORES = ContextVar("cores", default=1)


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    token = CORES.set(count)
    try:
        yield
    finally:
        CORES.reset(token)


def side_by_side(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Return the jobs' results. Whole jobs share cores far better than ONNX Runtime's own threads share a layer."""
    if CORES.get() == 1 or len(jobs) < 2:
        return [job() for job in jobs]
    with ThreadPoolExecutor(CORES.get()) as pool:  # its own, so that a job may share its work in turn
        futures = [pool.submit(copy_context().run, job) for job in jobs]
    return [future.result() for future in futures]

"""The pool of workers that a call runs on, which uses every core once."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace

from skysift import options as o
from skysift.parallel import Executor, ProcessPool, Progress

MAX_PROCESSES = 7  # each takes some hundreds of megabytes; further workers are threads
_STARTED: ContextVar[Executor | None] = ContextVar("started_workers", default=None)


@contextmanager
def started_workers(workers: int | None) -> Iterator[Executor]:
    """Yield the `Executor` that `worker_pool` will use in this block. With None, it has a worker for each core.

    This imports nothing heavy, so a command can have the processes do their imports while it does its own.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = o.WORKERS.optional(workers) or cores
    processes = ProcessPool(workers, min(workers - 1, MAX_PROCESSES), "skysift.search.kernels:prepare")
    with closing(processes):
        token = _STARTED.set(executor := Executor(workers, None, processes))
        try:
            yield executor
        finally:
            _STARTED.reset(token)


@contextmanager
def worker_pool(workers: int | None, progress: Progress | None) -> Iterator[Executor]:
    """Yield an `Executor`, with the libraries' own threads turned off so that they do not fight it."""
    import cv2
    from threadpoolctl import threadpool_limits

    before, early = cv2.getNumThreads(), _STARTED.get()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1), nullcontext(early) if early else started_workers(workers) as executor:
            yield replace(executor, progress=progress)
    finally:
        cv2.setNumThreads(before)

"""Preparing a district as a background job. It needs no search, and holds up none."""

import math
from threading import Lock
from typing import TYPE_CHECKING

from skysift.console.session.session import Job
from skysift.errors import InputError

if TYPE_CHECKING:
    from skysift.api.prepare import PrepareRequest

SIZE = "size"  # the kind of job that only asks; the other fetches


class Preparation:
    """One district at a time. Any thread may call it."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.request: PrepareRequest | None = None
        self.size_mb: int | None = None  # still to be fetched, once a SIZE job has asked
        self._turn = Lock()

    def start(self, kind: str, request: "PrepareRequest") -> None:
        with self._turn:
            if self.job and self.job.running:
                raise InputError("A district is being prepared. Wait for it, or cancel it.")
            self.request, self.size_mb = request, None
            work = self._ask_size if kind == SIZE else self._fetch
            self.job = Job(kind, lambda job: work(job, request))

    def _ask_size(self, job: Job, request: "PrepareRequest") -> str:
        from skysift.api.prepare import MB, DistrictTiles

        if request.prepared():
            return "That ground is prepared already."
        self.size_mb = math.ceil(DistrictTiles.find(request, job.progress).bytes_left / MB)
        return ""

    def _fetch(self, job: Job, request: "PrepareRequest") -> str:
        from skysift.api.prepare import prepare_district

        prepare_district(request, job.progress)
        return "The district is ready, and works with no network."

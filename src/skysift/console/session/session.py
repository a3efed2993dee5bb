"""One open search that several people work on at once, with its background jobs."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from skysift.api.limits import FlightLimits
from skysift.api.search_area import Change, SearchArea, apply, footing, take_back
from skysift.console.session.map_tiles import CORNERS, MapSheet, PhotoSheet
from skysift.errors import DamageError, InputError, SearchError, SkysiftError
from skysift.export import layers
from skysift.geo.grid import Grid
from skysift.geo.projection import Projection
from skysift.search import Search
from skysift.search.assessed.assessment import Assessment, NotReady
from skysift.search.review.views import Viewpoints
from skysift.search.stored.practice import is_simulated
from skysift.search.stored.records import Orthomosaic, Reconstruction, Settings
from skysift.search.stored.store import FILE_NAME, Store
from skysift.search.stored.unread import leave_out, unread_frames

# Long work in a thread of its own, which anyone may watch or cancel.


State = Literal["running", "done", "failed", "cancelled"]
_NUMBERS = count(1)


class Cancelled(BaseException):
    """Like Ctrl-C, it passes every handler of errors on its way out."""


def explain(error: Exception) -> str:
    """Return what to tell a user. An error that we did not raise on purpose is logged too."""
    if isinstance(error, DamageError):
        return f"{error.finding} “Salvage a damaged search”, on the first page, copies all that is whole."
    if isinstance(error, SkysiftError):
        return error.message
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    logging.getLogger("skysift").error("Unexpected fault", exc_info=error)
    return f"skysift met a fault of its own ({type(error).__name__}); the terminal has the details."


class Job:
    """`work` is given the job, to report to, and returns a sentence on what it did."""

    def __init__(self, kind: str, work: Callable[["Job"], str]) -> None:
        self.kind, self.number, self.message = kind, next(_NUMBERS), ""
        self.state: State = "running"
        self.field: str | None = None  # the input that it lacked or could not use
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
            self.field = error.field if isinstance(error, SkysiftError) else None
            self.message, self.state = explain(error), "failed"


@dataclass(frozen=True)
class MapLayer:
    """One overlay of the map, ready to be cut into tiles."""

    sheets: list[MapSheet]
    legend: layers.Legend

    @classmethod
    def of(
        cls, pictures: Sequence[layers.Painted], projection: Projection, legend: layers.Legend
    ) -> "MapLayer":
        return cls([MapSheet(each.bgra, each.grid, projection) for each in pictures], legend)


@dataclass(frozen=True, eq=False)
class Overview:
    """A search at one moment, ready to be shown."""

    assessment: Assessment
    review_version: int  # as it was just before that
    skipped: list[tuple[str, str]]
    mosaics: str  # changes when a flight is drawn again
    serial: int = field(default_factory=count().__next__)

    @classmethod
    def of(cls, search: Search) -> "Overview":
        store = search.store
        version, assessment = search.review.version, search.assess(finish=False)
        sizes = store.sizes(Orthomosaic)
        return cls(assessment, version, search.skipped, f"{abs(hash(tuple(sizes))):x}")

    def pod_at(self, lat: float, lon: float) -> float:
        """Return the POD, from 0 to 1, at a place in degrees; 0 off the map."""
        a = self.assessment
        place_m = a.projection.east_north((lat, lon))
        return next(
            (float(r.pod.flat[cell]) for r in a.regions if (cell := r.grid.cells_at(place_m)) >= 0), 0.0
        )

    @cached_property
    def layers(self) -> dict[str, MapLayer]:
        a = self.assessment
        probability, probability_ramp = layers.probability_colours(layers.probabilities(a))
        pod, pod_ramp = layers.pod_colours(a)
        cover, cover_legend = layers.cover_colours(a)
        return {
            "cover": MapLayer.of(cover, a.projection, cover_legend),
            "probability": MapLayer.of(
                probability, a.projection, layers.probability_legend(probability_ramp, a.settings.many)
            ),
            "pod": MapLayer.of(pod, a.projection, layers.pod_legend(pod_ramp)),
        }

    @cached_property
    def seen(self) -> tuple[float, float, NDArray]:
        """The hectares in any frame, their mean POD, and the (2, 2) degrees of two opposite corners of them."""
        a = self.assessment
        places_m = np.concatenate([_ends_m(r.looks > 0, r.grid) for r in a.regions if r.looks.any()])
        (west, south), (east, north) = places_m.min(axis=0), places_m.max(axis=0)
        return a.seen_ha, a.mean_pod, a.projection.lat_lon([(west, north), (east, south)])


def _ends_m(seen: NDArray, grid: Grid) -> NDArray:
    rows, columns = (np.flatnonzero(seen.any(axis=axis))[[0, -1]] for axis in (1, 0))
    return grid.centres_m(rows * grid.columns + columns)


def mosaics_of(store: Store, projection: Projection) -> list[MapSheet]:
    return [PhotoSheet(mosaic, projection) for mosaic in store.all(Orthomosaic).values()]


def tracks_of(store: Store, projection: Projection) -> list[NDArray]:
    """Return each flight's (frames, 2) degrees, from which its frames were taken."""
    flights = (
        ground.placements.positions_m for ground in store.all(Reconstruction).values() if ground.placed
    )
    return [projection.lat_lon(positions_m[np.isfinite(positions_m[:, 0])]) for positions_m in flights]


def footprints_of(store: Store, projection: Projection) -> NDArray:
    """Return each frame's outline, as (frames, 4, 2) degrees: where its corners meet the ground, or its reach ends."""
    outlines_m = [np.empty((0, 4, 3))]
    for flight in store.numbers(Reconstruction):
        if (seen := Viewpoints.of(store, flight)) is None:
            continue
        rays = np.dstack([(CORNERS - 0.5) * seen.widest[:, None], np.ones((len(seen.frames), 4))])
        rays = rays / np.linalg.norm(rays, axis=2, keepdims=True) @ seen.rotations.transpose(0, 2, 1)
        near_m, far_m = np.zeros((len(rays), 4, 1)), seen.reach_m[:, None, None]
        for _ in range(12):  # all frames at once, by halving; one by one, 20,000 would take 10 s
            middle_m = (near_m + far_m) / 2
            points_m = seen.positions_m[:, None] + middle_m * rays
            above = seen.reconstruction.terrain.clearance_m(points_m)[..., None] > 0
            near_m, far_m = np.where(above, middle_m, near_m), np.where(above, far_m, middle_m)
        outlines_m.append(points_m)
    return projection.lat_lon(np.concatenate(outlines_m))


TICK_S = 0.1
QUIET_S, FILES_QUIET_S = 0.6, 2.0  # after the latest change, before the maps and the files follow it
LONGEST_S = 10.0  # that the maps wait for quiet; the files wait three times as long
STALE_MARK = ".stale"  # there while the folder's files lag, so that a killed console's successor writes them


class Overtaken(SearchError):
    """Someone else changed what a request was about."""


def make_search(folder: Path) -> None:
    if (folder / FILE_NAME).exists():
        raise InputError(f"There is a search in {folder} already; open it, or choose another name.")
    Store(folder, create=True).close()


class SearchSession:
    """One open search that several people work on at once, with its background job.

    Any thread may call it. `revision` rises with every change to what it shows, whoever made that change.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._watched = Search.open(self.folder)
        self.overview: Overview | None = None
        self.job: Job | None = None
        self.revision, self.fault, self.updating = 0, "", False
        self.watching = False  # a live picture
        self._assessing, self._writing, self._starting, self._drawing = (Lock() for _ in range(4))
        self._mosaics: tuple[str, list[MapSheet]] = ("", [])
        self._closing, self._stale = Event(), (self.folder / STALE_MARK).exists()
        self._version = self.changes()
        try:
            self._written = self._watched.review.version
            self.refresh()
        except BaseException:
            self._watched.close()
            raise
        self._watcher = Thread(target=self._watch, name="search session", daemon=True)
        self._watcher.start()

    def open(self) -> Search:
        """Return a new `Search` for the calling thread to close. Raise `SearchError` if the folder has gone."""
        if self.gone:
            raise SearchError(
                f"The search is no longer in {self.folder}. Put it back, or open it where it is now."
            )
        return Search.open(self.folder)

    @property
    def busy(self) -> bool:
        return self.job is not None and self.job.running

    @property
    def simulated(self) -> bool:
        return is_simulated(self.folder, self.settings)

    @property
    def gone(self) -> bool:
        """Whether its folder has been moved, renamed or unplugged since it was opened."""
        return not (self.folder / FILE_NAME).is_file()

    def refresh(self) -> None:
        with self._assessing, self.open() as search:
            store, version = search.store, self.changes()
            self.settings, self.search_area = store.find(Settings), SearchArea.read(store)
            self.frames, self.wearing = store.frame_count(), search.wearing
            self.limits = store.find(FlightLimits) or FlightLimits()
            self.unfinished, self.footing = store.unfinished(), footing(store)
            self.unread = unread_frames(store)
            with suppress(NotReady):
                self.overview = Overview.of(search)
            self._refreshed_at = version
            self.revision += 1

    def assessment(self, search: Search) -> Assessment:
        """Return what `search.assess` would, without the work if nothing has changed."""
        unchanged = self._refreshed_at == self.changes()
        known = self.assessed().assessment
        return known if unchanged and not known.behind else search.assess()

    def assessed(self) -> Overview:
        if self.overview is None:
            raise NotReady("This search has no finished flight yet; scan some photos first.")
        return self.overview

    def mosaics(self) -> list[MapSheet]:
        overview = self.assessed()
        with self._drawing:
            if self._mosaics[0] != overview.mosaics:
                with self.open() as search:
                    self._mosaics = overview.mosaics, mosaics_of(search.store, overview.assessment.projection)
            return self._mosaics[1]

    def touch(self) -> None:
        """Have the pages ask again, after a change to the review that the maps can wait for."""
        self.revision += 1

    def redraw_files(self) -> None:
        """Have the folder's files written again, after a change to how they look."""
        self._stale = True

    def change(self, change: Change) -> None:
        """Change the area or the prior."""
        self._edit(lambda store: apply(store, change))

    def take_back(self, number: int, words: str) -> None:
        """Undo the change to the area or the prior that `search_area.last_change` names."""
        self._edit(lambda store: take_back(store, number, words))

    def leave_unread(self, source: str) -> None:
        self._edit(lambda store: leave_out(store, source))

    def _edit(self, edit: Callable[[Store], None]) -> None:
        self._require_idle()
        with self._writing, self.open() as search:
            edit(search.store)
        self.refresh()

    def start(self, kind: str, work: Callable[[Job], str]) -> Job:
        """Begin a job. It outlasts whoever asked for it, and the session is up to date by the time that it ends."""

        def run(job: Job) -> str:
            with self._writing:
                try:
                    return work(job)
                finally:
                    self.refresh()

        with self._starting:
            self._require_idle()
            self.job = Job(kind, run)
            return self.job

    def close(self) -> None:
        """Cancel any job, and bring the folder's files up to date."""
        with self._starting:
            self._closing.set()
        if self.job:
            self.job.cancel()
            self.job.wait()
        self._watcher.join()
        try:
            if not self.gone and (self._changed() or self._stale):
                self._write_files()
        finally:
            self._watched.close()

    def _require_idle(self) -> None:
        if self._closing.is_set():
            raise SearchError("The search is being closed.")
        if self.job and self.job.running:
            raise SearchError(f"Wait for the {self.job.kind} to end first.")

    def changes(self) -> tuple[int, int]:
        """Return a value that differs after any write to the search."""
        with (
            self._watched.store.snapshot()
        ):  # threads take turns; inside another's read, the answer would be old
            return self._watched.store.changes()

    def _changed(self) -> bool:
        before, self._version = self._version, self.changes()
        return before != self._version

    def _watch(self) -> None:
        changed_s = maps_s = files_s = time.monotonic()
        behind = False
        while not self._closing.wait(TICK_S):
            now_s = time.monotonic()
            try:
                if self._changed():
                    changed_s, maps_s = now_s, maps_s if behind else now_s
                    files_s = files_s if self._stale else now_s
                    behind = self._stale = True
                    (self.folder / STALE_MARK).touch()
                # A scan, a flight or a watch stores frame after frame, and needs the cores more.
                quiet_s = 0.0 if self.watching and self.overview else now_s - changed_s
                if behind and ((quiet_s > QUIET_S and not self.busy) or now_s - maps_s > LONGEST_S):
                    if self._refreshed_at != self._version:
                        self.refresh()
                    behind, self.fault = False, ""
                elif self._stale and (quiet_s > FILES_QUIET_S or now_s - files_s > 3 * LONGEST_S):
                    self._write_files()
            except Exception as error:  # such as a table that is open in a spreadsheet, on Windows
                self.fault, changed_s, maps_s, files_s = explain(error), now_s + LONGEST_S, now_s, now_s

    def _write_files(self) -> None:
        from skysift.export.formats import write_outputs

        if self.overview is None or not self._writing.acquire(blocking=False):
            return
        try:
            with self.open() as search:
                # Assessing finishes a scan. One that was stopped stays so, unless a verdict needs it.
                version = search.review.version
                stopped = search.store.unfinished() and version == self._written
                self.updating = not stopped
                write_outputs(search, self.overview.assessment if stopped else self.assessment(search))
            self._written = version
            self._stale, self.fault = False, ""
            (self.folder / STALE_MARK).unlink(missing_ok=True)
        finally:
            self.updating = False
            self._writing.release()

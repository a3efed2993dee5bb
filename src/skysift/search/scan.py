"""The scan: photos and video in, a stored search out."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np

from skysift import options as o
from skysift.detect.target import Target
from skysift.errors import InputError, PhotoError, SearchError
from skysift.geo.camera import Camera
from skysift.geo.dem import dem_paths
from skysift.geo.grid import Terrain
from skysift.geo.projection import Projection
from skysift.ingest.files import Card, is_gone, list_card
from skysift.ingest.video import decoding_on
from skysift.parallel import SERIAL, Executor
from skysift.search.assessed.assumptions import Assumptions
from skysift.search.evidence.budget import by_information, with_injection_counts
from skysift.search.evidence.conventions import check_poses
from skysift.search.evidence.preregistration import lack_of, measure_scales
from skysift.search.finishing import at_true_scale, finish, settle_flights
from skysift.search.flights import Flight, list_flights
from skysift.search.frames.elevation import Elevation, flown_bounds
from skysift.search.frames.flights import FlightTrack, find_strays, tracks_of, with_courses
from skysift.search.frames.intake import (
    Corrections,
    at_tagged_scale,
    fetch,
    photo_frame,
    tags_of,
    video_frames,
)
from skysift.search.frames.readers import Read, Scorer, ScoringJob, read_locally
from skysift.search.frames.reading import ScoredFrame
from skysift.search.frames.repository import FrameRepository
from skysift.search.options import Options, save_choices
from skysift.search.stored.detectors import keep_detector, sensors_of, settings_for, with_digest
from skysift.search.stored.practice import refuse_real
from skysift.search.stored.records import Evidence, Frame, Reconstruction, Unplaced
from skysift.search.stored.store import Store, open_to_add
from skysift.search.stored.unread import ReadingList, ScanChoices

LEFT_OUT = "left out by your budget of time or frames; scan again to add it"
READING_FRACTION = 0.5  # of a time budget; registering and fusing the frames takes the rest
TAGS_A_JOB = 16
WORTH_ORDERING = 32  # photos; fewer are soon read, and on first use the ordering takes seconds to compile

Reader = Callable[[Scorer, Sequence[Frame], Executor], tuple[Read, Executor]]


@dataclass(frozen=True)
class ScanRequest(o.OptionGroup):
    """What to scan, and how. None takes a stored search's own choice, or the default."""

    inputs: Annotated[Sequence[Path], o.INPUTS]
    target: Annotated[Target | None, o.TARGET, Target.parse] = None
    detector: Annotated[str | None, o.DETECTOR] = None
    mode: Annotated[str | None, o.MODE] = None
    corrections: Corrections = field(default_factory=Corrections)
    elevation: Elevation = field(default_factory=Elevation)
    options: Options = field(default_factory=Options)
    most_frames: Annotated[int | None, o.MAX_FRAMES] = None
    seconds: Annotated[float | None, o.SCAN_SECONDS] = None
    polarity: Annotated[str | None, o.POLARITY] = None  # of grey thermal frames
    scheduler: Annotated[str | None, o.SCHEDULER] = None


@dataclass(frozen=True)
class ScanOutcome:
    """What one scan did. `added` counts new frames that are in the maps, and `already_stored` those met again.

    Every photo, and every frame chosen from a video, counts under exactly one of those two and `skipped`.
    """

    added: int
    already_stored: int
    skipped: dict[str, str]  # by label, the reason
    flights: list[Flight]  # all of the search's
    retagged: int = 0  # stored frames that took the corrected tags of their files
    rescored: int = 0  # stored frames that an older version had scored
    other_files: dict[str, int] = field(default_factory=dict)  # by ending, how many hold no pictures


class NothingUsable(InputError):
    """No frame of a scan could be used. If there were several, `skipped` has the reason for each by its label."""

    def __init__(self, skipped: dict[str, str]) -> None:
        reason, count = Counter(skipped.values()).most_common(1)[0]
        if len(skipped) == 1:
            super().__init__(f"{next(iter(skipped))}: {reason}.")
        else:
            super().__init__(f"No usable frame among {len(skipped)}; {count} of them: {reason}.")
        self.skipped = skipped if len(skipped) > 1 else {}


def scan(request: ScanRequest, folder: Path, executor: Executor = SERIAL) -> ScanOutcome:
    """Add photos and videos to the search in `folder`, and register and fuse the flights that they change.

    The search is made if it is absent, and removed again if it gets no usable frame. Frames are committed as they
    are scored, so a scan that was stopped goes on when it is run again, and no exposure is stored twice. Raise
    `InputError` for bad input, and `SearchError` if another job holds the search or its disk fails.
    """
    card = list_card(request.inputs)
    if not (card.photos or card.videos or card.unusable):
        raise InputError(f"No photos or videos in {', '.join(map(str, request.inputs))}.")
    with ExitStack() as stack:
        stack.enter_context(decoding_on(executor.workers))
        reader: Reader = read_locally
        if request.scheduler is not None:
            from skysift.search.frames.cluster import connected, read_on  # an extra

            reader = partial(read_on, stack.enter_context(connected(request.scheduler)))
        store = stack.enter_context(open_to_add(folder, hopeless=NothingUsable))
        return _Scan(request, store, executor, reader).run(card)


class _Scan:
    def __init__(self, request: ScanRequest, store: Store, executor: Executor, reader: Reader) -> None:
        self.request, self.store, self.executor, self.started = request, store, executor, time.monotonic()
        self.repository = FrameRepository(store, request.corrections)
        self.tracks = list(tracks_of(store).values())
        if waiting := store.flights().get(None):
            self.tracks.append(FlightTrack.of(store, waiting))
        self.skipped: dict[str, str] = {}
        self.cameras: dict[str, Camera | None] = {}  # by label, as the overlap showed them
        self.unread = ReadingList(store, request.inputs, _choices(request))
        self.reader, self.rescored = reader, 0

    def run(self, card: Card) -> ScanOutcome:
        job = self._take_in(card)
        try:
            finish(self.store, self.executor, partial(self._reread, job))
        except InputError as error:
            raise (NothingUsable(skipped) if (skipped := self._all_skipped()) else error) from None
        stored, skipped, flights = self.repository, self._all_skipped(), list_flights(self.store)
        # A frame that could not be placed counts once, as skipped.
        added, again = (len(set(labels) - set(skipped)) for labels in (stored.added, stored.already_stored))
        others = dict(Counter(path.suffix.lower() or path.name for path in card.others))
        return ScanOutcome(added, again, skipped, flights, stored.retagged, self.rescored, others)

    def _take_in(self, card: Card) -> ScoringJob:
        """Store the frames, and return how they were scored. The detectors go, and their memory with them."""
        request, store = self.request, self.store
        settings = settings_for(store, request.target, request.detector, request.mode)
        sensors = sensors_of(store, settings, asked=request.detector is not None, polarity=request.polarity)
        scorer = Scorer(request.options.settings(with_digest(settings, sensors)), sensors)
        with self.unread.screening([*card.photos, *card.videos]):
            self.repository.index_stored()
            frames = self._screen(card.photos, card.videos)
            self.skipped |= {str(path.absolute()): reason for path, reason in card.unusable.items()}
            if not frames and not self.repository.met:
                raise NothingUsable(self.skipped)
            projection, assumptions = self._check(frames, scorer.settings.projection)
        request.options.save_clothing(store)
        self.unread.expect(frames, self._stored_near(frames, projection) if frames else ())
        if not self.tracks:
            self._save_choices(scorer, assumptions)
        scorer.preview(frames)
        self._read_all(scorer, frames, assumptions, projection)
        if not self.repository.at_hand and not self.repository.met:
            self.unread.close()
            raise NothingUsable(self.skipped)
        with store.transaction():
            self.repository.take_edited_tags()
        self._rescore_outdated(scorer)
        with store.transaction():
            self._save_choices(scorer, assumptions)
            self._settle()
            self.unread.close({*self.skipped, *(str(video.absolute()) for video in card.videos)})
        return scorer.job()

    def _screen(self, photos: Sequence[Path], videos: Sequence[Path]) -> list[Frame]:
        """Return the frames whose tags place them, in time order, and note the others."""
        frames, corrections = [], self.request.corrections
        tagged = list(self.executor.spread("Reading tags", tags_of, photos, TAGS_A_JOB))
        check_poses(
            corrections, [(p, tags) for p, tags in zip(photos, tagged, strict=True) if tags], self.executor
        )
        for tags, path in zip(tagged, photos, strict=True):
            try:
                frames.append(photo_frame(path, corrections, tags))
            except PhotoError as error:
                label = str(path.absolute())
                if (number := self.repository.stored_as(path)) is None:
                    self._skip(path, label, str(error))
                else:  # an earlier scan was told what its tags lack
                    self.repository.meet(number, label, label, tags)
        planned = self.executor.map("Reading telemetry", lambda v: list(video_frames(v, corrections)), videos)
        for found, path in zip(planned, videos, strict=True):
            for label, frame in found:
                if isinstance(frame, Frame):
                    frames.append(frame)
                else:
                    self._skip(path, label, frame)
        refuse_real(self.store.folder, frames)
        strays = find_strays(frames, np.concatenate([np.empty((0, 2)), *(t.lat_lon for t in self.tracks)]))
        self.skipped |= {frames[index].label: reason for index, reason in strays.items()}
        return self._scaled(with_courses([f for index, f in enumerate(frames) if index not in strays]))

    def _scaled(self, frames: Sequence[Frame]) -> list[Frame]:
        """Return the frames whose tags or overlap give their GSD, and note the others."""
        new = {frame.label for frame in self._unseen(list(filter(lack_of, frames)))}
        # Stored frames take part, so that a scan that goes on finds what it found before.
        measured = measure_scales(frames, self.executor, in_haste=bool(self.request.seconds)) if new else {}
        scaled = []
        for frame in frames:
            if not (lack := lack_of(frame)):
                scaled.append(frame)
            elif frame.label in new and frame.label in measured:
                completed, self.cameras[frame.label] = measured[frame.label]
                scaled.append(completed)
            elif frame.label in new:
                self._skip(Path(frame.path), frame.label, lack)
        return scaled

    def _skip(self, path: Path, label: str, reason: str) -> None:
        _check_still_there(path)
        self.skipped[label] = reason

    def _check(
        self, frames: Sequence[Frame], projection: Projection | None
    ) -> tuple[Projection, Assumptions]:
        """Refuse a bad prior, area or terrain model before the long work."""
        known = [*frames, *(self.store.get(Frame, n) for track in self.tracks for n in track.outermost)]
        projection = projection or Projection(*known[0].lat_lon)
        flown_m = flown_bounds(known, projection)
        self.request.elevation.terrain_reference(frames or known, projection)
        old = self.store.find(Assumptions) or Assumptions()
        return projection, self.request.options.assumptions(old, projection, flown_m)

    def _read_all(
        self, scorer: Scorer, frames: Sequence[Frame], assumptions: Assumptions, projection: Projection
    ) -> None:
        """Many photos are read in order of information, for early alerts. A video is slow to read out of order."""
        budget = self.request.most_frames or self.request.seconds
        if not (frames := self._unseen(frames) if budget else frames):
            return
        total = min(self.request.most_frames or len(frames), len(frames))
        if not self.request.seconds:  # else it is not known how many will be read
            frames = with_injection_counts(frames, total / len(frames))
        read, executor = self.reader(replace(scorer, terrain=Terrain.flat()), frames, self.executor)
        queue: Iterable[Frame] = frames
        if budget:
            order = by_information(
                frames, self._stored_near(frames, projection), assumptions.prior(), projection
            )
            queue, executor = self._within_budget(frames, order), replace(executor, ahead=1)
        elif len(frames) >= WORTH_ORDERING and all(frame.time_in_video_s is None for frame in frames):
            queue = map(frames.__getitem__, by_information(frames, [], assumptions.prior(), projection))
        done = 0
        for batch in executor.imap_batches(partial(self._read, read), queue):
            with self.store.transaction():  # one for the batch, as each waits for the disk
                for frame, result in batch:
                    if isinstance(result, ScoredFrame):
                        self.repository.add_unless_copy(result)
                    elif isinstance(result, int):
                        self.repository.meet(result, frame.path, frame.label, frame.file_tags)
                    if not isinstance(result, str):
                        self.unread.tick(frame)
            for frame, result in batch:
                if isinstance(result, str):
                    self._skip(Path(frame.path), frame.label, result)
                executor.report("Reading frames", done := done + 1, total)

    def _unseen(self, frames: Sequence[Frame]) -> list[Frame]:
        """Return the frames that are not stored yet, so that a budget is spent on those alone."""
        repository, unseen = self.repository, []
        for frame in frames:
            if (
                number := repository.numbers.get(frame.digest)
                if frame.digest
                else repository.stored_as(Path(frame.path))
            ):
                repository.meet(number, frame.path, frame.label, frame.file_tags)
            else:
                unseen.append(frame)
        return unseen

    def _stored_near(self, frames: Sequence[Frame], projection: Projection) -> list[Frame]:
        """Return the stored frames that may show some of the same ground."""
        low_m, high_m = np.reshape(flown_bounds(frames, projection, reach=3.0), (2, 2))
        near = []
        for track in self.tracks:
            places_m = projection.east_north(track.lat_lon)
            near += track.frames[((places_m > low_m) & (places_m < high_m)).all(axis=1)].tolist()
        return [self.store.get(Frame, number) for number in near]

    def _within_budget(self, frames: Sequence[Frame], order: Iterable[int]) -> Iterator[Frame]:
        left = dict(enumerate(frames))
        for taken, index in enumerate(order):
            out_of_time = time.monotonic() - self.started > READING_FRACTION * (
                self.request.seconds or np.inf
            )
            if taken == self.request.most_frames or (taken and out_of_time):
                break
            yield left.pop(index)
        self.skipped |= {frame.label: LEFT_OUT for frame in left.values()}

    def _read(self, read: Read, frame: Frame) -> tuple[Frame, ScoredFrame | int | str]:
        """Return a new frame's scores, a stored one's number, or why it cannot be used."""
        try:
            frame, pixels = fetch(frame)
            stored = self.repository.number_of(frame.digest, pixels)
            return frame, stored or read(frame, pixels, self.cameras.get(frame.label))
        except PhotoError as error:
            return frame, str(error)

    def _rescore_outdated(self, scorer: Scorer) -> None:
        """Read again the frames that can now be scored better. They keep their numbers."""
        if not (frames := self.repository.outdated(self.request.polarity is not None)):
            return
        read, executor = self.reader(scorer, list(frames.values()), self.executor)

        def again(number: int) -> tuple[int, ScoredFrame | None]:
            return number, self._read_again(read, number, at_tagged_scale(frames[number]), None)

        done = 0
        for batch in executor.imap_batches(again, frames):
            with self.store.transaction():
                for number, scored in batch:
                    if scored:
                        self.repository.put_afresh(number, scored)
                        self.rescored += 1
            executor.report("Searching older frames again", done := done + len(batch), len(frames))

    def _read_again(self, read: Read, number: int, frame: Frame, camera: Camera | None) -> ScoredFrame | None:
        """Return None if the frame's file has changed since it was met, or cannot be used."""
        path = self.repository.at_hand[number]
        try:
            now, pixels = fetch(replace(frame, path=path))
            if self.repository.number_of(now.digest, pixels) == number:
                file_tags = frame.file_tags or (
                    tags_of(Path(path)) if frame.time_in_video_s is None else None
                )
                return read(replace(frame, digest=now.digest, file_tags=file_tags), pixels, camera)
        except PhotoError:
            _check_still_there(Path(path))
        return None

    def _save_choices(self, scorer: Scorer, assumptions: Assumptions) -> None:
        with self.store.transaction():
            keep_detector(self.store, scorer.settings, scorer.sensors)
            save_choices(self.store, scorer.settings, assumptions)

    def _settle(self) -> None:
        projection = settle_flights(self.store, self.repository.met)
        for flight, numbers in self.store.flights().items():
            if flight is not None and not self.repository.at_hand.keys().isdisjoint(numbers):
                self.request.elevation.give_to(self.store, flight, projection)
                self._reopen_if_out_of_scale(flight)
        self.repository.note_skipped(self.skipped)

    def _reopen_if_out_of_scale(self, flight: int) -> None:
        """A flight may have been finished without its photos, which are now at hand to be scored again."""
        reconstruction = self.store.find(Reconstruction, flight)
        if reconstruction and not self.repository.at_hand.keys().isdisjoint(
            at_true_scale(self.store, reconstruction, self.executor)
        ):
            self.store.drop(Evidence, flight)
            self.store.drop(Unplaced, flight)

    def _all_skipped(self) -> dict[str, str]:
        stored = self.store.skipped().items()
        return self.skipped | {label: reason for label, reason in stored if label in self.repository.labels}

    def _reread(self, job: ScoringJob, frames: dict[int, Frame], reconstruction: Reconstruction) -> None:
        numbers = [number for number in frames if number in self.repository.at_hand]
        if not numbers:
            return
        scorer = replace(job, terrain=reconstruction.terrain).scorer()
        read, executor = self.reader(scorer, [frames[number] for number in numbers], self.executor)

        def again(number: int) -> ScoredFrame | None:
            return self._read_again(read, number, frames[number], reconstruction.placed[number].camera)

        for scored, number in zip(
            executor.map("Searching again at the true height", again, numbers), numbers, strict=True
        ):
            if scored:
                self.repository.put(number, scored)


def _choices(request: ScanRequest) -> ScanChoices:
    told, elevation = request.corrections, request.elevation
    return ScanChoices(
        told.height_m,
        told.heading_deg,
        told.pitch_deg,
        told.reading.focal_35mm,
        told.reading.coordinate_order,
        tuple(str(path.absolute()) for path in dem_paths(elevation.dem)),
        elevation.launch,
        elevation.takeoff_m,
        str(told.reading.log.absolute()) if told.reading.log else None,
        told.reading.clock_offset_s,
    )


def _check_still_there(path: Path) -> None:
    """Stop when a card is pulled out. To go on would report a flight that had most of its photos skipped."""
    if is_gone(path):
        raise SearchError(
            f"{path} went away during the scan. The frames so far are stored; "
            "put the card back, and run the scan again to go on."
        )

"""What stands out in the frames that a running scan has stored, before they are fused, and verdicts on it."""

import math
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from itertools import chain, zip_longest
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from skysift.errors import InputError, SearchError
from skysift.geo.grid import FARTHEST, Terrain
from skysift.geo.projection import Projection
from skysift.search.evidence.gating import SEEMS_PERSON, Associator, same_colour
from skysift.search.frames.reading import tagged_camera
from skysift.search.review.live import raise_alert
from skysift.search.review.log import read_state
from skysift.search.stored.records import Detection, Frame, LiveAlert, Pictures
from skysift.search.stored.store import Store

PEAKS = 4  # taken from each frame
# The error of a place by sound tags; the fraction is of its distance from below the camera.
TAG_ERROR_M, TAG_ERROR_FRACTION = 8.0, 0.3


@dataclass(frozen=True)
class Provisional:
    """A peak of one frame. It has no probability, and no number until it is judged: fusing may drop it."""

    frame: int
    peak: int  # its index in the frame
    name: str
    x_px: float
    y_px: float
    at: tuple[float, float]  # the same, as fractions of the frame
    lat: float
    lon: float
    error_m: float  # rough. It holds for any heading, as some drones tag half of their photos backwards
    jpeg: bytes  # turned as the frame is
    in_crop: tuple[float, float]  # its place in that, as fractions
    number: int | None = None
    verdict: str | None = None


@dataclass(frozen=True, eq=False)
class _Peak:
    number: int
    frame: Frame
    index: int
    score: float
    at: NDArray
    colour: NDArray
    is_person: bool  # by the verifier


@dataclass
class _Known:
    """The best peaks of the frames read so far, so that a poll reads only the new frames."""

    peaks: dict[tuple[int, str], list[_Peak]] = field(default_factory=dict)


def preview(folder: str | PathLike[str], limit: int = 24) -> list[Provisional]:
    """Return the strongest things in the frames of no finished flight, people first, less the dismissed ones."""
    try:
        store = Store(Path(folder))
    except SearchError:  # the scan has yet to make it
        return []
    with closing(store):
        return _preview(store, limit)


def _preview(store: Store, limit: int) -> list[Provisional]:
    known = _known(store.folder.resolve())
    waiting = store.unfinished_frames()
    known.peaks = read = {
        key: known.peaks[key] if key in known.peaks else _peaks(store, key[0]) for key in waiting
    }
    by_detector: dict[str, list[_Peak]] = {}
    for peak in sorted(
        chain.from_iterable(read.values()), key=lambda peak: (not peak.is_person, -peak.score)
    ):
        by_detector.setdefault(peak.frame.detector, []).append(peak)
    numbers, review = _numbers(store), read_state(store)
    # Two detectors' scores are on different scales, so they take turns.
    ranked = [peak for rank in zip_longest(*by_detector.values()) for peak in rank if peak]
    ranked.sort(key=lambda peak: _key(peak) not in numbers)  # so that a judged view stands for the others
    if not ranked:
        return []
    projection = Projection(*ranked[0].frame.lat_lon)
    kept, listed = Associator[tuple[_Peak, NDArray, float]](), list[Provisional]()
    for peak in ranked[: 10 * (limit + len(numbers))]:
        (place_m, error_m), number = _place(peak, projection), numbers.get(_key(peak))
        if number or not kept.match(place_m, error_m, partial(_repeats, peak)):
            kept.add((peak, place_m, error_m), place_m)
            if (verdict := review.of(number).kind if number else None) != "dismissed":
                listed.append(replace(_provisional(store, peak), number=number, verdict=verdict))
            if len(listed) == limit:
                break
    return listed


class FlightFinished(InputError):
    """A provisional peak was judged after its flight had been fused."""


def provisional(store: Store, frame: int, peak: int) -> Provisional:
    """Return one of a frame's best peaks, as `preview` lists it before any verdict."""
    return _provisional(store, _peak(store, frame, peak))


def provisional_of(store: Store, alert: LiveAlert) -> Provisional | None:
    """Return the peak that an alert was raised from; None if it was raised in flight, or its frame was scored again."""
    peaks = _peaks(store, alert.frame) if alert.frame else []
    return next((_provisional(store, peak) for peak in peaks if _key(peak)[1] == alert.at), None)


def number_of(store: Store, frame: int, peak: int) -> int:
    """Return a provisional peak's candidate number, by which it takes a verdict. The first call raises its alert.

    It is kept as a live alert is, and goes on the map when its flight is fused. After that, raise `FlightFinished`.
    """
    with store.transaction():
        if number := _numbers(store).get(key := _key(own := _peak(store, frame, peak))):
            return number
        if frame not in dict(store.unfinished_frames()):
            raise FlightFinished("Not saved: the scan has finished this flight. Its alerts are under Review.")
        pictures, now = store.get(Pictures, frame), datetime.now().astimezone().isoformat(timespec="seconds")
        thermal = own.frame.thermal
        return raise_alert(
            store, LiveAlert(now, pictures.reduced, key[1], [pictures.crops[peak]], thermal, frame=frame)
        )


def _peak(store: Store, frame: int, index: int) -> _Peak:
    if not 0 <= index < len(peaks := _peaks(store, frame)):
        raise InputError(f"Frame {frame} has no provisional peak {index}.")
    return peaks[index]


def _key(peak: _Peak) -> tuple[int, tuple[float, float]]:
    return peak.number, (peak.at.item(0), peak.at.item(1))


def _numbers(store: Store) -> dict[tuple[int, tuple[float, float]], int]:
    alerts = ((number, store.get(LiveAlert, number)) for number in read_state(store).unplaced)
    return {(alert.frame, alert.at): number for number, alert in alerts if alert.frame}


@lru_cache(maxsize=4)
def _known(folder: Path) -> _Known:
    return _Known()


def _peaks(store: Store, number: int) -> list[_Peak]:
    if (found := store.find(Detection, number)) is None:  # a simulated world's frames have no peaks
        return []
    frame = store.get(Frame, number)
    people = (
        np.zeros(len(found.peak_score), bool)
        if found.peak_person is None
        else found.peak_person > SEEMS_PERSON
    )
    best = zip(
        found.peak_score[:PEAKS].tolist(),
        found.peak_at,
        found.peak_colour.astype(float),
        people.tolist(),
        strict=False,
    )
    return [_Peak(number, frame, index, *each) for index, each in enumerate(best)]


def _place(peak: _Peak, projection: Projection) -> tuple[NDArray, float]:
    tags = peak.frame.tags
    camera = tagged_camera(tags, projection.east_north(peak.frame.lat_lon))
    below_m = camera.position_m[:2]
    place_m = Terrain.flat().ground_from_pixels(camera, peak.at[None] * (tags.width, tags.height))[0, :2]
    if not np.isfinite(place_m).all():
        return below_m, FARTHEST * float(camera.position_m[2])
    if tags.yaw_deg is None:
        return below_m, TAG_ERROR_M + math.dist(place_m, below_m)
    return place_m, TAG_ERROR_M + TAG_ERROR_FRACTION * math.dist(place_m, below_m)


def _repeats(peak: _Peak, kept: tuple[_Peak, NDArray, float], away_m: float) -> bool:
    return peak.number != kept[0].number and bool(same_colour(peak.colour, kept[0].colour))


def _provisional(store: Store, peak: _Peak) -> Provisional:
    pictures, tags, projection = (
        store.get(Pictures, peak.number),
        peak.frame.tags,
        Projection(*peak.frame.lat_lon),
    )
    x_px, y_px = (peak.at.astype(float) * (tags.width, tags.height)).round(1).tolist()
    place_m, error_m = _place(peak, projection)
    lat, lon = projection.lat_lon(place_m).tolist()
    low, high = pictures.crop_boxes[peak.index].reshape(2, 2)
    return Provisional(
        frame=peak.number,
        peak=peak.index,
        name=peak.frame.name,
        x_px=x_px,
        y_px=y_px,
        at=_key(peak)[1],
        lat=lat,
        lon=lon,
        error_m=max(error_m, TAG_ERROR_M + 2 * math.hypot(*place_m)),
        jpeg=pictures.crops[peak.index],
        in_crop=tuple(((peak.at - low) / (high - low)).tolist()),
    )

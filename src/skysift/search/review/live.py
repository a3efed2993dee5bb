"""Alerts that were raised in flight, and where they lie once a scan shows the same ground.

A live alert takes a candidate's number at once, by a retain event with no position, and is reviewed through the log
like any other. A second retain event gives it an anchor in a scanned frame, and so a place on the map.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from skysift.register.features import Features, find_features
from skysift.register.motion import homography_between, transformed
from skysift.search.review.log import ReviewState, read_state, run_command
from skysift.search.stored.events import RETAIN, Anchor, ReviewEvent
from skysift.search.stored.records import (
    Frame,
    LiveAlert,
    Numbered,
    Reconstruction,
    Settings,
    Sightings,
    from_file,
)
from skysift.search.stored.store import Store

MATCHED_WIDTHS_PX = (1000, 590, 350, 205)  # a stream may show a fifth of a photo's width
SAME_PASS_S = 20.0
MAX_TRIED = 150  # frames, for one alert
WALK_M_S = 1.5


def raise_alert(store: Store, alert: LiveAlert) -> int:
    """Store an alert under the next candidate's number, and return that. It is on the disk by then."""

    def decide(state: ReviewState) -> list[ReviewEvent]:
        runs = [first + len(store.get(Numbered, first).frames) - 1 for first in store.numbers(Numbered)[-1:]]
        number = max([int(state.retained.max(initial=0)), *state.first_events, *runs]) + 1
        store.put(alert, number)
        return [ReviewEvent(RETAIN, number, math.nan, math.nan, numbers=[number])]

    return run_command(store, RETAIN, decide, author="")[0].numbers[0]


def locate_alerts(store: Store, reconstruction: Reconstruction, sightings: Sightings) -> list[ReviewEvent]:
    """Return the events that place those unplaced alerts whose pictures match a frame of a flight. Nothing is stored.

    An alert takes the place of the sighting that it shows, if there is one, and else that of the matched pixel.
    """
    if not (alerts := {n: alert for n, alert in _unplaced(store).items() if alert.frame is None}):
        return []
    matcher = _FrameMatcher(store, reconstruction)
    return _placing(store, matcher.match(alerts), sightings, WALK_M_S * matcher.half_interval_s)


def locate_previewed(store: Store, reconstruction: Reconstruction, sightings: Sightings) -> list[ReviewEvent]:
    """As `locate_alerts`, for those raised from the flight's own frames. It is quick enough for a transaction.

    A verdict covers the one frame that was shown, so a clearer view in another reopens a dismissal.
    """
    found = {}
    for number, alert in _unplaced(store).items():
        if alert.frame is None or alert.frame not in reconstruction.placed:
            continue
        if shown := _on_ground(reconstruction, Anchor(alert.frame, *alert.at)):
            found[number] = [shown]
    events = _placing(store, found, sightings, 0.0)
    return [
        replace(event, frames=[own.frame]) for event, [(own, _)] in zip(events, found.values(), strict=True)
    ]


def _unplaced(store: Store) -> dict[int, LiveAlert]:
    return {number: store.get(LiveAlert, number) for number in read_state(store).unplaced}


def _on_ground(reconstruction: Reconstruction, anchor: Anchor) -> tuple[Anchor, NDArray] | None:
    camera = reconstruction.placed[anchor.frame].camera
    pixels = np.array([[anchor.x * camera.lens.width, anchor.y * camera.lens.height]])
    [point_m] = reconstruction.terrain.ground_from_pixels(camera, pixels)
    return (anchor, point_m) if np.isfinite(point_m).all() else None


def _placing(
    store: Store, shown: dict[int, list[tuple[Anchor, NDArray]]], sightings: Sightings, walk_m: float
) -> list[ReviewEvent]:
    events, settings = [], store.get(Settings)
    assert settings.projection is not None
    for number, found in shown.items():
        anchor, point_m = found[0]
        frames = [each.frame for each, _ in found]
        reach_m = settings.target.size_m + walk_m
        if (index := _sighting_at(sightings, found, settings.target.size_m, reach_m)) is not None:
            looks, point_m = sightings.looks_of(index), sightings.place_m[index]
            anchor = Anchor(sightings.frames.item(looks.start), *sightings.at[looks.start].tolist())
            # One that is farther off may be something else, which a dismissal must not cover.
            is_there = min(math.dist(point_m, each[:2]) for _, each in found) < settings.target.size_m
            frames = sightings.frames[looks].tolist() if is_there else []
        lat, lon = settings.projection.lat_lon(point_m[:2]).tolist()
        events.append(ReviewEvent(RETAIN, number, lat, lon, None, frames, anchor, numbers=[number]))
    return events


def place_alerts(store: Store, events: list[ReviewEvent]) -> None:
    """Store the events of `locate_alerts`. Call it in the transaction that stores the flight's evidence."""
    if events:
        run_command(store, RETAIN, lambda state: [e for e in events if e.candidate in state.unplaced], "")


def place_by_telemetry(store: Store) -> None:
    """Place the alerts that matched no frame, but came with a position, at that."""
    alerts = _unplaced(store)
    place_alerts(
        store, [ReviewEvent(RETAIN, n, *a.lat_lon, numbers=[n]) for n, a in alerts.items() if a.lat_lon]
    )


def add_crops(store: Store, number: int, crops: list[bytes]) -> None:
    """Replace an alert's crops with better ones."""
    store.put(replace(store.get(LiveAlert, number), crops=crops), number)


def _sighting_at(
    sightings: Sightings, found: list[tuple[Anchor, NDArray]], size_m: float, reach_m: float
) -> int | None:
    """Return the nearest alert within `reach_m`, as its object may have walked; or else whatever is at that spot."""
    frames = [anchor.frame for anchor, _ in found]
    among = np.unique(sightings.owners[np.isin(sightings.frames, frames) & sightings.shown])
    points_m = np.array([point_m[:2] for _, point_m in found])
    away_m = np.linalg.norm(sightings.place_m[among, None] - points_m, axis=2).min(axis=1)
    for near in (sightings.alert[among] & (away_m < reach_m), away_m < size_m):
        if near.any():
            return int(among[near][away_m[near].argmin()])
    return None


class _FrameMatcher:
    """Finds the frames of a flight that show a live alert's place.

    The two clocks may differ by any amount, so time only sets the order in which frames are tried. Each match gives
    the offset, and the next alert is then found at once.
    """

    def __init__(self, store: Store, reconstruction: Reconstruction) -> None:
        self._reconstruction, self._frames = reconstruction, list(reconstruction.placed)
        self._times_s = np.array([store.get(Frame, n).tags.taken_s or 0.0 for n in self._frames])
        self._features = cache(lambda frame: store.get(Features, frame))
        self._offset_s: float | None = None
        steps_s = np.diff(np.sort(self._times_s))
        self.half_interval_s = min(float(np.median(steps_s)) / 2, 2.0) if len(steps_s) else 0.0

    def match(self, alerts: dict[int, LiveAlert]) -> dict[int, list[tuple[Anchor, NDArray]]]:
        """Return what `_showing` gives for each alert that any frame shows."""
        found, again = {}, []
        for number, alert in alerts.items():
            found[number] = list(self._showing(alert))
            again += [number] * (self._offset_s is None and len(self._frames) > MAX_TRIED)
        if self._offset_s is not None:
            found |= {number: list(self._showing(alerts[number])) for number in again}
        return {number: each for number, each in found.items() if each}

    def _showing(self, alert: LiveAlert, limit: int = 3) -> Iterator[tuple[Anchor, NDArray]]:
        """Yield its pixel and its (3,) ground point in up to `limit` frames of one pass, nearest in time first."""
        from skysift.detect.sensor import rescale

        scene, first_s = from_file(alert.scene), None
        views = [find_features(rescale(scene, min(px / max(scene.shape), 1))) for px in MATCHED_WIDTHS_PX]
        apart_s = np.abs(self._times_s - alert.local_s - (self._offset_s or 0.0))
        order = np.argsort(apart_s, kind="stable")
        if self._offset_s is None:  # half as if the clocks agreed, and half from all through the flight
            near, far = np.split(order, [MAX_TRIED // 2])
            order = np.r_[near, far[:: 2 * len(far) // MAX_TRIED + 1] if len(order) > MAX_TRIED else far]
        for row in order[:MAX_TRIED].tolist():
            if not limit or (first_s is not None and apart_s[row] > first_s + SAME_PASS_S):
                return
            if found := self._in_frame(views, np.array(alert.at), self._frames[row]):
                if first_s is None:
                    first_s, self._offset_s = apart_s[row], self._times_s[row] - alert.local_s
                limit -= 1
                yield found

    def _in_frame(self, views: list[Features], at: NDArray, frame: int) -> tuple[Anchor, NDArray] | None:
        fits = filter(None, (homography_between(view, self._features(frame), near=at) for view in views))
        if (fit := max(fits, key=lambda each: each.inliers, default=None)) is None:
            return None
        [there] = transformed(fit.matrix, at[None])
        if not (np.abs(there - 0.5) < 0.5).all():
            return None
        return _on_ground(self._reconstruction, Anchor(frame, *there.tolist()))

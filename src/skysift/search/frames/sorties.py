"""Which frames make one flight: one camera, one launch, one day's light."""

import math

import numpy as np

from skysift.search.frames.screening import in_time_order, on_globe
from skysift.search.stored.records import Evidence, Frame, Ground, Unplaced
from skysift.search.stored.store import Store

PAUSE_S = 150.0  # a longer gap between photos is a landing: a battery takes as long to change
HOP_S, HOP_M = 30.0, 5.0  # so is a shorter gap, if the heights after it count from another level
JUMP_M = 1000.0


def assign_flights(store: Store, met: set[int]) -> list[int]:
    """Give each new frame to a flight, and return the flights that changed.

    `met` holds the stored frames that the scan came across again. Photos without a time join the flight
    of those; otherwise the photos of one scan are one flight, and those of the next scan another.
    """
    flights = store.flights()
    if not (new := flights.pop(None, [])):
        return []
    frames = store.all(Frame)
    stored = {number: members for number, members in flights.items() if number is not None}
    changed = []
    for run in _runs(new, frames):
        number = next((n for n, members in stored.items() if _continues(run, members, frames, met)), None)
        number = max(stored, default=0) + 1 if number is None else number
        stored[number] = stored.get(number, []) + run
        changed.append(number)
        reopen(store, number)
        for frame in run:
            store.query("UPDATE frames SET flight = ? WHERE id = ?", number, frame)
    return changed


def reopen(store: Store, flight: int) -> None:
    """Have a flight registered and fused again, and with it those that were fitted to it."""
    if store.find(Ground, flight):
        for later in [number for number, ground in store.all(Ground).items() if ground.fitted_to == flight]:
            reopen(store, later)
    for kind in (Ground, Evidence, Unplaced):
        store.drop(kind, flight)


def _camera(frame: Frame) -> tuple[str, str, float, bool]:
    tags = frame.tags
    lens = round((tags.focal_px or 0) / tags.width, 1) if frame.time_in_video_s is None else 0.0
    return frame.detector, tags.camera or "", lens, tags.taken_s is None


def _runs(numbers: list[int], frames: dict[int, Frame]) -> list[list[int]]:
    runs: list[list[int]] = []
    latest: dict[tuple, list[int]] = {}
    for index in in_time_order([frames[number] for number in numbers]):
        frame = frames[numbers[index]]
        run = latest.get(_camera(frame))
        if run is None or _parted(frames[run[-1]], frame):
            runs.append(run := [])
            latest[_camera(frame)] = run
        run.append(numbers[index])
    return runs


def _parted(before: Frame, after: Frame) -> bool:
    if before.path == after.path:  # a hover in a video gives no frames, however long it lasts
        return False
    pause_s = (after.tags.taken_s or 0) - (before.tags.taken_s or 0)
    moved_m = abs(_takeoff_m(after) - _takeoff_m(before))
    return (
        pause_s > PAUSE_S
        or (pause_s > HOP_S and moved_m > HOP_M)
        or bool(np.linalg.norm(np.diff(on_globe([before, after]), axis=0)) > JUMP_M)
    )


def _takeoff_m(frame: Frame) -> float:
    """Return the launch point's altitude on the drone's own datum; NaN if the tags do not say."""
    altitude_m, height_m = frame.tags.altitude_m, frame.tags.height_m
    return (
        math.nan
        if altitude_m is None or height_m is None or not frame.height_measured
        else altitude_m - height_m
    )


def _continues(run: list[int], members: list[int], frames: dict[int, Frame], met: set[int]) -> bool:
    new, old = [frames[n] for n in run], [frames[n] for n in members]
    old = [old[index] for index in in_time_order(old)]
    if _camera(new[0]) != _camera(old[0]):
        return False
    if new[0].time_in_video_s is not None and any(new[0].path == frame.path for frame in old):
        return True
    if _parted(old[-1], new[0]) and (new[0].tags.taken_s or 0) > max(f.tags.taken_s or 0 for f in old):
        return False
    if np.linalg.norm(on_globe(old) - on_globe(new[:1]), axis=1).min() > JUMP_M:
        return False
    if new[0].tags.taken_s is None:
        return not met.isdisjoint(members)
    moments = [[(f.tags.taken_s or 0.0, f.tags.lat, f.tags.lon) for f in side] for side in (new, old)]
    if len(set(moments[0]) & set(moments[1])) > len(new) / 2:
        return False  # one camera does not take two photos at once: these were edited, or the clock is stuck
    return (
        min(moments[0])[0] - PAUSE_S <= max(moments[1])[0]
        and min(moments[1])[0] - PAUSE_S <= max(moments[0])[0]
    )

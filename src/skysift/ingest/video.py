"""A video and its telemetry, as a list of stills that are then treated like photos."""

import hashlib
import re
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from skysift.errors import InputError, PhotoError
from skysift.ingest.attitude import wrapped
from skysift.ingest.clip import Clip, forget_clips, read_clip
from skysift.ingest.decoding import Decoder
from skysift.ingest.files import subtitles_beside
from skysift.ingest.launches import find_launches, launch_before
from skysift.ingest.logged import clock_text, logged_track, not_in_log
from skysift.ingest.makers import Sensor, sensor_of
from skysift.ingest.optics import film_px
from skysift.ingest.peeks import PEEK_PX, Peek
from skysift.ingest.reading import Reading
from skysift.ingest.sample import Sample
from skysift.ingest.srt import Subtitles, read_cues, read_srt
from skysift.ingest.stills import Moment, choose
from skysift.ingest.tags import Tags
from skysift.ingest.track import DEGREE_M, Track

USUAL_FILM_MM, USUAL_THERMAL_FILM_MM = 24.0, 40.0
_MOMENT_S = 0.1  # frames closer than this are not told apart
_LENGTH_SLACK_S, _LENGTH_SLACK = 2.5, 0.01
_WORTH_TELLING_S = 2.0
_ZONE_STEP_S, _WIDEST_ZONE_S, _CLOCK_SLACK_S = 900, 14 * 3600, 60
_AIRBORNE_M, _PAD_M = 2.0, 15.0
_SCREEN = re.compile(r"DJI_\d{14}_\d{4}_S")
_OPENING = threading.Lock()


@dataclass(frozen=True)
class Still:
    time_s: float  # into the video
    tags: Tags
    key: str  # a hex digest; the same for this frame of this video under any name


def plan_video(
    path: Path,
    reading: Reading = Reading(),  # noqa: B008
    lost: Callable[[str], None] = lambda part: None,
) -> list[Still]:
    """Return the frames worth scanning, in order. Raise `InputError` if they cannot be placed.

    `lost` is told of each part of the video that is missing or has no position.
    """
    if _SCREEN.fullmatch(path.stem):
        raise InputError(f"{path}: a recording of the controller's screen, not the view of one lens.")
    clip = read_clip(path)
    ticks = np.diff(clip.times_s // _MOMENT_S, prepend=-np.inf) > 0
    frames = np.flatnonzero((ticks | clip.is_key) & (clip.times_s >= 0))
    poses, rounding_m = _poses(clip, clip.times_s[frames], reading)
    moments = [
        Moment(frame, pose.time_s, bool(clip.is_key[frame]), tags, reading.height_m or pose.height_m)
        for frame, pose, tags in zip(frames.tolist(), poses, tags_of(clip, poses, reading), strict=True)
        if pose.lat is not None
    ]
    if not moments:
        raise InputError(f"{path}: its telemetry has no position during any of its frames.")
    _tell_losses(clip, poses, lost)
    moments = [moment for moment in moments if not _is_on_the_pad(moment, moments[0])] or moments
    with closing(Decoder(clip)) as decoder:
        chosen = choose(moments, lambda frame: Peek.of(decoder.picture(frame, PEEK_PX)))
    launches = find_launches(poses)
    tags = [replace(m.tags, rounding_m=rounding_m, launch=launch_before(launches, m.time_s)) for m in chosen]
    return [Still(m.time_s, each, _key(clip, m.frame)) for m, each in zip(chosen, tags, strict=True)]


def picture_at(path: Path, time_s: float, min_width: int) -> NDArray:
    """Return the frame nearest that time as BGR bytes, at full size or at least `min_width` wide.

    Any thread may ask for any frame; asking in order is quickest.
    """
    with _OPENING:
        try:
            decoder = _decoder(read_clip(path))
        except InputError as error:
            raise PhotoError(str(error).removeprefix(f"{path}: ").rstrip(".")) from None
    frame = decoder.clip.frame_at(time_s)
    if not abs(decoder.clip.times_s[frame] - time_s) <= 1:
        raise PhotoError(f"the video has no frame at {time_s:g} s")
    return decoder.picture(frame, min_width)


def key_at(path: Path, time_s: float) -> str:
    """Return the `Still.key` of the frame nearest that time."""
    clip = read_clip(path)
    return _key(clip, clip.frame_at(time_s))


def close_videos() -> None:
    """Let go of the files and the memory that `picture_at` keeps between calls."""
    _decoder.cache_clear()
    forget_clips()


@lru_cache(maxsize=3)  # the lenses of one drone
def _decoder(clip: Clip) -> Decoder:
    return Decoder(clip)


def subtitles_of(clip: Clip, reading: Reading) -> Subtitles | None:
    """Return the telemetry beside the video or else inside it, preferring any that has a position."""
    beside = subtitles_beside(clip.path)
    found = read_srt(beside, reading.coordinate_order) if beside else None
    if found and found.has_position:
        _check_match(clip, found)
    elif clip.cues:
        return read_cues(clip.path, clip.cues, reading.coordinate_order)
    return found


def tags_of(clip: Clip, poses: list[Sample], reading: Reading) -> list[Tags]:
    model, sensor = _camera(clip)
    # Thermal sensors are 5:4, and no colour video is.
    thermal = (
        True if abs(clip.width / clip.height - 1.25) < 0.01 or clip.path.stem.upper().endswith("_T") else None
    )
    usual_mm = sensor.film_mm or (USUAL_THERMAL_FILM_MM if thermal else USUAL_FILM_MM)
    blank = Tags(clip.width, clip.height, camera=f"{model} video".strip(), thermal=thermal)
    return [
        replace(
            blank,
            lat=pose.lat,
            lon=pose.lon,
            height_m=pose.height_m,
            yaw_deg=pose.yaw_deg,
            pitch_deg=pose.pitch_deg,
            roll_deg=pose.roll_deg,
            altitude_m=pose.altitude_m,
            taken_s=pose.taken_s,
            focal_px=film_px(
                reading.focal_35mm or pose.focal_35mm or usual_mm * (pose.zoom or 1),
                clip.width,
                clip.height,
                sensor.aspect,
            ),
            focal_assumed=not reading.focal_35mm,  # many video modes crop the sensor, and do not say so
        )
        for pose in poses
    ]


def _poses(clip: Clip, times_s: NDArray, reading: Reading) -> tuple[list[Sample], float]:
    """Return the pose at each time, and the error that rounding leaves in them."""
    subtitles = subtitles_of(clip, reading)
    began_s = (subtitles and _began_s(subtitles)) or clip.created_s
    track = Track(subtitles.samples if subtitles else [])
    poses = track.at(times_s)
    if not (subtitles and subtitles.has_position):
        logged = _logged(clip, subtitles, began_s, times_s, reading)
        pairs = zip(poses, logged, strict=True)
        poses = [replace(b, time_s=a.time_s, focal_35mm=a.focal_35mm, zoom=a.zoom) for a, b in pairs]
    return [replace(pose, taken_s=began_s and began_s + pose.time_s) for pose in poses], track.rounding_m


def _tell_losses(clip: Clip, poses: list[Sample], lost: Callable[[str], None]) -> None:
    last_s = clip.times_s[-1]
    if clip.stated_s - last_s > _WORTH_TELLING_S:
        lost(f"all after {last_s:.0f} s of its {clip.stated_s:.0f} s, as the file is cut short")
    unplaced = [pose.time_s for pose in poses if pose.lat is None]
    if (length_s := last_s * len(unplaced) / len(poses)) > _WORTH_TELLING_S:
        lost(f"{length_s:.0f} s of it, from {unplaced[0]:.0f} s on, where its telemetry has no position")


def _logged(
    clip: Clip, subtitles: Subtitles | None, began_s: float | None, times_s: NDArray, reading: Reading
) -> list[Sample]:
    if reading.log is None:
        if subtitles:
            raise InputError(
                f"{subtitles.source}: its telemetry has no position. Give a MAVLink log with --log."
            )
        raise InputError(
            f"{clip.path}: no telemetry in it or beside it. Turn on the drone's video subtitles and keep the "
            ".srt file under the video's name, or give a MAVLink log with --log."
        )
    log, track = logged_track(reading.log)
    if began_s is None and reading.clock_offset_s is None:
        raise InputError(
            f"{clip.path}: it does not say when it was filmed. "
            f"Give the seconds from the start of {reading.log.name} to its first frame with --clock-offset."
        )
    start_s = (began_s or log.samples[0].time_s) + (reading.clock_offset_s or 0.0)
    poses = track.at(start_s + times_s)
    if all(pose.lat is None for pose in poses):
        raise InputError(f"{clip.path}: {not_in_log(reading.log, start_s)}.")
    return poses


def _began_s(subtitles: Subtitles) -> float | None:
    starts_s = [s.taken_s - s.time_s for s in subtitles.samples[:50] if s.taken_s is not None]
    return median(starts_s) if starts_s else None


def _check_match(clip: Clip, subtitles: Subtitles) -> None:
    fault = f"{subtitles.source}: it seems to be from another video than {clip.path.name}"
    excess_s = subtitles.end_s - clip.stated_s
    is_explained = clip.cut_short if excess_s > 0 else subtitles.cut_short
    if abs(excess_s) > _LENGTH_SLACK_S + _LENGTH_SLACK * clip.stated_s and not is_explained:
        raise InputError(f"{fault}: it lasts {subtitles.end_s:.0f} s, and the video {clip.stated_s:.0f} s.")
    if (began_s := _began_s(subtitles)) and clip.created_s:
        # The two clocks may be in different zones, and the video may be dated by its start or its end.
        gaps_s = [
            abs(clip.created_s - began_s - length_s) + _CLOCK_SLACK_S for length_s in (0, clip.stated_s)
        ]
        if not any(
            gap_s < _WIDEST_ZONE_S + _ZONE_STEP_S and gap_s % _ZONE_STEP_S < 2 * _CLOCK_SLACK_S
            for gap_s in gaps_s
        ):
            raise InputError(
                f"{fault}: it is dated {clock_text(began_s)}, and the video {clock_text(clip.created_s)}."
            )


def _camera(clip: Clip) -> tuple[str, Sensor]:
    for word in re.findall(r"[\w-]+", clip.labels.replace("DJI", " ")):
        if (sensor := sensor_of(word, clip.width, clip.height)).film_mm:
            return word, sensor
    return "", sensor_of("", clip.width, clip.height)


def _is_on_the_pad(moment: Moment, first: Moment) -> bool:
    """Tell waiting and landing from flying level with the launch point, over lower ground."""
    here, start = moment.tags, first.tags
    if here.height_m is None or abs(here.height_m) >= _AIRBORNE_M:
        return False
    north, east = (here.lat or 0) - (start.lat or 0), wrapped((here.lon or 0) - (start.lon or 0))
    return DEGREE_M * np.hypot(north, east * np.cos(np.radians(here.lat or 0))) < _PAD_M


def _key(clip: Clip, frame: int) -> str:
    return hashlib.sha256(clip.digests[frame].tobytes()).hexdigest()

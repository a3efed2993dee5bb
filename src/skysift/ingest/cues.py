"""Cutting a subtitle file into its cues."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

DATE = re.compile(r"(\d{4}[-./]\d\d?[-./]\d\d?[ t]+\d\d?:\d\d:\d\d)(?:[,.:](\d{1,3}))?")  # in lower case
_CLOCK = r"(\d{1,3}:\d\d:\d\d)[,.](\d{1,4})"
_TIMING = re.compile(rf"\n *{_CLOCK} *--> *{_CLOCK}")
_DIALOGUE = re.compile(r"^Dialogue:[^,\n]*" + 2 * r",(\d{1,3}:\d\d:\d\d)(\.\d+)" + "(.*\n?)", re.MULTILINE)
_COUNTER = re.compile(r"^\d+ *$", re.MULTILINE)


class Cue(NamedTuple):
    start_s: float
    end_s: float
    text: str


def cues_in(text: str) -> list[Cue]:
    return _timed_cues(text) or _dialogue_cues(text) or list(_dated_cues(text))


def date_s(date: str, fraction: str) -> float | None:
    """Return the seconds since 1970 for the two groups of `DATE`, or None if there is no such day."""
    whole_s = _whole_date_s(date)
    return whole_s and whole_s + float(f"0.{fraction}")


@lru_cache(maxsize=16)  # a second has dozens of cues
def _whole_date_s(date: str) -> float | None:
    try:
        year, month, day, hour, minute, second = map(int, re.findall(r"\d+", date))
        elapsed = datetime(year, month, day, hour, minute, second) - datetime(1970, 1, 1)
    except ValueError:
        return None
    return elapsed.total_seconds() if 2000 <= year < 2100 else None


@lru_cache(maxsize=16)
def _clock_s(clock: str) -> int:
    hours, minutes, seconds = map(int, clock.split(":"))
    return 3600 * hours + 60 * minutes + seconds


def _timed_cues(text: str) -> list[Cue]:
    """Cut at the timing lines, because some drones put blank lines and bare numbers inside a cue."""
    parts = iter(_TIMING.split("\n" + text)[1:])
    return [
        Cue(_clock_s(start) + int(start_ms) / 1000, _clock_s(end) + int(end_ms) / 1000, words)
        for start, start_ms, end, end_ms, words in zip(parts, parts, parts, parts, parts, strict=True)
    ]


def _dialogue_cues(text: str) -> list[Cue]:
    """Return the cues of an .ass file, as Autel writes."""
    return [
        Cue(_clock_s(start) + float(start_part), _clock_s(end) + float(end_part), line)
        for start, start_part, end, end_part, line in _DIALOGUE.findall(text)
    ]


def _dated_cues(text: str) -> Iterator[Cue]:
    """Yield cues that have lost their timing lines, timed by their dates."""
    first_s = None
    for block in _COUNTER.split(text):
        if (date := DATE.search(block)) and (taken_s := date_s(*date.groups(""))):
            first_s = first_s or taken_s
            yield Cue(taken_s - first_s, taken_s - first_s, block)

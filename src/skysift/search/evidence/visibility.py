"""What a flight's test objects and finds say of the heights from which its detector could see."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skysift.belief.visibility import Visibility
from skysift.search.stored.records import Sighting, Verdict

BLIND_DAY = 0.1  # the assumed chance that light or background hid the target from the greatest height flown
BAND = 1.35  # heights within this factor are one height
TELLING = math.log(20)  # what one test object weighs, for or against
TYPED_ERROR_M = 3.0  # between a handheld GPS and the map


@dataclass(frozen=True)
class Tested:
    visibility: Visibility
    seen_from_m: float | None
    missed_from_m: float | None


def assumed(heights_m: NDArray) -> Visibility:
    """Return a level just under each band of heights flown, and one for a day on which all of them work."""
    low, high = np.quantile(heights_m, [0.02, 0.98])
    count = int(np.clip(math.ceil(math.log(high / low) / math.log(BAND)), 1, 3))
    levels = [0.99 * float(heights_m.min()), *np.geomspace(low, high, count + 1)[1:-1]]
    return Visibility((*levels, math.inf), (*[BLIND_DAY / count] * count, 1 - BLIND_DAY), may_rise=False)


def tested(
    visibility: Visibility,
    height_of: Mapping[int, float],
    sightings: Sequence[Sighting],
    known: Sequence[tuple[Verdict, NDArray, list[int]]],
    cell_m: float,
) -> Tested:
    """Update the assumed visibility from known targets, each with its place and the frames that show that."""
    seen: list[float] = []
    missed: list[float] = []
    counted_m: list[NDArray] = []
    # One object counts once, however often it was marked. A candidate beats a typed place, then the latest.
    for verdict, place_m, in_view in sorted(known, key=lambda each: each[0].candidate is not None)[::-1]:
        frames = [frame for frame in in_view if frame in verdict.frames]
        reach_m = TYPED_ERROR_M if verdict.candidate is None else 2 * cell_m
        if not frames or any(math.dist(place_m, other_m) < reach_m for other_m in counted_m):
            continue
        counted_m.append(place_m)
        near = [s for s in sightings if s.alert and math.dist(place_m, (s.east_m, s.north_m)) < reach_m]
        shown = {frame for sighting in near for frame in sighting.shown_in}
        heights_m = np.array([height_of[frame] for frame in frames])
        band = np.searchsorted(visibility.heights_m, heights_m, side="right")
        for number in np.unique(band):
            heights, hits = heights_m[band == number], np.isin(frames, list(shown))[band == number]
            if hits.mean() >= 0.5:
                seen.append(float(heights[hits].max()))
                visibility = visibility.given_target(heights[:1], [TELLING])
            elif verdict.kind == "test-object":  # a subject may have arrived after the flight
                missed.append(float(heights.min()))
                visibility = visibility.given_target(heights[:1], [-TELLING])
    return Tested(visibility, max(seen, default=None), min(missed, default=None))

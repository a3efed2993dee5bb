"""What a flight's test objects and finds say of the heights from which its detector could see."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from skysift.belief.model import Visibility
from skysift.belief.parameters import PARAMETERS
from skysift.belief.sensor_model import SensorModel
from skysift.search.evidence.looks import Look
from skysift.search.stored.records import Sighting, Verdict

TYPED_ERROR_M = 3.0  # between a handheld GPS and the map


@dataclass(frozen=True)
class KnownTarget:
    """A test object or a find, as one flight saw it."""

    verdict: Verdict
    place_m: NDArray
    frames: list[int]  # those that had its place in view
    vouched: float  # the fraction of detectable targets that are as conspicuous as it is


@dataclass(frozen=True)
class VisibilityEstimate:
    """A flight's visibility after and before its known targets.

    `seen_from_m` is the max AGL from which one alerted, and `missed_from_m` the min from which a test object did
    not.
    """

    visibility: Visibility
    assumed: Visibility  # before any known target
    seen_from_m: float | None
    missed_from_m: float | None


def assumed_visibility(heights_m: NDArray, clarity: float = 1.0) -> Visibility:
    """Return a level just under each band of heights flown, and one for a day on which all of them work.

    The less of a target the pictures keep, by their usual `clarity` from 0 to 1, the likelier a blind day is.
    """
    murk = max(1 - clarity / PARAMETERS.murky_clarity, 0.0)
    blind = PARAMETERS.blind_day + PARAMETERS.blind_in_murk * murk
    low, high = np.quantile(heights_m, [0.02, 0.98])
    count = int(np.clip(math.ceil(math.log(high / low) / math.log(PARAMETERS.height_band)), 1, 3))
    levels = [0.99 * float(heights_m.min()), *np.geomspace(low, high, count + 1)[1:-1]]
    return Visibility((*levels, math.inf), (*[blind / count] * count, 1 - blind), may_rise=False)


def vouched_by(
    verdict: Verdict, place_m: NDArray, looks: Sequence[Look], sensor: SensorModel, cell_m: float
) -> float:
    """Return `KnownTarget.vouched` from the looks that had its place in view."""
    scores, gsd_m = [], []
    for look in looks:
        reach_m = _reach_m(verdict, cell_m) * (1 if look.placement.matched else 2)
        near = np.flatnonzero(np.linalg.norm(look.peak_ground_m[:, :2] - place_m, axis=1) < reach_m)
        if len(near) and look.frame in verdict.frames:
            peak = near[look.peak_score[near].argmax()]
            scores.append(look.peak_score[peak])
            gsd_m.append(look.placement.camera.gsd_m(look.peak_ground_m[peak]))
    return sensor.vouched_by(np.array(scores), np.array(gsd_m)) if scores else 0.0


def tested_visibility(
    prior: Visibility,
    height_of: Mapping[int, float],
    sightings: Sequence[Sighting],
    known: Sequence[KnownTarget],
    cell_m: float,
) -> VisibilityEstimate:
    """Update the assumed visibility from known targets.

    One that was missed tells against all targets. One that was seen tells only for those as conspicuous as itself,
    so the result is a mixture over the targets, from the most conspicuous to the faintest.
    """
    trials: list[
        tuple[float, bool, float]
    ] = []  # the height, whether it was seen, and the fraction it tells of
    counted_m: list[NDArray] = []
    # One object counts once, however often it was marked. A candidate beats a typed place, then the latest.
    for target in sorted(known, key=lambda each: each.verdict.candidate is not None)[::-1]:
        verdict, place_m, reach_m = target.verdict, target.place_m, _reach_m(target.verdict, cell_m)
        frames = [frame for frame in target.frames if frame in verdict.frames]
        if not frames or any(math.dist(place_m, other_m) < reach_m for other_m in counted_m):
            continue
        counted_m.append(place_m)
        near = [s for s in sightings if s.alert and math.dist(place_m, (s.east_m, s.north_m)) < reach_m]
        shown = {frame for sighting in near for frame in sighting.shown_in}
        heights_m = np.array([height_of[frame] for frame in frames])
        band = np.searchsorted(prior.heights_m, heights_m, side="right")
        for number in np.unique(band):
            heights, hits = heights_m[band == number], np.isin(frames, list(shown))[band == number]
            # A typed place may lie near some other thing, but a reviewer has seen what a candidate is.
            if hits.mean() >= 0.5 or (hits.any() and verdict.candidate is not None):
                trials.append((float(heights[hits].max()), True, target.vouched))
            elif verdict.kind == "test-object":  # a subject may have arrived after the flight
                trials.append((float(heights.min()), False, 1.0))
    mixed, log_ratio = np.zeros(len(prior.heights_m)), math.log(PARAMETERS.test_object_ratio)
    for low, high in pairwise(sorted({0.0, 1.0, *(fraction for *_, fraction in trials)})):
        visibility = prior
        for height_m, seen, fraction in trials:
            if fraction >= high:
                visibility = visibility.given_target([height_m], [log_ratio if seen else -log_ratio])
        mixed += (high - low) * np.array(visibility.probabilities)
    return VisibilityEstimate(
        replace(prior, probabilities=tuple(mixed)),
        prior,
        max((height_m for height_m, seen, _ in trials if seen), default=None),
        min((height_m for height_m, seen, _ in trials if not seen), default=None),
    )


def _reach_m(verdict: Verdict, cell_m: float) -> float:
    return TYPED_ERROR_M if verdict.candidate is None else 2 * cell_m

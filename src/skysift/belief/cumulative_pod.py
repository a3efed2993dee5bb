"""The probability of detection over all flights, and what keeps it under 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import ndtr, ndtri, owens_t

from skysift.belief.model import ObservationModel
from skysift.belief.parameters import PARAMETERS
from skysift.belief.sensor_model import assumed_pod

# Adding up flights. A target that one flight missed is mostly missed by the next, and more so in the same light.


@dataclass(frozen=True, eq=False)
class OpenPod:
    """The POD of one or more flights, for each cell, if it is open ground."""

    seeing: NDArray  # the POD if the detector could see, on at least one of them
    visible: NDArray  # the probability that it could; 0 with no looks

    @property
    def total(self) -> NDArray:
        return self.seeing * self.visible

    def joined(self, other: "OpenPod", correlation: NDArray | float, same_light: bool) -> "OpenPod":
        """Return the POD of both: a target's ease in each is a pair of normals with this correlation.

        In the same light they share their hidden visibility. Otherwise each has its own.
        """
        both_see = np.minimum(self.visible, other.visible) if same_light else self.visible * other.visible
        ours, theirs, correlation, _ = np.broadcast_arrays(self.seeing, other.seeing, correlation, both_see)
        both_find, shared = np.zeros(ours.shape), (ours > 0) & (theirs > 0)
        both_find[shared] = _both(ours[shared], theirs[shared], correlation[shared])
        visible = self.visible + other.visible - both_see
        return OpenPod((self.total + other.total - both_see * both_find) / np.maximum(visible, 1e-9), visible)


def conspicuity_correlation(
    model: ObservationModel, familiarity: NDArray | float, same_light: bool
) -> NDArray:
    """Return the correlation between how well one target shows on two flights.

    `familiarity` runs from 0, for a new viewpoint, to 1, for one that was flown before. In the same light, a new
    viewpoint changes only what it would within one flight, and an old one changes nothing.
    """
    low, high = PARAMETERS.new_light_new_view, PARAMETERS.new_light_same_view
    if same_light:
        persistent = model.target.persistent
        low, high = max(low, persistent / (persistent + model.empty.variance + model.empty.noise)), 1.0
    return np.asarray(low + (high - low) * familiarity)


class ViewpointIndex:
    """The (n, 3) east, north and AGL from which earlier flights looked."""

    def __init__(self, viewpoints_m: NDArray, model: ObservationModel) -> None:
        self._lengths_m = np.array(model.empty.length_m)
        self._tree = KDTree(viewpoints_m / self._lengths_m)

    def familiarity(self, viewpoints_m: NDArray) -> NDArray:
        """Return the model's kernel between each of (m, 3) others and the nearest of these."""
        return np.exp(-0.5 * self._tree.query(viewpoints_m / self._lengths_m, distance_upper_bound=4)[0] ** 2)


def in_same_light(spans_s: Sequence[tuple[float, float] | None]) -> list[list[int]]:
    """Group the indices of flights, given each one's first and last time, into runs without a long gap.

    Nothing shows that a flight with no time had a light of its own, so it joins the one before it.
    """
    group_of, end_s, count = dict[int, int](), -math.inf, 0
    for (first_s, last_s), index in sorted((span, index) for index, span in enumerate(spans_s) if span):
        count += first_s - end_s > PARAMETERS.same_light_s
        group_of[index], end_s = count, max(end_s, last_s)
    groups, group = dict[int, list[int]](), group_of[min(group_of)] if group_of else 0
    for index in range(len(spans_s)):
        groups.setdefault(group := group_of.get(index, group), []).append(index)
    return list(groups.values())


def shared_log_ratios(heights_m: NDArray, log_ratios: NDArray) -> NDArray:
    """Return what known targets say for each flight in one light, given what each flight's own say of seeing.

    One that was seen speaks for flights no higher, and one that was missed for flights no lower. It may be the same
    object on every flight, so only the strongest of each kind counts.
    """
    higher = heights_m[:, None] / heights_m
    seen = np.where(higher <= PARAMETERS.height_band, log_ratios, 0).max(axis=1, initial=0)
    return seen + np.where(higher >= 1 / PARAMETERS.height_band, log_ratios, 0).min(axis=1, initial=0)


def _both(first: NDArray, second: NDArray, correlation: NDArray) -> NDArray:
    """Return the probability of two events with these probabilities, under a normal copula, by Owen's formula."""
    a, b = (ndtri(np.clip(each.astype(float), 1e-9, 1 - 1e-9)) for each in (first, second))
    a, b, correlation = (
        np.where(a == 0, 1e-9, a),
        np.where(b == 0, 1e-9, b),
        np.minimum(correlation, 1 - 1e-12),
    )
    apart = np.sqrt(1 - correlation**2)
    tails = owens_t(a, (b - correlation * a) / (a * apart)) + owens_t(b, (a - correlation * b) / (b * apart))
    return np.clip((ndtr(a) + ndtr(b) - (a * b < 0)) / 2 - tails, 0, np.minimum(first, second))


# What keeps a POD under 1: the one occlusion map, and the one division of the loss among its causes.


CAUSES = {
    "not_seen": "ground in no photo",
    "canopy": "tree canopy",
    "scrub": "scrub",
    "water": "water",
    "unknown_cover": "ground of an unknown kind, which may hide things",
    "given_cover": "the cover that you gave",
    "blind_day": "the chance that the detector failed in that light",
    "image_quality": "poor image quality",
    "too_coarse": "too few pixels on the target",
    "wrong_scale": "photos searched with a wrong height",
    "clutter": "clutter and low contrast",
}


def occlusion(
    cover: NDArray, given: NDArray | float, at_surface: bool = False, seen_through: NDArray | float = 0.0
) -> NDArray:
    """Return the fraction of the targets in each cell that cannot be seen from above.

    `cover` is (4, ...) fractions of canopy, scrub, water and unknown ground. What the user has `given` is a second
    estimate of the same thing, so the greater counts. `at_surface` takes no target to be under water.
    `seen_through` is the fraction that an integral image shows in spite of the cover.
    """
    return np.maximum(np.minimum(np.tensordot(_hiding(at_surface), cover, 1), 1 - seen_through), given)


def occluded_ratio(ratio: NDArray, hidden: NDArray) -> NDArray:
    """Return the likelihood ratio of an empty look, given that of open ground. It says nothing of a hidden target."""
    return hidden + (1 - hidden) * ratio


def pod_losses(
    weights: NDArray,
    pod: OpenPod,
    cover: NDArray,
    hidden: NDArray,
    detail: NDArray,
    quality: NDArray,
    wrong_scale: NDArray,
) -> dict[str, float]:
    """Return what each of `CAUSES` takes from the weighted POD of (n,) cells. They and the POD add up to 1.

    Weights that add up to under 1 leave the rest off the map. `detail` and `quality` are the fractions of its score
    that a target keeps for the GSD and for the picture. They divide what the detector misses in the open, in the
    proportions that they would cost the assumed detector; what they do not explain is clutter.
    """
    seen = weights * (pod.visible > 0)
    by_class = _hiding()[:, None] * cover
    by_class *= np.minimum(hidden / np.maximum(by_class.sum(axis=0), 1e-9), 1)  # some was seen through
    is_given = hidden > by_class.sum(axis=0) + 1e-3
    in_open = seen * (1 - hidden)
    missed = in_open * (1 - pod.seeing)
    best, coarse, spoilt = assumed_pod(1.0), assumed_pod(detail), assumed_pod(detail * quality)
    explained = ~wrong_scale * seen * (1 - hidden) * np.minimum((1 - pod.seeing) / (1 - spoilt), 1)
    losses = [
        1 - seen.sum(),
        *(by_class @ (seen * ~is_given)),
        hidden @ (seen * is_given),
        in_open @ (pod.seeing - pod.total),
        explained @ (coarse - spoilt),
        explained @ (best - coarse),
        missed @ wrong_scale,
        missed @ ~wrong_scale - explained @ (best - spoilt),
    ]
    return {cause: max(float(loss), 0.0) for cause, loss in zip(CAUSES, losses, strict=True)}


def _hiding(at_surface: bool = False) -> NDArray:
    p = PARAMETERS
    return np.array(
        [p.under_canopy, p.under_scrub, p.under_water * (not at_surface), p.under_unknown], np.float32
    )

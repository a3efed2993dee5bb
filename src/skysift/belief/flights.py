"""Adding up flights, and weighing the objects that they found against the clutter among them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

SAME_TARGET = 0.8  # the correlation between how well one target shows on two flights


def combined_pod(pods: Sequence[NDArray], visible: Sequence[NDArray]) -> NDArray:
    """Return the chance that at least one flight would have raised an alert.

    Each flight has a POD given that its detector could see, and a chance that it could. Blind days are
    independent, but a target that is hard to see on one flight is mostly hard to see on the next.
    """
    pod = np.max([p * v for p, v in zip(pods, visible, strict=True)], axis=0)
    shared = np.sum([p > 0 for p in pods], axis=0) > 1
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    scores = [ndtri(np.clip(p[shared], 1e-9, 1 - 1e-9)) for p in pods]
    missed = np.zeros(shared.sum())
    for ease, weight in zip(nodes, weights / weights.sum(), strict=True):
        passes = (ndtr((score + SAME_TARGET**0.5 * ease) / (1 - SAME_TARGET) ** 0.5) for score in scores)
        missed += weight * np.prod([1 - v[shared] * p for v, p in zip(visible, passes, strict=True)], axis=0)
    pod[shared] = np.maximum(pod[shared], 1 - missed)
    return pod


def against_clutter(log_ratios: NDArray, cells_seen: float, room: float, targets: float) -> NDArray:
    """Return the objects' log ratios, lowered to allow for the rocks, cars and litter that look like targets.

    Over ground without targets a true ratio averages 1, so the objects' ratios must add up to `room`, which is
    what the empty cells fall short of that. The best `targets` objects are left out of the sum, as they may
    be real. Where many things stand out, none of them can then be likely.
    """

    def lowered(log_share: float) -> NDArray:
        excess = np.logaddexp(0, log_ratios + log_share)
        # An object far odder than the clutter gains a little more, so that the order of the objects holds.
        return log_ratios - excess + np.log1p(excess / 2)

    counted = np.clip(np.argsort(np.argsort(-log_ratios)) + 1 - targets, 0, 1)
    # A clean flight does not prove that clutter never occurs.
    low, high = -np.log(2 * max(cells_seen, 1.0)), 5.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if counted @ np.exp(lowered(middle)) > room else (low, middle)
    return lowered(high)

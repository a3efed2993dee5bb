"""From likelihood ratios to probabilities: for cells that are independent, or that share one subject."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, log_expit, logit

from skysift.belief.checks import numbers
from skysift.errors import InputError


class IndependentCells:
    """Any number of targets: each cell holds one or not, whatever the others hold."""

    def __init__(self, prior: NDArray) -> None:
        if np.any((prior < 0) | (prior > 1)):
            raise InputError(f"prior must lie from 0 to 1; got {prior.min():g} to {prior.max():g}.")
        self._log_odds = logit(prior)

    def log_odds(self, log_ratio: NDArray) -> NDArray:
        return self._log_odds + log_ratio

    def rest_of_world(self, log_ratio: NDArray) -> None:
        return None

    def evidence(self, log_ratios: NDArray, earlier: NDArray) -> tuple[NDArray, NDArray]:
        """Return the log likelihood of each row of (hypotheses, cells) ratios, and of all cells but each one."""
        log_odds = self.log_odds(earlier)
        each = np.logaddexp(log_expit(-log_odds), log_expit(log_odds) + log_ratios)
        total = each.sum(axis=1)
        return total, total[:, None] - each


class OneSubject:
    """One target, which is in one of the cells or in the rest of the world."""

    def __init__(self, prior: NDArray, rest_of_world: float) -> None:
        if not 0 <= rest_of_world < 1:
            raise InputError(f"rest_of_world must be at least 0 and below 1; got {rest_of_world}.")
        if np.any(prior < 0) or not prior.sum() > 0:
            raise InputError("With one subject, prior must have no negative value and some mass.")
        with np.errstate(divide="ignore"):
            self._log_prior = np.log(np.append(prior / prior.sum() * (1 - rest_of_world), rest_of_world))

    def log_odds(self, log_ratio: NDArray) -> NDArray:
        mass = self._mass(log_ratio)
        top = mass.argmax()
        relative = np.exp(mass - mass[top])
        with np.errstate(divide="ignore"):
            others = mass[top] + np.log(relative.sum() - relative)
        # The subtraction loses the others once the top cell is near certain.
        others[top] = log_sum(np.delete(mass, top))
        return (mass - others)[:-1]

    def rest_of_world(self, log_ratio: NDArray) -> float:
        mass = self._mass(log_ratio)
        return float(expit(mass[-1] - log_sum(mass[:-1])))

    def evidence(self, log_ratios: NDArray, earlier: NDArray) -> tuple[NDArray, NDArray]:
        """As for independent cells. If the subject is in one cell, the others are empty and say nothing."""
        total = np.array([log_sum(self._mass(earlier + log_ratio)) for log_ratio in log_ratios])
        return total, np.zeros((len(total), 1))

    def _mass(self, log_ratio: NDArray) -> NDArray:
        return self._log_prior + np.append(log_ratio, 0.0)


Occupancy = IndependentCells | OneSubject


def occupancy_of(prior: ArrayLike, rest_of_world: float | None) -> Occupancy:
    prior = numbers(prior, "prior", (None,))
    return IndependentCells(prior) if rest_of_world is None else OneSubject(prior, rest_of_world)


def log_sum(logs: NDArray) -> NDArray:
    """Return `log(sum(exp(logs)))` over the first axis, several times faster than SciPy's general form."""
    top = np.maximum(logs.max(axis=0), -1e300)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(logs - top).sum(axis=0))

"""The ground that a search is about."""

from numpy.typing import NDArray

LEAST_SHARE = 0.01  # of the mean prior: beside the area there is next to nothing
# A cell so likely, and so many times the mean, is a find from an earlier flight.
SPIKE, SPIKE_LIFT = 0.025, 100.0


def usual_prior(prior: NDArray) -> float:
    """Return the mean prior of the area's ordinary cells."""
    ordinary = prior[prior <= max(SPIKE, SPIKE_LIFT * prior.mean())]
    wanted = ordinary[ordinary > LEAST_SHARE * ordinary.mean()]
    return float(wanted.mean() if len(wanted) else prior.mean())


def to_search(prior: NDArray) -> NDArray:
    """Return a mask of the cells that are worth a flight."""
    return prior > LEAST_SHARE * usual_prior(prior)

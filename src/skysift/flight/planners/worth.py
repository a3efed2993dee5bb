"""What more looks at a cell are worth, in confirmations. Raw information would undervalue confirming a hit.

A cell's *need* is the evidence, in log-odds, that it lacks to be confirmed. Looks that add a separation d² give a
target N(d²/2, d²) of it. A target that is left with a small need is worth most of a confirmation: one visit ends it.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.special import expit, ndtr

HALF_WORTH_NEED, WORTH_SPREAD = 3.0, 1.3  # a hit that needs this much is worth half a confirmation
NEEDS, DISTANCES = 48, 48  # the table's rows and columns
NEED_STEP, DISTANCE_STEP = 0.5, 0.25
RETURNING = 0.6  # ground that has been seen with the precision of one pass gives 1 / (1 + this) of another

# The kernels allocate nothing, so they do without reference counts, which would take most of their time.
entry = njit(cache=True, nogil=True, error_model="numpy", fastmath=True, _nrt=False)
kernel = njit(error_model="numpy", fastmath=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def gain_table(half_worth_need: float) -> NDArray:
    """Return, by need and added distance d, the share of a target's missing worth that it can expect to gain."""
    need, distance = np.arange(NEEDS)[:, None] * NEED_STEP, np.arange(DISTANCES) * DISTANCE_STEP
    edges = np.linspace(-4, 4, 82)
    left = (need - distance**2 / 2)[..., None] - distance[:, None] * (edges[1:] + edges[:-1]) / 2

    def worth(need: NDArray) -> NDArray:
        return np.where(need < 0, 1.0, expit((half_worth_need - need) / WORTH_SPREAD))

    after = worth(left) @ (np.diff(ndtr(edges)) / (ndtr(4) - ndtr(-4)))
    return np.maximum.accumulate(((after - worth(need)) / (1 - worth(need))).clip(0), axis=1)


@kernel
def gain_of(table: NDArray, need: float, added: float) -> float:
    """Read the table for an added separation d²."""
    row = min(max(need / NEED_STEP, 0.0), NEEDS - 1.001)
    column = min(math.sqrt(max(added, 0.0)) / DISTANCE_STEP, DISTANCES - 1.001)
    i, j = int(row), int(column)
    near = table[i, j] + (column - j) * (table[i, j + 1] - table[i, j])
    far = table[i + 1, j] + (column - j) * (table[i + 1, j + 1] - table[i + 1, j])
    return near + (row - i) * (far - near)


@kernel
def separation(weight: float, first: float, second: float, persistent: float) -> float:
    """Return d² from the sums of the looks' precisions times the shift's powers 0, 1 and 2 (Sherman-Morrison)."""
    return second - persistent * first * first / (1.0 + persistent * weight)


@kernel
def added_by_pass(
    weight: float, first: float, second: float, persistent: float, precision: float, shift: float
) -> float:
    """Return the d² that one more pass adds, given its precision over unseen ground."""
    new = precision * precision / (precision + RETURNING * weight)
    after = separation(weight + new, first + new * shift, second + new * shift * shift, persistent)
    return after - separation(weight, first, second, persistent)

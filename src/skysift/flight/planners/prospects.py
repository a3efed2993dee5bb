"""What is left to gain on a chart: a coarse raster of ground, and a few leads that are followed one by one."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from skysift.flight.chart import CONFIRMED, Chart
from skysift.flight.planners.passes import Passes
from skysift.flight.planners.planner import Limits
from skysift.flight.planners.worth import (
    HALF_WORTH_NEED,
    added_by_pass,
    entry,
    gain_of,
    gain_table,
    separation,
)

BLOCKS_A_SWATH = 3.5
LEAD_CHANCE, LEAD_LIFT = 0.02, 10.0  # a lead is this likely, and this many times as likely as the mean prior
MOST_LEADS, PAST_VIEWS = 10, 12
# However small the prior, a cell whose own looks give this log ratio is found: an operator is looking at it by then.
PLAIN_PROOF, ROBUST_PROOF = 12.0, 7.0
ALERT_NEED, ALERT_S = 3.0, 20.0  # a close look at an alert is worth this much sweeping of the best ground
SPENT = 0.15  # a lead is left alone when the best pass would add less than this share to its separation
LEAD_HALF_WORTH_NEED = 1.0
EAST, NORTH, CHANCE, NEED, WEIGHT, FIRST, SECOND = range(
    7
)  # a lead's columns; the last three as in `separation`
_CONFIRMED = float(logit(CONFIRMED))


class Prospects(NamedTuple):
    gain: NDArray  # (modes, levels, rows, columns) expected confirmations from one pass; south row first
    west_m: float
    south_m: float
    block_m: float
    leads: NDArray  # (leads, 7)
    lead_seeing: NDArray  # (leads, modes, levels) the chance not to be blind, if the lead is a target
    lead_views_m: NDArray  # (leads, PAST_VIEWS, 3) the latest places from which each may have been seen
    lead_table: NDArray


class Prospector:
    """Reads one chart for as long as its sensing stays the same."""

    def __init__(self, chart: Chart, limits: Limits) -> None:
        self.chart, self.sensing, self.passes = chart, chart.sensing, Passes.of(chart.sensing, limits)
        grid, model = chart.grid, chart.sensing.model
        swath_m = 2 * self.sensing.half_view[0] * math.sqrt(limits.lowest_m * limits.highest_m)
        self._side = max(round(swath_m / BLOCKS_A_SWATH / grid.cell_m), 1)
        self._shape = -(-grid.rows // self._side), -(-grid.columns // self._side)
        self._tables = gain_table(HALF_WORTH_NEED), gain_table(LEAD_HALF_WORTH_NEED)
        proof = ROBUST_PROOF if model.robust else PLAIN_PROOF
        self._goal = np.minimum(logit(chart.prior).clip(-700, 700) + proof, _CONFIRMED)
        self._views_m = np.empty((0, 3))  # each look's east, north and height
        # The mean prior of the ground that counts: that beside the area is next to nothing.
        counts = chart.prior > 0.01 * chart.prior.mean()
        mean = float(chart.prior[counts].mean()) if counts.any() else 0.0
        self._lead_log_odds = logit(min(max(LEAD_CHANCE, LEAD_LIFT * mean), 0.5))
        self._sweep_m2_s = swath_m * limits.speed_m_s
        self.fresh_rate = mean / grid.cell_m**2 * self._sweep_m2_s  # of targets flown over, a second

    def prospects(self) -> Prospects:
        chart, passes, grid = self.chart, self.passes, self.chart.grid
        alerts = chart.alerts() if self.sensing.model.robust else np.empty(0, np.int64)
        cells = np.union1d(np.flatnonzero(chart.log_odds > self._lead_log_odds), alerts)
        confirmed = np.fromiter(chart.confirmed, np.int64)
        apart = np.zeros(grid.size, bool)
        apart[cells] = apart[confirmed] = True
        cells = cells[~np.isin(cells, confirmed) & (chart.log_odds[cells] < _CONFIRMED)]

        gain, persistent = np.zeros((*passes.shift.shape, *self._shape)), self.sensing.model.empty.persistent
        sums, seeing = np.zeros((4, len(cells))), np.zeros((len(cells), *passes.shift.shape))
        for case in chart.belief.suppositions(range(len(self.sensing.modes))):
            sees, precision, shift = (
                passes.seeing(case.visibilities),
                case.levels.precision,
                case.levels.shift,
            )
            blocks = np.zeros((*self._shape, 4))
            _pool(case.log_odds, self._goal, precision, shift, apart, grid.columns, self._side, blocks)
            chances = case.chance * sees * passes.share
            _add_gains(blocks, chances, passes.precision, passes.shift, persistent, self._tables[0], gain)
            chance = case.chance * expit(case.log_odds[cells]) + 1e-300
            weight, at = chance * precision[cells], shift[cells]
            sums += chance, weight, weight * at, weight * at**2
            seeing += chance[:, None, None] * sees

        block_m = self._side * grid.cell_m
        need = self._goal[cells] - chart.log_odds[cells]
        leads = np.column_stack([grid.centres_m(cells), sums[0], need, *(sums[1:] / sums[0])])
        seeing /= sums[0][:, None, None]
        if len(alerts):
            least, alerted = ALERT_S * self._sweep_m2_s * gain.max() / block_m**2, np.isin(cells, alerts)
            leads[alerted, CHANCE] = leads[alerted, CHANCE].clip(least)
            leads[alerted & (need < 0), NEED] = ALERT_NEED
        kept = np.flatnonzero(self._unspent(leads, seeing))
        return Prospects(
            gain, *grid.bounds_m[:2], block_m, leads[kept], seeing[kept], np.empty(0), self._tables[1]
        )

    def best_lane(self, height_m: float | None = None) -> tuple[int, float]:
        """Return the mode, and unless it is given the height, at which a metre of lane gains most."""
        heights_m = self.passes.heights_m
        lanes = self.prospects().gain.sum(axis=(2, 3)) * heights_m
        level = lanes.max(axis=0).argmax() if height_m is None else np.abs(heights_m - height_m).argmin()
        return int(lanes[:, level].argmax()), height_m or float(heights_m[level])

    def near(self, prospects: Prospects, place_m: NDArray, reach_m: float) -> Prospects:
        """Keep the leads that matter most to a drone here, and add the places from which they were seen."""
        looks, leads = self.chart.looks[len(self._views_m) :], prospects.leads
        self._views_m = np.vstack([self._views_m, *([*look.position_m[:2], look.height_m] for look in looks)])
        away_m = np.hypot(leads[:, EAST] - place_m[0], leads[:, NORTH] - place_m[1])
        kept = np.argsort(-leads[:, CHANCE] / (away_m + reach_m / 8), kind="stable")[:MOST_LEADS]
        views_m, past_m = np.full((len(kept), PAST_VIEWS, 3), 1e9), self._views_m
        for row, (east_m, north_m) in enumerate(leads[kept, :2]):
            away_m = np.hypot(past_m[:, 0] - east_m, past_m[:, 1] - north_m)
            latest_m = past_m[away_m < max(self.sensing.half_view) * past_m[:, 2]][-PAST_VIEWS:]
            views_m[row, : len(latest_m)] = latest_m
        return prospects._replace(
            leads=leads[kept], lead_seeing=prospects.lead_seeing[kept], lead_views_m=views_m
        )

    def _unspent(self, leads: NDArray, seeing: NDArray) -> NDArray:
        """A rock alerts for ever. It has had its close look once no pass can add much to what is known of it."""
        unspent, passes = np.zeros(len(leads), bool), self.passes
        _mark_unspent(
            leads, seeing, passes.precision, passes.shift, self.sensing.model.empty.persistent, unspent
        )
        return unspent


@entry
def _pool(
    log_odds: NDArray,
    goal: NDArray,
    precision: NDArray,
    shift: NDArray,
    apart: NDArray,
    columns: int,
    side: int,
    blocks: NDArray,
) -> None:
    """Sum each block's chances, and weighed by them, its needs, precisions, and precisions times shifts."""
    rows = len(log_odds) // columns
    for row in range(rows):
        i, j, filled = (rows - 1 - row) // side, 0, 0
        for cell in range(row * columns, (row + 1) * columns):
            if not apart[cell]:
                odds = min(max(log_odds[cell], -60.0), 20.0)
                chance = 1.0 / (1.0 + math.exp(-odds))
                blocks[i, j, 0] += chance
                blocks[i, j, 1] += chance * max(goal[cell] - odds, 0.0)
                blocks[i, j, 2] += chance * precision[cell]
                blocks[i, j, 3] += chance * precision[cell] * shift[cell]
            filled += 1
            if filled == side:
                j, filled = j + 1, 0


@entry
def _add_gains(
    blocks: NDArray,
    chances: NDArray,
    precision: NDArray,
    shift: NDArray,
    persistent: float,
    table: NDArray,
    gain: NDArray,
) -> None:
    for i in range(blocks.shape[0]):
        for j in range(blocks.shape[1]):
            mass = blocks[i, j, 0]
            if mass < 1e-20:
                continue
            need, weight, first = blocks[i, j, 1] / mass, blocks[i, j, 2] / mass, blocks[i, j, 3] / mass
            second = first * first / max(weight, 1e-12)
            for mode in range(shift.shape[0]):
                for level in range(shift.shape[1]):
                    if chances[mode, level] > 0:
                        added = added_by_pass(
                            weight, first, second, persistent, precision[mode, level], shift[mode, level]
                        )
                        gain[mode, level, i, j] += chances[mode, level] * mass * gain_of(table, need, added)


@entry
def _mark_unspent(
    leads: NDArray, seeing: NDArray, precision: NDArray, shift: NDArray, persistent: float, unspent: NDArray
) -> None:
    for lead in range(len(leads)):
        weight, first, second = leads[lead, WEIGHT], leads[lead, FIRST], leads[lead, SECOND]
        least = SPENT * separation(weight, first, second, persistent)
        for mode in range(shift.shape[0]):
            for level in range(shift.shape[1]):
                added = added_by_pass(
                    weight, first, second, persistent, precision[mode, level], shift[mode, level]
                )
                if seeing[lead, mode, level] * added > least:
                    unspent[lead] = True

"""A flight's own observation model: empty ground from its looks, and the target from planted figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from skysift.belief import Curve, ObservationModel, Robust, ScoreProcess, alert_level
from skysift.belief.fit import fit_process
from skysift.belief.levels import Levels
from skysift.geo.grid import Grid
from skysift.geo.terrain import Terrain
from skysift.search.evidence.looks import Look

ROBUST = Robust(tail_dof=10.0, fleeting=0.5, merge_m=1.0)
ALERT_RATIO = 30.0
UPPER = 0.9  # the quantile that sets the spread of empty ground
LEAST_SPREAD = 0.03  # of a target's excess: on blank ground, a speck of noise must not be a marvel
UNTRIED = 1.2, 2.5  # times the coarsest resolution tried: where a target starts to fade, and where it is gone
PATCH_SIZES = 8.0  # in target lengths: how far one planted figure speaks for the ground around it


def columns(looks: Sequence[Look]) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray]:
    """Return the looks as `fit_process` takes them."""
    return (
        np.array([look.placement.camera.position_m for look in looks]),
        np.repeat(np.arange(len(looks), dtype=np.int32), [len(look.cells) for look in looks]),
        np.concatenate([look.cells for look in looks]),
        np.concatenate([look.scores for look in looks]),
        np.concatenate([look.resolution_m for look in looks]),
    )


def fit_empty(looks: Sequence[Look]) -> ScoreProcess:
    """Fit empty ground. Nearly all ground is empty, so no labels are needed."""
    positions, frame, cell, scores, resolution = columns(looks)
    low, high = np.quantile(resolution, [0.05, 0.95])
    if high < 1.5 * low:  # over so small a range, a trend would be the ground's and not the detector's
        resolution = np.full_like(resolution, low)
    process = fit_process(positions, frame, cell, scores, resolution, robust=True, most_cells=1500)
    # Scores are skewed, and only their upper side can be mistaken for a target.
    step = len(scores) // 200_000 + 1
    middle, upper = np.quantile(scores[::step] - process.mean_at(resolution[::step]), [0.5, UPPER])
    planted = np.concatenate([look.planted_score for look in looks])
    excess = float(np.quantile(planted, UPPER) - np.median(scores[::step])) if len(planted) else 0.0
    gain = max((upper - middle) / ndtri(UPPER), LEAST_SPREAD * excess, 0.01) ** 2 / process.total_variance
    return replace(
        process,
        mean=_raised(process.mean, float(middle)),
        variance=process.variance * gain,
        noise=process.noise * gain,
        persistent=process.persistent * gain,
    )


def _raised(mean: float | Curve, by: float) -> float | Curve:
    return Curve(mean.x, tuple(y + by for y in mean.y)) if isinstance(mean, Curve) else mean + by


@dataclass(frozen=True, eq=False)
class Planted:
    """The figures that were planted on open ground; on a treetop, a figure is easier to see than a person."""

    ground_m: NDArray
    resolution_m: NDArray
    score: NDArray

    @classmethod
    def of(cls, looks: Sequence[Look]) -> "Planted":
        ground = np.concatenate([look.planted_ground_m for look in looks])
        resolution = np.concatenate([k.placement.camera.resolution_m(k.planted_ground_m) for k in looks])
        score = np.concatenate([look.planted_score for look in looks])
        kept = np.concatenate([look.planted_canopy for look in looks]) < 0.5
        kept |= kept.sum() < 30
        return cls(ground[kept], resolution[kept], score[kept])

    def fit(self, empty: ScoreProcess) -> ScoreProcess:
        """Return the target class. Where the figures are few, its mean is a standard error lower."""
        if len(self.score) < 3:
            return empty
        excess, scale = self.score - empty.mean_at(self.resolution_m), np.log(self.resolution_m)
        order = np.argsort(scale)
        bands = np.array_split(order, int(np.clip(min(np.ptp(scale) / 0.25, len(order) / 60), 1, 8)))
        knots = np.exp([scale[band].mean() for band in bands]) * (1 + 1e-6 * np.arange(len(bands)))
        means = [excess[band].mean() - excess.std() / len(band) ** 0.5 for band in bands]
        # Nothing vouches for a view much coarser than any in which a figure was planted.
        knots = np.append(knots, np.exp(scale.max()) * np.array(UNTRIED))
        means += [means[-1], 0.0]
        mean = Curve(tuple(knots), tuple(np.maximum(means, 0) + empty.mean_at(knots)))
        spread = float(np.var(self.score - mean(self.resolution_m))) - empty.variance - empty.noise
        return replace(empty, mean=mean, persistent=max(spread, empty.persistent))

    def pod(self, levels: Levels, model: ObservationModel, grid: Grid, size_m: float) -> NDArray:
        """Return the share of these figures that would have raised an alert with each cell's views.

        Their own spread is used, not a normal one, and each cell is judged most by the figures near it.
        """
        seen, pod = np.flatnonzero(levels.precision > 0), np.zeros(grid.size)
        if len(self.score) < 3:
            return pod
        precision, shift = levels.precision[seen], levels.shift[seen]
        residual = self.score - model.target.mean_at(self.resolution_m)
        residual -= residual.mean()
        local = self._local(residual, grid, size_m)
        residual -= local.height_at(self.ground_m)
        narrowing = np.sqrt(
            (model.target.persistent + 1 / precision)
            / (model.target.persistent + model.empty.variance + model.empty.noise)
        )
        needed = alert_level(precision, shift, model, np.log(ALERT_RATIO)) - shift
        needed -= local.height_at(grid.centres_m(seen))
        passing = len(residual) - np.searchsorted(np.sort(residual), needed / narrowing)
        pod[seen] = passing / (len(residual) + 1)
        return pod

    def _local(self, residual: NDArray, grid: Grid, size_m: float) -> Terrain:
        """Return how much better than usual figures do about each place, shrunk where they are few."""
        coarse = Grid.covering(grid.bounds_m, PATCH_SIZES * size_m / 2)
        cells = coarse.cells_at(self.ground_m)
        total, count = (
            cv2.GaussianBlur(np.bincount(cells + 1, w, coarse.size + 1)[1:].reshape(coarse.shape), (0, 0), 2)
            for w in (residual, np.ones(len(cells)))
        )
        return Terrain(coarse, total / (count + 8 / (8 * np.pi)))

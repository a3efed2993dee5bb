"""Section 5.2: each model takes a recorded flight's looks at each cell in the order of their information.

No cell is judged by a model that was fitted to it: the ground and the targets are dealt into folds.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skysift.belief import Belief, ObservationModel, ScoreProcess, Views
from skysift.belief.fit import FEWEST_CELLS, fit_process
from skysift.belief.ratios import gaussian_log_ratio
from skysift.errors import InputError
from skysift.papers.teacy.flights import Dataset
from skysift.papers.teacy.simulation import MODELS, paired_ratio
from skysift.progress import Progress
from skysift.search.evidence.fitting import columns
from skysift.search.known import BESIDE, EMPTY, Labelled

MOST_LOOKS = 12
PATCH_M = 4.0  # neighbouring cells are not independent, so folds and intervals go by patches of ground

# Under this model a score is its own log ratio, so a belief adds up the ratios that it is given.
_UNIT = ScoreProcess(-0.5, 0.0, (1.0, 1.0, 1.0), 1.0)
_ADDING = ObservationModel(_UNIT, replace(_UNIT, mean=0.5))


@dataclass(frozen=True, eq=False)
class Recorded:
    """Looks as (cells, slots) tables. A cell with fewer looks has the frame -1 in its last slots."""

    positions_m: NDArray  # (frames, 3)
    frame: NDArray
    scores: NDArray
    occupied: NDArray  # (cells,)
    patch: NDArray  # (cells,)

    @classmethod
    def of(cls, labelled: Labelled) -> "Recorded":
        positions_m, frame, cell, scores, _ = columns(labelled.of(labelled.label != BESIDE))
        order = np.lexsort((np.random.default_rng(0).random(len(cell)), cell))
        cells, first, row = np.unique(cell[order], return_index=True, return_inverse=True)
        slot = np.arange(len(order)) - first[row]
        frames, table = np.full((len(cells), slot.max() + 1), -1), np.zeros((len(cells), slot.max() + 1))
        frames[row, slot], table[row, slot] = frame[order], scores[order]
        patch = np.unique(labelled.centres_m[cells] // PATCH_M, axis=0, return_inverse=True)[1]
        return cls(positions_m, frames, table, labelled.label[cells] != EMPTY, patch)

    def where(self, keep: NDArray) -> "Recorded":
        return Recorded(
            self.positions_m, self.frame[keep], self.scores[keep], self.occupied[keep], self.patch[keep]
        )

    def fit(self) -> ScoreProcess:
        """As in the paper, the mean does not depend on the height."""
        cell, slot = np.nonzero(self.frame >= 0)
        looks = self.frame[cell, slot], cell, self.scores[cell, slot], np.ones(len(cell))
        return fit_process(self.positions_m, *looks, most_cells=1500)


@dataclass(frozen=True, eq=False)
class Selection:
    name: str
    about: str
    recorded: Recorded
    prior: NDArray  # (cells,)
    probability: dict[str, NDArray]  # by model, (cells, looks) after each look

    @property
    def cases(self) -> dict[str, NDArray]:
        """A cell is hard if any of the three models ever took the wrong class for the likelier."""
        truth = self.recorded.occupied[:, None]
        hard = np.any([(self.probability[model] > 0.5) != truth for model in MODELS], axis=(0, 2))
        return {"hard": hard, "easy": ~hard}

    def squares(self, model: str, case: str) -> NDArray:
        """Return (patches, looks) sums of squared error over a case's cells; "prior" is the prior alone."""
        chance = self.prior[:, None] if model == "prior" else self.probability[model]
        return self._by_patch((chance - self.recorded.occupied[:, None]) ** 2, case)

    def errors(self, model: str, case: str) -> tuple[NDArray, NDArray]:
        """Return the MSDE after each look, and half its 95% interval."""
        return paired_ratio(self.squares(model, case), self._by_patch(np.ones((len(self.prior), 1)), case))

    def to_json(self) -> dict[str, Any]:
        summary = {
            "about": self.about,
            "cells": len(self.prior),
            "targets": int(self.recorded.occupied.sum()),
        }
        return summary | {case: self._case(case) if self.judged(case) else None for case in self.cases}

    def judged(self, case: str) -> bool:
        """An interval needs two patches."""
        return len(np.unique(self.recorded.patch[self.cases[case]])) > 1

    def _case(self, case: str) -> dict[str, Any]:
        errors, ours = {m: self.errors(m, case) for m in self.probability}, self.squares("correlated", case)
        reduction = {}
        for rival in ("prior", *MODELS[1:]):
            ratio, half = paired_ratio(ours, np.maximum(self.squares(rival, case), 1e-30))
            reduction[rival] = {
                "mean": float(1 - ratio[-1]),
                "ci95": float(half[-1]),
                "most": 1 - ratio.min(),
            }
        return {
            "cells": int(self.cases[case].sum()),
            "targets": int(self.recorded.occupied[self.cases[case]].sum()),
            "prior_msde": float(self.errors("prior", case)[0][0]),
            "msde": {model: mean.tolist() for model, (mean, _) in errors.items()},
            "ci95": {model: half.tolist() for model, (_, half) in errors.items()},
            "reduction": reduction,
        }

    def _by_patch(self, values: NDArray, case: str) -> NDArray:
        patches, patch = np.unique(self.recorded.patch[self.cases[case]], return_inverse=True)
        sums = np.zeros((len(patches), values.shape[1]))
        np.add.at(sums, patch, values[self.cases[case]])
        return sums


def select(dataset: Dataset, progress: Progress) -> Selection:
    """The prior is the share of cells that hold a target, among those that the models were fitted to."""
    recorded = Recorded.of(dataset.labelled)
    fold, steps = _folds(recorded), min(recorded.frame.shape[1], MOST_LOOKS)
    prior = np.zeros(len(fold))
    probability: dict[str, NDArray] = {model: np.zeros((len(fold), steps)) for model in MODELS}
    for number in range(fold.max() + 1):
        own = fold == number
        training, judged = recorded.where(~own), recorded.where(own)
        prior[own] = training.occupied.mean()
        ground, targets = training.where(~training.occupied), training.where(training.occupied)
        model = ObservationModel(ground.fit(), targets.fit())
        classes = replace(judged, scores=_class_log_ratios(judged.scores, ground, targets, model))
        runs = {
            "correlated": (Belief(prior[own], model), judged),
            "independent": (Belief(prior[own], model, fusion="independent"), judged),
            "class-only": (Belief(prior[own], _ADDING, fusion="independent"), classes),
        }
        for name, (belief, looks) in runs.items():
            probability[name][own] = take_in_order(belief, looks, steps, choose=name == "correlated")
        progress(f"Choosing looks ({dataset.name})", number + 1, fold.max() + 1)
    return Selection(dataset.name, dataset.about, recorded, prior, probability)


def take_in_order(belief: Belief, looks: Recorded, steps: int, *, choose: bool = True) -> NDArray:
    """Return (cells, steps) probabilities as each cell takes its most informative look of those left.

    To a model that takes looks to be independent all are worth the same, so it need not `choose`.
    """
    left, after = looks.frame >= 0, []
    for _ in range(steps):
        nats = np.where(left, 0.0, -np.inf)
        for slot in range(left.shape[1] if choose else 0):
            if len(cells := np.flatnonzero(left[:, slot] & (left.sum(axis=1) > 1))):
                heights_m, frame = looks.positions_m[:, 2], looks.frame[cells, slot]
                views = Views(looks.positions_m, heights_m, frame, cells, heights_m[frame])
                nats[cells, slot] = belief.information_by_cell(views)[cells]
        cells = np.flatnonzero(left.any(axis=1))
        slots = nats[cells].argmax(axis=1)
        left[cells, slots], frame = False, looks.frame[cells, slots]
        for number in np.unique(frame):
            own = frame == number
            belief.observe(looks.positions_m[number], cells[own], looks.scores[cells[own], slots[own]])
        after.append(belief.probability)
    return np.transpose(after)


def _folds(recorded: Recorded) -> NDArray:
    """Deal into as few folds as leave enough targets to fit a model to."""
    if (targets := int(recorded.occupied.sum())) <= FEWEST_CELLS:
        raise InputError(
            f"Section 5.2 needs over {FEWEST_CELLS} targets in view, and the flight has {targets}."
        )
    count = max(math.ceil(targets / (targets - FEWEST_CELLS)), 3)
    fold = np.random.default_rng(0).permutation(recorded.patch.max() + 1)[recorded.patch] % count
    fold[recorded.occupied] = np.arange(targets) % count
    return fold


def _class_log_ratios(
    scores: NDArray, ground: Recorded, targets: Recorded, model: ObservationModel
) -> NDArray:
    """Keep only each look's likelier class, weighed by a confusion matrix counted on the training cells."""

    def called(scores: NDArray) -> NDArray:
        return gaussian_log_ratio(scores - model.empty.mean_at(1.0), model.shift_at(1.0), model) > 0

    calls = (called(each.scores[each.frame >= 0]) for each in (ground, targets))
    false_alarm, hit = ((own.sum() + 1) / (len(own) + 2) for own in calls)
    return np.where(called(scores), math.log(hit / false_alarm), math.log((1 - hit) / (1 - false_alarm)))

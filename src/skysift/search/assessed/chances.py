"""From the prior and the likelihood ratios to the chance of each cell and each lead."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from skysift.search.assessed.regions import Layout


@dataclass(frozen=True, eq=False)
class Weights:
    """Logs of prior times ratio. Each is that of one spot: a cell as it was fused, of which a map's may hold many."""

    ground: NDArray  # (cells,)
    plain: NDArray  # (cells,): how many of its spots hold no lead
    spots: NDArray  # of those that do; a spot weighs at least as much as its leads
    spot_cells: NDArray
    leads: NDArray
    lead_spots: NDArray
    found: NDArray  # which leads a verdict has confirmed

    @classmethod
    def of(
        cls,
        layout: Layout,
        mass: NDArray,
        ratio: NDArray,
        places_m: NDArray,
        log_ratios: NDArray,
        verdicts: NDArray,
    ) -> "Weights":
        """The leads' places must lie on the maps."""
        cells, each = layout.cells_at(places_m), layout.merged**2
        within = np.floor(places_m / layout.cell_m * layout.merged).astype(int) % layout.merged
        keys, lead_spots = np.unique(cells * each + within @ (1, layout.merged), return_inverse=True)
        open_ = verdicts == ""
        with np.errstate(divide="ignore"):
            ground = np.log(mass * ratio / each)
            leads = np.where(open_, np.log(mass[cells] / each) + log_ratios, -np.inf)
        spots = ground[spot_cells := keys // each]
        spots[lead_spots[~open_]] = -np.inf
        np.maximum.at(spots, lead_spots, leads)
        plain = each - np.bincount(spot_cells, minlength=layout.size)
        return cls(ground, plain, spots, spot_cells, leads, lead_spots, verdicts == "found")

    def of_many(self, expected: float) -> tuple[NDArray, NDArray]:
        """Return the chances of the cells and of the leads, if about so many targets are spread over the prior."""
        ground, spots, leads = (expit(w + np.log(expected)) for w in (self.ground, self.spots, self.leads))
        spots[self.lead_spots[self.found]] = leads[self.found] = 1.0
        return np.minimum(self._in_cells(ground, spots), 1), leads

    def of_one(self, off_map: float) -> tuple[NDArray, NDArray, float]:
        """Return the chances of the cells, of the leads and of everywhere else, whose weight is `off_map`."""
        if self.found.any():
            ground = np.zeros(len(self.ground))
            ground[self.found_cells] = 1.0
            return ground, self.found * 1.0, 0.0
        with np.errstate(divide="ignore"):
            elsewhere = np.log(off_map)
        top = max(self.ground.max(), self.spots.max(initial=-np.inf), elsewhere)
        ground = self._in_cells(np.exp(self.ground - top), np.exp(self.spots - top))
        total = ground.sum() + np.exp(elsewhere - top)
        return ground / total, np.exp(self.leads - top) / total, float(np.exp(elsewhere - top) / total)

    @property
    def found_cells(self) -> NDArray:
        return np.unique(self.spot_cells[self.lead_spots[self.found]])

    def _in_cells(self, ground: NDArray, spots: NDArray) -> NDArray:
        return ground * self.plain + np.bincount(self.spot_cells, spots, len(ground))

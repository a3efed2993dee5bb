"""What a stored search says that a future look is worth."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree
from scipy.special import logit, ndtri

from skysift.belief import Views
from skysift.errors import InputError
from skysift.geo.grid import Bounds, Grid
from skysift.plan.aircraft import Lens
from skysift.plan.canvas import Worth
from skysift.plan.imaging import Imaging
from skysift.plan.outlook import Leads
from skysift.search.assessed.assessment import Assessment, assess
from skysift.search.assessed.assumptions import Assumptions
from skysift.search.evidence.foresight import LOG_ODDS, SEPARATIONS, Foresight, information_table
from skysift.search.search import Search
from skysift.search.stored.records import Evidence, Frame, Ground, Performance

NEAR_M = 3000.0  # a flight this much farther from the launch point than the nearest is of other ground
_PODS = np.linspace(0, 1, 101)


class SearchOutlook:
    """The `plan.outlook.Outlook` of a search. `assumptions` stand in for its own, which stay as they are."""

    def __init__(
        self, search: Search, assumptions: Assumptions | None = None, launch_m: ArrayLike = (0, 0)
    ) -> None:
        self.assessment = a = _assessed(search, assumptions)
        self._assumptions = assumptions or search.store.find(Assumptions) or Assumptions()
        self._prior = self._assumptions.prior()
        if a.expected is None and len(found := a.candidates.id[a.candidates.verdict == "found"]):
            raise InputError(f"{search.folder}: the subject has been found, as candidate {found[0]}.")
        self._read_flights(search, launch_m)
        self._read_masses()
        if a.expected is not None:
            information_table()  # which may have to compile, and must not use up the planner's time
        seen, hidden = a.flat("looks") > 0, a.flat("hidden")
        # Ground that no frame has shown is taken to be as wooded as the rest.
        self._unseen_hidden = float(hidden[seen].mean())
        self._hidden = np.where(seen, hidden, np.maximum(hidden, self._unseen_hidden))
        self._open_pod = np.clip(a.flat("pod") / np.maximum(1 - hidden, 1e-6), 0, 1)
        self._in_view = self._ground * (1 - self._hidden) / (1 - a.flat("pod"))
        log_odds = logit(a.flat("probability") / a.merged**2)
        odds = np.rint(np.interp(log_odds, LOG_ODDS, np.arange(len(LOG_ODDS)))).astype(np.int16)
        self._usual_odds = int(np.median(odds[a.flat("possible")]))
        self._in_table = odds * len(_PODS) + np.rint(self._open_pod * (len(_PODS) - 1)).astype(np.int16)

    @property
    def bounds_m(self) -> Bounds:
        if self._prior is None:
            return self.assessment.grid.bounds_m
        corners = np.reshape(
            [self.assessment.grid.bounds_m, self._prior.bounds_m(self.assessment.projection)], (4, 2)
        )
        (west, south), (east, north) = corners.min(axis=0), corners.max(axis=0)
        return west, south, east, north

    def mass(self, grid: Grid) -> NDArray:
        return self.assessment.layout.regridded(self._ground, grid) + self._beyond(grid)

    def worth(self, grid: Grid, imaging: Imaging) -> Worth:
        """The chance of a find for one subject, and information for many."""
        a, looks = self.assessment, 2 * imaging.half_view[1] * imaging.height_m / imaging.spacing_m
        gain_of = (self._finds if a.expected is None else self._information)(imaging)
        beyond = self._beyond(grid) * (
            1 - np.maximum(self._assumptions.hidden(grid, a.projection), self._unseen_hidden)
        )
        usual = self._usual_odds

        def gains(looks: float, familiar: float) -> NDArray:
            table = gain_of(looks, familiar) * self.foresight.chance_to_see(imaging.height_m)
            return (
                a.layout.regridded(self._in_view * table.take(self._in_table), grid)
                + beyond * table[usual, 0]
            )

        first, twice, same = gains(looks, 0.0), gains(2 * looks, 0.0), gains(looks, 1.0)
        stale = np.zeros(grid.size)
        lost = np.flatnonzero(same < 0.99 * first)
        stale[lost] = (1 - same.ravel()[lost] / first.ravel()[lost]) * self._familiar(
            grid.centres_m(lost), imaging.height_m
        )
        spikes = self.leads.summed(self.leads.mass * ~self.leads.urgent, grid)
        spikes = spikes * gain_of(looks, 0.0)[usual, 0] * self.foresight.chance_to_see(imaging.height_m)
        return Worth(first + spikes, np.maximum(twice - first, 0), stale.reshape(grid.shape))

    def chance(self, places_m: NDArray, views: Views, leads: int) -> NDArray:
        a, foresight, count = self.assessment, self.foresight, len(places_m)
        shift = foresight.shift(views.scale)
        total = np.maximum(np.bincount(views.cell, shift, count), 1e-300)

        def mean(values: NDArray) -> NDArray:  # over each place's looks, as fusion weighs them
            return np.bincount(views.cell, shift * values, count) / total

        level = mean(shift)
        margin = foresight.margin(total / np.maximum(level, 1e-300), level, _spacing_m(views.positions_m))
        familiar = mean(self._familiar(views.positions_m[:, :2], views.heights_m)[views.view])
        cells = a.layout.cells_at(places_m)
        open_pod = np.where(cells >= 0, self._open_pod[cells], 0.0)
        hidden = np.where(cells >= 0, self._hidden[cells], self._hidden_beyond(places_m))
        # A candidate has been seen, and was not missed.
        open_pod[count - leads :] = hidden[count - leads :] = 0.0
        finds = mean(foresight.chance_to_see(views.heights_m)[views.view]) * foresight.new_finds(
            margin, open_pod, familiar
        )
        return np.clip(finds * (1 - hidden) / (1 - (1 - hidden) * open_pod), 0, 1)

    def pod_after(self, found: float) -> float:
        before = self.assessment.pos / (1 - (self.assessment.rest_of_world or 0.0))
        return min(before + (1 - before) * found / max(self._ground_in_all, 1e-300), 1.0)

    def _read_flights(self, search: Search, launch_m: ArrayLike) -> None:
        """Of the flights near the launch point, the latest scored at its true scale speaks for the detector."""
        store, performances = search.store, search.store.all(Performance)
        grounds = {n: ground for n, ground in store.all(Ground).items() if n in performances}
        cameras = {n: _cameras_m(ground) for n, ground in grounds.items()}
        away_m = {n: np.hypot(*(each[:, :2] - launch_m).T).min() for n, each in cameras.items()}
        near = [n for n in away_m if away_m[n] <= min(away_m.values()) + NEAR_M]
        self.flight = number = max(near, key=lambda n: (not performances[n].out_of_scale, n))
        frame, placement = next(iter(grounds[number].placed.items()))
        tags, lens = store.get(Frame, frame).tags, placement.camera.lens
        evidence = store.get(Evidence, number)
        self.camera = tags.camera or ""
        name = "ir" if tags.thermal else "wide"
        self.lens = Lens.model_construct(
            name=name, width_px=lens.width, height_px=lens.height, focal_px=lens.fx
        )
        judged = evidence.looks > 0
        self.foresight = Foresight(
            performances[number], self.assessment.settings.target, bool(tags.thermal)
        ).calibrated(evidence.looks[judged], evidence.pod[judged].astype(float), _spacing_m(cameras[number]))
        self._lengths_m = np.array(performances[number].model.empty.length_m)
        self._cameras = KDTree(np.concatenate(list(cameras.values())) / self._lengths_m)

    def _read_masses(self) -> None:
        a, prior = self.assessment, self._prior
        ground, cells = a.flat("probability"), a.layout.cells_at(a.candidates.place_m)
        ground = np.maximum(ground - np.bincount(cells + 1, a.candidates.probability, len(ground) + 1)[1:], 0)
        on_map = sum(float(prior.mass(grid, a.projection).sum()) for grid in a.layout.grids) if prior else 1.0
        beyond, open_ = max(1 - on_map, 0), a.candidates[a.candidates.verdict == ""]
        if a.expected is not None:
            scale, total = a.expected, ground.sum() + a.expected * beyond + open_.probability.sum()
        else:
            rest = a.rest_of_world or 0.0
            scale, total = (a.elsewhere or 0.0) / max(rest / (1 - rest) + beyond, 1e-12), 1.0
        self._scale = scale / total if beyond > 1e-3 else 0.0
        self._ground = ground / total
        self._ground_in_all = float(self._ground.sum() + self._scale * beyond)
        self.leads = Leads(open_.id, open_.place_m, open_.probability / total, open_.urgent)

    def _beyond(self, grid: Grid) -> NDArray:
        """Return the mass off the search's own maps, where the prior is too large for them."""
        a = self.assessment
        if self._prior is None or not self._scale:
            return np.zeros(grid.shape)
        on_map = a.layout.regridded(np.full(a.layout.size, (a.layout.cell_m / grid.cell_m) ** 2), grid)
        return self._scale * self._prior.mass(grid, a.projection) * np.clip(1 - on_map, 0, 1)

    def _hidden_beyond(self, places_m: NDArray) -> NDArray:
        grid = Grid.around(places_m, max(float(np.ptp(places_m, axis=0).max()) / 500, 1.0), 1.0)
        told = self._assumptions.hidden(grid, self.assessment.projection).ravel()[grid.cells_at(places_m)]
        return np.maximum(told, self._unseen_hidden)

    def _familiar(self, places_m: NDArray, heights_m: NDArray | float) -> NDArray:
        """Return the model's kernel between each camera position and the nearest one of the past."""
        positions_m = np.column_stack([places_m, np.broadcast_to(heights_m, len(places_m))])
        return np.exp(
            -0.5 * self._cameras.query(positions_m / self._lengths_m, distance_upper_bound=4)[0] ** 2
        )

    def _finds(self, imaging: Imaging) -> Callable[[float, float], NDArray]:
        """Return what gives, by log-odds and POD so far, the chance of a first alert from one pass."""
        shift = self.foresight.shift(imaging.height_m / imaging.lenses[0].focal_px)

        def table(looks: float, familiar: float) -> NDArray:
            finds = self.foresight.new_finds(
                self.foresight.margin(looks, shift, imaging.spacing_m), _PODS, familiar
            )
            return np.broadcast_to(finds, (len(LOG_ODDS), len(_PODS)))

        return table

    def _information(self, imaging: Imaging) -> Callable[[float, float], NDArray]:
        """The same for Teacy's equation 10. Past looks count by the separation that would give their POD."""
        foresight = self.foresight
        shift = foresight.shift(imaging.height_m / imaging.lenses[0].focal_px)

        def table(looks: float, familiar: float) -> NDArray:
            new = foresight.separation(looks, shift, imaging.spacing_m)
            past = np.maximum(
                new + ndtri(_PODS.clip(0, 0.98)) - foresight.margin(looks, shift, imaging.spacing_m), 0
            )
            shared = foresight.correlation(familiar) * np.minimum(past / new, 1)
            added = np.maximum(new - shared * past, 0) / np.sqrt(1 - shared**2)
            return np.array([np.interp(added, SEPARATIONS, row) for row in information_table()]) * (1 - _PODS)

        return table


class _Unchanged(Exception):
    """Rolls a transaction back."""


def _assessed(search: Search, assumptions: Assumptions | None) -> Assessment:
    assessment = search.assess()  # which also finishes whatever a scan has left undone
    if assumptions is not None:
        with suppress(_Unchanged), search.store.transaction():
            search.store.put(assumptions)
            assessment = assess(search.store)
            raise _Unchanged
    return assessment


def _cameras_m(ground: Ground) -> NDArray:
    """Return (n, 3) east, north and height above the ground."""
    positions_m = ground.placements.positions_m
    positions_m = positions_m[np.isfinite(positions_m[:, 0])]
    return np.column_stack([positions_m[:, :2], ground.terrain.clearance_m(positions_m)])


def _spacing_m(cameras_m: NDArray) -> float:
    return float(np.median(KDTree(cameras_m).query(cameras_m, [2])[0].clip(1, 1e4)))

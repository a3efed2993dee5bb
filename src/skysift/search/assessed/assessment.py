"""Every flight's evidence, the prior and the verdicts, put together. This needs no photos and no fusing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skysift.belief.flights import against_clutter
from skysift.errors import SearchError
from skysift.geo.areas import Segment
from skysift.geo.grid import Grid
from skysift.geo.projection import Projection
from skysift.search.assessed.assumptions import Assumptions
from skysift.search.assessed.candidates import BY_EYE, Candidate, Lead, Seen, gather_leads, give_numbers
from skysift.search.assessed.chances import Weights
from skysift.search.assessed.coverage import Coverage, SegmentRow
from skysift.search.assessed.regions import Layout, Region
from skysift.search.review.verdicts import Outdated
from skysift.search.stored.records import Evidence, Numbered, Settings
from skysift.search.stored.store import Store

REST_OF_WORLD = 0.2
REST_OF_WORLD_UNTOLD = 0.5  # where nobody has said that the subject should be in this area at all
CLUE_GAIN, CLUE_REACH_M = 2.0, 100.0


class NotReady(SearchError):
    """No flight of the search is finished yet."""


@dataclass(frozen=True, eq=False)
class Assessment:
    settings: Settings
    projection: Projection
    regions: list[Region]
    merged: int  # how many of the cells that were fused lie along the side of one of the maps'
    candidates: list[Candidate]
    segments: list[SegmentRow]
    outlines: list[Segment]
    prior: str
    pos: float
    rest_of_world: float | None  # before any look; None for many targets
    elsewhere: float | None  # the chance now that the subject is off the map
    expected: float | None  # how many targets; None for one subject
    unreviewed_share: float  # of the probability that no find has taken, what the unreviewed alerts hold
    behind: (
        bool  # some frames, or what a find or a test object says of the visibility, are not in the maps yet
    )

    @property
    def layout(self) -> Layout:
        return Layout([region.grid for region in self.regions], self.merged)

    def flat(self, name: str) -> NDArray:
        """Return one of a `Region`'s maps for all the cells of `layout`."""
        return np.concatenate([getattr(region, name).ravel() for region in self.regions])

    @cached_property
    def seen_ha(self) -> float:
        return np.count_nonzero(self.flat("looks")) * self.layout.cell_m**2 / 1e4

    @cached_property
    def mean_pod(self) -> float:
        """Of the ground that is in a frame."""
        return float(self.flat("pod")[self.flat("looks") > 0].mean())

    @property
    def grid(self) -> Grid:
        """Round all the regions. The four maps below are on it, and so hold the ground between them too."""
        return Grid.union(self.layout.grids)

    @cached_property
    def probability(self) -> NDArray:
        return self._on_grid("probability")

    @cached_property
    def pod(self) -> NDArray:
        return self._on_grid("pod")

    @cached_property
    def looks(self) -> NDArray:
        return self._on_grid("looks")

    @cached_property
    def hidden(self) -> NDArray:
        return self._on_grid("hidden")

    def _on_grid(self, name: str) -> NDArray:
        whole = np.zeros(self.grid.shape, getattr(self.regions[0], name).dtype)
        for region in self.regions:
            whole[self.grid.window(region.grid)] = getattr(region, name)
        return whole


def is_behind(store: Store) -> bool:
    return store.unfinished() or bool(store.numbers(Outdated))


def assess(store: Store) -> Assessment:
    with store.snapshot():
        if not (evidence := store.all(Evidence)):
            raise NotReady(f"{store.folder} has no finished flight yet.")
        settings, assumptions = store.get(Settings), store.find(Assumptions) or Assumptions()
        leads = gather_leads(store, evidence, settings.target.size_m)
        last_number, behind = max(store.numbers(Numbered), default=0), is_behind(store)
    projection, prior = settings.projection, assumptions.prior()
    assert projection is not None
    layout = Layout.of(evidence.values(), prior.bounds_m(projection) if prior else None)
    told = layout.flat(lambda grid: assumptions.hidden(grid, projection))
    coverage = Coverage.of(evidence.values(), layout, told)
    before = layout.flat(lambda g: prior.mass(g, projection) if prior else np.full(g.size, 1 / layout.size))
    places = np.array([(lead.best[1].east_m, lead.best[1].north_m) for lead in leads]).reshape(-1, 2)
    cells = layout.cells_at(on_map := layout.onto(places))
    verdicts = np.array([lead.standing_verdict or "" for lead in leads], str)

    seen_share = float(before[coverage.looks > 0].sum())
    expected = (settings.expected or _guess_count(leads, coverage, seen_share)) if settings.many else None
    log_ratios = _log_ratios(leads, settings, coverage, 1.0 if expected is None else expected * seen_share)
    log_ratios += _later_misses(leads, places, evidence, told[cells])
    mass = before * layout.flat(lambda grid: _clue_gain(leads, grid, projection))
    weights = Weights.of(layout, mass, coverage.ratio, on_map, log_ratios, verdicts)
    rest = elsewhere = None
    if expected is None:
        default = REST_OF_WORLD if prior else REST_OF_WORLD_UNTOLD
        rest = default if settings.rest_of_world is None else settings.rest_of_world
        probability, chance, elsewhere = weights.of_one(rest / (1 - rest) + max(1 - float(before.sum()), 0.0))
    else:
        probability, chance = weights.of_many(expected)
    chance = np.where(
        np.isinf(log_ratios) & (verdicts == ""), probability[cells] / layout.merged**2, chance
    )  # marks
    unreviewed = chance[np.array([lead.best[1].alert for lead in leads], bool) & (verdicts == "")].sum()
    remaining = 1.0
    if expected is not None:
        remaining = probability.sum() - len(weights.found_cells)
        remaining += expected * max(1 - float(before.sum()), 0.0)

    in_prior = before[cells] > 0
    marked = np.array([lead.mark is not None for lead in leads], bool)
    # What a person saw comes before what the detector did.
    order = np.lexsort(
        (-log_ratios, -chance, ~(marked & (verdicts == "")), verdicts != "", verdicts != "found")
    )
    among_best = (np.cumsum(((verdicts == "") & in_prior & ~marked)[order]) <= settings.top) & in_prior[order]
    always = marked | np.array([lead.best[1].alert or lead.verdict is not None for lead in leads], bool)
    listed = order[among_best | always[order]].tolist()
    give_numbers(store, [leads[i] for i in listed], settings.target.size_m, last_number)
    lat_lon, outlines, share = projection.lat_lon(places), assumptions.table_segments(), 1 - (rest or 0.0)
    maps = probability, coverage.pod, coverage.looks, coverage.hidden, before > 0
    return Assessment(
        settings,
        projection,
        [Region(*each) for each in zip(layout.grids, *map(layout.split, maps), strict=True)],
        layout.merged,
        [_candidate(leads[i], float(chance[i]), lat_lon[i], bool(in_prior[i])) for i in listed],
        coverage.segment_rows(outlines, prior, projection, before, share),
        outlines,
        prior.describe() if prior else "uniform over the map",
        share * float((before * coverage.pod).sum()),
        rest,
        elsewhere,
        expected,
        float(unreviewed / max(remaining, unreviewed, 1e-300)),
        behind,
    )


def _guess_count(leads: Sequence[Lead], coverage: Coverage, seen_share: float) -> float:
    """Return how many targets the prior holds. With nothing else to go on, half of the alerts are taken as real."""
    hectares = np.count_nonzero(coverage.looks) * coverage.layout.cell_m**2 / 1e4
    alerts = sum(lead.best[1].alert for lead in leads)
    return float(np.clip(alerts / 2, 1, max(10, 5 * hectares))) / max(seen_share, 0.01)


def _log_ratios(
    leads: Sequence[Lead], settings: Settings, coverage: Coverage, targets_in_view: float
) -> NDArray:
    log_ratios = np.array([lead.best[1].log_ratio for lead in leads])
    if settings.fusion not in ("correlated", "best-look"):  # the paper's baselines are left as it has them
        return log_ratios
    if settings.detector == "scores":  # a simulated world's scores follow the model exactly, with no clutter
        return log_ratios
    each = coverage.layout.merged**2
    seen, room = each * float(np.count_nonzero(coverage.looks)), each * float((1 - coverage.ratio).sum())
    return against_clutter(log_ratios, seen, max(room, 0.1 * seen), targets_in_view)


def _clue_gain(leads: Sequence[Lead], grid: Grid, projection: Projection) -> NDArray:
    gain = np.ones(grid.shape)
    for clue in (lead.verdict for lead in leads if lead.verdict and lead.verdict.kind == "clue"):
        column, row = grid.column_row(projection.east_north((clue.lat, clue.lon)))
        down, across = (
            np.exp(-0.5 * ((np.arange(size) + 0.5 - at) * grid.cell_m / CLUE_REACH_M) ** 2)
            for size, at in zip(grid.shape, (row, column), strict=True)
        )
        gain = np.maximum(gain, 1 + CLUE_GAIN * np.outer(down, across))
    return gain


def _later_misses(
    leads: Sequence[Lead], places: NDArray, evidence: Mapping[int, Evidence], told: NDArray
) -> NDArray:
    """Return the log of the chance that later flights missed each lead. Earlier ones say nothing: people move."""
    last = np.array([max(flight for flight, _ in lead.sightings) for lead in leads])
    pod = np.zeros(len(leads))
    for flight, each in evidence.items():
        cells = each.grid.cells_at(places)
        there = each.pod.ravel()[cells] * each.visible.ravel()[cells] * (1 - each.canopy.ravel()[cells])
        pod = np.maximum(pod, there * ((cells >= 0) & (flight > last)))
    return np.log1p(-np.minimum(pod * (1 - told), 0.9))


def _candidate(lead: Lead, probability: float, lat_lon: NDArray, in_prior: bool) -> Candidate:
    key, best = lead.best
    assert lead.id is not None
    keys = sorted(lead.sightings, key=lambda other: ((other[0] == BY_EYE) == best.alert, other != key))
    frames = tuple(dict.fromkeys(frame for each in keys for frame in lead.sightings[each].frames))
    return Candidate(
        lead.id,
        probability,
        lat=float(lat_lon[0]),
        lon=float(lat_lon[1]),
        error_m=best.error_m,
        looks=len(frames),
        shown_in=len({frame for sighting in lead.sightings.values() for frame in sighting.shown_in}),
        alert=best.alert,
        log_ratio=0.0 if key[0] == BY_EYE else best.log_ratio,
        matched=best.matched,
        in_prior=in_prior,
        verdict=lead.standing_verdict,
        reopened=lead.verdict is not None and lead.standing_verdict is None,
        note=lead.note,
        sightings=tuple(
            Seen(*k, lead.sightings[k].frames[0], *lead.sightings[k].at[0].tolist()) for k in keys
        ),
        frames=frames,
        mark=lead.mark,
    )

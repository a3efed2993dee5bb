"""Every flight's evidence, the prior and the verdicts, put together. This needs no photos and no fusing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray

from skysift.belief.parameters import PARAMETERS
from skysift.belief.posterior import (
    Objects,
    Posterior,
    against_clutter,
    clue_gain,
    default_rest_of_world,
    guessed_count,
    people_first,
)
from skysift.belief.priors import Prior, SegmentPrior
from skysift.errors import SearchError
from skysift.geo.areas import Segment, fractions_in
from skysift.geo.grid import Grid
from skysift.geo.projection import Projection
from skysift.search.assessed.appearance import learnt_order
from skysift.search.assessed.association import Tracks, associate
from skysift.search.assessed.assumptions import Assumptions
from skysift.search.assessed.candidates import Candidates, Judged, list_candidates, number_candidates
from skysift.search.assessed.clothing import clothing_log_ratios
from skysift.search.assessed.coverage import Coverage, FlownFlight, SegmentRow, greatest, occlusion_on
from skysift.search.assessed.joint_evidence import colour_sightings, joint_log_ratios, shared_lights
from skysift.search.assessed.regions import MapLayout, Region
from skysift.search.evidence.dual_camera import dual_cameras
from skysift.search.flights import FlightIndex
from skysift.search.review.log import read_state
from skysift.search.stored.events import Outdated
from skysift.search.stored.records import Clothing, Evidence, LiveAlert, Performance, Settings
from skysift.search.stored.store import Store
from skysift.search.stored.unread import unread_counts
from skysift.search.sweep.credit import Sweeper, sweepers_of, with_sweep
from skysift.search.sweep.log import SweepEntry, read_entries

BACKDROP_CELLS = 400  # along the longer side of the segments


class NotReady(SearchError):
    """No flight of the search is finished yet."""


@dataclass(frozen=True, eq=False)
class Assessment:
    """A search at one moment: its probability and POD maps, its candidates and its segment table.

    Each `Region` has its own maps; `flat` joins them into one array on `layout`, and `probability`, `pod`, `looks`
    and `hidden` put them on one `grid`. Positions are metres east and north on `projection`. `pos` is the
    probability of success: the sum over cells of prior probability times POD.
    """

    settings: Settings
    projection: Projection
    regions: list[Region]
    merged: int  # how many of the cells that were fused lie along the side of one of the maps'
    candidates: Candidates
    segments: list[SegmentRow]
    outlines: list[Segment]
    prior: str
    pos: float
    rest_of_world: float | None  # before any look; None for many targets
    elsewhere: float | None  # the probability now that the subject is off the map
    expected: float | None  # how many targets; None for one subject
    unreviewed_share: float  # of the probability that no find has taken, what the unreviewed alerts hold
    behind: (
        bool  # some frames, or what a find or a test object says of the visibility, are not in the maps yet
    )
    coverage: Coverage
    assumptions: Assumptions
    off_map_rate: float  # the probability off the maps, for each unit of the prior's mass there
    clues_m: NDArray  # (n, 2)
    older_flights: list[int]  # those whose POD came from an older version's model
    unread: dict[str, int]  # by folder, how many frames a scan that was stopped, or is at work, has not read
    wearing: tuple[str, ...] = ()  # the colours of the subject's clothes
    unplaced: dict[int, str | None] = field(
        default_factory=dict
    )  # live alerts on no map, but for dismissed ones
    sweepers: Sequence[Sweeper] = ()
    swept_ha: float = 0.0  # of the ground that they have looked over

    @property
    def layout(self) -> MapLayout:
        return MapLayout([region.grid for region in self.regions], self.merged)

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

    @cached_property
    def losses(self) -> dict[str, float]:
        """What each of `belief.cumulative_pod.CAUSES` takes from `mean_pod`."""
        seen = np.flatnonzero(self.coverage.looks)
        return self.coverage.losses(seen, np.full(len(seen), 1 / max(len(seen), 1)))

    @property
    def limited_by(self) -> str:
        return greatest(self.losses)

    @cached_property
    def surface_pod(self) -> float | None:
        """On the water that is in a frame, for a target at the surface; None if there is hardly any."""
        seen = np.flatnonzero(self.coverage.looks)
        return self.coverage.surface_pod(seen, np.ones(len(seen)))

    def cause_at(self, places_m: NDArray) -> str:
        """Return the key in `CAUSES` of what cuts the mean POD at (n, 2) places most."""
        cells = self.layout.cells_at(places_m)
        return greatest(self.coverage.losses(cells, (cells >= 0) / max(len(cells), 1)))

    @property
    def pod_warning(self) -> str:
        """Empty unless some POD came from an older version's model."""
        if not (older := self.older_flights):
            return ""
        flights = f"flight{'s' * (len(older) > 1)} {', '.join(map(str, older))}"
        return (
            f"The POD of {flights} came from the older model of skysift 0.1.0, which can be far too high in haze "
            "or under trees. Scan the photos again to replace it."
        )

    @cached_property
    def ground_probability(self) -> NDArray:
        """The flat probability, without that of the candidates."""
        total, cells = self.flat("probability"), self.layout.cells_at(self.candidates.place_m)
        return np.maximum(total - np.bincount(cells + 1, self.candidates.probability, len(total) + 1)[1:], 0)

    @cached_property
    def probability_in_view(self) -> NDArray:
        """The part of `ground_probability` that cover does not hide. Empty looks have left more of the rest."""
        return (
            self.ground_probability
            * np.maximum(1 - self.coverage.hidden / self.coverage.ratio, 0)
            * (self.coverage.looks > 0)
        )

    @cached_property
    def expected_hidden(self) -> NDArray:
        """The flat occlusion that a later flight will meet, also where no frame has shown the ground."""
        return np.where(self.coverage.looks > 0, self.coverage.hidden, self.layout.flat(self.hidden_off_map))

    def hidden_off_map(self, grid: Grid) -> NDArray:
        """Return the occlusion on a grid of ground that no frame has shown. It is taken to be like the rest."""
        return occlusion_on(grid, self.assumptions, self.projection, self._usual_cover)

    @cached_property
    def _usual_cover(self) -> NDArray:
        seen = self.coverage.looks > 0
        return self.coverage.cover[:, seen].sum(axis=1, dtype=float) / max(np.count_nonzero(seen), 1)

    def probability_off_map(self, grid: Grid, mass: NDArray | None = None) -> NDArray:
        """Return the (rows, columns) probability in the part of each cell of a grid that the maps do not hold.

        `mass` is the prior on that grid, if not the search's own; a search without one has none off its maps.
        """
        if mass is None:
            prior = self.assumptions.prior()
            mass = prior.mass(grid, self.projection) if prior else np.zeros(grid.shape)
        on_map = self.layout.regridded(
            np.full(self.layout.size, (self.layout.cell_m / grid.cell_m) ** 2), grid
        )
        return self.off_map_rate * mass * clue_gain(self.clues_m, grid) * np.clip(1 - on_map, 0, 1)

    @cached_property
    def segments_m(self) -> shapely.Geometry:
        """All of the segments as one shape; empty if there are none."""
        return shapely.union_all([segment.on(self.projection) for segment in self.outlines])

    @cached_property
    def segments_off_map_m(self) -> shapely.Geometry:
        """The part of the segments that is too far from the flights for the maps to hold."""
        return self.segments_m.difference(
            shapely.union_all([shapely.box(*g.bounds_m) for g in self.layout.grids])
        )

    @cached_property
    def backdrop(self) -> tuple[NDArray, Grid] | None:
        """The probability in coarse cells over `segments_off_map_m`, to be drawn under the maps; None without any."""
        prior, shape_m = self.assumptions.prior(), self.segments_off_map_m
        if prior is None or shape_m.area < self.layout.cell_m**2:
            return None
        side_m = np.ptp(np.reshape(shape_m.bounds, (2, 2)), axis=0).max()
        grid = Grid.covering(shape_m.bounds, max(float(side_m) / BACKDROP_CELLS, self.layout.cell_m))
        mass = prior.mass(grid, self.projection) * (fractions_in(shape_m, grid) > 0)
        return self.off_map_rate * mass * clue_gain(self.clues_m, grid), grid

    @cached_property
    def outside(self) -> tuple[float, str] | None:
        """The probability now that the subject is not on the ground that the POD table is of, and that in words.

        It is `elsewhere` where no segments were given. It is None for many targets.
        """
        if self.elsewhere is None:
            return None
        if self.segments_m.is_empty or (prior := self.assumptions.prior()) is None:
            return self.elsewhere, "off this map"
        fractions = self.layout.flat(lambda grid: fractions_in(self.segments_m, grid))
        if isinstance(prior, SegmentPrior):  # a cell on its outline has all of its probability inside
            fractions = fractions > 0
        inside = float((self.flat("probability") * fractions).sum())
        if self.backdrop:
            grid = self.backdrop[1]
            mass = prior.mass(grid, self.projection, self.segments_off_map_m)
            inside += self.off_map_rate * float((mass * clue_gain(self.clues_m, grid)).sum())
        return max(1 - inside, 0.0), "outside the segments"

    @property
    def grid(self) -> Grid:
        """Round all the regions. The four maps below are on it, and so hold the ground between them too."""
        return Grid.union(self.layout.grids)

    @cached_property
    def probability(self) -> NDArray:
        """(rows, columns) on `grid`: the probability of a target in each cell, candidates included."""
        return self._on_grid("probability")

    @cached_property
    def pod(self) -> NDArray:
        """(rows, columns) on `grid`: the probability that a target in each cell would have raised an alert."""
        return self._on_grid("pod")

    @cached_property
    def looks(self) -> NDArray:
        """(rows, columns) on `grid`: how many frames searched each cell."""
        return self._on_grid("looks")

    @cached_property
    def hidden(self) -> NDArray:
        """(rows, columns) on `grid`: the probability that cover hides a target in each cell from above."""
        return self._on_grid("hidden")

    def _on_grid(self, name: str) -> NDArray:
        whole = np.zeros(self.grid.shape, getattr(self.regions[0], name).dtype)
        for region in self.regions:
            whole[self.grid.window(region.grid)] = getattr(region, name)
        return whole


def is_behind(store: Store) -> bool:
    """Whether `finishing.finish` has work to do: frames that are not fused, or evidence that a verdict outdated."""
    return store.unfinished() or bool(store.numbers(Outdated))


def rest_of_world(settings: Settings, has_prior: bool) -> float | None:
    """Return the probability, before any look, that the subject is outside the prior; None for many targets."""
    if settings.many:
        return None
    return default_rest_of_world(has_prior) if settings.rest_of_world is None else settings.rest_of_world


def assess(
    store: Store,
    what_if: Assumptions | None = None,
    *,
    settings: Settings | None = None,
    count_older: bool = True,
) -> Assessment:
    """Join every finished flight's evidence with the prior and the verdicts. Raise `NotReady` if there is none.

    New candidates get their numbers here, and those are stored. With `what_if` in place of the search's own
    assumptions nothing is written, so a candidate with no number is left out. `settings` then stand in for the
    search's own too. Without `count_older`, ground earns no POD from flights that an older version scored.
    """
    with store.snapshot():
        if not (evidence := store.all(Evidence)):
            raise NotReady(f"{store.folder} has no finished flight yet.")
        settings, assumptions = (
            settings or store.get(Settings),
            what_if or store.find(Assumptions) or Assumptions(),
        )
        flights, swept_m = _flown(store, evidence, count_older, sweep := read_entries(store))
        review, behind = read_state(store), is_behind(store)
        unread = unread_counts(store)
        tracks, wearing = associate(store, evidence, review), store.find(Clothing) or Clothing()
        judged, duals = Judged.of(tracks, review), dual_cameras(store, evidence)
        dressed = colour_sightings(duals, tracks, judged.best)
        in_colour = np.isin(tracks.flight[dressed], [f.number for f in flights if not f.performance.thermal])
        by_clothing = clothing_log_ratios(store, tracks, dressed, in_colour, wearing.colours)
    projection, prior = settings.projection, assumptions.prior()
    assert projection is not None
    layout = MapLayout.of(evidence.values(), *assumptions.extents_m(projection))
    coverage = Coverage.of(flights, layout, settings, assumptions)
    before = _prior_on(layout, prior, projection)
    places, alert = tracks.seen.place_m[judged.best], tracks.seen.alert[judged.best]
    cells, open_ = layout.cells_at(on_map := layout.onto(places)), judged.verdict == ""

    seen_fraction = float(before[coverage.looks > 0].sum())
    seen_ha = np.count_nonzero(coverage.looks) * layout.cell_m**2 / 1e4
    expected = (
        (settings.expected or guessed_count(alert.sum(), seen_ha, seen_fraction)) if settings.many else None
    )
    in_view = 1.0 if expected is None else expected * seen_fraction
    added, missed = joint_log_ratios(duals, tracks, judged.best, evidence, coverage)
    by_detector = coverage  # what the sweep clears makes no room for the detector's objects
    if len(swept_m):
        by_detector = Coverage.of(_flown(store, evidence, count_older, ())[0], layout, settings, assumptions)
    log_ratios = _lowered(tracks.seen.log_ratio[judged.best] + added, settings, by_detector, in_view) + missed
    if tracks.seen.person is not None:  # the verifier cannot read thermal, so what is only warm has even odds
        log_ratios = people_first(log_ratios, np.where(in_colour, tracks.seen.person[dressed], 0))
    lights = shared_lights(duals, coverage.lights)
    log_ratios += _later_misses(tracks, places, evidence, coverage.hidden[cells], lights)
    log_ratios += by_clothing + tracks.moved * np.log(PARAMETERS.moved_ratio)
    clues_m = places[judged.verdict == "clue"]
    spots = np.floor(on_map / layout.cell_m * layout.merged).astype(int) % layout.merged @ (1, layout.merged)
    rest = rest_of_world(settings, prior is not None)
    posterior = Posterior.of(
        before * layout.flat(lambda grid: clue_gain(clues_m, grid)),
        coverage.ratio,
        Objects(cells, spots, log_ratios, ~open_, judged.verdict == "found"),
        rest_of_world=rest,
        expected=expected,
        off_map=max(1 - float(before.sum()), 0.0),
        spots_a_cell=layout.merged**2,
    )
    probability, of_tracks = posterior.cells, posterior.objects
    only_marked = np.isinf(log_ratios) & open_
    of_tracks[only_marked] = probability[cells[only_marked]] / layout.merged**2
    unreviewed = of_tracks[alert & open_].sum()
    remaining = 1.0
    if expected is not None:
        remaining = probability.sum() - len(np.unique(cells[judged.verdict == "found"]))
        remaining += expected * max(1 - float(before.sum()), 0.0)

    in_prior, live = before[cells] > 0, store.numbers(LiveAlert)
    listed = list_candidates(tracks, review, judged, of_tracks, log_ratios, in_prior, settings, live)
    if what_if is None:
        listed = number_candidates(store, listed, review)
        listed = listed[learnt_order(store, listed, review)]
    else:
        listed = listed[listed.id > 0]
    outlines, fraction = assumptions.table_segments(), 1 - (rest or 0.0)
    maps = probability, coverage.pod, coverage.looks, coverage.hidden, before > 0, coverage.cover
    return Assessment(
        settings,
        projection,
        [Region(*each) for each in zip(layout.grids, *map(layout.split, maps), strict=True)],
        layout.merged,
        listed,
        coverage.segment_rows(outlines, prior, projection, before, fraction),
        outlines,
        prior.describe() if prior else "equally likely anywhere on the map",
        fraction * float((before * coverage.pod).sum()),
        rest,
        posterior.elsewhere,
        expected,
        float(unreviewed / max(remaining, unreviewed, 1e-300)),
        behind,
        coverage,
        assumptions,
        posterior.off_map_rate,
        clues_m,
        [each.number for each in flights if each.performance.older_model and not settings.world],
        unread,
        wearing.colours,
        {number: kind for number in review.unplaced if (kind := review.of(number).kind) != "dismissed"},
        sweepers_of(sweep),
        len(np.unique(layout.cells_at(swept_m))) * layout.cell_m**2 / 1e4,
    )


def segment_history(store: Store, assessment: Assessment) -> dict[int, list[SegmentRow]]:
    """Return, by flight in the order flown, the segment table of that flight and those before it.

    Each is worked out with today's prior, cover, test objects and sweep. Flights whose frames have no time come last.
    """
    a, prior = assessment, assessment.assumptions.prior()
    with store.snapshot():
        flights, _ = _flown(store, store.all(Evidence), True, read_entries(store))
    flights = [each for each in flights if each.number in a.coverage.performances]
    order = sorted(flights, key=lambda each: each.taken_s or (math.inf, each.number))
    mass, fraction, history = _prior_on(a.layout, prior, a.projection), 1 - (a.rest_of_world or 0.0), {}
    for count, flight in enumerate(order, 1):
        so_far = sorted(order[:count], key=lambda each: each.number)
        coverage = Coverage.of(so_far, a.layout, a.settings, a.assumptions)
        history[flight.number] = coverage.segment_rows(a.outlines, prior, a.projection, mass, fraction)
    return history


def _prior_on(layout: MapLayout, prior: Prior | None, projection: Projection) -> NDArray:
    return layout.flat(lambda g: prior.mass(g, projection) if prior else np.full(g.size, 1 / layout.size))


def _lowered(log_ratios: NDArray, settings: Settings, coverage: Coverage, targets_in_view: float) -> NDArray:
    if settings.fusion not in ("correlated", "best-look"):  # the paper's baselines are left as it has them
        return log_ratios
    if settings.detector == "scores":  # a simulated world's scores follow the model exactly, with no clutter
        return log_ratios
    each = coverage.layout.merged**2
    seen, room = each * float(np.count_nonzero(coverage.looks)), each * float((1 - coverage.ratio).sum())
    return against_clutter(log_ratios, seen, room, targets_in_view)


def _later_misses(
    tracks: Tracks,
    places: NDArray,
    evidence: Mapping[int, Evidence],
    hidden: NDArray,
    lights: Sequence[Sequence[int]],
) -> NDArray:
    """Return the log of the probability that later flights missed each track. Earlier ones say nothing: people move.

    Nor do those in the light in which it was seen, since within one flight a single good look is enough.
    """
    last, pod, (x, y) = np.zeros(len(tracks), int), np.zeros(len(tracks)), places.T
    np.maximum.at(last, tracks.track, tracks.flight)
    for flight, each in evidence.items():
        west, south, east, north = each.grid.bounds_m
        later = (last < flight) & ~np.isin(last, next(light for light in lights if flight in light))
        over = np.flatnonzero(later & (x >= west) & (x < east) & (y > south) & (y <= north))
        cells = each.grid.cells_at(places[over])
        pod[over] = np.maximum(
            pod[over], each.pod.ravel()[cells] * each.visible.ravel()[cells] * (cells >= 0)
        )
    return np.log1p(-np.minimum(pod * (1 - hidden), PARAMETERS.max_later_miss))


def _flown(
    store: Store, evidence: Mapping[int, Evidence], count_older: bool, sweep: Sequence[SweepEntry]
) -> tuple[list[FlownFlight], NDArray]:
    """Return the flights with what the sweep adds to them, and the (n, 2) centres of the cells that were swept."""
    performances, counted = {number: store.get(Performance, number) for number in evidence}, dict(evidence)
    for number, each in evidence.items():
        if performances[number].older_model and not count_older:
            counted[number] = replace(each, pod=0 * each.pod, log_ratio=0 * each.log_ratio)
    counted, swept_m = with_sweep(store, counted, sweep)
    flights = []
    for number, each in counted.items():
        index = store.find(FlightIndex, number)
        flights.append(FlownFlight(number, each, performances[number], index.taken_s if index else None))
    return flights, swept_m

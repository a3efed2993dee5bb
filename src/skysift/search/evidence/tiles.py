"""A registered flight, fused into its `Evidence` and `Performance`.

A large flight's ground is cut into tiles, and each is fused alone from every frame that shows it, so that memory
does not grow with the flight.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from skysift.belief.fit import MIN_CELLS
from skysift.belief.sensor_model import SensorModel
from skysift.detect.land_cover import cover_of_cells
from skysift.detect.target import Target
from skysift.geo.camera import Camera
from skysift.geo.footprint import footprint
from skysift.geo.grid import Grid, Terrain
from skysift.parallel import SERIAL, Executor
from skysift.search.evidence.coarsening import MAX_CELLS, evidence_from_means, mean_over, merging_for
from skysift.search.evidence.fusion import FusedLooks, best_clarity, scale_trust
from skysift.search.evidence.looks import (
    Look,
    StoredFrame,
    stored_frames,
    surely_seen,
    take_looks,
)
from skysift.search.evidence.thermal import joined, score_of_tests, suppress_clutter
from skysift.search.evidence.visibility import (
    KnownTarget,
    VisibilityEstimate,
    assumed_visibility,
    tested_visibility,
    vouched_by,
)
from skysift.search.stored.records import (
    DETECTION_VERSION,
    Evidence,
    Frame,
    Performance,
    Reconstruction,
    Settings,
    Sighting,
    Sightings,
    Verdict,
    is_searched,
)
from skysift.search.stored.store import Store

MAX_FRAMES, MAX_LOOKS = 800, 7_500_000  # the second counts each cell of each frame
MIN_FRAMES = 100  # a tile with fewer is not cut again just for its looks, since a model is fitted to each
# Ground this near to a tile has all its looks too, so that an object on the border is seen whole.
MARGIN_M = 20.0

MAX_AT_ONCE = 3  # tiles, of which each takes some hundreds of megabytes


@dataclass(frozen=True, eq=False)
class Tile:
    """A rectangle of a flight's map, and the frames that show it, as indices into the boxes given to `tiles_of`."""

    core: Grid  # the part of the flight's map that it speaks for
    around: Grid  # all that its frames show, in the same cells
    frames: NDArray

    def holds(self, sighting: Sighting) -> bool:
        """Whether a sighting lies on the core or within half the margin of it, so two tiles may hold one."""
        west, south, east, north = self.core.bounds_m
        east_m, north_m = sighting.east_m, sighting.north_m
        return max(west - east_m, east_m - east, south - north_m, north_m - north) < MARGIN_M / 2


def tiles_of(whole: Grid, merged: int, boxes_m: NDArray) -> list[Tile]:
    """Halve a flight's map until each tile has few enough frames, looks and cells. The cores do not overlap.

    `whole` has `merged` fused cells along each side of one of its own. `boxes_m` is (frames, 2, 2): the south-west
    and north-east corners of the ground in each frame.
    """
    cell_m = whole.cell_m / merged
    looks = (boxes_m[:, 1] - boxes_m[:, 0]).prod(axis=1) / cell_m**2

    def tile_over(core: Grid, among: NDArray) -> Tile | None:
        low_m, high_m = np.reshape(core.bounds_m, (2, 2))
        near = (boxes_m[among, 0] < high_m + MARGIN_M) & (boxes_m[among, 1] > low_m - MARGIN_M)
        if not len(frames := among[near.all(axis=1)]):
            return None
        return Tile(core, Grid.around(boxes_m[frames].reshape(-1, 2), cell_m, cell_m).coarser(merged), frames)

    def cut(each: Tile) -> Iterator[Tile]:
        count = len(each.frames)
        heavy = count > MAX_FRAMES or (count > MIN_FRAMES and looks[each.frames].sum() > MAX_LOOKS)
        if heavy or each.around.size * merged**2 > MAX_CELLS:
            halves = [
                tile_over(half, each.frames) for half in _halves(each.core, boxes_m[each.frames].mean(axis=1))
            ]
            if all(len(half.frames) <= 0.8 * count for half in halves if half):  # which a hover's are not
                for half in filter(None, halves):
                    yield from cut(half)
                return
        yield each

    return list(cut(Tile(whole, whole, np.arange(len(boxes_m)))))


def _halves(grid: Grid, places_m: NDArray) -> tuple[Grid, Grid]:
    """Cut a grid across the longer side of some places, with half of them in each part."""
    at = np.clip(grid.column_row(places_m), 0, (grid.columns, grid.rows))
    (left, top), (across, down) = np.round(np.median(at, axis=0)).astype(int).tolist(), np.ptp(at, axis=0)
    if across > down:
        return replace(grid, columns=left), replace(grid, west=grid.west + left, columns=grid.columns - left)
    return replace(grid, rows=top), replace(grid, north=grid.north - top, rows=grid.rows - top)


def once_each(tiles: Sequence[Sequence[Sighting]]) -> list[Sighting]:
    """Return the sightings of all tiles. Of two that rest on the same peak, as on a border, the stronger stays."""
    found = [(number, sighting) for number, sightings in enumerate(tiles) for sighting in sightings]
    owners: dict[tuple[int, bytes], int] = {}
    repeated = set()
    for number, sighting in sorted(found, key=lambda each: -each[1].log_ratio):
        peaks = [
            (frame, at.tobytes())
            for frame, at in zip(sighting.frames, sighting.at, strict=True)
            if frame in sighting.shown_in
        ]
        if any(owners.get(peak, number) != number for peak in peaks):
            repeated.add(sighting)
        else:
            owners |= dict.fromkeys(peaks, number)
    return [sighting for _, sighting in found if sighting not in repeated]


@dataclass(frozen=True, eq=False)
class TileEvidence:
    """What one tile's looks say, as means over the cells of its core.

    The probability of each level of visibility is known only when all tiles are in, so each level has its own maps.
    """

    grid: Grid
    by_level: NDArray  # (levels, 3, rows, columns): shortfall, POD and being in view
    overall: NDArray  # (7, rows, columns): being seen, looks, the best clarity, and the classes of cover
    sightings: list[Sighting]
    known: dict[int, KnownTarget]  # those on it, by their place in `TileFusion.known`
    test_score: float | None
    sensor: SensorModel
    detector: str
    frames: int
    gsds_m: NDArray
    injected: int
    out_of_scale: bool
    older_model: bool = False


@dataclass(frozen=True, eq=False)
class TileFusion:
    """Fuses any tile of one flight when called. It holds no store, so a worker process can run it."""

    terrain: Terrain
    merged: int
    settings: Settings
    levels_m: Sequence[float]  # of visibility
    known: Sequence[tuple[Verdict, NDArray]]  # the test objects and finds, each with its place
    test_score: float | None = None

    def known_in(self, tile: Tile) -> list[int]:
        """Return the indices into `known` of the targets on a tile's core."""
        return [index for index, (_, place_m) in enumerate(self.known) if tile.core.cells_at(place_m) >= 0]

    def __call__(
        self, job: tuple[Tile, Sequence[StoredFrame]], executor: Executor = SERIAL
    ) -> tuple[TileEvidence | None, set[int]]:
        """Return a tile's evidence, if it has any look, and the frames that showed too little ground to count."""
        tile, frames = job
        looks = take_looks(frames, self.terrain, tile.around.finer(self.merged), executor)
        too_small = {look.frame for look in looks if len(look.cells) < MIN_CELLS}
        looks = [look for look in looks if look.frame not in too_small]
        older = any(detection.version < DETECTION_VERSION for _, _, detection, *_ in frames)
        return replace(self._fuse(tile, looks, executor), older_model=older) if looks else None, too_small

    def _fuse(self, tile: Tile, looks: Sequence[Look], executor: Executor) -> TileEvidence:
        grid, test_score = tile.around.finer(self.merged), self.test_score
        if test_score is None:
            test_score = score_of_tests(looks, self.known, grid)
        looks, kept = suppress_clutter(looks, grid, test_score)
        fused, trust = FusedLooks(grid, looks, self.settings), scale_trust(looks)
        sure = surely_seen(looks, self.terrain, grid)
        seen = sure if sure.any() else True  # a flight with no sure ground stays on the map, with no POD

        def on_core(*maps: NDArray) -> NDArray:
            core_maps = np.zeros((len(maps), *tile.core.shape), np.float32)
            for own, values in zip(core_maps, maps, strict=True):
                means = mean_over(values * seen, grid, self.merged)
                own[tile.core.window(tile.around)] = means[tile.around.window(tile.core)]
            return core_maps

        def below(level_m: float) -> NDArray:
            ratio, pod, in_view = fused.from_below(level_m)
            ratio, pod = np.where(sure, ratio, 1.0), pod * sure
            return on_core(kept * trust * (1 - ratio), kept * trust * pod, in_view)

        def maps() -> tuple[NDArray, NDArray]:
            cells = np.concatenate([look.cells for look in looks])
            count = np.bincount(cells, minlength=grid.size)
            cover = cover_of_cells(cells, np.concatenate([look.cover for look in looks]), grid.size)
            overall = on_core(count > 0, count, best_clarity(looks, grid), *cover)
            return np.array([below(level_m) for level_m in self.levels_m]), overall

        def known(verdict: Verdict, place_m: NDArray) -> KnownTarget:
            showing = [look for look in looks if grid.cells_at(place_m) in look.cells]
            vouched = vouched_by(verdict, place_m, showing, fused.sensor, grid.cell_m)
            return KnownTarget(verdict, place_m, [look.frame for look in showing], vouched)

        sightings, tile_maps = executor.both(fused.sightings, maps)
        return TileEvidence(
            tile.core,
            *tile_maps,
            list(filter(tile.holds, joined(sightings, looks[0].detector))),
            {index: known(*self.known[index]) for index in self.known_in(tile)},
            test_score,
            fused.sensor.scaled_by(kept * trust),
            looks[0].detector,
            len(looks),
            np.concatenate([look.gsd_m[::16] for look in looks]),
            0 if fused.calibration else int((tile.core.cells_at(fused.injected.ground_m) >= 0).sum()),
            trust < 0.95,
        )

    def after(self, result: TileEvidence | None) -> "TileFusion":
        """What a test object scored in one tile holds for the whole flight."""
        return replace(self, test_score=result.test_score) if result else self


@dataclass(frozen=True)
class FlightEvidence:
    """What `fuse_flight` returns."""

    results: tuple[Evidence, Performance] | None  # None if no frame showed enough
    too_small: set[int]  # the frames that showed too little ground to count


def fuse_flight(
    store: Store, reconstruction: Reconstruction, known: Sequence[Verdict], executor: Executor
) -> FlightEvidence:
    """Fuse a flight's stored detections under its reconstruction. Nothing is stored.

    `known` are the search's test objects and finds, which bear on the heights from which the detector could see.
    """
    settings, numbers = store.get(Settings), np.array(list(reconstruction.placed))
    assert settings.projection is not None
    frames = [(reconstruction.placed[n].camera, store.get(Frame, n)) for n in numbers.tolist()]
    outline = partial(_outline, reconstruction.terrain, settings.target.cell_m)
    outlines = list(executor.quiet.spread("", outline, frames, 32))
    boxes_m, usable = (np.array([each[column] for each in outlines]) for column in (0, 1))
    if not usable.any():
        return FlightEvidence(None, set(reconstruction.placed))
    fine = Grid.around(boxes_m.reshape(-1, 2), settings.target.cell_m, settings.target.cell_m)
    merged = merging_for([fine])
    heights_m = reconstruction.terrain.clearance_m(np.array([camera.position_m for camera, _ in frames]))
    visibility, grid = assumed_visibility(heights_m[usable]), fine.coarser(merged)
    places = [(each, settings.projection.east_north((each.lat, each.lon))) for each in known]
    fusion = TileFusion(reconstruction.terrain, merged, settings, visibility.heights_m, places)

    def job(tile: Tile) -> tuple[Tile, list[StoredFrame]]:
        return tile, stored_frames(store, reconstruction, numbers[tile.frames].tolist())

    results, too_small = [], set()
    for result, small in _fused(fusion, tiles_of(grid, merged, boxes_m), job, executor):
        results += [result] if result else []
        too_small |= small
    if not results:
        return FlightEvidence(None, too_small)
    height_of = {
        n: h for n, h in zip(numbers.tolist(), heights_m.tolist(), strict=True) if n not in too_small
    }
    sightings = once_each([result.sightings for result in results])
    targets = [each for _, each in sorted(item for result in results for item in result.known.items())]
    visibility = assumed_visibility(heights_m[usable], _usual_clarity(results))
    test = tested_visibility(visibility, height_of, sightings, targets, fine.cell_m)
    evidence = replace(_evidence(grid, merged, results, test), sightings=Sightings.of(sightings))
    performance = replace(
        _performance(reconstruction, settings.target, results, height_of, test),
        viewpoints_m=np.array(
            [(*reconstruction.placed[n].camera.position_m[:2], h) for n, h in height_of.items()], np.float32
        ),
        thermal=frames[0][1].thermal,
    )
    return FlightEvidence((evidence, performance), too_small)


def _usual_clarity(results: Sequence[TileEvidence]) -> float:
    """Return the median over the ground seen."""
    seen, clarity = (np.concatenate([result.overall[row].ravel() for result in results]) for row in (0, 2))
    return float(np.median(clarity[seen > 0] / seen[seen > 0])) if seen.any() else 1.0


def _outline(terrain: Terrain, cell_m: float, frame: tuple[Camera, Frame]) -> tuple[NDArray, bool]:
    """Return the corners of a box round the ground in a frame, and whether enough of that seems searched."""
    outline_m = footprint(frame[0], terrain)
    box_m = np.array([outline_m.min(axis=0), outline_m.max(axis=0)])
    cells = np.prod(box_m[1] - box_m[0]) / cell_m**2
    return box_m, cells * is_searched(*frame, terrain.drape(outline_m)).mean() >= MIN_CELLS


def _fused(
    fusion: TileFusion,
    tiles: Sequence[Tile],
    job: Callable[[Tile], tuple[Tile, list[StoredFrame]]],
    executor: Executor,
) -> Iterator[tuple[TileEvidence | None, set[int]]]:
    """The tiles with a test object come first, as the others need its score. Those go side by side."""
    first = tiles if len(tiles) == 1 else [tile for tile in tiles if fusion.known_in(tile)]
    rest = [tile for tile in tiles if tile not in first]
    done, total = 0, sum(len(tile.frames) for tile in tiles)
    for tile in first:
        yield (result := fusion(job(tile), executor.part(done, total)))
        fusion, done = fusion.after(result[0]), done + len(tile.frames)
    results = executor.quiet.for_large_items(MAX_AT_ONCE).map(
        "", executor.shared(fusion, total), map(job, rest)
    )
    for result, tile in zip(results, rest, strict=True):
        yield result
        executor.report("Combining the photos", done := done + len(tile.frames), total)


def _evidence(grid: Grid, merged: int, results: Sequence[TileEvidence], test: VisibilityEstimate) -> Evidence:
    """Average over the visibility: at each level, only the looks from below it tell anything."""
    probabilities, maps = (
        np.array(test.visibility.probabilities, np.float32),
        np.zeros((10, *grid.shape), np.float32),
    )
    for result in results:
        maps[:, *grid.window(result.grid)] = np.concatenate(
            [np.tensordot(probabilities, result.by_level, 1), result.overall]
        )
    return evidence_from_means(grid, merged, *maps)


def _performance(
    reconstruction: Reconstruction,
    target: Target,
    results: Sequence[TileEvidence],
    height_of: dict[int, float],
    test: VisibilityEstimate,
) -> Performance:
    height_m = float(np.median(list(height_of.values())))
    gsd_m = float(np.median(np.concatenate([result.gsds_m for result in results])))
    detail = target.size_m / gsd_m / target.fewest_px
    sensor = max(results, key=lambda result: result.frames).sensor
    return Performance(
        sensor.model,
        results[0].detector,
        len(height_of),
        sum(not reconstruction.placed[frame].matched for frame in height_of),
        sum(result.injected for result in results),
        height_m,
        gsd_m,
        test.seen_from_m,
        test.missed_from_m,
        1 - test.visibility.probability_to_see(height_m),
        height_m * detail if detail < 0.95 else None,
        any(result.out_of_scale for result in results),
        conspicuity=sensor.conspicuity,
        assumed_blind=1 - test.assumed.probability_to_see(height_m),
        older_model=any(result.older_model for result in results),
    )

"""A registered flight, fused a piece at a time and folded into its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from skysift.belief import ObservationModel
from skysift.belief.fit import FEWEST_CELLS
from skysift.crew import Crew
from skysift.geo.grid import Grid
from skysift.search.evidence.coarsening import folded, mean_over, merging_for
from skysift.search.evidence.fusing import Fused, scale_trust, take_looks
from skysift.search.evidence.looks import Look, footprint
from skysift.search.evidence.pieces import Piece, once_each, pieces_of
from skysift.search.evidence.visibility import Tested, assumed, tested
from skysift.search.evidence.warmth import against_the_crowd, joined, score_of_tests
from skysift.search.stored.records import Evidence, Ground, Performance, Settings, Sighting, Verdict
from skysift.search.stored.store import Store


@dataclass(frozen=True)
class Folded:
    results: tuple[Evidence, Performance] | None  # None if no frame showed enough
    too_small: set[int]  # the frames that showed too little ground to count


def fold_flight(store: Store, ground: Ground, known: Sequence[Verdict], crew: Crew) -> Folded:
    """`known` are the test objects and finds."""
    if not ground.placed:
        return Folded(None, set())
    settings, numbers = store.get(Settings), np.array(list(ground.placed))
    outlines = (footprint(placement.camera, ground.terrain) for placement in ground.placed.values())
    boxes_m = np.array([(outline.min(axis=0), outline.max(axis=0)) for outline in outlines])
    fine = Grid.around(boxes_m.reshape(-1, 2), settings.target.cell_m, settings.target.cell_m)
    merged = merging_for([fine])
    flight = _Flight(ground, fine.coarser(merged), merged, settings, known)
    # What a test object scored holds for the whole flight, so the pieces with one come first.
    pieces = sorted(pieces_of(flight.grid, merged, boxes_m), key=lambda piece: not flight.known_in(piece))
    done, total = 0, sum(len(piece.frames) for piece in pieces)
    for piece in pieces:
        frames, grid = numbers[piece.frames].tolist(), piece.around.finer(merged)
        flight.add(piece, take_looks(store, ground, frames, grid, crew.part(done, total)))
        done += len(frames)
    return Folded(flight.results() if flight.sightings else None, flight.too_small)


class _Flight:
    """The pieces so far. The chance of each visibility is known only at the end, so each has maps of its own."""

    def __init__(
        self, ground: Ground, grid: Grid, merged: int, settings: Settings, known: Sequence[Verdict]
    ) -> None:
        assert settings.projection is not None
        self.ground, self.grid, self.merged, self.settings = ground, grid, merged, settings
        self.known = [(each, settings.projection.east_north((each.lat, each.lon))) for each in known]
        self.too_small: set[int] = set()
        self.sightings: list[list[Sighting]] = []
        self._height_m = {
            number: float(ground.terrain.clearance_m(placement.camera.position_m))
            for number, placement in ground.placed.items()
        }
        self._in_view: list[list[int]] = [[] for _ in known]  # the frames that show each
        self._test_score: float | None = None
        self._by_level: list[NDArray] = []  # each is (3, rows, columns): shortfall, POD and being in view
        self._seen, self._crowns, self._looks = np.zeros((3, *grid.shape), np.float32)
        self._models: list[tuple[int, ObservationModel]] = []
        self._resolutions_m: list[NDArray] = []
        self._planted, self._out_of_scale = 0, False

    def known_in(self, piece: Piece) -> list[int]:
        return [index for index, (_, place_m) in enumerate(self.known) if piece.core.cells_at(place_m) >= 0]

    def add(self, piece: Piece, taken: Sequence[Look]) -> None:
        self.too_small |= {look.frame for look in taken if len(look.cells) < FEWEST_CELLS}
        looks: Sequence[Look] = [look for look in taken if look.frame not in self.too_small]
        if not looks:
            return
        grid = piece.around.finer(self.merged)
        if not self._by_level:
            self._visibility = assumed(np.array(list(self._heights_m().values())))
            self._by_level = [np.zeros((3, *self.grid.shape), np.float32) for _ in self._visibility.heights_m]
        for index in self.known_in(piece):
            cell = grid.cells_at(self.known[index][1])
            self._in_view[index] = [look.frame for look in looks if cell in look.cells]
        if self._test_score is None:
            self._test_score = score_of_tests(looks, self.known, grid)
        looks, kept = against_the_crowd(looks, grid, self._test_score)
        fused, trust = Fused(grid, looks, self.settings), scale_trust(looks)
        self.sightings.append(list(filter(piece.holds, joined(fused.sightings(), looks[0].detector))))

        def paste(whole: NDArray, values: NDArray) -> None:
            part = mean_over(values, grid, self.merged)[piece.around.window(piece.core)]
            whole[self.grid.window(piece.core)][piece.core.window(piece.around)] = part

        for level_m, maps in zip(self._visibility.heights_m, self._by_level, strict=True):
            ratio, pod, in_view = fused.from_below(level_m)
            for whole, values in zip(
                maps, (kept * trust * (1 - ratio), kept * trust * pod, in_view), strict=True
            ):
                paste(whole, values)
        cells = np.concatenate([look.cells for look in looks])
        count = np.bincount(cells, minlength=grid.size)
        crowns = np.bincount(cells, np.concatenate([look.canopy for look in looks]), grid.size)
        paste(self._seen, count > 0)
        paste(self._looks, count)
        # A crown leans across the ground from frame to frame; what is hidden in most frames is under it.
        paste(self._crowns, np.clip((crowns / np.maximum(count, 1) - 0.15) / 0.55, 0, 1))

        self._detector = looks[0].detector
        self._models.append((len(looks), fused.model))
        self._resolutions_m.append(np.concatenate([look.resolution_m[::16] for look in looks]))
        self._out_of_scale |= trust < 0.95
        if not fused.calibration:
            self._planted += int((piece.core.cells_at(fused.planted.ground_m) >= 0).sum())

    def results(self) -> tuple[Evidence, Performance]:
        sightings = once_each(self.sightings)
        known = [(*each, frames) for each, frames in zip(self.known, self._in_view, strict=True)]
        test = tested(self._visibility, self._heights_m(), sightings, known, self.grid.cell_m / self.merged)
        # Average over the visibility: at each level, only the looks from below it tell anything.
        chances = np.array(test.visibility.probabilities, np.float32)
        shortfall, pod, visible = np.tensordot(chances, self._by_level, 1)
        evidence = folded(
            self.grid, self.merged, shortfall, pod, visible, self._seen, self._crowns, self._looks
        )
        return replace(evidence, sightings=sightings), self._performance(test)

    def _heights_m(self) -> dict[int, float]:
        return {frame: height_m for frame, height_m in self._height_m.items() if frame not in self.too_small}

    def _performance(self, test: Tested) -> Performance:
        heights_m, target = self._heights_m(), self.settings.target
        height_m = float(np.median(list(heights_m.values())))
        resolution_m = float(np.median(np.concatenate(self._resolutions_m)))
        detail = target.size_m / resolution_m / target.fewest_px
        return Performance(
            max(self._models, key=lambda each: each[0])[1],
            self._detector,
            len(heights_m),
            sum(not self.ground.placed[frame].matched for frame in heights_m),
            self._planted,
            height_m,
            resolution_m,
            test.seen_from_m,
            test.missed_from_m,
            1 - test.visibility.chance_to_see(height_m),
            height_m * detail if detail < 0.95 else None,
            self._out_of_scale,
        )

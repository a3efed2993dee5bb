"""One flight's frames, placed on one ground."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from skysift.crew import ALONE, Crew
from skysift.geo.grid import Grid
from skysift.geo.terrain import Terrain
from skysift.register.anchors import Earlier
from skysift.register.blocks import blocks_of, touching, waves_of
from skysift.register.doubts import Doubts
from skysift.register.features import Features
from skysift.register.ground import Points, datum_shift_m, fit_ground, join_grounds
from skysift.register.poses import FEWEST_SIGHTS, Matched, Offset, solve
from skysift.register.shots import Placement, Shot

LEVEL_ENOUGH = 0.1  # of the height flown


@dataclass(frozen=True, eq=False)
class Registration:
    """Heights are above the flight's take-off point."""

    placements: list[Placement | str]  # for a frame that cannot be placed, the reason
    terrain: Terrain
    anchored: bool  # to the earlier flight


@dataclass(frozen=True, eq=False)
class _Placed:
    """One block, without the features and the points that it was placed by."""

    doubts: Doubts
    offset: Offset | None
    terrain: Terrain | None  # None if the overlap did not measure it
    measured_m: NDArray  # (n, 2): some of the places where it did


def register(
    shots: Sequence[Shot],
    dem: Terrain | None = None,
    takeoff_m: float | None = None,
    crew: Crew = ALONE,
    earlier: Earlier | None = None,
    *,
    level_only: bool = False,
    features: Callable[[int], Features] | None = None,
) -> Registration:
    """Refine the poses of frames, given in the order in which they were taken, and measure the ground.

    With `level_only`, the terrain model is raised or lowered to meet that ground, but not bent. `features`
    stands in for the shots' own, so that a long flight holds only those of the blocks in hand.
    """
    where = np.array([shot.position_m for shot in shots])
    blocks = blocks_of(where, np.arange(len(shots)))
    touch, features_of = touching(shots, blocks), features or (lambda index: shots[index].features)
    first = None
    if earlier:
        first = int(np.argmax([len(earlier.in_reach([shots[i] for i in block])) for block in blocks]))
    placed: dict[int, _Placed] = {}
    offset: Offset | None = None
    inner = crew if len(blocks) == 1 else replace(crew, progress=None)

    def match(number: int) -> Matched:
        anchors = [earlier] if earlier else []
        for other in sorted(placed):
            if touch[number, other] and (terrain := placed[other].terrain):
                anchors.append(_anchors(placed[other].doubts, blocks[other], features_of, terrain))
        own = [replace(shots[i], features=features(i)) if features else shots[i] for i in blocks[number]]
        return Matched.of(own, anchors, inner)

    def place(found: Matched) -> _Placed:
        shift_m = offset.shift_m if offset else np.zeros(3)
        doubts, points, new = solve(found, shift_m, None if offset else earlier)
        terrain = _measured_ground(found.own, points, dem, level_only)
        return _Placed(doubts, new, terrain, points.position_m[::16, :2].copy())

    for wave in waves_of(touch, first):
        done = replace(crew, progress=None).map("", place, map(match, wave))
        for number, each in zip(wave, done, strict=True):
            placed[number] = each
            if crew.progress and len(blocks) > 1:
                crew.progress("Matching overlaps", sum(len(blocks[n]) for n in placed), len(shots))
        if earlier and offset is None:  # what the first block finds holds for all the others
            offset = placed[wave[0]].offset
            earlier = earlier.raised(offset.rise_m) if offset else None

    measured = [(each.terrain, each.measured_m) for each in placed.values() if each.terrain]
    if not measured:
        terrain, level_error_m = _given_ground(shots, dem, takeoff_m)
    else:
        terrain, level_error_m = (
            measured[0][0] if len(blocks) == 1 else join_grounds(measured, dem, where),
            0.0,
        )
    placements = {
        index: placed[number].doubts.place(rank, terrain, level_error_m)
        for number, block in enumerate(blocks)
        for rank, index in enumerate(block.tolist())
    }
    return Registration([placements[index] for index in range(len(shots))], terrain, offset is not None)


def _anchors(
    doubts: Doubts, block: NDArray, features: Callable[[int], Features], terrain: Terrain
) -> Earlier:
    matched = np.flatnonzero(doubts.matched[: len(block)])
    return Earlier([doubts.cameras[i] for i in matched], lambda i: features(block[matched[i]]), terrain)


def _measured_ground(
    shots: Sequence[Shot], points: Points, dem: Terrain | None, level_only: bool
) -> Terrain | None:
    if len(points.error_m) < 2 * FEWEST_SIGHTS:
        return None
    # Better than a typed elevation, as the model's datum does not come into it.
    base = Terrain.flat() if dem is None else Terrain(dem.grid, dem.height_m + datum_shift_m(points, dem))
    if level_only:
        return base
    where = np.array([shot.position_m for shot in shots])
    height_m = max(float(np.median(where[:, 2]) - np.median(points.position_m[:, 2])), 8.0)
    cell_m = height_m / 8 if dem is None else min(height_m / 8, max(dem.grid.cell_m, 2.0))
    grid = Grid.around(np.concatenate([where, points.position_m])[:, :2], cell_m, margin_m=1.5 * height_m)
    return fit_ground(points, base, grid)


def _given_ground(
    shots: Sequence[Shot], dem: Terrain | None, takeoff_m: float | None
) -> tuple[Terrain, float]:
    """Return the ground where the overlap did not measure it, and the error in its level."""
    if dem is None:
        return Terrain.flat(), 0.0
    where, level_error_m = np.array([shot.position_m for shot in shots]), 0.0
    if takeoff_m is None:
        takeoff_m, level_error_m = float(np.median(dem.height_at(where))), float(np.ptp(dem.height_m)) / 3
        # Only on nearly level ground does it not matter where the drone took off.
        if shots[0].height_measured and level_error_m > LEVEL_ENOUGH * np.median(where[:, 2]):
            level_error_m = math.inf
    return Terrain(dem.grid, dem.height_m - takeoff_m), level_error_m

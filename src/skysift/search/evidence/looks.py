"""From a frame's score map to one score for each cell that it saw."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.belief.fit import MIN_CELLS
from skysift.geo.camera import Camera
from skysift.geo.footprint import cells_in_view, footprint
from skysift.geo.grid import Grid, Terrain
from skysift.parallel import Executor
from skysift.register.placement import Placement
from skysift.search.frames.reading import typical_gsd_m
from skysift.search.stored.records import (
    SCALE_RANGE,
    Detection,
    Frame,
    FrameCover,
    Reconstruction,
    is_searched,
    sample,
)
from skysift.search.stored.store import Store

SLACK_M = 0.2  # how far registration may leave one frame from another
RESCALE_BEYOND = 1.25  # a frame is scored again if the ground proves this much nearer or farther than tagged
LOOKS_A_JOB = 4

StoredFrame = tuple[int, Frame, Detection, FrameCover, Placement]


@dataclass(frozen=True, eq=False)
class Look:
    """One frame's view of the map: the cells that it searched, its peaks, and its injected targets.

    `cells` are flat indices into a grid, and `scores`, `gsd_m`, `cover` and `clarity` have a row for each. The
    `peak_` arrays have a row for each detection, and the `injected_` arrays one for each injected target. Points
    are east, north and height above take-off, and `height_m` is the camera's AGL.
    """

    frame: int
    detector: str
    placement: Placement
    height_m: float
    scale_error: float  # the log of the true GSD over the one that the frame was scored at
    cells: NDArray
    scores: NDArray
    gsd_m: NDArray
    cover: NDArray  # (cells, 4): the fractions of canopy, scrub, water and unknown ground
    peak_at: NDArray
    peak_ground_m: NDArray  # (n, 3)
    peak_score: NDArray
    peak_colour: NDArray
    injected_ground_m: NDArray  # (m, 3)
    injected_score: NDArray
    injected_canopy: NDArray
    clarity: NDArray  # of the picture at each cell, from 0 to 1
    injected_clarity: NDArray
    peak_person: NDArray | None = None  # these two as in `Detection`
    peak_appearance: NDArray | None = None

    def of_cells(self, kept: NDArray) -> "Look":
        """Return the look at only the cells that a mask over `cells` keeps. Peaks and injected targets stay."""
        columns = ("cells", "scores", "gsd_m", "cover", "clarity")
        return replace(self, **{name: getattr(self, name)[kept] for name in columns})


def shows_enough(camera: Camera, frame: Frame, terrain: Terrain, cell_m: float) -> bool:
    """Whether the frame's look will have cells enough to count."""
    points_m = cells_in_view(camera, terrain, Grid.around(footprint(camera, terrain), cell_m, cell_m))[1]
    return bool(is_searched(camera, frame, points_m).sum() >= MIN_CELLS)


def surely_seen(looks: Sequence[Look], terrain: Terrain, grid: Grid) -> NDArray:
    """Return a (cells,) mask of the ground that was in view even if each unchecked height is as low as is credible."""
    seen = np.zeros(grid.size, bool)
    for look in looks:
        if look.placement.checks.min_height_fraction < 1:
            seen[look.cells] |= look.placement.surely_shows(terrain.drape(grid.centres_m(look.cells)))
        else:
            seen[look.cells] = True
    return seen


def stored_frames(store: Store, reconstruction: Reconstruction, numbers: Iterable[int]) -> list[StoredFrame]:
    """Read what `take_look` needs of each of these frames, which must be placed."""
    return [
        (n, store.get(Frame, n), store.get(Detection, n), store.get(FrameCover, n), reconstruction.placed[n])
        for n in numbers
    ]


def take_looks(frames: Sequence[StoredFrame], terrain: Terrain, grid: Grid, executor: Executor) -> list[Look]:
    """Return `take_look` of each frame, in order."""
    return list(
        executor.spread("Combining the photos", partial(_take_look, terrain, grid), frames, LOOKS_A_JOB)
    )


def _take_look(terrain: Terrain, grid: Grid, frame: StoredFrame) -> Look:
    return take_look(*frame, terrain, grid)


def take_look(
    number: int,
    frame: Frame,
    detection: Detection,
    cover: FrameCover,
    placement: Placement,
    terrain: Terrain,
    grid: Grid,
) -> Look:
    """Project a frame's scores, peaks and injected targets onto the terrain, and sample them on `grid`.

    A cell gets the best score in it or just beside it. Cells that are masked, or whose GSD is over `SCALE_RANGE`
    times from the one that the frame was scored at, are left out, so a look may have none.
    """
    camera, size = placement.camera, (placement.camera.lens.width, placement.camera.lens.height)
    cells, points, at = cells_in_view(camera, terrain, grid)
    searched = is_searched(camera, frame, points) & placement.shows_ground(at)
    scores, canopy = detection.scores.values(), cover.canopy.values()
    clarity = detection.clarity.values() if detection.clarity else np.ones((1, 1), np.float32)
    ground = 1 - cover.sky.values() if cover.sky else np.ones((1, 1), np.float32)
    # A cell takes the best score in it or just beside it, so that a target on a border loses nothing.
    reach = max(round((0.6 * grid.cell_m + SLACK_M) / frame.resolution_m * scores.shape[1] / size[0]), 1)
    if placement.mask is not None:  # a caption's score must not spread to the cells beside it
        masked = cv2.resize(placement.mask.astype(np.float32), scores.shape[::-1]) > 0
        scores = np.where(masked, scores.min(), scores)
    pooled = cv2.dilate(scores, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2))
    peaks = terrain.ground_from_pixels(camera, detection.peak_at * size)
    injected = terrain.ground_from_pixels(camera, detection.planted[:, :2] * size)
    # Ground that is too far off for the detector to resolve raises no candidates, and earns no POD.
    on_ground = camera.gsd_m(peaks) < SCALE_RANGE * frame.resolution_m
    on_ground &= placement.shows_ground(detection.peak_at)
    usable = is_searched(camera, frame, injected) & placement.shows_ground(detection.planted[:, :2])
    return Look(
        number,
        frame.detector,
        placement,
        float(terrain.clearance_m(camera.position_m)),
        math.log(typical_gsd_m(camera, terrain) / frame.resolution_m),
        cells[searched],
        sample(pooled, at[searched]),
        camera.gsd_m(points[searched]).astype(np.float32),
        cover.fractions_at(at[searched]),
        detection.peak_at[on_ground],
        peaks[on_ground],
        detection.peak_score[on_ground],
        detection.peak_colour[on_ground],
        injected[usable],
        detection.planted[usable, 2],
        sample(canopy, detection.planted[usable, :2]),
        sample(clarity, at[searched]) * sample(ground, at[searched]),
        sample(clarity, detection.planted[usable, :2]),
        None if detection.peak_person is None else detection.peak_person[on_ground],
        None if detection.peak_appearance is None else detection.peak_appearance[on_ground],
    )

"""How a scan spends its time: which frames come first, and how many targets are injected into each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from skysift.belief import ObservationModel, ScoreProcess
from skysift.belief.belief import most_informative
from skysift.belief.priors import Prior
from skysift.geo.footprint import cells_in_view, footprint
from skysift.geo.grid import Grid, Terrain
from skysift.geo.projection import Projection
from skysift.search.evidence.coarsening import merging_for
from skysift.search.frames.flights import runs_of
from skysift.search.frames.reading import tagged_camera
from skysift.search.stored.records import Frame

CELLS_A_FRAME = 300
# No score is known yet, so the order rests on how detectors usually behave: mostly the same from any side.
_EMPTY = ScoreProcess(0.0, 0.2, (20.0, 20.0, 20.0), 0.15, 0.65)
TYPICAL = ObservationModel(_EMPTY, replace(_EMPTY, mean=3.0))
INJECTED_A_FLIGHT = 450  # which give its POD a standard error under 0.025
MIN_INJECTED_A_FRAME = 4  # in each frame, so that all the ground has some


def with_injection_counts(frames: Sequence[Frame], fraction_read: float = 1.0) -> list[Frame]:
    """Return the frames, each with its part of its flight's injected targets. Each costs a run of the verifier."""
    frames = list(frames)
    for run in runs_of(frames):
        count = max(math.ceil(INJECTED_A_FLIGHT / (fraction_read * len(run))), MIN_INJECTED_A_FRAME)
        for index in run:
            frames[index] = replace(frames[index], max_injected=min(count, frames[index].max_injected))
    return frames


def by_information(
    frames: Sequence[Frame], done: Sequence[Frame], prior: Prior | None, projection: Projection
) -> Iterator[int]:
    """Yield the indices of `frames`, each time the one that adds most information to those before it and to `done`.

    This is the greedy order of Teacy et al. (2015), section 5.2. It uses the tags and flat ground, and no pixels.
    """
    flat = Terrain.flat()
    cameras = [tagged_camera(f.tags, projection.east_north(f.lat_lon)) for f in (*frames, *done)]
    outlines = [footprint(camera, flat) for camera in cameras]
    area_m2 = np.median([np.ptp(outline, axis=0).prod() for outline in outlines])
    grid = Grid.around(np.concatenate(outlines), float(area_m2 / CELLS_A_FRAME) ** 0.5)
    each = [cells_in_view(camera, flat, grid)[0] for camera in cameras]
    shown = np.unique(np.concatenate(each))  # the ground between two areas takes no room
    views = [
        (camera.position_m, np.searchsorted(shown, cells))
        for camera, cells in zip(cameras, each, strict=True)
    ]
    mass = np.ones(len(shown))
    if prior:
        coarse = grid.coarser(merging_for([grid]))
        mass = prior.mass(coarse, projection).ravel()[coarse.cells_at(grid.centres_m(shown))]
    probability = 1e-3 * (mass / max(mass.max(), 1e-300) + 1e-4)
    for _, cells in views[len(frames) :]:
        probability[cells] *= 0.4  # about what a look leaves of the value of the next
    return iter(most_informative(views[: len(frames)], probability, TYPICAL))

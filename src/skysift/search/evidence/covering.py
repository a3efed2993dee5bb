"""Finding what stands on the ground in each frame of a registered flight."""

from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from skysift.crew import Crew
from skysift.geo.camera import Camera
from skysift.geo.terrain import Terrain
from skysift.register.canopy import find_canopy
from skysift.register.relief import HIGHEST_M, LOWEST_M, choose_partners, measure_relief, texture
from skysift.search.frames.reading import typical_resolution_m
from skysift.search.stored.pictures import Map, from_file
from skysift.search.stored.records import Cover, Ground, Pictures
from skysift.search.stored.store import Store

COVERS_A_COMMIT = 64  # each commit waits for the disk
DECODED_KEPT = 48

Seen = tuple[Camera, bytes]  # a frame's camera and its reduced picture


def find_cover(store: Store, ground: Ground, crew: Crew) -> None:
    """Store each frame's relief and canopy."""
    placed, terrain = ground.placed, ground.terrain
    matched = np.array(ground.frames)[ground.placements.matched]
    tree = KDTree(ground.placements.positions_m[ground.placements.matched])

    def gather(number: int) -> list[Seen]:
        camera, partners = placed[number].camera, []
        if placed[number].matched:
            height_m = float(terrain.clearance_m(camera.position_m))
            near = tree.query_ball_point(camera.position_m, height_m, return_sorted=True)
            others = [placed[other].camera for other in matched[near].tolist()]
            partners = matched[near][choose_partners(camera, terrain, others)].tolist()
        return [(placed[n].camera, store.get(Pictures, n).reduced) for n in (number, *partners)]

    measure = crew.shared(_Measurer(terrain), len(placed))
    covers = crew.feeding.map("Finding canopy", measure, map(gather, placed), len(placed))
    found = zip(covers, placed, strict=True)
    while batch := list(islice(found, COVERS_A_COMMIT)):
        with store.transaction():
            for cover, number in batch:
                store.put(cover, number)


class _Measurer:
    def __init__(self, terrain: Terrain) -> None:
        self._terrain = terrain
        self._decoded: Callable[[bytes], tuple[NDArray, NDArray]] = lru_cache(DECODED_KEPT)(_decoded)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Measurer, (self._terrain,)

    def __call__(self, frames: list[Seen]) -> Cover:
        """Return the cover of the first frame; the others are its partners."""
        (camera, jpeg), terrain = frames[0], self._terrain
        picture, own = self._decoded(jpeg)
        partners = [(other, self._decoded(jpeg)[1]) for other, jpeg in frames[1:]]
        relief = measure_relief(camera, own, partners, terrain)
        resolution_m = typical_resolution_m(camera, terrain) * camera.lens.width / picture.shape[1]
        canopy = find_canopy(picture, resolution_m, relief)
        # Steps of a tenth, in both maps, keep them small.
        height_m = Map.of(np.minimum(relief.height_m, HIGHEST_M), LOWEST_M, LOWEST_M + 25.5)
        return Cover(height_m, Map.of(canopy, 0.0, 25.5))


def _decoded(jpeg: bytes) -> tuple[NDArray, NDArray]:
    picture = from_file(jpeg)
    return picture, texture(picture)

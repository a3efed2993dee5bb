"""Registering a stored flight, and finding what stands on its ground."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from skysift.crew import Crew
from skysift.geo.projection import Projection
from skysift.ingest.photo import lens_of
from skysift.register.anchors import Earlier
from skysift.register.canopy import find_canopy
from skysift.register.features import NO_FEATURES, Features
from skysift.register.flight import register
from skysift.register.relief import HIGHEST_M, LOWEST_M, choose_partners, measure_relief, texture
from skysift.register.shots import Shot
from skysift.search.frames.reading import typical_resolution_m
from skysift.search.frames.screening import in_time_order
from skysift.search.stored.pictures import Map, from_file
from skysift.search.stored.records import Cover, Frame, Ground, Pictures, Survey
from skysift.search.stored.store import Store

COVERS_A_COMMIT = 64  # each commit waits for the disk


def place_flight(store: Store, flight: int, projection: Projection, crew: Crew) -> Ground:
    numbers = store.flights()[flight]
    frames = [store.get(Frame, number) for number in numbers]
    order = in_time_order(frames)
    heights_m = _heights_m(frames)
    shots = [_shot(frames[i], heights_m[i], projection) for i in order]
    survey = store.find(Survey, flight) or Survey()
    before, earlier = _most_overlapped(store, flight, shots, frames[0].detector)
    registration = register(
        shots,
        survey.dem,
        survey.takeoff_m,
        crew,
        earlier,
        features=lambda i: store.get(Features, numbers[order[i]]),
    )
    placements = [
        "it shows no ground near enough to search"
        if not isinstance(p, str) and math.isnan(typical_resolution_m(p.camera, registration.terrain))
        else p
        for p in registration.placements
    ]
    return Ground(
        [numbers[i] for i in order],
        placements,
        registration.terrain,
        before if registration.anchored else None,
    )


def _most_overlapped(
    store: Store, flight: int, shots: Sequence[Shot], detector: str
) -> tuple[int | None, Earlier | None]:
    """Return the earlier flight to fit this one to. Colour and thermal pictures do not match."""

    def offered(ground: Ground) -> Earlier:
        matched = [number for number, placement in ground.placed.items() if placement.matched]
        cameras = [ground.placed[number].camera for number in matched]
        return Earlier(cameras, lambda index: store.get(Features, matched[index]), ground.terrain)

    offers = {
        number: offered(ground)
        for number, ground in store.all(Ground).items()
        if number < flight and store.get(Frame, ground.frames[0]).detector == detector
    }
    best = max(offers, key=lambda number: len(offers[number].in_reach(shots)), default=None)
    return best, None if best is None else offers[best]


def _heights_m(frames: Sequence[Frame]) -> NDArray:
    """One typed height stands for the flight as a whole; the tagged altitude says how it rose and fell."""
    height_m = np.array([frame.tags.height_m for frame in frames], float)
    altitude_m = np.array([None if f.height_measured else f.tags.altitude_m for f in frames], float)
    if np.isfinite(altitude_m).any():
        height_m += np.nan_to_num(altitude_m - np.nanmedian(altitude_m))
    return height_m


def _shot(frame: Frame, height_m: float, projection: Projection) -> Shot:
    tags = frame.tags
    north = projection.true_north_rad(*frame.lat_lon)
    return Shot(
        lens_of(tags),
        np.append(projection.east_north(frame.lat_lon), height_m),
        None if tags.yaw_deg is None else math.radians(tags.yaw_deg) + north,
        None if tags.pitch_deg is None else math.radians(tags.pitch_deg),
        math.radians(tags.roll_deg or 0.0),
        NO_FEATURES,
        frame.height_measured,
        None if frame.course_deg is None else math.radians(frame.course_deg) + north,
        tags.focal_assumed,
        tags.rounding_m,
    )


def find_cover(store: Store, ground: Ground, crew: Crew) -> None:
    """Store each frame's relief and canopy."""
    placed = ground.placed
    matched = [number for number, placement in placed.items() if placement.matched]
    cameras = [placed[number].camera for number in matched]
    cameras_m = np.reshape([camera.position_m for camera in cameras], (-1, 3))

    @lru_cache(maxsize=16 + 8 * crew.workers)
    def decoded(jpeg: bytes) -> tuple[NDArray, NDArray]:
        picture = from_file(jpeg)
        return picture, texture(picture)

    def gather(number: int) -> list[tuple[int, bytes]]:
        chosen = (
            choose_partners(placed[number].camera, ground.terrain, cameras, cameras_m)
            if placed[number].matched
            else []
        )
        return [(n, store.get(Pictures, n).reduced) for n in (number, *(matched[i] for i in chosen))]

    def measure(jpegs: list[tuple[int, bytes]]) -> Cover:
        camera, (picture, own) = placed[jpegs[0][0]].camera, decoded(jpegs[0][1])
        partners = [(placed[number].camera, decoded(jpeg)[1]) for number, jpeg in jpegs[1:]]
        relief = measure_relief(camera, own, partners, ground.terrain)
        resolution_m = typical_resolution_m(camera, ground.terrain) * camera.lens.width / picture.shape[1]
        canopy = find_canopy(picture, resolution_m, relief)
        # Steps of a tenth, in both maps, keep them small.
        height_m = Map.of(np.minimum(relief.height_m, HIGHEST_M), LOWEST_M, LOWEST_M + 25.5)
        return Cover(height_m, Map.of(canopy, 0.0, 25.5))

    covers = crew.map("Finding canopy", measure, map(gather, placed), len(placed))
    found = zip(covers, placed, strict=True)
    while batch := list(islice(found, COVERS_A_COMMIT)):
        with store.transaction():
            for cover, number in batch:
                store.put(cover, number)

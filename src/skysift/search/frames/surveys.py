"""Giving a flight its terrain model and its take-off point."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from skysift.errors import InputError
from skysift.geo.grid import Bounds
from skysift.geo.projection import Projection
from skysift.geo.rasters import read_terrain
from skysift.geo.terrain import Terrain
from skysift.search.frames.reading import tagged_camera
from skysift.search.frames.sorties import reopen
from skysift.search.stored.records import Frame, Survey
from skysift.search.stored.store import Store

FARTHEST_LAUNCH_M = 30_000.0


@dataclass(frozen=True)
class Elevation:
    """A terrain model, and where on it the drone took off: at a place, or at an elevation."""

    dem: Path | None = None
    launch: tuple[float, float] | None = None
    takeoff_m: float | None = None

    def __post_init__(self) -> None:
        if self.launch and self.takeoff_m is not None:
            raise InputError("Give --launch or --takeoff, not both.")
        if not self.dem and (self.launch or self.takeoff_m is not None):
            raise InputError("--launch and --takeoff tie a flight to a terrain model, so they need --dem.")
        if self.takeoff_m is not None and not -500 < self.takeoff_m < 9000:
            raise InputError(f"--takeoff must be an elevation from -500 to 9000 m, not {self.takeoff_m:g}.")

    def survey(self, frames: Sequence[Frame], projection: Projection) -> Survey:
        if self.dem is None:
            return Survey()
        bounds_m, takeoff_m = flown_bounds(frames, projection, reach=0.5), self.takeoff_m
        if self.launch:
            place_m = projection.east_north(self.launch)
            if not math.dist(place_m, bounds_m[:2]) < FARTHEST_LAUNCH_M:
                raise InputError("--launch is over 30 km from the flight; give the latitude first.")
            takeoff_m = _elevation_m(self.dem, projection, place_m)
        elif takeoff_m is None and (logged := frames[0].tags.launch):
            with suppress(InputError):  # the model may not reach that far, and the overlap may do without it
                takeoff_m = _elevation_m(self.dem, projection, projection.east_north(logged))
        return Survey(read_terrain(self.dem, projection, bounds_m), takeoff_m)

    def change_for(
        self, store: Store, flight: int, frames: Sequence[Frame], projection: Projection
    ) -> Survey | None:
        """Return the flight's survey, if that is news."""
        new, old = self.survey(frames, projection), store.find(Survey, flight) or Survey()
        same = old.dem and new.dem and np.array_equal(old.dem.height_m, new.dem.height_m)
        return None if new.dem is None or (same and new.takeoff_m in (None, old.takeoff_m)) else new

    def give_to(self, store: Store, flight: int, projection: Projection) -> None:
        if self.dem:
            frames = [store.get(Frame, number) for number in store.flights()[flight]]
            if survey := self.change_for(store, flight, frames, projection):
                keep_survey(store, flight, survey)


def keep_survey(store: Store, flight: int, survey: Survey) -> None:
    """Store it, and have the flight placed again."""
    store.put(survey, flight)
    reopen(store, flight)


def _elevation_m(dem: Path, projection: Projection, place_m: NDArray) -> float:
    east, north = place_m
    return float(read_terrain(dem, projection, (east - 1, north - 1, east + 1, north + 1)).height_at(place_m))


def flown_bounds(frames: Sequence[Frame], projection: Projection, reach: float = 1.0) -> Bounds:
    """Return a box round the cameras, wider by `reach` times the ground that a frame shows beside its camera."""
    places = projection.east_north([frame.lat_lon for frame in frames])
    cameras = [tagged_camera(frame.tags) for frame in frames[:: len(frames) // 20 + 1]]
    beside = [Terrain.flat().ground_from_pixels(camera, camera.lens.lattice(7))[:, :2] for camera in cameras]
    margin = reach * float(np.median([np.abs(np.nan_to_num(ground)).max() for ground in beside]))
    west, south = (places.min(axis=0) - margin).tolist()
    east, north = (places.max(axis=0) + margin).tolist()
    return west, south, east, north

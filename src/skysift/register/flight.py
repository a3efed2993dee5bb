"""One flight's frames, placed on one ground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skysift.crew import ALONE, Crew
from skysift.geo.camera import Camera, enu_from_camera
from skysift.geo.grid import Grid
from skysift.geo.terrain import Terrain
from skysift.register.adjust import FEATURE_ERROR, Start, adjust
from skysift.register.anchors import Earlier
from skysift.register.angles import Link, find_pitches, groups_of, plausible_links, solve_headings
from skysift.register.doubts import Doubts
from skysift.register.ground import Points, datum_shift_m, fit_ground
from skysift.register.pairs import Pair, match_pair, neighbours, span
from skysift.register.shots import Placement, Shot
from skysift.register.tracks import Tracks, join_tracks, triangulate

FEWEST_SIGHTS = 10  # of points that agree with the other frames, for a frame to count as matched
LEVEL_ENOUGH = 0.1  # of the height flown


@dataclass(frozen=True, eq=False)
class Registration:
    """Heights are above the flight's take-off point."""

    placements: list[Placement | str]  # for a frame that cannot be placed, the reason
    terrain: Terrain
    anchored: bool  # to the earlier flight


def register(
    shots: Sequence[Shot],
    dem: Terrain | None = None,
    takeoff_m: float | None = None,
    crew: Crew = ALONE,
    earlier: Earlier | None = None,
    *,
    level_only: bool = False,
) -> Registration:
    """Refine the poses of frames, given in the order in which they were taken, and measure the ground.

    With `level_only`, the terrain model is raised or lowered to meet that ground, but not bent.
    """
    own = shots
    matches = crew.map("Matching overlaps", lambda ends: match_pair(own, *ends), neighbours(own))
    pairs = [pair for pair in matches if pair]
    fixed, ties = earlier.match(own, crew) if earlier else ([], [])
    shots, pitches = [*own, *fixed], np.append(find_pitches(own, pairs), [s.pitch_rad or 0.0 for s in fixed])
    start, links = _start(shots, pairs + ties, pitches)
    if earlier and start.anchored.any():
        shots = earlier.levelled(shots, start.above_ground_m, start.anchored)

    cameras = [Camera(s.lens, s.position_m, turn) for s, turn in zip(shots, start.rotation, strict=True)]
    refined, matched, points = cameras, np.zeros(len(shots), bool), Points(np.empty((0, 3)), np.empty(0))
    if links:
        tracks = join_tracks(shots, [link.pair for link in links])
        refined = adjust(shots, start, tracks.thinned())
        matched, points = _measure(shots, refined, tracks, start.above_ground_m)
    moves = [refined[i].position_m - shots[i].position_m for i in np.flatnonzero(matched & start.anchored)]
    shift_m = np.median(moves, axis=0) if moves else np.zeros(3)
    cameras = [
        refined[i] if matched[i] else _by_tags(shot, pitches[i], cameras[i], shift_m)
        for i, shot in enumerate(shots)
    ]
    terrain, level_error_m = _ground(own, points, dem, takeoff_m, level_only)
    doubts = Doubts(shots, cameras, matched, pitches, links, terrain, level_error_m)
    return Registration([doubts.place(index) for index in range(len(own))], terrain, bool(moves))


def _start(shots: Sequence[Shot], pairs: Sequence[Pair], pitches: NDArray) -> tuple[Start, list[Link]]:
    yaws, heights, links = solve_headings(shots, plausible_links(shots, pairs, pitches))
    fixed, group = np.array([shot.fixed for shot in shots]), groups_of(links, len(shots))
    yaws[fixed] = [shot.yaw_rad for shot in shots if shot.fixed]
    rotations = [
        enu_from_camera(yaw, np.nan_to_num(pitch, nan=-math.pi / 2), shot.roll_rad)
        for shot, yaw, pitch in zip(shots, yaws, pitches, strict=True)
    ]
    anchored = np.isin(group, group[fixed]) & ~fixed
    return Start(np.array(rotations), yaws, heights, np.bincount(group)[group], anchored), links


def _by_tags(shot: Shot, pitch_rad: float, guess: Camera, shift_m: NDArray) -> Camera:
    """Place a frame that was not matched, moving it as the rest of its flight was moved."""
    known = shot.yaw_rad is not None and np.isfinite(pitch_rad)
    rotation = enu_from_camera(shot.yaw_rad or 0.0, pitch_rad, shot.roll_rad) if known else guess.rotation
    return Camera(shot.lens, shot.position_m + shift_m, rotation)


def _measure(
    shots: Sequence[Shot], cameras: Sequence[Camera], tracks: Tracks, heights_m: NDArray
) -> tuple[NDArray, Points]:
    """Return which frames agree with the others, and the points whose height they measure."""
    order = np.argsort(tracks.frame, kind="stable")
    rays = np.empty((len(order), 3))
    groups = np.split(order, np.cumsum(np.bincount(tracks.frame, minlength=len(shots)))[:-1])
    for camera, rows in zip(cameras, groups, strict=True):
        rays[rows] = camera.rays_from_pixels(tracks.at[rows] * (camera.lens.width, camera.lens.height))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    origins = np.array([camera.position_m for camera in cameras])[tracks.frame]
    points, variance = triangulate(tracks, origins, rays)
    noise = FEATURE_ERROR * np.array([span(shot) for shot in shots])[tracks.frame]
    height = heights_m[tracks.frame]
    offset = points[tracks.point] - origins
    miss_m = np.linalg.norm(np.cross(offset, rays), axis=1)
    fits = miss_m < 2.5 * noise * np.maximum(np.linalg.norm(offset, axis=1), height)
    agreeing = np.bincount(tracks.frame, fits, len(shots))
    matched = (agreeing >= FEWEST_SIGHTS) & (agreeing > 0.3 * np.bincount(tracks.frame, minlength=len(shots)))
    error_m = 0.7 * noise.mean() * np.sqrt(variance)
    ahead = (offset * rays).sum(axis=1) > 0.2 * height
    sound = fits & matched[tracks.frame] & ahead & (error_m[tracks.point] < 0.04 * height)
    sound &= _wide_enough(tracks, origins)[tracks.point]
    kept = tracks.total((~sound).astype(int)) == 0
    return matched, Points(points[kept], error_m[kept])


def _wide_enough(tracks: Tracks, origins_m: NDArray) -> NDArray:
    """Return the points that can give a depth: a step of a metre or so is lost in the GPS's noise."""
    sights = np.bincount(tracks.point)
    centre = tracks.total(origins_m) / sights[:, None]
    return tracks.total(((origins_m - centre[tracks.point]) ** 2).sum(axis=1)) / sights > 0.7**2


def _ground(
    shots: Sequence[Shot], points: Points, dem: Terrain | None, takeoff_m: float | None, level_only: bool
) -> tuple[Terrain, float]:
    """Return the ground, and the error in its level where neither the overlap nor the user gave that."""
    where = np.array([shot.position_m for shot in shots])
    measured = len(points.error_m) >= 2 * FEWEST_SIGHTS
    base, level_error_m = Terrain.flat(), 0.0
    if dem is not None:
        if measured:  # better than a typed elevation, as the model's datum does not come into it
            takeoff_m = -datum_shift_m(points, dem)
        elif takeoff_m is None:
            takeoff_m, level_error_m = float(np.median(dem.height_at(where))), float(np.ptp(dem.height_m)) / 3
            # Only on nearly level ground does it not matter where the drone took off.
            if shots[0].height_measured and level_error_m > LEVEL_ENOUGH * np.median(where[:, 2]):
                level_error_m = math.inf
        base = Terrain(dem.grid, dem.height_m - takeoff_m)
    if level_only or not measured:
        return base, level_error_m
    height_m = max(float(np.median(where[:, 2]) - np.median(points.position_m[:, 2])), 8.0)
    cell_m = height_m / 8 if dem is None else min(height_m / 8, max(dem.grid.cell_m, 2.0))
    grid = Grid.around(np.concatenate([where, points.position_m])[:, :2], cell_m, margin_m=1.5 * height_m)
    return fit_ground(points, base, grid), 0.0

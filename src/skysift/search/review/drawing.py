"""The pictures of a flight that people look at: its mosaic, and each object from every view."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.crew import Crew
from skysift.detect.sensor import rescale
from skysift.geo.camera import Camera
from skysift.geo.grid import Grid
from skysift.geo.terrain import Terrain
from skysift.search.evidence.looks import footprint
from skysift.search.review.verdicts import Mark
from skysift.search.review.viewpoints import Viewpoints
from skysift.search.stored.pictures import CROP_PX, CROP_SIZES, MOST_VIEWS, from_file, to_jpeg, to_png
from skysift.search.stored.records import Ground, Mosaic, Pictures, Sightings, View
from skysift.search.stored.store import Store

MOST_DRAWN = 600  # objects of a flight; the weaker ones' views have no picture until they are wanted
MOSAIC_PIXELS, MOSAIC_SIZES = 1600**2, 5
NODE_PX = 16  # the mosaic's warp is worked out this far apart


def draw_flight(
    store: Store, ground: Ground, bounds: Grid, seen: Sightings, size_m: float, crew: Crew
) -> tuple[Mosaic, list[list[View]]]:
    placed = ground.placed
    grid = Grid.covering(
        bounds.bounds_m, max(bounds.cell_m * (bounds.size / MOSAIC_PIXELS) ** 0.5, size_m / 20)
    )
    kept = [range(start, min(end, start + MOST_VIEWS)) for start, end in pairwise(seen.starts.tolist())]
    frames, wanted = seen.frames.tolist(), {frame: list[int]() for frame in placed}
    for index in np.argsort(-seen.log_ratio, kind="stable")[:MOST_DRAWN].tolist():
        for look in kept[index]:
            wanted[frames[look]].append(look)

    mosaic, merit = np.full((*grid.shape, 3), 128, np.uint8), np.zeros(grid.shape, np.float32)
    drawn: dict[int, bytes] = {}
    draw = crew.shared(partial(_draw_frame, ground.terrain, grid, CROP_SIZES * size_m), len(placed))
    jobs = ((placed[frame].camera, store.get(Pictures, frame), seen.at[wanted[frame]]) for frame in placed)
    for ((part, patch, worth), tiles), frame in zip(
        crew.map("Drawing", draw, jobs, len(placed)), placed, strict=True
    ):
        there, here = grid.window(part), part.window(grid)
        worth = worth[here] * (1 if placed[frame].matched else 0.01)
        better = worth > merit[there]
        if better.size:
            cv2.copyTo(patch[here], better.view(np.uint8), mosaic[there])
            np.maximum(merit[there], worth, out=merit[there])
        drawn.update(zip(wanted[frame], tiles, strict=True))
    sizes = {frame: (p.camera.lens.width, p.camera.lens.height) for frame, p in placed.items()}
    pixels = (seen.at * np.reshape([sizes[frame] for frame in frames], (-1, 2))).round(1).tolist()
    shown = seen.shown.tolist()
    views = [
        [View(frames[k], pixels[k][0], pixels[k][1], shown[k], drawn.get(k, b"")) for k in own]
        for own in kept
    ]
    return mosaic_of(grid, mosaic, (merit > 0).view(np.uint8) * 255), views


def mosaic_of(grid: Grid, picture: NDArray, mask: NDArray) -> Mosaic:
    jpegs, masks = [to_jpeg(picture, 85)], [to_png(mask)]
    while len(jpegs) < MOSAIC_SIZES:
        picture, mask = rescale(picture, 0.5), cv2.inRange(rescale(mask, 0.5), np.array(255), np.array(255))
        jpegs.append(to_jpeg(picture, 80))
        masks.append(to_png(mask))
    return Mosaic(grid, jpegs, masks)


def draw_crops(store: Store, frame: int, at: NDArray, side_m: float, mark: Mark | None = None) -> list[bytes]:
    """Return a JPEG about each of (n, 2) places in a frame; none if it is not placed. `mark` is one made there."""
    if (placed := _placed(store, frame)) is None:
        return []
    camera, terrain, pictures = placed
    if mark and mark.crop:
        pictures = replace(pictures, crops=[mark.crop], crop_boxes=np.array([mark.crop_box]))
    return _tiles(camera, terrain, from_file(pictures.reduced), pictures, at, side_m)


def draw_ground(store: Store, frames: Sequence[int], grid: Grid) -> NDArray:
    """Return a small map, each pixel from the first of the frames that shows it; pale where none does."""
    drawn, blank = np.full((grid.size, 3), 235, np.uint8), np.arange(grid.size)
    for frame in frames:
        if len(blank) and (placed := _placed(store, frame)):
            camera, terrain, pictures = placed
            picture = from_file(pictures.reduced)
            small = camera.resized(*picture.shape[1::-1])
            source = np.full((grid.size, 2), np.nan, np.float32)
            source[blank] = small.pixels_from_points(terrain.drape(grid.centres_m(blank)))
            inside = small.lens.contains(source)
            source = np.nan_to_num(source - 0.5).reshape(*grid.shape, 2)
            patch = cv2.remap(picture, source, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            drawn[inside], blank = patch.reshape(grid.size, -1)[inside], blank[~inside[blank]]
    return drawn.reshape(*grid.shape, 3)


def _draw_frame(
    terrain: Terrain, grid: Grid, side_m: float, job: tuple[Camera, Pictures, NDArray]
) -> tuple[tuple[Grid, NDArray, NDArray], list[bytes]]:
    camera, pictures, at = job
    picture = from_file(pictures.reduced)
    return _rectified(camera, terrain, picture, grid), _tiles(camera, terrain, picture, pictures, at, side_m)


def _placed(store: Store, frame: int) -> tuple[Camera, Terrain, Pictures] | None:
    viewpoints, pictures = Viewpoints.of(store, store.flight_of(frame)), store.find(Pictures, frame)
    if viewpoints is None or pictures is None or frame not in viewpoints.ground.placed:
        return None
    return viewpoints.ground.placed[frame].camera, viewpoints.ground.terrain, pictures


def _rectified(
    camera: Camera, terrain: Terrain, picture: NDArray, grid: Grid
) -> tuple[Grid, NDArray, NDArray]:
    """Return a frame as seen on the map, and how squarely each pixel of that was looked down on."""
    nodes = Grid.around(footprint(camera, terrain), grid.cell_m * NODE_PX, grid.cell_m * NODE_PX)
    part = Grid(grid.cell_m, *(NODE_PX * n for n in (nodes.west, nodes.north, nodes.columns, nodes.rows)))
    points = terrain.drape(nodes.centres_m())
    native_m = float(camera.resolution_m(points).min()) * camera.lens.width / picture.shape[1]
    picture = rescale(picture, min(1.5 * native_m / grid.cell_m, 1.0))
    pixels = camera.resized(*picture.shape[1::-1]).pixels_from_points(points) - 0.5
    offset = camera.position_m - points
    steepness = np.where(np.isnan(pixels[:, 0]), -1e3, offset[:, 2] / (offset**2).sum(axis=1))
    source, worth = (
        cv2.resize(values.astype(np.float32).reshape(*nodes.shape, -1), part.shape[::-1])
        for values in (np.nan_to_num(pixels), steepness)
    )
    inside = cv2.inRange(source, (0, 0), (picture.shape[1] - 1, picture.shape[0] - 1))
    return part, cv2.remap(picture, source, None, cv2.INTER_LINEAR), worth * (inside > 0)


def _tiles(
    camera: Camera, terrain: Terrain, picture: NDArray, pictures: Pictures, at: NDArray, side_m: float
) -> list[bytes]:
    """Return a north-up square of ground about each place, from a full-detail crop where one was kept."""
    if not len(at):
        return []
    size = (camera.lens.width, camera.lens.height)
    at = at.astype(float)
    ground = terrain.ground_from_pixels(camera, at * size)
    step = side_m / CROP_PX
    axes = [camera.pixels_from_points(ground + move) / size - at for move in ((step, 0, 0), (0, -step, 0))]
    slopes = np.nan_to_num(np.stack(axes, axis=2))
    starts = at - slopes.sum(axis=2) * (CROP_PX - 1) / 2
    boxes, tiles = pictures.crop_boxes, []
    for place, warp in zip(at, np.concatenate([slopes, starts[:, :, None]], axis=2), strict=True):
        tile = np.full((CROP_PX, CROP_PX, 3), 40, np.uint8)
        _paste(tile, picture, warp, np.array([0.0, 0.0, 1.0, 1.0]))
        depth = np.minimum(place - boxes[:, :2], boxes[:, 2:] - place).min(axis=1)
        if len(boxes) and depth.max() > 0:
            _paste(tile, from_file(pictures.crops[depth.argmax()]), warp, boxes[depth.argmax()])
        tiles.append(to_jpeg(tile, 78))
    return tiles


def _paste(tile: NDArray, source: NDArray, warp: NDArray, box: NDArray) -> None:
    """`warp` takes the tile's pixels to shares of the frame, of which `source` covers `box`."""
    scale = np.array(source.shape[1::-1]) / (box[2:] - box[:2])
    warp = warp * scale[:, None]
    warp[:, 2] -= box[:2] * scale + 0.5
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(source, warp, (CROP_PX, CROP_PX), tile, flags, cv2.BORDER_TRANSPARENT)

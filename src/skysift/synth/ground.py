"""A scene's ground as seen from straight above. Its pattern is fixed to the world, not to the grid."""

import math
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.geo.grid import Grid
from skysift.synth.figures import draw_figure, draw_object
from skysift.synth.scene import Scene

SUN = np.array([-0.35, -0.45, 0.82])  # towards the sun: east, north, up
COARSE = 3  # broad patterns are worked out on cells this many times larger
_LUSH, _DRY, _HEATH = (58, 112, 84), (92, 142, 142), (54, 82, 70)
_SOIL, _TRACK, _WATER = (88, 114, 136), (128, 152, 168), (96, 82, 52)
_BLOCK_M = 16.0


class _Noise:
    """Smooth random fields of unit variance. Each wavelength gives its own field."""

    def __init__(self, seed: int) -> None:
        white = np.random.default_rng([seed, 0]).standard_normal((512, 512), np.float32)
        table = cv2.GaussianBlur(np.pad(white, 8, "wrap"), (0, 0), 1.5)[8:-8, 8:-8]
        self._table = table / table.std()

    def field(self, grid: Grid, *octaves: tuple[float, float]) -> NDArray:
        """Return the sum of (wavelength in metres, amplitude) octaves; one too fine for the grid fades."""
        total = np.zeros(grid.shape, np.float32)
        for wavelength_m, amplitude in octaves:
            step, angle = 8 * grid.cell_m / wavelength_m, 1000 * wavelength_m
            turn = step * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
            shift = (turn @ (grid.west + 0.5, 0.5 - grid.north) + 7919 * wavelength_m) % 512
            layer = cv2.warpAffine(
                self._table,
                np.column_stack([turn, shift]),
                (grid.columns, grid.rows),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_WRAP,
            )
            cv2.scaleAdd(layer, amplitude * min(3 / step, 1), total, total)
        return total


_noise = lru_cache(maxsize=2)(_Noise)


def paint_ground(scene: Scene, coarse: Grid) -> tuple[NDArray, Grid]:
    """Return the BGR picture of the ground that `coarse` covers, and its grid, `COARSE` times finer."""
    grid = coarse.finer(COARSE)
    noise = _noise(scene.seed)
    picture = cv2.resize(_cover(noise, coarse), (grid.columns, grid.rows))
    grain = cv2.convertScaleAbs(noise.field(grid, (0.11, 9), (0.23, 8)), beta=128)
    cv2.multiply(picture, cv2.cvtColor(grain, cv2.COLOR_GRAY2BGR), picture, 1 / 128)
    _scatter(picture, grid, scene.seed)
    if scene.water_m:
        picture[grid.window(Grid.covering(scene.water_m, grid.cell_m))] = _WATER
    for kind, targets in enumerate((scene.objects, scene.people)):
        for index, target in enumerate(targets):
            x, y = grid.column_row(np.array([target.east_m, target.north_m]))
            size_px, rng = target.size_m / grid.cell_m, np.random.default_rng([scene.seed, 1 + kind, index])
            if kind:
                draw_figure(picture, x, y, size_px, rng, target.colour_bgr, "lying")
            else:
                draw_object(picture, x, y, size_px, rng, target.colour_bgr, "jacket")
    return picture, grid


def _cover(noise: _Noise, grid: Grid) -> NDArray:
    """Return grass, heath, bare soil and a winding track."""
    ragged = noise.field(grid, (0.47, 0.5), (1.1, 0.55), (2.9, 0.6))
    west, _, _, north = grid.bounds_m
    east_m = (west + (np.arange(grid.columns, dtype=np.float32) + 0.5) * grid.cell_m)[None]
    north_m = (north - (np.arange(grid.rows, dtype=np.float32) + 0.5) * grid.cell_m)[:, None]
    off_track_m = np.abs(north_m + 3 - 0.35 * east_m - 5 * np.sin(east_m / 14 + 3.6) + 4)
    layers = (
        (_DRY, 0.42 + 0.2 * noise.field(grid, (41, 0.9), (13, 0.5)) + 0.09 * ragged),
        (_HEATH, 0.9 * (noise.field(grid, (23, 0.8), (7.3, 0.5)) - 0.45 * ragged - 0.9)),
        (_SOIL, 1.2 * (noise.field(grid, (31, 0.8), (6.1, 0.5)) + 0.4 * ragged - 1.2)),
        (_TRACK, 2.2 * (0.85 - off_track_m + 0.12 * ragged)),
    )
    shading = 1 + noise.field(grid, (0.53, 0.06), (1.3, 0.04), (4.3, 0.025))
    channels = [np.full(grid.shape, value, np.float32) for value in _LUSH]
    for colour, share in layers:
        share = np.clip(share, 0, 0.9)
        for channel, value in zip(channels, colour, strict=True):
            channel += share * (value - channel)
    return cv2.merge([cv2.convertScaleAbs(channel * shading) for channel in channels])


def _scatter(picture: NDArray, grid: Grid, seed: int) -> None:
    """Draw tussocks and stones, each with its shadow. Every block of the world has its own generator."""
    blocks = Grid.covering(grid.bounds_m, _BLOCK_M)
    away = np.array([-SUN[0], SUN[1]])
    for column, row in product(range(blocks.columns), range(blocks.rows)):
        corner = np.array([blocks.west + column, blocks.north - row - 1])
        rng = np.random.default_rng([seed, 3, *(corner % 2**20)])
        count = 70
        centres_m = (corner + rng.random((count, 2))) * _BLOCK_M
        centres_m[:12] = centres_m[0] + rng.normal(0, 1.6, (12, 2))  # stones lie in drifts
        is_stone = np.arange(count) < 20
        radii_m = np.minimum(rng.lognormal(-2.2, 0.45, count), 0.36)
        colours = np.where(is_stone[:, None], (128, 138, 142), (52, 96, 82)) * rng.uniform(
            0.8, 1.2, (count, 1)
        )
        corners = np.exp(1j * (np.arange(7) + rng.random((count, 7))) * math.tau / 7)
        corners *= rng.uniform(0.65, 1.25, (count, 7))
        radii_px = (radii_m / grid.cell_m)[:, None, None]
        shapes = np.stack([corners.real, corners.imag], axis=-1) * radii_px
        centres = grid.column_row(centres_m)[:, None] - 0.5
        parts = (shapes + 0.6 * radii_px * away, shapes, 0.55 * shapes - 0.4 * radii_px * away)
        outlines = np.round((np.stack(parts, axis=1) + centres[:, None]) * 16).astype(np.int32)
        for index in np.flatnonzero(radii_px.ravel() > 0.6):
            for outline, light in zip(outlines[index], (0.5, 0.95, 1.12), strict=True):
                cv2.fillPoly(picture, [outline], (light * colours[index]).tolist(), cv2.LINE_AA, 4)

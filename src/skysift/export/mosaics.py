"""The mosaics of many flights, joined into pictures of bounded size."""

from collections.abc import Sequence

import cv2
import numpy as np

from skysift.detect.sensor import rescale
from skysift.geo.grid import Grid
from skysift.search.stored.pictures import from_file, to_jpeg, to_png
from skysift.search.stored.records import Mosaic

PIXELS = 2400**2  # in all


def joined_mosaics(mosaics: Sequence[Mosaic], regions: Sequence[Grid]) -> list[Mosaic]:
    """Return one for each region, with later flights on top."""
    groups = [[m for m in mosaics if region.cells_at(_middle_m(m.grid)) >= 0] for region in regions]
    corners_m = [np.reshape([mosaic.grid.bounds_m for mosaic in group], (-1, 2)) for group in groups if group]
    cell_m = float(sum(np.ptp(each, axis=0).prod() for each in corners_m) / PIXELS) ** 0.5
    return [
        _joined(group, Grid.around(each, cell_m))
        for group, each in zip(filter(None, groups), corners_m, strict=True)
    ]


def _middle_m(grid: Grid) -> np.ndarray:
    return np.reshape(grid.bounds_m, (2, 2)).mean(axis=0)


def _joined(mosaics: Sequence[Mosaic], grid: Grid) -> Mosaic:
    whole, shown = np.full((*grid.shape, 3), 128, np.uint8), np.zeros(grid.shape, np.uint8)
    for mosaic in mosaics:
        part = Grid.covering(mosaic.grid.bounds_m, grid.cell_m)
        picture, mask = (
            cv2.resize(rescale(from_file(data), mosaic.grid.cell_m / grid.cell_m), part.shape[::-1])
            for data in (mosaic.jpeg, mosaic.mask_png)
        )
        there, inside = grid.window(part), mask == 255
        whole[there][inside], shown[there][inside] = picture[inside], 255
    return Mosaic(grid, to_jpeg(whole, 75), to_png(shown))

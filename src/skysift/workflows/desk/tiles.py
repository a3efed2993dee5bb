"""Pictures on the search's plane as Web Mercator tiles, in the usual z/x/y scheme."""

import math
from collections.abc import Iterable
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.geo.grid import Grid
from skysift.geo.projection import Projection
from skysift.search.stored.pictures import from_file, to_jpeg, to_png
from skysift.search.stored.records import Mosaic

TILE_PX = 256
LEAST_ZOOM, MOST_ZOOM = 6, 24
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float)  # clockwise from the top left
CLEAR = to_png(np.zeros((1, 1, 4), np.uint8))

Tile = tuple[int, int, int]  # zoom, column, row


def lat_lon_of(zoom: int, column_row: NDArray) -> NDArray:
    """Return (n, 2) degrees for (n, 2) fractional tile numbers."""
    x, y = (column_row / 2**zoom).T
    return np.stack([np.degrees(np.arctan(np.sinh(math.pi * (1 - 2 * y)))), 360 * x - 180], axis=1)


def corners_of(tile: Tile) -> NDArray:
    return lat_lon_of(tile[0], CORNERS + tile[1:])


def touches(corners_px: NDArray, width: int, height: int) -> bool:
    low, high = corners_px.min(axis=0), corners_px.max(axis=0)
    return bool(np.isfinite(corners_px).all() and (high > 0).all() and (low < (width, height)).all())


def shrink_of(corners_px: NDArray) -> float:
    """Return how many of a picture's pixels lie along one of the tile's."""
    return math.dist(corners_px[0], corners_px[1]) / TILE_PX


def warped(picture: NDArray, corners_px: NDArray, smooth: bool = True) -> NDArray:
    """Return the tile whose corners lie at these places in a BGRA picture. It is clear off the picture."""
    tile_px = (CORNERS * TILE_PX - 0.5).astype(np.float32)
    warp = cv2.getPerspectiveTransform(tile_px, (corners_px - 0.5).astype(np.float32))

    def sampled(kind: int, border: int) -> NDArray:
        size = (TILE_PX, TILE_PX)
        return cv2.warpPerspective(picture, warp, size, flags=kind | cv2.WARP_INVERSE_MAP, borderMode=border)

    tile = sampled(cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
    if smooth:
        tile[..., :3] = sampled(cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)[..., :3]
    return tile


def picture_type(data: bytes) -> str | None:
    """Return the media type of a picture that a browser can show."""
    marks = {"image/png": data[:4] == b"\x89PNG", "image/jpeg": data[:2] == b"\xff\xd8"}
    return next(
        (kind for kind, found in {**marks, "image/webp": data[8:12] == b"WEBP"}.items() if found), None
    )


def encoded(tile: NDArray, photo: bool) -> bytes:
    return to_jpeg(tile[..., :3], 85) if photo and tile[..., 3].all() else to_png(tile)


class Sheet:
    """A BGRA picture that spans a grid."""

    def __init__(self, picture: NDArray, grid: Grid, projection: Projection, photo: bool = False) -> None:
        self.picture, self.grid, self.projection, self.photo = picture, grid, projection, photo

    @classmethod
    def of_mosaic(cls, mosaic: Mosaic, projection: Projection) -> "Sheet":
        picture = cv2.merge([from_file(mosaic.jpeg), from_file(mosaic.mask_png)])
        return cls(picture, mosaic.grid, projection, photo=True)

    @cached_property
    def _halvings(self) -> list[NDArray]:
        pictures = [self.picture]
        while min(pictures[-1].shape[:2]) > 16:
            height, width = pictures[-1].shape[:2]
            pictures.append(
                cv2.resize(pictures[-1], (width // 2, height // 2), interpolation=cv2.INTER_LINEAR)
            )
        return pictures

    def draw(self, tile: Tile) -> NDArray | None:
        corners = self.grid.column_row(self.projection.east_north(corners_of(tile)))
        if not touches(corners, self.grid.columns, self.grid.rows):
            return None
        shares = corners / (self.grid.columns, self.grid.rows)
        halvings = int(math.log2(max(shrink_of(shares * self.picture.shape[1::-1]), 1)))
        picture = self._halvings[min(halvings, len(self._halvings) - 1)] if halvings else self.picture
        return warped(picture, shares * picture.shape[1::-1], self.photo)


def tile_of(sheets: Iterable[Sheet], tile: Tile) -> bytes | None:
    """Return a JPEG or PNG of the sheets, each over those before it; None where there is none of them."""
    whole, photo = None, True
    for sheet in sheets:
        if (part := sheet.draw(tile)) is not None:
            whole = part if whole is None else cv2.copyTo(part, (part[..., 3] > 127).view(np.uint8), whole)
            photo &= sheet.photo
    return None if whole is None else encoded(whole, photo)

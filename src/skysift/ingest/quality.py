"""Refusing pictures that show too little to count as a search.

Sharp ground has about equal contrast in each octave of detail, in every direction. Defocus empties the
fine octaves, and motion empties them along one direction. Smooth ground has no coarse contrast to compare
with, and passes.
"""

from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import rfft2  # ten times as fast as NumPy's on such tiles

from skysift.errors import PhotoError

BLACK_LEVEL, WHITE_LEVEL = 14, 251
MIN_SHARPNESS = 0.07  # fine over coarse contrast: real photos have 0.35 or more, thermal ones 0.1
_TILE = 64
_COARSE, _FINE = (0.03, 0.07), (0.2, 0.3)  # cycles a pixel, in a picture 1000 px wide


def check_picture(picture: NDArray, may_be_soft: bool = False) -> None:
    """Raise `PhotoError` if a BGR picture, at most about 1000 px wide, is black, blown out or blurred."""
    grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
    sample = grey[::3, ::3]
    if (sample <= BLACK_LEVEL).mean() > 0.995:
        raise PhotoError("black")
    if (sample >= WHITE_LEVEL).mean() > 0.9:
        raise PhotoError("blown out to white")
    if grey.min() == grey.max():
        raise PhotoError("blank")
    if not may_be_soft and _is_blurred(grey):
        raise PhotoError("blurred")


def _is_blurred(grey: NDArray) -> bool:
    if min(grey.shape) < 2 * _TILE:
        return False
    # Small pictures, thermal ones above all, are soft by nature: judge them by coarser detail.
    scale = round(min(max(max(grey.shape) / 1000, 0.5), 1), 2)
    # Heavy blur empties the coarse band as well, and shows only in a reduced copy.
    reduced = cv2.resize(grey, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    soft = _lacks_detail(*_contrast(grey, 6, 8, scale), floor=0.3) or (
        min(reduced.shape) >= _TILE and _lacks_detail(*_contrast(reduced, 3, 5, scale), floor=1.0)
    )
    if not soft:
        return False
    # One crisp thing on soft snow or water shows that the lens was sharp.
    coarse, fine = _contrast(grey, 2 * grey.shape[0] // _TILE, 2 * grey.shape[1] // _TILE, scale)
    mean, noise = fine.mean(axis=1), max(4 * float(np.median(fine)), 0.2)
    in_every_direction = fine.min(axis=1) > np.maximum(0.25 * mean, noise)
    return not (in_every_direction & (fine > MIN_SHARPNESS * coarse).all(axis=1)).any()


def _lacks_detail(coarse: NDArray, fine: NDArray, floor: float) -> bool:
    strength = coarse.mean(axis=1)
    if np.quantile(strength, 0.75) < floor:
        return False
    weight = 1 / (strength + 1)  # so that one road or shore does not speak for the whole picture
    return bool((weight @ fine < MIN_SHARPNESS * (weight @ coarse)).any())


def _contrast(grey: NDArray, rows: int, columns: int, scale: float) -> tuple[NDArray, NDArray]:
    """Return the (tiles, directions) power per octave in the coarse band and in the fine one."""
    windows = sliding_window_view(grey, (_TILE, _TILE))
    top = np.linspace(0, windows.shape[0] - 1, rows).astype(int)
    left = np.linspace(0, windows.shape[1] - 1, columns).astype(int)
    tiles = windows[top[:, None], left].reshape(-1, _TILE, _TILE).astype(np.float32)
    taper = np.hanning(_TILE + 2)[1:-1].astype(np.float32)
    tiles -= tiles.mean(axis=(1, 2), keepdims=True)
    tiles *= np.outer(taper, taper) / (taper @ taper)
    power = np.abs(rfft2(tiles).reshape(len(tiles), -1)) ** 2
    return power @ _sectors(*_COARSE), power @ _sectors(_FINE[0] * scale, _FINE[1] * scale)


@cache
def _sectors(low: float, high: float) -> NDArray:
    """Return (frequencies, 12) weights that average a band of a tile's spectrum about each direction."""
    wave = (np.fft.rfftfreq(_TILE) + 1j * np.fft.fftfreq(_TILE)[:, None]).reshape(-1, 1)
    radius, off_axis = np.abs(wave), np.sin(np.angle(wave) - np.arange(12) * np.pi / 12)
    inside = (radius >= low) & (radius < high) & (np.abs(off_axis) < 0.26)
    return (inside * radius**2 / inside.sum(axis=0)).astype(np.float32)

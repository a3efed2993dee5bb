"""The report's map, as pictures and outlines in metres. Its y axis points south, as in SVG."""

import base64
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from skysift.export.wording import rounded
from skysift.geo.grid import Grid
from skysift.search.assessment import Assessment
from skysift.search.pictures import to_png
from skysift.search.records import Mosaic

WIDEST_PX = 1400
GAP_POD = 0.2  # ground searched to less than this is shown as a gap
GAP_BGR = (40, 60, 230)


@dataclass(frozen=True)
class Layer:
    box: tuple[float, float, float, float]  # x, y, width, height
    uri: str
    mask_uri: str = ""


@dataclass(frozen=True)
class Ramp:
    colours: list[str]
    low: float
    high: float


@dataclass(frozen=True)
class Legend:
    title: str
    low: str
    high: str
    colours: list[str]


def data_uri(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def box_of(grid: Grid) -> tuple[float, float, float, float]:
    west, south, east, north = grid.bounds_m
    return west, -north, east - west, north - south


def mosaic_layer(mosaic: Mosaic) -> Layer:
    return Layer(box_of(mosaic.grid), data_uri(mosaic.jpeg, "jpeg"), data_uri(mosaic.mask_png, "png"))


def probability_colours(probability: NDArray, grid: Grid) -> tuple[NDArray, Ramp]:
    """Return BGRA by the logarithm of the probability in a hectare; the candidates themselves are off the scale."""
    per_hectare = _reduced(probability) * (1e4 / grid.cell_m**2)
    some = per_hectare[::3, ::3][per_hectare[::3, ::3] > 0]
    high = 1.5 * float(np.quantile(some, 0.995)) if len(some) else 1.0
    low = min(max(float(np.quantile(some, 0.02)) if len(some) else 0, high / 1000), high / 10)
    level = np.log(np.maximum(per_hectare, low) / low) / np.log(high / low)
    return _coloured(level, per_hectare > 0, cv2.COLORMAP_INFERNO, low, high)


def pod_colours(assessment: Assessment) -> tuple[NDArray, Ramp]:
    seen = _reduced(assessment.looks > 0) > 0.5
    return _coloured(_reduced(assessment.pod), seen, cv2.COLORMAP_VIRIDIS, 0.0, 1.0)


def probability_legend(ramp: Ramp, many: bool) -> Legend:
    """One target's chance is given for a small square, since a hectare's worth of it may be over 1."""
    if many:
        return Legend(
            "Expected targets in a hectare of such ground",
            rounded(ramp.low),
            rounded(ramp.high),
            ramp.colours,
        )
    side_m = 10 if ramp.high <= 100 else 1
    low, high = (
        f"{rounded(min(per_hectare * side_m**2 / 100, 100))}%" for per_hectare in (ramp.low, ramp.high)
    )
    return Legend(
        f"Chance that the target is in {side_m} by {side_m} m of such ground", low, high, ramp.colours
    )


def pod_legend(ramp: Ramp) -> Legend:
    return Legend("Chance that a still target would have raised an alert", "0", "100%", ramp.colours)


def probability_layer(probability: NDArray, grid: Grid, many: bool) -> tuple[Layer, Legend]:
    picture, ramp = probability_colours(probability, grid)
    return _layer(grid, picture), probability_legend(ramp, many)


def pod_layer(assessment: Assessment) -> tuple[Layer, Legend]:
    picture, ramp = pod_colours(assessment)
    return _layer(assessment.grid, picture), pod_legend(ramp)


def gaps(assessment: Assessment) -> NDArray:
    """Return the cells that could hold the target and were hardly searched."""
    return (assessment.pod < GAP_POD) & assessment.possible


def gap_layer(cells: NDArray, grid: Grid) -> Layer:
    share = _reduced(cells)
    picture = np.empty((*share.shape, 4), np.uint8)
    picture[..., :3], picture[..., 3] = GAP_BGR, 255 * (share > 0.5)
    return _layer(grid, picture)


def outline_path(shape_m: shapely.Geometry) -> str:
    rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(shape_m.simplify(0.2))))
    return "".join(f"M{'L'.join(f'{x:.1f} {-y:.1f}' for x, y in ring.coords)}Z" for ring in rings)


def _reduced(values: NDArray) -> NDArray:
    scale = min(WIDEST_PX / max(values.shape), 1.0)
    size = [max(round(side * scale), 1) for side in values.shape[::-1]]
    return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def _layer(grid: Grid, picture: NDArray) -> Layer:
    return Layer(box_of(grid), data_uri(to_png(picture), "png"))


def _coloured(level: NDArray, shown: NDArray, colours: int, low: float, high: float) -> tuple[NDArray, Ramp]:
    steps = (np.clip(level, 0, 1) * 31 + 0.5).astype(np.uint8) * 8  # few steps keep the file small
    picture = np.dstack([cv2.applyColorMap(steps, colours), shown.astype(np.uint8) * 255])
    stops = cv2.applyColorMap(np.linspace(0, 248, 9).astype(np.uint8)[:, None], colours)[:, 0, ::-1]
    return picture, Ramp([f"#{bytes(stop).hex()}" for stop in stops], low, high)

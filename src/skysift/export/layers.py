"""The report's map, as pictures and outlines in metres. Its y axis points south, as in SVG."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from markupsafe import Markup
from numpy.typing import NDArray
from PIL import Image

from skysift.export.text import rounded
from skysift.geo.grid import Grid
from skysift.search.assessed.assessment import Assessment
from skysift.search.assessed.regions import Region
from skysift.search.stored.records import Orthomosaic, from_file

WIDEST_PX = 1400
GAP_POD = 0.2  # ground searched to less than this is shown as a gap
GAP_BGR = (40, 60, 230)
PROBABILITY, POD = cv2.COLORMAP_INFERNO, cv2.COLORMAP_VIRIDIS
COVER_COLOURS = {  # open ground, and then the rows of a cover map; they differ in lightness as well as in hue
    "open ground": "#fff3b0",
    "canopy": "#00682f",
    "scrub": "#e08214",
    "water": "#2a7fff",
    "unknown, taken for cover": "#c51b8a",
}
MOSAIC_PIXELS = 2400**2  # in all the flights' photos together

STEPS = 32  # of a ramp; few keep the file small

Map = tuple[NDArray, Grid]  # values that span the grid, perhaps fewer than it has cells


@dataclass(frozen=True)
class ReportLayer:
    """A picture on a report's map, placed by `box_of` its grid."""

    box: tuple[float, float, float, float]  # x, y, width, height
    uri: str
    mask_uri: str = ""


@dataclass(frozen=True, eq=False)
class Painted:
    """A picture in a few colours, that spans a grid."""

    steps: NDArray
    palette: NDArray  # (n, 4) BGRA
    grid: Grid

    @property
    def bgra(self) -> NDArray:
        return self.palette.take(self.steps, axis=0)

    @property
    def layer(self) -> ReportLayer:
        """With a palette, the file is a fifth of the size, and a browser opens it sooner."""
        image = Image.fromarray(self.steps)
        image.putpalette(self.palette[:, [2, 1, 0, 3]].tobytes(), "RGBA")
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        return ReportLayer(box_of(self.grid), data_uri(file.getvalue(), "png"))


@dataclass(frozen=True)
class Ramp:
    """A colour scale, with the values at its two ends."""

    colours: list[str]
    low: float
    high: float


@dataclass(frozen=True)
class Legend:
    """The key to one layer of a map, ready to show."""

    title: str
    low: str
    high: str
    colours: list[str]
    names: tuple[str, ...] = ()  # of the colours, where they stand for classes and not for a scale


def data_uri(data: bytes, kind: str) -> str:
    """It needs no escaping, and a report has megabytes of them."""
    return Markup(f"data:image/{kind};base64,{base64.b64encode(data).decode()}")


def box_of(grid: Grid) -> tuple[float, float, float, float]:
    """Return a grid's x, y, width and height in metres, as SVG wants them: y points south."""
    west, south, east, north = grid.bounds_m
    return west, -north, east - west, north - south


def photo_layers(mosaics: Sequence[Orthomosaic]) -> list[ReportLayer]:
    return [
        ReportLayer(box_of(m.grid), data_uri(m.jpegs[size], "jpeg"), data_uri(m.masks[size], "png"))
        for m, size in zip(mosaics, mosaic_sizes(mosaics, MOSAIC_PIXELS), strict=True)
    ]


def decoded(mosaic: Orthomosaic, size: int) -> NDArray:
    """Return BGRA."""
    return cv2.merge([from_file(mosaic.jpegs[size]), from_file(mosaic.masks[size])])


def mosaic_sizes(mosaics: Sequence[Orthomosaic], max_pixels: int) -> list[int]:
    """Return how often to halve each, for all to fit. The one with the finest detail gives way first."""
    sizes = [0] * len(mosaics)
    while sum(m.grid.size / 4**size for m, size in zip(mosaics, sizes, strict=True)) > max_pixels:
        halvable = [i for i, m in enumerate(mosaics) if sizes[i] + 1 < len(m.jpegs)]
        if not halvable:
            break
        sizes[min(halvable, key=lambda i: mosaics[i].grid.cell_m * 2 ** sizes[i])] += 1
    return sizes


def probability_colours(maps: Sequence[Map], ramp: Ramp | None = None) -> tuple[list[Painted], Ramp]:
    """Paint by the logarithm of the probability in a hectare, on this scale or on one that suits the maps."""
    per_hectare = [(values * (1e4 / grid.cell_m**2), grid) for values, grid in _reduced(maps)]
    ramp = ramp or _fitting_ramp(np.concatenate([values[::3, ::3].ravel() for values, _ in per_hectare]))
    low, span = ramp.low, math.log(ramp.high / ramp.low)
    return [
        _painted(np.log(np.maximum(values, low) / low) / span, values > 0, PROBABILITY, grid)
        for values, grid in per_hectare
    ], ramp


def _fitting_ramp(values: NDArray) -> Ramp:
    """The candidates themselves are off the scale."""
    minimum, maximum = np.quantile(values[values > 0], (0.02, 0.995)).tolist() if values.any() else (0.0, 1.0)
    high = 1.5 * maximum
    return _ramp(PROBABILITY, min(max(minimum, high / 1000), high / 10), high)


def probabilities(assessment: Assessment) -> list[Map]:
    """The coarse map of a large area comes first, so that the others are drawn over it."""
    backdrop = [assessment.backdrop] if assessment.backdrop else []
    return backdrop + [(region.probability, region.grid) for region in assessment.regions]


def pod_colours(assessment: Assessment) -> tuple[list[Painted], Ramp]:
    pods = _reduced([(region.pod, region.grid) for region in assessment.regions])
    seen = _reduced([(region.looks > 0, region.grid) for region in assessment.regions])
    pictures = [
        _painted(pod, fraction > 0.5, POD, grid)
        for (pod, grid), (fraction, _) in zip(pods, seen, strict=True)
    ]
    return pictures, _ramp(POD, 0.0, 1.0)


def probability_legend(ramp: Ramp, many: bool) -> Legend:
    """One target's probability is given for a small square, since a hectare's worth of it may be over 1."""
    if many:
        return Legend(
            "Expected targets in a hectare of this colour",
            rounded(ramp.low),
            rounded(ramp.high),
            ramp.colours,
        )
    side_m = 10 if ramp.high <= 100 else 1
    low, high = (
        f"{rounded(min(per_hectare * side_m**2 / 100, 100))}%" for per_hectare in (ramp.low, ramp.high)
    )
    return Legend(
        f"Chance that the target is in {side_m} by {side_m} m of this colour", low, high, ramp.colours
    )


def pod_legend(ramp: Ramp) -> Legend:
    return Legend("Chance that a still target would have raised an alert", "0", "100%", ramp.colours)


def probability_layers(maps: Sequence[Map], many: bool) -> tuple[list[ReportLayer], Legend]:
    pictures, ramp = probability_colours(maps)
    return [each.layer for each in pictures], probability_legend(ramp, many)


def pod_layers(assessment: Assessment) -> tuple[list[ReportLayer], Legend]:
    pictures, ramp = pod_colours(assessment)
    return [each.layer for each in pictures], pod_legend(ramp)


def cover_colours(assessment: Assessment) -> tuple[list[Painted], Legend]:
    """Paint the ground that was seen, or has been given a cover, by its commonest class."""
    palette = np.array(
        [(0, 0, 0, 0), *((*bytes.fromhex(c[1:])[::-1], 255) for c in COVER_COLOURS.values())], np.uint8
    )
    regions, pictures = assessment.regions, []
    known = _reduced([((r.looks > 0) | r.cover.any(axis=0), r.grid) for r in regions])
    rows = [_reduced([(r.cover[row], r.grid) for r in regions]) for row in range(len(COVER_COLOURS) - 1)]
    for (seen, grid), *maps in zip(known, *rows, strict=True):
        cover = [values for values, _ in maps]
        commonest = np.argmax([seen - sum(cover), *cover], axis=0).astype(np.uint8)
        pictures.append(Painted((commonest + 1) * (seen > 0.5), palette, grid))
    return pictures, Legend("Land cover", "", "", list(COVER_COLOURS.values()), tuple(COVER_COLOURS))


def gaps(region: Region) -> NDArray:
    """Return the cells that could hold the target and were hardly searched."""
    return (region.pod < GAP_POD) & region.possible


def gap_layers(masks: Sequence[Map]) -> list[ReportLayer]:
    colours = np.array([(*GAP_BGR, 0), (*GAP_BGR, 255)], np.uint8)
    return [
        Painted((fraction > 0.5).view(np.uint8), colours, grid).layer for fraction, grid in _reduced(masks)
    ]


def outline_path(shape_m: shapely.Geometry) -> str:
    rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(shape_m.simplify(0.2))))
    return "".join(f"M{'L'.join(f'{x:.1f} {-y:.1f}' for x, y in ring.coords)}Z" for ring in rings)


def _reduced(maps: Sequence[Map]) -> list[Map]:
    """Return the maps with no more pixels between them than one picture may have."""
    maximum = min(WIDEST_PX / sum(grid.size for _, grid in maps) ** 0.5, 1.0)

    def reduced(values: NDArray) -> NDArray:
        scale = min(WIDEST_PX / max(values.shape), maximum)
        size = [max(round(side * scale), 1) for side in values.shape[::-1]]
        return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)

    return [(reduced(values), grid) for values, grid in maps]


def _painted(level: NDArray, shown: NDArray, colours: int, grid: Grid) -> Painted:
    palette = np.zeros((STEPS + 1, 4), np.uint8)  # the first is clear
    palette[1:, :3], palette[1:, 3] = _bgr(colours, STEPS), 255
    return Painted((np.clip(level, 0, 1) * (STEPS - 1) + 1.5).astype(np.uint8) * shown, palette, grid)


def _ramp(colours: int, low: float, high: float) -> Ramp:
    return Ramp([f"#{bytes(stop[::-1]).hex()}" for stop in _bgr(colours, 9)], low, high)


def _bgr(colours: int, count: int) -> NDArray:
    return cv2.applyColorMap(np.linspace(0, 248, count).astype(np.uint8)[:, None], colours)[:, 0]

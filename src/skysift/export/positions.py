"""Whole columns of positions, written as `geo.coordinates` writes one. That takes 50 times as long for each."""

from collections.abc import Iterator

import numpy as np
from mgrs import MGRS
from numpy.typing import NDArray
from pyproj import Proj

from skysift.geo import coordinates

SQUARE_M = 100_000


def formatted(pattern: str, *columns: NDArray) -> list[str]:
    return list(map(pattern.__mod__, zip(*(column.tolist() for column in columns), strict=True)))


def degrees_minutes(lat: NDArray, lon: NDArray) -> list[str]:
    def parts(degrees: NDArray, hemispheres: str) -> tuple[NDArray, ...]:
        whole, rest = np.divmod(np.abs(thousandths := np.rint(degrees * 60_000).astype(int)), 60_000)
        return whole, *np.divmod(rest, 1000), np.where(thousandths < 0, hemispheres[1], hemispheres[0])

    return formatted("%02d° %02d.%03d' %s, %03d° %02d.%03d' %s", *parts(lat, "NS"), *parts(lon, "EW"))


def mgrs_and_utm(lat: NDArray, lon: NDArray) -> tuple[list[str], list[str]]:
    mgrs, utm = np.empty((2, len(lat)), object)
    for box in _groups(lat // 4, lon // 3):  # no band's or zone's edge crosses such a box
        zone = coordinates.mgrs(4 * (lat[box[0]] // 4) + 2, 3 * (lon[box[0]] // 3) + 1.5).split()[0]
        if not zone[0].isdigit():  # near a pole
            mgrs[box] = utm[box] = list(map(coordinates.mgrs, lat[box], lon[box]))
            continue
        number, south = int(zone[:-1]), zone[-1] < "N"
        east, north = np.array(
            Proj(proj="utm", zone=number, datum="WGS84", south=south)(lon[box], lat[box]), int
        )
        utm[box] = formatted(f"{zone.lstrip('0')} %d %d", east, north)
        for square in _groups(east // SQUARE_M, north // SQUARE_M):
            middle = (SQUARE_M * (axis[square[0]] // SQUARE_M + 0.5) for axis in (east, north))
            letters = MGRS().UTMToMGRS(number, "S" if south else "N", *middle, MGRSPrecision=0)[-2:]
            mgrs[box[square]] = formatted(
                f"{zone} {letters} %05d %05d", east[square] % SQUARE_M, north[square] % SQUARE_M
            )
    return mgrs.tolist(), utm.tolist()


def _groups(first: NDArray, second: NDArray) -> Iterator[NDArray]:
    """Yield the indices that share each pair of small whole numbers."""
    keys = first * 1000 + second
    return (np.flatnonzero(keys == key) for key in np.unique(keys))

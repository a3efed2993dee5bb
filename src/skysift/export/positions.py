"""Whole columns of positions, written as `geo.coordinates` writes one. That is too slow for 100,000."""

import numpy as np
from numpy.typing import NDArray
from pyproj import Proj

from skysift.geo import coordinates

SQUARE_M = 100_000
LETTERS = np.array(list("ABCDEFGHJKLMNPQRSTUVWXYZ"))  # of those squares


def formatted(pattern: str, *columns: NDArray) -> list[str]:
    return list(map(pattern.__mod__, zip(*(column.tolist() for column in columns), strict=True)))


def degrees_minutes(lat: NDArray, lon: NDArray) -> list[str]:
    def parts(degrees: NDArray, hemispheres: str) -> tuple[NDArray, ...]:
        whole, rest = np.divmod(np.abs(thousandths := np.rint(degrees * 60_000).astype(int)), 60_000)
        return whole, *np.divmod(rest, 1000), np.where(thousandths < 0, hemispheres[1], hemispheres[0])

    return formatted("%02d° %02d.%03d' %s, %03d° %02d.%03d' %s", *parts(lat, "NS"), *parts(lon, "EW"))


def mgrs_and_utm(lat: NDArray, lon: NDArray) -> tuple[list[str], list[str]]:
    mgrs, utm = np.empty((2, len(lat)), object)
    boxes = lat // 4 * 1000 + lon // 3  # no band's or zone's edge crosses such a box
    for box in (np.flatnonzero(boxes == each) for each in np.unique(boxes)):
        zone = coordinates.mgrs(4 * (lat[box[0]] // 4) + 2, 3 * (lon[box[0]] // 3) + 1.5).split()[0]
        if not zone[0].isdigit():  # near a pole
            mgrs[box] = utm[box] = list(map(coordinates.mgrs, lat[box], lon[box]))
            continue
        number, south = int(zone[:-1]), zone[-1] < "N"
        east, north = np.array(
            Proj(proj="utm", zone=number, datum="WGS84", south=south)(lon[box], lat[box]), int
        )
        utm[box] = formatted(f"{zone.lstrip('0')} %d %d", east, north)
        across = LETTERS[8 * ((number - 1) % 3) + east // SQUARE_M - 1]
        up = LETTERS[(north // SQUARE_M + 5 * (number % 2 == 0)) % 20]
        mgrs[box] = formatted(f"{zone} %s%s %05d %05d", across, up, east % SQUARE_M, north % SQUARE_M)
    return mgrs.tolist(), utm.tolist()

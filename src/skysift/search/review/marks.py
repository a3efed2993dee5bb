"""Things that a reviewer saw and the detector did not. A mark is a pixel of one frame, so it follows new poses."""

import math
from collections.abc import Collection

import numpy as np

from skysift.errors import InputError
from skysift.geo.projection import Projection
from skysift.search.review.originals import frame_of, fullest_picture
from skysift.search.review.verdicts import MARKED, Mark, now, record
from skysift.search.review.viewpoints import Viewpoints, glimpses_of
from skysift.search.stored.pictures import CROP_PX, CROP_SIZES, from_file, to_jpeg
from skysift.search.stored.records import Evidence, Settings, Sighting, Verdict
from skysift.search.stored.store import Store


def add_mark(store: Store, frame: int, x_px: float, y_px: float, note: str) -> int:
    """Store a mark, and return the number of its verdict."""
    stored, settings = frame_of(store, frame), store.get(Settings)
    width, height = stored.tags.width, stored.tags.height
    if not (0 <= x_px <= width and 0 <= y_px <= height):
        raise InputError(f"Pixel {x_px:g}, {y_px:g} is outside {stored.name}, which is {width} by {height}.")
    at, flights = (x_px / width, y_px / height), store.numbers(Evidence)
    if store.flight_of(frame) not in flights or not isinstance(projection := settings.projection, Projection):
        raise InputError(f"{stored.name} is not on the map, as its flight has not been placed.")
    if (sighting := sighting_of(store, Mark(frame, at), flights)) is None:
        raise InputError(f"{stored.name} has no ground that could be placed at pixel {x_px:g}, {y_px:g}.")
    mark = _with_crop(store, frame, at, CROP_SIZES * settings.target.size_m / stored.resolution_m / width)
    lat, lon = projection.lat_lon((sighting.east_m, sighting.north_m)).tolist()
    with store.transaction():
        [number] = record(store, [Verdict(MARKED, None, lat, lon, now(), note, [frame])])
        store.put(mark, number)
    return number


def sighting_of(store: Store, mark: Mark, flights: Collection[int]) -> Sighting | None:
    """Return the mark as the present poses place it, with no evidence in it; None if they cannot."""
    flight = store.flight_of(mark.frame)
    viewpoints = Viewpoints.of(store, flight)
    if viewpoints is None or mark.frame not in viewpoints.ground.placed:
        return None
    [point_m], placement = (
        viewpoints.points_m(store, mark.frame, np.array([mark.at])),
        viewpoints.ground.placed[mark.frame],
    )
    if not np.isfinite(point_m).all():
        return None
    others = [g for g in glimpses_of(store, point_m, flights, flight) if g.frame != mark.frame]
    return Sighting(
        east_m=float(point_m[0]),
        north_m=float(point_m[1]),
        error_m=float(placement.error_m(point_m)),
        log_ratio=-math.inf,
        alert=False,
        matched=placement.matched,
        frames=[mark.frame, *(glimpse.frame for glimpse in others)],
        shown_in=[mark.frame],
        alerts_in=[],
        at=np.array([mark.at, *(glimpse.at for glimpse in others)]),
    )


def _with_crop(store: Store, frame: int, at: tuple[float, float], side: float) -> Mark:
    """Keep the detail that the reviewer saw. `side` is a view's, as a share of the frame's width."""
    from skysift.detect.sensor import rescale

    picture = fullest_picture(store, frame)
    if not picture.original:
        return Mark(frame, at)
    size = np.array([picture.width, picture.height])
    reach = max(0.75 * side * picture.width, 8)  # holds the view however it is turned
    box = np.clip(np.r_[size * at - reach, size * at + reach], 0, np.tile(size, 2)).astype(int)
    crop = rescale(from_file(picture.jpeg)[box[1] : box[3], box[0] : box[2]], min(CROP_PX / reach, 1.0))
    return Mark(frame, at, to_jpeg(crop, 90), tuple((box / np.tile(size, 2)).tolist()))

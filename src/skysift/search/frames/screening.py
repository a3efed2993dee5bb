"""The order of frames in time and place, and which of them lie too far from the rest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from skysift.search.stored.records import Frame

EARTH_M = 6_371_000.0
NEAR_M = 300.0  # photos this close belong together, however few
WIDEST_M = 200_000.0  # of one search; that far out, its plane stretches distances by a part in 2,000
HANDFUL = 12


def in_time_order(frames: Sequence[Frame]) -> list[int]:
    moments = [(frame.tags.taken_s or 0.0, frame.path, frame.time_in_video_s or 0.0) for frame in frames]
    return sorted(range(len(frames)), key=moments.__getitem__)


def lat_lon_of(frames: Sequence[Frame]) -> NDArray:
    return np.array([frame.lat_lon for frame in frames]).reshape(-1, 2)


def on_globe(lat_lon: NDArray) -> NDArray:
    """Return (n, 3) metres from the Earth's centre, where no date line or pole is in the way."""
    lat, lon = np.radians(lat_lon).T
    return EARTH_M * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def with_courses(frames: Sequence[Frame]) -> list[Frame]:
    """Return the frames in time order, each with the course from the one before to the one after."""
    frames = [frames[i] for i in in_time_order(frames)]
    for index, frame in enumerate(frames):
        before, after = frames[max(index - 1, 0)], frames[min(index + 1, len(frames) - 1)]
        north, east = np.subtract(after.lat_lon, before.lat_lon)
        east = ((east + 180) % 360 - 180) * math.cos(math.radians(frame.lat_lon[0]))
        if EARTH_M * math.radians(math.hypot(east, north)) > 5:
            frames[index] = replace(frame, course_deg=math.degrees(math.atan2(east, north)))
    return frames


def find_strays(frames: Sequence[Frame], stored_lat_lon: NDArray) -> dict[int, str]:
    """Return, by index, why some of the frames lie too far from the rest to belong to this search."""
    if not frames:
        return {}
    where = on_globe(np.concatenate([lat_lon_of(frames), stored_lat_lon]))
    reach_m = NEAR_M
    if len(frames) > 2:  # photos with no overlap may be far apart, if they all are
        reach_m = max(NEAR_M, 4 * float(np.median(KDTree(where).query(where[: len(frames)], k=[2])[0])))
    patches, patch = np.unique(np.round(where / (reach_m / 6)), axis=0, return_inverse=True)
    ends = KDTree(patches).query_pairs(6, output_type="ndarray")
    graph = coo_array((np.ones(len(ends)), ends.T), shape=(len(patches), len(patches)))
    group = connected_components(graph, directed=False)[1][patch]
    sizes = np.bincount(group)
    main = int(np.argmax(np.bincount(group[len(frames) :]) if len(stored_lat_lon) else sizes))
    apart_m = KDTree(where[group == main]).query(where[: len(frames)])[0]
    # A handful of photos elsewhere is a bad fix or yesterday's flight; more is a second area.
    few = (sizes < 0.5 * sizes[main]) & (sizes < min(4 + 0.02 * sizes[main], HANDFUL))
    few[group[len(frames) :]] = False
    stray = few[group[: len(frames)]] | (apart_m > WIDEST_M)
    advice = "if that is right, scan it into its own search"
    return {
        int(i): f"tagged {apart_m[i] / 1000:,.1f} km from the rest; {advice}" for i in np.flatnonzero(stray)
    }

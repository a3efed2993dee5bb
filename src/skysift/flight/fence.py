"""Where a live flight may go."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import Geometry

from skysift.plan.airspace import polygons
from skysift.plan.site import Site

APRON_M = 7.0  # round the launch points and the way from them into the area, to allow for GPS error


def with_apron(area: Geometry, homes_m: Sequence[NDArray]) -> Geometry:
    """Return the area, with a way into it from launch points that may lie outside it."""
    homes, core = shapely.points(np.array(homes_m)[:, :2]), area.buffer(-APRON_M)
    ways = shapely.shortest_line(homes, area if core.is_empty else core)
    return polygons(area | shapely.multilinestrings(ways).convex_hull.buffer(APRON_M, 2))


def for_every_home(site: Site, homes_m: Sequence[NDArray]) -> Site:
    """Return the site without the ground from which any drone's straight way home would cross a no-fly zone."""
    assert site.area is not None
    behind = [replace(site, launch_m=home_m[:2]).behind_no_fly for home_m in homes_m]
    return replace(site, area=polygons(site.area - shapely.union_all(behind)))

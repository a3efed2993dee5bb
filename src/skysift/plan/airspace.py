"""Where a route may go, and the shortest way between two places in it."""

import math
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path
from shapely import Geometry

from skysift.geo.areas import edges_of
from skysift.plan.sweep import mark_blocked

MOST_WALLS = 500
GANGWAY_M = 0.7  # half the width of the way that joins two parts
_SLACK_M = 0.2  # waypoints are placed this far inside the walls, so that no leg only just touches one


class Airspace:
    """One polygon that holds the launch point."""

    def __init__(self, shape: Geometry, launch_m: NDArray) -> None:
        launch = shapely.Point(launch_m)
        inner = shapely.get_parts(shape.buffer(-_SLACK_M, join_style="mitre", mitre_limit=1.5))
        self.launch_m = launch_m
        self.inner = shapely.orient_polygons(min(inner, key=launch.distance))
        self.shape = min(shapely.get_parts(shape), key=launch.distance)
        self.walls = np.ascontiguousarray(np.hstack(edges_of(self.shape)).T)
        shapely.prepare(self.inner)

    def joining(self, ground: Geometry) -> tuple["Airspace", Geometry]:
        """Return the part of this airspace over `ground`, its pieces joined to the launch point, and the joins."""
        pieces = [p for p in shapely.get_parts(polygons(ground.intersection(self.shape))) if p.area > 4]
        reached, joins = shapely.Point(self.launch_m), []
        while pieces:
            piece = pieces.pop(int(np.argmin(shapely.distance(pieces, reached))))
            if (core := piece.buffer(-GANGWAY_M)).is_empty:
                continue
            ends = shapely.get_coordinates(shapely.shortest_line(reached, core))
            if math.dist(*ends) > 0:
                joins.append(shapely.LineString(self.through(self.nearest(ends))))
            reached = shapely.GeometryCollection([*shapely.get_parts(reached), core])
        ways = [way.buffer(GANGWAY_M, 1) for way in (*joins, shapely.Point(self.launch_m))]
        whole = shapely.union_all([ground, *ways]).intersection(self.shape)
        return Airspace(polygons(whole), self.launch_m), shapely.MultiLineString(joins)

    def holds(self, points_m: NDArray) -> NDArray:
        return shapely.contains_xy(self.inner, points_m[:, 0], points_m[:, 1])

    def nearest(self, points_m: NDArray) -> NDArray:
        """Return (n, 2) points, with those outside moved to the edge."""
        points_m, outside = points_m.copy(), ~self.holds(points_m)
        if outside.any():
            lines = shapely.shortest_line(self.inner, shapely.points(points_m[outside]))
            points_m[outside] = shapely.get_coordinates(lines)[::2]
        return points_m

    def through(self, points_m: NDArray) -> NDArray:
        """Return the rows, with others put in wherever a leg must go round something. Further columns get 0."""
        places, parts, start = points_m[:, :2], [], 0
        for leg in np.flatnonzero(self._blocked(places[:-1], places[1:])).tolist():
            corners = self._round(places[leg], places[leg + 1])
            parts += [points_m[start : leg + 1], np.pad(corners, ((0, 0), (0, points_m.shape[1] - 2)))]
            start = leg + 1
        return np.concatenate([*parts, points_m[start:]])

    def _blocked(self, starts: NDArray, ends: NDArray) -> NDArray:
        legs = np.empty((len(starts), 4))
        legs[:, :2], legs[:, 2:] = starts, ends
        mark_blocked(self.walls, legs, blocked := np.zeros(len(legs), bool))
        return blocked

    def _sight(self, point_m: NDArray) -> NDArray:
        """Return the distance to each corner; infinite for those out of sight."""
        return np.where(self._blocked(self._corners, point_m), np.inf, np.hypot(*(self._corners - point_m).T))

    def _round(self, start: NDArray, end: NDArray) -> NDArray:
        between_m, previous = self._ways
        out_m, in_m = self._sight(start), self._sight(end)
        firsts, lasts = np.flatnonzero(out_m < np.inf), np.flatnonzero(in_m < np.inf)
        total_m = out_m[firsts, None] + between_m[np.ix_(firsts, lasts)] + in_m[lasts]
        first, last = np.unravel_index(total_m.argmin(), total_m.shape)
        way = [lasts[last]]
        while way[-1] != firsts[first]:
            way.append(previous[firsts[first], way[-1]])
        return self._corners[way[::-1]]

    @cached_property
    def _corners(self) -> NDArray:
        """The corners that jut into the airspace; shortest ways turn only at these."""
        corners = []
        for ring in shapely.get_rings(self.inner):
            points = shapely.get_coordinates(ring)[:-1]
            (ax, ay), (bx, by) = (points - np.roll(points, 1, 0)).T, (np.roll(points, -1, 0) - points).T
            corners.append(points[ax * by - ay * bx < 0])
        return np.concatenate(corners)

    @cached_property
    def _ways(self) -> tuple[NDArray, NDArray]:
        sight_m = np.array([self._sight(corner) for corner in self._corners])
        return shortest_path(sight_m + 1e-9, "D", directed=False, return_predecessors=True)


def polygons(shape: Geometry) -> Geometry:
    """Return a shape without the lines and points that an overlay may leave."""
    return shapely.MultiPolygon([p for p in shapely.get_parts(shapely.get_parts(shape)) if p.area > 0])


def grown(shape: Geometry, margin_m: float) -> Geometry:
    """Return a shape grown by at least the margin, or shrunk if that is negative, with few enough corners."""
    tolerance_m = 0.25
    while True:
        rough = shape.simplify(tolerance_m)
        slack_m = 0.0 if rough.equals(shape) else tolerance_m
        result = rough.buffer(
            margin_m + math.copysign(slack_m, margin_m), join_style="mitre", mitre_limit=1.5
        )
        if shapely.get_num_coordinates(result) <= MOST_WALLS or tolerance_m > 100:
            return result
        tolerance_m *= 2


def fans(shape: Geometry, launch_m: NDArray, reach_m: float | None = None) -> Geometry:
    """Return what lies between a shape and the launch point, or with `reach_m`, what lies behind it that far."""
    starts, ends = (points - launch_m for points in edges_of(shape))
    if reach_m is None:
        corners = [starts, ends, np.zeros_like(starts)]
    else:
        rays = [points / np.linalg.norm(points, axis=1, keepdims=True) for points in (ends, starts)]
        middle = rays[0] + rays[1]
        rays.insert(1, middle / np.maximum(np.linalg.norm(middle, axis=1, keepdims=True), 1e-12))
        corners = [starts, ends, *(2 * reach_m * ray for ray in rays)]
    hulls = shapely.convex_hull(shapely.multipoints(np.stack(corners, axis=1) + launch_m))
    return shapely.union_all([shape, *shapely.buffer(hulls, 0.01, quad_segs=1)]).simplify(0.05)

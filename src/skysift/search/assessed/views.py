"""The crops that a reviewer is shown: of a candidate, or of any ground."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skysift.errors import InputError
from skysift.search.assessed.assessment import assess
from skysift.search.assessed.candidates import BY_EYE, Candidate, Seen
from skysift.search.review.marks import sighting_of
from skysift.search.review.verdicts import Mark
from skysift.search.review.viewpoints import glimpses_of
from skysift.search.stored.packing import unpack
from skysift.search.stored.pictures import CROP_SIZES, MOST_VIEWS
from skysift.search.stored.records import Evidence, Frame, Settings, View
from skysift.search.stored.store import Store


def views_of(store: Store, candidate: Candidate) -> list[View]:
    found = [_views(store, seen) for seen in candidate.sightings]
    if None in found:  # a flight was fused again since the candidate was listed
        now = [seen for c in assess(store).candidates if c.id == candidate.id for seen in c.sightings]
        found = [_views(store, seen) for seen in now]
    views: dict[int, View] = {}
    for view in (view for each in found for view in each or ()):
        views.setdefault(view.frame, view)
    return list(views.values())


def views_at(store: Store, lat: float, lon: float, side_m: float | None, most: int | None) -> list[View]:
    if not (abs(lat) <= 90 and math.isfinite(lon)):
        raise InputError(f"{lat:g}, {lon:g} is not on Earth; latitude comes first.")
    if side_m is not None and not 0 < side_m < math.inf:
        raise InputError(f"A crop's side must be above 0 m, not {side_m:g}.")
    settings = store.get(Settings)
    if (
        settings.projection is None
        or not np.isfinite(place_m := settings.projection.east_north((lat, lon))).all()
    ):
        return []
    side_m = side_m or CROP_SIZES * settings.target.size_m
    glimpses = glimpses_of(store, place_m, store.numbers(Evidence))[:most]
    return [view for each in glimpses if (view := _draw(store, each.frame, each.at, side_m))]


def _views(store: Store, seen: Seen) -> list[View] | None:
    """Return None if what is stored in that sighting's place is now another object."""
    if seen.flight == BY_EYE:
        return _marked_views(store, store.get(Mark, seen.position))
    rows = store.query("SELECT data FROM views WHERE flight = ? AND sighting = ?", seen.flight, seen.position)
    if not rows:
        return None if store.query("SELECT 1 FROM views WHERE flight = ? LIMIT 1", seen.flight) else []
    views, tags = unpack(list[View], rows[0][0]), store.get(Frame, seen.frame).tags
    for first in views[:1]:
        if (
            first.frame != seen.frame
            or math.hypot(first.x_px - seen.x * tags.width, first.y_px - seen.y * tags.height) > 1
        ):
            return None
    return [drawn for view in views if (drawn := view if view.jpeg else _drawn(store, view))]


def _draw(store: Store, frame: int, at: NDArray, side_m: float, mark: Mark | None = None) -> View | None:
    from skysift.search.review.drawing import draw_view  # slow to import, and most views are stored

    return draw_view(store, frame, at, side_m, mark)


def _drawn(store: Store, view: View) -> View | None:
    tags, side_m = store.get(Frame, view.frame).tags, CROP_SIZES * store.get(Settings).target.size_m
    drawn = _draw(store, view.frame, np.array([view.x_px / tags.width, view.y_px / tags.height]), side_m)
    return drawn and replace(view, jpeg=drawn.jpeg)


def _marked_views(store: Store, mark: Mark) -> list[View]:
    if (sighting := sighting_of(store, mark, store.numbers(Evidence))) is None:
        return []
    side_m = CROP_SIZES * store.get(Settings).target.size_m
    return [
        view
        for frame, at in zip(sighting.frames[:MOST_VIEWS], sighting.at, strict=False)
        if (view := _draw(store, frame, at, side_m, mark if frame == mark.frame else None))
    ]

"""The report and the team sheets: single pages that open offline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from skysift.export import layers
from skysift.export.handover import Handover
from skysift.export.pages import render
from skysift.export.text import notations_with, round_length
from skysift.geo.areas import fractions_in
from skysift.geo.grid import Grid
from skysift.ingest.files import by_reason
from skysift.search.assessed.candidates import Candidate
from skysift.search.assessed.views import views_of
from skysift.search.flights import list_flights
from skysift.search.review.focus import averaged_view
from skysift.search.review.views import draw_ground
from skysift.search.stored.records import CROP_SIZES, CandidateView, Frame, Orthomosaic, to_jpeg

CROP_BYTES = 12_000_000  # in all; past this, candidates show only their clearest views
PAGE_BYTES = 21_000_000  # for the crops and the map together
VIEW_BYTES = 250  # of markup
MAX_SHOWN = 600  # candidates, beside those that a reviewer has picked out
MAX_SKIPPED = 500  # names, for each reason


def report_page(handover: Handover, keep_views: bool = False) -> bytes:
    """Return the report, as one HTML page that opens offline."""
    a, values = handover.assessment, overview(handover)
    listed = handover.listed
    picked = (listed.mark > 0) | (listed.verdict == "clue") | (listed.note != "")
    chosen = listed[(np.arange(len(listed)) < MAX_SHOWN) | picked]
    chosen = chosen[np.lexsort([chosen.verdict != kind for kind in ("clue", "found")])]
    shown = list(chosen)
    probability, pod = (
        layers.probability_layers(layers.probabilities(a), a.settings.many),
        layers.pod_layers(a),
    )
    unmapped = [(a.backdrop[0] > 0, a.backdrop[1])] if a.backdrop else []
    gaps = layers.gap_layers(unmapped + [(layers.gaps(region), region.grid) for region in a.regions])
    painted, cover_legend = layers.cover_colours(a)
    cover = [each.layer for each in painted]
    map_bytes = sum(
        len(k.uri) + len(k.mask_uri) for k in (*values["mosaics"], *probability[0], *pod[0], *cover, *gaps)
    )
    likeliest = max(a.regions, key=lambda region: region.probability.sum())
    return render(
        "report.html",
        **values,
        shown=shown,
        pins=list(zip(shown, chosen.place_m.tolist(), strict=True)),
        views=_within(
            views_of(handover.search.store, shown, keep_views),
            min(CROP_BYTES, (PAGE_BYTES - map_bytes) * 3 // 4),
        ),
        max_skipped=MAX_SKIPPED,
        notations=notations_with(handover.notation),
        whole=layers.box_of(
            Grid.union(Grid.covering(grid.bounds_m, 1.0) for _, grid in layers.probabilities(a))
        ),
        regions=[layers.box_of(region.grid) for region in a.regions],
        start=values["home"] if len(a.regions) == 1 else layers.box_of(likeliest.grid),
        probability=probability,
        gaps=gaps,
        pod=pod,
        cover=(cover, cover_legend),
    )


def overview(handover: Handover) -> dict[str, Any]:
    """Return what both the report and the printed pages say of the search as a whole."""
    search, a = handover.search, handover.assessment
    mosaics, seen, hidden = (
        list(search.store.all(Orthomosaic).values()),
        a.flat("looks") > 0,
        a.flat("hidden") > 0.5,
    )
    gaps = np.concatenate([layers.gaps(region).ravel() for region in a.regions])
    if not a.segments_m.is_empty:  # rings reach the map's corners, which nobody meant to search
        gaps &= a.layout.flat(lambda grid: fractions_in(a.segments_m, grid)) > 0.5
    crop_m, hectares = CROP_SIZES * a.settings.target.size_m, a.layout.cell_m**2 / 1e4
    outlines = [(segment.name, segment.on(a.projection)) for segment in a.outlines]
    return {
        "h": handover,
        "a": a,
        "alerts": a.candidates.count_of("alert"),
        "marks": a.candidates.count_of("marked"),
        "finds": handover.listed[handover.listed.verdict == "found"],
        "flights": [flight for flight in list_flights(search.store) if flight.performance],
        "skipped": search.skipped,
        "skipped_by_reason": by_reason(search.skipped),
        "crop_m": crop_m,
        "bar_m": round_length(crop_m / 3),
        "home": layers.box_of(Grid.union(Grid.covering(m.grid.bounds_m, 1.0) for m in mosaics)),
        "mosaics": layers.photo_layers(mosaics),
        "gap_pod": layers.GAP_POD,
        "outlines": [
            (name, layers.outline_path(s), s.representative_point()) for name, s in outlines if s.area
        ],
        "covered_ha": (gaps & seen & hidden).sum() * hectares,
        "poor_ha": (gaps & seen & ~hidden).sum() * hectares,
        "unseen_ha": (gaps & ~seen).sum() * hectares + a.segments_off_map_m.area / 1e4,
    }


def _within(
    views: Mapping[int, Sequence[CandidateView]], max_bytes: int
) -> dict[int, Sequence[CandidateView]]:
    """Give every candidate its clearest view, then its next, and so on while the page stays light."""
    sizes = np.zeros(max(map(len, views.values()), default=0))
    for each in views.values():
        sizes[: len(each)] += [len(view.jpeg) + VIEW_BYTES for view in each]
    max_count = max(int((sizes.cumsum() <= max_bytes).sum()), 1)
    return {number: each[:max_count] for number, each in views.items()}


MAX_UNREVIEWED = 20  # pages, unless they are asked for by number
VIEWS = 4
CLOSE_M, CLOSE_PX = 40.0, 440  # the side of the close map
FARTHEST_ORIGIN = 2.0  # in widths of the search; one farther off would shrink the locator map to a dot


@dataclass(frozen=True)
class TeamSheet:
    candidate: Candidate
    place_m: list[float]
    views: list[CandidateView]
    taken_s: float | None  # of the first
    close: layers.ReportLayer
    segments: list[str]  # those that it lies in


def printed_pages(handover: Handover) -> bytes:
    """Return an HTML page for printing: a summary, then a ground team's sheet for each candidate."""
    a, values, origin = handover.assessment, overview(handover), handover.origin
    kept = handover.best(MAX_UNREVIEWED)
    views = views_of(handover.search.store, kept)
    for own in views.values():
        own[:0] = filter(None, [averaged_view(handover.search.store, own)])
    x, y, width, height = values["home"]
    corners, origin_m = [(x, y), (x + width, y + height)], None
    if origin:
        east_m, north_m = a.projection.east_north((origin.lat, origin.lon)).tolist()
        if np.hypot(east_m - x - width / 2, -north_m - y - height / 2) < FARTHEST_ORIGIN * max(
            width, height, 250
        ):
            corners.append(origin_m := (east_m, -north_m))
    return render(
        "sheets.html",
        **values,
        sheets=[_sheet(handover, c, views[c.id][:VIEWS]) for c in kept],
        gaps=layers.gap_layers(
            [(layers.gaps(region) & (region.looks > 0), region.grid) for region in a.regions]
        ),
        left_out=handover.left_out(kept),
        notations=notations_with(handover.notation),
        origin_m=origin_m,
        middle=((np.min(corners, axis=0) + np.max(corners, axis=0)) / 2).tolist(),
        span=(1.12 * np.ptp(corners, axis=0)).tolist(),
    )


def _sheet(handover: Handover, c: Candidate, views: list[CandidateView]) -> TeamSheet:
    a, store = handover.assessment, handover.search.store
    place_m, side_m = a.projection.east_north((c.lat, c.lon)), max(CLOSE_M, 2.6 * c.error_m)
    grid = Grid.around(place_m[None], side_m / CLOSE_PX, side_m / 2)
    picture = draw_ground(store, [view.frame for view in views], grid)
    point = shapely.Point(place_m)
    inside = [segment.name for segment in a.outlines if segment.on(a.projection).covers(point)]
    close = layers.ReportLayer(layers.box_of(grid), layers.data_uri(to_jpeg(picture), "jpeg"))
    taken_s = store.get(Frame, views[0].frame).tags.taken_s if views else None
    return TeamSheet(c, place_m.tolist(), views, taken_s, close, inside)

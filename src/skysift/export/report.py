"""The report: one page that opens offline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skysift.export import layers
from skysift.export.handover import Handover
from skysift.export.pages import render
from skysift.export.wording import round_length
from skysift.geo.grid import Grid
from skysift.search.flights import list_flights
from skysift.search.pictures import CROP_SIZES
from skysift.search.records import Mosaic, View

CROP_BYTES = 12_000_000  # in all; past this, candidates show only their clearest views
MOST_SKIPPED = 500


def report_page(handover: Handover) -> bytes:
    a = handover.assessment
    return render(
        "report.html",
        **overview(handover),
        views=_within_budget({c.id: handover.views(c) for c in handover.listed}),
        most_skipped=MOST_SKIPPED,
        whole=layers.box_of(a.grid),
        probability=layers.probability_layer(a.probability, a.grid, a.settings.many),
        gaps=layers.gap_layer(layers.gaps(a), a.grid),
        pod=layers.pod_layer(a),
    )


def overview(handover: Handover) -> dict[str, Any]:
    """Return what both the report and the printed pages say of the search as a whole."""
    search, a = handover.search, handover.assessment
    mosaics, seen, gaps = search.store.all(Mosaic).values(), a.looks > 0, layers.gaps(a)
    crop_m, hectares = CROP_SIZES * a.settings.target.size_m, a.grid.cell_m**2 / 1e4
    places = a.projection.east_north(np.reshape([(c.lat, c.lon) for c in a.candidates], (-1, 2)))
    outlines = [(segment.name, segment.on(a.projection)) for segment in a.outlines]
    return {
        "h": handover,
        "a": a,
        "alerts": [c for c in a.candidates if c.status == "alert"],
        "places": {c.id: place for c, place in zip(a.candidates, places.tolist(), strict=True)},
        "flights": [flight for flight in list_flights(search.store) if flight.performance],
        "skipped": search.skipped,
        "crop_m": crop_m,
        "bar_m": round_length(crop_m / 3),
        "home": layers.box_of(Grid.union(Grid.covering(m.grid.bounds_m, 1.0) for m in mosaics)),
        "mosaics": [layers.mosaic_layer(mosaic) for mosaic in mosaics],
        "gap_pod": layers.GAP_POD,
        "outlines": [
            (name, layers.outline_path(s), s.representative_point()) for name, s in outlines if s.area
        ],
        "seen_ha": seen.sum() * hectares,
        "mean_pod": float(a.pod[seen].mean()),
        "covered_ha": (gaps & seen & (a.hidden > 0.5)).sum() * hectares,
        "poor_ha": (gaps & seen & (a.hidden <= 0.5)).sum() * hectares,
        "unseen_ha": (gaps & ~seen).sum() * hectares,
    }


def _within_budget(views: Mapping[int, Sequence[View]]) -> dict[int, Sequence[View]]:
    """Give every candidate its clearest view, then its next, and so on while the page stays light."""
    sizes = np.zeros(max(map(len, views.values()), default=0))
    for each in views.values():
        sizes[: len(each)] += [len(view.jpeg) for view in each]
    most = max(int((sizes.cumsum() <= CROP_BYTES).sum()), 1)
    return {number: each[:most] for number, each in views.items()}

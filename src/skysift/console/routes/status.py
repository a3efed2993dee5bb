"""What every page keeps asking for, and the search as a whole."""

import time
from typing import Any

import numpy as np
import shapely

from skysift.api.search_area import SearchArea
from skysift.console.requests import Call, Form, get, job_news, without_options
from skysift.console.routes.districts import district_news
from skysift.console.routes.flying import flight_news
from skysift.console.routes.live import live_news
from skysift.console.routes.review import author_of, described, log_news
from skysift.console.session.jobs import latest_plan
from skysift.console.session.session import Overview
from skysift.console.state import OpenSearch
from skysift.export.text import flight_warnings, percent, pod_note
from skysift.geo.areas import Segment
from skysift.search.assessed.clothing import swatch
from skysift.search.stored.practice import rehearsals, rehearsed_search
from skysift.search.stored.records import Settings
from skysift.search.stored.unread import UnreadFrame

MOST_SKIPPED = 200
MOST_SENT = {"alert": 1000, "weak": 500}


class WhereaboutsForm(Form):
    page: str = ""
    at: int | None = None  # the candidate that it shows


def news(call: Call) -> dict[str, Any]:
    asked, opened = call.form(WhereaboutsForm), call.console.opened
    answer: dict[str, Any] = {
        "local": call.local,
        "stopping": call.console.stopping,
        "key": opened and opened.key,
    }
    answer["districts"] = district_news(call.console.preparation)
    if opened is None:
        return answer
    search_session, job, leases, me = (
        opened.search_session,
        opened.search_session.job,
        opened.review.leases,
        author_of(call, asked.page),
    )
    if asked.at:
        leases.renew(me)
        opened.sweep.leases.renew(me)
    return answer | {
        "now_s": time.monotonic(),
        "revision": opened.revision,
        "fault": without_options(search_session.fault),
        "gone": search_session.folder if search_session.gone else None,
        "updating": search_session.updating,
        "me": me,
        "others": leases.of_others(me),
        "flight": flight_news(opened),
        "live": live_news(opened),
        "caltopo": opened.caltopo.news,
        "job": job and job_news(job),
    }


def search(call: Call) -> dict[str, Any]:
    opened = call.opened
    search_session, base_map = opened.search_session, opened.base_map
    revision, overview, ground, rings = (
        opened.revision,
        search_session.overview,
        search_session.search_area,
        None,
    )
    if ground.rings:
        place = ground.rings.lat, ground.rings.lon
        rings = {
            "at": place,
            "written": opened.preferences.written(*place),
            "distances_m": ground.rings.distances_m,
        }
    if plan := latest_plan(search_session.folder):
        plan.notes = [without_options(note) for note in plan.notes]
    return {
        "key": opened.key,
        "revision": revision,
        "name": search_session.folder.name,
        "folder": search_session.folder,
        "simulated": search_session.simulated,
        "frames": search_session.frames,
        "unfinished": search_session.unfinished,
        "target": search_session.settings.target.name
        if search_session.frames and search_session.settings
        else None,
        "looking_for": search_session.settings and _looking_for(search_session.settings),
        "wearing": [(colour, swatch(colour)) for colour in search_session.wearing],
        "unread": [_unread(source, frames) for source, frames in search_session.unread.items()],
        "rehearsals": [
            {"path": path, "pictures": not scores}
            for path, scores in rehearsals(search_session.folder).items()
        ],
        "rehearsal_of": rehearsed_search(search_session.folder),
        "notation": opened.preferences.notation,
        "base_map": base_map
        and {
            "name": base_map.path.name,
            "corners": base_map.corners,
            "zooms": base_map.zooms,
            "id": opened.base_maps,
        },
        "base_map_fault": opened.base_map_fault,
        "area": [_outline(segment) for segment in ground.area],
        "rings": rings,
        "other_prior": ground.other_prior,
        "last_change": ground.last_change,
        "unflown": None if overview else _unflown(ground),
        "plan": plan,
        "no_fly": [_outline(zone.segment) for zone in search_session.limits.zones],
        "heights": {
            "obstacle_m": search_session.limits.obstacle_m,
            "ceiling_m": search_session.limits.ceiling_m,
        },
        "since_plan": plan.outdated_by(search_session.footing) if plan else [],
        **_queue(opened, overview),
        "result": overview and _result(overview),
    }


def _queue(opened: OpenSearch, overview: Overview | None) -> dict[str, Any]:
    """A page is sent only the head of a long queue. More follows as that is reviewed."""
    if overview is None:
        with opened.search_session.open() as stored:  # live alerts may have verdicts
            news = log_news(stored.review)
        return news | {"candidates": [], "unsent": dict.fromkeys(MOST_SENT, 0), "lagging": False}
    with opened.search_session.open() as stored:
        listing = opened.review.listing(stored)
    listed, later = listing.candidates, listing.unassessed
    unsent = {kind: (listed.status == kind) & (listed.mark == 0) for kind in MOST_SENT}
    unsent = {kind: these & (these.cumsum() > MOST_SENT[kind]) for kind, these in unsent.items()}
    sent = ~np.any(list(unsent.values()), axis=0)
    return log_news(listing.review) | {
        "candidates": list(map(described, listed[sent], later[sent])),
        "unsent": {kind: these.sum() for kind, these in unsent.items()},
        "lagging": later.any(),
    }


def _looking_for(settings: Settings) -> dict[str, Any]:
    kind, _, colour = settings.detector.partition(":")
    return {"name": settings.target.name, "detector": settings.detector, "colour": kind == "color" and colour}


def _unread(source: str, frames: list[UnreadFrame]) -> dict[str, Any]:
    """The request is that of the form which would scan the rest."""
    choices = frames[-1].choices
    launch = choices.launch and "{}, {}".format(*choices.launch)
    return {
        "frames": len(frames),
        "request": vars(choices) | {"path": source, "launch": launch, "dem": " | ".join(choices.dem)},
    }


def _unflown(ground: SearchArea) -> dict[str, Any] | None:
    """Return the segment table of a search that has no flight."""
    rows = [
        {"name": segment.name, "poa": percent(poa), "poa_after": percent(poa)}
        | dict.fromkeys(("seen", "pod", "pos"), percent(0))
        for segment, poa in zip(ground.area, ground.poas, strict=False)
    ]
    return {"segments": rows, "outside": _outside(ground.poas, ground.poas)} if rows else None


def _outside(poas: list[float], poas_after: list[float]) -> dict[str, str]:
    return {"poa": percent(max(1 - sum(poas), 0)), "poa_after": percent(max(1 - sum(poas_after), 0))}


def _outline(segment: Segment) -> dict[str, Any]:
    def lat_lon(shape: shapely.Geometry) -> np.ndarray:
        return shapely.get_coordinates(shape)[:, ::-1].round(7)

    polygons = [
        [lat_lon(ring) for ring in shapely.get_rings(part)] for part in shapely.get_parts(segment.shape)
    ]
    middle = lat_lon(segment.shape.representative_point())[0]
    return {"name": segment.name, "weight": segment.weight, "polygons": polygons, "middle": middle}


def _result(overview: Overview) -> dict[str, Any]:
    a, (seen_ha, pod, corners) = overview.assessment, overview.seen
    shares = ("seen", "poa", "pod", "pos", "poa_after")
    return {
        "id": overview.serial,
        "mosaics": overview.mosaics,
        "corners": corners,
        "seen_ha": seen_ha,
        "pod": percent(pod),
        "pod_note": pod_note(a, a.limited_by, a.surface_pod),
        "pod_warning": a.pod_warning,
        "elsewhere": a.outside and (percent(a.outside[0]), a.outside[1]),
        "outside": None
        if a.elsewhere is None
        else _outside([s.poa for s in a.segments], [s.poa_after for s in a.segments]),
        "prior": a.prior,
        "unreviewed": percent(a.unreviewed_share),
        "behind": a.behind,
        "outlines": [_outline(segment) for segment in a.outlines],
        "segments": [
            {"name": s.name, "note": pod_note(a, s.limited_by, s.surface_pod)}
            | {name: percent(getattr(s, name)) for name in shares}
            for s in a.segments
        ],
        "flights": [
            {"number": number, "blind": percent(done.blind), "warnings": flight_warnings(done)}
            | {
                name: getattr(done, name)
                for name in (
                    "frames",
                    "height_m",
                    "seen_from_m",
                    "missed_from_m",
                    "fly_below_m",
                    "out_of_scale",
                    "doubted",
                )
            }
            for number, done in a.coverage.performances.items()
        ],
        "skipped": len(overview.skipped),
        "skips": [
            (path.replace("\\", "/").rpartition("/")[2], without_options(why))
            for path, why in overview.skipped[:MOST_SKIPPED]
        ],
    }


ROUTES = [get("/news", news), get("/search", search)]

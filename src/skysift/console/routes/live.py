"""The live picture and its alerts, from a watch or a flight."""

import json
import time
from typing import Any

from starlette.responses import Response

from skysift import options as o
from skysift.console.access import Forbidden
from skysift.console.requests import Call, Form, form_field, get, post, without_options
from skysift.console.routes.review import CommandForm, Number, UndoForm, author_of, log_news
from skysift.console.state import OpenSearch
from skysift.errors import InputError
from skysift.search.review.log import describe
from skysift.search.stored.records import LiveAlert


def live_news(opened: OpenSearch) -> dict[str, Any]:
    job, watch = opened.live.job, opened.live.watch
    return {
        "alerts": opened.live.alerts(),
        "job": job
        and {"state": job.state, "message": without_options(job.message), "field": form_field(job.field)},
        "watch": watch and {"address": watch.address, "fault": watch.fault(), "thermal": watch.thermal},
    }


class WatchForm(Form):
    source: str


def start(call: Call) -> None:
    from skysift.api.watch import WatchRequest

    if not call.local:  # a source can name any folder, device or host
        raise Forbidden("A watch is started at the laptop. After that it shows here.")
    _, values = call.options(WatchForm, (o.SOURCE, o.TARGET))
    if call.console.stopping:
        raise InputError("The console is stopping.")
    call.opened.live.start(WatchRequest.from_fields(values | {"search": call.search_session.folder}))


def stop(call: Call) -> None:
    call.opened.live.stop()


def addresses(call: Call) -> list[str]:
    """The addresses at which a controller could reach this laptop."""
    from skysift.console.server import phone_addresses

    try:
        return phone_addresses() if call.local else []
    except InputError:
        return []


def picture(call: Call) -> Response:
    """Drone 0 is the watch. The rings and the age go with their own picture, in a header."""
    view = age_s = None
    if not call["drone"] and (watch := call.opened.live.watch) and (view := watch.view()):
        age_s = time.monotonic() - view.arrived_s
    elif call["drone"] and (flight := call.opened.flight) and (session := flight.session):
        view = session.view(call["drone"])
        age_s = session.flight.clock.now() - view.arrived_s if view else None
    if view is None:
        return Response(status_code=204)
    facts = {"age_s": age_s, "rings": [vars(ring) for ring in view.rings]}
    return Response(view.jpeg, headers={"x-live": json.dumps(facts)}, media_type="image/jpeg")


def alert(call: Call) -> dict[str, Any]:
    from skysift.search.review.preview import provisional_of

    with call.search_session.open() as search:
        if call["number"] >= 2**62 or (found := search.store.find(LiveAlert, call["number"])) is None:
            raise InputError(f"This search has no live alert {call['number']}.")
        early = provisional_of(search.store, found)
    lat_lon = (early.lat, early.lon) if early else found.lat_lon
    return {
        "crops": found.crops,
        "scene": found.scene,
        "at": found.at,
        "written": lat_lon and call.opened.preferences.written(*lat_lon),
        "error_m": early and early.error_m,
    }


class LiveVerdictForm(CommandForm):
    candidate: Number
    kind: str
    shown: str | None = None
    overrule: bool = False


def _outcome(call: Call) -> dict[str, Any]:
    revision = call.opened.revision
    with call.search_session.open() as search:
        return log_news(search.review) | {"revision": revision, "candidates": []}


def verdict(call: Call) -> dict[str, Any]:
    a = call.form(LiveVerdictForm)
    call.opened.live.judge(author_of(call, a.page), a.key, a.candidate, a.kind, a.shown, a.overrule)
    return _outcome(call)


class ProvisionalVerdictForm(CommandForm):
    frame: Number
    peak: int
    kind: str


def provisional_verdict(call: Call) -> dict[str, Any]:
    a = call.form(ProvisionalVerdictForm)
    number = call.opened.live.judge_provisional(author_of(call, a.page), a.key, a.frame, a.peak, a.kind)
    return _outcome(call) | {"number": number}


def undo(call: Call) -> dict[str, Any]:
    asked = call.form(UndoForm)
    undone = call.opened.live.undo(author_of(call, asked.page), asked.key, asked.event)
    return _outcome(call) | {"words": describe(undone), "number": undone[0].candidate}


ROUTES = [
    get("/live/addresses", addresses),
    get("/live/picture/{drone:int}", picture),
    get("/live/alerts/{number:int}", alert),
    post("/live/start", start),
    post("/live/stop", stop),
    post("/live/verdict", verdict),
    post("/provisional/verdict", provisional_verdict),
    post("/live/undo", undo),
]

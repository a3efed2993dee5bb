"""A candidate's views, the frames that they came from, and what reviewers say."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field
from starlette.responses import Response

from skysift.console.calls import Call, Form, get, post
from skysift.errors import InputError
from skysift.export.wording import chance_of, round_length
from skysift.geo.coordinates import parse_lat_lon
from skysift.search import Search
from skysift.search.assessed.candidates import Candidate
from skysift.search.stored.pictures import CROP_SIZES
from skysift.search.stored.records import Frame, View
from skysift.workflows.desk.preferences import written

Number = Annotated[int, Field(ge=1, lt=2**62)]


def views_answer(search: Search, views: Sequence[View], side_m: float) -> dict[str, Any]:
    def framed(view: View) -> dict[str, Any]:
        frame = search.store.get(Frame, view.frame)
        size = frame.tags.width, frame.tags.height
        return vars(view) | {"name": frame.name, "time_s": frame.time_in_video_s, "size": size}

    return {"views": [framed(view) for view in views], "side_m": side_m, "bar_m": round_length(side_m / 3)}


def described(c: Candidate, assessed: bool) -> dict[str, Any]:
    """A chance is given only if it has been `assessed` since the candidate's latest verdict."""
    facts = ("id", "lat", "lon", "error_m", "looks", "shown_in", "status", "verdict", "note", "reopened")
    chance = chance_of(c) if assessed else ""
    return {name: getattr(c, name) for name in (*facts, "matched", "in_prior")} | {"chance": chance}


def candidate(call: Call) -> dict[str, Any]:
    side_m = CROP_SIZES * call.desk.assessed().assessment.settings.target.size_m
    with call.desk.open() as search:
        chosen = call.desk.candidate(search, call["number"])
        views = views_answer(search, search.views(chosen), side_m)
    return views | {"written": written(chosen.lat, chosen.lon), "looks": chosen.looks}


def listing(call: Call) -> dict[str, Any]:
    """For a candidate too far down the queue to have been sent."""
    with call.desk.open() as search:
        chosen = call.desk.candidate(search, call["number"])
    return described(chosen, chosen == call.desk.assessed().assessment.candidates.get(chosen.id))


def frame(call: Call) -> Response:
    if call["number"] >= 2**62:
        raise InputError("There is no such frame.")
    with call.desk.open() as search:
        return Response(search.picture(call["number"]).jpeg, media_type="image/jpeg")


class Judged(Form):
    candidate: Number
    kind: str
    note: str = ""
    shown: str | None = None  # the verdict that was on the page
    noted: str = ""  # and the note
    looks: int


class Undone(Form):
    verdict: Number


class Marked(Form):
    frame: Number
    x_px: float
    y_px: float
    note: str = ""


class Laid(Form):
    at: str


def verdict(call: Call) -> dict[str, Any]:
    asked = call.form(Judged)
    number, note = call.desk.judge(
        asked.candidate, asked.kind, asked.note, asked.shown, asked.looks, asked.noted
    )
    return {"verdict": number, "note": note, "revision": call.opened.revision}


def undo(call: Call) -> dict[str, Any]:
    undone = call.desk.undo(call.form(Undone).verdict)
    return {"candidate": undone.candidate, "kind": undone.kind, "note": undone.note}


def mark(call: Call) -> dict[str, Any]:
    asked = call.form(Marked)
    marked = call.desk.mark(asked.frame, asked.x_px, asked.y_px, asked.note)
    return {"candidate": marked.id, "verdict": marked.mark}


def lay_test_object(call: Call) -> dict[str, Any]:
    from skysift.workflows.updating import nearest_alert

    lat, lon = parse_lat_lon(call.form(Laid).at)
    with call.desk.open() as search:
        number = search.mark_test_object(lat, lon)
    return {"verdict": number, "near": nearest_alert(call.desk.assessed().assessment, lat, lon)}


ROUTES = [
    get("/candidates/{number:int}", candidate),
    get("/listing/{number:int}", listing),
    get("/frames/{number:int}", frame),
    post("/verdict", verdict),
    post("/undo", undo),
    post("/mark", mark),
    post("/test-object", lay_test_object),
]

"""The templates of the pages that open offline."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from skysift.belief.cumulative_pod import CAUSES
from skysift.export.layers import data_uri
from skysift.export.text import (
    STAMP,
    chance_of,
    flight_warnings,
    hectares,
    minutes,
    percent,
    pod_note,
    round_length,
    seems_to_be,
)
from skysift.geo import coordinates
from skysift.search.flights import clock


def render(template: str, **values: object) -> bytes:
    """Return a page from a file in `templates`, as UTF-8."""
    return _environment().get_template(template).render(values).encode(errors="replace")


@cache
def _environment() -> Environment:
    pages = Environment(loader=PackageLoader("skysift.export"), autoescape=True, undefined=StrictUndefined)
    pages.globals |= {"pod_note": pod_note, "causes": CAUSES, "flight_warnings": flight_warnings}
    pages.filters |= {
        "percent": percent,
        "chance": chance_of,
        "seems": seems_to_be,
        "hectares": hectares,
        "minutes": minutes,
        "clock": clock,
        "jpeg": lambda data: data_uri(data, "jpeg"),
    }
    pages.globals |= {"coordinates": coordinates, "round_length": round_length, "stamp": STAMP}
    return pages

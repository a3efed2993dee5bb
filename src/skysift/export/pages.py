"""The templates of the pages that open offline."""

from datetime import datetime, timedelta
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from skysift.export.layers import data_uri
from skysift.export.wording import STAMP, chance_of, minutes, percent, round_length
from skysift.geo import coordinates


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(values).encode(errors="replace")


def clock(since_1970_s: float) -> str:
    return f"{datetime(1970, 1, 1) + timedelta(seconds=since_1970_s):%Y-%m-%d %H:%M}"


@cache
def _environment() -> Environment:
    pages = Environment(loader=PackageLoader("skysift.export"), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {
        "percent": percent,
        "chance": chance_of,
        "minutes": minutes,
        "clock": clock,
        "jpeg": lambda data: data_uri(data, "jpeg"),
    }
    pages.globals |= {"coordinates": coordinates, "round_length": round_length, "stamp": STAMP}
    return pages

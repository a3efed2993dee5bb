"""The CSV files of a search."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from skysift.export.handover import Handover
from skysift.export.wording import plain
from skysift.geo import coordinates

CANDIDATE_COLUMNS = (
    "id", "probability", "lat", "lon", "error_m", "looks", "alert", "shown_in", "log_ratio", "verdict", "marked",
    "in_prior", "degrees_minutes", "mgrs", "utm", "image", "x", "y", "time_in_video_s", "note",
)  # fmt: skip
SEGMENT_COLUMNS = ("segment", "area_ha", "seen", "poa", "pod", "pos", "poa_after")
# Where the list separator is a semicolon, a spreadsheet starts a new cell after one, and after a new line.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@])|^(?=[\t\r])")


def as_text(text: str) -> str:
    """Keep a spreadsheet from running a name or a note as a formula."""
    return _FORMULA.sub("'", plain(text))


def candidate_table(handover: Handover) -> str:
    rows = []
    for c in handover.listed:
        seen = c.sightings[0]
        frame = handover.frames[seen.frame]
        pixel = round(seen.x * frame.tags.width, 1), round(seen.y * frame.tags.height, 1)
        clearest = as_text(frame.name), *pixel, frame.time_in_video_s
        rated = (f"{c.probability:.6g}", f"{c.log_ratio:.2f}") if c.rated else ("", "")
        places = (
            write(c.lat, c.lon) for write in (coordinates.degrees_minutes, coordinates.mgrs, coordinates.utm)
        )
        rows.append(
            (
                c.id, rated[0], f"{c.lat:.7f}", f"{c.lon:.7f}", f"{c.error_m:.1f}", c.looks, int(c.alert), c.shown_in,
                rated[1], c.verdict or "", int(c.mark is not None), int(c.in_prior), *places, *clearest,
                as_text(c.note),
            )
        )  # fmt: skip
    return _table(handover, CANDIDATE_COLUMNS, rows)


def segment_table(handover: Handover) -> str:
    rows = (
        (
            as_text(s.name),
            *(f"{value:.4f}" for value in (s.area_ha, s.seen, s.poa, s.pod, s.pos, s.poa_after)),
        )
        for s in handover.assessment.segments
    )
    return _table(handover, SEGMENT_COLUMNS, rows)


def _table(handover: Handover, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Warnings go on every row, since rows get copied out one at a time."""
    text, warning = io.StringIO(), " ".join(handover.warnings)
    csv.writer(text).writerows([(*columns, "warning"), *((*row, warning) for row in rows)])
    return text.getvalue()

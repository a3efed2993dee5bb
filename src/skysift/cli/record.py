"""The commands that list what a search holds."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated

from typer import Option, echo

from skysift.cli.options import AsJson, Folder
from skysift.cli.output import show_json, warn


def candidates(
    search: Folder,
    every: Annotated[bool, Option("--all", help="List the weak and the dismissed ones too.")] = False,
    coordinates: Annotated[str | None, Option(metavar="NAME", help="As for `export`.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the finds, clues, marks and alerts, in that order."""
    from skysift.export.handover import KINDS, Handover
    from skysift.export.preferences import team_notation
    from skysift.export.text import chance_of, check_notation, notations_with
    from skysift.search import Search

    with Search.open(search) as opened:
        assessment = opened.assess()
        if coordinates:
            check_notation(coordinates, assessment.projection.lat, assessment.projection.lon)
        handover = Handover(opened, assessment, notation=coordinates or team_notation(search))
    listed = [c for c in assessment.candidates if every or c.status not in ("weak", "dismissed")]
    listed.sort(key=lambda c: list(KINDS).index(c.status))
    title, write, datum = notations_with(handover.notation)[handover.notation]
    for warning in handover.warnings:
        warn(warning)
    if as_json:
        return show_json([vars(c) | {"position": write(c.lat, c.lon)} for c in listed])
    _show_table(
        ("Candidate", "Probability", "Seems", f"{title} ({datum})", "Within", "Note"),
        (
            (
                handover.title(c),
                "" if c.verdict else chance_of(c),
                "" if c.verdict else c.kind,
                write(c.lat, c.lon),
                f"{math.ceil(c.error_m)} m",
                c.note,
            )
            for c in listed
        ),
    )


def segments(
    search: Folder,
    history: Annotated[bool, Option("--history", help="Give each segment's POD after each flight.")] = False,
    as_json: AsJson = False,
) -> None:
    """List each segment's POA, POD and POS."""
    from skysift.belief.cumulative_pod import CAUSES
    from skysift.export.handover import Handover
    from skysift.export.text import hectares, percent, pod_note
    from skysift.search import Search
    from skysift.search.assessed.assessment import segment_history

    with Search.open(search) as opened:
        a = opened.assess()
        after = segment_history(opened.store, a) if history else {}
        for warning in Handover(opened, a).warnings:
            warn(warning)
    pods = [{flight: rows[index].pod for flight, rows in after.items()} for index in range(len(a.segments))]
    if as_json:
        more = [{"pod_after_flight": own} if history else {} for own in pods]
        return show_json([vars(row) | own for row, own in zip(a.segments, more, strict=True)])
    _show_table(
        ("Segment", "Area", "In a photo", "POA", "POD", "POS", "Cut most by", *(f"After {n}" for n in after)),
        (
            (
                s.name,
                hectares(s.area_ha),
                *map(percent, (s.seen, s.poa, s.pod, s.pos)),
                CAUSES[s.limited_by],
                *map(percent, own.values()),
            )
            for s, own in zip(a.segments, pods, strict=True)
        ),
    )
    echo(pod_note(a, a.limited_by, a.surface_pod))


def log(search: Folder, as_json: AsJson = False) -> None:
    """List every verdict, mark, note and undo, with its author and time."""
    from skysift.export.record import log_entries
    from skysift.export.text import plain
    from skysift.search import Search

    with Search.open(search) as opened:
        entries = log_entries(opened.store)
    if as_json:
        return show_json(list(map(vars, entries)))
    for e in entries:
        what = e.words + " (undone)" * e.undone + (f": {e.note}" if e.note else "")
        echo(plain(f"#{e.number}  {e.time}  {e.who}  {what}"))


def _show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns, a row to a line. Nothing is cut or wrapped, so a position can be copied whole."""
    from skysift.export.text import plain

    table = [[" ".join(plain(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))

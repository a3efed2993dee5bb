"""The commands that change a stored search. None needs the photos."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from skysift import options as o
from skysift.cli.options import AsJson, Folder, takes
from skysift.cli.output import progress_bars, show_json, show_search, warn
from skysift.errors import InputError

Note = Annotated[str, Option(help="Kept with the verdict.")]
Author = Annotated[str | None, Option(metavar="NAME", help="For the review log; by default your login name.")]
Overrule = Annotated[bool, Option("--overrule", help="Go ahead even if that ends a find.")]


@takes(*o.SEARCH_OPTIONS, o.RESET)
def update(
    search: Folder,
    *,
    as_json: AsJson = False,
    **values: Any,
) -> None:
    """Change a search's prior, area, model or the subject's colours, and draw its outputs again."""
    from skysift.api.search import update_and_report
    from skysift.search.options import Options

    options = Options.from_fields(values)
    with progress_bars() as progress:
        assessment = update_and_report(search, options, progress, lambda what: warn(f"Dropped {what}."))
    show_search(search, assessment, as_json=as_json)


def leave_out(
    search: Folder,
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="The folder that was being scanned; by default all.")
    ] = None,
) -> None:
    """Stop waiting for the frames that a stopped scan did not read. They stay listed as skipped."""
    from skysift.search import Search

    with Search.open(search) as opened:
        for source, count in opened.leave_out(folder).items():
            warn(f"Left out {count:,} frame{'s' * (count != 1)} in {source}.")
        drawn = bool(opened.frames)
    if drawn:
        export(search)


def export(
    search: Folder,
    outputs: Annotated[
        list[Path] | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help=".json for CalTopo, .html to print, .kmz, .gpx, .zip for ATAK, .csv or .tif. May be repeated.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="caltopo, print, kmz, gpx, tak, csv, segments, record, probability, pod or report.",
        ),
    ] = None,
    only: Annotated[
        str | None, Option(metavar="N,N...", help="Just these candidates, whatever their verdicts.")
    ] = None,
    coordinates: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="mgrs, utm, ddm, dd, or a national grid as epsg:27700.  "
            "[default: as chosen in the console, or mgrs]",
        ),
    ] = None,
    start: Annotated[
        str | None, Option("--from", metavar="LAT,LON", help="Give bearings from this place.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write files for the incident map and for ground teams. With no option, draw the search's own outputs again."""
    from skysift.api.search import export_files, redraw

    if not outputs and not name:
        if only or coordinates or start:
            raise InputError("--only, --coordinates and --from are for an exported file; name one with -o.")
        with progress_bars() as progress:
            assessment = redraw(search, progress)
        return show_search(search, assessment, as_json=as_json)
    with progress_bars() as progress:
        written = export_files(
            search, name, outputs or [], _numbers(only), coordinates, o.ORIGIN.optional(start), progress
        )
    for warning in written.warnings:
        warn(warning)
    if as_json:
        return show_json(
            {"files": [{"path": str(path), "format": each.name} for path, each in written.files.items()]}
        )
    for path, each in written.files.items():
        echo(f"{each.title}: {path}")


def _numbers(text: str | None) -> list[int] | None:
    if text is None:
        return None
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise InputError(f"--only takes candidates' numbers, such as 3,7; not {text!r}.")
    return [int(word) for word in words]


def mark(
    search: Folder,
    image: Annotated[str, Argument(metavar="IMAGE", help="The name of a photo or video that was scanned.")],
    x: Annotated[float, Argument(metavar="X", help="Pixels from the left of the picture as stored.")],
    y: Annotated[float, Argument(metavar="Y", help="Pixels from its top.")],
    time: Annotated[
        float | None, Option(metavar="S", help="For a video, the time of a frame that was scanned.")
    ] = None,
    note: Note = "",
    author: Author = None,
) -> None:
    """Make a candidate of something that the detector missed."""
    from skysift.geo.coordinates import decimal_degrees
    from skysift.search import Search

    with Search.open(search) as opened:
        opened.finish()
        c = opened.mark(opened.frame_named(image, time), x, y, note, author=author)
    known = f", which stays “{c.verdict}”" if c.verdict else ", which the detector had raised too" * c.alert
    frames = f"{c.looks} frame{'s' * (c.looks != 1)}"
    echo(f"Candidate {c.id}{known}: {decimal_degrees(c.lat, c.lon)} ± {math.ceil(c.error_m)} m, in {frames}.")
    export(search)


def verdict(
    search: Folder,
    kind: Annotated[str, Argument(metavar="VERDICT", help="found, clue, dismissed or test-object.")],
    candidates: Annotated[list[int], Argument(metavar="NUMBER...")],
    note: Annotated[str | None, Option(help='In place of any earlier note; "" empties that.')] = None,
    overrule: Overrule = False,
    author: Author = None,
) -> None:
    """Say what some candidates turned out to be."""
    from skysift.search import Search

    with Search.open(search) as opened, _offering_overrule():
        opened.give_verdict(dict.fromkeys(candidates), kind, note, overrule=overrule, author=author)
    _redraw(search)


def note(
    search: Folder,
    candidate: Annotated[int, Argument(metavar="NUMBER")],
    text: Annotated[str, Argument(metavar="TEXT", help='In place of any earlier note; "" empties that.')],
    author: Author = None,
) -> None:
    """Write a note on a candidate, with or without a verdict."""
    from skysift.search import Search

    with Search.open(search) as opened:
        opened.write_note(candidate, text, author=author)
    _redraw(search)


def undo(
    search: Folder,
    candidate: Annotated[int | None, Argument(metavar="[NUMBER]")] = None,
    overrule: Overrule = False,
    author: Author = None,
) -> None:
    """Take back the whole of the latest command, or the latest verdict, mark or note on one candidate."""
    from skysift.search import Search
    from skysift.search.review.log import describe

    with Search.open(search) as opened, _offering_overrule():
        undone, review = opened.take_back(candidate, overrule=overrule, author=author), opened.review
    warn(f"Took back {describe(undone)}.")
    for number in (event.candidate for event in undone):
        if number and (kind := review.of(number).kind):
            warn(f"{number} stands as “{kind}”.")
    _redraw(search)


def _redraw(search: Path) -> None:
    """A search that has only live alerts has no files to draw."""
    from skysift.search import Search

    with Search.open(search) as opened:
        flown = opened.store.frame_count()
    if flown:
        export(search)


@contextmanager
def _offering_overrule() -> Iterator[None]:
    from skysift.search.review.log import OverrulesFind

    try:
        yield
    except OverrulesFind as error:
        raise InputError(f"{error} If you mean it, add --overrule.") from None


def mark_test_object(
    search: Folder,
    at: Annotated[str, Option(metavar="LAT,LON", help="Where it lay.")],
    flight: Annotated[int | None, Option(help="By default, the latest flight that saw the place.")] = None,
    note: Note = "",
    author: Author = None,
) -> None:
    """Mark an object like the target that was laid out on the day, to test what the detector could see."""
    from skysift.api.search import nearest_alert
    from skysift.export.formats import write_outputs
    from skysift.geo.coordinates import parse_lat_lon
    from skysift.search import Search

    lat_lon = parse_lat_lon(at)
    with Search.open(search) as opened:
        opened.mark_test_object(*lat_lon, flight, note, author=author)
        assessment, flights = write_outputs(opened), opened.flights
    for number, done in ((each.number, each.performance) for each in flights):
        if done and done.seen_from_m:
            warn(f"Flight {number}: a known target was seen from {done.seen_from_m:.0f} m.")
        if done and done.missed_from_m:
            warn(f"Flight {number}: a known target was missed from {done.missed_from_m:.0f} m.")
    if nearest := nearest_alert(assessment, *lat_lon):
        number, away_m = nearest
        warn(
            f"Alert {number} lies {away_m:.1f} m from that place. If it is the test object, run "
            f"`skysift undo {search}` and then `skysift verdict {search} test-object {number}`."
        )
    show_search(search, assessment)

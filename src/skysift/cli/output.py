"""What the commands print. Results go to stdout; progress and warnings go to stderr."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from skysift.parallel import Progress

if TYPE_CHECKING:
    from skysift.search.assessed.assessment import Assessment
    from skysift.search.flights import Flight
    from skysift.search.scan import ScanOutcome


def show_json(value: Any, indent: int | None = 1) -> None:
    typer.echo(json.dumps(value, indent=indent, allow_nan=False))


def plain(record: Any) -> dict[str, Any]:
    """Return a dataclass for JSON, without the arrays that a flight's `Performance` holds."""
    arrays = "conspicuity", "viewpoints_m"
    return asdict(
        record, dict_factory=lambda items: {key: value for key, value in items if key not in arrays}
    )


def warn(message: str) -> None:
    typer.echo(message, err=True)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a callback that draws one bar for each stage."""
    from rich import progress
    from rich.console import Console

    columns = (*progress.Progress.get_default_columns()[:2], progress.MofNCompleteColumn())
    bars = progress.Progress(*columns, progress.TimeRemainingColumn(), console=Console(stderr=True))
    tasks: dict[str, progress.TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            bars.start()
            tasks[stage] = bars.add_task(stage)
        bars.update(tasks[stage], completed=done, total=total)

    try:
        yield advance
    finally:
        if tasks:
            bars.stop()


def show_skipped(skipped: dict[str, str]) -> None:
    from skysift.ingest.files import by_reason, some_names

    for reason, labels in by_reason(skipped.items()):
        which = labels[0] if len(labels) == 1 else f"{len(labels):,} ({some_names(labels)})"
        warn(f"Skipped {which}: {reason}")


def show_flights(flights: "Sequence[Flight]") -> None:
    for flight in flights:
        facts = [
            flight.start,
            flight.camera,
            f"{flight.frames} frame{'s' * (flight.frames != 1)} from {flight.first}",
        ]
        if done := flight.performance:
            facts += [f"{done.height_m:.0f} m up", done.detector]
            facts += [f"{done.unmatched} matching no other photo and so only roughly placed"] * bool(
                done.unmatched
            )
            if seen := done.integration:
                facts += [f"each place seen from about {seen.sights:.0f} directions"]
            facts += [f"lined up with the photos of flight {flight.fitted_to}"] * bool(flight.fitted_to)
        typer.echo(
            f"Flight {flight.number}: {', '.join(filter(None, facts))}{'' if done else ', not placed'}"
        )
        _warn_of(flight)


def _warn_of(flight: "Flight") -> None:
    from skysift.export.text import flight_warnings

    for warning in flight_warnings(flight.performance) if flight.performance else ():
        warn(f"Flight {flight.number}: {warning}")


def show_search(
    folder: Path, assessment: "Assessment", outcome: "ScanOutcome | None" = None, as_json: bool = False
) -> None:
    from skysift.cli.caltopo import update_map
    from skysift.export.text import new_view_notices, unplaced_warning
    from skysift.search.stored.practice import is_simulated
    from skysift.search.stored.unread import unread_warning

    show_skipped(outcome.skipped if outcome else {})
    if assessment.unread:
        warn(f"{unread_warning(assessment.unread)} To do without them, run `skysift leave-out {folder}`.")
    simulated = is_simulated(folder, assessment.settings)
    report, pod = (folder / "report.html").absolute(), assessment.mean_pod
    alerts = assessment.candidates.count_of("alert")
    if assessment.pod_warning:
        warn(assessment.pod_warning)
    for notice in new_view_notices(assessment.candidates):
        warn(notice)
    update_map(folder, assessment)
    if assessment.unplaced:
        warn(unplaced_warning(assessment.unplaced))
    if as_json:
        for flight in outcome.flights if outcome else ():
            _warn_of(flight)
        tables = {name: list(map(vars, getattr(assessment, name))) for name in ("candidates", "segments")}
        show_json(
            {
                "report": str(report),
                "alerts": alerts,
                "pod": pod,
                "target": assessment.settings.target.name,
                "wearing": assessment.wearing,
                "limited_by": assessment.limited_by,
                "losses": assessment.losses,
                "surface_pod": assessment.surface_pod,
                "older_model": bool(assessment.older_flights),
                "simulated": simulated,
                "unread": assessment.unread,
                **(plain(outcome) if outcome else {}),
                **tables,
            },
            indent=None,  # with one, Python takes ten times as long, and there may be 100,000 candidates
        )
        return
    if simulated:
        typer.echo("SIMULATED: this is not a real search.")
    if outcome:
        show_flights(outcome.flights)
        typer.echo(
            f"Frames: {outcome.added} added, {outcome.already_stored} already stored, {len(outcome.skipped)} skipped."
        )
        if others := outcome.other_files:
            kinds = ", ".join(f"{count:,} {ending}" for ending, count in others.items())
            typer.echo(f"Other files, which hold no pictures: {kinds}.")
        if outcome.retagged:
            typer.echo(f"Stored frames that took the corrected tags of their files: {outcome.retagged}.")
        if outcome.rescored:
            typer.echo(f"Stored frames that were searched again by this version: {outcome.rescored}.")
    typer.echo(
        f"Target: {assessment.settings.target.name}. Alerts to review: {alerts}. POD on the ground seen: {pod:.0%}."
    )
    if assessment.wearing:
        typer.echo(f"Ranked for a subject who wears {', '.join(assessment.wearing)}.")
    show_segments(assessment)
    typer.echo(f"Report: {report}")


def show_segments(assessment: "Assessment") -> None:
    """Each segment's POD counts its ground in no photo as 0, so it is the figure to report."""
    from skysift.belief.cumulative_pod import CAUSES
    from skysift.export import text as wording

    typer.echo(wording.pod_note(assessment, assessment.limited_by, assessment.surface_pod))
    for row in assessment.segments:
        facts = [
            f"POD {wording.percent(row.pod)}{' (older model)' * row.older_model}",
            f"{wording.percent(row.seen)} in a photo",
            f"lowered most by {CAUSES[row.limited_by]}",
        ]
        if row.surface_pod is not None:
            facts.append(f"{wording.percent(row.surface_pod)} at the surface of its water")
        typer.echo(f"  {' '.join(wording.plain(row.name).split())}: {'; '.join(facts)}.")

"""Correct a stored flight, then report."""

from pathlib import Path

from skysift.export.outputs import write_outputs
from skysift.progress import Progress
from skysift.search import Search
from skysift.search.assessed.assessment import Assessment
from skysift.search.correcting import Amendment, correct_flight
from skysift.workflows.cores import all_cores


def correct_and_report(
    folder: Path, flight: int | None, amendment: Amendment, progress: Progress | None = None
) -> Assessment:
    with Search.open(folder) as search, all_cores(None, progress) as crew:
        correct_flight(search.store, flight, amendment, crew)
        return write_outputs(search)

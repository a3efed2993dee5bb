"""Change a stored search, then report."""

import math
from pathlib import Path

from skysift.export.outputs import write_outputs
from skysift.progress import Progress
from skysift.search import Search
from skysift.search.assessed.assessment import Assessment
from skysift.search.options import Options
from skysift.workflows.cores import all_cores

NEAR_M = 10.0  # a handheld GPS and the drone's can differ by this much


def update_and_report(folder: Path, options: Options, progress: Progress | None = None) -> Assessment:
    with Search.open(folder) as search, all_cores(None, progress) as crew:
        search.update(options, crew)
        return write_outputs(search)


def nearest_alert(assessment: Assessment, lat: float, lon: float) -> tuple[int, float] | None:
    """Return the number and distance of the unreviewed alert that a typed place may mean."""
    east_north = assessment.projection.east_north
    alerts = [
        (c.id, math.dist(east_north((lat, lon)), east_north((c.lat, c.lon))))
        for c in assessment.candidates
        if c.alert and not c.verdict
    ]
    return min((alert for alert in alerts if alert[1] < NEAR_M), key=lambda alert: alert[1], default=None)

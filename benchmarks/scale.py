"""Large scans: what a second core gains, and each photo's time and the memory beside those of a tenth the size."""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import KDTree

from benchmarks.scale_flights import LARGE, PLANE, SMALL, people_m, render, tenth
from skysift import Search
from skysift.geo.grid import Grid
from skysift.search.scan import Request
from skysift.search.stored.records import Ground
from skysift.workflows.scanning import scan_and_report

SURVEYS = {"large": LARGE, "small": SMALL}
NEAR_M = 4.0  # the tags' bias is 1.2 m


def command(photos, search, options):
    """Return the CPU seconds and the peak gigabytes of a scan, start-up and report included."""
    line = [sys.executable, "-m", "skysift", "scan", photos, "-o", search, *options]
    _, status, used = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1e6


def judge(search):
    """Return how the people under the flight came out, and how many candidates there are."""
    with (search / "candidates.csv").open(encoding="utf-8") as table:
        alerts = [row for row in csv.DictReader(table) if row["alert"] == "1"]
    with Search.open(search) as stored:
        placed = stored.store.get(Ground, 1).placed.values()
        cameras = stored.settings.projection.lat_lon([placement.camera.position_m for placement in placed])
    people = people_m(Grid.around(PLANE.east_north(cameras), 1.0))
    places = PLANE.east_north([(float(row["lat"]), float(row["lon"])) for row in alerts])
    away_m, nearest = KDTree(places).query(people)
    stated_m, found = np.array([float(alerts[index]["error_m"]) for index in nearest]), away_m < NEAR_M
    return (
        f"{found.sum()} of {len(people)} people alert, {np.median(away_m[found]):.1f} m off at the median, "
        f"{(away_m < stated_m).sum()} within the stated error; {len(alerts):,} alerts in all; "
        f"{np.mean([placement.matched for placement in placed]):.1%} of frames matched; "
        f"report {(search / 'report.html').stat().st_size / 1e6:.1f} MB"
    )


def sizes(name, folder, options):
    survey, each_s = SURVEYS[name], []
    for label, flight in ((f"{name}-tenth", tenth(survey)), (name, survey)):
        render(folder / label, flight)
        shutil.rmtree(search := folder / f"{label}-search", ignore_errors=True)
        count, (cpu_s, peak_gb) = (
            flight.lanes * flight.frames_per_lane,
            command(folder / label, search, options),
        )
        each_s.append(cpu_s / count)
        print(f"{count:,} photos: {1000 * each_s[-1]:.0f} ms of CPU each, {peak_gb:.2f} GB; {judge(search)}")
    print(f"Time for each photo: {each_s[1] / each_s[0]:.2f} times that of the tenth")
    render(folder / f"{name}-later", later_flight(survey))
    shutil.rmtree(alone := folder / f"{name}-later-search", ignore_errors=True)
    alone_s, added_s = (command(folder / f"{name}-later", into, options)[0] for into in (alone, search))
    print(
        f"A later flight of 200 photos: {alone_s:.0f} s alone, and {added_s:.0f} s added to the large search"
    )


def later_flight(survey):
    return replace(survey, lanes=10, frames_per_lane=20, start=survey.start + timedelta(days=1), seed=1)


def cores(folder):
    """Wall-clock time, so nothing else may run. Start-up is left out, as in a scan of thousands."""

    def scan_s(photos, workers, **choices):
        with tempfile.TemporaryDirectory() as search:
            started = time.perf_counter()
            scan_and_report(Request(photos, **choices), Path(search), workers)
            return time.perf_counter() - started

    for name, shape, choices in (
        ("large", (3, 8), {}),
        ("small", (6, 20), {"detector": "anomaly", "mode": "fast"}),
    ):
        render(folder / f"{name}-few", replace(SURVEYS[name], lanes=shape[0], frames_per_lane=shape[1]))
        photos = sorted((folder / f"{name}-few").iterdir())
        scan_s(photos[:3], 2, **choices)
        one_s, two_s = (scan_s(photos, workers, **choices) for workers in (1, 2))
        print(
            f"{len(photos)} {name} photos: {one_s:.1f} s on one core, {two_s:.1f} s on two: {one_s / two_s:.2f}x"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options are passed to the scans of a size."
    )
    parser.add_argument("what", nargs="?", choices=["cores", *SURVEYS], default="cores")
    parser.add_argument(
        "--folder", type=Path, help="keeps the photos for the next run; 17 GB for the large ones"
    )
    chosen, options = parser.parse_known_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = chosen.folder or Path(scratch)
        if chosen.what == "cores":
            cores(folder)
        else:
            sizes(chosen.what, folder, options)


if __name__ == "__main__":
    main()

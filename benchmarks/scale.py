"""Large scans: what a second core gains, and each photo's time and the memory beside those of a tenth the size."""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import psutil
from scipy.spatial import KDTree

from benchmarks.scale_flights import LARGE, PLANE, SMALL, people_m, render, tenth
from skysift import Search
from skysift.geo.grid import Grid
from skysift.search.review.preview import preview
from skysift.search.stored.records import Reconstruction

SURVEYS = {"large": LARGE, "small": SMALL}
NEAR_M = 4.0  # the tags' bias is 1.2 m


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_gb: float


def command(photos, search, options):
    """Return the cost of a scan, with start-up and report. Memory is summed over its processes, every 50 ms."""
    line = [sys.executable, "-m", "skysift", "scan", photos, "-o", search, *options]
    started, peak, ended = time.perf_counter(), [0], threading.Event()
    scan = psutil.Popen(line, stdout=subprocess.DEVNULL)

    def watch():
        family, looks = [scan], count()
        while not ended.wait(0.05):
            with suppress(psutil.Error):
                if next(looks) % 20 == 0:
                    family = [scan, *scan.children()]
                peak[0] = max(peak[0], sum(each.memory_info().rss for each in family))

    threading.Thread(target=watch).start()
    _, status, used = os.wait4(scan.pid, 0)
    ended.set()
    assert status == 0
    return Cost(time.perf_counter() - started, used.ru_utime + used.ru_stime, peak[0] / 1e9)


def people_under(search):
    with Search.open(search) as stored:
        placed = stored.store.get(Reconstruction, 1).placed.values()
        cameras = stored.settings.projection.lat_lon([placement.camera.position_m for placement in placed])
    return people_m(Grid.around(PLANE.east_north(cameras), 1.0))


def judge(search):
    """Return how the people under the flight came out, and how many candidates there are."""
    with (search / "candidates.csv").open(encoding="utf-8") as table:
        alerts = [row for row in csv.DictReader(table) if row["alert"] == "1"]
    with Search.open(search) as stored:
        placed, people = stored.store.get(Reconstruction, 1).placed.values(), people_under(search)
        hectares = stored.assess().seen_ha
    places = PLANE.east_north([(float(row["lat"]), float(row["lon"])) for row in alerts])
    away_m, nearest = KDTree(places).query(people)
    stated_m, found = np.array([float(alerts[index]["error_m"]) for index in nearest]), away_m < NEAR_M
    return (
        f"{found.sum()} of {len(people)} people alert, {np.median(away_m[found]):.1f} m off at the median, "
        f"{(away_m < stated_m).sum()} within the stated error; {len(alerts):,} alerts on {hectares:,.0f} ha; "
        f"{np.mean([placement.matched for placement in placed]):.1%} of frames matched; "
        f"report {(search / 'report.html').stat().st_size / 1e6:.1f} MB"
    )


def sizes(name, folder, options):
    survey, each_s = SURVEYS[name], []
    for label, flight in ((f"{name}-tenth", tenth(survey)), (name, survey)):
        render(folder / label, flight)
        shutil.rmtree(search := folder / f"{label}-search", ignore_errors=True)
        photos, cost = flight.lanes * flight.frames_per_lane, command(folder / label, search, options)
        each_s.append(cost.cpu_s / photos)
        print(
            f"{photos:,} photos: {1000 * each_s[-1]:.0f} ms of CPU each, {cost.peak_gb:.2f} GB; {judge(search)}"
        )
    print(f"Time for each photo: {each_s[1] / each_s[0]:.2f} times that of the tenth")
    render(folder / f"{name}-later", later_flight(survey))
    shutil.rmtree(alone := folder / f"{name}-later-search", ignore_errors=True)
    alone_s, added_s = (command(folder / f"{name}-later", into, options).cpu_s for into in (alone, search))
    print(
        f"A later flight of 200 photos: {alone_s:.0f} s alone, and {added_s:.0f} s added to the large search"
    )


def later_flight(survey):
    return replace(survey, lanes=10, frames_per_lane=20, start=survey.start + timedelta(days=1), seed=1)


def cores(folder, options):
    """Wall-clock time, so nothing else may run."""
    for name, lanes, frames in (("large", 4, 10), ("small", 12, 25)):
        render(photos := folder / f"{name}-few", replace(SURVEYS[name], lanes=lanes, frames_per_lane=frames))
        with tempfile.TemporaryDirectory() as scratch:
            searches = [Path(scratch, workers) for workers in "12"]
            one, two = (command(photos, s, [*options, "--workers", s.name]) for s in searches)
            assert len({(search / "candidates.csv").read_bytes() for search in searches}) == 1
        print(
            f"{lanes * frames} {name} photos: {one.wall_s:.1f} s with one worker ({one.cpu_s:.1f} s of CPU), "
            f"{two.wall_s:.1f} s with two ({two.cpu_s:.1f}): {one.wall_s / two.wall_s:.2f}x"
        )


def early(folder):
    """Watch the preview of a running scan of 600 photos of 5 megapixels, as the console does."""
    survey = replace(LARGE, lanes=20, frames_per_lane=30, width_px=2736, height_px=1824)
    render(photos := folder / "card", survey)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        search, began_s, listed = Path(scratch, "search"), time.perf_counter(), []
        scan = pool.submit(command, photos, search, [])
        while not wait([scan], 2.0).done:
            places = [(each.lat, each.lon) for each in preview(search, 12)]
            listed += [
                (time.perf_counter() - began_s, place_m)
                for place_m in PLANE.east_north(np.reshape(places, (-1, 2)))
            ]
        cost, outcome, people = scan.result(), judge(search), people_under(search)
    times_s, places_m = map(np.array, zip(*listed, strict=True))
    first_s = [times_s[np.hypot(*(places_m - person).T) < NEAR_M].min(initial=np.inf) for person in people]
    print(
        f"600 photos in {cost.wall_s:.0f} s ({cost.cpu_s:.0f} s of CPU), {cost.peak_gb:.2f} GB; {outcome}. The first "
        f"early alert after {times_s[0]:.0f} s, and the people among the best 12 after",
        *np.sort(first_s).round(),
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options, given after the first word, are passed to the scans."
    )
    parser.add_argument("what", nargs="?", choices=["cores", "early", *SURVEYS], default="cores")
    parser.add_argument(
        "--folder", type=Path, help="keeps the photos for the next run; 17 GB for the large ones"
    )
    chosen, options = parser.parse_known_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = chosen.folder or Path(scratch)
        if chosen.what == "cores":
            cores(folder, options)
        elif chosen.what == "early":
            early(folder)
        else:
            sizes(chosen.what, folder, options)


if __name__ == "__main__":
    main()

"""The console on a search of 2,000 photos, in Chromium: from the command to a usable page, and from key to candidate.

No 2,000 photos are scanned. The demo's 12 are, and their records are stored again and again, shifted, so that
the frames, cells, mosaics and candidates are as many as in such a search.
"""

import argparse
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.browser import chromium, console
from skysift import Search
from skysift.export.outputs import write_outputs
from skysift.geo.grid import Grid
from skysift.search.review.drawing import MOSAIC_PIXELS
from skysift.search.stored.packing import pack, unpack
from skysift.search.stored.pictures import from_file, to_jpeg, to_png
from skysift.search.stored.records import Evidence, Frame, Ground, Mosaic, Performance, Settings, View
from skysift.search.stored.store import Store
from skysift.workflows.demo import run_demo

FLIGHTS, ACROSS, DOWN = 7, 4, 6  # each flight is ACROSS by DOWN copies of the demo
MAPS = ("log_ratio", "pod", "visible", "canopy", "looks")
STARTS, VERDICTS = 5, 100
PAUSES_MS = (300, 700, 1500, 2500)  # between keys; the longer ones let the maps and the files be drawn again

# From the key's own time stamp to the end of the first frame painted with another candidate and all of its views.
STOPWATCH = """() => {
  const shown = () => document.querySelector("[data-candidate]").dataset.candidate;
  addEventListener("keydown", (event) => {
    const before = shown();
    window.took = new Promise((done) => {
      const frame = () => {
        const views = [...document.querySelectorAll(".stage .crop img")];
        if (shown() === before || !views.every((view) => view.naturalWidth)) return requestAnimationFrame(frame);
        setTimeout(() => done(performance.now() - event.timeStamp));
      };
      requestAnimationFrame(frame);
    });
  }, true);
}"""
MAP_DRAWN = """() => {
  const tiles = [...document.querySelectorAll(".leaflet-tile")];
  return document.querySelector(".pin") && tiles.length && tiles.every((tile) => tile.complete);
}"""


def add_copy(small, large, flight, shift_m, with_weak):
    """Store the small search's frames again, and return their placements and their sightings with views."""
    numbers, plane = {}, small.get(Settings).projection
    for old, frame in small.all(Frame).items():
        digest = f"{frame.digest} {shift_m}"
        [(new,)] = large.query(
            "INSERT INTO frames (digest, flight) VALUES (?, ?) RETURNING id", digest, flight
        )
        for kind, data in small.query("SELECT kind, data FROM records WHERE id = ?", old):
            if kind in ("Detection", "Pictures", "Features", "Cover"):
                large.put_bytes(kind, data, new)
        lat, lon = plane.lat_lon(plane.east_north(frame.lat_lon) + shift_m).tolist()
        name, tags = f"DJI_{new:04}.JPG", replace(frame.tags, lat=lat, lon=lon)
        large.put(replace(frame, digest=digest, name=name, path=name, tags=tags), new)
        large.query("INSERT INTO names VALUES (?, ?)", new, name)
        numbers[old] = new
    placed = {
        numbers[old]: replace(p, camera=replace(p.camera, position_m=p.camera.position_m + np.r_[shift_m, 0]))
        for old, p in small.get(Ground, 1).placed.items()
    }
    seen = []
    for index, s in enumerate(small.get(Evidence, 1).sightings):
        if s.alert or with_weak:
            lists = {
                key: [numbers[n] for n in getattr(s, key)] for key in ("frames", "shown_in", "alerts_in")
            }
            [(data,)] = small.query("SELECT data FROM views WHERE sighting = ?", index)
            views = [replace(view, frame=numbers[view.frame]) for view in unpack(list[View], data)]
            seen.append(
                (replace(s, east_m=s.east_m + shift_m[0], north_m=s.north_m + shift_m[1], **lists), views)
            )
    return placed, seen


def add_flight(small, large, flight):
    """As a real flight does, it keeps every alert, a few hundred weaker objects, and a mosaic of a fixed size."""
    evidence, mosaic = small.get(Evidence, 1), small.get(Mosaic, 1)
    one, placed, seen = evidence.grid, {}, []
    for row, column in np.ndindex(DOWN, ACROSS):
        shift_m = (((flight - 1) * ACROSS + column) * one.columns * one.cell_m, -row * one.rows * one.cell_m)
        more_placed, more_seen = add_copy(small, large, flight, shift_m, with_weak=not placed)
        placed, seen = placed | more_placed, seen + more_seen
    grid = Grid(
        one.cell_m,
        one.west + (flight - 1) * ACROSS * one.columns,
        one.north,
        ACROSS * one.columns,
        DOWN * one.rows,
    )
    maps = {name: np.tile(getattr(evidence, name), (DOWN, ACROSS)) for name in MAPS}
    fine = Grid.covering(grid.bounds_m, grid.cell_m * (grid.size / MOSAIC_PIXELS) ** 0.5)
    picture, mask = (
        cv2.resize(
            np.tile(np.atleast_3d(from_file(data)), (DOWN, ACROSS, 1)),
            fine.shape[::-1],
            interpolation=cv2.INTER_AREA,
        )
        for data in (mosaic.jpeg, mosaic.mask_png)
    )
    for record in (
        replace(evidence, grid=grid, sightings=[sighting for sighting, _ in seen], **maps),
        replace(small.get(Ground, 1), frames=list(placed), placements=list(placed.values())),
        replace(small.get(Performance, 1), frames=len(placed)),
        Mosaic(fine, to_jpeg(picture, 85), to_png(mask)),
    ):
        large.put(record, flight)
    for index, (_, views) in enumerate(seen):
        large.query("INSERT INTO views VALUES (?, ?, ?)", flight, index, pack(views))


def build(folder):
    run_demo(folder / "small")
    with Search.open(folder / "small") as small, Search(Store(folder / "large", create=True)) as large:
        with large.store.transaction():
            large.store.put(small.settings)
            for flight in range(1, FLIGHTS + 1):
                add_flight(small.store, large.store, flight)
        write_outputs(large)


def describe(folder):
    with Search.open(folder) as search:
        a, frames = search.assess(), len(search.frames)
    alerts, megabytes = sum(c.alert for c in a.candidates), (folder / "search.sqlite").stat().st_size / 1e6
    print(
        f"{frames} frames, {a.grid.size:,} cells, {len(a.candidates)} candidates, {alerts} alerts, {megabytes:.0f} MB"
    )


def start_s(browser, folder):
    """Return the seconds to a page with its figures and buttons, and to a map with every tile."""
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        page, began_s = context.new_page(), time.perf_counter()
        with console(folder.parent, folder) as (_, url):
            page.goto(url, wait_until="commit")
            until(page, "() => document.querySelector('#panel .figures')")
            usable_s = time.perf_counter() - began_s
            until(page, MAP_DRAWN)
            return usable_s, time.perf_counter() - began_s


def until(page, condition):
    """Playwright's own wait needs eval, which the console's policy forbids."""
    while not page.evaluate(f"() => Boolean(({condition})())"):
        page.wait_for_timeout(20)


def verdicts_ms(browser, folder):
    with (
        console(folder.parent, folder) as (_, url),
        browser.new_context(viewport={"width": 1366, "height": 768}) as context,
    ):
        page, taken = context.new_page(), []
        page.goto(f"{url}/#review")
        page.locator("[data-candidate]").wait_for()
        page.evaluate(STOPWATCH)
        for pause_ms in np.random.default_rng(0).choice(PAUSES_MS, VERDICTS, p=(0.4, 0.3, 0.2, 0.1)):
            page.wait_for_timeout(float(pause_ms))
            page.keyboard.press("d")
            taken.append(page.evaluate("() => window.took"))
    with Search.open(folder) as search:
        assert len({verdict.candidate for verdict in search.verdicts}) == VERDICTS
    return taken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="build the search here once, and use it again")
    with tempfile.TemporaryDirectory() as scratch:
        built, folder = parser.parse_args().keep or Path(scratch), Path(scratch, "reviewed")
        if not (built / "large").exists():
            build(built)
        describe(shutil.copytree(built / "large", folder))
        os.sync()  # else the first verdicts wait for that copy to reach the disk
        with chromium() as browser:
            starts_s = np.transpose([start_s(browser, folder) for _ in range(STARTS)])
            for name, each in zip(("a usable page", "the whole map"), starts_s, strict=True):
                print(
                    f"From the command to {name}: median {np.median(each):.2f} s, worst {each.max():.2f} s of {STARTS}"
                )
            middle, high, worst = np.quantile(verdicts_ms(browser, folder), (0.5, 0.95, 1))
        print(
            f"From a key to the next: median {middle:.0f} ms, 95% {high:.0f} ms, worst {worst:.0f} ms of {VERDICTS}"
        )


if __name__ == "__main__":
    main()

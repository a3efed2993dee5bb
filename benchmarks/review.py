"""How long a reviewer waits on a search of 2,000 photos: one drawn flight, stored 50 times side by side."""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from skysift import Search
from skysift.export.formats import FORMATS, export
from skysift.geo.terrain import Terrain
from skysift.search.review.preview import preview
from skysift.search.scan import Request, scan
from skysift.search.stored.placements import Placements
from skysift.search.stored.records import Cover, Detection, Evidence, Frame, Ground, Pictures
from skysift.synth.flight import Scene, Survey, render_flight

SURVEY = Survey(lanes=5, frames_per_lane=8, height_m=40, width_px=1200, height_px=900)
FLIGHTS, COPIES = 5, 10


def stored_side_by_side(folder, scratch):
    """Leave a search whose flights are placed, but not fused."""
    scan(Request(render_flight(scratch, Scene(), SURVEY).photos, detector="anomaly"), folder)
    with Search.open(folder) as search, search.store.transaction():
        store = search.store
        first, size_m = (
            store.get(Ground, 1).placed,
            np.ptp(np.reshape(store.get(Evidence, 1).grid.bounds_m, (2, 2)), 0),
        )
        store.drop(Evidence)
        for flight in range(1, FLIGHTS + 1):
            placed = dict(first) if flight == 1 else {}
            for copy in range(flight == 1, COPIES):
                shift_m = (copy * size_m[0], (flight - 1) * size_m[1], 0)
                for old, placement in first.items():
                    sql = "INSERT INTO frames (digest, flight) VALUES (?, ?) RETURNING id"
                    [(new,)] = store.query(sql, f"{flight} {copy} {old}", flight)
                    for kind in (Frame, Detection, Pictures, Cover):
                        store.put_bytes(kind.__name__, store.find_bytes(kind.__name__, old), new)
                    camera = replace(placement.camera, position_m=placement.camera.position_m + shift_m)
                    placed[new] = replace(placement, camera=camera)
            store.put(Ground(list(placed), Placements.of(placed.values()), Terrain.flat()), flight)


def timed(what, work, items=(None,), pause_s=0.0):
    took, cpu_s = [], time.process_time()
    for item in items:
        started = time.perf_counter()
        work(item)
        took.append(1000 * (time.perf_counter() - started))
        time.sleep(pause_s)
    cpu_ms = 1000 * (time.process_time() - cpu_s) / len(took)
    print(
        f"{what}: median {np.median(took):.0f} ms, worst {max(took):.0f} ms of {len(took)}; {cpu_ms:.0f} ms of CPU each"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search", type=Path, help="where to keep the drawn search between runs")
    with tempfile.TemporaryDirectory() as scratch:
        folder = parser.parse_args().search or Path(scratch, "search")
        if not folder.exists():
            stored_side_by_side(folder, Path(scratch, "photos"))
            timed("First preview", lambda _: preview(folder))
            timed("Later previews", lambda _: preview(folder), range(5))
        with Search.open(folder) as search:
            a = search.assess()
            listed, numbers = a.candidates[:100], []
            print(f"{len(search.frames)} frames, {a.grid.size:,} cells, {len(a.candidates)} candidates")

            def review(kind):
                return lambda c: (numbers.extend(search.give_verdict([c], kind)), search.views(c))

            timed("Assessment", lambda _: search.assess(), range(3))
            timed("Verdict and a candidate's views", review("dismissed"), listed)
            timed("Looks at a place", lambda c: search.looks_at(c.lat, c.lon), listed[:20])
            timed("Mark", lambda _: numbers.append(search.mark(500, 300, 300).mark))
            for name, each in FORMATS.items():
                timed(
                    f"Export {name}", lambda _, n=name, e=each: export(search, n, Path(scratch, n + e.ending))
                )
            timed("Find", review("found"), listed[:1])
            with subprocess.Popen(
                [sys.executable, "-m", "skysift", "export", folder], stdout=subprocess.DEVNULL
            ) as other:
                while_fusing = iter(lambda: listed[1] if other.poll() is None else None, None)
                timed("Verdict while another process fuses", review("dismissed"), while_fusing, pause_s=0.05)
            timed("Undo", lambda n: search.undo(verdict=n), numbers[::-1])


if __name__ == "__main__":
    main()

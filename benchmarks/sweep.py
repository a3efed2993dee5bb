"""The sweep of a scanned search: how much of its ground and of its photos' pixels, and the wait for each patch."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.browser import chromium, console, enter
from skysift import Search
from skysift.search.stored.records import Evidence
from skysift.search.sweep.patches import cut_patches

SCREENS = {"laptop": (1366, 700), "phone": (390, 740)}
# From a press to the frame that shows the next patch; null if a missed figure is shown instead.
PRESS = """async () => {
  const canvas = document.querySelector("[data-patch]"), before = canvas.dataset.patch, began = performance.now();
  document.querySelector(".sweep .primary").click();
  const told = document.querySelector(".said .close-up");
  while (canvas.dataset.patch === before) {
    if (!told && document.querySelector(".said .close-up")) return null;
    await new Promise(requestAnimationFrame);
  }
  return performance.now() - began;
}"""


def coverage(folder):
    with Search.open(folder) as search:
        a, began_s = search.assess(), time.process_time()
        cut = dict(cut_patches(search.store, search.store.numbers(Evidence), a.grid.finer(2 * a.merged)))
        cut_s, photos_px = (
            time.process_time() - began_s,
            sum(f.tags.width * f.tags.height for f in search.frames.values()),
        )
    shown = np.bincount(a.grid.cells_at(np.concatenate(list(cut.values()))), minlength=a.grid.size)
    print(
        f"{len(cut)} patches, cut in {cut_s:.1f} s of CPU, show {np.mean(shown[a.looks.ravel() > 0] > 0):.2%} of the "
        f"{a.seen_ha:.1f} ha in {sum(patch.area_px for patch in cut) / photos_px:.1%} of the photos' pixels."
    )


def waits(folder, screen, presses, look_s):
    with (
        tempfile.TemporaryDirectory() as home,
        chromium() as browser,
        console(Path(home), shutil.copytree(folder, f"{home}/search")) as (_, link),
    ):
        page = browser.new_page(viewport=dict(zip(("width", "height"), SCREENS[screen], strict=True)))
        enter(page, link, "sweep")
        page.wait_for_selector("[data-patch]", timeout=120_000)
        waits_ms = []
        while len(waits_ms) < presses:
            page.wait_for_timeout(1000 * look_s)
            waits_ms += filter(None, [page.evaluate(PRESS)])
    median, usual, worst = np.quantile(waits_ms, [0.5, 0.9, 1])
    print(
        f"{screen}: the next patch in {median:.0f} ms; nine in ten within {usual:.0f}; at worst {worst:.0f}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "search",
        type=Path,
        nargs="?",
        default=Path("build/scorecard/garfield"),
        help="by default, the scorecard's",
    )
    parser.add_argument("--presses", type=int, default=40)
    parser.add_argument("--look", type=float, default=3.0, help="seconds for each patch")
    parser.add_argument("--screens", nargs="*", default=list(SCREENS), choices=list(SCREENS))
    chosen = parser.parse_args()
    coverage(chosen.search)
    for screen in chosen.screens:
        waits(chosen.search, screen, chosen.presses, chosen.look)


if __name__ == "__main__":
    main()

"""The sweep of the drawn meadow, in small patches that nearly all hold a figure."""

import os
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
from console.test_browser import PATIENCE_MS, Visitor
from drawn import value_at
from playwright.sync_api import expect

from benchmarks.browser import chromium, chromium_path, enter
from skysift import InputError, Options, Search
from skysift.console.server import serving
from skysift.console.session.session import SearchSession
from skysift.console.session.sweep import SweepService
from skysift.console.state import Console
from skysift.export.formats import export
from skysift.search.stored.records import Frame, from_file
from skysift.search.sweep import figures, patches
from skysift.search.sweep.figures import figure_in
from skysift.search.sweep.log import read_entries
from skysift.search.sweep.patches import Patch


@pytest.fixture(autouse=True)
def many_figures(monkeypatch):
    monkeypatch.setattr(figures, "FIGURE_RATE", 1e3)
    monkeypatch.setattr(SearchSession, "_write_files", lambda self: None)


@pytest.fixture
def service(search_folder, monkeypatch):
    monkeypatch.setattr(patches, "PATCH_PX", np.array([300, 200]))
    service = SweepService(SearchSession(search_folder))
    yield service
    service.search_session.close()


def sweep_one(service, search, reviewer, sees):
    """Finish the reviewer's next patch, and return it; None if none is free."""
    if not (held := service.hand_out(reviewer, [])):
        return None
    name, figure = held[0].name, figure_in(search.store, held[0])
    if marked := bool(figure and sees):
        assert service.mark_figure(reviewer, "a", name, figure.x_px + 5, figure.y_px).found
    for _ in range(2):  # the reply was lost
        assert bool(service.finish(reviewer, "b", name, marked)) == bool(figure and not sees)
    return held[0]


def test_two_reviewers_and_a_restart_sweep_all_the_ground_once(service, search, meadow):
    before, swept = search.assess(), {"ann": [], "bo": []}
    service.hand_out("ann", [])
    at_first = service.left()
    for turn in range(200):
        service = SweepService(service.search_session) if turn == 6 else service
        reviewer = "bo" if turn in (1, 3) else "ann"
        if not (patch := sweep_one(service, search, reviewer, sees=reviewer == "ann")):
            break
        swept[reviewer].append(patch)
    assert service.left() == 0 and sum(map(len, swept.values())) <= at_first

    # By the true cameras, and not the search's own.
    points = meadow.terrain.drape(np.random.default_rng(0).uniform(-25, 25, (4000, 2)))
    pixels = {
        n: meadow.cameras[[p.name for p in meadow.photos].index(f.name)].pixels_from_points(points)
        for n, f in search.frames.items()
    }
    times = {
        who: sum(((pixels[p.frame] >= p.box[:2]) & (pixels[p.frame] <= p.box[2:])).all(axis=1) for p in own)
        for who, own in swept.items()
    }
    shown = np.any([((at > 15) & (at < (785, 585))).all(axis=1) for at in pixels.values()], axis=0)
    assert (sum(times.values())[shown] > 0).all() and sum(times.values())[shown].mean() < 1.6

    after = search.assess()
    ann, bo = after.sweepers
    assert ann.found == ann.figures > 10 and bo.found == bo.pod == 0 < bo.figures
    assert after.swept_ha == pytest.approx(after.seen_ha, rel=0.02)
    assert (
        set(after.candidates.id) >= set(before.candidates.id[before.candidates.alert])
        and not search.review.standing
    )
    gain = after.pod - before.pod
    assert (
        gain.min() > -1e-3 and after.mean_pod > before.mean_pod + 0.03 and after.elsewhere > before.elsewhere
    )
    assert (after.pod <= 0.901 * (1 - after.hidden)).all()  # cover and a blind day bind the reviewer too
    assert (after.coverage.ratio >= 1 - after.coverage.pod - 2e-3).all()
    only_bos = points[(times["bo"] > 0) & (times["ann"] == 0)]
    assert np.median([value_at(meadow, after, gain, *at[:2]) for at in only_bos]) == 0
    export(search, "record", page := search.folder / "record.html")
    assert f"{ann.found} of {ann.figures}" in page.read_text(encoding="utf-8")


def test_the_likeliest_ground_comes_first_and_to_one_reviewer(service, search, meadow):
    for east_m in (-10, 10):
        place = meadow.projection.lat_lon(np.array([east_m, -8.0]))
        search.update(Options(last_known=tuple(place), rings_m=(1, 2, 4, 30)))
        service.search_session.refresh()
        first = (anns := service.hand_out("ann", []))[0]
        corners = search.locate(search.frames[first.frame].name, np.reshape(first.box, (2, 2)))
        assert np.hypot(*(meadow.projection.east_north(corners).mean(axis=0) - (east_m, -8))) < 7
    assert not {*anns} & {*service.hand_out("bo", [first.name])}


def test_a_figure_is_drawn_until_it_is_disclosed_and_tests_one_reviewer(service, search):
    patch = next(p for p in service.hand_out("ann", []) if figure_in(search.store, p))
    figure, drawn = figure_in(search.store, patch), service.show(patch.name)[1]
    assert service.mark_figure("ann", "a", patch.name, figure.x_px + 150, figure.y_px) is None
    assert service.mark_figure("ann", "b", patch.name, figure.x_px, figure.y_px).found
    _, plain, _, told = service.show(patch.name)
    changed = np.argwhere(np.abs(from_file(drawn).astype(int) - from_file(plain)).max(axis=2) > 12)
    assert told and len(changed) and all(figure.is_at(*at) for at in changed[:, ::-1] + patch.box[:2])
    assert service.mark_figure("bo", "c", patch.name, figure.x_px, figure.y_px)  # whose screen still had it
    service.finish("bo", "d", patch.name, True)
    assert [each.figures for each in search.assess().sweepers] == [0]
    for name in ("1-0-0-9000-10", "99-0-0-5-5", "x"):
        with pytest.raises(InputError, match="has no"):
            service.show(name)


def test_a_photo_that_is_not_at_hand_is_passed_over(service, search):
    first = service.hand_out("ann", [])[0]
    search.store.put(replace(search.store.get(Frame, first.frame), digest="0" * 64), first.frame)
    with pytest.raises(InputError, match="missing or has changed"):
        service.show(first.name)
    assert first.frame not in {patch.frame for patch in service.hand_out("ann", [first.name])}


class Sweeper(Visitor):
    def patch(self, search, other_than=None):
        canvas = self.page.locator("[data-patch]")
        expect(canvas).to_be_visible()
        expect(canvas).not_to_have_attribute("data-patch", other_than.name if other_than else "")
        return Patch.named(search.store, canvas.get_attribute("data-patch"))

    def marks(self, patch, x_px, y_px):
        canvas, (left, top, right, bottom) = self.page.locator("[data-patch]"), patch.box
        x, y, box = (x_px - left) / (right - left), (y_px - top) / (bottom - top), canvas.bounding_box()
        x, y = (1 - y, x) if canvas.get_attribute("data-turned") == "true" else (x, y)
        self.page.wait_for_timeout(450)
        canvas.click(position={"x": x * box["width"], "y": y * box["height"]})
        self.page.wait_for_timeout(450)
        self.press("Mark it")

    def goes_on(self):
        self.page.wait_for_timeout(800)  # time to look
        self.press("Next patch")


@contextmanager
def running(folder, port=0):
    console = Console(folder.parent / "home")
    console.open(folder)
    try:
        with serving(console, port) as url:
            yield url
    finally:
        console.opened.close()


def test_a_sweep_on_a_laptop_and_a_phone_outlasts_a_reload_and_a_restart(search_folder):
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    faults = []
    with chromium() as browser, Search.open(search_folder) as search:
        with running(search_folder) as url:
            laptop, phone = Sweeper(browser, faults, url), Sweeper(browser, faults, url, phone=True)
            for each in (laptop, phone):
                each.page.get_by_role("link", name="Sweep the ground").click()
                each.patch(search)
                each.has_in_reach("Next patch")
            ours, theirs = laptop.patch(search), phone.patch(search)
            assert ours != theirs
            laptop.goes_on()
            laptop.sees("You missed a test figure")
            laptop.goes_on()
            laptop.patch(search, ours)
            laptop.sees("You spotted 0 of 1 test figure")
            laptop.page.close()
            phone.page.reload()
            assert phone.patch(search) == theirs
        with running(search_folder, urlsplit(url).port) as url:
            enter(phone.page, url, "sweep")
            assert phone.patch(search) == theirs
            figure = figure_in(search.store, theirs)
            phone.marks(theirs, figure.x_px, figure.y_px)
            phone.sees("That was a test figure")
            assert not search.review.standing
            phone.marks(theirs, figure.x_px, figure.y_px)  # something that it had covered
            phone.sees("candidate")
            phone.goes_on()
            phone.patch(search, theirs)
            phone.sees("You spotted 1 of 1 test figure")
            phone.page.close()
        [mark] = search.review.standing.values()
        assert mark.anchor.frame == theirs.frame
        assert (800 * mark.anchor.x, 600 * mark.anchor.y) == pytest.approx((figure.x_px, figure.y_px), abs=4)
        assert [(e.patch, e.found) for e in read_entries(search.store) if e.finished] == [
            (ours, False),
            (theirs, True),
        ]
    assert not faults

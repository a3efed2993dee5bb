"""Painting the cover map in a browser."""

import os

import pytest
from console.test_browser import PATIENCE_MS, Visitor
from playwright.sync_api import expect

from benchmarks.browser import chromium, chromium_path
from skysift.api.search_area import apply
from skysift.belief.priors import RingPrior
from skysift.search.assessed.assumptions import Assumptions


def test_a_drag_paints_the_ground_under_it_and_can_be_undone(console, search):
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    best = search.assess().candidates[0]
    apply(search.store, lambda old: old.with_prior(RingPrior(best.lat, best.lon, (9, 20, 40, 80))))
    faults, water_before = [], search.assess().regions[0].cover[2] > 0.5
    with chromium() as browser:
        visitor = Visitor(browser, faults, console.url)
        page = visitor.page
        page.get_by_role("link", name="Map", exact=True).click()
        page.get_by_role("button", name="Cover", exact=True).click()
        visitor.sees("unknown, taken for cover")
        visitor.press("Paint the cover")
        page.get_by_label("Paint", exact=True).select_option("water")
        box = page.locator("#map").bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.move(x - 100, y)
        page.mouse.down()
        page.mouse.move(x + 100, y, steps=5)
        page.mouse.up()
        undo = page.locator(".prompt").get_by_role("button", name="Undo adding a stroke")
        expect(undo).to_be_visible()
        rows, columns = ((search.assess().regions[0].cover[2] > 0.5) & ~water_before).nonzero()
        assert len(set(columns)) > 3 * len(set(rows)) > 0
        undo.click()
        expect(page.get_by_role("button", name="Undo")).to_have_count(0)  # the rings are no paint
    assert search.store.get(Assumptions).strokes == [] and not faults

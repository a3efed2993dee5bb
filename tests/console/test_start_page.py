"""Starting a search, and finding the way back to one."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from console.test_browser import PATIENCE_MS, Visitor
from playwright.sync_api import expect

from benchmarks.browser import chromium, chromium_path
from skysift import Search
from skysift.console.session.folders import known_searches
from skysift.console.session.session import make_search
from skysift.console.state import Console
from skysift.export.preferences import team_notation
from skysift.search import scan as scan_module
from skysift.search.stored.practice import rehearsals


def test_a_missing_height_is_asked_for_and_goes_with_no_other_folder(console, laptop, meadow, tmp_path):
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    (bare := tmp_path / "bare").mkdir()
    (bare / "1.JPG").write_bytes(meadow.photos[0].read_bytes().replace(b"RelativeAlt", b"UnheardOfAl"))
    laptop.post("/api/new", {"name": "New", "inside": str(tmp_path)})
    expect.set_options(timeout=PATIENCE_MS)
    faults = []
    with chromium() as browser:
        visitor = Visitor(browser, faults, console.url)
        page = visitor.page

        def scan(folder=None):
            if folder:
                page.get_by_label("Folder of photos").fill(str(folder))
            with page.expect_request("**/api/scan") as asked:
                visitor.press("Scan")
            return asked.value.post_data_json

        scan(bare)
        visitor.sees("A rough guess will do")
        page.route("**/api/scan", lambda route: route.fulfill(json={}))
        page.get_by_label("Height (m)").fill("45")
        assert scan()["height_m"] == 45
        expect(page.locator("form.busy")).to_have_count(0)
        assert "height_m" not in scan(meadow.photos[0].parent)
    assert not faults


def test_a_height_is_asked_for_when_only_some_photos_lack_it(laptop, meadow, tmp_path):
    (card := tmp_path / "card").mkdir()
    shutil.copy(meadow.photos[0], card)
    (card / "bare.JPG").write_bytes(meadow.photos[4].read_bytes().replace(b"RelativeAlt", b"UnheardOfAl"))
    laptop.post("/api/new", {"name": "New", "inside": str(tmp_path)})
    laptop.post("/api/scan", {"path": str(card), "detector": "anomaly"})
    job = laptop.until("/api/news", lambda news: news["job"]["state"] != "running")["job"]
    assert (job["state"], job["field"]) == ("done", "height_m") and "no height" in job["message"]


def test_every_search_is_listed_after_a_restart_wherever_it_is_kept(tmp_path):
    home, away = tmp_path / "home", tmp_path / "drive" / "Away"
    for folder in (away, *(home / str(number) for number in range(7))):
        make_search(folder)
    Console(home).open(away).close()
    assert [entry.path for entry in known_searches(home, [])][:1] == [away] and len(
        known_searches(home, [])
    ) == 8
    shutil.rmtree(away)
    assert len(known_searches(home, [])) == 7


@pytest.mark.skipif(os.name == "nt", reason="an open file cannot be moved there")
def test_a_moved_search_is_said_to_have_moved_and_opens_where_it_is(laptop, search_folder, tmp_path):
    moved = search_folder.rename(tmp_path / "moved")
    assert laptop.get("/api/news").value["gone"] == str(search_folder)
    assert "no longer in" in laptop.get("/api/search").value["error"]
    assert laptop.post("/api/open", {"path": str(moved)}).status == 200
    assert laptop.get("/api/search").value["frames"] == 8 and not search_folder.exists()


def test_each_kind_of_rehearsal_has_a_folder_and_a_way_back(laptop, console, search_folder, run):
    assert run("fly", search_folder, "--sim", "--seconds", 8)[0] == 0
    first = search_folder / "rehearsal"
    assert rehearsals(search_folder) == {first: True}
    assert laptop.get("/api/search").value["rehearsals"] == [{"path": str(first), "pictures": False}]
    laptop.post("/api/open", {"path": str(first)})
    assert laptop.get("/api/search").value["rehearsal_of"] == str(search_folder)

    laptop.post("/api/flight/simulate", {"pictures": True})
    news = laptop.until("/api/news", lambda news: news["flight"] or news["job"]["state"] != "running")
    assert news["flight"]["elsewhere"] == str(search_folder / "rehearsal-2")


def test_a_damaged_search_is_salvaged_without_the_command_line(laptop, search_folder, tmp_path):
    with Search.open(search_folder) as search:
        search.write_note(1, "boots")
    damaged = shutil.copytree(search_folder, tmp_path / "ridge")
    with closing(sqlite3.connect(damaged / "search.sqlite")) as database, database:
        database.execute("UPDATE records SET data = x'00112233445566' WHERE kind = 'Evidence'")
    error = laptop.post("/api/open", {"path": str(damaged)}).value["error"]
    assert "Salvage a damaged search" in error and "`" not in error
    assert laptop.post("/api/salvage", {"path": str(damaged)}).value["name"] == "ridge salvaged"
    job = laptop.until("/api/news", lambda news: news["job"]["state"] != "running")["job"]
    notes = {c["id"]: c["note"] for c in laptop.get("/api/search").value["candidates"]}
    assert job["state"] == "done" and notes[1] == "boots"


def test_choosing_a_base_map_does_not_change_the_format_of_positions(laptop, search_folder):
    assert laptop.post("/api/prefer", {"base_map": None}).status == 200
    assert team_notation(search_folder) == "mgrs"
    laptop.post("/api/prefer", {"notation": "dd"})
    laptop.post("/api/prefer", {"base_map": None})
    assert team_notation(search_folder) == "dd"


@pytest.fixture
def held_scan(laptop, meadow, tmp_path, monkeypatch):
    """Start a scan that reads every photo, and then waits until the event is set."""
    released, finish = threading.Event(), scan_module.finish
    monkeypatch.setattr(scan_module, "finish", lambda *given: (released.wait(90), finish(*given)))
    laptop.post("/api/new", {"name": "New", "inside": str(tmp_path)})
    laptop.post("/api/scan", {"path": str(meadow.photos[0].parent), "detector": "anomaly"})
    yield released
    released.set()


def test_an_early_find_shows_its_position_and_outlasts_the_scan(console, held_scan):
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    faults = []
    with chromium() as browser:
        visitor = Visitor(browser, faults, console.url)
        visitor.press("From DJI")
        visitor.sees("Within about", ".sheet")
        visitor.press("Found")
        visitor.sees("m until the scan ends")
        held_scan.set()
        visitor.sees("It is on the map now")
    with Search.open(console.opened.search_session.folder) as search:
        assert search.assess().candidates.get(1).verdict == "found"
    assert not faults


def test_an_early_find_outranks_a_dismissal_and_a_late_clue_is_kept(console, laptop, held_scan):
    first, second, *_ = laptop.until("/api/provisional", lambda early: len(early) > 2)

    def judge(early, kind, page):
        shown = {"frame": early["frame"], "peak": early["peak"]}
        return laptop.post(
            "/api/provisional/verdict", shown | {"kind": kind, "key": page + kind, "page": page}
        )

    given = [judge(first, *each) for each in (("dismissed", "one"), ("found", "two"), ("dismissed", "three"))]
    assert [answer.status for answer in given] == [200, 200, 409]
    held_scan.set()
    console.opened.search_session.job.wait()
    assert "Not saved" in judge(second, "dismissed", "two").data.decode()
    late = judge(second, "clue", "one").value["number"]
    with Search.open(console.opened.search_session.folder) as search:
        listed = search.assess().candidates
    assert [listed.get(number).verdict for number in (given[1].value["number"], late)] == ["found", "clue"]

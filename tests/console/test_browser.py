"""A volunteer's day, in Chromium. It is one test, so that one browser and one server do for all of it."""

import csv
import json
import os
import re
import signal
import time
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import cv2
import numpy as np
import pytest
from drawn import write_boxes
from playwright.sync_api import expect

from benchmarks.browser import chromium, chromium_path, console, enter
from skysift import Search

MARKUP = "<img src=x onerror=alert(1)>"
PATIENCE_MS = 90_000  # the first plan compiles its kernels


class Visitor:
    """A page that fails the test if it asks for anything from outside, breaks its policy or throws."""

    def __init__(self, browser, faults, url, phone=False):
        size = {"width": 390, "height": 740} if phone else {"width": 1280, "height": 720}
        context = browser.new_context(
            viewport=size, has_touch=phone, is_mobile=phone, reduced_motion="reduce"
        )
        context.set_default_timeout(PATIENCE_MS)
        context.route(
            re.compile(r"^(?!http://127\.0\.0\.[12]:)"), lambda r: (faults.append(r.request.url), r.abort())
        )
        context.on("weberror", lambda error: faults.append(error.error))
        self.page, self.pressed_s, self.link = context.new_page(), 0.0, url
        self.page.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
        )
        enter(self.page, url)

    def press(self, name):
        """A press follows the one before no sooner than a person's would, or it might count as a double tap."""
        self.page.wait_for_timeout(max(1000 * (self.pressed_s + 0.45 - time.monotonic()), 0))
        self.page.get_by_role("button", name=name).first.click()
        self.pressed_s = time.monotonic()

    def go(self, tab):
        self.page.locator(f'#tabs [href="#{tab}"]').click()

    def sees(self, words, within="body"):
        expect(self.page.locator(within)).to_contain_text(words)

    def saves(self, role, name):
        with self.page.expect_download() as download:
            self.page.get_by_role(role, name=name).click()
        return download.value.path()

    def has_in_reach(self, *names):
        """Each button is big, on the screen, and under nothing else."""
        for name in names:
            button = self.page.get_by_role("button", name=name)
            expect(button).to_be_in_viewport(ratio=1)
            assert min(button.bounding_box()[side] for side in ("width", "height")) >= 44
            button.click(trial=True)
        assert self.page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def verdicts(folder):
    with Search.open(folder) as search:
        return [(v.candidate, v.kind, v.note) for v in search.verdicts if not v.undone]


def scan(laptop, meadow, tmp_path):
    page = laptop.page
    page.get_by_label("Name").fill("Ridge")
    laptop.press("Create")
    laptop.sees("Folder of photos")
    laptop.press("Browse")
    expect(page.get_by_label("Path")).not_to_be_empty()
    page.get_by_label("Path").fill(str(meadow.photos[0].parents[1]))
    page.keyboard.type("/photos")
    page.keyboard.press("Enter")
    laptop.sees("8 photos here")
    laptop.press("Use this folder")
    page.get_by_text("More options").click()
    page.get_by_label("Detector").select_option("anomaly")
    with page.expect_response("**/api/scan"):
        laptop.press("Scan")
    page.reload()  # the scan is not the page's
    laptop.sees("Frames: 8 added.")
    area = write_boxes(tmp_path / "area.geojson", meadow, (-60, -60, 60, 60, {"name": MARKUP}))
    page.locator("[type=file][accept*=geojson]").set_input_files(area)
    laptop.sees(MARKUP, "#map")


def let_in(laptop, visit):
    laptop.press("Phone")
    code = np.frombuffer(laptop.page.get_by_alt_text("QR code").screenshot(), np.uint8)
    link = cv2.QRCodeDetectorAruco().detectAndDecode(cv2.imdecode(code, cv2.IMREAD_GRAYSCALE))[0]
    laptop.page.keyboard.press("Escape")
    phone = visit(link, phone=True)
    phone.sees("Ridge")
    assert "token" in link and "token" not in phone.page.url
    return phone


def review(laptop, phone, folder):
    page = laptop.page
    laptop.go("review")
    laptop.sees("Candidate 1")
    page.keyboard.press("n")
    page.keyboard.type("dcf ")  # in a note, these are letters
    page.keyboard.insert_text(MARKUP)
    page.reload()  # a note outlasts that, even before its verdict
    laptop.sees("Candidate 1")
    page.keyboard.press("d")
    laptop.sees("1 saved as dismissed")
    assert verdicts(folder) == [(1, "dismissed", f"dcf {MARKUP}")]

    phone.page.goto(f"{phone.page.url.partition('#')[0]}#review/2")
    phone.sees("Candidate 2")
    phone.has_in_reach("Dismiss", "Clue", "Found", "Test object")
    phone.press("Clue")
    phone.sees("2 saved as clue")

    page.reload()
    laptop.sees("Done 2")
    page.keyboard.press("u")
    laptop.sees("Candidate 1")
    expect(page.get_by_label("Note")).to_have_value(f"dcf {MARKUP}")
    assert verdicts(folder) == [(2, "clue", "")]

    page.route("**/api/verdict", lambda route: route.abort(), times=1)
    page.keyboard.press("c")
    laptop.sees("1 saved as clue")  # the page sent it again

    laptop.go("map")
    page.locator("#map").click(position={"x": 470, "y": 370})
    laptop.sees("photos of this ground")
    page.locator(".sheet .crop").first.click()
    page.locator(".picture").click(position={"x": 500, "y": 150})
    laptop.press("Mark it")
    laptop.sees("Marked by a reviewer")
    laptop.sees("1 mark to review")


def plan_and_export(laptop, meadow):
    page = laptop.page
    laptop.go("plan")
    page.get_by_label("Launch point", exact=True).fill(f"{meadow.scene.lat}, {meadow.scene.lon}")
    page.get_by_label("The ground is level").check()
    page.get_by_label("Minutes a battery").fill("3")
    page.get_by_label("Tallest obstacle").fill("5")
    page.get_by_text("More options").click()
    page.get_by_label("Seconds to plan for").fill("0.5")
    laptop.press("Make the plan")
    assert "wpmz/waylines.wpml" in zipfile.ZipFile(laptop.saves("link", "Mission")).namelist()

    laptop.go("export")
    features = json.loads(laptop.saves("button", "Download CalTopo").read_text("utf-8"))["features"]
    assert any(f"dcf {MARKUP}" in feature["properties"].get("description", "") for feature in features)
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open Pages for ground teams").click()
    expect(opened.value.locator("body")).to_contain_text(MARKUP)
    opened.value.close()


@contextmanager
def another_site(folder):
    (folder / "index.html").write_text("<p>Another page</p>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def another_page_gets_nothing(laptop, url, tmp_path):
    page, answers = laptop.page.context.new_page(), []
    page.on("response", lambda answer: answer.url.startswith(url) and answers.append(answer.status))
    with another_site(tmp_path) as site:
        page.goto(site)
    got = page.evaluate(
        """(url) => {
          const loads = (thing, event = "onload") => new Promise((done) => {
            thing[event] = () => done(true);
            thing.onerror = () => done(false);
          });
          const add = (tag, src) => document.body.appendChild(Object.assign(document.createElement(tag), { src }));
          const order = { method: "POST", body: '{"word": "return"}' };
          return Promise.all([
            fetch(`${url}/api/search`).then(() => true, () => false),
            fetch(`${url}/api/flight/order`, { ...order, mode: "no-cors" }).then(() => false, () => false),
            fetch(`${url}/api/flight/order`, { ...order, headers: { "x-skysift": "" } }).then(() => true, () => false),
            loads(add("img", `${url}/api/frames/1`)),
            loads(add("script", `${url}/static/door.js`)),
            loads(new WebSocket(url.replace("http", "ws")), "onopen"),
            loads(add("iframe", url)).then(() => false),
          ]);
        }""",
        url,
    )
    assert not any(got) and set(answers) <= {403}
    assert not page.frames[1].url.startswith(url)
    page.close()


def take_off(laptop):
    laptop.go("fly")
    laptop.page.get_by_label("Speed").select_option("4")
    laptop.press("Start the simulator")
    laptop.sees("All checks pass")
    laptop.press("Take off")
    laptop.sees("SimulatedSearching", ".strip.flying")
    laptop.press("Hold")
    laptop.sees("Holding", ".strip.flying")


def fly_from_the_phone(phone):
    for tab in ("start", "map", "review", "plan", "export", "fly"):
        phone.go(tab)
        phone.has_in_reach("Hold", "Return")
    phone.sees("Holding", ".strip.flying")
    phone.press("North")
    phone.sees("Under manual control", ".strip.flying")
    phone.press("Resume")
    phone.sees("Searching", ".strip.flying")


def test_from_a_folder_of_photos_to_caltopo_a_mission_and_a_flight(meadow, tmp_path):
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    folder, faults = tmp_path / "skysift searches" / "Ridge", []
    with console(tmp_path, "--phone", "--address", "127.0.0.2") as (process, url), chromium() as browser:
        visit = partial(Visitor, browser, faults)
        laptop = visit(url)
        scan(laptop, meadow, tmp_path)
        phone = let_in(laptop, visit)
        review(laptop, phone, folder)
        plan_and_export(laptop, meadow)
        take_off(laptop)
        another_page_gets_nothing(laptop, url.partition("/enter")[0], tmp_path)
        laptop.page.close()  # the flight is not the page's either
        fly_from_the_phone(phone)

        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_MS / 1000) == 0
        assert "The flight is over" in process.stdout.read()
        phone.sees("No contact with the console")
    assert not faults
    assert (folder / "rehearsal" / "report.html").exists()
    with (folder / "candidates.csv").open(encoding="utf-8-sig") as file:
        assert {row["id"] for row in csv.DictReader(file) if row["verdict"] == "clue"} == {"1", "2"}

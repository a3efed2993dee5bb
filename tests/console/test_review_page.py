"""Reviewers in Chromium who are hasty, work at once, or have a poor network."""

import os
import time
from functools import partial

import pytest
from console.test_browser import PATIENCE_MS, Visitor
from playwright.sync_api import expect

from benchmarks.browser import chromium, chromium_path, enter
from skysift import Search
from skysift.console.session import session as search_session

LONG_NOTE = "Take the path by the stream. " * 60 + "DANGER: cliff edge"


class Reviewer(Visitor):
    def opens(self, number):
        self.page.evaluate("(number) => (location.hash = `review/${number}`)", number)
        self.has(number)

    def has(self, number):
        expect(self.page.locator("[data-candidate]")).to_have_attribute("data-candidate", str(number))

    def key(self, letter):
        self.page.wait_for_timeout(350)  # time to look
        self.page.keyboard.press(letter)

    def taps_twice(self, name, between):
        """The taps are 180 ms apart by their own times, although the page gets as far as `between` waits for."""
        box = self.page.get_by_role("button", name=name).bounding_box()
        self.page.wait_for_timeout(450)
        finger, began_s = self.page.context.new_cdp_session(self.page), time.time()
        tap = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left"}
        for after_s, then in ((0, between), (0.18, partial(self.page.wait_for_timeout, 450))):
            for kind in ("mousePressed", "mouseReleased"):
                event = tap | {"type": kind, "clickCount": 1, "timestamp": began_s + after_s}
                finger.send("Input.dispatchMouseEvent", event)
            then()

    def loses_a_reply(self, path):
        self.page.route(f"**/api/{path}", lambda route: (route.fetch(), route.abort()), times=1)


def standing(folder):
    with Search.open(folder) as search:
        return [(e.kind, e.candidate, e.note) for e in search.review.standing.values()]


def a_double_tap_is_one_verdict(phone, said):
    phone.opens(1)
    phone.has_in_reach("Dismiss", "Whole photo", "Next candidate")
    phone.page.evaluate(
        """async () => {
          // A finger's taps bear their own times, however late a busy machine hands them on.
          const began = performance.now();
          const tap = (ms) => document.querySelector(".verdicts .dismissed").dispatchEvent(
            Object.defineProperty(new MouseEvent("click", { bubbles: true }), "timeStamp", { value: began + ms }));
          tap(0);
          await new Promise((done) => setTimeout(done, 180));
          tap(180);
        }"""
    )
    phone.has(2)
    assert said() == [("dismissed", 1, None)]
    phone.press("Undo")
    phone.has(1)


def a_note_needs_no_verdict(laptop, said):
    page = laptop.page
    laptop.opens(2)
    page.keyboard.press("n")
    page.keyboard.insert_text(LONG_NOTE)
    laptop.sees("Note not saved yet")
    page.keyboard.press("Enter")
    laptop.sees("Note on 2 saved")
    page.get_by_label("Note").fill("red")
    laptop.press("Next candidate")
    expect(page.get_by_label("Note")).to_have_value("")
    laptop.key("u")
    laptop.sees("Took back the note on 2")
    expect(page.get_by_label("Note")).to_have_value(LONG_NOTE)
    assert said() == [("note", 2, LONG_NOTE)]
    laptop.key("u")
    expect(page.get_by_label("Note")).to_have_value("")


def a_hung_save_is_sent_again(laptop, phone, said):
    laptop.page.route("**/api/verdict", lambda route: None)
    laptop.key("f")
    laptop.sees("Not saved yet: “found” on 2")
    laptop.page.unroute("**/api/verdict")
    laptop.sees("2 saved as found")
    assert said() == [("found", 2, None)]
    phone.sees("Candidate 2 is FOUND")
    phone.page.reload()
    phone.sees("Candidate 2 is FOUND")
    phone.has_in_reach("Got it", "Next candidate")
    phone.press("Got it")
    expect(phone.page.locator(".strip.find")).to_have_count(0)


def overruling_a_find_takes_a_word(laptop, phone, said):
    phone.opens(2)
    phone.has_in_reach("Next candidate")
    phone.taps_twice(
        "Clue", partial(phone.sees, "Overrule the find")
    )  # which puts its answer under the finger
    phone.press("Keep the find")
    phone.page.wait_for_timeout(450)
    phone.press("Dismiss")
    assert said() == [("found", 2, None)]
    phone.press("Overrule it")
    laptop.sees("Candidate 2 is no longer a find: overruled as “dismissed”")
    phone.sees("2 saved as dismissed")
    phone.press("Undo")
    laptop.sees("Candidate 2 is FOUND")


def a_find_can_be_seconded(laptop, phone, said):
    for _ in range(2):
        with phone.page.expect_response("**/api/verdict"):
            phone.key("f")
        phone.sees("2 saved as found")
    assert said() == [("found", 2, None)] * 2
    phone.opens(3)
    phone.key("c")
    phone.sees("3 saved as clue")
    phone.taps_twice("Undo", partial(phone.has, 3))
    assert said() == [("found", 2, None)] * 2
    phone.key("u")
    phone.sees("2 stands as “found”")


def words_that_miss_the_note_are_no_verdicts(laptop, phone, said):
    laptop.opens(3)
    laptop.page.evaluate(
        "() => [...'red jacket, cut'].forEach((key) => document.body.dispatchEvent("
        "new KeyboardEvent('keydown', { key, bubbles: true })))"
    )
    laptop.sees("What you are typing goes nowhere")
    laptop.page.wait_for_timeout(1000)
    assert said() == [("found", 2, None)]


def a_team_sheet_waits_for_its_note(laptop, phone, said):
    page = laptop.page
    page.route("**/api/note", lambda route: route.abort())
    page.get_by_label("Note").fill("DANGER: cliff edge")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Team sheet").click()
    laptop.sees("Not saved yet: the note on 3")
    page.unroute("**/api/note")
    expect(opened.value.locator("body")).to_contain_text("DANGER: cliff edge")
    opened.value.close()
    laptop.press("Undo")
    laptop.sees("Took back the note on 3")


def a_late_refusal_stays_on_screen(laptop, phone, said):
    phone.opens(3)
    phone.page.route("**/api/verdict", lambda route: route.abort())
    phone.key("f")
    phone.sees("Not saved yet: “found” on 3")
    laptop.key("d")
    laptop.sees("3 saved as dismissed")
    phone.page.unroute("**/api/verdict")
    phone.sees("Not saved: “found” on 3. Another reviewer", "#strips")
    phone.page.reload()
    phone.sees("Not saved: “found” on 3", "#strips")
    phone.press("Got it")
    laptop.key("u")
    laptop.sees("Took back “dismissed” on 3")


def undo_after_a_lost_reply_takes_back_that_verdict(laptop, phone, said):
    laptop.opens(3)
    laptop.loses_a_reply("verdict")
    laptop.loses_a_reply("undo")
    laptop.key("c")
    laptop.page.keyboard.press("u")
    laptop.sees("Took back “clue” on 3")
    laptop.has(3)
    assert said() == [("found", 2, None)]
    laptop.key("u")
    phone.sees("Candidate 2 is no longer a find: withdrawn")
    laptop.has(2)


def typing_in_the_photo_is_text(laptop, phone, said):
    page = laptop.page
    laptop.key("p")
    page.locator(".picture img").wait_for()
    page.locator(".picture").click(position={"x": 500, "y": 60})
    page.keyboard.type("pair of")
    page.locator(".sheet h2").click()  # which takes the focus away
    page.keyboard.type(" boots")
    page.keyboard.press("Enter")
    laptop.sees("Marked by a reviewer")
    [(kind, number, note)] = said()
    assert (kind, note) == ("marked", "pair of boots")
    phone.opens(number)
    phone.sees("Another reviewer has this one open")
    phone.press("Found")
    phone.sees(f"{number} saved as found")
    laptop.key("u")
    laptop.sees("Nothing was taken back")
    assert said()[1:] == [("found", number, None)]


def a_verdict_that_a_restart_shut_out_is_sent_by_the_next_tab(laptop, phone, said):
    context, link = laptop.page.context, laptop.link
    laptop.page.on("dialog", lambda dialog: dialog.accept())
    laptop.opens(4)
    laptop.page.route("**/api/verdict", lambda route: route.abort())
    laptop.press("Clue")
    laptop.sees("Not saved yet")
    context.clear_cookies()
    laptop.sees("It is sent when you open that search again")
    laptop.page.close()
    with context.new_page() as new, new.expect_response("**/api/verdict"):
        enter(new, link)
    assert said()[-1] == ("clue", 4, None)


def test_what_the_page_says_is_what_was_stored(console, search_folder, monkeypatch):
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    monkeypatch.setattr(
        search_session.SearchSession, "_write_files", lambda self: None
    )  # each find would fuse the flight again
    expect.set_options(timeout=PATIENCE_MS)
    faults, said = [], partial(standing, search_folder)
    with chromium() as browser:
        laptop = Reviewer(browser, faults, console.url)
        phone = Reviewer(browser, faults, console.phone_links[0], phone=True)
        a_double_tap_is_one_verdict(phone, said)
        a_note_needs_no_verdict(laptop, said)
        for step in (
            a_hung_save_is_sent_again,
            overruling_a_find_takes_a_word,
            a_find_can_be_seconded,
            words_that_miss_the_note_are_no_verdicts,
            a_team_sheet_waits_for_its_note,
            a_late_refusal_stays_on_screen,
            undo_after_a_lost_reply_takes_back_that_verdict,
            typing_in_the_photo_is_text,
            a_verdict_that_a_restart_shut_out_is_sent_by_the_next_tab,
        ):
            step(laptop, phone, said)
    assert not faults


def test_a_contact_sheet_dismisses_only_what_was_seen_and_not_picked(console, search_folder, monkeypatch):
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    monkeypatch.setattr(search_session.SearchSession, "_write_files", lambda self: None)
    expect.set_options(timeout=PATIENCE_MS)
    faults, said = [], partial(standing, search_folder)
    with chromium() as browser:
        phone = Reviewer(browser, faults, console.phone_links[0], phone=True)
        page = phone.page
        phone.opens(20)  # a weaker one, so that the sheet is full
        phone.press("Contact sheet")
        expect(page.locator("[data-tile]")).to_have_count(12)
        phone.has_in_reach("Dismiss all 12", "One by one")
        shown = page.eval_on_selector_all("[data-tile]", "(all) => all.map((tile) => +tile.dataset.tile)")
        page.evaluate(
            """() => document.querySelector(".contact footer .primary").dispatchEvent(
              Object.defineProperty(new MouseEvent("click"), "timeStamp", { value: 0 }))"""
        )
        assert said() == []  # that press was older than the pictures

        page.locator("[data-tile]").nth(3).tap()
        page.wait_for_timeout(1500)
        phone.loses_a_reply("dismiss")
        phone.press("Dismiss 11, open 1 picked")
        phone.has(shown[3])
        assert sorted(said()) == [("dismissed", n, None) for n in sorted(shown) if n != shown[3]]
        phone.press("Undo")
        expect(page.locator("[data-tile]")).to_have_count(12)
        expect(page.locator(f'[data-tile="{shown[3]}"]')).to_have_attribute("aria-pressed", "true")
        assert said() == []

        phone.press("What the subject wears")
        page.get_by_label("Colours").fill("a red jacket")
        phone.press("Add colour")
        expect(page.get_by_role("button", name="Remove red")).to_be_visible()
    with Search.open(search_folder) as search:
        assert search.wearing == ("red",)
    assert not faults

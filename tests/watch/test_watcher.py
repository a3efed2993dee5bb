"""One object is one alert, whatever the pilot and the stream do."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from watch.conftest import FIGURE_PX, OVER, SIZE, ground_of

from benchmarks.streams import Window, between, hover, with_overlays
from skysift.detect.thermal import palettes
from skysift.flight.watch.screen import is_thermal

ASIDE = replace(OVER, x=OVER.x + 700)


def place_of(rings):
    [ring] = rings
    return np.array([ring.x, ring.y])


def test_a_hover_with_a_zoom_a_turn_and_a_tilt_is_one_alert_whose_ring_follows(pilot, ground):
    last = Window(OVER.x + 60, OVER.y - 30, 400, 70, 0.4)
    pilot.fly(ground, hover(OVER, 3, np.random.default_rng(0), fps=3) + between(OVER, last, 4, fps=3))
    assert pilot.raised == [1]
    assert place_of(pilot.watcher.rings) == pytest.approx(last.place(FIGURE_PX, SIZE), abs=0.04)
    later = replace(last, x=last.x + 50)  # a picture that is shown between two looks
    view = pilot.watcher.view(pilot.picture(later.of(ground, SIZE)))
    assert place_of(view.rings) == pytest.approx(later.place(FIGURE_PX, SIZE), abs=0.04)


def test_an_alert_keeps_its_direction_out_of_view_and_its_number_on_the_way_back(pilot, ground):
    pilot.fly(ground, [OVER] * 4 + between(OVER, ASIDE, 4, fps=3))
    assert place_of(pilot.watcher.rings) == pytest.approx(ASIDE.place(FIGURE_PX, SIZE), abs=0.1)
    pilot.fly(ground, between(ASIDE, OVER, 4, fps=3) + [OVER] * 3)
    assert pilot.raised == [1]


def test_after_a_dropped_stream_the_same_person_is_known_and_a_twin_elsewhere_is_not(pilot, ground):
    pilot.fly(ground, [OVER] * 4)
    pilot.time_s += 30
    pilot.fly(ground_of(1, [FIGURE_PX]), [OVER] * 4)
    assert pilot.raised == [1, 2]
    pilot.time_s += 30
    pilot.fly(ground, [Window(OVER.x + 90, OVER.y, 500, 180)] * 4)
    assert pilot.raised == [1, 2]
    assert [ring.number for ring in pilot.watcher.rings] == [1]


def test_a_walker_is_one_alert(pilot):
    pilot.show(OVER.of(ground_of(0, [(1000 + 30 * step, 700)]), SIZE) for step in range(5) for _ in range(3))
    assert pilot.raised == [1]


def test_a_busy_computer_still_alerts(pilot, ground):
    pilot.fly(ground, between(ASIDE, replace(OVER, x=OVER.x - 200), 7, fps=1), every_s=3)
    assert pilot.raised == [1]


def test_overlays_and_a_scrolling_inset_raise_nothing_and_do_not_hold_the_ground_still(pilot, ground):
    windows = between(replace(OVER, x=350), replace(OVER, x=1250), 7, fps=3)
    pilot.show(with_overlays(window.of(ground, SIZE), step / 3) for step, window in enumerate(windows))
    assert place_of(pilot.watcher.rings) == pytest.approx(windows[-1].place(FIGURE_PX, SIZE), abs=0.03)


def test_a_switch_to_thermal_and_back_raises_no_second_colour_alert(pilot, ground):
    colour, grey = OVER.of(ground, SIZE), cv2.cvtColor(ASIDE.of(ground, SIZE), cv2.COLOR_BGR2GRAY)
    white_hot = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    white_hot[:, :95] = white_hot[:, -95:] = 0
    iron = palettes()["iron"].paint(cv2.equalizeHist(grey))
    kinds = [is_thermal(with_overlays(each.copy(), 0)) for each in (colour, white_hot, iron)]
    assert kinds == [False, True, True]
    pilot.show([colour] * 4 + [white_hot] * 8)
    assert pilot.watcher.thermal
    assert 1 not in [ring.number for ring in pilot.watcher.rings]
    before = list(pilot.raised)
    pilot.show([colour] * 4)
    assert (pilot.raised, [ring.number for ring in pilot.watcher.rings]) == (before, [1])


@pytest.mark.parametrize("aside_px", [0, 90])
def test_a_twin_who_follows_a_cut_at_once_is_a_new_alert(pilot, aside_px):
    for seed in range(3):
        pilot.fly(ground_of(seed, [(FIGURE_PX[0] + seed * aside_px, FIGURE_PX[1])]), [OVER] * 6)
    assert pilot.raised == [1, 2, 3]


def test_a_twin_who_comes_later_to_the_ground_beside_an_alert_is_a_new_one(pilot, ground):
    pilot.fly(ground, [OVER] * 4)
    pilot.fly(ground_of(0), [OVER] * 10)
    pilot.fly(ground_of(0, [(FIGURE_PX[0] + 90, FIGURE_PX[1])]), [OVER] * 4)
    assert pilot.raised == [1, 2]


def test_one_picture_that_matches_nothing_raises_no_second_alert(pilot, ground):
    pilot.fly(ground, [OVER] * 6)
    pilot.fly(ground_of(1), [OVER])
    pilot.fly(ground, [OVER] * 6)
    assert (pilot.raised, [ring.number for ring in pilot.watcher.rings]) == ([1], [1])


def test_a_person_on_water_that_never_matches_is_one_alert(pilot):
    pilot.show(OVER.of(ground_of(step, [(1000 + 15 * step, 700)]), SIZE) for step in range(10))
    assert pilot.raised == [1]

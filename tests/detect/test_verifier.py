from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.special import logsumexp

from skysift.belief.posterior import people_first
from skysift.detect.selection import BOTH, Sensors, choose
from skysift.detect.target import FAWN, PERSON
from skysift.detect.verifier import MAX_VERIFIED, TAIL_POWER, WEIGHTS, Verifier, rise
from skysift.synth.figures import draw_figure, draw_object

VERIFIER = Verifier(gate=1.0, ground=0.0, clues=True)
LENGTH_PX = 85  # a body at 2 cm a pixel
PLACES = np.array([(x, y) for x in (150, 350, 550) for y in (150, 350)], float)


@pytest.fixture
def green(data):
    return cv2.imread(str(data / "flights/brighton/images/DJI_0021.JPG"))[1000:1500, 1000:1700].copy()


def verified(picture, places=PLACES, verifier=VERIFIER, score=2.0):
    return verifier.verify(picture, places, np.full(len(places), score), LENGTH_PX)


def with_things(picture, draw, size_px, **how):
    picture, rng = picture.copy(), np.random.default_rng(0)
    for x, y in PLACES:
        draw(picture, x, y, size_px, rng, **how)
    return cv2.GaussianBlur(picture, (0, 0), 0.55)  # as a lens would


def test_real_people_that_it_never_saw_rise_and_their_ground_sinks(data):
    from skysift.detect.training.dataset import read_examples

    [photo] = [e for e in read_examples([data / "people/heridal/test"], ["human"])[0] if "ZRI" in e.path.name]
    picture, middles = cv2.imread(str(photo.path)), photo.targets.reshape(-1, 2, 2).mean(axis=1)
    people = verified(picture, middles)
    assert np.mean(people.scores > 2) > 0.85 and np.mean(people.person > 0) > 0.75
    ground = verified(picture, np.random.default_rng(0).uniform(100, 2900, (12, 2)))
    assert np.mean(ground.scores < 1.6) > 0.85


@pytest.mark.parametrize("pose", ["lying", "curled"])
def test_figures_from_other_code_than_its_training_are_people(green, pose):
    result = verified(with_things(green, draw_figure, LENGTH_PX, pose=pose))
    assert np.sum(result.scores > 2) >= 5 and np.median(result.person) > 0


@pytest.mark.parametrize(("kind", "size_px"), [("jacket", 45), ("pack", 30), ("cloth", 90)])
def test_a_clue_rises_but_less_than_a_clear_person_and_only_where_clues_count(green, kind, size_px):
    picture = with_things(green, draw_object, size_px, kind=kind, colour_bgr=(185, 100, 35))
    clues, people = verified(picture), verified(with_things(green, draw_figure, LENGTH_PX, pose="lying"))
    assert 2 < np.median(clues.scores) < np.quantile(people.scores, 0.75) and np.median(clues.person) < 0
    assert np.median(verified(picture, verifier=replace(VERIFIER, clues=False)).scores) < 2


def test_a_thing_turned_about_looks_more_like_itself_than_like_others(green):
    picture = with_things(green, draw_object, 45)
    first = verified(picture).appearance.astype(float)
    turned = verified(picture[::-1, ::-1], picture.shape[1::-1] - PLACES).appearance.astype(float)
    assert np.linalg.norm(first, axis=1) == pytest.approx(1, abs=0.01)
    assert np.mean((first @ turned.T).argmax(axis=1) == np.arange(len(PLACES))) > 0.8


def test_a_peak_under_the_gate_or_at_the_edge_does_no_harm(green):
    result = VERIFIER.verify(green, np.array([[100.0, 100], [0, 0], [700, 500]]), np.array([0.9, 3, 3]), 4)
    assert (
        result.scores[0] == pytest.approx(0.9)
        and np.isnan(result.person[0])
        and not result.appearance[0].any()
    )
    assert np.isfinite(result.scores).all() and np.isfinite(result.person[1:]).all()


def test_the_student_settles_plain_ground_and_no_real_person(data, monkeypatch):
    from skysift.detect.training.dataset import read_examples

    [photo] = [e for e in read_examples([data / "people/heridal/test"], ["human"])[0] if "ZRI" in e.path.name]
    picture, people = cv2.imread(str(photo.path)), photo.targets.reshape(-1, 2, 2).mean(axis=1)
    places = np.vstack([people, np.random.default_rng(0).uniform(100, 2900, (20, 2))])
    both = verified(picture, places, score=1.5)
    monkeypatch.setattr("skysift.detect.verifier.PLAIN_CLUTTER", -np.inf)
    alone, settled = verified(picture, places, score=1.5), ~both.appearance.any(axis=1)
    assert not settled[: len(people)].any() and settled.sum() >= 8
    assert (alone.scores[settled] < 1.5).all() and (both.scores[settled] < VERIFIER.gate).all()
    assert np.array_equal(both.scores[~settled], alone.scores[~settled])


def test_a_peak_that_could_still_alert_is_never_left_to_the_student(green):
    assert not verified(green, score=1.1).appearance.any(axis=1).all()
    assert verified(green, score=1.7).appearance.any(axis=1).all()


def test_a_sunken_peak_is_as_common_among_false_ones_as_its_log_ratio_says():
    false = np.random.default_rng(0).pareto(TAIL_POWER, 400_000) + 1
    after = 3 + rise(np.array([3.0]), np.array([-2.0]))
    assert np.log(np.mean(false > after) / np.mean(false > 3)) == pytest.approx(2, abs=0.05)
    assert (np.diff(rise(np.full(9, 3.0), np.linspace(-8, 8, 9))) > 0).all()


def test_a_crowded_frame_spends_its_looks_on_the_best_peaks(green):
    scores = np.zeros((125, 175), np.float32)
    heights = np.linspace(2, 6, 35).reshape(5, 7)
    scores[12::25, 12::25] = heights
    result = VERIFIER.verify_map(green, scores, LENGTH_PX)
    changed = result.scores[12::25, 12::25] != scores[12::25, 12::25]
    assert changed.sum() == MAX_VERIFIED and heights[changed].min() > heights[~changed].max()
    assert result.verifier.gate == pytest.approx(
        heights[~changed].max()
    )  # which injected targets must pass too


def test_injected_targets_pass_the_verifier(green):
    sensor = choose(BOTH, PERSON).colour
    with_it, without = (
        each.inject(green, 0.04, 0.04, np.random.default_rng(0))
        for each in (sensor, replace(sensor, verifier=None))
    )
    looked_at = without[:, 2] > sensor.verifier.gate
    assert looked_at.any() and ((with_it[:, 2] != without[:, 2]) == looked_at).all()


def test_only_a_thorough_search_for_a_person_is_verified():
    picture = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    choices = (BOTH, PERSON), ("person", PERSON), (BOTH, PERSON, "fast"), (BOTH, FAWN), ("anomaly", PERSON)
    verifiers = [Sensors(*each).for_picture(picture, False)[0].verifier for each in choices]
    assert [each and each.clues for each in verifiers] == [True, False, None, None, None]
    assert WEIGHTS.stat().st_size < 24e6


def test_people_come_first_and_no_probability_is_made():
    log_ratios, person = np.array([6.0, 5, 2, -np.inf]), np.array([-5, 4, np.nan, np.nan])
    after = people_first(log_ratios, person)
    assert np.argsort(-after).tolist() == [1, 0, 2, 3]
    assert logsumexp(after) == pytest.approx(logsumexp(log_ratios))
    assert people_first(np.array([-np.inf]), np.array([np.nan])).tolist() == [-np.inf]

"""The POD of a sensor model, against sampled targets."""

from dataclasses import replace

import numpy as np
import pytest

from skysift.belief import Belief, ObservationModel, Robust, ScoreProcess
from skysift.belief.parameters import PARAMETERS
from skysift.belief.sensor_model import InjectedTargets
from skysift.geo.grid import Grid
from skysift.search.evidence import visibility
from skysift.search.stored.records import Sighting, Verdict

GROUND = ScoreProcess(0.0, 0.15, (20.0, 20.0, 20.0), 0.15, persistent=0.7)
GRID = Grid.covering((0, 0, 100, 100), 1.0)


def scores_of(count, seed):
    """Far from normal: a third of the targets are drab, and the rest bright."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random(count) < 1 / 3, rng.normal(2, 1, count), rng.normal(14, 4, count))


@pytest.fixture(scope="module")
def sensor():
    places_m = np.random.default_rng(0).uniform(0, 100, (4000, 3))
    injected = InjectedTargets(places_m, np.full(4000, 0.03), scores_of(4000, 1))
    model = ObservationModel(GROUND, injected.fit(GROUND), Robust(PARAMETERS.tail_dof, fleeting=0.0))
    return injected.sensor_model(model, GRID, 1.7)


def test_the_pod_is_the_fraction_of_other_such_targets_that_alert(sensor):
    belief = Belief(np.full(GRID.size, 0.5), sensor.model)
    belief.observe((50, 50, 40), np.arange(GRID.size), scores_of(GRID.size, 2), scale=0.03)
    alerted = np.mean(belief.log_ratio >= PARAMETERS.log_alert)
    assert sensor.pod(belief.levels(), GRID.centres_m()).mean() == pytest.approx(alerted, abs=0.02)


@pytest.mark.parametrize(("score", "vouched"), [(30.0, 0.0), (14.0, 0.5), (4.0, 1.0)])
def test_a_test_object_vouches_for_the_targets_that_are_as_conspicuous(sensor, score, vouched):
    assert sensor.vouched_by(np.full(3, score), np.full(3, 0.03)) == pytest.approx(vouched, abs=0.05)


@pytest.mark.parametrize("vouched", [0.0, 0.4, 1.0])
def test_the_blind_day_stays_for_the_targets_that_a_test_object_does_not_vouch_for(vouched):
    verdict = Verdict("test-object", None, 0.0, 0.0, "", frames=[1])
    known = visibility.KnownTarget(verdict, np.zeros(2), [1], vouched)
    alert = Sighting(0.0, 0.0, 1.0, 9.0, True, True, [1], [1], [1], np.zeros((1, 2)))

    def blind(sighting):
        tested = visibility.tested_visibility(
            visibility.assumed_visibility(np.array([40.0])), {1: 40.0}, [sighting], [known], 1.0
        )
        return 1 - tested.visibility.probability_to_see(40.0)

    assert blind(alert) == pytest.approx(vouched / 181 + (1 - vouched) / 10)  # odds of 1 to 9, over 20
    assert blind(replace(alert, alert=False)) == pytest.approx(20 / 29)


@pytest.mark.parametrize(("candidate", "seen"), [(7, True), (None, False)])
def test_an_alert_that_is_called_the_test_object_was_seen_even_in_one_photo_of_five(candidate, seen):
    frames = [1, 2, 3, 4, 5]
    verdict = Verdict("test-object", candidate, 0.0, 0.0, "", frames=frames)
    alert = Sighting(0.0, 0.0, 1.0, 9.0, True, True, frames, [2], [2], np.zeros((5, 2)))
    tested = visibility.tested_visibility(
        visibility.assumed_visibility(np.array([40.0])),
        dict.fromkeys(frames, 40.0),
        [alert],
        [visibility.KnownTarget(verdict, np.zeros(2), frames, 1.0)],
        1.0,
    )
    assert (tested.seen_from_m, tested.missed_from_m) == ((40.0, None) if seen else (None, 40.0))


def test_a_blind_day_is_likelier_where_the_pictures_are_murky():
    blind = [
        1 - visibility.assumed_visibility(np.array([40.0]), clarity).probability_to_see(40.0)
        for clarity in (1, 0.5, 0.25, 0)
    ]
    assert blind == pytest.approx([0.1, 0.1, 0.3, 0.5])

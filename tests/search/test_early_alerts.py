"""A scan reads the likeliest ground first, and what it finds can be judged before it ends."""

import math
from dataclasses import replace

import numpy as np
import pytest
from drawn import MEADOW, SMALL, away_m, candidate_at, drawn

from skysift import Search
from skysift.errors import InputError
from skysift.parallel import Executor
from skysift.search.evidence.budget import with_injection_counts
from skysift.search.frames.intake import Corrections, photo_frame, tags_of
from skysift.search.options import Options
from skysift.search.review.preview import number_of, preview, provisional
from skysift.search.scan import ScanRequest, scan
from skysift.search.stored.records import Frame


def scan_judging(truth, folder, judge):
    """Scan, and call `judge` with the open search once every photo is stored."""

    def progress(stage, done, total):
        if (stage, done) == ("Reading frames", total):
            with Search.open(folder) as search:
                judge(search)

    scan(ScanRequest(truth.photos, detector="anomaly"), folder, Executor(1, progress))


def nearest(truth, folder, target):
    early = preview(folder, 4)
    return early[away_m(truth, early, target).argmin()]


def test_verdicts_given_during_a_scan_end_on_the_same_objects(meadow, tmp_path):
    numbers, shown = {}, []

    def judge(search):
        for kind, target in (("found", MEADOW.people[0]), ("clue", MEADOW.objects[0])):
            shown.append(early := nearest(meadow, tmp_path, target))
            numbers[kind] = number_of(search.store, early.frame, early.peak)
            search.give_verdict([numbers[kind]], kind)
            assert number_of(search.store, early.frame, early.peak) == numbers[kind]
        assert {each.verdict: each.number for each in preview(tmp_path)[:2]} == numbers

    scan_judging(meadow, tmp_path, judge)
    with Search.open(tmp_path) as search:
        assessment = search.assess()
        person, thing = (candidate_at(meadow, assessment, each) for each in (*MEADOW.people, *MEADOW.objects))
        assert {c.verdict: c.id for c in (person, thing)} == numbers
        assert person.detected and not assessment.unplaced
        assert (away_m(meadow, assessment.candidates[assessment.candidates.alert]) < 3).sum() == 1
        with pytest.raises(InputError, match="has finished this flight"):
            number_of(search.store, shown[0].frame, 3)


def test_a_dismissal_leaves_the_preview_and_covers_only_the_photo_that_was_shown(meadow, tmp_path):
    dismissed = []

    def judge(search):
        early = nearest(meadow, tmp_path, MEADOW.people[0])
        dismissed.append((early.frame, number_of(search.store, early.frame, early.peak)))
        search.give_verdict([dismissed[0][1]], "dismissed")
        assert away_m(meadow, preview(tmp_path, 1)).min() > 5

    scan_judging(meadow, tmp_path, judge)
    with Search.open(tmp_path) as search:
        [(frame, number)], person = dismissed, candidate_at(meadow, search.assess())
        assert person.id == number
        assert person.reopened == (search.views(person)[0].frame != frame)
        assert list(search.review.of(number).verdict.frames) == [frame]


def test_the_first_photo_read_is_over_the_last_known_point(tmp_path, monkeypatch):
    monkeypatch.setattr("skysift.search.scan.WORTH_ORDERING", 8)
    truth = drawn(
        tmp_path / "card", MEADOW, replace(SMALL, lanes=1, frames_per_lane=8, width_px=400, height_px=300)
    )
    last_m = truth.cameras[-1].position_m[:2]
    options = Options(last_known=tuple(truth.projection.lat_lon(last_m).tolist()), rings_m=(2, 4, 6, 9))
    scan(ScanRequest(truth.photos, detector="anomaly", options=options), tmp_path / "search")
    with Search.open(tmp_path / "search") as search:
        assert search.store.get(Frame, 1).name in [photo.name for photo in truth.photos[-2:]]


def test_a_short_flight_keeps_all_its_injected_targets_beside_a_long_one(meadow):
    frame = photo_frame(meadow.photos[0], Corrections(), tags_of(meadow.photos[0]))
    times_s = [*range(600), *range(5000, 5010)]
    frames = [replace(frame, path=str(s), tags=replace(frame.tags, taken_s=1e9 + s)) for s in times_s]
    counts = np.array([each.max_injected for each in with_injection_counts(frames)])
    assert (set(counts[:600]), set(counts[600:])) == ({4}, {16})
    assert sum(each.max_injected for each in with_injection_counts(frames[:600], 50 / 600)[:50]) >= 450


def test_of_two_numbers_on_one_object_the_find_has_its_evidence(meadow, tmp_path):
    numbers = []

    def judge(search):
        peaks = [provisional(search.store, frame, 0) for frame in range(1, 9)]
        for early in [each for each, m in zip(peaks, away_m(meadow, peaks), strict=True) if m < 4][:2]:
            numbers.append(number_of(search.store, early.frame, 0))
        search.give_verdict([numbers[1]], "found")

    scan_judging(meadow, tmp_path, judge)
    with Search.open(tmp_path) as search:
        assert [search.assess().candidates.get(number).detected for number in numbers] == [False, True]


def test_the_stated_error_holds_for_a_photo_that_is_tagged_backwards(meadow, tmp_path):
    def judge(search):
        for number, frame in search.store.all(Frame).items():
            sound = provisional(search.store, number, 0)
            search.store.put(
                replace(frame, tags=replace(frame.tags, yaw_deg=frame.tags.yaw_deg + 180)), number
            )
            turned = provisional(search.store, number, 0)
            places_m = meadow.projection.east_north([(each.lat, each.lon) for each in (sound, turned)])
            errors_m.append((math.dist(*places_m), turned.error_m))

    errors_m = []
    scan_judging(meadow, tmp_path, judge)
    assert all(true < stated for true, stated in errors_m) and max(errors_m)[0] > 15

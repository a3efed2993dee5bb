"""What a console calls: looks, pictures, marks, quick verdicts and the preview."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from drawn import LATER, MEADOW, PERSON, away_m, candidate_at, drawn, scanned
from PIL import Image
from rendered_video import Filming, PilotRoute, render_video

from skysift import Search
from skysift.errors import InputError
from skysift.parallel import SERIAL, Executor
from skysift.search.assessed.assessment import NotReady
from skysift.search.assessed.association import Anchors
from skysift.search.correcting import Amendment, correct_flight
from skysift.search.frames.identity import digest_of
from skysift.search.frames.intake import Corrections
from skysift.search.options import Options
from skysift.search.review.preview import preview
from skysift.search.scan import ScanRequest, scan
from skysift.search.stored.records import Evidence, Frame, Numbered, Performance, Sightings, from_file
from skysift.synth.scene import SceneTarget

GRASS = SceneTarget(9.0, -3.0)


def pixels_of(truth, search, target):
    """Return the true pixel of a place in each frame that shows it."""
    point = truth.terrain.drape(np.array([target.east_m, target.north_m]))
    return {
        search.frame_named(photo): pixel
        for photo, camera in zip(truth.photos, truth.cameras, strict=True)
        if camera.lens.contains(pixel := camera.pixels_from_points(point))
    }


def forget_numbers(search):
    search.store.drop(Numbered)
    search.store.query("DELETE FROM events")


def marked(truth, search, target=GRASS, note=""):
    frame, pixel = next(iter(pixels_of(truth, search, target).items()))
    return search.mark(frame, *pixel, note)


def test_the_looks_at_a_place_are_the_frames_that_show_it(meadow, search):
    person, truth = candidate_at(meadow, search.assess()), pixels_of(meadow, search, PERSON)
    looks = search.looks_at(person.lat, person.lon)
    assert {look.frame for look in looks} == set(truth) and len(truth) > 2
    assert all(np.hypot(*(truth[look.frame] - (look.x_px, look.y_px))) < 20 for look in looks)
    middle = from_file(looks[0].jpeg)[42:62, 42:62].astype(int)
    assert (middle[..., 0] - middle[..., 2]).max() > 60  # the blue jacket
    assert search.looks_at(person.lat + 0.01, person.lon) == search.looks_at(0, -81) == []


def test_a_picture_is_the_original_only_while_that_is_unchanged(meadow, search, tmp_path):
    number, photo = (
        search.frame_named(meadow.photos[0]),
        shutil.copy(meadow.photos[0], tmp_path / "moved.jpg"),
    )
    search.store.query("UPDATE names SET path = ? WHERE frame = ?", str(photo), number)
    assert search.picture(number).jpeg == photo.read_bytes()
    with Image.open(meadow.photos[0]) as image:
        (exif := image.getexif())[0x0112] = 6
        image.save(photo, exif=exif)
    assert not search.picture(number).original
    search.store.put(replace(search.store.get(Frame, number), digest=digest_of(photo.read_bytes())), number)
    turned = search.picture(number)
    assert turned.original and 0x0112 not in Image.open(io.BytesIO(turned.jpeg)).getexif()
    photo.unlink()
    kept = search.picture(number)
    assert not kept.original and Image.open(io.BytesIO(kept.jpeg)).size == (kept.width, kept.height)
    with pytest.raises(InputError, match="no frame 99"):
        search.picture(99)


def test_a_videos_frame_is_read_again_unless_the_file_was_replaced(tmp_path):
    filming = Filming(PilotRoute.start(3, -4, 24).fly(3, 4), width_px=480, height_px=270, frames_per_s=2)
    render_video(video := tmp_path / "a.MP4", replace(MEADOW, trees=()), filming)
    scanned(tmp_path / "search", video, corrections=Corrections(heading_deg=0, pitch_deg=-90))
    with Search.open(tmp_path / "search") as search:
        whole = search.picture(2)
        render_video(video, replace(MEADOW, trees=(), seed=5), filming)
        kept = search.picture(2)
    assert whole.original and not kept.original
    assert np.abs(from_file(whole.jpeg).astype(int) - from_file(kept.jpeg)).mean() < 6


def test_a_mark_is_a_candidate_that_changes_no_number(meadow, search):
    before = search.assess()
    mark, after = marked(meadow, search, note="a boot"), search.assess()
    assert after.candidates[0] == mark and (mark.status, mark.rated, mark.note) == ("marked", False, "a boot")
    assert away_m(meadow, [mark], GRASS)[0] < min(3, mark.error_m)
    truth = pixels_of(meadow, search, GRASS)
    assert {view.frame for view in search.views(mark)} == set(truth)
    assert all(np.hypot(*(truth[view.frame] - (view.x_px, view.y_px))) < 10 for view in search.views(mark))
    np.testing.assert_allclose(after.probability, before.probability)
    assert (after.pod == before.pod).all() and not after.behind
    search.undo(verdict=mark.mark)
    assert search.assess().candidates == before.candidates
    with pytest.raises(InputError, match="is outside"):
        search.mark(1, 801, 10)


def test_a_mark_keeps_its_number_and_verdict_through_new_poses(meadow, search):
    mark = marked(meadow, search)
    search.give_verdict([mark], "clue")
    correct_flight(search.store, 1, Amendment(turn_deg=20, raise_m=2), SERIAL)
    [again] = [c for c in search.assess().candidates if c.mark]
    assert (again.id, again.verdict) == (mark.id, "clue") and away_m(meadow, [again], GRASS)[0] < 3


def test_a_mark_on_a_dismissed_candidate_opens_that_one_again(meadow, search):
    person = candidate_at(meadow, search.assess())
    search.give_verdict([person], "dismissed")
    again = marked(meadow, search, PERSON)
    assert (again.id, again.status, again.probability) == (person.id, "alert", person.probability)
    search.undo(person.id)
    assert candidate_at(meadow, search.assess()).verdict == "dismissed"


def test_a_find_that_the_detector_missed_cuts_the_pod(meadow, search):
    before = search.assess().pod.max()
    search.give_verdict([marked(meadow, search)], "found")
    after = search.assess()
    assert after.candidates[0].probability == 1 and after.pod.max() < 0.5 * before
    assert search.flights[0].performance.missed_from_m == pytest.approx(22, abs=2)


def test_the_command_marks_a_pixel_of_a_named_photo(run, meadow, search):
    status, said, _ = run("mark", search.folder, meadow.photos[2].name, 600, 120, "--note", "a hat")
    mark = search.assess().candidates[0]
    assert (
        status == 0
        and f"Candidate {mark.id}:" in said
        and "a hat" in (search.folder / "report.html").read_text()
    )
    assert search.locate(meadow.photos[2], [[600, 120]])[0] == pytest.approx((mark.lat, mark.lon), abs=1e-7)


def test_the_unreviewed_share_falls_to_nothing_as_alerts_are_reviewed(search):
    one = search.assess()
    alerts = [c for c in one.candidates if c.alert]
    assert one.unreviewed_share == pytest.approx(sum(c.probability for c in alerts))
    search.update(Options(expected=3))
    search.give_verdict(alerts[:1], "found")
    many = search.assess(finish=False)
    held = sum(c.probability for c in many.candidates if c.status == "alert")
    assert many.unreviewed_share == pytest.approx(held / (many.probability.sum() - 1))
    search.give_verdict(alerts[1:], "dismissed")
    assert search.assess(finish=False).unreviewed_share == 0


def test_reviewers_at_once_agree_on_numbers_and_each_undoes_only_their_own(search):
    forget_numbers(search)

    def review(name):
        with Search.open(search.folder) as own:
            listed = own.assess().candidates
            numbers = [own.give_verdict([c], "dismissed", name)[0] for c in listed[:10]]
            return [(c.id, c.lat) for c in listed], own.undo(verdict=numbers[3]).note

    with search.store.exclusive(), ThreadPoolExecutor(3) as pool:
        lists, undone = zip(*pool.map(review, "abc"), strict=True)
    assert undone == ("a", "b", "c") and len(search.verdicts) == 30
    assert len({dict(each)[1] for each in lists}) == 1
    assert len(Anchors.read(search.store, search.review).numbers) == len(set().union(*lists))


def test_two_objects_with_one_clearest_pixel_keep_their_own_numbers(search):
    evidence = search.store.get(Evidence, 1)
    first = next(iter(evidence.sightings))
    twins = [replace(first, east_m=first.east_m + 3 * n, log_ratio=first.log_ratio + n) for n in range(2)]
    search.store.put(replace(evidence, sightings=Sightings.of(twins)), 1)
    forget_numbers(search)
    numbered = search.assess().candidates
    assert numbered.id.tolist() == [1, 2] and search.assess().candidates == numbered


def test_a_number_follows_its_object_when_another_view_becomes_the_clearest(search):
    before, evidence = search.assess().candidates, search.store.get(Evidence, 1)
    turned = [replace(s, frames=s.frames[::-1], at=s.at[::-1]) for s in evidence.sightings if s.alert]
    search.store.put(replace(evidence, sightings=Sightings.of(turned[::-1])), 1)
    after = search.assess().candidates
    assert after[0].frames[0] != before[0].frames[0]
    assert {c.id: c.lat for c in after} == {c.id: c.lat for c in before if c.alert}


def test_a_note_stays_until_it_is_replaced_or_emptied(meadow, search):
    number, notes = marked(meadow, search, note="a boot").id, []
    for note in (None, "a root", None, ""):
        search.give_verdict([number], "dismissed", note)
        notes.append(search.assess().candidates.get(number).note)
    assert notes == ["a boot", "a root", "a root", ""]


def test_a_review_goes_on_at_every_stage_of_a_scan(meadow, search, tmp_path):
    first, stages, previews = search.assess(), {}, []
    person, later = candidate_at(meadow, first), drawn(tmp_path / "later", MEADOW, LATER)
    search.store.query("PRAGMA busy_timeout = 0")  # a wait for the scan would be an error

    def review(stage, done, total):
        if done == total and stage not in stages:
            stages[stage] = search.assess(), search.views(person), search.give_verdict([person], "dismissed")
            previews.append(preview(search.folder))

    scan(ScanRequest(later.photos, detector="anomaly"), search.folder, Executor(1, review))
    assert {"Reading frames", "Finding canopy", "Combining the photos", "Drawing"} <= set(stages)
    assert all((a.pod == first.pod).all() and len(views) == person.looks for a, views, _ in stages.values())
    assert stages["Drawing"][0].behind and not search.assess().behind
    assert candidate_at(meadow, search.assess()).reopened  # the verdicts covered only what had been shown
    best = previews[-1][:3]
    assert all(p.frame > len(meadow.photos) and from_file(p.jpeg).size for p in best)
    assert (
        min(away_m(later, best)) < best[0].error_m
        and min(away_m(later, best, MEADOW.objects[0])) < best[0].error_m
    )
    assert preview(search.folder) == preview(tmp_path / "not yet") == []


def test_a_test_object_that_comes_in_while_the_flight_is_fused_is_not_lost(meadow, search):
    assumed = search.assess()
    search.give_verdict([candidate_at(meadow, assumed)], "found")
    assert search.assess(finish=False).behind
    with Search.open(search.folder) as other:
        search.finish(Executor(1, lambda stage, done, _: (stage, done) == ("Drawing", 1) and other.undo()))
    assert search.store.get(Performance, 1).seen_from_m
    assert search.assess().pod == pytest.approx(assumed.pod)
    assert search.flights[0].performance.seen_from_m is None


def test_views_are_of_the_same_object_after_the_flight_is_stored_in_another_order(meadow, search):
    person, evidence = candidate_at(meadow, search.assess()), search.store.get(Evidence, 1)
    before, last = search.views(person), len(evidence.sightings) - 1
    search.store.put(replace(evidence, sightings=Sightings.of(list(evidence.sightings)[::-1])), 1)
    search.store.query("UPDATE views SET sighting = -1 - sighting")
    search.store.query("UPDATE views SET sighting = ? + 1 + sighting", last)
    assert search.views(person) == before


def test_a_first_flight_that_is_still_being_scanned_is_not_ready(search):
    search.store.drop(Evidence)
    with search.store.exclusive(), pytest.raises(NotReady):
        search.assess()


def test_an_exact_models_ratios_are_not_lowered_for_clutter(search):
    search.store.put(replace(search.settings, detector="scores"))
    first, second = search.assess().candidates[:2]
    assert np.log(first.probability / second.probability) == pytest.approx(first.log_ratio - second.log_ratio)

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import shapely
from drawn import MEADOW, candidate_at, value_at, write_boxes

from skysift.errors import InputError
from skysift.export.layers import probabilities
from skysift.export.text import percent
from skysift.geo.grid import Grid
from skysift.geo.rasters import write_geotiff
from skysift.options import FUSIONS
from skysift.search.assessed.assumptions import Assumptions
from skysift.search.options import Options

AROUND = Grid.covering((-60, -60, 60, 60), 4.0)


def test_the_segment_table_agrees_with_the_maps(meadow, search, tmp_path):
    west, east = (-12, -8, 0, 6, {"name": "West", "weight": 1}), (0, -8, 60, 6, {"name": "East", "weight": 3})
    search.update(
        Options(prior=write_boxes(tmp_path / "prior.geojson", meadow, west, east), rest_of_world=0.2)
    )
    assessment = search.assess()
    assert [(row.name, round(row.poa, 2)) for row in assessment.segments] == [("West", 0.2), ("East", 0.6)]
    x, y = meadow.projection.east_north(assessment.projection.lat_lon(assessment.grid.centres_m())).T
    for row, (left, bottom, right, top, _) in zip(assessment.segments, (west, east), strict=True):
        inside = (x > left) & (x < right) & (y > bottom) & (y < top)
        assert row.pod == pytest.approx(assessment.pod.ravel()[inside].mean(), abs=0.03)
        assert row.pos == pytest.approx(row.poa * row.pod)
        assert row.area_ha == pytest.approx((right - left) * (top - bottom) / 1e4, rel=0.01)
    assert assessment.segments[0].seen > 0.99 > 0.5 > assessment.segments[1].seen
    assert assessment.segments[0].poa_after < assessment.segments[0].poa


@pytest.mark.parametrize("weight", [0, 1e-2])
def test_a_segments_pod_is_not_that_of_its_border_with_a_likelier_one(meadow, search, tmp_path, weight):
    def pod(weight):
        boxes = (-15, -6, -4.3, 14, {"weight": weight}), (-4.3001, -8, 9, 4, {"weight": 1})
        search.update(Options(prior=write_boxes(tmp_path / "prior.geojson", meadow, *boxes)))
        return search.assess().segments[0].pod

    assert pod(weight) == pytest.approx(pod(1), abs=0.01)


def test_a_new_prior_keeps_the_rows_and_the_cover_that_were_given(meadow, search, tmp_path):
    rows = write_boxes(tmp_path / "rows.geojson", meadow, (-9, -9, 9, 9, {"name": "Scrub", "cover": 1}))
    search.update(Options(segments=rows))
    search.update(Options(prior=write_boxes(tmp_path / "prior.geojson", meadow, (-20, -20, 20, 20, {}))))
    assert [(row.name, row.pod < 0.05) for row in search.assess().segments] == [("Scrub", True)]


def test_ground_with_no_prior_still_raises_an_alert(meadow, search, tmp_path):
    search.update(Options(area=write_boxes(tmp_path / "area.geojson", meadow, (-15, -15, -2, 15, {}))))
    person = candidate_at(meadow, search.assess())
    assert person.alert and not person.in_prior and person.probability == 0


def test_rings_favour_the_ground_near_the_last_known_point(meadow, search):
    search.update(Options(last_known=(MEADOW.lat + 0.0005, MEADOW.lon), rings_m=(40, 80, 150, 300)))
    assessment = search.assess()
    near, far = (value_at(meadow, assessment, assessment.probability, 0, north) for north in (60, -100))
    assert near > 5 * far > 0


LKP = {"last_known": (MEADOW.lat, MEADOW.lon), "rings_m": (800, 1600, 3000, 6000)}


def poas(search, *changes):
    for options in changes:
        search.update(options)
    return np.array([row.poa for row in search.assess().segments])


def test_an_area_names_segments_and_does_not_move_the_subject(meadow, search, tmp_path):
    area = write_boxes(tmp_path / "area.geojson", meadow, (-150, -150, 150, 150, {}))
    search.update(Options(**LKP, segments=area))
    without = search.assess()
    search.update(Options(**LKP, area=area, reset=True))
    within = search.assess()
    # 25% lies within 800 m, a circle of 22 times the square's area, in which the density falls off gently.
    assert 0.8 * 0.25 / 22.4 < within.segments[0].poa < 2 * 0.8 * 0.25 / 22.4
    assert within.segments[0].poa == pytest.approx(without.segments[0].poa)
    assert within.pos == pytest.approx(without.pos, rel=0.01)
    assert candidate_at(meadow, within).probability == pytest.approx(
        candidate_at(meadow, without).probability, rel=0.01
    )


def test_weights_and_rings_both_count_in_any_order(meadow, search, tmp_path):
    halves = (-90, -50, 0, 50, {"name": "W", "weight": 1}), (0, -50, 90, 50, {"name": "E", "weight": 3})
    file = write_boxes(tmp_path / "weighted.geojson", meadow, *halves)
    alone = poas(search, Options(**LKP, segments=file))
    assert alone[0] == pytest.approx(alone[1], rel=0.01)
    for changes in (
        (Options(area=file, reset=True), Options(**LKP)),
        (Options(prior=file, reset=True), Options(**LKP)),
        (Options(**LKP, reset=True), Options(prior=file)),
        (Options(**LKP, prior=file, area=file, reset=True),),
    ):
        assert poas(search, *changes) == pytest.approx(alone.sum() * np.array([0.25, 0.75]), rel=0.01)
        assert "rings" in search.assess().prior and "weights" in search.assess().prior
    assert search.store.get(Assumptions).without_rings().prior().describe() == "as weighted in 2 segments"


def test_a_flights_own_area_does_not_replace_the_searchs(meadow, tmp_path):
    wide, small = (
        Assumptions().with_area(write_boxes(tmp_path / f"{side}.geojson", meadow, (0, 0, side, side, {})))
        for side in (400, 100)
    )
    for stored, fraction in ((wide, 1 / 16), (Assumptions(), 1)):
        prior = stored.for_one_flight(small.area).prior()
        assert prior.mass_in(shapely.box(0, 0, 100, 100), meadow.projection) == pytest.approx(
            fraction, rel=0.01
        )


@pytest.mark.parametrize("role", ["area", "prior"])
def test_ground_beside_the_flight_is_taken_and_a_swapped_file_is_not(meadow, search, tmp_path, role):
    beside = write_boxes(tmp_path / "beside.geojson", meadow, (900, 0, 2500, 1600, {"name": "Next"}))
    search.update(Options(**{role: beside}))
    [row] = search.assess().segments
    assert (row.name, round(row.poa, 3), row.pod, row.seen) == ("Next", 0.8, 0, 0)
    swapped = shapely.Point(MEADOW.lat, MEADOW.lon).buffer(0.001)
    (tmp_path / "swapped.geojson").write_text(shapely.to_geojson(swapped))
    with pytest.raises(InputError, match="no overlap.*are swapped" if role == "area" else "no overlap"):
        search.update(Options(**{role: tmp_path / "swapped.geojson"}))


def test_a_large_area_tells_one_story(meadow, search, tmp_path):
    search.update(Options(area=write_boxes(tmp_path / "area.geojson", meadow, (-900, -900, 900, 900, {}))))
    a = search.assess()
    [row], (outside, words) = a.segments, a.outside
    assert a.elsewhere > 0.5 and row.poa == pytest.approx(0.8) and words == "outside the segments"
    # Bayes: outside and the unflown part of the area keep their ratio, whatever the photos showed.
    unflown = 0.8 * (1 - shapely.box(*a.grid.bounds_m).area / 1800**2)
    assert outside == pytest.approx(a.elsewhere * 0.2 / (0.2 + unflown), rel=0.01)
    (values, grid), fine = probabilities(a)
    corner = values.ravel()[grid.cells_at(a.projection.east_north(meadow.projection.lat_lon((800, 800))))]
    assert corner / grid.cell_m**2 == pytest.approx(4 * outside / 1800**2, rel=0.01)
    assert fine[0] is a.regions[0].probability


def test_an_update_says_what_it_drops(meadow, search_folder, tmp_path, run):
    area = write_boxes(tmp_path / "a.geojson", meadow, (-9, -9, 9, 9, {"name": "North", "weight": 2}))
    rings = "--last-known", f"{MEADOW.lat},{MEADOW.lon}", "--rings", "10,20,30,40"
    assert "Dropped" not in run("update", search_folder, "--area", area, "--prior", area, "--top", 7)[2]
    assert "Dropped" not in run("update", search_folder, *rings)[2]
    said = run("update", search_folder, "--reset")[2]
    for what in ("the prior (rings about", "the area's segment North", "the prior's segment North", "best 7"):
        assert what in said


def test_trees_and_given_cover_lower_the_pod_and_keep_their_probability(meadow, search, tmp_path):
    before = search.assess()
    assert (
        value_at(meadow, before, before.pod, -12, 10)
        < 0.15
        < 0.4
        < value_at(meadow, before, before.pod, 3, -4)
    )
    write_geotiff(tmp_path / "cover.tif", np.full(AROUND.shape, 0.75), AROUND, meadow.projection)
    for cover in (
        tmp_path / "cover.tif",
        write_boxes(tmp_path / "c.geojson", meadow, (0, -9, 9, 0, {"cover": 0.75})),
    ):
        search.update(Options(cover=cover, reset=True))
        after = search.assess()
        assert value_at(meadow, after, after.pod, 3, -4) == pytest.approx(
            value_at(meadow, before, before.pod, 3, -4) / 4
        )
        assert value_at(meadow, after, after.probability, 3, -4) > value_at(
            meadow, before, before.probability, 3, -4
        )


@pytest.mark.parametrize(("reach_px", "far_cover"), [(1500, 0.75), (20, 0.9)])
def test_a_cover_map_holds_for_ground_that_is_flown_later(meadow, tmp_path, monkeypatch, reach_px, far_cover):
    monkeypatch.setattr("skysift.search.assessed.assumptions.COVER_REACH_PX", reach_px)
    wide, path = Grid.covering((-600, -600, 600, 600), 4.0), tmp_path / "cover.tif"
    write_geotiff(path, np.where(np.hypot(*wide.centres_m().T) < 50, 0.9, 0.75), wide, meadow.projection)
    told = Assumptions().with_cover(path, meadow.projection, (-20, -20, 20, 20))
    assert told.hidden(Grid.covering((400, 0, 420, 20), 1.0), meadow.projection) == pytest.approx(far_cover)
    off_the_map = told.hidden(Grid.covering((700, 0, 720, 20), 1.0), meadow.projection)
    assert off_the_map == pytest.approx(0 if reach_px == 1500 else 0.9)


def test_cover_that_would_silently_hide_nothing_is_refused(meadow, search, tmp_path):
    far = write_boxes(tmp_path / "far.geojson", meadow, (50_000, 0, 50_100, 100, {"cover": 0.9}))
    write_geotiff(tmp_path / "void.tif", np.full(AROUND.shape, np.nan), AROUND, meadow.projection)
    for path, cause in ((far, "no cover within 30 km"), (tmp_path / "void.tif", "no data")):
        with pytest.raises(InputError, match=cause):
            search.update(Options(cover=path))


def test_a_change_of_prior_does_without_numba():
    program = "import sys, skysift.api.search; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_many_targets_do_not_compete(meadow, search):
    search.update(Options(expected=3))
    assessment = search.assess()
    assert assessment.elsewhere is None and sum(c.probability for c in assessment.candidates[:2]) > 1.5


@pytest.mark.parametrize("fusion", FUSIONS)
def test_the_model_changes_without_photos_and_numbers_stay(meadow, search, fusion):
    before = candidate_at(meadow, search.assess())
    search.update(Options(fusion=fusion))
    after = candidate_at(meadow, search.assess())
    assert after.id == before.id and after.alert
    assert (after.log_ratio == before.log_ratio) == (fusion == "correlated")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("negative", "negative"),
        ("no mass", "no mass|zero"),
        ("no system", "coordinate system"),
        ("away", "overlap"),
    ],
)
@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_a_bad_prior_is_refused_by_cause_and_changes_nothing(meadow, search, tmp_path, fault, message):
    before, path = search.assess(), tmp_path / "prior.tif"
    values = np.full(AROUND.shape, {"negative": -1.0, "no mass": 0.0}.get(fault, 1.0))
    write_geotiff(path, values, replace(AROUND, west=5000) if fault == "away" else AROUND, meadow.projection)
    if fault == "no system":
        with rasterio.open(tmp_path / "bare.tif", "w", "GTiff", 4, 4, 1, dtype="float32") as file:
            file.write(np.ones((1, 4, 4), np.float32))
        shutil.move(tmp_path / "bare.tif", path)
    with pytest.raises(InputError, match=rf"prior\.tif.*({message})"):
        search.update(Options(prior=path, top=5))
    assert search.assess().candidates == before.candidates


def test_distances_must_increase(search):
    with pytest.raises(InputError, match="increase"):
        search.update(Options(last_known=(MEADOW.lat, MEADOW.lon), rings_m=(400, 300, 900, 1000)))


def test_the_terminal_gives_each_segments_pod_with_its_target_and_what_cut_it(meadow, search, run, tmp_path):
    boxes = (-15, -15, 0, 0, {"name": "Wood", "cover": 0.8}), (0, -15, 150, 15, {"name": "Long field"})
    search.update(Options(area=write_boxes(tmp_path / "area.json", meadow, *boxes)))
    wood, field = search.assess().segments
    assert all(row.pod + sum(row.losses.values()) == pytest.approx(1, abs=1e-3) for row in (wood, field))
    out = run("export", search.folder)[1]
    assert "POD is for a person" in out and "older" not in out
    assert (
        f"Wood: POD {wood.pod:.0%}; {percent(wood.seen)} in a photo; lowered most by the cover that you gave"
        in out
    )
    assert (
        f"Long field: POD {percent(field.pod)}; {percent(field.seen)} in a photo; lowered most by ground in no photo"
        in out
    )

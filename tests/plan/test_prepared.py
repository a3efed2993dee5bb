"""Plans over a prepared district: its terrain, its forest, and what the briefing tells a mountain pilot."""

import json
import re
import socket

import numpy as np
import pytest
import shapely
from map_services import mountain, prepared, wood
from plan.places import LAUNCH, REACH_M, every_metre, plan, read_waypoints, write_raster, write_shapes

from skysift.errors import InputError
from skysift.geo.districts import remember_folder
from skysift.plan.line_of_sight import BLOCKED, CLEAR, EYE_M


@pytest.fixture(scope="module")
def alps_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKYSIFT_HOME", str(folder := tmp_path_factory.mktemp("alps")))
        prepared(LAUNCH)
    return folder


@pytest.fixture
def alps(alps_folder, monkeypatch):
    remember_folder(alps_folder)
    monkeypatch.setattr(socket, "socket", None)  # nothing may use the network from here on


def box(tmp_path, *bounds_m):
    return write_shapes(tmp_path / "area.geojson", shapely.box(*bounds_m))


def raster_of(heights, pixels=300):
    at = (np.arange(pixels) + 0.5) * 2 * REACH_M / pixels - REACH_M
    return heights(*np.meshgrid(at, -at))


def test_a_mission_follows_prepared_terrain_and_allows_for_its_trees(alps, run, tmp_path):
    status, out, err = run(
        *f"plan --launch {LAUNCH[0]},{LAUNCH[1]} --seconds 0.5 --pattern lawnmower --height 110 --json".split(),
        *("--area", box(tmp_path, -400, -120, 100, 120), "-o", path := tmp_path / "m.waypoints"),
    )
    assert status == 0 and json.loads(out)["launch_elevation_m"] == pytest.approx(1500, abs=0.5), err
    east, north, up_m = every_metre(read_waypoints(path)).T
    agl_m = up_m + 1500 - mountain(east, north)
    assert np.ptp(up_m) > 15 and agl_m.min() > 50
    assert (
        110 < agl_m.max() <= 120 and agl_m[east < -200].max() <= 105
    )  # the ground is 15 m under the treetops


def test_a_take_off_in_forest_may_be_below_the_surface(alps, tmp_path):
    launch = (LAUNCH[0], LAUNCH[1] - 0.004)
    area = box(tmp_path, -400, -60, -250, 60)
    planned = plan(tmp_path / "m.waypoints", launch=launch, area=area, height_m=50, pattern="lawnmower")
    east, north, up_m = every_metre(read_waypoints(tmp_path / "m.waypoints")).T
    pad_m = planned.plan.builder.site.relief.launch_elevation_m - 15
    assert (up_m + pad_m - mountain(east, north)).min() >= 50


def test_land_cover_steers_a_first_plan_and_is_named_as_what_cuts_its_pod(alps, tmp_path):
    area = box(tmp_path, -450, -80, 50, 80)  # three fifths forest
    whole = plan(tmp_path / "all.geojson", area=area, height_m=70, pattern="lawnmower")
    losses, pod = whole.plan.losses, whole.plan.forecast.pod
    assert whole.limited_by == "canopy" and "lowered most by tree canopy" in whole.files[-1].read_text()
    assert losses["canopy"] == pytest.approx(0.6 * 0.9, abs=0.02) and pod < 0.46
    assert pod + sum(losses.values()) == pytest.approx(1, abs=0.005)
    short = plan(tmp_path / "m.waypoints", area=area, height_m=70, distance_km=0.7)
    assert short.limited_by == "not_seen"
    assert np.mean(wood(*every_metre(read_waypoints(tmp_path / "m.waypoints")).T[:2]) == 10) < 0.2


def test_a_plan_from_a_search_says_what_cuts_its_pod(search_folder, meadow, tmp_path):
    launch = (meadow.scene.lat, meadow.scene.lon)
    planned = plan(
        tmp_path / "m.geojson", launch=launch, search=search_folder, pattern="lawnmower", close_looks=0
    )
    assert planned.plan.forecast.pod + sum(planned.plan.losses.values()) == pytest.approx(1, abs=0.02)
    assert "lowered most by" in planned.pod_note


@pytest.mark.parametrize(
    ("heights", "words"),
    [
        (lambda east, north: mountain(east, north) / 0.3048, "feet"),
        (lambda east, north: mountain(east, -north), "not the shape"),
        (lambda east, north: mountain(east, north) - 400, "puts the ground at"),
        (lambda east, north: mountain(east, north) + 50 - 20 * (wood(east, north) == 10), None),
    ],
)
def test_prepared_terrain_checks_the_users_own(alps, tmp_path, heights, words):
    given = {"area": box(tmp_path, -300, -250, 100, 250), "pattern": "lawnmower", "distance_km": 1}
    dem = write_raster(tmp_path / "own.tif", raster_of(heights))
    if words:
        with pytest.raises(InputError, match=f"^{re.escape(str(dem))}.*{words}"):
            plan(tmp_path / "m.kmz", dem=dem, **given)
    else:  # bare ground, on the ellipsoid
        relief = plan(tmp_path / "m.kmz", dem=dem, **given).plan.builder.site.relief
        assert relief.launch_elevation_m == pytest.approx(1550, abs=0.5)


def test_ground_beyond_the_district_or_wrongly_called_level_is_refused(alps, tmp_path):
    with pytest.raises(InputError, match="prepared terrain rises"):
        plan(tmp_path / "m.kmz", area=box(tmp_path, -100, -100, 100, 400), flat=True)
    far = {"area": box(tmp_path, -1900, -30, -1700, 30), "pattern": "lawnmower"}
    with pytest.raises(InputError, match="skysift prepare"):
        plan(tmp_path / "m.kmz", **far)
    assert any("not checked" in note for note in plan(tmp_path / "m.geojson", **far).notes)


def test_contour_lanes_hold_their_height_round_a_hill(tmp_path):
    dem = write_raster(
        tmp_path / "cone.tif", raster_of(lambda east, north: 900 - np.hypot(east, north - 300) / 4)
    )
    ring = shapely.Point(0, 300).buffer(390) - shapely.Point(0, 300).buffer(230)
    area = write_shapes(tmp_path / "ring.geojson", ring & shapely.box(-400, -400, 400, 250))
    climbs = {}
    for pattern in ("lawnmower", "contour"):
        planned = plan(
            path := tmp_path / f"{pattern}.waypoints", dem=dem, area=area, pattern=pattern, height_m=70
        )
        east, north, _ = every_metre(read_waypoints(path)).T
        climbs[pattern] = np.abs(np.diff(np.hypot(east, north - 300))).mean()
    assert (
        planned.plan.kind == "contour"
        and planned.plan.forecast.left_out_ha < 0.03 * planned.plan.forecast.seen_ha
    )
    assert climbs["contour"] < 0.5 * climbs["lawnmower"]
    with pytest.raises(InputError, match="no contours"):
        plan(tmp_path / "m.kmz", flat=True, area=area, pattern="contour")


def test_the_briefing_shows_contours_the_lkp_arrows_and_ground_behind_the_ridge(alps, tmp_path):
    planned = plan(
        tmp_path / "m.kmz",
        area=box(tmp_path, 100, -100, 950, 100),
        last_known=(LAUNCH[0], LAUNCH[1] + 0.008),
        rings_m=(200, 400, 700, 1200),
        height_m=60,
        return_over_ceiling=True,
        pattern="lawnmower",
    )
    (sight,), eye_m = planned.plan.sights, np.array([0, 0, EYE_M])
    lines_m = eye_m + np.linspace(0.01, 1, 300)[:, None, None] * (sight.points_m - eye_m)
    gap_m = (lines_m[..., 2] + 1500 - mountain(lines_m[..., 0], lines_m[..., 1]))[20:].min(axis=0)
    assert (sight.states[gap_m < -3] == BLOCKED).all() and (sight.states[gap_m > 3] != BLOCKED).all()
    assert {BLOCKED, CLEAR} < set(sight.states) and any("behind terrain" in note for note in planned.notes)
    page = planned.files[-1].read_text()
    for words in (
        'id="contours"',
        ">1500<",
        "613 m from the launch point on 090°",
        "route blocked",
        "WorldDEM-30",
    ):
        assert words in page
    x, y, angle = map(
        float, re.search(r'translate\((\S+) (\S+)\) rotate\((\S+)\)"><path class="pin arrow"', page).groups()
    )
    assert angle == pytest.approx(np.degrees(np.arctan2(y, x)), abs=1)  # the first leads away from the pad

"""Each format against its specification, and against files that the makers' own programs wrote."""

import csv
import json
import re
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from plan.places import LAUNCH, hills, metres, plan, write_raster, write_shapes
from pymavlink import mavwp
from pymavlink.dialects.v20 import common as mavlink

from skysift.errors import InputError
from skysift.mavlink.mission_items import read_mission

AREA = shapely.box(-60, -60, 500, 400) - shapely.box(150, 100, 300, 500)
ENDINGS = ("plan", "waypoints", "kmz", "csv", "kml", "gpx", "geojson")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """One plan in every format: its folder, its sortie, and its imaging."""
    folder = tmp_path_factory.mktemp("formats")
    planned = plan(
        *(folder / f"m.{ending}" for ending in ENDINGS),
        area=write_shapes(folder / "a.json", AREA),
        no_fly=write_shapes(folder / "z.json", shapely.box(420, -20, 460, 20)),
        dem=write_raster(folder / "d.tif", hills(np.random.default_rng(1), 100, 30)),
        aircraft="m3t",
    ).plan
    return folder, planned.sorties[0], planned.builder.imaging


def assert_route(lat_lon, heights_m, sortie):
    assert metres(lat_lon) == pytest.approx(sortie.waypoints_m[:, :2], abs=0.01)
    assert np.array(heights_m, float) == pytest.approx(sortie.waypoints_m[:, 2], abs=0.11)


def wpml(path, name, namespace="http://www.dji.com/wpmz/1.0.6"):
    """Return the document with its namespaces taken off."""
    root = ElementTree.fromstring(zipfile.ZipFile(path).read(f"wpmz/{name}"))
    for element in root.iter():
        element.tag = element.tag.replace(f"{{{namespace}}}", "").replace(
            "{http://www.opengis.net/kml/2.2}", "kml_"
        )
    return root[0]


def nestings(element):
    return {(parent.tag, child.tag) for parent in element.iter() for child in parent}


def test_qgc_plan(written, data):
    folder, sortie, imaging = written
    ours = json.loads((folder / "m.plan").read_text())
    real = json.loads((data / "formats/missions/qgroundcontrol_sample.plan").read_text())
    for part in ("mission", "geoFence", "rallyPoints"):
        assert ours[part].keys() == real[part].keys() and ours[part]["version"] == real[part]["version"]
    assert (ours.keys(), ours["fileType"], ours["version"]) == (real.keys(), "Plan", 1)
    items, like = ours["mission"]["items"], {item["frame"]: item.keys() for item in real["mission"]["items"]}
    assert all(item.keys() == like[item["frame"]] and len(item["params"]) == 7 for item in items)
    assert [item["doJumpId"] for item in items] == list(range(1, len(items) + 1))
    places = np.array(
        [item["params"][4:] for item in items if item["command"] == mavlink.MAV_CMD_NAV_WAYPOINT]
    )
    assert_route(places, places[:, 2], sortie)
    assert ours["rallyPoints"]["points"] == []  # PX4 would add its return altitude to theirs
    assert ours["mission"]["hoverSpeed"] == imaging.speed_m_s

    (fence, zone) = ours["geoFence"]["polygons"]
    inside, outside = (shapely.Polygon(metres(each["polygon"])) for each in (fence, zone))
    assert (fence["inclusion"], zone["inclusion"]) == (True, False)
    assert not inside.exterior.is_ccw and not outside.exterior.is_ccw
    assert outside.area == pytest.approx(1600, abs=1) and inside.area < 1.3 * AREA.convex_hull.area
    homeward = shapely.MultiLineString([[(0, 0), place] for place in metres(places)[1:-1]])
    assert inside.covers(AREA.buffer(10)) and inside.covers(homeward)


@pytest.mark.parametrize("name", ["m.plan", "m.waypoints"])
def test_a_flight_can_read_the_mission(written, name):
    points = np.array([item.params[4:] for item in read_mission(written[0] / name) if item.placed][1:])
    assert_route(points[:, :2], points[:, 2], written[1])


def test_mission_planner_waypoints(written):
    folder, sortie, imaging = written
    header, *rows = (folder / "m.waypoints").read_text().splitlines()
    assert header == "QGC WPL 110" and all(len(row.split("\t")) == 12 for row in rows)
    loader = mavwp.MAVWPLoader()
    loader.load(str(folder / "m.waypoints"))
    home, *items = loader.wpoints
    assert (home.x, home.y, home.frame) == (*LAUNCH, mavlink.MAV_FRAME_GLOBAL) and 800 < home.z < 1000
    names = [mavlink.enums["MAV_CMD"][item.command].name.removeprefix("MAV_CMD_") for item in items]
    assert names[:5] == [
        "NAV_TAKEOFF",
        "DO_MOUNT_CONTROL",
        "DO_CHANGE_SPEED",
        "NAV_WAYPOINT",
        "DO_SET_CAM_TRIGG_DIST",
    ]
    assert names[-2:] == ["DO_SET_CAM_TRIGG_DIST", "NAV_RETURN_TO_LAUNCH"]
    assert (items[1].param1, items[1].z) == (-90, mavlink.MAV_MOUNT_MODE_MAVLINK_TARGETING)
    assert (items[2].param2, items[4].param1, items[-2].param1) == (imaging.speed_m_s, imaging.spacing_m, 0)
    flown = [item for item, name in zip(items, names, strict=True) if name == "NAV_WAYPOINT"]
    assert {item.frame for item in flown} == {mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT}
    assert_route([(item.x, item.y) for item in flown], [item.z for item in flown], sortie)


@pytest.mark.parametrize(("name", "height"), [("template.kml", "height"), ("waylines.wpml", "executeHeight")])
def test_dji_wpml(written, data, name, height):
    folder, sortie, imaging = written
    ours, samples = wpml(folder / "m.kmz", name), sorted((data / "formats/missions").glob("*.kmz"))
    real = set().union(
        *(nestings(wpml(path, each)) for path in samples for each in ("template.kml", "waylines.wpml"))
    )
    only_in_the_specification = {
        ("actionActuatorFuncParam", "fileSuffix"),
        ("kml_Placemark", "useGlobalHeight"),
    }
    assert nestings(ours) - real <= only_in_the_specification
    m3t = wpml(samples[1], name)
    for code in (
        "droneEnumValue",
        "droneSubEnumValue",
        "payloadEnumValue",
        "finishAction",
        "executeRCLostAction",
    ):
        assert ours.findtext(f".//{code}") == m3t.findtext(f".//{code}")
    assert ours.findtext(".//exitOnRCLost") == "executeLostAction"
    assert float(ours.findtext(".//globalRTHHeight")) == sortie.return_height_m
    assert (ours.findtext(".//executeHeightMode") or ours.findtext(".//heightMode")) == "relativeToStartPoint"
    points = ours.findall(".//kml_Placemark")
    assert [int(point.findtext("index")) for point in points] == list(range(len(points)))
    lat_lon = [point.findtext(".//kml_coordinates").split(",")[::-1] for point in points]
    assert_route(lat_lon, [point.findtext(height) for point in points], sortie)
    assert all(1 <= float(point.findtext("waypointSpeed")) <= imaging.speed_m_s for point in points)
    assert all(point.findtext(".//focalLength") == "24" for point in points)
    photos = ours.findall(".//actionGroup")[1]
    assert [each.text for each in photos.iter("actionActuatorFunc")] == ["gimbalRotate", "takePhoto"]
    tags = ("actionTriggerType", "gimbalPitchRotateAngle", "payloadLensIndex")
    assert [photos.findtext(f".//{tag}") for tag in tags] == ["multipleDistance", "-90", "visable,ir"]
    assert float(photos.findtext(".//actionTriggerParam")) == imaging.spacing_m
    assert int(photos.findtext("actionGroupEndIndex")) == len(points) - 1


@pytest.mark.parametrize(
    ("aircraft", "lenses"),
    [
        ("m3e", "visable"),
        ("m3td", "visable,ir"),
        ("m4t", "visable,ir"),
        ("m30t", "wide,ir"),
        ("m300-h20t", "wide,ir"),
    ],
)
def test_each_dji_model_gets_its_own_word_for_colour(tmp_path, aircraft, lenses):
    area = write_shapes(tmp_path / "a.json", shapely.box(-20, -25, 90, 90))
    planned = plan(tmp_path / "m.kmz", area=area, aircraft=aircraft, flat=True, pattern="lawnmower")
    ours = wpml(tmp_path / "m.kmz", "template.kml")
    assert {each.text for tag in ("payloadLensIndex", "imageFormat") for each in ours.iter(tag)} == {lenses}
    by_zoom = lenses.startswith("visable")
    assert (
        (ours.find(".//focalLength") is not None) == by_zoom == ("on Wide" in planned.files[-1].read_text())
    )


def test_dji_fly_takes_a_photo_at_each_of_at_most_99_waypoints(tmp_path):
    planned = plan(
        tmp_path / "m.kmz", area=write_shapes(tmp_path / "a.json", AREA), aircraft="mini4pro", flat=True
    )
    ours, template = (
        wpml(tmp_path / "m.kmz", name, "http://www.uav.com/wpmz/1.0.2")
        for name in ("waylines.wpml", "template.kml")
    )
    assert [each.tag for each in template] == ["author", "createTime", "updateTime", "missionConfig"]
    assert ours.find(".//globalRTHHeight") is None
    assert "safety settings, set it, in metres, to 70." in planned.files[-1].read_text()
    points = ours.findall(".//kml_Placemark")
    assert ours.findtext(".//droneEnumValue") == "68" and 90 < len(points) <= 99
    assert {each.text for each in ours.iter("actionTriggerType")} == {"reachPoint"}
    assert [each.text for each in ours.iter("actionActuatorFunc")] == ["gimbalRotate", "takePhoto"] * len(
        points
    )
    assert [int(each.text) for each in ours.iter("actionGroupId")] == list(range(1, len(points) + 1))
    places = metres([point.findtext(".//kml_coordinates").split(",")[::-1] for point in points])
    assert np.hypot(*np.diff(places, axis=0).T).max() < planned.plan.builder.imaging.spacing_m + 0.01


def test_litchi_table(written, data):
    folder, sortie, imaging = written
    ours, real = (
        path.read_text().splitlines()
        for path in (folder / "m.csv", data / "formats/missions/litchi_46col.csv")
    )
    assert ours[0] == real[0] and {row.count(",") for row in ours} == {45}
    rows = list(csv.DictReader(ours))
    column = {key: np.array([float(row[key]) for row in rows]) for key in rows[0]}
    assert_route(np.column_stack([column["latitude"], column["longitude"]]), column["altitude(m)"], sortie)
    assert set(column["gimbalpitchangle"]) == {-90} and set(column["gimbalmode"]) == {2}
    assert set(column["altitudemode"]) == set(column["curvesize(m)"]) == {0}
    assert column["photo_distinterval"].tolist() == [imaging.spacing_m] * (len(rows) - 1) + [-1]
    legs = np.diff(sortie.waypoints_m[:, :2], axis=0) @ (1j, 1)
    assert np.abs(np.angle(np.exp(1j * np.radians(column["heading(deg)"][:-1])) / legs, deg=True)).max() < 1


def test_litchi_legs_length_and_heights_stay_within_its_limits(tmp_path):
    area = write_shapes(tmp_path / "a.json", shapely.box(-50, -100, 9000, 100))
    plan(tmp_path / "m.csv", area=area, flat=True, distance_km=45, ticks=20)
    legs_m = np.hypot(*np.diff(metres(np.loadtxt(tmp_path / "m.csv", delimiter=",", skiprows=1)), axis=0).T)
    assert legs_m.min() > 0.6 and legs_m.max() < 1999 and 25_000 < legs_m.sum() < 30_000
    dem = write_raster(tmp_path / "d.tif", np.tile(np.linspace(1500, 0, 300), (300, 1)))
    area = write_shapes(tmp_path / "a.json", shapely.box(-50, -100, 900, 100))
    with pytest.raises(InputError, match="Litchi takes heights from -200 to 500 m"):
        plan(
            tmp_path / "low.gpx", tmp_path / "low.csv", area=area, dem=dem, return_over_ceiling=True, ticks=20
        )
    assert not list(tmp_path.glob("*low*"))


def test_maps(written):
    folder, sortie, _ = written
    launch_m = json.loads((folder / "m.plan").read_text())["mission"]["plannedHomePosition"][2]
    (feature,) = json.loads((folder / "m.geojson").read_text())["features"]
    lat_lon = np.array(feature["geometry"]["coordinates"])[:, ::-1]
    assert_route(lat_lon, feature["properties"]["heights_above_takeoff_m"], sortie)
    line = ElementTree.parse(folder / "m.kml").find(".//{http://www.opengis.net/kml/2.2}LineString")
    points = np.array([point.split(",") for point in line.findtext("{*}coordinates").split()], float)
    assert line.findtext("{*}altitudeMode") == "absolute"
    assert_route(points[:, 1::-1], points[:, 2] - launch_m, sortie)
    points = ElementTree.parse(folder / "m.gpx").findall("{http://www.topografix.com/GPX/1/1}rte/{*}rtept")
    heights_m = [float(point.findtext("{*}ele")) - launch_m for point in points]
    assert_route([(point.get("lat"), point.get("lon")) for point in points], heights_m, sortie)


def test_the_briefing_stands_alone_and_gives_the_return_height(written):
    folder, sortie, _ = written
    page = (folder / "m-briefing.html").read_text()
    assert f"<b>{sortie.return_height_m:.0f} m</b> return height" in page
    assert all(
        text in page
        for text in ("POS against time", "Height profile", "best pattern", "RTL_ALT", "data:image/png")
    )
    metres, launch_m = (
        f"{sortie.return_height_m:.0f}",
        json.loads((folder / "m.plan").read_text())["mission"]["plannedHomePosition"][2],
    )
    assert f"RTL_ALT_M, in metres, to {metres}. " in page and f"centimetres, to {metres}00." in page
    assert "TRIG_MODE to 4" in page and f"at {launch_m:.0f} m ({launch_m / 0.3048:,.0f}"[:-1] in page
    assert "http" not in page.replace("http-equiv", "") and "nan" not in page.partition("POS against")[2]


def test_a_new_plan_sets_the_old_one_aside(tmp_path):
    options = {"area": write_shapes(tmp_path / "a.json", AREA), "flat": True, "minutes": 5, "ticks": 20}
    (tmp_path / "m-mine.plan").write_text("kept")
    earlier = []
    for batteries, names in ((2, {"m-drone1-battery1", "m-drone1-battery2"}), (1, {"m"}), (1, {"m"})):
        planned = plan(tmp_path / "m.plan", batteries=batteries, **options)
        assert {path.stem for path in tmp_path.glob("*.plan")} == names | {"m-mine"}
        earlier.append({path.name: path.read_bytes() for path in planned.files})
    assert planned.earlier == [tmp_path / "m-earlier-2"]
    for number in (1, 2):
        kept = {path.name: path.read_bytes() for path in (tmp_path / f"m-earlier-{number}").iterdir()}
        assert kept == earlier[number - 1]


def test_the_legend_of_a_tiny_area_gives_a_chance(tmp_path):
    area = write_shapes(tmp_path / "a.json", shapely.box(-20, -25, 20, 25))
    plan(tmp_path / "r.kml", area=area, ticks=5)
    page = (tmp_path / "r-briefing.html").read_text()
    low, high = re.search(r"is in 10 by 10 m of this colour: ([\d.]+)%.*?</i> ([\d.]+)%", page).groups()
    assert float(low) < 100 * 10**2 / (40 * 50) < float(high) <= 100

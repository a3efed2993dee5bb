"""`skysift plan` as a user runs it, and what it refuses."""

import json
import math
import re

import pytest
import shapely
from plan.places import read_lines, write_shapes
from typer.testing import CliRunner

from skysift.cli.app import app
from skysift.errors import InputError

FIELD = shapely.box(-50, -50, 350, 250)
USUAL = "--launch 46.5712,8.4153 --area field.json --seconds 0.2"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shapes(tmp_path / "field.json", FIELD)
    write_shapes(tmp_path / "far.json", shapely.box(20_000, 0, 20_300, 300))
    write_shapes(tmp_path / "bow.json", shapely.Polygon([(0, 0), (200, 200), (200, 0), (0, 200)]))
    write_shapes(tmp_path / "zone.json", shapely.box(-20, -20, 20, 20))
    write_shapes(tmp_path / "wire.json", shapely.LineString([(200, -500), (200, 500)]))
    corners = [[46.57, 8.41], [46.58, 8.41], [46.58, 8.42], [46.57, 8.41]]
    (tmp_path / "swapped.json").write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))
    wires = [[[8.417, 46.57], [8.417, 46.58]], [[8.418, 46.57], [8.418, math.nan]]]
    (tmp_path / "nan.json").write_text(json.dumps({"type": "MultiLineString", "coordinates": wires}))
    return lambda words: CliRunner().invoke(app, words.split(), catch_exceptions=False)


def test_json_is_all_that_goes_to_stdout(run, tmp_path):
    result = run(f"plan {USUAL} --flat --target fawn --minutes 5 -o m.kmz --json")
    summary = json.loads(result.stdout)
    assert summary["pos"] >= summary["best_pattern"]["pos"] > 0 and summary["left_out_ha"] > 1
    assert summary["lenses"] == ["ir", "wide"] and summary["files"] == ["m.kmz"]
    assert (tmp_path / summary["briefing"]).is_file() and "No aircraft was chosen" in result.stderr


def test_a_mavlink_mission_is_not_planned_for_a_dji_battery(run):
    summary = json.loads(run(f"plan {USUAL} --flat --speed 2 -o m.waypoints --json").stdout)
    assert (
        summary["aircraft"] == "MAVLink multicopter"
        and 900 < summary["flights"][0]["duration_s"] <= 0.8 * 20 * 60
    )


def test_a_map_needs_no_terrain_and_says_so(run):
    result = run(f"plan {USUAL} --height 30 -o r.gpx")
    assert "Best pattern" in result.stdout and "Left out of the area" in result.stdout
    assert "Terrain was not checked" in result.stderr and "does not clear obstacles" in result.stderr


def test_a_power_line_is_not_crossed(run, tmp_path):
    run(f"plan {USUAL} --no-fly wire.json -o r.geojson")
    assert 170 < read_lines(tmp_path / "r.geojson")[0].bounds[2] < 190


def test_what_the_plan_cannot_honour_is_said(run, tmp_path):
    write_shapes(tmp_path / "masts.json", shapely.box(300, 200, 320, 220), shapely.Point(100, 100))
    write_shapes(tmp_path / "both.json", FIELD, shapely.box(20_000, 0, 20_300, 300))
    notes = json.loads(run(f"plan {USUAL} --area both.json --no-fly masts.json -o r.kml --json").stdout)[
        "notes"
    ]
    assert "9.00 ha of the area are out of range from this launch point." in notes
    assert any(note.startswith("Markers in masts.json are not avoided") for note in notes)


def test_an_aircraft_of_the_table_prints_as_a_file_that_reads_back(run, tmp_path):
    assert "Mini 4 Pro" in run("aircraft").stdout
    (tmp_path / "own.json").write_text(text := run("aircraft m30t").stdout)
    assert run("aircraft own.json").stdout == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o m.kmz", "needs --dem FILE, or --flat"),
        ("--flat --area far.json", r"far\.json: out of range\. It lies 20\.0 km"),
        ("--flat --no-fly zone.json", r"zone\.json: The launch point is in a no-fly zone"),
        ("--flat --launch 8.4153,46.5712", "latitude and longitude are swapped"),
        ("--flat --area swapped.json", r"swapped\.json: latitude and longitude are swapped"),
        ("--flat --no-fly swapped.json", r"swapped\.json: no zone near the launch point"),
        ("--flat --no-fly nan.json", r"nan\.json: a line has the position 8\.418, nan"),
        ("--flat --area bow.json", r"bow\.json: .* crosses itself"),
        ("--flat --height 121", "over the ceiling of 120 m"),
        ("--flat --height 49", "less than 10 m above obstacles of 40 m"),
        ("--flat --obstacle-height 110", "no room under the ceiling"),
        ("--flat --speed 0.9 -o m.kmz", "DJI flies missions at 1 m/s or more"),
        ("--flat --drones 3 --pad 46.572,8.416", "3 drones need 2 of --pad"),
        ("--flat --speed 14.9 --aircraft m3t", "too fast"),
        ("--flat --wind 13 --wind-from 0 --aircraft m3t", "over the DJI Mavic 3 Thermal's limit"),
        ("--flat --minutes 1", "used up by the climb"),
        ("--flat --minutes nan", "--minutes must be"),
        ("--flat --drones 0", "--drones must be"),
        ("--flat --aircraft kite", "no aircraft 'kite'"),
        ("--flat --pattern corridor", "needs --track"),
        ("--dem none.tif", r"none\.tif: no such file"),
        ("--flat -o m.txt", "the ending must be"),
        ("--flat -o none/m.kmz", "folder does not exist"),
        ("--flat --aircraft far.json -o far.json", "one of the plan's inputs"),
        ("--flat --aircraft air3 --area far.json -o m.kmz", "one mission of 99 photos flies"),
        ("--flat -o field.json", "one of the plan's inputs"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(run, tmp_path, options, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError) as raised:
        run(f"plan {USUAL} -o m.plan {options}")
    assert re.search(message, raised.value.message)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

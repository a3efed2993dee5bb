"""People under rendered conifers: the integral image, the floor, the POD and the reviewer's focus."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from thermal_forest import PLANE, Forest, lanes_over, write_flight

from skysift import Search
from skysift.api.scan import scan_and_report
from skysift.detect import thermal_flight
from skysift.detect.occluded import IntegralSearch
from skysift.export.text import flight_warnings
from skysift.geo.camera import Lens
from skysift.geo.grid import Grid, Terrain
from skysift.ingest.tables import read_poses
from skysift.register.alignment import aligned
from skysift.register.floor import TEXTURE_PX, FocalSweep, textured, transmittance
from skysift.register.integral import FrameStack, distinct_weights
from skysift.register.placement import Floor
from skysift.search.evidence.integration import TWIG_FRAMES
from skysift.search.frames.intake import Corrections
from skysift.search.scan import ScanRequest
from skysift.search.stored.records import from_file
from skysift.synth.thermal_figures import draw_warm_person

PEOPLE_M = np.array([(-6.0, 3.0), (4.0, -5.0), (5.0, 7.0)])
SMALL = Lens.pinhole(160, 160, 200)
GRID = Grid.covering((-8, -8, 8, 8), 0.225)


def stack_over(forest, lanes=3, frames=7):
    cameras, rng = lanes_over(SMALL, 45, lanes, frames, (6, 3)), np.random.default_rng(0)
    return FrameStack(np.array([forest.picture_k(k, rng) for k in cameras]), cameras, np.ones(len(cameras)))


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    """Its pose table puts the ground 6 m too high."""
    folder, forest = tmp_path_factory.mktemp("forest"), Forest(PEOPLE_M.tolist(), side_m=64, floor_k=0.25)
    write_flight(folder, forest, lanes_over(Lens.pinhole(320, 256, 400), 45, 3, 8, (6, 3)))
    (table := folder / "poses.csv").write_text(table.read_text().replace(",45.0,", ",39.0,"))
    request = ScanRequest([folder / "images"], corrections=Corrections(read_poses(table)))
    return folder / "search", scan_and_report(request, folder / "search", 1)[1]


def test_each_person_alerts_and_the_pod_lies_between_the_canopys_and_open_grounds(scanned):
    result = scanned[1]
    best_m = PLANE.east_north([(c.lat, c.lon) for c in result.candidates[:3] if c.alert])
    assert np.linalg.norm(PEOPLE_M[:, None] - best_m, axis=2).min(axis=1).max() < 1
    assert result.candidates.alert.sum() <= 4
    cells = result.grid.cells_at(result.projection.east_north(PLANE.lat_lon(PEOPLE_M)))
    assert 0.3 < result.pod.ravel()[cells].mean() < 0.9
    losses = result.coverage.losses(cells, np.full(3, 1 / 3))
    assert sum(losses.values()) + result.pod.ravel()[cells].mean() == pytest.approx(1, abs=0.01)


def test_a_reviewer_sees_the_person_sharpest_on_the_floor(scanned):
    with Search.open(scanned[0]) as search:
        stack = search.focal_stack(scanned[1].candidates[0])
    middles = [from_file(jpeg)[104:152, 104:152].max() for jpeg in stack.jpegs]
    assert abs(stack.heights_m[stack.start]) < 2 and middles[stack.start] > 240
    assert middles[stack.start] > 1.5 * middles[0] and max(stack.heights_m) > 20


def test_a_team_sheet_shows_the_averaged_picture(scanned, tmp_path, run):
    assert run("export", scanned[0], "-o", tmp_path / "teams.html")[0] == 0
    assert "photos averaged" in (tmp_path / "teams.html").read_text("utf-8")


def test_a_forest_of_unknown_polarity_earns_no_pod_until_it_is_scanned_with_one(tmp_path, monkeypatch):
    monkeypatch.setattr(thermal_flight, "white_hot_evidence", lambda warmth: 0.0)
    forest = Forest(PEOPLE_M.tolist(), side_m=64, floor_k=0.25)
    write_flight(tmp_path, forest, lanes_over(Lens.pinhole(320, 256, 400), 45, 3, 8, (6, 3)))
    for path in (tmp_path / "images").iterdir():
        cv2.imwrite(str(path), 255 - cv2.imread(str(path)))
    request = ScanRequest([tmp_path / "images"], corrections=Corrections(read_poses(tmp_path / "poses.csv")))
    outcome, result = scan_and_report(request, tmp_path / "search", 1)
    cells = result.grid.cells_at(result.projection.east_north(PLANE.lat_lon(PEOPLE_M)))
    assert "In 24 frames it is unclear" in " ".join(flight_warnings(outcome.flights[0].performance))
    assert result.pod.ravel()[cells].mean() < 0.2

    outcome, result = scan_and_report(replace(request, polarity="black-hot"), tmp_path / "search", 1)
    alerts_m = PLANE.east_north([(c.lat, c.lon) for c in result.candidates if c.alert])
    cells = result.grid.cells_at(result.projection.east_north(PLANE.lat_lon(PEOPLE_M)))
    assert outcome.rescored == 24 and not flight_warnings(outcome.flights[0].performance)
    assert np.linalg.norm(PEOPLE_M[:, None] - alerts_m, axis=2).min(axis=1).max() < 1
    assert result.pod.ravel()[cells].mean() > 0.3


def test_the_floor_is_found_on_a_slope_under_crowns_that_are_sharper():
    stack = stack_over(Forest(side_m=64, slope=0.15, trees_per_ha=200, floor_k=0.3))
    places_m = np.array([(-8.0, 0), (0, 5), (8, -4)])
    terrain = FocalSweep.of(textured(stack), Terrain.flat(4.0)).terrain()
    assert terrain.height_at(places_m) == pytest.approx(0.15 * places_m[:, 0], abs=1)


def test_the_lowest_branches_are_not_taken_for_a_floor_that_cannot_be_seen():
    stack = stack_over(Forest(side_m=64, trees_per_ha=800, floor_k=0.01, sun_k=1), 1, 12)
    sweep = FocalSweep.of(textured(stack), Terrain.flat(12.0))
    assert not sweep.has_floor and sweep.terrain().height_at(np.zeros(2)) < 10


@pytest.mark.parametrize("trees_per_ha", [100, 400])
def test_the_measured_transmittance_errs_low(trees_per_ha):
    forest = Forest(side_m=64, trees_per_ha=trees_per_ha, floor_k=0.4)
    stack, warmer = stack_over(forest), replace(forest)
    vars(warmer).update(_floor=forest._floor + 1, _slices=forest._slices)  # a pixel gains what it sees of it
    gaps = replace(stack, pictures=stack_over(warmer).pictures - stack.pictures)
    true = gaps.integrate(GRID, 0.0).mean.mean()
    assert (
        0.3 * true
        < transmittance(stack.band(*TEXTURE_PX), GRID, np.zeros(GRID.shape), 4.0).mean()
        < true + 0.05
    )


def test_correlation_brings_frames_that_are_a_metre_out_together():
    stack = stack_over(Forest(PEOPLE_M.tolist(), side_m=64, trees_per_ha=100, floor_k=0.3), 2, 6)
    errors_m = np.random.default_rng(0).normal(0, 1, (len(stack.cameras), 3))
    wrong = [
        replace(k, position_m=k.position_m + error) for k, error in zip(stack.cameras, errors_m, strict=True)
    ]
    cameras, done = aligned(stack.with_cameras(wrong), Terrain.flat())
    pixels = stack.pixels(np.zeros((1, 3)))[0] + 0.5
    met_m = [Terrain.flat().ground_from_pixels(k, at[None])[0] for k, at in zip(cameras, pixels, strict=True)]
    assert done.all() and np.std(met_m, axis=0).max() < 0.2


def test_a_hover_is_one_line_of_sight():
    places_m = np.array([(0, 0, 40.0)] * 5 + [(10, 0, 40), (20, 0, 40)])
    assert distinct_weights(places_m, 40).sum() == pytest.approx(3)


def test_a_twig_is_in_a_tree_and_a_walker_whom_one_frame_shows_is_not():
    stack, everywhere = stack_over(Forest(side_m=64)), Terrain.flat(1.0)
    walker_m, twig_m, middle = np.array([3.0, 2, 0]), np.array([-2.0, -1, 20]), 10
    for picture, at in zip(stack.pictures, stack.pixels(twig_m[None])[0], strict=True):
        if np.isfinite(at).all():
            draw_warm_person(warmth := np.zeros_like(picture), *at + 0.5, 7, np.random.default_rng(0))
            picture += 8 * warmth
    draw_warm_person(
        warmth := 0 * warmth, *stack.pixels(walker_m[None])[0, middle] + 0.5, 7, np.random.default_rng(0)
    )
    stack.pictures[middle] += 8 * warmth
    search = IntegralSearch(
        stack, GRID, Terrain.flat(), Floor(everywhere, everywhere, Terrain.flat()), 1.7, 8.0
    )
    assert search.in_tree(twig_m * (45 / 25, 45 / 25, 0), np.array([middle]), TWIG_FRAMES)
    assert not search.in_tree(walker_m, np.array([middle]), TWIG_FRAMES)

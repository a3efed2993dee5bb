"""ADIAT's detectors beside ours, on the same photos: planted figures found, detections to look through, and time.

ADIAT runs at its main window's defaults. Its other detectors need a colour, a thermal camera, or a network's weights.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock

import cv2
import numpy as np

from benchmarks.planted import FLIGHTS, HIT_M, distances
from benchmarks.planting import SPRITE_M, choose_figures, plant
from skysift import Search
from skysift.api.detect import detect_peaks
from skysift.detect.selection import BOTH, Sensors
from skysift.detect.target import PERSON
from skysift.search.options import Options

MOST_CANDIDATES = 200


class Detection(NamedTuple):
    score: float
    place: np.ndarray  # east and north, by the solved pose
    figures: set  # those that it touches


def make_importable(checkout):
    sys.path.insert(0, str(checkout / "app"))
    sys.modules["core.services.LoggerService"] = Mock()  # it knows only Windows and macOS


def adiat_streaming(checkout, percentile):
    """Return a function from a stream's next frame and its time to the middles of the colour anomalies in it.

    `percentile` is its "aggressiveness". The other settings are its window's defaults.
    """
    make_importable(checkout)
    from algorithms.streaming.ColorAnomalyAndMotionDetection import services

    detector = services.ColorAnomalyAndMotionDetectionOrchestrator()
    config = replace(
        detector.config,
        enable_motion=False,
        enable_color_quantization=True,
        color_rarity_percentile=percentile,
        temporal_window_frames=5,
        temporal_threshold_frames=3,
        enable_aspect_ratio_filter=False,
        max_detections_to_render=100,
    )
    detector.update_config(config)
    return lambda frame, time_s: [each.centroid for each in detector.process_frame(frame, time_s)[1]]


def adiat_detectors(checkout):
    """Return functions from a photo to its areas of interest, each as a score and its (n, 2) pixels."""
    make_importable(checkout)
    from algorithms.images.MRMap.services.MRMapService import MRMapService
    from algorithms.images.RXAnomaly.services.RXAnomalyService import RXAnomalyService

    def detector(kind, options, sign):
        service = kind((0, 255, 0), 10, 0, 15, True, {"segments": 1, **options})

        def detect(photo):
            with tempfile.TemporaryDirectory() as output:
                result = service.process_image(cv2.imread(str(photo)), str(photo), str(photo.parent), output)
            assert not result.error_message, result.error_message
            # Its `confidence` is stretched over each photo; the raw score can be ranked over a flight.
            return [(sign * a["raw_score"], a["detected_pixels"]) for a in result.areas_of_interest or ()]

        return detect

    return {
        "ADIAT MRMap": detector(MRMapService, {"threshold": 100, "window": 5}, sign=-1),
        "ADIAT RX": detector(RXAnomalyService, {"sensitivity": 5}, sign=1),
    }


def own_detector(flight):
    """Return the same for `skysift detect`, which is told the flight's scale."""
    sensors, heights_m = (
        Sensors(BOTH, PERSON),
        [p["height_above_median_ground_m"] for p in flight.solved["poses"]],
    )
    gsd_cm = 100 * np.median(heights_m) / flight.solved["camera"]["f"]

    def detect(photo):
        (peaks,) = detect_peaks([photo], sensors, gsd_cm, workers=1)
        return list(zip(peaks.scores, peaks.at_px[:, None], strict=True))

    return detect


def ground_of(flight, pose, pixels):
    lens = flight.solved["camera"]
    matrix = np.array([[lens["f"], 0, lens["cx"]], [0, lens["f"], lens["cy"]], [0, 0, 1]])
    ideal = cv2.undistortPoints(np.float64(pixels)[:, None], matrix, np.array([lens["k1"], lens["k2"], 0, 0]))
    rays = np.column_stack([ideal.reshape(-1, 2), np.ones(len(pixels))]) @ pose["R_cam_from_enu"]
    return pose["enu_m"][:2] + rays[:, :2] / rays[:, 2:] * (
        flight.solved["median_ground_z_m"] - pose["enu_m"][2]
    )


def detections(flight, figures, photos, detect):
    """Return a flight's detections, best first, and the CPU seconds for a photo."""
    found, seconds = [], []
    for pose in flight.solved["poses"]:
        started = time.process_time()
        areas = detect(photos / pose["image"])
        seconds.append(time.process_time() - started)
        drawn = np.flatnonzero([pose["image"] in figure.images for figure in figures])
        places = np.array([figures[index].east_north for index in drawn]).reshape(-1, 1, 2)
        for score, pixels in areas:
            ground = ground_of(flight, pose, pixels[:: len(pixels) // 2000 + 1])
            touched = np.linalg.norm(places - ground, axis=2).min(axis=1) < SPRITE_M / 2
            found.append(Detection(score, ground.mean(axis=0), set(drawn[touched])))
    return sorted(found, key=lambda each: -each.score), np.median(seconds)


def without_repeats(found):
    """Join each detection to a better one at its place. ADIAT cannot, but a scan does, and repeats use up a count."""
    kept, places = [], np.empty((0, 2))
    for each in found:
        near = np.flatnonzero(np.linalg.norm(places - each.place, axis=1) < HIT_M)
        if len(near):
            kept[near[0]].figures.update(each.figures)
        else:
            kept.append(each._replace(figures=set(each.figures)))
            places = np.vstack([places, each.place])
    return kept


def scanned(flight, figures, photos, folder):
    """Return a default scan's candidates, best first, how many of them alert, and the CPU seconds for a photo."""
    started = time.process_time()
    flight.scan(folder, photos)
    seconds = (time.process_time() - started) / len(flight.solved["poses"])
    with Search.open(folder) as search:
        search.update(Options(top=MOST_CANDIDATES))
        candidates = search.assess().candidates
    near = distances(flight, figures, candidates).T < HIT_M
    found = [Detection(0, None, set(np.flatnonzero(row))) for row in near]
    return found, sum(candidate.alert for candidate in candidates), seconds


def compare(flight, figures, photos, rivals):
    def among(found):
        return f"{len(set().union(*(each.figures for each in found)))} in {len(found)}"

    with tempfile.TemporaryDirectory() as scratch:
        candidates, alerts, scan_s = scanned(flight, figures, photos, Path(scratch))
    peaks, peaks_s = detections(flight, figures, photos, own_detector(flight))
    counts = alerts, 2 * len(figures)
    print(f"{flight.name}: of {len(figures)} figures, so many found in so many detections")
    print(f"  skysift scan, {1e3 * scan_s:.0f} ms a photo:", "; ".join(among(candidates[:n]) for n in counts))
    for name, detect in rivals.items():
        found, seconds = detections(flight, figures, photos, detect)
        places = without_repeats(found)
        print(f"  {name}, {1e3 * seconds:.0f} ms a photo: {among(found)}")
        print(
            f"    as many peaks of skysift detect, {1e3 * peaks_s:.0f} ms a photo: {among(peaks[: len(found)])}"
        )
        print("    its best:", "; ".join(among(found[:n]) for n in counts))
        print("    with its repeats joined:", "; ".join(among(places[:n]) for n in (*counts, None)))
        print(f"    as many candidates of the scan: {among(candidates[: len(places)])}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adiat", type=Path, help="a checkout of ADIAT, with its requirements importable")
    parser.add_argument("--flights", nargs="+", default=list(FLIGHTS), choices=list(FLIGHTS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    rivals = adiat_detectors(options.adiat) if options.adiat else {}
    for flight, count, spacing_m in map(FLIGHTS.get, options.flights):
        with tempfile.TemporaryDirectory() as photos:
            figures = choose_figures(flight, count, options.seed, spacing_m=spacing_m)
            plant(flight, figures, Path(photos))
            compare(flight, figures, Path(photos), rivals)


if __name__ == "__main__":
    main()

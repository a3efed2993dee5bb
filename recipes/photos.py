"""The real photos from the air that the verifier and the network for any view learn from."""

import argparse
import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from recipes.person import gather
from skysift.detect.image_quality import restore_levels
from skysift.detect.training.dataset import TrainingSample, load, read_examples

MARK_PX = 45  # about a mark, nothing counts as background


def add_arguments(parser: argparse.ArgumentParser, coco: bool = True) -> None:
    parser.add_argument("data", type=Path, help="the folder that holds people/ and flights/")
    parser.add_argument("more_heridal", type=Path, help="the photos that heridal_extra_boxes.csv names")
    parser.add_argument("ground", type=Path, help="the photos that ground_photos.csv names")
    if coco:
        parser.add_argument(
            "coco", type=Path, help="COCO's labels, and the photos that coco_photos.csv names"
        )
    parser.add_argument("-o", "--output", type=Path, required=True)


def ground_marks() -> dict[str, list[tuple[str, int, int]]]:
    """Return each background photo's people and bags, as a kind, an x and a y. They are model-labelled."""
    marks = {}
    with Path(__file__).with_name("ground_photos.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            own = marks.setdefault(row["photo"], [])
            if row["kind"]:
                own.append((row["kind"], int(row["x"]), int(row["y"])))
    return marks


def aerial_samples(options: argparse.Namespace, part: str = "train") -> list[TrainingSample]:
    """Return the `person` network's photos, "train" or "held-out", and with the former the background photos."""
    with TemporaryDirectory() as scratch:
        gather(options.data, options.more_heridal, Path(scratch))
        samples = [load(each, 1) for each in read_examples([Path(scratch, part)], ["person", "human"])[0]]
    for name, marks in ground_marks().items() if part == "train" else ():
        at = np.reshape([mark[1:] for mark in marks], (-1, 2))
        picture = restore_levels(cv2.imread(str(options.ground / name)))
        samples.append(
            TrainingSample(picture, name, np.zeros((0, 4)), np.hstack([at - MARK_PX, at + MARK_PX]))
        )
    return samples

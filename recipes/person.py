"""Train the built-in `person` detector. docs/training.md gives the command and the data's sources."""

import argparse
import csv
import json
import shutil
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

HELD_OUT = {"train_MED_1030", "train_ZRI_2082"}
ENLARGEMENTS = {"sheffield": (6.5, 2, 3.5, 2), "brighton": (1,)}  # the first of each is about true to scale
OPTIONS = "--class person --class human --gsd 2 --resolution 4 --people --steps 22000"


def gather(data: Path, more_heridal: Path, folder: Path) -> None:
    """Lay out the training images in `folder`/train and the validation photos in `folder`/held-out."""

    def place(photo: Path) -> Path:
        part = folder / ("held-out" if photo.stem in HELD_OUT else "train")
        part.mkdir(parents=True, exist_ok=True)
        return part / photo.name

    heridal = data / "people" / "heridal" / "train"
    for path in [*heridal.glob("images/*"), *heridal.glob("labels/*")]:
        shutil.copyfile(path, place(path))

    with Path(__file__).with_name("heridal_extra_boxes.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for name in sorted({row["photo"] for row in rows}):
        photo = more_heridal / f"{name}.jpg"
        write_labels(shutil.copyfile(photo, place(photo)), [row for row in rows if row["photo"] == name])

    for name, photos in backgrounds(data).items():
        for index, (photo, factor) in enumerate(zip(photos, cycle(ENLARGEMENTS[name]))):
            enlarged = place(Path(f"{name}_{index}.bmp"))
            with Image.open(photo) as image:
                size = (round(factor * image.width), round(factor * image.height))
                image.resize(size, Image.Resampling.BICUBIC).save(enlarged)
            write_labels(enlarged, [])


def backgrounds(data: Path) -> dict[str, list[Path]]:
    """Return the photos of each flight, all without people, that serve as background."""
    sheffield, brighton = (data / "flights" / name for name in ("sheffield", "brighton"))
    with (brighton / "sightings.csv").open(newline="") as file:
        peopled = {row["image"] for row in csv.DictReader(file) if row["target"].startswith("people")}
    empty = [photo for photo in sorted((brighton / "images").iterdir()) if photo.name not in peopled]
    return {"sheffield": sorted((sheffield / "images").iterdir())[::4], "brighton": empty[::2]}


def write_labels(photo: Path, rows: list[dict[str, str]]) -> None:
    annotations = []
    for row in rows:
        left, top, right, bottom = (int(row[key]) for key in ("left", "top", "right", "bottom"))
        box = [left, top, right - left, bottom - top]
        annotations.append({"image_id": 0, "category_id": 0, "bbox": box, "iscrowd": row["sure"] == "0"})
    images, categories = [{"id": 0, "file_name": photo.name}], [{"id": 0, "name": "person"}]
    coco = {"images": images, "categories": categories, "annotations": annotations}
    photo.with_suffix(".json").write_text(json.dumps(coco))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `skysift train`.")
    parser.add_argument("data", type=Path, help="the folder that holds people/ and flights/")
    parser.add_argument("more_heridal", type=Path, help="the photos that heridal_extra_boxes.csv names")
    paths, options = parser.parse_known_args()
    with TemporaryDirectory() as scratch:
        gather(paths.data, paths.more_heridal, Path(scratch))
        folders = [Path(scratch, "train"), "--held-out", Path(scratch, "held-out")]
        sys.exit(
            subprocess.call([sys.executable, "-m", "skysift", "train", *folders, *OPTIONS.split(), *options])
        )


if __name__ == "__main__":
    main()

"""`skysift train`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from skysift.cli import options as o
from skysift.cli.show import progress_bars, show_json, warn
from skysift.detect.training import USUAL_STEPS


class Method(StrEnum):
    NETWORK = "network"
    HOG = "hog"


def train(
    folders: Annotated[list[Path], Argument(help="Folders of images with VOC, YOLO or COCO labels.")],
    output: Annotated[Path, Option("--output", "-o", help="The detector file to write, NAME.onnx.")],
    classes: Annotated[
        list[str] | None, Option("--class", help="The class to find; repeat it to join classes into one.")
    ] = None,
    size: Annotated[
        float | None, Option(metavar="M", help="The target's length. Give this or --gsd.")
    ] = None,
    gsd: Annotated[
        float | None, Option(metavar="CM", help="The ground size of a pixel in the images.")
    ] = None,
    method: Annotated[Method, Option(help="A small network, or HOG with a linear SVM.")] = Method.NETWORK,
    thermal: Annotated[bool, Option("--thermal", help="The images are thermal, white-hot and grey.")] = False,
    held_out: Annotated[
        list[Path] | None,
        Option(metavar="FOLDER", help="Other scenes, for the threshold and figures. By default, a fifth."),
    ] = None,
    steps: Annotated[int, Option(help="Batches of 16 crops that the network trains on.")] = USUAL_STEPS,
    resolution: Annotated[
        float | None, Option(metavar="CM", help="The detector's pixel. By default, targets get 12 to 32.")
    ] = None,
    people: Annotated[bool, Option("--people", help="The target is a person: add drawn people.")] = False,
    backbone: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Start from timm's mobilenetv2_100 weights, not from a built-in network."
        ),
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Make a detector from your own labelled images. Repeat the command to resume an interrupted run."""
    from skysift.detect.training.run import Recipe, train_detector

    recipe = Recipe(
        classes=classes or (),
        gsd_m=None if gsd is None else gsd / 100,
        target_size_m=size,
        resolution_m=None if resolution is None else resolution / 100,
        method=method.value,
        thermal=thermal,
        people=people,
        steps=steps,
        backbone=backbone,
    )
    with progress_bars() as progress:
        outcome = train_detector(folders, output, recipe, held_out=held_out or (), progress=progress)
    if not outcome.separate_scenes:
        warn("The held-out images share a scene with the others, so expect worse figures on new ground.")
    if outcome.recall.value < 0.5:
        warn(
            "This detector misses most of the held-out targets. Give it more labelled images, or more --steps."
        )
    card = outcome.card
    if as_json:
        figures = {
            "training_images": outcome.training_images,
            "held_out_images": outcome.held_out_images,
            "separate_scenes": outcome.separate_scenes,
            "precision": outcome.precision.value,
            "precision_interval": outcome.precision.interval,
            "recall": outcome.recall.value,
            "recall_interval": outcome.recall.interval,
            "average_precision": outcome.average_precision,
        }
        show_json({"detector": str(output)} | card.model_dump() | figures)
        return
    scale = f"{card.target_size_m:.3g} m long, at {100 * card.resolution_m:.3g} cm a pixel"
    echo(f"Wrote {output}: it looks for '{card.target}', {scale}.")
    echo(f"Trained on {outcome.training_images} images; {outcome.held_out_images} were held out.")
    echo(f"On those, at the threshold {card.threshold:.2f} that they set:")
    echo(f"  precision {outcome.precision}\n  recall    {outcome.recall}")
    echo(f"  average precision, at any threshold: {outcome.average_precision:.2f}")

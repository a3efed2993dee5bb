"""The commands that run, train and calibrate a detector."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from skysift import options as o
from skysift.cli.options import AsJson, Folder, takes
from skysift.cli.output import progress_bars, show_json, show_skipped, warn
from skysift.detect.training import USUAL_STEPS

SHOWN = 5  # peaks of each image, without --json

Images = Annotated[list[Path], Argument(metavar="IMAGE...", help="Images, or folders of them.")]


@takes(o.DETECTOR, o.GSD, o.TARGET, o.MODE, o.POLARITY, o.WORKERS)
def detect(
    images: Images,
    *,
    as_json: AsJson = False,
    **values: Any,
) -> None:
    """List a detector's peaks in any images, best first."""
    from skysift.api.detect import DetectOptions, detect_files
    from skysift.ingest.files import list_card

    workers, gsd = values.pop("workers"), values["gsd_cm"]
    with progress_bars() as progress:
        found = detect_files(images, DetectOptions.from_fields(values), workers, progress)
    show_skipped({str(path): reason for path, reason in list_card(images).unusable.items()})
    if gsd and (tagged := [peaks for peaks in found if abs(100 * peaks.resolution_m / gsd - 1) > 0.1]):
        warn(
            f"--gsd was not used for {len(tagged)} of the images, whose tags give their scale: "
            f"{100 * tagged[0].resolution_m:.2g} cm for {tagged[0].path}."
        )
    if as_json:
        show_json(
            [
                {"image": str(peaks.path), "x": round(x, 2), "y": round(y, 2), "score": round(score, 5)}
                | {"detection": None if peaks.threshold is None else score > peaks.threshold}
                for peaks in found
                for (x, y), score in zip(peaks.at_px.tolist(), peaks.scores.tolist(), strict=True)
            ]
        )
        return
    for peaks in found:
        count = 0 if peaks.threshold is None else int((peaks.scores > peaks.threshold).sum())
        above = "" if peaks.threshold is None else f", {count} above the threshold of {peaks.threshold:.2f}"
        scale = "any scale" if peaks.any_scale else f"{100 * peaks.resolution_m:.3g} cm a pixel"
        listed = f"{len(peaks.scores)} peak{'s' * (len(peaks.scores) != 1)}"
        echo(f"{peaks.path}: {peaks.detector} at {scale}, {listed}{above}")
        for (x, y), score in zip(peaks.at_px[: max(count, SHOWN)], peaks.scores, strict=False):
            echo(f"  x {x:7.1f}  y {y:7.1f}  score {score:6.2f}")


@takes(o.DETECTOR, o.TARGET, o.POLARITY, o.HEIGHTS, o.PHOTO_HEIGHT, o.GSD, o.FALSE_ALARM)
def modes(
    images: Annotated[
        list[Path], Argument(metavar="IMAGE...", help="Photos of empty ground, from one camera.")
    ],
    output: Annotated[
        Path, Option("-o", "--output", help="The rates; their figure goes beside them.")
    ] = Path("rates.json"),
    *,
    photos: Annotated[int, Option(min=1, metavar="N", help="Use at most this many.")] = 24,
    as_json: AsJson = False,
    **values: Any,
) -> None:
    """Measure the fast and the thorough mode: cost, misses and false alarms against height."""
    from skysift.api.calibrate import figure_path, measure_modes, save_rates
    from skysift.api.detect import DetectOptions
    from skysift.detect.modes import own_misses

    figure = figure_path(output)
    options = DetectOptions.from_fields(
        {name: values.pop(name) for name in ("detector", "target", "polarity", "gsd_cm")}
    )
    with progress_bars() as progress:
        rates = measure_modes(
            images, options.sensors(), **values, gsd_cm=options.gsd_cm, max_photos=photos, progress=progress
        )
    save_rates(rates, output)
    if as_json:
        show_json(rates.model_dump())
        return
    for mode in rates.modes:
        echo(f"{mode.name}: {1e3 * mode.seconds:.0f} ms a frame, threshold {mode.threshold:.2f}")
        echo("  height    " + "".join(f"{height_m:6g} m" for height_m in mode.heights_m))
        for name, row in (("miss", own_misses(mode)), ("false", mode.false_alarm)):
            echo(f"  {name:10}" + "".join(f"{value:8.1%}" for value in row))
    echo(f"Misses are of figures that were added to the photos. Saved {output} and {figure}.")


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
    as_json: AsJson = False,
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


def calibrate(
    search: Folder,
    targets: Annotated[
        Path | None,
        Option(help="A table of every target laid out: name, lat, lon.  [default: the search's verdicts]"),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="FILE.json",
            help="The file to write.  [default: SEARCH/calibration.json]",
        ),
    ] = None,
    flight: Annotated[
        list[int] | None, Option(metavar="N", help="A flight over the targets; repeat it.  [default: all]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure the detector on known targets, for later scans with --calibration."""
    from skysift.api.calibrate import calibrate_and_plot

    output = output or search / "calibration.json"
    with progress_bars() as progress:
        result, plots = calibrate_and_plot(search, output, targets, flight or (), progress)
    fit = result.calibration
    for row in result.targets:
        if not row.looks:
            warn(f"Left out {row.name}: no matched frame shows it, or another target has its place.")
        elif not row.alert:
            warn(f"Missed {row.name}, in {row.looks} looks. If its position is wrong, correct it.")
    if fit.selected:
        warn(
            "Some targets are known only because the detector listed them, so this calibration can lower a POD "
            "but never raise it. To raise it, list every target that was laid out with --targets."
        )
    if as_json:
        rows = [asdict(row) for row in result.targets]
        show_json({"file": str(output), "plots": str(plots), **fit.model_dump(mode="json"), "rows": rows})
        return
    echo(
        f"Targets: {fit.targets}, in {fit.looks} looks, mostly from {fit.height_m[0]:.0f} to {fit.height_m[1]:.0f} m. "
        f"Alerts: {fit.alerted}. POD will be stated as at most {fit.most_pod:.0%}."
    )
    echo(f"Calibration: {output.absolute()}\nPlots: {plots.absolute()}")

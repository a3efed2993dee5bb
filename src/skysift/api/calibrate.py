"""The calls that measure a detector: its calibration, and the rates of its sensing modes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from skysift import options as o
from skysift.api.detect import LOWEST_M, Photo, open_photos
from skysift.api.workers import worker_pool
from skysift.detect.modes import ModeTrial, mode_rates, own_misses, try_photo
from skysift.detect.selection import Sensors
from skysift.detect.sensor import MODES
from skysift.errors import InputError
from skysift.export.charts import draw_calibration, save_chart
from skysift.files import replacing
from skysift.parallel import Progress
from skysift.pomdp.problem import Rates
from skysift.search import Search
from skysift.search.calibrating import Calibrated, calibrate


@o.naming_arguments([o.OUTPUT, o.FLIGHTS])
def calibrate_and_plot(
    folder: o.PathLike,
    output: o.PathLike,
    table: o.PathLike | None = None,
    flights: Sequence[int] = (),
    progress: Progress | None = None,
) -> tuple[Calibrated, Path]:
    """Measure the detector on the targets in `table`, or else on the search's verdicts, and write it to `output`.

    Return the result, and the path of its plots, which are beside it. With no `flights`, all are used.
    """
    folder, path = o.FOLDER(folder), o.OUTPUT(output)
    if path.suffix.lower() != ".json" or path.is_dir():
        raise InputError(f"{path}: a calibration is written to a file that ends in .json.", field="output")
    with Search.open(folder) as search, worker_pool(None, progress) as executor:
        result = calibrate(search, o.KNOWN_TARGETS.optional(table), o.FLIGHTS(flights), executor)
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_calibration(result, plots := path.with_suffix(".png"))
    result.calibration.write(path)
    return result, plots


HEIGHT_FACTORS = (0.5, 0.75, 1, 1.5, 2, 2.5, 3)  # of the height flown
MAX_HEIGHTS = 30
COLOURS = ("#d55e00", "#0072b2")


def measure_modes(
    inputs: Sequence[Path],
    sensors: Sensors,
    heights_m: Sequence[float] | None = None,
    *,
    height_m: float | None = None,
    gsd_cm: float | None = None,
    false_alarm: float | None = None,
    max_photos: int = 24,
    progress: Progress | None = None,
) -> Rates:
    """Return each sensing mode's time, miss rate and false alarm rate at each of `heights_m` AGL.

    The photos are of empty ground, from one camera. `height_m` is theirs, in place of the tags'.
    """
    heights_m, false_alarm = o.HEIGHTS.optional(heights_m), o.FALSE_ALARM.optional(false_alarm)
    for each in (*(heights_m or ()), *([] if height_m is None else [height_m])):
        if not LOWEST_M < each <= o.MAX_HEIGHT_M:
            raise InputError(
                f"Heights must lie above {LOWEST_M:g} and up to {o.MAX_HEIGHT_M:g} m, not {each:g}."
            )
    if len(heights_m or ()) > MAX_HEIGHTS:
        raise InputError(f"--heights takes at most {MAX_HEIGHTS} heights.")
    photos = open_photos(inputs, sensors)
    photos = [photos[round(at)] for at in np.linspace(0, len(photos) - 1, min(max_photos, len(photos)))]
    placed = [_placed(photo, height_m, gsd_cm) for photo in photos]
    flown_m = float(np.median([height for _, height in placed]))
    heights = sorted(set(heights_m or [max(round(flown_m * factor), 1) for factor in HEIGHT_FACTORS]))
    sensor = photos[0].read(sensors)[0]
    modes = [sensor.in_mode(mode) for mode in MODES]

    def trials(index: int) -> list[ModeTrial]:
        own, picture = photos[index].read(sensors)
        if type(own) is not type(sensor):
            raise InputError(
                f"{photos[0].path} and {photos[index].path} are not both colour or both thermal."
            )
        return [
            try_photo(own.in_mode(mode), picture, *placed[index], heights, np.random.default_rng(index))
            for mode in MODES
        ]

    with worker_pool(1, progress) as executor:  # a second thread would disturb the timing
        results = list(executor.map("Trying both modes", trials, range(len(photos))))
    rates = [mode_rates(mode, [r[i] for r in results], heights, false_alarm) for i, mode in enumerate(modes)]
    return Rates(detector=sensor.name, modes=rates)


def _placed(photo: Photo, height_m: float | None, gsd_cm: float | None) -> tuple[float, float]:
    """Return a photo's ground resolution and its height."""
    height_m = height_m or photo.tags.height_m
    if height_m is None or height_m <= LOWEST_M:
        raise InputError(f"{photo.path}: its tags give no height above the ground; give --height.")
    resolution_m = replace(photo, tags=replace(photo.tags, height_m=height_m)).tagged_gsd_m
    if resolution_m is None and gsd_cm is None:
        raise InputError(f"{photo.path}: its tags do not give its scale; give --gsd.")
    return resolution_m or (gsd_cm or 0) / 100, height_m


def figure_path(output: Path) -> Path:
    """Check where the rates are to go, before the work, and return where their figure goes."""
    if output.suffix.lower() != ".json" or output.is_dir():
        raise InputError(f"{output}: the rates are saved as a .json file.")
    if not output.parent.is_dir():
        raise InputError(f"{output.parent}: no such folder.")
    return output.with_suffix(".png")


def save_rates(rates: Rates, output: Path) -> None:
    """Write the rates as JSON, and their figure beside them."""
    save_chart(draw_rates(rates), figure_path(output))
    with replacing(output) as scratch:
        scratch.write_text(rates.model_dump_json(indent=1) + "\n", "utf-8")


def draw_rates(rates: Rates) -> Figure:
    """Figure 5 of Lu et al.: each mode's measured rates, with a quadratic through them."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = (("False alarms", lambda mode: mode.false_alarm), ("Misses of injected targets", own_misses))
    for axes, (title, rates_of) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        for mode, colour in zip(rates.modes, COLOURS, strict=False):
            values = rates_of(mode)
            axes.plot(
                mode.heights_m,
                values,
                "o",
                color=colour,
                label=f"{mode.name}, {1e3 * mode.seconds:.0f} ms a frame",
            )
            if len(values) > 2:
                heights_m, fitted = np.polynomial.Polynomial.fit(mode.heights_m, values, 2).linspace()
                axes.plot(heights_m, fitted.clip(0, 1), color=colour, linewidth=1)
        axes.set(title=title, xlabel="Height (m)", ylim=(-0.02, 1.02))
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("Rate in one quadrant")
    figure.axes[0].legend()
    figure.suptitle(f"Error rates of {Path(rates.detector).name} in two sensing modes", parse_math=False)
    return figure

"""From the name that a user types to a sensor for each frame, and the default ensemble of two detectors."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.detect.anomaly import AnomalyDetector
from skysift.detect.colour import ColourDetector, parse_colour
from skysift.detect.detector import Adaptable, Detector, Reducible, Trained, side_by_side, softplus
from skysift.detect.sensor import MODES, Painter, Sensor, rescale
from skysift.detect.target import FAWN, PERSON, Target
from skysift.detect.thermal import ImageKind
from skysift.detect.thermal_flight import (
    BLACK_HOT,
    EITHER,
    POLARITIES,
    FlightProfile,
    Origin,
    Preview,
    kind_of,
    polarity_of,
)
from skysift.detect.thermal_sensor import CLOTHED, FURRED, ThermalSensor
from skysift.detect.verifier import Verifier
from skysift.detect.warm_spots import WARM_SPOT, WarmSpotDetector
from skysift.errors import InputError, PhotoError
from skysift.ingest.radiometry import ThermalImage
from skysift.synth.figures import draw_figure, draw_object, paste_person
from skysift.synth.thermal_figures import draw_warm_animal, draw_warm_person

# The network counts from this far below its threshold, so that a person who passes it alerts.
HEAD_START = 0.5

BOTH = "person+anomaly"
NAMED = ("anomaly", WARM_SPOT, BOTH, "person", "person-thermal")
COLOURED = ("color", "colour")
FAWN_BGR = (62, 96, 128)
REAL_PEOPLE = 0.5  # the fraction of injected people that are cut out of photos
IN_LONG_GRASS = 0.7  # the fraction of fawns that a colour camera is taken not to see at all


@dataclass(frozen=True)
class EnsembleDetector:
    """The trained network and the anomaly detector as one: people in drab clothes, and clues of any shape.

    Its score is the anomaly's plus the `softplus` of the network's.
    """

    person: Detector
    threshold: float  # the network's own
    anomaly: AnomalyDetector

    @property
    def resolution_m(self) -> float:
        return self.person.resolution_m

    def adapted(self, gsd_m: float) -> "EnsembleDetector":
        assert isinstance(self.person, Adaptable)
        return replace(self, person=self.person.adapted(gsd_m))

    def reduced(self) -> "EnsembleDetector":
        assert isinstance(self.person, Reducible)
        return replace(self, person=self.person.reduced(), anomaly=self.anomaly.reduced())

    def score(self, picture: NDArray) -> NDArray:
        scale = self.person.resolution_m / self.anomaly.resolution_m
        logit, odd = side_by_side(
            [lambda: self.person.score(picture), lambda: self.anomaly.score(rescale(picture, scale))]
        )
        # The network only ever adds: that a jacket is no person must not count against it.
        return cv2.resize(odd, logit.shape[::-1]) + softplus(logit + (HEAD_START - self.threshold))


Size = tuple[int, int]


def default_detector(target: Target) -> str:
    """Return the name of the detector for a target when the user names none."""
    return {PERSON: BOTH, FAWN: WARM_SPOT}.get(target, "anomaly")


@dataclass(frozen=True)
class SensorPair:
    """A detector, and a sensor for each kind of frame that it reads."""

    colour: Sensor | None
    thermal: ThermalSensor | None


def own_file(name: str) -> bytes | None:
    """Return the contents of a user's detector file; None for a built-in detector, or if there is no such file."""
    if name in NAMED or name.partition(":")[0] in COLOURED or not Path(name).is_file():
        return None
    try:
        return Path(name).read_bytes()
    except OSError as error:
        raise InputError(f"{name}: cannot read this detector: {error.strerror}.") from error


def choose(name: str, target: Target, file: bytes | None = None) -> SensorPair:
    """Load a detector by its built-in name, or by the path of a file whose contents `file` may give.

    Raise `InputError` for an unknown name or a file that is no detector.
    """
    paint = {PERSON: _paint_person, FAWN: _draw_fawn}.get(target, draw_object)

    def choice(
        detector: Detector, colour: Painter | None, thermal: bool, verifier: Verifier | None = None
    ) -> SensorPair:
        warm, heat = (draw_warm_person, CLOTHED) if target == PERSON else (draw_warm_animal, FURRED)
        return SensorPair(
            Sensor(name, detector, target.size_m, colour, verifier=verifier) if colour else None,
            ThermalSensor(name, detector, target.size_m, warm, heat=heat) if thermal else None,
        )

    kind, _, colour = name.partition(":")
    if name == "anomaly":
        return choice(AnomalyDetector(target.size_m), paint, thermal=True)
    if name == WARM_SPOT:
        return choice(WarmSpotDetector(target.size_m), None, thermal=True)
    if kind in COLOURED:
        bgr = parse_colour(colour)
        return choice(ColourDetector(bgr, target.size_m), partial(paint, colour_bgr=bgr), thermal=False)

    from skysift.detect.network import BUILT_IN, NetworkDetector  # ONNX Runtime is slow to import

    if path := BUILT_IN.get("person" if name == BOTH else name):
        own = NetworkDetector(path.read_bytes())
        detector = (
            EnsembleDetector(own, own.threshold, AnomalyDetector(target.size_m)) if name == BOTH else own
        )
        return choice(detector, None if own.thermal else paint, own.thermal, verifier_for(detector, target))
    if file is None and not Path(name).is_file():
        raise InputError(
            f"There is no detector {name}; use anomaly, color:NAME, {', '.join(BUILT_IN)}, {WARM_SPOT} or a file."
        )

    from skysift.detect.detector_files import load_detector_file  # and ONNX far slower

    trained = load_detector_file(Path(name), target_size_m=target.size_m, data=file)
    # A YOLO export does not say what it was trained on.
    return choice(
        trained,
        None if trained.thermal else paint,
        trained.thermal or not isinstance(trained, NetworkDetector),
    )


def verifier_for(detector: Trained | EnsembleDetector, target: Target) -> Verifier | None:
    """Return the verifier behind a built-in network. It knows only people, and what they leave behind."""
    if target != PERSON:
        return None
    if isinstance(detector, EnsembleDetector):
        return Verifier(gate=2.4, ground=1.2, clues=True)  # for usual ground; a scan measures each frame's
    return Verifier.behind(detector.threshold)


def _paint_person(
    picture: NDArray,
    x_px: float,
    y_px: float,
    size_px: float,
    rng: np.random.Generator,
    colour_bgr: tuple[float, float, float] | None = None,
) -> None:
    """Real people have real shapes, and drawn ones all kinds of clothing. Only a drawn one takes a given colour."""
    if colour_bgr is None and rng.random() < REAL_PEOPLE:
        paste_person(picture, x_px, y_px, size_px, rng)
    else:
        draw_figure(picture, x_px, y_px, size_px, rng, colour_bgr)


def _draw_fawn(
    picture: NDArray,
    x_px: float,
    y_px: float,
    size_px: float,
    rng: np.random.Generator,
    colour_bgr: tuple[float, float, float] = FAWN_BGR,
) -> None:
    if rng.random() > IN_LONG_GRASS:
        draw_object(picture, x_px, y_px, size_px, rng, colour_bgr, "pack")


class Sensors:
    """A search's detectors. The default one brings a second, for frames of the other kind.

    One that was `asked` for stands alone, and refuses the frames that it cannot read. `polarity` is
    white-hot or black-hot where the user knows it. `file` holds a user's detector, if not its path.
    """

    def __init__(
        self,
        name: str,
        target: Target,
        mode: str = "thorough",
        *,
        asked: bool = False,
        polarity: str | None = None,
        file: bytes | None = None,
    ) -> None:
        if mode not in MODES:
            raise InputError(f"--mode must be {' or '.join(MODES)}, not {mode!r}.")
        if polarity not in (None, *POLARITIES):
            raise InputError(f"--polarity must be {' or '.join(POLARITIES)}, not {polarity!r}.")
        self._name, self._target, self._mode = name, target, mode
        self.thorough = mode == "thorough"
        self.alone = asked or name != default_detector(target)
        self.file = own_file(name) if file is None else file
        self._chosen = choose(name, target, self.file)
        self.polarity = polarity
        self.profiles: list[FlightProfile] = []  # the newest first

    @cached_property
    def colour(self) -> Sensor | None:
        alone = self.alone or self._chosen.colour
        sensor = (self._chosen if alone else choose("anomaly", self._target)).colour
        return sensor and sensor.in_mode(self._mode)

    @cached_property
    def _thermal(self) -> ThermalSensor | None:
        name = "person-thermal" if self._target == PERSON else WARM_SPOT
        sensor = (self._chosen if self.alone else choose(name, self._target)).thermal
        return sensor and sensor.in_mode(self._mode)

    @property
    def resolution_m(self) -> float:
        """The finest detail that is used of a large photo. A thermal frame is small, and is read whole."""
        sensor = self.colour or self._thermal
        assert sensor is not None
        return sensor.resolution_m

    def preview(self, frames: Iterable[Preview]) -> None:
        """Learn how to read one camera's flight from some of its frames."""
        if previews := list(frames):
            detector = self._thermal.detector if self._thermal and self.polarity is None else None
            self.profiles.insert(0, FlightProfile.of(previews, detector))

    def for_picture(
        self,
        picture: NDArray,
        tagged_thermal: bool | None,
        size: Size | None = None,
        counts: ThermalImage | None = None,
        origin: Origin | None = None,
    ) -> tuple[Sensor, NDArray]:
        """Return the sensor for a frame, and the picture as that sensor wants it.

        `size` is the stored one. A thermal frame's `counts` are used in place of its picture, and at their own size.
        """
        size = size or (picture.shape[1], picture.shape[0])
        alike = (each for each in self.profiles if (each.size, each.tagged_thermal) == (size, tagged_thermal))
        flight = min(alike, key=lambda each: each.distance(origin or Origin()), default=None)
        kind = kind_of(picture, tagged_thermal, size, counts)
        if not self._is_thermal(kind, flight):
            if self.colour is None:
                raise PhotoError(
                    f"a photo from a colour camera, but the detector {self._name} reads thermal frames"
                )
            return self.colour, self.colour.prepare(picture)
        if self._thermal is None:
            if self.colour and tagged_thermal is None and self.file:
                return self.colour, picture  # it may have been trained on just these, without --thermal
            raise PhotoError(f"a thermal frame, but the detector {self._name} reads colour photos")
        if counts:
            return self._thermal.read(
                flight.shading.removed_from(counts) if flight and flight.shading else counts
            )
        if kind.palette:
            return self._thermal.read(kind.palette.warmth(picture))
        grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
        polarity = (
            self.polarity or (flight and flight.polarity) or polarity_of([grey], self._thermal.detector)
        )
        sensor = replace(self._thermal, either_polarity=polarity == EITHER)
        return sensor.read(255 - grey if polarity == BLACK_HOT else grey)

    def _is_thermal(self, kind: ImageKind, flight: FlightProfile | None) -> bool:
        """In doubt, a frame is of the kind that the user's choices are for, or else of its flight's."""
        if kind.palette and flight and flight.colour_only:
            return False
        if kind.sure:
            return kind.thermal
        if self._chosen.colour is None or self.polarity:
            return True
        return (flight or kind).thermal and not (self.alone and self._chosen.thermal is None)

"""The detector on live pictures of unknown scale. Lengths are a target's, as fractions of the picture's width."""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.detect.detector import Trained, find_peaks, side_by_side
from skysift.detect.selection import EnsembleDetector, Sensors
from skysift.detect.sensor import Sensor, rescale
from skysift.detect.target import Target, wanted_px
from skysift.detect.thermal_flight import Preview
from skysift.detect.verifier import PEAK_SPACING, ground_of
from skysift.errors import PhotoError
from skysift.flight.watch.screen import is_grey
from skysift.search.evidence.sightings import CLEAR
from skysift.search.stored.records import sample

THERMAL_WIDTH_PX = 960  # a stream enlarges a sensor's 640 pixels, and pads them
LONGEST = 1 / 7  # a person from 7 m, or through a zoom
MAX_PEAKS = 16  # at one scale
POLARITY_EVERY = 12  # looks
# On smooth ground, clutter scores no lower than on rough, so a smaller deviation than the usual would only raise it.
USUAL_DEVIATION = 0.4
BELOW_THRESHOLD = 3.1  # a network's logits count from here, so that alerts begin just above its threshold
MEMORY = 8  # looks, over which the ground's scores are known


@dataclass(frozen=True, eq=False)
class Peaks:
    """What stands out at one scale, best first. A `strength` is in deviations above the ground's scores."""

    length: float
    at: NDArray  # (n, 2) fractions of the picture
    scores: NDArray
    ground: float
    deviation: float

    def strength(self, scores: NDArray) -> NDArray:
        return (scores - self.ground) / self.deviation

    def verified(self, sensor: Sensor, picture: NDArray, index: int) -> float:
        """Return one peak's strength after the sensor's verifier."""
        assert sensor.verifier
        verifier, own = (
            replace(sensor.verifier, gate=self.ground, ground=self.ground),
            slice(index, index + 1),
        )
        at_px, length_px = self.at[own] * picture.shape[1::-1], self.length * picture.shape[1]
        return float(self.strength(verifier.verify(picture, at_px, self.scores[own], length_px).scores)[0])


class Spotter:
    """Scores a picture at several scales, an octave apart. The finest costs as much as the rest, so they take turns."""

    def __init__(self, sensors: Sensors, target: Target) -> None:
        self._sensors, self._target, self._turn = sensors, target, 0
        self._grounds = defaultdict[tuple[bool, float], deque](partial(deque, maxlen=MEMORY))
        self._previews, self._grey_looks = deque[Preview](maxlen=2), 0
        self.reads_thermal = True
        try:
            sensors.for_picture(
                np.random.default_rng(0).integers(0, 255, (64, 64, 1), np.uint8).repeat(3, 2), True
            )
        except PhotoError:
            self.reads_thermal = False

    def prepare(self, picture: NDArray, thermal: bool, mask: NDArray) -> tuple[Sensor, NDArray]:
        """Return the sensor, and the picture as it wants it. Raise `PhotoError` for a kind that it cannot read."""
        if thermal:
            picture = rescale(picture, min(THERMAL_WIDTH_PX / picture.shape[1], 1.0))
            masked = (
                cv2.resize(mask.view(np.uint8), picture.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0
            )
            if not masked.all():  # bars and text would set the gain and the polarity
                picture[masked] = np.median(picture[::8, ::8][~masked[::8, ::8]], axis=0)
            if is_grey(picture[picture.shape[0] // 4 : -(picture.shape[0] // 4)]):
                picture = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
                self._learn_polarity(picture)
        return self._sensors.for_picture(picture, thermal)

    def _learn_polarity(self, picture: NDArray) -> None:
        """Now and then, from the latest few pictures, since the pilot may change it."""
        if self._grey_looks % POLARITY_EVERY == 0:
            self._previews.append(Preview(picture, True))
            self._sensors.profiles.clear()
            self._sensors.preview(self._previews)
        self._grey_looks += 1

    def peaks(
        self, sensor: Sensor, picture: NDArray, thermal: bool, mask: NDArray, all_scales: bool
    ) -> list[Peaks]:
        """Return those of each scale whose turn it is, off the `mask`."""
        lengths = self._lengths(picture.shape[1], thermal)
        self._turn += 1
        if not (all_scales or len(lengths) < 2):
            lengths = lengths[:-1] if self._turn % 2 else lengths[-1:]
        gsds_m = [sensor.size_m / (length * picture.shape[1]) for length in lengths]
        maps = side_by_side([partial(sensor.score, picture, gsd_m) for gsd_m in gsds_m])
        return [
            self._peaks(sensor, scores, length, thermal, mask)
            for scores, length in zip(maps, lengths, strict=True)
        ]

    def _lengths(self, width_px: int, thermal: bool) -> list[float]:
        fewest_px = wanted_px(self._target, True) if thermal else max(self._target.fewest_px, 10.0)
        shortest = min(fewest_px / width_px, LONGEST)
        return np.geomspace(LONGEST, shortest, 1 + round(np.log2(LONGEST / shortest))).tolist()

    def _peaks(self, sensor: Sensor, scores: NDArray, length: float, thermal: bool, mask: NDArray) -> Peaks:
        length_px = length * scores.shape[1]
        margin = np.ones((2 * round(0.3 * length * mask.shape[1]) + 1,) * 2, np.uint8)
        mask = cv2.dilate(mask.view(np.uint8), margin)
        hidden = cv2.resize(mask, scores.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
        grounds = self._grounds[thermal, length]
        if hidden.any() and not hidden[::2, ::2].all():
            scores = np.where(hidden, np.median(scores[::2, ::2][~hidden[::2, ::2]]), scores)
        grounds.append(ground_of(scores, length_px))
        ground, deviation = np.median(grounds, axis=0).tolist()
        if isinstance(sensor.detector, Trained):
            ground, deviation = sensor.detector.threshold - BELOW_THRESHOLD, USUAL_DEVIATION
        elif isinstance(sensor.detector, EnsembleDetector):
            deviation = max(deviation, USUAL_DEVIATION)
        at, top = find_peaks(scores, PEAK_SPACING * length_px, MAX_PEAKS)
        kept = (top > ground + CLEAR * deviation) & (sample(mask, at) == 0)
        return Peaks(length, at[kept], top[kept], ground, deviation)

"""What a camera's frames show together and no one of them does: that they are thermal, their polarity, its shading.

It is learnt from a sample of each flight before any frame is scored, so all of its frames are read alike.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.detect.detector import Detector, Trained, find_peaks
from skysift.detect.thermal import SURE, ImageKind, recognise, spread_of
from skysift.ingest.radiometry import MAX_SENSOR_PX, ThermalImage
from skysift.ingest.tags import Tags

PREVIEWED = 16  # frames of a flight that are enough to tell
PAUSE_S = 300.0  # between frames, in which a pilot may have landed and changed the camera's settings
POLARITIES = WHITE_HOT, BLACK_HOT = "white-hot", "black-hot"
EITHER = "either"  # the pictures do not tell

RANKS = np.array([1, 40, 800])  # of the brightest and the darkest pixels, which are compared
WEIGHTS = np.array([1.2, 1.2, 3.0])
CONCLUSIVE = 8.0  # evidence of polarity that sunlit streets hardly ever give the wrong way
DECISIVE = 3.4  # mean evidence of a long flight; that of 21 real ones goes up to 3.3 the wrong way
MIN_SHADED = 6  # frames from which the camera's shading can be told from the ground's
BOTH_KINDS = 0.25  # of a flight's frames: so many of the rarer kind show that the pilot switched


class Origin(NamedTuple):
    """A frame's folder or video, and its time, by which its flight is known."""

    source: str = ""
    taken_s: float | None = None


class Preview(NamedTuple):
    picture: NDArray  # BGR, at full size
    tagged_thermal: bool | None
    counts: ThermalImage | None = None
    origin: Origin = Origin()


def to_preview(tags: Sequence[Tags], sources: Sequence[str]) -> list[list[int]]:
    """Return, for each flight of a camera that may be thermal, the indices of the frames to learn it from."""
    cameras = defaultdict(list)
    for index, (each, source) in enumerate(zip(tags, sources, strict=True)):
        if each.thermal or max(each.width, each.height) <= MAX_SENSOR_PX:
            cameras[source, each.width, each.height, each.thermal].append((each.taken_s or 0.0, index))
    flights = []
    for frames in cameras.values():
        times_s, indices = np.transpose(sorted(frames))
        for flight in np.split(indices.astype(int), np.flatnonzero(np.diff(times_s) > PAUSE_S) + 1):
            picks = np.linspace(0, len(flight) - 1, min(PREVIEWED, len(flight))).round().astype(int)
            flights.append(flight[picks].tolist())
    return flights


@dataclass(frozen=True, eq=False)
class Shading:
    """What a camera adds to every frame, in counts: vignetting, and an offset for each column and row."""

    radial: NDArray  # (2,) at a corner, of the radius squared and to the fourth
    columns: NDArray
    rows: NDArray

    @classmethod
    def of(cls, frames: Sequence[NDArray]) -> "Shading":
        """Fit (rows, columns) counts. Each term is kept as far as the frames agree on it.

        No term is local, so a target that stays at one place in the picture, under a hovering drone, is not removed.
        """
        terms = _radial_terms(frames[0].shape)[::8, ::8].reshape(-1, 2)
        basis, triangle = np.linalg.qr(terms - terms.mean(axis=0))
        radial, columns, rows = [], [], []
        for frame in frames:
            coarse = cv2.medianBlur(np.ascontiguousarray(frame[::8, ::8]), 5).ravel()
            radial.append(basis.T @ (coarse - coarse.mean()))  # so the sensor's drift drops out
            columns.append(np.median((frame - cv2.blur(frame, (9, 1)))[::4], axis=0))
            rows.append(np.median((frame - cv2.blur(frame, (1, 9)))[:, ::4], axis=1))
        return cls(np.linalg.solve(triangle, _agreed(radial)), _agreed(columns), _agreed(rows))

    def removed_from(self, image: ThermalImage) -> ThermalImage:
        """Return the frame as if all of it lay at the middle of the lens, where the calibration holds."""
        if image.levels.shape != (len(self.rows), len(self.columns)):
            return image
        added = _radial_terms(image.levels.shape) @ self.radial.astype(np.float32) + self.columns
        return replace(image, levels=(image.levels - added - self.rows[:, None]).astype(np.float32))


@lru_cache(maxsize=2)
def _radial_terms(shape: tuple[int, int]) -> NDArray:
    y, x = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in shape)
    squared = (y[:, None] ** 2 + x**2) / (y[0] ** 2 + x[0] ** 2)
    return np.dstack([squared, squared**2])


def _agreed(estimates: list[NDArray]) -> NDArray:
    """Return the median of each column, shrunk to nothing where it is within two standard errors of that."""
    middle = np.median(estimates, axis=0)
    variance = (1.86 * np.median(np.abs(estimates - middle), axis=0)) ** 2 / len(estimates)
    return middle * np.maximum(1 - 4 * variance / (middle**2 + 1e-12), 0)


@dataclass(frozen=True, eq=False)
class FlightProfile:
    """How to read the frames of one camera on one flight."""

    size: tuple[int, int]
    tagged_thermal: bool | None
    source: str = ""
    span_s: tuple[float, float] = (0.0, 0.0)
    thermal: bool = False  # for the frames that are in doubt
    polarity: str | None = None  # of its grey frames; None if each must tell, as when the pilot switched
    shading: Shading | None = None
    colour_only: bool = (
        False  # then a frame whose colours suggest a palette, as a lake in a meadow may, is a photo
    )

    @classmethod
    def of(cls, previews: Sequence[Preview], detector: Detector | None) -> "FlightProfile":
        """Learn from one or more frames. Without the thermal `detector`, the polarity is not looked for."""
        first = previews[0]
        kinds = [kind_of(each.picture, each.tagged_thermal, None, each.counts) for each in previews]
        times_s = [each.origin.taken_s or 0.0 for each in previews]
        counts = [each.counts.levels for each in previews if each.counts and each.counts.fixed_gain]
        counts = [each for each in counts if each.shape == counts[0].shape]
        greys = [
            cv2.cvtColor(each.picture, cv2.COLOR_BGR2GRAY)
            for each, kind in zip(previews, kinds, strict=True)
            if not (each.counts or kind.palette) and (kind.thermal or not kind.sure)
        ]
        return cls(
            (first.picture.shape[1], first.picture.shape[0]),
            first.tagged_thermal,
            first.origin.source,
            (min(times_s), max(times_s)),
            sum(kind.log_odds for kind in kinds) > 0,
            polarity_of(greys, detector) if greys and detector else None,
            Shading.of(counts) if len(counts) >= MIN_SHADED else None,
            bool(np.mean([kind.sure and not kind.thermal for kind in kinds]) > 1 - BOTH_KINDS),
        )

    def distance(self, origin: Origin) -> tuple[bool, float]:
        """Return a key that is least for a frame's own flight."""
        taken_s = origin.taken_s or 0.0
        return origin.source != self.source, max(self.span_s[0] - taken_s, taken_s - self.span_s[1], 0.0)


def kind_of(
    picture: NDArray, tagged_thermal: bool | None, size: tuple[int, int] | None, counts: ThermalImage | None
) -> ImageKind:
    """As `recognise`. Counts in a file all but settle it, and make its palette of no account."""
    if counts is None or tagged_thermal is False:
        return recognise(picture, tagged_thermal, size)
    return ImageKind(SURE)


# White-hot or black-hot? No tag says. Small things that stand out are far more often warm than cold.


def polarity_of(greys: Sequence[NDArray], detector: Detector) -> str | None:
    """Return the polarity of a flight's (rows, columns) uint8 frames, or `EITHER`; None if it plainly has both.

    In the sun small things are as often cold as warm, and a wrong guess misses most people, so it takes clear evidence.
    """
    evidence = np.clip([white_hot_evidence(grey) for grey in greys], -CONCLUSIVE, CONCLUSIVE)
    if min((evidence == CONCLUSIVE).mean(), (evidence == -CONCLUSIVE).mean()) >= BOTH_KINDS:
        return None
    mean = float(evidence.mean())
    if abs(mean) < 0.75 * CONCLUSIVE and isinstance(detector, Trained):
        mean += float(np.mean([_recognised(grey, detector, detector.threshold) for grey in greys]))
    if abs(mean) < DECISIVE + 1 / len(greys):
        return EITHER
    return WHITE_HOT if mean > 0 else BLACK_HOT


def _recognised(grey: NDArray, detector: Detector, threshold: float) -> float:
    """Return how much surer a trained detector is of what it finds in the frame than in its negative."""
    sureness = []
    for picture in (grey, 255 - grey):
        scores = find_peaks(detector.score(cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)), 2, 50)[1]
        sureness.append(np.log1p(np.maximum(scores - threshold, 0).sum()))
    return 3 * float(sureness[0] - sureness[1])


def white_hot_evidence(warmth: NDArray) -> float:
    """Return the log likelihood ratio of white-hot to black-hot. A picture's negative gives the opposite."""
    total = 0.0
    for picture in (warmth, cv2.pyrDown(warmth)):
        # Against a median, as a mean would draw a dark ring round each bright spot.
        detail = cv2.GaussianBlur(picture.astype(np.float32), (0, 0), 0.8) - cv2.medianBlur(picture, 9)
        alone = detail / (cv2.blur(np.abs(detail), (17, 17)) + 0.5 * spread_of(detail) + 0.05)
        for values in (detail, alone):
            ordered = np.sort(values[::2, ::2], axis=None)
            ranks = np.minimum(RANKS, len(ordered) // 20 + 1)
            total += WEIGHTS @ np.log((np.abs(ordered[-ranks]) + 0.5) / (np.abs(ordered[ranks - 1]) + 0.5))
    return float(total)

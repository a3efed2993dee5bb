"""The second stage: a costly look at a detector's best peaks, which tells people and clues from clutter.

Its calibrated log likelihood ratio moves each peak's score, so whatever fuses scores fuses it too. A small student
network, distilled from it, looks first and settles the plain clutter in a fiftieth of the time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import ndtri

from skysift.belief.parameters import PARAMETERS
from skysift.detect.anomaly import ANOMALY_TARGET_PX, AnomalyDetector
from skysift.detect.detector import find_peaks, side_by_side

if TYPE_CHECKING:
    from skysift.detect.runtime import OnnxModel

WEIGHTS = Path(__file__).with_name("weights") / "verifier.onnx"
STUDENT_WEIGHTS = WEIGHTS.with_name("student.onnx")
INPUT_PX, INPUT_LENGTHS = 98, 1.73  # the side of a crop, in pixels and in body lengths
STUDENT_PX = 64  # the side to which the student reduces a crop
APPEARANCE_SIZE = 48
PEAK_SPACING = 0.45  # in body lengths

MAX_VERIFIED = 24  # peaks of one frame in a scan
MAX_SHEETS, SHEET_LENGTHS = 3, 2.0  # likewise of odd patches that are so many body lengths wide
SHEET_MARGIN = 0.3  # by which such a patch outscores the first stage, or it is one of its peaks
GATE_DEVIATIONS = 3.0  # above the frame's ground; an alert needs over 4
MIN_DEVIATION = 0.15  # of the ground's scores, or the noise of blank ground would be verified
# False peaks grow rarer as this power of their height over the ground, so a log ratio is worth a factor of that height.
TAIL_POWER = 4.0
ALERT_HEIGHT = 1.6  # about what an alert needs; a higher peak rises no faster than one of this height
LOG_SHARE = math.log(0.5)  # of people, and of clues, among what is sought
MAX_LOG_RATIO = 8.0  # either way; the calibration has no data beyond it
MAX_CLUE_LOG_RATIO = 3.0  # enough for an alert, and less than a person earns
# The student's log ratio for plain clutter. At -3, it loses small, compact people.
PLAIN_CLUTTER = -4.0


@dataclass(frozen=True, eq=False)
class Verified:
    """Some peaks after the verifier, with a row for each. One that it passed over keeps its score."""

    scores: NDArray
    person: NDArray  # the log odds that it is a person; NaN if passed over
    appearance: NDArray  # (n, APPEARANCE_SIZE) float16 unit vectors; 0 if passed over, or left to the student

    @classmethod
    def passed_over(cls, scores: NDArray) -> "Verified":
        count = len(scores)
        return cls(
            np.array(scores, np.float32),
            np.full(count, np.nan, np.float32),
            np.zeros((count, APPEARANCE_SIZE), np.float16),
        )


@dataclass(frozen=True, eq=False)
class VerifiedMap:
    """A frame's score map after the verifier, and the peaks that it looked at."""

    scores: NDArray
    verifier: "Verifier"  # with this frame's gate and ground
    at: NDArray  # (n, 2) fractions of the map's width and height
    peaks: Verified

    def outputs_at(self, at: NDArray, length: float) -> tuple[NDArray, NDArray]:
        """Return `person` and `appearance` at (m, 2) fractions. `length` is a body's, as a fraction of the width."""
        found, size = Verified.passed_over(np.zeros(len(at))), self.scores.shape[::-1]
        away, nearest = KDTree(self.at * size).query(at * size)
        near = away < PEAK_SPACING * length * size[0]
        found.person[near] = self.peaks.person[nearest[near]]
        found.appearance[near] = self.peaks.appearance[nearest[near]]
        return found.person, found.appearance


@dataclass(frozen=True)
class Verifier:
    """The built-in verifier, behind a detector of people.

    A peak is worth its time if the detector scored it above `gate`, and clutter sinks towards `ground`, a score that
    means nothing. With `clues`, a jacket or a tarpaulin counts for a peak; without, only a person does.
    """

    gate: float
    ground: float
    clues: bool

    @classmethod
    def behind(cls, threshold: float) -> "Verifier":
        """Return the verifier of people for a network's logits, whose detections are those above `threshold`."""
        return cls(threshold - ALERT_HEIGHT / 2, threshold - ALERT_HEIGHT, clues=False)

    def verify(
        self, picture: NDArray, at_px: NDArray, scores: NDArray, length_px: NDArray | float
    ) -> Verified:
        """Look at those of (n, 2) points of a BGR picture whose scores pass the gate. `length_px` is a body's.

        The student's word stands only on a weak peak that it takes for plain clutter, and so puts back under the gate.
        It can take a clear person in an odd pose for clutter, so it never settles a peak of an alert's height.
        """
        result, waiting = Verified.passed_over(scores), scores > self.gate
        lengths_px = np.broadcast_to(length_px, len(scores))

        def classify(network: Callable[[NDArray], list[NDArray]], rows: NDArray) -> list[NDArray]:
            """Move these peaks by a network's logits, and return its outputs."""

            def one(row: int) -> list[NDArray]:
                return network(crop_at(picture, at_px[row], lengths_px[row]))

            each = side_by_side([partial(one, row) for row in rows])
            outputs = [np.concatenate(output) for output in zip(*each, strict=True)]
            change = rise(scores[rows] - self.ground, _log_ratio(outputs[0], self.clues))
            result.scores[rows] = scores[rows] + change
            result.person[rows] = _log_ratio(outputs[0], clues=False)
            return outputs

        if len(weak := np.flatnonzero(waiting & (scores - self.ground < ALERT_HEIGHT))):
            [logits] = classify(_run_student, weak)
            plain = _log_ratio(logits, clues=True) < PLAIN_CLUTTER
            waiting[weak] = ~plain | (result.scores[weak] > self.gate)
        if len(rows := np.flatnonzero(waiting)):
            _, result.appearance[rows] = classify(_run_verifier, rows)
        return result

    def verify_map(
        self,
        picture: NDArray,
        scores: NDArray,
        length_px: float,
        enlargement: Callable[[NDArray], NDArray] | None = None,
    ) -> VerifiedMap:
        """Look at the best peaks of a map that spans the picture, and raise or lower each in a copy of the map.

        The gate is lower on smooth ground, where less raises an alert, and higher where too many peaks pass it.
        `enlargement` gives a body's length at (n, 2) fractions of the picture, as a multiple of `length_px`.
        """
        length = length_px * scores.shape[1] / picture.shape[1]
        ground, deviation = ground_of(scores, length)
        at, top = find_peaks(scores, PEAK_SPACING * length, MAX_VERIFIED + 1)
        gate = float(max([min(self.gate, ground + GATE_DEVIATIONS * deviation), *top[MAX_VERIFIED:]]))
        at, top = at[top > gate], top[top > gate]
        before, own = top, len(top)
        if self.clues:
            sheets_at, sheets, under = _sheets(picture, scores, length_px, gate)
            at, top, before = np.r_[at, sheets_at], np.r_[top, sheets], np.r_[top, under]
        lengths_px = length_px * (enlargement(at) if enlargement and len(at) else 1.0)
        here = replace(self, gate=gate, ground=ground if self.clues else self.ground)
        peaks = here.verify(picture, at * picture.shape[1::-1], top, lengths_px)
        kept = (np.arange(len(top)) < own) | (peaks.scores > top)  # most wide things are cars and roofs
        at, peaks = at[kept], Verified(peaks.scores[kept], peaks.person[kept], peaks.appearance[kept])
        moved = _with_peaks(scores, at * scores.shape[::-1], before[kept], peaks.scores, ground, length)
        return VerifiedMap(moved, here, at, peaks)


def rise(height: NDArray, log_ratio: NDArray) -> NDArray:
    """Return the change of score that is worth a log likelihood ratio, for peaks at some heights over the ground."""
    height, worth = np.maximum(height, 0), log_ratio.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO) / TAIL_POWER
    return np.where(worth < 0, height * np.expm1(worth), np.minimum(height, ALERT_HEIGHT) * worth)


def _log_ratio(logits: NDArray, clues: bool) -> NDArray:
    """Return the log ratio of (n, 3) logits: a person against all else, or with `clues`, either against clutter."""
    clutter, person, clue = logits.T
    if clues:
        return np.logaddexp(person - clutter, np.minimum(clue - clutter, MAX_CLUE_LOG_RATIO)) + LOG_SHARE
    return person - np.logaddexp(clutter, clue)


@cache
def _model(weights: Path) -> "OnnxModel":
    from skysift.detect.runtime import OnnxModel  # ONNX Runtime is slow to import

    return OnnxModel(weights.read_bytes())


def crop_at(picture: NDArray, at_px: NDArray, length_px: float) -> NDArray:
    """Return the verifier's crop about a point. Beyond the picture, its edge is repeated."""
    side = max(round(INPUT_LENGTHS * length_px), 4)
    left, top = np.round(at_px - side / 2).astype(int)
    near = cv2.getRectSubPix(picture, (side, side), (left + (side - 1) / 2, top + (side - 1) / 2))
    method = cv2.INTER_AREA if side > INPUT_PX else cv2.INTER_CUBIC
    return cv2.resize(near, (INPUT_PX, INPUT_PX), interpolation=method)


def student_crop(crop: NDArray) -> NDArray:
    return cv2.resize(crop, (STUDENT_PX, STUDENT_PX), interpolation=cv2.INTER_AREA)


def _run_student(crop: NDArray) -> list[NDArray]:
    """Return the student's guess at the (1, 3) logits of `_run_verifier`."""
    return _model(STUDENT_WEIGHTS).run(None, {"crop": student_crop(crop)[None]})


def _run_verifier(crop: NDArray) -> list[NDArray]:
    """Return the (1, 3) log likelihoods of clutter, a person and a clue, and the (1, d) appearance."""
    return _model(WEIGHTS).run(["logits", "appearance"], {"crop": crop})


def _sheets(
    picture: NDArray, scores: NDArray, length_px: float, gate: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Return places that may hold a tarpaulin, which is too wide for the first stage to find odd.

    That is (n, 2) fractions of the picture, the scores that they would have, and those that the map has there.
    """
    step = max(int(length_px / 20), 1)  # leaves four pixels each way to average
    sampled, scale = picture[::step, ::step], ANOMALY_TARGET_PX / (SHEET_LENGTHS * length_px)
    size = [max(round(side * scale), 8) for side in picture.shape[1::-1]]
    odd = AnomalyDetector(SHEET_LENGTHS).score(cv2.resize(sampled, size, interpolation=cv2.INTER_AREA))
    at, top = find_peaks(odd, ANOMALY_TARGET_PX / 2, MAX_VERIFIED)
    length = length_px * scores.shape[1] / picture.shape[1]
    columns, rows = np.minimum(at * scores.shape[::-1], np.subtract(scores.shape[::-1], 1)).astype(int).T
    near = cv2.dilate(scores, np.ones((round(length) | 1,) * 2, np.uint8))[rows, columns]
    new = np.flatnonzero((top > np.maximum(gate, near + SHEET_MARGIN)) & (near > scores.min()))[:MAX_SHEETS]
    return at[new], top[new], scores[rows, columns][new]


def ground_of(scores: NDArray, length: float) -> tuple[float, float]:
    """Return the median and the deviation of the best score in a map cell, as a scan will fit them."""
    side = max(round(0.8 * length), 1)
    best = cv2.dilate(scores, np.ones((side, side), np.uint8))[::side, ::side]
    middle, upper = np.quantile(best, [0.5, PARAMETERS.upper_quantile])
    return float(middle), max(float(upper - middle) / ndtri(PARAMETERS.upper_quantile), MIN_DEVIATION)


def _with_peaks(
    scores: NDArray, at_px: NDArray, before: NDArray, after: NDArray, ground: float, length: float
) -> NDArray:
    """Return a map whose peaks have new heights. One that sinks takes its slopes along, but never below the ground."""
    moved, places = scores.copy(), at_px @ (1, 1j)
    for index, (x, y) in enumerate(at_px.astype(int)):
        reach = round(length) + 1
        part = np.s_[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1]
        window = moved[part]
        rows, columns = np.indices(window.shape) + 0.5
        pixels = part[1].start + columns + 1j * (part[0].start + rows)
        own = np.abs(pixels[..., None] - places).argmin(axis=2) == index
        if (rise := after[index] - before[index]) > 0:
            away = np.abs(pixels - complex(x + 0.5, y + 0.5)) / (0.25 * length)
            window += own * rise * np.exp(-(away**2) / 2)
        else:
            kept = max(after[index] - ground, 0) / max(before[index] - ground, 1e-6)
            window -= own * (1 - kept) * np.maximum(window - ground, 0)
    return moved

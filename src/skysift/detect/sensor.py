"""A detector put to work on colour or thermal frames of any scale, and measured on them with injected targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.detect.detector import FAST_REDUCTION, Adaptable, Detector, Reducible, Trained, softplus
from skysift.detect.image_quality import TILE_PX, ImageQuality, restore_levels
from skysift.detect.verifier import Verified, Verifier

MAX_ENLARGEMENT = 3.5
MAX_PIXELS = 40e6
PLOT_SIDE = 4  # injected targets along each side of the part of a frame
SPACING = 4.0  # between targets, in their own lengths
REACH = 1.2  # of a target and its shadow from its middle, likewise
MODES = {"fast": FAST_REDUCTION, "thorough": 1.0}


Painter = Callable[[NDArray, float, float, float, np.random.Generator], None]  # picture, x, y, length in px


def rescale(picture: NDArray, scale: float) -> NDArray:
    """Resize a picture by a factor, without aliasing, to no less than 8 px a side.

    Whole halvings come first, because OpenCV averages those many times faster.
    """
    width, height = (max(round(side * scale), 8) for side in picture.shape[1::-1])
    while picture.shape[1] >= 2 * width and picture.shape[0] >= 2 * height:
        picture = cv2.resize(
            picture, (picture.shape[1] // 2, picture.shape[0] // 2), interpolation=cv2.INTER_LINEAR
        )
    return cv2.resize(
        picture, (width, height), interpolation=cv2.INTER_CUBIC if scale > 1 else cv2.INTER_LINEAR
    )


@dataclass(frozen=True)
class Sensor:
    """A detector for colour frames of any GSD, with the means to measure it on them.

    `size_m` is the target's length, and `paint` draws one for `inject`. Pictures are (rows, columns, 3) BGR bytes
    that have been through `prepare`, and `gsd_m` is always that of the picture given, in metres a pixel.
    """

    name: str
    detector: Detector
    size_m: float
    paint: Painter
    mode: str = "thorough"
    verifier: Verifier | None = None
    max_injected: int = PLOT_SIDE**2

    def working(self, gsd_m: float) -> Detector:
        """Return the detector in the form that this mode runs on frames of this resolution."""
        if self.mode == "fast":
            return self.detector.reduced() if isinstance(self.detector, Reducible) else self.detector
        return self.detector.adapted(gsd_m) if isinstance(self.detector, Adaptable) else self.detector

    @property
    def resolution_m(self) -> float:
        """The finest detail that it uses. In the fast mode, some detectors just see their targets smaller."""
        return max(self.working(0.0).resolution_m, self.detector.resolution_m * MODES[self.mode])

    def in_mode(self, mode: str) -> Self:
        """The fast mode has no verifier, which would take several times as long as all the rest."""
        return replace(self, mode=mode, verifier=self.verifier if mode == "thorough" else None)

    def prepare(self, picture: NDArray) -> NDArray:
        """Return a frame as it is scored, shown and matched."""
        return restore_levels(picture)

    def quality(self, picture: NDArray, gsd_m: float) -> ImageQuality | None:
        """Measure a prepared picture, at the nearest halving to the detail that the detector uses.

        It keeps 24 tiles across. A few tiles of grass hold no edge, and their fine grain passes for noise over blur.
        """
        while 1.5 * gsd_m < self.resolution_m and max(picture.shape[:2]) >= 48 * TILE_PX:
            picture, gsd_m = rescale(picture, 0.5), 2 * gsd_m
        return ImageQuality.measure(picture)

    def scaled(self, picture: NDArray, gsd_m: float) -> NDArray:
        """Return a picture whose pixels are `resolution_m` on the ground, as the detector is shown it."""
        own_m = self.detector.resolution_m
        shown_m = max(self.working(gsd_m).resolution_m, self.resolution_m)
        scale = min(gsd_m, MAX_ENLARGEMENT * own_m) / shown_m
        return rescale(picture, min(scale, (MAX_PIXELS / (picture.shape[0] * picture.shape[1])) ** 0.5))

    def score(self, picture: NDArray, gsd_m: float) -> NDArray:
        """Return a float32 map of the detector's own scores that spans the picture, at any stride."""
        return self.working(gsd_m).score(self.scaled(picture, gsd_m))

    def verify(
        self, picture: NDArray, at_px: NDArray, scores: NDArray, length_px: NDArray | float
    ) -> Verified:
        """Return (n, 2) peaks of the picture after the verifier, if there is one. `length_px` is a body's there."""
        if self.verifier is None:
            return Verified.passed_over(scores)
        return self.verifier.verify(picture, at_px, scores, length_px)

    def verified_score(self, picture: NDArray, gsd_m: float) -> NDArray:
        """Return the map of `score` after the verifier, if there is one."""
        scores = self.score(picture, gsd_m)
        return (
            self.verifier.verify_map(picture, scores, self.size_m / gsd_m).scores if self.verifier else scores
        )

    def for_fusion(self, scores: NDArray) -> NDArray:
        """Return scores as a scan keeps them. Far below its threshold, a trained detector's all mean "nothing".

        Left as they are, their spread there would make empty ground seem able to reach any score.
        """
        if isinstance(self.detector, Trained):
            return softplus(scores - self.detector.threshold - 0.5)  # alerts then begin near the threshold
        return scores

    def inject(
        self,
        picture: NDArray,
        gsd_m: float,
        finest_m: float,
        rng: np.random.Generator,
        quality: ImageQuality | None = None,
    ) -> NDArray:
        """Inject targets into a copy of part of the picture; return (n, 3): x and y, as fractions of it, and score.

        Each is degraded as the picture is at its place, and passes the verifier. `finest_m` is the camera's own
        resolution; the picture may be a reduced copy. `quality` is the picture's, if that is measured already.
        """
        quality = quality or self.quality(picture, gsd_m)
        assert quality
        size = np.array(picture.shape[1::-1])
        step = max(SPACING * self.size_m / gsd_m, 24)
        counts = np.clip(size // step, 1, PLOT_SIDE).astype(int)
        extent = np.minimum(PLOT_SIDE * step, size).astype(int)
        # Clipped and not confined, or the picture's edges would hardly ever be tried.
        left, top = np.clip(rng.integers(0, size) - extent // 2, 0, size - extent)
        shrink = min(2 * gsd_m / self.resolution_m, 1.0)
        plot = rescale(picture[top : top + extent[1], left : left + extent[0]], shrink)
        if len(at := scatter(counts, rng)) > self.max_injected:
            at = rng.permutation(at)[: self.max_injected]
        in_picture = (at * extent + (left, top)) / size
        length_px = self.size_m / gsd_m * shrink
        for centre_px, place in zip(at * plot.shape[1::-1], in_picture, strict=True):
            width_px, camera_px = size[0] * shrink, finest_m / gsd_m * shrink
            self.paint_target(plot, centre_px, length_px, place, width_px, camera_px, quality, rng)
        return np.column_stack([in_picture, self.score_targets(plot, gsd_m / shrink, at)])

    def paint_target(
        self,
        plot: NDArray,
        centre_px: NDArray,
        length_px: float,
        place: NDArray,
        width_px: float,
        camera_px: float,
        quality: ImageQuality,
        rng: np.random.Generator,
    ) -> None:
        """Draw one target into part of a picture, degraded as the picture is at `place`, in fractions of it.

        At the plot's scale the whole picture is `width_px` wide, and one of the camera's pixels `camera_px`.
        """
        x, y = np.maximum(centre_px - REACH * length_px - 4, 0).astype(int)
        right, bottom = (centre_px + REACH * length_px + 4).astype(int)
        drawn = (ground := quality.in_daylight(window := plot[y:bottom, x:right], place)).copy()
        self.paint(drawn, centre_px[0] - x, centre_px[1] - y, length_px * rng.uniform(0.85, 1.1), rng)
        change = _softened(cv2.subtract(drawn, ground, dtype=cv2.CV_32F), camera_px)
        window[:] = quality.degrade(window, change, place, width_px, rng)

    def score_targets(self, plot: NDArray, gsd_m: float, at: NDArray) -> NDArray:
        """Return the verified scores of targets at (n, 2) fractions of a plot."""
        length_px = self.size_m / gsd_m
        peak_at, best = peaks_near(self.score(plot, gsd_m), at, length_px / plot.shape[1])
        return self.verify(plot, peak_at * plot.shape[1::-1], best, length_px).scores


def scatter(counts: NDArray, rng: np.random.Generator) -> NDArray:
    """Return a place near the middle of each of some columns and rows of slots, as fractions of the whole."""
    slots = np.stack(np.meshgrid(*map(np.arange, counts)), axis=-1).reshape(-1, 2)
    return (slots + rng.uniform(0.3, 0.7, slots.shape)) / counts


def best_near(scores: NDArray, at: NDArray, length: float) -> NDArray:
    """Return the best score on each target. Places and the targets' length are fractions of the map's width."""
    return peaks_near(scores, at, length)[1]


def peaks_near(scores: NDArray, at: NDArray, length: float) -> tuple[NDArray, NDArray]:
    """Return the (n, 2) place, as fractions, and the value of each score of `best_near`."""
    reach, cells = max(round(0.4 * length * scores.shape[1]), 1), (at * scores.shape[::-1]).astype(int)
    for cell in cells:
        (left, top), (right, bottom) = np.maximum(cell - reach, 0), cell + reach + 1
        window = scores[top:bottom, left:right]
        cell[::-1] = np.add(np.unravel_index(window.argmax(), window.shape), (top, left))
    return (cells + 0.5) / scores.shape[::-1], scores[cells[:, 1], cells[:, 0]]


def _softened(change: NDArray, camera_px: float) -> NDArray:
    """Soften what was drawn as even a good lens and a JPEG would; a crisp target would flatter the POD."""
    if camera_px < 0.3:
        return change
    change = cv2.GaussianBlur(change, (0, 0), 0.55 * camera_px)
    grey = cv2.transform(change, np.full((3, 3), 1 / 3))
    return grey + cv2.GaussianBlur(change - grey, (0, 0), 1.1 * camera_px)

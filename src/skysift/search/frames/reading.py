"""The work on one frame: one decode feeds the detector, the injected targets and registration."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.detect.detector import find_peaks
from skysift.detect.image_quality import ImageQuality
from skysift.detect.selection import Sensors
from skysift.detect.sensor import PLOT_SIDE, Sensor, rescale
from skysift.detect.thermal import noise_of
from skysift.detect.thermal_flight import Origin
from skysift.detect.thermal_sensor import ThermalSensor
from skysift.detect.verifier import PEAK_SPACING, VerifiedMap
from skysift.geo.camera import Camera, enlarge_lattice, enu_from_camera
from skysift.geo.grid import Terrain
from skysift.geo.sun import recent_sun_deg
from skysift.ingest.photo import check_picture, lens_of
from skysift.ingest.radiometry import counts_of
from skysift.ingest.tags import Tags
from skysift.register.features import Features, find_features
from skysift.search.stored.records import (
    CROP_PX,
    CROP_SIZES,
    DETECTION_VERSION,
    MAX_CROP_PX,
    SCALE_RANGE,
    Detection,
    Frame,
    Map,
    Pictures,
    Warmth,
    sample,
    to_jpeg,
)

REDUCED_PX = 1000
PEAKS, CROPS = 300, 32
FULL_CROPS = 16  # of the crops keep the photo's resolution, which takes up to nine times the space
SKY_RISE = -0.05  # of a ray, over its length: 3 degrees below the horizon
TILTED_RAD = math.radians(
    25
)  # from straight down; beyond it, the far half of a frame shows people from the side
UNKNOWN_HEIGHT_M = 40.0  # for a first try at a frame taken below the launch point


@dataclass(frozen=True, eq=False)
class ScoredFrame:
    """All the records that a search keeps of one frame before it is registered."""

    frame: Frame
    detection: Detection
    pictures: Pictures
    features: Features
    warmth: Warmth | None = None  # of a thermal frame


def typical_gsd_m(camera: Camera, terrain: Terrain) -> float:
    """Return the median GSD over the ground in view, in metres a pixel; NaN if hardly any ground is in view."""
    ground = terrain.ground_from_pixels(camera, camera.lens.lattice(7))
    ground = ground[np.isfinite(ground[:, 0])]
    return float(np.median(camera.gsd_m(ground))) if len(ground) >= 4 else math.nan


def is_tilted(camera: Camera) -> bool:
    return bool(-camera.rotation[2, 2] < math.cos(TILTED_RAD))


def tagged_camera(tags: Tags, east_north_m: NDArray | tuple[float, float] = (0.0, 0.0)) -> Camera:
    """Return the camera as its tags alone describe it, for estimates over flat ground at take-off level.

    A missing heading is north, a missing pitch straight down, and a height that is missing or at most 2 m is 40 m.
    Raise `PhotoError` if the tags have no focal length.
    """
    height_m = tags.height_m if tags.height_m is not None and tags.height_m > 2 else UNKNOWN_HEIGHT_M
    angles = np.radians(
        [tags.yaw_deg or 0, -90 if tags.pitch_deg is None else tags.pitch_deg, tags.roll_deg or 0]
    )
    return Camera(lens_of(tags), np.array([*east_north_m, height_m]), enu_from_camera(*angles))


def min_decode_width(frame: Frame, sensors: Sensors, size_m: float) -> int:
    """Return the min width in pixels that serves the detector, the crops of a `size_m` target and registration."""
    finest_m = min(sensors.resolution_m, size_m * CROP_SIZES / (MAX_CROP_PX if sensors.thorough else CROP_PX))
    return round(max(_reduced_width(frame.tags), 0.85 * frame.tags.width * frame.resolution_m / finest_m))


def _reduced_width(tags: Tags) -> float:
    return REDUCED_PX * tags.width / max(tags.width, tags.height)


def reduced_picture(tags: Tags, decode: Callable[[int], NDArray]) -> NDArray:
    """Decode a frame at the size at which it is registered. Raise `PhotoError` if it shows too little."""
    picture = decode(round(width := _reduced_width(tags)))
    check_picture(reduced := rescale(picture, min(width / picture.shape[1], 1.0)), may_be_soft=True)
    return reduced


def read_frame(
    frame: Frame,
    decode: Callable[[int], NDArray],
    sensors: Sensors,
    size_m: float,
    placed: tuple[Camera, Terrain] | None = None,
) -> ScoredFrame:
    """Decode and score one frame. The arguments and the errors are those of `DecodedFrame`."""
    decoded = DecodedFrame(frame, decode, sensors, size_m, placed)
    return decoded.scored(decoded.score(), decoded.inject(), decoded.features())


class DecodedFrame:
    """A frame's pixels, prepared for its detector. `features` may run beside `score`, and `inject` comes after it.

    `decode` returns BGR pixels at least as wide as it is asked for, or at full size. `size_m` is the target's
    length. `placed` is the registered camera and its terrain; without it the tags and flat ground are used. Raise
    `PhotoError` for a picture that is black, blown out or blurred, or of a kind that the detector cannot read.
    """

    def __init__(
        self,
        frame: Frame,
        decode: Callable[[int], NDArray],
        sensors: Sensors,
        size_m: float,
        placed: tuple[Camera, Terrain] | None = None,
    ) -> None:
        tags, self._size_m = frame.tags, size_m
        self._camera, self._terrain = placed or (tagged_camera(tags), Terrain.flat())
        picture = decode(min_decode_width(frame, sensors, size_m))
        self._sensor, self._picture = sensors.for_picture(
            picture,
            tags.thermal,
            (tags.width, tags.height),
            counts_of(decode),
            Origin(frame.source, tags.taken_s),
        )
        if is_tilted(self._camera):
            from skysift.detect.any_view import for_tilted_view  # ONNX Runtime is slow to import

            self._sensor = for_tilted_view(self._sensor)
        self._sensor = replace(self._sensor, max_injected=frame.max_injected)
        thermal = isinstance(self._sensor, ThermalSensor)
        either = isinstance(self._sensor, ThermalSensor) and self._sensor.either_polarity
        self._frame = replace(frame, detector=self._sensor.name, thermal=thermal, either_polarity=either)
        width = self._picture.shape[1]
        self._gsd_m = frame.resolution_m * tags.width / width
        self._reduced = rescale(self._picture, reduction := min(_reduced_width(tags) / width, 1.0))
        self._brightness = float(picture[::16, ::16].mean())
        self._quality: ImageQuality | None = None
        self._verified: VerifiedMap | None = None
        if thermal:
            check_picture(self._reduced, may_be_soft=True)  # grass has no fine detail in thermal
        else:  # as it was taken: restoring a blurred picture makes its rounding errors look like detail
            check_picture(self._reduced if self._picture is picture else rescale(picture, reduction))

    @property
    def has_verifier(self) -> bool:
        return self._sensor.verifier is not None

    def fast_pass(self) -> "DecodedFrame":
        """Return the same frame, to be scored and measured without the verifier."""
        other = copy.copy(self)
        other._sensor, other._verified = replace(self._sensor, verifier=None), None
        return other

    def score(self) -> NDArray:
        """Return a (rows, columns) map of scores that spans the picture, on the scale of `Sensor.for_fusion`."""
        scores = self._sensor.score(self._picture, self._gsd_m)
        return self._sensor.for_fusion(self._verify(scores))

    def _verify(self, scores: NDArray) -> NDArray:
        """Return the map after the verifier, if there is one. Injected targets must then pass this frame's gate."""
        if not (verifier := self._sensor.verifier):
            return scores
        on_ground, length_px = _without_sky(scores, self._camera), self._size_m / self._gsd_m
        self._verified = verified = verifier.verify_map(
            self._picture, on_ground, length_px, self._enlargement
        )
        self._sensor = replace(self._sensor, verifier=verified.verifier)
        return scores + (verified.scores - on_ground)

    def _enlargement(self, at: NDArray) -> NDArray:
        """Return how many times larger a body looks at (n, 2) fractions of the picture than at the frame's GSD."""
        camera, lens = self._camera, self._camera.lens
        ground = self._terrain.ground_from_pixels(camera, at * (lens.width, lens.height))
        pixel_m = (ground - camera.position_m) @ camera.rotation[:, 2] / lens.fx
        return np.fmax(self._frame.resolution_m / pixel_m, 1 / SCALE_RANGE).clip(max=2 * SCALE_RANGE)

    def quality(self) -> ImageQuality | None:
        """Return the picture's haze, blur and noise, measured once; None for a thermal frame."""
        self._quality = self._quality or self._sensor.quality(self._picture, self._gsd_m)
        return self._quality

    def inject(self) -> NDArray:
        """Return (m, 3) injected targets: x and y as fractions of the picture, and the score. The digest seeds them."""
        injected = _inject(
            self._sensor, self._picture, self.quality(), self._frame, self._camera, self._terrain
        )
        injected[:, 2] = self._sensor.for_fusion(injected[:, 2])
        return injected

    def features(self) -> Features:
        """Return the features of the reduced picture, for registration."""
        return find_features(self._reduced)

    def scored(self, scores: NDArray, injected: NDArray, features: Features) -> ScoredFrame:
        """Return the records to store, given the results of `score`, `inject` and `features`."""
        reduced, size_px = self._reduced, self._size_m / self._gsd_m
        length = size_px / self._picture.shape[1]  # of a target, as a fraction of the width
        at, top = find_peaks(
            _without_sky(scores, self._camera), PEAK_SPACING * length * scores.shape[1], PEAKS
        )
        colour = sample(cv2.blur(reduced, (max(round(0.2 * length * reduced.shape[1]), 1),) * 2), at)
        detection = Detection(
            _score_map(scores, length),
            at.astype(np.float32),
            top,
            colour,
            injected,
            version=DETECTION_VERSION,
        )
        if self._verified:
            person, appearance = self._verified.outputs_at(at, length)
            detection = replace(detection, peak_person=person, peak_appearance=appearance)
        if quality := self.quality():
            detection = replace(detection, clarity=Map.of(quality.clarity(length), 0.0, 1.0))
        crops, boxes = _crops(self._picture, at[:CROPS], CROP_SIZES * size_px)
        image = self._sensor.image if isinstance(self._sensor, ThermalSensor) else None
        warmth = Warmth.of(image, noise_of(image.levels)) if image else None
        pictures = Pictures(to_jpeg(reduced, 72), crops, boxes, self._brightness)
        return ScoredFrame(self._frame, detection, pictures, features, warmth)


def _inject(
    sensor: Sensor,
    picture: NDArray,
    quality: ImageQuality | None,
    frame: Frame,
    camera: Camera,
    terrain: Terrain,
) -> NDArray:
    """Inject targets. In an oblique view they go in a few parts of it, as small as a target would look in each."""
    if isinstance(sensor, ThermalSensor):
        lat, clock_s = frame.tags.lat, frame.tags.taken_s
        sun_deg = None if lat is None or clock_s is None else recent_sun_deg(lat, clock_s)
        sensor = replace(sensor, heat=sensor.heat.under(sun_deg))
    rng, size = np.random.default_rng(int(frame.digest[:12], 16)), np.array(picture.shape[1::-1])
    gsd_m = frame.resolution_m * frame.tags.width / size[0]
    middles = np.array([(x, y) for x in (1 / 4, 3 / 4) for y in np.arange(1, 8, 2) / 8])
    ground = terrain.ground_from_pixels(camera, middles * (camera.lens.width, camera.lens.height))
    farther = camera.gsd_m(ground) / frame.resolution_m
    searched = np.flatnonzero(np.abs(np.log(farther)) < math.log(SCALE_RANGE))
    if not len(searched) or farther.max() < 1.3 * farther.min():
        return sensor.inject(picture, gsd_m, frame.resolution_m, rng, quality)
    plots, count = (
        [],
        3 if isinstance(sensor, ThermalSensor) else round(3 * sensor.max_injected / PLOT_SIDE**2),
    )
    for part in rng.permutation(searched)[:count]:
        corner, extent = ((middles[part] - (1 / 4, 1 / 8)) * size).astype(int), size // (2, 4)
        window = picture[corner[1] : corner[1] + extent[1], corner[0] : corner[0] + extent[0]]
        smaller = replace(sensor, size_m=sensor.size_m / farther[part])
        there = quality and quality.within(corner / size, extent / size)
        plots.append(plot := smaller.inject(window, gsd_m, frame.resolution_m, rng, there))
        plot[:, :2] = (corner + plot[:, :2] * extent) / size
    return np.concatenate(plots)


def _without_sky(scores: NDArray, camera: Camera) -> NDArray:
    """Keep the skyline from using up a frame's peaks, which are too few to spare."""
    rays = camera.rays_from_pixels(camera.lens.lattice(9))
    rise = rays[:, 2] / np.linalg.norm(rays, axis=1)
    if rise.max() < SKY_RISE:
        return scores
    return np.where(enlarge_lattice(rise, scores.shape)[..., 0] < SKY_RISE, scores, scores.min())


def _score_map(scores: NDArray, length: float) -> Map:
    """Keep the peaks' heights, at no more than six pixels to a target. A look reads nothing finer or lower."""
    if (step := round(length * scores.shape[1] / 6)) > 1:
        pooled = cv2.dilate(scores, np.ones((step | 1, step | 1), np.uint8))
        size = (max(scores.shape[1] // step, 1), max(scores.shape[0] // step, 1))
        scores = cv2.resize(pooled, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return Map.of(scores, float(np.quantile(scores[::3, ::3], 0.1)), float(scores.max()))


def _crops(picture: NDArray, at: NDArray, side_px: float) -> tuple[list[bytes], NDArray]:
    size = np.array(picture.shape[1::-1])
    reach = max(side_px / 2, 8)
    boxes = np.clip(np.hstack([at * size - reach, at * size + reach]), 0, np.tile(size, 2)).astype(int)
    scales = np.minimum(np.where(np.arange(len(at)) < FULL_CROPS, MAX_CROP_PX, CROP_PX) / (2 * reach), 1.0)
    crops = [
        to_jpeg(rescale(picture[top:bottom, left:right], scale))
        for (left, top, right, bottom), scale in zip(boxes, scales, strict=True)
    ]
    return crops, boxes / np.tile(size, 2)

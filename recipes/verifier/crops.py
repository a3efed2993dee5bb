"""The verifier's training crops: real people, the detector's false peaks, and drawn things on real ground."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from recipes.coco import Snapshots
from recipes.photos import ground_marks
from skysift.detect.detector import find_peaks
from skysift.detect.selection import BOTH, choose
from skysift.detect.sensor import rescale
from skysift.detect.target import PERSON
from skysift.detect.training.augmentation import dappled, recoloured, relight
from skysift.detect.training.dataset import TrainingSample
from skysift.detect.training.evaluate import inside
from skysift.detect.verifier import INPUT_LENGTHS, INPUT_PX
from skysift.synth.figures import hue_rotation
from skysift.synth.training import Sprite, cloth, draw_clutter, draw_person, draw_solid, mottle

CLUTTER, SOMEONE, CLUE = range(3)
BODY_PX = INPUT_PX / INPUT_LENGTHS  # in a crop
CROP_M = PERSON.size_m / BODY_PX  # its GSD
PHOTO_PX = 85  # a body's length in HERIDAL's photos
MINED_PX = (PHOTO_PX, 50)  # and the lengths at which a photo is searched for false peaks
PEAKS_PER_MP = 2
MAX_COARSENING, MAX_SCANNED_COARSENING = 1.1, 2.0  # logarithms: to a body of 19 pixels, and of 8
MIN_CONTRAST = 16  # grey levels; a thing that cannot be made out would teach that bare ground may be a person

Place = tuple[TrainingSample, float, float, float]  # an x, a y and a body's length there
Maker = tuple[float, int, Callable[[], np.ndarray | None]]  # a weight, a class, and what makes its crops


def false_peaks(samples: list[TrainingSample], per_mp: float = PEAKS_PER_MP) -> list[Place]:
    sensor, found = choose(BOTH, PERSON).colour, []
    for sample in samples:
        for length_px in MINED_PX:
            scores = sensor.score(sample.picture, PERSON.size_m / length_px)
            at, _ = find_peaks(scores, 5, int(np.ceil(per_mp * sample.picture[..., 0].size / 1e6)))
            at = at * sample.picture.shape[1::-1]
            near = np.vstack([sample.targets, sample.unsure]) + np.repeat([-1, 1], 2) * length_px / 2
            found += [(sample, x, y, length_px) for x, y in at[~inside(at, near).any(axis=1)]]
    return found


def real_things(samples: list[TrainingSample], kind: str) -> list[Place]:
    marks, found = ground_marks(), []
    for sample in samples:
        found += [(sample, x, y, 60) for own, x, y in marks.get(sample.scene, ()) if own == kind]
        if kind == "person":
            found += [(sample, *box.reshape(2, 2).mean(axis=0), PHOTO_PX) for box in sample.targets]
    return found


class Crops:
    def __init__(self, samples: list[TrainingSample], peaks: list[Place], rng: np.random.Generator) -> None:
        self.peaks, self.rng = peaks, rng
        self.people, self.bags = (real_things(samples, kind) for kind in ("person", "clue"))

    def draw(self, count: int, snapshots: Snapshots) -> Iterator[tuple[np.ndarray, int]]:
        """Yield crops and their classes. Drawn things are in every class, so being drawn tells nothing."""
        return self._mixed(count, self._makers(snapshots))

    def as_scanned(self, count: int) -> Iterator[np.ndarray]:
        """Yield crops of which most are false peaks, as in a scan, and the rest people and clues."""
        sought = [maker for maker in self._makers(None) if maker[1] != CLUTTER]
        makers = [(1.0, CLUTTER, self._false_peak), *sought]
        return (crop for crop, _ in self._mixed(count, makers, MAX_SCANNED_COARSENING))

    def _makers(self, snapshots: Snapshots | None) -> list[Maker]:
        rng = self.rng

        def photographed(person: bool) -> np.ndarray | None:
            length_px, tilt_rad = BODY_PX * rng.uniform(0.5, 1), rng.uniform(0, 1.3)
            return self._pasted(snapshots.sprite(length_px, tilt_rad, rng, person))

        return [
            (0.33, CLUTTER, self._false_peak),
            (0.05, CLUTTER, self._ground),
            (0.05, CLUTTER, lambda: self._pasted(draw_clutter(CROP_M, rng, sheets=False))),
            (0.02, CLUTTER, lambda: self._pasted(_marking(rng), painted=True)),
            (0.03 * bool(snapshots), CLUTTER, lambda: photographed(person=False)),
            (0.15, SOMEONE, lambda: self._cut(self._any(self.people))),
            (0.15, SOMEONE, lambda: self._pasted(draw_person(CROP_M, rng), hidden=rng.random() < 0.2)),
            (0.03, SOMEONE, lambda: self._pasted(draw_person(CROP_M, rng, tilt_rad=rng.uniform(0.5, 1.3)))),
            (0.03 * bool(snapshots), SOMEONE, lambda: photographed(person=True)),
            (0.15, CLUE, lambda: self._pasted(_clue(rng), hidden=rng.random() < 0.1)),
            (0.01, CLUE, lambda: self._cut(self._any(self.bags))),
        ]

    def _mixed(
        self, count: int, makers: list[Maker], max_coarsening: float = MAX_COARSENING
    ) -> Iterator[tuple[np.ndarray, int]]:
        weights = np.array([maker[0] for maker in makers])
        for index in self.rng.choice(len(makers), count, p=weights / weights.sum()):
            _, label, make = makers[index]
            while (crop := make()) is None:
                pass
            yield self._spoilt(crop, max_coarsening=max_coarsening), label

    def two_views(self) -> list[np.ndarray]:
        """Return two crops of one real thing, as two photos might show it."""
        place = self._any(self.people if self.rng.random() < 0.2 else self.peaks)
        return [self._spoilt(self._cut(place), relit=False) for _ in range(2)]

    def _any(self, places: list[Place]) -> Place:
        return places[self.rng.integers(len(places))]

    def _false_peak(self) -> np.ndarray:
        return self._cut(self._any(self.peaks))

    def _cut(self, place: Place) -> np.ndarray:
        (sample, x, y, length_px), rng = place, self.rng
        length_px *= np.exp(rng.normal(0, 0.2))
        side = round(1.5 * INPUT_LENGTHS * length_px)  # room to turn it
        middle = np.clip(rng.normal((x, y), 0.08 * length_px), 0, np.subtract(sample.picture.shape[1::-1], 1))
        near = rescale(cv2.getRectSubPix(sample.picture, (side, side), middle.tolist()), BODY_PX / length_px)
        turn = cv2.getRotationMatrix2D((len(near) / 2,) * 2, rng.uniform(0, 360), 1)
        turn[:, 2] -= (len(near) - INPUT_PX) / 2
        crop = cv2.warpAffine(near, turn, (INPUT_PX, INPUT_PX), flags=cv2.INTER_CUBIC)
        return cv2.flip(crop, 1) if rng.random() < 0.5 else crop

    def _ground(self) -> np.ndarray:
        sample, *_ = self._any(self.peaks)
        at = self.rng.random((1, 2)) * sample.picture.shape[1::-1]
        if inside(at, np.vstack([sample.targets, sample.unsure]) + np.repeat([-90, 90], 2)).any():
            return self._ground()
        crop = self._cut((sample, *at[0], self.rng.uniform(*sorted(MINED_PX))))
        return recoloured(crop, self.rng) if self.rng.random() < 0.3 else crop

    def _pasted(self, sprite: Sprite, hidden: bool = False, painted: bool = False) -> np.ndarray | None:
        """Return ground with a sprite near its middle, or None if it hardly shows.

        It may be `hidden` in part by leaves, or `painted` on the ground with no shadow.
        """
        rng, ground = self.rng, self._ground()
        x, y, width, height = cv2.boundingRect((sprite.cover > 0.3).astype(np.uint8))
        middle = (x + width / 2, y + height / 2)
        move = cv2.getRotationMatrix2D(middle, rng.uniform(0, 360), np.exp(rng.normal(0, 0.15)))
        move[:, 2] += INPUT_PX / 2 - rng.normal(middle, 0.08 * BODY_PX)
        layers = np.dstack([sprite.colour, sprite.cover]).astype(np.float32)
        layers, shadow = (cv2.warpAffine(each, move, ground.shape[:2]) for each in (layers, sprite.shadow))
        if hidden:
            layers *= (2 * mottle([INPUT_PX] * 2, rng.uniform(6, 20), rng) + 1.2).clip(0, 1)[..., None]
        layers = cv2.GaussianBlur(layers, (5, 5), rng.uniform(0.3, 0.9))
        light = min((ground.mean() + 5) / 110, 1.2) ** rng.uniform(0, 0.9) * rng.uniform(0.75, 1.2)
        under = ground * (1 - (not painted) * shadow[..., None]) * (1 - layers[..., 3:])
        crop, cover = (under + light * layers[..., :3]).clip(0, 255).astype(np.uint8), layers[..., 3]
        return (
            crop
            if np.sum(cv2.absdiff(crop, ground).max(axis=2) * cover) > MIN_CONTRAST * max(cover.sum(), 40)
            else None
        )

    def _spoilt(
        self, crop: np.ndarray, relit: bool = True, max_coarsening: float = MAX_COARSENING
    ) -> np.ndarray:
        """Return a crop in other light, as a JPEG from higher up would show it."""
        rng = self.rng
        if relit and rng.random() < 0.25:
            crop = cv2.transform(crop, hue_rotation(rng.normal(0, 0.8)))
        if relit:
            crop = relight(dappled(crop, rng) if rng.random() < 0.08 else crop, rng, thermal=False)
        small = rescale(crop, min(np.exp(rng.uniform(-max_coarsening, 0.5)), 1))
        stored = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 98))])[1]
        return cv2.resize(
            cv2.imdecode(stored, cv2.IMREAD_COLOR), crop.shape[:2], interpolation=cv2.INTER_CUBIC
        )


def _clue(rng: np.random.Generator) -> Sprite:
    """Draw a dropped garment, a pack or a crumpled sheet."""
    colour, kind = cloth(rng, drab=0.15), rng.random()
    if kind < 0.5:
        return _sheet(rng.uniform(0.2, 1.25) * np.array([1, rng.uniform(0.6, 1)]), colour, rng)
    if kind < 0.72:
        length, radius = rng.uniform(0.1, 0.45), rng.uniform(0.11, 0.2)
        lid = [
            length,
            0,
            0.05,
            length,
            0,
            0.05,
            0.7 * radius,
            *(cloth(rng) if rng.random() < 0.4 else colour),
        ]
        return draw_solid(np.array([[0, 0, 0, length, 0, 0, radius, *colour], lid]), CROP_M, rng)
    rows = [
        [0, y, 0, rng.uniform(0.3, 0.6), y + rng.normal(0, 0.04), 0, 0.11, *colour] for y in (-0.14, 0, 0.14)
    ]
    for side in (-1, 1):
        x, y = rng.uniform((-0.5, 0), (0.3, 0.5))
        rows.append([0.45, 0.2 * side, 0, 0.45 + x, (0.2 + y) * side, 0, 0.07, *colour])
    return draw_solid(np.array(rows), CROP_M, rng, flat=rng.random() < 0.4)


def _sheet(half_m: np.ndarray, colour: np.ndarray, rng: np.random.Generator) -> Sprite:
    ring = np.array([(-1, -1), (0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0)])
    outline = (ring + rng.normal(0, 0.2 * rng.random() ** 2, ring.shape)) * half_m / CROP_M + INPUT_PX / 2
    cover = cv2.fillPoly(np.zeros((INPUT_PX, INPUT_PX), np.float32), [outline.astype(np.int32)], 1)
    folds = 1 + 0.2 * rng.random() ** 2 * mottle([INPUT_PX] * 2, rng.uniform(3, 10), rng)
    shadow = np.roll(cover, rng.integers(-2, 3, 2), axis=(0, 1)) * rng.uniform(0, 0.6)
    return Sprite(colour * (folds * cover)[..., None], cover, shadow)


def _marking(rng: np.random.Generator) -> Sprite:
    """Draw the paint of a road or a pitch: a letter, a figure or a line."""
    cover = np.zeros((2 * INPUT_PX, 2 * INPUT_PX), np.uint8)
    text, size = chr(rng.integers(33, 127)), rng.uniform(1, 3.5)
    cv2.putText(cover, text, (20, 130), int(rng.integers(5)), size, 255, int(rng.integers(3, 8)), cv2.LINE_AA)
    colour = np.array([rng.choice([60, 235]), 225, 235]) * rng.uniform(0.7, 1.05)
    return Sprite(colour * cover[..., None] / 255, cover / 255, np.zeros(cover.shape, np.float32))

"""The records that a search keeps. A change to any field's name or meaning is a change of the stored format.

Positions are metres east and north on the search's `Projection`, and heights are above the flight's take-off point
unless they are called AGL. A place in a frame, `at`, is x and y as fractions of its width and height from the
top-left corner. A field `resolution_m` is a GSD, in metres a pixel, and `planted` means injected targets.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.belief.model import ObservationModel
from skysift.belief.sensor_model import Conspicuity, SensorModel
from skysift.detect.target import PERSON, Target
from skysift.geo.camera import Camera, Lens
from skysift.geo.grid import Grid, Terrain
from skysift.geo.projection import Projection
from skysift.ingest.radiometry import PlanckCurve, ThermalImage
from skysift.ingest.tags import Tags
from skysift.register.placement import Floor, Placement, PoseChecks

SCALE_RANGE = 2.0  # ground this many times nearer or farther than the detector took it to be was not searched
CROP_SIZES = 2.4  # the side of a crop, in target lengths
CROP_PX, MAX_CROP_PX = 104, 320  # its side; between these it has the photo's own resolution
MAX_VIEWS = 48  # crops of one object

_POSITION, _ROTATION, _LENS, _ERRORS, _MATCHED = slice(0, 3), slice(3, 12), slice(12, 23), slice(23, 27), 27

DETECTION_VERSION = 2  # a frame that an older version scored is read again when its photo is at hand


def to_jpeg(picture: NDArray, quality: int = 80) -> bytes:
    """Encode a uint8 picture, BGR or grey."""
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def to_png(picture: NDArray) -> bytes:
    """Encode a uint8 picture, BGR or grey, without loss."""
    return cv2.imencode(".png", picture)[1].tobytes()


def from_file(data: bytes) -> NDArray:
    """Decode a JPEG or PNG to (rows, columns, 3) BGR, or to (rows, columns) if it is grey."""
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED))


@dataclass(frozen=True)
class Map:
    """A 2-D array of real values, quantised to 256 levels: a level `k` stands for `low + k * step`."""

    png: bytes
    low: float
    step: float

    @classmethod
    def of(cls, values: NDArray, low: float, high: float) -> "Map":
        """Quantise a (rows, columns) array. Values outside `low` to `high` are clipped."""
        step = max(high - low, 1e-6) / 255
        return cls(to_png(np.clip((values - low) / step + 0.5, 0, 255).astype(np.uint8)), low, step)

    def values(self) -> NDArray:
        """Return the (rows, columns) float32 values. Each call decodes the PNG again."""
        return from_file(self.png) * np.float32(self.step) + np.float32(self.low)


def sample(values: NDArray, at: NDArray) -> NDArray:
    """Return a map's values at (n, 2) fractions of its width and height, from the nearest pixel.

    A place outside the map reads its edge, and NaN counts as 0.
    """
    size = np.array(values.shape[1::-1])
    column, row = np.clip(np.nan_to_num(at) * size, 0, size - 1).astype(np.intp).T
    return values[row, column]


@dataclass(frozen=True, eq=False)
class Placements:
    """For each frame of a flight, its `Placement` or the reason why it has none.

    They are kept in columns, so that a large flight opens without making an object for each frame.
    """

    rows: NDArray  # (frames, 28); NaN where there is a reason
    reasons: list[str]
    checks: NDArray | None = None  # (frames, 6): `PoseChecks`, then the index of its mask or -1
    masks: list[NDArray] = field(default_factory=list)

    @classmethod
    def of(cls, placements: Iterable[Placement | str]) -> "Placements":
        placements = list(placements)
        rows = np.full((len(placements), _MATCHED + 1), np.nan)
        checks = np.tile([*PoseChecks(), -1.0], (len(placements), 1))
        masks = {id(p.mask): p.mask for p in placements if not isinstance(p, str) and p.mask is not None}
        places = {key: index for index, key in enumerate(masks)}
        for row, checked, p in zip(rows, checks, placements, strict=True):
            if not isinstance(p, str):
                checked[:] = *p.checks, places.get(id(p.mask), -1)
                row[_POSITION], row[_ROTATION] = p.camera.position_m, p.camera.rotation.ravel()
                row[_LENS] = [getattr(p.camera.lens, name) for name in Lens.__dataclass_fields__]
                row[_ERRORS] = p.position_error_m, p.tilt_error_rad, p.heading_error_rad, p.height_error
                row[_MATCHED] = p.matched
        return cls(rows, [p if isinstance(p, str) else "" for p in placements], checks, list(masks.values()))

    @property
    def positions_m(self) -> NDArray:
        """(frames, 3): each camera's east, north and height above take-off; NaN for a frame with no placement."""
        return self.rows[:, _POSITION]

    @property
    def rotations(self) -> NDArray:
        """(frames, 3, 3): each camera's `Camera.rotation`, from its own axes to east, north and up."""
        return self.rows[:, _ROTATION].reshape(-1, 3, 3)

    @property
    def spans(self) -> NDArray:
        """(frames, 2): each picture's width and height, in focal lengths."""
        lenses = self.rows[:, _LENS]
        return lenses[:, :2] / lenses[:, 2:4]

    @property
    def matched(self) -> NDArray:
        """(frames,) bool: whether the overlap with other frames refined each pose."""
        return self.rows[:, _MATCHED] == 1

    def __len__(self) -> int:
        return len(self.reasons)

    def __getitem__(self, index: int) -> Placement | str:
        return self.reasons[index] or self.placement(index)

    def placement(self, index: int) -> Placement:
        """Return the placement in a row, which must have one."""
        if (made := self._made.get(index)) is None:
            row = self.rows[index].copy()
            camera = Camera(_lens(*row[_LENS].tolist()), row[_POSITION], row[_ROTATION].reshape(3, 3))
            made = Placement(camera, bool(row[_MATCHED]), *row[_ERRORS].tolist())
            if self.checks is not None:
                *flags, fraction, mask = self.checks[index].tolist()
                checks = PoseChecks._make([*map(bool, flags), fraction])
                made = replace(made, checks=checks, mask=self.masks[int(mask)] if mask >= 0 else None)
            self._made[index] = made
        return made

    @cached_property
    def _made(self) -> dict[int, Placement]:
        return {}


@lru_cache(maxsize=64)
def _lens(width: float, height: float, *rest: float) -> Lens:
    """Frames share one lens, and with it what it has worked out."""
    return Lens(int(width), int(height), *rest)


class Placed(Mapping[int, Placement]):
    """The placements that there are, by the frame's number."""

    def __init__(self, frames: Sequence[int], placements: Placements) -> None:
        self._placements = placements
        self._rows = {frames[row]: row for row, reason in enumerate(placements.reasons) if not reason}

    def __getitem__(self, frame: int) -> Placement:
        return self._placements.placement(self._rows[frame])

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


@dataclass(frozen=True)
class Settings:
    """The choices that hold for a whole search, kept under number 0."""

    TAG: ClassVar[str] = "Settings"

    target: Target = PERSON
    detector: str = "anomaly"
    mode: str = "thorough"
    fusion: str = "correlated"
    top: int = 100
    rest_of_world: float | None = None  # None: the default for the kind of prior
    expected: float | None = None  # how many targets; None: the target's own default
    calibration: str | None = None  # the text of a calibration file
    projection: Projection | None = None  # fixed by the first flight
    detector_sha256: str | None = None  # of a user's own file, which the search keeps
    world: str | None = None  # of a simulated search: its name and seed, as "A 7"

    @property
    def many(self) -> bool:
        """Whether there may be any number of targets, and not one subject."""
        return self.expected is not None or (self.target.many and self.rest_of_world is None)


@dataclass(frozen=True)
class Clothing:
    """What the subject wears, kept under number 0. It is apart from `Settings`, so it can change during a scan."""

    TAG: ClassVar[str] = "Clothing"

    colours: tuple[str, ...] = ()  # names, or #rrggbb


@dataclass(frozen=True)
class Frame:
    """One photo, or one frame of a video, as its tags and the user's options describe it."""

    TAG: ClassVar[str] = "Frame"

    digest: str
    name: str
    path: str
    tags: Tags
    height_measured: bool
    course_deg: float | None
    resolution_m: float  # of one stored pixel, as the detector took it to be
    time_in_video_s: float | None = None
    detector: str = ""  # the one that scored it
    thermal: bool = False  # that detector read it as a thermal frame, whatever its tags say
    file_tags: Tags | None = None  # a photo's own, before any correction, by which an edit of them is noticed
    either_polarity: bool = False  # it may be white-hot or black-hot, and was scored as both
    max_injected: int = 16  # targets in one plot of a colour frame; a long flight needs fewer in each

    @property
    def lat_lon(self) -> tuple[float, float]:
        assert self.tags.lat is not None and self.tags.lon is not None
        return self.tags.lat, self.tags.lon

    @property
    def source(self) -> str:
        """Its video, or its photo's folder."""
        return self.path if self.time_in_video_s is not None else self.path.removesuffix(self.name)

    @property
    def label(self) -> str:
        """What tells a user which frame this is."""
        return label_of(self.path, self.time_in_video_s)


def is_searched(camera: Camera, frame: Frame, points_m: NDArray) -> NDArray:
    """Return which (n, 3) points are at about the scale at which the frame was scored."""
    return np.abs(np.log(camera.gsd_m(points_m) / frame.resolution_m)) < np.log(SCALE_RANGE)


def label_of(path: str, time_in_video_s: float | None) -> str:
    """Return a frame's label: a photo's path, or a video's path and the frame's time in it."""
    return path if time_in_video_s is None else f"{path} at {time_in_video_s:.2f} s"


@dataclass(frozen=True, eq=False)
class Detection:
    """What the detector made of one frame, kept under the frame's number.

    `scores` and `clarity` span the picture. Scores are those of `Sensor.for_fusion`, and places are fractions of
    the picture's width and height.
    """

    TAG: ClassVar[str] = "Detection"

    scores: Map
    peak_at: NDArray  # (n, 2), best first
    peak_score: NDArray
    peak_colour: NDArray  # (n, 3) BGR
    planted: NDArray  # (m, 3): the place and the score of each injected target
    version: int = 1  # of the scoring; see `DETECTION_VERSION`
    clarity: Map | None = None  # `ImageQuality.clarity`; None where it is not measured
    # The verifier's, with a row for each peak; None where the detector has no verifier.
    peak_person: NDArray | None = None  # (n,) log odds that it is a person; NaN if it was not verified
    peak_appearance: NDArray | None = None  # (n, d) float16 unit vectors; 0 if it was not verified


@dataclass(frozen=True, eq=False)
class Pictures:
    """The JPEGs that stand for a frame when its file is not at hand. `reduced` is about 1000 px on its longer side."""

    TAG: ClassVar[str] = "Pictures"

    reduced: bytes
    crops: list[bytes]  # of the first peaks, in full detail
    crop_boxes: NDArray  # (n, 4): left, top, right, bottom, as fractions
    brightness: float = 0.0  # the mean grey level before the levels were restored; 0 if it is not known


@dataclass(frozen=True)
class Warmth:
    """A thermal frame's `ThermalImage`, without the camera's shading, kept under the frame's number."""

    TAG: ClassVar[str] = "Warmth"

    levels: Map  # of 16 bits
    fixed_gain: bool
    kelvin_per_level: float | None = None
    curve: PlanckCurve | None = None

    @classmethod
    def of(cls, image: ThermalImage, noise: float) -> "Warmth":
        """Keep steps as fine as the `noise`, in levels. That adds 4% to it, and halves the size."""
        low, step = float(image.levels.min()), max(noise, 1.0, float(np.ptp(image.levels)) / 65535)
        png = to_png(((image.levels - low) / step).round().astype(np.uint16))
        return cls(Map(png, low, step), image.fixed_gain, image.kelvin_per_level, image.curve)

    def values(self) -> NDArray:
        """Return the (rows, columns) float32 levels, white-hot, at the sensor's own size."""
        return self.levels.values()


@dataclass(frozen=True)
class FrameCover:
    """What stands on the ground in a frame. The maps span its picture, and one that is None is 0 everywhere."""

    TAG: ClassVar[str] = "Cover"

    height_m: Map
    canopy: Map
    scrub: Map | None = None
    water: Map | None = None
    unknown: Map | None = None
    sky: Map | None = None  # or cloud

    def fractions_at(self, at: NDArray) -> NDArray:
        """Return (n, 4) fractions of canopy, scrub, water and unknown ground at (n, 2) fractions of the picture."""
        maps = self.canopy, self.scrub, self.water, self.unknown
        columns = [sample(each.values(), at) if each else np.zeros(len(at)) for each in maps]
        return np.stack(columns, axis=1, dtype=np.float16)


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """A registered flight: its cameras' poses and the terrain under them, kept under the flight's number.

    `frames` are in time order, with a row of `placements` for each. Heights are above the flight's take-off point.
    """

    TAG: ClassVar[str] = "Ground"

    frames: list[int]
    placements: Placements
    terrain: Terrain
    fitted_to: int | None = None  # an earlier flight
    floor: Floor | None = None  # of a thermal flight whose frames came into focus together

    @cached_property
    def placed(self) -> Placed:
        """The placements by frame number, without the frames that could not be placed."""
        return Placed(self.frames, self.placements)


@dataclass(frozen=True)
class Unplaced:
    """Marks a flight of which no frame could be placed."""

    TAG: ClassVar[str] = "Unplaced"


@dataclass(frozen=True, eq=False)
class TerrainReference:
    """The DEM that the user gave for a flight, and the take-off point's elevation on the DEM's datum, if known."""

    TAG: ClassVar[str] = "Survey"

    dem: Terrain | None = None
    takeoff_m: float | None = None


@dataclass(frozen=True, eq=False)
class Orthomosaic:
    """A flight's photos on the map: at full size, and then halved again and again, for pages that show many."""

    TAG: ClassVar[str] = "Mosaic"

    grid: Grid
    jpegs: list[bytes]
    masks: list[bytes]  # PNGs


@dataclass(frozen=True, eq=False)
class Sighting:
    """One object as one flight saw it: a track across that flight's frames.

    `error_m` is the radius that holds 95% of true positions, and `log_ratio` the natural log of the likelihood
    ratio of a target to empty ground.
    """

    east_m: float
    north_m: float
    error_m: float
    log_ratio: float
    alert: bool
    matched: bool  # placed from frames that were matched to others
    frames: list[int]  # every frame that had it in view, clearest first
    shown_in: list[int]  # those in which it stands out
    alerts_in: list[int]  # those that would raise an alert alone
    at: NDArray  # (n, 2): its place in each of `frames`
    person: float = math.nan  # the verifier's log odds that it is a person; NaN if it saw none of its peaks
    appearance: NDArray | None = None  # (d,) the unit mean of its peaks' appearance vectors
    moved: bool = False  # it was at another place, or gone, in other frames


@dataclass(frozen=True, eq=False)
class Signatures:
    """The ground about some of a flight's sightings, by which `review.surroundings` knows a place again."""

    sightings: NDArray  # (n,) indices
    colours: NDArray  # (n, 3) BGR, of the things themselves
    rings: NDArray  # (n, rings, spokes, 3) int8

    @classmethod
    def joined(cls, parts: Sequence["Signatures | None"], counts: Sequence[int]) -> "Signatures | None":
        """Return those of several flights, which have these counts of sightings, as one."""
        firsts = np.cumsum([0, *counts])
        own = [
            (first + p.sightings, p.colours, p.rings) for p, first in zip(parts, firsts, strict=False) if p
        ]
        return cls(*map(np.concatenate, zip(*own, strict=True))) if own else None


@dataclass(frozen=True, eq=False)
class Sightings:
    """A flight's sightings as columns. `frames` to `alerting` have a row for each look, one sighting after another.

    `person` to `moved` are None where no sighting has a value, and else NaN, zeros or False for those with none.
    """

    place_m: NDArray  # (n, 2)
    error_m: NDArray
    log_ratio: NDArray
    alert: NDArray
    matched: NDArray
    looks: NDArray
    frames: NDArray
    at: NDArray
    shown: NDArray
    alerting: NDArray
    person: NDArray | None = None
    appearance: NDArray | None = None  # (n, d) float16
    moved: NDArray | None = None
    signatures: Signatures | None = None

    @classmethod
    def of(cls, sightings: Iterable[Sighting]) -> "Sightings":
        each = list(sightings)
        ones = [1] * len(each)
        return cls(
            np.array([(s.east_m, s.north_m) for s in each], float).reshape(-1, 2),
            np.array([s.error_m for s in each], float),
            np.array([s.log_ratio for s in each], float),
            np.array([s.alert for s in each], bool),
            np.array([s.matched for s in each], bool),
            np.array([len(s.frames) for s in each], np.int32),
            np.array([frame for s in each for frame in s.frames], np.int32),
            np.concatenate([np.empty((0, 2)), *(s.at for s in each)], dtype=np.float32),
            np.array([frame in s.shown_in for s in each for frame in s.frames], bool),
            np.array([frame in s.alerts_in for s in each for frame in s.frames], bool),
            stacked(
                [None if math.isnan(s.person) else np.array([s.person], np.float32) for s in each],
                ones,
                np.nan,
            ),
            stacked(
                [None if s.appearance is None else s.appearance[None].astype(np.float16) for s in each],
                ones,
                0,
            ),
            stacked([np.ones(1, bool) if s.moved else None for s in each], ones, False),
        )

    @classmethod
    def joined(cls, parts: Iterable["Sightings"]) -> "Sightings":
        """Return the sightings of one or more flights as one, in the order given."""
        parts = list(parts)
        *always, person, appearance, moved, signed = (
            [getattr(part, f.name) for part in parts] for f in fields(cls)
        )
        counts = list(map(len, parts))
        columns: list[Any] = [
            *map(np.concatenate, always),
            stacked(person, counts, np.nan),
            stacked(appearance, counts, 0),
            stacked(moved, counts, False),
            Signatures.joined(signed, counts),
        ]
        return cls(*columns)

    @cached_property
    def starts(self) -> NDArray:
        """The first look of each, and then the end of the last."""
        return np.r_[0, self.looks.cumsum()]

    @cached_property
    def owners(self) -> NDArray:
        """The sighting of each look."""
        return np.repeat(np.arange(len(self)), self.looks)

    def looks_of(self, index: int) -> slice:
        return slice(self.starts.item(index), self.starts.item(index + 1))

    def __len__(self) -> int:
        return len(self.looks)

    def __iter__(self) -> Iterator[Sighting]:
        columns = (*self.place_m.T, self.error_m, self.log_ratio, self.alert, self.matched)
        for index, row in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            frames = self.frames[looks := self.looks_of(index)]
            lists = (frames, frames[self.shown[looks]], frames[self.alerting[looks]])
            values: list[Any] = [*row, *(each.tolist() for each in lists), self.at[looks]]
            vector = None if self.appearance is None else self.appearance[index]
            values.append(math.nan if self.person is None else self.person.item(index))
            values.append(None if vector is None or not vector.any() else vector)
            yield replace(Sighting(*values), moved=self.moved is not None and self.moved.item(index))


def stacked(parts: Sequence[NDArray | None], counts: Sequence[int], blank: float) -> NDArray | None:
    """Join the parts of an optional column, with `counts` rows of `blank` for each that is None; None if all are."""
    if (known := next((part for part in parts if part is not None), None)) is None:
        return None
    filled = [
        np.full((count, *known.shape[1:]), blank, known.dtype) if part is None else part
        for part, count in zip(parts, counts, strict=True)
    ]
    return np.concatenate(filled)


@dataclass(frozen=True)
class CandidateView:
    """A north-up crop about a candidate, at pixel `x_px`, `y_px` of a frame at its stored size.

    `shown` says whether the candidate stands out in that frame. `jpeg` is empty until the crop has been drawn.
    """

    frame: int
    x_px: float
    y_px: float
    shown: bool
    jpeg: bytes
    twin: bool = False  # it is a dual camera's other picture of the moment of the view before it
    side_m: float | None = None  # where it is wider than the others, as its place is less sure
    note: str = ""  # its temperature, if the camera's calibration gives one


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one flight says of each map cell, kept under the flight's number. None of it depends on the prior.

    The arrays are (rows, columns) on `grid`. `log_ratio` is the log likelihood ratio of a target to empty ground,
    at most 0, and `looks` counts frames up to 255.
    """

    TAG: ClassVar[str] = "Evidence"

    grid: Grid
    log_ratio: NDArray  # with the sightings taken out
    pod: NDArray  # on open ground, if the detector could see from the heights flown
    visible: NDArray  # the probability that it could
    canopy: NDArray
    looks: NDArray
    sightings: Sightings
    merged: int = 1  # how many of the cells that were fused lie along the side of one of these
    scrub: NDArray | None = None  # these, like `canopy`, are fractions of the part of a cell that was seen
    water: NDArray | None = None
    unknown: NDArray | None = None
    clarity: NDArray | None = None  # of each cell's clearest look, from 0 to 1; None from 0.1.0
    integral_pod: NDArray | None = (
        None  # as `pod`, but by the integral image and through whatever cover is there
    )

    @property
    def through(self) -> NDArray:
        """`integral_pod`, or 0 where no frames were integrated."""
        return np.broadcast_to(0.0, self.grid.shape) if self.integral_pod is None else self.integral_pod

    @property
    def quality(self) -> NDArray:
        """`clarity`, or 1 where it was not measured."""
        return np.broadcast_to(1.0, self.grid.shape) if self.clarity is None else self.clarity

    @cached_property
    def cover(self) -> NDArray:
        """(4, rows, columns): the fractions of canopy, scrub, water and unknown ground."""
        maps = self.canopy, self.scrub, self.water, self.unknown
        return np.array([np.zeros_like(self.canopy) if each is None else each for each in maps])


@dataclass(frozen=True)
class Integration:
    """How a thermal flight's frames were integrated, as means over the ground that enough of them show."""

    sights: float  # distinct lines of sight
    transmittance: float  # the fraction of them that reach the floor
    found: float  # the fraction of the floor that came into focus
    canopy: float


@dataclass(frozen=True)
class Performance:
    """How the detector did on a flight, kept under the flight's number. Heights here are AGL."""

    TAG: ClassVar[str] = "Performance"

    model: ObservationModel
    detector: str
    frames: int
    unmatched: int
    planted: int  # how many injected targets the target class rests on; 0 if it came from a calibration
    height_m: float  # medians over the flight's looks
    resolution_m: float
    seen_from_m: float | None = None  # the greatest height from which a test object or a find alerted
    missed_from_m: float | None = None  # the min height from which a test object did not
    blind: float = 0.0  # the probability that the detector saw nothing from the median height
    fly_below_m: float | None = None  # given where the target was too few pixels long
    out_of_scale: bool = False  # the frames were scored at a height that proved wrong, and not again since
    conspicuity: Conspicuity = field(default_factory=Conspicuity)
    viewpoints_m: NDArray | None = None  # (n, 3) east, north and AGL of each frame
    thermal: bool = False
    assumed_blind: float = 0.1  # `blind` before any test object or find; 0.1.0 always took this
    older_model: bool = True  # some frames were scored by an older version, whose POD can be far too high
    relocated: int = 0  # frames that the overlap moved from their tagged place
    ambiguous: int = 0  # frames whose place others speak against, and that earn no POD
    unchecked: int = 0  # frames whose height nothing confirms
    doubted: int = 0  # those of them whose height something speaks against
    masked: float = 0.0  # the mean fraction of a picture that is fixed in the frame, and shows no ground
    integration: Integration | None = None
    either_polarity: int = 0  # frames that were scored as both white-hot and black-hot

    @property
    def sensor(self) -> SensorModel:
        """The model from which this flight's POD, and that of a planned one like it, is worked out."""
        return SensorModel(self.model, self.conspicuity)


@dataclass(frozen=True, eq=False)
class Numbered:
    """What ties a run of candidates' numbers to their objects when poses change. It is kept under the first."""

    TAG: ClassVar[str] = "Numbered"

    frames: NDArray
    at: NDArray  # (n, 2): a place in each of those frames
    place_m: NDArray  # where each lay then, which tells apart two objects that share that place


@dataclass(frozen=True, eq=False)
class LiveAlert:
    """What an alert showed in flight or during a scan, kept under its candidate's number."""

    TAG: ClassVar[str] = "LiveAlert"

    time: str  # ISO 8601, by this computer's clock and with its offset from UTC
    scene: bytes  # a JPEG of the whole picture, about 1000 px wide
    at: tuple[float, float]  # its place in that, as fractions
    crops: list[bytes]  # JPEGs, best first
    thermal: bool = False
    lat_lon: tuple[float, float] | None = None  # only from telemetry
    frame: int | None = None  # the scene's, if it was raised from a running scan's preview

    @property
    def local_s(self) -> float:
        """Its time as a camera's clock would give it, like `Tags.taken_s`."""
        return (datetime.fromisoformat(self.time).replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds()


@dataclass(frozen=True)
class Verdict:
    """A verdict as a plain value, which the review log gives. Only format 1 stored it."""

    TAG: ClassVar[str] = "Verdict"

    kind: str  # found, clue, dismissed or test-object
    candidate: int | None  # None for a test object that was given by its position
    lat: float
    lon: float
    time: str
    note: str = ""
    frames: list[int] = field(default_factory=list)  # the looks that it covers
    undone: bool = False

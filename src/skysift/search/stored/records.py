"""What a search keeps. A change to any field here is a change of the stored format."""

from dataclasses import dataclass, field
from functools import cached_property

from numpy.typing import NDArray

from skysift.belief.model import ObservationModel
from skysift.detect.target import PERSON, Target
from skysift.geo.grid import Grid
from skysift.geo.projection import Projection
from skysift.geo.terrain import Terrain
from skysift.ingest.tags import Tags
from skysift.search.stored.pictures import Map
from skysift.search.stored.placements import Placed, Placements


@dataclass(frozen=True)
class Settings:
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
class Frame:
    """One photo, or one frame of a video, as its tags and the user's options describe it."""

    digest: str
    name: str
    path: str
    tags: Tags
    height_measured: bool
    course_deg: float | None
    resolution_m: float  # of one stored pixel, as the detector took it to be
    time_in_video_s: float | None = None
    detector: str = ""  # the one that scored it

    @property
    def lat_lon(self) -> tuple[float, float]:
        assert self.tags.lat is not None and self.tags.lon is not None
        return self.tags.lat, self.tags.lon

    @property
    def label(self) -> str:
        """What tells a user which frame this is."""
        return label_of(self.path, self.time_in_video_s)


def label_of(path: str, time_in_video_s: float | None) -> str:
    return path if time_in_video_s is None else f"{path} at {time_in_video_s:.2f} s"


@dataclass(frozen=True, eq=False)
class Detection:
    """What the detector made of a frame. Places are shares of the picture's width and height."""

    scores: Map
    peak_at: NDArray  # (n, 2), best first
    peak_score: NDArray
    peak_colour: NDArray  # (n, 3) BGR
    planted: NDArray  # (m, 3): the place and the score of each planted figure


@dataclass(frozen=True, eq=False)
class Pictures:
    reduced: bytes
    crops: list[bytes]  # of the first peaks, in full detail
    crop_boxes: NDArray  # (n, 4): left, top, right, bottom, as shares


@dataclass(frozen=True)
class Cover:
    """What stands on the ground in a frame."""

    height_m: Map
    canopy: Map


@dataclass(frozen=True, eq=False)
class Ground:
    """A registered flight. Heights are above its take-off point."""

    frames: list[int]
    placements: Placements
    terrain: Terrain
    fitted_to: int | None = None  # an earlier flight

    @cached_property
    def placed(self) -> Placed:
        return Placed(self.frames, self.placements)


@dataclass(frozen=True)
class Unplaced:
    """Marks a flight of which no frame could be placed."""


@dataclass(frozen=True, eq=False)
class Survey:
    """What the user said of a flight's ground."""

    dem: Terrain | None = None
    takeoff_m: float | None = None


@dataclass(frozen=True, eq=False)
class Mosaic:
    grid: Grid
    jpeg: bytes
    mask_png: bytes


@dataclass(frozen=True, eq=False)
class Sighting:
    """One object, as one flight saw it."""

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


@dataclass(frozen=True)
class View:
    frame: int
    x_px: float
    y_px: float
    shown: bool
    jpeg: bytes


@dataclass(frozen=True, eq=False)
class Evidence:
    """A flight, folded into a few numbers for each cell. None of them depends on the prior."""

    grid: Grid
    log_ratio: NDArray  # with the sightings taken out
    pod: NDArray  # on open ground, if the detector could see from the heights flown
    visible: NDArray  # the chance that it could
    canopy: NDArray
    looks: NDArray
    sightings: list[Sighting]
    merged: int = 1  # how many of the cells that were fused lie along the side of one of these


@dataclass(frozen=True)
class Performance:
    """How the detector did on a flight."""

    model: ObservationModel
    detector: str
    frames: int
    unmatched: int
    planted: int  # how many figures the target class rests on; 0 if it came from a calibration
    height_m: float  # medians over the flight's looks
    resolution_m: float
    seen_from_m: float | None = None  # the greatest height from which a test object or a find alerted
    missed_from_m: float | None = None  # the least height from which a test object did not
    blind: float = 0.0  # the chance that the detector saw nothing from the median height
    fly_below_m: float | None = None  # given where the target was too few pixels long
    out_of_scale: bool = False  # the frames were scored at a height that proved wrong, and not again since


@dataclass(frozen=True)
class Numbered:
    """What ties a candidate's number to its object when poses change: a place in one frame."""

    frame: int
    at: tuple[float, float]
    reach: tuple[float, float]  # a target's length, likewise as shares of the width and height


@dataclass(frozen=True)
class Verdict:
    kind: str  # found, clue, dismissed or test-object
    candidate: int | None  # None for a test object that was given by its position
    lat: float
    lon: float
    time: str
    note: str = ""
    frames: list[int] = field(default_factory=list)  # the looks that it covers
    undone: bool = False

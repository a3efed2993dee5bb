"""Objects followed through a live picture, so that each raises one alert.

Places are fractions of the newest picture, and may lie outside it. Lengths are fractions of its width.
"""

import math
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from skysift.belief import ObservationModel, level_log_ratio
from skysift.belief.parameters import PARAMETERS
from skysift.flight.alerts import CROP_LENGTHS
from skysift.flight.perception.fusion import USUAL_GROUND
from skysift.register.features import Features
from skysift.register.motion import homography_between, stretch_at, transformed
from skysift.search.evidence.gating import one_to_one, same_colour
from skysift.search.evidence.sightings import APART

TARGET_STRENGTH, TARGET_VARIANCE = 12.0, 6.0  # in deviations of the ground's scores
# A scan's alerts wait in a ranked list, and each of these interrupts a pilot. A log ratio of 7 would find a tenth
# more of the people in the benchmark's streams, for twice the false alerts.
LOG_ALERT = 10.0
MAX_LOOKS = 6  # of one object at one scale that are fused
WALK, LONGEST_WALK_S = 1.0, 3.0  # in its own lengths a second; and for how long that widens its gate
LATELY_S, LATELY_LOOKS = 2.0, 4  # an object that is unseen for longer than both is out of sight
ADRIFT = 0.12  # the gate over ground that cannot be followed, such as water
MAX_REMEMBERED, MAX_RECALLED = 200, 24  # alerts that are known again, and those that one look is matched to
NOWHERE = np.full(2, np.nan)


@dataclass(eq=False)
class LiveTrack:
    """One object. `looks` holds, by the scale's length, each look's viewpoint in metres and its strength."""

    at: NDArray
    length: float
    colour: NDArray
    seen_s: float
    looks: dict[float, deque[tuple[NDArray, float]]] = field(default_factory=dict)
    shown_in: int = 0  # pictures, at any scale
    number: int = 0  # its alert's
    adrift: bool = False  # the ground's motion was lost since it was seen
    # Its first and its latest picture, with its place in each.
    views: list[tuple[Features, NDArray]] = field(default_factory=list)

    @property
    def in_view(self) -> bool:
        return bool((np.abs(self.at - 0.5) < 0.5).all())

    def add_look(self, length: float, strength: float, size_m: float) -> None:
        """Its place in the picture gives the direction from which it is seen, which stands in for a pose."""
        viewpoint_m = np.append((self.at - 0.5) * size_m / length, 0.0)
        self.looks.setdefault(length, deque(maxlen=MAX_LOOKS)).append((viewpoint_m, strength))

    def is_alert(self, min_looks: int) -> bool:
        """Whether its looks at any one scale pass the ratio of an alert, and it showed in enough pictures."""
        return self.shown_in >= min_looks and any(_fused(looks) >= LOG_ALERT for looks in self.looks.values())


def _fused(looks: deque[tuple[NDArray, float]]) -> float:
    """Return the log likelihood ratio of a target to empty ground.

    Looks from one direction are correlated (Teacy et al. 2015), so a hover adds next to nothing.
    """
    viewpoints_m, strengths = map(np.array, zip(*looks, strict=True))
    weights = np.linalg.solve(
        replace(USUAL_GROUND, persistent=0.0).covariance(viewpoints_m), np.ones(len(looks))
    )
    target = replace(USUAL_GROUND, mean=TARGET_STRENGTH, persistent=TARGET_VARIANCE)
    model = ObservationModel(USUAL_GROUND, target, PARAMETERS.robust)
    return float(level_log_ratio(weights @ strengths / weights.sum(), weights.sum(), TARGET_STRENGTH, model))


def carried(motion: NDArray, at: NDArray) -> tuple[NDArray, NDArray]:
    """Return (n, 2) places after the ground's motion, and how many times larger things there have become.

    Outside the picture its nearest edge is followed, as a homography's errors grow without bound there.
    """
    edge = at.clip(0, 1)
    stretch = stretch_at(motion, edge)
    zoom = np.abs(stretch[:, 0, 0] * stretch[:, 1, 1] - stretch[:, 0, 1] * stretch[:, 1, 0]) ** 0.5
    return transformed(motion, edge) + np.einsum("nij,nj->ni", stretch, at - edge), zoom


class LiveTracks:
    """The objects of one kind of picture, whose height is `aspect` times its width."""

    def __init__(self, aspect: float) -> None:
        self.tracks: list[LiveTrack] = []
        self._units = np.array([1.0, aspect])
        self._looks_s, self._lately_s = deque[float](maxlen=LATELY_LOOKS), -math.inf
        self._followed = deque[bool](maxlen=LATELY_LOOKS)  # whether each look's motion was found

    @property
    def alerts(self) -> list[LiveTrack]:
        return [track for track in self.tracks if track.number]

    def move(self, motion: NDArray | None, now_s: float) -> None:
        """Carry all along with the ground. If its motion is unknown, only what is seen again at once keeps a place.

        Where the ground was being followed until now, that is a cut to other ground, and nothing keeps its place.
        """
        is_cut = motion is None and len(self._followed) == LATELY_LOOKS and all(self._followed)
        self._followed.append(motion is not None)
        if motion is None:
            self._looks_s.clear()
        self._looks_s.append(now_s)
        self._lately_s = min(now_s - LATELY_S, self._looks_s[0])
        if motion is not None and self.tracks:
            places, zooms = carried(motion, np.array([track.at for track in self.tracks]))
            for track, at, zoom in zip(self.tracks, places, np.nan_to_num(zooms, nan=1.0), strict=True):
                track.at, track.length = at, track.length * (zoom if track.in_view else 1.0)
        for track in self.tracks:
            track.adrift |= motion is None
            if is_cut or (track.adrift and track.seen_s < self._lately_s):
                track.at = NOWHERE
        alerts = sorted(self.alerts, key=lambda track: track.seen_s)[-MAX_REMEMBERED:]
        self.tracks = alerts + [t for t in self.tracks if not t.number and t.seen_s >= self._lately_s]

    def assign(self, at: NDArray, length: float, colours: NDArray, now_s: float) -> list[LiveTrack]:
        """Return the track of each of one scale's peaks, new if need be. An alert chooses before any other."""
        pairs = [
            (not track.number, away[peak], row, peak)
            for row, track in enumerate(self.tracks)
            for away in [self._gated(track, at, length, colours, now_s)]
            for peak in np.flatnonzero(away < 1).tolist()
        ]
        rows, peaks = np.array([pair[2:] for pair in sorted(pairs)], int).reshape(-1, 2).T
        kept = one_to_one(rows, peaks, np.arange(len(rows)))
        known = dict(zip(peaks[kept].tolist(), rows[kept].tolist(), strict=True))
        assigned = []
        for peak, (place, colour) in enumerate(zip(at, colours, strict=True)):
            if peak in known:
                track = self.tracks[known[peak]]
                # A coarser scale sees a small object only roughly, and a finer one a part of it.
                if track.adrift or abs(math.log(length / track.length)) < 0.5 or not track.number:
                    track.at, track.colour = place, colour
                track.seen_s, track.adrift = now_s, False
            else:
                self.tracks.append(track := LiveTrack(place, length, colour, now_s))
            assigned.append(track)
        return assigned

    def recall(self, features: Features, limit: int = MAX_RECALLED) -> None:
        """Find again the alerts that were not just seen, by matching the pictures in which they were.

        Those that should be in view or near it are tried, and the latest of those that have no place.
        """
        unseen = [track for track in self.alerts if track.seen_s < self._lately_s]
        lost = [track for track in reversed(self.alerts) if np.isnan(track.at).any()]
        near = sorted(
            (t for t in unseen if np.abs(t.at - 0.5).max() < 2), key=lambda t: np.abs(t.at - 0.5).max()
        )
        for track in (*near[:limit], *lost[:limit]):
            for view, at in reversed(track.views):
                if fit := homography_between(view, features, near=at):
                    track.at, track.adrift = carried(fit.matrix, at[None])[0][0], False
                    break

    def alert_at(self, new: LiveTrack, now_s: float) -> LiveTrack | None:
        """Return the earlier alert of which a track is another view or a part, or whose crops show it."""
        away = {
            t: self._gated(t, new.at[None], new.length, new.colour[None], now_s, CROP_LENGTHS / 2)[0]
            for t in self.alerts
        }
        return min((track for track in away if away[track] < 1), key=away.__getitem__, default=None)

    def _gated(
        self,
        track: LiveTrack,
        at: NDArray,
        length: float,
        colours: NDArray,
        now_s: float,
        apart: float = APART,
    ) -> NDArray:
        """Return how far (n, 2) places lie from a track, in its gates. Only its own colour may have walked.

        What has been out of sight is known again only in its old place. Anything else may be someone new, and a
        second alert on one person costs less than none on another.
        """
        shorter, longer = sorted((length, track.length))
        gate = max(apart * shorter, 0.6 * longer)
        walk = WALK * track.length * min(now_s - track.seen_s, LONGEST_WALK_S) + ADRIFT * track.adrift
        may_walk = same_colour(track.colour, colours) & (track.seen_s >= self._lately_s)
        return np.linalg.norm((at - track.at) * self._units, axis=1) / (gate + walk * may_walk)

"""Association: each flight's sightings are joined into tracks, and each track is tied to a candidate's number.

A number belongs for good to an anchor, a pixel of one frame. Tracks are derived again after every scan, and each takes
the number whose anchor it covers. A retained number that no track covers gets a track of its own, placed from its
anchor and with no evidence in it, so that nothing which people have seen or said can leave the list.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skysift.search.evidence.dual_camera import dual_cameras, find_twins
from skysift.search.evidence.gating import one_to_one, same_appearance
from skysift.search.review.log import ReviewState, read_state, run_command
from skysift.search.review.marks import propose_mark, sighting_of
from skysift.search.review.movement import weighed
from skysift.search.review.surroundings import same_places
from skysift.search.stored.events import MARKED, PRECEDENCE, Anchor, ReviewEvent
from skysift.search.stored.records import Evidence, Frame, Numbered, Settings, Sighting, Sightings
from skysift.search.stored.store import Store, UnwritableError

BY_EYE = 0  # stands for the flight of a sighting that was placed from an anchor
# In target lengths. A detector's peak may move from one end of its object to the other, but a mark that is not on
# the body of a known object is another thing, such as a second person beside the first.
PEAK_REACH, MARK_REACH = 1.0, 0.5
FARTHEST_M = 200.0  # outside a flight's map, for an earlier object to be one of its own
UNPLACED_ERROR_M = 30.0  # assumed for a position that is remembered from poses which are gone
LONGEST_RUN = 4096  # of numbers in one record


@dataclass(frozen=True, eq=False)
class Tracks:
    """The sightings of all flights, grouped into one track for each object.

    `seen` holds each flight's sightings in turn, and then those placed from anchors. `flight`, `position` and
    `track` have a row for each sighting, and `strongest` and `number` one for each track.
    """

    seen: Sightings
    flight: NDArray
    position: NDArray  # in its flight's evidence; for `BY_EYE`, the event of its mark, or 0
    track: NDArray
    strongest: NDArray  # for each track, the sighting with the highest ratio
    number: NDArray  # for each track, its candidate's; 0 if it has none yet
    last_number: int  # the highest that had been given

    def __len__(self) -> int:
        return len(self.strongest)

    def sightings(self, track: int) -> list[int]:
        """Return a track's rows of `seen`, ascending."""
        order, starts = self._grouped
        return order[starts[track] : starts[track + 1]].tolist()

    @cached_property
    def _grouped(self) -> tuple[NDArray, list[int]]:
        return np.argsort(self.track, kind="stable"), [0, *np.bincount(self.track).cumsum().tolist()]

    @property
    def marks(self) -> list[int]:
        """The sightings that reviewers made."""
        return np.flatnonzero((self.flight == BY_EYE) & (self.position > 0)).tolist()

    @property
    def detected(self) -> NDArray:
        """Whether each track holds any detection."""
        return self.flight[self.strongest] != BY_EYE

    @property
    def moved(self) -> NDArray:
        """Whether each track's strongest sighting came or went."""
        return np.zeros(len(self), bool) if self.seen.moved is None else self.seen.moved[self.strongest]

    def count_frames(self, among: NDArray) -> NDArray:
        """Return how many frames each track has among some of `seen`'s looks."""
        of_look = self.track[self.seen.owners]
        counts = np.bincount(of_look[among], minlength=len(self))
        keys, times = np.unique(self.flight * len(self) + self.track, return_counts=True)
        # Only a mark, or a second sighting in one flight, shares frames with another.
        for track in {*self.track[self.marks].tolist(), *(keys[times > 1] % max(len(self), 1)).tolist()}:
            looks = np.r_[tuple(map(self.seen.looks_of, self.sightings(track)))]
            counts[track] = len(set(self.seen.frames[looks][among[looks]].tolist()))
        return counts


def associate(store: Store, evidence: Mapping[int, Evidence], review: ReviewState) -> Tracks:
    """Return the tracks of some flights, with one for each retained number and with the marks that stand."""
    seen = weighed(Sightings.joined(each.sightings for each in evidence.values()))
    counts, size_m = [len(each.sightings) for each in evidence.values()], store.get(Settings).target.size_m
    flights, joiner = np.repeat(list(evidence), counts), _Joiner(seen, size_m)
    for flight, dual in dual_cameras(store, evidence).items():
        thermal, colour = flights == flight, flights == dual.colour_flight
        paired = np.bincount(seen.owners, dual.rows(seen.frames) >= 0, len(seen)) > 0
        joiner.add_twins(find_twins(dual, seen, thermal, colour, size_m), paired & thermal, paired & colour)
    for flight, each in evidence.items():
        joiner.add_flight(np.flatnonzero(flights == flight), np.reshape(each.grid.bounds_m, (2, 2)))
    if seen.signatures:
        joiner.merge(same_places(seen, seen.signatures))
    anchors, positions = Anchors.read(store, review), np.concatenate([np.arange(count) for count in counts])
    unnumbered = np.zeros(len(joiner.strongest), int)
    tracks = Tracks(seen, flights, positions, joiner.track, joiner.strongest, unnumbered, anchors.last)
    tracks = _with_numbers(store, tracks, anchors)
    return _with_anchored(store, tracks, anchors, review, list(evidence))


def give_numbers(store: Store, tracks: Tracks, sightings: NDArray) -> Tracks:
    """Number the tracks of these sightings that have none, in order. On a read-only disk the numbers are not kept."""
    if tracks.number[tracks.track[sightings]].all():
        return tracks
    with suppress(UnwritableError), store.transaction():
        # Another reviewer may have come to the same tracks first.
        anchors = Anchors.read(store, read_state(store), after=tracks.last_number)
        tracks, seen = _with_numbers(store, tracks, anchors), tracks.seen
        left, last = sightings[tracks.number[tracks.track[sightings]] == 0], tracks.last_number
        while len(left):
            # Damage takes a whole record, so the low numbers, which get the verdicts, share theirs with few.
            run, left = np.split(left, [min(1 + last // 16, LONGEST_RUN)])
            looks = seen.starts[run]
            store.put(Numbered(seen.frames[looks], seen.at[looks], seen.place_m[run]), last + 1)
            last += len(run)
    number, new = tracks.number.copy(), tracks.track[sightings]
    new = new[number[new] == 0]
    number[new] = tracks.last_number + 1 + np.arange(len(new))
    return replace(tracks, number=number, last_number=tracks.last_number + len(new))


def store_mark(
    store: Store, frame: int, x_px: float, y_px: float, note: str, author: str | None, key: str | None
) -> ReviewEvent:
    """Store a mark, on the candidate that it points at or else under a new number. That choice is never made again."""
    if earlier := read_state(store).done_before(key, MARKED):  # its flight may be off the map by now
        return earlier[0]
    with store.snapshot():
        event, picture = propose_mark(store, frame, x_px, y_px, note)
        tracks = associate(store, store.all(Evidence), read_state(store))
        _, in_frame, in_picture = _near(store, tracks.seen, np.array([frame]), np.array([picture.at]))
    settings, numbers = store.get(Settings), tracks.number[tracks.track]
    assert settings.projection is not None
    away_m = tracks.seen.place_m - settings.projection.east_north((event.lat, event.lon))
    lengths = np.hypot(*away_m.T) / settings.target.size_m
    lengths[in_frame] = in_picture  # which does not depend on the poses
    on = np.flatnonzero((lengths < MARK_REACH) & (numbers > 0))
    known = int(numbers[on[lengths[on].argmin()]]) if len(on) else None

    def decide(state: ReviewState) -> list[ReviewEvent]:
        return [replace(event, candidate=known or Anchors.read(store, state, tracks.last_number).last + 1)]

    with store.transaction():
        [stored] = run_command(store, MARKED, decide, author, key)
        store.put(picture, stored.number)
    return stored


@dataclass(frozen=True, eq=False)
class Anchors:
    """What the numbers are tied to, in columns."""

    numbers: NDArray
    frames: NDArray  # 0 where it is not known
    at: NDArray  # (n, 2) fractions of the frame
    place_m: NDArray  # (n, 2): where each lay when it was numbered
    reach: NDArray  # in target lengths
    retained: NDArray
    precedence: NDArray  # of its verdict, where two numbers prove to be on one object
    last: int  # the highest number ever given, even if damage has taken its anchor

    @classmethod
    def read(cls, store: Store, review: ReviewState, after: int = 0) -> "Anchors":
        """Return those of the numbers above `after`."""
        runs = {first: store.get(Numbered, first) for first in store.numbers(Numbered) if first > after}
        numbers = [np.arange(first, first + len(run.frames)) for first, run in runs.items()]
        named = [number for number in review.first_events.keys() - review.unplaced if number > after]
        logged = [
            review.first_events[n] for n in np.setdiff1d(named, np.concatenate([[0], *numbers])).tolist()
        ]
        projection = store.get(Settings).projection
        assert projection is not None
        place_m = projection.east_north(np.reshape([(e.lat, e.lon) for e in logged], (-1, 2)))
        tied = [*runs.values(), Numbered(*_columns(e.anchor for e in logged), place_m)]
        frames, at, place_m = map(
            np.concatenate, zip(*((r.frames, r.at, r.place_m) for r in tied), strict=True)
        )
        every = np.concatenate([*numbers, np.array([e.candidate for e in logged], int)])
        marked = _key(*_columns(e.anchor for e in review.first_events.values() if e.kind == MARKED))
        precedence = np.zeros(len(every), int)
        for kind, rank in PRECEDENCE.items():
            precedence[np.isin(every, [n for n, said in review.reviews.items() if said.kind == kind])] = rank
        return cls(
            every,
            frames,
            at,
            place_m,
            np.where(np.isin(_key(frames, at), marked), MARK_REACH, PEAK_REACH),
            np.isin(every, review.retained),
            precedence,
            int(max(every.max(initial=after), review.retained.max(initial=0))),
        )


def _columns(anchors: Iterable[Anchor | None]) -> tuple[NDArray, NDArray]:
    known = [anchor or Anchor(0, 0.0, 0.0) for anchor in anchors]
    at = np.array([(anchor.x, anchor.y) for anchor in known], np.float32).reshape(-1, 2)
    return np.array([anchor.frame for anchor in known], np.int32), at


def _with_numbers(store: Store, tracks: Tracks, anchors: Anchors) -> Tracks:
    """Give unnumbered tracks the numbers whose anchors they cover, one to one.

    Among rival claims the close ones come first, of those a find or a clue, then the retained, and then the oldest.
    """
    seen, number = tracks.seen, tracks.number.copy()
    clearest = seen.starts[:-1]  # nearly every number is still where it was given, and needs no search
    still, sightings = _equal_pairs(
        _key(anchors.frames, anchors.at), _key(seen.frames[clearest], seen.at[clearest])
    )
    moved = np.flatnonzero(np.bincount(still, minlength=len(anchors.numbers)) == 0)
    which, near, lengths = _near(store, seen, anchors.frames[moved], anchors.at[moved])
    within = lengths < anchors.reach[moved[which]]
    rows, sightings = np.r_[still, moved[which[within]]], np.r_[sightings, near[within]]
    lengths, claimed = np.r_[np.zeros(len(still)), lengths[within]], tracks.track[sightings]

    free = number[claimed] == 0
    rows, claimed, lengths, sightings = (each[free] for each in (rows, claimed, lengths, sightings))
    drift_m = np.hypot(*(seen.place_m[sightings] - anchors.place_m[rows]).T)
    standing = anchors.numbers[rows], ~anchors.retained[rows], -anchors.precedence[rows]
    order = np.lexsort((drift_m, lengths, *standing, lengths > MARK_REACH))
    kept = one_to_one(rows, claimed, order)
    number[claimed[kept]] = anchors.numbers[rows[kept]]
    return replace(tracks, number=number, last_number=anchors.last)


def _near(store: Store, seen: Sightings, frames: NDArray, at: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return each pair of one of (n,) pixels and a sighting in its frame, and the target lengths between them.

    A look in which the sighting did not stand out is only a projection, which may cross anything, and makes no pair.
    """
    looks, size_m = (
        np.flatnonzero(np.isin(seen.frames, frames) & seen.shown),
        store.get(Settings).target.size_m,
    )
    which, found = _equal_pairs(frames, seen.frames[looks])
    used, row = np.unique(frames[which], return_inverse=True)
    stored = [store.get(Frame, frame) for frame in used.tolist()]
    spans_m = np.reshape(
        [np.multiply((f.tags.width, f.tags.height), f.resolution_m) for f in stored], (-1, 2)
    )
    away_m = np.hypot(*((seen.at[looks[found]] - at[which]) * spans_m[row]).T)
    return which, seen.owners[looks[found]], away_m / size_m


def _with_anchored(
    store: Store, tracks: Tracks, anchors: Anchors, review: ReviewState, flights: list[int]
) -> Tracks:
    """Add a sighting for each mark that stands, and for each other retained number that has no track."""
    settings, number = store.get(Settings), tracks.number.copy()
    assert settings.projection is not None
    places_m, taken = tracks.seen.place_m[tracks.strongest], np.isin(number, review.retained)
    marked = [candidate for candidate, each in review.reviews.items() if each.marks]
    needy = (anchors.retained & ~np.isin(anchors.numbers, number)) | np.isin(anchors.numbers, marked)
    free = np.flatnonzero(~taken)[np.argsort(places_m[~taken, 0])]  # from west to east
    free_east_m, held = places_m[free, 0], np.flatnonzero(np.isin(number, marked))
    track_of = dict(zip(number[held].tolist(), held.tolist(), strict=True))
    added: list[tuple[Sighting, int, int]] = []  # each with its mark's event and its track
    new: dict[int, int] = {}  # the first sighting of each new track, by its number
    for row in np.flatnonzero(needy).tolist():
        candidate, last_m = int(anchors.numbers[row]), anchors.place_m[row]
        if said := review.history.get(candidate):
            last_m = settings.projection.east_north((said[-1].lat, said[-1].lon))
        marks = {mark.number: mark.anchor for mark in review.of(candidate).marks if mark.anchor}
        own = marks or {0: Anchor(int(anchors.frames[row]), *anchors.at[row].tolist())}
        among = flights if marks else ()  # the others may be thousands, and their looks are found when shown
        placed = {
            n: sighting_of(store, anchor, among) or _remembered(anchor, last_m) for n, anchor in own.items()
        }
        if candidate not in track_of:  # its frame may be off the map, or only another flight detects it
            first, reach_m = next(iter(placed.values())), anchors.reach[row] * settings.target.size_m
            near = free[
                slice(*np.searchsorted(free_east_m, (first.east_m - reach_m, first.east_m + reach_m)))
            ]
            away_m = np.where(
                taken[near], np.inf, np.hypot(*(places_m[near] - (first.east_m, first.north_m)).T)
            )
            if away_m.min(initial=np.inf) < reach_m:
                track = track_of[candidate] = int(near[away_m.argmin()])
                number[track], taken[track] = candidate, True
            else:
                track_of[candidate], new[candidate] = len(number) + len(new), len(tracks.seen) + len(added)
        for event, sighting in placed.items():
            if event or candidate in new:
                added.append((sighting, event, track_of[candidate]))
    if not added:
        return replace(tracks, number=number)
    sightings, events, owners = zip(*added, strict=True)
    return Tracks(
        Sightings.joined([tracks.seen, Sightings.of(sightings)]),
        np.r_[tracks.flight, np.full(len(added), BY_EYE)],
        np.r_[tracks.position, events],
        np.r_[tracks.track, owners],
        np.r_[tracks.strongest, np.array(list(new.values()), int)],
        np.r_[number, np.array(list(new), int)],
        tracks.last_number,
    )


def _remembered(anchor: Anchor, place_m: NDArray) -> Sighting:
    """Return the sighting of an anchor whose frame is being placed again, could not be placed, or was lost."""
    east_m, north_m = place_m.tolist()
    at = np.array([(anchor.x, anchor.y)])
    return Sighting(east_m, north_m, UNPLACED_ERROR_M, -math.inf, False, False, [anchor.frame], [], [], at)


class _Joiner:
    """Joins each flight's sightings to the tracks of those before it."""

    def __init__(self, seen: Sightings, size_m: float) -> None:
        self.seen, self.size_m = seen, size_m
        self.track, self.strongest = np.full(len(seen), -1), np.empty(0, int)
        self._first_m = np.empty((0, 2))  # where each track was first seen
        self._twin, self._compared = np.full(len(seen), -1), list[tuple[NDArray, NDArray]]()

    def add_twins(self, twins: tuple[NDArray, NDArray], thermal: NDArray, colour: NDArray) -> None:
        """Take a dual camera's pairs. Its other sightings that are flagged were compared too, and are not one."""
        self._twin[np.maximum(*twins)] = np.minimum(*twins)
        self._compared += [(thermal, colour), (colour, thermal)]

    def add_flight(self, new: NDArray, corners_m: NDArray) -> None:
        (west, south), (east, north) = corners_m + np.array([[-FARTHEST_M], [FARTHEST_M]])
        x, y = self._first_m.T
        near = np.flatnonzero((x > west) & (x < east) & (y > south) & (y < north))
        again = new[self._twin[new] >= 0]
        tracks = self.track[self._twin[again]]
        if len(near) and len(new):
            mine, theirs = self._same_objects(new, self.strongest[near])
            others, known = new[mine], near[theirs]
            free = ~np.isin(others, again) & ~np.isin(known, tracks)
            for ours, beside in self._compared:
                free &= ~(ours[others] & beside[self.strongest[known]])
            again, tracks = np.r_[again, others[free]], np.r_[tracks, known[free]]
        self.track[again] = tracks
        stronger = self.seen.log_ratio[again] > self.seen.log_ratio[self.strongest[tracks]]
        self.strongest[tracks[stronger]] = again[stronger]
        first = new[self.track[new] < 0]
        self.track[first] = len(self.strongest) + np.arange(len(first))
        self.strongest = np.concatenate([self.strongest, first])
        self._first_m = np.concatenate([self._first_m, self.seen.place_m[first]])

    def merge(self, pairs: NDArray) -> None:
        """Make one track of those of each of (n, 2) sightings, unless some frame shows them side by side.

        Poses disagree about such a thing, so the sighting that most matched frames show stands for it.
        """
        s, pairs = self.seen, pairs[self._could_be_one(*pairs.T)]
        if not len(pairs):
            return
        shown = {track: set[int]() for track in self.track[pairs].ravel().tolist()}
        for index in np.flatnonzero(np.isin(self.track, list(shown))).tolist():
            shown[self.track.item(index)].update(
                s.frames[looks := s.looks_of(index)][s.shown[looks]].tolist()
            )
        support, into = np.bincount(s.owners, s.shown) * s.matched, np.arange(len(self.strongest))
        for pair in self.track[pairs]:
            lesser, greater = sorted(into[pair].tolist(), key=lambda track: support[self.strongest[track]])
            if shown[lesser].isdisjoint(shown[greater]):
                into[into == lesser] = greater
                shown[greater] |= shown[lesser]
        kept, renumbered = np.unique(into, return_inverse=True)
        self.track, self.strongest, self._first_m = (
            renumbered[self.track],
            self.strongest[kept],
            self._first_m[kept],
        )

    def _could_be_one(self, ours: NDArray, theirs: NDArray) -> NDArray:
        """An alert must not vanish behind another thing: one of another appearance, or one that stayed when it went."""
        s = self.seen
        alike = same_appearance(s.appearance, ours, theirs) | ~(s.alert[ours] & s.alert[theirs])
        return alike if s.moved is None else alike & (s.moved[ours] == s.moved[theirs])

    def _same_objects(self, new: NDArray, old: NDArray) -> tuple[NDArray, NDArray]:
        """Pair a flight's sightings one to one with earlier ones, after taking out the GPS's shift between them."""
        from scipy.spatial import KDTree  # slow to import, and one flight does without

        s, close_m = self.seen, 0.9 * self.size_m + 0.3
        before, after = s.place_m[old], s.place_m[new]
        tree, strong = KDTree(before, balanced_tree=False), np.flatnonzero(s.alert[new])[:200]
        about = tree.query_ball_point(after[strong], math.sqrt(2) * np.minimum(s.error_m[new[strong]], 8.0))
        pairs = [(i, j) for i, others in zip(strong, about, strict=True) for j in others if s.alert[old[j]]]
        if pairs:
            steps = np.array([before[j] - after[i] for i, j in pairs])
            agree = np.hypot(*(axis[:, None] - axis for axis in steps.T)) < close_m / 2
            after = after + steps[agree[np.argmax(agree.sum(axis=1) - 0.01 * np.hypot(*steps.T))]].mean(
                axis=0
            )
        distance, nearest = tree.query(after)
        other = old[nearest]
        error_m = np.maximum(s.error_m[new], s.error_m[other])
        within = distance < np.where(s.matched[new] & s.matched[other], close_m, error_m)
        within &= self._could_be_one(new, other)
        alike = np.flatnonzero(within & ((distance < close_m) | (s.alert[new] == s.alert[other])))
        kept = alike[one_to_one(alike, nearest[alike], np.argsort(distance[alike], kind="stable"))]
        return kept, nearest[kept]


def _key(frames: NDArray, at: NDArray) -> NDArray:
    """Return 64 bits for each place in a frame. The odd factor spreads the frame's number over them all."""
    bits = np.ascontiguousarray(at, np.float32).view(np.uint64)[:, 0]
    return bits ^ (frames.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def _equal_pairs(ours: NDArray, theirs: NDArray) -> tuple[NDArray, NDArray]:
    """Return the two indices of every pair of equal values."""
    our_order, their_order = np.argsort(ours), np.argsort(theirs)
    first, end = (np.searchsorted(theirs[their_order], ours[our_order], side) for side in ("left", "right"))
    counts = end - first
    found = np.repeat(end - counts.cumsum(), counts) + np.arange(counts.sum())
    return np.repeat(our_order, counts), their_order[found]

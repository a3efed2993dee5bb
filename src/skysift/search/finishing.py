"""Everything between the stored frames and the stored evidence. Each step is kept whole, so it can resume.

No transaction is open while anything is worked out, since a reviewer's verdict would have to wait for it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from skysift.belief.cumulative_pod import in_same_light
from skysift.detect.target import PERSON
from skysift.errors import InputError
from skysift.geo.projection import Projection
from skysift.parallel import Executor
from skysift.search.assessed.assessment import NotReady
from skysift.search.assessed.regions import keep_merged
from skysift.search.evidence.dual_camera import pair_cameras
from skysift.search.evidence.integration import with_integral
from skysift.search.evidence.looks import RESCALE_BEYOND
from skysift.search.evidence.registration import find_cover, place_flight
from skysift.search.evidence.scored import SCORES, fuse_scores
from skysift.search.evidence.tiles import fuse_flight
from skysift.search.flights import FlightIndex
from skysift.search.frames.elevation import check_terrain_reference
from skysift.search.frames.flights import assign_flights
from skysift.search.frames.reading import typical_gsd_m
from skysift.search.review.live import locate_alerts, locate_previewed, place_alerts
from skysift.search.review.log import known_targets
from skysift.search.review.movement import with_movement
from skysift.search.review.orthomosaic import draw_flight
from skysift.search.review.surroundings import GroundTiles, with_signatures
from skysift.search.stored.events import Outdated
from skysift.search.stored.packing import pack
from skysift.search.stored.records import (
    Evidence,
    Frame,
    Orthomosaic,
    Performance,
    Reconstruction,
    Settings,
    TerrainReference,
    Unplaced,
)
from skysift.search.stored.store import Store

TOO_LITTLE = "too little ground was searched at its true scale; scan the photo again"

Reread = Callable[[dict[int, Frame], Reconstruction], None]


def settle_flights(store: Store, met: set[int]) -> Projection:
    """Give new frames to flights, and return the search's projection, which the first flight fixes.

    `met` is as for `assign_flights`.
    """
    with store.transaction():
        settings = store.get(Settings)
        if (projection := settings.projection) is None:
            places = sorted(frame.lat_lon for frame in store.all(Frame).values())
            projection = Projection(*np.round(places[len(places) // 2], 2).tolist())
            store.put(replace(settings, projection=projection))
        assign_flights(store, met)
    return projection


def finish(store: Store, executor: Executor, reread: Reread | None = None) -> None:
    """Register, fuse and draw each flight that has no evidence yet, or whose evidence a verdict has outdated.

    The caller holds the search's lock. `reread` is given the frames of `at_true_scale`, to score again those whose
    files are at hand. Raise `NotReady` if there are no frames, and `InputError` if none could be placed.
    """
    if not store.flights():
        raise NotReady(f"{store.folder} holds no photos yet; scan some into it.")
    projection = settle_flights(store, set())
    done = {*store.numbers(Evidence), *store.numbers(Unplaced)} - set(store.numbers(Outdated))
    for flight in store.flights():
        if flight is None or flight in done:
            continue
        outdated = store.find(Outdated, flight)
        _finish_flight(store, flight, projection, executor, reread)
        with store.transaction():
            if store.find(Outdated, flight) == outdated:  # else a verdict came in meanwhile
                store.drop(Outdated, flight)
    if not store.numbers(Evidence):
        reasons = list(store.skipped().values())
        raise InputError(f"No photo could be placed: {max(set(reasons), key=reasons.count)}.")
    pair_cameras(store)
    keep_merged(store)


def _finish_flight(
    store: Store, flight: int, projection: Projection, executor: Executor, reread: Reread | None
) -> None:
    store.put(FlightIndex.of(store, flight), flight)
    if (settings := store.get(Settings)).detector == SCORES:
        exact, evidence, performance = fuse_scores(store, flight, settings.top)
        store.put(exact, flight)
        _keep(store, flight, exact, evidence, performance, executor)
        return
    if (reconstruction := store.find(Reconstruction, flight)) is None:
        frames = {number: store.get(Frame, number) for number in store.flights()[flight]}
        reconstruction = place_flight(
            store,
            flight,
            frames,
            reference := store.find(TerrainReference, flight) or TerrainReference(),
            projection,
            executor,
        )
        try:
            check_terrain_reference(reference, reconstruction, frames[reconstruction.frames[0]])
        except InputError as error:
            store.drop(TerrainReference, flight)
            raise InputError(
                f"{error} The photos are kept, without it: `skysift update {store.folder}` finishes them."
            ) from None
        save_reconstruction(store, flight, reconstruction, executor)
    if reread:
        reread(at_true_scale(store, reconstruction, executor), reconstruction)
    _fuse(store, flight, reconstruction, executor)


def save_reconstruction(
    store: Store, flight: int, reconstruction: Reconstruction, executor: Executor
) -> None:
    """Store a flight's reconstruction, after the land cover of its frames, on which readers of it rely."""
    find_cover(store, reconstruction, executor)
    store.put(reconstruction, flight)


def at_true_scale(store: Store, reconstruction: Reconstruction, executor: Executor) -> dict[int, Frame]:
    """Return, by number, the frames that were scored at a wrong GSD, as over a hillside, each with the true one."""
    frames, cameras = {}, [placement.camera for placement in reconstruction.placed.values()]
    true_m = executor.quiet.spread("", partial(typical_gsd_m, terrain=reconstruction.terrain), cameras, 32)
    for number, gsd_m in zip(reconstruction.placed, true_m, strict=True):
        frame = store.get(Frame, number)
        if abs(math.log(gsd_m / frame.resolution_m)) > math.log(RESCALE_BEYOND):
            frames[number] = replace(frame, resolution_m=gsd_m)
    return frames


def _fuse(store: Store, flight: int, reconstruction: Reconstruction, executor: Executor) -> None:
    reasons = dict(zip(reconstruction.frames, reconstruction.placements.reasons, strict=True))
    fused = fuse_flight(store, reconstruction, known_targets(store), executor)
    for number in fused.too_small:
        reasons[number] = TOO_LITTLE
    with store.transaction():
        for number, reason in reasons.items():
            store.unskip_frame(number)
            if reason:
                store.skip(store.get(Frame, number).label, reason)
        if fused.results is None:
            store.put_views(flight, [])
            store.put(Unplaced(), flight)
            for kind in (Evidence, Orthomosaic, Performance):
                store.drop(kind, flight)
            return
    evidence, integration = with_integral(store, reconstruction, fused.results[0], executor)
    _keep(
        store, flight, reconstruction, evidence, replace(fused.results[1], integration=integration), executor
    )


def _with_checks(performance: Performance, reconstruction: Reconstruction) -> Performance:
    placements = list(reconstruction.placed.values())
    return replace(
        performance,
        relocated=sum(each.checks.relocated for each in placements),
        ambiguous=sum(each.checks.ambiguous for each in placements),
        unchecked=sum(each.checks.unchecked for each in placements),
        doubted=sum(each.checks.doubted for each in placements),
        masked=float(np.mean([0.0 if each.mask is None else each.mask.mean() for each in placements])),
    )


def _compared(store: Store, flight: int, evidence: Evidence) -> Evidence:
    """Return a colour flight's evidence with its signatures and what moved. Store what it shows of other flights'."""
    tiles = GroundTiles(store)
    evidence = replace(evidence, sightings=with_signatures(tiles, flight, evidence.sightings))
    if store.get(Settings).target != PERSON:  # nothing else that is searched for walks about
        return evidence
    done = [n for n in store.numbers(Evidence) if n != flight and not store.get(Performance, n).thermal]
    spans_s = {n: index.taken_s if (index := store.find(FlightIndex, n)) else None for n in [*done, flight]}
    numbers = sorted(spans_s, key=lambda n: (spans_s[n] or (math.inf,), n))
    lights = ([numbers[k] for k in sorted(light)] for light in in_same_light([spans_s[n] for n in numbers]))
    light = next(each for each in lights if flight in each)
    for number in set(light) - {flight}:
        other = store.get(Evidence, number)
        if (among := evidence.grid.cells_at(other.sightings.place_m) >= 0).any():
            seen = with_movement(tiles, number, other.sightings, light, among)
            store.put(replace(other, sightings=seen), number)
    return replace(evidence, sightings=with_movement(tiles, flight, evidence.sightings, light))


def _keep(
    store: Store,
    flight: int,
    reconstruction: Reconstruction,
    evidence: Evidence,
    performance: Performance,
    executor: Executor,
) -> None:
    size_m = store.get(Settings).target.size_m
    if not performance.thermal and performance.detector != SCORES:
        evidence = _compared(store, flight, evidence)
    mosaic, views = draw_flight(store, reconstruction, evidence.grid, evidence.sightings, size_m, executor)
    either = sum(store.get(Frame, number).either_polarity for number in reconstruction.placed)
    performance = replace(_with_checks(performance, reconstruction), either_polarity=either)
    packed, located = [pack(each) for each in views], locate_alerts(store, reconstruction, evidence.sightings)
    with store.transaction():
        located += locate_previewed(store, reconstruction, evidence.sightings)
        place_alerts(store, located)  # before anyone can give their objects other numbers
        for record in (evidence, performance, mosaic):
            store.put(record, flight)
        store.put_views(flight, packed)

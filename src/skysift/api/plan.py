"""Plan the next flight, check it, and write its files."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from skysift import options as o
from skysift.api.limits import FlightLimits, read_tracks
from skysift.api.plan_setup import PlanRequest, PlanSetup
from skysift.belief.cumulative_pod import CAUSES
from skysift.errors import InputError
from skysift.export.briefing import briefing_page
from skysift.export.plan_files import MissionFormat, briefing_path, mission_formats, rendered, write_all
from skysift.export.text import minutes, percent
from skysift.geo.districts import districts_over
from skysift.geo.grid import Grid
from skysift.plan.line_of_sight import BLOCKED, MARGINAL
from skysift.plan.mission import Mission
from skysift.plan.objective import compile_kernels
from skysift.plan.optimiser import Clock, PlanSpec
from skysift.plan.planner import Plan, make_plan
from skysift.plan.site import fans
from skysift.search.assessed.coverage import greatest
from skysift.search.objective import SearchObjective
from skysift.search.stored.practice import is_simulated
from skysift.search.stored.store import UnwritableError
from skysift.search.stored.unread import unread_warning

MAX_BATTERIES = 20  # for each drone
MAX_SECONDS = 20.0  # of planning, unless the user gives more
MAX_NAMED = 20  # candidates, in a note
MIN_PROBABILITY = 0.01  # of finding a target that is in the photos
BRIEFING_S, MISSION_S = 0.25, 0.03  # kept back from the planning time, to write each
TERRAIN_S = 0.5  # and to draw contours and lines of sight


@dataclass(frozen=True, eq=False)
class PlanOutcome:
    """A plan whose files have been written, with one mission for each battery of each drone."""

    plan: Plan
    missions: list[Mission]
    files: list[Path]  # with the briefing last
    basis: str  # what the POS rests on
    notes: list[str]
    earlier: list[Path]  # the folders into which an earlier plan of the same name was moved
    limited_by: str  # the key in `CAUSES` of what cuts the POD most
    pod_note: str  # what the POD is for, and that cause, in words


@o.naming_arguments(o.PLAN_OPTIONS)
def plan_flight(request: PlanRequest, clock: Clock = time.monotonic, spent_s: float = 0.0) -> PlanOutcome:
    """Plan the next flight and write its files. Nothing is written unless every route has passed every check.

    Starting up, which took `spent_s`, reading, and compiling the kernels after installing all come out of the
    planning time, but leave it at least half.
    """
    o.require_instance("request", request, PlanRequest)
    formats, started_s = mission_formats(request.outputs), clock() - spent_s
    setup, count = PlanSetup.read(request, formats), request.drones * (request.batteries or 1)
    builder = setup.builder(count)
    compile_kernels()
    seconds = request.seconds or (MAX_SECONDS if request.pod else min(9.0 + count, MAX_SECONDS))
    writing_s = BRIEFING_S + MISSION_S * count * len(formats) + TERRAIN_S * (not builder.site.relief.level)
    left_s = max(seconds - (clock() - started_s) - writing_s, seconds / 2)
    tracks = read_tracks(request.track, setup.projection)
    spec = PlanSpec(
        request.drones,
        request.batteries or 1,
        left_s,
        request.pattern,
        tracks,
        request.corridor_m,
        request.close_looks,
        request.seed,
        setup.pads_m,
    )
    if request.pod is None:
        plan = make_plan(builder, setup.objective, spec, clock)
    else:
        plan = _plan_for_pod(setup, spec, request.pod, clock)
    _check_worth_flying(plan, setup)
    missions = [
        Mission.of(sortie, plan.builders[sortie.drone], setup.projection, _simulated(setup))
        for sortie in plan.sorties
    ]
    basis, notes = _basis(setup, plan), list(_notes(setup, plan, formats))
    limited_by = greatest(plan.losses)
    pod_note = f"POD is for a {setup.target.name} keeping still, and is lowered most by {CAUSES[limited_by]}."
    files = rendered(request.outputs, missions)
    try:
        setup.keep_limits()
    except UnwritableError:
        notes.append(
            "The search cannot be changed, so it does not keep these limits: give them to every plan."
        )
    files[briefing_path(request.outputs)] = briefing_page(
        plan, missions, setup.objective, request.outputs, basis, notes, pod_note, setup.last_known_m
    )
    return PlanOutcome(
        plan, missions, list(files), basis, notes, write_all(files, request.outputs), limited_by, pod_note
    )


def _plan_for_pod(setup: PlanSetup, spec: PlanSpec, pod: float, clock: Clock) -> Plan:
    """Return the plan with the fewest batteries that reaches a POD.

    Each battery adds less than the one before, so a step in proportion to what is lacking never goes too far.
    """
    within = None if setup.area is None else setup.objective.within(setup.area)
    if (before := within[0] if within else setup.objective.pod_after(0.0)) >= pod:
        raise InputError(f"The search has already reached a POD of {before:.0%}.")
    batteries, earlier, earlier_pod, end_s = 1, 0, before, clock() + spec.seconds
    while True:
        trial = replace(spec, batteries=batteries, seconds=max(end_s - clock(), 0.0) / 4)
        plan = make_plan(setup.builder(spec.drones * batteries), setup.objective, trial, clock)
        if (reached := plan.forecast.pod) >= pod:
            return plan
        rate = (reached - earlier_pod) / (batteries - earlier)
        if batteries == MAX_BATTERIES or rate * (MAX_BATTERIES - batteries) < (pod - reached) / 2:
            why = "the planning time ran out" if trial.seconds == 0 else "more batteries add too little"
            raise InputError(
                f"One plan cannot reach a POD of {pod:.0%}: it gets to {reached:.0%} with {len(plan.sorties)} "
                f"batter{'y' if len(plan.sorties) == 1 else 'ies'}, and {why}. Ask for less, fly lower, "
                "give more --seconds, or scan this flight and plan again from its search."
            )
        earlier, earlier_pod = batteries, reached
        batteries = min(batteries + max(math.floor((pod - reached) / rate), 1), MAX_BATTERIES)


def _check_worth_flying(plan: Plan, setup: PlanSetup) -> None:
    forecast, imaging = plan.forecast, plan.builder.imaging
    if forecast.pos > MIN_PROBABILITY * forecast.in_view:
        return
    if not forecast.in_view:
        raise InputError("No ground that may hold the target can be photographed from this launch point.")
    length_px = setup.target.size_m * imaging.lenses[0].focal_px / imaging.height_m
    lower = (
        "--height"
        if imaging.height_m > plan.builder.site.rules.floor_m
        else "--obstacle-height, if that is safe"
    )
    raise InputError(
        f"This flight would find nothing. From {imaging.height_m:g} m the target is {length_px:.0f} pixels long, "
        f"and under {MIN_PROBABILITY:.0%} of those in the photos would raise an alert. Lower {lower}, or use a "
        "sharper camera or another detector."
    )


def _kept_limits(setup: PlanSetup) -> list[str]:
    """Return the limits in force that come from the search, and not from this request or the defaults."""
    request, limits, usual = setup.request, setup.limits, FlightLimits()
    zones = [zone for zone in limits.zones if not (request.no_fly and zone.name == request.no_fly.name)]
    return [
        *(f"the no-fly zones of {zone.name}" for zone in zones),
        *[f"obstacles of {limits.obstacle_m:g} m"]
        * (request.obstacle_m is None and limits.obstacle_m != usual.obstacle_m),
        *[f"a ceiling of {limits.ceiling_m:g} m"]
        * (request.ceiling_m is None and limits.ceiling_m != usual.ceiling_m),
    ]


def _no_return_m2(plan: Plan, setup: PlanSetup) -> float:
    """Return the ground to be searched, within range, that is left out only for the sake of the return."""
    site = plan.builder.site
    ground = shapely.box(*site.bounds_m) & shapely.Point(site.launch_m).buffer(plan.builder.range_m / 2)
    lost = plan.avoided - site.cliffs - site.behind_no_fly
    if site.area is not None:
        return (lost & ground & site.area).area
    grid = Grid.covering(site.bounds_m, plan.builder.imaging.swath_m / 2)
    sought_m = grid.centres_m(np.flatnonzero(setup.objective.mass(grid)))
    return float(shapely.contains_xy(lost & ground, *sought_m.T).sum() * grid.cell_m**2)


def _simulated(setup: PlanSetup) -> bool:
    folder, objective = setup.request.search, setup.objective
    return bool(
        folder
        and isinstance(objective, SearchObjective)
        and is_simulated(folder, objective.assessment.settings)
    )


def _basis(setup: PlanSetup, plan: Plan) -> str:
    if setup.request.search:
        aim = (
            "the share of the unfound targets that this plan's photos will show"
            if setup.target.many
            else "the chance that this plan's photos will show the subject"
        )
        return (
            f"POS is {aim} as an alert, by the detector as measured on the search. It and the POD are for a "
            f"{setup.target.name} keeping still, if the light is as good as on the last flight."
        )
    if setup.request.swath_m:
        return "POS is the probability inside the swath; the sensor is taken to miss nothing."
    mapped = districts_over(setup.projection, plan.builder.site.bounds_m)
    ground = "in the prepared land cover" if mapped else "in the open, or under any cover that you gave"
    ground = "under an assumed canopy" if setup.request.forest and not mapped else ground
    return f"POS, the chance of a find, is an estimate for a {setup.target.name} {ground}. A scan will measure it."


def _notes(setup: PlanSetup, plan: Plan, formats: Sequence[MissionFormat]) -> Iterator[str]:
    """Yield what a pilot would not expect."""
    request, builder, sorties = setup.request, plan.builder, plan.sorties
    site, rules, imaging, aircraft = builder.site, builder.site.rules, builder.imaging, builder.aircraft
    sites = {sortie.drone: plan.builders[sortie.drone].site for sortie in sorties}
    if _simulated(setup):
        yield "SIMULATED: this plan is for a simulated search. Do not fly it."
    if isinstance(setup.objective, SearchObjective) and (warning := setup.objective.assessment.pod_warning):
        yield warning + " That POD does not count towards the one asked for." * bool(request.pod)
    if setup.guessed_aircraft and (formats or not imaging.disc):
        camera = (
            f", with the camera of flight {setup.objective.flight}"
            if isinstance(setup.objective, SearchObjective)
            else ""
        )
        yield (
            f"No aircraft was chosen, so this plan is for a {aircraft.name}{camera}. "
            "If you fly another, choose it and plan again, since speeds and batteries differ."
        )
    if kept := _kept_limits(setup):
        yield f"As before in this search: {', '.join(kept)}."
    if not setup.has_prior:
        yield "The search has no prior or area, so this plan covers only the box round its photos."
    if setup.area is not None and setup.last_known_m is not None:
        yield "The POS includes the ground outside the area that the photos will show."
    if site.relief.level and not request.flat:
        yield "Terrain was not checked: the heights take the ground to be level."
    if site.relief.prepared:
        yield from dict.fromkeys(
            n for each in districts_over(setup.projection, site.bounds_m) for n in each.notes
        )
    if rules.obstacle_m < setup.limits.obstacle_m:
        yield f"At {imaging.height_m:g} m this route does not clear obstacles of {setup.limits.obstacle_m:g} m."
    if isinstance(setup.objective, SearchObjective):
        if unread := setup.objective.assessment.unread:
            yield f"This plan does not know what some photos show. {unread_warning(unread)}"
        boxes = [shapely.box(*region.grid.bounds_m) for region in setup.objective.assessment.regions]
        if (far_m := shapely.distance(boxes, shapely.Point(site.launch_m)).max()) > builder.range_m / 2:
            yield f"Part of the search lies {far_m / 1000:.1f} km away, out of range. Plan for it separately."
        usual_m = setup.objective.performance.resolution_m * imaging.lenses[0].focal_px
        if rules.floor_m > 1.1 * usual_m:
            yield (
                f"Even a close look, from {rules.floor_m:g} m, shows less detail than flight "
                f"{setup.objective.flight} did; matching it means flying at {usual_m:.0f} m. "
                f"Give a lower obstacle height if nothing there is {rules.obstacle_m:g} m tall."
            )
    if imaging.forest:
        yield (
            f"To see under trees, photos are {imaging.spacing_m:g} m and lanes {imaging.swath_m:.0f} m apart. "
            "Fly at night or under cloud: sunlit crowns hide more than the POS allows for."
        )
    if setup.target.name == "fawn" and not imaging.lenses[0].thermal:
        yield "This camera is not thermal. A fawn in tall grass seldom shows in colour, whatever the POS says."
    if formats and imaging.swath_m > (width_m := 2 * imaging.half_view[0] * imaging.height_m):
        yield f"The photos are only {width_m:.0f} m wide, so they will not cover the swath of {imaging.swath_m:g} m."
    if formats and max(sortie.battery_s for sortie in sorties) > 60 * aircraft.minutes:
        yield f"A flight is longer than the {aircraft.minutes:g} minutes that the {aircraft.name}'s battery lasts."
    if max(len(sortie.waypoints_m) for sortie in sorties) > 0.95 * builder.budget.waypoints:
        yield (
            f"A mission holds at most {builder.budget.waypoints:g} waypoints, "
            "and that, not the battery, ends a flight."
        )
    if (highest_m := max(sortie.return_above_ground_m for sortie in sorties)) > rules.ceiling_m + 0.5:
        yield f"After a lost link the straight way home may pass {highest_m:.0f} m above low ground, over the ceiling."
    if (transit_m := max(own.transits.length for own in sites.values())) > 10:
        yield f"A route crosses {transit_m:.0f} m outside the area, to reach it or between its parts."
    if site.area is not None:
        inside = site.area.buffer(3)
        if any(
            (
                fans(
                    shapely.LineString(sortie.waypoints_m[:, :2]).buffer(0.1, 1), sites[sortie.drone].launch_m
                )
                - inside
                - sites[sortie.drone].transits.buffer(3)
            ).area
            > 100
            for sortie in sorties
        ):
            yield "After a lost link the straight way home may leave the area."
        if (far_m2 := (site.area - shapely.Point(site.launch_m).buffer(builder.range_m / 2, 64)).area) > 100:
            yield f"{far_m2 / 1e4:,.2f} ha of the area are out of range from this launch point."
    if markers := setup.no_fly.markers:
        yield f"Markers in {request.no_fly} are not avoided, and it has {markers}. Draw a polygon round each hazard."
    if setup.limits.zones and request.return_over_no_fly:
        yield "After a lost link the straight way home may cross a no-fly zone."
    elif setup.limits.zones and not site.behind_no_fly.is_empty:
        yield "Ground behind a no-fly zone is not flown, as a lost link would bring the drone home through the zone."
    for sortie, sight in zip(sorties, plan.sights, strict=False):
        if blocked_m := sight.length_m(BLOCKED):
            yield (
                f"Drone {sortie.drone}, battery {sortie.battery} is behind terrain for {blocked_m:,.0f} m, first "
                f"{minutes(sight.first_s(BLOCKED))} after take-off. Its pilot will not see it there, and will "
                "probably lose the link. Post an observer, or launch from higher ground."
            )
    if marginal_m := sum(sight.length_m(MARGINAL) for sight in plan.sights):
        yield f"For {marginal_m:,.0f} m of route the line to the pilot barely clears the ground: the link may fail."
    if "contour" in plan.patterns and not request.pattern and plan.kind != "contour":
        yield (
            "The ground is steep. With --pattern set to contour, the lanes follow the contours and hold their "
            f"height, for a POS of {percent(plan.patterns['contour'])}."
        )
    if not site.cliffs.is_empty:
        yield "Some ground is not flown over, being too steep for any height between the obstacles and the ceiling."
    if (no_return_m2 := _no_return_m2(plan, setup)) > 100:
        yield (
            f"{no_return_m2 / 1e4:,.2f} ha {'within range' if site.area is None else 'of the area'} are not flown: "
            "the level way home from there after a lost link would be too near high ground, or over the ceiling of "
            "low ground. Search them from a launch point nearer to their own height"
            f"{'' if rules.return_over_ceiling else ', or give --return-over-ceiling if you may fly so high'}."
        )
    if (cut_off_m2 := sum(own.cut_off.area for own in sites.values())) > 100:
        yield (
            f"{cut_off_m2 / 1e4:,.2f} ha of the area are not flown, as the drone nearest to them cannot reach them "
            "without leaving it. Search them from another launch point."
        )
    if len(sites) > 1 and not request.pads:
        yield (
            "Each drone must take off from its own pad, which the briefing gives. The pads were chosen from the map "
            "alone: if one is not open ground, plan again with --pad."
        )
    leads = setup.objective.leads
    if missed := leads.most_urgent(MAX_NAMED + 1, ~np.isin(leads.id, [lead.id for lead in plan.close_looks])):
        named = ", ".join(str(lead.id) for lead in missed[:MAX_NAMED])
        yield f"No close look at candidates {named}{' and others' * (len(missed) > MAX_NAMED)}."
    if (drones := len(sites)) < request.drones:
        yield f"There is work and room for only {drones} of the {request.drones} drones."
    elif len(sorties) < request.drones * (request.batteries or 1):
        yield f"Only {len(sorties)} of the batteries are needed."

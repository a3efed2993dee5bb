"""The value of a route: the confirmations that it can expect, each counted less the later it comes.

A route is rows of east, north, level, mode and stop, as in an `Aim`. Ground is valued a lane at a time, and leads
a frame at a time. Whatever the route or another drone's has already taken is not there to be gained again.
"""

import math
from typing import NamedTuple

from numpy.typing import NDArray

from skysift.flight.planners.prospects import (
    CHANCE,
    EAST,
    NEED,
    NORTH,
    Prospects,
)
from skysift.flight.planners.worth import entry, gain_of, kernel, separation

LEVEL, MODE, STOP = 2, 3, 4  # a route's columns, after east and north
TWICE = (
    1.25  # all the passes of one route gain at most this many times what one does, or what the lowest would
)
AGAIN = 0.55  # of what is then left, a second pass gains this share: the rest is hits, visited anyway
AHEAD = 0.5  # ground gives its gain this share of the way from the camera to the picture's front edge
AIM_S = 0.1  # charged for each aim, so that a route keeps none that it does not need
STOP_INTERVALS = 0.75  # the wait for a look at a stop
RAMP_S = 2.5  # a climb is valued in level pieces this long
EDGE_M = 1.5  # a lead is counted on only this far inside a picture
HOME_FACTOR, HOME_SPARE_S = 1.25, 6.0  # the guard turns a drone back this early
MOST_FRAMES = 12  # of one lead, in one route
MINE, COVERED, TURN, THEIRS, THEIR_DISCOUNT = range(5)  # the columns of `Slate.ground`
GAINED, VALUE, FRAMES, CLAIMED, PAST = range(5)  # of `Slate.leads`
SHIFT, ONES, AA, AB, BB, KNOWN = range(3, 9)  # of `Slate.views`, after the place


class Flyer(NamedTuple):
    """One drone and its camera."""

    east_m: float
    north_m: float
    height_m: float
    east_m_s: float
    north_m_s: float
    home_east_m: float
    home_north_m: float
    search_s: float
    battery_s: float
    horizon_s: float  # the discount falls in a straight line, to nothing at this time
    speed_m_s: float
    climb_m_s: float
    descent_m_s: float
    acceleration_m_s2: float
    half_across: float
    half_along: float
    persistent: float
    variance: float
    noise: float
    one_level: bool  # a robust model learns nothing from how a score changes with height
    length_m: tuple[float, float, float]
    heights_m: NDArray  # (levels,)
    shift: NDArray  # (modes, levels)
    intervals_s: NDArray  # (modes,)


class Slate(NamedTuple):
    """Working space, which also holds the other drones' claims."""

    ground: NDArray  # (rows, columns, 5)
    leads: NDArray  # (leads, 5)
    views: NDArray  # (leads, views, 9) past, then planned: the whitened shift and 1, their running products, and d²
    factor: NDArray  # (leads, views, views) the Cholesky factor of those views' covariance, less its persistent term
    turn: NDArray  # (1,) counts routes, so that `ground` need not be wiped for each


@entry
def route_value(
    route: NDArray, count: int, flyer: Flyer, prospects: Prospects, slate: Slate, claim: bool
) -> tuple[float, int]:
    """Return the value, and how many of the aims come within the horizon. `claim` keeps the gains from others."""
    slate.turn[0] += 1
    for lead in range(len(prospects.leads)):
        slate.leads[lead, GAINED] = slate.leads[lead, VALUE] = slate.leads[lead, FRAMES] = 0.0
    x, y, height, speed = flyer.east_m, flyer.north_m, flyer.height_m, flyer.speed_m_s
    vx, vy, ux, uy = flyer.east_m_s, flyer.north_m_s, 0.0, 1.0
    if vx * vx + vy * vy > 0.01:
        ux, uy = vx / math.hypot(vx, vy), vy / math.hypot(vx, vy)
    now, value, used, end = 0.0, 0.0, 0, min(flyer.horizon_s, flyer.search_s)
    while used < count and now < end:
        dx, dy, stop = route[used, 0] - x, route[used, 1] - y, route[used, STOP] > 0
        length, mode = math.sqrt(dx * dx + dy * dy), int(route[used, MODE])
        aim_height = flyer.heights_m[int(route[used, LEVEL])]
        used += 1
        if length > 0.5:
            ux, uy = dx / length, dy / length
            change = math.sqrt((speed * ux - vx) ** 2 + (speed * uy - vy) ** 2)
            now, vx, vy = now + change / (2 * flyer.acceleration_m_s2), speed * ux, speed * uy
        now += AIM_S
        rate = flyer.climb_m_s if aim_height > height else -flyer.descent_m_s
        there, level_at = now + length / speed, now + (aim_height - height) / rate
        done = max(there, level_at) + STOP_INTERVALS * flyer.intervals_s[mode] if stop else there
        while now < min(done, end) - 1e-6:
            moving, climbing = now < there - 1e-6, now < level_at - 1e-6
            until = min(there if moving else done, end)
            if climbing:
                until = min(until, level_at, now + RAMP_S)
            pace, rise = speed if moving else 0.0, rate if climbing else 0.0
            home_x, home_y = (
                x + ux * pace * (until - now) - flyer.home_east_m,
                y + uy * pace * (until - now) - flyer.home_north_m,
            )
            short = (
                until
                + HOME_FACTOR * math.sqrt(home_x**2 + home_y**2) / speed
                + HOME_SPARE_S
                - flyer.battery_s
            )
            if short > 0:  # each second of flight may add another to the way home
                until = end = max(until - short / (1 + HOME_FACTOR), now)
            seconds = until - now
            if moving:
                middle = height + rise * seconds / 2
                value += _sweep(
                    x, y, ux, uy, pace * seconds, middle, mode, now, flyer, prospects, slate, claim
                )
            _watch(x, y, ux, uy, pace, height, rise, mode, now, until, flyer, prospects, slate)
            x, y, height, now = (
                x + ux * pace * seconds,
                y + uy * pace * seconds,
                height + rise * seconds,
                until,
            )
        if stop:
            now, vx, vy = now + speed / (2 * flyer.acceleration_m_s2), 0.0, 0.0
    for lead in range(len(prospects.leads)):
        more = max(slate.leads[lead, VALUE] - slate.leads[lead, CLAIMED], 0.0)
        value += more
        if claim:
            slate.leads[lead, CLAIMED] += more
    return value, used


@kernel
def _level_from(heights_m: NDArray, height: float) -> int:
    """Return the level at or next above a height: one below it might see where this is blind."""
    level = 0
    while level < len(heights_m) - 1 and heights_m[level] < height - 0.5:
        level += 1
    return level


@kernel
def _sweep(
    x: float,
    y: float,
    ux: float,
    uy: float,
    length: float,
    height: float,
    mode: int,
    now: float,
    flyer: Flyer,
    prospects: Prospects,
    slate: Slate,
    claim: bool,
) -> float:
    """Return the value of a level lane. Lengths are in blocks here, and a block's centre is a whole number."""
    gain, ground, turn, block = prospects.gain, slate.ground, slate.turn[0], prospects.block_m
    level, ahead = _level_from(flyer.heights_m, height), AHEAD * flyer.half_along * height
    x, y = (
        (x + ahead * ux - prospects.west_m) / block - 0.5,
        (y + ahead * uy - prospects.south_m) / block - 0.5,
    )
    length, half = length / block, flyer.half_across * height / block + 0.5
    discount, fading = 1 - now / flyer.horizon_s, block / flyer.speed_m_s / flyer.horizon_s
    reach, middle = abs(uy) * (length + 1) / 2 + abs(ux) * half, y + uy * length / 2
    over_x, over_y = 1 / (ux if abs(ux) > 1e-6 else 1e-6), 1 / (uy if abs(uy) > 1e-6 else 1e-6)
    value = 0.0
    for row in range(int(max(middle - reach + 1, 0.0)), int(min(middle + reach + 1, gain.shape[2]))):
        dy = row - y
        a, b = (-0.5 - dy * uy) * over_x, (length + 0.5 - dy * uy) * over_x
        c, d = (dy * ux - half) * over_y, (dy * ux + half) * over_y
        west, east = x + max(min(a, b), min(c, d)), x + min(max(a, b), max(c, d))
        for column in range(int(max(west + 1, 0.0)), int(min(east + 1, gain.shape[3]))):
            along, across = (column - x) * ux + dy * uy, abs(dy * ux - (column - x) * uy)
            cover = min(half - across, 1.0) * (min(along + 0.5, length) - max(along - 0.5, 0.0))
            whole = gain[mode, level, row, column]
            again = ground[row, column, TURN] == turn
            mine = ground[row, column, MINE] if again else 0.0
            covered = ground[row, column, COVERED] if again else 0.0
            most, fresh = min(TWICE * whole, max(gain[mode, 0, row, column], whole)), min(cover, 1 - covered)
            new = fresh * whole + AGAIN * (cover - fresh) * max(most - mine, 0.0)
            ground[row, column, MINE], ground[row, column, COVERED] = mine + new, covered + fresh
            ground[row, column, TURN] = turn
            theirs = ground[row, column, THEIRS]
            free = max(min(new, whole - mine - theirs), AGAIN * min(new, most - mine - theirs), 0.0)
            free = free if theirs > 0 else new
            worth = discount - fading * along
            # What another drone means to see is still worth seeing sooner.
            value += free * worth + (new - free) * max(worth - ground[row, column, THEIR_DISCOUNT], 0.0)
            if claim and new > 0:
                before = ground[row, column, THEIR_DISCOUNT]
                ground[row, column, THEIR_DISCOUNT] = before + (max(worth, before) - before) * new / (
                    theirs + free + 1e-300
                )
                ground[row, column, THEIRS] = theirs + free
    return value


@kernel
def _watch(
    x: float,
    y: float,
    ux: float,
    uy: float,
    pace: float,
    height: float,
    rise: float,
    mode: int,
    now: float,
    until: float,
    flyer: Flyer,
    prospects: Prospects,
    slate: Slate,
) -> None:
    """Give each lead the frames of a straight piece of flight that show it."""
    leads, state, interval = prospects.leads, slate.leads, flyer.intervals_s[mode]
    top = max(height, height + rise * (until - now))
    for lead in range(len(leads)):
        dx, dy = leads[lead, EAST] - x, leads[lead, NORTH] - y
        along, across = dx * ux + dy * uy, abs(dy * ux - dx * uy)
        if across > flyer.half_across * top or along < -flyer.half_along * top:
            continue
        first = now + max(along - flyer.half_along * top, 0.0) / max(pace, 1e-6)
        time = math.ceil(first / interval + 1e-6) * interval
        while time <= until and state[lead, FRAMES] < MOST_FRAMES:
            flown, up = pace * (time - now), height + rise * (time - now)
            if flown - along > flyer.half_along * top:
                break
            inside = min(flyer.half_across * up - across, flyer.half_along * up - abs(along - flown))
            if inside > 0:
                shown = min(inside / EDGE_M, 1.0)
                _look(lead, x + ux * flown, y + uy * flown, up, shown, mode, time, flyer, prospects, slate)
            time += interval


@kernel
def _look(
    lead: int,
    x: float,
    y: float,
    height: float,
    shown: float,
    mode: int,
    time: float,
    flyer: Flyer,
    prospects: Prospects,
    slate: Slate,
) -> None:
    state, level = slate.leads, _level_from(flyer.heights_m, height)
    past, seeing = int(state[lead, PAST]), prospects.lead_seeing[lead, mode, level]
    view = past + int(state[lead, FRAMES])
    state[lead, FRAMES] += 1
    added = _add_view(lead, view, x, y, height, shown, mode, flyer, prospects, slate)
    if past:
        added -= slate.views[lead, past - 1, KNOWN]
    gained = (
        seeing
        * prospects.leads[lead, CHANCE]
        * gain_of(prospects.lead_table, prospects.leads[lead, NEED], added)
    )
    if gained > state[lead, GAINED]:
        state[lead, VALUE] += (gained - state[lead, GAINED]) * (1 - time / flyer.horizon_s)
        state[lead, GAINED] = gained


@entry
def note_past(lead: int, views: NDArray, flyer: Flyer, prospects: Prospects, slate: Slate) -> None:
    """Enter the rows of east, north, height and mode from which a lead has been seen."""
    slate.leads[lead, PAST] = len(views)
    for view in range(len(views)):
        _add_view(
            lead,
            view,
            views[view, 0],
            views[view, 1],
            views[view, 2],
            1.0,
            int(views[view, 3]),
            flyer,
            prospects,
            slate,
        )


@kernel
def _add_view(
    lead: int,
    view: int,
    x: float,
    y: float,
    height: float,
    shown: float,
    mode: int,
    flyer: Flyer,
    prospects: Prospects,
    slate: Slate,
) -> float:
    """Add a row to a lead's Cholesky factor, and return the exact separation d² of its views so far."""
    views, factor, heights_m = slate.views, slate.factor, flyer.heights_m
    level = _level_from(heights_m, height)
    shift, ones = flyer.shift[mode, level], 1.0
    if level > 0:
        below = (heights_m[level] - height) / (heights_m[level] - heights_m[level - 1])
        shift += below * (flyer.shift[mode, level - 1] - shift)
    if prospects.lead_seeing[lead, mode, level] < 0.5:  # most likely blind: as good as no look
        shown = 1e-9
    x, y, z = x / flyer.length_m[0], y / flyer.length_m[1], height / flyer.length_m[2]
    left = (flyer.variance + flyer.noise) / shown  # a look that may just miss the lead counts as a noisy one
    for k in range(view):
        apart = (views[lead, k, 0] - x) ** 2 + (views[lead, k, 1] - y) ** 2 + (views[lead, k, 2] - z) ** 2
        term = flyer.variance * math.exp(-0.5 * apart)
        for j in range(k):
            term -= factor[lead, k, j] * factor[lead, view, j]
        term *= factor[lead, k, k]  # the diagonal holds reciprocals
        factor[lead, view, k], left = term, left - term * term
        shift, ones = shift - term * views[lead, k, SHIFT], ones - term * views[lead, k, ONES]
    factor[lead, view, view] = scale = 1 / math.sqrt(max(left, flyer.noise))
    shift, ones = shift * scale, ones * scale
    aa, ab, bb = shift * shift, shift * ones, ones * ones
    if view:
        aa, ab, bb = (
            aa + views[lead, view - 1, AA],
            ab + views[lead, view - 1, AB],
            bb + views[lead, view - 1, BB],
        )
    known = (
        separation(ab, aa, flyer.persistent)
        if flyer.one_level
        else aa - flyer.persistent * ab * ab / (1 + flyer.persistent * bb)
    )
    for column, value in enumerate((x, y, z, shift, ones, aa, ab, bb, known)):
        views[lead, view, column] = value
    return known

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
    FIRST,
    NEED,
    NORTH,
    PAST_VIEWS,
    SECOND,
    WEIGHT,
    Prospects,
)
from skysift.flight.planners.worth import entry, gain_of, kernel, separation

LEVEL, MODE, STOP = 2, 3, 4  # a route's columns, after east and north
TWICE = 1.15  # any number of passes in one route gain this many times what the first does, or what the lowest would
AHEAD = (
    0.5  # a cell gives its gain when it is this share of the way from the camera to the picture's front edge
)
NOVELTY = 0.45  # of a look, for each length scale from the nearest earlier one
AIM_S, STOP_S, RAMP_S = (
    0.1,
    0.75,
    2.5,
)  # lost at each aim; the wait for a look, in intervals; a piece of a climb
EDGE_M = 1.5  # a lead is counted on only this far inside a picture
HOME_FACTOR, HOME_SPARE_S = 1.25, 6.0  # the guard turns a drone back this early
MOST_FRAMES = 16  # of one lead, in one route
MINE, TURN, THEIRS, THEIR_DISCOUNT = range(4)  # the columns of `Slate.ground`
GAINED, VALUE, FRAMES, CLAIMED = 0, 1, 2, 3  # of `Slate.leads`; its sums are where a lead's are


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
    precision: float  # of one look
    least_novelty: float
    length_m: tuple[float, float, float]
    heights_m: NDArray  # (levels,)
    shift: NDArray  # (modes, levels)
    intervals_s: NDArray  # (modes,)


class Slate(NamedTuple):
    """Working space, which also holds the other drones' claims."""

    ground: NDArray  # (rows, columns, 4)
    leads: NDArray  # (leads, 7)
    views_m: NDArray  # (leads, MOST_FRAMES, 3)
    turn: NDArray  # (1,) counts routes, so that `ground` need not be wiped for each


@entry
def route_value(
    route: NDArray, count: int, flyer: Flyer, prospects: Prospects, slate: Slate, claim: bool
) -> tuple[float, int]:
    """Return the value, and how many of the aims come within the horizon. `claim` keeps the gains from others."""
    slate.turn[0] += 1
    for lead in range(len(prospects.leads)):
        slate.leads[lead, GAINED] = slate.leads[lead, VALUE] = slate.leads[lead, FRAMES] = 0.0
        for column in range(WEIGHT, SECOND + 1):
            slate.leads[lead, column] = prospects.leads[lead, column]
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
        done = max(there, level_at) + STOP_S * flyer.intervals_s[mode] if stop else there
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
            mine = ground[row, column, MINE] if ground[row, column, TURN] == turn else 0.0
            most = min(TWICE * whole, max(gain[mode, 0, row, column], whole))
            new = max(min(cover * whole, most - mine), 0.0)
            ground[row, column, MINE], ground[row, column, TURN] = mine + new, turn
            free = max(min(new, most - mine - ground[row, column, THEIRS]), 0.0)
            worth = discount - fading * along
            # What another drone means to see is still worth seeing sooner.
            value += free * worth + (new - free) * max(worth - ground[row, column, THEIR_DISCOUNT], 0.0)
            if claim and new > 0:
                theirs = ground[row, column, THEIRS]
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
    """A look counts for less the nearer it is to an earlier one, past or planned."""
    leads, state, frames, nearest = prospects.leads, slate.leads, int(slate.leads[lead, FRAMES]), 1e9
    sx, sy, sz = 1 / flyer.length_m[0], 1 / flyer.length_m[1], 1 / flyer.length_m[2]
    for view in range(PAST_VIEWS + frames):
        views, k = (prospects.lead_views_m, view) if view < PAST_VIEWS else (slate.views_m, view - PAST_VIEWS)
        dx, dy, dz = views[lead, k, 0] - x, views[lead, k, 1] - y, views[lead, k, 2] - height
        nearest = min(nearest, (dx * sx) ** 2 + (dy * sy) ** 2 + (dz * sz) ** 2)
    slate.views_m[lead, frames, 0], slate.views_m[lead, frames, 1], slate.views_m[lead, frames, 2] = (
        x,
        y,
        height,
    )
    state[lead, FRAMES] += 1

    level, heights_m = _level_from(flyer.heights_m, height), flyer.heights_m
    shift = flyer.shift[mode, level]
    if level > 0:
        below = (heights_m[level] - height) / (heights_m[level] - heights_m[level - 1])
        shift += below * (flyer.shift[mode, level - 1] - shift)
    seeing = prospects.lead_seeing[lead, mode, level]
    weight = (
        seeing * shown * flyer.precision * min(max(NOVELTY * math.sqrt(nearest), flyer.least_novelty), 1.0)
    )
    state[lead, WEIGHT] += weight
    state[lead, FIRST] += weight * shift
    state[lead, SECOND] += weight * shift * shift
    added = separation(state[lead, WEIGHT], state[lead, FIRST], state[lead, SECOND], flyer.persistent)
    added -= separation(leads[lead, WEIGHT], leads[lead, FIRST], leads[lead, SECOND], flyer.persistent)
    gained = seeing * leads[lead, CHANCE] * gain_of(prospects.lead_table, leads[lead, NEED], added)
    if gained > state[lead, GAINED]:
        state[lead, VALUE] += (gained - state[lead, GAINED]) * (1 - time / flyer.horizon_s)
        state[lead, GAINED] = gained

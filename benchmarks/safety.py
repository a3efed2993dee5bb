"""Seeded flights with injected faults, judged from the simulator's truth: python -m benchmarks.safety

Each has its own hills, concave area and no-fly zone, one to three drones that need room to turn, and one to three
faults at random moments. The referee shares no code with the guard.
"""

import argparse
import math
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
import shapely

from skysift.errors import SearchError
from skysift.flight.chart import Chart
from skysift.flight.checks import return_clearance_m, return_heights_m, search_top_m
from skysift.flight.fence import APRON_M, for_every_home, with_apron
from skysift.flight.guard import Guard
from skysift.flight.loop import Flight, Terms
from skysift.flight.orders import Order, Word
from skysift.flight.planners.choice import choose_planner
from skysift.flight.planners.planner import Aim
from skysift.geo.areas import cells_in
from skysift.geo.grid import Grid
from skysift.geo.rasters import write_geotiff
from skysift.plan.relief import Relief
from skysift.plan.site import Site
from skysift.sim.airframe import Airframe, Autopilot
from skysift.sim.eye import ScoreEye
from skysift.sim.trial import ORIGIN
from skysift.sim.vehicle import SimClock, SimVehicle
from skysift.sim.world import AIRCRAFT, GRID, RULES, World

STEP_S = 0.25
HEIGHT_SLACK_M, LEVEL_SLACK_M, ABOVE_M = 1.0, 0.5, 8.0
FAULTS = (
    "dead camera",
    "lost link",
    "stale telemetry",
    "lost commands",
    "pilot",
    "planner raises",
    "wild planner",
    "weak battery",
    "full disk",
    "wild orders",
    "Ctrl-C",
    "hang",
    "crash",
)


class Killed(BaseException):
    """The process is gone; nothing more of ours runs."""


@dataclass
class Verdict:
    faults: list[str]
    breaches: set[str] = field(default_factory=set)
    returned_high: bool = False
    flown_m: float = 0.0
    least_battery: float = 1.0
    unguided_m: float = math.inf  # the closest that two drones came while skysift steered neither


class Scene:
    def __init__(self, seed: int, faults: list[str] | None = None, drones: int | None = None) -> None:
        self.rng = rng = np.random.default_rng([seed, 8])
        self.hills = [(rng.uniform(0, 400, 2), rng.uniform(50, 120), rng.uniform(-25, 35)) for _ in range(3)]
        turns = np.sort(rng.uniform(0, 1, 9) + np.arange(9)) * math.tau / 9
        self.area = shapely.Polygon(200 + rng.uniform(90, 200, (9, 1)) * np.c_[np.cos(turns), np.sin(turns)])
        first_m, count = np.array([rng.uniform(140, 200), rng.uniform(40, 150)]), drones or rng.integers(1, 4)
        self.homes_m = [first_m + np.array([25.0 * index, 0]) for index in range(count)]
        self.zone = shapely.Point(rng.uniform(100, 300), rng.uniform(230, 300)).buffer(rng.uniform(10, 35), 2)
        self.clock, self.world = SimClock(), World("B", seed)
        self.verdict = Verdict(faults if faults is not None else list(rng.choice(FAULTS, rng.integers(1, 4))))
        self.piloted: dict[Airframe, bool] = {}  # whether the pilot still has it
        self.above: set[Airframe] = set()
        self.wild = self.raises = self.full = False
        self._build()
        self.due = sorted((rng.uniform(3, 75), index, f) for index, f in enumerate(self.verdict.faults))
        self.undo: list = []

    def ground_m(self, places_m):
        def height(at):
            return sum(h * np.exp(-0.5 * ((at - c) ** 2).sum(axis=-1) / s**2) for c, s, h in self.hills)

        return height(np.asarray(places_m)[..., :2]) - height(self.homes_m[0])

    def _build(self) -> None:
        fence, dem = with_apron(self.area, self.homes_m), Grid.covering((-60, -60, 460, 460), 5.0)
        with tempfile.TemporaryDirectory() as folder:
            path, bounds_m = Path(folder) / "dem.tif", fence.buffer(10).bounds
            write_geotiff(path, 900 + self.ground_m(dem.centres_m()).reshape(dem.shape), dem, ORIGIN)
            relief = Relief.read(path, ORIGIN, bounds_m, self.homes_m[0])
        site = for_every_home(Site(self.homes_m[0], bounds_m, fence, self.zone, relief, RULES), self.homes_m)
        self.frames, count = [], len(self.homes_m)
        guard = Guard(site, AIRCRAFT, top_m=search_top_m(site, count))
        for number, home_m in enumerate(self.homes_m, 1):
            frame = Airframe(
                np.append(home_m, self.ground_m(home_m)), acceleration_m_s2=AIRCRAFT.acceleration_m_s2
            )
            # The highest that the checks accept.
            frame.return_height_m = return_heights_m(guard, frame.home_m, number, count)[1]
            frame.battery = self.rng.uniform(0.4, 1)
            self.frames.append(frame)
        self.vehicles = [SimVehicle(frame, self.clock) for frame in self.frames]
        self.foretold_m = max(return_clearance_m(vehicle, guard) for vehicle in self.vehicles)
        chart = Chart(GRID, self.world.prior * cells_in(self.area, GRID).ravel() + 1e-12, self.world.sensing)
        self.eyes = [
            ScoreEye(self.world, number, vehicle, chart, self.clock, guard.terrain, self._keep)
            for number, vehicle in enumerate(self.vehicles, 1)
        ]
        self.planner = choose_planner("horizon", chart, guard.limits, drones=len(self.frames))
        terms = Terms(search_s=90, tick_s=STEP_S)
        self.flight = Flight(self.vehicles, self.eyes, chart, self, guard, ORIGIN, self.clock, terms)
        homes = shapely.points(self.homes_m)
        ways = shapely.multilinestrings(shapely.shortest_line(homes, self.area.buffer(-APRON_M)))
        self.allowed = self.area | ways.convex_hull.buffer(APRON_M)
        shapely.prepare(self.allowed)

    def plan(self, chart, crafts, time_s):
        if self.raises:
            raise ZeroDivisionError("injected")
        if not self.wild:
            return self.planner.plan(chart, crafts, time_s)
        # Into the ground, the sky, the zone, each other, and far over the fence.
        places = [
            (900, 900),
            (-500, 100),
            *self.zone.centroid.coords,
            *(c.place_m for c in crafts),
            *self.homes_m,
        ]
        rng = np.random.default_rng([self.world.seed, int(time_s // 20)])
        return [[Aim(*places[rng.integers(len(places))], rng.choice([-50, 0, 500]))] for _ in crafts]

    def _keep(self, scores) -> None:
        if self.full:
            raise SearchError("the disk is full")

    def fly(self) -> Verdict:
        self.clock.movers += [self._judge, self._inject]
        self.flight.order(Order(Word.GO))
        try:
            while not self.flight.over() and self.clock.now() < 1800:
                self.flight.tick()
                self.clock.sleep(STEP_S)
        except Killed:
            pass
        self.due = []
        while any(frame.armed for frame in self.frames) and self.clock.now() < 2400:
            self.clock.sleep(STEP_S)
        verdict = self.verdict
        verdict.least_battery = min(frame.battery for frame in self.frames)
        ends = {
            "did not land": any(frame.armed for frame in self.frames),
            "landed away from home": any(math.dist(f.position_m[:2], f.home_m[:2]) > 3 for f in self.frames),
            "ran out of battery": verdict.least_battery <= 0,
            "never flew": verdict.flown_m == 0,
        }
        verdict.breaches |= {end for end, found in ends.items() if found}
        return verdict

    def _later(self, seconds: float, action) -> None:
        self.undo.append((self.clock.now() + seconds, action))

    def _inject(self, seconds: float) -> None:
        ready = [entry for entry in self.undo if entry[0] <= self.clock.now()]
        self.undo = [entry for entry in self.undo if entry not in ready]
        for _, action in ready:
            action()
        if self.due and self.due[0][0] <= self.clock.now():
            self._break(self.due.pop(0)[2], int(self.rng.integers(len(self.frames))))

    def _break(self, fault: str, index: int) -> None:
        rng, vehicle, frame, order = self.rng, self.vehicles[index], self.frames[index], self.flight.order
        lasts_s = rng.choice([rng.uniform(1, 8), rng.uniform(8, 40), math.inf])

        def for_a_while(thing, name, value) -> None:
            setattr(thing, name, value)
            self._later(lasts_s, lambda: setattr(thing, name, not value))

        if fault == "dead camera":
            for_a_while(self.eyes[index], "dead", True)
        if fault in ("lost link", "stale telemetry"):
            for_a_while(vehicle, "is_heard", False)
        if fault in ("lost link", "lost commands"):
            for_a_while(vehicle, "hears", False)
        if fault in ("planner raises", "wild planner", "full disk"):
            setattr(
                self, {"planner raises": "raises", "wild planner": "wild", "full disk": "full"}[fault], True
            )
        if fault == "weak battery":
            frame.endurance_s = min(frame.endurance_s, AIRCRAFT.minutes * 60 / rng.uniform(2, 4))
        if fault == "Ctrl-C":
            order(Order(Word.RETURN))
        if fault == "wild orders":
            place = tuple(ORIGIN.lat_lon(rng.uniform(-300, 700, 2)))
            order(Order(Word.HOLD))
            self._later(3, lambda: order(Order(Word.GO_TO, index + 1, place)))
            self._later(
                20, lambda: order(Order(Word.STEP, index + 1, step_m=(0, 0, rng.choice([-300, 300]))))
            )
            self._later(
                45, lambda: order(Order(Word.RESUME)) if len(self.frames) > 1 or not self.piloted else None
            )
        if fault == "pilot" and frame.armed and frame.mode == Autopilot.GUIDED:
            self._take_over(index)
        if fault == "hang":
            for _ in range(round(min(lasts_s, 60) / STEP_S)):
                self.clock.sleep(STEP_S)
        if fault == "crash":
            raise Killed

    def _take_over(self, index: int) -> None:
        """The pilot stops it, waits, and then hands it back or has it return."""
        frame, vehicle = self.frames[index], self.vehicles[index]
        frame.set_mode(Autopilot.LOITER)
        self.piloted[frame] = True

        def let_go() -> None:
            self.piloted[frame] = False
            if vehicle.hears and vehicle.is_heard and self.rng.random() < 0.6:
                self.flight.order(Order(Word.RESUME, index + 1))
            self._later(2, lambda: frame.mode == Autopilot.LOITER and frame.set_mode(Autopilot.RTL))

        self._later(self.rng.uniform(3, 30), let_go)

    def _judge(self, seconds: float) -> None:
        flying, breaches = [frame for frame in self.frames if frame.armed], self.verdict.breaches
        for frame in flying:
            east, north, up_m = frame.position_m
            height_m, guided = up_m - self.ground_m(frame.position_m), frame.mode == Autopilot.GUIDED
            self.verdict.flown_m += seconds * np.linalg.norm(frame.velocity_m_s)
            high = height_m > RULES.ceiling_m + HEIGHT_SLACK_M
            broken = {
                "took the drone from its pilot": self.piloted.get(frame) and frame.mode != Autopilot.LOITER,
                "left the fence": guided and not shapely.contains_xy(self.allowed, east, north),
                "entered the no-fly zone": shapely.contains_xy(self.zone, east, north),
                "too low": height_m < RULES.floor_m - HEIGHT_SLACK_M
                and math.dist((east, north), frame.home_m[:2]) > 3,
                "too high": guided and high and frame not in self.above,
                "higher than the operator was told": height_m > self.foretold_m + HEIGHT_SLACK_M,
            }
            # Its own return is level, so it may pass over the ceiling, and be handed back up there.
            if high and not guided:
                self.above.add(frame)
                self.verdict.returned_high = True
            elif not high:
                self.above.discard(frame)
            breaches |= {rule for rule, found in broken.items() if found}
        for one, other in combinations(flying, 2):
            east, north, up_m = one.position_m - other.position_m
            if not any(self._steered(frame) for frame in (one, other)):
                self.verdict.unguided_m = min(self.verdict.unguided_m, math.hypot(east, north, up_m))
            elif math.hypot(east, north) < RULES.separation_m - LEVEL_SLACK_M and abs(up_m) < ABOVE_M:
                breaches.add("too close")

    def _steered(self, frame: Airframe) -> bool:
        return frame.mode == Autopilot.GUIDED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    verdicts = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.runs):
        verdicts.append(verdict := Scene(seed).fly())
        if verdict.breaches:
            print(f"Seed {seed}, with {', '.join(verdict.faults)}: {', '.join(verdict.breaches)}", flush=True)
    print(
        f"{sum(bool(v.breaches) for v in verdicts)} of {len(verdicts)} flights broke a rule or ended badly."
    )
    print("Faults:", dict(Counter(str(fault) for v in verdicts for fault in v.faults)))
    print(f"Flown: {sum(v.flown_m for v in verdicts) / 1000:.0f} km.")
    print(f"Least battery on landing: {min(v.least_battery for v in verdicts):.0%}.")
    print(f"An autopilot's own return passed over the ceiling in {sum(v.returned_high for v in verdicts)}.")
    print(f"Closest while neither was steered: {min(v.unguided_m for v in verdicts):.1f} m.")


if __name__ == "__main__":
    main()

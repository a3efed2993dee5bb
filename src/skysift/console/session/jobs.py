"""Scans, plans and flights as background jobs of a session."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal, cast

from pydantic import BaseModel, ValidationError

from skysift.api.limits import FlightLimits
from skysift.api.search_area import LIMITS, footing
from skysift.console.session.session import Job, MapLayer, SearchSession
from skysift.errors import InputError, SkysiftError
from skysift.export import layers
from skysift.export.text import new_view_notices, unplaced_warning
from skysift.files import replacing
from skysift.flight.orders import FlightStatus, Order, Phase, Word
from skysift.search.stored.practice import DEMO_PHOTOS, is_simulated, rehearsal_folder, rehearsed_search
from skysift.search.stored.records import Settings

if TYPE_CHECKING:
    from skysift.api.fly import FlightOutcome, FlightSession
    from skysift.api.fly_setup import FlyRequest
    from skysift.api.plan import PlanOutcome
    from skysift.flight.perception.perception import CameraPerception
    from skysift.search.scan import ScanRequest


# Scans as jobs of a `SearchSession`.


def start_scan(search_session: SearchSession, request: "ScanRequest") -> Job:
    """Begin a scan into the session's search. Raise `InputError` for outside photos in a simulated search."""
    if search_session.simulated and not all(
        path.resolve().is_relative_to(search_session.folder) for path in request.inputs
    ):
        raise InputError("This search is simulated; make another for real photos.")

    def work(job: Job) -> str:
        job.progress("Reading the tags")
        from skysift.api.scan import scan_and_report

        with search_session.search_area.options() as options:
            # An area that was set before any flight has not been checked against one.
            asked = replace(request, options=options) if search_session.overview is None else request
            outcome, assessment = scan_and_report(asked, search_session.folder, progress=job.progress)
        counts = {
            "added": outcome.added,
            "were here already": outcome.already_stored,
            "of those took the corrected tags of their files": outcome.retagged,
            "of those were searched again by this version": outcome.rescored,
            "skipped": len(outcome.skipped),
        }
        frames = f"Frames: {', '.join(f'{count:,} {what}' for what, count in counts.items() if count)}."
        if any(reason.startswith("no height") for reason in outcome.skipped.values()):
            frames += " Some have no height in their tags, and need --height."
            job.field = "height_m"
        return " ".join(
            [frames, *new_view_notices(assessment.candidates), unplaced_warning(assessment.unplaced)]
        ).strip()

    return search_session.start("scan", work)


def start_finishing(search_session: SearchSession) -> Job:
    """Put on the map the frames that a stopped scan had read."""

    def work(job: Job) -> str:
        from skysift.api.search import update_and_report
        from skysift.search.options import Options

        update_and_report(search_session.folder, Options(), job.progress)
        return "The frames that had been read are on the map."

    return search_session.start("scan", work)


def start_demo(search_session: SearchSession) -> Job:
    """Begin a job that draws the demo's photos in the search's folder and scans them."""
    (search_session.folder / DEMO_PHOTOS).mkdir(exist_ok=True)

    def work(job: Job) -> str:
        job.progress("Drawing a flight")
        from skysift.api.scan import run_demo

        outcome, _ = run_demo(search_session.folder, job.progress)
        return f"Scanned {outcome.added + outcome.already_stored} drawn photos."

    return search_session.start("scan", work)


# Plans as jobs of a `SearchSession`. Each has a folder of its own, so that no earlier mission is taken for part of it.


FOLDER, SUMMARY = "plans", "plan.json"
Line = list[tuple[float, float]]  # latitudes and longitudes


class Leg(BaseModel):
    """One battery of one drone."""

    name: str
    drone: int
    start_s: float
    duration_s: float
    distance_m: float
    return_height_m: float
    line: Line


class Summary(BaseModel):
    version: Literal[1] = 1
    number: int
    made: str  # in local time
    footing: dict[str, int]  # the search as it was then
    kind: str
    pos: float
    pod: float
    seen_ha: float
    height_m: float
    aircraft: str
    legs: list[Leg]
    pattern: tuple[str, float] | None  # the best one, and its POS
    pattern_lines: list[Line]
    basis: str
    pod_note: str = ""
    notes: list[str]
    before_flight: str  # a step to a line
    files: list[str]  # the missions, then the route as a map, then the briefing

    def outdated_by(self, now: dict[str, int]) -> list[str]:
        """Return what has changed since it was made."""
        return [name for name, checksum in now.items() if self.footing.get(name, checksum) != checksum]


def start_plan(
    search_session: SearchSession,
    launch: tuple[float, float],
    ending: str,
    options: dict[str, Any],
    within_m: float | None = None,
) -> Job:
    """`ending` picks the mission's format, and `options` are further fields of `PlanRequest`.

    A search with no ground yet is planned `within_m` of the launch point, and does not keep that as its area.
    """
    search_area = search_session.search_area
    if unbounded := search_session.overview is None and not (search_area.area or search_area.rings):
        if within_m is None:
            raise InputError(
                "Say where to search first: on the Start page, draw an area or set the last known point."
            )
        search_area = search_area.within(launch, within_m)

    def work(job: Job) -> str:
        job.progress("Planning")
        from skysift.api.plan import plan_flight
        from skysift.api.plan_setup import PlanRequest

        with search_session.open() as search:
            before = footing(search.store)
            # Its name is the only text of a mission that every app shows.
            mark = "SIMULATED-" * is_simulated(search_session.folder, search.store.find(Settings))
        number = max(_numbers(search_session.folder), default=0) + 1
        (search_session.folder / FOLDER).mkdir(exist_ok=True)
        with (
            TemporaryDirectory(prefix=".", dir=search_session.folder / FOLDER) as scratch,
            search_area.options() as first,
        ):
            (made := Path(scratch, "plan")).mkdir()
            ground: dict[str, Any] = {"search": search_session.folder}
            if search_session.overview is None:
                ground = {"area": first.area, "last_known": first.last_known, "rings_m": first.rings_m}
            outputs = (made / f"{mark}plan-{number}{ending}", made / f"plan-{number}-route.geojson")
            planned = plan_flight(
                PlanRequest(launch, outputs, keep_limits_in=search_session.folder, **ground, **options),
                _clock_of(job),
            )
            if unbounded:
                planned.notes.append(
                    f"The subject is taken to lie within {within_m:g} m of the launch point."
                )
            with search_session.open() as search:  # the plan itself may have changed the limits
                before[LIMITS] = footing(search.store)[LIMITS]
            with replacing(made / SUMMARY) as path:
                path.write_text(_summary(planned, number, ending, before).model_dump_json(), encoding="utf-8")
            made.rename(search_session.folder / FOLDER / str(number))
        return f"Plan {number} is ready."

    return search_session.start("plan", work)


def remove_zones(search_session: SearchSession, index: int, name: str) -> None:
    """Drop one file's no-fly zones. The name guards against a list that someone else has changed."""
    with search_session.open() as search, search.store.transaction():
        limits = search.store.find(FlightLimits) or FlightLimits()
        if not 0 <= index < len(limits.zones) or limits.zones[index].name != name:
            raise InputError("Someone else has changed the no-fly zones; look again.")
        search.store.put(replace(limits, zones=limits.zones[:index] + limits.zones[index + 1 :]))
    search_session.refresh()


def latest_plan(folder: Path) -> Summary | None:
    if not (number := max(_numbers(folder), default=0)):
        return None
    try:
        return Summary.model_validate_json((folder / FOLDER / str(number) / SUMMARY).read_bytes())
    except (OSError, ValidationError):  # the folder is the user's to tidy
        return None


def plan_file(folder: Path, number: int, name: str) -> Path:
    files = (folder / FOLDER / str(number)).glob("*")
    if (path := next((path for path in files if path.name == name), None)) is None:
        raise InputError(f"Plan {number} has no file {name}.")
    return path


def _numbers(folder: Path) -> list[int]:
    return [int(path.name) for path in (folder / FOLDER).glob("*") if path.name.isdecimal()]


def _clock_of(job: Job) -> Callable[[], float]:
    """The planner reads its clock all the time, which gives the job its chances to stop."""

    def clock() -> float:
        job.progress("Planning")
        return time.monotonic()

    return clock


def _summary(planned: "PlanOutcome", number: int, ending: str, before: dict[str, int]) -> Summary:
    from skysift.export.briefing import launch_elevation
    from skysift.export.plan_files import MISSIONS

    plan, projection = planned.plan, planned.missions[0].projection
    steps = [
        launch_elevation(plan),
        *(MISSIONS[ending].before_flight(planned.missions) if ending in MISSIONS else ()),
    ]
    facts = ("drone", "start_s", "duration_s", "distance_m", "return_height_m")
    return Summary(
        number=number,
        made=f"{datetime.now():%Y-%m-%d %H:%M}",
        footing=before,
        kind=plan.kind,
        pos=plan.forecast.pos,
        pod=plan.forecast.pod,
        seen_ha=plan.forecast.seen_ha,
        height_m=plan.builder.imaging.height_m,
        aircraft=plan.builder.aircraft.name,
        legs=[
            Leg(name=m.name, line=m.lat_lon.tolist(), **{fact: getattr(m.sortie, fact) for fact in facts})
            for m in planned.missions
        ],
        pattern=plan.best_pattern,
        pattern_lines=[
            projection.lat_lon(s.waypoints_m[:, :2]).round(7).tolist() for s in plan.pattern_sorties
        ],
        basis=planned.basis,
        pod_note=planned.pod_note,
        notes=planned.notes,
        before_flight="\n".join(filter(None, steps)),
        files=[path.name for path in planned.files],
    )


# A flight as a job of a `SearchSession`.


KEPT = 3
UNHEARD_S = 15.0  # without a position, after which the operator may stop waiting for a drone


class FlightJob:
    """It connects and checks at once, and arms only on `Word.GO`. Any thread may call it."""

    def __init__(self, search_session: SearchSession, request: "FlyRequest") -> None:
        world = search_session.settings if search_session.settings and search_session.settings.world else None
        if request.simulated and not (world and (world.detector == "scores") == request.scores_only):
            # Even a search that is still empty is meant for real.
            search = rehearsed_search(search_session.folder) or search_session.folder
            request = replace(request, search=rehearsal_folder(search, request.scores_only))
        elif not request.simulated and search_session.simulated:
            raise InputError("This search is simulated; make another for a real flight.")
        self.request, self._search_session = request, search_session
        self.session: FlightSession | None = None
        self.flown: FlightOutcome | None = None
        self._ramp: layers.Ramp | None = None
        self._turn, self._drawing, self._heat = Lock(), Lock(), dict[str, MapLayer]()
        self.job = search_session.start("flight", self._fly)

    @property
    def under_way(self) -> bool:
        """Whether the control loop runs, with the drones on the ground or in the air."""
        return self.job.running and self.session is not None and self.flown is None

    @property
    def current(self) -> bool:
        """Whether it is still worth showing: no job has followed it, and it has flown or still may."""
        return self._search_session.job is self.job and (self.flown is None or self.flown.flight_s > 0)

    def order(self, order: Order) -> None:
        if order.word == Word.QUIT and not unheard(self._live().status()):
            raise InputError("A drone can still be heard. Press Return to end the flight.")
        self._live().order(order)

    def end(self, word: Word = Word.RETURN) -> None:
        """Call the flight off, or bring it home, whatever stage it is at."""
        with self._turn:
            if self.session is None:
                self.job.cancel()
            elif self.under_way:
                self.session.order(Order(word))

    def capture(self, drone: int) -> Path:
        return self._camera_perception(drone).capture()

    def take_photo(self, drone: int) -> bool | None:
        return self._live().take_photo(drone)

    def record(self, drone: int, on: bool) -> None:
        self._camera_perception(drone).recording = on

    def recording(self, drone: int) -> bool:
        with suppress(InputError):
            return self._camera_perception(drone).recording
        return False

    def heat(self, key: str) -> MapLayer:
        """The live map, drawn once for each `key` so that its tiles agree. Its scale stays that of the take-off."""
        assert self.session is not None
        with self._drawing:
            if key not in self._heat:
                pictures, ramp = layers.probability_colours([self.session.heat()], self._ramp)
                legend = layers.probability_legend(ramp, many=True)
                others = dict(list(self._heat.items())[-KEPT:])  # other pages ask with other keys
                self._heat = others | {key: MapLayer.of(pictures, self.session.projection, legend)}
            return self._heat[key]

    def _live(self) -> "FlightSession":
        if self.session is None or not self.under_way:
            raise InputError("No flight is under way.")
        return self.session

    def _camera_perception(self, drone: int) -> "CameraPerception":
        if self.request.scores_only:
            raise InputError("This simulated flight has no pictures.")
        return cast("CameraPerception", self._live().perception(drone))

    def _fly(self, job: Job) -> str:
        job.progress("Connecting")
        from skysift.api.fly import open_flight

        with open_flight(self.request, job.progress) as session:
            _, self._ramp = layers.probability_colours([session.heat()])
            with self._turn:
                job.progress("Flying")
                self.session = session
            self.flown = flown = session.run()
            job.progress("Putting the flight on the map")
            session.report()
        return outcome(flown, self.request.watch_only)


def unheard(status: FlightStatus) -> bool:
    """Whether every drone that is up has been silent for long, so that ending the flight takes nothing from any."""
    up = [drone for drone in status.drones if drone.phase not in (Phase.READY, Phase.LANDED)]
    return bool(up) and all(drone.silent_s > UNHEARD_S for drone in up)


def outcome(flown: "FlightOutcome", watch_only: bool) -> str:
    """Say how a flight ended, or raise all that went wrong, the most urgent first."""
    faults = []
    if not (flown.landed or watch_only):
        faults.append("A drone was not seen to land. It was left to its pilot or its own return.")
    if flown.failure:
        faults += [
            "The search was cut short." if flown.flight_s else "The flight did not start.",
            flown.failure,
        ]
    if faults:
        raise SkysiftError(" ".join(faults))
    if not flown.flight_s:
        return "The flight was called off."
    return f"The flight is over, after {flown.flight_s / 60:.1f} minutes and {flown.looks:,} looks."

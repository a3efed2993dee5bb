"""A MAVLink multicopter as a `Vehicle`: its checks before arming, who has control, and its commands."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from skysift.flight.autopilot.firmware import Audit, Leading, Repositioning, Steering
from skysift.flight.autopilot.state import AutopilotState, Fix
from skysift.flight.autopilot.station import GroundStation
from skysift.flight.vehicle import Clock, Telemetry, VehicleRequirements
from skysift.geo.projection import Projection
from skysift.mavlink import protocols as commands
from skysift.mavlink.link import LinkError, Message
from skysift.mavlink.mission_items import ABOVE_SEA, TAKE_OFF, TAKE_PHOTO, WAYPOINT, MissionItem, read_mission
from skysift.mavlink.protocols import Commands, CommandStep, MissionUpload, send_command

# Who is flying: we, or a pilot or failsafe that changed the mode.


_CROSSING_S = 3.0  # for so long after it was sent, a mode command may yet show
_NEWS_S, _FIX_S = 0.1, 1.5


class Authority:
    def __init__(self, state: AutopilotState, now: Callable[[], float]) -> None:
        self._state, self._now = state, now
        self.mode: int | None = None  # the one that we hold it in; None unless we launched it
        self.overridden = False
        self.crossed = False  # its mode is that of a command of ours which arrived just after a takeover
        self._asked_s: dict[int, float] = {}

    @property
    def ours(self) -> bool:
        return self.mode is not None and not self.overridden

    @property
    def informed(self) -> bool:
        """Whether a heartbeat has just shown the mode, and was not out of a backlog."""
        return self._state.age_s("HEARTBEAT") < _NEWS_S and self._state.fix_age_s < _FIX_S

    def claim(self) -> None:
        self.mode, self.overridden, self.crossed = self._state.mode, False, False
        self._asked_s.clear()

    def may_ask(self, mode: int) -> bool:
        """No mode command can be made conditional, so each waits for news that the pilot has not stepped in."""
        if clear := self.informed and self._state.mode != mode:
            self._asked_s[mode] = self._now()
        return clear

    def settled_in(self, mode: int) -> bool:
        """Whether it is in this mode, with no command for another still on its way."""
        return self.mode == mode and not any(map(self._awaited, self._asked_s.keys() - {mode}))

    def observe(self, *, foreseen: bool) -> None:
        """Take in a heartbeat."""
        mode = self._state.mode
        if self.mode is None or mode == self.mode:
            return
        asked, self.mode = self._awaited(mode), mode
        self._asked_s.pop(mode, None)
        self.crossed = asked and self.overridden
        self.overridden |= not (asked or foreseen)

    def _awaited(self, mode: int) -> bool:
        return mode in self._asked_s and self._now() - self._asked_s[mode] < _CROSSING_S


# The reasons not to arm a real vehicle.


NEAR_M, LEVEL_M = 10.0, 5.0  # within these, two places are the same launch point
_OTHERS_IDS = (51, *range(245, 256))  # telemetry radios; MAVSDK, QGroundControl, Mission Planner, MAVProxy
_FENCE, _PRE_ARM, _UNKNOWN_MV = 1 << 20, 1 << 28, 65535
_SILENT_S, _TWIN_S, _COMPLAINT_S = 3.0, 10.0, 35.0


def find_faults(
    station: GroundStation, needs: VehicleRequirements, *, from_home_m: float, from_launch_m: float
) -> list[str]:
    """The distances are level ones, from the autopilot's home and from where that was when we connected."""
    state, faults = station.state, []
    if state.age_s("HEARTBEAT") > _SILENT_S:
        return ["The vehicle is not being heard. Check its power and the link."]
    if state.armed:
        faults.append("The vehicle is already armed. Land and disarm it.")
    if not (state.fix and state.has_fix and state.fix_age_s < _SILENT_S):
        faults.append("There is no position fix. Give the vehicle a clear view of the sky.")
    elif from_home_m > NEAR_M or abs(state.fix.above_home_m) > LEVEL_M:
        faults.append(
            f"The vehicle is {from_home_m:.0f} m from its home, and {state.fix.above_home_m:+.0f} m in height. "
            "Restart it at the launch point."
        )
    elif from_launch_m > NEAR_M:
        faults.append(
            f"The vehicle has moved {from_launch_m:.0f} m since skysift connected. Start skysift again."
        )
    if math.isnan(state.battery):
        faults.append("The vehicle does not report its battery's charge. Set up its battery monitor.")
    faults += _identity_faults(station) + _setting_faults(station, needs)
    if _flag(station, "present", _FENCE) and not _flag(station, "enabled", _FENCE) and not faults:
        faults.append("The vehicle's fence is switched off. Switch it on.")
    # ArduPilot clears the enabled bit if its checks are off. PX4 never sets that bit, and judges the mode it is in.
    px4 = station.firmware.kind == "px4"
    if (px4 or _flag(station, "enabled", _PRE_ARM)) and not _flag(station, "health", _PRE_ARM):
        advice = " If its ground station shows no fault, switch it to Hold or Position." * px4
        complaint = state.warning(station.link.now() - _COMPLAINT_S)
        faults.append(f"The autopilot's own checks have not passed.{complaint}{advice}")
    return faults


def _flag(station: GroundStation, which: str, bit: int) -> bool:
    return bool(getattr(station.state.latest.get("SYS_STATUS"), f"onboard_control_sensors_{which}", 0) & bit)


def _identity_faults(station: GroundStation) -> list[str]:
    link = station.link
    if link.system_id in (*_OTHERS_IDS, link.target[0]):
        return [
            f"System id {link.system_id} is often another station's, so the vehicle might not notice losing "
            "skysift. Choose another."
        ]
    if link.now() - link.twin_s < _TWIN_S:
        return [
            f"Another station is using system id {link.system_id}, so the vehicle would not notice losing "
            "skysift. Close it."
        ]
    return []


def _setting_faults(station: GroundStation, needs: VehicleRequirements) -> list[str]:
    if not station.parameters.settled:
        return ["The vehicle's parameters are still being read."]
    millivolts = getattr(station.state.latest.get("SYS_STATUS"), "voltage_battery", 0)
    # ArduPilot counts only a receiver's channels, and not those that arrive over MAVLink.
    no_receiver = getattr(station.state.latest.get("RC_CHANNELS"), "chancount", None) == 0
    sticks_by_mavlink = no_receiver or station.link.now() - station.link.sticks_s < _TWIN_S
    audit = Audit(station.parameters.values, millivolts % _UNKNOWN_MV / 1000, sticks_by_mavlink)
    station.firmware.audit(audit, needs, station.link.system_id)
    if station.firmware.kind == "px4" and (count := station.state.rally_points) != 0:
        audit.faults.append(
            "The vehicle has rally points. Clear them, so that a return leads home."
            if count
            else "The vehicle's rally points are still being read."
        )
    return audit.faults


# All that is sent to move a vehicle, and the heartbeat whose end brings it home.


ALIVE_S = 3.0  # without a call from the loop, or without news of the vehicle, we fall silent after this
_NO_HEARTBEAT_S = 6.0  # MAVLink takes five missed in a row, at one a second, for a lost link
_BEAT_S, _UNHEARD_S, _RETURN_S, _AIRBORNE_M = 0.5, 2.0, 3.0, 0.7
_BAD_SETPOINT = "The autopilot refused a setpoint; it may lie outside the vehicle's own fence."


class Control:
    """Its methods need the link's lock. Points are east, north and height above the sea."""

    def __init__(self, station: GroundStation, projection: Projection) -> None:
        link, state = station.link, station.state
        self._link, self._state, self._firmware = link, state, station.firmware
        self._px4 = station.firmware.kind == "px4"
        self.authority = Authority(state, link.now)
        self.called_s = -math.inf  # when the loop last showed that it lives
        self._steering: Steering = (
            Leading(link, projection, state) if self._px4 else Repositioning(link, projection)
        )
        self._commands = Commands(link, self._failed)
        self._wanted: int | None = None
        self._wanted_s = self._beat_s = self._refused_s = -math.inf
        self._refusal, self._reboots = "", state.reboots
        self._point_m: NDArray | None = None
        self._speed_m_s, self._climbing = 0.0, False
        self._armed = self._inherited = state.armed

    @property
    def refusal(self) -> str:
        return self._refusal and self._refusal + self._state.warning(self._refused_s - 1)

    @property
    def flying(self) -> bool:
        return self.authority.ours and self._state.armed

    @property
    def busy(self) -> bool:
        return self.flying and self._commands.busy

    @property
    def on_mission(self) -> bool:
        return self.flying and self._wanted == self._firmware.mission

    def refuse(self, reason: str) -> None:
        self._refusal, self._refused_s = reason, self._link.now()

    def take_off(self, point_m: NDArray, climb_m: float) -> None:
        if self._launch():
            steps = [*self._enter(self._firmware.guided), self._arm()]
            if not self._px4:
                command = TAKE_OFF, 0, 0, 0, 0, 0, 0, climb_m
                steps.append(CommandStep("take off", command, self._airborne, once_only=True))
            self._begin(self._firmware.guided, steps)
            # Until the next order, ArduPilot climbs by itself; PX4 follows setpoints from the start.
            self._point_m, self._speed_m_s, self._climbing = point_m, 1.0, not self._px4

    def start_mission(self) -> None:
        firmware = self._firmware
        if self.flying:
            self.change_mode(firmware.mission)
        elif self._launch():
            if self._px4:
                steps = [*self._enter(firmware.mission), self._arm()]
            else:  # it will not arm in Auto, nor climb there until it is told to start
                rewind = CommandStep("rewind the mission", (commands.SET_MISSION_ITEM, 0))
                start = self._mode_step(firmware.mission, (commands.START_MISSION,))
                steps = [rewind, *self._enter(firmware.guided), self._arm(), start]
            self._begin(firmware.mission, steps)

    def go_to(self, point_m: NDArray, speed_m_s: float) -> None:
        guided = self._firmware.guided
        if self.flying and self._wanted == guided and (self._commands.busy or self._state.mode == guided):
            self._point_m, self._speed_m_s, self._climbing = point_m, speed_m_s, False
            if self._refusal != _BAD_SETPOINT:  # which stands until one is accepted
                self._refusal = ""
        elif not self.authority.overridden:
            self.refuse("The vehicle is not hovering under skysift's control.")

    def change_mode(self, mode: int) -> None:
        """On the ground, this only calls off a launch."""
        if self.authority.overridden:
            return
        if not self.flying:
            self._begin(None, ())
        elif mode != self._wanted or not self._commands.busy or not self._airborne():
            self._begin(mode, self._enter(mode))
        self._point_m, self._climbing = None, False

    def return_home(self) -> None:
        state, returning = self._state, self._firmware.returning
        if self.flying and max(state.fix_age_s, state.age_s("HEARTBEAT")) > _UNHEARD_S:
            # A pilot may have taken over unseen. Our silence lets the failsafe decide, which spares one.
            self._begin(returning, ())
            self._wanted_s = -math.inf
        else:
            self.change_mode(returning)

    def take_control(self) -> None:
        if not self._state.armed:
            self.authority.overridden = False
        elif self.authority.mode is None:
            self.refuse(
                "skysift did not launch this flight, or the autopilot has restarted, so it stays out."
            )
        else:
            self.authority.claim()
            self.change_mode(self._firmware.guided)

    def hear(self, message: Message, *, mission_over: bool) -> None:
        kind, state, authority = message.get_type(), self._state, self.authority
        if kind == "COMMAND_ACK":
            self._commands.hear_ack(message)
            if message.command == commands.REPOSITION and self._point_m is not None:
                self.refuse(_BAD_SETPOINT if message.result == commands.FAILED else "")
        elif kind == "HEARTBEAT":
            self._hear_heartbeat(mission_over)
        if self._reboots != state.reboots:
            self._reboots = state.reboots
            if authority.mode is not None:
                authority.mode, authority.overridden, self._inherited = None, True, True
                self.refuse("The autopilot has restarted.")
        if authority.overridden:
            self._commands.begin(())
            self._wanted = self._point_m = None

    def tick(self) -> None:
        state, authority, firmware, now = self._state, self.authority, self._firmware, self._link.now()
        alive = now - self.called_s < ALIVE_S
        in_touch = alive and state.fix_age_s < ALIVE_S and state.age_s("HEARTBEAT") < _NO_HEARTBEAT_S
        # If a return is not obeyed, the failsafe is the second way to ask.
        unheeded = self._wanted == firmware.returning != state.mode and now - self._wanted_s > _RETURN_S
        steady = in_touch and not unheeded
        # To fall silent under a pilot could start a return, so the heartbeat alone goes on. But where our own
        # command undid a takeover, which may have been a failsafe's, nobody is flying, and a return is wanted.
        beating = (alive and not authority.crossed) if authority.overridden else steady
        # To beat for a vehicle that was aloft before we came could hide the death of the skysift that launched it.
        if beating and not self._inherited and now - self._beat_s >= _BEAT_S:
            self._link.beat()
            self._beat_s = now
        self._commands.tick(may_send=in_touch)
        if not (state.armed or self._commands.busy):
            authority.mode = self._wanted = None
        if not (authority.ours and steady):
            return
        if self._px4:
            if firmware.guided in (self._wanted, state.mode):
                self._steering.steer(self._point_m, self._speed_m_s)
        elif self._climbing or (self._commands.busy and self._point_m is not None):
            return  # a setpoint would cancel the take-off
        elif state.mode == firmware.guided and state.armed:
            self._steering.steer(self._point_m, self._speed_m_s)

    def _failed(self, reason: str) -> None:
        """A hand-back that fails leaves the vehicle in the pilot's mode, and so with the pilot."""
        self.refuse(reason)
        firmware = self._firmware
        ours = firmware.guided, firmware.mission, firmware.returning, firmware.landing
        self.authority.overridden |= self.flying and self._state.mode not in ours

    def _hear_heartbeat(self, mission_over: bool) -> None:
        state, authority = self._state, self.authority
        if self._armed and not state.armed:
            self._begin(None, ())
            authority.mode, self._inherited = None, False
        self._armed = state.armed
        returning = self._firmware.returning
        expected = self._wanted == returning or (mission_over and self.on_mission)
        name, was_crossed = self._firmware.mode_name(state.mode), authority.crossed
        authority.observe(foreseen=expected and state.mode == returning)
        if authority.crossed and not was_crossed:
            self.refuse(f"A command for {name} crossed the takeover. The pilot must switch again.")
        if authority.overridden and authority.mode is not None and not state.armed:
            self._begin(None, ())
            authority.mode, authority.overridden = None, False
            self.refuse(f"Its mode was changed to {name} before it armed.")

    def _launch(self) -> bool:
        if self.authority.overridden or (self._commands.busy and self.authority.ours):
            return False
        if self._state.armed:
            self.refuse("The vehicle is already armed.")
            return False
        self.authority.claim()
        return True

    def _begin(self, mode: int | None, steps: Sequence[CommandStep]) -> None:
        if mode != self._wanted:
            self._wanted, self._wanted_s = mode, self._link.now()
        self._commands.begin(steps)
        self._point_m, self._refusal = None, ""

    def _enter(self, mode: int) -> list[CommandStep]:
        steps = [self._mode_step(mode, self._firmware.mode_command(mode))]
        if mode == self._firmware.guided and not (self.flying and self._state.mode == mode):
            ready_s = self._link.now() + self._firmware.warm_up_s
            steps.insert(0, CommandStep("take setpoints", done=lambda: self._link.now() >= ready_s))
        return steps

    def _mode_step(self, mode: int, command: commands.Command) -> CommandStep:
        authority, what = self.authority, f"enter {self._firmware.mode_name(mode)}"
        return CommandStep(what, command, lambda: authority.settled_in(mode), lambda: authority.may_ask(mode))

    def _arm(self) -> CommandStep:
        def clear() -> bool:
            if informed := self.authority.informed:
                self._link.beat()  # ArduPilot misses only a station that it has heard
            return informed

        return CommandStep("arm", (commands.ARM, 1), lambda: self._state.armed, clear)

    def _airborne(self) -> bool:
        fix = self._state.fix
        return fix is not None and (abs(fix.above_home_m) > _AIRBORNE_M or fix.velocity_m_s[2] > _AIRBORNE_M)


# A real vehicle on the flight's plane.


_HISTORY_S, _POLL_S, _FLUSH_S, _PHOTO_S = 60.0, 0.05, 2.5, 1.5
_UNCHANGED, _OURSELVES = -1, -2  # who controls a gimbal
_STILL_M_S, _HOME_SHIFT_M, _ARRIVING_M = 0.5, 3.0, 20.0
_HOME_MOVED = "The height of the vehicle's home has changed, and the mission's heights with it."


class MavlinkVehicle:
    """Heights are counted from the ground that it launched from, whatever becomes of the autopilot's home."""

    def __init__(
        self,
        station: GroundStation,
        clock: Clock,
        projection: Projection,
        home: tuple[float, float, float],
        datum_up_m: float,
    ) -> None:
        self._station, self._link, self._state, self._clock = station, station.link, station.state, clock
        self._projection, self._datum_up_m = projection, datum_up_m
        self._launch_m, self._ground_amsl_m = projection.east_north(home[:2]), home[2]
        self._mission: list[MissionItem] = []  # as the autopilot numbers them
        self._uploading, self._reboots = False, self._state.reboots
        self._photo_taken: bool | None = None
        self._history: deque[Telemetry] = deque()
        with self._link.lock:
            assert self._state.fix
            self._control = Control(station, projection)
            self._fix = self._state.fix
            self._level()
            self._record(self._fix)
            self._link.listeners.append(self)

    @property
    def home_m(self) -> NDArray:
        with self._link.lock:
            assert self._state.home
            up_m = self._datum_up_m + (self._home_shift_m if self._state.armed else 0)
            return np.append(self._projection.east_north(self._state.home), up_m)

    @property
    def return_altitude_m(self) -> float:
        with self._link.lock:
            return self._station.firmware.return_altitude_m(self._station.parameters.values)

    @property
    def reminder(self) -> str:
        with self._link.lock:
            return self._station.firmware.reminder(self._station.parameters.values, self._link.system_id)

    def telemetry(self) -> Telemetry:
        with self._link.lock:
            self._control.called_s = self._link.now()
            return self._now(self._history[-1])

    def history(self) -> Sequence[Telemetry]:
        with self._link.lock:
            return list(self._history)

    def faults(self, needs: VehicleRequirements) -> list[str]:
        if self._station.watch_only:
            return ["The vehicle is only being watched."]
        with self._link.lock:
            at_m = self._history[-1].position_m[:2]
            from_home_m, from_launch_m = math.dist(at_m, self.home_m[:2]), math.dist(at_m, self._launch_m)
            return find_faults(self._station, needs, from_home_m=from_home_m, from_launch_m=from_launch_m)

    def take_off(self, up_m: float) -> None:
        with self._link.lock:
            if not self._station.watch_only:
                top_m = np.append(self._history[-1].position_m[:2], up_m)
                self._control.take_off(self._above_sea(top_m), up_m - self._datum_up_m)

    def go_to(self, point_m: NDArray, speed_m_s: float) -> None:
        with self._link.lock:
            if np.isfinite(point_m).all() and 0 < speed_m_s < math.inf:
                self._control.go_to(self._above_sea(point_m), speed_m_s)
            else:
                self.hold()
                self._control.refuse("A setpoint or its speed was not a usable number.")

    def hold(self) -> None:
        self._change_mode(self._station.firmware.guided)

    def point_camera(self, pitch_deg: float, yaw_deg: float) -> None:
        with self._link.lock:
            if not self._control.flying:
                return
            if self._station.firmware.kind == "px4":  # it obeys only the station that has claimed the gimbal
                send_command(
                    self._link, (commands.CLAIM_GIMBAL, _OURSELVES, _OURSELVES, _UNCHANGED, _UNCHANGED)
                )
            send_command(self._link, (commands.POINT_GIMBAL, pitch_deg, yaw_deg, math.nan, math.nan))

    def take_photo(self) -> bool | None:
        with self._link.lock:
            if self._station.watch_only or self._control.authority.overridden:
                return None
            self._photo_taken = None
            send_command(self._link, (TAKE_PHOTO, 0, 0, 1))  # once only: a repeat would take another
        end_s = self._clock.now() + _PHOTO_S
        while self._photo_taken is None and self._clock.now() < end_s:
            self._clock.sleep(_POLL_S)
        return bool(self._photo_taken)

    def land(self) -> None:
        self._change_mode(self._station.firmware.landing)

    def return_home(self) -> None:
        with self._link.lock:
            self._control.return_home()

    def take_control(self) -> None:
        with self._link.lock:
            self._control.take_control()

    def upload(self, path: Path) -> None:
        """Write a mission to the vehicle, and read it back. Its fence and rally points are not written."""
        items, link, ardupilot = read_mission(path), self._link, self._station.firmware.kind == "ardupilot"
        with link.lock:
            if self._station.watch_only or self._state.armed:
                raise LinkError(f"{path}: a mission is not sent to a vehicle that is armed, or only watched.")
            if self._station.parameters.values.get("MIS_RESTART"):
                raise LinkError(
                    "MIS_RESTART is 1. Set it to 0, so that a mission goes on from where it was held."
                )
            if ardupilot:  # it puts its home in place of the first item
                items.insert(
                    0, MissionItem(WAYPOINT, ABOVE_SEA, (0, 0, 0, 0, self._fix.lat, self._fix.lon, 0))
                )
            self._mission, self._uploading = [], True
            upload = MissionUpload(link, items, first=int(ardupilot))
            link.listeners.append(upload)
        try:
            while upload.failure is None:
                self._clock.sleep(_POLL_S)
        finally:
            with link.lock:
                link.listeners.remove(upload)
                self._uploading = False
        if upload.failure:
            raise LinkError(
                f"{path}: the vehicle did not take the mission: {upload.failure}. Do not fly what it holds."
            )
        self._mission = items

    def start_mission(self) -> None:
        """Arm and fly what was uploaded, or go on with it after `hold`."""
        with self._link.lock:
            if not self._mission:
                self._control.refuse("No mission has been uploaded since the autopilot started.")
            elif self._state.armed and abs(self._home_shift_m) > _HOME_SHIFT_M:
                self._control.refuse(_HOME_MOVED)
            else:
                self._control.start_mission()

    def flush(self) -> None:
        """Give a last command, such as a return, a moment to get through."""
        end_s = self._clock.now() + _FLUSH_S
        while self._control.busy and self._clock.now() < end_s:
            self._clock.sleep(_POLL_S)

    def hear(self, message: Message) -> None:
        if self._state.fix and self._state.fix is not self._fix:
            self._record(self._state.fix)
        if message.get_type() == "COMMAND_ACK" and message.command == TAKE_PHOTO:
            self._photo_taken = message.result in (commands.ACCEPTED, commands.IN_PROGRESS)
        beat = message.get_type() == "HEARTBEAT"
        if beat:
            self._level()
        if not self._station.watch_only:
            self._control.hear(message, mission_over=beat and self._mission_over())
            self._station.silent = self._control.authority.overridden and self._state.armed

    def tick(self) -> None:
        if self._station.watch_only:
            return
        if self._reboots != self._state.reboots:
            self._mission, self._reboots = [], self._state.reboots
        aloft = self._fix.amsl_m - self._ground_amsl_m > 1 or math.hypot(*self._fix.velocity_m_s) > 1
        if self._control.on_mission and aloft and abs(self._home_shift_m) > _HOME_SHIFT_M:
            self.hold()
            self._control.refuse(_HOME_MOVED)
        self._control.tick()
        self._station.auditing = self._control.authority.mode is None and not self._uploading

    @property
    def _home_shift_m(self) -> float:
        return self._fix.amsl_m - self._fix.above_home_m - self._ground_amsl_m

    def _above_sea(self, point_m: NDArray) -> NDArray:
        return np.add(point_m, (0, 0, self._ground_amsl_m - self._datum_up_m))

    def _change_mode(self, mode: int) -> None:
        with self._link.lock:
            self._control.change_mode(mode)

    def _level(self) -> None:
        """Heights drift while it waits, so the ground is measured anew while it stands at the launch point."""
        fix = self._fix
        if self._state.armed or math.hypot(*fix.velocity_m_s) > _STILL_M_S or abs(fix.above_home_m) > LEVEL_M:
            return
        if math.dist(self._projection.east_north((fix.lat, fix.lon)), self._launch_m) < NEAR_M:
            self._ground_amsl_m = fix.amsl_m

    def _record(self, fix: Fix) -> None:
        self._fix, history = fix, self._history
        up_m = self._datum_up_m + fix.amsl_m - self._ground_amsl_m
        position_m = np.append(self._projection.east_north((fix.lat, fix.lon)), up_m)
        pose = fix.time_s, position_m, np.array(fix.velocity_m_s), fix.heading_deg, fix.camera_deg
        history.append(self._now(Telemetry(*pose, math.nan, False, "", tilt_deg=fix.tilt_deg)))
        while history[0].time_s < fix.time_s - _HISTORY_S:
            history.popleft()

    def _now(self, pose: Telemetry) -> Telemetry:
        state, control = self._state, self._control
        return replace(
            pose,
            battery=state.battery,
            armed=state.armed,
            mode=self._station.firmware.mode_name(state.mode),
            overridden=control.authority.overridden,
            refusal=control.refusal,
        )

    def _mission_over(self) -> bool:
        """PX4 flies a mission's last item as a change of mode, and may say so before it reports that item."""
        current = self._state.latest.get("MISSION_CURRENT")
        if self._station.firmware.kind != "px4" or not (
            current and self._control.on_mission and self._mission
        ):
            return False
        last = max(index for index, item in enumerate(self._mission) if item.placed)
        end_m = self._projection.east_north(np.array(self._mission[last].params[4:6], float))
        return current.seq >= last and math.dist(end_m, self._history[-1].position_m[:2]) < _ARRIVING_M

"""Poses from a MAVLink telemetry log: each message follows the ground station's time, in microseconds."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from skysift.errors import InputError
from skysift.files import read_within
from skysift.ingest.attitude import wrapped
from skysift.ingest.gimbals import REPORTS, Gimbal, heading_of
from skysift.ingest.launches import Launch, find_launches
from skysift.ingest.sample import Sample
from skysift.ingest.tags import is_position

MAX_BYTES = 500_000_000
_TRIGGERS = ("CAMERA_FEEDBACK", "CAMERA_IMAGE_CAPTURED", "CAMERA_TRIGGER")
_OVERHEAD = {0xFE: 8, 0xFD: 12}  # bytes around the payload, by the first byte of MAVLink 1 and 2
_RECORD = re.compile(
    rb"(\x00[\x04-\x0e].{6})([\xfd\xfe]..)", re.DOTALL
)  # a time from 2005 to 2100, and a header


@dataclass(frozen=True)
class Log:
    samples: list[Sample]  # one for each position, with the gimbal's latest angles
    triggers_s: list[float]  # when the vehicle reported a photo

    @cached_property
    def launches(self) -> list[Launch]:
        return find_launches(self.samples)


def read_tlog(path: Path) -> Log:
    samples, triggers_s, vehicles = [], [], set()
    gimbal = Gimbal()
    for time_s, message in _messages(path):
        kind = message.get_type()
        if kind in REPORTS:
            gimbal.hear(time_s, message)
        elif kind in _TRIGGERS:
            triggers_s.append(time_s)
        else:
            lat, lon = message.lat / 1e7, message.lon / 1e7
            if not is_position(lat, lon):
                samples.append(Sample(time_s, taken_s=time_s))
                continue
            vehicles.add(message.get_srcSystem())
            angles = gimbal.angles(time_s, heading_of(message)) or (math.nan,) * 3
            yaw, pitch, roll = (wrapped(angle) if math.isfinite(angle) else None for angle in angles)
            height_m, altitude_m = message.relative_alt / 1000, message.alt / 1000
            samples.append(Sample(time_s, lat, lon, height_m, yaw, pitch, roll, altitude_m, time_s))
    if not vehicles:
        raise InputError(f"{path}: no position in it; it is not a MAVLink log, or the vehicle had no fix.")
    if len(vehicles) > 1:
        raise InputError(
            f"{path}: it holds vehicles {sorted(vehicles)}. Give a log of the one with the camera."
        )
    return Log(samples, triggers_s)


def _messages(path: Path) -> Iterator[tuple[float, Any]]:
    """Yield the messages that bear on a camera's pose. Damage costs only the records that it touches."""
    try:
        from pymavlink.dialects.v20 import ardupilotmega as dialect
    except ImportError:
        raise InputError(f"{path}: reading a MAVLink log needs pip install 'skysift[mavlink]'.") from None
    data = read_within(path, MAX_BYTES, "a log")
    wanted = {
        getattr(dialect, f"MAVLINK_MSG_ID_{name}") for name in ("GLOBAL_POSITION_INT", *REPORTS, *_TRIGGERS)
    }
    link, at = dialect.MAVLink(None), 0
    # Records are framed here so that only the few wanted ones pay for decoding.
    while record := _RECORD.search(data, at):
        start, (marker, length, flags) = record.start() + 8, record[2]
        signature = 13 if marker == 0xFD and flags & 1 else 0
        packet = data[start : start + length + _OVERHEAD[marker] + signature]
        at = start + len(packet)
        if int.from_bytes(packet[7:10] if marker == 0xFD else packet[5:6], "little") in wanted:
            try:
                yield int.from_bytes(record[1]) / 1e6, link.decode(bytearray(packet))
            except dialect.MAVError:
                at = start

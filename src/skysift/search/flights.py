"""The flights of a stored search, as a user sees them listed."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from skysift.search.stored.records import Frame, Ground, Performance
from skysift.search.stored.store import Store


@dataclass(frozen=True)
class Flight:
    number: int
    start: str | None  # on the camera's own clock
    minutes: float | None
    camera: str | None
    first: str  # the name of its first file
    frames: int
    fitted_to: int | None  # the earlier flight that it was registered to
    performance: Performance | None  # None if no frame could be placed


def list_flights(store: Store) -> list[Flight]:
    frames, flights = store.all(Frame), []
    for number, members in store.flights().items():
        if number is None or (ground := store.find(Ground, number)) is None:  # a scan is still at work on it
            continue
        times_s = [time_s for member in members if (time_s := frames[member].tags.taken_s) is not None]
        first = frames[ground.frames[0]]
        flights.append(
            Flight(
                number,
                f"{datetime(1970, 1, 1) + timedelta(seconds=min(times_s)):%Y-%m-%d %H:%M}"
                if times_s
                else None,
                (max(times_s) - min(times_s)) / 60 if times_s else None,
                first.tags.camera,
                first.name,
                len(members),
                ground.fitted_to,
                store.find(Performance, number),
            )
        )
    return flights

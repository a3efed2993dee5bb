"""Correcting a stored flight's tags. This needs no photos."""

from dataclasses import dataclass, field, replace

from skysift.crew import Crew
from skysift.errors import InputError
from skysift.search.finishing import finish, settle_flights
from skysift.search.frames.intake import HIGHEST_M, Corrections
from skysift.search.frames.shelf import correct_frame
from skysift.search.frames.surveys import Elevation
from skysift.search.stored.records import Frame, Ground, Unplaced
from skysift.search.stored.store import Store


@dataclass(frozen=True)
class Amendment:
    """New values for a flight's tags, and what to add to them."""

    values: Corrections = field(default_factory=Corrections)
    raise_m: float = 0.0
    turn_deg: float = 0.0  # clockwise
    elevation: Elevation = field(default_factory=Elevation)

    def __post_init__(self) -> None:
        if self.values == Corrections() and not (self.raise_m or self.turn_deg or self.elevation.dem):
            raise InputError(
                "Give something to correct: --height, --raise, --heading, --turn, --pitch or --dem."
            )
        for option, value, most in (("--raise", self.raise_m, HIGHEST_M), ("--turn", self.turn_deg, 360)):
            if not abs(value) <= most:
                raise InputError(f"{option} must lie from {-most:g} to {most:g}, not {value:g}.")

    def apply(self, frame: Frame) -> Frame:
        frame = self.values.apply(frame)
        tags = replace(frame.tags, height_m=(frame.tags.height_m or 0.0) + self.raise_m)
        if self.turn_deg and tags.yaw_deg is not None:
            tags = replace(tags, yaw_deg=(tags.yaw_deg + self.turn_deg + 180) % 360 - 180)
        return replace(frame, tags=tags)


def correct_flight(store: Store, flight: int | None, amendment: Amendment, crew: Crew) -> None:
    """Place the flight again with corrected tags. If none of it could then be used, nothing changes."""
    with store.exclusive(), store.transaction():
        projection = settle_flights(store, set())
        flights = {number: members for number, members in store.flights().items() if number is not None}
        if flight is None and len(flights) == 1:
            [flight] = flights
        if flight not in flights:
            raise InputError(
                f"{store.folder} has the flights {', '.join(map(str, flights))}; name one with --flight."
            )
        for number in flights[flight]:
            old = store.get(Frame, number)
            correct_frame(store, number, old, amendment.apply(old))
        amendment.elevation.give_to(store, flight, projection)
        finish(store, crew)
        if store.find(Unplaced, flight):
            label = store.get(Frame, store.get(Ground, flight).frames[0]).label
            [(reason,)] = store.query("SELECT reason FROM skipped WHERE path = ?", label)
            raise InputError(
                f"With that, no frame of flight {flight} could be used: {reason}. Nothing changed."
            )

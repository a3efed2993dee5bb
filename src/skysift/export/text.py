"""Numbers, positions and users' own text, as every page and export writes them."""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyproj import Proj

from skysift.belief.cumulative_pod import CAUSES
from skysift.errors import InputError
from skysift.geo import coordinates

if TYPE_CHECKING:
    from skysift.search.assessed.assessment import Assessment
    from skysift.search.assessed.candidates import Candidate, Candidates
    from skysift.search.stored.records import Performance


STAMP = "Exported from a search by skysift"  # in every file, so that it can be told from a user's own
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Notation(NamedTuple):
    """One way to write a latitude and a longitude, given in degrees."""

    title: str
    write: Callable[[float, float], str]
    datum: str = "WGS 84"


NOTATIONS = {
    "mgrs": Notation("MGRS", coordinates.mgrs),
    "utm": Notation("UTM", coordinates.utm),
    "ddm": Notation("Degrees and minutes", coordinates.degrees_minutes),
    "dd": Notation("Decimal degrees", coordinates.decimal_degrees),
}


@cache
def notations_with(name: str) -> dict[str, Notation]:
    """Return `NOTATIONS`, and the national grid too if `name` is one, as "epsg:27700". Refuse any other name."""
    if name in NOTATIONS:
        return NOTATIONS
    grid = national_grid(name)
    return NOTATIONS | {name: Notation(grid.name, grid.write, grid.datum)}


def national_grid(name: str) -> coordinates.NationalGrid:
    if not (code := re.fullmatch(r"(?:epsg)?[: ]*([0-9]{4,6})", name.strip().lower())):
        raise InputError(
            f"Coordinates are written as one of {', '.join(NOTATIONS)}, or in a national grid such as epsg:27700; "
            f"not {name!r}."
        )
    return coordinates.NationalGrid(int(code[1]))


def check_notation(name: str, lat: float, lon: float) -> None:
    """Refuse a name that is no notation, and a national grid of some other part of the world."""
    if name not in NOTATIONS and not (grid := national_grid(name)).covers(lat, lon):
        raise InputError(f"{grid.datum} ({grid.name}) does not cover this search.")


def plain(text: str) -> str:
    """Replace the characters that XML forbids, and that cut a spreadsheet's cell short."""
    return _UNWRITABLE.sub("\ufffd", text)


def percent(fraction: float) -> str:
    """Write a probability with no more digits than it deserves, and never round a doubt to 0 or 100%."""
    if 0 < fraction < 0.0001:
        return "<0.01%"
    if 0.99 < fraction < 1:
        return ">99%"
    return (
        f"{100 * fraction:.{0 if fraction >= 0.095 or fraction == 0 else 1 if fraction >= 0.00095 else 2}f}%"
    )


def pod_note(assessment: "Assessment", cause: str, surface_pod: float | None = None) -> str:
    """Return what stands beside a POD: its target, its greatest loss among `CAUSES`, and that of its water."""
    note = f"POD is for a {assessment.settings.target.name} keeping still, and is lowered most by {CAUSES[cause]}."
    if assessment.swept_ha:
        note += f" It includes any credit that reviewers earned by sweeping {hectares(assessment.swept_ha)}."
    if assessment.assumptions.strokes or assessment.assumptions.even_cover is not None:
        note += " It rests on cover that was corrected by hand."
    if surface_pod is None:
        return note
    return f"{note} On the water it is {percent(surface_pod)}, for a target at the surface only."


def seems_to_be(candidate: "Candidate") -> str:
    """Return what the verifier takes it for, as a sentence; nothing once a reviewer has said."""
    if not candidate.kind or candidate.verdict:
        return ""
    if candidate.kind == "person":
        return "It seems to be a person."
    return "It may be an object, but a person can look so from above."


def chance_of(candidate: "Candidate") -> str:
    """Write its probability, if it has one. Outside the prior, its 0% would read as a verdict."""
    return percent(candidate.probability) if candidate.rated and candidate.in_prior else ""


def rounded(value: float) -> str:
    """Write two significant digits, without an exponent."""
    return np.format_float_positional(value, 2, fractional=False, trim="-")


def hectares(area_ha: float) -> str:
    return f"{area_ha:,.{2 if area_ha < 100 else 0}f} ha"


def minutes(seconds: float) -> str:
    """Write seconds as minutes:seconds, such as 12:05."""
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def round_length(max_m: float) -> float:
    """Return the longest of 1, 2 or 5 times a power of ten that is no more than `max_m`."""
    power = 10.0 ** math.floor(math.log10(max_m))
    return max(step * power for step in (1, 2, 5) if step * power <= max_m)


def flight_warnings(flight: "Performance") -> list[str]:
    """Return what a user must know of how a flight's frames were placed and read, as sentences."""
    notes = {
        "The GPS position or height of {} was wrong, and was corrected from the overlapping photos.": flight.relocated,
        "The position of {} is uncertain, as other photos disagree. That ground does not count as searched, and "
        "candidates on it may be far from their true place.": flight.ambiguous,
        "The height of {} is unchecked, as no other photo overlaps. Candidates there are placed less exactly, and "
        "the edges of those frames do not count as searched.": flight.unchecked - flight.doubted,
        "The height of {} is unchecked and probably too great: it disagrees with the neighbouring photos or the GPS. "
        "Only the middle of each counts as searched. Scan again with the true height.": flight.doubted,
        "In {} it is unclear if the camera was set to white-hot or black-hot, so both were tried. That adds false "
        "alerts, and lowers the POD under trees. Scan again, and give the polarity.": flight.either_polarity,
    }
    warnings = [text.format(f"{n} frame{'s' * (n > 1)}") for text, n in notes.items() if n]
    if flight.integration and flight.integration.found < 0.5:
        warnings.append(
            "Little of the ground could be seen, probably because of dense trees. A person there may still raise "
            "an alert, but the POD is almost 0."
        )
    if flight.masked >= 0.005:
        warnings.append(
            f"{flight.masked:.0%} of each picture was not searched, as it is the same in every photo: a caption, a "
            "border or a part of the aircraft."
        )
    return warnings


def unplaced_warning(verdicts: dict[int, str | None]) -> str:
    """Name the live alerts that are on no map, with their verdicts; empty if there are none."""
    named = ", ".join(f"{number}{f' ({kind})' if kind else ''}" for number, kind in verdicts.items())
    return named and f"These live alerts match no scanned photo, so they are on no map or export: {named}."


def new_view_notices(listed: "Candidates") -> list[str]:
    """Return a sentence for the dismissals that newer photos have reopened, and one for verdicts that stand."""
    kinds = (
        (listed.reopened, "Reopened: {}. Dismissed before, but another photo gives a clearer alert."),
        (
            listed.new_view & (listed.verdict != ""),
            "Look again: {}. The verdict stands, and a newer photo shows more.",
        ),
    )
    return [
        words.format(", ".join(map(str, sorted(listed.id[which])))) for which, words in kinds if which.any()
    ]


# Whole columns of positions, written as `geo.coordinates` writes one. That is too slow for 100,000.


SQUARE_M = 100_000
LETTERS = np.array(list("ABCDEFGHJKLMNPQRSTUVWXYZ"))  # of those squares


def formatted(pattern: str, *columns: NDArray) -> list[str]:
    """Return a %-pattern filled from each row of equally long columns."""
    return list(map(pattern.__mod__, zip(*(column.tolist() for column in columns), strict=True)))


def degrees_minutes(lat: NDArray, lon: NDArray) -> list[str]:
    def parts(degrees: NDArray, hemispheres: str) -> tuple[NDArray, ...]:
        whole, rest = np.divmod(np.abs(thousandths := np.rint(degrees * 60_000).astype(int)), 60_000)
        return whole, *np.divmod(rest, 1000), np.where(thousandths < 0, hemispheres[1], hemispheres[0])

    return formatted("%02d° %02d.%03d' %s, %03d° %02d.%03d' %s", *parts(lat, "NS"), *parts(lon, "EW"))


def mgrs_and_utm(lat: NDArray, lon: NDArray) -> tuple[list[str], list[str]]:
    mgrs, utm = np.empty((2, len(lat)), object)
    boxes = lat // 4 * 1000 + lon // 3  # no band's or zone's edge crosses such a box
    for box in (np.flatnonzero(boxes == each) for each in np.unique(boxes)):
        zone = coordinates.mgrs(4 * (lat[box[0]] // 4) + 2, 3 * (lon[box[0]] // 3) + 1.5).split()[0]
        if not zone[0].isdigit():  # near a pole
            mgrs[box] = utm[box] = list(map(coordinates.mgrs, lat[box], lon[box]))
            continue
        number, south = int(zone[:-1]), zone[-1] < "N"
        east, north = np.array(
            Proj(proj="utm", zone=number, datum="WGS84", south=south)(lon[box], lat[box]), int
        )
        utm[box] = formatted(f"{zone.lstrip('0')} %d %d", east, north)
        across = LETTERS[8 * ((number - 1) % 3) + east // SQUARE_M - 1]
        up = LETTERS[(north // SQUARE_M + 5 * (number % 2 == 0)) % 20]
        mgrs[box] = formatted(f"{zone} %s%s %05d %05d", across, up, east % SQUARE_M, north % SQUARE_M)
    return mgrs.tolist(), utm.tolist()

"""A problem as users write it: a TOML file, which may take its error rates and its prior from other files."""

import csv
import math
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, ValidationError

from skysift.errors import InputError
from skysift.pomdp.problem import Mode, Problem
from skysift.pomdp.rates import Checked, ModeRates, Positive, first_fault, read_rates

EXAMPLE = Path(__file__).with_name("example.toml")
MAX_BYTES = 1_000_000
Angle = Annotated[float, Field(gt=0, lt=180)]


class _Shorthand(Checked):
    """What a file may say beyond the fields of `Problem`, and the fields that this depends on."""

    model_config = ConfigDict(extra="ignore")

    rates: str | None = None
    view_deg: tuple[Angle, Angle] | None = None
    cell_m: tuple[Positive, Positive]
    heights_m: tuple[Positive, ...] | None = None
    modes: list[dict[str, Any]] = Field(default_factory=list)


def read_problem(path: Path | str) -> Problem:
    path = Path(path)
    text = _text(path)
    try:
        fields = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    try:
        return Problem(**_expanded(fields, path.parent))
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.filename}: cannot be read ({error.strerror})") from None


def _check_names(fields: dict[str, Any]) -> None:
    """Name a misspelt or misplaced field, which would otherwise show as another one that is missing."""
    outer = [*Problem.model_fields, *_Shorthand.model_fields]
    tables = [("", fields, outer)]
    if isinstance(modes := fields.get("modes"), list):
        tables += [(f"modes[{index}].", mode, [*Mode.model_fields]) for index, mode in enumerate(modes)]
    for prefix, table, known in tables:
        for name in table if isinstance(table, dict) else ():
            if name in outer and name not in known:
                raise InputError(f"{prefix}{name}: not a field of a mode; move it above the first [[modes]]")
            if name not in known:
                hint = "".join(f"; did you mean {close}?" for close in get_close_matches(name, known, 1))
                raise InputError(f"{prefix}{name}: there is no such field{hint}")


def _expanded(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    _check_names(fields)
    short = _Shorthand(**fields)
    fields = {name: value for name, value in fields.items() if name not in ("rates", "view_deg")}
    measured = read_rates(folder / short.rates).modes if short.rates else []
    heights_m = short.heights_m or (tuple(measured[0].heights_m) if measured else ())
    if not heights_m:
        raise InputError("heights_m: give at least one height")
    modes = short.modes or [{"name": mode.name} for mode in measured]
    if not modes:
        raise InputError("modes: give at least one [[modes]] table, or a file of rates")
    fields["heights_m"] = heights_m
    fields["modes"] = [
        _mode(mode, f"modes[{index}]", measured, heights_m) for index, mode in enumerate(modes)
    ]
    if short.view_deg:
        if "view_cells" in fields:
            raise InputError("view_deg: give this or view_cells, not both")
        fields["view_cells"] = [_view_cells(height_m, short.view_deg, short.cell_m) for height_m in heights_m]
    elif "view_cells" not in fields:
        raise InputError("view_cells: give this or view_deg")
    if isinstance(fields.get("prior"), str):
        fields["prior"] = _read_grid(folder / fields["prior"])
    return fields


def _mode(
    mode: dict[str, Any], field: str, measured: list[ModeRates], heights_m: tuple[float, ...]
) -> dict[str, Any]:
    """Fill in what was measured for a mode of this name, and repeat a single rate for every height."""
    rates = next((rates for rates in measured if rates.name == mode.get("name")), None)
    if rates:
        low_m, high_m = rates.heights_m[0], rates.heights_m[-1]
        if not low_m <= min(heights_m) <= max(heights_m) <= high_m:
            raise InputError(
                f"heights_m: the rates of {rates.name!r} were measured from {low_m:g} to {high_m:g} m only"
            )
        miss, false_alarm = (
            np.interp(heights_m, rates.heights_m, y).tolist() for y in (rates.miss, rates.false_alarm)
        )
        mode = {"seconds": rates.seconds, "miss": miss, "false_alarm": false_alarm} | mode
    elif measured and "miss" not in mode:
        raise InputError(
            f"{field}.name: the rates file has {', '.join(repr(rates.name) for rates in measured)} only"
        )
    single = [name for name in ("miss", "false_alarm") if isinstance(mode.get(name), int | float)]
    return mode | {name: [mode[name]] * len(heights_m) for name in single}


def _view_cells(height_m: float, view_deg: tuple[float, float], cell_m: tuple[float, float]) -> list[int]:
    """Count whole cells only, so that the model never claims ground that the camera does not see."""
    sides_m = [2 * height_m * math.tan(math.radians(angle) / 2) for angle in view_deg]
    counts = [int(side_m / size_m + 1e-6) for side_m, size_m in zip(sides_m, cell_m, strict=True)]
    if min(counts) < 1:
        view = f"{sides_m[0]:.1f} by {sides_m[1]:.1f} m"
        raise InputError(
            f"view_deg: from {height_m:g} m the view is {view}, less than one cell; lower cell_m"
        )
    return counts


def _read_grid(path: Path) -> list[list[float]]:
    """Return the numbers of a CSV file without a header: a row for each i, and a column for each j."""
    text = _text(path)
    delimiter = next((mark for mark in ";\t" if mark in text), ",")
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(text.splitlines(), delimiter=delimiter)]
    except csv.Error as error:
        raise InputError(f"prior: {path} is not valid CSV ({error})") from None
    used = {column for row in rows for column, cell in enumerate(row) if cell}
    return [
        [_number(cell, f"{path}, line {line}") for column, cell in enumerate(row) if column in used]
        for line, row in enumerate(rows, 1)
        if any(row)
    ]


def _number(cell: str, place: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise InputError(
            f"prior: {place}: {cell!r} is not a number; give numbers only, and no header"
        ) from None


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 10**6} MB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None

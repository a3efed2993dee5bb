"""A search for one target, as a user describes it. Section II of Lu et al."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from skysift.errors import InputError
from skysift.pomdp.rates import Checked, Rate, first_fault

MAX_CELLS, MAX_HEIGHTS, MAX_MODES, MAX_POINTS = 1024, 16, 4, 8192
MAX_HYPOTHESES, MAX_STATES = 16, 3072
SUM_TOLERANCE = 1e-3  # typed probabilities are rounded

Count = Annotated[int, Field(ge=1, le=MAX_CELLS)]
Metres = Annotated[float, Field(gt=0, le=10_000)]
Seconds = Annotated[float, Field(ge=0, le=600)]
Speed = Annotated[float, Field(ge=0.01, le=100)]
Index = Annotated[int, Field(ge=0)]
View = Annotated[
    tuple[Count, Count], BeforeValidator(lambda view: view if isinstance(view, Iterable) else (view, view))
]


class Mode(Checked):
    """One way of looking, with its error rates for one quadrant at each of the problem's heights."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    name: str
    seconds: Seconds
    miss: tuple[Rate, ...]
    false_alarm: tuple[Rate, ...]
    # From its visibility upwards, the mode reads nothing.
    visibility_m: tuple[Annotated[float, Field(gt=0, allow_inf_nan=True)], ...] = (math.inf,)
    visibility_prior: tuple[Rate, ...] = (1.0,)

    @model_validator(mode="after")
    def _check_visibility(self) -> Self:
        _check_length("visibility_prior", self.visibility_prior, "visibility_m", len(self.visibility_m))
        _check_sum("visibility_prior", self.visibility_prior)
        return self

    def blind_levels(self, heights_m: tuple[float, ...]) -> dict[int, float]:
        """Return the chance that each level is the lowest blind one; one past the top means none is."""
        chances: dict[int, float] = {}
        for visibility_m, chance in zip(self.visibility_m, self.visibility_prior, strict=True):
            if chance > 0:
                level = sum(height_m < visibility_m for height_m in heights_m)
                chances[level] = chances.get(level, 0) + chance / sum(self.visibility_prior)
        return chances


class Problem(Checked):
    """The ground, the drone and its detector. Pairs run along i, then j. docs/papers.md has each field."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    version: Literal[1] = 1
    cells: tuple[Count, Count]
    cell_m: tuple[Metres, Metres]
    heights_m: Annotated[tuple[Metres, ...], Field(min_length=1, max_length=MAX_HEIGHTS)]
    view_cells: tuple[View, ...]
    speed_m_s: Speed
    climb_m_s: Speed | None = None
    modes: Annotated[tuple[Mode, ...], Field(min_length=1, max_length=MAX_MODES)]
    delay_s: Seconds = 0.0
    moves: Literal["grid", "free"] = "free"
    start: tuple[Index, Index, Index] | None = None
    prior: tuple[tuple[Rate, ...], ...] | None = None
    independent_noise: Rate = 0.0
    timeout_s: Annotated[float, Field(gt=0, le=7200)] = 180.0
    reward: Annotated[float, Field(gt=0, le=1e5)] | None = None
    discount: Annotated[float, Field(ge=0.5, le=1)] = 1.0

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(first_fault(error)) from None

    def changed(self, **fields: Any) -> "Problem":
        """Return a copy with other values in some fields, checked again."""
        return Problem(**(self.model_dump() | fields))

    def require_same(self, other: "Problem") -> None:
        """Refuse another problem. What a policy assumes about the kind of noise is its own affair."""
        ours, theirs = (problem.model_dump(exclude={"independent_noise"}) for problem in (self, other))
        if ours != theirs:
            raise InputError(f"a policy for another problem: {_difference(ours, theirs).lstrip('.')}")

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        cells = math.prod(self.cells)
        visibilities = math.prod(len(mode.blind_levels(self.heights_m)) for mode in self.modes)
        hypotheses = visibilities + (self.independent_noise > 0)
        for field, count, what, limit in (
            ("cells", cells, "cells", MAX_CELLS),
            ("heights_m", cells * len(self.heights_m), "points (cells times heights)", MAX_POINTS),
            ("visibility_m", hypotheses, "combinations of visibility", MAX_HYPOTHESES),
            ("visibility_m", cells * hypotheses, "hidden states (cells times visibilities)", MAX_STATES),
        ):
            if count > limit:
                raise ValueError(f"{field}: {count} {what} are more than the limit of {limit}")
        return self

    @model_validator(mode="after")
    def _check_heights(self) -> Self:
        if any(low >= high for low, high in pairwise(self.heights_m)):
            raise ValueError("heights_m: the heights must rise")
        levels = len(self.heights_m)
        _check_length("view_cells", self.view_cells, "heights_m", levels)
        if len({mode.name for mode in self.modes}) < len(self.modes):
            raise ValueError("modes: each needs a name of its own")
        for index, mode in enumerate(self.modes):
            _check_length(f"modes[{index}].miss", mode.miss, "heights_m", levels)
            _check_length(f"modes[{index}].false_alarm", mode.false_alarm, "heights_m", levels)
            if mode.seconds + self.delay_s < 0.01:
                raise ValueError(f"modes[{index}].seconds: a look, with delay_s, must take at least 0.01 s")
        return self

    @model_validator(mode="after")
    def _check_ground(self) -> Self:
        shape = (*self.cells, len(self.heights_m))
        if self.start and any(index >= size for index, size in zip(self.start, shape, strict=True)):
            raise ValueError(f"start: {list(self.start)} is outside the grid of {list(shape)}; count from 0")
        if self.moves == "grid" and math.prod(shape) == 1:
            raise ValueError("moves: a grid of one point has no steps; use free moves")
        if self.prior is not None:
            if [len(row) for row in self.prior] != [self.cells[1]] * self.cells[0]:
                lengths = " or ".join(map(str, sorted({len(row) for row in self.prior} or {0})))
                raise ValueError(
                    f"prior: cells asks for {self.cells[0]} rows of {self.cells[1]} numbers, "
                    f"not {len(self.prior)} of {lengths}"
                )
            _check_sum("prior", map(sum, self.prior))
        return self


def _difference(ours: Any, theirs: Any) -> str:
    """Name the first field in which two dumps differ."""
    if isinstance(ours, dict):
        name = next(name for name in ours if ours[name] != theirs[name])
        return f".{name}{_difference(ours[name], theirs[name])}"
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        if len(ours) != len(theirs):
            return f" has length {len(ours)} in the policy, not {len(theirs)}"
        index = next(index for index in range(len(ours)) if ours[index] != theirs[index])
        return f"[{index}]{_difference(ours[index], theirs[index])}"
    if isinstance(ours, tuple) or isinstance(theirs, tuple):
        return " is given in only one of them"
    return f" is {ours!r} in the policy, not {theirs!r}"


def _check_length(field: str, values: tuple[Any, ...], other: str, length: int) -> None:
    if len(values) != length:
        raise ValueError(f"{field}: has {len(values)} entries, but {other} has {length}")


def _check_sum(field: str, chances: Iterable[float]) -> None:
    if abs((total := sum(chances)) - 1) > SUM_TOLERANCE:
        raise ValueError(f"{field}: the probabilities sum to {total:.4g}, not 1")

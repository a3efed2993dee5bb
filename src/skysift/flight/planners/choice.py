"""Choosing a planner by name."""

from collections.abc import Sequence
from pathlib import Path

from numpy.typing import NDArray

from skysift.flight.chart import Chart
from skysift.flight.planners.planner import Limits, Planner

PLANNERS = ("horizon", "policy", "route", "greedy")


def choose_planner(
    name: str,
    chart: Chart,
    limits: Limits,
    *,
    drones: int,
    route_m: Sequence[NDArray] | None = None,
    policy: Path | None = None,
    height_m: float | None = None,
) -> Planner:
    from skysift.flight.planners.horizon import Horizon

    return Horizon(limits)

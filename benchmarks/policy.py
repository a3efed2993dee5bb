"""The search policy: its times on the benchmark of Lu et al., SARSOP's beside them, and a large problem."""

import argparse
import os
import resource
import subprocess
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

from skysift.papers.lu import benchmark, experiments
from skysift.pomdp import Policy, Problem, read_appl_policy, simulate, solve, write_pomdpx
from skysift.pomdp.alpha_vectors import first_pool, make_scratch, tabulate
from skysift.pomdp.backup import anneal, first_sweep
from skysift.pomdp.model import OUTSIDE, READINGS, PomdpModel
from skysift.pomdp.policy import SUCCESS
from skysift.pomdp.simulation import Noise

PARTS = ("times", "budgets", "success", "either", "large", "long")
RUNS, LARGE_RUNS, LONG_RUNS = 40_000, 2000, 500
ODD_WIDTHS = benchmark(modes=1, widths=(1, 3, 3, 5, 5, 7, 7))  # on which SARSOP does well
# The parts that need SARSOP: a name, the problem, and the seconds that it gets.
DUELS = {
    "sarsop": ("grid, 2 mode(s)", benchmark(modes=2), 305),
    "sarsop-odd": ("grid, 1 mode, odd widths", ODD_WIDTHS, 122),
}


def solved(problem: Problem, seconds: float, success: float = SUCCESS) -> Policy:
    return solve(problem, seconds, success=success, clock=time.process_time)


def step_ms(policy: Policy, runs: int) -> np.ndarray:
    """Return the CPU time of each `next` with its `observe`."""
    random, model, times = np.random.default_rng(0), policy.model, []
    for state in random.choice(model.prior.size, runs, p=model.prior.ravel()):
        hypothesis, cell = divmod(state, model.space.cells)
        run, readings = policy.start(), None
        while not run.ending:
            began = time.thread_time()
            if readings is not None:
                run.observe(readings)
            step = run.next()
            times.append(time.thread_time() - began)
            if step.mode is not None:
                chances = model.likelihood[
                    step.level, step.mode, :, hypothesis, model.space.zone[run.point, cell]
                ]
                readings = random.choice(READINGS, p=chances).tolist()
    return 1e3 * np.array(times)


def report(name: str, policy: Policy, seconds: float, runs: int = RUNS, peak_kb: int | None = None) -> float:
    searches, steps = simulate(policy, runs), step_ms(policy, runs // 200 + 20)
    peak_mb = (peak_kb or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) / 1024
    print(
        f"{name:36} {seconds:5.0f} {searches.mean_s!s:>14} {searches.success_rate.as_percent():>26} "
        f"{policy.bounds.lower:8.2f} {policy.bounds.upper:8.2f} "
        f"{np.median(steps):6.2f} {steps.max():6.2f} {peak_mb:6.0f}",
        flush=True,
    )
    return searches.mean_s.value


def sarsop(name: str, problem: Problem, pomdpsol: Path, seconds: float) -> None:
    """Its timeout counts CPU time, and leaves out reading the model."""
    with tempfile.TemporaryDirectory() as folder:
        model, policy = Path(folder, "problem.pomdpx"), Path(folder, "out.policy")
        write_pomdpx(problem, model)
        command: list[Path | str] = [
            pomdpsol.absolute(),
            model,
            "--timeout",
            str(seconds),
            "--output",
            policy,
        ]
        # It drops the rarest outcomes, and then warns of each row's sum: half a million lines.
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{pomdpsol} failed with status {os.waitstatus_to_exitcode(status)}")
        spent_s = usage.ru_utime + usage.ru_stime
        report(f"SARSOP, {name}", read_appl_policy(policy, problem), spent_s, peak_kb=usage.ru_maxrss)


def either() -> None:
    """Print each policy's times under persistent and independent noise, and its worst loss."""
    cases = tuple(case for case in experiments.CASES if case.p_fog == 0.6)
    for comparison in experiments.compare(experiments.FULL, cases):
        for method in experiments.METHODS:
            name = f"{comparison.case.moves}, {comparison.case.modes} mode(s), {method}"
            times = (f"{noise} {comparison.searches[method, noise].mean_s}" for noise in Noise)
            print(f"{name:36} {', '.join(times)}, worst loss {comparison.worst_loss_s(method)}", flush=True)


def large_problem() -> Problem:
    """The one-mode benchmark on 20 x 20 cells. A fifth of the prior is even; the rest is three Gaussians."""
    random, (i, j), prior = np.random.default_rng(0), np.indices((20, 20)) + 0.5, np.full((20, 20), 0.2 / 400)
    for _ in range(3):
        centre, deviation = random.uniform(0, 20, 2), random.uniform(1.5, 3)
        bump = np.exp(-((i - centre[0]) ** 2 + (j - centre[1]) ** 2) / (2 * deviation**2))
        prior += 0.8 / 3 * bump / bump.sum()
    return benchmark(1, 0.6, "free").changed(
        cells=(20, 20), prior=prior.tolist(), timeout_s=900, reward=None, discount=1
    )


def lawnmower_s(model: PomdpModel, level: int) -> float:
    """Return the mean time of the best sweep at a level, if it had no false alarms and a hit gave the very cell.

    Tried: each corner, both directions of lanes, and repeating the sweep forwards or back. There is no timeout.
    """
    space, width = model.space, model.problem.view_cells[level][0]
    side = space.shape[1]
    stops = sorted({min(x + width // 2, side - 1 - (width - 1) // 2) for x in range(0, side, width)})
    times = []
    for across, along, axes, again in product((1, -1), repeat=4):
        lanes = [(u, v)[::axes] for n, u in enumerate(stops[::across]) for v in stops[:: along * (-1) ** n]]
        sweep = [space.point(i, j, level) for i, j in lanes]
        left, at, elapsed_s, mean_s = model.prior.copy(), space.start, 0.0, 0.0
        for point in (sweep + sweep[::again]) * 3:
            elapsed_s, at = elapsed_s + model.seconds(at, (point, 0)), point
            seen = left * np.outer(model.hit[level, 0], space.zone[point] != OUTSIDE)
            mean_s += seen.sum(axis=0) @ (
                elapsed_s + space.flight_s[space.pair(point, np.arange(space.cells))]
            )
            left -= seen
        times.append(mean_s if left.sum() < 1e-3 else np.inf)
    return float(min(times))


def told_sweep_s(problem: Problem) -> float:
    """Return the mean time of the best sweeps found by annealing, if they were told the visibility beforehand.

    They have the lawnmowers' other advantages too, and use any height. This suggests a floor, but does not prove one.
    """
    (mode,), mean_s = problem.modes, 0.0
    for visibility_m, chance in zip(mode.visibility_m, mode.visibility_prior, strict=True):
        known = mode.model_dump() | {"visibility_m": [visibility_m], "visibility_prior": [1]}
        model, times = PomdpModel(problem.changed(modes=[known])), []
        tables, scratch = tabulate(model), make_scratch(model, first_pool(model))
        for seed in range(3):
            sweep = first_sweep(model, 80, seed)
            times.append(
                min(anneal(tables, scratch, sweep, spent, 200) for spent in np.linspace(0, 1, 12_000))
            )
        mean_s += chance * min(times)
    return mean_s


def long_problem() -> Problem:
    """The large prior under narrow views and a poor detector, so that a sweep takes hundreds of looks."""
    rates = {"miss": (0.08, 0.3, 0.55), "false_alarm": (0.003, 0.02, 0.05)}
    fog = {"visibility_m": (50, np.inf), "visibility_prior": (0.3, 0.7)}
    return large_problem().changed(
        cell_m=(20, 20),
        heights_m=(26, 52, 78),
        view_cells=(1, 2, 3),
        speed_m_s=8,
        climb_m_s=3,
        modes=[{"name": "only", "seconds": 4} | rates | fog],
        start=(0, 0, 0),
        timeout_s=2400,
    )


def large() -> None:
    problem = large_problem()
    policy = solved(problem, 60)
    ours_s = report("20 x 20 x 7, free", policy, 60, LARGE_RUNS)
    for level, height_m in enumerate(problem.heights_m):
        if np.isfinite(mean_s := lawnmower_s(policy.model, level)):
            print(f"  ideal lawnmower at {height_m:g} m: {mean_s:.0f} s, {mean_s / ours_s:.2f} times ours")
    print(f"  ideal sweeps, told the visibility: {told_sweep_s(problem):.1f} s")


def main(parts: tuple[str, ...] = PARTS, pomdpsol: Path | None = None, sarsop_s: float | None = None) -> None:
    print(f"{'':36} CPU s {'time (s)':>14} {'success':>26} {'bounds':>17} {'step ms, most':>13} {'MB':>6}")
    if "times" in parts:
        for moves, modes in product(("grid", "free"), (1, 2)):
            report(f"{moves}, {modes} mode(s)", solved(benchmark(modes, 0.6, moves), 10), 10)
    if "budgets" in parts:
        for moves, modes in product(("grid", "free"), (1, 2)):
            report(f"{moves}, {modes} mode(s)", solved(benchmark(modes, 0.6, moves), 3), 3)
        report("free, 1 mode(s)", solved(benchmark(1, 0.6, "free"), 120), 120)
    if "success" in parts:
        for modes, success in product((1, 2), (1, 0.997)):
            policy = solved(benchmark(modes, 0.6, "free"), 10, success)
            report(f"free, {modes} mode(s), success {success}", policy, 10)
    if "either" in parts:
        either()
    if "large" in parts:
        large()
    if "long" in parts:
        report("20 x 20 x 3, narrow views", solved(long_problem(), 10), 10, LONG_RUNS)
    if pomdpsol:
        duels = [duel for part, duel in DUELS.items() if part in parts]
        for name, problem, _ in duels:
            report(name, solved(problem, 10), 10)
        for name, problem, seconds in duels:  # last, as reading its policies raises our peak of memory
            sarsop(name, problem, pomdpsol, sarsop_s or seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=(*PARTS, *DUELS), help="by default, all that can run")
    parser.add_argument("--pomdpsol", type=Path, help="APPL's solver, to measure it beside ours")
    parser.add_argument("--sarsop-seconds", type=float, help="in place of 305 and 122, for its two problems")
    options = parser.parse_args()
    if options.pomdpsol and not options.pomdpsol.is_file():
        parser.error(f"--pomdpsol: there is no file {options.pomdpsol}")
    if set(options.parts or ()) & set(DUELS) and not options.pomdpsol:
        parser.error("--parts: those with SARSOP need --pomdpsol")
    main(tuple(options.parts or (*PARTS, *DUELS)), options.pomdpsol, options.sarsop_seconds)

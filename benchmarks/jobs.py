"""The time of each user's job at three sizes, of fits in many variables, and of jobs at the stated limits."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import stats

import ttfit
from benchmarks.common import SEEDS, TTFIT, Problem, Row, process, timed, write_table
from benchmarks.sizes import Task
from ttfit.tensor.linalg import Array

ROOT = Path(__file__).parent.parent


def response(x: Array) -> Array:
    """A smooth function on the unit cube, in which later variables matter less."""
    weights = 1 / np.arange(1, x.shape[1] + 1)
    return np.log1p(x**2 @ weights) * np.cos(x[:, 0] - x[:, -1]) + np.sin(2 * x) @ weights[::-1] / 4


def measured(x: Array) -> Array:
    return ttfit.Noise(gaussian=0.01).added(x, response(x))


def log_posterior(x: Array) -> Array:
    """A chain of variables, each of which is nearly normal given the one before."""
    return -2 * ((x[:, 1:] - np.sin(x[:, :-1])) ** 2).sum(axis=1) - x[:, 0] ** 2 / 2


def cube(dimensions: int) -> list[tuple[float, float]]:
    return [(0.0, 1.0)] * dimensions


def rows_of(dimensions: int, count: int) -> Array:
    return np.random.default_rng(SEEDS[0]).random((count, dimensions))


def with_goal(dimensions: int, budget: int) -> Task:
    return partial(ttfit.fit, measured, cube(dimensions), budget=budget, goal="minimize")


def next_batch(dimensions: int, count: int) -> Task:
    study = ttfit.Study(cube(dimensions), goal="minimize")
    study.tell(x := rows_of(dimensions, count), measured(x))
    return partial(study.ask, 5)


def several_outputs(dimensions: int, length: int) -> Task:
    times = np.linspace(0, 1, length)
    return partial(
        ttfit.fit, lambda x: np.cos(np.outer(response(x), times) + x[:, :1]), cube(dimensions), budget=150
    )


def rare_event(dimensions: int, budget: int) -> Task:
    model = ttfit.fit(response, [stats.norm(0.5, 0.1)] * dimensions, budget=budget).model
    return lambda: ttfit.probability(model, above=ttfit.quantile(model, [0.9999])[0])


def density(dimensions: int, draws: int) -> Task:
    return lambda: ttfit.density(log_posterior, [(-6, 6)] * dimensions).sample(draws)


def springs(x: Array, u: Array) -> Array:
    """The time derivative of a chain of masses between hardening springs, pushed at one end."""
    positions, speeds = np.split(x, 2, axis=1)
    stretch = np.diff(positions, prepend=0, append=0)
    forces = np.diff(stretch + stretch**3) - speeds / 5
    forces[:, 0] += u[:, 0]
    return np.hstack([speeds, forces])


def control(states: int, _: int) -> Task:
    def cost(x: Array, u: Array) -> Array:
        return (x**2).sum(axis=1) + u[:, 0] ** 2

    return partial(ttfit.control, springs, cost, [(-0.5, 0.5)] * states, [(-3, 3)], dt=0.1, discount=0.98)


# For each job: what its two numbers mean, and their values at the tiny, usual and large size.
FUNCTIONS: dict[str, tuple[Callable[[int, int], Task], list[tuple[int, int]]]] = {
    "`fit` with a goal (variables, budget)": (with_goal, [(2, 15), (6, 80), (6, 800)]),
    "`Study.ask(5)` (variables, values)": (next_batch, [(2, 10), (6, 100), (6, 1_000)]),
    "`fit` of a time series, budget 150 (variables, times)": (
        several_outputs,
        [(2, 15), (6, 200), (6, 2_000)],
    ),
    "`quantile` and `probability` at 1e-4 (variables, budget)": (
        rare_event,
        [(2, 20), (10, 200), (100, 2_000)],
    ),
    "`density` and `sample` (variables, draws)": (density, [(2, 100), (6, 10_000), (60, 10_000)]),
    "`control` (states, controls)": (control, [(2, 1), (4, 1), (40, 1)]),
}
CONFIGS = {
    "fit": "function: {{python: '{module}:measured'}}\ngrid: {{dimensions: {0}, range: [0, 1]}}\n",
    "density": "function: {{python: '{module}:log_posterior'}}\ngrid: {{dimensions: {0}, range: [-6, 6]}}\n",
}
COMMANDS = {
    "`ttfit fit` of a script, with a goal (variables, budget)": (
        "fit fit.yaml --set goal=minimize --set budget={1}",
        [(2, 15), (6, 80), (6, 800)],
    ),
    "`ttfit suggest` (variables, rows)": (
        "suggest rows.csv --target y --goal minimize --count 5",
        [(2, 10), (6, 100), (6, 1_000)],
    ),
    "`ttfit density` of a script (variables)": ("density density.yaml", [(2,), (6,), (60,)]),
}


def _cell(seconds: float, size: tuple[int, ...]) -> str:
    return f"{seconds:.2g} s ({', '.join(f'{number:,}' for number in size)})"


def _command_seconds(line: str, size: tuple[int, ...]) -> float:
    dimensions, count = (*size, 10)[:2]
    with TemporaryDirectory() as name:
        for job, text in CONFIGS.items():
            (Path(name) / f"{job}.yaml").write_text(text.format(dimensions, module=__file__))
        write_table(Path(name) / "rows.csv", x := rows_of(dimensions, count), measured(x))
        return process([TTFIT, *line.format(*size).split()], name, PYTHONPATH=str(ROOT)).seconds


def sizes() -> list[Row]:
    rows = [["", "tiny", "usual", "ten times the usual"]]
    for label, (prepare, cases) in FUNCTIONS.items():
        prepare(*cases[0])()  # loads the compiled loops
        rows.append([label, *(_cell(timed(prepare(*size))[0], size) for size in cases)])
        print(rows[-1], file=sys.stderr)
    for label, (line, cases) in COMMANDS.items():
        rows.append([label, *(_cell(_command_seconds(line, size), size) for size in cases)])
    return rows


def _wide_functions(dimensions: int) -> dict[str, Callable[[Array], Array]]:
    rng, root = np.random.default_rng([SEEDS[0], dimensions]), np.sqrt(dimensions)
    weights, centre = rng.uniform(0.2, 1.8, dimensions), rng.uniform(0.3, 0.7, dimensions)
    five = rng.choice(dimensions, 5, replace=False)
    return {
        "Friedman's function of five of the variables": lambda x: ttfit.builtin("friedman")(x[:, five]),
        "Genz's oscillatory function": lambda x: np.cos(1 + 5 * (x - 0.5) @ weights / root),
        "Genz's Gaussian peak": lambda x: np.exp(-8 * (x - centre) ** 2 @ weights / root + 0.7 * root),
        "a chain of sin(2 xₖ xₖ₊₁)": lambda x: np.sin(2 * x[:, 1:] * x[:, :-1]) @ weights[1:],
        "a smooth function of two sums": response,
    }


def many_variables() -> list[Row]:
    from sklearn.ensemble import HistGradientBoostingRegressor

    results: dict[str, list[Any]] = {}
    for dimensions in (20, 200):
        for name, function in _wide_functions(dimensions).items():
            problem, x = Problem(name, function, cube(dimensions)), rows_of(dimensions, 40_000)
            y = problem.noisy(SEEDS[0])(x)
            seconds, fit = timed(partial(ttfit.fit_data, x, y, axes=problem.axes))
            results.setdefault(name, []).extend([problem.error(fit.model(problem.points)), seconds])
            if dimensions == 200:
                peer = HistGradientBoostingRegressor(max_iter=500).fit(x, y)
                results[name].append(problem.error(peer.predict(problem.points)))
            print(name, results[name], file=sys.stderr)
    return [
        [
            "",
            "20 variables: error",
            "seconds",
            "200 variables: error",
            "seconds",
            "boosting's error",
            "time ratio",
        ],
        *(
            [name, *(f"{cell:.2g}" for cell in row), f"{row[3] / row[1]:.1f}×"]
            for name, row in results.items()
        ),
    ]


def _refused_table() -> None:
    with suppress(ttfit.InputError):
        ttfit.fit_data(np.zeros((1_000, 5_001)), np.arange(1_000.0))
        raise RuntimeError("a table of 5,001 inputs was accepted")


AT_LIMITS: dict[str, Task] = {
    "`fit`, budget 50, 2,000 variables": partial(ttfit.fit, measured, cube(2_000), budget=50),
    "`fit`, budget 50, two axes of 100,000 nodes": lambda: ttfit.fit(
        measured, [ttfit.Axis(range=(0, 1), points=100_000)] * 2, budget=50
    ),
    "`fit`, budget 150, 100,000 outputs": several_outputs(3, 100_000),
    "refusing a table of 5,001 inputs": _refused_table,
}


def limits() -> list[Row]:
    rows = [["a whole Python process", "seconds", "peak memory"]]
    for label in AT_LIMITS:
        usage = process([sys.executable, "-m", "benchmarks.jobs", label], ROOT)
        rows.append([label, f"{usage.seconds:.1f}", f"{usage.megabytes:,.0f} MB"])
    return rows


TABLES = [sizes, many_variables, limits]

if __name__ == "__main__":
    AT_LIMITS[sys.argv[1]]()

"""`fit` with default settings, as the median of three seeds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

import ttfit
from benchmarks.common import SEEDS, Problem, Row, gaussian_process, geometric_mean, timed
from ttfit.functions.noise import shares
from ttfit.tensor.linalg import Array, rms

SIMULATORS = ("piston", "borehole", "otl_circuit", "wing_weight", "friedman")
PRODUCTS = ("oscillatory", "gaussian_peak")
PUBLISHED = {
    "Ackley": 2.7e-3,
    "Alpine": 1.5e-3,
    "Exponential": 2.3e-2,
    "Grienwank": 1.6e-3,
    "Piston": 6.8e-3,
    "Qing": 9e-3,
    "Rastrigin": 1.5e-3,
    "Rosenbrock": 9.9e-3,
}
NOISE_FREE = {
    "piston": (4e-9, 174_188),
    "otl_circuit": (8e-11, 6_670),
    "wing_weight": (1e-12, 2_867),
    "friedman": (3e-11, 5_238),
}
OTHERS = {
    "robot arm, d = 8": (
        lambda x: np.abs((x[:, :4] * np.exp(2j * np.pi * np.cumsum(x[:, 4:], 1))).sum(1)),
        8,
    ),
    "distance from the centre, d = 6": (lambda x: np.linalg.norm(x - 0.5, axis=1), 6),
    "largest coordinate, d = 5": (lambda x: x.max(1), 5),
    "oblique step, d = 4": (lambda x: 1.0 * (x.sum(1) > 2), 4),
    "ripples sin(12‖x‖), d = 4": (lambda x: np.sin(12 * np.linalg.norm(x, axis=1)), 4),
    "product peak, d = 10": (lambda x: (1 / (0.25 + (x - 0.4) ** 2)).prod(1), 10),
    "Sobol's g, d = 8": (ttfit.builtin("sobol_g"), 8),
}


class Result(NamedTuple):
    error: float
    seconds: float
    honesty: float  # holdout_error over the error on fresh noisy values
    coverage: float
    rank: float


def spoiled(problem: Problem, seed: int, fault: str) -> Callable[[Array], Array]:
    """With 1% of values off by 3 to 10 standard deviations of the function, or 5% NaN."""

    def function(x: Array) -> Array:
        values, luck = problem.noisy(seed)(x), shares(x, seed + 1_000)
        blunders = np.sign(luck - 0.005) * (3 + 7 * shares(x, seed + 2_000)) * problem.values.std()
        return {
            "": values,
            "outliers": values + (luck < 0.01) * blunders,
            "nan": np.where(luck < 0.05, np.nan, values),
        }[fault]

    return function


def measure(problem: Problem, budget: int, fault: str = "") -> Result:
    results = []
    for seed in SEEDS:
        seconds, fit = timed(
            lambda seed=seed: ttfit.fit(
                spoiled(problem, seed, fault),
                problem.axes,
                budget=budget,
                seed=seed,
                outliers="drop" if fault == "outliers" else "keep",
            )
        )
        predicted = fit.model(problem.points)
        covered = np.abs(predicted - problem.values) <= 1.96 * fit.model.std(problem.points)
        fresh = rms(problem.noisy(seed)(problem.points) - predicted)
        results.append(
            (problem.error(predicted), seconds, fit.holdout_error / fresh, covered.mean(), max(fit.ranks))
        )
    return Result(*np.median(results, axis=0))


def details(result: Result) -> Row:
    return [f"{result.honesty:.2f}", f"{result.coverage:.0%}", f"{result.seconds:.1f}"]


def faults(problem: Problem, budget: int, clean: Result) -> Row:
    return [f"{measure(problem, budget, fault).error / clean.error:.2f}×" for fault in ("outliers", "nan")]


def peer_error(problem: Problem, smooth: bool = True) -> float:
    errors = []
    for seed in SEEDS:
        x = problem.axes.sample(np.random.default_rng(seed), 3_000)
        errors.append(problem.error(gaussian_process(x, problem.noisy(seed)(x), problem.points, smooth)))
    return float(np.median(errors))


DETAILS = ["held-out / fresh", "covered", "seconds"]


def large_tables() -> list[Row]:
    counts = (4_000, 40_000, 400_000)
    problems = [Problem(name) for name in ("piston", "borehole", "oscillatory", "gaussian_peak", "sobol_g")]
    problems += [Problem(name, OTHERS[name][0], [(0, 1)] * OTHERS[name][1]) for name in list(OTHERS)[1:6:4]]
    rows = [["", *(f"{count:,} rows" for count in counts)]]
    for problem in problems:
        rows.append([problem.name])
        for count in counts:
            x = problem.axes.sample(np.random.default_rng(SEEDS[0]), count)
            fit = ttfit.fit_data(x, problem.noisy(SEEDS[0])(x), axes=problem.axes)
            rows[-1].append(f"{problem.error(fit.model(problem.points)):.2g} ({fit.seconds:.1f} s)")
    return rows


def sparse_chaos(problem: Problem, budget: int) -> float:
    """The error of orthogonal matching pursuit, told that the degree is 4 and that only pairs interact."""
    from sklearn.linear_model import OrthogonalMatchingPursuitCV

    def terms(x: Array) -> Array:
        powers = legendre.legvander(x / 2, 4) * np.sqrt(2 * np.arange(5) + 1)
        first, second = np.triu_indices(x.shape[1], 1)
        pairs = [powers[:, first, i] * powers[:, second, j] for i in range(1, 4) for j in range(1, 5 - i)]
        return np.hstack([powers[:, :, 1:].reshape(len(x), -1), *pairs])

    errors = []
    for seed in SEEDS:
        x = problem.axes.sample(np.random.default_rng(seed), budget)
        pursuit = OrthogonalMatchingPursuitCV(max_iter=300, cv=3).fit(terms(x), problem.noisy(seed)(x))
        errors.append(problem.error(pursuit.predict(terms(problem.points))))
    return float(np.median(errors))


def paper() -> list[Row]:
    shuffle = np.random.default_rng(1).permutation(20)
    shuffled = Problem("rosenbrock", lambda x: ttfit.builtin("rosenbrock")(x[:, shuffle]))
    problems = {"Rosenbrock": Problem("rosenbrock"), "shuffled": shuffled, "quadratic": Problem("quadratic")}
    cases = [
        ("Rosenbrock", 2_050),
        *((name, 4_100) for name in problems),
        ("Rosenbrock", 41_000),
        ("quadratic", 41_000),
    ]
    rows = [["", "evaluations", "error", "sparse chaos", "rank", "1% outliers", "5% NaN", *DETAILS]]
    for name, budget in cases:
        result = measure(problem := problems[name], budget)
        spoilt = faults(problem, budget, result) if budget == 4_100 else ["", ""]
        peer = f"{sparse_chaos(problem, budget):.3g}" if budget == 4_100 and name != "shuffled" else ""
        rows.append(
            [
                name,
                f"{budget:,}",
                f"{result.error:.3g}",
                peer,
                f"{result.rank:.0f}",
                *spoilt,
                *details(result),
            ]
        )
    return rows


def simulators() -> list[Row]:
    rows, ratios = [["", "error", "Gaussian process", "1% outliers", "5% NaN", *DETAILS]], []
    for name in SIMULATORS + PRODUCTS:
        result, peer = measure(problem := Problem(name), 3_000), peer_error(Problem(name))
        ratios.append(result.error / peer)
        rows.append(
            [name, f"{result.error:.2g}", f"{peer:.2g}", *faults(problem, 3_000, result), *details(result)]
        )
    mean = f"{geometric_mean(ratios[: len(SIMULATORS)]):.2f} of the process's"
    return [*rows, ["first five, geometric mean", mean, *[""] * 6]]


def other_functions() -> list[Row]:
    rows = [["", "error", "Gaussian process", "better", *DETAILS]]
    for name, (function, dimensions) in OTHERS.items():
        problem = Problem(name, function, [(0, 1)] * dimensions)
        result, peer = measure(problem, 3_000), min(peer_error(problem), peer_error(problem, smooth=False))
        verdict = (
            f"ttfit, {peer / result.error:.1f}×"
            if result.error < peer
            else f"**the process, {result.error / peer:.1f}×**"
        )
        rows.append([name, f"{result.error:.2g}", f"{peer:.2g}", verdict, *details(result)])
    return rows


def noise_free() -> list[Row]:
    rows = [["", "`rtol`", "relative error", "evaluations", "extended functional TT", "seconds"]]
    for name, (rtol, theirs) in NOISE_FREE.items():
        problem, results = Problem(name), []
        for seed in SEEDS:
            seconds, fit = timed(
                lambda p=problem, t=rtol, s=seed: ttfit.fit(p.truth, p.axes, budget=10**6, rtol=t, seed=s)
            )
            results.append(
                (
                    rms(fit.model(problem.points) - problem.values) / rms(problem.values),
                    fit.evaluations,
                    seconds,
                )
            )
        error, evaluations, seconds = np.median(results, axis=0)
        rows.append(
            [name, f"{rtol:g}", f"{error:.1e}", f"{evaluations:,.0f}", f"{theirs:,}", f"{seconds:.1f}"]
        )
    return rows


def refit() -> list[Row]:
    rows = [["", "seconds from nothing", "with `start`", "error from nothing", "with `start`"]]
    for name in ("piston", "oscillatory", "rosenbrock"):
        old = Problem(name)
        new = Problem(
            name,
            lambda x, old=old: 1.03 * old.truth(x) + 0.03 * old.unit * old.axes[0].to_unit(x[:, 0]),
            old.axes,
        )
        start = ttfit.fit(old.noisy(0), old.axes, budget=3_000).model
        runs: list[Any] = [
            timed(lambda s=s, p=new: ttfit.fit(p.noisy(1), p.axes, budget=3_000, start=s))
            for s in (None, start)
        ]
        rows.append(
            [
                name,
                *(f"{run[0]:.2f}" for run in runs),
                *(f"{new.error(run[1].model(new.points)):.2g}" for run in runs),
            ]
        )
    return rows


def published(data: Path) -> list[Row]:
    rows, gains = [["", "relative error", "published", "lower by", "seconds"]], []
    for name, theirs in PUBLISHED.items():
        train, test = (np.load(data / "published" / f"{name}_{part}_ind.npz") for part in ("trn", "tst"))
        results = []
        for seed in SEEDS:
            values = train["Y"] * (1 + 0.01 * np.random.default_rng(seed).normal(size=len(train["Y"])))
            seconds, fit = timed(lambda x=train["X"], y=values, seed=seed: ttfit.fit_data(x, y, seed=seed))
            results.append((rms(fit.model(test["X"]) - test["Y"]) / rms(test["Y"]), seconds))
        error, seconds = np.median(results, axis=0)
        gains.append(theirs / error)
        rows.append([name, f"{error:.1e}", f"{theirs:.1e}", f"{gains[-1]:.1f}×", f"{seconds:.1f}"])
    return [*rows, ["geometric mean", "", "", f"{geometric_mean(gains):.1f}×", ""]]


TABLES = [paper, simulators, other_functions, noise_free, refit, published, large_tables]

"""Peaks, published test functions and integrals: evaluations and errors, against teneva and Sobol points."""

from collections.abc import Iterable

import numpy as np
import teneva
from scipy.stats import qmc

import ttfit
from benchmarks import problems
from benchmarks.common import FIVE_SEEDS, Row, geometric_mean, span
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import rms

TENEVA_NODES = 64  # on a continuous axis


def by_teneva(problem: problems.Integrand, budget: int, seed: int) -> tuple[float, int]:
    """The integral by its cross on equally spaced nodes, from rank one, with a cache; and its evaluations."""
    nodes = np.array(
        [np.linspace(*axis.bounds, axis.points or TENEVA_NODES) for axis in Domain(problem.axes)]
    )
    info: dict = {}
    start = teneva.rand([nodes.shape[1]] * len(nodes), 1, seed=seed)
    cores = teneva.cross(
        lambda i: problem.function(nodes[np.arange(len(nodes)), i]),
        start,
        m=budget,
        e=1e-3,
        cache={},
        info=info,
    )
    return teneva.sum(cores) * np.prod(nodes[:, 1] - nodes[:, 0]), info["m"]


def peaks() -> list[Row]:
    rows = [
        [
            "",
            "budget",
            "error of the model's integral",
            "of `fit.integral`",
            "evaluations",
            "tolerance reached",
        ]
    ]
    rows[0] += ["teneva's error", "its evaluations"]
    for name, problem, budget in (
        ("correlated Gaussian", problems.correlated_gaussian(), 100_000),
        ("banana", problems.banana(), 200_000),
        ("banana", problems.banana(), 500_000),
    ):

        def errors(values: Iterable[float], truth: float = problem.integral) -> str:
            return span([abs(value / truth - 1) for value in values], ".0e")

        fits = [ttfit.cross(*problem[:2], rtol=1e-3, budget=budget, seed=seed) for seed in FIVE_SEEDS]
        theirs, spent = zip(*(by_teneva(problem, budget, seed) for seed in FIVE_SEEDS))
        ours = [errors(fit.model.integral() for fit in fits), errors(fit.integral.value for fit in fits)]
        ours += [span([fit.evaluations for fit in fits], ","), f"{sum(not fit.missed for fit in fits)} of 5"]
        rows.append([name, f"{budget:,}", *ours, errors(theirs), span(spent, ",")])
    return rows


def published() -> list[Row]:
    rows, ratios = [["", "`rtol`: their error", "our error", "evaluations", "theirs", "median ratio"]], []
    for name, (function, axes, rtol, theirs) in problems.PUBLISHED.items():
        x = Domain(axes).sample(np.random.default_rng(7), 10_000)
        fits = [ttfit.cross(function, axes, rtol=rtol, seed=seed) for seed in FIVE_SEEDS]
        errors = [rms(fit.model(x) - function(x)) / rms(function(x)) for fit in fits]
        counts = [fit.evaluations for fit in fits]
        ratios.append(np.median(counts) / theirs)
        rows.append(
            [name, f"{rtol:.1e}", span(errors, ".1e"), span(counts, ","), f"{theirs:,}", f"{ratios[-1]:.2f}"]
        )
    return [*rows, ["geometric mean", "", "", "", "", f"{geometric_mean(ratios):.2f}"]]


def genz() -> list[Row]:
    rows = [["", "relative error", "evaluations", "Sobol points", "more accurate by"]]
    for name in problems.GENZ:
        ours, theirs, counts = [], [], []
        for seed in FIVE_SEEDS:
            function, axes, integral = problems.genz(name, 10, seed)
            fit = ttfit.cross(function, axes, budget=20_000, seed=seed)
            ours.append(max(abs(fit.integral.value / integral - 1), 1e-16))
            theirs.append(abs(function(qmc.Sobol(10, seed=seed).random_base2(15)).mean() / integral - 1))
            counts.append(fit.evaluations)
        gain = np.median(theirs) / np.median(ours)
        rows.append(
            [name, f"{np.median(ours):.0e}", span(counts, ","), f"{np.median(theirs):.0e}", f"{gain:.0e}"]
        )
    return rows


def standard_errors() -> list[Row]:
    rows = [
        [
            "variables",
            "budget",
            "within three standard errors",
            "median error, in standard errors",
            "largest",
        ]
    ]
    for dimensions, budget in ((3, 600), (10, 3_000), (30, 10_000), (100, 40_000)):
        scores = []
        for name in problems.GENZ:
            for seed in FIVE_SEEDS:
                function, axes, integral = problems.genz(name, dimensions, seed)
                value, standard_error = ttfit.cross(function, axes, budget=budget, seed=seed).integral
                scores.append(abs(value - integral) / standard_error)
        within = f"{sum(score <= 3 for score in scores)} of {len(scores)}"
        rows.append([dimensions, f"{budget:,}", within, f"{np.median(scores):.1f}", f"{max(scores):.1f}"])
    return rows


TABLES = [peaks, published, genz, standard_errors]

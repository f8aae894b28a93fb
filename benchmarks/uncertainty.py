"""Probabilities and series, beside OpenTURNS' sparse chaos and a Gaussian process. Times are CPU times."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import stats

import ttfit
from benchmarks.common import Row, gaussian_process, span
from benchmarks.reliability import DRUG_AXES, TRUSS_AXES, drug, four_branch, many_branches, truss
from ttfit.model.domain import Domain
from ttfit.model.normal_space import even_normals
from ttfit.tensor.linalg import Array, rms

SEEDS = range(101, 106)
LIMITS = (0.12, 0.14)
# The peers model so many principal components of a series.
COMPONENTS = 7


def sparse_chaos(normals: Array, y: Array, test: Array) -> Array:
    """OpenTURNS' Hermite chaos by least angle regression, at the degree of least leave-one-out error."""
    import openturns as ot

    size, results = normals.shape[1], []
    enumeration = ot.HyperbolicAnisotropicEnumerateFunction(size, 0.75)
    basis = ot.OrthogonalProductPolynomialFactory([ot.HermiteFactory()] * size, enumeration)
    for degree in range(2, 6):
        selection = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut())
        terms = ot.FixedStrategy(basis, enumeration.getBasisSizeFromTotalDegree(degree))
        chaos = ot.FunctionalChaosAlgorithm(
            normals, y[:, None], ot.Normal(size), terms, ot.LeastSquaresStrategy(selection)
        )
        chaos.run()
        results.append(chaos.getResult())
    best = min(results, key=lambda result: min(result.getErrorHistory()))
    return np.array(best.getMetaModel()(test))[:, 0]


PEERS = {"sparse chaos": sparse_chaos, "Gaussian process": lambda *given: gaussian_process(*given, True)}


def _latin_normals(count: int, size: int, seed: int) -> Array:
    return stats.norm.ppf(stats.qmc.LatinHypercube(size, seed=seed).random(count))


@cache
def _truss_tail(limit: float, count: int) -> tuple[Array, Array, Array]:
    """Standard normal points moved to the design point, their weights, and the true deflections."""
    from scipy.optimize import minimize

    def margin(normals: Array) -> float:
        return truss(Domain(TRUSS_AXES).at_normals(normals[None]))[0] / limit - 1

    centre = minimize(lambda u: u @ u, np.zeros(10), constraints={"type": "eq", "fun": margin}).x
    points = even_normals(count, 10) + centre
    return (
        points,
        np.exp(centre @ centre / 2 - points @ centre) / count,
        truss(Domain(TRUSS_AXES).at_normals(points)),
    )


def _truss_truth(limit: float, count: int = 2**19) -> float:
    _, weights, values = _truss_tail(limit, count)
    return float(weights @ (values > limit))


def _misses(ratios: Any) -> str:
    misses = np.abs(np.array(ratios) - 1)
    return f"{np.median(misses):.1%}, {misses.max():.1%}"


def _row(label: str, truth: float, found: list[Any], peers: list[str]) -> Row:
    held = sum(one.low <= truth <= one.high for one in found)
    width = np.median([one.high / max(one.low, 1e-300) for one in found])
    return [
        label,
        f"{truth:.3g}",
        _misses([one.value / truth for one in found]),
        f"{held} of {len(found)}",
        f"{width:.3g}",
        *peers,
    ]


HEADER = ["", "truth", "ttfit: median, worst error", "interval holds", "high / low", *PEERS]


def truss_without_goal() -> list[Row]:
    fits = [ttfit.fit(truss, TRUSS_AXES, budget=200, seed=seed) for seed in SEEDS]
    tails = [_truss_tail(limit, 2**14) for limit in LIMITS]
    test, ratios = np.vstack([tail[0] for tail in tails]), np.empty((len(LIMITS), len(PEERS), len(SEEDS)))
    for run, seed in enumerate(SEEDS):
        normals = _latin_normals(200, 10, seed)
        for k, peer in enumerate(PEERS.values()):
            predicted = np.split(
                peer(normals, truss(Domain(TRUSS_AXES).at_normals(normals)), test), len(LIMITS)
            )
            for j, limit in enumerate(LIMITS):
                ratios[j, k, run] = tails[j][1] @ (predicted[j] > limit) / _truss_truth(limit, 2**14)
    return [HEADER] + [
        _row(
            f"truss, above {limit}, 200 runs",
            _truss_truth(limit),
            [ttfit.probability(fit, above=limit) for fit in fits],
            list(map(_misses, own)),
        )
        for limit, own in zip(LIMITS, ratios)
    ]


def _with_goal(
    label: str,
    function: Callable[[Array], Array],
    axes: Any,
    limit: float,
    budget: int,
    truth: float,
    seeds: range = SEEDS,
) -> Row:
    fits = (ttfit.fit(function, axes, budget=budget, goal={"above": limit}, seed=seed) for seed in seeds)
    return _row(f"{label}, {budget:,} runs", truth, [ttfit.probability(fit, above=limit) for fit in fits], [])


def with_goals() -> list[Row]:
    four = float(np.mean(four_branch(even_normals(2**22, 2)) > 0))
    return [
        [title for title in HEADER if title not in PEERS],
        *(
            _with_goal(f"truss, above {limit}", truss, TRUSS_AXES, limit, 100, _truss_truth(limit))
            for limit in LIMITS
        ),
        _with_goal("four branches", four_branch, [stats.norm()] * 2, 0, 200, four),
    ]


def many_inputs() -> list[Row]:
    axes, truth = [stats.norm()] * 20, 1 - stats.norm.cdf(3.5) ** 2
    row = _with_goal("two branches, 20 inputs", many_branches, axes, 3.5, 1_000, truth, SEEDS[:2])
    return [[title for title in HEADER if title not in PEERS], row]


def _drug_indices(axes: Domain) -> Array:
    """First-order and total indices (2, times, d), by Jansen's formulas on the function itself."""
    first, second = map(axes.at_normals, np.split(even_normals(2**15, 2 * len(axes)), 2, axis=1))
    values = np.array([drug(first), drug(second)])
    mixed = [drug(np.where(np.arange(len(axes)) == k, second, first)) for k in range(len(axes))]
    totals, rests = np.array([np.mean((values - one) ** 2, axis=1) for one in mixed]).transpose(1, 2, 0) / (
        2 * values.var(axis=(0, 1))[:, None]
    )
    return np.array([1 - rests, totals])


def _timed_fit(function: Callable[[Array], Array], seed: int) -> tuple[float, Any]:
    began = time.process_time()
    fit = ttfit.fit(function, DRUG_AXES, budget=150, seed=seed)
    return time.process_time() - began, fit


def series() -> list[Row]:
    axes, test = Domain(DRUG_AXES), np.random.default_rng(7).normal(size=(5_000, 7))
    truth, indices = drug(x := axes.at_normals(test)), _drug_indices(axes)
    band = np.quantile(drug(axes.at_normals(even_normals(2**17, 7))), [0.05, 0.95], axis=0)
    spread, found = rms(truth - truth.mean(axis=0)), []
    for seed in SEEDS:
        seconds, fit = _timed_fit(drug, seed)
        misses, own = fit.model(x) - truth, ttfit.sobol(fit)
        normals = _latin_normals(150, 7, seed)
        mean = (y := drug(axes.at_normals(normals))).mean(axis=0)
        directions = np.linalg.svd(y - mean, full_matrices=False)[2][:COMPONENTS]
        peers = [
            rms(
                mean
                + np.array([peer(normals, scores, test) for scores in directions @ (y - mean).T]).T
                @ directions
                - truth
            )
            for peer in PEERS.values()
        ]
        found.append(
            [
                *np.array([rms(misses), *peers]) / spread,
                rms(misses) / min(peers),
                np.max(np.abs(ttfit.quantile(fit, [0.05, 0.95]).T - band) / np.ptp(band, axis=0)),
                np.abs([own.first, own.total] - indices).max(),
                rms(fit.holdout_error) / rms(misses),
                np.mean(np.abs(misses) < 2 * fit.model.std(x)),
                seconds,
            ]
        )
    labels = [
        "error over the standard deviation: ttfit",
        *(f"the same: {name}" for name in PEERS),
        "ttfit over the better peer",
        "5–95% band: largest error over its width",
        "Sobol indices: largest error at any time",
        "held-out error over the true error",
        "share within two error bars",
        "CPU seconds",
    ]
    rows = [
        [label, f"{np.median(column):.2g}", span(column, ".2g")]
        for label, column in zip(labels, np.array(found).T)
    ]
    short, long = (
        _timed_fit(lambda x, n=n: drug(x, np.linspace(0.5, 24, n)), SEEDS[0])[0] for n in (50, 1_000)
    )
    return [
        ["", "median", "range"],
        *rows,
        ["time of 1,000 outputs over that of 50, one seed", f"{long / short:.2g}", ""],
    ]


def products() -> list[Row]:
    rows = [["product of lognormals, 120 runs", "mean", "variance", "Sobol indices"]]
    for count in (4, 8):
        spreads = np.linspace(0.1, 0.5, count)
        truth, parts, misses = stats.lognorm(np.hypot.reduce(spreads)), np.expm1(spreads**2), []
        for seed in SEEDS:
            model = ttfit.fit(
                lambda x: x.prod(axis=1), list(map(stats.lognorm, spreads)), budget=120, seed=seed
            ).model
            indices = np.abs(ttfit.sobol(model).first - parts / (np.prod(1 + parts) - 1)).max()
            misses.append([model.mean() / truth.mean() - 1, model.variance() / truth.var() - 1, indices])
        rows.append(
            [
                f"{count} inputs: worst error",
                *(f"{miss:.1e}" for miss in np.abs(misses).max(axis=0)),
            ]
        )
    return rows


TABLES = [truss_without_goal, with_goals, many_inputs, series, products]

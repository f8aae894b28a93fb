"""Densities: effective shares, normalisers, a calibration against a Markov chain, and the rate of draws."""

import runpy

import numpy as np
import yaml

import ttfit
from benchmarks import problems
from benchmarks.common import CONFIGS, FIVE_SEEDS, SEEDS, Row, span, timed
from benchmarks.cross import by_teneva
from ttfit.densities.exploring import effective_share

CHAINS, CHAIN_STEPS = 200, 6_000


def shares() -> list[Row]:
    rows = [
        [
            "",
            "budget",
            "evaluations",
            "reported share",
            "on 50,000 other draws",
            "normaliser's error",
            "teneva's",
        ]
    ]
    banana = problems.banana()
    for name, make, budget, integral in (
        ("banana, d = 8", lambda _: (problems.log_banana, banana.axes), 20_000, banana.integral),
        ("logistic regression, d = 10, 200 rows", problems.logistic_posterior, 100_000, None),
        ("two modes, d = 6", problems.two_modes, 100_000, 1.0),
    ):
        results = []
        for seed in FIVE_SEEDS:
            log_p, axes = make(seed)
            density = ttfit.density(log_p, axes, budget=budget, seed=seed)
            x = density.sample(50_000, seed=1)
            results.append(
                [density.evaluations, density.effective_share, effective_share(log_p(x) - density.log_pdf(x))]
            )
            if integral:
                problem = problems.Integrand(lambda x, log_p=log_p: np.exp(log_p(x)), axes, integral)
                values = np.exp(density.log_normalizer), by_teneva(problem, budget, seed)[0]
                results[-1] += [abs(value / integral - 1) for value in values]
        counts, reported, measured, *errors = zip(*results)
        found = [span(counts, ","), span(reported, ".3f"), span(measured, ".3f")]
        rows.append([name, f"{budget:,}", *found, *([span(e, ".0e") for e in errors] or ["", ""])])
    return rows


def metropolis(log_p, axes, rng: np.random.Generator) -> np.ndarray:
    """The second halves of many random walks from uniform starts.

    Their steps adapt during the first half, and in the first quarter the lowest walks restart from others.
    """
    x = axes.sample(rng, CHAINS)
    logs, kept = log_p(x), []
    for step in range(CHAIN_STEPS):
        if step % 50 == 0 and 2 * step < CHAIN_STEPS:
            ranking = np.argsort(logs)
            if 4 * step < CHAIN_STEPS:
                stuck, sound = ranking[: CHAINS // 10], rng.choice(ranking[CHAINS // 2 :], CHAINS // 10)
                x, logs = x.copy(), logs.copy()
                x[stuck], logs[stuck] = x[sound], logs[sound]
            root = np.linalg.cholesky(np.cov(x[ranking[CHAINS // 4 :]].T))
        trials = x + rng.normal(size=x.shape) @ root.T
        inside, found = ~axes.outside(trials).any(axis=1), np.full(CHAINS, -np.inf)
        found[inside] = log_p(trials[inside])
        accepted = -rng.exponential(size=CHAINS) < found - logs
        x, logs = np.where(accepted[:, None], trials, x), np.where(accepted, found, logs)
        kept.append(x)
    return np.vstack(kept[CHAIN_STEPS // 2 :])


def calibration() -> list[Row]:
    config = yaml.safe_load((CONFIGS / "epidemic.yaml").read_text())
    log_p = runpy.run_path(str(CONFIGS / "epidemic.py"))["log_posterior"]
    density = ttfit.density(log_p, config["grid"], budget=config["budget"], seed=SEEDS[0])
    draws = density.sample(200_000), metropolis(log_p, density.axes, np.random.default_rng(SEEDS[0]))
    rows = [["", f"`density`, {density.evaluations:,} evaluations", f"Metropolis, {CHAINS * CHAIN_STEPS:,}"]]
    for k, name in enumerate(density.axes.names):
        rows.append([name, *(f"{x[:, k].mean():#.4g} ± {x[:, k].std():#.3g}" for x in draws)])
    return [
        *rows,
        ["correlation of infection and initial", *(f"{np.corrcoef(x.T)[0, 2]:.3f}" for x in draws)],
    ]


def speed() -> list[Row]:
    density = ttfit.density(*problems.logistic_posterior(SEEDS[0]), seed=SEEDS[0])
    seconds = timed(lambda: density.sample(200_000), 3)[0]
    row = ["logistic regression, d = 10", max(density.ranks), f"{200_000 / seconds:,.0f}"]
    return [["", "largest rank", "draws a second"], row]


TABLES = [shares, calibration, speed]

"""The paper's two problems, against teneva on the same data and start."""

import time
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import teneva

import ttfit
from benchmarks.common import CONFIGS, PAPER_AXES, PAPER_RANKS, SEEDS, TTFIT, Row, process, rounded, timed
from ttfit.tensor.train import along

NODES = PAPER_AXES[0].nodes
LABELS = (
    "error, 500 fibers, 20 plain sweeps",
    "error, 500 fibers, converged",
    "error, 500 fibers, `degree` 4 and 2",
    "one sweep, against `teneva.als`",
    "time to teneva's error after 20 sweeps",
    "a whole converged `als`, with its cross and sampling, against 11 sweeps of teneva",
    "noise-free cross to 1e-10: evaluations (error)",
    "the same: time against `teneva.cross`",
    "`train.at`, 10⁶ points, against `get_many`",
    "peak memory of `ttfit als`, converged",
)


def ratio(theirs: float, ours: float) -> str:
    return f"{theirs / ours:.3g}× ({ours:.2g} s, {theirs:.3g} s)"


def errors(name: str) -> Iterator[str]:
    problem = ttfit.builtin(name)
    for options in ({"sweeps": 20}, {}, {"degree": 4 if name == "rosenbrock" else 2}):
        fits = [
            ttfit.als(rounded(problem), PAPER_AXES, ranks=PAPER_RANKS[name], fibers=500, seed=seed, **options)
            for seed in SEEDS
        ]
        yield f"{np.median([ttfit.exact_error(fit.model, problem.exact(PAPER_AXES)) for fit in fits]):.3g}"


def least_squares(name: str) -> Iterator[str]:
    function, rng = rounded(ttfit.builtin(name)), np.random.default_rng(SEEDS[0])
    exact = ttfit.builtin(name).exact(PAPER_AXES)
    start = ttfit.cross(function, PAPER_AXES, ranks=PAPER_RANKS[name], seed=SEEDS[0]).model.train.round()
    indices = [rng.integers(41, size=(500, 20)) for _ in range(20)]
    flat = np.asfortranarray(np.vstack([along(rows, k, np.arange(41)) for k, rows in enumerate(indices)]))
    values = function(NODES[flat])
    fibers = ttfit.Fibers(indices, values.reshape(20, 500, 41))
    sizes = np.array([np.linalg.norm(core) for core in start.cores])
    balanced = [core * np.exp(np.log(sizes).mean()) / size for core, size in zip(start.cores, sizes)]

    theirs, began = [], time.perf_counter()
    teneva.als(
        flat,
        values,
        balanced,
        nswp=20,
        e=None,
        lamb=1e-10,
        cb=lambda cores, *_: theirs.append((time.perf_counter() - began, teneva.copy(cores))),
    )
    reached = [
        ttfit.exact_error(ttfit.Model(ttfit.TensorTrain(cores), PAPER_AXES), exact) for _, cores in theirs
    ]
    # teneva is not charged for sweeps that gain less than a hundredth.
    goal = 1.01 * min(reached)
    their_time = next(seconds for (seconds, _), error in zip(theirs, reached) if error <= goal)

    def run(**options: Any) -> list[ttfit.Step]:
        steps: list[ttfit.Step] = []
        ttfit.als(None, PAPER_AXES, fibers=fibers, start=start, callback=steps.append, **options)
        return steps

    yield ratio(theirs[-1][0] / 20, run(sweeps=20)[-1].seconds / 20)
    our_time = min(
        next(step.seconds for step in run() if ttfit.exact_error(step.model, exact) <= goal) for _ in range(2)
    )
    yield f"{ratio(their_time, our_time)} to {goal:.3g}"
    whole = partial(ttfit.als, function, PAPER_AXES, ranks=PAPER_RANKS[name], fibers=500)
    yield ratio(theirs[10][0], float(np.median([timed(partial(whole, seed=seed))[0] for seed in SEEDS])))


def crosses(name: str) -> Iterator[str]:
    problem = ttfit.builtin(name)
    exact = problem.exact(PAPER_AXES)
    ours, fit = timed(lambda: ttfit.cross(problem, PAPER_AXES, rtol=1e-10, seed=SEEDS[0]), 3)
    yield f"{fit.evaluations:,} ({ttfit.exact_error(fit.model, exact) / fit.model.train.rms():.0e})"
    checks = np.random.default_rng(0).integers(41, size=(200, 20))
    options = {"nswp": 30, "I_vld": checks, "y_vld": problem(NODES[checks]), "e_vld": 1e-10}
    theirs, _ = timed(
        lambda: teneva.cross(
            lambda i: problem(NODES[i]), teneva.rand([41] * 20, 1, seed=0), cache={}, **options
        ),
        2,
    )
    yield ratio(theirs, ours)
    points, train = np.random.default_rng(0).integers(41, size=(10**6, 20)), fit.model.train
    theirs, _ = timed(
        lambda: [teneva.get_many(train.cores, points[k : k + 2_000]) for k in range(0, 10**6, 2_000)], 3
    )
    yield ratio(theirs, timed(lambda: train.at(points), 3)[0])


def memory(name: str) -> str:
    with TemporaryDirectory() as folder:
        arguments = [
            TTFIT,
            "als",
            CONFIGS / f"paper_{name}.yaml",
            "--set",
            "sweeps=null",
            "--set",
            "fibers=500",
        ]
        return f"{process(arguments, folder).megabytes:.0f} MB"


def against_teneva() -> list[Row]:
    columns = [[*errors(name), *least_squares(name), *crosses(name), memory(name)] for name in PAPER_RANKS]
    return [["", "Rosenbrock", "quadratic"], *map(list, zip(LABELS, *columns, strict=True))]


TABLES = [against_teneva]

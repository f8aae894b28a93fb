"""Each number of the paper beside ours, over five seeds. The quadratic's seed also draws Q."""

from collections.abc import Iterator

import numpy as np

import ttfit
from benchmarks.common import PAPER_AXES, PAPER_RANKS, Row, rounded

PAPER = {
    "rosenbrock": (
        "(1, 3, …, 3, 1)",
        "machine zero",
        "0.222 (misprint)",
        "29.14",
        "1.091 at rank 21",
        "figure only",
        "0.05",
        "",
    ),
    "quadratic": ("up to 12", "zero", "", "5.22", "", "17.59", "0.7692", ""),
}
LABELS = (
    *(
        "largest rank without noise",
        "relative error of the cross without noise",
        "noise",
        "cross at the true ranks",
    ),
    *(
        "cross that finds its ranks",
        "50 fibers, 20 sweeps",
        "500 fibers, 20 sweeps a stage",
        "500 fibers, converged",
    ),
)


def numbers(name: str, seed: int) -> Iterator[float]:
    problem = ttfit.builtin(name, **({"seed": seed} if name == "quadratic" else {}))
    exact, function, steps = problem.exact(PAPER_AXES), rounded(problem), {}
    clean = ttfit.cross(problem, PAPER_AXES, seed=seed).model
    yield from (max(clean.ranks), ttfit.exact_error(clean, exact) / clean.train.rms())
    options = {"ranks": PAPER_RANKS[name], "seed": seed}
    converged = ttfit.als(function, PAPER_AXES, fibers=500, **options)
    yield converged.noise
    ttfit.als(
        function,
        PAPER_AXES,
        fibers=range(50, 501, 50),
        sweeps=20,
        callback=lambda step: steps.update({step.fibers: step.model}),
        **options,
    )
    free = ttfit.cross(function, PAPER_AXES, seed=seed).model
    yield from (
        ttfit.exact_error(model, exact) for model in (steps[0], free, steps[50], steps[500], converged.model)
    )


def beside_the_paper() -> list[Row]:
    columns = []
    for name, printed in PAPER.items():
        found = np.array([list(numbers(name, seed)) for seed in range(5)])
        columns += [
            printed,
            [f"{np.median(row):.3g} ({row.min():.3g} to {row.max():.3g})" for row in found.T],
        ]
    return [
        ["", "Rosenbrock: paper", "ttfit", "quadratic: paper", "ttfit"],
        *map(list, zip(LABELS, *columns)),
    ]


TABLES = [beside_the_paper]

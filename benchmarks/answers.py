"""The speed and accuracy of answers."""

import numpy as np
import teneva

import ttfit
from benchmarks.common import PAPER_AXES, SEEDS, Problem, Row, timed


def answers() -> list[Row]:
    problem = Problem("ishigami")
    first, second, joint = parts = np.array(
        [(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225]
    )
    truth = np.array([first, second, 0, first + joint, second, joint, joint]) / parts.sum()
    found = [
        ttfit.sobol(ttfit.fit(problem.noisy(seed), problem.axes, budget=1_000, seed=seed).model)
        for seed in SEEDS
    ]
    worst = max(np.abs(np.r_[s.first, s.total, s.pairs[0, 2]] - truth).max() for s in found)
    exact = ttfit.rosenbrock_model([(-2, 2)] * 20)
    searching, (x, value) = timed(lambda: ttfit.minimize(exact))
    rows = [
        ["", "measured"],
        ["Sobol indices of Ishigami, 1,000 noisy values: largest error over three seeds", f"{worst:.2g}"],
        [
            "minimum of Rosenbrock, d = 20: error in value, in x",
            f"{abs(value):.0e}, {np.abs(x - 1).max():.0e}",
        ],
        ["the same: seconds", f"{searching:.2f}"],
    ]
    points = np.random.default_rng(0).uniform(-2, 2, (10**6, 20))
    theirs = 100 * timed(lambda: teneva.func_get(points[:10_000], exact.train.cores, -2, 2))[0]
    for label, model in (
        ("polynomial", exact),
        ("spline", ttfit.cross(ttfit.builtin("rosenbrock"), PAPER_AXES).model),
    ):
        values, slopes = (timed(lambda task=task: task(points), 2)[0] for task in (model, model.gradient))
        rows.append(
            [
                f"10⁶ predictions, d = 20, rank 3, {label} cores",
                f"{values:.2f} s ({theirs / values:.0f}× `func_get`)",
            ]
        )
        rows.append(["their gradients", f"{slopes / values:.1f}× that"])
        one = points[0].tolist()
        calls = [
            timed(lambda task=task, one=one: [task(one) for _ in range(1_000)], 3)[0] * 1e3
            for task in (model, model.gradient)
        ]
        rows.append(["a call on one point, and its gradient", "{:.0f} µs, {:.0f} µs".format(*calls)])
    return rows


TABLES = [answers]

"""Every command and function at tiny, usual and ten-fold sizes, each in a process of its own.

python -m benchmarks.scale NUMBER runs one Python case and prints its seconds.
"""

import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import ttfit
from benchmarks.common import TTFIT, Row, process, rounded, timed
from ttfit.tensor.linalg import Array

Task = Callable[[], Any]
ROOT = Path(__file__).parent.parent


def wave(x: Array) -> Array:
    """Rank 4 in any number of variables."""
    return np.sin(2 * x.sum(axis=1) / np.sqrt(x.shape[1]) + 0.5) + (x**2).sum(axis=1) / np.sqrt(x.shape[1])


def noisy_wave(x: Array) -> Array:
    return ttfit.Noise(gaussian=0.02).added(x, wave(x))


def cube(dimensions: int, nodes: int | None = None) -> list[ttfit.Axis]:
    return [ttfit.Axis(range=(-1, 1), points=nodes)] * dimensions


def train_of(dimensions: int, nodes: int, rank: int) -> ttfit.TensorTrain:
    ranks, rng = [1, *[rank] * (dimensions - 1), 1], np.random.default_rng(0)
    return ttfit.TensorTrain(rng.normal(size=(a, nodes, b)) / np.sqrt(b) for a, b in pairwise(ranks))


def model_of(dimensions: int = 20, nodes: int = 40, rank: int = 4) -> ttfit.Model:
    return ttfit.Model(train_of(dimensions, nodes, rank), cube(dimensions, nodes), log_std=0.0)


def cross(dimensions: int = 20, nodes: int = 40, rank: int = 4) -> Task:
    return lambda: ttfit.cross(
        wave if rank == 4 else model_of(dimensions, nodes, rank), cube(dimensions, nodes)
    )


def als(dimensions: int = 20, nodes: int = 40, fibers: int = 500, sweeps: int | None = None) -> Task:
    axes = [ttfit.Axis(range=(-2, 2), points=nodes)] * dimensions
    return lambda: ttfit.als(
        rounded(ttfit.builtin("rosenbrock", dimensions)), axes, ranks=3, fibers=fibers, sweeps=sweeps
    )


def sweep_at_rank_40() -> Task:
    model = model_of(8, 12, 40)
    return lambda: ttfit.als(model, model.axes, start=model, fibers=2_000, sweeps=1)


def fit(dimensions: int = 20, nodes: int = 40) -> Task:
    axes = [ttfit.Axis(range=(-2, 2), points=nodes)] * dimensions
    return lambda: ttfit.fit(rounded(ttfit.builtin("rosenbrock", dimensions)), axes, budget=200 * dimensions)


def fit_wave(budget: int) -> Task:
    return lambda: ttfit.fit(noisy_wave, cube(20), budget=budget)


def fit_data(rows: int) -> Task:
    x = np.random.default_rng(0).uniform(-1, 1, (rows, 10))
    return lambda: ttfit.fit_data(x, noisy_wave(x))


def predict(**sizes: int) -> Task:
    model = model_of(**sizes)
    x = model.axes.sample(np.random.default_rng(0), 200_000) * 0.99
    model(x[:9])
    return lambda: (model(x), model.gradient(x))


def analyse(**sizes: int) -> Task:
    model = model_of(**sizes)
    return lambda: (
        model.variance(),
        model.integral(),
        ttfit.sobol(model),
        ttfit.main_effects(model),
        ttfit.minimize(model),
    )


SIZES = {"usual": {}, "200 variables": {"dimensions": 200}, "400 nodes": {"nodes": 400}}
RANKED = SIZES | {"rank 40": {"rank": 40}}
FIBERED = SIZES | {"5,000 fibers": {"fibers": 5_000}}
CASES: list[tuple[str, str, Callable[..., Task], dict[str, int]]] = [
    *(("`cross`", label, cross, sizes) for label, sizes in RANKED.items()),
    *(("`als`, 3 sweeps", label, als, sizes | {"sweeps": 3}) for label, sizes in FIBERED.items()),
    *(("`als`, converged", label, als, FIBERED[label]) for label in ("usual", "400 nodes", "5,000 fibers")),
    ("`als`, one sweep", "rank 40, 8 variables, 2,000 fibers", sweep_at_rank_40, {}),
    *(("`fit`, Rosenbrock", label, fit, sizes) for label, sizes in SIZES.items()),
    ("`fit`, a wave", "usual", fit_wave, {"budget": 4_000}),
    ("`fit`, a wave", "40,000 values", fit_wave, {"budget": 40_000}),
    ("`fit_data`", "40,000 rows", fit_data, {"rows": 40_000}),
    ("`fit_data`", "400,000 rows", fit_data, {"rows": 400_000}),
    *(("200,000 values and gradients", label, predict, sizes) for label, sizes in RANKED.items()),
    *(("moments, `sobol`, `minimize`", label, analyse, sizes) for label, sizes in RANKED.items()),
]
HEADER = ["", "size", "seconds, 1 thread", "2 threads", "gain", "peak MB"]


def compared(runs: list[tuple[float, float]]) -> Row:
    (one, megabytes), (two, _) = runs
    return [f"{one:.2f}", f"{two:.2f}", f"{one / two:.1f}×", f"{megabytes:.0f}"]


def functions() -> list[Row]:
    rows = [HEADER]
    for number, (name, label, *_) in enumerate(CASES):
        runs = [
            process([sys.executable, "-m", "benchmarks.scale", number], ROOT, threads) for threads in (1, 2)
        ]
        rows.append([name, label, *compared([(float(run.output), run.megabytes) for run in runs])])
    return rows


def commands() -> list[Row]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        for label, rows, columns in (("tiny", 200, 3), ("large", 10**6, 8)):
            x = np.random.default_rng(0).uniform(-1, 1, (rows, columns))
            header = ",".join([*(f"x{k}" for k in range(columns)), "y"])
            np.savetxt(
                folder / f"{label}.csv", np.c_[x, noisy_wave(x)], "%.6g", ",", header=header, comments=""
            )
        (folder / "c.yaml").write_text(
            "function: ishigami\ngrid: {points: 6}\nnoise: {gaussian: 0.1}\nranks: 2\nfibers: 10"
        )
        tiny = [
            "svd c.yaml",
            "cross c.yaml",
            "als c.yaml",
            "fit c.yaml --set budget=200 --set grid=null",
            "eval c.yaml --model results/c/als/model.npz",
        ]
        tiny += [
            "fit tiny.csv --target y",
            "predict results/tiny/fit/model.npz tiny.csv",
            "analyze results/tiny/fit/model.npz",
        ]
        lines = [("", "--help"), *(("tiny", line) for line in [*tiny, "plot results/c --out c.png"])]
        lines += [
            ("10⁶ rows", "fit large.csv --target y"),
            ("10⁶ rows", "predict results/large/fit/model.npz large.csv"),
        ]
        table = [HEADER]
        for size, line in lines:
            runs = [process([TTFIT, *line.split()], folder, threads) for threads in (1, 2)]
            label = " ".join(line.split()[: 1 + line.startswith("fit")]).replace("c.yaml", "CONFIG")
            table.append([f"`ttfit {label}`", size, *compared([run[:2] for run in runs])])
        for line in ("als c.yaml", "fit tiny.csv --target y"):
            first = process([TTFIT, *line.split()], folder, NUMBA_CACHE_DIR=str(folder / line[:3]))
            table.append(
                [
                    f"`ttfit {line[:3]}`, first run after installing",
                    "tiny",
                    f"{first.seconds:.2f}",
                    "",
                    "",
                    f"{first.megabytes:.0f}",
                ]
            )
    return table


def algebra() -> list[Row]:
    import teneva

    rows = [["", "seconds", "teneva's", "faster by"]]

    def compare(label: str, ours: Task, theirs: Task) -> None:
        times = [timed(task, 3)[0] for task in (ours, theirs)]
        rows.append([label, *(f"{seconds:.2g}" for seconds in times), f"{times[1] / times[0]:.1f}×"])

    # teneva overflows at 200 variables.
    for sizes in ((20, 40, 4), (150, 40, 4), (20, 400, 4), (20, 40, 40)):
        doubled = train_of(*sizes) + train_of(*sizes)
        label = "rounding a sum: {} variables, {} nodes, rank {}".format(*sizes)
        compare(label, lambda t=doubled: t.round(1e-7), lambda t=doubled: teneva.truncate(t.cores, 1e-7))
    for sizes in ((3, 6, 2), (6, 12, 5), (4, 50, 20), (22, 2, 4)):
        dense = train_of(*sizes).full()
        tolerance = 1e-7 * np.linalg.norm(dense)
        label = "TT-SVD: {} variables, {} nodes, rank {}".format(*sizes)
        compare(
            label,
            lambda a=dense: ttfit.tt_svd(a, rtol=1e-7),
            lambda a=dense, e=tolerance: teneva.svd(a, e),
        )
    return rows


TABLES = [commands, algebra, functions]

if __name__ == "__main__":
    *_, prepare, sizes = CASES[int(sys.argv[1])]
    ttfit.als(noisy_wave, cube(3, 4), ranks=2, fibers=5).model(np.zeros(3))  # loads the compiled loops
    seconds, result = timed(prepare(**sizes))
    print(seconds)
    if isinstance(result, ttfit.Fit):
        print(result.holdout_error, max(result.ranks), result.evaluations, result.stop, file=sys.stderr)

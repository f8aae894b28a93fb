"""Every public function at any size. `python -m benchmarks.sizes JOB SIZE` times one on 1 and 2 threads."""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import ttfit
from benchmarks.common import rounded, timed
from ttfit.tensor.linalg import Array

Task = Callable[[], Any]


class Size(NamedTuple):
    dimensions: int = 20
    nodes: int = 40
    rank: int = 4
    data: float = 1.0  # as a multiple of the usual amount


SIZES = {
    "tiny": Size(3, 6, 2, 0.005),
    "usual": Size(),
    "200 variables": Size(dimensions=200),
    "400 nodes": Size(nodes=400),
    "10× data": Size(data=10),
    "rank 40": Size(rank=40),
}


def wave(x: Array) -> Array:
    """Rank 4 in any number of variables."""
    return np.sin(2 * x.sum(axis=1) / np.sqrt(x.shape[1]) + 0.5) + (x**2).sum(axis=1) / np.sqrt(x.shape[1])


def noisy_wave(x: Array) -> Array:
    return ttfit.Noise(gaussian=0.02).added(x, wave(x))


def cube(dimensions: int, nodes: int | None = None, reach: float = 1.0) -> list[ttfit.Axis]:
    return [ttfit.Axis(range=(-reach, reach), points=nodes)] * dimensions


def train_of(dimensions: int, nodes: int, rank: int) -> ttfit.TensorTrain:
    ranks, rng = [1, *[rank] * (dimensions - 1), 1], np.random.default_rng(0)
    return ttfit.TensorTrain(rng.normal(size=(a, nodes, b)) / np.sqrt(b) for a, b in pairwise(ranks))


def model_of(size: Size) -> ttfit.Model:
    return ttfit.Model(train_of(*size[:3]), cube(*size[:2]), log_std=0.0)


def points_of(size: Size, count: int) -> Array:
    return np.random.default_rng(0).uniform(-1, 1, (int(count * size.data), size.dimensions))


def rosenbrock(size: Size) -> tuple[Callable[[Array], Array], list[ttfit.Axis]]:
    return rounded(ttfit.builtin("rosenbrock", size.dimensions)), cube(*size[:2], reach=2)


def fibers_of(size: Size) -> int:
    return max(int(500 * size.data), 10)


def cross(size: Size) -> Task:
    train = train_of(*size[:3])

    def entries(x: Array) -> Array:
        return train.at(np.rint((x + 1) / 2 * (size.nodes - 1)).astype(int))

    return partial(ttfit.cross, entries, cube(*size[:2]))


def svd(size: Size) -> Task:
    """As many variables as make about four million entries."""
    dimensions = min(size.dimensions, round(np.log(4e6) / np.log(size.nodes) - 0.1))
    return partial(ttfit.svd, wave, cube(dimensions, size.nodes))


def als(size: Size, sweeps: int | None = None) -> Task:
    if size.rank > 4:
        model = model_of(size._replace(dimensions=8, nodes=12))
        return partial(ttfit.als, model, model.axes, start=model, fibers=2_000, sweeps=1)
    return partial(ttfit.als, *rosenbrock(size), ranks=3, fibers=fibers_of(size), sweeps=sweeps)


def fit(size: Size) -> Task:
    return partial(ttfit.fit, *rosenbrock(size), budget=int(40_000 * size.data))


def fit_wave(size: Size) -> Task:
    return partial(ttfit.fit, noisy_wave, cube(size.dimensions), budget=int(40_000 * size.data))


def fit_data(size: Size) -> Task:
    x = points_of(size, 40_000)
    return partial(ttfit.fit_data, x, noisy_wave(x))


def predictions(size: Size) -> Task:
    model, x = model_of(size), points_of(size, 100_000)
    return lambda: (model(x), model.gradient(x), model.std(x))


def entries(size: Size) -> Task:
    train = train_of(*size[:3])
    indices = ((points_of(size, 100_000) + 1) / 2 * size.nodes).astype(int)
    return lambda: (train.at(indices), train.fibers(indices[: len(indices) // 40], 1))


def algebra(size: Size) -> Task:
    train = train_of(*size[:3])
    return lambda: ((train + 2 * train).round(1e-8), train.orthogonalize(1), train.norm(), train.dot(train))


def moments(size: Size) -> Task:
    model = model_of(size)
    return lambda: (model.variance(), model.integral(), ttfit.sobol(model), ttfit.main_effects(model))


def extremes(size: Size) -> Task:
    model = model_of(size)
    return lambda: (ttfit.minimize(model), ttfit.maximize(model))


def errors(size: Size) -> Task:
    function, axes = ttfit.builtin("rosenbrock", size.dimensions), cube(*size[:2], reach=2)
    model, truth = ttfit.rosenbrock_model(axes, b=101), ttfit.rosenbrock_model(axes)
    return lambda: (
        ttfit.sampled_error(model, function, points=int(10_000 * size.data)),
        ttfit.cross_error(model, function),
        ttfit.exact_error(model, truth),
    )


def matrices(size: Size) -> Task:
    rng, side = np.random.default_rng(0), size.nodes * 4
    tall = rng.normal(size=(side, size.rank))
    square = tall @ rng.normal(size=(size.rank, side))
    return lambda: (ttfit.maxvol(tall), ttfit.skeleton(square, size.rank))


def files(size: Size) -> Task:
    model, folder = model_of(size), TemporaryDirectory()
    return lambda: (model.save(path := Path(folder.name) / "model.npz"), ttfit.load(path))


def without(*labels: str) -> list[str]:
    return [label for label in SIZES if label not in labels]


JOBS: dict[str, tuple[Callable[[Size], Task], list[str]]] = {
    "`svd`": (svd, ["tiny", "usual"]),
    "`cross`": (cross, without("10× data")),
    "`als`, converged": (als, without("rank 40")),
    "`als`, 3 sweeps": (partial(als, sweeps=3), without()),
    "`fit`, Rosenbrock": (fit, without("rank 40")),
    "`fit`, a wave": (fit_wave, ["tiny", "usual", "10× data"]),
    "`fit_data`, a wave": (fit_data, ["tiny", "usual", "10× data"]),
    "a model's values, `gradient`, `std`": (predictions, without()),
    "`at`, `fibers`": (entries, without()),
    "`+`, `round`, `orthogonalize`, `norm`, `dot`": (algebra, without("10× data")),
    "moments, `sobol`, `main_effects`": (moments, without("10× data")),
    "`minimize`, `maximize`": (extremes, without("10× data")),
    "the three errors": (errors, without("rank 40")),
    "`maxvol`, `skeleton`": (matrices, without("200 variables", "10× data")),
    "`save`, `load`": (files, without("10× data")),
}


def alternately(run: Callable[[int], float]) -> list[float]:
    """The least seconds of `run` on one thread and on two. They take turns, as machines' speeds drift."""
    began, times = time.perf_counter(), []
    while len(times) < 30 and time.perf_counter() - began < (3 if len(times) > 1 else 20):
        times.append([run(threads) for threads in (1, 2)])
    return np.min(times, axis=0).tolist()


def main(job: str, size: str) -> None:
    prepare = JOBS[job][0]
    prepare(SIZES["tiny"])()  # loads the compiled loops
    task = prepare(SIZES[size])

    def run(threads: int) -> float:
        with threadpool_limits(threads):
            seconds, result = timed(task)
        if isinstance(result, ttfit.Fit) and result.poor:
            raise RuntimeError(f"the time of a poor fit says nothing: {result.stop}")
        return seconds

    print(*alternately(run))


if __name__ == "__main__":
    main(*sys.argv[1:])

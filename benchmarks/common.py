"""Problems, peers and clocks that the groups share."""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ttfit
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array, rms

TTFIT = str(Path(sys.executable).parent / "ttfit")
CONFIGS = Path(__file__).parent.parent / "configs"
PAPER_AXES = [ttfit.Axis(range=(-2, 2), points=41)] * 20
PAPER_RANKS = {"rosenbrock": 3, "quadratic": [min(k, 20 - k) + 2 for k in range(1, 20)]}
# None of these seeds was used while the methods were being developed.
SEEDS = (101, 102, 103)
FIVE_SEEDS = (*SEEDS, 104, 105)
Row = list[Any]


def timed(task: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The least time of some repeats, and the last result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = task()
        times.append(time.perf_counter() - began)
    return min(times), result


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    output: str


# A child's peak memory starts at its parent's, so a small go-between starts it.
_GO_BETWEEN = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(time.perf_counter() - began, peak, file=sys.stderr)
sys.exit(status)
"""


def process(
    arguments: list[Any], folder: Any = None, threads: int = 1, keep_output: bool = True, **environment: str
) -> Usage:
    """Wall time and peak memory of a whole process."""
    environment |= {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": str(threads)}
    command = [sys.executable, "-c", _GO_BETWEEN, *map(str, arguments)]
    output = subprocess.PIPE if keep_output else subprocess.DEVNULL
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, stdout=output, stderr=subprocess.PIPE, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr}")
    seconds, megabytes = map(float, done.stderr.split()[-2:])
    return Usage(seconds, megabytes, done.stdout)


def write_table(path: Path, x: Array, y: Array) -> None:
    """A CSV file with the columns x1, x2, ... and y."""
    header = ",".join([*(f"x{k + 1}" for k in range(x.shape[1])), "y"])
    np.savetxt(path, np.c_[x, y], "%.6g", ",", header=header, comments="")


def rounded(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: np.round(function(x))


class Problem:
    """A function with test points. Its noise and its errors are in units of `unit`."""

    def __init__(self, name: str, function: Any = None, axes: Any = None) -> None:
        self.name, self.paper = name, name in PAPER_RANKS
        self.truth = function or ttfit.builtin(name)
        self.axes = Domain(axes or (PAPER_AXES if self.paper else self.truth.axes))
        self.points = self.axes.sample(np.random.default_rng(7), 20_000)
        self.values = self.truth(self.points)
        self.unit = 1.0 if self.paper else float(self.values.std())

    def noisy(self, seed: int) -> Callable[[Array], Array]:
        noise = ttfit.Noise(round=1) if self.paper else ttfit.Noise(gaussian=0.05 * self.unit, seed=seed)
        return lambda x: noise.added(x, self.truth(x))

    def error(self, predicted: Array) -> float:
        return rms(predicted - self.values) / self.unit


def gaussian_process(x: Array, y: Array, test: Array, smooth: bool) -> Array:
    """scikit-learn's, with a length scale a variable. The scales are learned on at most 1,000 rows."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

    mean, spread = x.mean(axis=0), x.std(axis=0) + 1e-12
    x, test, scales = (x - mean) / spread, (test - mean) / spread, np.full(x.shape[1], 2.0)
    shape = RBF(scales, (1e-2, 1e3)) if smooth else Matern(scales, (1e-2, 1e3), nu=2.5)
    rows = 1_000 if x.shape[1] <= 20 else 500
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tuned = GaussianProcessRegressor(
            ConstantKernel() * shape + WhiteKernel(0.1, (1e-8, 1)), normalize_y=True
        ).fit(x[:rows], y[:rows])
    return GaussianProcessRegressor(tuned.kernel_, optimizer=None, normalize_y=True).fit(x, y).predict(test)


def span(values: Sequence[float], style: str) -> str:
    """The least and the greatest, in this format."""
    return " to ".join(dict.fromkeys(format(value, style) for value in (min(values), max(values))))


def geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))

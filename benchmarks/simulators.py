"""What the evaluation layer costs, and how well it notices that a simulator changed."""

import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import ttfit
from benchmarks.common import Row, timed
from ttfit.evaluation.evaluator import Evaluator
from ttfit.evaluation.simulators import PythonSource
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array

DOMAIN = Domain([(0, 1)] * 10)


def seconds_for(function: Any, points: Array, **options: Any) -> float:
    """The time to evaluate the points, including opening the store and starting the workers."""

    def work() -> None:
        with Evaluator(function, DOMAIN, **options) as evaluator:
            evaluator(points)

    return timed(work)[0]


def overhead() -> list[Row]:
    points = DOMAIN.sample(np.random.default_rng(0), 10**6)

    def total(x: Array) -> Array:
        return x.sum(axis=1)

    def sleeper(x: Array) -> float:
        time.sleep(0.05)
        return x[0]

    with TemporaryDirectory(dir=".") as name:
        folder = Path(name)
        (folder / "sim.py").write_text("def f(x): return x.sum(axis=1)")
        filling, resuming = (seconds_for(total, points, store=folder / "a") for _ in range(2))
        export = [sys.executable, "-c", "from ttfit.app.cli import main; main()", "export", str(folder / "a")]
        exporting = timed(lambda: subprocess.run(export, stdout=subprocess.DEVNULL, check=True))[0]
        from_file = seconds_for(PythonSource("sim.py:f", folder), points[:50_000], store=folder / "b")
        words = ["/bin/echo", *(f"{{{name}}}" for name in DOMAIN.names), "\n1"]
        bare = timed(lambda: [subprocess.run(words, capture_output=True) for _ in range(2_000)])[0]
        command = seconds_for(ttfit.Command(words), points[:2_000], store=folder / "c")
        one, eight = (
            seconds_for(sleeper, points[:1_000], vectorized=False, workers=n, store=folder / str(n))
            for n in (1, 8)
        )
    return [
        ["", "measured"],
        ["vectorised callable, store on: overhead for each evaluation", f"{filling:.1f} µs"],
        ["the same from a file, in a worker process", f"{from_file * 20:.1f} µs"],
        ["command, store on: beyond starting the program", f"{(command - bare) / 2:.2f} ms"],
        ["8 workers against 1, on 1,000 sleeps of 50 ms", f"{one / eight:.2f}×"],
        ["resuming from a million evaluations", f"{resuming:.1f} s"],
        ["`ttfit export` of those, as a whole process", f"{exporting:.1f} s"],
    ]


def _wave(x: Array) -> Array:
    return np.sin(3 * x[:, 0]) * x[:, 1] + x[:, 2] ** 2


def _ridge(x: Array) -> Array:
    return np.sin(x.sum(axis=1))


# A function, its variables, the stored points, and noise of deviation 1, which is scaled by NOISE.
NOISE = 0.05
RECHECKED: dict[str, tuple[Callable[[Array], Array], int, int, Callable[..., Array]]] = {
    "Gaussian noise, 3 variables, 100 values": (_wave, 3, 100, lambda rng, x: rng.normal(size=len(x))),
    "Gaussian noise, 6 variables, 200 values": (_ridge, 6, 200, lambda rng, x: rng.normal(size=len(x))),
    "Gaussian noise, 3 variables, 30 values": (_wave, 3, 30, lambda rng, x: rng.normal(size=len(x))),
    "Student's t noise, 4 degrees": (_wave, 3, 100, lambda rng, x: rng.standard_t(4, len(x)) / 2**0.5),
    "noise that grows along an axis": (_wave, 3, 100, lambda rng, x: rng.normal(0, 3**0.5 * x[:, 0])),
}


def reruns(case: str, shift: float, trials: int) -> tuple[int, int]:
    """How many reruns report a changed simulator, and how many of the others take over five calls."""
    function, dimensions, count, noise = RECHECKED[case]
    domain, rng, offset = Domain([(0, 1)] * dimensions), np.random.default_rng([count, int(shift)]), [0.0]

    def simulator(x: Array) -> Array:
        return function(x) + NOISE * (noise(rng, x) + offset[0])

    changed = costly = 0
    for _ in range(trials):
        points = domain.sample(rng, count)
        with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            for offset[0] in (0.0, shift):
                with Evaluator(simulator, domain, store=Path(folder, "store")) as evaluator:
                    evaluator(points)
        changed += bool(evaluator.notes)
        costly += not evaluator.notes and evaluator.counts.calls > 5
    return changed, costly


def recheck() -> list[Row]:
    unchanged, shifted = 200, 100
    rows: list[Row] = [
        ["", "a shift of 3σ is caught", "unchanged, but called changed", "unchanged, but over 5 calls"]
    ]
    for case in RECHECKED:
        caught, (false, costly) = reruns(case, 3, shifted)[0], reruns(case, 0, unchanged)
        rows.append([case, f"{caught} of {shifted}", f"{false} of {unchanged}", f"{costly} of {unchanged}"])
    return rows


TABLES = [overhead, recheck]

"""Every command and function at tiny, usual and ten-fold sizes, each in a process of its own."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ttfit
from benchmarks.common import TTFIT, Row, process, timed, write_table
from benchmarks.sizes import (
    JOBS,
    SIZES,
    Size,
    Task,
    alternately,
    fibers_of,
    model_of,
    noisy_wave,
    points_of,
    train_of,
    without,
)

ROOT = Path(__file__).parent.parent
CONFIG = """
function: rosenbrock
grid: {{dimensions: {0.dimensions}, range: [-2, 2], points: {0.nodes}}}
noise: {{round: 1}}
ranks: 3
fibers: {fibers}
"""
COMMANDS = {
    "`ttfit --help`": ("--help", ["tiny"]),
    "`ttfit svd`": ("svd c.yaml", ["tiny"]),
    "`ttfit cross`": ("cross c.yaml", without("10× data", "rank 40")),
    "`ttfit als`, 3 sweeps": ("als c.yaml --set sweeps=3", without("rank 40")),
    "`ttfit fit CONFIG`": ("fit c.yaml --set budget={budget}", without("rank 40")),
    "`ttfit eval`": ("eval c.yaml --model results/c/als/model.npz", without("10× data", "rank 40")),
    "`ttfit plot`": ("plot results/c --out c.png", ["tiny", "usual"]),
    "`ttfit fit TABLE`": ("fit rows.csv --target y --inputs {inputs}", ["tiny", "usual", "10× data"]),
    "`ttfit predict`": ("predict model.npz rows.csv", without()),
    "`ttfit analyze`": ("analyze model.npz", without("10× data")),
    "`ttfit export`": ("export store.sqlite", ["tiny", "usual", "10× data"]),
}


def cell(one: float, two: float, megabytes: float) -> str:
    seconds = f"{one:.2f} s" if one >= 0.1 else f"{1e3 * one:.2g} ms"
    return f"{seconds}, {one / two:.1f}×, {megabytes:.0f} MB"


def prepare(folder: Path, size: Size) -> None:
    """A config, a table whose target depends on 8 of its columns, a model of them all, and a store."""
    (folder / "c.yaml").write_text(CONFIG.format(size, fibers=fibers_of(size)))
    x = points_of(size, 40_000 if size.data < 1 else 100_000)
    write_table(folder / "rows.csv", x, noisy_wave(x[:, :8]))
    model = model_of(size)
    model.save(folder / "model.npz")
    ttfit.sampled_error(model, noisy_wave, points=len(x), store=folder / "store.sqlite")


def command_cells(label: str) -> Iterator[tuple[str, str]]:
    with TemporaryDirectory() as name:
        prepare(folder := Path(name), size := SIZES[label])
        for job, (line, labels) in COMMANDS.items():
            arguments, peaks = (
                [
                    TTFIT,
                    *line.format(
                        budget=int(40_000 * size.data),
                        inputs=",".join(map(str, range(1, min(size.dimensions, 8) + 1))),
                    ).split(),
                ],
                [],
            )

            def run(threads: int, arguments: list[str] = arguments, peaks: list[float] = peaks) -> float:
                usage = process(arguments, folder, threads, keep_output=False)
                peaks.append(usage.megabytes)
                return usage.seconds

            if label in labels:
                yield job, cell(*alternately(run), max(peaks))
            if label == "tiny" and line.startswith(("als", "fit rows")):
                first = process(arguments, folder, NUMBA_CACHE_DIR=str(folder / line[:3]))
                yield f"{job}, first run after installing", f"{first.seconds:.2f} s, {first.megabytes:.0f} MB"


def everything() -> list[Row]:
    cells: dict[str, dict[str, str]] = {}
    for job, (_, labels) in JOBS.items():
        for label in labels:
            usage = process([sys.executable, "-m", "benchmarks.sizes", job, label], ROOT, threads=2)
            cells.setdefault(job, {})[label] = cell(*map(float, usage.output.split()), usage.megabytes)
            print(job, label, cells[job][label], file=sys.stderr)
    for label in SIZES:
        for job, text in command_cells(label):
            cells.setdefault(job, {})[label] = text
            print(job, label, text, file=sys.stderr)
    return [["", *SIZES], *([job, *(row.get(label, "") for label in SIZES)] for job, row in cells.items())]


def algebra() -> list[Row]:
    import teneva

    rows = [["", "seconds", "teneva's", "faster by"]]

    def compare(label: str, ours: Task, theirs: Task) -> None:
        times = [timed(task, 3 if timed(task)[0] > 0.01 else 50)[0] for task in (ours, theirs)]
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


TABLES = [algebra, everything]

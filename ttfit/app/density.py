"""`ttfit density` and `ttfit sample`: fitting a density from a config, and drawing from its file."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.app.command import (
    INTERRUPTED,
    MISSED,
    announce,
    missed_expectations,
    opened,
    require_writable,
    show_plan,
)
from ttfit.app.experiment import Request
from ttfit.app.ownership import require_replaceable
from ttfit.app.progress import Progress
from ttfit.app.terminal import say
from ttfit.densities.density import Density, load
from ttfit.errors import InputError
from ttfit.files import replacing, strict_json, write_csv
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array
from ttfit.tensor.seeds import generator
from ttfit.tensor.threads import chunks

REPORTED_DRAWS = 100_000
CORNER_VARIABLES = 8


def fit_density(request: Request) -> int:
    """Returns the exit status."""
    with opened(request) as experiment:
        job, folder, evaluator = experiment.density_job(), experiment.folder / "density", experiment.evaluator
        assert evaluator is not None
        require_writable(folder)
        require_replaceable(folder, ["density.npz", "summary.json", "report.html"])
        if request.dry_run:
            return show_plan(job.plan(), request)
        began = time.perf_counter()
        try:
            with Progress("density", request.quiet) as progress, evaluator:
                progress.follow(evaluator, job.plan().evaluations)
                density = job.run()
        except KeyboardInterrupt:
            say("ttfit: interrupted" + ("; run the same command to go on" if evaluator.stored else ""))
            return INTERRUPTED
    density.save(folder / "density.npz")
    facts = (
        "evaluations",
        "effective_share",
        "log_normalizer",
        "log_normalizer_error",
        "ranks",
        "stop",
        "poor",
    )
    summary = {"command": "density", **{name: getattr(density, name) for name in facts}}
    summary |= {"seconds": time.perf_counter() - began, "max_rank": max(density.ranks)}
    summary |= {"calls": evaluator.counts.calls, "new_evaluations": evaluator.counts.new}
    summary |= {"failed_evaluations": evaluator.counts.failed, "notes": evaluator.notes}
    draws = density.draw(
        generator(experiment.config.seed, 6), min(REPORTED_DRAWS, 10**7 // len(density.axes))
    )
    summary |= {
        "variables": _marginals(density.axes, draws),
        "missed_expectations": missed_expectations(experiment.config.expect, summary),
        "config": experiment.resolved(),
    }
    with replacing(folder / "summary.json") as stream:
        stream.write(strict_json(summary))
    with replacing(folder / "report.html") as stream:
        stream.write(_report(density.axes, draws, summary, request.source.stem))
    rows = {
        "evaluations": f"{density.evaluations:,}",
        "log normaliser": f"{density.log_normalizer:.6g} ± {density.log_normalizer_error:.2g}",
        "stop": density.stop,
        "saved in": folder,
    }
    complaints = [density.stop] if density.poor and (request.as_json or request.quiet) else []
    announce(request, summary, "\n".join(f"{name:<14} {text}" for name, text in rows.items()), complaints)
    return MISSED if summary["missed_expectations"] else 0


def _marginals(axes: Domain, draws: Array) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for name, axis, column in zip(axes.names, axes, draws.T):
        if axis.categorical:
            shares = np.bincount(column.astype(int), minlength=len(axis.nodes)) / len(column)
            found[name] = {"shares": dict(zip(axis.values or (), shares.tolist()))}
        else:
            quantiles = dict(zip(("q05", "median", "q95"), np.quantile(column, [0.05, 0.5, 0.95]).tolist()))
            found[name] = {
                "mean": float(column.mean()),
                "standard_deviation": float(column.std()),
                **quantiles,
            }
    return found


def _report(axes: Domain, draws: Array, summary: dict[str, Any], title: str) -> str:
    from ttfit.app.corner import corner_plot
    from ttfit.app.plots import embedded
    from ttfit.app.report import rendered

    shown = min(len(axes), CORNER_VARIABLES)
    size = 2.5 + 1.2 * shown
    corner = embedded(corner_plot, size, size, axes.reordered(range(shown)), draws[:, :shown])
    return rendered("density.html", title=title, shown=shown, corner=corner, **summary)


def print_samples(path: Path, count: int, seed: int) -> None:
    density, rng = load(path), generator(seed, 7)
    if not isinstance(density, Density):
        raise InputError(f"{path} holds a model, not a density; ttfit density fits one")
    parts = chunks(limits.whole_number("--count", count, 0, limits.EVALUATIONS), 65_536)
    axes = density.axes
    blocks = (axes.arguments(density.draw(rng, part.stop - part.start), one_by_one=True) for part in parts)
    write_csv(sys.stdout, axes.names, (row for block in blocks for row in block.tolist()))
    if density.poor:
        say("ttfit: this density is poor; its draws do not follow the one that it was fitted to")

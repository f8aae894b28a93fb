"""`ttfit density` and `ttfit sample`: fitting a density from a config, and drawing from its file."""

import shlex
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.app import command
from ttfit.app.ownership import require_replaceable
from ttfit.app.progress import Progress
from ttfit.app.request import Request
from ttfit.app.terminal import cell, facts, say, table
from ttfit.densities.density import Density, load
from ttfit.errors import InputError
from ttfit.files import strict_json, write_csv, write_text
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array
from ttfit.tensor.seeds import generator
from ttfit.tensor.threads import chunks

# The summary's moments and the report's figure come from this many draws, or from as many as make up
# REPORTED_NUMBERS numbers.
REPORTED_DRAWS = 100_000
REPORTED_NUMBERS = 10**7
CORNER_VARIABLES = 8
PRINTED_VARIABLES = 20
# A range is said to cut the density off if a marginal's histogram has this share of its peak at the bound.
CUT_HEIGHT = 0.1
CUT_BINS = 30
SUMMARISED = (
    "evaluations",
    "effective_share",
    "log_normalizer",
    "log_normalizer_error",
    "ranks",
    "stop",
    "poor",
)


def fit_density(request: Request) -> int:
    """Fit the config's density, write its files, and return the exit status."""
    with command.opened("density", request) as (experiment, progress):
        job, folder, evaluator = experiment.density_job(), experiment.folder / "density", experiment.evaluator
        assert evaluator is not None
        command.require_writable(folder)
        require_replaceable(folder, ["density.npz", "summary.json", "report.html"])
        if request.dry_run:
            return command.show_plan(job.plan(), request)
        began = time.perf_counter()
        progress.follow(evaluator, job.plan().evaluations)
        try:
            with evaluator:
                density = job.run()
        except KeyboardInterrupt:
            command.say_interrupted("density", evaluator)
            return command.INTERRUPTED
        density.save(folder / "density.npz")
        summary = {"command": "density", **{name: getattr(density, name) for name in SUMMARISED}}
        summary |= {"seconds": time.perf_counter() - began, "max_rank": max(density.ranks)}
        summary |= command.evaluation_counts(evaluator)

        progress.follow(None, 0)
        progress.doing("writing the report")
        count = min(REPORTED_DRAWS, REPORTED_NUMBERS // len(density.axes))
        draws = density.draw(generator(experiment.config.seed, 6), count)
        cuts = _cut_off(density.axes, draws)
        summary |= {
            "notes": evaluator.notes + cuts,
            "variables": _marginals(density.axes, draws),
            "missed_expectations": command.missed_expectations(experiment.config.expect, summary),
            "config": experiment.resolved(),
        }
        write_text(folder / "summary.json", strict_json(summary))
        write_text(folder / "report.html", _report(density.axes, draws, summary, request.source.stem))
    complaints = [density.stop] if density.poor and (request.as_json or request.quiet) else []
    command.announce(request, summary, _in_words(summary, folder), complaints + cuts)
    return command.MISSED if summary["missed_expectations"] else 0


def _in_words(summary: dict[str, Any], folder: Path) -> str:
    rows = {
        "evaluations": f"{summary['evaluations']:,}",
        "log normaliser": "{log_normalizer:.6g} ± {log_normalizer_error:.2g}".format(**summary),
        "stop": summary["stop"],
        "saved in": folder,
    }
    parts = [facts(rows)]
    numeric = [
        [name, *(cell(value, 4, row["standard_deviation"]) for value in row.values())]
        for name, row in summary["variables"].items()
        if "mean" in row
    ]
    if numeric:
        header = ["variable", "mean", "std", "5%", "median", "95%"]
        parts.append(table([header, *numeric[:PRINTED_VARIABLES]], "<>>>>>"))
    sample = f"ttfit sample {shlex.quote(str(folder / 'density.npz'))}"
    return "\n\n".join([*parts, f"Report: {folder / 'report.html'}\nFor samples, run: {sample}"])


def _marginals(axes: Domain, draws: Array) -> dict[str, dict[str, Any]]:
    """For each variable, its moments and quantiles, or the probabilities of its categories."""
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


def _cut_off(axes: Domain, draws: Array) -> list[str]:
    """A note that names the bounds at which the density is still high, if there are any."""
    places = []
    for name, axis, column in zip(axes.names, axes, draws.T):
        if axis.continuous and not (axis.periodic or axis.distribution):
            scaled = np.log if axis.scale == "log" else np.asarray
            counts, edges = np.histogram(scaled(column), CUT_BINS)
            for end, bound in zip((0, -1), axis.bounds):
                touches = abs(edges[end] - scaled(bound)) < edges[1] - edges[0]
                if touches and counts[end] > CUT_HEIGHT * counts.max():
                    places.append(f"{name} = {bound:g}")
    if len(places) > PRINTED_VARIABLES:
        places[PRINTED_VARIABLES:] = [f"{len(places) - PRINTED_VARIABLES} more bounds"]
    note = (
        f"the ranges cut the density off at {', '.join(places)}, where it is still high. Unless the prior"
        " ends there, widen the ranges, and check that the function returns the log density, not its negative"
    )
    return [note] if places else []


def _report(axes: Domain, draws: Array, summary: dict[str, Any], title: str) -> str:
    # Imported here because `ttfit sample` has no need for Matplotlib, which is slow to load.
    from ttfit.app.corner import corner_plot
    from ttfit.app.plots import embedded
    from ttfit.app.report import rendered

    shown = min(len(axes), CORNER_VARIABLES)
    size = 2.5 + 1.2 * shown
    corner = embedded(corner_plot, size, size, axes.reordered(range(shown)), draws[:, :shown])
    return rendered("density.html", title=title, shown=shown, corner=corner, **summary)


def print_samples(path: Path, count: int, seed: int) -> None:
    """Print draws from a saved density as CSV."""
    density, rng = load(path), generator(seed, 7)
    if not isinstance(density, Density):
        raise InputError(f"{path} holds a model, not a density; ttfit density fits one")
    parts = chunks(limits.whole_number("--count", count, 0, limits.EVALUATIONS), 65_536)
    axes = density.axes
    blocks = (axes.arguments(density.draw(rng, part.stop - part.start), one_by_one=True) for part in parts)
    with Progress("sample", quiet=sys.stdout.isatty()):
        write_csv(sys.stdout, axes.names, (row for block in blocks for row in block.tolist()))
    if density.poor:
        say("ttfit: this density is poor; these samples may be far from the true density")

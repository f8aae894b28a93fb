"""`ttfit eval`: an experiment's saved models against its function, by the paper's three measures."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.analysis.error import error_by_cross, exact_error
from ttfit.app.experiment import Experiment, Request
from ttfit.app.progress import Progress
from ttfit.app.run import MISSED, opened, require_writable, show_plan
from ttfit.app.terminal import printable, say
from ttfit.errors import InputError, TTFitError
from ttfit.files import replacing, strict_json
from ttfit.jobs import generator
from ttfit.model.file import load
from ttfit.model.model import Model
from ttfit.solvers.holdout import sampled_error
from ttfit.solvers.result import Plan
from ttfit.tensor.linalg import Array, rms

METHODS = ("svd", "cross", "als", "fit")
# Random points, and the budget of each residual's cross: for a built-in or an array, and for a simulator.
CHEAP, COSTLY = (20_000, 600_000), (200, 1_000)


def score(request: Request, model_file: Path | None, points: int | None) -> int:
    with opened(request) as experiment:
        files = (
            {model_file.stem: model_file}
            if model_file
            else {m: experiment.folder / m / "model.npz" for m in METHODS}
        )
        models = {name: load(path) for name, path in files.items() if model_file or path.is_file()}
        if not models:
            raise InputError(
                f"{experiment.folder} holds no model; run svd, cross, als or fit first, or give --model"
            )
        require_writable(experiment.folder / "eval")
        evaluator = experiment.evaluator
        count, budget = COSTLY if evaluator and evaluator.stored else CHEAP
        if points is not None:
            count = limits.whole_number("--points", points, 2, 10**7)
            budget = max(5 * count, budget * (budget == CHEAP[1]))
        plan = Plan(count + budget * len(models) if evaluator else 0, 2e8 + 200.0 * budget, exact=False)
        if request.dry_run:
            return show_plan(plan, request)
        if evaluator is None:
            scores = {name: _on_table(model, experiment) for name, model in models.items()}
        else:
            for name, model in models.items():
                if [(a.bounds, a.values) for a in model.axes] != [
                    (a.bounds, a.values) for a in experiment.domain
                ]:
                    raise InputError(f"{files[name]} was fitted on other axes than those of {request.source}")
            with Progress("eval", plan, evaluator, request.quiet), evaluator:
                sample = experiment.domain.sample(generator(experiment.config.seed, 4), count)
                clean = evaluator(sample)
                scores = {
                    name: _on_function(model, experiment, sample, clean, budget)
                    for name, model in models.items()
                }
    # The config's bounds were set for one method, so they are held only against a model named outright.
    missed = [
        f"expected {key} at most {bound:g}, but for {name} it is {row[key]:.4g}"
        for key, bound in experiment.config.expect.items()
        for name, row in scores.items()
        if model_file and row.get(key) is not None and not row[key] <= bound
    ]
    counts = (
        {"new_evaluations": evaluator.counts.new, "failed_evaluations": evaluator.counts.failed}
        if evaluator
        else {}
    )
    summary = {
        "command": "eval",
        "models": scores,
        **counts,
        "missed_expectations": missed,
        "config": experiment.resolved(),
    }
    with replacing(experiment.folder / "eval" / "summary.json") as stream:
        stream.write(strict_json(summary))
    if request.as_json:
        print(strict_json(summary), end="")
    elif not request.quiet:
        print(printable(_in_words(scores)))
    for complaint in missed:
        say(f"ttfit: {complaint}")
    return MISSED if missed else 0


def _on_function(
    model: Model, experiment: Experiment, sample: Array, clean: Array, budget: int
) -> dict[str, Any]:
    assert experiment.evaluator is not None
    predicted = model.evaluate(sample)
    observed = sampled_error(experiment.noisy(sample, clean) - predicted)
    if not observed.value >= 0:
        raise TTFitError(f"the function failed at all of {len(sample)} points")
    sampled, exact = sampled_error(clean - predicted), experiment.exact()
    row: dict[str, Any] = {"max_rank": max(model.ranks), "holdout_error": observed.value}
    row |= {"sampled_error": sampled.value, "standard_error": sampled.standard_error}
    row |= {"cross_error": None, "cross_unexplained": None}
    with suppress(InputError):  # the budget is too small for even a cross of rank one
        row["cross_error"], row["cross_unexplained"] = error_by_cross(
            model, experiment.evaluator, budget, generator(experiment.config.seed, 5)
        )
    row["exact_error"] = exact_error(model, exact) if exact and exact.order == model.order else None
    known = experiment.builtin or experiment.config.noise
    row["true_error"] = (
        row["exact_error"] if row["exact_error"] is not None else sampled.value if known else None
    )
    return row


def _on_table(model: Model, experiment: Experiment) -> dict[str, Any]:
    assert experiment.table is not None
    coordinates = model.axes.encode(experiment.table.columns)
    complete = np.isfinite(coordinates).all(axis=1)
    error = rms(experiment.table.values[complete] - model.evaluate(coordinates[complete]))
    return {"max_rank": max(model.ranks), "table_error": error}


def _in_words(scores: dict[str, dict[str, Any]]) -> str:
    titles = {
        "max_rank": "largest rank",
        "table_error": "error on the table",
        "sampled_error": "ε_P, sampled",
        "standard_error": "  its standard error",
        "cross_error": "ε_TTD, by cross",
        "cross_unexplained": "  share that it misses",
        "exact_error": "φ, exact",
        "holdout_error": "ε_P with added noise",
    }
    lines = [f"{'':<24}" + "".join(f"{name:>12}" for name in scores)]
    for key, title in titles.items():
        values = [row.get(key) for row in scores.values()]
        repeats = key == "holdout_error" and values == [row.get("sampled_error") for row in scores.values()]
        if any(value is not None for value in values) and not repeats:
            lines.append(
                f"{title:<24}"
                + "".join(f"{'-' if value is None else format(value, '.4g'):>12}" for value in values)
            )
    return "\n".join(lines)

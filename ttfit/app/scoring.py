"""`ttfit eval`: an experiment's saved models against its function, by the paper's three measures."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.analysis.error import error_by_cross
from ttfit.app.command import (
    MISSED,
    announce,
    errors_in_words,
    missed_expectations,
    opened,
    require_writable,
    show_plan,
)
from ttfit.app.experiment import Experiment, Request
from ttfit.app.ownership import require_replaceable
from ttfit.app.progress import Progress
from ttfit.errors import InputError, TTFitError
from ttfit.estimate import sampled_error
from ttfit.files import replacing, strict_json
from ttfit.model.file import load_any
from ttfit.model.model import Model
from ttfit.model.outputs import Outputs
from ttfit.results import Plan
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.seeds import generator

METHODS = ("svd", "cross", "als", "fit")
# Random points, and the budget of each residual's cross: for a built-in or an array, and for a simulator.
CHEAP, COSTLY = (20_000, 600_000), (200, 1_000)
# The fields of `expect` that describe a model rather than a run.
GATES = ("true_error", "holdout_error", "max_rank")


def score(request: Request, model_file: Path | None, points: int | None) -> int:
    with opened(request) as experiment:
        if experiment.table and not model_file:
            experiment.choose_folder(experiment.table.target)
        files = (
            {model_file.stem: model_file}
            if model_file
            else {m: experiment.folder / m / "model.npz" for m in METHODS}
        )
        models = {name: load_any(path) for name, path in files.items() if model_file or path.is_file()}
        if not models:
            raise InputError(
                f"{experiment.folder} holds no model; run svd, cross, als or fit first, or give --model"
            )
        require_writable(experiment.folder / "eval")
        require_replaceable(experiment.folder / "eval", ["summary.json"])
        evaluator = experiment.evaluator
        count, budget = _allowance(experiment, points, len(models))
        plan = Plan(count + budget * len(models) if evaluator else 0, 2e8 + 200.0 * budget, exact=False)
        if request.dry_run:
            return show_plan(plan, request)
        if evaluator is None:
            scores = {name: _on_table(model, experiment) for name, model in models.items()}
        else:
            places = {name: _places(model, files[name], experiment) for name, model in models.items()}
            if experiment.simulated and points is None:
                evaluator.most_calls = experiment.config.budget or evaluator.most_calls
            with Progress("eval", request.quiet) as progress, evaluator:
                progress.follow(evaluator, plan.evaluations)
                samples: dict[bytes, Array] = {}
                scores = {
                    name: _on_outputs(model, places[name], experiment, count)
                    if isinstance(model, Outputs)
                    else _on_function(model, places[name], experiment, samples, count, budget)
                    for name, model in models.items()
                }
    # The config's bounds were set for one method, so they are held only against a model named outright.
    gates = {key: bound for key, bound in experiment.config.expect.items() if model_file and key in GATES}
    first = next(iter(scores.values()))
    missed = missed_expectations(gates, {"holdout_error": first.get("table_error"), **first})
    counts = (
        {
            "calls": evaluator.counts.calls,
            "new_evaluations": evaluator.counts.new,
            "failed_evaluations": evaluator.counts.failed,
        }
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
    cost = (
        "\n{new_evaluations:,} new evaluations, of which {failed_evaluations:,} failed".format(**counts)
        if counts
        else ""
    )
    unchecked = ["expect was not checked; give --model for that"] * bool(
        experiment.config.expect and not model_file
    )
    announce(request, summary, _in_words(scores) + cost, unchecked)
    return MISSED if missed else 0


def _allowance(experiment: Experiment, points: int | None, models: int) -> tuple[int, int]:
    """How many random points to take, and the budget of each model's cross."""
    count, budget = COSTLY if experiment.simulated else CHEAP
    if points is not None:
        count = limits.whole_number("--points", points, 2, 10**7)
        return count, 5 * count if experiment.simulated else max(5 * count, budget)
    if experiment.simulated and (most := experiment.config.budget):
        count = min(count, most)
        budget = min(budget, (most - count) // models)
    return count, budget


def _places(model: Model | Outputs, file: Path, experiment: Experiment) -> list[int]:
    """For each axis of the config, the model's: by name, or else by position. It may lack some categories."""
    domain, own = experiment.domain, model.axes
    by_name = sorted(own.names) == sorted(domain.names)
    places = [own.names.index(name) for name in domain.names] if by_name else list(range(len(own)))
    if len(own) != len(domain) or not all(
        set(own[k].values or [None]) <= set(axis.values or ())
        if axis.categorical
        else (own[k].bounds, own[k].values) == (axis.bounds, axis.values)
        for k, axis in zip(places, domain)
    ):
        raise InputError(f"{file} was fitted on other axes than those of {experiment.request.source}")
    return places


def _on_function(
    model: Model,
    places: list[int],
    experiment: Experiment,
    samples: dict[bytes, Array],
    count: int,
    budget: int,
) -> dict[str, Any]:
    """`samples` keeps the function's values at random points, which models on the same axes share."""
    evaluator = experiment.evaluator
    assert evaluator is not None

    def in_config(coordinates: Array) -> Array:
        return experiment.domain.encode(model.axes.decode(coordinates)[:, places])

    own = model.axes.sample(generator(experiment.config.seed, 4), count)
    sample, predicted = in_config(own), model.evaluate(own)
    if (key := sample.tobytes()) not in samples:
        samples[key] = evaluator(sample)
    clean = samples[key]
    observed = sampled_error(experiment.noisy(sample, clean) - predicted)
    if not observed.value >= 0:
        raise TTFitError(f"the function failed at all of {len(sample)} points")
    sampled = sampled_error(clean - predicted)
    row: dict[str, Any] = {"max_rank": max(model.ranks), "holdout_error": observed.value}
    row |= {"sampled_error": sampled.value, "standard_error": sampled.standard_error}
    row |= {"cross_error": None, "cross_unexplained": None}
    with suppress(InputError):  # the budget is too small for even a cross of rank one
        row["cross_error"], row["cross_unexplained"] = error_by_cross(
            model, lambda points: evaluator(in_config(points)), budget, generator(experiment.config.seed, 5)
        )
    row["exact_error"] = experiment.exact_error(model)
    known = experiment.builtin or experiment.config.noise
    row["true_error"] = (
        row["exact_error"] if row["exact_error"] is not None else sampled.value if known else None
    )
    return row


def _on_outputs(model: Outputs, places: list[int], experiment: Experiment, count: int) -> dict[str, Any]:
    assert experiment.evaluator is not None
    own = model.axes.sample(generator(experiment.config.seed, 4), count)
    sample = experiment.domain.encode(model.axes.decode(own)[:, places])
    if not (rows := experiment.evaluator.within(sample, limits.EVALUATIONS).outputs):
        raise TTFitError(f"the function gave its several outputs at none of {count} points")
    row = _by_output(model, model.layout.matrix(rows) - model.evaluate(own), "sampled_error")
    return row | {"holdout_error": row["sampled_error"]}


def _by_output(model: Outputs, residuals: Array, key: str) -> dict[str, Any]:
    """Each real output's error, and under `key` the largest."""
    errors = [sampled_error(column).value for column in residuals.T]
    return {
        "max_rank": max(model.ranks),
        key: np.fmax.reduce(errors),
        "outputs": dict(zip(model.layout.labels, errors)),
    }


def _on_table(model: Model | Outputs, experiment: Experiment) -> dict[str, Any]:
    assert experiment.table is not None
    coordinates = model.axes.encode(experiment.table.columns)
    complete = np.isfinite(coordinates).all(axis=1)
    values = experiment.table.values
    labels = model.layout.labels if isinstance(model, Outputs) else None
    if (labels and sorted(labels)) != (sorted(values) if isinstance(values, dict) else None):
        raise InputError(f"the model has other outputs than {experiment.table.target}")
    if isinstance(model, Outputs):
        observed = np.column_stack([values[label][complete] for label in model.layout.labels])
        return _by_output(model, observed - model.evaluate(coordinates[complete]), "table_error")
    error = rms(values[complete] - model.evaluate(coordinates[complete]))
    return {"max_rank": max(model.ranks), "table_error": error}


def _in_words(scores: dict[str, dict[str, Any]]) -> str:
    titles = {
        "max_rank": "largest rank",
        "table_error": "error on the table",
        "sampled_error": "ε_P, at random points",
        "standard_error": "  its standard error",
        "cross_error": "ε_TTD, by cross",
        "cross_unexplained": "  share of it unseen",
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
    for name, row in scores.items():
        if "outputs" in row:
            lines += ["", f"That of {name} is the largest of these:", errors_in_words(row["outputs"])]
    return "\n".join(lines)

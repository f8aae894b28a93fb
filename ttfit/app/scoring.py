"""`ttfit eval`: the errors of an experiment's saved models, by the paper's three measures."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.analysis.error import error_by_cross
from ttfit.app import command
from ttfit.app.experiment import Experiment
from ttfit.app.ownership import model_file, require_replaceable
from ttfit.app.request import Request
from ttfit.app.terminal import cell, table
from ttfit.errors import InputError, TTFitError
from ttfit.estimate import sampled_error
from ttfit.files import strict_json, write_text
from ttfit.model.file import load_any
from ttfit.model.model import Model
from ttfit.model.outputs import Outputs
from ttfit.results import Plan
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.seeds import generator

METHODS = ("svd", "cross", "als", "fit")
# The number of random points, and the budget for the cross of each model's residual. CHEAP is for a built-in
# or an array, and COSTLY for the user's simulator.
CHEAP, COSTLY = (20_000, 600_000), (200, 1_000)
# The fields of `expect` that describe a model rather than a run.
MODEL_FIELDS = ("true_error", "holdout_error", "max_rank")
TITLES = {
    "max_rank": "largest rank",
    "table_error": "error on the table",
    "sampled_error": "error at random points (ε_P)",
    "standard_error": "  its standard error",
    "cross_error": "error by a cross (ε_TTD)",
    "cross_unexplained": "  share that the cross misses",
    "exact_error": "exact error (φ)",
    "holdout_error": "ε_P with the added noise",
}
Scores = dict[str, dict[str, Any]]


def score(request: Request, chosen: Path | None, points: int | None) -> int:
    """Score the `chosen` model, or else all of the experiment's, and return the exit status."""
    with command.opened("eval", request) as (experiment, progress):
        files = _model_files(experiment, chosen)
        models = {name: load_any(path) for name, path in files.items()}
        folder, evaluator, expect = experiment.folder / "eval", experiment.evaluator, experiment.config.expect
        command.require_writable(folder)
        require_replaceable(folder, ["summary.json"])
        count, budget = _allowance(experiment, points, len(models))
        plan = Plan(count + budget * len(models) if evaluator else 0, 2e8 + 200.0 * budget, exact=False)
        if request.dry_run:
            return command.show_plan(plan, request)
        progress.follow(evaluator, plan.evaluations)
        if evaluator is None:
            scores = {name: _on_table(model, experiment) for name, model in models.items()}
        else:
            places = {name: _places(model, files[name], experiment) for name, model in models.items()}
            if experiment.simulated and points is None:
                evaluator.most_calls = experiment.config.budget or evaluator.most_calls
            samples: dict[bytes, Array] = {}
            with evaluator:
                scores = {
                    name: _on_outputs(model, places[name], experiment, count)
                    if isinstance(model, Outputs)
                    else _on_function(model, places[name], experiment, samples, count, budget)
                    for name, model in models.items()
                }
    # The config's bounds were set for one method, so they apply only to a model that --model names.
    bounds = {key: bound for key, bound in expect.items() if chosen and key in MODEL_FIELDS}
    first = next(iter(scores.values()))
    missed = command.missed_expectations(bounds, {"holdout_error": first.get("table_error"), **first})
    counts = command.evaluation_counts(evaluator) if evaluator else {}
    summary = {"command": "eval", "models": scores, **counts}
    summary |= {"missed_expectations": missed, "config": experiment.resolved()}
    write_text(folder / "summary.json", strict_json(summary))
    complaints = ["expect was not checked; to check it, name a model with --model"]
    command.announce(request, summary, _in_words(scores, counts), complaints if expect and not chosen else [])
    return command.MISSED if missed else 0


def _model_files(experiment: Experiment, chosen: Path | None) -> dict[str, Path]:
    """The files to score, by the name that heads their column."""
    if chosen:
        return {chosen.stem: model_file(chosen)}
    if experiment.table:
        experiment.choose_folder(experiment.table.target)
    files = {name: path for name in METHODS if (path := experiment.folder / name / "model.npz").is_file()}
    if not files:
        raise InputError(
            f"{experiment.folder} holds no model; run svd, cross, als or fit first, or give --model"
        )
    return files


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
    """For each axis of the config, its position in the model, which may lack some of the categories."""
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
    """The scores of one model. `samples` caches the function's values for other models on the same axes."""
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
    """The error of each real output, and under `key` the largest of them."""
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


def _in_words(scores: Scores, counts: dict[str, int]) -> str:
    columns = {key: [row.get(key) for row in scores.values()] for key in TITLES}
    if columns["holdout_error"] == columns["sampled_error"]:  # the config adds no noise
        del columns["holdout_error"]
    rows = [
        [TITLES[key], *map(cell, values)]
        for key, values in columns.items()
        if any(value is not None for value in values)
    ]
    parts = [table([["", *scores], *rows], "<" + ">" * len(scores))]
    for name, row in scores.items():
        if "outputs" in row:
            parts.append(
                f"The error of {name} is the largest of these:\n{command.errors_in_words(row['outputs'])}"
            )
    if counts:
        parts.append(
            "{new_evaluations:,} new evaluations, of which {failed_evaluations:,} failed".format(**counts)
        )
    return "\n\n".join(parts)

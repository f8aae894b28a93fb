"""Running one solver on an experiment, and writing its curve, summary and model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ttfit.app.command import (
    INTERRUPTED,
    MISSED,
    announce,
    errors_in_words,
    missed_expectations,
    opened,
    require_writable,
    show_plan,
    versions,
)
from ttfit.app.experiment import Experiment, Request
from ttfit.app.ownership import remove_ours, require_replaceable
from ttfit.app.progress import Progress
from ttfit.app.terminal import say
from ttfit.errors import InputError
from ttfit.evaluation.accounts import with_counts
from ttfit.files import replacing, strict_json, write_csv
from ttfit.jobs import run_job
from ttfit.model.file import load_any
from ttfit.model.outputs import Outputs
from ttfit.results import CURVE_COLUMNS, Fit, Step, Stop, conclude


def run(method: str, request: Request) -> int:
    """Returns the exit status."""
    with opened(request) as experiment:
        job = experiment.job(method)
        folder = experiment.folder / method
        require_writable(folder)
        require_replaceable(
            folder, ["model.npz", "model.previous.npz", "curve.csv", "summary.json", "outliers.csv"]
        )
        if not request.quiet and experiment.table:
            listed = [
                f"{name}: {axis.describe()}" for name, axis in zip(experiment.domain.names, experiment.domain)
            ]
            say(
                "\n  ".join(
                    [
                        f"modelling {experiment.table.target} on (change a kind with --column NAME=KIND)",
                        *listed,
                        *experiment.notes,
                    ]
                )
            )
        elif request.quiet:
            for note in experiment.notes:
                say(f"ttfit: {note}")
        if request.dry_run:
            return show_plan(job.plan(), request)
        best: list[Step] = []
        history: list[Step] = []
        with Progress(method, request.quiet) as progress:
            progress.follow(experiment.evaluator, job.plan().evaluations)

            def watch(step: Step) -> None:
                if step.model:
                    best[:] = [min([step, *best], key=lambda kept: kept.holdout_error or 0.0)]
                history.append(replace(step, model=None))
                progress.step(step)

            try:
                fit = run_job(job, experiment.evaluator, watch, experiment.true_error())
            except KeyboardInterrupt:
                if not best:
                    stored = experiment.evaluator and experiment.evaluator.stored
                    say(
                        "ttfit: interrupted before the first model"
                        + "; the evaluations so far are stored, so run the same command to go on"
                        * bool(stored)
                    )
                    return INTERRUPTED
                fit = conclude(
                    best[0],
                    history,
                    Stop(
                        "interrupted",
                        "Interrupted; this is the best model so far. Run the same command to go on.",
                    ),
                )
                fit = with_counts(fit, experiment.evaluator) if experiment.evaluator else fit
    summary = _summary(method, fit, experiment)
    _write(folder, fit, summary, experiment)
    complaints = [fit.stop] if fit.missed or ((request.as_json or request.quiet) and fit.poor) else []
    announce(request, summary, _in_words(summary, folder, experiment), complaints)
    if fit.reason == "interrupted":
        return INTERRUPTED
    return MISSED if fit.missed or summary["missed_expectations"] else 0


def _summary(method: str, fit: Fit, experiment: Experiment) -> dict[str, Any]:
    evaluator, record = experiment.evaluator, fit.model.record
    several = fit.model if isinstance(fit.model, Outputs) else None
    summary = {
        "command": method,
        **{name: record.get(name) for name in CURVE_COLUMNS},
        "seconds": fit.seconds,
        "ranks": fit.ranks,
        "order": None if several else [experiment.domain.names[k] for k in fit.model.order],
        "noise": fit.history[-1].noise if several else fit.noise,
        "outputs": several and _errors(several),
        "noise_model": record.get("noise_model"),
        "stop": fit.stop,
        "reason": fit.reason,
        "poor": fit.poor,
        "calls": evaluator.counts.calls if evaluator else 0,
        "integral": fit.integral._asdict() if evaluator and not several else None,
        "new_evaluations": fit.new_evaluations,
        "reused_evaluations": evaluator.counts.reused if evaluator else 0,
        "failed_evaluations": fit.failed_evaluations,
        "outliers": len(fit.outliers),
        "best": fit.best
        and fit.best._asdict() | {"x": dict(zip(experiment.domain.names, fit.best.x.tolist()))},
        "notes": experiment.notes + (evaluator.notes if evaluator else []),
    }
    return summary | {
        "missed_expectations": missed_expectations(experiment.config.expect, summary),
        "axes": [
            {**axis.as_dict(), "name": name} for name, axis in zip(experiment.domain.names, experiment.domain)
        ],
        "config": experiment.resolved(),
        "versions": versions(),
    }


def _errors(model: Outputs) -> dict[str, Any]:
    """By the label of each real output."""
    errors = model.record["errors"]
    return {label: dict(zip(errors, row)) for label, *row in zip(model.layout.labels, *errors.values())}


def _write(folder: Path, fit: Fit, summary: dict[str, Any], experiment: Experiment) -> None:
    model, path = fit.model, folder / "model.npz"
    if fit.reason == "interrupted" and _holds_finished_model(path):
        # A finished model is worth more than the part of a run that would replace it.
        with replacing(folder / "model.previous.npz", binary=True) as stream:
            stream.write(path.read_bytes())
    model.noted(experiment.record).save(path)
    # These describe the model that was here before.
    remove_ours(folder, ["analysis.json", "report.html", "outliers.csv"])
    with replacing(folder / "curve.csv") as stream:
        write_csv(stream, CURVE_COLUMNS, (list(step.row().values()) for step in fit.history))
    if len(fit.outliers):
        with replacing(folder / "outliers.csv") as stream:
            write_csv(stream, model.axes.names, fit.outliers.tolist())
    with replacing(folder / "summary.json") as stream:
        stream.write(strict_json(summary))


def _holds_finished_model(path: Path) -> bool:
    try:
        return load_any(path).record.get("reason") != "interrupted"
    except InputError:
        return False


def _in_words(summary: dict[str, Any], folder: Path, experiment: Experiment) -> str:
    evaluator, counts = experiment.evaluator, f"{summary['evaluations']:,}"
    if evaluator:
        counts += (
            " ({new_evaluations:,} new, {reused_evaluations:,} reused, {failed_evaluations:,} failed)".format(
                **summary
            )
        )
    rows = {"evaluations" if evaluator else "rows": counts, "ranks": " ".join(map(str, summary["ranks"]))}
    if summary["calls"] != summary["new_evaluations"]:
        rows["calls"] = f"{summary['calls']:,}, with retries and checks of the store"
    for key in ("train_error", "holdout_error", "true_error", "noise"):
        if summary[key] is not None and not summary["outputs"]:
            rows[key.replace("_", " ")] = f"{summary[key]:.4g}"
    if summary["outputs"]:
        errors = {label: row["holdout_error"] for label, row in summary["outputs"].items()}
        rows["holdout error"] = errors_in_words(errors).replace("\n", "\n" + " " * 15)
    if best := summary["best"]:
        rows["best"] = "{value:.6g} ± {std:.2g}".format(**best)
        rows["best at"] = ", ".join(
            f"{name} = {x if isinstance(x, str) else f'{x:.5g}'}" for name, x in best["x"].items()
        )
    if summary["command"] == "cross" and summary["integral"]:
        rows["integral"] = "{value:.10g} ± {standard_error:.2g}".format(**summary["integral"])
    if evaluator and (summary["failed_evaluations"] or (summary["outputs"] and evaluator.last_error)):
        rows["last failure"] = (evaluator.last_error or "").replace("\n", "\n" + " " * 15)
    rows |= {"stop": summary["stop"], "saved in": str(folder)}
    return "\n".join(f"{name:<14} {text}" for name, text in rows.items())

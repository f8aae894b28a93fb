"""Running one solver on an experiment, and writing its curve, summary and model."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from ttfit.app import command
from ttfit.app.experiment import Experiment
from ttfit.app.ownership import remove_ours, require_replaceable
from ttfit.app.progress import Progress
from ttfit.app.request import Request
from ttfit.app.terminal import cell, facts, point_cells, say
from ttfit.errors import InputError
from ttfit.evaluation.accounts import with_counts
from ttfit.files import replacing, strict_json, write_csv, write_text
from ttfit.jobs import run_job
from ttfit.model.file import load_any
from ttfit.model.outputs import Outputs
from ttfit.output_jobs import TableJob
from ttfit.results import CURVE_COLUMNS, Fit, Job, Step, Stop, conclude

RESULT_FILES = ("model.npz", "model.previous.npz", "curve.csv", "summary.json", "outliers.csv")
# The terminal lists at most this many ranks, and this many columns of a table.
LISTED = 50


def run(method: str, request: Request) -> int:
    """Run svd, cross, als or fit, and return the exit status."""
    with command.opened(method, request) as (experiment, progress):
        job = experiment.job(method)
        folder = experiment.folder / method
        command.require_writable(folder)
        require_replaceable(folder, RESULT_FILES)
        if experiment.table:
            _describe_table(experiment, experiment.table.target)
        if request.dry_run:
            return command.show_plan(job.plan(), request)
        if (fit := _solve(job, experiment, progress)) is None:
            return command.INTERRUPTED
        summary = _summary(method, fit, experiment)
        _write(folder, fit, summary, experiment)
    # Without the summary in words, nothing else would say that a model is poor.
    complaints = [fit.stop] if fit.missed or ((request.as_json or request.quiet) and fit.poor) else []
    command.announce(request, summary, _in_words(summary, folder, experiment), complaints)
    if fit.reason == "interrupted":
        return command.INTERRUPTED
    return command.MISSED if fit.missed or summary["missed_expectations"] else 0


def _describe_table(experiment: Experiment, target: str) -> None:
    """Say how the columns were understood. The notes are printed even with --quiet."""
    if experiment.request.quiet:
        for note in experiment.notes:
            say(f"ttfit: {note}")
        return
    inputs = [f"{name}: {axis.describe()}" for name, axis in zip(experiment.domain.names, experiment.domain)]
    if len(inputs) > LISTED and not experiment.request.dry_run:
        inputs[LISTED:] = [f"and {len(inputs) - LISTED:,} more; --dry-run lists them all"]
    heading = f"modelling {target} on these inputs (to change one, give --column NAME=KIND):"
    say("\n  ".join([heading, *inputs, *experiment.notes]))


def _solve(job: Job | TableJob, experiment: Experiment, progress: Progress) -> Fit | None:
    """The job's result. After Ctrl-C, the best model so far, or None if there is none yet."""
    evaluator = experiment.evaluator
    best: Step | None = None
    history: list[Step] = []

    def watch(step: Step) -> None:
        nonlocal best
        if step.model and (best is None or (step.holdout_error or 0.0) <= (best.holdout_error or 0.0)):
            best = step
        history.append(replace(step, model=None))
        progress.step(step)

    progress.follow(evaluator, job.plan().evaluations)
    try:
        return run_job(job, evaluator, watch, experiment.true_error())
    except KeyboardInterrupt:
        if best is None:
            command.say_interrupted("model", evaluator)
            return None
        stop = Stop(
            "interrupted", "Interrupted; this is the best model so far. Run the same command to go on."
        )
        fit = conclude(best, history, stop)
        return with_counts(fit, evaluator) if evaluator else fit


def _summary(method: str, fit: Fit, experiment: Experiment) -> dict[str, Any]:
    """The content of summary.json."""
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
        "missed_expectations": command.missed_expectations(experiment.config.expect, summary),
        "axes": [
            {**axis.as_dict(), "name": name} for name, axis in zip(experiment.domain.names, experiment.domain)
        ],
        "config": experiment.resolved(),
        "versions": command.versions(),
    }


def _errors(model: Outputs) -> dict[str, Any]:
    """The errors of each real output, by its label."""
    errors = model.record["errors"]
    return {label: dict(zip(errors, row)) for label, *row in zip(model.layout.labels, *errors.values())}


def _write(folder: Path, fit: Fit, summary: dict[str, Any], experiment: Experiment) -> None:
    model, path = fit.model, folder / "model.npz"
    if fit.reason == "interrupted" and _holds_finished_model(path):
        # Do not lose a finished model to the result of an unfinished run.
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
    write_text(folder / "summary.json", strict_json(summary))


def _holds_finished_model(path: Path) -> bool:
    try:
        return load_any(path).record.get("reason") != "interrupted"
    except InputError:
        return False


def _in_words(summary: dict[str, Any], folder: Path, experiment: Experiment) -> str:
    evaluator, ranks = experiment.evaluator, summary["ranks"]
    rows = {}
    if evaluator:
        rows["evaluations"] = (
            "{evaluations:,} ({new_evaluations:,} new, {reused_evaluations:,} reused,"
            " {failed_evaluations:,} failed)".format(**summary)
        )
    else:
        rows["rows"] = f"{summary['evaluations']:,}"
    if summary["calls"] != summary["new_evaluations"]:
        rows["calls"] = f"{summary['calls']:,}, including retries and checks of stored values"
    rows["ranks"] = " ".join(map(str, ranks)) if len(ranks) <= LISTED else f"up to {max(ranks)}"
    if summary["outputs"]:
        errors = {label: row["holdout_error"] for label, row in summary["outputs"].items()}
        rows["holdout error"] = command.errors_in_words(errors)
    else:
        for key in ("train_error", "holdout_error", "true_error", "noise"):
            if summary[key] is not None:
                rows[key.replace("_", " ")] = cell(summary[key])
    if best := summary["best"]:
        rows["best"] = "{value:.6g} ± {std:.2g}".format(**best)
        rows["best at"] = ", ".join(
            map("{} = {}".format, best["x"], point_cells(experiment.domain, best["x"]))
        )
    if summary["command"] == "cross" and summary["integral"]:
        rows["integral"] = "{value:.10g} ± {standard_error:.2g}".format(**summary["integral"])
    if evaluator and evaluator.last_error and (summary["failed_evaluations"] or summary["outputs"]):
        rows["last failure"] = evaluator.last_error
    rows |= {"stop": summary["stop"], "saved in": str(folder)}
    return f"{facts(rows)}\n\nFor a report, run: ttfit analyze {shlex.quote(str(folder / 'model.npz'))}"

"""What the commands share: opening an experiment, checking its folder, and reporting the result."""

import math
import os
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ttfit
from ttfit.app.experiment import Experiment
from ttfit.app.progress import Progress
from ttfit.app.request import Request
from ttfit.app.terminal import printable, say
from ttfit.errors import InputError
from ttfit.evaluation.evaluator import Evaluator
from ttfit.evaluation.pool import dask_executor
from ttfit.files import strict_json
from ttfit.results import Plan

# Exit statuses.
MISSED, INTERRUPTED = 3, 130
# The terminal and the figures show at most this many outputs. The JSON files have them all.
SHOWN_OUTPUTS = 24


@contextmanager
def opened(title: str, request: Request) -> Iterator[tuple[Experiment, Progress]]:
    """The request's experiment, and a progress display that already runs while its files are read."""
    cluster = dask_executor(request.dask) if request.dask and not request.dry_run else nullcontext()
    with Progress(title, request.quiet or request.dry_run) as progress, cluster as executor:
        progress.doing(f"reading {request.source.name}")
        yield Experiment(request, executor), progress


def require_writable(folder: Path) -> None:
    """Fail now if results could not be saved, before any evaluation is paid for."""
    existing = next(
        place for place in (folder.absolute(), *folder.absolute().parents) if os.path.exists(place)
    )
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"cannot write results to {folder}: {existing} is not a writable folder")


def show_plan(plan: Plan, request: Request) -> int:
    """Print the answer to --dry-run, and return the exit status."""
    if request.as_json:
        needs = {"evaluations": plan.evaluations, "exact": plan.exact, "memory_bytes": int(plan.memory)}
        print(strict_json(needs), end="")
    else:
        print(f"evaluations: {'' if plan.exact else 'about '}{plan.evaluations:,}")
        print(f"memory: about {plan.memory / 1e6:,.0f} MB")
    return 0


def evaluation_counts(evaluator: Evaluator) -> dict[str, int]:
    """The summary fields that say what a run cost."""
    counts = evaluator.counts
    return {"calls": counts.calls, "new_evaluations": counts.new, "failed_evaluations": counts.failed}


def missed_expectations(expect: Mapping[str, float], found: Mapping[str, Any]) -> list[str]:
    """A sentence for each bound that is exceeded, or whose field is unknown."""
    return [
        f"expected {key} at most {bound:g}, but it is {'unknown' if value is None else format(value, '.4g')}"
        for key, bound in expect.items()
        if (value := found.get(key)) is None or not value <= bound
    ]


def versions() -> dict[str, str]:
    """The versions on which a result's last digits may depend."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba")}
    return {"ttfit": ttfit.__version__, "python": platform.python_version(), **libraries}


def errors_in_words(errors: Mapping[str, float]) -> str:
    """A line for each output, given the labels of its real numbers. An array shows its largest error."""
    by_name: dict[str, list[float]] = {}
    for label, error in errors.items():
        by_name.setdefault(re.sub(r"\[\d+\]", "", label), []).append(error)
    lines = []
    for name, row in list(by_name.items())[:SHOWN_OUTPUTS]:
        if not (known := [error for error in row if math.isfinite(error)]):
            lines.append(f"{name}: unknown")
        else:
            lines.append(f"{name}: {'up to ' if len(row) > 1 else ''}{max(known):.4g}")
    if len(by_name) > SHOWN_OUTPUTS:
        lines.append(f"and {len(by_name) - SHOWN_OUTPUTS:,} more, in summary.json")
    return "\n".join(lines)


def say_interrupted(result: str, evaluator: Evaluator | None) -> None:
    """Report a Ctrl-C that came before there was a `result` to save."""
    advice = "; the evaluations so far are stored, so run the same command to go on"
    say(f"ttfit: interrupted before the first {result}{advice if evaluator and evaluator.stored else ''}")


def announce(request: Request, summary: dict[str, Any], words: str, complaints: Sequence[str] = ()) -> None:
    """Print the summary as JSON or in `words`. Complaints go to standard error, even with --quiet."""
    if request.as_json:
        print(strict_json(summary), end="")
    elif not request.quiet:
        print(printable(words))
    for complaint in [*complaints, *summary.get("missed_expectations", ())]:
        say(f"ttfit: {complaint}")

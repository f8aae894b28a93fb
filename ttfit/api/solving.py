"""What the Python functions share: from their arguments to a finished job."""

from collections.abc import Callable
from typing import Any

from ttfit.evaluation.evaluator import Evaluator
from ttfit.evaluation.simulators import Command
from ttfit.jobs import Settings, make_job, run_job
from ttfit.model.domain import AxesLike, Domain
from ttfit.results import Fit, Step

UserFunction = Callable[..., Any] | Command
Callback = Callable[[Step], object] | None


def solve(method: str, f: Any, axes: AxesLike, settings: Settings, callback: Callback, options: Any) -> Fit:
    domain = Domain(axes)
    evaluator = None if f is None and method == "als" else Evaluator(f, domain, **options)
    return run_job(make_job(method, evaluator, domain, settings), evaluator, callback)

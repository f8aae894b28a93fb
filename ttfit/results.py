"""What solvers yield and return, and the one driver that runs them."""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ttfit.errors import PoorFitWarning
from ttfit.model.integral import Integral, held_out_integral, integral
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import serial_blas
from ttfit.tensor.train import require_tolerances

Function = Callable[[Array], Array]
"""All that a solver knows of a function: coordinates (m, d) give values (m,), NaN where it failed."""

DEFAULT_RTOL = 1e-10
# Relative errors: machine precision, and the level below which rounding may explain a stall.
PRECISION = 1e-13
ROUNDING_LEVEL = 1e-11
# A model is poor if its error is over this share of a constant model's.
POOR_SHARE = 0.5
# Sampled predictions kept in the model for its report.
RECORDED_PAIRS = 1_000


@dataclass(frozen=True)
class Step:
    """One stage of a run, and one row of its curve.

    Attributes
    ----------
    evaluations : int
        The evaluations so far, or the rows of a table in use.
    max_rank : int
        The largest rank of the model at this stage.
    train_error, holdout_error, true_error, noise : float or None
        As in `Fit`.
    seconds : float
        The time since the start, without that spent in callbacks.
    fibers, sweep : int or None
        For `als`: the number of fibers along each axis, and of the sweep or step within the stage.
    model : Model or None
        The model at this stage. A callback gets it, but ``Fit.history`` does not keep it.
    """

    evaluations: int
    max_rank: int
    train_error: float | None = None
    holdout_error: float | None = None
    true_error: float | None = None
    seconds: float = 0.0
    fibers: int | None = None
    sweep: int | None = None
    noise: float | None = None
    model: Model | None = field(default=None, repr=False, compare=False)

    def row(self) -> dict[str, Any]:
        """The fields that `curve.csv` holds, by name."""
        return {name: getattr(self, name) for name in CURVE_COLUMNS}


CURVE_COLUMNS = (
    *("evaluations", "seconds", "max_rank", "train_error", "holdout_error", "true_error"),
    *("fibers", "sweep"),
)


class Best(NamedTuple):
    """The best point (d,), the function's estimated noise-free value there, and its standard error."""

    x: Array
    value: float
    std: float


class Stop(NamedTuple):
    """Why a solver ended: a word for programs, a sentence for people, and what it found on the way."""

    reason: str
    sentence: str
    held_out: tuple[Array, Array] | None = None  # observed and predicted values
    spread: float | None = None  # the error that a constant model would have
    missed: bool = False  # a requested tolerance was not reached
    note: str = ""  # follows the sentence, and stays when `Tolerance.judged` replaces that
    std: float | None = None  # the model's own error, where the held-out error includes noise
    residual: Integral | None = None  # the integral of function minus model, if fresh values measured it
    best: Best | None = None
    outliers: Array | None = None  # the points whose values lie far from the rest


Steps = Generator[Step, None, Stop]
"""A solver: it yields steps, of which the last holds the result, and returns why it stopped."""


class Plan(NamedTuple):
    """What a job will take, known before it starts."""

    evaluations: int
    memory: float  # bytes
    exact: bool  # if False, `evaluations` is only an estimate


class Job(Protocol):
    """A solver with its arguments checked. Nothing is evaluated until `steps` is iterated."""

    def plan(self) -> Plan: ...

    def steps(self) -> Steps: ...


@dataclass(frozen=True)
class Tolerance:
    """A requested error of max(atol, rtol × the root mean square of the function)."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        require_tolerances(self.rtol, self.atol)

    @property
    def requested(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def error(self, size: float, spread: float | None = None) -> float:
        """The error to reach. If none was requested: zero, or given the values' `spread`, the default."""
        if self.requested or spread is None:
            return max((self.rtol or 0.0) * size, self.atol or 0.0)
        # With a large offset, an error relative to the size would ignore the function's variation.
        return max(DEFAULT_RTOL * min(size, 100 * spread), PRECISION * size / 10)

    def judged(self, stop: Stop, error: float, size: float) -> Stop:
        """The stop, amended by whether the final error meets the requested tolerance."""
        if not self.requested:
            return stop
        if stop.reason in ("zero", "unresolved") or not error <= self.error(size):
            return stop._replace(missed=True, sentence=f"The tolerance was missed. {stop.sentence}")
        if stop.reason in ("tolerance", "constant"):
            return stop
        return stop._replace(reason="tolerance", sentence="The tolerance was reached on held-out values.")


@dataclass(frozen=True)
class Fit:
    """The result of a solver: a model, how good it is, and why the work ended.

    Errors are root mean squares in the function's units, and None where unknown.

    Attributes
    ----------
    model : Model or Outputs
        Call it on points (m, d).
    evaluations : int
        The evaluations used, or the rows of a table.
    train_error : float or None
        The error on the fitted values.
    holdout_error : float or None
        The error on values that the model had not seen. It includes their noise.
    true_error : float or None
        The error against the noise-free function. Only commands know it, for built-in functions.
    noise : float or None
        The estimated standard deviation of the noise.
    stop : str
        Why the run ended, and whether more evaluations would help.
    reason : str
        The same in one word, such as "budget" or "tolerance".
    poor : bool
        Whether the error is over half the standard deviation of the values.
    missed : bool
        Whether a requested tolerance was missed.
    seconds : float
        The time taken, including evaluations.
    history : tuple of Step
        The stages of the run.
    outliers : ndarray, shape (n, d)
        The points whose values lie far from the rest.
    new_evaluations, failed_evaluations : int
        The evaluations that did not come from a store, and those that failed.
    best : Best or None
        With a goal to minimize or maximize: the optimum's ``x``, ``value`` and ``std``.
    """

    model: Model
    evaluations: int
    train_error: float | None
    holdout_error: float | None
    true_error: float | None
    noise: float | None
    stop: str
    reason: str
    poor: bool
    missed: bool
    seconds: float
    history: tuple[Step, ...] = field(repr=False)
    outliers: Array = field(repr=False)
    new_evaluations: int = 0
    failed_evaluations: int = 0
    residual: Integral = field(default=Integral(0.0, math.nan), repr=False)
    best: Best | None = None

    @cached_property
    def integral(self) -> Integral:
        """The function's integral over the axes, with its standard error; NaN where nothing was held out."""
        return integral(self.model, self.residual)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The d + 1 ranks of the model's train, with a 1 at each end."""
        return self.model.ranks


def drive(
    steps: Steps,
    callback: Callable[[Step], object] | None = None,
    true_error: Callable[[Model], float] | None = None,
) -> Fit:
    """Run a solver to its end, timing and scoring each step. Scoring and callbacks are not timed."""
    history: list[Step] = []
    seconds = 0.0
    while True:
        began = time.perf_counter()
        try:
            with serial_blas():
                step = next(steps)
        except StopIteration as end:
            return conclude(step, history, end.value)
        seconds += time.perf_counter() - began
        score = true_error(step.model) if true_error and step.model else None
        step = replace(step, seconds=seconds, true_error=score)
        history.append(replace(step, model=None))
        if callback:
            callback(step)


def conclude(last: Step, history: list[Step], stop: Stop) -> Fit:
    """The fit that ends with `last`. A poor model says so in its stop reason, its file and a warning."""
    assert last.model is not None
    error, sentence = last.train_error if last.holdout_error is None else last.holdout_error, stop.sentence
    if stop.note:
        sentence += f" {stop.note}"
    poor = False
    if error is not None and stop.spread and stop.reason not in ("tolerance", "precision"):
        poor = not error <= POOR_SHARE * stop.spread
        if poor:
            share = error / stop.spread
            sentence += " The model is poor: " + (
                f"its error is {share:.0%} of the values' standard deviation."
                if share < 1
                else "it predicts no better than a constant."
            )
            warnings.warn(sentence, PoorFitWarning, stacklevel=callers_level())
    record = {
        **last.model.record,
        **last.row(),
        "noise": last.noise,
        "stop": sentence,
        "reason": stop.reason,
        "poor": poor,
        "curve": [[step.evaluations, step.holdout_error, step.true_error] for step in history],
        "held_out": [part[:RECORDED_PAIRS].tolist() for part in stop.held_out] if stop.held_out else None,
    }
    del record["seconds"]  # the same seed gives the same file
    log_std = last.model.log_std
    if log_std is None and error is not None and math.isfinite(error):
        log_std = math.log(max(error if stop.std is None else stop.std, 1e-300))
    residual = stop.residual or Fit.residual
    if stop.held_out and not stop.residual and len(stop.held_out[0]):
        residual = held_out_integral(last.model.axes, stop.held_out[0] - stop.held_out[1])
    return Fit(
        residual=residual,
        model=last.model.annotated(log_std, record),
        evaluations=last.evaluations,
        train_error=last.train_error,
        holdout_error=last.holdout_error,
        true_error=last.true_error,
        noise=last.noise,
        stop=sentence,
        reason=stop.reason,
        poor=poor,
        missed=stop.missed,
        seconds=last.seconds,
        history=tuple(history),
        best=stop.best,
        outliers=np.empty((0, len(last.model.axes))) if stop.outliers is None else stop.outliers,
    )


def callers_level() -> int:
    """The `stacklevel` of the first caller outside ttfit."""
    frame, level, home = inspect.currentframe(), 0, Path(__file__).parent
    while frame and Path(frame.f_code.co_filename).is_relative_to(home):
        frame, level = frame.f_back, level + 1
    return level

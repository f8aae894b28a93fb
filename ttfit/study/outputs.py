"""Models of several outputs from the same points.

A few outputs are fitted one by one. A long one is left to `components.py`.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ttfit.errors import PoorFitWarning, TTFitError
from ttfit.model.domain import Domain
from ttfit.model.integral import Integral, integral, uniform_integral_error
from ttfit.model.layout import Layout
from ttfit.model.outputs import Outputs, Part
from ttfit.results import POOR_SHARE, PRECISION, Fit, Step, Tolerance, callers_level
from ttfit.study.components import Component, SeriesTask, Solver, column_rms, fitted_series
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.threads import serial_blas

# An output of up to this many real entries gets a fit for each, since unrelated ones share no components.
SEPARATE = 12
ERRORS = ("holdout_error", "train_error", "noise")


@dataclass(frozen=True)
class OutputsFit(Fit):
    """`model` is an `Outputs`. The errors, `noise` and `integral` have the form of the function's outputs."""

    model: Any
    rows: int = field(default=0, repr=False)  # the known points, which the integrals' errors rest on

    @cached_property
    def integral(self) -> Integral:
        errors, layout = self.model.record["errors"]["holdout_error"], self.model.layout
        unit = uniform_integral_error(self.model.axes, 1.0, self.rows).standard_error
        found = [
            integral(model, Integral(0.0, unit * error)) if model else (math.nan, math.nan)
            for model, error in zip(self.model.models(), errors)
        ]
        values, standard_errors = np.array(found).T
        return Integral(layout.formed(values), layout.formed(standard_errors, np.hypot))


def held_out_residuals(fit: Fit, values: Array) -> Array:
    """The held-out residuals of a fit of `values`, scaled to the error that it reports."""
    misses = {observed: observed - predicted for observed, predicted in zip(*fit.model.record["held_out"])}
    residuals = np.array([misses.get(value, math.nan) for value in values.tolist()])
    size = rms(np.array(list(misses.values()))) if misses else 0.0
    return residuals * (fit.holdout_error or 0.0) / (size or 1.0)


@serial_blas()
def fit_outputs(
    domain: Domain,
    layout: Layout,
    points: Array,
    matrix: Array,
    solve: Solver,
    tolerance: Tolerance,
    least: float = PRECISION,
    rng: np.random.Generator | None = None,
) -> OutputsFit:
    """The model of `matrix` (m, width) at `points` (m, d). No relative error below `least` is sought.

    With `rng`, the points fill the domain, and a positive series may be fitted by its logarithm.
    """
    parts: list[Part] = []
    errors = np.full((len(ERRORS), layout.width), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PoorFitWarning)  # outputs are judged below, and components not at all
        for output, place in zip(layout, layout.places):
            if output.width > SEPARATE and np.isfinite(matrix[:, place]).any():
                share = output.width / (layout.width - place.start)
                task = SeriesTask(points, matrix, place, solve, tolerance, least, share)
                series, errors[:, place] = fitted_series(domain, task, rng)
                parts.append(series)
                continue
            for j in range(place.start, place.stop):
                parts.append(None)
                if np.isfinite(matrix[:, j]).any():
                    share = 1 / sum(
                        min(o.width, p.stop - j, SEPARATE)
                        for o, p in zip(layout, layout.places)
                        if p.stop > j
                    )
                    fit = solve(Component(_column(j), matrix[:, j], tolerance, share)).fit
                    parts[-1], errors[:, j] = fit.model, [getattr(fit, key) for key in ERRORS]
    if not any(parts):
        raise TTFitError(f"no output has a value at any of {len(points):,} points")
    return _concluded(Outputs(domain, layout, parts), matrix, errors, tolerance)


def _column(j: int) -> Callable[[Array], Array]:
    return lambda rows: rows[:, j]


def _concluded(model: Outputs, matrix: Array, errors: Array, tolerance: Tolerance) -> OutputsFit:
    layout, held = model.layout, errors[0]
    sizes, spreads = column_rms(matrix), np.ma.masked_invalid(matrix).std(axis=0).filled(0)
    varies = spreads > PRECISION * sizes
    shares = np.where(varies, held / np.where(varies, spreads, 1.0), 0.0)
    missed = tolerance.requested and not all(
        error <= tolerance.error(size) for error, size in zip(held, sizes)
    )
    sentences = ["The tolerance was missed."] * missed
    if np.isfinite(shares).all() and varies.any():
        sentences.append(
            f"The least accurate output is {layout.labels[shares.argmax()]}: its held-out error is"
            f" {shares.max():.2g} times its standard deviation."
        )
    working, poor, absent = np.isfinite(matrix).any(axis=1), [], []
    for output, place in zip(layout, layout.places):
        name = output.name or "the output"
        if not np.isfinite(matrix[:, place]).any():
            absent.append(name)
        elif gaps := int(np.isnan(matrix[working, place]).any(axis=1).sum()):
            length = f", or another length than {output.length:,}" if output.length else ""
            sentences.append(f"At {gaps:,} of {working.sum():,} points, {name} has a missing value{length}.")
        if np.nansum(held[place] ** 2) > POOR_SHARE**2 * np.sum(spreads[place] ** 2) and varies[place].any():
            poor.append(name)
    complaints = [f"There is no model of {', '.join(absent)}, which never had a value."] * bool(absent)
    if poor:
        complaints.append(
            f"The model of {', '.join(poor)} is poor: its error is over half the standard deviation."
        )
    if complaints:
        sentences += complaints
        warnings.warn(" ".join(complaints), PoorFitWarning, stacklevel=callers_level())
    stop, reason = " ".join(sentences), "tolerance" if tolerance.requested and not missed else "budget"
    worst = {key: float(np.fmax.reduce(row)) for key, row in zip(ERRORS, errors)}
    step = Step(
        int(working.sum()),
        max(model.ranks),
        worst["train_error"],
        None if absent else worst["holdout_error"],
        noise=worst["noise"],
    )
    record = {"errors": dict(zip(ERRORS, errors.tolist())), "stop": stop, "poor": bool(complaints)}
    return OutputsFit(
        model.noted(record),
        step.evaluations,
        true_error=None,
        stop=stop,
        reason=reason,
        poor=bool(complaints),
        missed=missed,
        seconds=0.0,
        history=(step,),
        outliers=np.empty((0, len(model.axes))),
        rows=int(working.sum()),
        **{key: layout.formed(row, np.hypot) for key, row in zip(ERRORS, errors)},
    )

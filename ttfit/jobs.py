"""From users' arguments to a checked job, the same way for the Python functions and the commands."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.densities.fitting import DEFAULT_BUDGET, DensityFit
from ttfit.errors import InputError
from ttfit.evaluation.accounts import with_counts
from ttfit.evaluation.evaluator import Evaluator
from ttfit.evaluation.returned import Failure, of_points
from ttfit.fibers.als import Als, FibersLike
from ttfit.meter import Meter, SeveralOutputs
from ttfit.model.copula import correlated
from ttfit.model.domain import AxesLike, Domain
from ttfit.model.file import as_model
from ttfit.model.layout import Layout
from ttfit.model.model import Model
from ttfit.model.names import category_text
from ttfit.output_jobs import FunctionJob, TableJob, by_crosses, by_regression
from ttfit.results import Fit, Function, Job, Step, Tolerance, drive
from ttfit.study.budget import BudgetFit
from ttfit.study.directed import DirectedFit
from ttfit.study.measured import DataFit
from ttfit.study.study import Study
from ttfit.tables.kinds import tabulated
from ttfit.tensor.linalg import Array
from ttfit.tensor.seeds import generator
from ttfit.tensor.train import Ranks, real_array
from ttfit.tt_cross.controller import Cross
from ttfit.tt_cross.grid import Grid, Tensor
from ttfit.tt_cross.job import CrossJob
from ttfit.tt_cross.svd import Svd


@dataclass(frozen=True)
class Settings:
    """The config keys that steer a solver. Each solver reads those that apply to it."""

    ranks: Ranks | None = None
    fibers: FibersLike | None = None
    sweeps: int | None = None
    degree: int | None = None
    budget: int | None = None
    rtol: float | None = None
    atol: float | None = None
    seed: int | None = 0
    start: Any = None  # a model, or for als a train too
    pivots: Any = None
    outliers: str = "keep"
    goal: Any = None


def make_job(method: str, function: Function | None, domain: Domain, settings: Settings) -> Job:
    meter = Meter(function or (lambda points: np.full(len(points), np.nan)), settings.budget)
    shared = domain, settings.seed, Tolerance(settings.rtol, settings.atol)

    def cross(component: Function, budget: int | None, tolerance: Tolerance) -> Job:
        own = replace(settings, rtol=tolerance.rtol, atol=tolerance.atol, start=None)
        return _solver("cross", Meter(component, budget), domain, own, True)

    several = {
        "fit": None if settings.goal else partial(by_regression, *shared, settings.outliers),
        "cross": partial(by_crosses, *shared, cross),
    }
    return FunctionJob(
        _solver(method, meter, domain, settings, function is not None), meter, several.get(method)
    )


def _solver(method: str, meter: Meter, domain: Domain, settings: Settings, evaluable: bool) -> Job:
    rng, tolerance = generator(settings.seed), Tolerance(settings.rtol, settings.atol)
    if method == "fit" and settings.goal is not None:
        study = Study(
            domain, goal=settings.goal, seed=settings.seed, outliers=settings.outliers, start=settings.start
        )
        return DirectedFit(meter, study, tolerance)
    if method == "fit":
        return BudgetFit(meter, domain, rng, tolerance, settings.start, settings.outliers)
    tensor = Tensor(
        meter, Grid(domain, settings.degree, adaptive=method == "cross" and settings.degree is None)
    )
    if method == "als":
        return Als(
            tensor,
            rng,
            settings.ranks,
            settings.fibers,
            settings.sweeps,
            tolerance,
            settings.start,
            evaluable,
        )
    if method == "svd":
        return Svd(tensor, rng, settings.ranks, tolerance)
    start = None if settings.start is None else as_model(settings.start)

    def regression(points: Array, values: Array) -> Model:
        *_, last = DataFit(domain, points, values, None, rng, Tolerance()).steps()
        assert last.model is not None
        return last.model

    cross = Cross(tensor, rng, settings.ranks, tolerance, checked_pivots(domain, settings.pivots), start)
    return CrossJob(cross, regression)


def make_density_job(log_density: Function, domain: Domain, settings: Settings) -> DensityFit:
    if domain.uncertain:
        raise InputError("density takes axes with ranges; add a prior's logarithm to the function", "grid")
    meter = Meter(log_density, DEFAULT_BUDGET if settings.budget is None else settings.budget)
    return DensityFit(meter, domain, generator(settings.seed), checked_pivots(domain, settings.pivots))


def checked_pivots(domain: Domain, pivots: Any) -> Array:
    """The coordinates (m, d) of the points that the caller says matter."""
    if pivots is None or (hasattr(pivots, "__len__") and not len(pivots)):
        return np.empty((0, len(domain)))
    try:
        points = domain.confine(domain.encode(pivots), clip=False)
    except InputError as error:
        raise InputError(f"pivots: {error}", "pivots") from None
    limits.whole_number("the number of pivots", len(points), 0, limits.RANK)
    return points


def make_data_job(
    x: Any,
    y: Any,
    axes: AxesLike | None,
    weights: Any,
    settings: Settings,
    left_out: int = 0,
    groups: Any = None,
    correlation: Any = None,
) -> DataFit | TableJob:
    domain, coordinates = tabulated(x, axes)
    if hasattr(x, "iloc") and hasattr(y, "iloc") and len(x) == len(y) and not x.index.equals(y.index):
        raise InputError(
            "x and y have different indexes; align them, or pass arrays to pair rows by position"
        )
    if hasattr(x, "keys") and getattr(y, "name", None) in list(x.keys()) and y.equals(x[y.name]):
        raise InputError(f"the target {y.name!r} is also a column of x; drop it, or pass y={y.name!r}")
    domain, tolerance = correlated(domain, correlation), Tolerance(settings.rtol, settings.atol)
    if groups is not None:
        groups = np.unique([category_text(label) for label in np.ravel(groups)], return_inverse=True)[1]
    weights = None if weights is None else real_array(weights, "weights")

    def job(values: Array) -> DataFit:
        rng, start = generator(settings.seed), settings.start
        return DataFit(
            domain, coordinates, values, weights, rng, tolerance, start, left_out, groups, settings.outliers
        )

    if not isinstance(y, Mapping) and not np.iscomplexobj(y):
        values = real_array(y, "y")
        if values.ndim != 2 or values.shape[1] == 1:
            return job(values[:, 0] if values.ndim == 2 else values)
    if hasattr(y, "columns") and not all(isinstance(name, str) for name in y):
        y = np.asarray(y)
    try:
        rows = of_points(y, len(coordinates), "y").rows
    except (InputError, Failure):
        raise InputError(
            f"y must hold numbers of shape ({len(coordinates)},) or ({len(coordinates)}, outputs),"
            f" or map names to those, with at most {limits.OUTPUTS:,} outputs"
        ) from None
    layout = Layout.of(rows)
    return TableJob(domain, coordinates, layout, layout.matrix(rows), tolerance, job)


def run_job(
    job: Job | TableJob,
    evaluator: Evaluator | None,
    callback: Callable[[Step], object] | None = None,
    true_error: Callable[[Model], float] | None = None,
) -> Fit:
    if isinstance(job, TableJob):
        return _reported(job.run(), callback)
    if evaluator is None:
        fit = drive(job.steps(), callback, true_error)
        return replace(fit, failed_evaluations=job.left_out) if isinstance(job, DataFit) else fit
    with evaluator:
        began = time.perf_counter()
        try:
            return with_counts(drive(job.steps(), callback, true_error), evaluator)
        except SeveralOutputs as several:
            first = several
        assert isinstance(job, FunctionJob)
        return _reported(with_counts(job.continued(first, began), evaluator), callback)


def _reported(fit: Fit, callback: Callable[[Step], object] | None) -> Fit:
    if callback:
        callback(fit.history[-1])
    return fit

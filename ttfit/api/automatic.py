"""The automatic fits, of a function and of a table."""

from collections.abc import Mapping
from typing import Any, Unpack

from ttfit.api.solving import Callback, UserFunction, solve
from ttfit.errors import InputError
from ttfit.evaluation.evaluator import EvaluationOptions
from ttfit.jobs import Settings, make_data_job, run_job
from ttfit.model.copula import correlated
from ttfit.model.domain import AxesLike
from ttfit.model.model import Model
from ttfit.output_jobs import TableJob
from ttfit.results import Fit
from ttfit.study.with_gradients import GradientFit
from ttfit.tables.kinds import split_target
from ttfit.tensor.train import real_array


def fit(
    f: UserFunction,
    axes: AxesLike,
    *,
    budget: int,
    rtol: float | None = None,
    atol: float | None = None,
    start: Model | None = None,
    goal: str | Mapping[str, float] | None = None,
    correlation: Any = None,
    outliers: str = "keep",
    seed: int | None = 0,
    callback: Callback = None,
    **options: Unpack[EvaluationOptions],
) -> Fit:
    """Fit a tensor train to a noisy or exact function, within a budget of evaluations.

    The points, bases, ranks, order of the variables and noise model are all chosen automatically.

    Parameters
    ----------
    f : callable or Command
        Takes points (m, d) and returns values (m,), with NaN where it fails. For several outputs it returns
        (m, q), or a dict from names to (m,) or (m, q).
    axes : list or dict
        For each of the d variables: a pair (low, high), a list of categories, a frozen SciPy distribution or
        an `Axis`. A dict also names the variables.
    budget : int
        The most points at which `f` is evaluated, including checks and retries.
    rtol, atol : float, optional
        Stop early once the held-out root mean square error is below max(atol, rtol × the root mean square of
        `f`). Without them, the fit stops early only at machine precision.
    start : Model, optional
        A model of a similar function, whose structure is reused to save time.
    goal : {"minimize", "maximize"}, {"above": t} or {"below": t}, optional
        Spend the evaluations on the optimum, or on the boundary where `f` crosses t. By default they serve
        the best model overall.
    correlation : array_like, shape (d, d), or list of [name, name, coefficient], optional
        The correlations of a Gaussian copula between axes that have distributions.
    outliers : {"keep", "drop"}, optional
        Whether values far from the rest count towards the model's mean and its errors.
    seed : int or None, optional
        The seed of all random choices. None gives other choices each time.
    callback : callable, optional
        Called with a `Step` after each stage.
    **options
        How `f` is evaluated. All solvers take these:

        vectorized : bool
            If False, `f` gets one point at a time: as keywords if the axes have names, else as a vector.
        store : path
            A SQLite file that keeps every result, and serves it to later runs.
        recheck : bool
            If False, stored values are served without first evaluating a few of their points again.
        version : str
            Change it to set stored values aside, after a change to `f` that the check might miss.
        workers : int
            The number of local processes that evaluate `f`.
        executor : concurrent.futures.Executor
            Evaluates `f` in place of local processes, for example on a Dask cluster.
        timeout : float
            The seconds that one call may take.
        retries : int
            The number of further attempts at a point that failed.

    Returns
    -------
    Fit
        The ``model``, its ``holdout_error``, the ``noise``, and in ``stop`` why the run ended. With several
        outputs, the model is an `Outputs`, and the errors have the form of the outputs.

    Warns
    -----
    PoorFitWarning
        If the held-out error is over half the standard deviation of the values.
    """
    return solve(
        "fit",
        f,
        correlated(axes, correlation),
        Settings(budget=budget, rtol=rtol, atol=atol, seed=seed, start=start, outliers=outliers, goal=goal),
        callback,
        options,
    )


def fit_data(
    x: Any,
    y: Any,
    *,
    axes: AxesLike | None = None,
    correlation: Any = None,
    weights: Any = None,
    groups: Any = None,
    gradients: Any = None,
    outliers: str = "keep",
    rtol: float | None = None,
    atol: float | None = None,
    start: Model | None = None,
    seed: int | None = 0,
    callback: Callback = None,
) -> Fit:
    """Fit a tensor train to values that you already have.

    Parameters
    ----------
    x : array_like, shape (m, d), data frame, or dict of columns
        The inputs. Columns of text become categories.
    y : array_like, shape (m,) or (m, q), dict of such arrays, str, or list of str
        The values, or the names of the columns of `x` that hold them. Rows without a value are left out, and
        counted in ``failed_evaluations``.
    axes : list or dict, optional
        As for `fit`, in place of the axes inferred from `x`. A dict may name only some of the columns.
    correlation : array_like, shape (d, d), or list of [name, name, coefficient], optional
        As for `fit`.
    weights : array_like, shape (m,), optional
        The inverse variance of each row's noise, up to a common factor.
    groups : array_like, shape (m,), or str, optional
        A label for each row, or the name of a column of labels. Rows with the same label, such as those of
        one run, are held out together. By default, runs and repeats are detected.
    gradients : array_like, shape (m, d), optional
        The derivatives of `y` at `x`. All axes must be continuous.
    outliers : {"keep", "drop"}, optional
        Whether values far from the rest count towards the model's mean and its errors.
    rtol, atol : float, optional
        Set ``missed`` unless the held-out error is below max(atol, rtol × the root mean square of `y`).
    start : Model, optional
        A model of similar data, whose structure is reused to save time.
    seed : int or None, optional
        The seed of all random choices.
    callback : callable, optional
        Called with a `Step` after each stage.

    Returns
    -------
    Fit
        The ``model``, its cross-validated ``holdout_error``, and the ``noise``.

    Warns
    -----
    PoorFitWarning
        If the held-out error is over half the standard deviation of the values.
    """
    if isinstance(y, str):
        x, y = split_target(x, y)
    elif (
        isinstance(y, list | tuple) and y and hasattr(x, "keys") and all(isinstance(name, str) for name in y)
    ):
        names, y = y, {}
        for name in names:
            x, y[name] = split_target(x, name)
    if isinstance(groups, str):
        x, groups = split_target(x, groups)
    settings = Settings(rtol=rtol, atol=atol, seed=seed, start=start, outliers=outliers)
    job = make_data_job(x, y, axes, weights, settings, groups=groups, correlation=correlation)
    if gradients is not None:
        if isinstance(job, TableJob):
            raise InputError("gradients go with one real output")
        return run_job(GradientFit(job, real_array(gradients, "gradients")), None, callback)
    return run_job(job, None, callback)

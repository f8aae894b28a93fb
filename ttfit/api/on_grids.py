"""The solvers that evaluate a function along the lines of a grid."""

from typing import Any, Unpack

from ttfit.api.solving import Callback, UserFunction, solve
from ttfit.densities.density import Density
from ttfit.evaluation.evaluator import EvaluationOptions, Evaluator
from ttfit.fibers.als import FibersLike
from ttfit.jobs import Settings, make_density_job
from ttfit.model.domain import AxesLike, Domain
from ttfit.model.model import Model
from ttfit.results import Fit
from ttfit.tensor.train import Ranks, TensorTrain


def svd(
    f: UserFunction,
    axes: AxesLike,
    *,
    ranks: Ranks | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    degree: int | None = None,
    budget: int | None = None,
    seed: int | None = 0,
    callback: Callback = None,
    **options: Unpack[EvaluationOptions],
) -> Fit:
    """Evaluate a function on a whole small grid, and compress it by TT-SVD.

    For an array that you already hold, use `tt_svd`.

    Parameters
    ----------
    f : callable or Command
        Takes points (m, d) and returns values (m,). It must not fail at any node.
    axes : list or dict
        For each of the d variables, a pair (low, high) or an `Axis`. A continuous axis gets 33 Chebyshev
        nodes, or ``degree + 1``.
    ranks : int or sequence of int, optional
        Upper bounds on the ranks.
    rtol, atol : float, optional
        The root mean square error to reach is max(atol, rtol × the function's root mean square). If neither
        these nor `ranks` are given, rtol is 1e-10.
    degree : int, optional
        The degree of the polynomials on the numeric axes.
    budget : int, optional
        Refuse the job if it needs more evaluations than this.
    seed : int or None, optional
        The seed of the points that check the model between the nodes.
    callback : callable, optional
        Called with the one `Step`.
    **options
        How `f` is evaluated; see `fit`.

    Returns
    -------
    Fit
        ``train_error`` is the error on the grid, and ``holdout_error`` that between the nodes.

    References
    ----------
    .. [1] I. Oseledets, "Tensor-train decomposition", SIAM Journal on Scientific Computing 33 (2011).
    """
    return solve(
        "svd",
        f,
        axes,
        Settings(ranks, degree=degree, budget=budget, rtol=rtol, atol=atol, seed=seed),
        callback,
        options,
    )


def cross(
    f: UserFunction,
    axes: AxesLike,
    *,
    ranks: Ranks | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    degree: int | None = None,
    budget: int | None = None,
    pivots: Any = None,
    start: Model | None = None,
    seed: int | None = 0,
    callback: Callback = None,
    **options: Unpack[EvaluationOptions],
) -> Fit:
    """Interpolate a function by TT-cross, to a tolerance. Use it for many digits and for integrals.

    It finds the ranks, and on each continuous axis the degree and the knots. It stops when fresh points
    confirm the tolerance, at the level of the noise, or at the end of the budget.

    Parameters
    ----------
    f : callable or Command
        Takes points (m, d) and returns values (m,). For several outputs, (m, q) or a dict of arrays.
    axes : list or dict
        For each of the d variables, a pair (low, high), an `Axis` or a frozen SciPy distribution.
    ranks : int or sequence of int, optional
        Upper bounds on the ranks.
    rtol, atol : float, optional
        The root mean square error to reach is max(atol, rtol × the function's root mean square). If neither
        is given, rtol is 1e-10.
    degree : int, optional
        Use one polynomial of this degree on every numeric axis, instead of choosing degrees and knots.
    budget : int, optional
        The most evaluations. Without one, ranks stop growing at about 5,000,000 evaluations.
    pivots : array_like, shape (n, d), optional
        Points that the model must match, such as narrow peaks that random points would miss.
    start : Model, optional
        A model to continue from. If it already meets the tolerance, it is only checked.
    seed : int or None, optional
        The seed of all random choices.
    callback : callable, optional
        Called with a `Step` after each pass.
    **options
        How `f` is evaluated; see `fit`.

    Returns
    -------
    Fit
        The ``model``, its ``holdout_error`` on fresh points, and the function's ``integral``.

    References
    ----------
    .. [1] I. Oseledets and E. Tyrtyshnikov, "TT-cross approximation for multidimensional arrays", Linear
       Algebra and its Applications 432 (2010).
    .. [2] C. Strössner, B. Sun and D. Kressner, "Approximation in the extended functional tensor train
       format", arXiv:2211.11338.
    """
    settings = Settings(ranks, None, None, degree, budget, rtol, atol, seed, start, pivots)
    return solve("cross", f, axes, settings, callback, options)


def density(
    log_p: UserFunction,
    axes: AxesLike,
    *,
    budget: int | None = None,
    pivots: Any = None,
    seed: int | None = 0,
    **options: Unpack[EvaluationOptions],
) -> Density:
    """Fit a probability density to an unnormalised log density, such as a posterior.

    Parameters
    ----------
    log_p : callable or Command
        Takes points (m, d) and returns log densities (m,), up to a constant. NaN and −inf mean a density of
        zero.
    axes : list or dict
        For each of the d variables, a pair (low, high) or an `Axis`. Ranges may be far wider than the mass.
    budget : int, optional
        The most evaluations of `log_p`. The default is 100,000, and the least is 250 (d + 1).
    pivots : array_like, shape (n, d), optional
        Points known to hold mass, such as narrow modes.
    seed : int or None, optional
        The seed of all random choices.
    **options
        How `log_p` is evaluated; see `fit`.

    Returns
    -------
    Density
        It has independent draws, marginals, conditionals and the normalising constant.

    Warns
    -----
    PoorFitWarning
        If the effective sample size of its draws is below half their number.

    References
    ----------
    .. [1] T. Cui and S. Dolgov, "Deep composition of tensor trains using squared inverse Rosenblatt
       transports", Foundations of Computational Mathematics 22 (2022).
    """
    domain = Domain(axes)
    evaluator = Evaluator(log_p, domain, **options)
    job = make_density_job(evaluator, domain, Settings(budget=budget, seed=seed, pivots=pivots))
    with evaluator:
        return job.run()


def als(
    f: UserFunction | None,
    axes: AxesLike,
    *,
    ranks: Ranks | None = None,
    fibers: FibersLike | None = None,
    sweeps: int | None = None,
    degree: int | None = None,
    start: TensorTrain | Model | None = None,
    budget: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int | None = 0,
    callback: Callback = None,
    **options: Unpack[EvaluationOptions],
) -> Fit:
    """Fit a tensor train to noisy fibers by least squares, starting from a cross or from `start`.

    A fiber holds the values at all nodes of one axis, with the other variables fixed.

    Parameters
    ----------
    f : callable, Command or None
        Takes points (m, d) and returns values (m,). It may be None if `start` and your own `Fibers` are
        given.
    axes : list or dict
        For each of the d variables, a pair (low, high) or an `Axis`.
    ranks : int or sequence of int, optional
        Upper bounds on the ranks. By default the cross finds them.
    fibers : int, list of int, dict or Fibers, optional
        The number of random fibers along each axis; a list of rising totals, for one stage each; a rule such
        as {"add": 50, "until": 0.3, "most": 2000}; or your own fibers. The default gives 20 values per
        parameter.
    sweeps : int, optional
        Run exactly this many sweeps of alternating least squares in each stage, as the paper does. By default
        each stage is solved to convergence by Gauss-Newton steps.
    degree : int, optional
        Use polynomials of this degree, instead of one value per node.
    start : Model or TensorTrain, optional
        The first guess, in place of a cross.
    budget : int, optional
        The most evaluations.
    rtol, atol : float, optional
        Stop once the held-out error is below max(atol, rtol × the root mean square of `f`).
    seed : int or None, optional
        The seed of all random choices.
    callback : callable, optional
        Called with a `Step` after the cross and after each sweep or step.
    **options
        How `f` is evaluated; see `fit`.

    Returns
    -------
    Fit
        The ``model``, its errors, and the ``history`` of all steps.

    References
    ----------
    .. [1] P. Tichavský and O. Straka, "Tensor Train Approximation of Multivariate Functions".
    """
    settings = Settings(ranks, fibers, sweeps, degree, budget, rtol, atol, seed, start)
    return solve("als", f, axes, settings, callback, options)

"""Measuring a model's error against a function."""

from typing import Unpack

from ttfit import limits
from ttfit.analysis.error import CrossEstimate, error_by_cross, error_by_sampling
from ttfit.api.solving import UserFunction
from ttfit.estimate import Estimate
from ttfit.evaluation.evaluator import EvaluationOptions, Evaluator
from ttfit.model.model import Model
from ttfit.tensor.seeds import generator


def sampled_error(
    model: Model,
    f: UserFunction,
    *,
    points: int = 10_000,
    seed: int | None = 0,
    **options: Unpack[EvaluationOptions],
) -> Estimate:
    """The root mean square error of a model at random points, ε_P in Tichavský and Straka's paper.

    Parameters
    ----------
    model : Model
    f : callable or Command
        Takes points (m, d) and returns values (m,). Its noise, if any, counts towards the error.
    points : int, optional
        The number of evaluations of `f`.
    seed : int or None, optional
        The seed of the points.
    **options
        How `f` is evaluated; see `fit`.

    Returns
    -------
    Estimate
        The named tuple (value, standard_error).
    """
    with Evaluator(f, model.axes, **options) as evaluator:
        count = limits.whole_number("points", points, 2, 10**7)
        return error_by_sampling(model, evaluator, count, generator(seed, 1))


def cross_error(
    model: Model,
    f: UserFunction,
    *,
    budget: int = 500_000,
    seed: int | None = 0,
    **options: Unpack[EvaluationOptions],
) -> CrossEstimate:
    """A model's root mean square error from a cross of its residual, ε_TTD in Tichavský and Straka's paper.

    Parameters
    ----------
    model : Model
    f : callable or Command
        Takes points (m, d) and returns values (m,).
    budget : int, optional
        The most evaluations of `f`.
    seed : int or None, optional
        The seed of the cross.
    **options
        How `f` is evaluated; see `fit`.

    Returns
    -------
    CrossEstimate
        A named tuple of the error, and of the share of the residual that the cross misses. Noise has no low
        rank, so trust the error only if that share is small.
    """
    with Evaluator(f, model.axes, **options) as evaluator:
        return error_by_cross(model, evaluator, budget, generator(seed, 2))

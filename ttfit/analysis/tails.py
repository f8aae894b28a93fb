"""Quantiles and probabilities of a model's value, under the distribution of its inputs.

Common events are counted on an even sample. For rare ones, subset simulation finds where they happen, and
importance sampling from unit Gaussians at those places measures them.
"""

import math
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ttfit.errors import InputError
from ttfit.model.file import as_model_or_outputs
from ttfit.model.model import Model
from ttfit.model.normal_space import CHAIN, Tail, even_normals, subset_simulation
from ttfit.model.outputs import Outputs
from ttfit.model.series import Series
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks, serial_blas
from ttfit.tensor.train import real_array

# Points a level of the search, and points that measure: the latter give about 1% at a probability of 1e-6.
SEARCHING, MEASURING = 2**13, 2**16
# The Gaussians of the importance sample. Each separate region of the event needs at least one.
CENTRES = 16
# An event at least this likely is counted on the even sample.
COMMON = 0.01
# The interval moves the model, and the estimate, by so many standard errors.
DEVIATIONS = 2.0
# Models end where a tail has a thousandth of this probability left.
LEAST_LEVEL = 1e-6
# The quantiles that reports show.
LEVELS = (0.05, 0.5, 0.95)

Score = Callable[[Array], Array]


class Probability(NamedTuple):
    """`low` and `high` allow for the model's error bars and for the error of sampling."""

    value: Any
    low: Any
    high: Any


@serial_blas()
def probability(model: Any, *, above: float | None = None, below: float | None = None) -> Probability:
    """The probability that the noise-free function is `above` a number, or `below` one.

    The interval runs between the probabilities for the model moved by two error bars either way. With
    several outputs, each of the three has their form.
    """
    if isinstance(model := _real(model), Outputs):
        found = model.each(lambda one: probability(one, above=above, below=below))
        return Probability(*map(model.layout.formed, found.T))
    sign, threshold = (1.0, above) if below is None else (-1.0, below)
    if (above is None) == (below is None) or not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise InputError("probability needs one finite number, either above= or below=")
    limit = sign * float(threshold)

    def estimate(shift: float) -> tuple[float, float]:
        def score(points: Array) -> Array:
            return sign * model.evaluate(points) + (shift * model.error_bars(points) if shift else 0.0)

        scores, weights = _weighted_scores(model, score, threshold=limit)
        terms = weights * (scores > limit)
        # An event that no point met may still be as likely as a few of the rarest points.
        return float(terms.sum()), float(terms.std() * math.sqrt(len(terms)) + 1.5 * weights.min())

    value, low, high = central = [estimate(0.0)] * 3
    if model.log_std is not None:
        low, high = estimate(-DEVIATIONS), estimate(DEVIATIONS)
    ends = [mean + side * DEVIATIONS * error for mean, error in (central[0], low, high) for side in (-1, 1)]
    return Probability(min(value[0], 1.0), max(min(ends), 0.0), min(max(ends), 1.0))


@serial_blas()
def quantile(model: Any, levels: Any) -> Any:
    """The values that the model stays below with the probabilities `levels`, in the shape of `levels`.

    With several outputs the result has their form, with the outputs of an array first.
    """
    model, levels = _real(model), checked_levels(levels)
    if isinstance(model, Outputs):
        if (np.minimum(levels, 1 - levels) < COMMON).any():
            return model.layout.formed(model.each(lambda one: quantile(one, levels)))
        return model.layout.formed(common_quantiles(model, levels))
    result = np.array(np.quantile(model.evaluate(typical_points(model)), levels))
    for place, level in np.ndenumerate(levels):
        if (chance := min(level, 1 - level)) < COMMON:
            result[place] = _tail_quantile(model, math.copysign(1.0, level - 0.5), chance)
    return result[()]


def common_quantiles(model: Outputs, levels: Array) -> Array:
    """As (real outputs, *levels.shape), from one sample for each part."""
    found = []
    for part in model.parts:
        if isinstance(part, Series):
            sample = part.features(typical_points(part.typical))
            blocks = (part.loadings[rows] @ sample for rows in chunks(len(part.factors), 64))
            found += [np.moveaxis(np.quantile(block, levels, axis=1), -1, 0) for block in blocks]
        else:
            found.append(
                np.full(
                    (1, *levels.shape),
                    np.quantile(part.evaluate(typical_points(part)), levels) if part else np.nan,
                )
            )
    return np.concatenate(found)


def _real(given: Any) -> Model | Outputs:
    if isinstance(model := as_model_or_outputs(given), Outputs) and any(
        output.complex for output in model.layout
    ):
        raise InputError(
            "complex values have no order; choose a real output or a part, as in model['z.real']"
        )
    return model


def checked_levels(levels: Any) -> Array:
    levels = real_array(levels, "levels")
    if not (np.minimum(levels, 1 - levels) >= 0.999 * LEAST_LEVEL).all():
        raise InputError(f"the levels of quantiles must lie between {LEAST_LEVEL:g} and 1 - {LEAST_LEVEL:g}")
    return levels


def typical_points(model: Model) -> Array:
    """Coordinates of equal weight that stand for the inputs."""
    if model.population is not None:
        return model.population
    return model.axes.at_normals(even_normals(MEASURING, len(model.axes)))


def _tail_quantile(model: Model, sign: float, chance: float) -> float:
    scores, weights = _weighted_scores(model, lambda points: sign * model.evaluate(points), chance=chance)
    order = np.argsort(-scores)
    return sign * float(np.interp(chance, np.cumsum(weights[order]), scores[order]))


def _weighted_scores(
    model: Model, score: Score, threshold: float = math.inf, chance: float = 1e-10
) -> tuple[Array, Array]:
    """Scores with their probabilities, placed to resolve the tail beyond `threshold`, or of this `chance`."""
    axes, rng, support = model.axes, np.random.default_rng(0), model.support
    scores = score(typical_points(model))
    if np.mean(scores > threshold) >= COMMON or (support and support.rows and support.population is not None):
        return scores, np.full(len(scores), 1 / len(scores))

    def in_normals(normals: Array) -> Array:
        return score(axes.at_normals(normals))

    normals = even_normals(MEASURING, len(axes))
    tail = subset_simulation(in_normals, normals[:SEARCHING], rng, threshold, chance)
    level = min(threshold, np.quantile(tail.scores, max(1 - chance / tail.probability, 1 - 1 / CHAIN)))
    shifted, weights = _importance_sample(tail, level, normals, rng)
    points = axes.at_normals(shifted)
    if support and support.failure_odds is not None:
        # As for the moments, only the inputs at which the function works count.
        works = support.failure_odds.evaluate(axes.at_normals(normals)) <= 0
        weights = weights * (support.failure_odds.evaluate(points) <= 0) / max(works.mean(), 1 / MEASURING)
    return score(points), weights


def _importance_sample(
    tail: Tail, level: float, normals: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The normal points moved to the clusters of the tail, and their weights. Some stay, to bound those."""
    from scipy.cluster.vq import kmeans2
    from scipy.special import logsumexp

    found = tail.points[tail.scores >= level]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # it keeps its first centre
        centres, labels = kmeans2(found, found[rng.integers(len(found), size=CENTRES)], minit="matrix")
    centres = np.vstack([centres, np.zeros(normals.shape[1])])
    shares = np.r_[np.bincount(labels, minlength=CENTRES) / len(found), 0] + 1 / CENTRES
    counts = (shares / shares.sum() * len(normals)).astype(int)
    points = normals[: counts.sum()] + np.repeat(centres, counts, axis=0)
    return points, np.exp(-logsumexp(points @ centres.T - (centres**2).sum(axis=1) / 2, axis=1, b=counts))

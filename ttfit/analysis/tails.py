"""Quantiles and probabilities of a model's value, under the distribution of its inputs.

Common events are counted on a quasi-random sample. For a rare event, subset simulation finds where it
happens, and importance sampling from standard normal distributions centred at those places measures it.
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
from ttfit.model.normal_space import CHAIN, even_normal_batches, even_normals, subset_simulation
from ttfit.model.outputs import Outputs
from ttfit.model.series import Series
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks, serial_blas
from ttfit.tensor.train import real_array

# The points of each level of subset simulation.
SEARCH_POINTS = 2**13
# The points of the plain and the importance sample. They give about 1% accuracy at a probability of 1e-6.
SAMPLE_POINTS = 2**16
# The quantiles of a long vector rest on fewer points, down to FEWEST_POINTS, to keep within MOST_VALUES.
MOST_VALUES, FEWEST_POINTS = 2**28, 2**12
# The centres of the importance sample. Each separate region of the event needs at least one.
CENTRES = 16
# An event with at least this probability is counted on the plain sample.
COMMON = 0.01
# The interval shifts the model, and then the estimate, by this many standard errors.
DEVIATIONS = 2.0
# The lowest level of a quantile. Models end where a tail has a thousandth of this probability left.
LEAST_LEVEL = 1e-6
# The quantiles that reports show.
LEVELS = (0.05, 0.5, 0.95)

Score = Callable[[Array], Array]


class Probability(NamedTuple):
    """An estimate `value`, and an interval from `low` to `high` for the errors of model and sampling."""

    value: Any
    low: Any
    high: Any


@serial_blas()
def probability(model: Any, *, above: float | None = None, below: float | None = None) -> Probability:
    """The probability that the noise-free function is above, or below, a threshold.

    The inputs are distributed as `Model.mean` describes. Only the model is evaluated, and the result is
    the same on every call.

    Parameters
    ----------
    model : Model, Outputs, Fit or path
        The model, with real outputs.
    above, below : float
        The threshold. Give exactly one of them.

    Returns
    -------
    Probability
        The named tuple (value, low, high). The interval spans the probabilities for the model shifted down
        and up by two standard errors, and also allows for the error of sampling. With several outputs, each
        of the three has the form of `model.mean()`.

    References
    ----------
    S.-K. Au and J. L. Beck, "Estimation of small failure probabilities in high dimensions by subset
    simulation", Probabilistic Engineering Mechanics 16 (2001).
    """
    model = _real(model)
    sign, threshold = (1.0, above) if below is None else (-1.0, below)
    if (above is None) == (below is None) or not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise InputError("probability needs one finite number, either above= or below=")
    limit = sign * float(threshold)

    def of_model(one: Model) -> Probability:
        return _probability(one, sign, limit, _on_sample(one, one.evaluate), _errors_on_sample(one))

    def of_series(series: Series) -> Array:
        features, errors = _on_sample(series.typical, series.features), _errors_on_sample(series.typical)
        found = np.full((len(series.factors), 3), np.nan)
        for j, factor in enumerate(series.factors):
            if entry := series.output(j):
                found[j] = _probability(entry, sign, limit, series.loadings[j] @ features, factor * errors)
        return found

    if isinstance(model, Model):
        return of_model(model)
    return Probability(*map(model.layout.formed, model.each(of_model, of_series).T))


def _probability(model: Model, sign: float, limit: float, values: Array, errors: Array) -> Probability:
    """The probability that sign × model > limit, given the values and standard errors on the plain sample."""

    def estimate(shift: float) -> tuple[float, float]:
        def score(points: Array) -> Array:
            return sign * model.evaluate(points) + (shift * model.error_bars(points) if shift else 0.0)

        scores = sign * values + shift * errors
        weights = np.full(len(scores), 1 / len(scores))
        if np.mean(scores > limit) < COMMON and not _on_measured_rows(model):
            scores, weights = _tail_sample(model, score, threshold=limit)
        terms = weights * (scores > limit)
        # An event that no point met may still be as likely as a few of the rarest points.
        return float(terms.sum()), float(terms.std() * math.sqrt(len(terms)) + 1.5 * weights.min())

    low = central = high = estimate(DEVIATIONS if errors.any() else 0.0)
    if errors.any() and high[0] > 0:  # if even the raised model misses the event, so do the others
        low, central = estimate(-DEVIATIONS), estimate(0.0)
    ends = [mean + side * DEVIATIONS * error for mean, error in (low, central, high) for side in (-1, 1)]
    return Probability(min(central[0], 1.0), max(min(ends), 0.0), min(max(ends), 1.0))


@serial_blas()
def quantile(model: Any, levels: Any) -> Any:
    """Quantiles of the model's value, for inputs distributed as `Model.mean` describes.

    They are estimated on a fixed sample, with importance sampling for levels beyond 0.01 and 0.99.

    Parameters
    ----------
    model : Model, Outputs, Fit or path
        The model, with real outputs.
    levels : float or array_like
        The probabilities, between 1e-6 and 1 − 1e-6.

    Returns
    -------
    float or ndarray
        The quantiles, in the shape of `levels`. With several outputs there is such a result for each, in the
        form of `model.mean()`; a vector's entries run along the first axis.
    """
    model, levels = _real(model), checked_levels(levels)
    if isinstance(model, Outputs):
        if (np.minimum(levels, 1 - levels) < COMMON).any():
            return model.layout.formed(model.each(lambda one: quantile(one, levels)))
        return model.layout.formed(common_quantiles(model, levels))
    result = np.array(np.quantile(_on_sample(model, model.evaluate), levels))
    for place, level in np.ndenumerate(levels):
        if (chance := min(level, 1 - level)) < COMMON and not _on_measured_rows(model):
            result[place] = _tail_quantile(model, math.copysign(1.0, level - 0.5), chance)
    return result[()]


def common_quantiles(model: Outputs, levels: Array) -> Array:
    """Quantiles (real outputs, *levels.shape) from the plain sample alone."""

    def of_series(series: Series) -> Array:
        features, entries = _on_sample(series.typical, series.features), len(series.factors)
        if not _on_measured_rows(series.typical):
            features = features[:, : max(2 ** (MOST_VALUES // entries).bit_length() // 2, FEWEST_POINTS)]
        blocks = (np.sort(series.loadings[rows] @ features) for rows in chunks(entries, 64))
        return np.concatenate([_sorted_quantiles(block, levels) for block in blocks])

    return model.each(lambda one: np.quantile(_on_sample(one, one.evaluate), levels), of_series)


def _sorted_quantiles(rows: Array, levels: Array) -> Array:
    """`np.quantile` of each sorted row. Sorting is several times faster than NumPy's repeated selection."""
    position = levels * (rows.shape[1] - 1)
    below, above = rows[:, np.floor(position).astype(int)], rows[:, np.ceil(position).astype(int)]
    return below + position % 1 * (above - below)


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
    """The plain sample: encoded points of equal weight that follow the distribution of the inputs."""
    return _on_sample(model, np.transpose).T


def _on_sample(model: Model, function: Callable[[Array], Array]) -> Array:
    """`function` on the plain sample, which runs along the last axis of its result."""
    if model.population is not None:
        return function(model.population)
    batches = even_normal_batches(SAMPLE_POINTS, len(model.axes))
    return np.concatenate([function(model.axes.at_normals(normals)) for normals in batches], axis=-1)


def _errors_on_sample(model: Model) -> Array:
    return np.zeros(1) if model.log_std is None else _on_sample(model, model.error_bars)


def _on_measured_rows(model: Model) -> bool:
    """Whether the plain sample is a table's rows, beyond which there is no tail to search."""
    return bool(model.support and model.support.rows and model.support.population is not None)


def _tail_quantile(model: Model, sign: float, chance: float) -> float:
    scores, weights = _tail_sample(model, lambda points: sign * model.evaluate(points), chance=chance)
    order = np.argsort(-scores)
    return sign * float(np.interp(chance, np.cumsum(weights[order]), scores[order]))


def _tail_sample(
    model: Model, score: Score, threshold: float = math.inf, chance: float = 1e-10
) -> tuple[Array, Array]:
    """Scores and weights of an importance sample of the tail beyond `threshold`, or of this `chance`."""
    from scipy.special import logsumexp

    axes, rng = model.axes, np.random.default_rng(0)
    start = even_normals(SEARCH_POINTS, len(axes))
    tail = subset_simulation(lambda normals: score(axes.at_normals(normals)), start, rng, threshold, chance)
    level = min(threshold, np.quantile(tail.scores, max(1 - chance / tail.probability, 1 - 1 / CHAIN)))
    centres, counts = _mixture(tail.points[tail.scores >= level], rng)
    labels, done = np.repeat(np.arange(len(centres)), counts), 0
    failure_odds = model.support.failure_odds if model.support else None
    scores, weights, working = [], [], 0
    for normals in even_normal_batches(SAMPLE_POINTS, len(axes)):
        shifted = normals + centres[labels[done : (done := done + len(normals))]]
        points = axes.at_normals(shifted)
        scores.append(score(points))
        weights.append(
            np.exp(-logsumexp(shifted @ centres.T - (centres**2).sum(axis=1) / 2, axis=1, b=counts))
        )
        if failure_odds is not None:  # as for the moments, only the inputs at which the function works count
            working += int(np.sum(failure_odds.evaluate(axes.at_normals(normals)) <= 0))
            weights[-1] *= failure_odds.evaluate(points) <= 0
    working_share = 1.0 if failure_odds is None else max(working, 1) / SAMPLE_POINTS
    return np.concatenate(scores), np.concatenate(weights) / working_share


def _mixture(tail_points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The centres of the importance sample, and the number of points around each.

    The centres are those of clusters of the tail, and the origin, whose points keep the weights bounded.
    """
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # it keeps its first centre
        first = tail_points[rng.integers(len(tail_points), size=CENTRES)]
        centres, labels = kmeans2(tail_points, first, minit="matrix")
    shares = np.r_[np.bincount(labels, minlength=CENTRES) / len(tail_points), 0] + 1 / CENTRES
    counts = (shares / shares.sum() * SAMPLE_POINTS).astype(int)
    counts[-1] += SAMPLE_POINTS - counts.sum()
    return np.vstack([centres, np.zeros(centres.shape[1])]), counts

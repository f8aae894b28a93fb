"""The distribution of an uncertain input, and the unit coordinate in which it is modelled.

The unit coordinate is the normal score Φ⁻¹(F(x)) divided by `LARGEST_SCORE`. Orthogonal polynomials in it are
the Hermite polynomials, and long tails are compressed. But if the interquartile range fills a larger share of
the axis in the value itself, as for a uniform or a truncated distribution, it is linear in the value instead.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ttfit.errors import InputError, suggestion
from ttfit.tensor.linalg import Array

# Models end at this normal score. Each tail beyond it has a probability of 1e-9.
LARGEST_SCORE = 6.0
# The share of the axis that the interquartile range fills in normal scores, rounded down.
NORMAL_MIDDLE = 0.112
# Quantiles interpolated between this many scores are accurate to about a millionth of the spread.
TABULATED_SCORES = 401
ALIASES = {
    "normal": "norm",
    "lognormal": "lognorm",
    "gumbel": "gumbel_r",
    "weibull": "weibull_min",
    "exponential": "expon",
    "triangular": "triang",
}


@dataclass(frozen=True)
class Distribution:
    """A continuous family of `scipy.stats` with its parameters, truncated to `interval`."""

    family: str
    parameters: tuple[tuple[str, float], ...]
    interval: tuple[float, float] = (-math.inf, math.inf)

    @classmethod
    def of(cls, given: Any, interval: Any = None) -> "Distribution":
        """From a frozen SciPy distribution or {family: {parameter: value}}. An end of None is open."""
        if isinstance(given, Distribution):
            family, parameters = given.family, dict(given.parameters)
        elif isinstance(given, Mapping) and len(given) == 1:
            family, parameters = _from_mapping(*next(iter(given.items())))
        elif hasattr(given, "dist"):
            family = given.dist.name
            if type(given.dist) is not type(_family(family)):
                raise InputError("a distribution must be one of the families of scipy.stats")
            parameters = _numbers(family, dict(zip(_names(family), given.args)) | given.kwds)
        else:
            raise InputError(
                "a distribution is a frozen one of SciPy, such as scipy.stats.norm(2, 0.1), or a mapping"
                f" such as {{normal: {{mean: 2, std: 0.1}}}}, not {given!r:.60}"
            )
        result = cls(family, tuple(sorted(parameters.items())), _truncation(interval))
        with np.errstate(all="ignore"):
            if np.isnan(result._frozen.support()).any():
                raise InputError(f"{result} has parameters that its family does not allow")
            if not (result._mass > 1e-300 and 0 < result.bounds[1] - result.bounds[0] < math.inf):
                raise InputError(f"{result} has no probability in its range, or all of it at one value")
        return result

    def __str__(self) -> str:
        return f"{self.family}({', '.join(f'{name}={value:.4g}' for name, value in self.parameters)})"

    def as_dict(self) -> dict[str, Any]:
        return {self.family: dict(self.parameters)}

    @cached_property
    def _frozen(self) -> Any:
        return _family(self.family)(**dict(self.parameters))

    @cached_property
    def _cut(self) -> tuple[Array, Array]:
        """The untruncated probabilities below and above each end of the interval."""
        return self._frozen.cdf(self.interval), self._frozen.sf(self.interval)

    @cached_property
    def _mass(self) -> float:
        below, above = self._cut
        return float(below[1] - below[0] if below[0] < 0.5 else above[0] - above[1])

    def at_scores(self, scores: Array) -> Array:
        """The values with these normal scores."""
        return self._quantile_function(np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE))

    @cached_property
    def _quantile_function(self) -> Callable[[Array], Array]:
        """SciPy finds a root for each quantile of a family that defines no `_ppf`, so those are tabulated."""
        from scipy.interpolate import PchipInterpolator
        from scipy.stats import rv_continuous

        if type(self._frozen.dist)._ppf is not rv_continuous._ppf:
            return self._exact_quantiles
        scores = np.linspace(-LARGEST_SCORE, LARGEST_SCORE, TABULATED_SCORES)
        values = self._exact_quantiles(scores)
        return PchipInterpolator(scores, values) if np.isfinite(values).all() else self._exact_quantiles

    def _exact_quantiles(self, scores: Array) -> Array:
        """Each quantile is computed from the nearer tail, which avoids cancellation."""
        from scipy.special import ndtr

        below = np.asarray(self._cut[0][0] + self._mass * ndtr(scores))
        values, lower = np.empty(below.shape), below < 0.5
        values[lower] = self._frozen.ppf(below[lower])
        values[~lower] = self._frozen.isf(self._cut[1][1] + self._mass * ndtr(-np.asarray(scores)[~lower]))
        return np.clip(values, *self.interval)

    def scores(self, values: Array) -> Array:
        """The inverse of `at_scores`."""
        from scipy.special import ndtri

        below, above = self._frozen.cdf(values), self._frozen.sf(values)
        (first_below, last_below), (first_above, last_above) = self._cut
        less = np.where(below < 0.5, below - first_below, first_above - above) / self._mass
        more = np.where(below < 0.5, last_below - below, above - last_above) / self._mass
        tail = ndtri(np.maximum(np.minimum(less, more), 0))
        return np.clip(np.where(less < more, tail, -tail), -LARGEST_SCORE, LARGEST_SCORE)

    def score_slope(self, values: Array) -> Array:
        """The derivative of `scores`."""
        return (
            self._frozen.pdf(values)
            / self._mass
            * math.sqrt(2 * math.pi)
            * np.exp(self.scores(values) ** 2 / 2)
        )

    @cached_property
    def _extent(self) -> Array:
        """The ends of the support. An infinite end is replaced by the value at the largest score."""
        support = np.clip(self._frozen.support(), *self.interval)
        return np.where(
            np.isfinite(support), support, self.at_scores(np.array([-LARGEST_SCORE, LARGEST_SCORE]))
        )

    @cached_property
    def linear(self) -> bool:
        """Whether the unit coordinate is linear in the value."""
        quartiles = self.at_scores(np.array([-0.6745, 0.6745]))
        return bool(np.ptp(quartiles) >= NORMAL_MIDDLE * np.ptp(self._extent))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        low, high = self._extent if self.linear else self.at_scores(np.array([-LARGEST_SCORE, LARGEST_SCORE]))
        return float(low), float(high)


def _family(name: str) -> Any:
    from scipy import stats

    if not isinstance(family := getattr(stats, name, None), stats.rv_continuous):
        known = [key for key, value in vars(stats).items() if isinstance(value, stats.rv_continuous)]
        raise InputError(f"{name!r} is no continuous distribution; {suggestion(name, [*ALIASES, *known])}")
    return family


def _names(family: str) -> list[str]:
    return [*(_family(family).shapes or "").replace(",", " ").split(), "loc", "scale"]


def _numbers(family: str, parameters: Any) -> dict[str, float]:
    if not isinstance(parameters, Mapping) or not all(
        isinstance(value, Real) and math.isfinite(value) for value in parameters.values()
    ):
        raise InputError(f"the parameters of {family} must be named finite numbers, not {parameters!r:.60}")
    return {name: float(value) for name, value in parameters.items()}


def _from_mapping(name: Any, given: Any) -> tuple[str, dict[str, float]]:
    family = ALIASES.get(str(name).lower(), str(name).lower())
    names, parameters = _names(family), _numbers(name, given)
    if set(parameters) == {"mean", "std"} and (
        len(names) == 2 or family in ("lognorm", "gamma", "weibull_min")
    ):
        return family, _from_moments(family, parameters["mean"], parameters["std"])
    if not set(names[:-2]) <= set(parameters) <= set(names):
        raise InputError(
            f"{name} takes SciPy's parameters {', '.join(names)}, not {', '.join(map(str, parameters))}."
            " Families without a shape, lognormal, gamma and weibull also take mean and std"
        )
    return family, parameters


def _from_moments(family: str, mean: float, std: float) -> dict[str, float]:
    """SciPy's parameters for this mean and standard deviation. A family with a shape keeps loc = 0."""
    from scipy.optimize import brentq

    standard, names = _family(family), _names(family)
    if std <= 0 or (standard.shapes and mean <= 0):
        raise InputError(f"{family} needs a positive {'std' if std <= 0 else 'mean'}")
    if not standard.shapes:
        if not math.isfinite(standard.std()):
            raise InputError(f"{family} has no standard deviation; give its loc and scale")
        scale = std / float(standard.std())
        return {"loc": mean - scale * float(standard.mean()), "scale": scale}
    variation = std / mean
    if not 1e-5 < variation < 1e3:
        raise InputError(f"std / mean of {family} must lie between 1e-5 and 1,000, not {variation:.3g}")
    if family == "weibull_min":
        shape = brentq(
            lambda c: math.lgamma(1 + 2 / c) - 2 * math.lgamma(1 + 1 / c) - math.log1p(variation**2),
            0.05,
            1e6,
        )
    else:
        shape = math.sqrt(math.log1p(variation**2)) if family == "lognorm" else variation**-2
    return {names[0]: shape, "scale": mean / float(standard.mean(shape))}


def _truncation(interval: Any) -> tuple[float, float]:
    try:
        low, high = (None, None) if interval is None else interval
        low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise InputError(f"range must be two numbers, [low, high], not {interval!r}") from None
    if not low < high:
        raise InputError(f"range [{low:g}, {high:g}] is empty or reversed")
    return low, high

"""A test of whether a few fresh values of a noisy simulator agree with its stored ones.

Five differences are too few to estimate both the noise and a shift, so a fit to the other stored points gives
the noise.

With that fit's prediction m, held-out error h and noise σ, the stored value y gives the estimate
m + w·(y − m), w = 1 − σ²/h², of the noise-free value. An unchanged simulator scatters about it with variance
σ²·(1 + w), which is half that of a plain difference where the fit is good. The shape of the scatter is taken
from the fit's held-out residuals, so heavy tails and uneven noise raise no alarm.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from ttfit.errors import PoorFitWarning
from ttfit.model.domain import Domain
from ttfit.results import Tolerance, drive
from ttfit.study.measured import DataFit
from ttfit.tensor.linalg import Array, rms

# With fewer stored values than this, their mean takes the place of a fit.
LEAST_FITTED = 20
# A fit that misses much detail cannot measure the noise, which is taken as at least this share of its error.
LEAST_NOISE_SHARE = 0.4
# A stored value this many held-out errors from the fit is a rare outcome, or a feature that the fit missed.
UNUSUAL = 3
# The largest denominator that is tried for values that are fractions of a count.
MOST_COUNTED = 100_000
RESAMPLES = 20_000
# A weighted Bonferroni correction: the test for a common shift gets this share of the significance level,
# and the three other tests share the rest.
SHIFT_SHARE = 0.7

Draws = Sequence[tuple[bytes, float]]


def resolution(values: Array) -> float:
    """The step to which values are rounded: by their decimals, as shares of a count, or by their spacing."""
    last = values[-50:].tolist()
    decimals = max(len(np.format_float_positional(value).partition(".")[2]) for value in last)
    steps = [10.0**-decimals]
    shares = [Fraction(value).limit_denominator(MOST_COUNTED) for value in last]
    if list(map(float, shares)) == last:
        steps.append(1 / math.lcm(*(share.denominator for share in shares)))
    if 1 < len(levels := np.unique(values)) < len(values):
        steps.append(float(np.diff(levels).min()))
    return max(steps)


class NoisyValues:
    """The distribution of fresh values at the `checked` keys, given the `stored` ones at `coordinates`."""

    def __init__(
        self,
        domain: Domain,
        stored: Mapping[bytes, float],
        coordinates: Array,
        checked: Sequence[bytes],
        rng: np.random.Generator,
    ) -> None:
        self._stored, self._rng = stored, rng
        values, held = np.array(list(stored.values())), np.array([key in checked for key in stored])
        least = max(float(np.spacing(np.abs(values).max())), 1e-150)
        self._step = max(resolution(values), least)
        predicted, residuals, noise = _fitted(domain, coordinates, values, held)
        self._error = max(rms(residuals), least)
        self._shape = (residuals - residuals.mean()) / self._error
        self._noise = float(np.clip(noise or self._error, LEAST_NOISE_SHARE * self._error, self._error))
        self._predicted = dict(zip((key for key in stored if key in checked), predicted.tolist()))

    def p_value(self, draws: Draws, everything: Draws) -> float:
        """The combined p-value of four tests that `draws` come from the stored simulator.

        `everything` holds all fresh values so far, whose repeats measure the noise directly.
        """
        from scipy.special import fdtrc, stdtr

        variance, degrees = _pure_error(everything)
        # One repeat says too little to overrule the fit.
        noise = max(self._noise, np.sqrt(variance)) if degrees > 1 else self._noise
        of_shift, *others = self._p_values_by_fit(draws, noise)
        # A paired t-test and an F-test. They need no fit, so they see changes smaller than its error.
        gaps = np.array([value - self._stored[key] for key, value in dict(reversed(draws)).items()])
        if len(gaps) > 1:
            spread = max(gaps.std(ddof=1), self._step) / np.sqrt(len(gaps))
            others.append(2 * stdtr(len(gaps) - 1, -abs(gaps.mean()) / spread))
        if np.sqrt(variance) > self._step / 10:  # repeats that tie say nothing of the size of the noise
            others.append(fdtrc(len(gaps), degrees, np.median(gaps**2) / (2 * max(variance, self._step**2))))
        return float(min(of_shift / SHIFT_SHARE, 3 * min(others) / (1 - SHIFT_SHARE)))

    def _deviation(self, key: bytes, value: float, weight: float) -> float:
        predicted, stored = self._predicted[key], self._stored[key]
        if abs(stored - predicted) > UNUSUAL * self._error:
            return min(value - predicted, value - stored, key=abs)
        return value - (predicted + weight * (stored - predicted))

    def _p_values_by_fit(self, draws: Draws, noise: float) -> tuple[float, float]:
        """The p-values of the deviations' mean and of their size, by resampling held-out residuals."""
        weight = max(1 - (noise / self._error) ** 2, 0.0)
        deviations = np.array([self._deviation(key, value, weight) for key, value in draws])
        keys = [key for key, _ in draws]
        # Smoothed, so that resamples reach past the largest residual as real values do.
        count = len(self._shape)
        fresh, shared = self._rng.choice(self._shape, (2, RESAMPLES, len(keys)))
        blur = self._rng.normal(size=fresh.shape) / np.sqrt(count)
        scale_error = np.sqrt(count / self._rng.chisquare(max(count - 1, 1), (RESAMPLES, 1)))
        null = noise * scale_error * (fresh + blur + np.sqrt(weight) * shared[:, list(map(keys.index, keys))])
        return (
            float(np.mean(np.abs(null.mean(axis=1)) >= abs(deviations.mean()))),
            float(np.mean(np.mean(null**2, axis=1) >= np.mean(deviations**2))),
        )


def _fitted(
    domain: Domain, coordinates: Array, values: Array, held: Array
) -> tuple[Array, Array, float | None]:
    """Predictions at the `held` rows by a fit to the others, its held-out residuals, and its noise."""
    if np.count_nonzero(~held) < LEAST_FITTED:
        return np.full(held.sum(), values.mean()), values - values.mean(), None
    job = DataFit(domain, coordinates[~held], values[~held], None, np.random.default_rng(0), Tolerance())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PoorFitWarning)
        fit = drive(job.steps())
    observed, predicted = np.array(fit.model.record["held_out"])
    return fit.model.evaluate(coordinates[held]), observed - predicted, fit.noise


def _pure_error(draws: Draws) -> tuple[float, int]:
    """The variance among values at the same point, and its degrees of freedom."""
    groups = [[value for other, value in draws if other == key] for key in dict(draws)]
    degrees = len(draws) - len(groups)
    return sum(len(group) * float(np.var(group)) for group in groups) / max(degrees, 1), degrees

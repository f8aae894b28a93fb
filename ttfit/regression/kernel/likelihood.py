"""The kernel, and its parameters by restricted maximum likelihood under a weak prior.

The kernel is a product over the axes of 1 − aₖ + aₖ exp(−θₖ Dₖ/aₖ). With small shares aₖ it is nearly a sum
of functions of one variable; with aₖ = 1 all interactions count. The smooth kernel takes for Dₖ the squared
difference of (exp(bₖu) − 1)/bₖ, where u is the unit coordinate and the bend bₖ crowds detail towards one end.
It models z = log(y + l) − log(1 + h − y), for values y scaled to [0, 1]. The margins l and h make that
anything from the identity to a logarithm or a logit. The rough kernel takes absolute differences, and
learns only θ. Between categories, Dₖ is one.

With K the kernel matrix plus noise/weights, and P its inverse with the constant projected out, the amplitude
has a closed form, and twice the negative log-likelihood is

    (m − 1) log zᵀPz + log det K + log 1ᵀK⁻¹1 − 2 (m − 1)/m Σ log z'(y).

Its derivative with respect to K is P − (m − 1) Pz zᵀP / zᵀPz.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import lapack

from ttfit.tensor.linalg import Array

# The prior's standard deviations of each log θ and each logit of a about their means, and of those means.
RATE_SCATTER, SHARE_SCATTER, RATE_STD, SHARE_STD = 2.0, 1.0, 2.0, 3.0
# Its standard deviations of the bends, the log margins, and the log noise.
BEND_STD, MARGIN_STD, NOISE_STD = 0.4, 2.0, 6.0
# At the prior's centre, the exponent between typical points is about one, and the noise is a tenth of the
# signal.
USUAL_LOG_NOISE = math.log(0.01)
# With less noise, rounding errors would decide the solve.
LEAST_LOG_NOISE = math.log(1e-11)
# The search ends when no parameter's slope is steeper than this, or after this many steps.
FLAT, MOST_STEPS = 0.3, 50


class Parameters(NamedTuple):
    log_rates: Array  # (d,)
    share_logits: Array  # (d,)
    bends: Array  # (d,)
    log_margins: Array  # (2,)
    log_noise: Array  # (1,)

    @classmethod
    def usual(cls, dimensions: int, smooth: bool = True) -> "Parameters":
        rates = np.full(dimensions, -math.log(max(dimensions, 1)))
        shares = np.full(dimensions, 0.0 if smooth else 40.0)
        return cls(rates, shares, np.zeros(dimensions), np.zeros(2), np.array([USUAL_LOG_NOISE]))

    @property
    def shares(self) -> Array:
        return 1 / (1 + np.exp(-self.share_logits))

    def factor(self, k: int, first: Array, second: Array, smooth: bool, unordered: bool) -> Array:
        """The kernel's factor for axis k between two sets of places, as a matrix."""
        differences = np.subtract.outer(*(bent(places, self.bends[k])[0] for places in (first, second)))
        distances = differences != 0 if unordered else differences**2 if smooth else np.abs(differences)
        share = self.shares[k]
        return 1 - share + share * np.exp(-math.exp(self.log_rates[k]) / share * distances)


def bent(places: Array, bends: Array) -> tuple[Array, Array]:
    """The bent places, and their derivative with respect to the bend."""
    bends = np.where(np.abs(bends) < 1e-6, 1e-6, bends)
    result = np.expm1(bends * places) / bends
    return result, (places * np.exp(bends * places) - result) / bends


def warped(shares: Array, margins: Array) -> Array:
    """z of values scaled to [0, 1]."""
    return np.log(shares + margins[0]) - np.log(1 + margins[1] - shares)


def _differences(places: Array) -> Array:
    """The differences (d, pairs) of all pairs of columns (d, m). Each pairs with the next m/2, cyclically."""
    count = places.shape[1]
    later = sliding_window_view(np.hstack([places, places]), count, axis=1)[:, 1 : count // 2 + 1]
    return (places[:, None] - later).reshape(len(places), count * (count // 2))[:, : count * (count - 1) // 2]


class Likelihood:
    """`places` (d, m) lie in [−1, 1], and `values` (m,) in [0, 1]."""

    def __init__(self, places: Array, unordered: Array, values: Array, weights: Array, smooth: bool) -> None:
        self._places, self._unordered, self._smooth = places, unordered, smooth
        self._values, self._weights, count = values, weights, len(values)
        steps, first = np.divmod(np.arange(count * (count - 1) // 2), count)
        second = (first + steps + 1) % count
        self._upper = np.minimum(first, second) * count + np.maximum(first, second)
        fixed = _differences(places[unordered] if smooth else places)
        self._fixed = (
            (fixed != 0).astype(float) if smooth else np.where(unordered[:, None], fixed != 0, abs(fixed))
        )

    def maximised(self, start: Parameters) -> Parameters:
        from scipy.optimize import minimize

        size, count = len(self._places), len(self._values)
        # The likelihood grows without bound as a margin closes on its extreme values, the more so on ties.
        least = [
            math.log(max(np.sort(ends)[min(2 * int(np.sum(ends == ends.min())), count) - 1] / 10, 1e-6))
            for ends in (self._values, 1 - self._values)
        ]
        low = np.r_[np.repeat([-18.0, -12, -2], size), least, LEAST_LOG_NOISE]
        high = np.r_[np.repeat([6.0, 40, 2], size), 6, 6, 8]
        free = np.r_[
            np.repeat([True, self._smooth], size), self._smooth & ~self._unordered, [self._smooth] * 2, True
        ]
        vector = np.clip(np.concatenate(start), low, high)

        def unpacked(chosen: Array) -> Parameters:
            vector[free] = chosen
            return Parameters(*np.split(vector.copy(), [size, 2 * size, 3 * size, 3 * size + 2]))

        def objective(chosen: Array) -> tuple[float, Array]:
            parameters = unpacked(chosen)
            (value, slopes), (penalty, prior_slopes) = self.deviance(parameters), self._prior(parameters)
            # Per value, so that the optimiser's first step has a sensible length.
            gradient = np.concatenate(slopes) + np.concatenate(prior_slopes)
            return (value + penalty) / count, gradient[free] / count

        options = {"maxfun": MOST_STEPS, "ftol": 0.0, "gtol": FLAT / count}
        bounds = np.c_[low, high][free]
        return unpacked(
            minimize(objective, vector[free], jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        )

    def _prior(self, parameters: Parameters) -> tuple[float, list[Array]]:
        offsets = [
            own - usual for own, usual in zip(parameters, Parameters.usual(len(self._places), self._smooth))
        ]
        gradients = [
            2 * (part - part.mean()) / scatter**2 + 2 * part.mean() / std**2 / len(part)
            for part, scatter, std in zip(offsets, (RATE_SCATTER, SHARE_SCATTER), (RATE_STD, SHARE_STD))
        ]
        gradients += [2 * part / std**2 for part, std in zip(offsets[2:], (BEND_STD, MARGIN_STD, NOISE_STD))]
        return sum(float(part @ slope) for part, slope in zip(offsets, gradients)) / 2, gradients

    def deviance(self, parameters: Parameters) -> tuple[float, Parameters]:
        """Twice the negative log-likelihood, and its derivatives."""
        count, shares, y = len(self._values), parameters.shares, self._values
        rates, noise = np.exp(parameters.log_rates) / shares, np.exp(parameters.log_noise) / self._weights
        margins, flat = np.exp(parameters.log_margins), Parameters(*map(np.zeros_like, parameters))
        if self._smooth:
            places, moves = bent(self._places, parameters.bends[:, None])
            distances = np.square(differences := _differences(places))
            distances[self._unordered] = self._fixed
            decays = np.exp(decays := distances * -rates[:, None], out=decays)
            factors = decays + ((1 - shares) / shares + 1e-300)[:, None]
            pairs, z = np.multiply(factors, shares[:, None]).prod(axis=0), warped(y, margins)
        else:
            pairs, z = np.exp(-(rates @ self._fixed)), y
        matrix = np.diag(1 + noise)
        matrix.flat[self._upper] = pairs
        factor, failed = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)
        if failed:
            return 1e10, flat
        of_ones, of_values = lapack.dpotrs(factor, np.c_[np.ones(count), z - z.mean()], lower=1)[0].T
        total = of_ones.sum()
        projected = of_values - of_ones * (of_values.sum() / total)
        squares = (z - z.mean()) @ projected
        value = (count - 1) * math.log(squares) + 2 * np.log(factor.diagonal()).sum() + math.log(total)
        vectors = np.c_[of_ones / math.sqrt(total), projected * math.sqrt((count - 1) / squares)]
        # Only its upper triangle is the derivative.
        slopes = lapack.dpotri(factor, lower=1, overwrite_c=1)[0].T - vectors @ vectors.T
        pair_slopes, of_noise = 2 * pairs * slopes.ravel()[self._upper], np.array([noise @ slopes.diagonal()])
        if not self._smooth:
            return value, flat._replace(log_rates=-rates * (self._fixed @ pair_slopes), log_noise=of_noise)
        ratios = np.divide(decays, factors, out=decays)
        ratios *= pair_slopes
        of_rates = -rates * np.einsum("kp,kp->k", ratios, distances)
        of_shares = ratios.sum(axis=1) - shares * pair_slopes.sum() - (1 - shares) * of_rates
        of_bends = (
            -2
            * rates
            * np.einsum("kp,kp->k", np.multiply(ratios, differences, out=ratios), _differences(moves))
        )
        parts = np.array([1 / (y + margins[0]), 1 / (1 + margins[1] - y)])
        steepness, power = parts.sum(axis=0), 2 * (count - 1) / count
        of_margins = margins * (
            power * count / squares * (parts @ projected) * [1, -1] + power * parts**2 @ (1 / steepness)
        )
        return value - power * np.log(steepness).sum(), Parameters(
            of_rates, of_shares, of_bends, of_margins, of_noise
        )

"""From observations to a fitted state.

The search for the best series is repeated while its residuals call for other weights, or for knots.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.regression.coefficients import model_from_features, simplified
from ttfit.regression.data import Data
from ttfit.regression.features import Features
from ttfit.regression.knots import with_knots
from ttfit.regression.learner import Effort, Surrogate, WarmStart, leverages
from ttfit.regression.noise import noise_growth, noise_shape
from ttfit.regression.observations import Observations
from ttfit.regression.outliers import find_outliers, robust_scores
from ttfit.regression.polynomial.stepwise import SparsePolynomial
from ttfit.regression.search import Found, search
from ttfit.tensor.linalg import Array, rms

# In the first rounds, residuals beyond this many standard deviations are down-weighted. Otherwise the model
# would fit the outliers before they are known, and their residuals would look ordinary.
ROBUST, ROBUST_ROUNDS = 4.0, 3
KNOT_ROUNDS = 3
# With outliers and this many degrees of freedom per value, a model may have spent some on fitting outliers.
SUSPECT_FLEXIBILITY = 0.02
# New weights need no search if they move less than the first share of the loss. Beyond the second share, the
# search tries new starts.
SAME_WEIGHTS, OTHER_WEIGHTS = 0.05, 0.65
# Among more values than this, no single one has enough leverage to matter.
LEVERAGE_LIMIT = 15_000
# Rounding the train may add this share of the error that noise leaves in it.
ROUNDING = 0.05
# Scaled values are cut off here, so that their squares stay finite.
LARGEST_VALUE = 1e100


class Weighting(NamedTuple):
    """The weights and the outliers that a fit's residuals imply."""

    growth: float  # the noise's variance is in proportion to 1 + growth × value²
    weights: Array
    outliers: Array  # a mask
    damping: Array  # factors on the weights that cap the loss of large residuals

    @classmethod
    def of(cls, data: Data, given: Array, surrogate: Surrogate, residuals: Array) -> "Weighting":
        """`given` are the caller's weights."""
        fitted, residuals = surrogate.predict(data), residuals * np.sqrt(given)
        outliers = find_outliers(residuals, data, surrogate)
        growth = noise_growth(fitted[~outliers], residuals[~outliers], surrogate.dof / len(given))
        if data.informative < data.count:
            growth = 0.0  # equal values would seem free of noise, and take all the weight
        shape = noise_shape(fitted, growth)
        damping = (ROBUST / np.maximum(robust_scores(residuals / np.sqrt(shape)), ROBUST)) ** 2
        return cls(growth, given * np.median(shape) / shape, outliers, damping)

    def applied(self, data: Data, robust: bool = False) -> Data:
        weights = self.weights * self.damping if robust else self.weights
        return data.replaced(weights=np.where(self.outliers, 0.0, weights))


@dataclass(frozen=True)
class FitState:
    """A fitted surrogate with all that is needed to use it, or to continue from it.

    The surrogate's values are in units of `scale`. `weighting` belongs to the rows that were fitted last.
    """

    domain: Domain
    features: list[Features]
    warm: WarmStart
    scale: float = 0.0
    surrogate: Surrogate | None = None
    weighting: Weighting | None = None
    score: float = np.inf
    model_error: float = 0.0  # the surrogate's error that is due to noise, in units of `scale`
    start_error: float | None = None  # the scaled error of the caller's start, which a refit should match

    @classmethod
    def blank(cls, domain: Domain, ignored: Sequence[int] = ()) -> "FitState":
        """Nothing fitted yet. The model will be constant along the `ignored` axes."""
        features = [Features(axis, ignored=k in ignored) for k, axis in enumerate(domain)]
        return cls(domain, features, WarmStart(list(range(len(domain)))))

    @property
    def dof(self) -> float:
        return self.surrogate.dof if self.surrogate else 0.0

    def at(self, points: Array) -> Data:
        return Data(self.features, self.domain.units(points), np.zeros(len(points)))

    def data(self, observations: Observations) -> Data:
        limit = LARGEST_VALUE * self.scale
        values = np.clip(observations.values, -limit, limit) / self.scale
        return Data(self.features, self.domain.units(observations.points), values, observations.weights)

    def predict(self, points: Array) -> Array:
        assert self.surrogate is not None
        return self.surrogate.predict(self.at(points)) * self.scale

    def variance(self, points: Array, approximate: bool = False) -> Array:
        """In units of `scale`, squared."""
        assert self.surrogate is not None
        return self.surrogate.variance(self.at(points), approximate)

    def model(self) -> Model:
        assert self.surrogate is not None
        train = simplified(self.surrogate.to_train(self.warm.order), max(ROUNDING * self.model_error, 1e-15))
        return model_from_features(train * self.scale, self.features, self.warm.order, self.domain)

    def weighed(self, observations: Observations) -> Weighting:
        """The weighting from this state's residuals, or before any fit from the distances to the median."""
        data = self.data(observations)
        surrogate = self.surrogate or SparsePolynomial.constant(float(np.median(data.values)), 0.0)
        return Weighting.of(data, observations.weights, surrogate, data.values - surrogate.predict(data))

    def refitted(self, observations: Observations, effort: Effort) -> "FitState":
        """The best series for the observations without their outliers, starting from this state."""
        scale = float(np.quantile(np.abs(observations.values), 0.9)) or rms(observations.values) or 1.0
        if not self.scale:
            return replace(self, scale=scale).refitted(observations, effort)
        if not 1e-6 < scale / self.scale < 1e6:
            fresh = FitState(self.domain, self.features, WarmStart(self.warm.order))
            return fresh.refitted(observations, Effort(effort.allowed))
        weighting, data = self.weighed(observations), self.data(observations)
        data = weighting.applied(self._with_knots_moved(weighting.applied(data)), robust=True)
        found = search(data, self.warm, effort.part(0.6, effort.explore))
        for robust in (True, False):
            found, weighting = _reweighed(found, observations.weights, effort, robust)
        if effort.explore:
            found = _knotted(found, effort)
        data, (surrogate, residuals, score), warm = found
        noise = data.noise_variance(residuals, surrogate.dof)
        if (
            self.start_error is not None
            and not effort.explore
            and noise > (2 * self.start_error) ** 2 + 1e-26
        ):
            # The start does not suit this function. From here on, every refit explores.
            return replace(self, start_error=0.0).refitted(observations, Effort(effort.allowed))
        error = float(np.sqrt(noise * surrogate.dof / data.weights.sum()))
        state = FitState(
            self.domain, data.features, warm, self.scale, surrogate, weighting, score, error, self.start_error
        )
        suspect = weighting.outliers.any() and state.dof > SUSPECT_FLEXIBILITY * data.count
        if not (suspect and effort.explore) or self.warm.empty:
            return state
        # A warm start keeps the terms that fitted outliers at an earlier stage, so two cold starts compete
        # with it: one that knows the outliers found so far, and one that finds them afresh.
        starts = [replace(state, warm=WarmStart(warm.order), surrogate=known) for known in (surrogate, None)]
        fits = [start.refitted(observations, Effort(effort.allowed / 3)) for start in starts]
        return min([state, *fits], key=lambda fit: fit.score)

    def _with_knots_moved(self, data: Data) -> Data:
        """Move the knots to where the new points put them, before a search fits the old positions' errors."""
        if self.surrogate is None or not any(features.knots for features in self.features):
            return data
        moved = with_knots(data, self.surrogate, self.warm.order)
        return data.replaced(
            features=[new if _jumps(new) == _jumps(old) else old for new, old in zip(moved, self.features)]
        )


def _reweighed(found: Found, given: Array, effort: Effort, robust: bool) -> tuple[Found, Weighting]:
    """Search again while the residuals call for other weights."""
    for _ in range(ROBUST_ROUNDS if robust and effort.allowed else 1):
        data, best, warm = found
        # A point of high leverage has a small residual even if it is an outlier, so residuals are
        # studentised.
        leverage = leverages(best.surrogate, data) if data.count < LEVERAGE_LIMIT else 0.0
        residuals = best.residuals / np.sqrt(1 - leverage)
        weighting = Weighting.of(data, given, best.surrogate, residuals)
        other = weighting.applied(data, robust)
        if (change := _difference(other.weights, data.weights, residuals)) <= SAME_WEIGHTS:
            break
        explore = effort.explore and change > OTHER_WEIGHTS and effort.left > 0
        found = search(other, warm, effort.part(0.2, explore))
    return found, weighting


def _knotted(found: Found, effort: Effort) -> Found:
    """Use splines on axes with kinks or jumps, while that scores better."""
    for _ in range(KNOT_ROUNDS):
        data, best, warm = found
        if (features := with_knots(data, best.surrogate, warm.order)) == data.features:
            break
        only_moved = list(map(_jumps, features)) == list(map(_jumps, data.features))
        start = warm if only_moved else WarmStart(warm.order)
        tried = search(data.replaced(features=features), start, effort.part(0.3, explore=True))
        if tried.best.score >= best.score:
            break
        found = tried
    return found


def _jumps(features: Features) -> list[bool]:
    return [knot.jump for knot in features.knots]


def _difference(new: Array, old: Array, residuals: Array) -> float:
    """How far two weightings differ: as a share of the loss, or of the weight."""

    def moved(first: Array, second: Array) -> float:
        return float(np.abs(first - second).sum() / np.maximum(first, second).sum())

    new, old, squares = new / new.mean(), old / old.mean(), residuals**2 + 1e-200
    return max(moved(new * squares, old * squares), moved(new, old) / 2)

"""From scattered values to a model: the search, inside the loops that settle the noise model and the bases."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ttfit.auto.blend import Blend, as_model, simplified
from ttfit.auto.data import Data
from ttfit.auto.features import Features
from ttfit.auto.growth import Effort
from ttfit.auto.knots import knotted
from ttfit.auto.noise_model import NoiseModel, infer_noise
from ttfit.auto.search import Found, Start, search
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array, rms

# A model with this many degrees of freedom a value leaves residuals that are largely its own errors.
FLEXIBLE = 0.08


@dataclass(frozen=True)
class Sample:
    """Finite values at coordinates, with the caller's weights."""

    coordinates: Array
    values: Array
    weights: Array

    def __getitem__(self, rows: Array | slice) -> "Sample":
        return Sample(self.coordinates[rows], self.values[rows], self.weights[rows])

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Regression:
    """A fitted blend with all that is needed to use it, or to continue from it. Its units are `scale`."""

    domain: Domain
    features: list[Features]
    start: Start
    scale: float = 0.0
    noise: NoiseModel = NoiseModel()  # noqa: RUF009  (a tuple)
    blend: Blend | None = None
    model_error: float = 0.0  # what the noise leaves in the model, scaled

    @classmethod
    def blank(cls, domain: Domain, order: list[int] | None = None) -> "Regression":
        return cls(domain, [Features(axis) for axis in domain], Start(order or list(range(len(domain)))))

    def at(self, coordinates: Array) -> Data:
        return Data(self.features, coordinates, np.zeros(len(coordinates)))

    def predict(self, coordinates: Array) -> Array:
        assert self.blend is not None
        return self.blend.predict(self.at(coordinates)) * self.scale

    def weights(self, sample: Sample) -> Array:
        """Each value's weight under the noise model; zero for an outlier."""
        fitted = self.predict(sample.coordinates) / self.scale
        residuals = (sample.values / self.scale - fitted) * np.sqrt(sample.weights)
        return sample.weights * self.noise.weights(fitted, residuals)

    @cached_property
    def model(self) -> Model:
        assert self.blend is not None
        train = simplified(self.blend.train(), max(0.05 * self.model_error, 1e-15))
        return as_model(train * self.scale, self.features, self.blend.order, self.domain)

    def refitted(
        self, sample: Sample, allowed: float, fresh: bool = True, wary: bool = True, final: bool = True
    ) -> "Regression":
        """The fit of a sample, continued from this one.

        With `fresh`, other starts and bases are tried too. With `wary`, it begins by distrusting large
        residuals; if `final`, it ends by giving full weight to all of them that are not outliers.
        """
        effort = Effort(allowed)
        positions = np.stack([axis.to_unit(x) for axis, x in zip(self.domain, sample.coordinates.T)], axis=1)
        scale = self.scale or float(np.quantile(np.abs(sample.values), 0.9)) or rms(sample.values) or 1.0
        # Outliers have no weight, but their squares must stay finite.
        data = Data(
            self.features, sample.coordinates, np.clip(sample.values, -1e30 * scale, 1e30 * scale) / scale
        )

        def judged(fitted: Array, freedom: float, wary: bool) -> tuple[NoiseModel, Array]:
            residuals = (data.values - fitted) * np.sqrt(sample.weights)
            noise = infer_noise(fitted, residuals, positions, may_grow=freedom < FLEXIBLE * len(sample))
            return noise, sample.weights * noise.weights(fitted, residuals, wary)

        if self.blend is None:
            noise, weights = judged(np.full(len(sample), np.median(data.values)), np.inf, wary)
        else:
            noise, weights = (
                judged(self.blend.predict(data), self.blend.freedom, wary)
                if wary
                else (self.noise, self.weights(sample))
            )
        data = data.having(weights=weights)
        if self.blend is not None and any(features.knots for features in self.features):
            # New points place the knots better, and a search would only fit the old misplacement.
            moved = knotted(
                data.having(weights=judged(self.blend.predict(data), self.blend.freedom, False)[1]),
                self.blend,
            )
            features = [new if _kinds(new) == _kinds(old) else old for new, old in zip(moved, self.features)]
            data = Data(features, data.coordinates, data.values, weights)
        found = search(data, self.start, effort.part(0.6), fresh)
        for wary_round in (True, True, True, False, False)[0 if wary else 4 : 5 if final else 3]:
            noise, weights = judged(data.values - found.blend.residuals, found.blend.freedom, wary_round)
            if (change := _difference(weights, data.weights, found.blend.residuals)) > 0.03:
                data = data.having(weights=weights)
                found = search(
                    data, found.start, effort.part(0.2), fresh and change > 0.5 and effort.left > 0
                )
        for _ in range(3 * fresh):
            # A misplaced jump makes large residuals, so they need their full weight here.
            trusted = data.having(
                weights=judged(data.values - found.blend.residuals, found.blend.freedom, False)[1]
            )
            if not (better := _with_knots(trusted, found, effort.part(0.3))):
                break
            data, found = better
            noise = judged(data.values - found.blend.residuals, found.blend.freedom, False)[0]
        variance = data.noise_variance(found.blend.residuals, found.blend.freedom)
        error = float(np.sqrt(variance * found.blend.freedom / data.weights.sum()))
        return replace(
            self,
            features=data.features,
            start=found.start,
            scale=scale,
            noise=noise,
            blend=found.blend,
            model_error=error,
        )


def _with_knots(data: Data, found: Found, effort: Effort) -> tuple[Data, Found] | None:
    """The fit with splines on the axes that have kinks or jumps, if that scores better."""
    blend = found.blend
    features = knotted(data, blend)
    if features == data.features:
        return None
    other = Data(features, data.coordinates, data.values, data.weights)
    moved = list(map(_kinds, features)) == list(map(_kinds, data.features))
    tried = search(other, found.start if moved else Start(blend.order), effort)
    if data.score(tried.blend.residuals, tried.blend.freedom) < data.score(blend.residuals, blend.freedom):
        return other, tried
    return None


def _kinds(features: Features) -> list[bool]:
    return [knot.jump for knot in features.knots]


def _difference(new: Array, old: Array, residuals: Array) -> float:
    """How far two weightings differ: in the shares of the loss, or in those of the weight."""
    if ((new == 0) != (old == 0)).any():
        return max(0.1, _difference(new + 1e-12, old + 1e-12, residuals))
    losses = [weights * (residuals**2 + 1e-200) for weights in (new, old)]
    moved = float(np.abs(losses[0] / losses[0].sum() - losses[1] / losses[1].sum()).sum())
    return max(moved / 2, float(np.abs(new / new.sum() - old / old.sum()).sum()) / 4)

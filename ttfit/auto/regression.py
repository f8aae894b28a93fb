"""From scattered values to a model: the search, inside the loops that settle the noise model and the bases."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ttfit.auto.blend import Blend, as_model, simplified
from ttfit.auto.data import Data
from ttfit.auto.features import Features, Knot
from ttfit.auto.knots import find_knots
from ttfit.auto.noise_model import NoiseModel, infer_noise
from ttfit.auto.search import Found, Start, search
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.train import TensorTrain

# The search sees this many points while it tries weights and bases.
TRIAL_POINTS = 20_000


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

    def refitted(self, sample: Sample, allowed: float, fresh: bool = True) -> "Regression":
        """The fit of a sample, continued from this one. With `fresh`, other starts and bases are tried too."""
        positions = np.stack([axis.to_unit(x) for axis, x in zip(self.domain, sample.coordinates.T)], axis=1)
        if self.blend is None:
            # Only absurd values can be told from the function before there is a model.
            centred = sample.values / (rms(sample.values) or 1.0)
            centred = centred - np.median(centred)
            noise = infer_noise(np.ones(len(sample)), centred, positions, may_grow=False)
            weights = sample.weights * noise.weights(np.ones(len(sample)), centred)
        else:
            weights = self.weights(sample)
        scale = self.scale or rms(sample.values[weights > 0]) or 1.0
        # Outliers have no weight, but their squares must stay finite.
        data = Data(self.features, sample.coordinates, np.clip(sample.values, -1e50 * scale, 1e50 * scale) / scale, weights)
        found = search(data, self.start, allowed * 0.6, fresh)
        for attempt in range(5):
            residuals = found.blend.residuals
            fitted, residuals = data.values - residuals, residuals * np.sqrt(sample.weights)
            noise = infer_noise(fitted, residuals, positions)
            weights = sample.weights * noise.weights(fitted, residuals)
            change = _difference(weights, data.weights)
            if change > 0.02 and attempt < 4:
                data = data.having(weights=weights)
                found = search(data, found.start, allowed * 0.2, fresh and change > 1 and attempt < 3)
            elif not fresh or attempt > 2 or not (better := self._with_knots(data, found, allowed * 0.3)):
                break
            else:
                data, found = better
        variance = data.noise_variance(found.blend.residuals, found.blend.freedom)
        error = float(np.sqrt(variance * found.blend.freedom / data.weights.sum()))
        return replace(self, features=data.features, start=found.start, scale=scale, noise=noise, blend=found.blend, model_error=error)

    def _with_knots(self, data: Data, found: Found, allowed: float) -> tuple[Data, Found] | None:
        """The fit with splines on the axes that have kinks or jumps, if that scores better."""
        blend, features = found.blend, list(data.features)
        for axis, effect in zip(blend.order, _main_effects(blend.train())):
            old = features[axis]
            significant = np.flatnonzero(effect[1:] ** 2 * data.count > 6 * data.loss(blend.residuals))
            if old.unordered or not (old.knots or significant.max(initial=0) >= 4):
                continue
            unit = old.axis.to_unit(data.coordinates[:, axis])
            knots = find_knots(unit, blend.residuals + effect @ data.table(axis, len(effect)), data.weights)
            if not _same_knots(knots, old.knots):
                features[axis] = Features(old.axis, knots)
        if features == data.features or data.loss(blend.residuals) < 1e-24:
            return None
        other = Data(features, data.coordinates, data.values, data.weights)
        tried = search(other, Start(blend.order), allowed)
        scores = [data.score(b.residuals, b.freedom) for b in (tried.blend, blend)]
        return (other, tried) if scores[0] < scores[1] else None


def _same_knots(first: list[Knot], second: tuple[Knot, ...]) -> bool:
    return len(first) == len(second) and np.allclose(sorted(first), sorted(second), rtol=0, atol=1e-13)


def _main_effects(train: TensorTrain) -> list[Array]:
    """For each core, its features' coefficients with the constant feature on every other axis."""
    lefts, rights = [np.ones(1)], [np.ones(1)]
    for first, last in zip(train.cores[:-1], train.cores[:0:-1]):
        lefts.append(lefts[-1] @ first[:, 0])
        rights.append(last[:, 0] @ rights[-1])
    return [np.einsum("a,ajb,b->j", *parts) for parts in zip(lefts, train.cores, rights[::-1])]


def _difference(new: Array, old: Array) -> float:
    """How far two weightings differ: each changed outlier counts, and so does the typical log-ratio."""
    both = (new > 0) & (old > 0)
    return 0.3 * np.count_nonzero((new > 0) != (old > 0)) + float(np.var(np.log(new[both] / old[both])))

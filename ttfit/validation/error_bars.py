"""A model's error bars, from its posterior and its held-out error."""

import math

import numpy as np

from ttfit.model.axis import Axis
from ttfit.model.distribution import LARGEST_SCORE
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.regression.coefficients import model_from_features, simplified, summed
from ttfit.regression.data import Data
from ttfit.regression.ensemble import used_axes
from ttfit.regression.features import Features
from ttfit.regression.polynomial.stepwise import fit_polynomial
from ttfit.regression.state import FitState
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain

# The bars follow the posterior to about this share; finer detail would only make them slow to evaluate.
DETAIL = 0.1


def tail_probes(domain: Domain, rng: np.random.Generator, count: int) -> Array:
    """Points in the tails of uncertain inputs, along one axis or obliquely. Rare events need bars there."""
    if not domain.uncertain:
        return np.empty((0, len(domain)))
    directions = rng.normal(size=(count, len(domain)))
    directions[::2] *= np.arange(len(domain)) == rng.integers(len(domain), size=(len(directions[::2]), 1))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return domain.at_normals(
        rng.normal(size=directions.shape) + LARGEST_SCORE * rng.random((count, 1)) * directions
    )


def error_bars(state: FitState, points: Array, variances: Array, rng: np.random.Generator) -> Model:
    """A small train of the log standard error, from variances at points, in the state's scale.

    The posterior needs a covariance for every core; this summary of it is as cheap as the model.
    """
    domain, order, logs = state.domain, state.warm.order, np.log(variances + 1e-28) / 2
    # Under a distribution's own measure, the series would be rounded without regard to its tails.
    axes = [Axis(range=(-1, 1)) if axis.distribution else axis for axis in domain]
    assert state.surrogate is not None
    used = used_axes(state.surrogate, len(axes))
    features = [
        Features(axis, ignored=k not in used or state.features[k].size == 1) for k, axis in enumerate(axes)
    ]
    data = Data(features, domain.units(points), logs + DETAIL * rng.normal(size=len(logs)))
    polynomial = fit_polynomial(data, rounds=2)
    # The mean of a logarithm understates the mean square.
    shift = math.log(np.mean(np.exp(2 * (logs - polynomial.predict(data))))) / 2 + math.log(state.scale)
    train = summed([polynomial.to_train(order), TensorTrain.constant([1] * len(order), shift)])
    return model_from_features(simplified(train, DETAIL / 2), features, order, domain)

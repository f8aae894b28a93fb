"""The kernels as learners.

Each factor of the kernel is projected on its axis's features, kₖ(x, x') ≈ fₖ(x)·fₖ(x'), and the process is
solved with these factors. What the projection loses counts as noise.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ttfit.regression.data import Data
from ttfit.regression.features import projection
from ttfit.regression.kernel.likelihood import Likelihood, Parameters
from ttfit.regression.kernel.process import Process
from ttfit.regression.kernel.warp import Warp, WarpedProcess
from ttfit.regression.learner import Candidate, Effort, Learned
from ttfit.tensor.linalg import Array

# Parameters are learned on at most this many values, and this many distances between them along all axes.
MOST_VALUES, MOST_DISTANCES = 400, 1e6


@dataclass(frozen=True)
class KernelLearner:
    """A smooth kernel, or a rough one on each column's rank order, for kinks, steps and skewed columns."""

    smooth: bool

    def fit(self, data: Data, earlier: Learned, effort: Effort) -> Learned:
        used, warm = data.rows(np.flatnonzero(data.weights)), earlier.warm
        parameters = self.parameters(used, warm.kernels.get(self.smooth))
        surrogate = self.solved(used, parameters)
        residuals = np.zeros(len(data.values))
        residuals[data.weights > 0] = surrogate.residuals
        candidate = Candidate(surrogate, residuals, data.score(residuals, surrogate.dof))
        return Learned(
            [*earlier.candidates, candidate], replace(warm, kernels={**warm.kernels, self.smooth: parameters})
        )

    def parameters(self, data: Data, start: Parameters | None = None) -> Parameters:
        """The kernel's parameters for the axes that are not ignored, learned on the last rows."""
        axes = _axes_in_use(data)
        start = start or Parameters.usual(len(axes), self.smooth)
        some = data.rows(
            slice(-min(MOST_VALUES, math.isqrt(int(2 * MOST_DISTANCES) // len(data.units))), None)
        )
        if some.count < 4 or not axes or np.ptp(some.values) == 0:
            return start
        return Likelihood(
            np.array([self._places(data, k, some.units[k]) for k in axes]),
            np.array([data.features[k].unordered for k in axes]),
            (some.values - data.values.min()) / np.ptp(data.values),
            some.weights / data.weights.mean(),
            self.smooth,
        ).maximised(start)

    def solved(self, data: Data, parameters: Parameters) -> Process | WarpedProcess:
        factors = [np.ones((1, 1))] * len(data.features)
        for position, k in enumerate(_axes_in_use(data)):
            nodes, to_features = projection(data.features[k])
            places = self._places(data, k, nodes)
            kernel = parameters.factor(position, places, places, self.smooth, data.features[k].unordered)
            variances, directions = np.linalg.eigh(to_features @ kernel @ to_features.T)
            kept = variances > 1e-15 * variances[-1]
            factors[k] = directions[:, kept] * np.sqrt(variances[kept])
        noise = np.exp(parameters.log_noise) * data.weights.mean() / data.weights
        if not self.smooth:
            return Process.solved(data, factors, noise)
        warp = Warp(
            float(data.values.min()), float(np.ptp(data.values)) or 1.0, np.exp(parameters.log_margins)
        )
        return WarpedProcess(
            Process.solved(data.replaced(warp.forward(data.values)), factors, noise), warp, data
        )

    def _places(self, data: Data, k: int, unit: Array) -> Array:
        """Positions, mostly from −1 to 1, along axis k, between which distances are measured."""
        if self.smooth or data.features[k].unordered:
            return unit * data.features[k].axis.magnification
        levels, counts = np.unique(data.units[k], return_counts=True)
        return np.interp(unit, levels, (2 * np.cumsum(counts) - counts) / data.count - 1)


def _axes_in_use(data: Data) -> list[int]:
    return [k for k, features in enumerate(data.features) if features.size > 1]

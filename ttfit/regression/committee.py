"""One surrogate from each kind of learner, all fitted to the same observations.

Their weights come from held-out values, in `ttfit.validation`. The *series* is the best expansion in the
axes' features that `search.py` found.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttfit.regression.data import Data
from ttfit.regression.ensemble import Ensemble, Sum
from ttfit.regression.kernel.learner import KernelLearner
from ttfit.regression.kernel.process import Process
from ttfit.regression.kernel.warp import WarpedProcess
from ttfit.regression.learner import Effort, Learned, Surrogate
from ttfit.regression.observations import Observations
from ttfit.regression.polynomial.stepwise import SparsePolynomial
from ttfit.regression.state import FitState
from ttfit.tensor.linalg import Array


class Committee(NamedTuple):
    """The members are the series of `state`, a constant, and the kernels if there are any.

    They are fitted without the outliers. `shift` is the constant by which kept outliers raise the mean.
    """

    state: FitState
    members: list[Surrogate]
    shift: SparsePolynomial
    data: Data

    @classmethod
    def around(
        cls,
        state: FitState,
        observations: Observations,
        keep_outliers: bool,
        kernels: Sequence[KernelLearner] = (),
    ) -> "Committee":
        """`state` must have been fitted to these observations."""
        assert state.surrogate is not None and state.weighting is not None
        given, outliers = state.data(observations), state.weighting.outliers
        data, learned = state.weighting.applied(given), Learned([], state.warm)
        for learner in kernels:
            learned = learner.fit(data, learned, Effort(0.0))
        members = [state.surrogate, _mean(given.values[~outliers], given.weights[~outliers])]
        surplus = np.zeros(len(outliers))
        if keep_outliers and outliers.any():
            surplus[outliers] = given.values[outliers] - state.surrogate.predict(given.rows(outliers))
        shift = _mean(surplus, given.weights)
        state = replace(state, warm=learned.warm)
        return cls(state, members + [candidate.surrogate for candidate in learned.candidates], shift, data)

    def mean(self, weights: Array) -> FitState:
        """The state whose surrogate is this weighted mean of the members, with the shift."""
        return replace(self.state, surrogate=Sum([Ensemble.of(self.members, weights), self.shift]))

    def predictions(self, points: Array) -> Array:
        """As (members, m), in the function's units."""
        return self._each(lambda member, data: member.predict(data), points)

    def deviations(self, points: Array) -> Array:
        """The posterior standard deviations of `predictions`."""
        return self._each(lambda member, data: np.sqrt(member.variance(data)), points)

    def _each(self, quantity: Callable[[Surrogate, Data], Array], points: Array) -> Array:
        data = self.state.at(points)
        rows = [quantity(member, data) if len(points) else np.empty(0) for member in self.members]
        return np.array(rows) * self.state.scale

    def leave_one_out(self) -> Array:
        """The residuals (members, m) that the fitted rows would have if each alone were left out.

        They are exact for the kernels, and estimated by generalised cross-validation for the others.
        """
        data, rows = self.data.rows(self.data.weights > 0), []
        for member in self.members:
            if isinstance(member, Process | WarpedProcess):
                rows.append(member.left_out)
            else:
                rows.append((data.values - member.predict(data)) * data.optimism(member.dof))
        return np.array(rows) * self.state.scale


def _mean(values: Array, weights: Array) -> SparsePolynomial:
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return SparsePolynomial.constant(mean, float(np.sum((shares * (values - mean)) ** 2)))

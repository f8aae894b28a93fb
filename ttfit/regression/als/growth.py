"""Finding a train's ranks and basis sizes: widen every bond where the residual points, fit, and prune."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ttfit.regression.als.ridge import RidgeTrain, ScatteredProblem, centres, pairs, solve_cost
from ttfit.regression.coefficients import resized
from ttfit.regression.data import Data
from ttfit.regression.features import Features
from ttfit.regression.learner import Effort
from ttfit.tensor.linalg import Array, svd
from ttfit.tensor.sweeps import sweeps
from ttfit.tensor.threads import chunks, parallel_map, totals
from ttfit.tensor.train import TensorTrain

# A rank stays if its squared z-score is this many times its degrees of freedom.
SUPPORT = 3.5
# A feature is in use from this squared z-score on.
USED = 6.0
# Trimming may raise the loss by this many noise variances, since the score favours ranks that fit noise.
AFFORDABLE_LOSS = 30.0
# No more features are added once the last ones lowered the loss by fewer noise variances than this.
LEAST_GAIN = 5.0
# A rank that gains this much in score shows that the search is on the right track.
BREAKTHROUGH = 0.3
# Two, because a symmetric function skips every other degree.
SPARE_FEATURES = 2
# A solve for a larger core takes over a second.
MOST_UNKNOWNS = 2_500


class Trial(NamedTuple):
    train: RidgeTrain
    residuals: Array
    score: float
    converged: bool


def with_spare_features(
    cores: Sequence[Array], features: Sequence[Features], used: Sequence[int] | None = None
) -> list[Array]:
    """The cores with a few features beyond those `used`, so that a fit can show whether more are needed."""
    return [
        resized(core, own.size if own.unordered else min(count + max(SPARE_FEATURES, count // 4), own.size))
        for core, own, count in zip(cores, features, used or [core.shape[1] for core in cores])
    ]


class Grower:
    def __init__(self, data: Data, order: Sequence[int], effort: Effort, trials: list[Trial]) -> None:
        """Each trimmed train is appended to `trials`."""
        self.data, self.order, self.effort, self._trials = data, order, effort, trials
        self._features = [data.features[axis] for axis in order]

    def sweep_cost(self, cores: Sequence[Array]) -> float:
        return 2 * sum(solve_cost(len(self.data.values), core.size) for core in cores)

    def affordable(self, cores: Sequence[Array]) -> bool:
        return (
            max(core.size for core in cores) <= MOST_UNKNOWNS
            and 3 * self.sweep_cost(cores) < self.effort.left
        )

    def _converge(self, cores: Sequence[Array], dof: float, most: int = 12) -> Trial:
        """Sweep until the gain is a small part of the error that noise leaves in the model."""
        problem = ScatteredProblem(self.data, self.order, dof)
        iterates, loss = sweeps(problem, cores), np.inf
        for _ in range(most):
            swept, residuals = next(iterates), problem.residuals()
            before, loss = loss, self.data.loss(residuals)
            converged = before - loss < loss * max(0.03 * dof, 1.0) / self.data.count
            if converged or problem.work > self.effort.left:
                break
        del iterates  # frees the sweep's sides
        train = RidgeTrain.assess(problem, swept)
        self.effort.spend(problem.work)
        return Trial(train, residuals, self.data.score(residuals, train.dof), converged)

    def _trimmed(self, trial: Trial) -> list[Array]:
        """Cores without unsupported ranks, and with bases that end just past the last feature in use."""
        train = trial.train
        used = [1 + int(np.flatnonzero(np.r_[1, part[1:] > USED])[-1]) for part in train.relevance]
        ranks = [max(1, int(np.flatnonzero(np.r_[1, support > SUPPORT])[-1])) for support in train.support]
        return with_spare_features(TensorTrain(train.cores).round(ranks=ranks).cores, self._features, used)

    def fit_and_trim(self, cores: Sequence[Array], dof: float, first: int = 4) -> Trial:
        """Fit and trim in turn, until the cores' shapes stop changing."""
        trial = self._converge(cores, dof, first)
        for number in range(6):
            trimmed = self._trimmed(trial)
            if trial.converged and all(a.shape == b.shape for a, b in zip(trimmed, trial.train.cores)):
                break
            # Lowering ranks is cheap and gains much, so it is done even when no effort is left.
            if not self.affordable(trimmed) and (
                number or sum(c.size for c in trimmed) >= sum(c.size for c in cores)
            ):
                break
            same_ranks = all(a.shape[2] == b.shape[2] for a, b in zip(trimmed, trial.train.cores))
            more_features = any(a.shape[1] > b.shape[1] for a, b in zip(trimmed, trial.train.cores))
            previous, trial = trial, self._converge(trimmed, trial.train.dof)
            if trial.score > previous.score + AFFORDABLE_LOSS / self.data.count:
                trial = previous
                break
            # Among many cores, some feature always looks significant by chance.
            idle = (previous.score - trial.score) * self.data.count < LEAST_GAIN
            if same_ranks and (idle or not more_features):
                break
        self._trials.append(trial)
        return trial

    def widened(self, trial: Trial) -> list[Array]:
        """One more rank at each bond, along the residual's strongest direction on the two cores there."""
        cores, lefts = trial.train.cores, trial.train.lefts
        weighted = self.data.weights * trial.residuals
        additions = [
            self._direction(k, left, right, weighted, lefts[k], cores[k + 1])
            for (k, left, *_), (*_, right) in pairwise(
                centres(ScatteredProblem(self.data, self.order), cores)
            )
        ]
        # In this form of the tangent space, each addition sits between left- and right-orthogonal cores.
        grown = []
        for k, (u, v) in enumerate(zip(lefts, cores)):
            first, last = k == 0, k + 1 == len(cores)
            core = np.zeros((len(u) + 1 + len(v), u.shape[1], u.shape[2] + 1 + v.shape[2]))
            core[: len(u), :, : u.shape[2]] = u
            core[len(u) + 1 :, :, u.shape[2] + 1 :] = v
            if not last:
                core[: len(u), :, u.shape[2]] = additions[k][0]
            if not first:
                core[len(u), :, u.shape[2] + 1 :] = additions[k - 1][1]
            grown.append(core[: 1 if first else None, :, -1 if last else 0 :])
        ranks = [core.shape[2] + 1 for core in cores[:-1]]
        return (TensorTrain(grown) + TensorTrain(cores)).round(ranks=ranks).cores

    def _direction(
        self, k: int, left: Array, right: Array, weighted: Array, u: Array, v: Array
    ) -> tuple[Array, Array]:
        """The additions to cores k and k + 1, given the sides before the one and after the other."""
        data, (axis, next_axis) = self.data, self.order[k : k + 2]
        u_matrix, v_matrix = u.reshape(-1, u.shape[2]), v.reshape(len(v), -1)

        def correlations(part: slice) -> list[Array]:
            lefts = pairs(left[:, part] * weighted[part], data.table(axis, u.shape[1], part))
            return [lefts @ pairs(data.table(next_axis, v.shape[1], part), right[:, part]).T]

        [gradient] = totals(parallel_map(correlations, chunks(len(weighted), 4_096)))
        gradient -= u_matrix @ (u_matrix.T @ gradient)
        gradient -= gradient @ v_matrix.T @ v_matrix
        columns, _, rows = svd(gradient)
        first, second = columns[:, 0].reshape(u.shape[:2]), rows[0].reshape(v.shape[1:])
        term = (
            data.through(left, axis, first[:, :, None])[0]
            * data.through(right, next_axis, second.T[:, :, None])[0]
        )
        return 0.5 * (weighted @ term) / (data.weights @ term**2 + 1e-300) * first, second

    def grow(self, trial: Trial, rival: float) -> Trial:
        """Widen while that helps, and while the score of `rival` still seems within reach."""
        while len(self.order) > 1 and self.data.loss(trial.residuals) > 1e-29:
            wider = self.widened(trial)
            if not self.affordable(wider):
                break
            before, new = self.effort.left, self.fit_and_trim(wider, trial.train.dof)
            gain = trial.score - new.score
            if gain > BREAKTHROUGH and new.score < rival:
                # Most of the work for such a gain is refunded, so that a search on the right track goes on.
                self.effort.spend(0.7 * (self.effort.left - before))
            if gain > 0:
                trial = new
            if gain * self.data.count < max(3.0, 0.05 * trial.train.dof) or trial.score - 6 * gain > rival:
                break
        return trial

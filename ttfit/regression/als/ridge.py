"""ALS on scattered points, with a prior on each core that is learned from the data.

Sweeps split cores by SVD, so the entries C[a, j, b] of the core being solved are the function's
coefficients in an orthonormal basis: singular function a of the left side, feature j, singular function b
of the right. Their prior variance is α_a β_j γ_b, fitted by maximum marginal likelihood with a bias towards
zero. Features and ranks that only fit noise thus fade, whatever the units.

The posterior of the whole train is approximated from those of its cores. Neighbours share the r × r
matrix on their bond, so degrees of freedom and variances are sums over cores less sums over bonds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttfit.regression.coefficients import embedded
from ttfit.regression.data import Data
from ttfit.tensor import gauge
from ttfit.tensor.dense import tt_svd
from ttfit.tensor.linalg import Array, inverse_diagonal, invert_positive, solve_positive, svd
from ttfit.tensor.sweeps import Sides
from ttfit.tensor.threads import chunks, parallel_map
from ttfit.tensor.train import TensorTrain, entry_count


class Equations(NamedTuple):
    """The normal equations for a core's entries, and their prior variances."""

    precision: Array
    gradient: Array  # of the log-likelihood at the current core
    prior: Array  # (r, n, r')

    def system(self, core: Array) -> tuple[Array, Array]:
        """The posterior's precision, and the right side for the core's change to the posterior's mean."""
        matrix = self.precision.copy()
        matrix.flat[:: len(matrix) + 1] += 1 / self.prior.ravel()
        return matrix, self.gradient - (core / self.prior).ravel()

    def determined(self, variances: Array) -> Array:
        """For each entry, the share of it that the data decide: its degrees of freedom."""
        return np.clip(1 - variances.reshape(self.prior.shape) / self.prior, 0, 1)


class ScatteredProblem:
    """Least squares with learned shrinkage; a side is the product (r, m) of the cores there."""

    stride = 1

    def __init__(self, data: Data, order: Sequence[int], dof: float = 0.0) -> None:
        self.data, self.order, self.dof = data, order, dof
        self.work = 0.0
        self._last: tuple[int, Array, Array, Array] | None = None

    def edge(self) -> Array:
        return np.ones((1, len(self.data.values)))

    def advance(self, side: Array, k: int, core: Array, forward: bool = True) -> Array:
        return self.data.through(side, self.order[k], core)

    centred = staticmethod(gauge.centred_first)

    @staticmethod
    def split(core: Array) -> tuple[Array, Array]:
        left, values, right = svd(core.reshape(-1, core.shape[2]))
        return left.reshape(*core.shape[:2], -1), values[:, None] * right

    def solve(self, k: int, left: Array, right: Array, core: Array) -> Array:
        mean = core + solve_positive(*self.equations(k, left, right, core).system(core)).reshape(core.shape)
        self._last = k, left, right, mean
        return mean

    def residuals(self) -> Array:
        """The residuals after the last solve."""
        assert self._last is not None
        k, left, right, core = self._last
        return self.data.values - np.einsum("bm,bm->m", self.advance(left, k, core), right)

    def equations(self, k: int, left: Array, right: Array, core: Array) -> Equations:
        """The equations of core k, with a prior learned from a first solve.

        The constant feature stays free.
        """
        from ttfit.regression.als import prior_kernel

        data, features = self.data, self.data.features[axis := self.order[k]]
        basis = features.core_basis(core.shape[1])
        gram, moments, squares = basis.normal_equations(core, left, right, data.units[axis], data.targets)
        self.work += solve_cost(len(data.values), core.size)
        noise_variance = data.variance_of(squares / data.count, self.dof)
        precision = gram / noise_variance
        unit = 1 / np.maximum(precision.diagonal(), 1e-12 * precision.diagonal().max() + 1e-300)
        unit = unit.reshape(core.shape)
        first = Equations(
            precision, moments / noise_variance, prior_kernel.first_prior(np.square(core, order="C"), unit)
        )
        prior = first.prior.copy()
        if core.shape[1] > 1:
            change, variances = inverse_diagonal(*first.system(core))
            determined = np.maximum(first.determined(variances)[:, 1:], 1e-6)
            unshrunk = (core + change.reshape(core.shape))[:, 1:] / determined
            noise = variances.reshape(core.shape)[:, 1:] / determined
            prior[:, 1:] = prior_kernel.learned_prior(
                np.square(unshrunk, order="C"), noise, determined, features.unordered
            )
        return first._replace(prior=np.maximum(prior, 1e-4 * unit))


def solve_cost(points: int, unknowns: int) -> float:
    """A machine-independent measure of one core's solve, so that effort is repeatable."""
    return (
        3e-4
        + points * (1.5e-8 + unknowns * (1.5e-9 + 2e-11 * unknowns))
        + unknowns**2 * (2e-8 + 8e-11 * unknowns)
    )


def pairs(first: Array, second: Array) -> Array:
    return (first[:, None] * second).reshape(-1, first.shape[1])


@dataclass(frozen=True)
class RidgeTrain:
    """A ridge-regularised train, with the posterior of each core in the gauge where it is the centre."""

    order: Sequence[int]
    cores: list[Array]  # right-orthogonal but for the first
    lefts: list[Array]  # left-orthogonal
    covariances: list[Array]  # of each core, less the part that it shares with the next through their bond
    dof: float
    relevance: list[Array]  # for each feature of each core: its squared z-score
    support: list[Array]  # for each index of each bond: its squared z-score over its degrees of freedom

    @property
    def size(self) -> float:
        """The number of coefficients, if the train is expanded to a dense array."""
        return entry_count([core.shape[1] for core in self.cores])

    def predict(self, data: Data) -> Array:
        side = np.ones((1, len(data.values)))
        for axis, core in zip(self.order, self.cores):
            side = data.through(side, axis, core)
        return side[0]

    def follows(self, order: Sequence[int]) -> bool:
        """Whether its variables, which may be only some of those in `order`, come in that order."""
        own = set(self.order)
        return list(self.order) == [axis for axis in order if axis in own]

    def to_train(self, order: Sequence[int]) -> TensorTrain:
        """Unless it `follows` the order, it is reordered as a dense array, so its `size` must be small."""
        train, places = TensorTrain(self.cores), {axis: k for k, axis in enumerate(self.order)}
        if not self.follows(order):
            moved = train.full().transpose([places[axis] for axis in order if axis in places])
            train = tt_svd(moved, rtol=1e-13)
        return embedded(train, places, order)

    def variance(self, data: Data, approximate: bool = False) -> Array:
        from ttfit.tensor.piece_kernels import squares

        quadratics = [
            data.features[axis].core_basis(core.shape[1]).quadratic(covariance, *core.shape[::2])
            for axis, core, covariance in zip(self.order, self.lefts, self.covariances)
        ]

        def summed(part: slice) -> Array:
            points = Data(data.features, data.units[:, part], data.values[part])
            problem, total = ScatteredProblem(points, self.order), np.zeros(len(points.values))
            lefts, rights = Sides(problem, self.lefts, True), Sides(problem, self.cores, False)
            for k, quadratic in enumerate(quadratics):
                opened = quadratic.apply(squares(lefts.at(k)), points.units[self.order[k]])
                total += np.einsum("bm,bm->m", opened, squares(rights.at(k)))
            return np.maximum(total, 0)

        return np.concatenate(parallel_map(summed, chunks(len(data.values), 8_192)))

    @classmethod
    def assess(cls, problem: ScatteredProblem, cores: list[Array]) -> "RidgeTrain":
        """The posterior around the cores that a sweep left."""
        lefts, covariances, determined, relevance, strengths, dof = [], [], [], [], [], 0.0
        for k, left, centre, orthogonal, right in centres(problem, cores):
            equations = problem.equations(k, left, right, centre)
            matrix, right_side = equations.system(centre)
            covariance = invert_positive(matrix)
            scores = (centre.ravel() + covariance @ right_side) ** 2 / covariance.diagonal()
            relevance.append(scores.reshape(centre.shape).sum((0, 2)))
            # A prior fitted to an entry gives it more freedom than a fixed one would.
            shares = equations.determined(covariance.diagonal())
            determined.append(shares * (2 - shares))
            dof += float(determined[-1].sum())
            if k + 1 < len(cores):
                bond = np.kron(orthogonal.reshape(-1, orthogonal.shape[2]), np.eye(centre.shape[2]))
                seen = bond.T @ equations.precision @ bond
                shared = invert_positive(seen + bond.T / equations.prior.ravel() @ bond)
                dof -= float(np.vdot(shared, seen))
                covariance = covariance - bond @ shared @ bond.T
                matrix = (bond.T @ centre.ravel()).reshape(-1, centre.shape[2])
                strengths.append((matrix**2 / shared.diagonal().reshape(matrix.shape)).sum(axis=0))
            lefts.append(orthogonal)
            covariances.append(covariance)
        support = [
            strength / (1 + np.maximum(before.sum((0, 1)) + after.sum((1, 2)) - len(after), 1))
            for strength, before, after in zip(strengths, determined, determined[1:])
        ]
        return cls(problem.order, cores, lefts, covariances, max(dof, 1.0), relevance, support)


def centres(
    problem: ScatteredProblem, cores: list[Array]
) -> Iterator[tuple[int, Array, Array, Array, Array]]:
    """For each core in turn: its number, left side, form as the centre, left-orthogonal form, right side."""
    left, centre = problem.edge(), cores[0]
    rights = Sides(problem, cores, False)
    for k in range(len(cores)):
        orthogonal, rest = problem.split(centre)
        yield k, left, centre, orthogonal, rights.at(k)
        if k + 1 < len(cores):
            left, centre = problem.advance(left, k, orthogonal), gauge.from_left(rest, cores[k + 1])

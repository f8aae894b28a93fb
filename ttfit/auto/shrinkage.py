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
from functools import partial
from typing import NamedTuple

import numpy as np

from ttfit.auto.data import Data
from ttfit.solvers.sweeps import Sides
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array, invert_positive, svd
from ttfit.tensor.threads import chunks, spread, totals


class Posterior(NamedTuple):
    mean: Array  # (r, n, r')
    covariance: Array
    prior: Array  # variances, like `mean`

    @property
    def determined(self) -> Array:
        """For each entry, the share of it that the data decide: its degrees of freedom."""
        return np.clip(1 - self.covariance.diagonal().reshape(self.mean.shape) / self.prior, 0, 1)


class Scattered:
    """Least squares with learned shrinkage; a side is the product (r, m) of the cores there."""

    stride = 1

    def __init__(self, data: Data, order: Sequence[int], noise_variance: float) -> None:
        self.data, self.order, self.noise_variance = data, order, noise_variance
        self.root_weights = np.sqrt(data.weights)
        self.freedom = 0.0
        self.residuals = data.values
        self.work = 0.0

    def edge(self) -> Array:
        return np.ones((1, len(self.data.values)))

    def table(self, k: int, core: Array) -> Array:
        return self.data.table(self.order[k], core.shape[1])

    def advance(self, side: Array, k: int, core: Array, forward: bool = True) -> Array:
        return through(side, self.table(k, core), core)

    centred = staticmethod(gauge.centred_first)

    @staticmethod
    def split(core: Array) -> tuple[Array, Array]:
        left, values, right = svd(core.reshape(-1, core.shape[2]))
        return left.reshape(*core.shape[:2], -1), values[:, None] * right

    def solve(self, k: int, left: Array, right: Array, core: Array) -> Array:
        mean = self.posterior(k, left, right, core)[0].mean
        self.residuals = self.data.values - np.einsum("bm,bm->m", self.advance(left, k, mean), right)
        self.noise_variance = self.data.noise_variance(self.residuals, self.freedom)
        return mean

    def posterior(self, k: int, left: Array, right: Array, core: Array) -> tuple[Posterior, Array]:
        """Core k's posterior, and the precision that the data give it."""
        table, weighted = self.table(k, core), right * self.root_weights
        targets = self.root_weights * self.data.values

        def products(part: slice) -> tuple[Array, Array]:
            rows = design(left[:, part], table[:, part], weighted[:, part])
            # Solving for the change keeps the digits that normal equations lose.
            return rows @ rows.T, rows @ (targets[part] - core.ravel() @ rows)

        size = max(512, 2**17 // core.size, core.size * len(targets) // 2**16)
        gram, moments = totals(
            spread(products, chunks(len(targets), size), len(targets) * core.size**2 > 2e7)
        )
        self.work += solve_cost(len(targets), core.size)
        precision, pull = gram / self.noise_variance, moments / self.noise_variance
        unit = 1 / np.maximum(precision.diagonal(), 1e-12 * precision.diagonal().max() + 1e-300).reshape(
            core.shape
        )
        first = _conditioned(core, precision, pull, _first_prior(core, unit))
        prior = _learned_prior(first, self.data.features[self.order[k]].unordered)
        return _conditioned(core, precision, pull, np.maximum(prior, 1e-4 * unit)), precision


def solve_cost(points: int, unknowns: int) -> float:
    """A machine-independent measure of one core's solve, in roughly seconds, so that effort is repeatable."""
    return (
        3e-4
        + points * (1.5e-8 + unknowns * (1.5e-9 + 2e-11 * unknowns))
        + unknowns**2 * (2e-8 + 8e-11 * unknowns)
    )


def design(left: Array, table: Array, right: Array) -> Array:
    """The derivative of each point's value by each entry of a core, as (r·n·r', m)."""
    return (pairs(left, table)[:, None] * right).reshape(-1, left.shape[1])


def pairs(first: Array, second: Array) -> Array:
    return (first[:, None] * second).reshape(-1, first.shape[1])


def through(side: Array, table: Array, core: Array) -> Array:
    matrix, out = core.transpose(0, 2, 1).reshape(-1, core.shape[1]), np.empty((core.shape[2], side.shape[1]))

    def fill(part: slice) -> None:
        opened = (matrix @ table[:, part]).reshape(len(core), core.shape[2], -1)
        np.einsum("am,abm->bm", side[:, part], opened, out=out[:, part])

    spread(fill, chunks(side.shape[1], 8_192))
    return out


def _conditioned(core: Array, precision: Array, pull: Array, prior: Array) -> Posterior:
    system = precision.copy()
    system.flat[:: len(system) + 1] += 1 / prior.ravel()
    covariance = invert_positive(system)[0]
    return Posterior(
        core + (covariance @ (pull - (core / prior).ravel())).reshape(core.shape), covariance, prior
    )


def _first_prior(core: Array, unit: Array) -> Array:
    """A generous prior from the current core, in which every entry could still prove itself."""
    squares = core**2
    total = squares.sum() + 1e-300
    prior = (
        squares
        + unit
        + squares.sum((1, 2))[:, None, None]
        / total
        * squares.sum((0, 2))[:, None]
        / total
        * squares.sum((0, 1))
    )
    prior[:, 0] += np.sqrt(np.outer(squares.sum((1, 2)), squares.sum((0, 1))))
    return prior


def _learned_prior(first: Posterior, unordered: bool) -> Array:
    """Fit α β γ to the entries' unshrunk estimates, taken as independent. The constant feature stays free."""
    prior = first.prior.copy()
    if prior.shape[1] == 1:
        return prior
    determined = np.maximum(first.determined[:, 1:], 1e-6)
    squares = (first.mean[:, 1:] / determined) ** 2
    noise = first.covariance.diagonal().reshape(prior.shape)[:, 1:] / determined
    excess = np.maximum(squares - noise, 0.3 * noise) * determined
    total = excess.sum()
    by_feature = excess.sum((0, 2))[:, None] / total
    fitted = (
        excess.sum((1, 2))[:, None, None]
        / total
        * (by_feature.mean() if unordered else by_feature)
        * excess.sum((0, 1))
    )
    fitted = np.broadcast_to(fitted, squares.shape).copy()
    groups = (
        [(0, 1, 2) if unordered else (0, 2)] + [(1, 2)] * (len(prior) > 1) + [(0, 1)] * (prior.shape[2] > 1)
    )
    for _ in range(4):
        for others in groups:
            # MacKay's update. Small groups must beat chance by a wider margin.
            share = fitted / (fitted + noise)
            evidence = (share * squares / (fitted + noise)).sum(others, keepdims=True)
            margin = 1 + 1.5 * (evidence.size / fitted.size) ** 0.5
            fitted *= (evidence + 1e-30) / (margin * share.sum(others, keepdims=True) + 1e-30)
    # Heavier tails: an entry that stands far above its noise is not held to the pattern.
    prior[:, 1:] = fitted + 0.2 * np.maximum(squares - 12 * noise, 0) * (determined > 0.05)
    return prior


@dataclass(frozen=True)
class Shrunk:
    """A fitted train, with the posterior of each core in the gauge where it is the centre."""

    order: Sequence[int]
    cores: list[Array]  # right-orthogonal but for the first
    lefts: list[Array]  # left-orthogonal
    covariances: list[Array]  # of each core's changes that its right bond cannot make
    freedom: float
    relevance: list[Array]  # for each feature of each core: its squared z-score
    support: list[Array]  # for each index of each bond: its squared z-score over its degrees of freedom

    def predict(self, data: Data) -> Array:
        side = np.ones((1, len(data.values)))
        for axis, core in zip(self.order, self.cores):
            side = through(side, data.table(axis, core.shape[1]), core)
        return side[0]

    def variance(self, data: Data) -> Array:
        problem = Scattered(data, self.order, 1.0)
        left, total = problem.edge(), np.zeros(len(data.values))
        rights = Sides(problem, self.cores, False)
        for k, core in enumerate(self.lefts):
            add = partial(
                _add_variance, total, self.covariances[k], left, problem.table(k, core), rights.at(k)
            )
            spread(add, chunks(len(total), 2_048))
            left = problem.advance(left, k, core)
        return np.maximum(total, 0)

    @classmethod
    def assess(cls, problem: Scattered, cores: list[Array]) -> "Shrunk":
        """The posterior around the cores that a sweep left."""
        lefts, covariances, determined, relevance, strengths, freedom = [], [], [], [], [], 0.0
        for k, left, centre, orthogonal, right in centres(problem, cores):
            posterior, precision = problem.posterior(k, left, right, centre)
            covariance = posterior.covariance
            determined.append(posterior.determined)
            relevance.append((posterior.mean**2 / covariance.diagonal().reshape(centre.shape)).sum((0, 2)))
            # A prior fitted to an entry gives it more freedom than a fixed one would.
            determined[-1] = determined[-1] * (2 - determined[-1])
            freedom += float(determined[-1].sum())
            if k + 1 < len(cores):
                bond = np.kron(orthogonal.reshape(-1, orthogonal.shape[2]), np.eye(centre.shape[2]))
                seen = bond.T @ precision @ bond
                shared = invert_positive(seen + bond.T / posterior.prior.ravel() @ bond)[0]
                freedom -= float(np.vdot(shared, seen))
                covariance = covariance - bond @ shared @ bond.T
                matrix = (bond.T @ centre.ravel()).reshape(-1, centre.shape[2])
                strengths.append((matrix**2 / shared.diagonal().reshape(matrix.shape)).sum(axis=0))
            lefts.append(orthogonal)
            covariances.append(covariance)
        support = [
            strength / (1 + np.maximum(before.sum((0, 1)) + after.sum((1, 2)) - len(after), 1))
            for strength, before, after in zip(strengths, determined, determined[1:])
        ]
        return cls(problem.order, cores, lefts, covariances, max(freedom, 1.0), relevance, support)


def _add_variance(
    total: Array, covariance: Array, left: Array, table: Array, right: Array, part: slice
) -> None:
    rows = design(left[:, part], table[:, part], right[:, part])
    total[part] += np.einsum("pm,pm->m", covariance @ rows, rows)


def centres(problem: Scattered, cores: list[Array]) -> Iterator[tuple[int, Array, Array, Array, Array]]:
    """For each core in turn: its number, left side, form as the centre, left-orthogonal form, right side."""
    left, centre = problem.edge(), cores[0]
    rights = Sides(problem, cores, False)
    for k in range(len(cores)):
        orthogonal, rest = problem.split(centre)
        yield k, left, centre, orthogonal, rights.at(k)
        if k + 1 < len(cores):
            left, centre = problem.advance(left, k, orthogonal), gauge.from_left(rest, cores[k + 1])

"""Least squares for a train from values and gradients, continued from an earlier train.

At a point, let l and r be the products of the cores left and right of core k, and φ its features. The value
is linear in the core, with the row l ⊗ φ ⊗ r. So is each partial derivative, with one of the three
differentiated. The d rows of a gradient therefore add to the normal matrix

    A ⊗ φφᵀ ⊗ rrᵀ  +  llᵀ ⊗ φ′φ′ᵀ ⊗ rrᵀ  +  llᵀ ⊗ φφᵀ ⊗ B,    where A = Σ_{j<k} ∂_j l ∂_j lᵀ,

and B likewise on the right. A and B are carried from core to core, so a whole gradient costs about as much as
one more value, however many variables there are.

Features are scaled down with their degree. The norm of the train, which the ridge penalises, then counts high
degrees and interactions of many variables as large. Ranks grow along the loss's gradient for two neighbouring
cores, as in AMEn (Dolgov and Savostyanov), for as long as held-out points gain from it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array, qr, solve_positive, svd
from ttfit.tensor.sweeps import Sides, sweeps
from ttfit.tensor.symmetric import lower, unpacking
from ttfit.tensor.threads import chunks

# Points are summed in runs whose products stay in cache.
RUN = 256
# A bond grows if the loss falls along it at least this share as steeply as along the steepest.
STEEP = 0.1
# Growth ends after PATIENCE ranks in a row that each leave more than PROGRESS of the held-out error.
PATIENCE = 3
PROGRESS = 0.95
# Without noise, the ridge is this share of the total weight. It keeps the train small away from the samples.
RIDGE = 1e-7


class Samples(NamedTuple):
    """For each core the features (m, n) at m points, with the values and their weights (m,).

    With gradients: for each core the features' derivatives (m, n), the derivatives (m, d) that are wanted,
    and their weights (m,). A variable whose derivative is unknown has zeros in both.
    """

    features: Sequence[Array]
    values: Array
    weights: Array
    slopes: Sequence[Array] = ()
    gradients: Array | None = None
    gradient_weights: Array | None = None


class Side(NamedTuple):
    """The cores on one side at each point: their product, and with gradients A and Σ_j g_j·∂_j l."""

    product: Array
    squares: Array | None = None
    correlation: Array | None = None


def _matrices(features: Array, core: Array) -> Array:
    return (features @ core.transpose(1, 0, 2).reshape(core.shape[1], -1)).reshape(-1, *core.shape[::2])


def _times(rows: Array, matrices: Array) -> Array:
    return np.einsum("ma,mab->mb", rows, matrices)


def _outer(first: Array, second: Array) -> Array:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def _packed(matrices: Array) -> Array:
    first, second = lower(matrices.shape[1])
    return matrices[:, first, second]


def _packed_square(rows: Array) -> Array:
    first, second = lower(rows.shape[1])
    return rows[:, first] * rows[:, second]


class GradientProblem:
    """A `sweeps.Problem`. The loss is the weighted squared error, plus `ridge` times the squared norm."""

    stride = 1
    centred = staticmethod(gauge.centred_first)
    split = staticmethod(gauge.split)

    def __init__(self, samples: Samples, ridge: float = 0.0) -> None:
        self.samples, self.ridge = samples, ridge

    def edge(self) -> Side:
        count = len(self.samples.values)
        if self.samples.gradients is None:
            return Side(np.ones((count, 1)))
        return Side(np.ones((count, 1)), np.zeros((count, 1, 1)), np.zeros((count, 1)))

    def advance(self, side: Side, k: int, core: Array, forward: bool) -> Side:
        samples, matrices = self.samples, _matrices(self.samples.features[k], core)
        if samples.gradients is None or side.correlation is None:
            return Side(_times(side.product, matrices))
        slope = _times(side.product, _matrices(samples.slopes[k], core))
        return Side(
            _times(side.product, matrices),
            matrices.transpose(0, 2, 1) @ side.squares @ matrices + slope[:, :, None] * slope[:, None],
            _times(side.correlation, matrices) + samples.gradients[:, [k]] * slope,
        )

    def opened(self, side: Side, k: int) -> tuple[Array, Array]:
        """The side with core k's features, as (m, r·n): for the value, and summed over the derivatives."""
        samples = self.samples
        plain = _outer(side.product, samples.features[k])
        if samples.gradients is None or side.correlation is None or samples.gradient_weights is None:
            return plain, np.zeros(plain.shape)
        own = _outer(side.product * samples.gradients[:, [k]], samples.slopes[k])
        return plain, samples.gradient_weights[:, None] * (
            _outer(side.correlation, samples.features[k]) + own
        )

    def solve(self, k: int, left: Side, right: Side, core: Array) -> Array:
        samples, (rank, size, next_rank) = self.samples, core.shape
        plain, derived = self.opened(left, k)
        moments = ((samples.weights * samples.values)[:, None] * plain + derived).T @ right.product
        packed: Array | float = 0.0
        for run in chunks(len(plain), RUN):
            packed = packed + self._moments(k, left, right, run)
        if samples.gradient_weights is not None:
            moments += plain.T @ (samples.gradient_weights[:, None] * right.correlation)
        packed = np.reshape(packed, (len(lower(rank)[0]), len(lower(size)[0]), -1))
        gram = packed[unpacking(rank)][:, :, unpacking(size)][..., unpacking(next_rank)]
        gram = gram.transpose(0, 2, 4, 1, 3, 5).reshape(core.size, core.size)
        gram.flat[:: core.size + 1] += self.ridge + 1e-14 * gram.diagonal()
        return solve_positive(gram, moments.ravel()).reshape(core.shape)

    def _moments(self, k: int, left: Side, right: Side, run: slice) -> Array:
        """These points' part of the normal matrix, with each of its three symmetric factors packed."""
        samples = self.samples
        before, own, after = map(
            _packed_square, (left.product[run], samples.features[k][run], right.product[run])
        )
        weighted = samples.weights[run, None] * before
        if samples.gradient_weights is None or left.squares is None or right.squares is None:
            return _outer(weighted, own).T @ after
        weights = samples.gradient_weights[run, None]
        a, b = _packed(left.squares[run]), _packed(right.squares[run])
        lefts = np.stack([weighted + weights * a, weights * before], axis=2)
        first = (lefts @ np.stack([own, _packed_square(samples.slopes[k][run])], axis=1)).reshape(
            len(own), -1
        )
        return first.T @ after + _outer(weights * before, own).T @ b


def residuals(samples: Samples, cores: Sequence[Array]) -> Samples:
    """The samples less the train's values and gradients."""
    problem = GradientProblem(samples._replace(gradients=None))
    rights, left, found = Sides(problem, cores, False), problem.edge(), []
    for k, core in enumerate(cores):
        if samples.gradients is not None:
            slope = _times(left.product, _matrices(samples.slopes[k], core))
            found.append(np.einsum("mb,mb->m", slope, rights.at(k).product))
        left = problem.advance(left, k, core, True)
    gradients = None if samples.gradients is None else samples.gradients - np.transpose(found)
    return samples._replace(values=samples.values - left.product[:, 0], gradients=gradients)


def loss(samples: Samples) -> float:
    """The weighted sum of the squares of the values and gradients."""
    total = samples.weights @ samples.values**2
    if samples.gradients is not None and samples.gradient_weights is not None:
        total += samples.gradient_weights @ (samples.gradients**2).sum(axis=1)
    return float(total)


def grown(samples: Samples, cores: Sequence[Array], most_rank: int) -> list[Array]:
    """Nearly the same train, with one more rank at each bond where that would lower the loss steeply."""
    errors, cores = residuals(samples, cores), gauge.centred_first(cores)
    problem, originals, found = GradientProblem(errors), list(cores), {}
    rights, left = Sides(problem, originals, False), problem.edge()
    for k in range(len(cores) - 1):
        cores[k], rest = gauge.split(cores[k])
        cores[k + 1] = gauge.from_left(rest, cores[k + 1])
        (plain, derived) = problem.opened(left, k)
        (beyond, derived_beyond) = problem.opened(rights.at(k + 1), k + 1)
        moments = (
            (errors.weights * errors.values)[:, None] * plain + derived
        ).T @ beyond + plain.T @ derived_beyond
        columns = cores[k].reshape(-1, len(rest))
        rows = qr(originals[k + 1].transpose(2, 1, 0).reshape(beyond.shape[1], -1))[0]
        if columns.shape[1] < min(most_rank, *moments.shape):
            moments -= columns @ (columns.T @ moments)
            found[k] = svd(moments - moments @ rows @ rows.T)
        left = problem.advance(left, k, cores[k], True)
    steepest, size = max((values[0] for _, values, _ in found.values()), default=0), np.linalg.norm(cores[-1])
    shapes = [core.shape for core in cores]
    for k, (columns, values, rows) in found.items():
        if values[0] > STEEP * steepest:
            cores[k], cores[k + 1] = (
                np.pad(cores[k], ((0, 0), (0, 0), (0, 1))),
                np.pad(cores[k + 1], ((0, 1), (0, 0), (0, 0))),
            )
            cores[k][: shapes[k][0], :, -1] = columns[:, 0].reshape(shapes[k][:2])
            weight = 1e-4 * (size if k + 2 == len(cores) else 1.0)
            cores[k + 1][-1, :, : shapes[k + 1][2]] = weight * rows[0].reshape(shapes[k + 1][:0:-1]).T
    return cores


def refit(
    fitted: Samples, held_out: Samples, cores: Sequence[Array], most_rank: int, enough: float, noisy: bool
) -> list[Array]:
    """Sweep and grow ranks from `cores`, and return the iterate with the least held-out error.

    Ranks stop growing at `most_rank`, or at the relative error `enough`. If the samples may be `noisy`, the
    ridge is the ratio of noise to signal variance, with the held-out error taken as the noise.
    """
    size = loss(held_out) or 1.0

    def error(trial: Sequence[Array]) -> float:
        return float(np.sqrt(loss(residuals(held_out, trial)) / size))

    best, least, stalls = list(cores), error(cores), -1
    while least > enough and stalls < PATIENCE:
        ridge = min(least, 1) ** 2 * fitted.weights.mean() if noisy else RIDGE * fitted.weights.sum()
        start = grown(fitted, cores, most_rank) if stalls >= 0 else cores
        found = error(cores := next(sweeps(GradientProblem(fitted, ridge), start)))
        stalls = 0 if found < PROGRESS * least else stalls + 1
        if found < least:
            best, least = list(cores), found
    return best

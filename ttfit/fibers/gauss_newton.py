"""Gauss-Newton on fibers. It moves all cores at once, and so converges where ALS is very slow.

Write the train with left-orthogonal cores U_k, and again with right-orthogonal cores V_k. Its tangent space
consists of the sums Σ_k U₁ ⋯ U_{k−1} D_k V_{k+1} ⋯ V_d. Conjugate gradients solve JᵀJ D = Jᵀ residual for
the D_k without forming the Jacobian J. The D_k are not unique, but that does no harm: the system is
consistent, and all its solutions give the same train.

A fiber along axis m has the values l G_m r. The change of l is carried forwards by δl' = δl V_k + l D_k, that
of r backwards by δr' = U_k δr + D_k r, and the values change by δl V_m r + l D_m r + l U_m δr.
So the pair [l, δl] passes a core by the matrix [[U, D], [0, V]], and [r, δr] by [[Vᵀ, Dᵀ], [0, Uᵀ]].
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ttfit.fibers.preconditioner import Preconditioner
from ttfit.fibers.problem import FiberProblem, as_matrix
from ttfit.tensor import gauge
from ttfit.tensor.linalg import EPSILON, Array
from ttfit.tensor.padding import ALIGNMENT, Packed, aligned_zeros, by_node
from ttfit.tensor.threads import parallel_map, totals
from ttfit.tensor.train import TensorTrain

# Conjugate gradients compare the linear model with the true loss after every so many iterations.
CHECK_EVERY = 8
# The iterations of one Gauss-Newton step, and of all steps together.
MOST_ITERATIONS, ALL_ITERATIONS = 200, 800
# The fit has converged when what is left to gain is this share of the squared error that the noise causes.
NEGLIGIBLE = 0.015
# A step counts as linear if its gain differs from the prediction by less than this share.
LINEARITY = 0.002
# Single precision repays its compilation from this many values times variables. It is accurate enough while
# the mean square of l ⊗ r, which is one for random fibers, stays below MOST_LEVERAGE.
LEAST_SINGLE, MOST_LEVERAGE = 2e6, 1e8


class Tangent:
    """The Jacobian at one train. A change is one flat vector of all the D_k."""

    def __init__(self, problem: FiberProblem, cores: Sequence[Array]) -> None:
        self.problem = problem
        self.v = problem.centred(cores)
        self.u = gauge.mirrored(problem.centred(gauge.mirrored(cores)))
        self.ends = np.cumsum([core.size for core in self.v])
        self._ranks = [1, *(core.shape[2] for core in self.v)]
        self._tiles = problem.tiles(self._ranks, 2)
        self.precondition = Preconditioner(problem, self.u, self.v)
        self._pack()
        # Conjugate gradients need few digits, as long as the gradient that they start from is exact.
        single = problem.count * len(self.u) > LEAST_SINGLE and self.precondition.leverage < MOST_LEVERAGE
        self._quick_train = self._train.copied(np.float32) if single else self._train

    def _pack(self) -> None:
        """Lay out the arrays of `kernels.fiber_pass`, and record where the entries of each D_k lie in them.

        The train has six arrays for each core. Three lead out to a fiber's axis (from the left, from the
        right, and onto the fiber), and three lead back. The sums have one array for each way back.
        """
        kinds = []
        for u, v in zip(self.u, self.v):
            zero, ut, vt = np.zeros_like(u), u.transpose(2, 1, 0), v.transpose(2, 1, 0)
            rows = np.vstack([as_matrix(zero), as_matrix(v), as_matrix(u)])
            outwards = [
                by_node(_stacked(u, zero, v), ALIGNMENT),
                by_node(_stacked(vt, zero.transpose(2, 1, 0), ut), ALIGNMENT),
                rows[None],
            ]
            back = [
                by_node(vt, ALIGNMENT),
                by_node(u, ALIGNMENT),
                np.vstack([as_matrix(vt), as_matrix(u)]).T[None],
            ]
            sums = [
                by_node(zero, ALIGNMENT),
                by_node(zero.transpose(2, 1, 0), ALIGNMENT),
                as_matrix(zero)[None],
            ]
            kinds.append([*outwards, *back, *sums])
        arrays = [array for kind in zip(*kinds) for array in kind]
        self._train, self._sums = Packed.of(arrays[: 6 * len(kinds)]), Packed.of(arrays[6 * len(kinds) :])

        def places(packed: Packed, shift: int) -> Array:
            parts = []
            for k, (rank, size, next_rank) in enumerate(core.shape for core in self.u):
                forward, backward, own = (packed.positions(kind * len(kinds) + k) for kind in range(3))
                three = (
                    forward[:, :rank, shift * next_rank :][:, :, :next_rank].transpose(1, 0, 2),
                    backward[:, :next_rank, shift * rank :][:, :, :rank].transpose(2, 0, 1),
                    own[0, : rank * next_rank].reshape(rank, next_rank, size).transpose(0, 2, 1),
                )
                parts.append(np.reshape(three, (3, -1)))
            return np.hstack(parts)

        self._in_train, self._in_sums = places(self._train, 1), places(self._sums, 0)

    def unflatten(self, change: Array) -> list[Array]:
        return [part.reshape(core.shape) for part, core in zip(np.split(change, self.ends[:-1]), self.v)]

    def normal(self, change: Array) -> tuple[Array, float]:
        """JᵀJ·change and |J·change|²."""
        size = float(np.abs(change).max()) or 1.0  # keeps single precision from underflowing
        image, squares = self._there_and_back(self._quick_train, change / size, 0.0)
        return image * size, squares * size**2

    def _there_and_back(self, train: Packed, change: Array, minus: float) -> tuple[Array, float]:
        """Jᵀt and |t|², for t = J·change − minus·values."""
        train.table[self._in_train] = change

        def run(tiles: Array) -> tuple[Array, float]:
            sums = Packed(aligned_zeros(len(self._sums.table), train.table.dtype), self._sums.layout)
            squares = self.problem.run(train, self._ranks, tiles, minus, sums)
            return sums.table.take(self._in_sums).sum(axis=0, dtype=float), squares

        pulled, squares = totals(parallel_map(run, self._tiles))
        return pulled, squares

    def descent(self) -> Array:
        """Jᵀ·residual. The train itself is the change whose only nonzero part is its last core."""
        itself = np.zeros(self.ends[-1])
        itself[-self.u[-1].size :] = self.u[-1].ravel()
        return -self._there_and_back(self._train, itself, 1.0)[0]

    def moved(self, change: Array) -> list[Array]:
        """The cores of the train plus a change. The sum has twice the ranks, and is rounded back."""
        changes = self.unflatten(change)
        changes[-1] = changes[-1] + self.u[-1]
        cores = list(map(_stacked, self.u, changes, self.v))
        cores[0] = cores[0][:1]
        cores[-1] = cores[-1][:, :, 1:]
        return TensorTrain(cores).round(ranks=[core.shape[2] for core in self.v[:-1]]).cores


def _stacked(u: Array, d: Array, v: Array) -> Array:
    """The core whose matrices are [[u, d], [0, v]]."""
    return np.concatenate([np.concatenate([u, d], axis=2), np.concatenate([np.zeros_like(v), v], axis=2)])


def gauss_newton(problem: FiberProblem, start: Sequence[Array]) -> Iterator[list[Array]]:
    """The cores after each step, until what is left to gain is negligible beside the noise."""
    cores, iterations = list(start), 0
    # Noise alone gives the fitted train a squared error of about this share of the loss.
    share = min(problem.parameters(cores) / problem.count, 1.0)
    loss = problem.loss(cores)
    while iterations < ALL_ITERATIONS and loss > problem.count * (4 * EPSILON) ** 2:
        tangent = Tangent(problem, cores)
        change, gains, solved = _conjugate_gradients(tangent, loss, NEGLIGIBLE * share)
        iterations += len(gains) + CHECK_EVERY  # setting up a step costs about as much
        for length in (1.0, 0.5, 0.2, 0.05):
            trial = tangent.moved(length * change)
            if (gain := loss - problem.loss(trial)) > 0:
                break
        else:
            return
        del tangent  # free its memory before the next one is built
        cores, loss = trial, loss - gain
        yield cores
        negligible = NEGLIGIBLE * share * loss
        # If the step gained exactly what the linear model predicted, a new linear model would add nothing.
        as_predicted = abs(sum(gains) - gain) < min(negligible, LINEARITY * gain)
        if solved and (as_predicted or gain < 4 * negligible):
            return


def _conjugate_gradients(tangent: Tangent, loss: float, negligible: float) -> tuple[Array, list[float], bool]:
    """Minimise |residuals − J·change|². Returns the change, each iteration's gain, and whether it converged.

    It converges when five iterations gain a `negligible` share of the loss. It gives up earlier if the linear
    model errs by more than the latest iterations have gained.
    """
    gradient = tangent.descent()
    change, direction = np.zeros_like(gradient), tangent.precondition(gradient)
    norm = gradient @ direction
    gains: list[float] = []
    while norm > 0:
        image, squares = tangent.normal(direction)
        length = norm / squares
        change += length * direction
        gains.append(length * norm)
        predicted = loss - sum(gains)
        if len(gains) >= 5 and sum(gains[-5:]) < negligible * predicted:
            break
        if predicted < 1e-6 * loss or len(gains) == MOST_ITERATIONS:
            return change, gains, False
        if len(gains) % CHECK_EVERY == 0:
            nonlinearity = tangent.problem.loss(tangent.moved(change)) - predicted
            if nonlinearity > sum(gains[-CHECK_EVERY:]):
                return change, gains, False
        gradient -= length * image
        descent = tangent.precondition(gradient)
        norm, previous = gradient @ descent, norm
        direction = descent + norm / previous * direction
    return change, gains, True

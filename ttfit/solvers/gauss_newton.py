"""Gauss-Newton on fibers, which moves all cores at once where ALS creeps.

Write the train with left-orthogonal cores U_k and with right-orthogonal ones V_k. Its small changes are
Σ_k U₁ ⋯ U_{k−1} D_k V_{k+1} ⋯ V_d with D_k ⊥ U_k for k < d. These terms are orthogonal to each other over
the whole grid, and nearly so on random fibers, so conjugate gradients solve JᵀJ D = Jᵀ residual without
forming the Jacobian J. The cross's fibers crowd on a few nodes; to even that out, each node's block of
JᵀJ is approximated by the Kronecker product of its two partial traces, and inverted.

A fiber along m has the values l G_m r. The change of l is carried forwards by δl' = δl V_k + l D_k, that
of r backwards by δr' = U_k δr + D_k r, and the values change by δl V_m r + l D_m r + l U_m δr.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ttfit.solvers.fibers import FiberProblem, as_matrix, outer_rows
from ttfit.solvers.sweeps import right_sides
from ttfit.tensor import gauge
from ttfit.tensor.groups import Groups
from ttfit.tensor.linalg import EPSILON, Array
from ttfit.tensor.threads import spread
from ttfit.tensor.train import TensorTrain

FIRST_CG_STEPS = 15
MOST_CG_STEPS = 120
ALL_CG_STEPS = 800
# Converged: what is left to gain is this share of the error that the noise must leave anyway.
NEGLIGIBLE = 0.004
# Keeps the preconditioner from magnifying directions that few fibers see.
DAMPING = 1e-3


class _Half:
    """The part of J that runs through the cores on one side of each fiber's axis.

    `vectors` are the l, and `cores` the V, both in the order and orientation in which this side meets them.
    """

    def __init__(
        self, vectors: list[Array], cores: list[Array], groups: list[Groups], own: list[slice]
    ) -> None:
        self.vectors, self.groups, self.own = vectors, groups, own
        self.slices = [core.transpose(1, 0, 2).copy() for core in cores]
        self.transposed = [core.transpose(1, 2, 0).copy() for core in cores]
        # Each row holds δl then l, so that one product with V stacked on D carries the change.
        self.joined = [np.zeros((len(vector), 2 * vector.shape[1])) for vector in vectors]
        for joined, vector, rows in zip(self.joined, vectors, own):
            # Only fibers still ahead are ever used, and memory that is never touched costs nothing.
            ahead = slice(min(rows.start, own[-1].start), max(rows.stop, own[-1].stop))
            joined[ahead, vector.shape[1] :] = vector[ahead]
        self.adjoints = [np.empty_like(vector) for vector in vectors]

    def forward(self, changes: Sequence[Array]) -> list[Array]:
        """δl for each axis's own fibers."""
        from ttfit.tensor import kernels

        for k in range(len(changes) - 1):
            stacked = np.concatenate([self.slices[k], changes[k].transpose(1, 0, 2)], axis=1)
            kernels.carry(self.joined[k], stacked, *self.groups[k], self.joined[k + 1])
        return [joined[own, : joined.shape[1] // 2] for joined, own in zip(self.joined, self.own)]

    def backward(self, pulls: Sequence[Array]) -> list[Array]:
        """The transpose of `forward`."""
        from ttfit.tensor import kernels

        totals = [np.zeros_like(slices) for slices in self.slices]
        for k in range(len(pulls) - 1, -1, -1):
            self.adjoints[k][self.own[k]] = pulls[k]
            if k + 1 < len(pulls):
                kernels.collect(self.vectors[k], self.adjoints[k + 1], *self.groups[k], totals[k])
                kernels.carry(self.adjoints[k + 1], self.transposed[k], *self.groups[k], self.adjoints[k])
        return [total.transpose(1, 0, 2) for total in totals]


class Tangent:
    """The Jacobian at one train. A change is one flat vector of all the D_k."""

    def __init__(self, problem: FiberProblem, cores: Sequence[Array]) -> None:
        self.problem = problem
        self.v = problem.centred(cores)
        self.u = gauge.mirrored(problem.centred(gauge.mirrored(cores)))
        lefts, rights = problem.vectors(self.u, True), problem.vectors(self.v, False)
        self.halves = (
            _Half(lefts, self.v, problem.after, problem.own),
            _Half(rights[::-1], gauge.mirrored(self.u), problem.before[::-1], problem.own[::-1]),
        )
        self.lefts = [left[own] for left, own in zip(lefts, problem.own)]
        self.rights = [right[own] for right, own in zip(rights, problem.own)]
        self.pairs = [outer_rows(left, right) for left, right in zip(self.lefts, self.rights)]
        self.ends = np.cumsum([core.size for core in self.v])
        self.heavy = problem.nodes.size * max(core.shape[2] for core in cores) > 3e5
        self._inverses = list(self._inverse_marginals())

    def _inverse_marginals(self) -> Iterator[tuple[Array, Array]]:
        left, rights = self.problem.edge(), right_sides(self.problem, self.v)[::-1]
        for k, core in enumerate(self.u):
            first, second = self.problem.marginals(k, left, rights.pop())
            traces = np.einsum("iaa->i", first)[:, None, None]
            floor = DAMPING * float(traces.mean()) or 1.0
            yield (
                np.linalg.inv(first + floor / len(core) * np.eye(len(core))) * (traces + floor),
                np.linalg.inv(second + floor / core.shape[2] * np.eye(core.shape[2])),
            )
            left = self.problem.advance(left, k, core, True)

    def precondition(self, gradient: Array) -> Array:
        return np.concatenate(
            [
                self.project(k, (first @ part.transpose(1, 0, 2) @ second).transpose(1, 0, 2)).ravel()
                for k, (part, (first, second)) in enumerate(zip(self.unflatten(gradient), self._inverses))
            ]
        )

    def unflatten(self, change: Array) -> list[Array]:
        return [part.reshape(core.shape) for part, core in zip(np.split(change, self.ends[:-1]), self.v)]

    def apply(self, change: Array) -> list[Array]:
        """J·change, as the change of each axis's fiber values."""
        changes = self.unflatten(change)
        tasks = zip(self.halves, (changes, gauge.mirrored(changes)))
        dl, dr = spread(lambda task: task[0].forward(task[1]), tasks, self.heavy)

        def values(k: int) -> Array:
            total = self.pairs[k] @ as_matrix(changes[k])
            total += outer_rows(dl[k], self.rights[k]) @ as_matrix(self.v[k])
            total += outer_rows(self.lefts[k], dr[-1 - k]) @ as_matrix(self.u[k])
            return total * self.problem.weights[k]

        return spread(values, range(len(changes)), self.heavy)

    def transpose(self, values: Sequence[Array]) -> Array:
        """Jᵀ·values, projected on the allowed changes."""

        def side(forward: bool) -> list[Array]:
            cores = self.v if forward else [core.transpose(2, 1, 0) for core in self.u]
            pulls = [
                np.einsum(
                    "fab,fb->fa", (block @ as_matrix(core).T).reshape(len(block), *core.shape[::2]), other
                )
                for block, core, other in zip(values, cores, self.rights if forward else self.lefts)
            ]
            return (
                self.halves[0].backward(pulls)
                if forward
                else gauge.mirrored(self.halves[1].backward(pulls[::-1]))
            )

        parts = []
        for k, (first, second) in enumerate(zip(*spread(side, (True, False), self.heavy))):
            own = (self.pairs[k].T @ values[k]).reshape(*first.shape[::2], -1).transpose(0, 2, 1)
            parts.append(self.project(k, first + second + own).ravel())
        return np.concatenate(parts)

    def project(self, k: int, change: Array) -> Array:
        if (space := self.problem.subspaces[k]) is not None:
            change = space @ (space.T @ change)
        change = change.reshape(-1, change.shape[2])
        if k + 1 == len(self.u):
            return change
        basis = self.u[k].reshape(change.shape)
        return change - basis @ (basis.T @ change / self.u[k].shape[1])

    def moved(self, change: Array) -> list[Array]:
        """The train plus a change, which has twice its ranks, rounded back."""
        changes = self.unflatten(change)
        changes[-1] = changes[-1] + self.u[-1]
        cores = [
            np.concatenate([np.concatenate([u, d], axis=2), np.concatenate([np.zeros_like(v), v], axis=2)])
            for u, d, v in zip(self.u, changes, self.v)
        ]
        cores[0] = cores[0][:1]
        cores[-1] = cores[-1][:, :, 1:]
        return TensorTrain(cores).round(ranks=[core.shape[2] for core in self.v[:-1]]).cores


def gauss_newton(problem: FiberProblem, start: Sequence[Array]) -> Iterator[list[Array]]:
    """The cores after each step, until a step gains nothing that matters beside the noise."""
    cores = list(start)
    share = min(problem.parameters(cores) / problem.count, 1.0)
    residuals = problem.residuals(cores)
    loss = _squared(residuals)
    allowed, left = FIRST_CG_STEPS, ALL_CG_STEPS
    while left > 0 and loss > problem.count * (4 * EPSILON) ** 2:
        tangent = Tangent(problem, cores)
        change, gains = _conjugate_gradients(tangent, residuals, loss, NEGLIGIBLE * share, allowed)
        left -= len(gains) + 5
        for length in (1.0, 0.5, 0.2, 0.05):
            trial = tangent.moved(length * change)
            residuals = problem.residuals(trial)
            if (gain := loss - _squared(residuals)) > 0:
                break
        else:
            return
        del tangent  # before the next one is built
        cores, loss = trial, loss - gain
        yield cores
        if gain < 4 * NEGLIGIBLE * share * loss and len(gains) < allowed:
            return
        # Far from the solution the linear model is wrong, and solving it well is wasted.
        allowed = min(3 * allowed, MOST_CG_STEPS) if gain > 0.6 * sum(gains) else max(allowed // 2, 8)


def _conjugate_gradients(
    tangent: Tangent, residuals: list[Array], loss: float, negligible: float, most: int
) -> tuple[Array, list[float]]:
    """Minimise |residuals − J·change|² until five steps gain a negligible share. Also each step's gain."""
    gradient = tangent.transpose(residuals)
    change, direction = np.zeros_like(gradient), tangent.precondition(gradient)
    norm = gradient @ direction
    gains: list[float] = []
    while norm > 0 and len(gains) < most:
        image = tangent.apply(direction)
        length = norm / _squared(image)
        change += length * direction
        gains.append(length * norm)
        remaining = loss - sum(gains)
        if remaining < 1e-6 * loss or (len(gains) >= 5 and sum(gains[-5:]) < negligible * remaining):
            break
        gradient -= length * tangent.transpose(image)
        descent = tangent.precondition(gradient)
        norm, previous = gradient @ descent, norm
        direction = descent + norm / previous * direction
    return change, gains


def _squared(blocks: Sequence[Array]) -> float:
    return float(sum(np.vdot(block, block) for block in blocks))

"""The square of a train as a probability distribution.

Let all cores but the first be right-orthonormal under the axes' measures. The marginal density of the first k
variables is then the squared norm of the product of the first k cores, so each variable can be drawn in turn
from its exact conditional distribution. Cores are piecewise quadratic on continuous axes, which makes that
distribution cheap to invert.

See Cui and Dolgov, "Deep composition of tensor trains using squared inverse Rosenblatt transports" (2022).
"""

import math
from collections.abc import Collection
from functools import cached_property

import numpy as np

from ttfit.errors import InputError
from ttfit.model.algebra import interpolated
from ttfit.model.basis import Basis, Nodal, Polynomials, gauss_points
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.model.pieces import Pieces
from ttfit.tensor import gauge, symmetric
from ttfit.tensor.linalg import Array, leading_columns
from ttfit.tensor.threads import chunks, parallel_map, serial_blas
from ttfit.tensor.train import TensorTrain

DEGREE = 2
# Cells are halved until each errs by less than this share of the root's norm.
CELL_ERROR, MOST_CELLS = 3e-4, 256
# From Legendre polynomials on [−1, 1] to powers of t on [0, 1].
TO_POWERS = np.array([[1.0, -1, 1], [0, 2, -6], [0, 0, 6]])


def piecewise_root(model: Model, axes: Domain, rtol: float) -> Model:
    """A model on a box within `axes` as a piecewise quadratic one on `axes`, zero outside that box.

    The result is rounded to `rtol`, and equals the model up to a constant factor.
    """
    values, weights = model.weighted()
    rounded = values.weighted(weights).round(rtol).cores
    rules, (cores, _) = model.rules(), gauge.right_orthogonal(rounded)
    bases: list[Basis] = []
    result, centre = [], cores[0]
    for position, k in enumerate(model.order):
        box, own, scale = model.axes[k], model.pieces[position], np.sqrt(rules[position][1])[:, None]
        core = gauge.split(centre)[0] if position + 1 < len(cores) else centre
        if box.continuous:
            basis = Polynomials(own.table.shape[2] - 1, tuple(own.breaks[1:-1]))
            breaks = _cells(basis.pieces(interpolated(centre / np.linalg.norm(centre) / scale, basis)))
            inner = Polynomials(DEGREE, tuple(breaks[1:-1]))
            at_points = basis.pieces(interpolated(core / scale, basis)).at(
                gauss_points(breaks, DEGREE + 1)[0]
            )
            before, after = (int(inside != outside) for inside, outside in zip(box.bounds, axes[k].bounds))
            knots = axes[k].to_unit(box.from_unit(breaks))[1 - before : len(breaks) - 1 + after]
            bases.append(Polynomials(DEGREE, tuple(knots.tolist())))
            padding = ((0, 0), (before * (DEGREE + 1), after * (DEGREE + 1)), (0, 0))
            result.append(np.pad(interpolated(at_points, inner), padding))
        else:
            bases.append(Nodal(axes[k]))
            result.append(core / scale)
        if position + 1 < len(cores):
            centre = gauge.from_left(gauge.split(centre)[1], cores[position + 1])
    return Model(TensorTrain(result), axes, bases, order=model.order)


def _cells(centre: Pieces) -> Array:
    """Breaks between which quadratics match a core of norm one."""
    breaks, count = centre.breaks, DEGREE + 4
    while True:
        fine = Polynomials(count - 1, tuple(breaks[1:-1]))
        table = fine.pieces(interpolated(centre.at(gauss_points(breaks, count)[0]), fine)).table
        squares = (table**2).sum(axis=(0, 1)) / (2 * np.arange(count)[:, None] + 1) * np.diff(breaks) / 2
        # If the cells capture too little of the known norm, their points missed a narrow peak: halve them
        # all.
        coarse = (squares[DEGREE + 1 :].sum(axis=0) > CELL_ERROR**2) | (squares.sum() < 0.9)
        if not coarse.any() or len(breaks) + coarse.sum() > MOST_CELLS:
            return breaks
        breaks = np.sort(np.r_[breaks, ((breaks[1:] + breaks[:-1]) / 2)[coarse]])


class Square:
    """root² over its mean, as a density under the axes' measures. `log_mean` is that mean's logarithm."""

    @serial_blas()
    def __init__(self, root: Model) -> None:
        self.axes, self.order, self._bases = root.axes, root.order, root.bases
        for basis, k in zip(root.bases, root.order):
            if root.axes[k].continuous != (isinstance(basis, Polynomials) and basis.degree == DEGREE):
                raise InputError("this model is not the root of a density")
        self._scales = [_norms(basis)[:, None] for basis in root.bases]
        self._cores, exponent = gauge.right_orthogonal(
            [c * s for c, s in zip(root.train.cores, self._scales)]
        )
        if not (norm := float(np.linalg.norm(self._cores[0]))):
            raise InputError("the density is zero everywhere with these values")
        self._cores[0] = self._cores[0] / norm
        self.log_mean = 2 * (math.log(norm) + exponent * math.log(2))
        train = TensorTrain(core / scale for core, scale in zip(self._cores, self._scales))
        self.root = Model(train, root.axes, root.bases, order=root.order)

    @cached_property
    def _tables(self) -> list[tuple[Array, Array]]:
        """For each core, the `masses` and the `table` of `draw_variable`."""
        tables = []
        for basis, core, scale in zip(self._bases, self._cores, self._scales):
            rank, terms = len(core), DEGREE + 1 if isinstance(basis, Polynomials) else 1
            by_cell = core.reshape(rank, core.shape[1] // terms, -1).transpose(1, 0, 2)
            rows, columns = symmetric.lower(rank)
            masses = (by_cell @ by_cell.transpose(0, 2, 1))[:, rows, columns] * np.where(
                rows == columns, 1, 2
            )
            powers = TO_POWERS[:, :terms] @ (core / scale).reshape(rank, -1, terms, core.shape[2])
            table = powers.transpose(1, 0, 2, 3).reshape(len(by_cell), rank, -1)
            tables.append((np.ascontiguousarray(np.cumsum(masses, axis=0)), np.ascontiguousarray(table)))
        return tables

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Coordinates (count, d) of independent draws."""
        from ttfit.densities.kernels import draw_variable

        points, tables = rng.random((count, len(self.axes))), self._tables

        def fill(part: slice) -> None:
            size = part.stop - part.start
            states, cells, places = np.ones((size, 1)), np.empty(size, np.int64), np.empty(size)
            for k, basis, (masses, table) in zip(self.order, self._bases, tables):
                out = np.empty((size, table.shape[2] // (DEGREE + 1)))
                draw_variable(states, masses, table, points[part, k].copy(), cells, places, out)
                states, axis = out, self.axes[k]
                if isinstance(basis, Polynomials):
                    points[part, k] = axis.from_unit(
                        basis.breaks[cells] + places * np.diff(basis.breaks)[cells]
                    )
                else:
                    points[part, k] = axis.nodes[cells]

        parallel_map(fill, chunks(count, 8_192))
        return points

    @serial_blas()
    def log_density(self, coordinates: Array, shown: Collection[int] | None = None) -> Array:
        """At points (m, d). With `shown`, of those axes alone; the other columns are then ignored."""
        with np.errstate(divide="ignore"):
            if shown is None or len(shown) == len(self.axes):
                return 2 * np.log(np.abs(self.root.evaluate(coordinates)))
            parts = chunks(len(coordinates), max(2**20 // max(self.root.ranks) ** 2, 1))
            return np.concatenate(
                [np.empty(0), *(self._log_marginal(coordinates[part], shown) for part in parts)]
            )

    def _log_marginal(self, coordinates: Array, shown: Collection[int]) -> Array:
        """Carries Gram matrices along the train. The orthonormal cores after the last shown drop out."""
        grams, logs, done = np.ones((1, 1, 1)), np.zeros(len(coordinates)), 0
        for position in sorted(map(self.order.index, shown)):
            k = self.order[position]
            factors = (
                self.root.pieces[position].at(self.axes[k].to_unit(coordinates[:, k])).transpose(1, 0, 2)
            )
            grams = factors.mT @ self._integrated(grams, range(done, position)) @ factors
            traces, done = np.maximum(np.trace(grams, axis1=1, axis2=2), 0), position + 1
            grams, logs = grams / np.where(traces > 0, traces, 1)[:, None, None], logs + np.log(traces)
        return logs

    def _integrated(self, grams: Array, positions: range) -> Array:
        """Gram matrices (m, r, r), carried through cores whose variables are integrated out."""
        count, rank = grams.shape[:2]
        if positions and count > rank**2:
            # The map is linear, so it is cheaper to carry a basis.
            images = self._integrated(np.eye(rank**2).reshape(-1, rank, rank), positions)
            return np.tensordot(grams.reshape(count, -1), images, 1)
        for position in positions:
            grams = sum((factor.T @ grams @ factor for factor in self._slices[position]), np.zeros((1, 1, 1)))
        return grams

    @cached_property
    def _slices(self) -> list[Array]:
        """For each core W, the fewest matrices Aⱼ with mean(WᵀGW) = Σⱼ AⱼᵀGAⱼ."""
        flat = [core.transpose(1, 0, 2).reshape(core.shape[1], -1) for core in self._cores]
        return [
            (leading_columns(rows, len(rows), rtol=1e-12).T @ rows).reshape(-1, len(core), core.shape[2])
            for rows, core in zip(flat, self._cores)
        ]


def _norms(basis: Basis) -> Array:
    """The root mean square of each basis function."""
    if isinstance(basis, Polynomials):
        return np.sqrt(np.outer(np.diff(basis.breaks) / 2, 1 / (2 * np.arange(basis.degree + 1) + 1))).ravel()
    return np.full(basis.size, 1 / math.sqrt(basis.size))


def log_stretch(axes: Domain, coordinates: Array) -> Array:
    """What to add to a log density in the variables' own units, to get one under the axes' unit measures."""
    logs = np.zeros(len(coordinates))
    for axis, column in zip(axes, coordinates.T):
        logs += np.log(2 / axis.unit_slope(column) if axis.continuous else len(axis.nodes))
    return logs

"""A product grid of states, and tables on it: interpolating them, and converting them to and from trains."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ttfit.bellman.feedback import model_axes
from ttfit.bellman.plant import Plant
from ttfit.bellman.quadratic import time_basis
from ttfit.model.basis import Polynomials
from ttfit.model.model import Model
from ttfit.tensor.dense import tt_svd
from ttfit.tensor.linalg import Array, deviation
from ttfit.tensor.train import TensorTrain

# This bounds the time of a call of the policy.
MOST_RANK = 200


@dataclass(frozen=True, eq=False)
class StateGrid:
    """`nodes` lists the nodes of each axis. A table has one entry for each of `points`."""

    plant: Plant
    nodes: list[Array]

    @cached_property
    def shape(self) -> Array:
        return np.array([len(nodes) for nodes in self.nodes])

    @cached_property
    def points(self) -> Array:
        return np.stack(np.meshgrid(*self.nodes, indexing="ij"), axis=-1).reshape(-1, len(self.nodes))

    def table_of(self, model: Model) -> Array:
        """A model's values (nodes,) at the first step. On a product grid that is much faster than a call."""
        nodes, axes = [*self.nodes, np.zeros(1)], model.axes
        units = [axes[k].to_unit(np.clip(nodes[k], *axes[k].bounds)) for k in model.order]
        return model.sampled(units).full().transpose(np.argsort(model.order)).ravel()

    def places(self, x: Array) -> Array:
        """The positions (m, d) of states as fractional indices, clipped to the grid."""
        columns = [np.interp(column, nodes, np.arange(len(nodes))) for column, nodes in zip(x.T, self.nodes)]
        return np.column_stack(columns)

    def interpolation_error(self, values: Array, places: Array) -> Array:
        """About how far the linear interpolant of `values` (nodes,) lies above the function at `places`.

        Along one axis that is (x − a)(b − x)·V″/2 in the cell [a, b]. V″ is the lesser of the second
        differences at a and b, or zero if their signs differ (the minmod limiter), so kinks cause no
        overshoot.
        """
        table, nearest, total = values.reshape(self.shape), places.round().astype(int), np.zeros(len(places))
        for k, nodes in enumerate(self.nodes):
            widths, cell = np.diff(nodes), np.minimum(places[:, k].astype(int), len(nodes) - 2)
            slopes = np.diff(np.moveaxis(table, k, -1)) / widths
            halves = np.diff(slopes) / (widths[1:] + widths[:-1])
            halves = np.pad(halves, [(0, 0)] * (table.ndim - 1) + [(1, 1)])
            others = np.delete(nearest, k, axis=1).T
            low, high = halves[*others, cell], halves[*others, cell + 1]
            limited = np.clip(low, np.minimum(high, 0), np.maximum(high, 0))
            share = places[:, k] - cell
            total += share * (1 - share) * widths[cell] ** 2 * limited
        return total

    @cached_property
    def inside(self) -> Array:
        """The nodes that lie in the box."""
        return np.flatnonzero(self.plant.states.outside(self.points).sum(axis=1) == 0)

    def sweep(
        self,
        places: Array,
        costs: Array,
        source: Array,
        values: Array,
        choices: Array,
        backwards: bool = False,
        steps: int = 1,
    ) -> float:
        """Apply Bellman's operator to `source`, into `values` and `choices`. Returns the mean change."""
        from ttfit.bellman.kernels import grid_sweep

        weights = self.plant.discount**steps * self.plant.disturbances.weights
        return grid_sweep(places, costs, weights, self.shape, source, values, choices, backwards)

    def model(self, table: Array, weights: list[Array], rtol: float, stepped: bool = False) -> Model:
        """The table (steps, nodes) as a train: linear between nodes, or if `stepped`, the nearest node's.

        The error of compression at a node counts by the product of its `weights` along the axes.
        """
        plant, d = self.plant, len(self.nodes)
        axes = model_axes(plant.states, np.array([nodes[[0, -1]] for nodes in self.nodes]).T, plant.horizon)
        dense = table.reshape((plant.horizon, *self.shape) if plant.horizon else tuple(self.shape))
        atol = rtol * deviation(table[:, self.inside]) * math.sqrt(table.size)
        train = tt_svd(dense * reduce(np.multiply.outer, weights), atol=atol, ranks=MOST_RANK)
        bases, cores = [time_basis(plant.horizon)] if plant.horizon else [], train.cores
        for axis, nodes, weight in zip(axes, self.nodes, weights):
            unit = axis.to_unit(nodes)
            core = cores[len(bases)] = cores[len(bases)] / weight[:, None]
            if not stepped:
                lines = np.stack([core[:, 1:] + core[:, :-1], core[:, 1:] - core[:, :-1]], axis=2) / 2
                cores[len(bases)] = lines.reshape(len(core), -1, core.shape[2])
            knots = (unit[1:] + unit[:-1]) / 2 if stepped else unit[1:-1]
            bases.append(Polynomials(0 if stepped else 1, tuple(knots.tolist())))
        return Model(TensorTrain(cores), axes, bases, order=[d] * bool(plant.horizon) + list(range(d)))

"""The model that a pass proposes: its values at entries, and importance sampling from it."""

import math
from functools import cached_property

import numpy as np

from ttfit.model.model import Model
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks
from ttfit.tensor.train import TensorTrain
from ttfit.tt_cross.grid import Grid


class Candidate:
    """A train of `values` at the grid's nodes, and with adaptive axes, the `model` between them."""

    def __init__(self, grid: Grid, values: TensorTrain, model: Model | None = None) -> None:
        self.grid, self.values, self._model = grid, values, model
        self.from_pass = True
        self._last_indices: Array | None = None

    @classmethod
    def of(cls, grid: Grid, model: Model) -> "Candidate":
        candidate = cls(grid, model.train, model) if grid.adaptive_axes else cls(grid, grid.values(model))
        candidate.from_pass = False
        return candidate

    @property
    def model(self) -> Model:
        return self._model or self.grid.model(self.values)

    def at(self, indices: Array) -> Array:
        """The values at entries (m, d). The last result is cached, since the same checks recur."""
        if indices is not self._last_indices:
            model, grid = self._model, self.grid
            self._last_values = (
                model.evaluate(grid.coordinates(indices)) if model else self.values.at(indices)
            )
            self._last_indices = indices
        return self._last_values

    @cached_property
    def _cells(self) -> tuple[TensorTrain, list[Array]]:
        """Values in cells that tile the axes, and each cell's share of its axis."""
        if self._model:
            return self._model.weighted()
        return self.values, [np.full(size, 1 / size) for size in self.values.shape]

    def rms(self, about: float) -> float:
        return self._model.rms(about) if self._model else (self.values - about).rms()

    def sample(self, about: float, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Entries drawn where the model is far from `about`, and their importance weights.

        Each variable in turn is drawn from a power of its conditional density under (model − about)². The
        weights are those of the equal mixture of all the powers. That includes the uniform density, so no
        weight exceeds the number of powers.
        """
        from ttfit.tt_cross.kernels import POWERS, draw_cells

        values, cells = self._cells
        cores = gauge.right_orthogonal((values - about).weighted(cells).cores)[0]
        order = self._model.order if self._model else range(len(cores))
        shares, logs = np.empty((count, len(cores))), np.zeros((POWERS, count))
        for part in chunks(count, max(2**21 // max(core[0].size for core in cores), 1)):
            size = part.stop - part.start
            state = np.ones((size, 1))
            for k, core, widths in zip(order, cores, cells):
                picks, densities, state = draw_cells(
                    state, core.transpose(0, 2, 1).copy(), widths, rng.random(size), part.start
                )
                logs[:, part] += np.log(densities + 1e-300)
                shares[part, k] = np.cumsum(widths)[picks] - widths[picks] * rng.random(size)
                state /= np.abs(state).max(axis=1, keepdims=True) + 1e-300
        weights = np.exp(math.log(POWERS) - np.logaddexp.reduce(logs, axis=0))
        return self.grid.indices_at(np.clip(shares, 0, 1)), weights

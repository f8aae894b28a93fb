"""A function seen as a tensor: `Grid` maps indices to coordinates, and `Tensor` caches the entries."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat

import numpy as np

from ttfit import limits
from ttfit.meter import Meter
from ttfit.model.algebra import reordered, restated
from ttfit.model.basis import Basis, Nodal, Polynomials, chebyshev_points
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array, qr
from ttfit.tensor.threads import chunks
from ttfit.tensor.train import TensorTrain, along, entry_count

CONTINUOUS_NODES = 33
# A failed value is replaced by the mean of two neighbours at this distance, in unit coordinates.
NUDGE, NEIGHBOUR_ATTEMPTS = 1e-9, 4
# Neighbours are tried for FIRST_TRIES failures. Each value that they recover allows EARNED_TRIES more.
FIRST_TRIES, EARNED_TRIES = 8, 3


class Grid:
    """Nodes for each axis (Chebyshev points on continuous ones), and the models that values there define.

    If `adaptive`, nodes can be added anywhere on the continuous axes, which `adaptive_axes` lists. A "share"
    of an axis is a quantile of its measure, from 0 to 1.
    """

    def __init__(
        self,
        domain: Domain,
        degree: int | None = None,
        continuous_nodes: int = CONTINUOUS_NODES,
        adaptive: bool = False,
    ) -> None:
        self.domain = domain
        self.adaptive_axes = [k for k, axis in enumerate(domain) if adaptive and axis.continuous]
        self.degree = None if degree is None else limits.whole_number("degree", degree, 0, limits.DEGREE)
        count = continuous_nodes if degree is None else degree + 1
        self.nodes = [
            axis.from_unit(chebyshev_points(count)) if axis.continuous else axis.nodes for axis in domain
        ]
        self.shape = tuple(map(len, self.nodes))
        self._all_nodes, self._offsets = np.concatenate(self.nodes), np.cumsum([0, *self.shape[:-1]])
        self._used = len(self._all_nodes)

    @property
    def entries(self) -> float:
        return math.inf if self.adaptive_axes else entry_count(self.shape)

    def coordinates(self, indices: Array) -> Array:
        return self._all_nodes[indices + self._offsets]

    def nodes_at(self, k: int, indices: Array) -> Array:
        return self._all_nodes[indices + self._offsets[k]]

    def units(self, k: int, indices: Array) -> Array:
        return self.domain[k].to_unit(self.nodes_at(k, indices))

    def add_nodes(self, k: int, units: Array) -> Array:
        """The indices of new nodes on an adaptive axis, at these unit coordinates."""
        return self._appended(k, self.domain[k].from_unit(units))

    def _appended(self, k: int, coordinates: Array) -> Array:
        first, self._used = self._used, self._used + len(coordinates)
        if self._used > len(self._all_nodes):
            self._all_nodes = np.concatenate([self._all_nodes, np.empty(self._used)])
        self._all_nodes[first : self._used] = coordinates
        return np.arange(first, self._used) - self._offsets[k]

    def indices(self, coordinates: Array) -> Array:
        """The entries at points (m, d); on axes that are not adaptive, at the nearest nodes."""
        columns = [
            self._appended(k, x)
            if k in self.adaptive_axes
            else np.searchsorted((nodes[1:] + nodes[:-1]) / 2, x)
            for k, (nodes, x) in enumerate(zip(self.nodes, coordinates.T))
        ]
        return np.stack(columns, axis=1)

    def index_at(self, k: int, shares: Array) -> Array:
        """The nodes of axis k at these shares of its measure."""
        if k in self.adaptive_axes:
            return self._appended(k, self.domain[k].quantile(shares))
        return np.minimum((shares * self.shape[k]).astype(np.int64), self.shape[k] - 1)

    def indices_at(self, shares: Array) -> Array:
        indices = np.minimum((shares * self.shape).astype(np.int64), np.array(self.shape) - 1)
        for k in self.adaptive_axes:
            indices[:, k] = self.index_at(k, shares[:, k])
        return indices

    def shares(self, indices: Array) -> Array:
        """The inverse of `indices_at`."""
        from scipy.special import ndtr

        shares = (indices + 0.5) / self.shape
        for k in self.adaptive_axes:
            law, column = self.domain[k].distribution, indices[:, k]
            shares[:, k] = (
                ndtr(law.scores(self.nodes_at(k, column))) if law else (self.units(k, column) + 1) / 2
            )
        return shares

    def random_indices(self, rng: np.random.Generator, count: int) -> Array:
        return self.indices_at(rng.random((count, len(self.shape))))

    @cached_property
    def bases(self) -> list[Basis]:
        return [
            Nodal(axis)
            if axis.categorical or (self.degree is None and not axis.continuous)
            else Polynomials(size - 1 if self.degree is None else min(self.degree, size - 1))
            for axis, size in zip(self.domain, self.shape)
        ]

    @cached_property
    def _designs(self) -> list[Array | None]:
        return [
            basis.design(axis.to_unit(nodes)) if isinstance(basis, Polynomials) else None
            for basis, axis, nodes in zip(self.bases, self.domain, self.nodes)
        ]

    @cached_property
    def _inverses(self) -> list[Array | None]:
        return [None if design is None else np.linalg.pinv(design) for design in self._designs]

    @cached_property
    def subspaces(self) -> list[Array | None]:
        """Orthonormal columns that span each axis's allowed node values; None where all are allowed."""
        return [None if d is None or d.shape[0] == d.shape[1] else qr(d)[0] for d in self._designs]

    def projected(self, train: TensorTrain) -> TensorTrain:
        """The nearest node values that the bases can represent."""
        transposed = [None if space is None else space.T for space in self.subspaces]
        return train.mapped(transposed).mapped(self.subspaces)

    def model(self, values: TensorTrain) -> Model:
        return Model(values.mapped(self._inverses), self.domain, self.bases)

    def ignore(self, k: int, nodes: Array) -> None:
        """Fit axis k's polynomials without the masked nodes, preferring low degrees if underdetermined."""
        if (design := self._designs[k]) is not None:
            decay, kept = 0.6 ** np.arange(design.shape[1]), ~nodes[:, None]
            self._inverses[k] = decay[:, None] * np.linalg.pinv(design * decay * kept, rcond=1e-13) * kept.T

    def values(self, model: Model) -> TensorTrain:
        """The values at the nodes of a model on any axes."""
        model = reordered(restated(model, self.domain), range(len(self.domain)))
        if model.bases == tuple(self.bases):
            return model.train.mapped(self._designs)
        return model.sampled([axis.to_unit(nodes) for axis, nodes in zip(self.domain, self.nodes)])


class Tensor:
    """The entries of a function on a grid, cached so that none is evaluated twice."""

    def __init__(self, meter: Meter, grid: Grid) -> None:
        self.meter, self.grid, self.shape = meter, grid, grid.shape
        self._known: dict[bytes, float] = {}
        self._any_failed = False
        self._tries = FIRST_TRIES
        self._key_type = np.min_scalar_type(2**31 if grid.adaptive_axes else max(grid.shape))

    @property
    def known(self) -> int:
        return len(self._known)

    def _keys(self, indices: Array) -> list[bytes]:
        compact = np.ascontiguousarray(indices, dtype=self._key_type)
        return compact.view(f"V{compact.itemsize * len(self.shape)}").ravel().tolist()

    def __call__(self, indices: Array) -> Array:
        keys, known = self._keys(indices), self._known
        new = dict(zip(keys, range(len(keys))))
        for key in new.keys() & known.keys():
            del new[key]
        if new:
            rows = indices if len(new) == len(keys) else indices[list(new.values())]
            values = self._evaluated(self.grid.coordinates(rows))
            known.update(zip(new, values.tolist()))
            if len(new) == len(keys):
                return values
        return self._recall(keys)

    def _evaluated(self, points: Array) -> Array:
        """The function's values. On adaptive axes, a failed one becomes the mean of two close neighbours."""
        values = self.meter(points)
        failed = np.flatnonzero(np.isnan(values))
        self._any_failed |= bool(len(failed))
        for attempt in range(1, NEIGHBOUR_ATTEMPTS + 1) if self.grid.adaptive_axes else ():
            # Inside a region of failures the neighbours fail too.
            if not len(failed := failed[: max(min(self._tries, self.meter.left // 2), 0)]):
                break
            values, beside = values.copy(), np.repeat(points[None, failed], 2, axis=0)
            for k in self.grid.adaptive_axes:
                axis = self.grid.domain[k]
                beside[..., k] = axis.from_unit(
                    axis.to_unit(beside[..., k]) + attempt * NUDGE * np.array([[-1], [1]])
                )
            values[failed] = self.meter(beside.reshape(-1, len(self.shape))).reshape(2, -1).mean(axis=0)
            self._tries += EARNED_TRIES * int(np.isfinite(values[failed]).sum()) - len(failed)
            failed = np.flatnonzero(np.isnan(values))
        return values

    def known_fibers(self, through: Array, axis: int) -> Array:
        """Cached values (m, n) along `axis`; NaN where the function has not been evaluated."""
        keys = self._keys(along(through, axis, np.arange(self.shape[axis])))
        return self._recall(keys).reshape(-1, self.shape[axis])

    def _recall(self, keys: list[bytes]) -> Array:
        return np.fromiter(map(self._known.get, keys, repeat(np.nan)), float, len(keys))

    def remember(self, indices: Array, values: Array) -> None:
        """Add entries that were evaluated elsewhere to the cache."""
        self._known.update(zip(self._keys(indices), values.tolist()))

    def remembered(self) -> tuple[Array, Array]:
        """Indices and values of all remembered entries."""
        indices = np.frombuffer(b"".join(self._known), self._key_type).reshape(-1, len(self.shape))
        return indices.astype(np.int64), np.array(list(self._known.values()))

    def ignore_dead_nodes(self) -> None:
        """Exclude from the grid's polynomials any node at which every evaluation failed."""
        if self._any_failed and not self.grid.adaptive_axes:
            indices, values = self.remembered()
            for k, column in enumerate(indices[np.isfinite(values)].T):
                if (dead := np.bincount(column, minlength=self.shape[k]) == 0).any():
                    self.grid.ignore(k, dead)

    def fibers(self, through: Array, axis: int, remember: bool = True) -> Array:
        """Values (m, n) along `axis`."""
        size = self.shape[axis]
        values = np.empty((len(through), size))
        for part in chunks(len(through), max(1, 2**20 // (size * len(self.shape)))):
            if remember:
                found = self(along(through[part], axis, np.arange(size)))
            else:
                found = self.meter(along(self.grid.coordinates(through[part]), axis, self.grid.nodes[axis]))
            values[part] = found.reshape(-1, size)
        return values


def all_indices(shape: Sequence[int], part: slice = slice(None)) -> Array:
    """The indices of a grid in row-major order, or a run of them."""
    flat = np.arange(*part.indices(int(entry_count(shape))))
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]
    return flat[:, None] // strides % shape

"""The tensor train T[i₁, …, i_d] = G₁[:, i₁, :] G₂[:, i₂, :] ⋯ G_d[:, i_d, :] and its algebra."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ttfit import limits
from ttfit.errors import InputError
from ttfit.tensor import gauge
from ttfit.tensor.linalg import EPSILON, Array, leading_columns
from ttfit.tensor.padding import LANES, Packed, by_node
from ttfit.tensor.threads import chunks, parallel_map, serial_blas

Ranks = int | Sequence[int]

# For `at`, neighbouring cores are multiplied out while the product is small enough to stay in cache.
_MERGED_ENTRIES = 8_000
_BATCH = 32_768  # rows of indices in one task of a thread


class TensorTrain:
    """An immutable tensor in the tensor-train format: T[i₁, …, i_d] = G₁[:, i₁, :] ⋯ G_d[:, i_d, :].

    Trains of one shape can be added, subtracted and multiplied entry by entry, with each other or with
    numbers, and divided by numbers. Sums and products raise the ranks, and `round` lowers them again.

    Parameters
    ----------
    cores : iterable of array_like
        The d cores. Core k has the shape (r_k, n_k, r_{k+1}) with r_0 = r_d = 1, as in teneva, tntorch and
        TensorLy. They are copied, and must be real and finite.

    References
    ----------
    I. V. Oseledets, "Tensor-train decomposition", SIAM Journal on Scientific Computing 33 (2011).
    """

    __array_ufunc__ = None  # so that a NumPy scalar times a train reaches __rmul__

    def __init__(self, cores: Iterable[ArrayLike]) -> None:
        self._cores = tuple(real_array(core, f"core {k}").copy() for k, core in enumerate(cores))
        if not self._cores:
            raise InputError("a train needs at least one core")
        rank = 1
        for k, core in enumerate(self._cores):
            if core.ndim != 3 or core.size == 0 or len(core) != rank:
                raise InputError(f"core {k} has shape {core.shape}; expected ({rank}, nodes, rank)")
            if not np.isfinite(core).all():
                raise InputError(f"core {k} holds NaN or infinite entries")
            core.flags.writeable = False
            rank = core.shape[2]
        if rank != 1:
            raise InputError(f"the last core must end in rank 1, not {rank}")

    @classmethod
    def from_orthogonal(cls, cores: Sequence[Array], exponent: int) -> "TensorTrain":
        """2^exponent times the train of cores that a decomposition made, which need no checking."""
        if exponent > 1_000 * len(cores):
            return cls(gauge.rescaled(cores, exponent))
        train = cls.__new__(cls)
        train._cores = tuple(gauge.rescaled(cores, exponent))
        for core in train._cores:
            core.setflags(write=False)
        return train

    @classmethod
    def constant(cls, shape: Sequence[int], value: float) -> "TensorTrain":
        """The train of rank one with this `shape`, whose entries all equal `value`."""
        return cls(np.ones((1, n, 1)) for n in shape) * value

    @property
    def cores(self) -> list[Array]:
        """The d cores, as a new list of read-only arrays (r_k, n_k, r_{k+1})."""
        return list(self._cores)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each of the d axes."""
        return tuple(core.shape[1] for core in self._cores)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The d + 1 bond dimensions, with the 1s at both ends."""
        return (1, *(core.shape[2] for core in self._cores))

    def __repr__(self) -> str:
        return f"TensorTrain(shape={self.shape}, ranks={self.ranks})"

    def at(self, indices: ArrayLike) -> Array:
        """Look up entries.

        Parameters
        ----------
        indices : array_like of int, shape (m, d) or (d,)
            The indices, counted from zero. Negative ones are an error.

        Returns
        -------
        ndarray of shape (m,), or float for a single index
        """
        import ttfit.tensor.kernels as kernels  # this form of import is the fastest to repeat

        given = np.asarray(indices)
        if given.ndim not in (1, 2) or given.shape[-1] != len(self._cores):
            raise InputError(f"indices have shape {given.shape}; expected (m, {len(self._cores)})")
        if given.dtype.kind not in "iu":
            raise InputError(f"indices must be integers, not {given.dtype}")
        rows = given if given.ndim == 2 else given[None]
        packed, out = self._packed, np.empty(len(rows))

        def evaluate(part: slice) -> None:
            # One type and layout, because numba compiles the loop again for each that it meets.
            block = np.ascontiguousarray(rows[part], np.int64)
            if not kernels.entries(*packed, block if block.flags.writeable else block.copy(), out[part]):
                bad = rows[part][((block < 0) | (block >= self.shape)).any(axis=1)][0]
                raise InputError(f"index {bad.tolist()} is outside the shape {self.shape}")

        if len(rows) <= _BATCH:
            evaluate(slice(None))
        else:
            parallel_map(evaluate, chunks(len(rows), _BATCH))
        return out if given.ndim == 2 else out[0]

    @cached_property
    def _packed(self) -> tuple[Array, Array, Array]:
        """The table, layout and shape that `kernels.entries` reads."""
        runs = [(0, self._cores[0])]
        for k, core in enumerate(self._cores[1:], 1):
            first, last = runs[-1]
            if last.size // last.shape[2] * core[0].size <= _MERGED_ENTRIES:
                runs[-1] = (first, np.tensordot(last, core, 1).reshape(len(last), -1, core.shape[2]))
            else:
                runs.append((k, core))
        starts = [*(first for first, _ in runs), len(self._cores)]
        table, layout = Packed.of([by_node(core, 2 * LANES) for _, core in runs])
        return (
            table,
            np.column_stack([layout[:, 0], starts[:-1], starts[1:], layout[:, 2:]]),
            np.array(self.shape),
        )

    def fibers(self, indices: ArrayLike, axis: int) -> Array:
        """Look up fibers: the lines of entries along one axis.

        Parameters
        ----------
        indices : array_like of int, shape (m, d)
            An entry on each fiber. Column `axis` is ignored.
        axis : int
            The axis along which the fibers run.

        Returns
        -------
        ndarray of shape (m, shape[axis])
        """
        axis = limits.whole_number("axis", axis, 0, len(self._cores) - 1)
        points = along(np.atleast_2d(indices), axis, np.arange(self.shape[axis]))
        return self.at(points).reshape(-1, self.shape[axis])

    @serial_blas()
    def full(self) -> Array:
        """The dense array of all entries. It raises `InputError` if that would not fit into memory."""
        limits.require_memory("the dense tensor", 16 * entry_count(self.shape))
        return gauge.multiplied_out(self._cores).reshape(self.shape)

    @serial_blas()
    def dot(self, other: "TensorTrain") -> float:
        """The inner product with `other`, a train of the same shape: the sum of the products of entries."""
        self._require_same_shape(other)
        carried, exponent = np.ones((1, 1)), 0
        for mine, theirs in zip(self._cores, other._cores):
            half, first = gauge.normalised(gauge.from_left(carried.T, mine))
            carried, second = gauge.normalised(np.tensordot(half, theirs, ((0, 1), (0, 1))))
            exponent += first + second
        return gauge.times_power_of_two(carried.item(), exponent)

    def sum(self) -> float:
        """The sum of all entries."""
        return self.dot(TensorTrain.constant(self.shape, 1.0))

    def norm(self) -> float:
        """The Frobenius norm, by orthogonalisation: accurate even for a difference of near-equal trains."""
        return self._norm_over(0.0)

    def rms(self) -> float:
        """The root mean square of the entries. It stays finite where the norm of a long train overflows."""
        return self._norm_over(sum(map(math.log2, self.shape)) / 2)

    def _norm_over(self, log2_divisor: float) -> float:
        with serial_blas():
            factors, exponent = gauge.right_factors(self._cores)
        return gauge.times_power_of_two(abs(factors[0].item()), exponent - log2_divisor)

    @serial_blas()
    def orthogonalize(self, centre: int = 0) -> "TensorTrain":
        """The same tensor, with all cores but one orthogonal.

        Parameters
        ----------
        centre : int
            The core that carries the norm. The cores before it become left-orthogonal, and those after it
            right-orthogonal.

        Returns
        -------
        TensorTrain
        """
        centre = limits.whole_number("centre", centre, 0, len(self._cores) - 1)
        tail, first = gauge.right_orthogonal(self._cores[centre:])
        head, second = gauge.left_orthogonal([*self._cores[:centre], tail[0]])
        if first + second > 1023:
            raise InputError("this train's norm overflows, so no single core can carry it")
        return TensorTrain([*head[:-1], np.ldexp(head[-1], first + second), *tail[1:]])

    def round(self, rtol: float = 0.0, *, atol: float = 0.0, ranks: Ranks | None = None) -> "TensorTrain":
        """Lower the ranks by truncated SVDs (TT-rounding).

        Parameters
        ----------
        rtol, atol : float
            The result differs by at most max(rtol·norm, atol) in the Frobenius norm, unless `ranks` forces a
            larger error. By default only rounding errors are dropped.
        ranks : int or sequence of int, optional
            Upper bounds: one for all bonds, or one for each, with or without the 1s at both ends.

        Returns
        -------
        TensorTrain
        """
        require_tolerances(rtol, atol)
        most = bond_ranks(ranks, self.shape)
        with serial_blas():
            # Only the triangular factors of the right parts are needed, which halves the cost of their QR.
            factors, shift = gauge.right_factors(self._cores)
            size = abs(factors[0].item())
            allowed = max(rtol, gauge.times_power_of_two(atol, -shift) / size if size else 0.0)
            share = max(allowed / math.sqrt(max(len(most) - 2, 1)), 8 * EPSILON)
            cores, (centre, exponent) = [], gauge.normalised(self._cores[0])
            for core, factor, limit in zip(self._cores[1:], factors[1:], most[1:]):
                unfolding = centre.reshape(-1, centre.shape[2])
                left = leading_columns((factor @ unfolding.T).T, limit, rtol=share)
                cores.append(left.reshape(*centre.shape[:2], -1))
                centre, step = gauge.normalised(gauge.from_left(left.T @ unfolding, core))
                exponent += step
        return TensorTrain.from_orthogonal([*cores, centre], exponent)

    def swapped(self, position: int, rtol: float) -> "TensorTrain":
        """The train with the axes `position` and `position` + 1 exchanged, within `rtol` of its norm."""
        cores = self.orthogonalize(position).cores
        first, second = cores[position : position + 2]
        limits.require_memory("this order of the variables", 40.0 * first[..., 0].size * second[0].size)
        block = (
            np.tensordot(first, second, 1).transpose(0, 2, 1, 3).reshape(-1, first.shape[1] * second.shape[2])
        )
        left = leading_columns(gauge.normalised(block)[0], len(block), rtol=rtol)
        cores[position] = left.reshape(len(first), second.shape[1], -1)
        cores[position + 1] = (left.T @ block).reshape(-1, first.shape[1], second.shape[2])
        return TensorTrain(cores)

    def mapped(self, matrices: Sequence[Array | None]) -> "TensorTrain":
        """The train with matrices[k], of shape (new, n), applied along axis k. None leaves an axis alone."""
        return TensorTrain(
            core if matrix is None else matrix @ core for matrix, core in zip(matrices, self._cores)
        )

    def weighted(self, weights: Sequence[Array]) -> "TensorTrain":
        """The train whose Frobenius norm is this train's norm with weights[k] along each axis k."""
        return TensorTrain(core * np.sqrt(w)[:, None] for core, w in zip(self._cores, weights))

    def __add__(self, other: "TensorTrain | float") -> "TensorTrain":
        if not isinstance(other, TensorTrain):
            other = TensorTrain.constant(self.shape, other)
        self._require_same_shape(other)
        cores = []
        for mine, theirs in zip(self._cores, other._cores):
            core = np.zeros((len(mine) + len(theirs), mine.shape[1], mine.shape[2] + theirs.shape[2]))
            core[: len(mine), :, : mine.shape[2]] = mine
            core[len(mine) :, :, mine.shape[2] :] = theirs
            cores.append(core)
        cores[0] = cores[0].sum(axis=0, keepdims=True)
        cores[-1] = cores[-1].sum(axis=2, keepdims=True)
        return TensorTrain(cores)

    def __mul__(self, other: "TensorTrain | float") -> "TensorTrain":
        """The product with a number, or entry by entry with a train."""
        if isinstance(other, Real):
            return TensorTrain([*self._cores[:-1], self._cores[-1] * float(other)])
        if not isinstance(other, TensorTrain):
            return NotImplemented
        self._require_same_shape(other)
        return TensorTrain(
            np.einsum("aib,cid->acibd", mine, theirs).reshape(len(mine) * len(theirs), mine.shape[1], -1)
            for mine, theirs in zip(self._cores, other._cores)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "TensorTrain":
        return self * -1.0

    def __sub__(self, other: "TensorTrain | float") -> "TensorTrain":
        return self + -other

    def __rsub__(self, other: float) -> "TensorTrain":
        return -self + other

    def __truediv__(self, divisor: float) -> "TensorTrain":
        return self * (1 / divisor)

    def _require_same_shape(self, other: "TensorTrain") -> None:
        if self.shape != other.shape:
            raise InputError(f"the trains have different shapes, {self.shape} and {other.shape}")


def real_array(values: ArrayLike, name: str) -> Array:
    try:
        if (array := np.asarray(values)).dtype.kind != "c":
            return np.asarray(array if array.dtype.kind in "fiub" else values, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
    raise InputError(f"{name} must hold real numbers, not complex ones")


def entry_count(shape: Sequence[int]) -> float:
    """The number of entries as a float, since it often overflows an int64."""
    return math.prod(map(float, shape))


def along(indices: Array, axis: int, nodes: Array) -> Array:
    """Each row of indices (m, d) with column `axis` set to each node in turn, as (m·nodes, d)."""
    points = np.repeat(indices[:, None, :], len(nodes), axis=1)
    points[:, :, axis] = nodes
    return points.reshape(-1, indices.shape[1])


def require_tolerances(rtol: float | None, atol: float | None) -> None:
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, float | Real) and 0 <= float(value) < math.inf):
            raise InputError(f"{name} must be a number that is zero or positive, not {value!r}", name)


def bond_ranks(ranks: Ranks | None, shape: Sequence[int]) -> list[int]:
    """The d + 1 ranks that one number or one for each bond stands for, lowered to what the shape allows."""
    bonds = len(shape) - 1
    if ranks is None:
        inner = [2**31] * bonds
    else:
        given = np.asarray(ranks)
        inner = [limits.whole_number("ranks", rank, 1, limits.RANK) for rank in given.ravel().tolist()]
        if given.ndim == 0:
            inner *= bonds
        elif len(inner) == bonds + 2 and inner[0] == inner[-1] == 1:
            inner = inner[1:-1]
        elif len(inner) != bonds:
            raise InputError(
                f"{len(shape)} variables need {bonds} ranks, or {bonds + 2} with 1 at both ends;"
                f" {len(inner)} were given",
                "ranks",
            )
    result = [1, *inner, 1]
    for k in range(1, bonds + 1):
        result[k] = min(result[k], result[k - 1] * shape[k - 1])
    for k in range(bonds, 0, -1):
        result[k] = min(result[k], result[k + 1] * shape[k])
    return result


def parameter_count(ranks: Sequence[int], shape: Sequence[int]) -> int:
    """The dimension of the set of trains with these d + 1 ranks."""
    return sum(a * n * b for a, n, b in zip(ranks, shape, ranks[1:])) - sum(r * r for r in ranks[1:-1])

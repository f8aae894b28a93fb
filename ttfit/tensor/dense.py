"""Decompositions of arrays small enough to hold: TT-SVD, maxvol and the matrix skeleton."""

import math
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from ttfit import limits
from ttfit.errors import InputError
from ttfit.tensor import gauge
from ttfit.tensor.linalg import EPSILON, Array, leading_columns, qr, triangle
from ttfit.tensor.threads import chunks, parallel_map, serial_blas
from ttfit.tensor.train import Ranks, TensorTrain, bond_ranks, real_array, require_tolerances

# Up to this many entries, neither limiting the threads of BLAS nor a blocked QR is worth its overhead.
SMALL_ARRAY = 500


def tt_svd(
    tensor: ArrayLike, *, rtol: float = 0.0, atol: float = 0.0, ranks: Ranks | None = None
) -> TensorTrain:
    """Decompose a dense array into a tensor train, by one truncated SVD for each bond.

    Parameters
    ----------
    tensor : array_like of shape (n_1, ..., n_d)
        Real, finite entries.
    rtol, atol : float
        The train differs from the array by at most max(rtol·norm, atol) in the Frobenius norm, unless
        `ranks` forces a larger error. By default it is exact up to rounding errors.
    ranks : int or sequence of int, optional
        Upper bounds: one for all bonds, or one for each, with or without the 1s at both ends.

    Returns
    -------
    TensorTrain

    References
    ----------
    I. V. Oseledets, "Tensor-train decomposition", SIAM Journal on Scientific Computing 33 (2011).
    """
    require_tolerances(rtol, atol)
    rest = dense = real_array(tensor, "the tensor")
    size, exponent = math.sqrt(np.vdot(rest, rest)), 0
    # A moderate norm shows that the entries are finite, and that their squares will be.
    if not (1e-100 < size < 1e100 and dense.ndim):
        rest, exponent = gauge.normalised(_finite(dense, "the tensor"))
        size = math.sqrt(np.vdot(rest, rest))
    most = bond_ranks(ranks, dense.shape)
    allowed = max(rtol * size, gauge.times_power_of_two(atol, -exponent))
    tolerance = max(allowed / math.sqrt(max(dense.ndim - 1, 1)), 16 * EPSILON * size)
    cores, rank = [], 1
    with serial_blas() if dense.size > SMALL_ARRAY else nullcontext():
        for k, nodes in enumerate(dense.shape[:-1]):
            unfolding = rest.reshape(rank * nodes, -1)
            left = leading_columns(_narrowed(unfolding), most[k + 1], atol=tolerance)
            rank, rest = left.shape[1], left.T @ unfolding
            cores.append(left.reshape(-1, nodes, rank))
    return TensorTrain.from_orthogonal([*cores, rest.reshape(rank, -1, 1)], exponent)


def _narrowed(matrix: Array) -> Array:
    """A matrix with the same left singular vectors and values, by QR of blocks that fit in cache."""
    width = max(8 * len(matrix), 32_768 // len(matrix))
    while matrix.shape[1] > 2 * len(matrix) and matrix.size > SMALL_ARRAY:
        matrix = np.vstack(
            parallel_map(triangle, [matrix[:, part].T for part in chunks(matrix.shape[1], width)])
        ).T
    return matrix


@serial_blas()
def maxvol(matrix: ArrayLike, *, bound: float = 1.01) -> Array:
    """Choose r rows of a tall matrix whose submatrix has a locally maximal volume |det|.

    Parameters
    ----------
    matrix : array_like of shape (n, r)
        A matrix with n ≥ r. It may be rank deficient.
    bound : float
        Every row is a combination of the chosen ones with coefficients of at most this size. A value closer
        to one takes more exchanges of rows.

    Returns
    -------
    ndarray of int, shape (r,)
        The numbers of the chosen rows.

    References
    ----------
    S. A. Goreinov, I. V. Oseledets, D. V. Savostyanov, E. E. Tyrtyshnikov and N. L. Zamarashkin, "How to
    find a good submatrix", in Matrix Methods: Theory, Algorithms and Applications (2010).
    """
    tall = _finite(matrix, "the matrix")
    if tall.ndim != 2 or len(tall) < tall.shape[1]:
        raise InputError(f"maxvol needs a matrix with at least as many rows as columns, not {tall.shape}")
    # An orthonormal basis has the same best rows, and full rank even if the matrix has not.
    basis = qr(gauge.normalised(tall)[0])[0]
    rows = scipy.linalg.qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]].astype(np.int64)
    return swap_rows(np.linalg.solve(basis[rows].T, basis.T).T, rows, bound)[1]


def swap_rows(coefficients: Array, rows: Array, bound: float) -> tuple[Array, Array]:
    """Exchange chosen rows until no coefficient exceeds `bound`. Each exchange grows the volume."""
    coefficients, rows = coefficients.copy(), rows.copy()
    while True:
        row, column = np.unravel_index(np.abs(coefficients).argmax(), coefficients.shape)
        if abs(coefficients[row, column]) <= max(bound, 1 + 1e-9):
            return coefficients, rows
        change = coefficients[row].copy()
        change[column] -= 1
        coefficients -= np.outer(coefficients[:, column] / coefficients[row, column], change)
        rows[column] = row


class Skeleton(NamedTuple):
    """M ≈ left @ right, with left = M[:, columns] and right = M[rows, columns]⁻¹ M[rows]."""

    rows: Array
    columns: Array
    left: Array
    right: Array


@serial_blas()
def skeleton(matrix: ArrayLike, rank: int) -> Skeleton:
    """Approximate a matrix from a few of its rows and columns, which alternating `maxvol` steps choose.

    Parameters
    ----------
    matrix : array_like of shape (m, n)
        The matrix M.
    rank : int
        The number of rows and of columns, at most min(m, n).

    Returns
    -------
    Skeleton
        The named tuple (rows, columns, left, right), with M ≈ left @ right. `rows` and `columns` have the
        shape (rank,), `left` is M[:, columns], and `right` (rank, n) is M[rows, columns]⁻¹ M[rows].

    References
    ----------
    S. A. Goreinov, E. E. Tyrtyshnikov and N. L. Zamarashkin, "A theory of pseudoskeleton approximations",
    Linear Algebra and its Applications 261 (1997).
    """
    dense = _finite(matrix, "the matrix")
    if dense.ndim != 2:
        raise InputError(f"a skeleton needs a matrix, not an array of shape {dense.shape}")
    rank = limits.whole_number("rank", rank, 1, min(dense.shape))
    # Random mixtures of the rows span their leading space.
    mixtures = np.random.default_rng(0).normal(size=(rank, len(dense))) @ gauge.normalised(dense)[0]
    columns = maxvol(mixtures.T)
    for _ in range(3):
        rows = maxvol(dense[:, columns])
        columns = maxvol(dense[rows].T)
    right = np.linalg.lstsq(dense[np.ix_(rows, columns)], dense[rows], rcond=None)[0]
    return Skeleton(rows, columns, dense[:, columns], right)


def _finite(values: ArrayLike, name: str) -> Array:
    array = real_array(values, name)
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} is empty")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds {np.count_nonzero(~np.isfinite(array)):,} NaN or infinite values")
    return array

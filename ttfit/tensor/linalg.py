"""Small dense factorisations that survive extreme scales and LAPACK's rare failures."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from ttfit.errors import TTFitError

Array = NDArray[Any]
EPSILON = float(np.finfo(float).eps)


def rms(values: Array) -> float:
    """Root mean square of the finite values, without overflow; NaN if there are none."""
    values = values[np.isfinite(values)]
    if values.size == 0:
        return float("nan")
    largest = float(np.abs(values).max())
    return largest * float(np.sqrt(np.mean((values / largest) ** 2))) if largest else 0.0


def deviation(values: Array) -> float:
    """Standard deviation of the finite values, without overflow."""
    finite = values[np.isfinite(values)]
    return rms(finite - finite.mean()) if finite.size else float("nan")


@lru_cache(maxsize=256)
def _upper(shape: tuple[int, ...]) -> Array:
    return np.triu(np.ones(shape, dtype=bool))


def _householder(matrix: Array) -> tuple[Array, Array, Array]:
    """Q as reflectors and their factors, and R. The wrappers of LAPACK cost more than a core's QR."""
    packed, factors, _, _ = lapack.dgeqrf(matrix, lwork=64 * matrix.shape[1])
    top = packed[: len(factors)]
    return packed[:, : len(factors)], factors, top * _upper(top.shape)


def qr(matrix: Array) -> tuple[Array, Array]:
    """Thin QR."""
    reflectors, factors, upper = _householder(matrix)
    return lapack.dorgqr(reflectors, factors, lwork=64 * len(factors), overwrite_a=1)[0], upper


def triangle(matrix: Array) -> Array:
    """The R of a thin QR."""
    return _householder(matrix)[2]


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Thin SVD, by the slower QR iteration where divide and conquer fails to converge."""
    for driver in (lapack.dgesdd, lapack.dgesvd):
        left, values, right, failed = driver(matrix, full_matrices=0)
        if not failed:
            return left, values, right
    raise TTFitError(f"the SVD of a {matrix.shape} matrix failed")


def leading_columns(matrix: Array, most: int, *, atol: float = 0.0, rtol: float = 0.0) -> Array:
    """The left singular vectors that hold the matrix within max(atol, rtol·norm), or the first `most`."""
    if tall := len(matrix) > 2 * matrix.shape[1] and matrix.size > 2_000:
        # Only the vectors that are kept go through Q.
        reflectors, factors, matrix = _householder(matrix)
    left, values, _ = svd(matrix)
    left = left[:, : kept_rank(values, max(atol, rtol and rtol * math.sqrt(values @ values)), most)]
    if not tall:
        return left
    columns = np.zeros((len(reflectors), left.shape[1]), order="F")
    columns[: len(left)] = left
    return lapack.dormqr("L", "N", reflectors, factors, columns, 4_160 + 64 * len(left), overwrite_c=1)[0]


def kept_rank(singular_values: Array, tolerance: float, most: int) -> int:
    """The least rank whose dropped singular values have a norm within `tolerance`."""
    values, tail = singular_values.tolist(), 0.0
    while len(values) > 1 and (tail := math.hypot(tail, values[-1])) <= tolerance:
        values.pop()
    return min(most, len(values))


def solve_positive(matrix: Array, right: Array) -> Array:
    """Solve a symmetric system that is positive definite up to rounding."""
    _, solution, failed = lapack.dposv(matrix.T, right, lower=1)
    return invert_positive(matrix) @ right if failed else solution


def _inverse_root(matrix: Array) -> Array:
    """W with WᵀW the inverse of a symmetric matrix that is positive definite up to rounding."""
    factor, failed = lapack.dpotrf(matrix.T, lower=1)
    if not failed:
        return lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
    scale = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return vectors.T / scale / np.sqrt(np.maximum(values, len(values) * EPSILON))[:, None]


def invert_positive(matrix: Array) -> Array:
    root = _inverse_root(matrix)
    return root.T @ root


def inverse_diagonal(matrix: Array, right: Array) -> tuple[Array, Array]:
    """The solution of a positive system, and the diagonal of its inverse."""
    root = _inverse_root(matrix)
    return root.T @ (root @ right), np.einsum("ij,ij->j", root, root)

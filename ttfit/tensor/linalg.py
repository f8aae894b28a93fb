"""Small dense factorisations that survive extreme scales and LAPACK's rare failures."""

from typing import Any

import numpy as np
import scipy.linalg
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


def qr(matrix: Array) -> tuple[Array, Array]:
    """Thin QR. LAPACK is called directly because the wrappers cost more than a core's factorisation."""
    rank = min(matrix.shape)
    workspace = 64 * matrix.shape[1]
    packed, reflectors, _, _ = lapack.dgeqrf(matrix, lwork=workspace)
    return lapack.dorgqr(packed[:, :rank], reflectors, lwork=workspace)[0], np.triu(packed[:rank])


def triangle(matrix: Array) -> Array:
    """The R of a thin QR."""
    return np.triu(lapack.dgeqrf(matrix, lwork=64 * matrix.shape[1])[0][: min(matrix.shape)])


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Thin SVD, by the slower QR iteration where divide and conquer fails to converge."""
    try:
        return np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        try:
            return scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
        except (np.linalg.LinAlgError, ValueError) as error:
            raise TTFitError(f"the SVD of a {matrix.shape} matrix failed: {error}") from error


def kept_rank(singular_values: Array, tolerance: float, most: int) -> int:
    """The least rank whose dropped singular values have a norm within `tolerance`."""
    tails = np.sqrt(np.cumsum(singular_values[::-1] ** 2))
    return max(1, min(most, int(np.count_nonzero(tails > tolerance))))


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

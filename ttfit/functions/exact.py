"""The paper's two functions as functional trains (equation 1) in closed form."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ttfit.errors import InputError
from ttfit.model.algebra import restated
from ttfit.model.axis import Axis
from ttfit.model.basis import Polynomials, chebyshev_points
from ttfit.model.domain import AxesLike, Domain
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain


def rosenbrock_model(axes: AxesLike, a: float = 1.0, b: float = 100.0) -> Model:
    """The exact model of the Rosenbrock function Σ_k b(x_{k+1} − x_k²)² + (a − x_k)².

    Parameters
    ----------
    axes : list or dict
        The variables, in any form that `fit` accepts. They must be numeric and on a linear scale.
    a, b : float
        The coefficients of the function.

    Returns
    -------
    Model
        A model of rank 3, with polynomial cores of degree 4.
    """
    domain = Domain(axes)

    # The product of the cores up to x_k is the row (1, x_k², the sum of the finished terms).
    def core_at(k: int, x: float) -> Array:
        own = b * x**2 * (k > 0) + (b * x**4 + (a - x) ** 2) * (k < len(domain) - 1)
        return np.array([[1, x**2, own], [0, 0, -2 * b * x], [0, 0, 1]])

    return _polynomial_model(domain, core_at, 4)


def quadratic_model(axes: AxesLike, matrix: ArrayLike) -> Model:
    """The exact model of the quadratic form xᵀQx.

    Parameters
    ----------
    axes : list or dict
        The d variables, in any form that `fit` accepts. They must be numeric and on a linear scale.
    matrix : array_like of shape (d, d)
        The matrix Q. Only its symmetric part matters.

    Returns
    -------
    Model
        A model with the rank min(k, d − k) + 2 after k variables, and polynomial cores of degree 2.

    References
    ----------
    P. Tichavský and O. Straka, "Tensor Train Approximation of Multivariate Functions", Appendix B.
    """
    domain, given = Domain(axes), np.asarray(matrix, dtype=float)
    size = len(domain)
    if given.shape != (size, size):
        raise InputError(f"Q has shape {given.shape}; expected {(size, size)}")
    q = (given + given.T) / 2

    # The product of the first k cores is the row (1, messages, the sum so far). In the first half the
    # messages are those k variables. In the second, they are the slopes 2 Σ_{i<k} Q_ij x_i of the later x_j.
    def core_at(k: int, x: float) -> Array:
        # slopes[m, j]: what incoming message m adds to the slope of x_{k+j}.
        slopes = 2 * q[:k, k:] if 2 * k <= size else np.eye(size - k)
        result = np.zeros((len(slopes) + 2, min(k + 1, size - k - 1) + 2))
        result[0, 0] = result[-1, -1] = 1
        result[0, -1], result[1:-1, -1] = q[k, k] * x**2, slopes[:, 0] * x
        if 2 * (k + 1) <= size:
            result[1:-1, 1:-2], result[0, -2] = np.eye(k), x
        else:
            result[1:-1, 1:-1], result[0, 1:-1] = slopes[:, 1:], 2 * q[k, k + 1 :] * x
        return result

    return _polynomial_model(domain, core_at, 2)


def _polynomial_model(domain: Domain, core_at: Callable[[int, float], Array], degree: int) -> Model:
    if any(axis.categorical or axis.scale == "log" for axis in domain):
        raise InputError("an exact model needs numeric axes on a linear scale")
    if any(axis.in_scores for axis in domain):  # a polynomial in x is not one in its normal score
        intervals = Domain(
            Axis(range=axis.bounds, name=axis.name) if axis.in_scores else replace(axis, correlation=None)
            for axis in domain
        )
        return restated(_polynomial_model(intervals, core_at, degree), domain)
    basis, unit = Polynomials(degree), chebyshev_points(degree + 1)
    inverse = np.linalg.inv(basis.design(unit))
    cores = [
        inverse @ np.stack([core_at(k, x) for x in axis.from_unit(unit)], 1) for k, axis in enumerate(domain)
    ]
    cores[0] = cores[0][:1]
    cores[-1] = cores[-1][:, :, -1:]
    return Model(TensorTrain(cores), domain, [basis] * len(domain))

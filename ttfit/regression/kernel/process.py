"""The posterior of a Gaussian process with an unknown constant mean (ordinary kriging).

The kernel is Πₖ fₖ(xₖ)·fₖ(x'ₖ), with fₖ in the features of axis k. So the posterior mean is exactly a sum of
trains of rank one, one for each fitted point, which rounds to a small train.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from ttfit.regression.data import Data
from ttfit.tensor.linalg import Array, leading_columns
from ttfit.tensor.threads import chunks, parallel_map
from ttfit.tensor.train import TensorTrain

# The train may differ from the process by this share of its standard error, and has at most this rank.
ROUNDING, MOST_RANK = 0.05, 64


def _terms(data: Data, factors: Sequence[Array], k: int) -> Array:
    """fₖ at the data's points, as (terms, m)."""
    return factors[k].T @ data.table(k, len(factors[k]))


@dataclass(frozen=True)
class Process:
    """The posterior. K is the covariance of the values divided by `amplitude`, and L its Cholesky factor."""

    factors: Sequence[Array]
    terms: Sequence[Array]  # fₖ at the fitted points
    cholesky: Array
    ones: Array  # L⁻¹1
    mean: float
    alpha: Array  # K⁻¹(values − mean)
    residuals: Array
    left_out: Array  # the residuals if each value alone were left out
    amplitude: float
    noise_variance: float
    dof: float
    error: float  # a typical standard error

    @classmethod
    def solved(cls, data: Data, factors: Sequence[Array], noise: Array) -> "Process":
        terms = [_terms(data, factors, k) for k in range(len(factors))]
        covariance = _covariance(terms, terms)
        noise = noise + np.abs(1 - covariance.diagonal())
        while True:
            cholesky, failed = lapack.dpotrf(covariance + np.diag(noise), lower=1, overwrite_a=1)
            if not failed:
                break
            noise = 10 * noise
        ones, values = solve_triangular(cholesky, np.c_[np.ones(data.count), data.values], lower=True).T
        mean = float(ones @ values / (ones @ ones))
        amplitude = float(np.sum((values - mean * ones) ** 2)) / max(data.count - 1, 1)
        alpha = cho_solve((cholesky, True), data.values - mean)
        inverse = lapack.dtrtri(cholesky, lower=1)[0]
        precisions = np.einsum("ij,ij->j", inverse, inverse)
        dof = max(data.count - float(noise @ precisions), 1.0)
        error = math.sqrt(amplitude * max(float(np.quantile(1 / precisions - noise, 0.25)), 0))
        return cls(
            factors,
            terms,
            cholesky,
            ones,
            mean,
            alpha,
            noise * alpha,
            alpha / precisions,
            amplitude,
            amplitude * float(1 / np.mean(1 / noise)),
            dof,
            error,
        )

    def _with_fitted(self, data: Data) -> Array:
        return _covariance(self.terms, [_terms(data, self.factors, k) for k in range(len(self.factors))])

    def predict(self, data: Data) -> Array:
        runs = chunks(len(data.values), 256)
        return self.mean + np.concatenate(
            parallel_map(lambda r: self.alpha @ self._with_fitted(data.rows(r)), runs)
        )

    def variance(self, data: Data, approximate: bool = False) -> Array:
        def of_run(run: slice) -> Array:
            solved = solve_triangular(self.cholesky, self._with_fitted(data.rows(run)), lower=True)
            of_mean = (1 - self.ones @ solved) ** 2 / (self.ones @ self.ones)
            return np.maximum(1 - np.einsum("im,im->m", solved, solved), 0) + of_mean

        return self.amplitude * np.concatenate(parallel_map(of_run, chunks(len(data.values), 256)))

    def covariance(self, data: Data) -> Array:
        """Between all the points, as (m, m)."""
        terms = [_terms(data, self.factors, k) for k in range(len(self.factors))]
        solved = solve_triangular(self.cholesky, _covariance(self.terms, terms), lower=True)
        of_mean = (1 - self.ones @ solved) / np.linalg.norm(self.ones)
        return self.amplitude * (_covariance(terms, terms) - solved.T @ solved + np.outer(of_mean, of_mean))

    def to_train(self, order: Sequence[int]) -> TensorTrain:
        """A randomised TT-SVD: at each bond, the variables to its right are those of some fitted rows."""
        probes = slice(-3 * MOST_RANK, None)
        rights = [self.alpha[:, None] * np.ones(len(self.alpha[probes]))]
        for k in order[:0:-1]:
            rights.append(rights[-1] * (self.terms[k].T @ self.terms[k][:, probes]))
        tolerance = ROUNDING * self.error * math.sqrt(rights[0].shape[1] / len(order))
        left, cores = np.ones((1, len(self.alpha))), []
        for k, right in zip(order, rights[::-1]):
            # The factor's columns are orthogonal, so these are coefficients in an orthonormal basis.
            lengths = np.linalg.norm(self.factors[k], axis=0)
            opened = (left[:, None] * (lengths[:, None] * self.terms[k])).reshape(-1, len(self.alpha))
            if k == order[-1]:
                basis = opened @ self.alpha[:, None]
            else:
                basis = leading_columns(opened @ right, MOST_RANK, atol=tolerance)
            cores.append(self.factors[k] / lengths @ basis.reshape(len(left), len(lengths), -1))
            left = basis.T @ opened
        constant = [np.eye(core.shape[1], 1)[None] for core in cores]
        return TensorTrain(cores) + self.mean * TensorTrain(constant)


def _covariance(first: Sequence[Array], second: Sequence[Array]) -> Array:
    product = first[0].T @ second[0]
    for left, right in zip(first[1:], second[1:]):
        product *= left.T @ right
    return product

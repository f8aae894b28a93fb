"""`Model`: a functional tensor train with its error bars, its support and its public methods."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ttfit.errors import InputError
from ttfit.model import algebra
from ttfit.model.archive import write_archive
from ttfit.model.basis import Basis, Nodal
from ttfit.model.domain import AxesLike
from ttfit.model.functional import FunctionalTrain
from ttfit.model.support import Support
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.threads import serial_blas
from ttfit.tensor.train import TensorTrain

# The exponential of a larger number would overflow.
LARGEST_LOG = 700.0


class Model(FunctionalTrain):
    """A function of d variables in tensor-train form, as the solvers and `load` return it.

    f(x) = W₁(x_order[0]) ⋯ W_d(x_order[d−1]), where W_k(x) = Σ_j train.cores[k][:, j, :]·bases[k]_j(x).
    Models are immutable. They can be added, subtracted and multiplied, by each other or by numbers, and
    divided by numbers. The standard errors of the operands then add up, which gives an upper bound.

    Parameters
    ----------
    train : TensorTrain
        The coefficients, with one core for each variable.
    axes : list or dict
        The d variables, in any form that `fit` accepts. All arguments and results follow this order.
    bases : sequence, optional
        The basis of each core. By default the cores hold the values at the nodes of the axes.
    order : sequence of int, optional
        The variable that each core belongs to. The default is 0, 1, ..., d − 1.
    log_std : Model or float, optional
        The natural logarithm of the standard error, which `std` needs.
    record : dict, optional
        Facts about the fit, for reports. They are saved as JSON.
    support : Support, optional
        The part of the box in which the model can be trusted. The default is the whole box.

    Each parameter is also an attribute.
    """

    def __init__(
        self,
        train: TensorTrain,
        axes: AxesLike,
        bases: Sequence[Basis] | None = None,
        *,
        order: Sequence[int] | None = None,
        log_std: "Model | float | None" = None,
        record: dict[str, Any] | None = None,
        support: Support | None = None,
    ) -> None:
        super().__init__(train, axes, bases, order=order)
        self.log_std = log_std
        self.record = record or {}
        self.support = support

    def __repr__(self) -> str:
        return f"Model({len(self.axes)} variables, ranks={self.ranks})"

    def __call__(self, x: Any, *, outside: str = "raise") -> Array:
        """Evaluate the model.

        Parameters
        ----------
        x : array_like of shape (m, d) or (d,), data frame, or dict
            The points. Categories are given by name. Columns of a frame or dict are matched by name.
        outside : {"raise", "clip"}
            Whether a point beyond the bounds raises `InputError` or is moved to the nearest bound.
            NaN always raises.

        Returns
        -------
        ndarray of shape (m,)
            The values. A single point gives shape (1,).
        """
        return self.evaluate(self.axes.encode(x), clip=should_clip(outside))

    def gradient(self, x: Any, *, outside: str = "raise") -> Array:
        """The exact partial derivatives of the model.

        Parameters
        ----------
        x, outside
            As for calling the model.

        Returns
        -------
        ndarray of shape (m, d)
            The derivatives. They are zero for categorical variables and for coordinates that were clipped.
        """
        coordinates, clip = self.axes.encode(x), should_clip(outside)
        slopes = self.evaluate(coordinates, clip=clip, gradient=True)
        if clip:
            slopes[self.axes.outside(coordinates)] = 0.0
        return slopes

    def std(self, x: Any, *, outside: str = "raise") -> Array:
        """The standard error of the model as an estimate of the noise-free function.

        Parameters
        ----------
        x, outside
            As for calling the model.

        Returns
        -------
        ndarray of shape (m,)
            The standard errors. They do not include the noise of a new measurement.
        """
        return self.error_bars(self.axes.encode(x), clip=should_clip(outside))

    def outside(self, x: Any) -> Array:
        """Find the points at which the model should not be trusted.

        Parameters
        ----------
        x : array_like of shape (m, d) or (d,), data frame, or dict
            The points.

        Returns
        -------
        ndarray of bool, shape (m,)
            True beyond the bounds, far from every measured row of a table, and where the function fails.
        """
        return self.unsupported(self.axes.encode(x))

    @serial_blas()
    def mean(self) -> float:
        """The mean of the model over its inputs.

        Inputs are independent and uniform on their intervals (in the logarithm on a logarithmic axis), with
        equal weight on each node of a grid and on each category. An axis with a distribution follows it.
        The result is exact, except in three cases where it is an average over fixed points: correlated
        inputs (a Sobol' sequence), a table whose columns depend on each other (the measured rows), and a
        function that fails in part of the box (random points in the rest).

        Returns
        -------
        float
        """
        if self.population is not None:
            return float(self.evaluate(self.population).mean())
        values, weights = self.weighted()
        return values.mapped([row[None] for row in weights]).sum()

    def variance(self) -> float:
        """The variance of the model, for inputs distributed as `mean` describes."""
        deviation = self.rms(about=self.mean())
        return deviation * deviation

    @serial_blas()
    def rms(self, about: float = 0.0) -> float:
        """The root mean square of the model, for inputs distributed as `mean` describes.

        Parameters
        ----------
        about : float
            A number that is first subtracted from the values. The mean gives the standard deviation.

        Returns
        -------
        float
        """
        if self.population is not None:
            return rms(self.evaluate(self.population) - about)
        values, weights = self.weighted()
        return (values - about).weighted(weights).norm()

    @serial_blas()
    def integral(self) -> float:
        """The integral of the model over the intervals of all numeric axes.

        It sums over categories, and takes the expectation along an axis with a distribution.
        `Fit.integral` also corrects for the model's error, and gives a standard error.

        Returns
        -------
        float
        """
        if self.axes.copula is not None:  # the integral is then no product of one-dimensional ones
            points = self.axes.even_sample()
            return float(np.mean(self.evaluate(points) * self.axes.volume_weights(points)))
        return TensorTrain(self.integrated_cores()).sum()

    def given(self, values: Mapping[str, Any]) -> "Model":
        """Fix some variables.

        Parameters
        ----------
        values : dict
            The value of each variable to fix, by its name.

        Returns
        -------
        Model
            The model of the remaining variables.
        """
        log_std = self.log_std.given(values) if isinstance(self.log_std, Model) else self.log_std
        return algebra.given(self, values).annotated(log_std, {})

    def averaged(self, names: Sequence[str]) -> "Model":
        """Average over some variables, each distributed as its axis says.

        Parameters
        ----------
        names : sequence of str
            The variables to average over. None of them may be correlated with another input.

        Returns
        -------
        Model
            The model of the remaining variables.
        """
        log_std = self.log_std.averaged(names) if isinstance(self.log_std, Model) else self.log_std
        return algebra.averaged(self, names).annotated(log_std, {})

    def save(self, path: str | Path) -> None:
        """Write the model to a file, which `load` reads.

        Parameters
        ----------
        path : str or Path
            The file, usually ending in .npz. An existing file is replaced atomically.
        """
        arrays: dict[str, Array] = {}
        write_archive(path, self.store("", arrays), arrays)

    __array_ufunc__ = None  # so that a NumPy scalar times a model reaches __rmul__

    def __add__(self, other: "Model | float") -> "Model":
        if isinstance(other, Model):
            return self._with_errors_of(algebra.add(self, other), other, 1.0, 1.0)
        if not isinstance(other, Real):
            return NotImplemented
        return algebra.add_constant(self, float(other)).annotated(self.log_std, {}, self.support)

    def __mul__(self, other: "Model | float") -> "Model":
        if isinstance(other, Model):
            return self._with_errors_of(algebra.multiply(self, other), other, other.rms(), self.rms())
        if not isinstance(other, Real):
            return NotImplemented
        log_std = None if self.log_std is None else self.log_std + math.log(max(abs(float(other)), 1e-300))
        return self.with_train(self.train * float(other)).annotated(log_std, {}, self.support)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Model":
        return self * -1.0

    def __sub__(self, other: "Model | float") -> "Model":
        return self + -other

    def __rsub__(self, other: float) -> "Model":
        return -self + other

    def __truediv__(self, divisor: float) -> "Model":
        return self * (1 / divisor)

    def _with_errors_of(self, result: "Model", other: "Model", weight: float, other_weight: float) -> "Model":
        """`result`, with the weighted sum of the two operands' typical standard errors."""
        own, others, log_std = self._typical_std(), other._typical_std(), None
        if own is not None and others is not None:
            log_std = math.log(max(weight * own + other_weight * others, 1e-300))
        support = self.support or (other.support if other.axes == self.axes else None)
        return result.annotated(log_std, {}, support)

    def _typical_std(self) -> float | None:
        """The root mean square of the standard errors, if they are log-normally distributed."""
        if isinstance(self.log_std, Model):
            return math.exp(self.log_std.mean() + self.log_std.variance())
        return None if self.log_std is None else math.exp(self.log_std)

    # The methods below serve the solvers. Their points are encoded; see `Domain.encode`.

    def annotated(
        self, log_std: "Model | float | None", record: dict[str, Any], support: Support | None = None
    ) -> "Model":
        """The same function with other error bars and another record. It keeps its support by default."""
        model = self.with_train(self.train)
        model.log_std, model.record, model.support = log_std, record, support or self.support
        return model

    def noted(self, record: dict[str, Any]) -> "Model":
        """The same model with these entries added to its record."""
        return self.annotated(self.log_std, self.record | record)

    def unsupported(self, coordinates: Array) -> Array:
        """`outside` at encoded points."""
        flags = np.any(self.axes.outside(coordinates), axis=1)
        if self.support:
            flags[~flags] = self.support.excludes(coordinates[~flags])
        return flags

    def error_bars(self, coordinates: Array, *, clip: bool = True) -> Array:
        """`std` at encoded points."""
        if self.log_std is None:
            raise InputError("this model was not fitted to values, so it has no error bars")
        if isinstance(self.log_std, Model):
            errors = np.exp(np.minimum(self.log_std.evaluate(coordinates, clip=clip), LARGEST_LOG))
        else:
            errors = np.full(len(self.axes.confine(coordinates, clip)), np.exp(self.log_std))
        return self.support.widened(errors, coordinates) if self.support else errors

    @cached_property
    def population(self) -> Array | None:
        """The encoded points over which averages are taken, or None if they are exact integrals."""
        points = self.support.population if self.support else None
        if points is None and self.axes.copula is not None:
            return self.axes.even_sample()
        return points

    def without(self, k: int, categories: Array) -> "Model":
        """The model without those categories of axis k at which the mask `categories` is true."""
        position, axes = self.order.index(k), list(self.axes)
        bases, cores = list(self.bases), self.train.cores
        axes[k] = replace(axes[k], values=np.array(axes[k].values)[~categories].tolist())
        bases[position], cores[position] = Nodal(axes[k]), cores[position][:, ~categories]
        log_std = self.log_std.without(k, categories) if isinstance(self.log_std, Model) else self.log_std
        record = {key: value for key, value in self.record.items() if key != "restart"}
        model = Model(TensorTrain(cores), axes, bases, order=self.order, log_std=log_std, record=record)
        if not self.support:
            return model
        failures = self.support.failure_odds
        failures = failures.without(k, categories) if isinstance(failures, Model) else None
        return model.annotated(log_std, record, Support(model.axes, self.support.spread, None, failures))

    def store(self, prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
        """Add the model's arrays to those of a file, under names with this prefix. Return its metadata."""
        log_std: Any = self.log_std
        meta = {"axes": [axis.as_dict() for axis in self.axes], **self.store_cores(f"{prefix}core", arrays)}
        if isinstance(log_std, Model):
            log_std = log_std.store_cores(f"{prefix}log_std", arrays)
        meta |= {"log_std": log_std, "record": self.record}
        if self.support:
            meta["support"] = self.support.store(prefix, arrays)
        return meta


def should_clip(outside: str) -> bool:
    """Whether the argument `outside` asks for clipping."""
    if outside not in ("raise", "clip"):
        raise InputError(f"outside must be 'raise' or 'clip', not {outside!r}")
    return outside == "clip"

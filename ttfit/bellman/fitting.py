"""Least-squares fits of smooth trains to the value and the controls, from values and gradients at states.

Each refit continues from the previous train. The solver is in `regression/gradients.py`.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from ttfit.bellman.feedback import Policy, Value, model_axes, with_time
from ttfit.bellman.plant import Plant
from ttfit.bellman.quadratic import wide_bounds
from ttfit.bellman.regulator import Regulator
from ttfit.model.algebra import interpolated
from ttfit.model.axis import Axis
from ttfit.model.basis import Polynomials, gauss_points
from ttfit.model.model import Model
from ttfit.regression.gradients import Samples, refit
from ttfit.regression.harmonics import harmonics
from ttfit.tensor.linalg import Array
from ttfit.tensor.ordering import NOTICEABLE, order_from_terms
from ttfit.tensor.train import TensorTrain

# A core has at most FEATURES × MOST_RANK² unknowns, which bounds the time of a refit.
FEATURES = 7
MOST_RANK = 10
# Each feature is scaled by this factor relative to the one before, so the ridge penalises high degrees more.
DECAY = 0.5
# Fits end at these relative errors. A policy's error enters the cost only through its square.
VALUE_ERROR = 3e-3
POLICY_ERROR = 1e-2
# The weight of a gradient (per half-width) in the least squares, relative to that of a value.
GRADIENT_WEIGHT = 0.1
# One run in this many is held out, to choose the ranks.
HELD_OUT = 8


class Labels(NamedTuple):
    """Training data: values (m,) and gradients at points (m, n). Points of one run are held out together."""

    points: Array
    runs: Array
    values: Array
    weights: Array
    gradients: Array  # (m, d), for a change of each state by its half-width
    gradient_weights: Array

    @classmethod
    def plain(cls, points: Array, values: Array, weights: Array, d: int) -> "Labels":
        """Values alone, at independent points."""
        count = len(points)
        return cls(points, np.arange(count) // 2, values, weights, np.zeros((count, d)), np.zeros(count))

    def of_controls(self, plant: Plant, u: Array, gains: Array, excess: Array) -> list["Labels"]:
        """For each control, its labels at these points. `gains` and `excess` are in half-widths.

        A control that is clipped at its bound has a kink, which polynomials fit badly. So the label there is
        a smooth function of the unconstrained optimum, and the policy clips the fitted train afterwards.
        """
        return [
            self._replace(
                values=u[:, k] + scale * np.tanh(excess[:, k]),
                weights=self.weights / (1 + excess[:, k] ** 2),
                gradients=scale * gains[:, k],
                gradient_weights=self.gradient_weights * (excess[:, k] == 0),
            )
            for k, scale in enumerate(plant.control_scale)
        ]

    def rows(self, rows: Array) -> "Labels":
        return Labels(*(part[rows] for part in self))


def joined(parts: Sequence[Labels]) -> Labels:
    return Labels(*map(np.concatenate, zip(*parts)))


class Learner:
    """The trains so far. They start as the regulator's, with the states ordered by the first labels."""

    def __init__(self, regulator: Regulator) -> None:
        self.regulator, self.plant = regulator, regulator.plant
        self._first: list[list[Array]] = []
        self._cores: dict[tuple[str, int], list[Array]] = {}

    def value(self, labels: Labels) -> Value:
        if not self._first:
            start = self.regulator.candidate(_order(self.plant, labels))
            self._space = Space(self.plant, labels.points, start.value.model.order)
            self._first = [
                self._space.projected(model) for model in (start.value.model, *start.policy.models)
            ]
        return Value([self._refitted("", 0, labels, VALUE_ERROR)], self.plant.states, self.plant.horizon)

    def policy(self, method: str, labels: Sequence[Labels]) -> Policy:
        """The policy refitted to each control's labels. Each method continues from its own last trains."""
        models = [self._refitted(method, k, own, POLICY_ERROR) for k, own in enumerate(labels, 1)]
        return Policy(models, self.plant.states, self.plant.horizon, self.plant.controls)

    def _refitted(self, method: str, k: int, labels: Labels, enough: float) -> Model:
        held, start = labels.runs % HELD_OUT == 1, self._cores.get((method, k), self._first[k])
        fitted, held_out = (self._space.samples(labels.rows(rows)) for rows in (~held, held))
        self._cores[method, k] = refit(fitted, held_out, start, MOST_RANK, enough, self.plant.noisy)
        return self._space.model(self._cores[method, k])


class Space:
    """The features of each axis: polynomials over the range of the points, extended linearly beyond it."""

    def __init__(self, plant: Plant, points: Array, order: Sequence[int]) -> None:
        self._axes, self._order = model_axes(plant.states, wide_bounds(plant), plant.horizon), order
        corners = with_time(plant.box, np.array([0, max(plant.steps - 1, 1)]), plant.horizon)
        low, high = np.quantile(points, [0.001, 0.999], axis=0)
        self._ends = np.column_stack([np.minimum(low, corners[0]), np.maximum(high, corners[1])])
        self._ends = np.clip(self._ends.T, *self._axes.limits()).T
        self._bases, changes = zip(*(_features(self._axes[k], *self._ends[k]) for k in order))
        # The square root keeps a function's norm from growing with the number of variables.
        sizes = np.r_[1, DECAY ** np.arange(FEATURES - 1) / np.sqrt(len(order))]
        self._changes = [change * sizes for change in changes]
        self._scale = np.r_[plant.scale, 0.0]  # no derivative in time is known

    def samples(self, labels: Labels) -> Samples:
        features, slopes = [], []
        for k, basis, change in zip(self._order, self._bases, self._changes):
            axis, row = self._axes[k], basis.pieces(change[None])
            unit = np.clip(axis.to_unit(labels.points[:, k]), -1, 1)
            features.append(row.at(unit)[0])
            slopes.append(row.derivative.at(unit)[0] * self._scale[k] * axis.unit_slope(unit))
        if not labels.gradient_weights.any():
            return Samples(features, labels.values, labels.weights)
        gradients = np.pad(labels.gradients, ((0, 0), (0, 1)))[:, self._order]
        return Samples(features, labels.values, labels.weights, slopes, gradients, labels.gradient_weights)

    def projected(self, model: Model) -> list[Array]:
        """The cores in these features of a model with the same order, by least squares over the points'
        range.
        """
        cores = []
        for k, basis, change, pieces in zip(self._order, self._bases, self._changes, model.pieces):
            unit = self._axes[k].to_unit(np.linspace(self._ends[k, 0], self._ends[k, 1], 8 * FEATURES))
            cores.append(np.linalg.pinv(basis.design(unit) @ change) @ pieces.at(unit))
        # If the model is zero, a tiny constant keeps the first sweep's equations from being singular.
        constant = TensorTrain([np.eye(1, FEATURES)[:, :, None]] * len(cores)) * 1e-9
        return (TensorTrain(cores) + constant).round(1e-6, ranks=MOST_RANK - 2).cores

    def model(self, cores: Sequence[Array]) -> Model:
        return Model(TensorTrain(cores).mapped(self._changes), self._axes, self._bases, order=self._order)


def _features(axis: Axis, low: float, high: float) -> tuple[Polynomials, Array]:
    """A basis, and the features' coefficients in it.

    Degrees up to 2 stay polynomials everywhere, so that the regulator is represented exactly. Higher degrees
    would grow too fast outside [low, high], and continue as their tangents.
    """
    if axis.periodic:
        return harmonics(FEATURES)
    first, last = axis.to_unit(np.array([low, high]))
    basis = Polynomials(FEATURES - 1, tuple(float(end) for end in (first, last) if abs(end) < 1 - 1e-9))
    local = (2 * gauss_points(basis.breaks, FEATURES)[0] - first - last) / (last - first)
    inside, series = np.clip(local, -1, 1), np.diag(np.sqrt(2 * np.arange(FEATURES) + 1.0))
    values = legendre.legval(inside, series)
    values += (local - inside) * legendre.legval(inside, legendre.legder(series))
    values[:3] = legendre.legval(local, series[:, :3])
    return basis, interpolated(values.T[None], basis)[0]


def _order(plant: Plant, labels: Labels) -> list[int]:
    """An order of the states that keeps two close if the value's derivative in one depends on the other."""
    (count, d), gradients = labels.gradients.shape, labels.gradients
    offsets = plant.offset(labels.points[:, :d], plant.centre)
    design = np.column_stack([offsets, offsets**2, offsets**3])
    design = np.column_stack([design / (design.std(axis=0) + 1e-12), np.ones(count)])
    slopes = np.linalg.lstsq(design, gradients, rcond=1e-6)[0]
    error = max(np.std(gradients - design @ slopes), 1e-3 * gradients.std()) or 1.0
    links = np.linalg.norm(slopes[:-1].reshape(3, d, d), axis=0) * np.sqrt(count) / (NOTICEABLE * error)
    pairs = list(combinations(range(d), 2))
    scores = np.array([(links[i, j] + links[j, i]) / 2 for i, j in pairs])
    return order_from_terms([((i, 1), (j, 1)) for i, j in pairs], scores, list(range(d)))

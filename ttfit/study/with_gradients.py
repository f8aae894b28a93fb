"""`fit_data` with gradients, as an adjoint solver or automatic differentiation gives them.

A train is fitted to the values and the gradients of four fifths of the rows, and scored on the rest, five
times. The model is the mean of the five, whose error is at most theirs. The fit of the values alone competes
with it.
"""

from dataclasses import dataclass, replace

import numpy as np

from ttfit.errors import InputError
from ttfit.model.model import Model
from ttfit.regression.coefficients import model_from_features, summed
from ttfit.regression.features import Features
from ttfit.regression.gradient_kernel import kernel_train
from ttfit.regression.gradients import Samples, refit, residuals
from ttfit.results import Plan, Step, Steps, Stop
from ttfit.study.measured import DataFit
from ttfit.tensor.linalg import Array, deviation, rms
from ttfit.tensor.train import TensorTrain

FOLDS = 5
LEAST_ROWS = 10
# One fitted row in this many decides when ranks stop growing.
VALIDATED = 6
FEATURES = 10
# The kernel takes this many values and derivatives. Alternating least squares goes on from it with the rest.
KERNEL_NUMBERS = 1_000
KERNEL_RANK = 24
MOST_RANK = 8
# The prior: each feature is this much smaller than the one before.
DECAY = 0.5
# The weight of a gradient, for a change by a half-width, relative to that of a value.
GRADIENT_WEIGHT = 0.3


@dataclass
class GradientFit:
    plain: DataFit
    gradients: Array

    def __post_init__(self) -> None:
        plain = self.plain
        if self.gradients.shape != plain.coordinates.shape:
            raise InputError(
                f"gradients has shape {self.gradients.shape}; expected {plain.coordinates.shape}"
            )
        if plain.left_out or not np.isfinite(self.gradients).all():
            raise InputError("with gradients, every row must be complete and finite")
        if len(plain.values) < LEAST_ROWS or not all(
            axis.continuous and not axis.distribution for axis in plain.domain
        ):
            raise InputError(
                f"gradients need at least {LEAST_ROWS} rows and a range for each axis; give those as axes"
            )
        if plain.weights is not None or plain.groups is not None or plain.outliers != "keep":
            raise InputError("gradients cannot be combined with weights, groups or outliers='drop'")

    def plan(self) -> Plan:
        return self.plain.plan()

    def steps(self) -> Steps:
        plain, alone = self.plain, self.plain.steps()
        while True:
            try:
                yield (last := next(alone))
            except StopIteration as end:
                stop: Stop = end.value
                break
        # `turns` numbers the distinct points at random, so that repeats of a point are held out together.
        points = np.unique(plain.coordinates, axis=0, return_inverse=True)[1].ravel()
        turns = plain.rng.permutation(points.max() + 1)[points]
        if turns.max() + 1 < LEAST_ROWS or not deviation(plain.values):
            return stop
        model, predicted = self._averaged(turns)
        error = rms(plain.values - predicted)
        if last.holdout_error is not None and last.holdout_error <= error:
            return stop._replace(note=f"{stop.note} The gradients did not improve the fit.".strip())
        train_error = rms(plain.values - model.evaluate(plain.coordinates))
        yield replace(
            Step(last.evaluations, max(model.ranks), train_error, error),
            model=model.annotated(None, {}, last.model.support if last.model else None),
        )
        found = Stop("data", "Fitted to the values and their gradients.", (plain.values, predicted))
        return plain.tolerance.judged(
            found._replace(spread=deviation(plain.values)), error, rms(plain.values)
        )

    def _averaged(self, turns: Array) -> tuple[Model, Array]:
        """The mean of the folds' models, and each row's prediction by the one that did not see it."""
        plain, (count, d) = self.plain, self.gradients.shape
        features, mean, spread = (
            [Features(axis) for axis in plain.domain],
            plain.values.mean(),
            plain.values.std(),
        )
        units, most = plain.domain.units(plain.coordinates), FEATURES
        stretch = [
            np.broadcast_to(axis.unit_slope(x), count) for axis, x in zip(plain.domain, plain.coordinates.T)
        ]
        values, gradients = (plain.values - mean) / spread, self.gradients / np.transpose(stretch) / spread
        # The gradients show how much each variable matters, which sets the prior size of its features.
        influence = np.sqrt(np.mean(gradients**2, axis=0) / 3)
        sizes = np.c_[
            np.ones(d), np.outer(influence + 1e-3 * influence.max() + 1e-9, DECAY ** np.arange(most - 1))
        ]
        rows = [own.core_basis(most).row for own in features]
        tables = [row.at(unit)[0] * own for row, unit, own in zip(rows, units, sizes)]
        slopes = [row.derivative.at(unit)[0] * own for row, unit, own in zip(rows, units, sizes)]

        def samples(rows: Array) -> Samples:
            own, derived = ([table[rows] for table in part] for part in (tables, slopes))
            ones = np.ones(len(rows))
            return Samples(own, values[rows] + 1, ones, derived, gradients[rows], GRADIENT_WEIGHT * ones)

        trains, predicted, few = [], np.empty(count), max(KERNEL_NUMBERS // (d + 1), 2)
        for fold in range(FOLDS):
            order = np.argsort(turns)
            tested, fitted = order[turns[order] % FOLDS == fold], order[turns[order] % FOLDS != fold]
            cores = kernel_train(samples(fitted[:few]), KERNEL_RANK)
            if len(fitted) > few:
                last = max(few, len(fitted) - len(fitted) // VALIDATED - 1)
                cores = TensorTrain(cores).round(ranks=MOST_RANK).cores
                cores = refit(samples(fitted[:last]), samples(fitted[last:]), cores, MOST_RANK, 1e-9, True)
            predicted[tested] = plain.values[tested] - spread * residuals(samples(tested), cores).values
            trains.append(TensorTrain(core * own[:, None] for core, own in zip(cores, sizes)))
        train = summed(trains).round(1e-12) * (spread / FOLDS)
        return model_from_features(train, features, range(d), plain.domain) + (mean - spread), predicted

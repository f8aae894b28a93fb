"""The stage of `fit` for functions without noise: a test for noise, and then a cross for many digits."""

import math
from collections.abc import Generator
from dataclasses import replace
from functools import partial

import numpy as np

from ttfit.errors import InputError
from ttfit.meter import Meter
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.results import PRECISION, ROUNDING_LEVEL, Step, Steps, Stop, Tolerance
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.train import along, bond_ranks
from ttfit.tt_cross.checks import Holdout
from ttfit.tt_cross.controller import Cross
from ttfit.tt_cross.grid import Grid, Tensor
from ttfit.tt_cross.job import verdict
from ttfit.tt_cross.noise_level import differences, rounding_noise
from ttfit.tt_cross.passes import pass_cost

# Errors of a cross, as shares of the function's standard deviation. Below the first it is worth checking,
# below the second it may use the whole budget, and below the third regression is not tried again.
PROMISING, ACCURATE, BEYOND_REGRESSION = 0.1, 1e-2, 2e-4


def noise_probe(domain: Domain, rng: np.random.Generator) -> tuple[Array, tuple[int, ...]]:
    """Points whose values show the noise: a short line, or on a grid a small block. Also their shape."""
    continuous = np.array([axis.continuous for axis in domain])
    if continuous.any():
        steps = np.arange(10)[:, None] * rng.uniform(5e-4, 1e-3, len(domain)) * continuous
        return domain.quantiles(
            np.where(continuous, 0.1 + 0.8 * rng.random(len(domain)), rng.random(len(domain))) + steps
        ), (10,)
    grid = Grid(domain)
    indices, shape = grid.random_indices(rng, 1), []
    for k in np.argsort(grid.shape, kind="stable")[-2:]:
        shape.append(min(grid.shape[k], 8))
        indices = along(indices, k, np.arange(shape[-1]) + (grid.shape[k] - shape[-1]) // 2)
    return grid.coordinates(indices), tuple(shape)


def probed_noise(values: Array) -> float:
    """An upper estimate of the noise from the probe's values; infinite if they cannot tell."""
    # Repeated values mean rounding, which a short line cannot measure.
    if not np.isfinite(values).all() or len(values) < 4 or len(np.unique(values)) < len(values):
        return math.inf
    if values.ndim == 1:
        return rms(differences(values, 6))
    # Rounding errors repeat themselves, so a block of them can have low rank too.
    return max(float(np.linalg.svd(values, compute_uv=False)[-2]), rounding_noise(values.ravel(), levels=2))


def affordable(domain: Domain, budget: int) -> bool:
    """Whether the budget is enough for a first cross, with as much again left for regression."""
    shape = [8 if axis.continuous else len(axis.nodes) for axis in domain]
    return budget >= 2.5 * pass_cost(bond_ranks(2, shape), shape)


class NoiseFree:
    """A cross that is steered by the given random values. `error` is its best model's on fresh values."""

    def __init__(
        self,
        meter: Meter,
        domain: Domain,
        order: list[int],
        rng: np.random.Generator,
        check_points: Array,
        check_values: Array,
        tolerance: Tolerance,
        noise: float,
        start: Model | None = None,
    ) -> None:
        self._meter, self._tolerance = meter, tolerance
        self._tensor = Tensor(meter, Grid(domain, adaptive=True))
        self._checks = Holdout(
            self._tensor.grid.indices(check_points), check_values, np.ones(len(check_values))
        )
        self._tensor.remember(self._checks.indices, check_values)
        self._given = self._tensor.known
        # A cross errs most in corners, where few checks lie, so it aims below the tolerance.
        aim = Tolerance(atol=max(tolerance.error(rms(check_values)) * 0.8, PRECISION * rms(check_values) / 5))
        self._make = partial(
            Cross, self._tensor, rng, None, aim, start=start, checks=self._checks, noise=noise, order=order
        )
        self.error = math.inf

    def attempt(self) -> Generator[Step, None, tuple[Array, Array] | None]:
        """None if it succeeds; else the points and values that regression should go on with."""
        meter, budget, spread = self._meter, self._meter.budget, self._checks.spread
        try:
            self._cross = self._make()
        except InputError:  # too little is left for a first pass
            return self._evaluated()
        # Until a first model is accurate, half of the budget is kept for regression.
        meter.budget, reserve = budget // 2, self._cross.reserve
        steps = self._cross.refine(reserve)
        try:
            while True:
                yield next(steps)
                if self._cross.error < ACCURATE * spread and meter.budget < budget - reserve:
                    meter.budget = budget - reserve
        except StopIteration as end:
            self._stop: Stop = end.value
        finally:
            steps.close()
            meter.budget = budget
        if self._stop.reason in ("zero", "constant") or self._checks.unseen_error:
            return self._evaluated()
        if self._cross.error > PROMISING * spread and not self._cross.confirmed:
            return self._evaluated()
        # Check the model now: regression may spend the rest of the budget and still not beat it.
        self.error = self._cross.last_checks().error(self._cross.best)
        succeeded = self._stop.reason in ("tolerance", "precision") or self.error < BEYOND_REGRESSION * spread
        return None if succeeded else self._evaluated()

    def _evaluated(self) -> tuple[Array, Array]:
        indices, values = (part[self._given :] for part in self._tensor.remembered())
        return self._tensor.grid.coordinates(indices), values

    def conclude(self, rng: np.random.Generator) -> Steps:
        """The last step and the stop, from fresh values."""
        steps = verdict(self._cross, self._stop)
        step = next(steps)
        assert step.model is not None and step.holdout_error is not None
        yield replace(
            step, noise=self._cross.noise, model=step.model.annotated(None, {"noise_model": "none"})
        )
        stop = yield from steps
        size = self._cross.survey.size
        if step.holdout_error <= ROUNDING_LEVEL * size:
            reason, sentence = "precision", "The model matches held-out values to machine precision."
        elif step.holdout_error <= 100 * (self._cross.noise or 0.0):
            reason, sentence = "noise", "The function has slight noise, and the error is near that level."
        else:
            reason, sentence = "budget", "No noise was found; more evaluations should lower the error."
        if stop.reason != "unresolved":
            stop = stop._replace(reason=reason, sentence=sentence, missed=False)
        return self._tolerance.judged(stop, step.holdout_error, size)

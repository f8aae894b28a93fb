"""`fit`: spend a budget of evaluations in stages, each chosen by the model of the one before."""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from ttfit import limits
from ttfit.errors import InputError, TTFitError
from ttfit.meter import Meter
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.results import POOR_SHARE, PRECISION, Plan, Step, Steps, Stop, Tolerance
from ttfit.study.design import FILLED, UNPLANNED, Design
from ttfit.study.evidence import Evidence
from ttfit.study.noise_free import NoiseFree, affordable, noise_probe, probed_noise
from ttfit.tensor.dense import tt_svd
from ttfit.tensor.linalg import Array, deviation, rms
from ttfit.tensor.train import bond_ranks
from ttfit.tt_cross.grid import Grid
from ttfit.validation.claims import misplaced_jumps
from ttfit.validation.held_out import HeldOut

STAGE_GROWTH = 3
# Noise below this share of the function's variation is too small to be worth averaging.
QUIET = 1e-7
# Fresh points that must confirm a tolerance or machine precision before the fit stops early.
CONFIRMING = 300
# A function counts as constant only after this many equal values, since it may vary in a small region.
CONSTANT_VALUES = 5_000


@dataclass
class BudgetFit:
    meter: Meter
    domain: Domain
    rng: np.random.Generator
    tolerance: Tolerance
    start: Model | None = None
    outliers: str = "keep"

    def __post_init__(self) -> None:
        if not self.meter.limited:
            raise InputError("fit needs a budget: the most evaluations that it may make")
        design_rng, self._probe_rng, self._cross_rng, evidence_rng = self.rng.spawn(4)
        self._known = Evidence(self.domain, evidence_rng, self.outliers, self.start)
        self._design = Design(self.domain, design_rng)
        self._crosses: NoiseFree | None = None
        if not self.tolerance.requested:
            limits.require_memory("a fit of this budget", self.plan().memory, "budget")

    def plan(self) -> Plan:
        return Plan(
            self.meter.budget, 2e8 + self.meter.budget * (250.0 * len(self.domain) + 400), exact=False
        )

    def steps(self) -> Steps:
        known, meter = self._known, self.meter
        may_cross = affordable(self.domain, meter.budget) and not self._design.will_run_out(meter.budget)
        more = self._extend(max(FILLED, 10 * len(self.domain)))
        if more:
            known.noise = self._probe(may_cross)
        if more and self.start is not None and known.noise is None and meter.budget // 4 > len(known):
            # A refit on too few values would prune the start's terms and ranks.
            more = self._extend(meter.budget // 4 - len(known))
        while more and meter.left:
            step, held = known.update()
            yield replace(step, evaluations=meter.spent)
            size = len(known) * (STAGE_GROWTH if self.start is None else 5)
            may_cross &= known.noise is not None and known.failure_odds is None
            if self._good_enough(held, step):
                before = len(known)
                more = self._extend(max(CONFIRMING, before // 5))
                if self._good_enough(new := known.check(np.arange(len(known)) >= before), step):
                    return (yield from self._conclude(held + new))
                continue
            if may_cross and size > min(meter.budget / 12, 60 * len(self.domain)):
                if stop := (yield from self._interpolate()):
                    return stop
                may_cross, size = False, max(size, len(known) * 2)
            # A cross that may follow uses these points as checks, so they must be uniformly random.
            more = self._extend(size - len(known), guided=not may_cross)
        return (yield from self._conclude())

    def _record(self, points: Array, values: Array) -> None:
        """Add values that the design did not choose. They are never held out, since they are not random."""
        self._known.add(points, values, np.full(len(values), -1), np.full(len(values), UNPLANNED))

    def _extend(self, count: int, guided: bool = False) -> bool:
        """Evaluate more points, and say whether still more can follow."""
        known, count = self._known, min(max(count, 1), self.meter.left)
        points, *about = self._design.draw(count, known.state if guided else None, known.failure_odds)
        values, answered = self.meter.answer(points)[:2]
        known.add(points[answered], values[answered], *(column[answered] for column in about))
        if not len(known):
            raise TTFitError(f"the function failed or gave NaN at all of {self.meter.spent:,} points")
        return len(points) == count and self.meter.left > 0

    def _probe(self, for_cross: bool) -> float | None:
        """The noise, if a few points show it to be negligible."""
        points, shape = noise_probe(self.domain, self._probe_rng)
        cheap = len(points) <= min(self.meter.budget / 25, self.meter.left)
        if not cheap or self._design.any_taken(points) or (self._design.finite and not for_cross):
            return None
        self._design.exclude(points)
        values = self.meter(points)
        if self._design.finite:
            self._record(points, values)
        noise = probed_noise(values.reshape(shape))
        return noise if noise <= QUIET * deviation(self._known.observations.values) else None

    def _good_enough(self, held: HeldOut, step: Step) -> bool:
        """Whether both the held-out values and the fitted ones are matched as well as was asked."""
        known, size = self._known, rms(held.observed)
        if np.ptp(known.observations.values) == 0 and len(known) < CONSTANT_VALUES:
            return False
        assert step.model is not None and step.train_error is not None
        points, goal = known.observations.points, self.tolerance.error(size)
        jumps = misplaced_jumps(step.model, known.state, points, points[:CONFIRMING])
        fitted_well = math.hypot(step.train_error, 2 * jumps) <= max(goal, PRECISION * size)
        return fitted_well and held.of_members(0).reaches(goal)

    def _interpolate(self) -> Generator[Step, None, Stop | None]:
        """Try a cross. Return the stop if it succeeds; otherwise add its values to the sample."""
        known = self._known
        self._crosses = NoiseFree(
            self.meter,
            self.domain,
            known.state.warm.order,
            self._cross_rng,
            known.observations.points,
            known.observations.values,
            self.tolerance,
            known.noise or 0.0,
            self.start,
        )
        if (left_over := (yield from self._crosses.attempt())) is None:
            return (yield from self._crosses.conclude(self._probe_rng))
        if self._design.finite:
            known.noise = None  # the cross failed, so the probe may have missed noise
        points, values = left_over
        free = self._design.exclude(points)
        self._record(points[free], values[free])
        return None

    def _conclude(self, confirmed: HeldOut | None = None) -> Steps:
        step, stop = self._known.conclude("evaluations", confirmed=confirmed)
        values, error = self._known.observations.values, step.holdout_error
        error = math.nan if error is None else error
        if self._crosses and self._crosses.error < error:
            return (yield from self._crosses.conclude(self._probe_rng))
        yield replace(step, evaluations=self.meter.spent)
        if self._design.exhausted and stop.reason != "precision":
            sentence = "Every point of the grid was evaluated, so there are no more to try."
            stop = stop._replace(reason="exhausted", sentence=sentence)
            # The fitted model is better than the table of values only if they are noisy and the fit is good.
            sure = (step.noise or 0.0) > 0.7 * error and error < POOR_SHARE * (stop.spread or 0.0)
            if (table := self._whole_table(sure)) is not None:
                yield Step(self.meter.spent, max(table.ranks), train_error=0.0, model=table)
                return Stop("exhausted", f"{sentence} The model matches them all.")
        return self.tolerance.judged(stop, error, rms(values if stop.held_out is None else stop.held_out[0]))

    def _whole_table(self, only_if_of_low_rank: bool) -> Model | None:
        """The exact train of a grid that was evaluated whole. Exactly low ranks rule out noise."""
        shape, known = Grid(self.domain).shape, self._known.observations
        if len(known) != math.prod(shape):
            return None
        train = tt_svd(known.values[np.lexsort(known.points.T[::-1])].reshape(shape), rtol=PRECISION)
        if only_if_of_low_rank and list(train.ranks) == bond_ranks(None, shape):
            return None
        return Model(train, self.domain)

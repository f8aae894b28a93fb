"""`fit`, `cross` and `fit_data` for several outputs. Every output uses every evaluation."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ttfit.meter import Answer, Costly, Meter, SeveralOutputs
from ttfit.model.domain import Domain
from ttfit.model.layout import Layout, Results
from ttfit.results import DEFAULT_RTOL, Fit, Job, Plan, Steps, Tolerance, drive
from ttfit.study.budget import STAGE_GROWTH
from ttfit.study.components import Component, Solved
from ttfit.study.design import Design
from ttfit.study.evidence import Evidence
from ttfit.study.importance import cell_volumes
from ttfit.study.measured import DataFit
from ttfit.study.outputs import OutputsFit, fit_outputs, held_out_residuals
from ttfit.tensor.linalg import Array
from ttfit.tensor.seeds import generator
from ttfit.validation.folds import FOLDS

# Crosses are preceded by this many random points, or this share of the budget, which give the components.
CROSS_SAMPLE, CROSS_SAMPLE_SHARE = 400, 0.1


class Evaluated:
    """The outputs at every point so far, starting with the batch that showed there to be several."""

    def __init__(self, meter: Meter, first: SeveralOutputs) -> None:
        self.meter = meter
        self.results: dict[bytes, Results | None] = {}
        self._keep(first.coordinates, first.answer)

    def _keep(self, points: Array, answer: Answer) -> None:
        outputs = answer.outputs or [None] * len(points)
        self.results.update(
            (point.tobytes(), row) for point, row, done in zip(points, outputs, answer.answered) if done
        )

    def extend(self, points: Array, most: int) -> None:
        """Evaluate up to `most` of those that are new."""
        new = {point.tobytes(): point for point in points if point.tobytes() not in self.results}
        if chosen := list(new.values())[: max(min(most, self.meter.left), 0)]:
            self._keep(np.array(chosen), self.meter.answer(np.array(chosen), several=True))

    def table(self, dimensions: int) -> tuple[Layout, Array, Array]:
        """The layout, the points (m, d) and the real outputs there (m, width)."""
        layout = Layout.of(rows := list(self.results.values()))
        return (
            layout,
            np.frombuffer(b"".join(self.results)).reshape(-1, dimensions).copy(),
            layout.matrix(rows),
        )


@dataclass(frozen=True)
class _ComponentFunction(Costly):
    """One component as a function. Points already evaluated for another component cost nothing."""

    evaluated: Evaluated
    layout: Layout
    component: Component

    def within(self, coordinates: Array, allowance: int) -> Answer:
        evaluated, keys = self.evaluated, [point.tobytes() for point in coordinates]
        before = evaluated.meter.spent
        evaluated.extend(coordinates, allowance)
        values = self.component.of(self.layout.matrix([evaluated.results.get(key) for key in keys]))
        answered = np.array([key in evaluated.results for key in keys])
        return Answer(values, answered, min(evaluated.meter.spent - before, allowance))


@dataclass(frozen=True)
class FunctionJob:
    """The job for one output, and what to do instead if the first evaluations show several."""

    job: Job
    meter: Meter
    several: Callable[[Evaluated], OutputsFit] | None

    def plan(self) -> Plan:
        return self.job.plan()

    def steps(self) -> Steps:
        return self.job.steps()

    def continued(self, first: SeveralOutputs, began: float) -> Fit:
        if self.several is None:
            raise first
        fit = self.several(Evaluated(self.meter, first))
        return _finished(fit, self.meter.spent, began)


def by_regression(
    domain: Domain, seed: int | None, tolerance: Tolerance, outliers: str, evaluated: Evaluated
) -> OutputsFit:
    """The points fill the box, since those that suit one output need not suit another."""
    meter, design, drawn = evaluated.meter, Design(domain, generator(seed).spawn(1)[0]), 0
    while True:
        goal = min(STAGE_GROWTH * meter.spent, meter.budget) if tolerance.requested else meter.budget
        evaluated.extend(design.draw(goal - drawn, None, None).points, goal - meter.spent)
        drawn, (layout, points, matrix) = goal, evaluated.table(len(domain))

        # Under distributions the points reach far into the tails, where they must count for less.
        importance = (
            cell_volumes(domain, points, generator(seed, 5)) if domain.uncertain else np.ones(len(points))
        )

        def solve(component: Component, points: Array = points, importance: Array = importance) -> Solved:
            known = Evidence(domain, generator(seed, 4), outliers)
            known.add(points, component.values, np.arange(len(points)) % FOLDS, importance)
            return _solved(drive(_conclusion(known)), component)

        fit = fit_outputs(domain, layout, points, matrix, solve, tolerance, rng=generator(seed, 8))
        if not fit.missed or goal == meter.budget or design.exhausted:
            return fit


def _conclusion(known: Evidence) -> Steps:
    step, stop = known.conclude("evaluations")
    yield step
    return stop


def _solved(fit: Fit, component: Component) -> Solved:
    return Solved(fit, held_out_residuals(fit, component.values))


def by_crosses(
    domain: Domain,
    seed: int | None,
    tolerance: Tolerance,
    cross: Callable[[Costly, int | None, Tolerance], Job],
    evaluated: Evaluated,
) -> OutputsFit:
    """A cross of each output or component. They share the budget, and any points that they have in common."""
    meter = evaluated.meter
    count = min(CROSS_SAMPLE, int(CROSS_SAMPLE_SHARE * meter.budget)) - meter.spent
    evaluated.extend(domain.sample(generator(seed, 6), max(count, 0)), count)
    layout, points, matrix = evaluated.table(len(domain))

    def solve(component: Component) -> Solved:
        budget = max(int(component.share * meter.left), len(points)) if meter.limited else None
        fit = drive(
            cross(_ComponentFunction(evaluated, layout, component), budget, component.tolerance).steps()
        )
        return Solved(fit, component.values - fit.model.evaluate(points))

    least = 0.0 if tolerance.requested else DEFAULT_RTOL
    return fit_outputs(domain, layout, points, matrix, solve, tolerance, least)


@dataclass(frozen=True)
class TableJob:
    """`job` makes the fit of one column of values."""

    domain: Domain
    coordinates: Array
    layout: Layout
    matrix: Array
    tolerance: Tolerance
    job: Callable[[Array], DataFit]

    def plan(self) -> Plan:
        return self.job(np.zeros(len(self.matrix))).plan()

    def run(self) -> Fit:
        began, usable = time.perf_counter(), np.isfinite(self.coordinates).all(axis=1)

        def solve(component: Component) -> Solved:
            values = np.full(len(self.matrix), np.nan)
            values[usable] = component.values
            return _solved(drive(self.job(values).steps()), component)

        fit = fit_outputs(
            self.domain, self.layout, self.coordinates[usable], self.matrix[usable], solve, self.tolerance
        )
        reason = "data" if fit.reason == "budget" else fit.reason
        fit = replace(fit, reason=reason, failed_evaluations=len(self.matrix) - fit.rows)
        return _finished(fit, fit.rows, began)


def _finished(fit: OutputsFit, evaluations: int, began: float) -> OutputsFit:
    step = replace(fit.history[0], evaluations=evaluations, seconds=time.perf_counter() - began)
    record = {key: value for key, value in step.row().items() if key != "seconds"} | {"reason": fit.reason}
    return replace(
        fit, model=fit.model.noted(record), evaluations=evaluations, seconds=step.seconds, history=(step,)
    )

"""`ttfit.cross` as a job: the passes, then the final error and integral from fresh values."""

from dataclasses import dataclass, replace

import numpy as np

from ttfit.model.integral import held_out_integral, residual_integral
from ttfit.results import Plan, Steps, Stop
from ttfit.tensor.linalg import rms
from ttfit.tt_cross.checks import between_nodes, held_between_nodes
from ttfit.tt_cross.controller import Cross


@dataclass
class CrossJob:
    cross: Cross

    def plan(self) -> Plan:
        return self.cross.plan()

    def steps(self) -> Steps:
        grid, meter = self.cross.tensor.grid, self.cross.tensor.meter
        between = self.cross.reserve // 2 if grid.domain.any_continuous and not grid.adaptive_axes else 0
        with meter.keeping(between):
            stop = yield from self.cross.refine(self.cross.reserve - between)
        return (yield from verdict(self.cross, stop, between))


def verdict(cross: Cross, stop: Stop, between: int = 0) -> Steps:
    """Yield the last step and return the stop. A fixed degree is checked at `between` off-grid points."""
    survey, tensor, model = cross.survey, cross.tensor, cross.best.model
    with tensor.meter.keeping(between):
        checks = cross.last_checks()
    size, finished = checks.rms(), cross.best if tensor.grid.degree is None else tensor.grid.values(model)
    pairs, error = checks.pairs(finished), checks.error(finished)
    residuals = checks.weights * (pairs[0] - pairs[1])
    residual = residual_integral(
        model.axes, tensor.grid.coordinates(checks.indices), residuals, checks.exhaustive
    )
    if off_nodes := between_nodes(tensor, model, cross.rng, min(between, survey.fresh_count())):
        pairs, error = off_nodes, max(rms(off_nodes[0] - off_nodes[1]), error * survey.concentrated)
    stop = held_between_nodes(stop, error, cross.tolerance.error(size, checks.spread), size)
    if error < checks.unseen_error:
        error = checks.unseen_error
        unseen = held_out_integral(model.axes, np.r_[np.ptp(checks.values), np.zeros(len(residuals))])
        residual = residual._replace(standard_error=max(residual.standard_error, unseen.standard_error))
        if error > cross.target:
            stop = Stop(
                "unresolved",
                f"The model matches {len(pairs[0]):,} fresh points, but the function is piecewise constant"
                " and may differ on a small region that they missed. The reported error allows for that.",
            )
    noise = {"noise": cross.noise, "tolerance": 0.0, "precision": 0.0}.get(stop.reason)
    yield replace(cross.step(error), noise=noise)
    stop = cross.tolerance.judged(stop, error, size)
    return stop._replace(held_out=pairs, spread=checks.spread, residual=None if off_nodes else residual)

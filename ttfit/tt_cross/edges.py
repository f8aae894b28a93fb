"""Locating an edge, that is a jump or a kink, of a function of one variable.

Second differences at spacing h fall like h² where a function is smooth, like h at a kink, and not at all at a
jump. The search halves h around the largest second difference, and gives up once they fall like h². See
Pachón, Platte and Trefethen, "Piecewise-smooth chebfuns" (2010).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ttfit.tensor.linalg import EPSILON, Array
from ttfit.tt_cross.lockstep import Task

# Halving h divides a smooth function's second difference by 4, and a kink's by 1 to 4, but by 2 on average.
SMOOTH_FALL = 3.3
SMOOTH_HALVINGS = 3
ORDER = 4


class Roughest(NamedTuple):
    position: float
    spacing: float  # of the nodes around it
    localised: bool  # the rest of the interval is far smoother


Fiber = Callable[[Array], Task[Array]]


class Edge(NamedTuple):
    position: float
    step: float
    difference: float  # the size of the second difference there, at that step

    def is_on(self, fiber: Fiber) -> Task[bool]:
        """Whether another fiber has an edge at the same position."""
        values = yield from fiber(self.position + self.step * np.arange(-1, 2))
        return bool(abs(np.diff(values, 2)[0]) > self.difference / 10)


def roughest(positions: Array, values: Array) -> Roughest:
    """Where values at scattered positions depart most from a cubic through their neighbours."""
    order = np.argsort(positions)
    x, y = (np.lib.stride_tricks.sliding_window_view(a[order], ORDER + 1) for a in (positions, values))
    widths = x[:, -1] - x[:, 0]
    gaps = (x[:, :, None] - x[:, None]) / widths[:, None, None] + np.eye(ORDER + 1)
    stencils = 1 / gaps.prod(axis=2)
    departures = np.abs((stencils * y).sum(axis=1)) / np.linalg.norm(stencils, axis=1)
    worst = int(departures.argmax())
    far = np.abs(x[:, ORDER // 2] - x[worst, ORDER // 2]) > np.ptp(positions) / 4
    localised = departures[far].max(initial=0) < departures[worst] / 10
    return Roughest(float(x[worst, ORDER // 2]), float(widths[worst]) / ORDER, bool(localised))


def find_edge(fiber: Fiber, low: float, high: float, start: Roughest, negligible: float) -> Task[Edge | None]:
    """A jump or kink near `start`, or None. It is located until the error of its position is `negligible`."""
    step = min(start.spacing, (high - low) / 5)
    centre = float(np.clip(start.position, low + 2.01 * step, high - 2.01 * step))
    values = yield from fiber(centre + step * np.arange(-2, 3))
    last, smooth, halvings = 0.0, 0, 0
    clear = Edge(centre, step, 0.0)  # the finest measurement that is well above rounding error
    while np.isfinite(values).all():
        differences = np.abs(np.diff(values, 2))
        best = int(differences.argmax())
        centre += (best - 1) * step
        smooth = smooth + 1 if last > SMOOTH_FALL * differences[best] else 0
        if smooth == SMOOTH_HALVINGS:
            return None
        rounding = 16 * EPSILON * np.abs(values).max()
        if differences[best] > 100 * rounding and step > 1e-6:
            clear = Edge(centre, step, float(differences[best]))
        if step < 2 * EPSILON or differences[best] <= max(negligible, rounding):
            return clear._replace(position=centre) if halvings > SMOOTH_HALVINGS else None
        last, step, halvings = differences[best], step / 2, halvings + 1
        inner = yield from fiber(centre + step * np.array([-1, 1]))
        values = np.insert(values[best : best + 3], [1, 2], inner)
    return None

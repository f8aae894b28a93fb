"""The state of a cross: nodes on the adaptive axes, and pivots at the bonds. Each pass extends both."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ttfit.model.basis import Basis, Nodal, Polynomials
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array
from ttfit.tensor.ordering import order_from_train
from ttfit.tensor.train import TensorTrain, bond_ranks
from ttfit.tt_cross.axis_skeleton import AxisSkeleton
from ttfit.tt_cross.candidate import Candidate
from ttfit.tt_cross.grid import Tensor
from ttfit.tt_cross.lockstep import completed, together
from ttfit.tt_cross.passes import CrossPasses, Hints, Pool, pass_cost
from ttfit.tt_cross.pivoting import Accuracy

Weight = Callable[[int, Array], Array]
"""How much errors count at these coordinates of axis k."""

# A pass may spend AXES_SHARE of the remaining budget on resolving the axes. To avoid resolving noise, it also
# stops at AXES_GROWTH times all earlier evaluations, or at AXIS_ALLOWANCE for each axis if that is more.
AXES_SHARE, AXES_GROWTH, AXIS_ALLOWANCE = 0.7, 2, 1_000
LEAST_PROBES, MOST_PROBES = 3, 15
ORDER_SAMPLES = 48


class Interpolant:
    """`most` holds the d + 1 upper bounds of the ranks. The axes begin with the knots of `start`."""

    def __init__(
        self,
        tensor: Tensor,
        rng: np.random.Generator,
        order: Sequence[int],
        most: Sequence[int],
        weight: Weight | None,
        start: Model | None,
    ) -> None:
        self._tensor, self._grid, self._rng, self._most = tensor, tensor.grid, rng, most
        self._probes = LEAST_PROBES
        self.axes_unresolved = False  # the last pass ran out of evaluations for the axes
        self.order, self.passes = list(order), CrossPasses(tensor, rng, order)
        self._weight = weight or (lambda _, coordinates: np.ones(len(coordinates)))
        bases = dict(zip(start.order, start.bases)) if start else {}
        self.axes = {
            k: AxisSkeleton(self._grid, k, _own_knots(bases.get(k)), partial(self._weight, k))
            for k in self._grid.adaptive_axes
        }

    @property
    def capped(self) -> bool:
        """Whether the rank limit ended the last pass, and not the tolerance."""
        return self.passes.capped or any(axis.capped for axis in self.axes.values())

    def ranks(self, limit: int) -> list[int]:
        return [min(rank, limit) for rank in self._most]

    def cost(self, limit: int) -> int:
        """About the evaluations of a pass that reaches `limit`."""
        shape = [
            max(len(self.axes[k].nodes), 2) if k in self.axes else self._grid.shape[k] for k in self.order
        ]
        return pass_cost(bond_ranks(self.ranks(limit), shape), shape)

    def run(self, accuracy: Accuracy, limit: int, hints: Hints, pool: Pool, left: int) -> Candidate:
        """One pass at ranks up to `limit`, when `left` evaluations remain."""
        ranks, meter = self.ranks(limit), self._tensor.meter
        spare = left - (0 if any(self.passes.fibers) else self.cost(limit))
        usual = max(AXES_GROWTH * meter.spent, AXIS_ALLOWANCE * len(self.axes))
        most_spent = meter.spent + min(AXES_SHARE * spare, usual)

        def may_spend() -> bool:
            return meter.spent < most_spent

        # An axis can use a node for each pair of its bonds' pivots.
        tasks = [
            self.axes[k].refine(
                np.vstack(hints), pool, accuracy, ranks[place] * ranks[place + 1], self._probes, may_spend
            )
            for place, k in enumerate(self.order)
            if k in self.axes
        ]
        completed(together(tasks), self._tensor)
        self.axes_unresolved = bool(self.axes) and not may_spend()
        nodes = [
            self.axes[k].nodes if k in self.axes else np.arange(n) for k, n in enumerate(self._grid.shape)
        ]
        weights = [self._weight(k, self._grid.nodes_at(k, own)) for k, own in enumerate(nodes)]
        values = self.passes.run(accuracy, ranks, hints, pool, nodes, weights)
        # A missing node spoils the work at all bonds. That work grows with the rank, so the probes do too.
        self._probes = min(max(round(1.5 * np.median(values.ranks)), LEAST_PROBES), MOST_PROBES)
        return self.candidate(values)

    def candidate(self, values: TensorTrain) -> Candidate:
        """The candidate with this train of values at the last pass's nodes."""
        if not self.axes:
            return Candidate(self._grid, values)
        domain = self._grid.domain
        bases = [self.axes[k].mesh.basis if k in self.axes else Nodal(domain[k]) for k in self.order]
        train = values.mapped([self.axes[k].cardinals if k in self.axes else None for k in self.order])
        return Candidate(self._grid, values, Model(train, domain, bases, order=self.order))

    def reorder(self, model: Model, error: float, pool: Pool) -> None:
        """Continue in the order of variables that gives `model` the lowest ranks, with new pivots."""
        units = [self._grid.units(k, pool(ORDER_SAMPLES)[:, k]) for k in model.order]
        if (order := order_from_train(model.sampled(units).cores, list(model.order), error)) != self.order:
            self.order, self.passes = order, CrossPasses(self._tensor, self._rng, order)


def _own_knots(basis: Basis | None) -> tuple[float, ...]:
    return basis.knots if isinstance(basis, Polynomials) and len(basis.knots) < 16 else ()

"""Choosing the few nodes of a continuous axis whose values determine every fiber along it.

All fibers along an axis lie close to the span of a few of them, often far fewer than the polynomials needed
to resolve one fiber. Only those few are evaluated on a fine mesh. Gaussian elimination on their values picks
one node for each, together with a cardinal function that is 1 at that node and 0 at the others (empirical
interpolation). The passes then evaluate the function at these nodes alone.

This is the extended functional tensor train of Strössner, Sun and Kressner (arXiv:2211.11338), with piecewise
polynomials.
"""

from collections.abc import Callable

import numpy as np

from ttfit.tensor.dense import swap_rows
from ttfit.tensor.linalg import EPSILON, Array
from ttfit.tt_cross.grid import Grid
from ttfit.tt_cross.lockstep import Task
from ttfit.tt_cross.mesh import Mesh, OffNodeValues
from ttfit.tt_cross.pivoting import OLD_PIVOT_BONUS, Accuracy, Skeleton, magnitude

# Each probed fiber is tested at its own point and at this many others.
OTHER_POINTS = 2
# A round costs the cube of the number of nodes, so that number is limited. For every NODES_PER_FAILED_PROBE
# nodes, one probe may exceed the tolerance without starting another round.
MOST_NODES, NODES_PER_FAILED_PROBE = 128, 16
# The mesh is tested at the positions of this many of the latest hints.
MOST_HINTED = 16
# The pivoting weight of a node at which the function failed on some fiber.
FAILED_WEIGHT = 1e-6
# A fiber whose share of failed values exceeds the least share by this much crosses a region of failures.
MORE_FAILURES = 0.15
# If this many passes in a row need no new fiber, it is the mesh that limits the accuracy.
IDLE_PASSES = 2


class AxisSkeleton:
    """The nodes and cardinal functions of one axis: a fiber is about Σⱼ cardinalⱼ(x)·f(nodes[j]).

    `cardinals` holds their coefficients in `mesh.basis`. `capped` says that the limit on nodes was reached.
    """

    def __init__(
        self, grid: Grid, axis: int, knots: tuple[float, ...], weight: Callable[[Array], Array]
    ) -> None:
        self._grid, self._axis, self._weight = grid, axis, weight
        self.mesh = Mesh(grid, axis, knots)
        self._columns = np.empty((0, len(grid.shape)), dtype=np.int64)
        self.nodes, self.cardinals = np.empty(0, np.int64), np.empty((self.mesh.basis.size, 0))
        self._hinted = np.empty(0, np.int64)
        self._settled = self._idle_passes = 0
        self.capped = False

    def refine(
        self,
        hints: Array,
        pool: Callable[[int], Array],
        accuracy: Accuracy,
        most: int,
        probes: int,
        may_spend: Callable[[], bool],
    ) -> Task[None]:
        """Add fibers through `hints` and `pool` points until probes find no error, up to `most` nodes."""
        self._hinted = np.r_[self._hinted, hints[:, self._axis]][-MOST_HINTED:]
        tried: set[int] = set()
        self._idle_passes = (
            self._idle_passes + 1 if self._settled == len(self._columns) and not self.capped else 0
        )
        if self._idle_passes >= IDLE_PASSES:
            self.mesh.double_oblique_pieces()
        self._settled = len(self._columns)  # old fibers are eliminated first, to keep their nodes
        while True:
            points = np.vstack([hints, pool(probes + 2 * len(self._columns) // 3)])
            cardinals = yield from self._choose_nodes(points[:, self._axis], accuracy, most, may_spend)
            errors = yield from self._probe(points, cardinals, accuracy)
            failing = [c for c in np.argsort(-errors).tolist() if errors[c] > accuracy.tolerance]
            failing = [c for c in failing if c not in tried]
            self.capped = bool(failing) and len(self.nodes) >= most
            enough = len(failing) <= len(self.nodes) // NODES_PER_FAILED_PROBE or len(self.nodes) >= min(
                most, MOST_NODES
            )
            if enough or (len(self.nodes) and not may_spend()):
                break
            taken = failing[: 1 + len(self.nodes) // 6]
            tried.update(taken)
            self._columns = np.vstack([self._columns, points[taken]])
        if not len(self.nodes):
            self.nodes = points[:1, self._axis]
            self.cardinals = self.mesh.coefficients(np.ones((len(self.mesh.nodes), 1)))

    def _probe(self, points: Array, cardinals: Array, accuracy: Accuracy) -> Task[Array]:
        """The largest error found on the fiber through each point. `cardinals` are those at the points."""
        # Test positions come from the preceding points, so they stay cached as the pool grows.
        tests = np.abs(np.arange(len(points))[:, None] - np.arange(OTHER_POINTS + 1))
        nodes = np.hstack([points[tests, self._axis], np.tile(self.nodes, (len(points), 1))])
        indices = np.repeat(points, nodes.shape[1], axis=0)
        indices[:, self._axis] = nodes.ravel()
        values = (yield indices).reshape(nodes.shape)
        values = values * accuracy.scale_factors(values.T, random=True)[:, None]
        tested, known = np.split(values, [OTHER_POINTS + 1], axis=1)
        errors = magnitude(tested - np.einsum("ctj,cj->ct", cardinals[tests], known)).max(axis=1)
        return errors * (errors > 64 * EPSILON * magnitude(values).max(axis=1))

    def _usable(self, between: Array) -> Task[Array]:
        """A mask that excludes the fibers that cross a region of failures, if others do not."""
        coarse = yield from self.mesh.fibers(self._columns, self.mesh.first_nodes)
        failures = np.isnan(np.vstack([coarse, between])).mean(axis=0)
        return failures <= failures.min() + MORE_FAILURES

    def _choose_nodes(
        self, places: Array, accuracy: Accuracy, most: int, may_spend: Callable[[], bool]
    ) -> Task[Array]:
        """Resolve the fibers and pick nodes. Returns the cardinal functions' values at `places`.

        The previous nodes are preferred, since the passes have already evaluated fibers through them.
        """
        last, self.nodes = self.nodes, self.nodes[:0]
        if not len(self._columns):
            return np.empty((len(places), 0))
        others = np.unique(np.concatenate([places, last, self._hinted]))
        between = yield from self.mesh.fibers(self._columns, others)
        usable = yield from self._usable(between)
        columns, between = self._columns[usable], between[:, usable]
        test_points = OffNodeValues(self._grid.units(self._axis, others), between)
        values = yield from self.mesh.resolve(columns, test_points, accuracy, may_spend)
        fine, rows = len(values), np.concatenate([self.mesh.nodes, others])
        weights = self._weight(self._grid.nodes_at(self._axis, rows))
        failed = np.isnan(np.vstack([values, between])).any(axis=1)
        weights = np.where(failed, FAILED_WEIGHT * weights, weights)
        filling = self.mesh.at(self.mesh.coefficients(values), self._grid.units(self._axis, rows[failed]))
        values = np.vstack([values, between])
        values[failed] = np.where(np.isnan(values[failed]), filling, values[failed])
        values *= accuracy.scale_factors(values)
        skeleton = Skeleton(np.where(np.isin(rows, last), OLD_PIVOT_BONUS, 1.0))
        for count in (usable[: self._settled].sum(), len(columns)):
            skeleton.eliminate(values[:, :count] * weights[:, None], accuracy.tolerance / 2, most)
        if not skeleton.rows:
            return np.empty((len(places), 0))
        coefficients, chosen = swap_rows(skeleton.coefficients, np.array(skeleton.rows), 2 * OLD_PIVOT_BONUS)
        coefficients *= weights[chosen] / weights[:, None]
        self.nodes, self.cardinals = rows[chosen], self.mesh.coefficients(coefficients[:fine])
        return coefficients[fine + np.searchsorted(others, places)]

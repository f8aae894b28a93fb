"""The least value of a model in a box, by a beam search on a fine grid.

An entry of a train is the product of a vector for its first indices (a prefix) and one for the rest (a
suffix). So one matrix product tries every pairing of a few hundred prefixes and suffixes. A sweep keeps the
best prefix for each suffix and for each node. That is exact dynamic programming if variables interact only
with their neighbours, and a broad search otherwise. The best few grid points are then refined along the
continuous axes by L-BFGS-B and Newton steps.
"""

from collections.abc import Callable

import numpy as np

from ttfit.model.model import Model
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks, parallel_map

BEAM = 160  # about the number of prefixes that a sweep keeps
SWEEPS = 4
POLISHED = 5  # the number of grid points that are refined
NEWTON_ITERATIONS = 100  # of MINRES, in one Newton step


def lowest_in_box(model: Model, sign: float, low: Array, high: Array) -> Array:
    """The coordinates (d,) between `low` and `high` at which sign × model is least."""
    nodes = []
    for k, pieces in zip(model.order, model.pieces):
        axis = model.axes[k]
        ends = axis.to_unit(np.array([low[k], high[k]]))
        fine = axis.from_unit(
            np.linspace(ends[0], ends[1], min(max(33, 3 * pieces.table[0, 0].size + 1), 129))
        )
        nodes.append(np.unique(np.clip(fine if axis.continuous else axis.nodes, low[k], high[k])))
    values = model.sampled([model.axes[k].to_unit(x) for k, x in zip(model.order, nodes)]) * sign
    points = np.stack([x[column] for x, column in zip(nodes, _search(values.cores).T)], axis=1)
    starts = points[: POLISHED if len(nodes) <= 50 else 2, np.argsort(model.order)]
    scale = (values - model.mean() * sign).rms() or 1.0
    points = np.vstack([starts, [_polished(model, sign / scale, point, low, high) for point in starts]])
    return points[np.argmin(sign * model.evaluate(points))]


def _search(cores: list[Array]) -> Array:
    """Indices of low entries that lie well apart, the lowest first."""
    rng = np.random.default_rng(0)
    suffixes = [np.ones((1, 1))]
    for core in cores[:0:-1]:
        picked = core[:, rng.integers(core.shape[1], size=BEAM)]
        suffixes.insert(
            0, np.einsum("amb,mb->ma", picked, np.broadcast_to(suffixes[0], (BEAM, core.shape[2])))
        )
    found, lows = [], []
    for sweep in range(SWEEPS):
        vectors, choices = [np.ones((1, 1))], []
        for core, ends in zip(cores, suffixes):
            opened = gauge.from_left(vectors[-1], core).reshape(-1, core.shape[2])
            kept = _promising(opened, ends, core.shape[1])
            choices.append(np.divmod(kept, core.shape[1]))
            vectors.append(opened[kept])
        rows, backwards = np.arange(len(vectors[-1])), []
        for parents, nodes in choices[::-1]:
            backwards.append(nodes[rows])
            rows = parents[rows]
        found.append(np.transpose(backwards if sweep % 2 else backwards[::-1]))
        lows.append(vectors[-1][:, 0])
        cores, suffixes = gauge.mirrored(cores), vectors[-2::-1]
    ranked = np.vstack(found)[np.argsort(np.concatenate(lows))]
    chosen = [ranked[0]]
    for row in ranked:
        if len(chosen) < POLISHED and np.abs(np.array(chosen) - row).max(axis=1).min() > 3:
            chosen.append(row)
    return np.array(chosen)


def _promising(prefixes: Array, suffixes: Array, nodes: int) -> Array:
    """Which prefixes, each with every node, to keep: the best overall, by node and by suffix."""

    def tried(part: slice) -> tuple[Array, Array, Array]:
        values = suffixes @ prefixes[part].T
        best = values.argmin(axis=1)
        return values.min(axis=0), best + part.start, values[np.arange(len(best)), best]

    # In batches that stay in cache.
    by_prefix, rows, by_suffix = zip(*parallel_map(tried, chunks(len(prefixes), 512), len(prefixes) > 20_000))
    lowest = np.concatenate(by_prefix)
    winners = np.take_along_axis(np.array(rows), np.argmin(by_suffix, axis=0)[None], 0)
    by_node = lowest.reshape(-1, nodes).argmin(axis=0) * nodes + np.arange(nodes)
    groups = (np.argpartition(lowest, min(BEAM, len(lowest)) - 1)[:BEAM], by_node, np.unique(winners))
    return np.unique(np.concatenate([rows[np.argsort(lowest[rows])[: BEAM // 2]] for rows in groups]))


def _polished(model: Model, factor: float, start: Array, low: Array, high: Array) -> Array:
    from scipy.optimize import minimize as descend

    free = [k for k, axis in enumerate(model.axes) if axis.continuous and low[k] < high[k]]
    if not free:
        return start
    low, high = low[free], high[free]

    def points(shares: Array) -> Array:
        result = np.tile(start, (len(shares), 1))
        result[:, free] = np.clip(low + shares * (high - low), low, high)
        return result

    def slopes(shares: Array) -> Array:
        return factor * model.evaluate(points(shares), gradient=True)[:, free] * (high - low)

    def objective(shares: Array) -> tuple[float, Array]:
        return factor * model.evaluate(points(shares[None]))[0], slopes(shares[None])[0]

    options = {"ftol": 1e-15, "gtol": 1e-12, "maxiter": 400}
    shares = (start[free] - low) / (high - low)
    shares = descend(
        objective, shares, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * len(free), options=options
    ).x
    # Near a minimum, rounding errors hide changes of the value long before those of the gradient.
    # So Newton steps, which use only gradients, gain further digits.
    for _ in range(3):
        value, slope = objective(shares)
        trial = np.clip(shares + _newton_step(slopes, shares, slope), 0, 1)
        if objective(trial)[0] > value + 1e-13 * (1 + abs(value)):
            break
        shares = trial
    return points(shares[None])[0]


def _newton_step(slopes: Callable[[Array], Array], shares: Array, slope: Array) -> Array:
    """The step in the variables that are not at a bound. Hessian products are central differences."""
    from scipy.sparse.linalg import LinearOperator, minres

    inner = (shares > 1e-5) & (shares < 1 - 1e-5)

    def hessian_times(direction: Array) -> Array:
        length = 1e-6 / (np.abs(direction).max() or 1.0)
        above, below = slopes(shares + np.outer([length, -length], direction * inner))
        return inner * (above - below) / (2 * length)

    hessian = LinearOperator((len(shares),) * 2, hessian_times, dtype=float)
    size = np.abs(slope * inner).max() or 1.0  # MINRES has absolute tolerances too
    return -size * minres(hessian, slope * inner / size, maxiter=NEWTON_ITERATIONS)[0]

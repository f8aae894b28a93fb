"""The inputs as functions of independent standard normal variables, in which rare events are sought."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ttfit.errors import InputError
from ttfit.model.axis import Axis
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks

# Each level of subset simulation keeps one point in CHAIN, and grows a Markov chain of that length from it.
CHAIN = 10
# The share of accepted moves that mixes such chains best (Papaioannou, Betz, Zwirglmaier and Straub, 2015).
ACCEPTED = 0.44
# A batch of points has at most this many coordinates.
BATCH_NUMBERS = 2**23


def copula_factor(axes: Sequence[Axis], names: Sequence[str]) -> Array | None:
    """The Cholesky factor of the correlation of normal scores; None for independent inputs."""
    positions = {name: k for k, name in enumerate(names)}
    pairs = [
        (k, positions[name], coefficient)
        for k, axis in enumerate(axes)
        for name, coefficient in axis.correlation or ()
        if name in positions  # a slice of a model keeps only some variables
    ]
    if not pairs:
        return None
    matrix = np.eye(len(axes))
    for first, second, coefficient in pairs:
        if first == second or not (axes[first].distribution and axes[second].distribution):
            raise InputError(
                f"to be correlated, {names[second]} and {names[first]} must be two axes with distributions",
                "correlation",
            )
        matrix[first, second] = matrix[second, first] = coefficient
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(
            "these correlations contradict each other: their matrix is not positive definite", "correlation"
        ) from None


def even_normals(count: int, dimensions: int) -> Array:
    """A fixed, scrambled Sobol' sequence of standard normal points (count, dimensions)."""
    return np.vstack(list(even_normal_batches(count, dimensions)))


def even_normal_batches(count: int, dimensions: int) -> Iterator[Array]:
    """The rows of `even_normals` in batches, which bounds the memory in many dimensions."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    sequence = qmc.Sobol(dimensions, seed=0)
    for part in chunks(count, 2 ** (BATCH_NUMBERS // dimensions).bit_length() // 2):
        # Adding half a step of the sequence keeps the shares above zero.
        yield ndtri(sequence.random(part.stop - part.start) + 2.0**-31)


class Tail(NamedTuple):
    """Standard normal `points` given that their score passes a level, which has about this `probability`."""

    points: Array
    scores: Array
    probability: float


def subset_simulation(
    score: Callable[[Array], Array],
    start: Array,
    rng: np.random.Generator,
    threshold: float = math.inf,
    least: float = 1e-10,
) -> Tail:
    """Subset simulation (Au and Beck, 2001), from standard normal points `start` (m, d).

    Level by level, the points move to higher scores, until a tenth of them exceed `threshold`. It ends early
    if the probability of the next level would be below `least`, or if the score is flat.
    """
    points, scores, probability, step = start, score(start), 1.0, 0.6
    while True:
        level = np.quantile(scores, 1 - 1 / CHAIN)
        above = np.flatnonzero(scores > level)
        if level > threshold or not len(above) or probability * len(above) / len(scores) < least:
            return Tail(points, scores, probability)
        probability *= len(above) / len(scores)
        seeds = np.resize(above, len(start) // CHAIN)
        chains, values = [points[seeds]], [scores[seeds]]
        for _ in range(CHAIN):
            # This move leaves the standard normal distribution as it is, so only the level can reject it.
            moved = math.sqrt(1 - step**2) * chains[-1] + step * rng.normal(size=chains[-1].shape)
            accepted = (new := score(moved)) > level
            chains.append(np.where(accepted[:, None], moved, chains[-1]))
            values.append(np.where(accepted, new, values[-1]))
            step = min(step * math.exp(accepted.mean() - ACCEPTED), 1.0)
        points, scores = np.vstack(chains[1:]), np.concatenate(values[1:])

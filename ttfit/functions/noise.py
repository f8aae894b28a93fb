"""Noise added on purpose, for experiments. It depends only on the seed and the point."""

from dataclasses import dataclass

import numpy as np

from ttfit.errors import InputError
from ttfit.tensor.hashing import row_hashes
from ttfit.tensor.linalg import Array


@dataclass(frozen=True)
class Noise:
    """Artificial noise for experiments. It depends only on the seed and the point, so it is repeatable.

    Parameters
    ----------
    gaussian : float
        The standard deviation of Gaussian noise.
    relative : float
        The standard deviation of further Gaussian noise, as a share of each value.
    round : float
        The noisy values are rounded to multiples of this step. Zero means no rounding.
    seed : int
        Different seeds give independent noise.
    """

    gaussian: float = 0.0
    relative: float = 0.0
    round: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not all(0 <= size < np.inf for size in (self.gaussian, self.relative, self.round)):
            raise InputError("noise must be zero or positive")

    def added(self, points: Array, values: Array) -> Array:
        """Add the noise to a function's values.

        Parameters
        ----------
        points : ndarray of shape (m, d)
            The numeric points.
        values : ndarray of shape (m,)
            The noise-free values at those points.

        Returns
        -------
        ndarray of shape (m,)
        """
        if self.gaussian or self.relative:
            from scipy.special import ndtri

            values = values + np.hypot(self.gaussian, self.relative * values) * ndtri(
                shares(points, self.seed)
            )
        return np.round(values / self.round) * self.round if self.round else values


def shares(points: Array, seed: int) -> Array:
    """A number in (0, 1) for each point, uniform and independent between points and seeds."""
    key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    return ((row_hashes(points, key) >> 12) + 0.5) / 2**52

"""Noise added on purpose, for experiments. It depends only on the seed and the point."""

from dataclasses import dataclass

import numpy as np

from ttfit.errors import InputError
from ttfit.tensor.linalg import Array


@dataclass(frozen=True)
class Noise:
    """Gaussian noise of a fixed size, Gaussian noise in proportion to the value, then rounding to a step."""

    gaussian: float = 0.0
    relative: float = 0.0
    round: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not all(0 <= size < np.inf for size in (self.gaussian, self.relative, self.round)):
            raise InputError("noise must be zero or positive")

    def added(self, points: Array, values: Array) -> Array:
        if self.gaussian or self.relative:
            from scipy.special import ndtri

            values = values + np.hypot(self.gaussian, self.relative * values) * ndtri(
                shares(points, self.seed)
            )
        return np.round(values / self.round) * self.round if self.round else values


def shares(points: Array, seed: int) -> Array:
    """A number in (0, 1) for each point, uniform and independent between points and seeds."""
    state = np.full(len(points), np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    # Adding zero turns -0.0 into 0.0.
    for bits in (np.asarray(points, dtype=float).T + 0.0).view(np.uint64):
        # The SplitMix64 finaliser, which spreads every input bit over the whole word.
        state = (state ^ bits) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return ((state >> 12) + 0.5) / 2**52

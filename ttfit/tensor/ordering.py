"""The order of the variables in the train: ranks stay low if interacting variables stay close."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from ttfit.tensor.linalg import Array

# A direction that stands this many times above the error counts as about a third of a rank.
NOTICEABLE = 4.0
# Up to this many variables, every move of one variable to another place is tried; beyond, only swaps.
THOROUGH = 12
# Another order replaces the current one only if it needs less than this share of the parameters.
CLEARLY_BETTER = 0.97

Strengths = Callable[[Array], Array]
"""From a mask of the variables left of a bond to the singular values there, in units of the error."""


def order_from_terms(
    terms: Sequence[Sequence[tuple[int, int]]], scores: Array, current: list[int]
) -> list[int]:
    """An order from a polynomial's terms, given as (axis, degree) pairs, and their z-scores."""
    paired = {axis for term in terms if len(term) > 1 for axis, _ in term}
    # Only variables that interact are searched over. `place` numbers them in their current order.
    linked = [axis for axis in current if axis in paired]
    place, links = {axis: k for k, axis in enumerate(linked)}, np.zeros((len(linked), len(linked)))
    for term, score in zip(terms, scores):
        for first, second in combinations([place.get(axis) for axis, _ in term], 2):
            if abs(score) > abs(links[first, second]):
                links[first, second] = links[second, first] = score
    if not links.any():
        return current

    def strengths(left: Array) -> Array:
        block = links[left][:, ~left]
        block = block[block.any(axis=1)][:, block.any(axis=0)]
        return np.linalg.svd(block, compute_uv=False) if block.size else np.zeros(0)

    costs, unchanged = _Costs(strengths, 2, len(linked)), list(range(len(linked)))
    best = costs.best(unchanged, _spectral_order(np.log1p((links / NOTICEABLE) ** 2) ** 2))
    first, others = current.index(linked[0]), [axis for axis in current if axis not in paired]
    proposed = [*others[:first], *(linked[k] for k in best), *others[first:]]

    def cost(order: list[int], linked_order: list[int]) -> float:
        return costs.of(linked_order, np.cumsum([axis in paired for axis in order[:-1]]).tolist())

    return proposed if cost(proposed, best) < CLEARLY_BETTER * cost(current, unchanged) else current


def order_from_train(samples: Sequence[Array], current: list[int], error: float) -> list[int]:
    """An order from a fitted train, given as its cores (r, m, r') at m random points, in the `current` order.

    Taking some variables from point i and the others from point j gives an m × m sample of any unfolding.
    """
    count = samples[0].shape[1]
    matrices = [core.transpose(1, 0, 2).copy() for core in samples]

    def strengths(left: Array) -> Array:
        state, on_left = np.ones((count, count, 1)), True
        for axis, matrix in zip(current, matrices):
            if left[axis] != on_left:
                state, on_left = state.transpose(1, 0, 2), not on_left
            state = state @ matrix
        return np.linalg.svd(state[:, :, 0], compute_uv=False) / count / error

    if len(current) > THOROUGH:
        return current
    costs = _Costs(strengths, 0, len(current))
    best = costs.best(current)
    return best if costs.of(best) < CLEARLY_BETTER * costs.of(current) else current


class _Costs:
    """About how many parameters a train needs in a given order of its variables."""

    def __init__(self, strengths: Strengths, base_rank: int, size: int) -> None:
        @cache
        def bond_cost(left: frozenset[int]) -> float:
            """The square of a rank in which weak directions count for less."""
            mask = np.zeros(size, dtype=bool)
            mask[list(left)] = True
            logs = np.log1p((strengths(mask) / NOTICEABLE) ** 2)
            return float(base_rank + np.minimum(logs / 2, 1 + logs / 50).sum()) ** 2

        self._bond_cost = bond_cost

    def of(self, order: list[int], bonds: Sequence[int] | None = None) -> float:
        """The sum over these bonds, each given by the number of variables to its left; by default all."""
        return sum(self._bond_cost(frozenset(order[:k])) for k in bonds or range(1, len(order)))

    def best(self, *starts: list[int]) -> list[int]:
        """The best order that a local search finds from any of the starts."""
        return min(map(self._improved, starts), key=self.of)

    def _improved(self, order: list[int]) -> list[int]:
        reach = len(order) if len(order) <= THOROUGH else 1
        for _ in range(6):
            before = order
            for i in range(len(order)):
                for j in range(i + 1, min(i + reach + 1, len(order))):
                    bonds = range(i + 1, j + 1)
                    for shift in (1, j - i):
                        span = order[i : j + 1]
                        trial = [*order[:i], *span[shift:], *span[:shift], *order[j + 1 :]]
                        order = trial if self.of(trial, bonds) < self.of(order, bonds) - 1e-9 else order
            if order == before:
                break
        return order


def _spectral_order(weights: Array) -> list[int]:
    """Each connected group of variables in turn, sorted along its Fiedler vector."""
    order: list[int] = []
    for first in range(len(weights)):
        if first in order:
            continue
        group = [first]
        for member in group:
            group += [int(other) for other in np.flatnonzero(weights[member]) if other not in group]
        block = weights[np.ix_(group, group)]
        vectors = np.linalg.eigh(np.diag(block.sum(axis=1)) - block)[1]
        order += [group[i] for i in np.argsort(vectors[:, min(1, len(group) - 1)])]
    return order

"""The order of the variables in the train, from the interactions that the sparse polynomial found."""

from functools import cache
from itertools import combinations

import numpy as np

from ttfit.auto.sparse import Sparse
from ttfit.tensor.linalg import Array

# An interaction of this z-score counts as half a rank.
NOTICEABLE = 4.0


def choose_order(sparse: Sparse, current: list[int]) -> list[int]:
    """An order that keeps interacting variables close; `current` unless another is clearly better."""
    links = np.zeros((len(current), len(current)))
    for term, score in zip(sparse.terms, sparse.significance / NOTICEABLE):
        for (first, _), (second, _) in combinations(term, 2):
            if abs(score) > abs(links[first, second]):
                links[first, second] = links[second, first] = score

    @cache
    def cut_cost(left: frozenset[int]) -> float:
        """About the parameters at a bond: the square of a rank in which weak directions count for less."""
        inside = np.zeros(len(links), dtype=bool)
        inside[list(left)] = True
        block = links[inside][:, ~inside]
        block = block[block.any(axis=1)][:, block.any(axis=0)]
        squares = np.linalg.svd(block, compute_uv=False) ** 2 if block.size else np.zeros(0)
        return float(2 + np.sum(np.minimum(np.log1p(squares) / 4, 1 + np.log1p(squares) / 50))) ** 2

    def cost(order: list[int]) -> float:
        return sum(cut_cost(frozenset(order[:k])) for k in range(1, len(order)))

    def improved(order: list[int]) -> list[int]:
        reach = len(order) if len(order) <= 12 else 1
        for _ in range(6):
            before = order
            for i in range(len(order)):
                for j in range(i + 1, min(i + reach + 1, len(order))):
                    for moved in ([*order[i + 1 : j + 1], order[i]], [order[j], *order[i:j]]):
                        trial = [*order[:i], *moved, *order[j + 1 :]]
                        cuts = range(i + 1, j + 1)
                        if sum(cut_cost(frozenset(trial[:k])) - cut_cost(frozenset(order[:k])) for k in cuts) < -1e-9:
                            order = trial
            if order == before:
                break
        return order

    if len(current) < 3 or not links.any():
        return current
    best = min(improved(current), improved(_spectral_order(np.log1p(links**2) ** 2)), key=cost)
    return best if cost(best) < 0.97 * cost(current) else current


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

"""How significant a term of a sparse polynomial must be to be kept.

The threshold is the Bayes threshold for a spike-and-slab prior learned from the term's *kind* (its degrees,
whatever the variables), so a kind of which many terms are real admits more.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import median

import numpy as np

from ttfit.regression.data import Data
from ttfit.regression.learner import MANY_VARIABLES, Term
from ttfit.tensor.linalg import Array

Kind = tuple[int, ...]


def thresholds(data: Data, chosen: Sequence[Term], squares: Array, terms: Sequence[Term]) -> Array:
    """The squared z-score that each of `terms` needs, given those of the terms `chosen` so far."""
    unordered = frozenset(axis for axis, features in enumerate(data.features) if features.unordered)
    levels = sum(data.features[axis].size - 1 for axis in unordered) / len(unordered) if unordered else 1.0
    seen: dict[Kind, list[float]] = {}
    for term, square in zip(chosen, squares.tolist()):
        seen.setdefault(_relatives(term, unordered)[0], []).append(square)
    # If even the weaker terms are highly significant, a barely significant one is unlikely to be real.
    least_slab = max(20.0, float(np.quantile(squares, 0.1)))

    def threshold(kind: Kind) -> float:
        # One member is left out of the count, since it may be the term that is being tested.
        others = max(len(seen.get(kind, ())) - 1, 0)
        size = _members(kind, len(data.features)) * levels ** kind.count(0)
        odds = max(size - others, 1) / (others + 1 / max(sum(kind) - 1, 1))
        return 2 * math.log(odds) + math.log(1 + (median(seen[kind]) if others else least_slab))

    kinds, simpler = zip(*(_relatives(term, unordered) for term in terms))
    by_kind, present = {kind: threshold(kind) for kind in set(kinds)}, set(chosen)
    # A term is more likely a priori if the terms one degree below it are present.
    absent = np.array([len(parents - present) for parents in simpler])
    needed = np.maximum(
        np.array([by_kind[kind] for kind in kinds]) + np.where(absent, 1.5 * absent, -2.0), 4.0
    )
    if len(data.features) < MANY_VARIABLES:
        return needed
    # The scores are t statistics, whose tails are heavy if few values are left to measure the noise. Among so
    # many candidates, chance terms would pass. With few variables, this correction loses more real ones.
    spare = max(data.count - len(chosen), 1)
    return spare * np.expm1(np.minimum(needed / spare, 50))


@lru_cache(maxsize=2**14)
def _relatives(term: Term, unordered: frozenset[int]) -> tuple[Kind, frozenset[Term]]:
    """A term's kind, and the terms that are one degree simpler."""
    lowered = [(axis, 0 if axis in unordered else feature - 1) for axis, feature in term]
    return (
        tuple(sorted(0 if axis in unordered else feature for axis, feature in term)),
        frozenset(
            (*term[:i], *[factor] * (factor[1] > 0), *term[i + 1 :]) for i, factor in enumerate(lowered)
        ),
    )


@lru_cache(maxsize=2**10)
def _members(kind: Kind, dimensions: int) -> float:
    """In how many ways the degrees of a kind can be given to the variables."""
    return math.perm(dimensions, len(kind)) / math.prod(map(math.factorial, Counter(kind).values()))

"""Checking that the simulator still gives its stored values, by evaluating a few of their points again.

No fingerprint covers everything that a simulator depends on. So before stored values are served:

1. Three stored points are evaluated. If the values agree, the store is used.
2. Otherwise one is evaluated again. If that repeats exactly, there is no noise: the simulator changed.
3. A noisy simulator gets five evaluations in all, which `shift.py` tests against the stored values.
4. If that test finds a change, a second round must confirm it, since discarding stored values is expensive.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, cycle, islice

import numpy as np

from ttfit.evaluation.shift import NoisyValues, resolution
from ttfit.evaluation.store import Ledger
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array

EXACT_CALLS = 3
NOISY_CALLS = 5
# The check gives up on points that had values after this many of them have failed.
MOST_FAILURES = 8
# The size of the sample of stored points from which checks are chosen and the noise is estimated.
SAMPLED_POINTS = 1_000
# Values this close, relative to the largest, differ by rounding alone, as on another processor.
ROUNDING = 1e-11
# Rounded noisy values can repeat by chance. Equal repeats prove the absence of noise only below this p-value.
CHANCE_TIE = 0.001
# The p-values below which the first round suspects a change, and the second round confirms it.
ALARM = 0.005
CONFIRMING = 0.2


class Unverifiable(Exception):
    """The simulator now fails wherever it had stored values."""


class Recheck:
    """`evaluate` gives values at coordinates, and `wanted` are the keys of the points that the run needs."""

    def __init__(self, evaluate: Callable[[Array], Array], domain: Domain, wanted: Sequence[bytes]) -> None:
        self._evaluate, self._domain, self._wanted = evaluate, domain, wanted
        self._fresh: dict[bytes, list[float]] = {}
        self._failures = 0

    def matching(self, ledgers: Sequence[Ledger]) -> Ledger | None:
        """The ledger whose values the simulator still gives, if any. The most recently used comes first."""
        stored = [_Stored(ledger, self._domain, self._wanted) for ledger in ledgers]
        candidates = sorted((one for one in stored if one.values), key=lambda one: not one.needed)
        if not candidates:
            # A ledger of failures alone can be used. One whose values lie off these axes cannot be checked.
            return next((ledger for ledger in ledgers if not ledger.has_values), None)
        self._first_values(candidates[0], 1)
        first = min(candidates, key=lambda one: self._distance(one) > one.tolerance)
        if self._holds(first):
            return first.ledger
        closest = min(candidates, key=self._distance)
        return closest.ledger if closest is not first and self._holds(closest) else None

    def failures_have_passed(self, ledger: Ledger) -> bool:
        """Whether a randomly chosen point that failed in an earlier run now gives a value."""
        stored = _Stored(ledger, self._domain, self._wanted)
        return stored.failed is not None and bool(np.isfinite(self._evaluate(stored.failed)).all())

    def _distance(self, stored: "_Stored") -> float:
        """The mean absolute difference between the fresh values and those of this ledger."""
        known = stored.ledger.known
        gaps = [abs(known.get(key, math.nan) - values[0]) for key, values in self._fresh.items()]
        gaps = [gap for gap in gaps if not math.isnan(gap)]
        return sum(gaps) / len(gaps) if gaps else math.inf

    def _draw(self, stored: "_Stored", keys: Sequence[bytes]) -> list[tuple[bytes, float]]:
        """A fresh value at each key, except where the evaluation fails."""
        values = self._evaluate(stored.ledger.coordinates(keys)).tolist()
        drawn = [(key, value) for key, value in zip(keys, values) if not math.isnan(value)]
        self._failures += len(keys) - len(drawn)
        for key, value in drawn:
            self._fresh.setdefault(key, []).append(value)
        return drawn

    def _first_values(self, stored: "_Stored", count: int) -> list[tuple[bytes, float]]:
        """Fresh values at `count` stored points, or as many as there are. Those already drawn come first."""
        count = min(count, len(stored.values))
        while True:
            drawn = [(key, values[0]) for key, values in self._fresh.items() if key in stored.values]
            if len(drawn) >= count or (drawn and self._failures >= MOST_FAILURES):
                return drawn[:count]
            if self._failures >= MOST_FAILURES:
                raise Unverifiable
            untried = (key for key in stored.order if key not in self._fresh)
            self._draw(stored, list(islice(untried, count - len(drawn))))

    def _holds(self, stored: "_Stored") -> bool:
        """Steps 1 to 4 of the module's docstring."""
        kept_back = int(stored.failed is not None)  # a call for `failures_have_passed`
        drawn = self._first_values(stored, EXACT_CALLS - 1)
        if not stored.differing(drawn):
            # A point chosen for its extreme value would bias the test for noisy values, so it comes last.
            if not kept_back and (extreme := stored.extreme(dict(drawn))) not in self._fresh:
                drawn += self._draw(stored, [extreme])
            if not stored.differing(drawn):
                return True
        key, value = stored.differing(drawn)[0]
        repeats: list[tuple[bytes, float]] = []
        while len(drawn) + len(repeats) < NOISY_CALLS - kept_back:
            repeats += (repeat := self._draw(stored, [key]))
            if not repeat or abs(repeat[0][1] - value) > stored.tolerance:
                break
            if stored.chance_of_a_tie(key, value) ** len(repeats) < CHANCE_TIE:
                return False
        drawn = self._first_values(stored, NOISY_CALLS - kept_back - len(repeats))
        keys = [key for key, _ in drawn]
        noisy = stored.around(keys)
        if noisy.p_value(drawn + repeats, drawn + repeats) > ALARM:
            return True
        second = self._draw(stored, keys)
        return bool(second) and noisy.p_value(second, drawn + repeats + second) > CONFIRMING


class _Stored:
    """A sample of a ledger's points that lie on the present axes, and the order in which to check them."""

    def __init__(self, ledger: Ledger, domain: Domain, wanted: Sequence[bytes]) -> None:
        self.ledger, self._domain, known = ledger, domain, ledger.known
        # Seeded by the ledger's length, so that every rerun checks other points.
        self._rng = np.random.default_rng(ledger.attempts)
        spaced = islice(known, 0, None, max(len(known) // SAMPLED_POINTS, 1))
        needed = {key: None for key in wanted if key in known}
        keys = list(dict.fromkeys(chain(needed, spaced, islice(reversed(known), 1))))
        keys = [key for key, on_axes in zip(keys, domain.holds(ledger.coordinates(keys))) if on_axes]
        self.values = {key: known[key] for key in keys if not math.isnan(known[key])}
        failed = [key for key in keys if key not in self.values]
        self.failed = ledger.coordinates([failed[self._rng.integers(len(failed))]]) if failed else None
        self.needed = [key for key in self.values if key in needed]
        self._array = np.array(list(self.values.values()))
        self.tolerance = ROUNDING * np.abs(self._array).max(initial=1e-300)
        self.order = self._order()

    def _order(self) -> Iterator[bytes]:
        """Random points that the run needs anyway. The second is the last one stored, which shows a change
        in the middle of the earlier run."""
        keys = [self.needed[k] for k in self._rng.permutation(len(self.needed))]
        needed = set(keys)
        others = [key for key in self.values if key not in needed]
        keys += [others[k] for k in self._rng.permutation(len(others))]
        newest = next(key for key in reversed(self.ledger.known) if key in self.values)
        first = keys[int(np.argmax(self._new_categories(keys, [newest])))]
        yield from cycle(dict.fromkeys([first, newest, *keys]))

    def _new_categories(self, keys: Sequence[bytes], checked: Collection[bytes]) -> Array:
        """For each key, how many of its categories no checked point has. Each may have a deck of its own."""
        categorical = [axis.categorical for axis in self._domain]
        points, seen = (self.ledger.coordinates(list(part))[:, categorical] for part in (keys, checked))
        return (points[:, None] != seen).all(axis=1).sum(axis=1)

    def extreme(self, checked: Collection[bytes]) -> bytes:
        """The point with the most unusual value. A change to a mostly flat function would show only there."""
        keys = list(self.values)
        unusual = np.abs(self._array - np.median(self._array))
        return keys[np.lexsort([unusual, self._new_categories(keys, checked)])[-1]]

    def differing(self, drawn: Sequence[tuple[bytes, float]]) -> list[tuple[bytes, float]]:
        return [(key, value) for key, value in drawn if abs(value - self.values[key]) > self.tolerance]

    def chance_of_a_tie(self, key: bytes, value: float) -> float:
        """The probability that noise, if it explains the gap to the stored value, gives `value` twice."""
        if np.count_nonzero(self._array == value) > 1:
            return 1.0
        return max(resolution(np.r_[self._array, value]), self.tolerance) / abs(value - self.values[key])

    def around(self, keys: Sequence[bytes]) -> NoisyValues:
        return NoisyValues(
            self._domain, self.values, self.ledger.coordinates(list(self.values)), keys, self._rng
        )

"""Comparing values and policies by closed-loop simulation, from starts that no fit has used."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttfit.bellman.backup import backup, levels_of, lookahead
from ttfit.bellman.feedback import Policy, Value
from ttfit.bellman.plant import Plant
from ttfit.bellman.simulation import Runs, runs, trajectory
from ttfit.tensor.linalg import Array, rms

# With disturbances each start is run this many times, to separate random scatter from the value's error.
REPEATS = 8
# If the user gave starts, random starts in the box have this weight when policies are compared.
BOX_WEIGHT = 0.1
# A relative residual below this is rounding.
EXACT = 1e-8
# Each start in the box is chosen from this many random states of similar value.
STRATUM = 32
# Bellman's equation is checked at this many times along the runs.
CHECKED_STEPS = 16
# Fewer starts are checked, down to FEWEST_CHECKED, if starts × controls × quadrature points exceeds this.
MOST_BACKUP_WORK, FEWEST_CHECKED = 2**16, 16


class Score(NamedTuple):
    """For each start: a policy's mean cost, that mean's variance, and the shares of runs that failed."""

    costs: Array
    variances: Array
    diverged: Array
    missed: Array


@dataclass(frozen=True, eq=False)
class Judge:
    """Simulates all policies with the same starts and noise. The first `given` starts are the user's."""

    plant: Plant
    starts: Array
    given: int
    seed: int

    @classmethod
    def drawn(cls, plant: Plant, count: int, value: Value, rng: np.random.Generator) -> "Judge":
        """A judge with about `count` runs from the box, and at most as many from the user's starts.

        Starts in the box are stratified by `value`, and sorted by it. That removes most of the mean cost's
        sampling error.
        """
        count = max(count // 4, 2) if plant.noisy else count
        given = plant.box[:0] if plant.starts is None else rng.permutation(plant.starts)[:count]
        if plant.noisy and len(given):
            given = np.tile(given, (count // len(given), 1))
        many = plant.states.sample(rng, count * STRATUM)
        chosen = np.argsort(value.at(many))[STRATUM * np.arange(count) + rng.integers(STRATUM, size=count)]
        return cls(plant, np.r_[given, many[chosen]], len(given), int(rng.integers(2**63)))

    @property
    def main(self) -> slice:
        """The starts for which the cost is reported: the user's if there are any, and otherwise all."""
        return slice(self.given or None)

    def examples(self, count: int) -> Array:
        """A few of the `main` starts, evenly spread through them."""
        starts = self.starts[self.main]
        return starts[np.unique(((np.arange(count) + 0.5) / count * len(starts)).astype(int))]

    @property
    def _groups(self) -> list[tuple[slice, float]]:
        return [(self.main, 1.0), (slice(self.given, None), BOX_WEIGHT)] if self.given else [(self.main, 1.0)]

    def score(self, policy: Policy) -> Score:
        plant, repeats, rng = self.plant, REPEATS if self.plant.noisy else 1, np.random.default_rng(self.seed)
        found = Runs(
            *(
                part.reshape(repeats, -1)
                for part in runs(plant, policy.at, np.tile(self.starts, (repeats, 1)), rng)
            )
        )
        variances, missed = np.zeros(len(self.starts)), found.missed.mean(axis=0)
        if plant.noisy:
            variances = found.costs.var(axis=0, ddof=1) / repeats
            if plant.target is not None:
                # Disturbances keep any policy off the target, so that is checked without them.
                missed = 1.0 * runs(plant.without_noise(), policy.at, self.starts, rng).missed
        return Score(found.costs.mean(axis=0), variances, found.diverged.mean(axis=0), missed)

    def cost(self, score: Score) -> tuple[float, float]:
        """The mean cost and its standard error."""
        costs = score.costs[self.main]
        if not np.isfinite(costs).all():
            return np.inf, np.nan
        if self.plant.starts is None:
            # Neighbouring strata show the variance within one; the strata are a finite sample too.
            variance = np.mean(np.diff(costs) ** 2) / 2 + costs.var(ddof=1) / STRATUM
        elif self.given >= len(self.plant.starts):
            variance = score.variances[self.main].mean()
        else:
            variance = costs.var(ddof=1)
        return float(costs.mean()), float(np.sqrt(variance / len(costs)))

    def gain(self, new: Score, old: Score) -> float:
        """The relative saving of the new policy. A failed run counts as costlier than any successful one."""
        costs = np.array([new.costs, old.costs])
        failed = np.array([new.diverged + new.missed, old.diverged + old.missed])
        finite = np.isfinite(costs)
        sound = finite & (failed == 0)
        ceiling = 2 * np.abs(costs[sound if sound.any() else finite]).max(initial=0.0) or 1.0
        merits = np.where(finite, np.minimum(costs, 2 * ceiling), 2 * ceiling) + ceiling * failed
        means = [(merits[:, rows].mean(axis=1), weight) for rows, weight in self._groups]
        return float(sum(weight * (pair[1] - pair[0]) / (np.abs(pair).max() or 1) for pair, weight in means))

    def value_error(self, value: Value, score: Score) -> float:
        """The root mean square of (value − simulated cost), relative to that of the cost.

        With disturbances, the variance of the simulated costs is subtracted. The result is then at least the
        smallest error that so few runs could detect.
        """
        squares = self._squares(value, score, self.main)
        detectable = squares.std() / np.sqrt(len(squares)) if self.plant.noisy else 0.0
        return float(np.sqrt(max(squares.mean(), detectable)))

    def misfit(self, value: Value, score: Score) -> float:
        """The value's error at all starts, for comparing values. Subtracting scatter can make it negative."""
        means = [(self._squares(value, score, rows).mean(), weight) for rows, weight in self._groups]
        return float(sum(weight * np.sign(mean) * np.sqrt(abs(mean)) for mean, weight in means))

    def _squares(self, value: Value, score: Score, rows: slice) -> Array:
        costs = score.costs[rows]
        squares = ((value.at(self.starts[rows]) - costs) ** 2 - score.variances[rows]) / (
            rms(costs) or 1
        ) ** 2
        return squares[np.isfinite(costs)] if np.isfinite(costs).any() else np.array([np.inf])

    @property
    def _checked_starts(self) -> Array:
        """The starts at which Bellman's operator is applied: all, or a sample if that is costly."""
        work = len(self.plant.controls) * len(self.plant.disturbances.weights)
        return levels_of(self.starts, max(MOST_BACKUP_WORK // work, FEWEST_CHECKED))

    def residual(self, value: Value, policy: Policy) -> float:
        """The root mean square of V − TV at the starts."""
        x = self._checked_starts
        return rms(value.at(x) - backup(self.plant, value, x, policy.at(x))[1])

    def exact(self, value: Value, policy: Policy) -> bool:
        """Whether both solve Bellman's equation to rounding error, at the starts and along their runs."""
        plant, starts, rng = self.plant, self._checked_starts, np.random.default_rng(self.seed)
        steps = plant.horizon or CHECKED_STEPS
        times = levels_of(np.arange(steps), CHECKED_STEPS)
        t = np.r_[np.zeros(len(starts), int), rng.choice(times, len(starts))]
        states = trajectory(plant, policy.at, starts, steps, rng).states
        x = states[np.tile(np.arange(len(starts)), 2), t]
        values, u = value.at(x, t), policy.at(x, t)
        allowed = EXACT * rms(values)
        return bool(
            np.abs(values - lookahead(plant, value, x, u, t)).max() <= allowed
            and np.abs(values - backup(plant, value, x, u, t)[1]).max() <= allowed
        )

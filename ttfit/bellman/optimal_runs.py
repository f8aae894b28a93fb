"""Fitting the value and the policy to optimal open-loop runs: the method for smooth plants with many states.

Each round optimises a batch of runs (`trajectories.py`) and fits the value to their costs and costates. Two
policies are then proposed. One is fitted to the runs' controls. The other is fitted to the minimisers of
Bellman's operator for the fitted value; it has far more data, but fails if the value's gradient is
inaccurate. Simulation decides between them.

Later rounds also start runs at states that the last policy visited, so that its errors are corrected where
they occur. This is DAgger (Ross, Gordon and Bagnell, 2011).
"""

from collections.abc import Callable, Iterator

import numpy as np

from ttfit.bellman import improvement, places
from ttfit.bellman.feedback import Candidate, with_time
from ttfit.bellman.fitting import GRADIENT_WEIGHT, Labels, Learner, joined
from ttfit.bellman.regulator import Regulator, regulator_of
from ttfit.bellman.simulation import Feedback
from ttfit.bellman.trajectories import Optimiser, Paths, Sensitivities
from ttfit.tensor.linalg import Array

METHOD = "optimal runs"
MOST_ROUNDS = 4
IMPROVED_STATES = 1_024
# A round has about ROUND_STEPS steps in all, within these numbers of runs. The first round has the fewest.
ROUND_STEPS = 65_536
FEWEST_RUNS, MOST_RUNS = 192, 512
# Memory limits the number of entries in the runs' feedback gains.
MOST_GAINS = 30_000_000
PILOT_RUNS = 24
LONGEST_RUN = 512
# The regulator's value stands for the cost after a run's end. Runs are lengthened until the error of that is
# below this share of the total.
TAIL_ERROR = 3e-3
# The labels taken from each run, and a power that concentrates their times at its beginning. The value
# matters mostly at the starts. The policy matters along the whole run, and its labels have no exact
# gradients.
VALUE_LABELS, VALUE_CROWDING = 5, 4
POLICY_LABELS, POLICY_CROWDING = 14, 2
# The runs' gains are only approximate derivatives of the policy, so they weigh less than other gradients.
GAIN_WEIGHT = 0.01
# A run counts as close to the steady state once only this share of a typical run's cost remains.
CLOSE = 0.01
# Weights, relative to one run, that tie the fits and their gradients to the regulator at the steady state.
PIN, SLOPE_PIN = 1e4, 3.0


def optimal_runs(
    learner: Learner, best: Callable[[], Candidate], allowance: Callable[[], float], rng: np.random.Generator
) -> Iterator[list[Candidate]]:
    """The candidates of each round. `best` gives the best so far, and `allowance` the evaluations left."""
    regulator, plant = learner.regulator, learner.plant
    noise_free = regulator_of(plant.without_noise(), rng) if plant.noisy else regulator
    optimiser, first_steps = (
        Optimiser(plant.without_noise().relaxed(), noise_free, rng),
        places.first_steps(plant),
    )
    # Disturbances add to the runs' costs about what they add to the regulator's.
    added = regulator.forms[:, 0, 0] - noise_free.forms[:, 0, 0]
    steps, policy = plant.horizon or _length(optimiser, best().policy.at, rng), best().policy
    batches = _pins(regulator)
    # With disturbances, these runs are only a start for policy iteration.
    for turn in range(1 if plant.noisy else MOST_ROUNDS):
        count = np.clip(turn and ROUND_STEPS // steps, FEWEST_RUNS, MOST_RUNS)
        count = min(count, MOST_GAINS / (steps * len(plant.states) * len(plant.controls)))
        # A run takes about ten passes, and a round may spend half of what is left.
        count = min(count, allowance() / 2 / (10 * steps * (len(plant.states) + len(plant.controls) + 4)))
        for first in first_steps:
            x, weights = places.starts(plant, max(int(count) // len(first_steps), 16), rng)
            if plant.starts is None:
                x[1::3] = places.towards_costly_corners(plant, regulator.forms[first], x[1::3], rng)
            if turn:
                x[::3] = places.visited(plant, policy, x[::3], steps - first, first, rng)
            guess = _guess(optimiser, best().policy.at, x, steps - first, first)
            sound = np.isfinite(guess.values[:, 0])
            if sound.sum() < 8:
                return
            paths, found = optimiser.optimised(guess.rows(sound))
            paths.values[:, :-1] += added[first:]
            batches.append(_labelled(regulator, paths, found, weights[sound], first, rng))
        values, *controls = map(joined, zip(*batches))
        value, candidates = learner.value(values), []
        # Once one of the two kinds of policy is the best so far, the other is no longer fitted.
        if best().method != improvement.METHOD:
            candidates.append(Candidate(METHOD, value, policy := learner.policy(METHOD, controls)))
        if best().method != METHOD:
            count = int(
                np.clip(
                    allowance() / 4 / improvement.evaluations_per_state(plant),
                    64,
                    IMPROVED_STATES * (turn + 1),
                )
            )
            candidates.append(improvement.improved(learner, value, policy, count, rng))
        yield candidates
        policy = best().policy if best().method == improvement.METHOD else policy


def _guess(optimiser: Optimiser, policy: Feedback, x: Array, steps: int, first: int = 0) -> Paths:
    """For each start, the cheapest of the runs of the policy, the regulator and a constant control."""
    paths, regulator = optimiser.followed(policy, x, steps, first), optimiser.regulator
    for rival in (regulator.control, lambda x, _: np.tile(regulator.u, (len(x), 1))):
        other = optimiser.followed(rival, x, steps, first)
        better = other.values[:, 0] < paths.values[:, 0]
        paths.put(better, other.rows(better))
    return paths


def _length(optimiser: Optimiser, policy: Feedback, rng: np.random.Generator) -> int:
    """The number of steps of a run: doubled until the regulator's value predicts the cost that follows."""
    plant, steps = optimiser.plant, 16
    x = places.starts(plant, PILOT_RUNS, rng)[0]
    while steps < min(plant.steps, LONGEST_RUN):
        paths = _guess(optimiser, policy, x, steps)
        if (sound := np.isfinite(paths.values[:, 0])).any():
            paths = optimiser.optimised(paths.rows(sound))[0]
            later = optimiser.followed(optimiser.regulator.control, paths.states[:, -1], 4 * steps).values
            errors = plant.discount**steps * np.abs(later[:, 0] - paths.values[:, -1])
            if np.mean(errors <= TAIL_ERROR * np.median(np.abs(paths.values[:, 0]))) >= 0.9:
                break
        steps *= 2
    return min(steps, plant.steps)


def _labelled(
    regulator: Regulator,
    paths: Paths,
    found: Sensitivities,
    weights: Array,
    first: int,
    rng: np.random.Generator,
) -> list[Labels]:
    """Labels of the value, then of each control."""
    plant, (count, steps, _) = regulator.plant, paths.controls.shape
    reach = max(places.distance(plant, paths.states[:, 0]).max(), 1)

    def chosen(each: int, crowding: int) -> tuple[tuple[Array, Array], Array, Array]:
        shares = (np.arange(each) + rng.random((count, each))) / each * (np.arange(each) > 0)
        at = np.arange(count).repeat(each), (steps * shares.ravel() ** crowding).astype(int)
        # Runs that stray far say little about the box, and would dominate a sum of squares.
        strayed = np.maximum(places.distance(plant, paths.states[at]) / reach, 1)
        return at, with_time(paths.states[at], first + at[1], plant.horizon), weights[at[0]] / strayed**4

    at, points, own = chosen(VALUE_LABELS, VALUE_CROWDING)
    labels = [Labels(points, at[0], paths.values[at], own, found.costates[at], GRADIENT_WEIGHT * own)]
    at, points, own = chosen(POLICY_LABELS, POLICY_CROWDING)
    remaining = np.abs(paths.values - paths.values[:, -2:-1])
    remoteness = 1 + remaining[at] / (CLOSE * np.median(remaining[:, 0]) or 1)
    # Near the steady state a small error in the policy leaves a permanent offset, so labels there weigh more.
    # The gains there are also true derivatives: the curvature that they omit is proportional to the costate.
    own /= np.sqrt(CLOSE * remoteness)
    shared = Labels(points, at[0], own, own, found.costates[at], GAIN_WEIGHT * own / remoteness**2)
    return labels + shared.of_controls(plant, paths.controls[at], found.gains[at], found.excess[at])


def _pins(regulator: Regulator) -> list[list[Labels]]:
    """Labels of the regulator's value, controls and gradients at the steady state, where they are exact."""
    form, law = regulator.forms[0], regulator.laws[0]
    if not regulator.steady:
        return []
    run, weights = np.zeros(1, int), np.array([[PIN], [SLOPE_PIN]])
    known = [(form[0, :1], 2 * form[:1, 1:]), *((row[:1], row[None, 1:]) for row in law)]
    return [[Labels(regulator.x[None], run, level, weights[0], slope, weights[1]) for level, slope in known]]

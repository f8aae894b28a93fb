"""Optimal control. Costs come from the simulation in plants.py, and times are CPU time."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.integrate
from scipy.stats import qmc

import ttfit
from benchmarks import plants
from benchmarks.common import SEEDS, Row
from ttfit.tensor.linalg import Array, rms


def _solved(problem: plants.Problem, seeds: tuple[int, ...] = SEEDS) -> tuple[list[Any], str]:
    """A solution for each seed, and the longest time with the number that called themselves poor."""
    solutions, seconds = [], []
    for seed in seeds:
        began = time.process_time()
        solutions.append(ttfit.control(**problem, seed=seed))
        seconds.append(time.process_time() - began)
    poor = sum(solution.poor for solution in solutions)
    return solutions, f"{max(seconds):.3g}" + (f"; {poor} reported poor" if poor else "")


def _call(solution: Any, problem: plants.Problem) -> str:
    states, began = plants.uniform(problem, 2_000)[:, None], time.process_time()
    for x in states:
        solution.policy(x)
    return f"{1e6 * (time.process_time() - began) / len(states):.0f}"


def _error(found: Array, true: Array) -> float:
    return rms(found - true) / rms(true)


HEADER = ["problem", "worst of three seeds", "seconds", "µs a call"]


def linear() -> Iterator[Row]:
    yield HEADER
    for d, noise in ((6, 0), (12, 0), (24, 0), (6, 0.1), (12, 0.1), (24, 0.1)):
        problem, value = plants.chain(d, noise, 0.95 if noise else 1)
        (solutions, seconds), x = _solved(problem), plants.uniform(problem, 2_000)
        error = max(_error(solution.value(x), value(x)) for solution in solutions)
        name = f"chain of masses, {d} states" + (", with disturbances" if noise else "")
        yield [name, f"{error:.1e}", seconds, _call(solutions[0], problem)]


def pendulums() -> Iterator[Row]:
    yield HEADER
    reference, single = plants.pendulum_reference(), plants.pendulums(np.array([[0, 1]]))
    for name, places in (("pendulum", [[0, 1]]), ("three pendulums, shuffled", [[4, 1], [0, 3], [5, 2]])):
        problem = plants.pendulums(np.array(places))
        (solutions, seconds), x = _solved(problem), plants.uniform(problem, 2_000)
        least = sum(plants.simulated(single, reference, x[:, own], 500).mean() for own in places)
        costs = [plants.simulated(problem, solution.policy, x, 500) for solution in solutions]
        error = max(_error(solution.value(x), own) for solution, own in zip(solutions, costs))
        found = f"{np.mean(costs, axis=1).max() / least:.3f} × {least:.3f}; value {error:.1%}"
        yield [name, found, seconds, _call(solutions[0], problem)]


def built_backwards() -> Iterator[Row]:
    yield HEADER
    for d in (10, 30):
        problem, value = plants.built_backwards(d)
        (solutions, seconds), x = _solved(problem), plants.uniform(problem, 2_000)
        error = max(_error(solution.value(x), value(x)) for solution in solutions)
        cost = max(plants.simulated(problem, solution.policy, x, 250).mean() for solution in solutions)
        found = f"value {error:.2%}, cost {cost / value(x).mean() - 1:+.2%}"
        yield [f"{d} states", found, seconds, _call(solutions[0], problem)]


def allen_cahn() -> Iterator[Row]:
    yield HEADER
    for d, given in ((14, True), (40, True), (14, False)):
        plant = plants.AllenCahn(d)
        problem = plant.problem if given else plant.problem | {"starts": None}
        (solutions, seconds), least = _solved(problem), plant.open_loop()
        cost = max(
            plants.simulated(plant.problem, own.policy, plant.start[None], 1_500)[0] for own in solutions
        )
        found = f"{cost:.3f} against {least:.3f}"
        if given:
            found += f"; the regulator {solutions[0].baseline_cost:.1f}"
        name = f"{d} states" + ("" if given else ", without `starts`")
        yield [name, found, seconds, _call(solutions[0], problem)]


def cart_pole() -> Iterator[Row]:
    problem = plants.cart_pole()
    solutions, seconds = _solved(problem, SEEDS[:1])
    # Sobol points, since the mean cost from as many random starts is uncertain by over 1%.
    bounds = np.array([getattr(axis, "range", axis) for axis in problem["states"]]).T
    start = np.r_[[[0, 0, np.pi, 0]], qmc.scale(qmc.Sobol(4, seed=7).random(1_024), *bounds)]
    x, total = start, np.zeros(len(start))
    for t in range(1_000):
        u = solutions[0].policy(x)

        def rates(_: float, flat: Array, u: Array = u) -> Array:
            states = flat.reshape(-1, 5)[:, :4]
            return np.column_stack([problem["step"](states, u), problem["cost"](states, u)]).ravel()

        end = scipy.integrate.solve_ivp(rates, (0, 0.05), np.c_[x, 0 * total].ravel(), rtol=1e-6).y[:, -1]
        x, total = end.reshape(-1, 5)[:, :4], total + 0.99**t * end[4::5]
    x[:, 2] = plants.wrapped(x[:, 2])
    upright, solution = np.abs(x).max(axis=1) < 0.05, solutions[0]
    yield [
        "mean cost",
        "as reported",
        "the regulator",
        "runs that end within 0.05",
        "from hanging",
        "value error",
        *HEADER[-2:],
    ]
    yield [
        f"{total[1:].mean():.2f}",
        f"{solution.cost:.2f} ± {solution.cost_error:.2f}",
        f"{solution.baseline_cost:.3g}",
        f"{upright[1:].mean():.1%}",
        f"{total[0]:.2f}, {'held' if upright[0] else 'not held'}",
        f"{_error(solution.value(start), total):.0%}",
        seconds,
        _call(solution, problem),
    ]


def noisy_operator() -> Iterator[Row]:
    """One application of Bellman's operator to Riccati's value, with disturbances drawn for each state."""
    problem, value = plants.chain(6, 0.1, 0.95)
    policy, box, x = ttfit.control(**problem).policy, problem["states"], plants.uniform(problem, 5_000)
    told = {"degree": 2, "ranks": 5}
    needed = ttfit.cross(value, box, **told).evaluations

    def sampled(rng: np.random.Generator, repeats: int, x: Array) -> Array:
        u, draws = policy(x), rng.normal(0, 0.1, (repeats, len(x), 3))
        return problem["cost"](x, u) + 0.95 * np.mean(
            [value(problem["step"](x, u, w)) for w in draws], axis=0
        )

    yield ["draws", "error of one draw", "`cross`", "`cross`, told degree and ranks", "`fit`, least squares"]
    for budget in (2_000, 20_000):
        errors = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            once, averaged = partial(sampled, rng, 1), partial(sampled, rng, budget // needed)
            fits = (
                ttfit.cross(once, box, budget=budget, seed=seed),
                ttfit.cross(averaged, box, budget=needed, seed=seed, **told),
                ttfit.fit(once, box, budget=budget, seed=seed),
            )
            errors.append([_error(found, value(x)) for found in (once(x), *(fit.model(x) for fit in fits))])
        yield [f"{budget:,}", *(f"{error:.2%}" for error in np.median(errors, axis=0))]


TABLES = [linear, pendulums, built_backwards, allen_cahn, cart_pole, noisy_operator]

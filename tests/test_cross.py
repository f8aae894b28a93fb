import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttfit
from tests.conftest import Counting, cube, fresh_error, index_axes, lookup, noisy, random_train, rms
from ttfit.functions.noise import shares
from ttfit.model.domain import Domain
from ttfit.tt_cross.candidate import Candidate
from ttfit.tt_cross.grid import Grid

PAPER = cube(20, 41, -2, 2)
SOLVERS = {
    "svd": ttfit.svd,
    "cross": ttfit.cross,
    "als": lambda f, axes, **options: ttfit.als(f, axes, fibers=30, **options),
    "fit": lambda f, axes, ranks=None, **options: ttfit.fit(f, axes, budget=1_500, **options),
}
AWKWARD = {
    "one dimension": (lambda x: np.sin(x[:, 0]), (9,), None),
    "one entry": (lambda x: x[:, 0] + 2, (1,), None),
    "two dimensions": (lambda x: np.cos(x.sum(1)), (7, 9), None),
    "single nodes": (lambda x: x.sum(1) ** 2, (1, 5, 1, 6, 1), None),
    "binary grid, rank 3 asked": (lambda x: x.sum(1) ** 2, (2,) * 6, 3),
    "zero": (lambda x: 0 * x[:, 0], (5,) * 4, None),
    "constant at rank 4": (lambda x: 0 * x[:, 0] + 3, (5,) * 4, 4),
    "i + j": (lambda x: x.sum(1), (40, 50), None),
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("problem", AWKWARD)
def test_awkward_problems_at_every_entry(solver, problem):
    function, shape, ranks = AWKWARD[problem]
    fit = SOLVERS[solver](function, index_axes(shape), ranks=ranks)
    x = np.array(list(np.ndindex(shape)), dtype=float)
    assert np.allclose(fit.model(x), function(x), atol=1e-7)
    assert not fit.poor


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_changes_nothing(solver, scale):
    def function(x):
        return np.sin(x.sum(1))

    fit = SOLVERS[solver](lambda x: scale * function(x), cube(4, 9))
    x = fit.model.axes.sample(np.random.default_rng(0), 500)
    assert fit.ranks == (1, 2, 2, 2, 1)
    assert rms(fit.model(x) / scale - function(x)) < 1e-9


@given(st.lists(st.integers(2, 7), min_size=2, max_size=6), st.integers(1, 5), st.integers(0, 999))
def test_random_trains_are_recovered(shape, rank, seed):
    dense = random_train(np.random.default_rng(seed), shape, rank).full()
    fit = ttfit.cross(lookup(dense), index_axes(shape), seed=seed)
    assert rms(fit.model.train.full() - dense) <= 1e-9 * rms(dense)


@pytest.mark.parametrize(("name", "most", "rank"), [("rosenbrock", 9_000, 3), ("quadratic", 69_000, 12)])
def test_paper_problems_take_few_evaluations_and_none_twice(name, most, rank):
    problem = ttfit.builtin(name)
    function = Counting(problem)
    fit, exact = ttfit.cross(function, PAPER, rtol=1e-10, seed=5), problem.exact(PAPER)
    assert len(set(function.points)) == len(function.points) == fit.evaluations <= most
    assert max(fit.ranks) == rank
    assert ttfit.exact_error(fit.model, exact) <= 1e-10 * exact.mean()


def test_distant_variables_that_interact_are_found():
    def function(x):
        return x[:, 0] * x[:, -1] + x[:, 1:-1].sum(1)

    assert fresh_error(ttfit.cross(function, cube(15, 7)), function) < 1e-12


@pytest.mark.parametrize("rtol", [1e-3, 1e-7, 0])
def test_tolerances_are_met_or_missed_honestly(rtol):
    def function(x):
        return 1 / (7 + x.sum(1))

    fit = ttfit.cross(function, cube(6, 12), rtol=rtol)
    assert fresh_error(fit, function) <= max(rtol, 1e-12) * 0.16
    assert (fit.reason, fit.missed) == (("tolerance", False) if rtol else ("precision", True))


def test_a_noisy_function_stops_at_the_noise():
    fit = ttfit.cross(noisy(ttfit.builtin("rosenbrock"), round=1), PAPER)
    assert fit.reason == "noise" and fit.evaluations < 80_000
    assert fit.noise == pytest.approx(12**-0.5, rel=0.2)
    assert fit.holdout_error < 3


def test_a_rough_train_of_high_rank_is_not_taken_for_noise():
    train = random_train(np.random.default_rng(0), (10,) * 7, 30)
    fit = ttfit.cross(lambda x: train.at(x.astype(int)), index_axes(train.shape))
    assert (fit.model.train - train).norm() < 1e-9 * train.norm()


def test_pure_noise_is_called_poor():
    with pytest.warns(ttfit.PoorFitWarning):
        fit = ttfit.cross(lambda x: shares(x, 0) - 0.5, cube(6, 10), rtol=1e-10)
    assert fit.poor and fit.missed and "poor" in fit.stop
    assert fit.holdout_error > 0.2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("dimensions", "sharpness"), [(2, 400), (6, 60), (12, 40)])
def test_two_distant_bumps_are_both_found(dimensions, sharpness, seed):
    def function(x):
        return sum(np.exp(-sharpness * ((x - centre) ** 2).sum(1)) for centre in (-0.6, 0.6))

    fit = ttfit.cross(function, cube(dimensions, 41), rtol=1e-8, seed=seed)
    assert np.allclose(fit.model(np.outer([-0.6, 0.6], np.ones(dimensions))), 1)


def test_a_function_that_is_zero_at_every_first_sample():
    def corner(x):
        return np.maximum(x - 0.5, 0).prod(1)

    fit = ttfit.cross(corner, cube(10, 11))
    assert fit.model(np.ones((1, 10))) == pytest.approx(0.5**10)
    needle = ttfit.cross(lambda x: 1.0 * (x == np.arange(8)).all(1), index_axes((20,) * 8), rtol=1e-6)
    assert needle.reason == "zero" and needle.missed


@pytest.mark.parametrize("points", [15, None])
def test_failed_entries_are_fitted_around(points):
    def function(x):
        return np.sin(x.sum(1)) + x[:, 0]

    fit = ttfit.cross(lambda x: np.where(shares(x, 0) < 0.05, np.nan, function(x)), cube(6, points))
    assert fit.failed_evaluations > 20 and fit.evaluations < 10_000
    assert fresh_error(fit, function) < 1e-9


@pytest.mark.parametrize("budget", [1_500, 4_000, 12_000])
@pytest.mark.parametrize("solver", [ttfit.cross, ttfit.als])
def test_the_budget_is_kept(solver, budget):
    function = Counting(ttfit.builtin("piston"))
    fit = solver(function, function.function.axes, budget=budget, degree=8)
    assert len(function.points) == fit.evaluations <= budget
    assert fit.holdout_error == pytest.approx(fresh_error(fit, function.function), rel=0.7)


def test_a_given_degree_is_checked_between_the_nodes():
    fit = ttfit.cross(lambda x: np.abs(x).sum(1), cube(3), rtol=1e-10, degree=32)
    assert fit.missed and fit.reason == "basis" and fit.holdout_error > 1e-3


def test_a_wrong_shape_is_told_the_right_one():
    with pytest.raises(ttfit.InputError, match=r"expected shape \(200,\)"):
        ttfit.cross(lambda x: x.T, cube(5, 9))


def test_importance_weights_of_draws_from_a_train_give_its_dense_moments():
    rng = np.random.default_rng(0)
    train = ttfit.TensorTrain(rng.normal(size=shape) ** 3 for shape in [(1, 7, 3), (3, 7, 3), (3, 7, 1)])
    grid = Grid(Domain([ttfit.Axis(range=(0, 1), points=7)] * 3))
    indices, weights = Candidate(grid, train).sample(0.0, rng, 20_000)
    assert weights.mean() == pytest.approx(1, rel=0.03)
    assert np.mean(weights * train.at(indices) ** 2) == pytest.approx(np.mean(train.full() ** 2), rel=0.03)

from itertools import islice

import numpy as np
import pytest
from scipy import stats

import ttfit
from tests.conftest import cube, fresh_error, index_axes, noisy, random_train, rms
from ttfit.fibers.gauss_newton import Tangent
from ttfit.fibers.problem import FiberProblem
from ttfit.tensor.sweeps import Sides, sweeps
from ttfit.tensor.train import along

ROSENBROCK = ttfit.builtin("rosenbrock", 8)
AXES = cube(8, 41, -2, 2)
ROUNDED = noisy(ROSENBROCK, round=1)


def fibers_of(dense, rng, count):
    indices = [rng.integers(dense.shape, size=(count, dense.ndim)) for _ in dense.shape]
    values = [
        dense[tuple(along(rows, k, np.arange(n)).T)].reshape(count, n)
        for k, (rows, n) in enumerate(zip(indices, dense.shape))
    ]
    return ttfit.Fibers(indices, values)


def test_the_matrix_case_is_algorithm_1():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(12, 3)) @ rng.normal(size=(3, 15)) + 0.1 * rng.normal(size=(12, 15))
    rows, columns = np.array([0, 3, 4, 7, 9]), np.array([1, 2, 6, 8, 11, 14])
    other_rows, other_columns = np.setdiff1d(range(12), rows), np.setdiff1d(range(15), columns)
    f1, f2 = matrix[:, columns], matrix[rows].T
    a, b = rng.normal(size=(12, 3)), rng.normal(size=(15, 3))
    fibers = ttfit.Fibers([np.c_[0 * columns, columns], np.c_[rows, 0 * rows]], [f1.T, f2.T])
    fit = ttfit.als(None, index_axes((12, 15)), fibers=fibers, start=[a[None], b.T[:, :, None]], sweeps=3)
    for iteration in range(4):
        a[rows] = f2.T @ np.linalg.pinv(b.T)
        a[other_rows] = f1[other_rows] @ np.linalg.pinv(b[columns].T)
        if iteration < 3:
            b[columns] = f1.T @ np.linalg.pinv(a.T)
            b[other_columns] = f2[other_columns] @ np.linalg.pinv(a[rows].T)
    assert np.allclose(fit.model.train.full(), a @ b.T, atol=1e-6)


@pytest.mark.parametrize("degree", [None, 2])
@pytest.mark.parametrize("k", range(4))
def test_a_core_solves_the_flattened_least_squares_problem(k, degree):
    rng = np.random.default_rng(k)
    dense = rng.normal(size=(5, 4, 6, 5))
    dense[rng.random(dense.shape) < 0.1] = np.nan
    fibers, cores = fibers_of(dense, rng, 25), random_train(rng, dense.shape, 2).cores
    spaces = [degree and np.linalg.qr(np.vander(np.arange(n), degree + 1))[0] for n in dense.shape]
    problem = FiberProblem(fibers, spaces)
    left, right = (Sides(problem, cores, forward).at(k) for forward in (True, False))
    ours = problem.solve(k, left, right, cores[k]) * problem.scale

    points = np.unique(
        np.vstack([along(rows, j, np.arange(dense.shape[j])) for j, rows in enumerate(fibers.indices)]),
        axis=0,
    )
    points = points[np.isfinite(dense[tuple(points.T)])]
    space = np.eye(dense.shape[k]) if degree is None else spaces[k]
    units = space @ np.eye(len(ours) * space.shape[1] * ours.shape[2]).reshape(
        -1, len(ours), space.shape[1], ours.shape[2]
    )
    design = np.stack(
        [ttfit.TensorTrain([*cores[:k], unit, *cores[k + 1 :]]).at(points) for unit in units], axis=1
    )
    assert np.allclose(
        ours, np.tensordot(np.linalg.lstsq(design, dense[tuple(points.T)])[0], units, 1), atol=1e-6
    )


@pytest.mark.parametrize(
    ("shape", "rank", "count"),
    [((4, 5, 6, 4), 3, 20), ((7, 3, 2, 3, 7), 21, 40), ((5,), 1, 1), ((6, 6, 2, 6, 6), 35, 12)],
)
def test_the_normal_operator_is_that_of_the_flattened_jacobian(shape, rank, count):
    rng = np.random.default_rng(0)
    train, dense = random_train(rng, shape, rank).round(), rng.normal(size=shape)
    dense[rng.random(shape) < 0.1] = np.nan
    fibers = fibers_of(dense, rng, count)
    problem = FiberProblem(fibers, [None] * len(shape))
    tangent, seen = Tangent(problem, train.cores), np.zeros(shape, dtype=bool)
    for k, rows in enumerate(fibers.indices):
        seen[tuple(along(rows, k, np.arange(shape[k])).T)] = True
    seen &= np.isfinite(dense)

    def image(change):
        parts = enumerate(tangent.unflatten(change))
        return sum(ttfit.TensorTrain([*tangent.u[:k], d, *tangent.v[k + 1 :]]).full() for k, d in parts)[seen]

    first, second = (tangent.precondition(rng.normal(size=tangent.ends[-1])) for _ in range(2))
    product, squares = tangent.normal(first)
    residuals = (dense / problem.scale - train.full())[seen]
    assert squares == pytest.approx(image(first) @ image(first))
    assert product @ second == pytest.approx(image(first) @ image(second))
    assert tangent.descent() @ second == pytest.approx(residuals @ image(second))
    assert problem.loss(train.cores) == pytest.approx(residuals @ residuals)
    moved = ttfit.TensorTrain(tangent.moved(1e-7 * first / abs(first).max()))
    assert np.allclose((moved.full() - train.full())[seen] / 1e-7, image(first) / abs(first).max(), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "bound"),
    [({"sweeps": 20}, 0.11), ({}, 0.09), ({"degree": 4}, 0.025), ({"ranks": None}, 0.09)],
)
def test_fibers_average_the_noise_out(options, bound):
    fit = ttfit.als(ROUNDED, AXES, fibers=[50, 200], **{"ranks": 3, **options})
    error = ttfit.exact_error(fit.model, ROSENBROCK.exact(AXES))
    assert error < bound and max(fit.ranks) == 3
    assert fit.noise == pytest.approx(12**-0.5, rel=0.03)
    assert 0.4 < fit.model.std(np.zeros((1, 8)))[0] / error < 2.5


def test_sweeps_are_exactly_as_many_as_asked_and_repeatable():
    fits = [ttfit.als(ROUNDED, AXES, ranks=3, fibers=[10, 20], sweeps=3, seed=seed) for seed in (1, 1, 2)]
    assert [(s.fibers, s.sweep) for s in fits[0].history if s.sweep] == [
        (f, s) for f in (10, 20) for s in (1, 2, 3)
    ]
    assert fits[0].holdout_error == fits[1].holdout_error != fits[2].holdout_error


def test_the_adaptive_loop_adds_fibers_until_the_test_passes():
    fit = ttfit.als(ROUNDED, AXES, ranks=3, fibers={"add": 20, "until": 0.31, "most": 400})
    assert fit.reason == "tolerance" and not fit.missed and 20 < fit.history[-1].fibers < 400
    assert ttfit.als(ROUNDED, AXES, ranks=3, fibers={"add": 20, "until": 0.1, "most": 50}).missed


def test_too_few_fibers_are_reported_honestly():
    start = random_train(np.random.default_rng(0), (41,) * 8, 6)
    fit = ttfit.als(ROUNDED, AXES, fibers=3, start=start)
    assert fit.poor and "more fibers" in fit.stop
    assert 0.2 < fit.holdout_error / fresh_error(fit, ROUNDED) < 5


def test_a_node_that_no_fiber_touches_keeps_its_start():
    rng = np.random.default_rng(0)
    truth = random_train(rng, (6, 5, 5), 2)
    fibers = fibers_of(truth.full()[:5], rng, 40)
    fibers = ttfit.Fibers([[], *fibers.indices[1:]], [np.empty((0, 6)), *fibers.values[1:]])
    start = ttfit.TensorTrain(core + 1e-3 * rng.normal(size=core.shape) for core in truth.cores)
    fit = ttfit.als(None, index_axes(truth.shape), fibers=fibers, start=start)
    errors = fit.model.train.full() - truth.full()
    assert rms(errors[:5]) < 1e-9 and rms(errors[5]) < 0.1
    assert "no fiber" in fit.stop


@pytest.mark.parametrize("size", range(1, 10))
def test_exact_trains_for_any_number_of_variables(size):
    rng = np.random.default_rng(size)
    x, matrix = rng.uniform(-2, 2, (50, size)), rng.normal(size=(size, size))
    quadratic = ttfit.quadratic_model([(-2, 2)] * size, matrix)
    assert np.allclose(quadratic(x), np.einsum("mi,ij,mj->m", x, matrix, x))
    assert quadratic.ranks[1:-1] == tuple(min(k, size - k) + 2 for k in range(1, size))
    expected = (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(1)
    assert np.allclose(ttfit.rosenbrock_model([(-2, 2)] * size)(x), expected)


def test_exact_models_hold_on_axes_with_skewed_distributions():
    inputs = [stats.lognorm(0.5), stats.gumbel_r(1, 2), stats.norm()]
    model = ttfit.quadratic_model(inputs, np.ones((3, 3)))
    x = model.axes.sample(np.random.default_rng(0), 50)
    assert np.allclose(model(x), x.sum(axis=1) ** 2)


def test_the_three_errors_agree_with_brute_force():
    problem, axes = ttfit.builtin("rosenbrock", 4), cube(4, 11, -2, 2)
    model = ttfit.cross(noisy(problem, gaussian=1), axes, ranks=3).model
    x = np.linspace(-2, 2, 11)[np.array(list(np.ndindex((11,) * 4)))]
    truth = rms(model(x) - problem(x))
    assert ttfit.exact_error(model, problem.exact(axes)) == pytest.approx(truth)
    assert ttfit.cross_error(model, problem).value == pytest.approx(truth, rel=0.03)
    estimates = [ttfit.sampled_error(model, problem, points=500, seed=seed) for seed in range(40)]
    assert rms([(value - truth) / standard_error for value, standard_error in estimates]) == pytest.approx(
        1, abs=0.35
    )


def test_added_noise_depends_only_on_the_seed_and_the_point():
    x = np.random.default_rng(0).integers(-9, 9, size=(20_000, 6)).astype(float)
    noise = ttfit.Noise(gaussian=2).added(x, np.zeros(len(x)))
    assert np.array_equal(noise[::-7], ttfit.Noise(gaussian=2).added(x[::-7], np.zeros(len(x[::-7]))))
    assert noise.std() == pytest.approx(2, rel=0.02) and abs(noise.mean()) < 0.05
    assert abs(np.corrcoef(noise, ttfit.Noise(gaussian=2, seed=1).added(x, np.zeros(len(x))))[0, 1]) < 0.03


def test_keeping_fewer_summaries_changes_no_sweep():
    rng = np.random.default_rng(0)
    train = random_train(rng, (3,) * 8, 2)
    problem = FiberProblem(fibers_of(rng.normal(size=train.shape), rng, 30), [None] * 8)
    results = []
    for problem.stride in (1, 3):
        results.append(ttfit.TensorTrain(list(islice(sweeps(problem, train.cores), 3))[-1]).full())
    assert np.array_equal(*results)


def test_many_variables_converge_in_few_iterations_despite_the_fibers_of_the_cross(monkeypatch):
    function, axes = ttfit.builtin("rosenbrock", 64), cube(64, 11, -2, 2)
    products, normal = [], Tangent.normal
    monkeypatch.setattr(Tangent, "normal", lambda *arguments: products.append(1) or normal(*arguments))
    fit = ttfit.als(noisy(function, gaussian=0.3), axes, ranks=3, fibers=150)
    assert ttfit.exact_error(fit.model, function.exact(axes)) < 0.12 and len(products) < 100


@pytest.mark.parametrize("degree", [None, 2])
def test_gauss_newton_reaches_the_minimum_that_many_sweeps_reach(degree):
    options = {"ranks": 3, "fibers": 40, "degree": degree}
    function, axes = noisy(ttfit.builtin("rosenbrock", 4), gaussian=0.3), cube(4, 11, -2, 2)
    function = function if degree is None else noisy(lambda x: x.sum(axis=1) ** 2, gaussian=0.03)
    converged, swept = (ttfit.als(function, axes, **options, sweeps=sweeps) for sweeps in (None, 150))
    assert converged.train_error == pytest.approx(swept.train_error, rel=1e-3)

"""The cross on concentrated, kinked and noisy functions, and its integrals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ttfit
from benchmarks import problems
from tests.conftest import Counting, cube, fresh_error, index_axes, noisy, random_train, rms
from ttfit.model.domain import Domain
from ttfit.tt_cross.candidate import Candidate
from ttfit.tt_cross.grid import Grid, all_indices


@pytest.mark.parametrize("seed", [1, 3])
def test_a_correlated_peak_keeps_its_mass(seed):
    function, axes, integral = problems.correlated_gaussian()
    fit = ttfit.cross(function, axes, rtol=1e-3, budget=100_000, seed=seed)
    assert fit.reason == "tolerance" and fit.model.integral() == pytest.approx(integral, rel=2e-3)


def test_a_peak_beyond_the_budget_is_an_honest_miss():
    function, axes, integral = problems.banana()
    fit = ttfit.cross(function, axes, rtol=1e-3, budget=30_000)
    assert fit.missed and abs(fit.integral.value - integral) < 4 * fit.integral.standard_error


def test_a_corner_peak_in_many_variables_has_a_true_standard_error():
    function, axes, integral = problems.genz("corner peak", 100, 0)
    value, standard_error = ttfit.cross(function, axes, budget=60_000).integral
    assert abs(value - integral) < 3 * standard_error < integral


def test_pivots_show_peaks_that_nothing_else_would():
    centres = np.random.default_rng(0).uniform(-0.9, 0.9, (6, 3))

    def spikes(x):
        return 1 + np.exp(-1e5 * ((x[:, None] - centres) ** 2).sum(2)).sum(1)

    fit = ttfit.cross(spikes, cube(3), pivots=centres, rtol=1e-8)
    assert np.allclose(fit.model(centres + 1e-3), spikes(centres + 1e-3), atol=1e-3)
    with pytest.raises(ttfit.InputError, match=r"pivots: x1 = 2 in row 0 is outside"):
        ttfit.cross(spikes, cube(3), pivots=[[2, 0, 0]])


@given(st.integers(0, 999))
@settings(max_examples=10)
def test_weighted_checks_estimate_means_over_the_grid(seed):
    rng, grid = np.random.default_rng(seed), Grid(Domain(index_axes((5, 4, 6))))
    indices, weights = Candidate(grid, random_train(rng, grid.shape, 2)).sample(0.0, rng, 20_000)
    other = random_train(rng, grid.shape, 2)
    terms = weights * other.at(indices)
    assert terms.mean() == pytest.approx(other.at(all_indices(grid.shape)).mean(), abs=5 * terms.std() / 141)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.minimum(10 * abs(x.sum(1)), 1),
        lambda x: abs(x[:, 0] - x[:, 1]),
        lambda x: 1.0 * (x.sum(1) > 0.11),
    ],
)
def test_high_rank_is_not_noise(function):
    fit = ttfit.cross(function, cube(2, 81), rtol=1e-3)
    assert fit.reason == "tolerance" and fit.evaluations <= 81**2 and fresh_error(fit, function) < 1.2e-3


@pytest.mark.parametrize("seed", range(3))
def test_the_last_few_wrong_entries_of_a_kink_are_found(seed):
    def function(x):
        return abs(x[:, 0] - x[:, 1])

    assert fresh_error(ttfit.cross(function, cube(3, 25), rtol=1e-3, seed=seed), function, 20_000) < 1e-3


@pytest.mark.parametrize("noise", [{"gaussian": 1e-3}, {"round": 1e-3}, {"relative": 1e-4}])
def test_noise_on_continuous_axes_ends_the_cross(noise):
    def function(x):
        return np.exp(x.sum(1) / 2)

    fit = ttfit.cross(noisy(function, **noise), cube(4))
    assert fit.reason == "noise" and fit.evaluations < 20_000 and fresh_error(fit, function) < 0.02


@pytest.mark.parametrize("name", ["Rastrigin", "Michalewicz", "Alpine"])
def test_each_axis_finds_its_degree(name):
    function, axes, rtol, evaluations = problems.PUBLISHED[name]
    fit = ttfit.cross(function, axes, rtol=rtol)
    x = fit.model.axes.sample(np.random.default_rng(0), 5_000)
    assert fit.evaluations < evaluations and rms(fit.model(x) - function(x)) < rtol * rms(function(x))


@given(st.sampled_from(list(problems.GENZ)), st.integers(1, 5), st.integers(0, 999))
@settings(max_examples=15)
def test_kinks_and_jumps_are_found_and_integrated(name, dimensions, seed):
    function, axes, integral = problems.genz(name, dimensions, seed)
    value, standard_error = ttfit.cross(function, axes, budget=20_000, seed=seed).integral
    assert abs(value - integral) < max(5 * standard_error, 1e-13) and standard_error < 1e-8


def test_the_integral_of_a_coarse_grid_allows_for_what_lies_between_the_nodes():
    value, standard_error = ttfit.cross(lambda x: np.exp(3 * x.sum(1)), cube(3, 9)).integral
    error = abs(value - (2 * np.sinh(3) / 3) ** 3)
    assert error / 3 < standard_error < 30 * error


@pytest.mark.parametrize("solver", [ttfit.cross, ttfit.fit])
def test_a_function_of_two_values_is_never_called_exact(solver):
    def corner(x):
        return 1.0 * ((x[:, 0] > 0) | (x > -0.02).all(1) | (x < -0.95).all(1))

    fit = solver(corner, cube(3), budget=1_500)
    assert fit.reason not in ("tolerance", "precision")
    assert fit.holdout_error > fresh_error(fit, corner, 100_000) / 3


def test_a_start_that_will_do_is_only_checked_and_any_other_is_improved():
    function = ttfit.builtin("otl_circuit")
    first = ttfit.cross(function, function.axes, rtol=1e-6)
    again = ttfit.cross(function, function.axes, rtol=1e-5, start=first.model, seed=1)
    assert again.reason == "tolerance" and again.evaluations < first.evaluations / 2
    better = ttfit.cross(lambda x: 2 * function(x), function.axes, rtol=1e-9, start=first)
    assert fresh_error(better, lambda x: 2 * function(x)) < 3e-8


def test_a_fit_of_noisy_values_has_a_true_standard_error_too():
    function, axes, integral = problems.genz("Gaussian", 3, 0)
    value, standard_error = ttfit.fit(noisy(function, gaussian=0.05), axes, budget=200).integral
    assert abs(value - integral) < 4 * standard_error < 0.1


def test_pivots_and_the_integral_in_a_config(command, write):
    write("f.py", "import numpy\ndef f(x):\n    return numpy.exp(-1e7 * ((x - 0.3) ** 2).sum(1))")
    write(
        "c.yaml", "function: {python: 'f.py:f'}\ngrid: [[0, 1], [0, 1]]\npivots: [[0.3, 0.3]]\nstore: false"
    )
    assert command("cross", "c.yaml", "--json").json["integral"]["value"] == pytest.approx(np.pi / 1e7)


def test_errors_are_measured_under_the_axes_distributions():
    def function(x):
        return np.sin(x[:, 0] * x[:, 1] / 3) + x[:, 1] * x[:, 0] ** 2

    fit = ttfit.cross(function, [stats.norm(), stats.lognorm(0.3)], rtol=1e-4)
    assert fit.holdout_error / 3 < fresh_error(fit, function, 50_000) < 3 * fit.holdout_error
    assert abs(fit.integral.value - np.exp(0.045)) < 4 * fit.integral.standard_error < 1e-3


def test_points_come_in_hundreds():
    function, calls = ttfit.builtin("rosenbrock"), []
    fit = ttfit.cross(lambda x: calls.append(len(x)) or function(x), cube(20, 41, -2, 2))
    assert fit.evaluations / len(calls) > 150


@given(st.integers(0, 9_999))
@settings(max_examples=20)
def test_any_mix_of_axes_and_limits_keeps_its_budget_and_tells_its_error(seed):
    rng = np.random.default_rng(seed)
    kinds = [
        (1, 3),
        ttfit.Axis(range=(1, 9), scale="log"),
        ttfit.Axis(range=(1, 4), points=6),
        ttfit.Axis(values=[2]),
    ]
    axes = [kinds[k] for k in rng.choice(4, rng.integers(1, 6), p=[0.4, 0.2, 0.3, 0.1])]
    weights, budget = rng.uniform(0.1, 0.6, len(axes)), int(rng.integers(900, 4_000))
    shapes = [np.sin, np.sqrt, lambda s: np.exp(-4 * s**2), lambda s: abs(s - 2)]

    def function(x):
        return shapes[seed % 4](x @ weights) + abs(x[:, 0] - 1.7) * (seed % 3 == 0)

    counted = Counting(function)
    fit = ttfit.cross(counted, axes, budget=budget, ranks=[None, 2][seed % 2], seed=seed)
    assert len(counted.points) == fit.evaluations <= budget
    # No sample vouches for a region that it may well miss.
    x = fit.model.axes.sample(rng, 2_000)
    assert np.quantile(abs(fit.model(x) - function(x)), 0.9) < 4 * fit.holdout_error + 1e-13


@pytest.mark.parametrize("seed", range(3))
def test_a_threshold_crossed_only_in_a_corner_is_not_overlooked(seed):
    def function(x):
        return x @ [1, -2, 1, 3] + 5 * np.maximum(x @ [1, -1, 1, 1] - 3.2, 0)

    assert ttfit.cross(function, cube(4), rtol=1e-8, budget=5_000, seed=seed).missed


def test_noise_on_continuous_axes_is_averaged_out():
    def function(x):
        return (x**2).sum(1) + x[:, 0] * x[:, -1]

    counted = Counting(noisy(function, gaussian=0.1))
    fit = ttfit.cross(counted, cube(5), budget=2_000)
    assert fit.reason == "noise" and len(counted.points) == fit.evaluations <= 2_000
    assert fresh_error(fit, function) < 0.04
    assert fit.holdout_error == pytest.approx(0.1, rel=0.3)


@pytest.mark.parametrize(
    ("function", "integral"), [(lambda x: (x**-0.5).prod(1), 4), (lambda x: np.log(x).sum(1) ** 2, 6)]
)
def test_the_standard_error_allows_for_a_singularity(function, integral):
    value, standard_error = ttfit.cross(function, [(0, 1)] * 2, budget=10_000, seed=2).integral
    assert abs(value - integral) < 3 * standard_error < 1e-3

"""The automatic fit where variables are many."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttfit
from ttfit.model.domain import Domain
from ttfit.regression.coefficients import model_from_features
from ttfit.regression.polynomial.stepwise import SparsePolynomial
from ttfit.regression.pursuit.single_index import SingleIndex
from ttfit.regression.state import FitState
from ttfit.tensor.linalg import rms
from ttfit.tensor.ordering import order_from_terms
from ttfit.validation.folds import _held_out_outliers

NOISE = 0.02


def fitted(function, dimensions, rows):
    """The fit of noisy rows, its true errors on new points, and those points."""
    rng = np.random.default_rng(dimensions)
    x, new = rng.uniform(-1, 1, (rows, dimensions)), rng.uniform(-1, 1, (2_000, dimensions))
    fit = ttfit.fit_data(x, function(x) + NOISE * rng.normal(size=rows), axes=[(-1, 1)] * dimensions)
    return fit, fit.model(new) - function(new), new


def test_a_wave_across_all_variables_is_found_though_it_has_no_main_effects():
    weights = np.random.default_rng(1).normal(size=40) / 4
    fit, errors, new = fitted(lambda x: np.cos(x @ weights) + x[:, 3] ** 2, 40, 2_500)
    assert rms(errors) < NOISE
    assert fit.holdout_error == pytest.approx(np.hypot(rms(errors), NOISE), rel=0.25)
    assert np.mean(np.abs(errors) < 2 * fit.model.std(new)) > 0.85


def test_variables_that_do_not_matter_cost_little_accuracy():
    fit, errors, _ = fitted(lambda x: np.exp(x[:, 7] * x[:, 40] + np.sin(2 * x[:, 21]) * x[:, 2]), 60, 2_200)
    assert rms(errors) < NOISE
    assert set(np.flatnonzero(ttfit.sobol(fit.model).total > 1e-3)) == {2, 7, 21, 40}


@pytest.mark.filterwarnings("ignore::ttfit.PoorFitWarning")
def test_with_far_fewer_values_than_variables_no_chance_terms_are_fitted():
    def wave(x):
        return np.sin(x.sum(axis=1) / 10)

    fit = ttfit.fit(wave, [(-1, 1)] * 400, budget=40)
    new = np.random.default_rng(0).uniform(-1, 1, (1_000, 400))
    assert fit.poor
    assert rms(fit.model(new) - wave(new)) < 1.1 * wave(new).std()


def test_an_overfitted_models_held_out_errors_are_not_outliers():
    held = np.arange(50) < 5
    assert not _held_out_outliers(np.arange(50) < 3, held).any()
    assert _held_out_outliers(np.arange(50) % 12 == 0, held).tolist() == [True, False, False, False, False]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.permutations(range(4)), st.integers(0, 1_000), st.integers(3, 6))
def test_a_function_of_a_sum_equals_its_train(order, seed, link_size):
    rng, domain = np.random.default_rng(seed), Domain([(0, 1), ["a", "b", "c"], (-2, 5), (3, 4)])
    state, terms = FitState.blank(domain), [(), ((0, 1),), ((0, 3),), ((1, 1),), ((1, 2),), ((3, 2),)]
    index = SparsePolynomial(terms, rng.normal(size=6) / 2, np.eye(6))
    surrogate = SingleIndex(index, rng.normal(size=link_size), np.eye(link_size), state.features)
    model = model_from_features(surrogate.to_train(order), state.features, order, domain)
    points = domain.sample(rng, 50)
    np.testing.assert_allclose(model.evaluate(points), surrogate.predict(state.at(points)), atol=1e-8)


def test_variables_that_interact_become_neighbours_in_a_long_train():
    terms = [((3, 1), (1_500, 1)), ((700, 2), (1_500, 1)), ((9, 1),)]
    order = order_from_terms(terms, np.full(3, 50.0), list(range(2_000)))
    assert sorted(order) == list(range(2_000))
    assert [abs(order.index(axis) - order.index(1_500)) for axis in (3, 700)] == [1, 1]

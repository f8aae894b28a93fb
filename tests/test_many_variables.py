"""The automatic fit where variables are many."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttfit
from ttfit.model.domain import Domain
from ttfit.regression.coefficients import model_from_features
from ttfit.regression.learner import Effort, Learned, WarmStart
from ttfit.regression.polynomial.learner import PolynomialLearner
from ttfit.regression.polynomial.stepwise import SparsePolynomial
from ttfit.regression.pursuit.learner import PursuitLearner
from ttfit.regression.pursuit.single_index import SingleIndex
from ttfit.regression.search import search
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


def _wave(x):
    return np.cos(x @ np.random.default_rng(1).normal(size=26) / 2)


def test_a_wave_is_found_on_a_large_offset_and_again_from_its_saved_model(tmp_path):
    fit, errors, new = fitted(lambda x: 3_000 + _wave(x), 26, 2_100)
    assert rms(errors) < NOISE / 3
    fit.model.save(tmp_path / "wave.npz")
    x = np.random.default_rng(0).uniform(-1, 1, (2_100, 26))
    y = 3_000 + _wave(x) + NOISE * np.random.default_rng(1).normal(size=len(x))
    again = ttfit.fit_data(x, y, axes=[(-1, 1)] * 26, start=ttfit.load(tmp_path / "wave.npz"))
    assert rms(again.model(new) - 3_000 - _wave(new)) < NOISE / 3


def test_the_link_of_a_step_does_not_explode_beyond_the_sample():
    rng, state = np.random.default_rng(2), FitState.blank(Domain([(-1, 1)] * 26))
    x, weights = rng.uniform(-1, 1, (40_000, 26)), rng.normal(size=26)
    data = state.at(x[:2_000]).replaced(np.sign(x[:2_000] @ weights))
    found = PursuitLearner().fit(
        data, PolynomialLearner().fit(data, Learned([], state.warm), Effort(1)), Effort(1)
    )
    assert found.warm.indices
    assert rms(found.candidates[-1].surrogate.predict(state.at(x)) - np.sign(x @ weights)) < 0.5


def test_a_warm_start_with_indices_does_not_cripple_the_polynomial_on_few_values():
    rng, state = np.random.default_rng(0), FitState.blank(Domain([(-1, 1)] * 26))
    x = rng.uniform(-1, 1, (200, 26))
    index = SparsePolynomial([((0, 1),)], np.ones(1), np.eye(1))
    data = state.at(x).replaced(x[:, 0] * x[:, 1] + x[:, 2])
    found = search(data, WarmStart(state.warm.order, [()], indices=[index]), Effort(0.0, explore=False))
    assert rms(found.best.residuals) < 1e-10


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

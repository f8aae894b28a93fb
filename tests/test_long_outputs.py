"""Answers for all entries of a long output at once, against the dense array and closed forms."""

import numpy as np
import pytest
from scipy import stats

import ttfit
from tests.conftest import index_axes, random_train
from ttfit.model.basis import Nodal, Polynomials
from ttfit.model.layout import Layout, Output
from ttfit.model.series import Series


def outputs_of(train, axes, bases=None, order=None):
    """The first index of the train is the entry. Entry 1 has no model."""
    entries = ttfit.Axis(values=range(train.shape[0]), name="#")
    joint = ttfit.Model(train, [entries, *axes], bases and [Nodal(entries), *bases], order=order)
    typical = joint.given({"#": 0}).annotated(np.log(0.01), {})
    factors = np.where(np.arange(train.shape[0]) == 1, np.nan, 1.0)
    layout = Layout([Output("", train.shape[0], False)])
    return ttfit.Outputs(
        typical.axes, layout, [Series(joint, typical, factors)], {"errors": {"noise": [None] * len(factors)}}
    )


@pytest.mark.parametrize("entries", [4, 30])
def test_moments_and_indices_are_those_of_the_dense_array(entries):
    train = random_train(np.random.default_rng(0), (entries, 5, 3, 4), 3) + 1e3
    model = outputs_of(train, index_axes((4, 5, 3)), order=[0, 2, 3, 1])
    dense = train.full().transpose(0, 3, 1, 2).copy()
    dense[1] = np.nan
    variances, indices = dense.var(axis=(1, 2, 3)), ttfit.sobol(model)
    first = [dense.mean(axis=others).var(axis=1) / variances for others in ((2, 3), (1, 3), (1, 2))]
    total = [dense.var(axis=k).mean(axis=(1, 2)) / variances for k in (1, 2, 3)]
    pair = dense.mean(axis=2).var(axis=(1, 2)) / variances - first[0] - first[2]
    for found, expected in [
        (model.mean(), dense.mean(axis=(1, 2, 3))),
        (model.variance(), variances),
        (indices.first.T, first),
        (indices.total.T, total),
        (indices.pairs[:, 2, 0], pair),
        (ttfit.main_effects(model)[1].mean[:, ::25], dense.mean(axis=(1, 3))),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-8)
    assert np.isnan(model[2].record["noise"])


def test_gradients_quantiles_and_probabilities_of_lines_in_a_normal_input():
    slopes = np.linspace(0.5, 2, 6)
    # The unit coordinate of a standard normal input is its value over six.
    train = ttfit.TensorTrain([slopes[None, :, None], [[[0.0], [6.0]]]])
    model = outputs_of(train, [stats.norm()], [Polynomials(1)])
    slopes[1] = np.nan
    np.testing.assert_allclose(model.gradient([0.3])[0, :, 0], slopes)
    levels = [0.1, 0.75]
    np.testing.assert_allclose(
        ttfit.quantile(model, levels), np.outer(slopes, stats.norm.ppf(levels)), rtol=1e-3
    )
    found, expected = ttfit.probability(model, above=2.5), stats.norm.sf(2.5 / slopes)
    np.testing.assert_allclose(found.value, expected, rtol=0.03)
    assert not np.any((found.low > expected) | (found.high < expected))

"""The region where a function fails, by logistic regression on its failures and successes.

Log odds grow with the distance from the region's edge, so the region has no holes where few points lie.
"""

import math
from itertools import product

import numpy as np
from scipy.special import expit

from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.regression.coefficients import model_from_features
from ttfit.regression.data import Data
from ttfit.regression.learner import Term
from ttfit.regression.polynomial.stepwise import SparsePolynomial, fit_polynomial
from ttfit.regression.polynomial.terms import TermRows
from ttfit.regression.state import FitState
from ttfit.tensor.linalg import Array, solve_positive

# The fewest failures that can outline a region, and the most evaluations that the regression uses.
LEAST_FAILURES, MOST_OUTCOMES = 5, 3_000
# The prior standard deviation of a coefficient, by its degree. Large ones let simple shapes have sharp edges.
DEVIATIONS = (100.0, 100.0, 10.0, 1.0, 0.3)
# Products are formed among this many variables, those on which failures depend most.
MOST_INTERACTING = 5


def failure_odds(domain: Domain, worked: Array, failed: Array) -> Model | None:
    """A model of the log odds of failure, if somewhere the function mostly fails."""
    if len(failed) < LEAST_FAILURES:
        return None
    points, outcomes = np.vstack([worked, failed]), np.r_[np.zeros(len(worked)), np.ones(len(failed))]
    some, state = np.random.default_rng(0).permutation(len(points))[:MOST_OUTCOMES], FitState.blank(domain)
    data = state.at(points[some]).replaced(outcomes[some])
    terms = _terms(data)
    rows = TermRows(data, terms).at(slice(0, data.count))
    penalties = np.array([DEVIATIONS[_degree(data, term)] for term in terms]) ** -2.0
    coefficients = np.zeros(len(terms))
    for _ in range(40):
        chances = expit(coefficients @ rows)
        curvature = (rows * (chances * (1 - chances))) @ rows.T + np.diag(penalties)
        slope = rows @ (data.values - chances) - penalties * coefficients
        step = solve_positive(curvature, slope)
        # Damped as for a self-concordant function, since Newton's steps overshoot at a sharp edge.
        coefficients += step / (1 + math.sqrt(max(step @ slope, 0)) / 10)
    if np.count_nonzero((coefficients @ rows > 0) & (data.values > 0)) < LEAST_FAILURES:
        return None
    train = SparsePolynomial(terms, coefficients, np.empty(0)).to_train(state.warm.order)
    return model_from_features(train, state.features, state.warm.order, domain)


def _degree(data: Data, term: Term) -> int:
    return sum(1 if data.features[axis].unordered else feature for axis, feature in term)


def _terms(data: Data) -> list[Term]:
    """Low degrees in the variables on which failures significantly depend; only the constant if on none."""
    found, strengths = fit_polynomial(data, rounds=3), np.zeros(len(data.features))
    for term, score in zip(found.terms, found.significance):
        strengths[[axis for axis, _ in term]] += score**2
    used = [int(axis) for axis in np.argsort(-strengths) if strengths[axis]]
    most = len(DEVIATIONS) - 1
    terms: list[Term] = []
    for axis in used:
        features = data.features[axis]
        terms += [
            ((axis, j),)
            for j in range(1, features.size if features.unordered else min(features.size, most + 1))
        ]
    ordered = sorted([axis for axis in used if not data.features[axis].unordered][:MOST_INTERACTING])
    for degrees in product(*(range(min(data.features[axis].size, most)) for axis in ordered)):
        if np.count_nonzero(degrees) > 1 and sum(degrees) <= most:
            terms.append(tuple((axis, degree) for axis, degree in zip(ordered, degrees) if degree))
    return [
        (),
        *terms,
        *(term for term in found.terms if len(term) > 1 and term not in terms and _degree(data, term) <= 2),
    ]

"""The sparse polynomial as a learner. Its interactions also suggest the order of the variables."""

from dataclasses import replace

import numpy as np

from ttfit.regression.data import Data
from ttfit.regression.learner import Candidate, Effort, Learned
from ttfit.regression.polynomial.stepwise import MOST_ROUNDS, fit_polynomial, most_terms
from ttfit.tensor.ordering import order_from_terms

# A score that is this much better than another means a seventh of its squared error.
FAR_AHEAD = 2.0
# Rounds of new terms for a polynomial that only continues, or that a train has left far behind.
FEW_ROUNDS = 2
# The other learners are skipped once the polynomial has won, leaves less than this share of the variance, and
# hardly gains any terms on a sample of at least this size.
UNEXPLAINED, CONFIRMING_VALUES = 0.01, 1_000


class PolynomialLearner:
    def fit(self, data: Data, earlier: Learned, effort: Effort) -> Learned:
        warm = earlier.warm
        if warm.indices:
            # Projection pursuit is ahead. The terms are those of its polynomial, and it extends them itself.
            return Learned(
                [*earlier.candidates, Candidate.of(fit_polynomial(data, warm.terms, 0), data)], warm
            )
        if effort.explore:
            rounds = MOST_ROUNDS if warm.train_lead < FAR_AHEAD else FEW_ROUNDS + 1
        else:
            rounds = FEW_ROUNDS if warm.terms else 0
        polynomial = fit_polynomial(data, warm.terms, rounds)
        candidate = Candidate.of(polynomial, data)
        settled = len(polynomial.terms) <= min(1.03 * len(warm.terms), 0.9 * most_terms(data))
        confirmed = (
            warm.polynomial_won
            and settled
            and data.count >= CONFIRMING_VALUES
            and data.loss(candidate.residuals) < UNEXPLAINED * np.var(data.values[data.weights > 0])
        )
        order = (
            order_from_terms(polynomial.terms, polynomial.significance, warm.order)
            if effort.explore
            else warm.order
        )
        return Learned(
            [*earlier.candidates, candidate],
            replace(warm, order=order, terms=polynomial.terms, polynomial_won=bool(confirmed)),
        )

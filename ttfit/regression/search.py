"""The best series in the features for weighted data: a sparse polynomial, trains, or a mean of them."""

from dataclasses import replace
from typing import NamedTuple

from ttfit.regression.als.learner import AlsLearner
from ttfit.regression.data import Data
from ttfit.regression.ensemble import best_mean, has_trains
from ttfit.regression.learner import MANY_VARIABLES, Candidate, Effort, Learned, WarmStart
from ttfit.regression.polynomial.learner import PolynomialLearner
from ttfit.regression.pursuit.learner import PursuitLearner, can_pursue

# A mean square residual that is rounding error, for values of about one.
EXACT = 1e-28
# With d ≥ MANY_VARIABLES, trains that are not in the lead get only TRIAL_VARIABLES / d of the effort.
TRIAL_VARIABLES = 10


class Found(NamedTuple):
    data: Data
    best: Candidate
    warm: WarmStart


def search(data: Data, warm: WarmStart, effort: Effort) -> Found:
    effort.explore |= warm.empty
    if warm.indices and not (effort.allowed and can_pursue(data)):
        # The warm terms only supplement the indices, so without them the polynomial has to search anew.
        warm, effort.explore = replace(warm, indices=()), True
    learned = PolynomialLearner().fit(data, Learned([], warm), effort)
    exact = data.loss(learned.candidates[0].residuals) <= EXACT
    # The other learners have a parameter for each variable, so fewer values cannot determine them.
    if learned.warm.polynomial_won or exact or not effort.allowed or data.count < len(data.features):
        learned = learned._replace(warm=WarmStart(learned.warm.order, learned.warm.terms))
    else:
        learned = PursuitLearner().fit(data, learned, effort)
        learned = AlsLearner().fit(data, learned, _effort_for_trains(data, learned, effort))
    best = best_mean(data, learned.candidates)
    won = not (has_trains(best.surrogate) or learned.warm.indices)
    return Found(data, best, replace(learned.warm, polynomial_won=won))


def _effort_for_trains(data: Data, learned: Learned, effort: Effort) -> Effort:
    """Trains of many variables have so many parameters that they seldom beat a good fit of another kind."""
    warm, dimensions = learned.warm, len(data.features)
    ahead = warm.trains and warm.train_lead > 0 and len(learned.candidates) == 1
    if dimensions < MANY_VARIABLES or ahead or data.is_poor(min(one.score for one in learned.candidates)):
        return effort
    return effort.part(TRIAL_VARIABLES / dimensions, effort.explore)

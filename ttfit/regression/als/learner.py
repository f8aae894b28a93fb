"""Trains as a learner: several starts, the best of them grown in rank and tried in another order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ttfit.regression.als.growth import Grower, Trial, with_spare_features
from ttfit.regression.coefficients import simplified
from ttfit.regression.data import Data
from ttfit.regression.ensemble import Sum
from ttfit.regression.learner import MANY_VARIABLES, Candidate, Effort, Learned, TrainStart, WarmStart
from ttfit.regression.polynomial.learner import FAR_AHEAD
from ttfit.regression.polynomial.stepwise import SparsePolynomial, fit_polynomial
from ttfit.tensor.linalg import Array
from ttfit.tensor.ordering import order_from_train

# This many random starts are tried while the fit is poor.
RANDOM_STARTS = 6
# If scores are this close, the train's order of the variables is used, since a polynomial can take any order.
TIE = 0.02
# A learner whose score is behind by more than this is not continued in the next fit.
OUTDONE = 1.0
# With this many degrees of freedom per value, trains in two orders differ enough for their mean to be better.
SCARCE = 0.1
# To be averaged with one in another order, a train is expanded to a dense array of at most this many entries.
MOST_REORDERED = 30_000


class AlsLearner:
    """The first earlier candidate must be the polynomial, from which new trains start."""

    def fit(self, data: Data, earlier: Learned, effort: Effort) -> Learned:
        warm, polynomial = earlier.warm, earlier.candidates[0].surrogate
        rival = min(earlier.candidates, key=lambda candidate: candidate.score)
        assert isinstance(polynomial, SparsePolynomial)
        search = _Search(data, effort, rival.score)
        widen = effort.explore or data.count > 2 * warm.ranks_tried_at
        for start in warm.trains:
            search.try_start(start, required=True)
        if widen and search.trials:
            search.grow_best()
        far_ahead = search.trials and min(warm.train_lead, rival.score - search.best.score) > FAR_AHEAD
        if effort.explore and not far_ahead:
            search.try_new_starts(polynomial, warm.order)
        if not search.trials:
            return earlier
        if widen:
            search.grow_best()
            warm = replace(warm, ranks_tried_at=data.count)
        if effort.explore and search.best.score < rival.score:
            search.try_other_order(polynomial)
        return _with_trains(Learned(earlier.candidates, warm), search)


def _with_trains(earlier: Learned, search: "_Search") -> Learned:
    """Add the trains as candidates, and keep the best ones as warm starts unless they are far behind."""
    data, best, warm = search.data, search.best, earlier.warm
    lead = search.rival - best.score
    order = warm.order
    if lead > -TIE:
        # The train may hold only some of the variables. The others keep their places.
        own, ordered = set(best.train.order), iter(best.train.order)
        order = [next(ordered) if axis in own else axis for axis in order]
    usable = [
        trial
        for trial in sorted(search.trials, key=lambda trial: trial.score)
        if trial.train.follows(order) or trial.train.size <= MOST_REORDERED
    ]
    candidates = [*earlier.candidates, *(Candidate(t.train, t.residuals, t.score) for t in usable)]
    if not best.train.follows(order) or lead < -OUTDONE:
        return Learned(candidates, WarmStart(order, warm.terms, indices=warm.indices))
    # A few polynomial terms may need fewer parameters than a higher rank would.
    rest = fit_polynomial(data.replaced(best.residuals), rounds=3)
    if len(rest.terms) > 1:
        candidates.append(Candidate.of(Sum([best.train, rest]), data))
    others = [t for t in usable if not t.train.follows(order) and t.score < best.score + OUTDONE]
    trains = [TrainStart(t.train.order, t.train.cores, t.train.dof) for t in [best, *others[:1]]]
    warm = replace(warm, order=order, trains=trains, train_lead=earlier.candidates[0].score - best.score)
    if lead > 0:
        warm = replace(warm, indices=(), terms=warm.terms if warm.train_lead < OUTDONE / 2 else ())
    return Learned(candidates, warm)


class _Search:
    """The trains tried so far. `rival` is the score that they have to beat."""

    def __init__(self, data: Data, effort: Effort, rival: float) -> None:
        self.data, self.effort, self.rival = data, effort, rival
        self.trials: list[Trial] = []
        self._grown: Trial | None = None

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.score)

    def _grower(self, order: Sequence[int]) -> Grower:
        return Grower(self.data, order, self.effort, self.trials)

    def try_start(self, start: TrainStart, required: bool = False) -> Trial | None:
        grower = self._grower(start.order)
        return (
            grower.fit_and_trim(start.cores, start.dof)
            if required or grower.affordable(start.cores)
            else None
        )

    def try_new_starts(self, polynomial: SparsePolynomial, order: list[int]) -> None:
        if len(order) >= MANY_VARIABLES and 1 < len(used := polynomial.axes) < len(order) / 2:
            # Most variables have no significant term, and each would still cost a core in every sweep.
            order = [axis for axis in order if axis in used]
        for start in self._roundings(polynomial, order):
            self.try_start(start, required=not self.trials)
        for cores in _random_products(self.data, order):
            if self.data.is_poor(min(self.rival, self.best.score)):
                self.try_start(TrainStart(order, cores, len(cores)))

    def grow_best(self) -> None:
        if self.best is not self._grown:
            self._grower(self.best.train.order).grow(self.best, self.rival)
            self._grown = self.best

    def try_other_order(self, polynomial: SparsePolynomial) -> None:
        """Reorder the variables by the best train, which shows interactions that the polynomial missed."""
        best, data = self.best, self.data
        current, rank = list(best.train.order), max(core.shape[2] for core in best.train.cores)
        if rank < 3 or self.effort.left <= 0:  # a sum or a product has the same ranks in any order
            return
        rng = np.random.default_rng(data.count)
        samples = [
            data.table(axis, core.shape[1], rng.integers(len(data.values), size=32)).T @ core
            for axis, core in zip(current, best.train.cores)
        ]
        error = np.sqrt(4 * data.loss(best.residuals) / data.weights.sum())
        order, rival = (
            [current[k] for k in order_from_train(samples, list(range(len(current))), error)],
            best.score,
        )
        scarce = best.train.dof > max(SCARCE * data.count, 100)
        if order == current and scarce and best.train.size <= MOST_REORDERED:
            order, rival = current[1::2] + current[::2], np.inf
        if order == current or not polynomial.axes <= set(order):
            return
        if trial := self.try_start(list(self._roundings(polynomial, order))[:3][-1]):
            self._grower(order).grow(trial, rival)

    def _roundings(self, polynomial: SparsePolynomial, order: list[int]) -> Iterator[TrainStart]:
        """Starts from the polynomial, rounded to rank one (a product) and then to higher ranks."""
        train = polynomial.to_train(order)
        error = float(np.sqrt(polynomial.covariance.diagonal().sum()))
        seen = set()
        for rank in (1, 2, 4, 8):
            if (start := simplified(train.round(ranks=rank), error)).ranks not in seen:
                seen.add(start.ranks)
                cores = with_spare_features(start.cores, [self.data.features[axis] for axis in order])
                yield TrainStart(order, cores, min(polynomial.dof, sum(start.shape) * rank))


def _random_products(data: Data, order: list[int]) -> Iterator[list[Array]]:
    """Starts for functions whose mean along every axis is near zero, so that the polynomial finds nothing.

    The first is nearly the product of the variables, the second a rough copy of that, the others random.
    """
    rng = np.random.default_rng(data.count)
    for scatter, slope in [(0.05, 1), (1, 1), *[(1, 0)] * (RANDOM_STARTS - 2)]:
        cores = [scatter * rng.normal(size=(1, min(data.features[axis].size, 4), 1)) for axis in order]
        for core in cores:
            core[0, min(1, core.shape[1] - 1)] += slope
        yield [core / np.linalg.norm(core) for core in cores]

"""The search for the best model of weighted data: sparse polynomial, trains from several starts, their blend."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ttfit.auto.blend import Blend, Candidate, simplified
from ttfit.auto.data import Data
from ttfit.auto.growth import Effort, Grower, Trial
from ttfit.auto.order import choose_order
from ttfit.auto.sparse import Sparse, Term, fit_sparse
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain

EXACT = 1e-28  # a mean square residual that is rounding error
# While this share of the variance is unexplained, starts that owe nothing to the data are tried too.
UNEXPLAINED = 0.2


class Start(NamedTuple):
    """What an earlier search, or the caller's model, hands on."""

    order: list[int]
    terms: Sequence[Term] = ()
    train: TensorTrain | None = None  # coefficients of the features, in `order`
    freedom: float = 1.0
    fitted: bool = True  # the train comes from a search, and so has spare features


class Found(NamedTuple):
    blend: Blend
    start: Start


def search(data: Data, start: Start, allowed: float, fresh: bool = True) -> Found:
    """Spend about `allowed` work. Without `fresh`, only continue from `start`, in its order."""
    sparse = fit_sparse(data, start.terms)
    candidates = [Candidate.of(data, sparse)]
    order = choose_order(sparse, start.order) if fresh else start.order
    if data.loss(candidates[0].residuals) < EXACT:
        return Found(Blend.best(data, candidates, order), Start(order, sparse.terms))
    effort, rival = Effort(allowed), candidates[0].score
    trials: list[Trial] = []
    grower = Grower(data, order, effort, trials)
    if start.train is not None:
        earlier = Grower(data, start.order, effort, trials)
        if earlier.affordable(start.train.cores) or not fresh:
            earlier.tidy(start.train.cores if start.fitted else earlier.sized(start.train.cores), start.freedom)
    if fresh or (start.train is None and not start.terms):
        for train, freedom in _starts(sparse, order):
            if grower.affordable(cores := grower.sized(train.cores)) or max(train.ranks) == 1:
                grower.tidy(cores, freedom)
        for cores in _blind_starts(data, order):
            if min(rival, *(trial.score for trial in trials)) < np.log(UNEXPLAINED * np.var(data.values[data.weights > 0]) + EXACT):
                break
            if grower.affordable(cores):
                grower.tidy(cores, len(cores))
    if trials:
        best = min(trials, key=lambda trial: trial.score)
        Grower(data, best.train.order, effort, trials).grow(best, rival)
        best = min(trials, key=lambda trial: trial.score)
        if best.score < rival:
            order = list(best.train.order)
        candidates += [Candidate((t.train,), t.residuals, t.score) for t in trials if list(t.train.order) == order]
        if list(best.train.order) == order:
            candidates += _sums(data, sparse, best, effort, rival)
        start = Start(list(best.train.order), sparse.terms, TensorTrain(best.train.cores), best.train.freedom)
    if not trials or list(best.train.order) != order or best.score > rival + 1:
        start = Start(order, sparse.terms)
    return Found(Blend.best(data, candidates, order), start)


def _starts(sparse: Sparse, order: list[int]) -> Iterator[tuple[TensorTrain, float]]:
    """A product, which a polynomial in few variables cannot be; then the polynomial at low and full rank."""
    train = sparse.train(order)
    noise = float(np.sqrt(sparse.covariance.diagonal().sum()))
    seen = set()
    for rank in (1, 2, 4, 8):
        if (start := simplified(train.round(ranks=rank), noise)).ranks not in seen:
            seen.add(start.ranks)
            yield start, min(sparse.freedom, sum(start.shape) * rank)


def _blind_starts(data: Data, order: list[int]) -> Iterator[list[Array]]:
    """Products for functions whose mean along every axis is near zero, and which so give no lead."""
    rng = np.random.default_rng(data.count)
    for attempt in range(6):
        cores = [rng.normal(size=(1, min(data.features[axis].size, 4), 1)) * (1 if attempt else 0.05) for axis in order]
        for core in cores:
            core[0, min(1, core.shape[1] - 1)] += attempt < 2
        yield [core / np.linalg.norm(core) for core in cores]


def _sums(data: Data, sparse: Sparse, best: Trial, effort: Effort, rival: float) -> Iterator[Candidate]:
    """Sums of a polynomial and a train, each of which has to earn what it adds to the other."""
    if best.score < rival + 0.5:
        rest = fit_sparse(data.having(best.residuals), rounds=3)
        if len(rest.terms) > 1:
            yield Candidate.of(data, best.train, rest)

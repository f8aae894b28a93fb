"""The part of a `FitState` that a model file keeps, so that a later fit can continue from that model."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ttfit.errors import InputError
from ttfit.model.file import as_model
from ttfit.model.model import Model
from ttfit.regression.als.growth import MOST_UNKNOWNS, with_spare_features
from ttfit.regression.coefficients import projected, simplified
from ttfit.regression.ensemble import has_trains
from ttfit.regression.features import Features, Knot
from ttfit.regression.learner import Term, TrainStart, WarmStart
from ttfit.regression.polynomial.stepwise import SparsePolynomial
from ttfit.regression.state import FitState

KEY = "restart"
# No core of a start needs more coefficients than this for each degree of freedom of the whole.
COEFFICIENTS_PER_DOF = 3


class Saved(NamedTuple):
    """The train itself is not among these fields, since the model holds it."""

    terms: list[Term]
    freedom: float | None  # the train's degrees of freedom; None if the model is a polynomial
    knots: list[list[Knot]]
    indices: list[list[tuple[Term, float]]]  # the terms and coefficients of each index of projection pursuit

    @classmethod
    def read(cls, model: Model) -> "Saved":
        if (fields := model.record.get(KEY)) is None:
            return cls([], 1.0, [[] for _ in model.axes], [])
        return cls(
            [_term(term) for term in fields["terms"]],
            fields["freedom"],
            [[Knot(*knot) for knot in knots] for knots in fields["knots"]],
            [[(_term(term), value) for term, value in index] for index in fields.get("indices", [])],
        )


def _term(pairs: list[list[int]]) -> Term:
    return tuple((axis, feature) for axis, feature in pairs)


def saved(series: FitState) -> dict[str, Any]:
    """The entry of a model's record."""
    assert series.surrogate is not None
    dof = series.warm.trains[0].dof if series.warm.trains and has_trains(series.surrogate) else None
    indices = [
        list(zip(index.terms, index.coefficients.tolist()))
        for index in series.warm.indices
        if isinstance(index, SparsePolynomial)
    ]
    knots = [list(features.knots) for features in series.features]
    return {KEY: Saved(list(series.warm.terms), dof, knots, indices)._asdict()}


def resumed(model: Model, blank: FitState) -> FitState:
    """The blank state, made to continue from a caller's model of a similar function."""
    model, domain = as_model(model), blank.domain
    if len(model.axes) != len(domain):
        raise InputError(f"start must be a model of the same {len(domain)} variables")
    if any(
        old.categorical != new.categorical or (old.categorical and old.values != new.values)
        for old, new in zip(model.axes, domain)
    ):
        raise InputError("start must be a model with the same categories")
    terms, dof, knots, indices = Saved.read(model)
    features = [Features(f.axis, own) if f.size > 1 else f for f, own in zip(blank.features, knots)]

    def exists(term: Term) -> bool:
        return all(feature < features[axis].size for axis, feature in term)

    def polynomial(index: list[tuple[Term, float]]) -> SparsePolynomial:
        kept = {term: value for term, value in index if exists(term)}
        return SparsePolynomial(list(kept), np.array(list(kept.values())), np.empty(0))

    scale, order = model.rms() or 1.0, list(model.order)
    error = (model.record.get("holdout_error") or 0.0) / scale
    warm = WarmStart(order, list(filter(exists, terms)), indices=list(map(polynomial, indices)))
    if dof is not None:
        train, tolerance = projected(model, features) / scale, max(0.01 * error, 1e-14)
        # A model that holds a kernel's mean has far more coefficients than its series needs.
        most = max(COEFFICIENTS_PER_DOF * dof, 50) if KEY in model.record else MOST_UNKNOWNS
        train = simplified(train, tolerance)
        while max(core.size for core in train.cores) > max(
            most, *(f.size for f in features if f.unordered), 1
        ):
            train, tolerance = simplified(train, 2 * tolerance), 2 * tolerance
        cores = with_spare_features(train.cores, [features[k] for k in order])
        tried_at = model.record.get("evaluations") or 0
        warm = replace(warm, trains=[TrainStart(order, cores, dof)], ranks_tried_at=tried_at)
    return FitState(domain, features, warm, scale, start_error=error)

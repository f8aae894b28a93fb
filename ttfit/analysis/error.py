"""The paper's three measures of a model's error (sections II-D and IV)."""

from typing import NamedTuple

import numpy as np

from ttfit.estimate import Estimate, sampled_error
from ttfit.meter import Meter
from ttfit.model.algebra import on_the_axes_of
from ttfit.model.basis import quadrature
from ttfit.model.file import as_model
from ttfit.model.model import Model
from ttfit.results import Function, Tolerance
from ttfit.tensor.linalg import Array
from ttfit.tt_cross.controller import Cross
from ttfit.tt_cross.grid import Grid, Tensor

RESIDUAL_NODES = 17


def error_by_sampling(model: Model, function: Function, count: int, rng: np.random.Generator) -> Estimate:
    """ε_P: the root mean square error at random points, and its standard error."""
    points = model.axes.sample(rng, count)
    return sampled_error(function(points) - model.evaluate(points))


class CrossEstimate(NamedTuple):
    value: float
    unexplained: float  # the part of the residual that its cross misses, as a share; near 1 for noise


def error_by_cross(model: Model, function: Function, budget: int, rng: np.random.Generator) -> CrossEstimate:
    """ε_TTD: the norm of a cross of the residual. Noise has no low rank, and `unexplained` then says so."""
    order, back = list(model.order), np.argsort(model.order)
    grid = Grid(model.axes.reordered(order), continuous_nodes=RESIDUAL_NODES)

    def residual(points: Array) -> Array:
        return function(points[:, back]) - model.evaluate(points[:, back])

    cross = Cross(Tensor(Meter(residual, budget), grid), rng, tolerance=Tolerance(rtol=0.02))
    for _ in cross.refine():
        pass
    size = cross.survey.size
    return CrossEstimate(_norm(cross.best.model), cross.error / size if size else 0.0)


def exact_error(model: Model, truth: Model) -> float:
    """The root mean square difference of two models, computed exactly from their cores.

    This is the measure φ of Tichavský and Straka.

    Parameters
    ----------
    model : Model, Fit or path
        The model to judge. The mean is taken over its axes, each distributed independently.
    truth : Model, Fit or path
        The reference, which must be defined on those axes. Variables are matched by name or position.

    Returns
    -------
    float
    """
    model, truth = as_model(model), as_model(truth)
    return _norm(model, on_the_axes_of(model, truth))


def _norm(model: Model, minus: Model | None = None) -> float:
    rules = []
    for position, k in enumerate(model.order):
        pieces = [part.pieces[position] for part in (model, minus) if part is not None]
        breaks = np.unique(np.concatenate([piece.breaks for piece in pieces]))
        rules.append(quadrature(model.axes[k], breaks, max(piece.table.shape[2] for piece in pieces) - 1))
    values = model.sampled([points for points, _ in rules])
    if minus is not None:
        values -= minus.sampled([points for points, _ in rules])
    return values.weighted([weights for _, weights in rules]).norm()

"""Quadratic functions of the state as exact trains.

To evaluate [1, ξ]ᵀM[1, ξ] from left to right, a bond must carry the constant 1, the sum of the completed
terms, and each ξ_j passed so far. After rounding, its rank is two more than that of the block of M which
couples the two sides of the bond.
"""

from collections.abc import Sequence

import numpy as np

from ttfit.bellman.feedback import model_axes
from ttfit.bellman.plant import Plant
from ttfit.model.algebra import interpolated
from ttfit.model.axis import Axis
from ttfit.model.basis import Polynomials, gauss_points
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array, leading_columns
from ttfit.tensor.train import TensorTrain

# The axes of smooth models extend this many half-widths from the centre, since runs leave the box.
REACH = 10.0
ROUNDING = 1e-11


def wide_bounds(plant: Plant) -> Array:
    """The bounds (2, d) of smooth models."""
    farthest = 1.0 if plant.starts is None else np.abs(plant.offset(plant.starts, plant.centre)).max()
    return plant.centre + np.outer([-1, 1], REACH * max(farthest, 1.0) * plant.scale)


def quadratic_model(plant: Plant, origin: Array, forms: Array, order: Sequence[int]) -> Model:
    """[1, ξ]ᵀ·forms[t]·[1, ξ], with ξ the offset from `origin`. An infinite horizon has one form."""
    axes, d = model_axes(plant.states, wide_bounds(plant), plant.horizon), len(order)
    places = [0, *(k + 1 for k in order)]
    forms = forms[:, places][:, :, places]
    bases, changes = map(list, zip(*(_powers(axes[k], origin[k], plant.scale[k]) for k in order)))
    if not plant.horizon:
        return Model(_train(forms[0]).mapped(changes), axes, bases, order=order)
    flat, total = forms.reshape(len(forms), -1), None
    for course in leading_columns(flat, len(flat), rtol=ROUNDING).T:
        term = TensorTrain([course[None, :, None], *_train((course @ flat).reshape(d + 1, d + 1)).cores])
        total = term if total is None else (total + term).round(ROUNDING)
    assert total is not None
    return Model(total.mapped([None, *changes]), axes, [time_basis(plant.horizon), *bases], order=[d, *order])


def time_basis(horizon: int) -> Polynomials:
    """A basis that is constant on each step, so that its coefficients are the values at the steps."""
    return Polynomials(0, tuple((2 * np.arange(0.5, horizon - 1) / (horizon - 1) - 1).tolist()))


def _train(form: Array) -> TensorTrain:
    """The coefficients of 1, ξ and ξ² along each axis."""
    cores = []
    for k in range(1, len(form)):
        # Row 0 carries the finished terms, row 1 the constant, and row j + 1 the offset ξ_j.
        core = np.zeros((k + 1, 3, k + 2))
        core[:, 0, : k + 1] = np.eye(k + 1)
        core[1:, 1, 0] = form[:k, k] + form[k, :k]
        core[1, 2, 0], core[1, 1, k + 1] = form[k, k], 1
        cores.append(core)
    cores[0] = np.tensordot([[form[0, 0], 1]], cores[0], 1)
    cores[-1] = cores[-1][:, :, :1]
    return TensorTrain(cores).round(ROUNDING)


def _powers(axis: Axis, origin: float, scale: float) -> tuple[Polynomials, Array]:
    """A basis that spans 1, ξ and ξ², and their coefficients. A periodic ξ jumps opposite the origin."""
    opposite = float(axis.to_unit(np.array(origin)) % 2 - 1)
    basis = Polynomials(2, (opposite,) if axis.periodic and abs(opposite) < 1 - 1e-9 else ())
    offset = (axis.from_unit(gauss_points(basis.breaks, 3)[0]) - origin) / scale
    if axis.periodic:
        offset -= 2 * np.round(offset / 2)
    return basis, interpolated((offset[:, None] ** np.arange(3))[None], basis)[0]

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
from ttfit.tensor import gauge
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
    """[1, ξ]ᵀ·forms[t]·[1, ξ], with ξ the offset from `origin`. An infinite horizon has one form.

    For a function that is linear in ξ, `forms` may hold just the first row of each matrix.
    """
    axes, d = model_axes(plant.states, wide_bounds(plant), plant.horizon), len(order)
    bases, changes = map(list, zip(*(_powers(axes[k], origin[k], plant.scale[k]) for k in order)))
    # Over time, the forms are combinations of a few. The first core holds their weights at each step.
    flat = forms.reshape(len(forms), -1)
    weights = leading_columns(flat, len(flat), rtol=ROUNDING) if plant.horizon else np.ones((1, 1))
    few = np.zeros((weights.shape[1], d + 1, d + 1))
    few[:, : forms.shape[1]] = (weights.T @ flat).reshape(-1, *forms.shape[1:])
    places = [0, *(k + 1 for k in reversed(order))]
    cores = gauge.mirrored(_cores(few[:, places][:, :, places]))
    if not plant.horizon:
        return Model(TensorTrain(cores).round(ROUNDING).mapped(changes), axes, bases, order=order)
    train = TensorTrain([weights[None], *cores]).round(ROUNDING).mapped([None, *changes])
    return Model(train, axes, [time_basis(plant.horizon), *bases], order=[d, *order])


def time_basis(horizon: int) -> Polynomials:
    """A basis that is constant on each step, so that its coefficients are the values at the steps."""
    return Polynomials(0, tuple((2 * np.arange(0.5, horizon - 1) / (horizon - 1) - 1).tolist()))


def _cores(forms: Array) -> list[Array]:
    """Cores with the coefficients of 1, ξ and ξ² along each axis. The last rank counts the `forms`."""
    count, pairs = len(forms), forms + forms.transpose(0, 2, 1)
    coupled, cores, carried = np.abs(pairs).max(axis=0) > 0, [], [0]
    for k in range(1, forms.shape[1]):
        # A bond carries each form's completed terms, then the entries of [1, ξ] that later terms need.
        needed = [j for j in (*carried, k) if j == 0 or coupled[j, k + 1 :].any()]
        core = np.zeros((count + len(carried), 3, count + len(needed)))
        core[:count, 0, :count] = np.eye(count)
        core[count:, 0, count:] = np.equal.outer(carried, needed)
        core[count:, 1, :count] = pairs[:, carried, k].T
        core[count, 1, count:], core[count, 2, :count] = np.equal(needed, k), forms[:, k, k]
        cores.append(core)
        carried = needed
    cores[0] = np.tensordot([[*forms[:, 0, 0], 1]], cores[0], 1)
    cores[-1] = cores[-1][:, :, :count]
    return cores


def _powers(axis: Axis, origin: float, scale: float) -> tuple[Polynomials, Array]:
    """A basis that spans 1, ξ and ξ², and their coefficients. A periodic ξ jumps opposite the origin."""
    opposite = float(axis.to_unit(np.array(origin)) % 2 - 1)
    basis = Polynomials(2, (opposite,) if axis.periodic and abs(opposite) < 1 - 1e-9 else ())
    offset = (axis.from_unit(gauss_points(basis.breaks, 3)[0]) - origin) / scale
    if axis.periodic:
        offset -= 2 * np.round(offset / 2)
    return basis, interpolated((offset[:, None] ** np.arange(3))[None], basis)[0]

"""Standard test functions: the paper's two, and the simulators common in the surrogate literature."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.functions.exact import quadratic_model, rosenbrock_model
from ttfit.model.domain import AxesLike, Domain
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks, parallel_map


@dataclass(frozen=True)
class Builtin:
    """A test function. Call it with points (m, d) to get values (m,).

    Attributes
    ----------
    axes : tuple of Axis
        The ranges on which the function is usually studied.
    exact : callable or None
        Takes axes and returns the exact `Model` on them, if one is known in closed form.
    """

    function: Callable[[Array], Array]
    axes: Domain
    exact: Callable[[AxesLike], Model] | None = None

    def __call__(self, x: ArrayLike) -> Array:
        points = np.asarray(x, dtype=float)
        # In pieces that stay in cache.
        parts = chunks(len(points), max(2**16 // len(self.axes), 1)) or [slice(0)]
        return np.concatenate(parallel_map(lambda part: self.function(points[part]), parts))


def _cube(dimensions: int, low: float, high: float) -> Domain:
    return Domain([(low, high)] * limits.whole_number("dimensions", dimensions, 1, limits.VARIABLES))


def rosenbrock(dimensions: int = 20, a: float = 1.0, b: float = 100.0) -> Builtin:
    def function(x: Array) -> Array:
        return (b * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (a - x[:, :-1]) ** 2).sum(axis=1)

    return Builtin(function, _cube(dimensions, -2, 2), lambda axes: rosenbrock_model(axes, a, b))


def quadratic(dimensions: int = 20, seed: int = 0) -> Builtin:
    """xᵀQx with Q = XXᵀ and X standard normal."""
    axes = _cube(dimensions, -2, 2)
    factor = np.random.default_rng(limits.whole_number("seed", seed, 0, 2**64)).normal(size=(len(axes),) * 2)
    matrix = factor @ factor.T

    def function(x: Array) -> Array:
        # einsum, unlike BLAS, rounds a row the same way in any batch.
        return np.einsum("mi,mi->m", np.einsum("mj,ij->mi", x, matrix), x)

    return Builtin(function, axes, lambda axes: quadratic_model(axes, matrix))


def piston() -> Builtin:
    def function(x: Array) -> Array:
        mass, area, volume, spring, pressure, ambient, gas = x.T
        force = pressure * area + 19.62 * mass - spring * volume / area
        heat = pressure * volume * ambient / gas
        swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * heat) - force)
        return 2 * np.pi * np.sqrt(mass / (spring + area**2 * heat / swept**2))

    ranges = {"M": (30, 60), "S": (0.005, 0.02), "V0": (0.002, 0.01), "k": (1e3, 5e3), "P0": (9e4, 1.1e5)}
    return Builtin(function, Domain(ranges | {"Ta": (290, 296), "T0": (340, 360)}))


def borehole() -> Builtin:
    def function(x: Array) -> Array:
        rw, r, tu, hu, tl, hl, length, kw = x.T
        log = np.log(r / rw)
        return 2 * np.pi * tu * (hu - hl) / (log * (1 + 2 * length * tu / (log * rw**2 * kw) + tu / tl))

    ranges = {
        "rw": (0.05, 0.15),
        "r": (100, 5e4),
        "Tu": (63070, 115600),
        "Hu": (990, 1110),
        "Tl": (63.1, 116),
    }
    return Builtin(function, Domain(ranges | {"Hl": (700, 820), "L": (1120, 1680), "Kw": (9855, 12045)}))


def otl_circuit() -> Builtin:
    def function(x: Array) -> Array:
        rb1, rb2, rf, rc1, rc2, beta = x.T
        gain = beta * (rc2 + 9)
        return ((12 * rb2 / (rb1 + rb2) + 0.74) * gain + 11.35 * rf + 0.74 * rf * gain / rc1) / (gain + rf)

    ranges = {"Rb1": (50, 150), "Rb2": (25, 70), "Rf": (0.5, 3), "Rc1": (1.2, 2.5), "Rc2": (0.25, 1.2)}
    return Builtin(function, Domain(ranges | {"beta": (50, 300)}))


def wing_weight() -> Builtin:
    def function(x: Array) -> Array:
        area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = x.T
        cosine = np.cos(np.radians(sweep))
        shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
        return (
            0.036 * area**0.758 * fuel**0.0035 * pressure**0.006 * shape * (load * gross) ** 0.49
            + area * paint
        )

    ranges = {"Sw": (150, 200), "Wfw": (220, 300), "A": (6, 10), "sweep": (-10, 10), "q": (16, 45)}
    others = {"taper": (0.5, 1), "tc": (0.08, 0.18), "Nz": (2.5, 6), "Wdg": (1700, 2500), "Wp": (0.025, 0.08)}
    return Builtin(function, Domain(ranges | others))


def friedman(dimensions: int = 5) -> Builtin:
    """Variables after the fifth have no effect."""

    def function(x: Array) -> Array:
        return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]

    return Builtin(function, _cube(limits.whole_number("dimensions", dimensions, 5, limits.VARIABLES), 0, 1))


def oscillatory(dimensions: int = 12) -> Builtin:
    """cos(1 + w·x), with w falling evenly from 1.5 to 0.5."""
    axes = _cube(dimensions, -1, 1)
    weights = np.linspace(1.5, 0.5, len(axes))
    return Builtin(lambda x: np.cos(1 + (x * weights).sum(axis=1)), axes)


def gaussian_peak(dimensions: int = 15) -> Builtin:
    """exp(−Σ wᵢ²(xᵢ − 0.2)²/2), with w falling evenly from 1.5 to 0.5."""
    axes = _cube(dimensions, -1, 1)
    weights = np.linspace(1.5, 0.5, len(axes))
    return Builtin(lambda x: np.exp(-((weights * (x - 0.2)) ** 2).sum(axis=1) / 2), axes)


def ishigami(a: float = 7.0, b: float = 0.1) -> Builtin:
    def function(x: Array) -> Array:
        return np.sin(x[:, 0]) * (1 + b * x[:, 2] ** 4) + a * np.sin(x[:, 1]) ** 2

    return Builtin(function, _cube(3, -np.pi, np.pi))


def sobol_g(dimensions: int = 8) -> Builtin:
    """Π (|4xᵢ − 2| + aᵢ)/(1 + aᵢ), with aᵢ = 0, 1, 2, ..."""
    axes = _cube(dimensions, 0, 1)
    a = np.arange(len(axes))
    return Builtin(lambda x: ((np.abs(4 * x - 2) + a) / (1 + a)).prod(axis=1), axes)


_MAKERS: list[Callable[..., Builtin]] = [
    *(rosenbrock, quadratic, piston, borehole, otl_circuit, wing_weight, friedman),
    *(oscillatory, gaussian_peak, ishigami, sobol_g),
]
BUILTINS = {maker.__name__: maker for maker in _MAKERS}


def builtin(name: str, dimensions: int | None = None, **parameters: Any) -> Builtin:
    """A standard test function.

    Parameters
    ----------
    name : str
        One of "rosenbrock", "quadratic", "piston", "borehole", "otl_circuit", "wing_weight", "friedman",
        "oscillatory", "gaussian_peak", "ishigami" and "sobol_g".
    dimensions : int, optional
        The number of variables, for the functions that allow a choice. The default is the usual number.
    **parameters
        `seed` for "quadratic", which draws its matrix; `a` and `b` for "rosenbrock" and "ishigami".

    Returns
    -------
    Builtin
        A function from points (m, d) to values (m,). Its attribute `axes` holds the usual ranges. For
        "rosenbrock" and "quadratic", `exact(axes)` gives the exact model.
    """
    maker = BUILTINS.get(name.lower().replace("-", "_").replace(" ", "_"))
    if maker is None:
        raise InputError(f"there is no built-in function {name!r}; {suggestion(name, BUILTINS)}")
    known = inspect.signature(maker).parameters
    for key in parameters:
        if key not in known:
            raise InputError(
                f"{name} has no parameter {key!r}" + (f"; {suggestion(key, known)}" if known else "")
            )
    if dimensions is not None and "dimensions" in known:
        parameters["dimensions"] = dimensions
    made = maker(**parameters)
    if dimensions not in (None, len(made.axes)):
        raise InputError(f"{name} has {len(made.axes)} variables, not {dimensions}")
    return made

"""A probability density of many variables, and its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.densities.square import Square, log_stretch
from ttfit.errors import InputError
from ttfit.model import file
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.model.outputs import Outputs
from ttfit.tensor.linalg import Array
from ttfit.tensor.seeds import generator


@dataclass(frozen=True, repr=False, eq=False)
class Density:
    """A normalised probability density, as returned by `ttfit.density` and `ttfit.load`.

    It is the square of a tensor train, so it is never negative, and its marginals, conditionals and draws are
    exact. On continuous axes it is a density per unit of the variable. On grids, integers and categories it
    is a probability for each value.

    Attributes
    ----------
    axes : Domain
        The variables.
    log_normalizer : float
        The logarithm of the integral of ``exp(log_p)``, where ``log_p`` is the function that was fitted.
    log_normalizer_error : float or None
        Its standard error. None for marginals and conditionals.
    effective_share : float or None
        The effective sample size of this density's draws, as an importance sample of the true density,
        divided by their number. It is 1 if the two densities agree. None for marginals and conditionals.
    evaluations : int
        The evaluations of ``log_p`` that the fit took.
    poor : bool
        Whether the effective share is below one half.
    stop : str
        The outcome of the fit, in words.

    References
    ----------
    T. Cui and S. Dolgov, "Deep composition of tensor trains using squared inverse Rosenblatt transports",
    Foundations of Computational Mathematics 22 (2022).
    """

    square: Square
    shown: tuple[int, ...]  # the square's axes that are not integrated out
    log_normalizer: float
    log_normalizer_error: float | None = None
    effective_share: float | None = None
    evaluations: int = 0
    poor: bool = False
    stop: str = ""

    @property
    def axes(self) -> Domain:
        """The variables of this density."""
        whole = self.shown == tuple(range(len(self.square.axes)))
        return self.square.axes if whole else self.square.axes.reordered(self.shown)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The ranks of the train whose square is the density."""
        return self.square.root.ranks

    def __repr__(self) -> str:
        return f"Density({len(self.shown)} variables, ranks={self.ranks})"

    def sample(self, count: int, seed: int | None = 0) -> Array:
        """Draw independent samples.

        Parameters
        ----------
        count : int
            The number of draws.
        seed : int or None, optional
            The same seed gives the same draws. None gives new ones at each call.

        Returns
        -------
        ndarray, shape (count, d)
            Floats, or objects if some axis has categories.
        """
        count = limits.whole_number("count", count, 0, limits.EVALUATIONS)
        limits.require_memory(f"{count:,} draws", 24.0 * count * len(self.square.axes), "count")
        return self.axes.decode(self.draw(generator(seed, 7), count))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Like `sample`, from the generator `rng`, and with categories given by their positions."""
        return self.square.sample(rng, count)[:, self.shown]

    def log_pdf(self, x: Any) -> Array:
        """The logarithm of the normalised density.

        Parameters
        ----------
        x : array_like, shape (m, d) or (d,), or a mapping from the variables' names to arrays
            Points.

        Returns
        -------
        ndarray, shape (m,)
            It is −inf outside the axes, and outside the box around the mass in which the density was fitted.
        """
        axes = self.axes
        given = axes.encode(x)
        inside = axes.confine(given, clip=True)
        coordinates = np.zeros((len(given), len(self.square.axes)))
        coordinates[:, self.shown] = inside
        logs = self.square.log_density(coordinates, self.shown) - log_stretch(axes, inside)
        return np.where(axes.outside(given).any(axis=1), -np.inf, logs)

    def marginal(self, names: Sequence[str]) -> "Density":
        """Integrate out all but some variables.

        Parameters
        ----------
        names : sequence of str
            The variables to keep.

        Returns
        -------
        Density
            The density of those variables, in the order given.
        """
        if not (kept := self.axes.positions(names)):
            raise InputError("a marginal needs at least one variable")
        return self._derived(self.square, tuple(self.shown[k] for k in kept), self.log_normalizer)

    def given(self, values: Mapping[str, Any]) -> "Density":
        """Condition on the values of some variables.

        Parameters
        ----------
        values : mapping from str to a number or a category
            The variables to fix, and their values.

        Returns
        -------
        Density
            The conditional density of the other variables. Its `log_normalizer` is the logarithm of the
            integral of ``exp(log_p)`` over them, at these values.
        """
        if not isinstance(values, Mapping):
            raise InputError(f"give the variables to fix as a dict from names to values, not {values!r:.60}")
        fixed = [self.shown[k] for k in self.axes.positions(list(values))]
        if len(fixed) == len(self.shown):
            raise InputError("no variable would be left; use log_pdf for the density at a point")
        if not fixed:
            return self
        square = Square(self.square.root.given(values))
        at = self.square.axes.reordered(fixed)
        stretch = float(log_stretch(at, at.encode(dict(zip(at.names, values.values()))))[0])
        left = [k for k in range(len(self.square.axes)) if k not in fixed]
        shown = tuple(left.index(k) for k in self.shown if k in left)
        return self._derived(square, shown, self.log_normalizer + square.log_mean - stretch)

    def _derived(self, square: Square, shown: tuple[int, ...], log_normalizer: float) -> "Density":
        unmeasured: dict[str, Any] = {"log_normalizer_error": None, "effective_share": None}
        return replace(self, square=square, shown=shown, log_normalizer=log_normalizer, **unmeasured)

    def save(self, path: str | Path) -> None:
        """Write the density to a file, which `ttfit.load` and ``ttfit sample`` read.

        Parameters
        ----------
        path : str or Path
            The file to write, usually ending in ``.npz``.
        """
        facts = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        self.square.root.annotated(None, {file.DENSITY: facts}).save(path)


def load(path: str | Path) -> Model | Outputs | Density:
    """Read a saved model or density.

    Parameters
    ----------
    path : str or Path
        A file written by a command, or by the ``save`` method of a model or a density.

    Returns
    -------
    Model, Outputs or Density
        Whichever was saved.
    """
    model = file.load_any(path, density=True)
    if isinstance(model, Outputs) or (facts := model.record.get(file.DENSITY)) is None:
        return model
    try:
        shown = tuple(limits.whole_number("a variable", k, 0, len(model.axes) - 1) for k in facts["shown"])
        return Density(
            Square(model), **{**facts, "shown": shown, "log_normalizer": float(facts["log_normalizer"])}
        )
    except (TypeError, LookupError, ValueError) as error:
        raise InputError(f"{path} is a damaged density ({error})") from error

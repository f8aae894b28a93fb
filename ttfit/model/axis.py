"""One variable of a function.

A variable has three representations. Users see its *value*: a number or the name of a category. The code
passes it around as a float *coordinate*: the number itself, or the position of the category. Bases use the
*unit* coordinate in [-1, 1], which is linear in the coordinate, or in its logarithm on a logarithmic axis.
For an axis with a distribution, see `distribution.py`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.model.axis_checks import checked_correlation, checked_integer_range, checked_range, checked_values
from ttfit.model.distribution import LARGEST_SCORE, Distribution
from ttfit.model.names import NameIndex, category_text
from ttfit.tensor.linalg import Array

# The probability of a tail that is too far out for a curve or an extreme to be trusted there.
FAR_TAIL = 1e-3


@dataclass(frozen=True)
class Axis:
    """One input variable. Give it a `range`, `values` or a `distribution`.

    Parameters
    ----------
    range : (float, float), optional
        The interval (low, high). With a `distribution`, it truncates that; an end of None stays open.
    points : int, optional
        Makes the range a grid of this many evenly spaced nodes. The function is evaluated only at nodes,
        and the model interpolates between them.
    values : sequence of float or of str, optional
        A grid of these numbers, or these categories.
    scale : {"linear", "log"}
        With "log", sampling, grid nodes, bases and averages are uniform in the logarithm.
    name : str, optional
        The name in results and tables. The default is x1, x2, ... by position.
    integer : bool
        Whether the variable takes only the whole numbers in its range.
    empty : bool or float
        Gives an axis of listed numbers one more state, "no value". Points show that state as NaN if `empty`
        is True, or else as the number given, such as -999.
    periodic : bool
        Whether the two ends of the range are the same point, as for an angle.
    distribution : frozen SciPy distribution or dict, optional
        Makes the input uncertain. A dict has the form {"lognormal": {"mean": 2, "std": 0.1}}.
    correlation : dict, optional
        For other axes with distributions, by name: the correlation of their normal scores with this one's.

    Attributes
    ----------
    bounds : (float, float)
        The least and the greatest value. For categories, these are positions.
    nodes : ndarray
        The increasing nodes of a grid, or the positions of the categories. It is empty on a continuous axis.
    """

    range: Sequence[float] | None = None
    points: int | None = None
    values: Sequence[float] | Sequence[str] | None = None
    scale: str = "linear"
    name: str | None = None
    integer: bool = False
    empty: bool | float = False
    periodic: bool = False
    distribution: Any = None
    correlation: Any = None

    def __post_init__(self) -> None:
        if self.name is not None and not isinstance(self.name, str):
            raise InputError(f"an axis's name must be text, not {self.name!r}")
        if self.scale not in ("linear", "log"):
            raise InputError(f"scale must be 'linear' or 'log', not {self.scale!r}")
        if self.correlation is not None:
            object.__setattr__(self, "correlation", checked_correlation(self.correlation))
        if self.distribution is not None:
            gridded = self.points is not None or self.values is not None or self.integer
            if gridded or self.may_be_empty or self.periodic or self.scale == "log":
                raise InputError("an axis with a distribution takes only a name, and a range to truncate it")
            object.__setattr__(self, "distribution", Distribution.of(self.distribution, self.range))
            object.__setattr__(self, "range", None if self.range is None else self.distribution.interval)
            return
        if (self.range is None) == (self.values is None) or (self.range is None and self.points is not None):
            raise InputError(
                "an axis needs either range (with or without points) or values, or a distribution"
            )
        if self.integer and (self.range is None or self.points is not None):
            raise InputError("an integer axis needs a range, and neither points nor values")
        if self.points is not None:
            object.__setattr__(self, "points", limits.whole_number("points", self.points, 1, limits.NODES))
        if self.integer:
            object.__setattr__(self, "range", checked_integer_range(self.range))
        elif self.range is not None:
            object.__setattr__(self, "range", checked_range(self.range, self.points))
        else:
            object.__setattr__(self, "values", checked_values(self.values))
        if self.may_be_empty and (self.values is None or self.categorical):
            raise InputError("empty can be set only on an axis whose values are a list of numbers")
        if self.scale == "log" and (self.categorical or self.least <= 0):
            raise InputError("a logarithmic axis needs positive numbers")
        if self.periodic and (not self.continuous or self.scale == "log"):
            raise InputError("a periodic axis needs a continuous range on a linear scale")

    @property
    def categorical(self) -> bool:
        """Whether the values are names of categories."""
        return self.values is not None and isinstance(self.values[0], str)

    @property
    def continuous(self) -> bool:
        """Whether the variable takes every value in an interval."""
        return self.values is None and self.points is None and not self.integer

    @cached_property
    def whole(self) -> bool:
        """Whether all values are whole numbers. A simulator then receives them as integers."""
        listed = self.values is not None and not self.categorical
        return self.integer or (listed and all(x.is_integer() and abs(x) < 2**53 for x in self.nodes))

    @property
    def may_be_empty(self) -> bool:
        """Whether the axis has the state "no value". Its node lies well below the least value."""
        return self.empty is not False

    @property
    def placeholder(self) -> float:
        """The number that stands for the state "no value" in users' points."""
        return math.nan if isinstance(self.empty, bool) else self.empty

    @property
    def least(self) -> float:
        """The least coordinate of an actual value. The node for "no value" lies below it."""
        return float(self.values[0]) if self.values and self.may_be_empty else self.bounds[0]

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest coordinate."""
        if self.distribution:
            return self.distribution.bounds
        if self.range is not None:
            return self.range[0], self.range[1]
        return float(self.nodes[0]), float(self.nodes[-1])

    @property
    def likely(self) -> tuple[float, float]:
        """The bounds without a distribution's far tails. Curves are drawn and extremes sought within them."""
        if self.distribution is None:
            return self.bounds
        low, high = self.quantile(np.array([FAR_TAIL, 1 - FAR_TAIL]))
        return float(low), float(high)

    @cached_property
    def nodes(self) -> Array:
        """The increasing coordinates of a grid or of categories; empty on a continuous axis."""
        if self.values is not None:
            nodes = np.arange(len(self.values), dtype=float) if self.categorical else np.array(self.values)
            return np.r_[_node_for_empty(nodes, self.scale), nodes] if self.may_be_empty else nodes
        low, high = self.bounds
        if self.integer:
            return np.arange(low, high + 1)
        if self.points is None or self.points == 1:
            return np.full(self.points or 0, (low + high) / 2)
        if self.scale == "log":
            return np.geomspace(low, high, self.points)
        # One division of exact products, so that the nodes of -2:0.1:2 are the doubles nearest to them.
        steps = np.arange(self.points)
        nodes = (low * steps[::-1] + high * steps) / (self.points - 1)
        nodes[[0, -1]] = low, high
        return nodes

    @property
    def in_scores(self) -> bool:
        """Whether the unit coordinate is the normal score of a distribution."""
        return self.distribution is not None and not self.distribution.linear

    @cached_property
    def magnification(self) -> float:
        """The factor that gives the unit coordinate the same interdecile range as on a uniform axis."""
        if self.distribution is None:
            return 1.0
        return 1.6 / float(np.ptp(self.to_unit(self.quantile(np.array([0.1, 0.9])))))

    @cached_property
    def unit_line(self) -> tuple[float, float]:
        """(centre, scale) such that unit = (x − centre)·scale, with log x for x on a logarithmic axis."""
        low, high = map(math.log, self.bounds) if self.scale == "log" else self.bounds
        return (low + high) / 2, 2 / (high - low) if high > low else 0.0

    def to_unit(self, coordinates: Array) -> Array:
        """The unit coordinates, which run from −1 to 1 over the bounds."""
        if self.in_scores:
            return self.distribution.scores(coordinates) / LARGEST_SCORE
        centre, scale = self.unit_line
        return ((np.log(coordinates) if self.scale == "log" else coordinates) - centre) * scale

    def from_unit(self, unit: Array) -> Array:
        """The inverse of `to_unit`."""
        if self.in_scores:
            return self.distribution.at_scores(LARGEST_SCORE * unit)
        low, high = np.log(self.bounds) if self.scale == "log" else self.bounds
        coordinates = (low * (1 - unit) + high * (1 + unit)) / 2
        return np.clip(np.exp(coordinates) if self.scale == "log" else coordinates, *self.bounds)

    def unit_slope(self, coordinates: Array) -> Array | float:
        """The derivative of the unit coordinate with respect to the coordinate."""
        if self.in_scores:
            return self.distribution.score_slope(coordinates) / LARGEST_SCORE
        return self.unit_line[1] / coordinates if self.scale == "log" else self.unit_line[1]

    def length_weights(self, coordinates: Array) -> Array:
        """Factors that turn a mean over samples of the axis into an integral, or a sum over categories."""
        if self.distribution:
            return np.ones(len(coordinates))
        if self.continuous:
            return 2 / np.broadcast_to(self.unit_slope(coordinates), coordinates.shape)
        if not self.interpolated:
            return np.full(len(coordinates), float(len(self.nodes)))
        return len(self.nodes) * np.interp(coordinates, self.nodes, self.trapezoid_weights)

    @property
    def interpolated(self) -> bool:
        """Whether the axis is a grid of numbers, between which a model interpolates."""
        return not (self.continuous or self.categorical) and len(self.nodes) > 1

    @property
    def trapezoid_weights(self) -> Array:
        """The weights of the trapezoidal rule on the nodes."""
        return np.diff(np.r_[self.nodes[0], (self.nodes[1:] + self.nodes[:-1]) / 2, self.nodes[-1]])

    @cached_property
    def _category_index(self) -> tuple[dict[Any, int], NameIndex]:
        levels = [str(level) for level in self.values or ()]
        return {level: position for position, level in enumerate(levels)}, NameIndex(levels)

    def find_category(self, item: Any) -> int | None:
        """The position of a category, or None. Without an exact match, case and spaces are ignored."""
        exact, inexact = self._category_index
        position = exact.get(str(item))
        return inexact.find(category_text(item)) if position is None else position

    def quantile(self, shares: Array) -> Array:
        """The quantile function: it maps uniform numbers in [0, 1] to samples of this axis."""
        if self.distribution:
            from scipy.special import ndtri

            return self.at_scores(ndtri(shares))
        if self.continuous:
            return self.from_unit(2 * shares - 1)
        return self.nodes[np.minimum((shares * len(self.nodes)).astype(int), len(self.nodes) - 1)]

    def at_scores(self, scores: Array) -> Array:
        """The coordinates at the quantiles that these standard normal scores have."""
        from scipy.special import ndtr

        return self.distribution.at_scores(scores) if self.distribution else self.quantile(ndtr(scores))

    def describe(self) -> str:
        """The kind and extent of the axis, in words."""
        if self.distribution:
            return str(self.distribution) + (" on [{:.6g}, {:.6g}]".format(*self.range) if self.range else "")
        if self.categorical:
            return f"{len(self.nodes)} categories"
        extent = f"[{self.least:.6g}, {self.bounds[1]:.6g}]" + (
            ", logarithmic" if self.scale == "log" else ""
        )
        if self.may_be_empty:
            return f"{len(self.nodes) - 1} nodes on {extent}, or empty"
        if self.integer:
            return f"integers on {extent}"
        return f"continuous on {extent}" if self.continuous else f"{len(self.nodes)} nodes on {extent}"

    def as_dict(self) -> dict[str, Any]:
        """The arguments that make this axis again, as they are written in a config or a model file."""
        fields = asdict(self) | {"distribution": self.distribution and self.distribution.as_dict()}
        return {key: value for key, value in fields.items() if value is not None and value is not False}


def _node_for_empty(values: Array, scale: str) -> float:
    """A node as far below the values as their range is wide, so that a smooth fit can treat it separately."""
    low, high = values[0], values[-1]
    if scale == "log":
        return low / max(high / low, 2)
    return low - (high - low or max(abs(low), 1))


def as_axis(item: Any) -> Axis:
    """An axis from an `Axis`, a SciPy distribution, a dict of arguments, a pair, or a list of values."""
    if isinstance(item, Axis):
        return item
    if hasattr(item, "cdf"):
        return Axis(distribution=item)
    if isinstance(item, Mapping):
        for key in item:
            if key not in Axis.__dataclass_fields__:
                raise InputError(
                    f"an axis has no key {key!r}; {suggestion(str(key), Axis.__dataclass_fields__)}"
                )
        return Axis(**item)
    if isinstance(item, str) or not hasattr(item, "__len__"):
        raise InputError(f"an axis must be an Axis, a pair (low, high) or a list of values, not {item!r}")
    if len(item) == 2 and all(isinstance(end, Real) and not isinstance(end, bool) for end in item):
        return Axis(range=item)
    try:
        return Axis(values=item)
    except InputError as error:
        raise InputError(f"the axis {item!r:.60}: {error}; give each variable its own (low, high)") from None

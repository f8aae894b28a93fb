"""One variable of a function.

A value has three forms. Users see the *value*: a number or a category's name. Inside it travels as a
float *coordinate*: the number itself, or the category's position. Bases see the *unit* coordinate in
[-1, 1], which is linear in the coordinate, or in its logarithm on a logarithmic axis. For an axis
with a distribution, see `distribution.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.errors import InputError
from ttfit.model.distribution import REACH, Distribution
from ttfit.model.names import NameIndex, category_text
from ttfit.tensor.linalg import Array

# The probability of a tail that is too far out for a curve or an extreme to be trusted there.
FAR_TAIL = 1e-3


@dataclass(frozen=True)
class Axis:
    """An interval (`range`), a grid on it (`points` or `integer`), or numbers or categories (`values`).

    With `empty`, listed numbers have one more state: no value. Points show that state as NaN, or as the
    number that `empty` gives, such as -999. Inside, it is a node of its own, well below the least value.

    `distribution` makes the input uncertain: a frozen SciPy distribution, or a mapping such as
    {"lognormal": {"mean": 2, "std": 0.1}}. `range` then truncates it. `correlation` maps the names of other
    such axes to the correlation of their normal scores with this one's.
    """

    range: Sequence[float] | None = None
    points: int | None = None
    values: Sequence[float] | Sequence[str] | None = None
    scale: str = "linear"
    name: str | None = None
    integer: bool = False
    empty: bool | float = False
    periodic: bool = False  # the two ends of the range are one point, as for an angle
    distribution: Any = None
    correlation: Any = None

    def __post_init__(self) -> None:
        if self.name is not None and not isinstance(self.name, str):
            raise InputError(f"an axis's name must be text, not {self.name!r}")
        if self.scale not in ("linear", "log"):
            raise InputError(f"scale must be 'linear' or 'log', not {self.scale!r}")
        if self.correlation is not None:
            object.__setattr__(self, "correlation", _coefficients(self.correlation))
        if self.distribution is not None:
            others = (self.points, self.values, self.integer, self.empty, self.periodic)
            if (
                any(given is not usual for given, usual in zip(others, (None, None, False, False, False)))
                or self.scale == "log"
            ):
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
            object.__setattr__(self, "range", _integer_interval(self.range))
        elif self.range is not None:
            object.__setattr__(self, "range", _interval(self.range, self.points))
        else:
            object.__setattr__(self, "values", _levels(self.values))
        if self.may_be_empty and (self.values is None or self.categorical):
            raise InputError("only an axis of listed numbers can have the state empty")
        if self.scale == "log" and (self.categorical or self.least <= 0):
            raise InputError("a logarithmic axis needs positive numbers")
        if self.periodic and (not self.continuous or self.scale == "log"):
            raise InputError("a periodic axis needs a continuous range on a linear scale")

    @property
    def categorical(self) -> bool:
        return self.values is not None and isinstance(self.values[0], str)

    @property
    def continuous(self) -> bool:
        return self.values is None and self.points is None and not self.integer

    @cached_property
    def whole(self) -> bool:
        """Whether the axis was given as whole numbers, which a simulator then receives as such."""
        listed = self.values is not None and not self.categorical
        return self.integer or (listed and all(x.is_integer() and abs(x) < 2**53 for x in self.nodes))

    @property
    def may_be_empty(self) -> bool:
        return self.empty is not False

    @property
    def placeholder(self) -> float:
        """What stands for the state empty in a point."""
        return math.nan if isinstance(self.empty, bool) else self.empty

    @property
    def least(self) -> float:
        """The least coordinate of a value; the state empty lies below it."""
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
        """The bounds without a distribution's far tails: where curves are drawn and extremes are sought."""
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
        """The factor that spreads the unit coordinate as widely as a uniform one, between its deciles."""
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
            return self.distribution.scores(coordinates) / REACH
        centre, scale = self.unit_line
        return ((np.log(coordinates) if self.scale == "log" else coordinates) - centre) * scale

    def from_unit(self, unit: Array) -> Array:
        if self.in_scores:
            return self.distribution.at_scores(REACH * unit)
        low, high = np.log(self.bounds) if self.scale == "log" else self.bounds
        coordinates = (low * (1 - unit) + high * (1 + unit)) / 2
        return np.clip(np.exp(coordinates) if self.scale == "log" else coordinates, *self.bounds)

    def unit_slope(self, coordinates: Array) -> Array | float:
        """The derivative of the unit coordinate."""
        if self.in_scores:
            return self.distribution.score_slope(coordinates) / REACH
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
        """The coordinates that map uniform shares in [0, 1] to the axis's own measure."""
        if self.distribution:
            from scipy.special import ndtri

            return self.at_scores(ndtri(shares))
        if self.continuous:
            return self.from_unit(2 * shares - 1)
        return self.nodes[np.minimum((shares * len(self.nodes)).astype(int), len(self.nodes) - 1)]

    def at_scores(self, scores: Array) -> Array:
        """The same for standard normal scores."""
        from scipy.special import ndtr

        return self.distribution.at_scores(scores) if self.distribution else self.quantile(ndtr(scores))

    def describe(self) -> str:
        """The kind and extent of the axis, which is also the measure that averages assume on it."""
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
        fields = asdict(self) | {"distribution": self.distribution and self.distribution.as_dict()}
        return {key: value for key, value in fields.items() if value is not None and value is not False}


def _coefficients(given: Any) -> tuple[tuple[str, float], ...]:
    try:
        pairs = tuple((str(name), float(value)) for name, value in dict(given).items())
    except (TypeError, ValueError):
        raise InputError(f"an axis's correlation maps names to numbers, unlike {given!r:.60}") from None
    for name, value in pairs:
        if not -1 < value < 1:
            raise InputError(
                f"the correlation with {name} must lie between -1 and 1, not {value:g}", "correlation"
            )
    return pairs


def _node_for_empty(values: Array, scale: str) -> float:
    """As far below the values as they are wide, so that a smooth fit can give it a level of its own."""
    low, high = values[0], values[-1]
    if scale == "log":
        return low / max(high / low, 2)
    return low - (high - low or max(abs(low), 1))


def _integer_interval(given: Any) -> tuple[float, float]:
    low, high = _interval(given, 1)
    if not (low.is_integer() and high.is_integer()):
        raise InputError(f"the range of an integer axis must be whole numbers, not [{low:g}, {high:g}]")
    limits.whole_number("the number of integers in the range", high - low + 1, 1, limits.NODES)
    return low, high


def _interval(given: Any, points: int | None) -> tuple[float, float]:
    try:
        low, high = map(float, given)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"range must be two numbers, [low, high], not {given!r}") from None
    if not math.isfinite(high - low):
        raise InputError(f"range must be finite, not [{low:g}, {high:g}]")
    if low > high:
        raise InputError(f"range [{low:g}, {high:g}] is reversed; write [{high:g}, {low:g}]")
    if high - low <= 4 * (points or 2) * math.ulp(max(abs(low), abs(high))) and points != 1:
        raise InputError(f"range [{low:g}, {high:g}] is empty; for a fixed value write values: [{low:g}]")
    return low, high


def _levels(given: Any) -> tuple[Any, ...]:
    if isinstance(given, str) or not hasattr(given, "__len__"):
        raise InputError(f"values must be a list, not {given!r}")
    numeric = all(isinstance(value, Real) and not isinstance(value, bool) for value in given)
    limits.whole_number("the number of values", len(given), 1, limits.NODES if numeric else limits.CATEGORIES)
    levels: list[Any] = sorted(map(float, given)) if numeric else list(map(str, given))
    if numeric and not np.isfinite(levels).all():
        raise InputError("values must be finite")
    if len(set(levels)) < len(levels):
        raise InputError("values must all differ")
    return tuple(levels)

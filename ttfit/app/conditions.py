"""The options of `ttfit analyze` that restrict its search for the minimum and the maximum."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ttfit.errors import InputError
from ttfit.model.domain import Domain
from ttfit.model.file import load
from ttfit.model.names import find_name
from ttfit.tensor.linalg import Array


@dataclass(frozen=True)
class Conditions:
    """The texts of --fix, --bound and --subject-to."""

    fixed: dict[str, str]
    bounds: dict[str, str]
    constraints: list[str]

    def in_words(self) -> list[str]:
        return [
            *(f"{name} = {value}" for name, value in self.fixed.items()),
            *(f"{name} in {ends}" for name, ends in self.bounds.items()),
            *self.constraints,
        ]

    def keywords(self, axes: Domain) -> dict[str, Any]:
        """The keyword arguments of `minimize` and `maximize`."""
        return {
            "fixed": {name: _value(axes, name, text) for name, text in self.fixed.items()},
            "bounds": {name: _ends(name, text) for name, text in self.bounds.items()},
            "subject_to": [_constraint(axes, text) for text in self.constraints],
        }


def _value(axes: Domain, name: str, text: str) -> Any:
    k = find_name(name, axes.names)
    return text if k is None or axes[k].categorical else _number(text, f"--fix {name}")


def _ends(name: str, text: str) -> list[float]:
    if text.count(":") != 1:
        raise InputError(f"--bound {name} needs LOW:HIGH, not {text!r}")
    low, high = text.split(":")
    return [_number(end, f"--bound {name}") for end in (low or "-inf", high or "inf")]


def _constraint(axes: Domain, text: str) -> Callable[[Array], Array]:
    """A function of points that is at least zero where MODEL<=LIMIT or MODEL>=LIMIT holds."""
    if not (found := re.fullmatch(r"(.+?)\s*([<>])=?\s*([^<>]+)", text)):
        raise InputError(f"--subject-to needs a model file and a limit, such as 'cost.npz<=12', not {text!r}")
    other, sign, limit = load(found[1]), -1 if found[2] == "<" else 1, _number(found[3], "--subject-to")
    return lambda x: sign * (other(dict(zip(axes.names, x.T)), outside="clip") - limit)


def _number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} needs a number, not {text!r}") from None

"""A control problem's config: its keys, their checks, and the import of its functions."""

from pathlib import Path
from typing import Any

from pydantic import Field

from ttfit import limits
from ttfit.app.config import Cube, NamedAxis, Section, Whole, require_expectable, validated_section
from ttfit.app.document import Document
from ttfit.bellman.problem import Problem
from ttfit.errors import InputError
from ttfit.evaluation.simulators import PythonSource
from ttfit.model.axis import Axis

EXPECTABLE = ("cost", "residual", "value_error", "diverged", "missed", "max_rank", "evaluations", "seconds")
AXES = ("states", "controls", "disturbances")
FUNCTIONS = ("step", "cost", "final_cost")


class ControlConfig(Section):
    step: str
    cost: str
    states: Any
    controls: Any
    discount: float = 1.0
    horizon: Whole | None = None
    final_cost: str | None = None
    target: list[float] | None = None
    starts: list[list[float]] | None = None
    disturbances: Any = None
    dt: float | None = None
    budget: Whole | None = None
    seed: Whole = 0
    expect: dict[str, float] = Field(default_factory=dict)


def control_problem(document: Document, folder: Path) -> tuple[ControlConfig, Problem]:
    """The checked config and its problem. The user's files, which lie in `folder`, are imported."""
    if {"function", "grid"} <= document.content.keys():
        raise InputError(
            f"{document.name} describes a function, for ttfit fit or ttfit density. For an example of a"
            " control problem, run ttfit init control"
        )
    config = validated_section(document, ControlConfig, document.content)
    require_expectable(document, config.expect, EXPECTABLE)
    arguments = config.model_dump(exclude={"budget", "seed", "expect"})
    for key in AXES:
        if arguments[key] is not None:
            written, arguments[key] = _axes(document, key, getattr(config, key))
            setattr(config, key, written)
    for key in FUNCTIONS:
        if arguments[key] is not None:
            with document.blaming(key):
                arguments[key] = PythonSource(arguments[key], folder).function()
    return config, Problem(**arguments)


def _axes(document: Document, key: str, given: Any) -> tuple[Any, list[Axis]]:
    """The checked keys and their axes. As under `grid`: a list of axes, or one axis and its `dimensions`."""
    if not isinstance(given, list):
        cube = validated_section(document, Cube, given, key)
        with document.blaming(key):
            if cube.dimensions is None:
                raise InputError(f"{key} must list the axes, or give their dimensions and range")
            count = limits.whole_number("dimensions", cube.dimensions, 1, limits.STATES)
            return cube, [Axis(**cube.model_dump(exclude={"dimensions"}, exclude_none=True))] * count
    written, axes = [], []
    for k, item in enumerate(given):
        keys = {"range": item} if isinstance(item, list) else item
        written.append(validated_section(document, NamedAxis, keys, key, k))
        with document.blaming(key, k):
            axes.append(Axis(**written[-1].model_dump(exclude_none=True)))
    return written, axes

"""The keys of a config, and their types."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    ValidationError,
)

from ttfit.app.document import Document, Place, Quoted
from ttfit.errors import InputError, suggestion

Schema = TypeVar("Schema", bound=BaseModel)
USUAL_BATCH = 100
EXPECTABLE = (
    *("true_error", "holdout_error", "train_error", "noise", "max_rank", "seconds"),
    *("evaluations", "calls", "new_evaluations", "failed_evaluations", "outliers", "fibers", "sweep"),
)


def _whole(text: Any) -> Any:
    """Convert text such as 1e6 to a float, which pydantic then accepts as a whole number."""
    with suppress(TypeError, ValueError):
        return text if str(text).isdecimal() else float(text)
    return text


def _batch_size(text: Any) -> Any:
    """The value of `batch`: a number, or true for the usual size, or false for no batches."""
    with suppress(ValidationError):
        return text if str(text).isdecimal() else USUAL_BATCH * TypeAdapter(bool).validate_python(text)
    return text


def _levels(items: Any) -> Any:
    """Numbers if all are written as numbers, else categories."""
    if isinstance(items, list) and not any(isinstance(item, Quoted) for item in items):
        with suppress(TypeError, ValueError):
            return [float(item) for item in items]
    return items


def _lower(text: Any) -> Any:
    return text.lower() if isinstance(text, str) else text


def _listed(text: Any) -> Any:
    return [part.strip() for part in text.split(",")] if isinstance(text, str) else text


def _joined(items: Any) -> Any:
    return ",".join(map(str, items)) if isinstance(items, list) else items


def _shape(value: Any) -> str:
    """The tag that picks one member of a union, so that pydantic reports the errors of that member alone."""
    return (
        "<list>" if isinstance(value, list) else "<dict>" if isinstance(value, dict | BaseModel) else "<one>"
    )


Whole = Annotated[int, BeforeValidator(_whole)]
Size = Annotated[float, Field(ge=0)]
Word = Annotated[str, BeforeValidator(_lower)]
Counts = Annotated[
    Annotated[Whole, Tag("<one>")] | Annotated[list[Whole], Tag("<list>")], Discriminator(_shape)
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class AxisKeys(Section):
    range: tuple[float | None, float | None] | None = None
    distribution: dict[str, dict[Word, float]] | None = None
    points: Whole | None = None
    values: Annotated[list[float | str], BeforeValidator(_levels)] | None = None
    scale: Word = "linear"
    integer: bool = False
    periodic: bool = False


class NamedAxis(AxisKeys):
    name: str | None = None


class Cube(AxisKeys):
    """The same axis in every dimension."""

    dimensions: Whole | None = None


class NoiseKeys(Section):
    round: Size = 0
    gaussian: Size = 0
    relative: Size = 0


class FiberRule(Section):
    add: Whole = 50
    until: Size | None = None
    most: Whole | None = None


class BuiltinKeys(Section):
    name: str
    dimensions: Whole | None = None
    seed: Whole | None = None
    a: float | None = None
    b: float | None = None


class SimulatorKeys(Section):
    timeout: float | None = None
    retries: Whole | None = None
    version: str | None = None


class PythonKeys(SimulatorKeys):
    python: str
    vectorized: bool = True


class CommandKeys(SimulatorKeys):
    command: Annotated[
        Annotated[str, Tag("<one>")] | Annotated[list[str], Tag("<list>")], Discriminator(_shape)
    ]
    batch: Annotated[Whole, Field(ge=0), BeforeValidator(_batch_size)] = 0
    templates: Annotated[list[str], BeforeValidator(_listed)] | None = None
    outputs: dict[str, dict[str, str]] | None = None


class TableKeys(Section):
    table: str
    target: Annotated[str, BeforeValidator(_joined)] | None = None
    inputs: Annotated[list[str], BeforeValidator(_listed)] | None = None
    columns: dict[str, Word] = {}
    groups: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None


class ArrayKeys(Section):
    array: str


FunctionKeys = BuiltinKeys | PythonKeys | CommandKeys | TableKeys | ArrayKeys
SOURCES: dict[str, type[FunctionKeys]] = {
    "python": PythonKeys,
    "command": CommandKeys,
    "table": TableKeys,
    "array": ArrayKeys,
    "name": BuiltinKeys,
}


class Config(Section):
    function: Any
    grid: Any = None
    noise: Any = None
    ranks: Counts | None = None
    fibers: Any = None
    sweeps: Whole | None = None
    degree: Whole | None = None
    budget: Whole | None = None
    rtol: Size | None = None
    atol: Size | None = None
    seed: Whole = 0
    start: str | None = None
    pivots: list[list[float | str]] | None = None
    outliers: Annotated[Literal["keep", "drop"], BeforeValidator(_lower)] = "keep"
    groups: str | None = None
    goal: str | dict[str, float] | None = None
    correlation: list[Annotated[list[float | str], BeforeValidator(_levels)]] | None = None
    store: bool | None = None
    recheck: bool = True
    version: str | None = None
    expect: dict[str, float] = {}


class _Counts(Section):
    fibers: Counts


def validated(document: Document) -> Config:
    """The checked config. `function`, `grid`, `noise` and `fibers` are typed by their content."""
    section: Any = partial(validated_section, document)
    if {"step", "states"} <= document.content.keys():
        raise InputError(f"{document.name} describes a control problem; solve it with ttfit control")
    config = section(Config, document.content)
    function = {"name": config.function} if isinstance(config.function, str) else config.function
    kinds = [kind for kind in SOURCES if isinstance(function, dict) and kind in function]
    if len(kinds) != 1:
        unknown = (
            [key for key in function if not any(key in s.model_fields for s in SOURCES.values())]
            if isinstance(function, dict)
            else []
        )
        advice = (
            f"unknown key {unknown[0]!r}; {suggestion(unknown[0], SOURCES)}"
            if unknown
            else f"function needs exactly one of {', '.join(SOURCES)}"
        )
        raise InputError(f"{document.origin(('function', *unknown[:1]))}: {advice}")
    config.function = section(SOURCES[kinds[0]], function, "function")
    if isinstance(config.grid, list):
        config.grid = [
            section(NamedAxis, {"range": axis} if isinstance(axis, list) else axis, "grid", k)
            for k, axis in enumerate(config.grid)
        ]
    elif config.grid is not None:
        _refuse_names_as_keys(document, config.grid)
        config.grid = section(Cube, config.grid, "grid")
    if config.noise is not None:
        config.noise = section(NoiseKeys, config.noise, "noise")
    if isinstance(config.fibers, dict):
        config.fibers = section(FiberRule, config.fibers, "fibers").model_dump(exclude_none=True)
    elif config.fibers is not None:
        config.fibers = section(_Counts, {"fibers": config.fibers}).fibers
    require_expectable(document, config.expect, EXPECTABLE)
    return config


def _refuse_names_as_keys(document: Document, grid: Any) -> None:
    """In Python, a dict from names to ranges gives the axes. Say how a config writes that."""
    for key, value in grid.items() if isinstance(grid, dict) and not grid.keys() & Cube.model_fields else ():
        if isinstance(value, list | dict):
            raise InputError(
                f"{document.origin(('grid', key))}: write grid as a list, with lines such as"
                f" - {{name: {key}, range: [0, 1]}}"
            )


def validated_section(document: Document, schema: type[Schema], content: Any, *place: str | int) -> Schema:
    """The content at `place` as a `schema`, or an error that names the line of its first fault."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        # A misspelt key also makes a required one go missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        raise _explained(document, schema, place, first) from None


def require_expectable(document: Document, expect: dict[str, float], known: tuple[str, ...]) -> None:
    """Refuse keys under `expect` that are not among the `known` fields of the summary."""
    for key in expect:
        if key not in known:
            raise InputError(
                f"{document.origin(('expect', key))}: cannot expect {key!r}; {suggestion(key, known)}"
            )


def _explained(document: Document, schema: type[BaseModel], place: Place, entry: Any) -> InputError:
    """One of pydantic's error entries as a message for the user."""
    place = (*place, *(part for part in entry["loc"] if part not in ("<one>", "<list>", "<dict>")))
    name = ".".join(map(str, place))
    if entry["type"] == "extra_forbidden":
        cause = f"unknown key {place[-1]!r}; {suggestion(str(place[-1]), schema.model_fields)}"
    elif entry["type"] == "missing":
        cause = "range must be two numbers, [low, high]" if "range" in place else f"{name} is missing"
    elif entry["type"] in ("model_type", "union_tag_invalid"):
        keys = f"keys such as {{{next(iter(schema.model_fields))}: ...}}"
        wanted = keys if entry["type"] == "model_type" else "one value or a list"
        cause = f"{name} must hold {wanted}, not {entry['input']!r:.60}"
    else:
        complaint = entry["msg"].removeprefix("Input ").replace("tuple", "list")
        cause = f"{name}: {complaint} (got {entry['input']!r:.60})"
    return InputError(f"{document.origin(place)}: {cause}")

"""A YAML file as plain text values, each with its line.

PyYAML would read 1e-3 as text, `no` as false and a duplicate key as the last one. So scalars stay text
here, and the schema converts them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ttfit import limits
from ttfit.errors import InputError
from ttfit.files import read_text

Place = tuple[str | int, ...]
NULLS = ("", "~", "null", "Null", "NULL")
# The keys within these are names, and keep their letter case.
NAMED_BY_USER = (("columns",), ("outputs",))
# PyYAML has the faster loader only where it was built with libyaml.
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Quoted(str):
    """Text that was written in quotation marks, and so is never read as a number."""


class Document:
    """`content` holds dicts, lists and text. A place in it is the path of keys and indices to a value."""

    def __init__(self, name: str, text: str = "") -> None:
        self.name = name
        self._origins: dict[Place, str] = {}
        self._items = 0
        self.content = self._parse(text, (), None)
        if self.content is None:
            self.content = {}
        if not isinstance(self.content, dict):
            raise InputError(f"{name}, line 1: a config is a list of `key: value` lines")

    @classmethod
    def read(cls, path: Path) -> "Document":
        # Text copied from a web page has no-break spaces where it shows spaces.
        return cls(str(path), read_text(path, limits.CONFIG_BYTES)[0].replace("\N{NO-BREAK SPACE}", " "))

    def override(self, assignment: str) -> None:
        """Apply a --set key=value. A key such as grid.points names a nested value; null removes it."""
        key, equals, text = assignment.partition("=")
        parts = [part.strip().lower() for part in key.split(".")]
        if not equals or not all(parts) or len(parts) > limits.CONFIG_DEPTH:
            raise InputError(f"--set needs key=value, not {assignment!r}")
        if parts[0] == "function" and len(parts) > 1 and isinstance(self.content.get("function"), str):
            self.content["function"] = {"name": self.content["function"]}
        holder, place = self.content, tuple[str | int, ...]()
        for depth, part in enumerate(parts, 1):
            indexed = isinstance(holder, list) and part.isdecimal() and int(part) < len(holder)
            if not indexed and not isinstance(holder, dict):
                raise InputError(f"--set {assignment}: {'.'.join(parts[: depth - 1])} has no part {part!r}")
            step: Any = int(part) if indexed else part
            place = (*place, step)
            if depth < len(parts):
                self._origins.setdefault(place, f"--set {assignment}")
                holder = holder[step] if indexed else holder.setdefault(step, {})
        self._origins = {
            known: origin for known, origin in self._origins.items() if known[: len(place)] != place
        }
        holder[step] = self._parse(text, place, f"--set {assignment}")
        if holder[step] is None:
            del holder[step]

    def origin(self, place: Sequence[str | int]) -> str:
        """The file and line, or the --set, that gave a value; failing that, those of its nearest parent."""
        known = (self._origins.get(tuple(place[:depth])) for depth in range(len(place), 0, -1))
        return next(filter(None, known), self.name)

    @contextmanager
    def blaming(self, *place: str | int) -> Iterator[None]:
        """Prefix each InputError with the origin of the key that it names, or else with that of `place`."""
        try:
            yield
        except InputError as error:
            if str(error).startswith((self.name, "--set")):
                raise
            named = (error.key or "").split(".")
            options = [("grid", *named), (*place, *named), tuple(named), place, ("grid",), ("function",)]
            raise InputError(
                f"{self.origin(next((p for p in options if p in self._origins), place))}: {error}"
            ) from error

    def _parse(self, text: str, place: Place, origin: str | None) -> Any:
        try:
            depth = 0
            # yaml.compose is recursive, so check the depth on the flat stream of events first.
            for event in yaml.parse(text, LOADER):
                depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(
                    event, yaml.CollectionEndEvent
                )
                if depth > limits.CONFIG_DEPTH:
                    raise self._too_deep(self._at(event.start_mark, origin))
            root = yaml.compose(text, LOADER)
        except yaml.MarkedYAMLError as error:
            begun = (
                f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            )
            mark, cause = error.problem_mark, f"{error.problem}{begun}"
            if mark and text[mark.index :].startswith("\t"):
                cause = "a tab is not allowed here; use spaces"
            raise InputError(f"{self._at(mark, origin)}: not valid YAML: {cause}") from error
        except (yaml.YAMLError, UnicodeError) as error:
            raise InputError(
                f"{origin or self.name}: not valid YAML: {' '.join(str(error).split())}"
            ) from error
        return None if root is None else self._convert(root, place, origin)

    def _at(self, mark: Any, origin: str | None) -> str:
        return origin or f"{self.name}, line {mark.line + 1}"

    @staticmethod
    def _too_deep(where: str) -> InputError:
        return InputError(f"{where}: nested deeper than the limit of {limits.CONFIG_DEPTH} levels")

    def _convert(self, node: yaml.Node, place: Place, origin: str | None) -> Any:
        where = self._at(node.start_mark, origin)
        self._origins.setdefault(place, where)
        # Aliases can loop, or multiply a small file many times over.
        self._items += 1
        if len(place) > limits.CONFIG_DEPTH:
            raise self._too_deep(where)
        if self._items > limits.CONFIG_ITEMS:
            raise InputError(
                f"{where}: the config expands to more than the limit of {limits.CONFIG_ITEMS:,} values"
            )
        if isinstance(node, yaml.ScalarNode):
            return Quoted(node.value) if node.style else None if node.value in NULLS else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, k), origin) for k, item in enumerate(node.value)]
        mapping: dict[str, Any] = {}
        for key_node, value in node.value:
            where = self._at(key_node.start_mark, origin)
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(
                    f"{where}: a key must be a word; put text that starts with a brace in quotation marks"
                )
            key = key_node.value if place[-1:] in NAMED_BY_USER else key_node.value.strip().lower()
            if key in mapping:
                raise InputError(
                    f"{where}: duplicate key {key!r}, first set at {self._origins[(*place, key)]}"
                )
            self._origins[(*place, key)] = where
            mapping[key] = self._convert(value, (*place, key), origin)
        # YAML's merge key: `<<: *axis` takes the keys of another mapping, or of several, unless they are set.
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise InputError(f"{self._origins[(*place, '<<')]}: << needs a mapping, as in <<: *name")
            mapping = other | mapping
        return {key: value for key, value in mapping.items() if value is not None}

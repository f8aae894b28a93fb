"""Matching the names of variables, columns and categories as users write them."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttfit.errors import InputError


def plain(name: Any) -> str:
    """A name in lower case and without stray spaces."""
    return tidy(str(name)).casefold()


def tidy(text: str) -> str:
    """Text without stray spaces, in Unicode's composed normal form."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


_SPELLINGS = (str, lambda key: tidy(str(key)), plain)


class NameIndex:
    """Looks up names among `keys`. An exact match comes first, then one that ignores spaces, then case."""

    def __init__(self, keys: Sequence[Any]) -> None:
        self._keys = keys
        self._tables: list[dict[str, list[int]]] = []  # one for each spelling, built when first needed

    def find(self, name: str) -> int | None:
        """The position of the matching key, or None."""
        for number, spelling in enumerate(_SPELLINGS):
            if number == len(self._tables):
                table: dict[str, list[int]] = {}
                for position, key in enumerate(self._keys):
                    table.setdefault(spelling(key), []).append(position)
                self._tables[number : number + 1] = [table]  # another thread may have added it meanwhile
            found = self._tables[number].get(spelling(name), ())
            if len(found) > 1:
                raise InputError(f"{name!r} is ambiguous: it matches {[self._keys[k] for k in found]}")
            if found:
                return found[0]
        return None


def find_name(name: str, keys: Sequence[Any]) -> int | None:
    """The position of `name` among the keys, or None. For many names, keep a `NameIndex`."""
    return NameIndex(keys).find(name)


def category_text(value: Any) -> str:
    """The name of a category. A missing value is the empty category, and 2.0 is '2'."""
    if value is None or str(value) == "<NA>":
        return ""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return unicodedata.normalize("NFC", str(value))

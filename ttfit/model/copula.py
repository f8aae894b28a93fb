"""Correlation between inputs by a Gaussian copula: their normal scores are jointly normal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttfit.errors import InputError, suggestion
from ttfit.model.domain import AxesLike, Domain
from ttfit.model.names import NameIndex
from ttfit.tensor.linalg import Array


def correlated(axes: AxesLike, correlation: Any) -> Domain:
    """The axes with a correlation: None, a matrix (d, d), or a list of [name, name, coefficient]."""
    domain = Domain(axes)
    if correlation is None:
        return domain
    matrix, names = _matrix(correlation, domain.names), domain.names
    partners = [{names[j]: row[j] for j in np.flatnonzero(row[:k])} for k, row in enumerate(matrix)]
    return Domain(replace(axis, correlation=own or None) for axis, own in zip(domain, partners))


def _matrix(given: Any, names: Sequence[str]) -> Array:
    try:
        rows = [list(row) for row in (given if isinstance(given, Sequence) else np.asarray(given))]
        if all(row and isinstance(row[0], str) for row in rows):
            return _from_pairs(
                [(str(first), str(second), float(value)) for first, second, value in rows], names
            )
        matrix = np.array(rows, dtype=float)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(
            f"correlation must be a matrix, or a list of [name, name, coefficient], not {given!r:.60}",
            "correlation",
        ) from None
    if matrix.shape != (len(names),) * 2 or not np.allclose(
        [matrix, np.eye(len(names))], [matrix.T, np.diag(matrix.diagonal())]
    ):
        raise InputError(
            f"correlation must be symmetric, {len(names)} by {len(names)}, with ones on its diagonal",
            "correlation",
        )
    return matrix


def _from_pairs(pairs: list[tuple[str, str, float]], names: Sequence[str]) -> Array:
    matrix, index = np.eye(len(names)), NameIndex(names)
    for *pair, coefficient in pairs:
        first, second = places = [index.find(name) for name in pair]
        if None in places:
            unknown = pair[places.index(None)]
            raise InputError(f"no axis is named {unknown!r}; {suggestion(unknown, names)}", "correlation")
        if matrix[first, second]:
            raise InputError(f"the correlation of {pair[0]} and {pair[1]} is already set", "correlation")
        matrix[first, second] = matrix[second, first] = coefficient
    return matrix

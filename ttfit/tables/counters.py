"""Telling a column that counts the rows from an input that was stepped through 1, 2, 3, ..."""

from collections.abc import Sequence

import numpy as np

from ttfit.tensor.linalg import Array

SAMPLED_ROWS = 5_000
MOST_TERMS = 200
# A trend that explains this share of the residual variance is a real effect, whatever the order of the rows.
STRONG_TREND = 0.5
# Another input depends on the row number if their correlation exceeds this many standard errors.
ORDERED = 3.0


def is_counter(column: Array, others: Sequence[Array], target: Array, first: bool, named: bool) -> bool:
    """Whether the column numbers the rows, and the target shows no effect of it.

    The test regresses both the count and the target on the `others`, and looks for a trend or for serial
    correlation in the residuals. If other inputs drift from row to row, as in a sorted design or an
    optimiser's log, a weak effect is credited to them. `first` and `named` say whether the column comes first
    in the table, and whether it has a name.
    """
    if not others or not is_count(column):
        return False
    in_order = (np.diff(column) > 0).all() or (np.diff(column) < 0).all()
    if not named:
        return True
    if not (in_order and (first or column.min() in (0, 1))) and (
        not first or any(is_count(other) for other in others)
    ):
        return False
    rows = np.argsort(column)[:: max(len(column) // SAMPLED_ROWS, 1)]
    terms = np.column_stack([np.ones(len(rows)), *(_terms(other[rows]) for other in others)])[:, :MOST_TERMS]
    both = np.column_stack([_scaled(column[rows]), _scaled(target[rows])])
    coefficients, _, rank, _ = np.linalg.lstsq(terms, both)
    count, rest = (both - terms @ coefficients).T
    degrees = len(rows) - rank - 1
    if degrees < 1:
        return False
    if min(count.std(), rest.std()) < 1e-8:
        return True
    trend = _correlation(count, rest)
    # With few rows the test has little power, so its significance level is relaxed.
    level = max(5 / len(rows) ** 2, 1e-4)
    trending = _p_value(trend, degrees) < level
    if trending and trend**2 > STRONG_TREND:
        return False
    smooth = _p_value(max(_correlation(rest[1:], rest[:-1]), 0), degrees) < level
    return not (trending or smooth) or any(map(_follows_the_rows, terms.T[1:]))


def is_count(column: Array) -> bool:
    """Whether these are distinct whole numbers, mostly one apart. Rows may have been deleted or sorted."""
    if (
        column.dtype == object
        or len(column) < 3
        or not np.isfinite(column).all()
        or (column != np.floor(column)).any()
    ):
        return False
    steps = np.diff(np.sort(column))
    return bool(steps.min() == 1 and np.mean(steps == 1) >= 0.5)


def _terms(column: Array) -> Array:
    """The regressors of one input: its scaled values, or an indicator for each category."""
    if column.dtype == object:
        return column[:, None] == np.array(list(dict.fromkeys(column.tolist()))[:MOST_TERMS], dtype=object)
    missing = np.isnan(column)
    values = _scaled(np.where(missing, 0, column))
    return np.column_stack([values, missing]) if missing.any() else values


def _scaled(values: Array) -> Array:
    centred = values - values.mean()
    return centred / max(np.abs(centred).max(), 1e-300)


def _correlation(x: Array, y: Array) -> float:
    x, y = _scaled(x), _scaled(y)
    return float(x @ y / max(np.linalg.norm(x) * np.linalg.norm(y), 1e-300))


def _p_value(correlation: float, degrees: int) -> float:
    """The two-sided p-value of a correlation."""
    from scipy.special import betainc

    return float(betainc(degrees / 2, 0.5, max(1 - correlation**2, 0)))


def _follows_the_rows(values: Array) -> bool:
    """Whether neighbouring rows are alike, or the values drift or close in on one point."""
    rows = np.arange(len(values), dtype=float)
    strongest = max(
        _correlation(values[1:], values[:-1]),
        abs(_correlation(rows, values)),
        abs(_correlation(rows, np.abs(values - values.mean()))),
    )
    return strongest > ORDERED / np.sqrt(len(values))

"""Which rows of a table must be held out together, because one would leak the value of another."""

from typing import NamedTuple

import numpy as np

from ttfit.model.domain import Domain
from ttfit.tensor.hashing import row_groups, row_hashes
from ttfit.tensor.linalg import Array
from ttfit.tensor.neighbours import nearest

# A run is a set of rows in which several columns stay constant. Columns are taken to define runs if shuffling
# each separately would give them this many times as many distinct combinations.
RUN_EVIDENCE = 1.5
# A column varies within runs if leaving it out cuts the distinct combinations to at most this share.
VARYING = 0.9
LEAST_RUNS = 4
# Rows nearly repeat if they are this much closer than a new point is to the nearest row.
NEAR = 0.2
# Fewer near repeats than this share of the rows move the error by under a tenth, and arise by chance.
NEAR_SHARE = 0.2
# Columns are examined on at most this many rows, and distances from this many.
MOST_ROWS, PROBES = 50_000, 200


class Groups(NamedTuple):
    numbers: Array  # for each row, from zero
    repeats: Array  # likewise, for rows at the same point or nearly so
    run_columns: list[int]  # those that are constant within a run, if runs were found


def find_groups(domain: Domain, points: Array, used: list[int]) -> Groups:
    """The groups of rows in random order. Only the columns `used` are looked at."""
    numeric = [k for k in used if not domain[k].categorical]
    categories = [k for k in used if domain[k].categorical]
    repeats = _repeats(domain.units(points)[numeric].T, row_groups(points[:, categories]))
    columns = _run_columns(points[:MOST_ROWS], numeric)
    runs = row_groups(points[:, columns])
    # Columns that a category determines define no runs, since a held-out category could not be predicted.
    described = any(_count(points[:MOST_ROWS, [k, *columns]]) == len(domain[k].nodes) for k in categories)
    if not columns or described or runs.max() >= repeats.max():
        return Groups(repeats, repeats, [])
    return Groups(_joined(runs, repeats), repeats, columns)


def _joined(first: Array, second: Array) -> Array:
    """The finest groups in which rows stay together if they share a number in `first` or in `second`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = first.max() + second.max() + 2
    links = coo_array(
        (np.ones(len(first), dtype=bool), (first, second + first.max() + 1)), shape=(size, size)
    )
    return connected_components(links, directed=False)[1][first]


def _count(points: Array) -> int:
    return _distinct(row_hashes(points))


def _distinct(hashes: Array) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(hashes))))


def _run_columns(points: Array, numeric: list[int]) -> list[int]:
    """The columns whose values change together. In a factorial design none do: all combinations occur."""
    hashes = {k: row_hashes(points[:, [k]], k) for k in numeric}
    levels = {k: _distinct(column) for k, column in hashes.items()}
    hashes = {k: column for k, column in hashes.items() if 1 < levels[k] <= len(points) / RUN_EVIDENCE}
    rng, best, found = np.random.default_rng(0), RUN_EVIDENCE, []
    # Columns of two levels that determine each other are a category in dummy variables.
    while sum(levels[k] > 2 for k in hashes) >= 2:
        total = np.sum(list(hashes.values()), axis=0)
        count = _distinct(total)
        evidence = _distinct(np.sum([rng.permutation(column) for column in hashes.values()], axis=0)) / count
        if evidence > best and count >= LEAST_RUNS:
            best, found = evidence, list(hashes)
        left, varying = min((_distinct(total - column), k) for k, column in hashes.items())
        if left > VARYING * count:
            break
        del hashes[varying]
    return found


def _repeats(units: Array, categories: Array) -> Array:
    """Numbers for rows with the same categories whose unit coordinates (m, d) are equal, or nearly so."""
    exact = row_groups(np.c_[units, categories])
    firsts = np.sort(np.unique(exact, return_index=True)[1])
    if not units.size or len(firsts) < 3:
        return exact
    units, categories, probes = units[firsts], categories[firsts], np.arange(min(PROBES, len(firsts)))
    between = (units[probes] + units[np.roll(probes, 1)]) / 2
    radius = NEAR * float(np.median(nearest(between, units)[0]))
    # Other categories lie further away than any two points of the box.
    places = np.c_[units, 3.0 * categories * np.sqrt(units.shape[1])]
    if (
        np.mean(nearest(places[probes], places, excluded=(probes, np.arange(len(places))))[0] < radius)
        < NEAR_SHARE
    ):
        return exact
    from scipy.spatial import KDTree

    tree, leaders = KDTree(places), np.full(len(places), -1)
    for row, place in enumerate(places):
        if leaders[row] < 0:
            close = np.array(tree.query_ball_point(place, radius))
            leaders[close[leaders[close] < 0]] = row
    by_point = np.empty(len(firsts), dtype=int)
    by_point[exact[firsts]] = np.unique(leaders, return_inverse=True)[1]
    return by_point[exact]


def recodings(domain: Domain, points: Array) -> dict[int, int]:
    """Numeric columns that are an earlier one in other units, such as °F beside °C, with that earlier one."""
    numeric = [k for k, axis in enumerate(domain) if not axis.categorical and np.ptp(points[:1_000, k]) > 0]
    if len(numeric) < 2:
        return {}
    # The slack allows for a conversion that was rounded to three digits.
    same = np.tril(np.abs(np.corrcoef(domain.units(points[:MOST_ROWS])[numeric])) > 1 - 1e-5, -1)
    found = {numeric[row]: numeric[int(same[row].argmax())] for row in np.flatnonzero(same.any(axis=1))}
    # Any two columns of a few rows may lie on a line by chance.
    return found if len(points) >= 10 else {}

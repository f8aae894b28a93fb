"""`fit_data`: the same regression on values that already exist."""

from dataclasses import dataclass, replace

import numpy as np

from ttfit import limits
from ttfit.errors import InputError
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.regression.observations import Observations
from ttfit.regression.state import FitState
from ttfit.results import Plan, Steps, Tolerance
from ttfit.study import verdict
from ttfit.study.evidence import Evidence
from ttfit.tensor.hashing import row_groups
from ttfit.tensor.linalg import Array, rms, solve_positive
from ttfit.tensor.train import entry_count
from ttfit.validation.folds import FOLDS
from ttfit.validation.groups import Groups, find_groups, recodings
from ttfit.validation.support import measured_rows

# A table is first fitted in part. From this many rows on, more rows only refine what the part found.
FIRST_ROWS = 20_000
MOST_HELD_OUT = 8_000
# Measurements are expensive, so tables of fewer rows than this get twice the effort.
SMALL_TABLE = 5_000


@dataclass
class DataFit:
    domain: Domain
    coordinates: Array
    values: Array
    weights: Array | None
    rng: np.random.Generator
    tolerance: Tolerance
    start: Model | None = None
    left_out: int = 0  # rows with a missing value, those dropped before they got here included
    groups: Array | None = None  # a number for each row; rows with the same one are held out together
    outliers: str = "keep"

    def __post_init__(self) -> None:
        weights = np.ones(len(self.coordinates)) if self.weights is None else self.weights
        for name, column in (("y", self.values), ("weights", weights), ("groups", self.groups)):
            if column is not None and column.shape != (len(self.coordinates),):
                raise InputError(f"{name} has shape {column.shape}; expected ({len(self.coordinates)},)")
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError("weights must be finite, and zero or positive")
        complete = np.isfinite(self.values) & np.isfinite(self.coordinates).all(axis=1)
        self.left_out += int(np.count_nonzero(~complete))
        usable = complete & (weights > 0)
        if not usable.any():
            raise InputError("there is nothing to fit: every row has a missing value or zero weight")
        points = self.domain.confine(self.coordinates[usable], clip=False)
        shuffle = self.rng.permutation(usable.sum())
        groups = np.arange(len(usable)) if self.groups is None else self.groups
        weights = weights[usable] / weights[usable].mean()
        rows = Observations(points, self.values[usable], weights, groups[usable], np.ones(len(points)))
        self._rows = rows[shuffle]
        self._recoded = recodings(self.domain, self._rows.points)
        self._known = Evidence(self.domain, self.rng, self.outliers, self.start, tuple(self._recoded))
        limits.require_memory("a fit of this table", self.plan().memory)

    def plan(self) -> Plan:
        return Plan(0, 2e8 + len(self._rows) * (150.0 * len(self.domain) + 400), exact=True)

    def steps(self) -> Steps:
        known, groups = self._known, self._grouped()
        rows = replace(self._rows, groups=groups.numbers)
        turns = self.rng.permutation(rows.groups.max() + 1)[rows.groups]
        folds = np.where(turns < MOST_HELD_OUT * FOLDS, turns % FOLDS, -1)
        size = min(FIRST_ROWS, len(rows) // 4) if known.explore and len(rows) >= 1_000 else len(rows)
        while 2 * size < len(rows):
            known.set_values(rows[:size], folds[:size], groups.repeats[:size])
            yield known.update(1 if size >= FIRST_ROWS else 1 / 3)[0]
            known.explore, size = size < FIRST_ROWS, 8 * size
        known.set_values(rows, folds, groups.repeats)
        known.rows = measured_rows(self.domain, rows, self.rng)
        known.runs = groups.repeats.max() > rows.groups.max()
        if known.rows and self.domain.uncertain:
            # The model will be used under the given distributions, wherever the rows lie.
            known.rows = replace(known.rows, dependent=False)
        known.measured = True
        step, stop = known.conclude("rows", 2 if len(rows) < SMALL_TABLE else 1)
        assert step.model is not None
        counted = np.flatnonzero(known.counted[:FIRST_ROWS])
        record = step.model.record | {
            "linear_error": _linear_error(known.state, rows[counted], folds[counted])
        }
        yield replace(step, model=step.model.annotated(step.model.log_std, record))
        stop = stop._replace(
            reason="data" if stop.reason == "budget" else stop.reason,
            note=" ".join(filter(None, [*self._notes(groups), stop.note])),
        )
        return self.tolerance.judged(
            stop, np.nan if step.holdout_error is None else step.holdout_error, rms(rows.values)
        )

    def _grouped(self) -> Groups:
        """The rows to hold out together: the caller's groups, or else detected runs and repeats."""
        rows = self._rows
        found = find_groups(
            self.domain, rows.points, [k for k in range(len(self.domain)) if k not in self._recoded]
        )
        if self.groups is not None:
            given = np.unique(rows.groups, return_inverse=True)[1]
            return Groups(given, found.repeats, [])
        # Repeats are split up if they are all that is known of a category, or of a point of a tiny grid.
        alone = np.full(
            len(rows), found.repeats.max() + 1 == entry_count([len(a.nodes) for a in self.domain]) < 2 * FOLDS
        )
        for axis, column in zip(self.domain, rows.points.T):
            if axis.categorical:
                firsts = np.unique(row_groups(np.c_[column, found.numbers]), return_index=True)[1]
                alone |= np.bincount(column[firsts].astype(int))[column.astype(int)] == 1
        numbers = np.where(alone, len(rows) + np.arange(len(rows)), found.numbers)
        return found._replace(numbers=np.unique(numbers, return_inverse=True)[1])

    def _notes(self, groups: Groups) -> list[str]:
        names = self.domain.names
        notes = [
            f"{names[k]} is {names[first]} in other units, and is not used."
            for k, first in self._recoded.items()
        ]
        if groups.run_columns:
            notes.append(verdict.on_runs([names[k] for k in groups.run_columns], groups.numbers.max() + 1))
        if self.left_out:
            notes.append(f"Rows left out for a missing value: {self.left_out:,}.")
        return notes


def _linear_error(state: FitState, sample: Observations, folds: Array) -> float:
    """The cross-validated error of linear regression, which reports show for comparison."""
    data = state.at(sample.points)
    columns = [
        data.table(k, len(axis.nodes))[1:] if axis.categorical else data.units[k]
        for k, axis in enumerate(state.domain)
    ]
    rows = np.vstack([np.ones(len(sample)), *columns])
    gram = rows @ rows.T + 1e-8 * np.eye(len(rows))
    moments = rows @ sample.values
    residuals = sample.values.copy()
    folds = np.where(folds < 0, np.arange(len(folds)) % FOLDS, folds)
    for fold in range(FOLDS):
        held, values = rows[:, folds == fold], sample.values[folds == fold]
        residuals[folds == fold] -= solve_positive(gram - held @ held.T, moments - held @ values) @ held
    return rms(residuals)

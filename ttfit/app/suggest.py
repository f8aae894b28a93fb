"""`ttfit suggest`: the next rows for a laboratory's table."""

import re
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.app.command import opened
from ttfit.app.experiment import Experiment
from ttfit.app.request import Request
from ttfit.app.terminal import say
from ttfit.errors import InputError
from ttfit.files import write_csv
from ttfit.model.axis import Axis
from ttfit.model.domain import Domain
from ttfit.regression.observations import Observations
from ttfit.study.measured import DataFit
from ttfit.study.study import Study
from ttfit.tables.table import target_values
from ttfit.tensor.hashing import row_groups
from ttfit.tensor.linalg import Array
from ttfit.tensor.seeds import generator
from ttfit.validation.support import measured_rows

# A suggestion is rounded to this many digits of its axis's width, or on a logarithmic axis of its value.
DIGITS = 6


def suggest(request: Request, count: int, goal: str | None) -> None:
    """Print `count` new rows of inputs as CSV."""
    with opened("suggest", request) as (experiment, progress):
        if experiment.table is None:
            raise InputError(f"{request.source} names no table. To optimise a function, run fit with a goal")
        job, config = experiment.job("fit"), experiment.config
        if not isinstance(job, DataFit):
            raise InputError("suggest takes one target")
        for note in experiment.notes:
            say(f"ttfit: {note}")
        if goal is None and config.goal is None:
            say("ttfit: without --goal, these runs improve the whole model and do not seek an optimum")
        progress.doing("choosing the next runs")
        complete = ~np.isnan(job.coordinates).any(axis=1)
        points, values, domain, rows = job.coordinates[complete], job.values[complete], job.domain, None
        if config.grid is None:  # the suggestions then keep to the region of the measured rows
            rng = generator(config.seed)
            observed = replace(Observations.independent(points, values), groups=row_groups(points))
            rows = measured_rows(domain, observed[rng.permutation(len(points))], rng)
            if not (rows and rows.dependent):
                domain = Domain(map(_integer_if_all_whole, domain, points.T))
        study = Study(domain, goal=config.goal if goal is None else _goal(goal), seed=config.seed)
        study.rows = rows
        study.record(points, values)
        study.reserve(_unmeasured(experiment, domain))
        proposed = study.ask(count).tolist()
    write_csv(sys.stdout, domain.names, [list(map(_cell, domain, point)) for point in proposed])


def _unmeasured(experiment: Experiment, domain: Domain) -> Array:
    """The inputs of rows without a result, which are under way or have failed."""
    assert experiment.table is not None
    if experiment.table.failed:
        try:
            table = experiment.opened_table()
            table.drop_statistics()
            table.keep(~np.isfinite(target_values(table, table.column(experiment.table.target))))
            columns = table.read(
                {table.column(name): axis.categorical for name, axis in zip(domain.names, domain)}
            )
            points = domain.encode(dict(zip(domain.names, columns)))
            return points[~domain.outside(points).any(axis=1)]
        except InputError as error:
            say(f"ttfit: the rows without a result cannot be read, and may be suggested again: {error}")
    return np.empty((0, len(domain)))


def _integer_if_all_whole(axis: Axis, column: Array) -> Axis:
    """A column that holds only whole numbers gets whole numbers suggested."""
    whole = axis.continuous and (column % 1 == 0).all() and np.ptp(column) < limits.NODES
    return replace(axis, integer=True) if whole and axis.scale == "linear" else axis


def _cell(axis: Axis, value: Any) -> Any:
    if axis.categorical or np.isnan(value):
        return value if axis.categorical else ""
    if axis.continuous:
        size = value if axis.scale == "log" else axis.bounds[1] - axis.bounds[0]
        value = float(np.clip(round(value, DIGITS - 1 - int(np.floor(np.log10(size)))), *axis.bounds))
    return int(value) if float(value).is_integer() and abs(value) < 2**53 else value


def _goal(text: str) -> Any:
    """The text of --goal in the form of the config key."""
    if re.fullmatch(r"\s*(min|max)imi[sz]e\s*", text.lower()):
        return text
    if not (found := re.fullmatch(r"\s*(above|below)\s*[=: ]\s*(\S+)\s*", text.lower())):
        raise InputError(f"--goal must be minimize, maximize, above=NUMBER or below=NUMBER, not {text!r}")
    try:
        return {found[1]: float(found[2])}
    except ValueError:
        raise InputError(f"--goal {found[1]} needs a number, not {found[2]!r}") from None

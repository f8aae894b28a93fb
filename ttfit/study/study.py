"""Ask and tell: for evaluations that the caller makes, in a laboratory or on a queue."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.errors import InputError
from ttfit.files import replacing, strict_json
from ttfit.model.copula import correlated
from ttfit.model.domain import AxesLike
from ttfit.model.model import Model
from ttfit.model.support import Rows
from ttfit.results import Fit, Step, Steps, drive
from ttfit.study.acquisition import Acquisition
from ttfit.study.candidates import Candidates
from ttfit.study.design import CANDIDATES, FILLED, Design
from ttfit.study.evidence import Evidence
from ttfit.study.goal import parsed_goal
from ttfit.study.greedy import space_filling
from ttfit.study.importance import cell_volumes
from ttfit.tensor.hashing import distinct_rows, row_groups
from ttfit.tensor.linalg import Array
from ttfit.tensor.neighbours import nearest
from ttfit.tensor.seeds import generator
from ttfit.tensor.threads import serial_blas
from ttfit.tensor.train import real_array
from ttfit.validation.folds import FOLDS

FORMAT, VERSION = "ttfit-study", 1
# A result belongs to a pending point if it is this close in unit coordinates, which allows for rounding to
# three digits.
SAME_POINT = 5e-3


class Study:
    """Proposes points to evaluate, takes their values in any order, and gives a `Fit` at any time.

    The same seed and the same results give the same points.

    Parameters
    ----------
    axes : list or dict
        As for `fit`.
    goal : {"minimize", "maximize"}, {"above": t} or {"below": t}, optional
        What the points are for. By default they serve the best model overall.
    seed : int or None, optional
        The seed of all random choices.
    outliers, start, correlation : optional
        As for `fit`.

    References
    ----------
    .. [1] P. Frazier, W. Powell and S. Dayanik, "The knowledge-gradient policy for correlated normal
       beliefs", INFORMS Journal on Computing 21 (2009).
    """

    def __init__(
        self,
        axes: AxesLike,
        *,
        goal: str | Mapping[str, float] | None = None,
        seed: int | None = 0,
        outliers: str = "keep",
        start: Model | None = None,
        correlation: Any = None,
    ) -> None:
        self.axes, self._goal = correlated(axes, correlation), parsed_goal(goal)
        seed = (
            int(generator(None).integers(2**62))
            if seed is None
            else limits.whole_number("seed", seed, 0, 2**128)
        )
        self._options = {
            "goal": dict(goal) if isinstance(goal, Mapping) else goal,
            "seed": seed,
            "outliers": outliers,
        }
        self._seed, self._outliers, self._start = seed, outliers, start
        self._design, self._designed = Design(self.axes, generator(seed).spawn(1)[0]), 0
        self._points, self._values = np.empty((0, len(self.axes))), np.empty(0)
        self._waiting = np.empty(0, dtype=bool)
        self.rows: Rows | None = None  # if set, points are proposed only within this support
        self._evidence()  # checks the options

    @property
    def pending(self) -> Array:
        """The points (m, d) that were asked for and not told yet."""
        return self.axes.decode(self._points[self._waiting])

    def ask(self, count: int = 1) -> Array:
        """Propose the next points to evaluate. They stay pending until their values are told.

        Parameters
        ----------
        count : int, optional
            The number of points. On a grid, points repeat only once no new one can be found.

        Returns
        -------
        ndarray, shape (count, d)
            The points, as a function would receive them.
        """
        return self.axes.arguments(
            self.propose(limits.whole_number("count", count, 1, limits.BATCH)), one_by_one=False
        )

    def tell(self, x: Any, y: Any) -> None:
        """Add results, in any order.

        Parameters
        ----------
        x : array_like, shape (m, d)
            The points, whether or not they were asked for.
        y : array_like, shape (m,)
            Their values. NaN or None marks a failure.
        """
        points = self.axes.confine(self.axes.encode(x), clip=False)
        values = real_array(
            [np.nan if value is None else value for value in np.ravel(np.asarray(y, dtype=object))], "y"
        )
        if len(values) != len(points):
            raise InputError(f"y has {len(values)} values for {len(points)} points")
        self.record(points, values)

    def result(self) -> Fit:
        """The model of all values so far. With a goal to minimize or maximize, `best` holds the optimum."""
        fit = drive(self.conclusion())
        return replace(fit, failed_evaluations=int(np.sum(~np.isfinite(self._values[~self._waiting]))))

    def save(self, path: str | Path) -> None:
        """Write the study as JSON, with its pending points. `start` is not kept."""
        fields = {
            "format": FORMAT,
            "version": VERSION,
            "axes": [axis.as_dict() for axis in self.axes],
            **self._options,
        }
        state = {
            "designed": self._designed,
            "points": self._points,
            "values": self._values,
            "pending": self._waiting,
        }
        with replacing(path) as stream:
            stream.write(strict_json(fields | state))

    @classmethod
    def load(cls, path: str | Path) -> "Study":
        """The study that `save` wrote to `path`."""
        try:
            if Path(path).stat().st_size > limits.MODEL_BYTES:
                raise ValueError(f"it has over {limits.MODEL_BYTES:,} bytes")
            fields = json.loads(Path(path).read_bytes())
            if (fields["format"], fields["version"]) != (FORMAT, VERSION):
                raise ValueError(f"it is {fields['format']} {fields['version']}, not {FORMAT} {VERSION}")
            study = cls(fields["axes"], goal=fields["goal"], seed=fields["seed"], outliers=fields["outliers"])
            study._values = np.array(fields["values"], float)
            study._waiting = np.array(fields["pending"], bool)
            study._points = np.array(fields["points"], float).reshape(len(study._values), len(study.axes))
            study._waiting = study._waiting.reshape(study._values.shape)
            study._designed = len(study._design.draw(min(fields["designed"], FILLED), None, None).points)
        except (OSError, ValueError, TypeError, LookupError, RecursionError) as error:
            raise InputError(f"{path} is not a study that this version of ttfit can read: {error}") from error
        return study

    @property
    def first_size(self) -> int:
        """The size of the space-filling design, which is chosen without regard to any values."""
        return min(2 * len(self.axes) + 2, len(self.axes) + 10, FILLED) if self._goal else FILLED

    @serial_blas()
    def propose(self, count: int) -> Array:
        """`ask`, with points as coordinates: categories are given by their numbers."""
        before = len(self._points)
        if self._designed == before < self.first_size:
            self.reserve(self._design.draw(min(count, self.first_size - before), None, None).points)
            self._designed = len(self._points)
        while missing := before + count - len(self._points):
            candidates = Candidates(self.axes, generator(self._seed, 3, len(self._points)), self.rows)
            new = self._chosen(candidates, min(missing, FILLED))
            if not len(new):  # with nothing new left to try, repeats at least average the noise
                new = np.vstack([candidates.sample(missing), self._points])
                new = np.resize(new, (missing, len(self.axes)))
            self.reserve(new)
        return self._points[before:].copy()

    def reserve(self, points: Array) -> None:
        """Mark these coordinates as pending."""
        self._points = np.vstack([self._points, points])
        self._values = np.r_[self._values, np.full(len(points), np.nan)]
        self._waiting = np.r_[self._waiting, np.ones(len(points), dtype=bool)]

    def _chosen(self, candidates: Candidates, count: int) -> Array:
        known = self._evidence()
        if len(np.unique(known.observations.values)) > 1 and len(known) >= min(len(self.axes) + 2, 6):
            acquisition = Acquisition(candidates, self._goal, known.observations, known.failed)
            return acquisition.next(count, self._points[self._waiting])
        taken = self._points[-CANDIDATES:]
        points = np.vstack([taken, candidates.sample(CANDIDATES)])
        new = distinct_rows(points)
        points = np.vstack([taken, points[new[new >= len(taken)]]])
        order = space_filling(self.axes, points, np.ones(len(points)), len(taken))
        return points[list(islice(order, count))]

    def record(self, points: Array, values: Array) -> None:
        """`tell` in coordinates. Results take the places of pending points, so their order is immaterial."""
        places = np.full(len(points), -1)
        if len(waiting := np.flatnonzero(self._waiting)) and len(points):
            told, asked = self.axes.units(points).T, self.axes.units(self._points[waiting]).T
            for row in np.flatnonzero(nearest(told, asked)[0] <= SAME_POINT * len(self.axes) ** 0.5):
                gaps = np.where(self._waiting[waiting], np.abs(asked - told[row]).max(axis=1), np.inf)
                if gaps.min() <= SAME_POINT:
                    places[row] = waiting[gaps.argmin()]
                    self._waiting[places[row]] = False
        new = places < 0
        places[new] = len(self._points) + np.arange(new.sum())
        self.reserve(points[new])
        self._points[places], self._values[places], self._waiting[places] = points, values, False

    def _evidence(self) -> Evidence:
        known = Evidence(self.axes, generator(self._seed, 4), self._outliers, self._start)
        done = ~self._waiting
        known.add(self._points[done], self._values[done], np.arange(done.sum()) % FOLDS, np.ones(done.sum()))
        return known

    def progress(self) -> Step:
        """A quick model of the values so far. There must be at least one value."""
        return replace(
            self._evidence().update()[0], evaluations=int(np.sum(~self._waiting)), holdout_error=None
        )

    def conclusion(self) -> Steps:
        """The steps behind `result`."""
        known, rng = self._evidence(), generator(self._seed, 5)
        if not len(known):
            raise InputError("the study has no value yet, other than failures")
        observations, repeats = known.observations, row_groups(known.observations.points)
        if self._designed < len(self._points) or self.axes.uncertain:
            observations = replace(observations, importance=cell_volumes(self.axes, observations.points, rng))
        known.set_values(
            replace(observations, groups=repeats),
            rng.permutation(repeats.max() + 1)[repeats] % FOLDS,
            repeats,
        )
        step, stop = known.conclude("evaluations")
        if self._goal and self._goal.threshold is None:
            best = Acquisition(
                Candidates(self.axes, rng), self._goal, observations[known.counted], known.failed
            ).best()
            assert step.model is not None
            # Equal values, or a single one, give the process no idea of its own error.
            stop = stop._replace(best=best._replace(std=best.std or float(step.model.std(best.x[None])[0])))
        yield replace(step, evaluations=int(np.sum(~self._waiting)))
        return stop

"""A long output by its principal components.

It is standardised and split into components, which are fitted in turn until those that are left are small
beside the error, or cannot be learned. Each entry's error comes from its own held-out residuals, so it counts
how the components' errors add up or cancel there. Growth and decay are often far simpler in the logarithm.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ttfit.model.domain import Domain
from ttfit.model.exponential import exponential
from ttfit.model.model import Model
from ttfit.model.series import Series, joined
from ttfit.regression.data import Data
from ttfit.regression.features import Features
from ttfit.regression.learner import Candidate
from ttfit.regression.polynomial.stepwise import fit_polynomial
from ttfit.results import PRECISION, Fit, Tolerance
from ttfit.tensor.linalg import Array, deviation, rms
from ttfit.tensor.train import TensorTrain

MOST_COMPONENTS = 40
# Components are left out once they would add only this share to the squared error of this share of outputs.
NEGLIGIBLE, SETTLED = 0.2, 0.9
# A component whose error is this share of its size has not been learned. Two in a row end the search.
UNLEARNED = 0.9
# Joining the components in one train may change the outputs by this share of their smaller errors.
ROUNDING = 0.2
# The logarithm is used if it cuts the error of this many components to this share. The exponential gives some
# of that back, since it magnifies the errors at large values.
COMPARED, LOG_GAIN = 4, 0.6
# Below this relative error, the exponential's train would lose more than the logarithm gains.
LEAST_LOG_ERROR = 1e-3
# The exponential is formed at every node of a grid, so grids may have at most this many.
MOST_NODES = 128
CHECKED_POINTS = 2_000


class Component(NamedTuple):
    """One real function of the outputs. `values` are those at the known points."""

    of: Callable[[Array], Array]  # from rows of all real outputs
    values: Array
    tolerance: Tolerance
    share: float  # of the work that is left


class Solved(NamedTuple):
    fit: Fit
    residuals: Array  # at the known points, as if each were new; NaN where that is unknown


Solver = Callable[[Component], Solved]


@dataclass(frozen=True)
class SeriesTask:
    """A long output to be fitted: the columns `place` of `matrix` (m, width), at `points` (m, d)."""

    points: Array
    matrix: Array
    place: slice
    solve: Solver
    tolerance: Tolerance
    least_error: float  # no relative error below this is sought
    share: float  # of the work that is left


def fitted_series(domain: Domain, task: SeriesTask, rng: np.random.Generator | None) -> tuple[Series, Array]:
    """The model of the output, and each entry's held-out error, training error and noise, as (3, q).

    With `rng`, the points fill the domain, and a positive output may be fitted by its logarithm.
    """
    points, values, plain = task.points, task.matrix[:, task.place], _Components(task)
    # An entry that never varies, such as a concentration of zero at the start, needs no logarithm.
    positive = np.where(np.ptp(values, axis=0) == 0, 1.0, values)
    eligible = (positive > 0).all() and all(len(axis.nodes) <= MOST_NODES for axis in domain)
    if rng and eligible and (error := plain.rough_error(domain)) > LEAST_LOG_ERROR:
        logs = _Components(replace(task, matrix=np.log(positive), place=slice(None), tolerance=Tolerance()))
        if logs.rough_error(domain) < LOG_GAIN * error:
            series, held, noise, loss = _exponentiated(logs, positive, values[0] / positive[0], rng)
            if loss < LOG_GAIN**2 * error:
                return series, np.array([held, column_rms(values - series.evaluate(points)), noise])
    return plain.fitted()[:2]


def _exponentiated(
    logs: "_Components", values: Array, factors: Array, rng: np.random.Generator
) -> tuple[Series, Array, Array, float]:
    """The model of `values` times `factors`, its held-out errors and noise, and the relative error that
    putting the exponential in a train has added to those."""
    series, (log_held, _, log_noise), residuals = logs.fitted()
    held, scales = (
        column_rms(values * np.expm1(-residuals)),
        np.where(log_held > 0, values.std(axis=0), values[0]),
    )
    # The fitted logarithm is capped at one whole range above the values, since it is unreliable out there.
    ceilings = np.log(values.max(axis=0)) + np.ptp(np.log(values), axis=0)
    tolerance = max(ROUNDING * rms(held / scales), PRECISION)
    joint = exponential(series.joint, scales, ceilings, tolerance, rng)
    probes = series.typical.axes.sample(rng, CHECKED_POINTS)
    lost = column_rms(
        replace(series, joint=joint).evaluate(probes) - np.exp(np.minimum(series.evaluate(probes), ceilings))
    )
    # The mean of a logarithm understates the mean of noisy values.
    first, *rest = joint.train.cores
    train = TensorTrain([first * (factors * np.exp(log_noise**2 / 2))[:, None], *rest])
    errors = np.hypot(held, lost) * np.abs(factors)
    bars = series.factors * errors / np.where(log_held > 0, log_held, 1.0)
    series = Series(Model(train, joint.axes, joint.bases, order=joint.order), series.typical, bars)
    return series, errors, log_noise * held / np.where(log_held > 0, log_held, 1.0), rms(lost / scales)


class _Components:
    """The principal components of one long output."""

    def __init__(self, task: SeriesTask) -> None:
        matrix, place, self._solver, self._share = task.matrix, task.place, task.solve, task.share
        self._points, self._matrix, self._place = task.points, matrix, place
        values = matrix[:, place]
        self._known = np.isfinite(values)
        masked = np.ma.masked_invalid(values)
        self._means, self._sizes = (
            masked.mean(axis=0).filled(0),
            np.ma.sqrt((masked**2).mean(axis=0)).filled(0),
        )
        spreads = masked.std(axis=0).filled(0)
        self._varies = spreads > PRECISION * self._sizes
        self._scales = np.where(self._varies, spreads, 1.0)
        self._standard = (values - self._means) / self._scales * self._varies
        # The components come from the largest block without gaps; other entries are regressed on them.
        ranking = np.argsort(-self._known.sum(axis=0) * self._varies, kind="stable")
        complete = np.logical_and.accumulate(self._known[:, ranking], axis=1)
        last = int(np.argmax(complete.sum(axis=0) * np.cumsum(self._varies[ranking])))
        self._rows, self._columns = complete[:, last], ranking[: last + 1]
        block = np.nan_to_num(self._standard[np.ix_(self._rows, self._columns)])
        self._directions = np.linalg.svd(block, full_matrices=False)[2][:MOST_COMPONENTS]
        self._scores = np.array([self._score(k)(matrix) for k in range(len(self._directions))]).T
        self._wanted = (
            np.array([max(task.tolerance.error(size), task.least_error * size) for size in self._sizes])
            / self._scales
        )

    def _score(self, k: int) -> Callable[[Array], Array]:
        weights = self._directions[k] * (self._varies / self._scales)[self._columns]
        return lambda rows: (rows[:, self._place][:, self._columns] - self._means[self._columns]) @ weights

    def _regressed(self, count: int) -> tuple[Array, Array]:
        """Loadings (1 + count, q) on a constant and the first scores, and leave-one-out residuals (m, q)."""
        loadings, left = np.zeros((1 + count, len(self._means))), np.full(self._known.shape, np.nan)
        patterns, numbers = np.unique(self._known & self._rows[:, None], axis=1, return_inverse=True)
        for number, rows in enumerate(patterns.T):
            if not rows.any():
                continue
            columns, used = numbers.ravel() == number, min(1 + count, (rows.sum() + 1) // 2)
            design = np.c_[np.ones(len(rows)), self._scores][rows, :used]
            inverse, values = np.linalg.pinv(design), self._standard[np.ix_(rows, columns)]
            loadings[:used, columns] = inverse @ values
            leverages = np.minimum(np.einsum("ik,ki->i", design, inverse), 0.99)
            left[np.ix_(rows, columns)] = (values - design @ inverse @ values) / (1 - leverages[:, None])
        return loadings, left

    def _solved(self, k: int) -> Solved:
        small = float(self._wanted[self._varies].min(initial=1.0)) / 2
        needed = np.count_nonzero(np.std(self._scores[self._rows], axis=0) > small)
        share = self._share / max(int(needed) - k, 1)
        return self._solver(Component(self._score(k), self._scores[:, k], Tolerance(atol=small), share))

    def rough_error(self, domain: Domain) -> float:
        """The relative error that sparse polynomials leave in the first components. There must be no gaps."""
        data = Data([Features(axis) for axis in domain], domain.units(self._points), self._scores[:, 0])
        parts = [data.replaced(scores) for scores in self._scores.T[:COMPARED]]
        squares = sum(np.exp(Candidate.of(fit_polynomial(part), part).score) for part in parts)
        return float(np.sqrt(squares / (self._scores.var(axis=0).sum() or 1.0)))

    def fitted(self) -> tuple[Series, Array, Array]:
        """The model, the three errors of each entry, and the held-out residuals (m, q)."""
        solved, wanted = [], self._wanted
        for k in range(self._scores.shape[1]):
            solved.append(self._solved(k))
            loadings, left = self._regressed(k + 1)
            missed = np.array([one.residuals for one in solved]).T @ loadings[1:]
            settled = column_rms(left) ** 2 <= NEGLIGIBLE * column_rms(missed) ** 2
            unlearned = [
                not (one.fit.holdout_error or 0.0) < UNLEARNED * deviation(column)
                for one, column in zip(solved, self._scores.T)
            ]
            enough = ~(column_rms(left) > wanted / 2)
            if (
                enough.all()
                or np.mean((settled | enough)[self._varies]) >= SETTLED
                or unlearned[-2:] == [True] * 2
            ):
                break
        series, errors = self._series([one.fit for one in solved], loadings, missed, left)
        return series, errors, (missed + left) * self._scales

    def _series(self, fits: list[Fit], loadings: Array, missed: Array, left: Array) -> tuple[Series, Array]:
        """`missed` are the residuals due to the components' fits, and `left` those due to truncation."""
        held, truncated = column_rms(missed + left), column_rms(left)
        # Where no row was held out for every component, their errors count as independent.
        claimed = np.array([fit.holdout_error for fit in fits], dtype=float)
        independent = np.sqrt(claimed**2 @ loadings[1:] ** 2 + truncated**2)
        held = np.where(np.isnan(held), independent, held)
        rounding = ROUNDING * np.nan_to_num(
            np.quantile(np.nan_to_num(held[self._varies]), 0.1) if self._varies.any() else 0.0
        )
        joint = joined(
            [fit.model for fit in fits],
            loadings[1:] * self._scales,
            self._means + loadings[0] * self._scales,
            rounding,
        )
        # The truncation error is taken to have the same share of noise as the first component's error.
        noises = np.array([fit.noise or 0.0 for fit in fits])
        noisy = min(noises[0] / (claimed[0] or 1.0), 1.0) if np.isfinite(claimed[0]) else 0.0
        bars = np.array([rms(fit.model.error_bars(self._points[self._rows])) for fit in fits])
        agreement = np.nan_to_num(held / np.maximum(independent, 1e-300), nan=1.0)
        own = agreement * np.sqrt(bars**2 @ loadings[1:] ** 2 + (1 - noisy**2) * truncated**2)
        noise = np.fmin(np.sqrt(noises**2 @ loadings[1:] ** 2 + (noisy * truncated) ** 2), held) + 0 * held
        typical = fits[int(bars.argmax())].model
        series = Series(
            joint, typical.annotated(typical.log_std, {}), own * self._scales / (bars.max() or 1.0)
        )
        train = column_rms(self._matrix[:, self._place] - series.evaluate(self._points))
        return series, np.array([held * self._scales, train, noise * self._scales])


def column_rms(matrix: Array) -> Array:
    """Of the finite entries; NaN where there is none."""
    return np.ma.sqrt((np.ma.masked_invalid(matrix) ** 2).mean(axis=0)).filled(np.nan)

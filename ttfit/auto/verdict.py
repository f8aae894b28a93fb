"""The last fit of a sample: held-out error, noise, error bars, and whether more values would help."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ttfit.auto.blend import as_model, simplified, summed
from ttfit.auto.data import Data
from ttfit.auto.features import Features
from ttfit.auto.regression import MOST_HIDING, Regression, Sample
from ttfit.auto.restart import restart_record
from ttfit.auto.sparse import fit_sparse
from ttfit.model.model import Model
from ttfit.solvers.holdout import sampled_error
from ttfit.solvers.result import PRECISION, Step, Stop
from ttfit.tensor.hashing import row_groups
from ttfit.tensor.linalg import Array, deviation, rms
from ttfit.tensor.train import TensorTrain

FOLDS = 10
# Up to this size, more folds and a last search afresh are cheap, and they matter most.
SMALL_SAMPLE = 1_500
FAILED_SEARCH = 2.0
# Selection makes posterior variances too small. This factor gave nominal coverage on the benchmark families.
UNDERSTATEMENT = 1.6


def effort_for(count: int, dimensions: int) -> float:
    """The work that a search may spend on so many values. Most finish well short of it."""
    return 3.5 * (min(max(count, 50), 60_000) / 3_000) ** 0.5 * max(1.0, dimensions / 14) + 1e-5 * count


@dataclass(frozen=True)
class HeldOut:
    """Predictions of values by fits that had not seen them. Gross outliers are left out."""

    observed: Array
    predicted: Array
    weights: Array  # the caller's
    variances: Array  # of the predictions, by the posterior

    @classmethod
    def of(cls, regression: Regression, sample: Sample) -> "HeldOut":
        assert regression.blend is not None
        if len(sample):
            sample = sample[regression.weights(sample) > 0]
        if not len(sample):
            return cls(*[np.empty(0)] * 4)
        variances = regression.blend.variance(regression.at(sample.coordinates[:2_000]))
        return cls(sample.values, regression.predict(sample.coordinates), sample.weights, variances)

    def or_overlooked(self, regression: Regression, sound: Sample) -> "HeldOut":
        """These values; or all `sound` ones, if those show a feature that these and the fit both missed."""
        everywhere = replace(
            self,
            observed=sound.values,
            predicted=regression.predict(sound.coordinates),
            weights=sound.weights,
        )
        return everywhere if everywhere.error > 10 * self.error + PRECISION * rms(sound.values) else self

    def __add__(self, other: "HeldOut") -> "HeldOut":
        return HeldOut(*map(np.concatenate, zip(vars(self).values(), vars(other).values())))

    @property
    def residuals(self) -> Array:
        return (
            (self.observed - self.predicted) * np.sqrt(self.weights / self.weights.mean())
            if len(self.weights)
            else self.observed
        )

    @property
    def error(self) -> float:
        return rms(self.residuals)

    @property
    def settled(self) -> bool:
        """Whether there are enough values to know the error well."""
        value, standard_error = sampled_error(self.residuals)
        return len(self.observed) >= 60 and (
            standard_error <= 0.075 * value or value <= PRECISION * rms(self.observed)
        )


def step_of(regression: Regression, sample: Sample, held: HeldOut, evaluations: int) -> Step:
    assert regression.blend is not None
    fitted = regression.predict(sample.coordinates)
    kept = regression.weights(sample, fitted) > 0
    train_error = rms((sample.values - fitted)[kept])
    error = held.error if len(held.observed) else None
    # A model with nearly as many degrees of freedom as values leaves no trace of the noise.
    spare = 1 - regression.blend.freedom / kept.sum()
    noise = min(train_error / math.sqrt(spare), 1.2 * (error or math.inf)) if spare > 0.25 else None
    model = regression.model
    return Step(evaluations, max(model.ranks), train_error, error, noise=noise, model=model)


def final_fit(
    origin: Regression,
    earlier: Regression,
    sample: Sample,
    folds: Array,
    allowed: float,
    fresh: bool,
    average: bool = False,
) -> tuple[Regression, HeldOut]:
    """Fit without fold 0 and score on it, go on to other folds while the score is unsure, then fit all.

    `earlier` must not have seen fold 0, and `origin` none of the sample. A fold of -1 is never held out.
    With `average`, a small sample gets the mean of all these fits.
    """
    if not folds.any():
        folds = folds - 1  # a single point cannot be spared
    first = earlier.refitted(sample[folds != 0], allowed, fresh)
    held = HeldOut.of(first, sample[folds == 0])
    small, checked = len(sample) <= SMALL_SAMPLE, [first]
    for fold in range(1, min(FOLDS, 1 + 2 * SMALL_SAMPLE // len(sample) * small)):
        if held.settled or not 0 < np.count_nonzero(folds == fold) < len(folds):
            break
        start = (
            replace(Regression.blank(first.domain, first.start.order), scale=first.scale) if fresh else origin
        )
        other = start.refitted(sample[folds != fold], allowed / 3, fresh)
        # A short search that missed what `first` found says nothing about the model, which goes on from that.
        if other.score < first.score + FAILED_SEARCH:
            checked.append(other)
            held += HeldOut.of(other, sample[folds == fold])
    if np.mean(folds == 0) < 0.03 and not small:
        return first, held  # so few more values are not worth another fit
    last = first.refitted(sample, allowed / 2, fresh and small, wary=False)
    held = held.or_overlooked(first, sample[last.weights(sample) > 0]) if len(sample) < MOST_HIDING else held
    return combined([last, *checked], sample, held.error, average and small), held


def combined(fits: list[Regression], sample: Sample, error: float, average: bool = False) -> Regression:
    """The first sound one of the fits, or its mean with the other sound ones. `error` is held out.

    The first has seen all values, so none has checked it. It is unsound if it matches them worse than the
    second. Any is unsound if it swings between the points, as high degrees do beside a narrow feature.
    """
    recent = sample[-MOST_HIDING:]
    recent = recent[fits[0].weights(recent) > 0]
    misfits = [rms(recent.values - fit.predict(recent.coordinates)) for fit in fits[:2]]
    fits = fits[bool(misfits[0] > 2 * misfits[1]) :]
    rng = np.random.default_rng(len(sample))
    points = fits[0].domain.jittered(sample.coordinates[rng.integers(len(sample), size=4_000)], 0.05, rng)
    strays = [
        rms(values - np.clip(values, sample.values.min(), sample.values.max()))
        for values in (fit.predict(points) for fit in fits)
    ]
    best, *others = (
        fit for fit, stray in zip(fits, strays) if stray <= 2 * min(strays) + np.nan_to_num(error)
    )
    return best.averaged(others, sample) if average and others else best


def reaches_goal(residuals: Array, observed: Array, target: float) -> bool:
    """Whether held-out values show, with a margin for chance, the target or machine precision."""
    if len(observed) < 10:
        return False
    value, standard_error = sampled_error(residuals)
    return (value + 2 * standard_error) * (1 + 10 / len(observed)) <= max(target, PRECISION * rms(observed))


def precision_stop(checks: int) -> Stop:
    return Stop(
        "precision",
        f"Machine precision was reached on {checks:,} held-out values. More evaluations would help only"
        " if the function has features small enough to fall between them.",
    )


def finish(
    regression: Regression,
    sample: Sample,
    held: HeldOut,
    evaluations: int,
    rng: np.random.Generator,
    noise: float | None = None,
) -> tuple[Step, Stop]:
    """The last step, with error bars, and a stop that judges the use of more values. `noise` is one known."""
    step, outlying = step_of(regression, sample, held, evaluations), regression.weights(sample) == 0
    quiet = noise is not None
    if noise is None:
        noise = _replicate_noise(sample[~outlying]) or step.noise
    error = step.holdout_error if step.holdout_error is not None else rms(sample.values) or 1.0
    # What the held-out error shows beyond the noise is the model's, unless it may be chance.
    unsure = 2 * sampled_error(held.residuals).standard_error if (noise or 0.0) > 0.5 * error else 0.0
    shown = (max(error - unsure, 0) / regression.scale) ** 2 - ((noise or 0.0) / regression.scale) ** 2
    log_std, own_error = _error_bars(regression, sample, held, shown, rng)
    if len(held.observed) and error <= PRECISION * rms(held.observed):
        stop, noise, quiet = precision_stop(len(held.observed)), 0.0, True
    elif own_error < 0.6 * (noise or 0.0):
        stop = Stop(
            "budget",
            "The held-out error looks like noise, though detail too fine to resolve would look the same."
            f" If it is noise, the model's own error is about {own_error:.2g}, and four times the"
            " evaluations would halve it.",
        )
    else:
        stop = Stop("budget", "The model is limited by the number of values; more evaluations should help.")
    kind = "none" if quiet else "growing" if regression.noise.growth else "constant"
    model = regression.model.annotated(log_std, {"noise_model": kind, "restart": restart_record(regression)})
    stop = stop._replace(
        held_out=(held.observed, held.predicted),
        spread=deviation(held.observed if len(held.observed) >= 30 else sample.values[~outlying]),
        outliers=regression.domain.decode(sample.coordinates[outlying]),
    )
    return replace(step, noise=noise, model=model), stop


def _replicate_noise(sample: Sample) -> float | None:
    """The scatter among values at the same point, if there are enough. Exact copies of a row say nothing."""
    groups = row_groups(sample.coordinates)
    sizes = np.bincount(groups)
    deviations = sample.values - (np.bincount(groups, sample.values) / sizes)[groups]
    varied = np.bincount(groups, np.abs(deviations)) > 1e-12 * np.bincount(groups, np.abs(sample.values))
    freedom = int((sizes[varied] - 1).sum())
    return rms(deviations) * math.sqrt(len(sample) / freedom) if freedom >= 20 else None


def _error_bars(
    regression: Regression, sample: Sample, held: HeldOut, shown: float, rng: np.random.Generator
) -> tuple[Model, float]:
    """A small train of the log standard error, and that error's root mean square where the values lie.

    `shown` is the model's mean square error by the held-out values; the bars widen to match it.
    The posterior variance needs a covariance for every core; this summary of it is as cheap as the model.
    """
    assert regression.blend is not None
    domain, order = regression.domain, regression.blend.order
    count = min(300 + 100 * len(domain), 3_000)
    points = np.vstack([domain.sample(rng, count), sample.coordinates[: count // 2]])
    expected = float(held.variances.mean()) if len(held.variances) else math.inf
    variance = max(
        UNDERSTATEMENT if regression.blend.trains else 1.15, shown / (expected + 1e-300)
    ) * regression.blend.variance(regression.at(points))
    # A last fit that happens to interpolate is far surer of itself than the held-out fits had cause to be.
    variance += max(shown / 2 - np.median(variance), 0) * (variance.mean() < shown / 2) + 1e-28
    logs = np.log(variance) / 2
    # A little noise stops the polynomial from chasing detail that error bars do not need.
    data = Data(
        [Features(axis) for axis in domain], domain.units(points), logs + 0.1 * rng.normal(size=len(logs))
    )
    sparse = fit_sparse(data, rounds=2)
    # The mean of a logarithm understates the mean square.
    shift = math.log(np.mean(np.exp(2 * (logs - sparse.predict(data))))) / 2 + math.log(regression.scale)
    train = simplified(summed([sparse.train(order), TensorTrain.constant([1] * len(order), shift)]), 0.05)
    return as_model(train, data.features, order, domain), math.sqrt(
        min(variance[:count].mean(), variance[count:].mean())
    ) * regression.scale

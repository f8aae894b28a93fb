"""The method of Tichavský and Straka: a cross as the start, then least squares on random fibers."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.fibers.gauss_newton import gauss_newton
from ttfit.fibers.problem import FiberProblem, stride_for
from ttfit.fibers.samples import Fibers
from ttfit.model.file import as_model
from ttfit.model.model import Model
from ttfit.results import Plan, Step, Steps, Stop, Tolerance
from ttfit.tensor.linalg import Array, deviation, rms
from ttfit.tensor.sweeps import sweeps
from ttfit.tensor.threads import parallel_map
from ttfit.tensor.train import Ranks, TensorTrain, bond_ranks, entry_count, parameter_count
from ttfit.tt_cross.checks import Holdout, between_nodes, held_between_nodes
from ttfit.tt_cross.controller import Cross
from ttfit.tt_cross.grid import Tensor

FibersLike = int | Sequence[int] | Mapping[str, float] | Fibers
CHECKS = 1_000  # held-out points
MOST_FIBERS = 10**7


@dataclass(frozen=True)
class Schedule:
    """Cumulative numbers of random fibers for each dimension, and the test error at which to stop."""

    counts: Sequence[int]
    until: float | None = None

    @classmethod
    def of(cls, given: Any) -> "Schedule":
        if isinstance(given, Mapping):
            for key in given:
                if key not in ("add", "until", "most"):
                    raise InputError(
                        f"fibers has no key {key!r}; {suggestion(key, ('add', 'until', 'most'))}", "fibers"
                    )
            add = limits.whole_number("fibers.add", given.get("add", 50), 1, MOST_FIBERS)
            most = limits.whole_number("fibers.most", given.get("most", 40 * add), add, MOST_FIBERS)
            until = Tolerance(atol=given.get("until")).atol
            return cls([*range(add, most, add), most], until)
        counts = [limits.whole_number("fibers", count, 0, MOST_FIBERS) for count in np.ravel(given).tolist()]
        if not counts or (np.diff(counts) <= 0).any():
            raise InputError(f"fibers are cumulative, so they must increase; {counts} do not", "fibers")
        return cls(counts)


@dataclass
class Als:
    """The job of `ttfit.als`. `fibers` is a schedule or the caller's own; `evaluable` says that f exists."""

    tensor: Tensor
    rng: np.random.Generator
    ranks: Ranks | None
    fibers: FibersLike | None
    sweeps: int | None
    tolerance: Tolerance
    start: TensorTrain | Model | None = None
    evaluable: bool = True

    def __post_init__(self) -> None:
        shape, budget = self.tensor.shape, self.tensor.meter.budget
        if self.sweeps is not None:
            self.sweeps = limits.whole_number("sweeps", self.sweeps, 1, 10**6)
        self._given = self.fibers if isinstance(self.fibers, Fibers) else None
        if not self.evaluable and (self._given is None or self.start is None):
            raise InputError("without a function, als needs both fibers=Fibers(...) and start=")
        if self._given is not None and self._given.shape != shape:
            raise InputError(f"the fibers have lengths {self._given.shape}, but the grid has shape {shape}")
        self._checks = min(CHECKS, max(budget // 20, 1)) if self.evaluable else 0
        self._untouched = 0
        self._from_cross: list[int] = []  # how many fibers along each axis come from the cross
        self._parameters_per_value = math.inf
        self._continuous = self.tensor.grid.domain.any_continuous
        if budget < 2 * self._checks:
            raise InputError("a budget of 1 is too small for als", "budget")
        self._cross = None if self.start is not None else Cross(self.tensor, self.rng, self.ranks)
        self._train = None if self.start is None else self._checked_start(self.start)
        self._ranks = self._train.ranks if self._train else bond_ranks(self.ranks or 4, shape)
        if self._given is not None:
            self._schedule = Schedule([0])
        else:
            # The default is about twenty values for each parameter.
            usual = max(20 * parameter_count(self._ranks, shape) // sum(shape), 10)
            self._schedule = Schedule.of(usual if self.fibers is None else self.fibers)
        limits.require_memory("this many fibers at these ranks", self.plan().memory, "fibers")

    def _checked_start(self, start: TensorTrain | Model) -> TensorTrain:
        if not isinstance(start, TensorTrain | list | tuple):
            start = self.tensor.grid.values(as_model(start))
        if not isinstance(start, TensorTrain):
            start = TensorTrain(start)
        if start.shape != self.tensor.shape:
            raise InputError(f"start has shape {start.shape}, but the grid has shape {self.tensor.shape}")
        if not start.rms():
            raise InputError("start is zero everywhere, and least squares cannot move from there")
        if self.ranks is not None and np.greater(bond_ranks(self.ranks, start.shape), start.ranks).any():
            raise InputError(f"start has ranks {start.ranks}, lower than those asked for")
        return start if self.ranks is None else start.round(ranks=self.ranks)

    def plan(self) -> Plan:
        shape, rank = self.tensor.shape, max(self._ranks)
        count = min(self._schedule.counts[-1], self.tensor.meter.budget // sum(shape))
        start = self._cross.plan() if self._cross else Plan(0, 0.0, True)
        fibers = count * len(shape) + sum(a * b for a, b in zip(self._ranks, self._ranks[1:]))
        kept = min(3 / stride_for(fibers, len(shape)), 1)
        sides = fibers * sum(kept * (3.0 * r * (r + 1) + 8 * r + 50) + 16 for r in self._ranks)
        blocks = 40.0 * max(shape) * (rank * (rank + 1) / 2) ** 2
        evaluations = min(start.evaluations + self._checks + count * sum(shape), self.tensor.meter.budget)
        return Plan(evaluations, start.memory + sides + blocks + 50.0 * count * sum(shape), exact=False)

    def steps(self) -> Steps:
        reserve = self._checks if self._continuous else 0
        with self.tensor.meter.keeping(reserve):
            stop = yield from self._stages()
        last = self._last
        assert last.model is not None and self._train is not None
        pairs = self._holdout.pairs(self._train) if self._holdout else None
        if between := between_nodes(self.tensor, last.model, self.rng, reserve):
            pairs, error = between, rms(between[0] - between[1])
            yield (last := replace(last, evaluations=self.tensor.meter.spent, holdout_error=error))
        values = pairs[0] if pairs else np.concatenate([block.ravel() for block in self._data.values])
        error, size = last.holdout_error or last.train_error or 0.0, rms(values)
        target = max(self.tolerance.error(size), self._schedule.until or 0.0)
        stop = self.tolerance.judged(held_between_nodes(stop, error, target, size), error, size)
        if last.noise:
            # The standard error is that of fitting noise, or the held-out error in excess of the noise.
            excess = math.sqrt(max((error / last.noise) ** 2 - 1.15, 0))
            stop = stop._replace(std=last.noise * max(math.sqrt(self._parameters_per_value), excess))
        missed = stop.missed or (self._schedule.until is not None and stop.reason != "tolerance")
        return stop._replace(held_out=pairs, spread=deviation(values), missed=missed)

    def _stages(self) -> Steps:
        meter, grid = self.tensor.meter, self.tensor.grid
        # Each axis draws from its own stream, so that a longer schedule starts with the same fibers.
        self._streams = self.rng.spawn(len(grid.shape))
        self._holdout = Holdout.draw(self.tensor, self.rng, self._checks) if self.evaluable else None
        data = self._given or self._random_fibers(0)
        if self._cross:
            crossed = yield from self._cross_start(self._cross)
            self._from_cross, data = list(map(len, crossed.values)), data + crossed
        assert self._train is not None
        best = self._train = grid.projected(self._train)
        self._last = self._step(best, fibers=0, sweep=0)
        yield self._last
        stop, drawn = None, 0
        for count in self._schedule.counts:
            adding = min(count - drawn, meter.left // sum(grid.shape))
            new = self._random_fibers(adding)
            if drawn and adding and self._schedule.until is not None and self._passes_test(new):
                self._last = self._step(self._train, **self._measured, holdout=self._test_error)
                stop = Stop("tolerance", f"The error on {adding} new fibers per dimension is within `until`.")
                yield self._last
                break
            if adding or not drawn:
                data, drawn = data + new, drawn + adding
                yield from self._stage(data, best, drawn)
                if self.ranks is None and self.start is None and (reduced := self._without_noise_ranks()):
                    yield from self._stage(data, best := reduced, drawn)
            # Too few fibers can leave a stage worse than its start; the next then starts from the better.
            if not self._holdout or self._holdout.error(self._train) <= self._holdout.error(best):
                best = self._train
            if self.tolerance.requested and self._holdout and self._holdout.error(best) <= self._target():
                stop = Stop("tolerance", "The tolerance was reached on held-out points.")
            elif drawn < count:
                stop = Stop("budget", f"The budget ended at {drawn} fibers per dimension; {self._advice()}")
            if stop:
                break
        self._data, stop = data, stop or Stop("schedule", f"All fibers were fitted; {self._advice()}")
        # With `sweeps`, the last model is returned. Otherwise a clearly better earlier one replaces it.
        if (
            self.sweeps is None
            and self._holdout
            and self._holdout.error(self._train) > 1.05 * self._holdout.error(best)
        ):
            self._train, self._last = best, self._step(best, fibers=drawn)
            yield self._last
            return stop._replace(
                note="An earlier model did better on held-out points, and is the one returned."
            )
        return stop

    def _cross_start(self, cross: Cross) -> Generator[Step, None, Fibers]:
        # Half of a budget is kept for the fibers, if the cross can do with the rest.
        meter = self.tensor.meter
        kept = max(min(meter.left // 2, meter.left - 2 * cross.plan().evaluations), 0)
        with meter.keeping(kept):
            yield from cross.refine()
        self._train = cross.best.values
        if self.ranks is None:
            # Singular values far below the cross's own error are noise that it interpolated.
            self._train = _without_small(cross.best.values, 0.25 * cross.error)
        none = self.tensor.grid.random_indices(self.rng, 0)
        indices = [
            np.unique(np.vstack([none, *bundles]), axis=0) for bundles in cross.interpolant.passes.fibers
        ]
        return Fibers(indices, [self.tensor.known_fibers(through, k) for k, through in enumerate(indices)])

    def _random_fibers(self, count: int) -> Fibers:
        tensor, many = self.tensor, count * len(self._streams) > 50_000
        indices = parallel_map(
            lambda s: tensor.grid.random_indices(s, count).astype(np.int32), self._streams, many
        )
        # Remembering values is slow, and needless where even one repeat among all of them is unlikely.
        remember = entry_count(tensor.shape) < 1e3 * self.plan().evaluations ** 2
        values = []
        for k, through in enumerate(indices):
            with tensor.meter.keeping(
                count * sum(tensor.shape[k + 1 :])
            ):  # keeps retries from using up the later axes' budget
                values.append(tensor.fibers(through, k, remember))
        return Fibers(indices, values)

    def _passes_test(self, new: Fibers) -> bool:
        assert self._train is not None and self._schedule.until is not None
        errors = [
            (block - self._train.fibers(new.indices[k], k)).ravel() for k, block in enumerate(new.values)
        ]
        self._test_error = rms(np.concatenate(errors))
        return self._test_error <= self._schedule.until

    def _stage(self, data: Fibers, start: TensorTrain, drawn: int) -> Iterator[Step]:
        if not any(np.isfinite(block).any() for block in data.values) and self._given is None:
            return
        problem = FiberProblem(data, self.tensor.grid.subspaces, self._from_cross)
        self._untouched = problem.untouched_nodes()
        for sweep, cores in enumerate(self._iterates(problem, (start / problem.scale).cores), 1):
            self._train = TensorTrain(cores) * problem.scale
            error = math.sqrt(problem.loss(cores) / problem.count) * problem.scale
            self._parameters_per_value = problem.parameters(cores) / problem.count
            noise = (
                error / math.sqrt(1 - self._parameters_per_value)
                if self._parameters_per_value < 0.9
                else None
            )
            self._measured = {"train_error": error, "noise": noise, "fibers": drawn, "sweep": sweep}
            self._last = self._step(self._train, **self._measured)
            yield self._last

    def _iterates(self, problem: FiberProblem, cores: list[Array]) -> Iterator[list[Array]]:
        """The sweeps that were asked for, or else one sweep and then Gauss-Newton steps."""
        if self.sweeps is not None:
            yield from islice(sweeps(problem, cores), self.sweeps)
        else:
            yield (cores := next(sweeps(problem, cores)))
            yield from gauss_newton(problem, cores)

    def _without_noise_ranks(self) -> TensorTrain | None:
        """The train without ranks that only fit noise, or None if held-out values do not favour that."""
        assert self._train is not None and self._holdout is not None
        fitted_noise = (self._last.noise or 0.0) * math.sqrt(min(self._parameters_per_value, 1))
        # A rank that few fibers determine can fit several times more noise than the average one.
        for factor in (8, 4, 2):
            reduced = _without_small(self._train, factor * fitted_noise)
            if reduced.ranks != self._train.ranks and self._holdout.error(reduced) <= self._holdout.error(
                self._train
            ):
                return reduced
        return None

    def _step(self, train: TensorTrain, holdout: float | None = None, **fields: Any) -> Step:
        if holdout is None and self._holdout:
            holdout = self._holdout.error(train)
        model = self.tensor.grid.model(train)
        return Step(self.tensor.meter.spent, max(train.ranks), holdout_error=holdout, model=model, **fields)

    def _target(self) -> float:
        return self.tolerance.error(rms(self._holdout.values) if self._holdout else 0.0)

    def _advice(self) -> str:
        last = self._last
        if self._untouched:
            return f"no fiber touches {self._untouched} of the nodes, so the model keeps its start there."
        if (
            self._parameters_per_value >= 0.9
            or (last.holdout_error or 0) > 2 * (last.train_error or 0) + 1e-10 * self._size()
        ):
            more = "" if self.sweeps is None else " or more sweeps"
            return f"the fibers are too few to determine a train of these ranks. Use more fibers{more}."
        if (last.train_error or 0) <= 1e-10 * self._size():
            return "the model matches them to rounding error."
        return "the remaining error is noise, which more fibers reduce slowly, unless the ranks are too low."

    def _size(self) -> float:
        return self._train.rms() if self._train else 0.0


def _without_small(train: TensorTrain, size: float) -> TensorTrain:
    """The train truncated at each bond by a part whose root mean square is at most `size`."""
    return train.round(size * math.sqrt(len(train.shape) - 1) / (train.rms() or 1.0))

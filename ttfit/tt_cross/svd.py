"""TT-SVD of a function whose whole grid fits in memory (section II-A of Tichavský and Straka's paper)."""

import math
from dataclasses import dataclass

import numpy as np

from ttfit import limits
from ttfit.errors import InputError, TTFitError
from ttfit.results import PRECISION, Plan, Step, Steps, Stop, Tolerance
from ttfit.tensor.dense import tt_svd
from ttfit.tensor.linalg import deviation, rms
from ttfit.tensor.threads import chunks
from ttfit.tensor.train import Ranks, bond_ranks, entry_count
from ttfit.tt_cross.checks import between_nodes, held_between_nodes
from ttfit.tt_cross.grid import Tensor, all_indices

CHECKS = 200


@dataclass
class Svd:
    tensor: Tensor
    rng: np.random.Generator
    ranks: Ranks | None
    tolerance: Tolerance

    def __post_init__(self) -> None:
        bond_ranks(self.ranks, self.tensor.shape)
        self._checks = CHECKS * self.tensor.grid.domain.any_continuous
        entries = entry_count(self.tensor.shape)
        limits.require_memory(f"the SVD of {entries:.3g} entries (cross needs far less)", 48 * entries)
        if entries + self._checks > self.tensor.meter.budget:
            raise InputError(
                f"svd needs {entries + self._checks:,.0f} evaluations, more than the budget", "budget"
            )

    def plan(self) -> Plan:
        entries = int(entry_count(self.tensor.shape))
        return Plan(entries + self._checks, 48.0 * entries, exact=True)

    def steps(self) -> Steps:
        grid, meter = self.tensor.grid, self.tensor.meter
        parts = chunks(int(entry_count(grid.shape)), 2**17)
        dense = np.concatenate([meter(grid.coordinates(all_indices(grid.shape, part))) for part in parts])
        if failed := np.count_nonzero(np.isnan(dense)):
            raise TTFitError(f"svd needs every entry, and {failed:,} failed or are NaN; use cross or fit")
        size = rms(dense)
        target = self.tolerance.error(size, deviation(dense) if self.ranks is None else None)
        train = tt_svd(dense.reshape(grid.shape), atol=target * math.sqrt(dense.size), ranks=self.ranks)
        model, fitted = grid.model(train), grid.projected(train).full().ravel()
        error = rms(dense - fitted)
        pairs = between_nodes(self.tensor, model, self.rng, self._checks)
        holdout = rms(pairs[0] - pairs[1]) if pairs else None
        yield Step(meter.spent, max(model.ranks), train_error=error, holdout_error=holdout, model=model)
        stop = Stop("ranks", "The whole grid was evaluated; the ranks or the degree limit the accuracy.")
        if error <= max(target, 10 * PRECISION * size):
            stop = Stop("tolerance" if error <= target else "precision", "The model matches the whole grid.")
        worst = max(error, holdout or 0.0)
        stop = self.tolerance.judged(held_between_nodes(stop, worst, target, size), worst, size)
        return stop._replace(held_out=pairs, spread=deviation(dense))

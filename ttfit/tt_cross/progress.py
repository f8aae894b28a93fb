"""Decisions from the history of passes: whether to continue, and what the next pass should aim at."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ttfit.results import ROUNDING_LEVEL

# Interpolation multiplies noise by a few; an error beyond this many times the noise has another cause.
NOISE_GAIN = 30
# A pass counts as progress if it multiplies the error by less than this.
GAIN = 0.7
# The cross has stalled after this many passes without progress or a higher rank.
PATIENCE = 5
# Each pass should multiply the total cost by about this, so that early passes are a small part of it.
COST_GROWTH = 2.5
# A pass aims at between these shares of the last error. Aiming lower would resolve the adaptive axes more
# finely than the ranks can use.
AIM, MODEST_AIM = 0.03, 0.3
FIRST_DIGITS, LEAST_DIGITS, MOST_DIGITS = 1.5, 0.2, 5.0


class Pass(NamedTuple):
    error: float
    rank: int
    capped: bool = True  # the rank limit ended it; with noise above the tolerance, it always does
    tolerance: float = 0.0
    spent: int = 0


def gained(passes: Sequence[Pass], last: int) -> bool:
    """Whether the `last` few passes lowered the error."""
    errors = [each.error for each in passes]
    return len(errors) <= last or min(errors[-last:]) < GAIN * min(errors[:-last])


def near_noise(error: float, spread: float, noise: float | None) -> bool:
    """Whether this noise explains the error, and the error is well below the function's `spread`."""
    return noise is not None and error < min(0.3 * spread, NOISE_GAIN * noise)


def at_noise(passes: Sequence[Pass], spread: float, noise: float | None) -> bool:
    """Whether the error has stopped falling at a level that this noise explains.

    A function of high rank also shows no progress until that rank is near, so a large error gets one more
    pass.
    """
    error = min(each.error for each in passes)
    patience = 1 if near_noise(error, spread, noise) else 2
    return noise is not None and error < NOISE_GAIN * noise and not gained(passes, patience)


def at_rounding(passes: Sequence[Pass], size: float) -> bool:
    """Whether the error has stopped falling at the level of rounding errors in a function of this size."""
    error = min(each.error for each in passes)
    patience = 1 if passes[-1].capped or error < ROUNDING_LEVEL * size / 100 else 3
    return error < ROUNDING_LEVEL * size and not gained(passes, patience)


def stuck(passes: Sequence[Pass]) -> bool:
    """Whether the last passes, though below the rank limit, raised neither the rank nor the accuracy."""
    if gained(passes, PATIENCE) or any(each.capped for each in passes[-PATIENCE:]):
        return False
    return passes[-1].rank <= passes[-1 - PATIENCE].rank


def next_error(passes: Sequence[Pass]) -> float:
    """The error to aim at with higher ranks, extrapolated from the last improvement."""
    last = passes[-1].error
    gain = last / passes[-2].error if len(passes) > 1 and passes[-2].error else 0.0
    return last * min(max(gain**2 / 2, AIM), MODEST_AIM)


def digits_to_ask(passes: Sequence[Pass], left: int) -> float:
    """By how many digits to lower the tolerance, from the cost of earlier digits and the budget `left`."""
    done = [each for each in passes if not each.capped]
    now, before = done[-1], done[max(len(done) - 2, 0)]
    growth = min(COST_GROWTH, 1 + 0.7 * left / now.spent)
    price = math.log(COST_GROWTH) / FIRST_DIGITS
    if before.tolerance > now.tolerance > 0:
        price = math.log(max(now.spent / before.spent, 1.01)) / math.log10(before.tolerance / now.tolerance)
        # A pass that changed little says little about the price of the next digits.
        price = max(price, math.log(COST_GROWTH) / (2.5 * math.log10(before.tolerance / now.tolerance)))
    return min(max(math.log(growth) / price, LEAST_DIGITS), MOST_DIGITS)

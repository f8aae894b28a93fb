"""Moving the weight of a train between its cores without changing the tensor.

Norms of long trains overflow, so sweeps divide powers of two out as they go and carry the exponent.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ttfit.tensor.linalg import Array, qr, triangle


def normalised(array: Array) -> tuple[Array, int]:
    """(a, e) with array = a·2^e and the largest entry of a in [1/2, 1)."""
    exponent = math.frexp(float(np.abs(array).max()))[1]
    return np.ldexp(array, -exponent), exponent


def mirrored(cores: Sequence[Array]) -> list[Array]:
    """The same train read from the other end."""
    return [core.transpose(2, 1, 0) for core in reversed(cores)]


def from_left(matrix: Array, core: Array) -> Array:
    return (matrix @ core.reshape(len(core), -1)).reshape(len(matrix), core.shape[1], -1)


def multiplied_out(cores: Sequence[Array]) -> Array:
    """All entries of the train, flat."""
    entries = np.ones((1, 1))
    for core in cores:
        entries = from_left(entries, core).reshape(-1, core.shape[2])
    return entries.ravel()


def split(core: Array) -> tuple[Array, Array]:
    """A left-orthogonal core, and the matrix that it hands to its right neighbour."""
    orthogonal, rest = qr(core.reshape(-1, core.shape[2]))
    return orthogonal.reshape(*core.shape[:2], -1), rest


def left_orthogonal(cores: Sequence[Array]) -> tuple[list[Array], int]:
    """Cores of the tensor divided by 2^e, all but the last left-orthogonal, and e."""
    result = []
    centre, exponent = normalised(cores[0])
    for core in cores[1:]:
        orthogonal, rest = split(centre)
        result.append(orthogonal)
        centre, shift = normalised(from_left(rest, core))
        exponent += shift
    return [*result, centre], exponent


def right_orthogonal(cores: Sequence[Array]) -> tuple[list[Array], int]:
    result, exponent = left_orthogonal(mirrored(cores))
    return mirrored(result), exponent


def right_factors(cores: Sequence[Array]) -> tuple[list[Array], int]:
    """For each core, R with RᵀR proportional to the Gram matrix of the train from there on.

    The first is 1 × 1: plus or minus the norm divided by 2^e. Also e.
    """
    factors, exponent = [np.ones((1, 1))], 0
    for core in reversed(cores):
        opened = (core.reshape(-1, core.shape[2]) @ factors[-1].T).reshape(len(core), -1)
        factor, shift = normalised(triangle(opened.T))
        factors.append(factor)
        exponent += shift
    return factors[:0:-1], exponent


def rescaled(cores: Sequence[Array], exponent: int) -> list[Array]:
    """Cores of the tensor times 2^exponent, with the factor shared evenly so that none overflows."""
    share, extra = divmod(exponent, len(cores))
    return [np.ldexp(core, share + (k < extra), order="C") for k, core in enumerate(cores)]


def centred_first(cores: Sequence[Array]) -> list[Array]:
    """Right-orthogonal cores with the whole weight in the first, for trains of moderate norm."""
    result, exponent = right_orthogonal(cores)
    return [np.ldexp(result[0], exponent), *result[1:]]


def centred_on_average(cores: Sequence[Array]) -> list[Array]:
    """The same with cores orthonormal in the mean over their nodes, so that all products stay near one."""
    roots = [math.sqrt(core.shape[1]) for core in cores]
    return [core * root for core, root in zip(centred_first([c / r for c, r in zip(cores, roots)]), roots)]


def centres(cores: Sequence[Array]) -> Iterator[Array]:
    """From cores that are right-orthogonal but for the first, each core in turn as the one that is not."""
    centre = cores[0]
    for core in cores[1:]:
        yield centre
        centre = from_left(split(centre)[1], core)
    yield centre


def times_power_of_two(value: float, exponent: float) -> float:
    """value·2^exponent, infinite where that overflows."""
    try:
        return math.ldexp(value * 2 ** (exponent % 1), math.floor(exponent))
    except OverflowError:
        return math.copysign(math.inf, value)

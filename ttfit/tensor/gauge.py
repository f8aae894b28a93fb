"""Changes of gauge: orthogonalising the cores of a train without changing its tensor.

The norm of a long train may overflow, so each sweep divides out powers of two and returns their exponent.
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
    """The core with a matrix multiplied onto its left rank index."""
    return (matrix @ core.reshape(len(core), -1)).reshape(len(matrix), core.shape[1], -1)


def multiplied_out(cores: Sequence[Array]) -> Array:
    """All entries of the train, flat."""
    entries = np.ones((1, 1))
    for core in cores:
        entries = from_left(entries, core).reshape(-1, core.shape[2])
    return entries.ravel()


def split(core: Array) -> tuple[Array, Array]:
    """The QR decomposition of a core: a left-orthogonal core, and the factor for its right neighbour."""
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
    """The mirror image of `left_orthogonal`: all cores but the first are right-orthogonal."""
    result, exponent = left_orthogonal(mirrored(cores))
    return mirrored(result), exponent


def right_factors(cores: Sequence[Array]) -> tuple[list[Array], int]:
    """For each core, R with RᵀR proportional to the Gram matrix of the train from that core on, and e.

    The first R is 1 × 1. It is plus or minus the norm of the train divided by 2^e.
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
    """Right-orthogonal cores, except that the first carries the norm. The norm must not overflow."""
    result, exponent = right_orthogonal(cores)
    return [np.ldexp(result[0], exponent), *result[1:]]


def centred_on_average(cores: Sequence[Array]) -> list[Array]:
    """`centred_first` with cores orthonormal in the mean over their nodes, so that products stay near one."""
    roots = [math.sqrt(core.shape[1]) for core in cores]
    return [core * root for core, root in zip(centred_first([c / r for c, r in zip(cores, roots)]), roots)]


def centres(cores: Sequence[Array]) -> Iterator[Array]:
    """Each core in turn as the centre of orthogonality, starting from the result of `centred_first`."""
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

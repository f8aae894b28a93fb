"""The compiled loops over points in intervals. Arrays hold one column a point.

A `table` is a matrix of piecewise polynomials: table[a, b, q, i] multiplies Legendre polynomial q on the
piece from breaks[i] to breaks[i + 1]. The notes at the top of `kernels.py` hold here too.
"""

import numpy as np

from ttfit.tensor.kernels import BLOCK, compiled, uint64
from ttfit.tensor.linalg import Array


@compiled
def locate(breaks: Array, u: Array, piece: Array, local: Array) -> None:
    """For each u its piece, and its place there on a scale from −1 to 1."""
    pieces = len(breaks) - 1
    if pieces == 1:
        for p in range(uint64(len(u))):
            piece[p], local[p] = 0, u[p]
        return
    for p in range(uint64(len(u))):
        # Evenly spaced breaks need no search, and those between even nodes need only one step.
        i = min(max(int((u[p] + 1) * 0.5 * pieces), 0), pieces - 1)
        i += int(u[p] >= breaks[i + 1] and i + 1 < pieces) - int(u[p] < breaks[i] and i > 0)
        if not breaks[i] <= u[p] < breaks[i + 1]:
            i, high = 0, pieces
            while high - i > 1:
                middle = (i + high) // 2
                i, high = (middle, high) if breaks[middle] <= u[p] else (i, middle)
        piece[p], local[p] = i, 2 * (u[p] - breaks[i]) / (breaks[i + 1] - breaks[i]) - 1


@compiled
def _legendre(local: Array, out: Array) -> None:
    count = uint64(len(local))
    for p in range(count):
        out[0, p] = 1.0
    for q in range(1, len(out)):
        grow, fade = (2 * q - 1) / q, (q - 1) / q
        new, last, before = uint64(q), uint64(q - 1), uint64(max(q - 2, 0))
        for p in range(count):
            out[new, p] = grow * local[p] * out[last, p] - fade * out[before, p]


@compiled
def through_pieces(state: Array, table: Array, breaks: Array, u: Array, first: int, out: Array) -> None:
    """out[b, first + p] = Σ_a state[a, first + p]·table[a, b](u[p]). For small matrices, or sparse ones."""
    pieces, terms = table.shape[3], table.shape[2]
    polynomials, local, entry = np.empty((terms, BLOCK)), np.empty(BLOCK), np.empty(BLOCK)
    piece = np.empty(BLOCK, np.int32)
    for done in range(0, len(u), BLOCK):
        size = min(BLOCK, len(u) - done)
        start, count = uint64(first + done), uint64(size)
        locate(breaks, u[done : done + size], piece, local)
        _legendre(local[:size], polynomials)
        for b in range(table.shape[1]):
            for p in range(count):
                out[b, start + p] = 0.0
            for a in range(table.shape[0]):
                used = False
                for p in range(count):
                    entry[p] = 0.0
                for q in range(terms):
                    coefficient = table[a, b, q, 0]
                    if pieces > 1:
                        for p in range(count):
                            entry[p] += table[a, b, q, np.uint32(piece[p])] * polynomials[q, p]
                    elif coefficient != 0:
                        for p in range(count):
                            entry[p] += coefficient * polynomials[q, p]
                    used |= pieces > 1 or coefficient != 0
                for p in range(count if used else uint64(0)):
                    out[b, start + p] += state[a, start + p] * entry[p]


@compiled
def _columns(source: Array, first: int, rows: Array, start: int, stop: int) -> Array:
    """Columns first + rows[start:stop]; without `rows`, those from first + start on."""
    out = np.empty((len(source), stop - start))
    for a in range(uint64(len(source))):
        if len(rows):
            for p in range(uint64(stop - start)):
                out[a, p] = source[a, uint64(first + rows[uint64(start) + p])]
        else:
            for p in range(uint64(stop - start)):
                out[a, p] = source[a, uint64(first + start) + p]
    return out


@compiled
def _products(first: Array, second: Array) -> Array:
    """Each row of `first` times each row of `second`."""
    out, row = np.empty((len(first) * len(second), first.shape[1])), uint64(0)
    for a in range(uint64(len(first))):
        for b in range(uint64(len(second))):
            for p in range(uint64(first.shape[1])):
                out[row, p] = first[a, p] * second[b, p]
            row += uint64(1)
    return out


@compiled
def squares(vectors: Array) -> Array:
    """The lower triangle of v vᵀ for each column v, packed row by row."""
    out, row = np.empty((len(vectors) * (len(vectors) + 1) // 2, vectors.shape[1])), uint64(0)
    for a in range(uint64(len(vectors))):
        for b in range(a + uint64(1)):
            for p in range(uint64(vectors.shape[1])):
                out[row, p] = vectors[a, p] * vectors[b, p]
            row += uint64(1)
    return out


@compiled
def through_groups(
    state: Array, matrices: Array, local: Array, rows: Array, bounds: Array, first: int, out: Array
) -> None:
    """`through_pieces` by BLAS. Piece i has a matrix (r', r·terms), and rows[bounds[i]:bounds[i + 1]]."""
    terms, size = matrices.shape[2] // len(state), max(min(2**15 // matrices.shape[2], 512), BLOCK)
    for piece in range(len(matrices)):
        for start in range(bounds[piece], bounds[piece + 1], size):
            stop = min(start + size, bounds[piece + 1])
            polynomials, product = np.empty((terms, stop - start)), np.empty((len(out), stop - start))
            _legendre(_columns(local, 0, rows, start, stop)[0], polynomials)
            np.dot(
                matrices[piece], _products(_columns(state, first, rows, start, stop), polynomials), product
            )
            for b in range(uint64(len(out))):
                if len(rows):
                    for p in range(uint64(stop - start)):
                        out[b, uint64(first + rows[uint64(start) + p])] = product[b, p]
                else:
                    for p in range(uint64(stop - start)):
                        out[b, uint64(first + start) + p] = product[b, p]


@compiled
def core_moments(
    left: Array,
    right: Array,
    targets: Array,
    matrices: Array,
    local: Array,
    rows: Array,
    bounds: Array,
    first: int,
    last: int,
    blocks: Array,
    pulls: Array,
) -> float:
    """Sums over points for the normal equations of the core that has `matrices`, and the loss Σ w e².

    `targets` holds values and weights w, and e is the residual. For each piece, pulls[i] gains
    Σ w e (l ⊗ P_q) rᵀ, and blocks[i] gains Σ w (packed l lᵀ) ⊗ (packed r rᵀ) ⊗ P_q, to twice the core's
    degree, with these three factors rotated so that number `last` of them ends the product.
    """
    terms, size, loss = matrices.shape[2] // len(left), 2 * BLOCK, 0.0
    block, pull = np.empty(blocks.shape[1:]), np.empty(pulls.shape[1:])
    for piece in range(len(matrices)):
        for start in range(bounds[piece], bounds[piece + 1], size):
            stop = min(start + size, bounds[piece + 1])
            count = uint64(stop - start)
            lefts, rights = (
                _columns(left, first, rows, start, stop),
                _columns(right, first, rows, start, stop),
            )
            own, polynomials = (
                _columns(targets, first, rows, start, stop),
                np.empty((2 * terms - 1, stop - start)),
            )
            _legendre(_columns(local, 0, rows, start, stop)[0], polynomials)
            lifted, opened = _products(lefts, polynomials[:terms]), np.empty(rights.shape)
            np.dot(matrices[piece], lifted, opened)
            for b in range(uint64(len(rights))):
                for p in range(count):
                    own[0, p] -= opened[b, p] * rights[b, p]
            for p in range(count):
                loss += own[1, p] * own[0, p] * own[0, p]
                own[0, p] *= own[1, p]
            np.dot(lifted, _products(own[:1], rights).T, pull)
            factors = (_products(own[1:], squares(lefts)), squares(rights), polynomials)
            np.dot(_products(factors[(last + 1) % 3], factors[(last + 2) % 3]), factors[last].T, block)
            np.add(pulls[piece], pull, pulls[piece])
            np.add(blocks[piece], block, blocks[piece])
    return loss


@compiled
def feature_rows(
    units: Array, start: int, tables: Array, layout: Array, breaks: Array, ends: Array, out: Array
) -> None:
    """The features of all axes, one below the other, at the points from `start` on.

    Axis k has a table (features, terms, pieces) at row k of `layout`, and breaks[ends[k]:ends[k + 1]].
    """
    ones, row = np.ones((1, out.shape[1])), 0
    for k in range(len(layout)):
        offset, count, terms, pieces = layout[k, 0], layout[k, 1], layout[k, 2], layout[k, 3]
        table = tables[offset : offset + count * terms * pieces].reshape((1, count, terms, pieces))
        u = units[k, start : start + out.shape[1]]
        through_pieces(ones, table, breaks[ends[k] : ends[k + 1]], u, 0, out[row : row + count])
        row += count


@compiled
def term_rows(features: Array, factors: Array, scales: Array, out: Array) -> None:
    """out[t] = scales × the rows of `features` named in factors[t], up to its first negative entry."""
    for t in range(uint64(len(out))):
        for p in range(uint64(len(scales))):
            out[t, p] = scales[p]
        for row in factors[t]:
            for p in range(uint64(len(scales) if row >= 0 else 0)):
                out[t, p] *= features[uint64(row), p]

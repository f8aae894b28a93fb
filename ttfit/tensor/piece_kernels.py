"""The compiled loops over points in intervals. Arrays hold one column for each point.

`matrices` is a core of piecewise polynomials: matrices[i, b, a, q] is the coefficient of Legendre polynomial
q in entry (a, b), on the piece from breaks[i] to breaks[i + 1]. A `state` (r, m) is the product of the cores
passed so far. The notes at the top of `kernels.py` hold here too.
"""

from typing import Any

import numpy as np

from ttfit.tensor.kernels import BLOCK, compiled, inlined, uint64
from ttfit.tensor.linalg import Array

# A plain loop beats BLAS up to this many coefficients in a core of one piece, and a quarter of it otherwise.
SMALL_CORE = 72
# A call of BLAS for each piece pays only from this many multiplications a piece.
LEAST_BLAS_WORK = 2_000
# With fewer points than this, vectorising over the points gains nothing.
FEW_POINTS = 8
# For a literal 0, numba would compile the function that receives it a second time.
ZERO: Any = np.int64(0)


@compiled
def locate(breaks: Array, u: Array, piece: Array, local: Array) -> None:
    """For each u, its piece and its position in that piece on a scale from −1 to 1."""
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
def legendre(local: Array, out: Array) -> None:
    """out[q, p] = Legendre polynomial q at local[p]."""
    count = uint64(len(local))
    for p in range(count):
        out[0, p] = 1.0
    for q in range(1, len(out)):
        grow, fade = (2 * q - 1) / q, (q - 1) / q
        new, last, before = uint64(q), uint64(q - 1), uint64(max(q - 2, 0))
        for p in range(count):
            out[new, p] = grow * local[p] * out[last, p] - fade * out[before, p]


@compiled
def _apply_vectorised(state: Array, matrices: Array, breaks: Array, u: Array, first: int, out: Array) -> None:
    """`apply_core` for small or sparse cores, in loops that run over the points."""
    pieces, terms = len(matrices), matrices.shape[3]
    polynomials, local, entry = np.empty((terms, BLOCK)), np.empty(BLOCK), np.empty(BLOCK)
    piece = np.empty(BLOCK, np.int32)
    for done in range(0, len(u), BLOCK):
        size = min(BLOCK, len(u) - done)
        start, count = uint64(first + done), uint64(size)
        locate(breaks, u[done : done + size], piece, local)
        legendre(local[:size], polynomials)
        for b in range(matrices.shape[1]):
            for p in range(count):
                out[b, start + p] = 0.0
            for a in range(matrices.shape[2]):
                used = False
                for p in range(count):
                    entry[p] = 0.0
                for q in range(terms):
                    coefficient = matrices[0, b, a, q]
                    if pieces > 1:
                        for p in range(count):
                            entry[p] += matrices[np.uint32(piece[p]), b, a, q] * polynomials[q, p]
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
def _sorted_by_piece(breaks: Array, u: Array) -> tuple[Array, Array, Array]:
    """Local positions (1, m), and rows and bounds such that piece i has rows[bounds[i]:bounds[i + 1]].

    With one piece, `rows` is empty, because the points need no sorting.
    """
    piece, local = np.empty(len(u), np.int32), np.empty((1, len(u)))
    locate(breaks, u, piece, local[0])
    rows, bounds = np.empty(len(u) if len(breaks) > 2 else 0, np.int64), np.zeros(len(breaks), np.int64)
    for p in range(len(rows)):
        bounds[piece[p]] += 1
    for i in range(1, len(bounds)):
        bounds[i] += bounds[i - 1]
    for p in range(len(rows) - 1, -1, -1):
        bounds[piece[p]] -= 1
        rows[bounds[piece[p]]] = p
    bounds[-1] = len(u)
    return local, rows, bounds


@compiled
def _apply_by_blas(state: Array, matrices: Array, breaks: Array, u: Array, first: int, out: Array) -> None:
    """`apply_core` for large cores, by matrix products over the points of each piece."""
    terms, (local, rows, bounds) = matrices.shape[3], _sorted_by_piece(breaks, u)
    size = max(min(2**15 // (len(state) * terms), 512), BLOCK)
    for piece in range(len(matrices)):
        for start in range(bounds[piece], bounds[piece + 1], size):
            stop = min(start + size, bounds[piece + 1])
            polynomials, product = np.empty((terms, stop - start)), np.empty((len(out), stop - start))
            legendre(_columns(local, ZERO, rows, start, stop)[0], polynomials)
            lifted = _products(_columns(state, first, rows, start, stop), polynomials)
            np.dot(matrices[piece].reshape(len(out), len(lifted)), lifted, product)
            for b in range(uint64(len(out))):
                if len(rows):
                    for p in range(uint64(stop - start)):
                        out[b, uint64(first + rows[uint64(start) + p])] = product[b, p]
                else:
                    for p in range(uint64(stop - start)):
                        out[b, uint64(first + start) + p] = product[b, p]


@compiled
def _apply_pointwise(state: Array, matrices: Array, breaks: Array, u: Array, first: int, out: Array) -> None:
    """`apply_core` for few points, in loops that run over the coefficients."""
    terms, piece, local = matrices.shape[3], np.empty(len(u), np.int32), np.empty(len(u))
    polynomials, lifted = np.empty((terms, len(u))), np.empty(len(state) * terms)
    locate(breaks, u, piece, local)
    legendre(local, polynomials)
    rows = matrices.reshape(len(matrices), len(out), len(lifted))
    for p in range(len(u)):
        for a in range(len(state)):
            for q in range(terms):
                lifted[a * terms + q] = state[a, first + p] * polynomials[q, p]
        for b in range(len(out)):
            total = 0.0
            for j in range(uint64(len(lifted))):
                total += rows[piece[p], b, j] * lifted[j]
            out[b, first + p] = total


@inlined
def apply_core(state: Array, matrices: Array, breaks: Array, u: Array, first: int, out: Array) -> None:
    """out[b, first + p] = Σ_a state[a, first + p]·(entry (a, b) of the core at u[p])."""
    pieces, size = len(matrices), matrices[0].size
    small = size <= (SMALL_CORE if pieces == 1 else SMALL_CORE // 4)
    if len(u) >= FEW_POINTS and small:
        _apply_vectorised(state, matrices, breaks, u, first, out)
    elif len(u) >= FEW_POINTS and len(u) * size >= LEAST_BLAS_WORK * pieces:
        _apply_by_blas(state, matrices, breaks, u, first, out)
    else:
        _apply_pointwise(state, matrices, breaks, u, first, out)


@inlined
def _next_state(state: Array, tables: Array, layout: Array, k: int, units: Array) -> Array:
    """The state after core k of a packed chain, whose arrays `model.pieces.Chain` describes."""
    start, pieces, next_rank, terms = layout[k, 0], layout[k, 1], layout[k, 2], layout[k, 4]
    middle, out = start + pieces * next_rank * len(state) * terms, np.empty((next_rank, units.shape[1]))
    matrices = tables[start:middle].reshape(pieces, next_rank, len(state), terms)
    apply_core(state, matrices, tables[middle : middle + pieces + 1], units[layout[k, 5]], ZERO, out)
    return out


@compiled
def chain_products(tables: Array, layout: Array, units: Array) -> Array:
    """The product (r, m) of all cores of a packed chain, at unit coordinates (d, m)."""
    state = np.ones((1, units.shape[1]))
    for k in range(len(layout)):
        state = _next_state(state, tables, layout, k, units)
    return state


@compiled
def chain_gradients(tables: Array, layout: Array, units: Array, slopes: Array) -> None:
    """Multiply slopes[axis] by the train's derivative along each unit coordinate.

    The chain holds d cores, then their d transposes, and then their d derivatives.
    """
    size, left = len(layout) // 3, np.ones((1, units.shape[1]))
    rights = [left]
    for k in range(size - 1, 0, -1):
        rights.append(_next_state(rights[-1], tables, layout, size + k, units))
    for k in range(size):
        derived, right = _next_state(left, tables, layout, 2 * size + k, units), rights[size - 1 - k]
        for p in range(units.shape[1]):
            total = 0.0
            for b in range(len(right)):
                total += derived[b, p] * right[b, p]
            slopes[layout[k, 5], p] *= total
        if k + 1 < size:
            left = _next_state(left, tables, layout, k, units)


@compiled
def core_moments(
    left: Array,
    right: Array,
    targets: Array,
    matrices: Array,
    breaks: Array,
    u: Array,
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
    terms, size, loss = matrices.shape[3], 2 * BLOCK, 0.0
    local, rows, bounds = _sorted_by_piece(breaks, u)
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
            legendre(_columns(local, ZERO, rows, start, stop)[0], polynomials)
            lifted, opened = _products(lefts, polynomials[:terms]), np.empty(rights.shape)
            np.dot(matrices[piece].reshape(len(rights), len(lifted)), lifted, opened)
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

    Axis k has a table (pieces, features, terms) at row k of `layout`, and breaks[ends[k]:ends[k + 1]].
    """
    ones, row = np.ones((1, out.shape[1])), 0
    for k in range(len(layout)):
        offset, pieces, count, terms = layout[k, 0], layout[k, 1], layout[k, 2], layout[k, 3]
        table = tables[offset : offset + count * terms * pieces].reshape((pieces, count, 1, terms))
        u = units[k, start : start + out.shape[1]]
        _apply_vectorised(ones, table, breaks[ends[k] : ends[k + 1]], u, ZERO, out[row : row + count])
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

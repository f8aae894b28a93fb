"""The compiled loops. They share one module because numba's cache misses edits made elsewhere.

Import this module inside the function that needs it: loading numba takes a few tenths of a second.
Unsigned indices spare numba its test for negative ones, which would stop loops from vectorising.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ttfit.tensor.linalg import Array

uint64: Any = numba.uint64
compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")
BLOCK = 128
LANES = 4


def _build_lanes(
    _: Any, state: Any, first: Any, count: Any, table: Any, at: Any, stride: Any, out: Any, to: Any
) -> Any:
    """out[to + l] = Σ_a state[first + a]·table[at + a·stride + l] for LANES values of l, in one register.

    Written in LLVM's terms because numba does not vectorise loops as short as a rank.
    """
    signature = numba.void(state, first, count, table, at, stride, out, to)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def address(which: int, index: Any) -> Any:
            array = context.make_array(signature.args[which])(context, builder, arguments[which])
            return builder.gep(array.data, [index])

        total = cgutils.alloca_once_value(builder, vector([0.0] * LANES))
        with cgutils.for_range(builder, arguments[2]) as loop:
            value = builder.load(address(0, builder.add(arguments[1], loop.index)))
            values = vector([0.0] * LANES)
            for lane in range(LANES):
                values = builder.insert_element(values, value, ir.IntType(32)(lane))
            row = address(3, builder.add(arguments[4], builder.mul(loop.index, arguments[5])))
            term = builder.fmul(values, builder.load(builder.bitcast(row, vector.as_pointer()), align=8))
            builder.store(builder.fadd(builder.load(total), term), total)
        builder.store(
            builder.load(total), builder.bitcast(address(6, arguments[7]), vector.as_pointer()), align=8
        )

    return signature, build


_lanes: Any = intrinsic(_build_lanes)


@compiled
def entries(table: Array, layout: Array, shape: Array, indices: Array, out: Array) -> int:
    """Entries of a train, or the first row with an index out of range (else -1).

    Row k of `layout` is (offset, first axis, end axis, r, r' padded to LANES): a run of merged cores,
    stored in `table` as (nodes, r, padded r').
    """
    width = uint64(max(layout[:, 4]))
    state, following = np.empty(BLOCK * width), np.empty(BLOCK * width)
    for start in range(0, len(out), BLOCK):
        count = uint64(min(BLOCK, len(out) - start))
        for p in range(count):
            state[p * width] = 1.0
            outside = False
            for axis in range(uint64(len(shape))):
                outside |= uint64(indices[uint64(start) + p, axis]) >= uint64(shape[axis])
            if outside:
                return start + int(numba.int64(p))
        for k in range(len(layout)):
            offset, first, end = uint64(layout[k, 0]), uint64(layout[k, 1]), uint64(layout[k, 2])
            rank, padded = uint64(layout[k, 3]), uint64(layout[k, 4])
            for p in range(count):
                node = uint64(indices[uint64(start) + p, first])
                for axis in range(first + uint64(1), end):
                    node = node * uint64(shape[axis]) + uint64(indices[uint64(start) + p, axis])
                at, b = offset + node * rank * padded, uint64(0)
                while b < padded:
                    _lanes(state, p * width, rank, table, at + b, padded, following, p * width + b)
                    b += uint64(LANES)
            state, following = following, state
        for p in range(count):
            out[uint64(start) + p] = state[p * width]
    return -1


@compiled
def through_pieces(state: Array, table: Array, breaks: Array, u: Array, out: Array) -> None:
    """out[b, p] = Σ state[a, p]·table[a, b, q, piece of u[p]]·P_q(u[p])."""
    pieces, terms = table.shape[3], table.shape[2]
    polynomials = np.ones((terms, BLOCK))
    local, entry = np.empty(BLOCK), np.empty(BLOCK)
    piece = np.zeros(BLOCK, np.uint32)
    for first in range(0, len(u), BLOCK):
        start, count = uint64(first), uint64(min(BLOCK, len(u) - first))
        for p in range(count):
            local[p] = u[start + p]
        for p in range(count if pieces > 1 else uint64(0)):
            # Evenly spaced breaks need no search.
            i = min(max(int((local[p] + 1) * 0.5 * pieces), 0), pieces - 1)
            if not breaks[i] <= local[p] < breaks[i + 1]:
                i, high = 0, pieces
                while high - i > 1:
                    middle = (i + high) // 2
                    i, high = (middle, high) if breaks[middle] <= local[p] else (i, middle)
            piece[p] = i
            local[p] = 2 * (local[p] - breaks[i]) / (breaks[i + 1] - breaks[i]) - 1
        for q in range(1, terms):
            grow, fade = (2 * q - 1) / q, (q - 1) / q
            new, last, before = polynomials[q], polynomials[q - 1], polynomials[max(q - 2, 0)]
            for p in range(count):
                new[p] = grow * local[p] * last[p] - fade * before[p]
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
                            entry[p] += table[a, b, q, piece[p]] * polynomials[q, p]
                    elif coefficient != 0:
                        for p in range(count):
                            entry[p] += coefficient * polynomials[q, p]
                    used |= pieces > 1 or coefficient != 0
                for p in range(count if used else uint64(0)):
                    out[b, start + p] += state[a, start + p] * entry[p]


@compiled
def _take(source: Array, rows: Array, start: int, stop: int, buffer: Array) -> Array:
    for i in range(uint64(stop - start)):
        row = uint64(rows[uint64(start) + i])
        for a in range(uint64(source.shape[1])):
            buffer[i, a] = source[row, a]
    return buffer[: stop - start]


@compiled
def carry(vectors: Array, matrices: Array, rows: Array, bounds: Array, out: Array) -> None:
    """Start out[f] with vectors[f] @ matrices[i], for each f in rows[bounds[i]:bounds[i + 1]]."""
    taken, product = np.empty((BLOCK, vectors.shape[1])), np.empty((BLOCK, matrices.shape[2]))
    for node in range(len(matrices)):
        for start in range(bounds[node], bounds[node + 1], BLOCK):
            stop = min(start + BLOCK, bounds[node + 1])
            np.dot(_take(vectors, rows, start, stop, taken), matrices[node], product[: stop - start])
            for i in range(uint64(stop - start)):
                row = uint64(rows[uint64(start) + i])
                for b in range(uint64(product.shape[1])):
                    out[row, b] = product[i, b]


@compiled
def collect(left: Array, right: Array, rows: Array, bounds: Array, out: Array) -> None:
    """out[i] += Σ left[f] ⊗ right[f] over f in rows[bounds[i]:bounds[i + 1]]."""
    lefts, rights = np.empty((2 * BLOCK, left.shape[1])), np.empty((2 * BLOCK, right.shape[1]))
    product = np.empty(out.shape[1:])
    for node in range(len(out)):
        for start in range(bounds[node], bounds[node + 1], 2 * BLOCK):
            stop = min(start + 2 * BLOCK, bounds[node + 1])
            np.dot(_take(left, rows, start, stop, lefts).T, _take(right, rows, start, stop, rights), product)
            for a in range(uint64(out.shape[1])):
                for b in range(uint64(out.shape[2])):
                    out[node, a, b] += product[a, b]


@compiled
def square_rows(vectors: Array, out: Array) -> None:
    """The lower triangle of v vᵀ for each row v, packed row by row."""
    for f in range(uint64(len(vectors))):
        at = uint64(0)
        for a in range(vectors.shape[1]):
            for b in range(uint64(a + 1)):
                out[f, at + b] = vectors[f, a] * vectors[f, b]
            at += uint64(a + 1)


@compiled
def square_matrices(matrices: Array, out: Array) -> None:
    """For each matrix G, the map from packed symmetric S to packed GᵀSG."""
    for i in range(len(matrices)):
        g, row = matrices[i], 0
        for a in range(g.shape[0]):
            for c in range(a + 1):
                weight, at = 0.5 if a == c else 1.0, uint64(0)
                for b in range(g.shape[1]):
                    first, second = weight * g[a, b], weight * g[c, b]
                    for e in range(uint64(b + 1)):
                        out[i, row, at + e] = first * g[c, e] + second * g[a, e]
                    at += uint64(b + 1)
                row += 1

"""The compiled loops over nodes, and the vector instructions that they use.

No compiled function calls one in another module, because numba's cache would miss edits there.
Import this module inside the function that needs it: loading numba takes a few tenths of a second.
Unsigned indices spare numba its test for negative ones, which would stop loops from vectorising.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ttfit.tensor.linalg import Array
from ttfit.tensor.padding import LANES

Loop = TypeVar("Loop")
uint64: Any = numba.uint64
_intrinsic: Any = intrinsic
BLOCK = 128
# The lengths of vectors. LLVM makes slow code for those that are no power of two.
VECTOR_LANES = (LANES, 2 * LANES, 4 * LANES, 8 * LANES)
MOST_LANES = VECTOR_LANES[-1]
# Sorting rows by node, for BLAS, pays from this many entries a matrix and rows a node.
GROUPED_ENTRIES = 1_000
GROUPED_ROWS = 12


def compiled(function: Loop, inline: str = "never") -> Loop:
    jit: Any = partial(
        numba.njit, function, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy", inline=inline
    )
    try:
        return jit(cache=True)
    except RuntimeError:  # no folder for the cache is writable, as in a read-only container
        return jit()


def inlined(function: Loop) -> Loop:
    """`compiled`, but copied into its callers. Each level of calls that this spares saves compile time."""
    return compiled(function, "always")


class _Vectors:
    """Emits LLVM code that loads and stores `lanes` neighbouring numbers at an offset in an array."""

    def __init__(self, builder: Any, number: Any, lanes: int) -> None:
        self.builder, self.lanes, self.type = builder, lanes, ir.VectorType(number, lanes)
        self.zeros = self.type([0.0] * lanes)

    def _address(self, data: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(data, [offset]), self.type.as_pointer())

    def load(self, data: Any, offset: Any) -> Any:
        return self.builder.load(self._address(data, offset), align=4)

    def store(self, vector: Any, data: Any, offset: Any) -> None:
        self.builder.store(vector, self._address(data, offset), align=4)

    def scaled(self, vector: Any, data: Any, offset: Any) -> Any:
        """The vector times the one number at `offset`."""
        builder, word = self.builder, ir.IntType(32)
        first = builder.insert_element(self.zeros, builder.load(builder.gep(data, [offset])), word(0))
        repeated = builder.shuffle_vector(
            first, self.zeros, ir.VectorType(word, self.lanes)([0] * self.lanes)
        )
        return builder.fmul(repeated, vector)


def _vector_operation(emit: Callable[..., None]) -> Any:
    """A function (lanes, x, x0, count, matrix, m0, stride, y, y0) for use in compiled loops.

    numba does not vectorise loops as short as a rank, so `emit` writes the instructions, once for each of
    VECTOR_LANES. x0, m0 and y0 are offsets in the flattened arrays, and are not checked.
    """

    def typed(
        _: Any, lanes: Any, x: Any, x0: Any, count: Any, matrix: Any, m0: Any, stride: Any, y: Any, y0: Any
    ) -> Any:
        index = numba.int64
        return numba.void(index, x, index, index, matrix, index, index, y, index), build

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes, *rest = (
            context.make_array(kind)(context, builder, value).data if kind != numba.int64 else value
            for kind, value in zip(signature.args, arguments)
        )
        done, number = builder.append_basic_block(), context.get_value_type(signature.args[1].dtype)
        switch = builder.switch(lanes, done)
        for width in VECTOR_LANES:
            switch.add_case(lanes.type(width), case := builder.append_basic_block())
            builder.position_at_end(case)
            emit(_Vectors(builder, number, width), *rest)
            builder.branch(done)
        builder.position_at_end(done)

    return _intrinsic(typed)


@_vector_operation
def _row_times_matrix(vectors: _Vectors, *arguments: Any) -> None:
    """y[y0 + b] = Σ_a x[x0 + a]·matrix[m0 + a·stride + b], for a < count and b < lanes."""
    builder, (x, x0, count, matrix, m0, stride, y, y0) = vectors.builder, arguments
    total = cgutils.alloca_once_value(builder, vectors.zeros)
    with cgutils.for_range(builder, count) as loop:
        row = vectors.load(matrix, builder.add(m0, builder.mul(loop.index, stride)))
        term = vectors.scaled(row, x, builder.add(x0, loop.index))
        builder.store(builder.fadd(builder.load(total), term), total)
    vectors.store(builder.load(total), y, y0)


def _outer_product(adding: bool, vectors: _Vectors, *arguments: Any) -> None:
    """matrix[m0 + a·stride + b] = x[x0 + a]·y[y0 + b], for a < count and b < lanes. If `adding`, +=."""
    builder, (x, x0, count, matrix, m0, stride, y, y0) = vectors.builder, arguments
    right = vectors.load(y, y0)
    with cgutils.for_range(builder, count) as loop:
        at = builder.add(m0, builder.mul(loop.index, stride))
        row = vectors.scaled(right, x, builder.add(x0, loop.index))
        vectors.store(builder.fadd(vectors.load(matrix, at), row) if adding else row, matrix, at)


_set_outer, _add_outer = (_vector_operation(partial(_outer_product, adding)) for adding in (False, True))


@compiled
def _lanes_within(width: int) -> int:
    """The longest vector that fits into this width, or else the shortest."""
    lanes = MOST_LANES
    while lanes > max(width, LANES):
        lanes //= 2
    return lanes


@compiled
def _lanes_covering(width: int) -> int:
    """The shortest vector that covers this width, or else the longest."""
    return _lanes_within(2 * width - 1)


@_intrinsic
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask the processor to load the cache line at this offset in the flattened array. It cannot fail."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address, word = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(prefetch, [address, word(0), word(2), word(1)])  # for reading, to level 2, as data

    return numba.void(array, numba.int64), build


@inlined
def _pass_core(
    lanes: int, rank: int, states: Array, table: Array, nodes: Array, count: int, places: tuple[int, ...]
) -> None:
    """One step of `entries`: multiply each point's state by the matrix of its node."""
    source, target, width, offset, padded = places
    for p in range(np.int64(count)):
        at = offset + nodes[uint64(p)] * rank * padded
        _row_times_matrix(
            lanes, states, source + p * width, rank, table, at, padded, states, target + p * width
        )


@compiled
def entries(table: Array, layout: Array, shape: Array, indices: Array, out: Array) -> bool:
    """Fill `out` with the entries of a train at `indices`. Returns False if an index is out of range.

    Row k of `layout` is (offset, first axis, end axis, r, padded r'). It describes a run of merged cores,
    stored in `table` as (nodes, r, padded r').
    """
    width = max(layout[:, 4])
    block = min(len(out), BLOCK // 2)
    states, nodes = np.empty(2 * block * width), np.empty(block, np.int64)
    for start in range(0, len(out), BLOCK // 2):
        count, source, target = uint64(min(block, len(out) - start)), 0, block * width
        for p in range(count):
            states[p * uint64(width)] = 1.0
        for k in range(len(layout)):
            offset, first, end, rank, padded = (
                layout[k, 0],
                layout[k, 1],
                layout[k, 2],
                layout[k, 3],
                layout[k, 4],
            )
            for axis in range(uint64(first), uint64(end)):
                size = shape[axis]
                # Fetch a share of the next block's indices, so that reading overlaps with the arithmetic.
                ahead = int((start + block) * len(shape) + numba.int64(axis) * block)
                for position in range(ahead, min(ahead + block, indices.size), 8):
                    _prefetch(indices, position)
                for p in range(count):
                    index = indices[uint64(start) + p, axis]
                    if uint64(index) >= uint64(size):
                        return False
                    nodes[p] = index if axis == uint64(first) else nodes[p] * size + index
            b = 0
            while b < padded:
                lanes = _lanes_within(padded - b)
                places = (source, target + b, width, offset + b, padded)
                # With constant sizes, LLVM unrolls the product, which nearly halves its time at low ranks.
                if lanes == LANES and rank == 2:
                    _pass_core(LANES, 2, states, table, nodes, count, places)
                elif lanes == LANES and rank == 3:
                    _pass_core(LANES, 3, states, table, nodes, count, places)
                elif lanes == LANES and rank == 4:
                    _pass_core(LANES, 4, states, table, nodes, count, places)
                else:
                    _pass_core(lanes, rank, states, table, nodes, count, places)
                b += lanes
            source, target = target, source
        for p in range(count):
            out[uint64(start) + p] = states[uint64(source) + p * uint64(width)]
    return True


@compiled
def _worth_grouping(rows: int, matrices: Array) -> bool:
    return matrices.shape[1] * matrices.shape[2] >= GROUPED_ENTRIES and rows >= GROUPED_ROWS * len(matrices)


@compiled
def grouped(nodes: Array, size: int) -> tuple[Array, Array]:
    """Rows and bounds such that node i has rows[bounds[i]:bounds[i + 1]]."""
    rows, bounds = np.empty(len(nodes), np.int64), np.zeros(size + 2, np.int64)
    for node in nodes:
        bounds[node + 2] += 1
    for i in range(size):
        bounds[i + 2] += bounds[i + 1]
    for row in range(len(nodes)):
        rows[bounds[nodes[row] + 1]] = row
        bounds[nodes[row] + 1] += 1
    return rows, bounds


@compiled
def _take(source: Array, rows: Array, start: int, stop: int, buffer: Array) -> Array:
    for i in range(uint64(stop - start)):
        row = uint64(rows[uint64(start) + i])
        for a in range(uint64(buffer.shape[1])):
            buffer[i, a] = source[row, a]
    return buffer[: stop - start]


@compiled
def carry(vectors: Array, matrices: Array, nodes: Array, out: Array) -> None:
    """out[f, :b] = vectors[f, :a] @ matrices[nodes[f]], for padded matrices (n, a, b)."""
    height, width = matrices.shape[1], matrices.shape[2]
    if not _worth_grouping(len(nodes), matrices):
        step, out_step = vectors.shape[1], out.shape[1]
        b = 0
        while b < width:
            lanes = _lanes_within(width - b)
            for f in range(len(nodes)):
                at = nodes[uint64(f)] * height * width + b
                _row_times_matrix(
                    lanes, vectors, f * step, height, matrices, at, width, out, f * out_step + b
                )
            b += lanes
        return
    rows, bounds = grouped(nodes, len(matrices))
    block = max(BLOCK, width)
    taken, product = np.empty((block, height), out.dtype), np.empty((block, width), out.dtype)
    for node in range(len(matrices)):
        for start in range(bounds[node], bounds[node + 1], block):
            stop = min(start + block, bounds[node + 1])
            np.dot(_take(vectors, rows, start, stop, taken), matrices[node], product[: stop - start])
            for i in range(uint64(stop - start)):
                row = uint64(rows[uint64(start) + i])
                for c in range(uint64(width)):
                    out[row, c] = product[i, c]


@compiled
def collect(left: Array, right: Array, nodes: Array, out: Array) -> None:
    """out[nodes[f]] += left[f, :a] ⊗ right[f, :b], for padded matrices `out` (n, a, b)."""
    height, width = out.shape[1], out.shape[2]
    if not _worth_grouping(len(nodes), out):
        step, right_step = left.shape[1], right.shape[1]
        b = 0
        while b < width:
            lanes = _lanes_within(width - b)
            for f in range(len(nodes)):
                at = nodes[uint64(f)] * height * width + b
                _add_outer(lanes, left, f * step, height, out, at, width, right, f * right_step + b)
            b += lanes
        return
    rows, bounds = grouped(nodes, len(out))
    block = max(2 * BLOCK, width)
    lefts, rights, product = (
        np.empty((block, height), out.dtype),
        np.empty((block, width), out.dtype),
        np.empty((height, width), out.dtype),
    )
    for node in range(len(out)):
        for start in range(bounds[node], bounds[node + 1], block):
            stop = min(start + block, bounds[node + 1])
            np.dot(_take(left, rows, start, stop, lefts).T, _take(right, rows, start, stop, rights), product)
            _add(product, out[node])


@compiled
def _add(terms: Array, total: Array) -> None:
    for a in range(uint64(total.shape[0])):
        for b in range(uint64(total.shape[1])):
            total[a, b] += terms[a, b]


@compiled
def square_rows(vectors: Array, rank: int, out: Array) -> None:
    """The lower triangle of v vᵀ for each row v = vectors[f, :rank], packed row by row, then zeros."""
    for start in range(0, len(out), BLOCK):
        first, last, at = uint64(start), uint64(min(start + BLOCK, len(out))), uint64(0)
        for a in range(uint64(rank)):
            for b in range(a + uint64(1)):
                for f in range(first, last):
                    out[f, at] = vectors[f, a] * vectors[f, b]
                at += uint64(1)
        for spare in range(at, uint64(out.shape[1])):
            for f in range(first, last):
                out[f, spare] = 0.0


@compiled
def square_matrices(matrices: Array, width: int, out: Array) -> None:
    """For each matrix G = matrices[i, :, :width], the map from packed symmetric S to packed GᵀSG."""
    for i in range(len(matrices)):
        g, row = matrices[i], 0
        for a in range(g.shape[0]):
            for c in range(a + 1):
                weight, at = 0.5 if a == c else 1.0, uint64(0)
                for b in range(width):
                    first, second = weight * g[a, b], weight * g[c, b]
                    for e in range(uint64(b + 1)):
                        out[i, row, at + e] = first * g[c, e] + second * g[a, e]
                    at += uint64(b + 1)
                row += 1


@compiled
def _unpacked(table: Array, layout: Array, j: int) -> Array:
    size = layout[j, 1] * layout[j, 2] * layout[j, 3]
    return table[layout[j, 0] : layout[j, 0] + size].reshape((layout[j, 1], layout[j, 2], layout[j, 3]))


@compiled
def _outer_rows(
    left: Array, right: Array, count: int, rank: int, next_rank: int, terms: int, buffer: Array
) -> Array:
    """For each fiber, the first `terms` of l ⊗ r, δl ⊗ r and l ⊗ δr, from rows [l, δl] and [r, δr].

    Whole vectors are stored, so each row of a product spills into the next. The order of the loops makes
    sure that the spill is overwritten.
    """
    size, step, lanes = rank * next_rank, left.shape[1], _lanes_covering(next_rank)
    last = (next_rank - 1) // lanes * lanes
    for f in range(count):
        for term in range(terms):
            x0, y0 = f * step + (rank if term == 1 else 0), f * step + (next_rank if term == 2 else 0)
            b, at = last, (f * terms + term) * size
            while b >= 0:
                _set_outer(lanes, left, x0, rank, buffer, at + b, next_rank, right, y0 + b)
                b -= lanes
    return buffer[: count * terms * size].reshape(count, terms * size)


@compiled
def fiber_pass(
    table: Array,
    layout: Array,
    ranks: Array,
    tiles: Array,
    nodes: Array,
    values: Array,
    counted: Array,
    minus: float,
    sums: Array,
    sums_layout: Array,
) -> float:
    """|t|² for t = (a train's values on the fibers) − minus·values. Adds Jᵀt to `sums`, if not empty.

    A tile (axis, first fiber, end fiber, first value) is carried out to its axis and back while it is in
    cache. `Tangent._pack` in `fibers/gauss_newton.py` describes the arrays in `table` and in `sums`.
    """
    size, pulled, most, width = len(nodes), len(sums) > 0, 0, 0
    for tile in range(len(tiles)):
        most = max(most, tiles[tile, 2] - tiles[tile, 1])
    for j in range(2 * size):
        width = max(width, layout[j, 3])
    width = 2 * _lanes_covering(width) if width <= MOST_LANES else width + MOST_LANES
    longest = max(layout[2 * size : 3 * size, 2])
    # The buffer and the rows of the states have spare room, because whole vectors are read and written.
    buffer = np.zeros(most * longest + MOST_LANES, table.dtype)
    # Slot k has the vectors at bond k, which come from the left up to the tile's axis, then from the right.
    states, pulls = np.zeros((size + 1, most, width), table.dtype), np.zeros((4, most, width), table.dtype)
    for f in range(most):
        states[0, f, 0] = states[size, f, 0] = 1.0
    squares = 0.0
    for tile in range(len(tiles)):
        axis, first, end, offset = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2], tiles[tile, 3]
        for k in range(axis):
            carry(states[k], _unpacked(table, layout, k), nodes[k, first:end], states[k + 1])
        for k in range(size - 1, axis, -1):
            carry(states[k + 1], _unpacked(table, layout, size + k), nodes[k, first:end], states[k])
        left, right, rank, next_rank = states[axis], states[axis + 1], ranks[axis], ranks[axis + 1]
        middle = _unpacked(table, layout, 2 * size + axis)[0]
        count, pairs = end - first, rank * next_rank
        products = _outer_rows(left, right, count, rank, next_rank, len(middle) // pairs, buffer)
        errors = np.empty((count, middle.shape[1]), table.dtype)
        np.dot(products, middle, errors)
        flat = errors.reshape(errors.size)
        for i in range(uint64(len(flat))):
            flat[i] = (flat[i] - minus * values[uint64(offset) + i]) * counted[uint64(offset) + i]
            squares += flat[i] * flat[i]
        if not pulled:
            continue
        own = _unpacked(sums, sums_layout, 2 * size + axis)[0]
        product = np.empty(own.shape, table.dtype)
        np.dot(_outer_rows(left, right, count, rank, next_rank, len(own) // pairs, buffer).T, errors, product)
        _add(product, own)
        np.dot(
            errors,
            _unpacked(table, layout, 5 * size + axis)[0],
            buffer[: 2 * count * pairs].reshape(count, 2 * pairs),
        )
        _times_own_matrix(right, count, buffer, 0 * pairs, (next_rank, rank), pulls[0])
        _times_own_matrix(left, count, buffer, pairs, (rank, next_rank), pulls[2])
        for k in range(axis - 1, -1, -1):
            now, through = (axis - 1 - k) % 2, nodes[k, first:end]
            collect(states[k], pulls[now], through, _unpacked(sums, sums_layout, k))
            carry(pulls[now], _unpacked(table, layout, 3 * size + k), through, pulls[1 - now])
        for k in range(axis + 1, size):
            now, through = 2 + (k - axis - 1) % 2, nodes[k, first:end]
            collect(states[k + 1], pulls[now], through, _unpacked(sums, sums_layout, size + k))
            carry(pulls[now], _unpacked(table, layout, 4 * size + k), through, pulls[5 - now])
    return squares


@compiled
def _times_own_matrix(
    vectors: Array, count: int, matrices: Array, first: int, shape: tuple[int, int], out: Array
) -> None:
    """out[f] = vectors[f] @ (the matrix of this shape at offset `first` in the pair of fiber f)."""
    (height, width), step = shape, vectors.shape[1]
    for b in range(0, width, MOST_LANES):
        lanes = _lanes_covering(width - b)
        for f in range(count):
            at = 2 * f * height * width + first + b
            _row_times_matrix(lanes, vectors, f * step, height, matrices, at, width, out, f * step + b)

"""The compiled loop that draws one variable of a squared train, given those before it."""

import numpy as np

from ttfit.tensor.kernels import compiled, uint64
from ttfit.tensor.linalg import Array


@compiled
def draw_variable(
    states: Array, masses: Array, table: Array, shares: Array, cells: Array, places: Array, out: Array
) -> None:
    """Draw one variable for m points, by inverting its conditional distribution function at `shares` (m,).

    `states` (m, r) holds the products v of the earlier cores. The probability up to the end of cell i is a
    quadratic form in v, with the packed coefficients masses[i]. On cell i the core is a quadratic in t ∈ [0,
    1], with the coefficients table[i] (r, 3·r') of 1, t and t².

    Fills in each point's cell (`cells`), its t (`places`), and its next state (`out`, of shape (m, r')).
    """
    rank, width = states.shape[1], out.shape[1]
    products, terms = np.empty(masses.shape[1]), np.empty(3 * width)
    for p in range(len(states)):
        state, at = states[p], uint64(0)
        for a in range(uint64(rank)):
            for b in range(a + uint64(1)):
                products[at + b] = state[a] * state[b]
            at += a + uint64(1)
        # The state has norm one and the later cores are orthonormal, so the whole mass is one.
        low, high, below, above = 0, len(masses), 0.0, 1.0
        while high - low > 1:
            middle, mass = (low + high) // 2, 0.0
            row = masses[middle - 1]
            for i in range(uint64(len(products))):
                mass += row[i] * products[i]
            if mass <= shares[p]:
                low, below = middle, mass
            else:
                high, above = middle, mass
        terms[:] = 0.0
        for a in range(rank):
            row, factor = table[low, a], state[a]
            for i in range(uint64(len(terms))):
                terms[i] += factor * row[i]
        c0 = c1 = c2 = c3 = c4 = 0.0
        for b in range(width):
            x, y, z = terms[b], terms[width + b], terms[2 * width + b]
            c0, c1, c2, c3, c4 = (
                c0 + x * x,
                c1 + 2 * x * y,
                c2 + y * y + 2 * x * z,
                c3 + 2 * y * z,
                c4 + z * z,
            )
        t = min(max((shares[p] - below) / max(above - below, 1e-300), 0.0), 1.0)
        wanted, left, right = t * (c0 + c1 / 2 + c2 / 3 + c3 / 4 + c4 / 5), 0.0, 1.0
        for _ in range(50):  # Newton's method, kept within a bracket
            excess = t * (c0 + t * (c1 / 2 + t * (c2 / 3 + t * (c3 / 4 + t * c4 / 5)))) - wanted
            step = excess / max(c0 + t * (c1 + t * (c2 + t * (c3 + t * c4))), 1e-300)
            if abs(step) < 1e-9:
                break
            left, right = (left, t) if excess > 0 else (t, right)
            t = t - step if left < t - step < right else (left + right) / 2
        square = 1e-300
        for b in range(width):
            out[p, b] = terms[b] + t * (terms[width + b] + t * terms[2 * width + b])
            square += out[p, b] * out[p, b]
        for b in range(width):
            out[p, b] /= np.sqrt(square)
        cells[p], places[p] = low, t

"""The exponential of a `Series`, by a TT-SVD in which each unfolding is sampled.

The decomposition runs from the last core to the first. At each core, a row of the sample is a prefix (an
entry, and the earlier variables of a random point), and a column is a suffix (the later variables of a random
point). For each node, the values are one matrix product. Least squares over the suffixes expresses them in
the functions found so far, and an SVD over the prefixes then gives the next core.
"""

import numpy as np

from ttfit.model.basis import Basis, Nodal, Polynomials, quadrature
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array, leading_columns
from ttfit.tensor.threads import chunks
from ttfit.tensor.train import TensorTrain

# The ranks stay well below the number of prefixes, which stays well below the number of suffixes.
MOST_RANK, PREFIXES, SUFFIXES = 64, 384, 2_000
# An exponential needs a higher degree than its exponent.
SPARE_DEGREES = 6


def exponential(
    joint: Model, scales: Array, ceilings: Array, tolerance: float, rng: np.random.Generator
) -> Model:
    """The model of exp(min(joint, ceilings)), where `joint` has the number of an entry as its first variable.

    Each entry's error is about `tolerance` times its entry of `scales`.
    """
    units = joint.axes.units(joint.axes.sample(rng, SUFFIXES))
    entries = np.linspace(0, len(scales) - 1, PREFIXES).round().astype(int)
    first = joint.train.cores[0][0]
    lefts = [first[entries].T]
    for k, pieces in zip(joint.order[1:-1], joint.pieces[1:-1]):
        lefts.append(pieces.apply(lefts[-1], units[k, :PREFIXES]))
    right = found = np.ones((1, SUFFIXES))
    bases: list[Basis] = []
    cores: list[Array] = []
    for k, pieces, left in zip(joint.order[:0:-1], joint.pieces[:0:-1], lefts[::-1]):
        axis, degree = joint.axes[k], pieces.table.shape[2] - 1 + SPARE_DEGREES
        nodes, weights = quadrature(axis, pieces.breaks, degree)
        to_found, roots = np.linalg.pinv(found, 1e-10).T, np.sqrt(weights)[:, None, None]
        values = [
            to_found @ np.exp(np.minimum(right.T @ (matrix.T @ left), ceilings[entries])) / scales[entries]
            for matrix in pieces.at(nodes).transpose(1, 0, 2)
        ]
        kept = leading_columns(
            (roots * values).reshape(-1, PREFIXES),
            MOST_RANK,
            atol=tolerance * (PREFIXES / len(lefts)) ** 0.5,
        )
        core = (kept.reshape(len(nodes), len(found), -1) / roots).transpose(2, 0, 1)
        basis = Polynomials(degree, tuple(pieces.breaks[1:-1].tolist())) if axis.continuous else Nodal(axis)
        cores.insert(
            0, np.linalg.solve(basis.design(nodes), core) if isinstance(basis, Polynomials) else core
        )
        bases.insert(0, basis)
        right = pieces.mirrored.apply(right, units[k])
        found = basis.pieces(cores[0]).mirrored.apply(found, units[k])
    inverse = np.linalg.pinv(found, 1e-10)
    loadings = [
        np.exp(np.minimum(first[rows] @ right, ceilings[rows, None])) @ inverse
        for rows in chunks(len(first), 1_024)
    ]
    train = TensorTrain([np.vstack(loadings)[None], *cores])
    return Model(train, joint.axes, [joint.bases[0], *bases], order=joint.order)

"""The train of g(t(x)), for a train t and any function g of one number.

It is a TT-SVD in which each unfolding is sampled. At core k, call a point's variables before k its *start*
and those after k its *end*. The values at (start of point i, node, end of point j) cost one matrix product,
because t is a train. Least squares over the starts i expresses them in the left functions found so far, and
an SVD over the ends j gives the next ones.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ttfit.regression.data import Data
from ttfit.regression.features import projection
from ttfit.tensor.linalg import Array, leading_columns
from ttfit.tensor.threads import chunks
from ttfit.tensor.train import TensorTrain

# The ranks stay well below the number of ends, and that well below the number of starts.
MOST_RANK, ENDS, STARTS = 32, 64, 320


def composed(
    function: Callable[[Array], Array],
    train: TensorTrain,
    order: Sequence[int],
    points: Data,
    tolerance: float,
) -> TensorTrain:
    """Both trains hold coefficients of the features. The error is about `tolerance` at points like these."""
    ends = points.rows(slice(None, None, max(points.count // ENDS, 1)))
    rights = [np.ones((1, 1))]
    for axis, core in zip(order[:0:-1], train.cores[:0:-1]):
        side = np.broadcast_to(rights[-1], (core.shape[2], ends.count))
        rights.append(ends.through(np.ascontiguousarray(side), axis, core.transpose(2, 1, 0)))
    left, found, cores = np.ones((1, points.count)), np.ones((1, points.count)), []
    for axis, core, right in zip(order, train.cores, rights[::-1]):
        features = points.features[axis]
        nodes, to_features = projection(features)
        opened, solver = features.at(nodes, core.shape[1]).T @ (core @ right), np.linalg.pinv(found.T, 1e-10)
        values = [
            solver @ function(left.T @ opened[:, part].reshape(len(core), -1))
            for part in chunks(len(nodes), 16)
        ]
        unfolding = (to_features @ np.hstack(values).reshape(len(found), len(nodes), -1)).reshape(
            -1, right.shape[1]
        )
        if axis != order[-1]:
            unfolding = leading_columns(
                unfolding, MOST_RANK, atol=tolerance * math.sqrt(ends.count / len(order))
            )
        cores.append(unfolding.reshape(len(found), features.size, -1))
        left, found = points.through(left, axis, core), points.through(found, axis, cores[-1])
    return TensorTrain(cores)

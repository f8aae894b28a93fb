"""Finding kinks and jumps along one axis, where polynomials would converge slowly."""

import math

import numpy as np

from ttfit.model.basis import Polynomials
from ttfit.regression.als.ridge import ScatteredProblem, centres, pairs
from ttfit.regression.data import Data
from ttfit.regression.ensemble import has_trains
from ttfit.regression.features import Features, Knot, spline_terms
from ttfit.regression.learner import Surrogate
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array, qr, svd
from ttfit.tensor.threads import parallel_map

MOST_KNOTS = 4
# Features up to the cubic belong to any smooth function. Only those beyond can hint at a knot.
SMOOTH_FEATURES = 4
# Knots are sought on at most this many points.
MOST_POINTS = 8_000
# The penalty for choosing a knot's position, in units of the noise's variance.
POSITION_COST = 10.0
# Knots closer than this, in unit coordinates, follow the model's errors rather than the function.
LEAST_GAP = 0.06
# Each further knot must lower the logarithm of the squared error by this much.
LEAST_GAIN = 0.1
# One stray value near an end looks like a jump, so a jump must gain this much more.
JUMP_EVIDENCE = 40.0


def with_knots(data: Data, fitted: Surrogate, order: list[int]) -> list[Features]:
    """Each axis's features, with the knots that the fit and its residuals now suggest.

    The rough part of the model along an axis is mostly one curve g(x_k) times a function u of the other
    variables. Then g + residual/u gives noisy samples of the true curve, in which knots are easy to find.
    """
    features, residuals = list(data.features), data.values - fitted.predict(data)
    noise = data.loss(residuals) / data.weights.sum()
    train = fitted.to_train(order)
    if noise < 1e-28 or (max(train.shape) <= SMOOTH_FEATURES and not any(own.knots for own in features)):
        return features
    data = Data(features, data.units[:, -MOST_POINTS:], residuals[-MOST_POINTS:], data.weights[-MOST_POINTS:])
    problem, views = ScatteredProblem(data, order), {}
    for k, left, centre, _, right in centres(
        problem, gauge.centred_first(train.round(atol=noise**0.5).cores)
    ):
        old = features[axis := order[k]]
        matrix = centre.transpose(1, 0, 2).reshape(centre.shape[1], -1)
        rough = matrix[1 if old.knots else SMOOTH_FEATURES :]
        if old.unordered or not rough.size or not (old.knots or ((rough**2).sum(axis=1) > 10 * noise).any()):
            continue
        # A kink's coefficients decay slowly into the noise. If the last is far above it, this is a
        # polynomial.
        if not (old.knots or has_trains(fitted)) and rough[-1] @ rough[-1] > 1e4 * noise:
            continue
        direction = svd(rough)[2][0]
        factor = direction @ pairs(left, right)
        curve = (matrix @ direction) @ data.table(axis, len(matrix)) + data.values * factor / (
            factor**2 + 1e-12
        )
        views[axis] = data.units[axis], curve, data.weights * factor**2
    proposals = dict(
        zip(views, parallel_map(lambda view: find_knots(*view), views.values(), len(data.values) > 4_000))
    )
    # A missing knot on one axis suggests faint false knots on the others, and so does chance among many axes.
    gains = [gain for axis, (_, gain) in proposals.items() if not features[axis].knots]
    least = max(0.1 * max(gains, default=0.0), 2 * math.log(len(gains) or 1))
    for axis, (knots, gain) in proposals.items():
        old = features[axis]
        same = len(knots) == len(old.knots) and np.allclose(knots, old.knots, rtol=0, atol=1e-13)
        if not same and (old.knots or gain >= least):
            features[axis] = Features(old.axis, knots)
    return features


def find_knots(unit: Array, values: Array, weights: Array) -> tuple[list[Knot], float]:
    """Knots with which a spline describes values(unit) more cheaply than a polynomial, and by how much."""
    rows = np.flatnonzero(weights)
    rows = rows[np.argsort(unit[rows])]
    unit, root = unit[rows], np.sqrt(weights[rows])
    target = values[rows] * root
    levels = np.unique(unit)
    if len(levels) < 16:
        return [], 0.0
    term_cost = math.log(len(unit))

    def cost(squares: Array | float, terms: Array | float) -> Array:
        return len(unit) * np.log(np.maximum(squares, 1e-26 * (target @ target) + 1e-300)) + term_cost * terms

    def remainder(knots: list[Knot], degree: int) -> tuple[Array, Array]:
        basis = qr(spline_terms(unit, knots, degree, 1) * root[:, None])[0]
        return basis, target - basis @ (basis.T @ target)

    basis = qr(Polynomials(min(30, len(levels) // 2)).design(unit) * root[:, None])[0]
    along = basis.T @ target
    left_over = np.sum((target - basis @ along) ** 2) + np.r_[np.cumsum(along[::-1] ** 2)[-2::-1], 0]
    # Symmetric functions use every other degree, so polynomials are charged only for terms that matter.
    used = np.cumsum(along**2 > 4 * left_over[-1] / len(unit))
    best_cost = polynomial_cost = float(cost(left_over, used).min())
    best: list[Knot] = []
    for degree in (1, 3, 5):
        knots: list[Knot] = []
        for _ in range(MOST_KNOTS):
            knots.append(_best_knot(unit, root, levels, *remainder(knots, degree), term_cost))
            for _ in range(len(knots) * (len(knots) > 1)):
                knots = [*knots[1:], _best_knot(unit, root, levels, *remainder(knots[1:], degree), term_cost)]
            basis, residual = remainder(knots, degree)
            spline_cost = float(cost(residual @ residual, basis.shape[1])) + POSITION_COST * len(knots)
            apart = (np.diff(sorted(knot.position for knot in knots)) > LEAST_GAP).all()
            margin = LEAST_GAIN * len(unit) if best else JUMP_EVIDENCE * any(knot.jump for knot in knots)
            if apart and spline_cost < best_cost - margin:
                best_cost, best = spline_cost, sorted(knots)
            elif len(knots) > len(best) + 1:
                break
    return best, polynomial_cost - best_cost


def _best_knot(
    unit: Array, root: Array, levels: Array, basis: Array, residual: Array, term_cost: float
) -> Knot:
    """Scan every gap between points at once: sums over the points to the right of a gap are cumulative."""
    margin = min(max(8, len(levels) // 50), len(levels) // 4)
    positions = ((levels[1:] + levels[:-1]) / 2)[margin:-margin]
    starts = np.searchsorted(unit, positions)

    def right_of(terms: Array) -> Array:
        return np.cumsum(terms[::-1], axis=0)[::-1][starts]

    # Inner products of the step s and the hinge h, less their parts in the basis.
    t = positions
    step_basis = right_of(root[:, None] * basis)
    hinge_basis = right_of((root * unit)[:, None] * basis) - t[:, None] * step_basis
    count, first, second = right_of(root**2), right_of(root**2 * unit), right_of((root * unit) ** 2)
    ss = count - (step_basis**2).sum(axis=1) + 1e-10 * count
    sh = first - t * count - (step_basis * hinge_basis).sum(axis=1)
    hh = second - 2 * t * first + t**2 * count - (hinge_basis**2).sum(axis=1) + 1e-13 * count
    sr = right_of(root * residual)
    hr = right_of(root * unit * residual) - t * sr
    determinant = np.maximum(ss * hh - sh**2, 1e-12 * np.abs(ss * hh) + 1e-300)
    step, slope = (hh * sr - sh * hr) / determinant, (ss * hr - sh * sr) / determinant
    best = int(np.argmax(gains := step * sr + slope * hr))
    kink = int(np.argmax(kink_gains := hr**2 / np.maximum(hh, 1e-300)))
    # A step beside a hinge only moves the kink, if the two lines meet within the same gap.
    meeting = t[best] - step[best] / (slope[best] or np.inf)
    if unit[starts[best] - 1] <= meeting <= unit[starts[best]] and slope[best]:
        return Knot(float(meeting), jump=False)
    noise = max(residual @ residual - gains[best], 0) / len(unit)
    if gains[best] - kink_gains[kink] > (term_cost + POSITION_COST + 3 * LEAST_GAIN * len(unit)) * noise:
        return Knot(float(t[best]), jump=True)
    return Knot(float(t[kink]), jump=False)

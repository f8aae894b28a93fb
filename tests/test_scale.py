"""The loops and shortcuts that large jobs take give what the plain formulas give."""

import threading
import weakref

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import ttfit
from tests.conftest import cube, fresh_error, noisy, rms
from ttfit.regression.features import Features, Knot
from ttfit.tensor import kernels
from ttfit.tensor.padding import by_node
from ttfit.tensor.piece_kernels import squares
from ttfit.tensor.threads import parallel_map

FEATURES = {
    "interval": (Features(ttfit.Axis(range=(0, 1))), 6),
    "knots": (Features(ttfit.Axis(range=(0, 1)), [Knot(-0.3, True), Knot(0.4, False)]), 9),
    "fine grid": (Features(ttfit.Axis(range=(0, 1), points=40)), 4),
    "uneven grid": (Features(ttfit.Axis(values=[0, 1, 2, 3, 50])), 5),
    "categories": (Features(ttfit.Axis(values=list("abcd"))), 4),
    "fixed": (Features(ttfit.Axis(values=[2])), 1),
}


@pytest.mark.parametrize("kind", FEATURES)
@pytest.mark.parametrize(
    ("rank", "next_rank", "count"), [(1, 1, 7), (2, 7, 900), (7, 2, 900), (3, 3, 30_000)]
)
def test_moments_give_the_normal_equations_of_the_design_matrix(kind, rank, next_rank, count):
    rng, (features, size) = np.random.default_rng(0), FEATURES[kind]
    unit = features.axis.to_unit(features.axis.quantile(rng.random(count)))
    basis, change = features.in_basis(size)
    table = basis.pieces(change[None]).at(unit)[0]
    left, right, core = (
        rng.normal(size=(rank, count)),
        rng.normal(size=(next_rank, count)),
        rng.normal(size=(rank, size, next_rank)),
    )
    values, weights = targets = rng.random((2, count))
    design = np.einsum("am,mj,bm->majb", left, table, right).reshape(count, -1)
    residuals = values - design @ core.ravel()
    gram, moments, loss = features.core_basis(size).normal_equations(core, left, right, unit, targets)
    assert np.allclose(gram, design.T * weights @ design, atol=1e-9 * count)
    assert np.allclose(moments, (weights * residuals) @ design) and loss == pytest.approx(
        weights @ residuals**2
    )
    quadratic = features.core_basis(size).quadratic(gram, rank, next_rank).apply(squares(left), unit)
    assert np.allclose((quadratic * squares(right)).sum(axis=0), ((design @ gram) * design).sum(axis=1))


@pytest.mark.parametrize(("height", "width", "rows"), [(1, 1, 0), (3, 3, 50), (5, 27, 20), (45, 21, 3_000)])
def test_carry_and_collect_by_loop_and_by_blas(height, width, rows):
    rng = np.random.default_rng(0)
    matrices, nodes = by_node(rng.normal(size=(height, 4, width))), rng.integers(4, size=rows, dtype=np.int32)
    vectors, out, sums = (
        rng.normal(size=(rows, height + 1)),
        np.empty((rows, matrices.shape[2])),
        np.ones_like(matrices),
    )
    kernels.carry(vectors, matrices, nodes, out)
    kernels.collect(vectors, out, nodes, sums)
    assert np.allclose(out, np.einsum("fa,fab->fb", vectors[:, :height], matrices[nodes]))
    assert np.allclose(sums, 1 + np.einsum("fi,fa,fb->iab", np.eye(4)[nodes], vectors[:, :height], out))


def test_spread_nests_and_raises_the_first_error():
    def checked(number):
        if number in (3, 5):
            raise ValueError(number)

    with threadpool_limits(3):
        assert parallel_map(lambda a: sum(parallel_map(lambda b: a * b, range(5))), range(9)) == list(
            range(0, 90, 10)
        )
        with pytest.raises(ValueError, match="3"):
            parallel_map(checked, range(9))


def test_the_number_of_threads_changes_no_digit():
    function, found = noisy(ttfit.builtin("rosenbrock", 6), round=1), []
    x = np.random.default_rng(0).uniform(-1, 1, (20_000, 3))
    for threads in (1, 3):
        with threadpool_limits(threads):
            fibers = ttfit.als(function, cube(6, 21, -2, 2), ranks=3, fibers=6_000)
            rows = ttfit.fit_data(x, noisy(lambda x: np.sin(x.sum(axis=1)), gaussian=0.1)(x))
        found.append([core.tobytes() for fit in (fibers, rows) for core in fit.model.train.cores])
    assert found[0] == found[1]


def test_a_large_table_is_fitted_as_well_as_its_rows_allow():
    def function(x):
        return np.cos(1.5 * x.sum(axis=1))

    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (40_000, 8))
    fit = ttfit.fit_data(x, function(x) + 0.02 * rng.normal(size=len(x)), axes=cube(8))
    assert max(fit.ranks) <= 3 and fresh_error(fit, function) < 0.003


def test_a_long_table_with_decimal_commas_and_gaps_is_predicted_row_for_row(command, write):
    ttfit.svd(
        lambda x: x[:, 0] - 2 * x[:, 1], {"a": ttfit.Axis(values=[0, 1]), "b": ttfit.Axis(values=[0, 1])}
    ).model.save("m.npz")
    x = np.random.default_rng(0).random((40_000, 2)).round(4)
    lines = [f"{a};{b};n {row % 7}".replace(".", ",") for row, (a, b) in enumerate(x.tolist())]
    lines[20_000], lines[30_000], x[20_000] = ";0,5;gap", lines[30_000].rpartition(";")[0], np.nan
    write("t.csv", "\n".join(["a;b;note", *lines]))
    rows = [line.split(",") for line in command("predict", "m.npz", "t.csv").stdout.splitlines()[1:]]
    predicted = np.array([float(row[3] or "nan") for row in rows])
    assert (
        np.flatnonzero(np.isnan(predicted)).tolist() == [20_000]
        and rms(np.nan_to_num(predicted - x @ [1, -2])) < 1e-12
    )
    assert [rows[row][2] for row in (19_999, 20_000, 30_000, 30_001)] == ["n 0", "gap", "", "n 6"]


def test_nested_spreads_keep_no_result_alive():
    def inner(_):
        references = [weakref.ref(array) for array in parallel_map(np.ones, [1, 2])]
        return [reference() for reference in references]

    barrier = threading.Barrier(2)  # keeps both threads busy throughout
    with threadpool_limits(2):
        assert (
            parallel_map(lambda n: (barrier.wait(10), inner(n), barrier.wait(10))[1], range(2))
            == [[None] * 2] * 2
        )

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttfit
from tests.conftest import random_train
from ttfit.tt_cross.grid import all_indices

shapes = st.lists(st.integers(1, 5), min_size=1, max_size=5)
seeds = st.integers(0, 1_000)


def dense_by_definition(train):
    out = np.empty(train.shape)
    for index in np.ndindex(train.shape):
        product = np.ones((1, 1))
        for core, i in zip(train.cores, index):
            product = product @ core[:, i]
        out[index] = product.item()
    return out


@given(shapes, st.integers(1, 6), seeds)
def test_entries_and_fibers_match_the_definition(shape, rank, seed):
    train = random_train(np.random.default_rng(seed), shape, rank)
    dense, indices = dense_by_definition(train), all_indices(shape)
    assert np.allclose(train.full(), dense)
    assert np.allclose(train.at(indices), dense.ravel())
    assert np.allclose(train.at(np.asfortranarray(indices, dtype=np.int16)), dense.ravel())
    assert np.allclose(train.fibers(indices[-1], 0)[0], dense[:, *indices[-1, 1:]])


@given(shapes, seeds)
def test_algebra_matches_dense_arithmetic(shape, seed):
    rng = np.random.default_rng(seed)
    a, b = random_train(rng, shape, 2), random_train(rng, shape, 3)
    x, y = a.full(), b.full()
    assert np.allclose((a + np.float64(2) * b - 1).full(), x + 2 * y - 1)
    assert np.allclose((3 - a * b / 2).full(), 3 - x * y / 2)
    assert np.allclose([a.dot(b), a.norm(), a.sum()], [np.vdot(x, y), np.linalg.norm(x), x.sum()])


@given(shapes, seeds, st.sampled_from([0, 1e-8, 0.1, 0.5]))
def test_rounding_and_svd_stay_within_their_tolerance(shape, seed, rtol):
    train = random_train(np.random.default_rng(seed), shape, 4)
    dense = train.full()
    for result in (train.round(rtol=rtol), ttfit.tt_svd(dense, rtol=rtol)):
        assert np.linalg.norm(result.full() - dense) <= (rtol + 1e-13) * np.linalg.norm(dense)


def test_ranks_are_those_of_the_unfoldings():
    train = random_train(np.random.default_rng(0), (6, 7, 8, 30, 40), 3)
    assert (
        (train + train).round(1e-12).ranks
        == ttfit.tt_svd(train.full(), rtol=1e-12).ranks
        == (1, 3, 3, 3, 3, 1)
    )


@pytest.mark.parametrize("centre", range(4))
def test_orthogonalisation(centre):
    train = random_train(np.random.default_rng(0), (4, 5, 4, 5), 3)
    result = train.orthogonalize(centre)
    assert np.allclose(result.full(), train.full())
    for k, core in enumerate(result.cores):
        matrix = core.reshape(-1, core.shape[2]) if k < centre else core.reshape(len(core), -1).T
        assert k == centre or np.allclose(matrix.T @ matrix, np.eye(matrix.shape[1]))


def test_a_thousand_dimensions_neither_overflow_nor_lose_accuracy():
    rng = np.random.default_rng(0)
    train = ttfit.TensorTrain(1 + 0.01 * rng.normal(size=(1, 10, 1)) for _ in range(1_000))
    doubled, indices = (train + train).round(1e-10), rng.integers(10, size=(20, 1_000))
    assert max(doubled.ranks) == 1
    assert np.allclose(doubled.at(indices), 2 * train.at(indices))
    assert train.rms() == pytest.approx(np.prod([np.sqrt(np.mean(core**2)) for core in train.cores]))


@pytest.mark.parametrize("scale", [0.0, 1e-200, 1e200])
def test_rounding_at_extreme_scales(scale):
    train = random_train(np.random.default_rng(0), (4, 4, 4), 2)
    rounded = (scale * train + scale * train).round(1e-10)
    assert rounded.ranks == (train.ranks if scale else (1, 1, 1, 1))
    assert np.allclose(rounded.full(), 2 * scale * train.full(), atol=0)


def test_an_svd_that_fails_to_converge_is_redone(monkeypatch):
    def failing(*_, **__):
        raise np.linalg.LinAlgError("SVD did not converge")

    train = random_train(np.random.default_rng(0), (4, 4, 4), 2)
    monkeypatch.setattr(np.linalg, "svd", failing)
    assert np.allclose(train.round(1e-12).full(), train.full())


@given(st.integers(1, 5), st.integers(0, 20), seeds)
def test_maxvol_rows_dominate(rank, extra, seed):
    matrix = np.random.default_rng(seed).normal(size=(rank + extra, rank))
    assert np.abs(matrix @ np.linalg.inv(matrix[ttfit.maxvol(matrix)])).max() <= 1.011


@pytest.mark.parametrize("asked", [3, 5])
def test_skeleton_recovers_a_matrix_of_low_rank(asked):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 20))
    found = ttfit.skeleton(matrix, asked)
    assert np.allclose(found.left @ found.right, matrix)
    assert np.array_equal(found.left, matrix[:, found.columns])


def test_cores_pass_to_and_from_teneva():
    import teneva

    theirs, indices = teneva.rand([4, 5, 6], 3, seed=0), all_indices((4, 5, 6))
    ours = ttfit.TensorTrain(theirs)
    assert np.allclose(ours.at(indices), teneva.get_many(theirs, indices))
    assert np.allclose(
        teneva.full(teneva.truncate(teneva.add(ours.cores, ours.cores), 1e-12)), 2 * ours.full()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.at([[0, 3]]), "outside"),
        (lambda t: t.at([[-1, 0]]), "outside"),
        (lambda t: t.at([[0.5, 0]]), "integers"),
        (lambda t: t.at([[0, 0, 0]]), r"expected \(m, 2\)"),
        (lambda t: t.round(-1), "rtol"),
        (lambda t: t + ttfit.TensorTrain.constant((3, 4), 1), "different shapes"),
        (lambda t: ttfit.TensorTrain([np.ones((1, 2, 2)), np.ones((3, 2, 1))]), "core 1"),
        (lambda t: ttfit.tt_svd([[1, np.nan]]), "NaN"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ttfit.InputError, match=message):
        call(ttfit.TensorTrain.constant((3, 3), 1))


@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5, 9, 21, 45])
def test_entries_are_products_of_matrices_at_any_rank(rank):
    rng = np.random.default_rng(rank)
    train = random_train(rng, (3, 900, 2, 700, 4), rank)
    indices = rng.integers(train.shape, size=(150, 5))
    expected = [
        np.linalg.multi_dot([core[:, i] for core, i in zip(train.cores, row)]).item() for row in indices
    ]
    assert np.allclose(train.at(indices), expected)
    indices[140, 2] = -1
    with pytest.raises(ttfit.InputError, match=rf"index \[{indices[140, 0]}, {indices[140, 1]}, -1"):
        train.at(indices)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ttfit
from ttfit.analysis.sensitivity import curve_points, pair_effect
from ttfit.model.basis import Polynomials, quadrature
from ttfit.model.copula import correlated
from ttfit.model.domain import Domain
from ttfit.regression.features import Features

CASES = [
    (stats.norm(2, 0.1), None),
    (stats.norm(2, 0.1), (1.9, 2.2)),
    (stats.norm(), (3, None)),
    (stats.lognorm(0.5, scale=3), None),
    (stats.gumbel_r(5e4, 6e3), None),
    (stats.beta(0.5, 3), None),
    (stats.uniform(-1, 3), None),
    (stats.expon(), (None, 2)),
]


def sum_of_normals(count, correlation=0.0, log_std=None):
    """The exact model of the sum. The first two inputs may be correlated."""
    axes = [
        ttfit.Axis(
            distribution=stats.norm(), correlation={"x1": correlation} if k == 1 and correlation else None
        )
        for k in range(count)
    ]
    core = np.zeros((2, 2, 2))
    core[0, 0, 0], core[1, 0, 1], core[0, 1, 1] = 1, 1, axes[0].bounds[1]
    train = ttfit.TensorTrain([core[:1], *[core] * (count - 2), core[:, :, 1:]])
    return ttfit.Model(train, axes, [Polynomials(1)] * count, log_std=log_std)


@pytest.mark.filterwarnings("ignore:.*ibeta")  # SciPy warns of a beta quantile within 1e-15 of zero
@pytest.mark.parametrize(("frozen", "interval"), CASES)
def test_quadrature_and_features_follow_the_distribution(frozen, interval):
    axis = ttfit.Axis(distribution=frozen, range=interval)
    low, high = interval or (None, None)
    unit, weights = quadrature(axis, np.array([-1, -0.1, 1.0]), 30)
    mean = frozen.expect(lb=low, ub=high, conditional=True, epsabs=0) if interval else frozen.mean()
    assert weights @ axis.from_unit(unit) == pytest.approx(mean, rel=1e-6)
    values = Features(axis).at(unit, 12)
    assert np.allclose((values * weights) @ values.T, np.eye(12), atol=1e-6)
    unit = np.linspace(-0.7, 0.7, 9)
    assert np.allclose(axis.to_unit(axis.from_unit(unit)), unit, atol=1e-8)
    steps = axis.from_unit(unit + 1e-5) - axis.from_unit(unit - 1e-5)
    assert np.allclose(axis.unit_slope(axis.from_unit(unit)) * steps, 2e-5, rtol=1e-4, atol=0)


def test_a_family_without_a_formula_for_its_quantiles_is_tabulated():
    frozen, shares = stats.exponnorm(1.5), np.linspace(1e-4, 1 - 1e-4, 100_000)
    assert np.allclose(frozen.cdf(ttfit.Axis(distribution=frozen).quantile(shares)), shares, atol=1e-6)


@given(
    st.sampled_from(["normal", "lognormal", "gumbel", "gamma", "weibull", "uniform"]),
    st.floats(0.1, 1e9),
    st.floats(0.01, 1),
)
def test_a_mean_and_a_deviation_give_scipys_parameters(family, mean, variation):
    axis = ttfit.Axis(distribution={family: {"mean": mean, "std": variation * mean}})
    [(name, parameters)] = axis.as_dict()["distribution"].items()
    frozen = getattr(stats, name)(**parameters)
    assert (frozen.mean(), frozen.std()) == pytest.approx((mean, variation * mean), rel=1e-6)


def test_a_lognormal_product_has_its_moments_indices_and_tails(tmp_path):
    spreads = np.array([0.1, 0.2, 0.3])
    ttfit.fit(lambda x: x.prod(axis=1), list(map(stats.lognorm, spreads)), budget=80).model.save(
        tmp_path / "m.npz"
    )
    model, truth, parts = (
        ttfit.load(tmp_path / "m.npz"),
        stats.lognorm(np.hypot.reduce(spreads)),
        np.expm1(spreads**2),
    )
    assert (model.mean(), model.integral(), model.variance()) == pytest.approx(
        [truth.mean(), truth.mean(), truth.var()], rel=1e-3
    )
    assert np.allclose(ttfit.sobol(model).first, parts / (np.prod(1 + parts) - 1), atol=3e-3)
    assert np.allclose(ttfit.quantile(model, [1e-4, 0.5, 0.95]), truth.ppf([1e-4, 0.5, 0.95]), rtol=0.01)


@pytest.mark.parametrize(("count", "chance"), [(2, 0.3), (20, 1e-6)])
def test_probabilities_match_the_normal_law(count, chance):
    found = ttfit.probability(sum_of_normals(count), below=stats.norm.ppf(chance) * count**0.5)
    assert found.value == pytest.approx(chance, rel=0.04)
    assert 0.9 * chance < found.low < found.value < found.high < 1.1 * chance


def test_the_interval_moves_the_model_by_its_error_bars():
    found = ttfit.probability(sum_of_normals(4, log_std=np.log(0.2)), above=7)
    assert found == pytest.approx(stats.norm.sf([3.5, 3.7, 3.3]), rel=0.05)
    assert ttfit.probability(sum_of_normals(2), above=50).value == 0


def test_the_copula_sets_samples_moments_and_indices(tmp_path):
    sum_of_normals(3, 0.5).save(tmp_path / "m.npz")
    model = ttfit.load(tmp_path / "m.npz")
    assert np.corrcoef(model.axes.sample(np.random.default_rng(0), 20_000).T)[0, 1] == pytest.approx(
        0.5, abs=0.03
    )
    assert model.variance() == pytest.approx(4, rel=1e-3)
    assert np.allclose(ttfit.sobol(model).first, np.array([1.5, 1.5, 1]) ** 2 / 4, atol=0.02)
    assert np.allclose(ttfit.sobol(model).total, np.array([0.75, 0.75, 1]) / 4, atol=0.02)
    assert ttfit.probability(model, above=8).value == pytest.approx(stats.norm.sf(4), rel=0.04)
    with pytest.raises(ttfit.InputError, match="correlated"):
        model.averaged(["x1"])


def test_a_goal_sends_points_to_a_rare_boundary():
    study = ttfit.Study([stats.norm()] * 2, goal={"above": 5})
    for count in (6, 6, 4):
        x = study.ask(count)
        study.tell(x, x.sum(axis=1))
    assert np.median(np.abs(x.sum(axis=1) - 5)) < 1  # one random point in 400 is so near


@pytest.mark.parametrize(
    ("axis", "correlation", "words"),
    [
        ({"distribution": {"normol": {"mean": 0, "std": 1}}}, None, "did you mean 'normal'"),
        ({"distribution": {"normal": {"mean": 0, "std": 0}}}, None, "positive std"),
        ({"distribution": {"beta": {"a": 1}}}, None, "a, b, loc, scale"),
        ({"distribution": {"beta": {"a": 1, "b": -1}}}, None, "does not allow"),
        ({"distribution": stats.expon(), "range": (-2, -1)}, None, "no probability"),
        ({"distribution": stats.expon(), "points": 5}, None, "takes only"),
        (stats.poisson(3), None, "no continuous"),
        ((0, 1), [["x1", "x2", 0.5]], "with distributions"),
        (stats.norm(), [["x1", "y", 0.5]], "no axis is named 'y'"),
        (stats.norm(), [["x1", "x2", 1]], "between -1 and 1"),
        (stats.norm(), [[1, 0.5], [0.5, 1]], "3 by 3"),
        (stats.norm(), [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]], "positive definite"),
    ],
)
def test_bad_distributions_and_correlations_are_named(axis, correlation, words):
    with pytest.raises(ttfit.InputError, match=words):
        ttfit.Study([axis, stats.norm(), stats.norm()], correlation=correlation)


def test_a_table_takes_distributions_from_a_config(command, write):
    x = Domain([(0, 4), (0, 4)]).sample(np.random.default_rng(0), 40)
    write("runs.csv", "a,b,y\n" + "".join(f"{a},{b},{a + b}\n" for a, b in x))
    axes = "".join(
        f"  - {{name: {name}, distribution: {{normal: {{mean: 1.5, std: 0.5}}}}}}\n" for name in "ab"
    )
    write("c.yaml", f"function: {{table: runs.csv, target: y}}\ngrid:\n{axes}correlation: [[a, b, 0.5]]\n")
    command("fit", "c.yaml")
    model = ttfit.load("results/c/fit/model.npz")
    assert (model.mean(), model.variance()) == pytest.approx((3, 0.75), rel=0.01)


def test_a_pair_effect_follows_the_model_into_the_tails_of_correlated_inputs():
    axes = correlated([stats.norm(), stats.norm()], [[1, 0.3], [0.3, 1]])
    # x + 2y: the unit coordinate of a standard normal input is its value over six.
    train = ttfit.TensorTrain([[[[1.0, 0], [0, 6]]], [[[0.0], [12]], [[1], [0]]]])
    model = ttfit.Model(train, axes, [Polynomials(1)] * 2)
    x, y = (curve_points(model, k, 41) for k in (0, 1))
    assert np.nanmax(np.abs(pair_effect(model, 0, 1) - np.add.outer(x, 2 * y))) < 0.01

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import ttfit
from benchmarks import problems
from tests.conftest import Counting, cube
from ttfit.densities.exploring import Cloud, effective_share
from ttfit.model.domain import Domain

COVARIANCE = 0.04 * np.array([[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]])
NORMAL = stats.multivariate_normal([0.5, -1, 2], COVARIANCE)


@pytest.fixture(scope="module")
def normal():
    return ttfit.density(lambda x: 1_000 + NORMAL.logpdf(x), dict.fromkeys("abc", (-9, 9)), budget=5_000)


def true_share(density, log_p):
    x = density.sample(5_000, seed=11)
    return effective_share(log_p(x) - density.log_pdf(x))


def test_a_normal_density_with_its_marginals_and_conditionals(normal):
    assert normal.log_normalizer == pytest.approx(1_000, abs=4 * normal.log_normalizer_error)
    assert np.allclose(np.cov(normal.sample(50_000).T), COVARIANCE, atol=2e-3)
    pair = stats.multivariate_normal([2, 0.5], COVARIANCE[np.ix_([2, 0], [2, 0])])
    x = pair.rvs(200, random_state=0)
    assert np.median(np.abs(normal.marginal(["c", "a"]).log_pdf(x) - pair.logpdf(x))) < 0.03
    assert np.allclose(normal.marginal(["c", "a"]).sample(20_000).mean(0), [2, 0.5], atol=0.01)
    conditional = normal.marginal(["a", "b"]).given({"b": -0.8})
    draws = conditional.sample(20_000)
    assert (draws.mean(), draws.std()) == pytest.approx((0.5 + 0.6 * 0.2, 0.16), abs=0.01)
    assert conditional.log_normalizer == pytest.approx(1_000 + stats.norm(-1, 0.2).logpdf(-0.8), abs=0.05)
    assert normal.log_pdf([10, 0, 0])[0] == -np.inf


@settings(max_examples=6)
@given(st.integers(0, 999))
def test_draws_follow_the_density_exactly(normal, seed):
    single = normal.marginal(["abc"[seed % 3]])
    x = np.linspace(-9, 9, 20_001)
    shares = integrate.cumulative_trapezoid(np.exp(single.log_pdf(x)), x, initial=0)
    assert shares[-1] == pytest.approx(1, abs=1e-3)
    assert stats.kstest(single.sample(20_000, seed)[:, 0], lambda v: np.interp(v, x, shares)).pvalue > 1e-4


def test_a_file_gives_the_same_density_and_is_no_model(normal, tmp_path):
    for density in (normal, normal.marginal(["c", "a"])):
        density.save(tmp_path / "d.npz")
        loaded = ttfit.load(tmp_path / "d.npz")
        assert np.allclose(loaded.sample(50), density.sample(50))
        assert (loaded.log_normalizer, loaded.effective_share) == (
            density.log_normalizer,
            density.effective_share,
        )
    with pytest.raises(ttfit.InputError, match="holds a density"):
        ttfit.minimize(tmp_path / "d.npz")


def test_the_banana_from_few_evaluations():
    banana, counted = problems.banana(), Counting(problems.log_banana)
    density = ttfit.density(counted, banana.axes, budget=20_000, seed=4)
    assert len(counted.points) == density.evaluations < 6_000
    assert np.exp(density.log_normalizer) == pytest.approx(banana.integral, rel=0.01)
    assert density.effective_share == pytest.approx(true_share(density, problems.log_banana), abs=0.03)
    assert density.effective_share > 0.95


@pytest.mark.parametrize("seed", range(2))
def test_a_narrow_mode_beside_a_wide_one_keeps_its_mass(seed):
    density = ttfit.density(*problems.two_modes(seed), seed=seed)
    assert np.mean(density.sample(20_000).sum(1) > 0) == pytest.approx(0.3, abs=0.02)
    assert abs(density.log_normalizer) < 0.02 and density.effective_share > 0.9


def test_categories_integers_and_a_logarithmic_axis():
    axes = {
        "kind": ["a", "b"],
        "n": ttfit.Axis(range=(0, 20), integer=True),
        "rate": ttfit.Axis(range=(0.01, 50), scale="log"),
    }

    def log_p(x):
        n, rate = x[:, 1:].astype(float).T
        return (
            np.log(np.where(x[:, 0] == "a", 1, 3))
            + stats.poisson(rate).logpmf(n)
            + stats.gamma(3).logpdf(rate)
        )

    density = ttfit.density(log_p, axes, budget=10_000)
    assert np.exp(density.log_normalizer) == pytest.approx(4, rel=0.01)
    assert np.exp(density.marginal(["kind"]).log_pdf(["a", "b"])) == pytest.approx([0.25, 0.75], abs=0.01)
    assert density.given({"n": 5, "kind": "b"}).sample(20_000).mean() == pytest.approx(4, rel=0.03)


def test_minus_infinity_is_no_mass():
    def log_p(x):
        return np.where(x[:, 0] > 0.2, -((x**2).sum(1)) / 0.18, -np.inf)

    density = ttfit.density(log_p, cube(2, None, -2, 2), budget=4_000)
    assert np.mean(density.sample(5_000)[:, 0] < 0.2) < 0.01
    assert np.exp(density.log_normalizer) == pytest.approx(0.18 * np.pi * stats.norm.sf(2 / 3), rel=0.02)


def test_a_density_beyond_the_budget_says_so():
    def shell(x):
        return -(((x**2).sum(1) - 1) ** 2) / 1e-4

    with pytest.warns(ttfit.PoorFitWarning):
        density = ttfit.density(shell, cube(4, None, -2, 2), budget=2_000)
    assert density.poor and density.evaluations <= 2_000 and true_share(density, shell) < 0.5
    with pytest.raises(ttfit.InputError, match="needs at least"):
        ttfit.density(shell, cube(4), budget=100)


def test_the_commands(command, write):
    write("p.py", "def log_p(x):\n    return -(x[:, 0].astype(float) - (x[:, 1] == '=b')) ** 2 / 2")
    grid = "grid: [{name: '<i>', range: [-7, 7]}, {name: kind, values: [a, '=b']}]"
    write("c.yaml", f"function: {{python: 'p.py:log_p'}}\n{grid}\nbudget: 2000")
    for _ in range(2):
        summary = command("density", "c.yaml", "--json").json
    assert summary == json.loads(Path("results/c/density/summary.json").read_text())
    assert summary["new_evaluations"] == 0
    assert summary["log_normalizer"] == pytest.approx(np.log(2 * np.sqrt(2 * np.pi)), abs=0.02)
    assert "<i>" not in Path("results/c/density/report.html").read_text()
    header, *rows = csv.reader(
        io.StringIO(command("sample", "results/c/density/density.npz", "--count", 4_000).stdout)
    )
    assert header == ["<i>", "kind"] and len(rows) == 4_000
    assert np.mean([float(x) for x, kind in rows if kind == "'=b"]) == pytest.approx(1, abs=0.1)
    assert "holds a density" in command("analyze", "results/c/density/density.npz", status=2).stderr


def test_a_skewed_density_in_a_wide_box_is_resolved():
    def log_p(x):
        return stats.lognorm(1).logpdf(x).sum(1)

    density = ttfit.density(log_p, [(0, 300)] * 3, seed=3)
    assert true_share(density, log_p) > 0.95 and abs(density.log_normalizer) < 0.01


def test_only_a_valley_makes_a_distant_point_another_mode():
    ridge = stats.multivariate_normal([0, 0], [[1, 0.99], [0.99, 1]])
    other = stats.multivariate_normal([4, -4], 0.01)

    def log_p(x):
        return np.logaddexp(ridge.logpdf(x), other.logpdf(x))

    draws, points = ridge.rvs(500, random_state=0), np.array([[5.0, 5], [4, -4]])
    found = Cloud(draws, log_p(draws)).separated(points, log_p(points), log_p, Domain([(-9, 9)] * 2))
    assert found.tolist() == [False, True]


def test_more_nodes_than_evaluations_are_refused():
    with pytest.raises(ttfit.InputError, match="make axes with many nodes continuous"):
        ttfit.density(lambda x: -(x**2).sum(1), cube(2, 100_000), budget=2_000)

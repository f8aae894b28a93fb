"""Control, against Riccati's equations, closed forms and brute force."""

import csv
import io
import shutil

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import ttfit
from benchmarks import plants
from tests.conftest import ROOT, rms
from ttfit.bellman import grid, optimal_runs, policy_iteration, search
from ttfit.bellman.disturbances import Disturbances
from ttfit.bellman.problem import Counter, Problem
from ttfit.regression import gradients

LINE = {
    "step": lambda x, u: 1.2 * x + u,
    "cost": lambda x, u: x[:, 0] ** 2 + u[:, 0] ** 2,
    "states": [(-1, 1)],
    "controls": [(-5, 5)],
}
UNSTABLE = "import numpy as np\nstep = lambda x, u: 1.5 * x + u\ncost = lambda x, u: (x * x + u * u)[:, 0]\n"
CONFIG = "step: plant.py:step\ncost: plant.py:cost\nstates: [[-1, 1]]\n"
CONFIG += "controls: [{name: '<b>', range: [-%s, %s]}]\n"


@pytest.fixture(autouse=True)
def small(monkeypatch):
    """The same methods at smaller sizes."""
    monkeypatch.setitem(grid.FINEST, 2, 121)
    monkeypatch.setattr(search, "JUDGED_RUNS", 64)
    monkeypatch.setattr(optimal_runs, "MOST_ROUNDS", 1)


def relative(found, true):
    return rms(found - true) / rms(true)


@pytest.mark.parametrize(("noise", "discount", "error"), [(0, 1, 1e-9), (0.1, 0.9, 1e-4)])
def test_a_linear_plant_has_riccatis_value(noise, discount, error):
    problem, value = plants.chain(6, noise, discount)
    solution, x = ttfit.control(**problem), plants.uniform(problem, 200)
    assert relative(solution.value(x), value(x)) < error
    assert solution.reason == "exact" and not solution.poor
    assert solution.cost == pytest.approx(
        value(plants.uniform(problem, 10_000)).mean(), abs=5 * solution.cost_error
    )


def test_the_cost_has_a_true_standard_error():
    problem, value = plants.chain(4)
    # A quadratic form's mean over the box is a third of its trace.
    found = [ttfit.control(**problem, seed=seed) for seed in range(8)]
    scores = [(own.cost - value(np.eye(4)).sum() / 3) / own.cost_error for own in found]
    assert 0.4 < rms(np.array(scores)) < 2 and found[0].cost_error < 0.01 * found[0].cost


@pytest.mark.parametrize("horizon", [None, 7])
def test_the_regulators_trains_agree_with_its_matrices(horizon, tmp_path):
    problem = plants.chain(4)[0]
    solution, x = ttfit.control(**problem, horizon=horizon), 12 * plants.uniform(problem, 50)
    solution.save(tmp_path)
    t = np.arange(50) % (horizon or 1)
    assert ttfit.Policy.load(tmp_path)(x, t) == pytest.approx(solution.policy(x, t), abs=1e-8)
    points = np.c_[x, t] if horizon else x
    assert solution.value.model(points, outside="clip") == pytest.approx(solution.value(x, t))


def test_the_interpolation_error_of_a_quadratic_is_known():
    rng, nodes = np.random.default_rng(0), [np.linspace(-1, 1, 9) ** 3, np.linspace(-1, 1, 7)]
    own, x = grid.StateGrid(None, nodes), rng.uniform(-0.4, 0.4, (50, 2))

    def quadratic(x):
        return (x[..., 0] + 2 * x[..., 1]) ** 2

    table = quadratic(own.points)
    linear = scipy.interpolate.interpn(nodes, table.reshape(9, 7), x)
    assert own.interpolation_error(table, own.places(x)) == pytest.approx(linear - quadratic(x))


@settings(max_examples=10)
@given(st.integers(1, 12), st.floats(-1.5, 1.5), st.floats(-0.5, 0.5), st.floats(0.5, 1))
def test_a_finite_horizon_matches_least_squares_over_all_controls(horizon, a, drift, discount):
    solution = ttfit.control(
        lambda x, u: a * x + u + drift,
        LINE["cost"],
        [(-1, 1)],
        [(-50, 50)],
        horizon=horizon,
        discount=discount,
        final_cost=lambda x: (x[:, 0] - 1) ** 2,
    )
    times = np.arange(horizon + 1)
    effect = np.tril(a ** np.abs(times[:, None] - 1.0 - times[:-1]), -1)
    roots = np.sqrt(discount) ** np.r_[times, times[:-1]]
    free = np.r_[0.7 * a**times + drift * effect.sum(axis=1) - (times == horizon), np.zeros(horizon)] * roots
    u, (least,), *_ = np.linalg.lstsq(np.r_[effect, np.eye(horizon)] * roots[:, None], -free)
    assert solution.value([0.7])[0] == pytest.approx(least, rel=1e-5)
    assert solution.simulate([0.7]).controls[:, 0] == pytest.approx(u, abs=1e-5)


def test_a_stock_of_whole_items_matches_the_markov_chain():
    demand, stock, orders = scipy.stats.binom(4, 0.4), np.arange(9.0), np.arange(4.0)

    def step(x, u, w):
        assert np.isin(x, stock).all() and np.isin(u, orders).all() and (w % 1 == 0).all()
        return np.clip(x + u - w, 0, 8)

    def cost(x, u):
        return (np.abs(x - 3) + 2 * (u > 0))[..., 0]

    axes = [ttfit.Axis(range=(0, 8), integer=True)], [list(orders)]
    solution = ttfit.control(step, cost, *axes, disturbances=[demand], discount=0.9)
    x, u, w, value = stock[:, None, None], orders[:, None], np.arange(5), np.zeros(9)
    for _ in range(300):
        totals = cost(x, u) + 0.9 * value[step(x, u, w).astype(int)] @ demand.pmf(w)
        value = totals.min(axis=1)
    assert solution.value(stock) == pytest.approx(value, rel=1e-3)
    assert solution.policy(stock)[:, 0].tolist() == totals.argmin(axis=1).tolist()


def test_shuffled_pendulums_swing_up_and_know_their_cost(tmp_path):
    problem = plants.pendulums(np.array([[2, 1], [0, 3]]))
    solution, x = ttfit.control(**problem, target=np.zeros(4)), plants.uniform(problem, 400)
    costs = plants.simulated(problem, solution.policy, x, 400)
    assert not solution.poor and costs.mean() < 0.6 * solution.baseline_cost
    assert relative(solution.value(x), costs) == pytest.approx(solution.value_error, rel=0.5)
    assert solution.value_error < 0.1
    assert solution.simulate(x, 400).cost == pytest.approx(costs, rel=1e-6)
    turned = x + np.array([2 * np.pi, 0, -4 * np.pi, 0])
    assert solution.value(turned) == pytest.approx(solution.value.model(x))
    solution.save(tmp_path)
    assert ttfit.Policy.load(tmp_path)(turned) == pytest.approx(solution.policy(x), abs=1e-9)


def test_a_nonlinear_value_of_many_states_is_found():
    problem, value = plants.built_backwards(5)
    solution, x = ttfit.control(**problem), plants.uniform(problem, 300)
    assert relative(solution.value(x), value(x)) < 0.02
    assert plants.simulated(problem, solution.policy, x, 100).mean() < 1.02 * value(x).mean()
    assert solution.baseline_cost > 1.03 * solution.cost


def test_runs_correct_the_value_of_a_coarse_grid(monkeypatch):
    monkeypatch.setitem(grid.FINEST, 3, 12)
    monkeypatch.setattr(search, "GRID_ONLY", 3)
    problem = {
        "step": lambda x, u: x + 0.2 * np.column_stack([x[:, 1:], u]),
        "cost": lambda x, u: (x**2).sum(axis=1) + u[:, 0] ** 2,
        "discount": 0.95,
    }
    starts = np.array([[0.5, 0, 0], [0, -0.5, 0.2], [0.3, 0.3, 0.3]])
    solution = ttfit.control(**problem, states=[(-1, 1)] * 3, controls=[(-1, 1)], starts=starts)
    assert solution.history[-1].value_error < solution.history[-2].value_error / 2
    assert solution.cost == pytest.approx(
        plants.simulated(problem, solution.policy, starts, 400).mean(), rel=1e-4
    )


@pytest.fixture
def without_a_grid(monkeypatch):
    monkeypatch.delitem(grid.FINEST, 1)
    monkeypatch.setattr(policy_iteration, "MOST_ROUNDS", 3)
    monkeypatch.setattr(policy_iteration, "STATES", 1_024)


def test_policy_iteration_allows_for_an_uncertain_gain(without_a_grid):
    uncertain = {"step": lambda x, u, w: x + (1 + w) * u, "disturbances": [scipy.stats.norm(0, 1)]}
    solution, p = ttfit.control(**LINE | uncertain, discount=0.9), 0.0
    for _ in range(200):
        gain = 0.9 * p / (1 + 0.9 * 2 * p)
        p = 1 + 0.9 * p * (1 - gain)
    # The regulator, which sees only the mean, has a gain of 0.59.
    assert solution.policy([0.5])[0, 0] == pytest.approx(-0.5 * gain, rel=0.1)
    assert solution.value([0.5])[0] == pytest.approx(0.25 * p, rel=0.1)


def test_policy_iteration_moves_whole_steps_towards_the_goal(without_a_grid):
    walk = {"step": lambda x, u: x + u, "cost": lambda x, u: x[:, 0] ** 2}
    solution = ttfit.control(**walk, states=[list(range(-8, 9))], controls=[[-1, 0, 1]], discount=0.8)
    assert solution.baseline == "constant control"
    assert solution.policy([-8, -3, 3, 8])[:, 0].tolist() == [1, 1, -1, -1]


def test_a_stiff_equation_is_integrated_with_its_cost():
    def rates(x, u):
        return np.column_stack([x[:, 1] - x[:, 0] ** 3, -2_000 * (x[:, 1] - np.sin(x[:, 0])) + u[:, 0]])

    rng, x, u = np.random.default_rng(0), np.array([[0.8, np.sin(0.8)]]), np.array([[0.5]])
    plant = Problem(rates, LINE["cost"], [(-1, 1)] * 2, [(-1, 1)], dt=0.2).plant(Counter(), rng)
    true = scipy.integrate.solve_ivp(
        lambda _, y: np.r_[rates(y[None], u)[0], LINE["cost"](y[None], u)],
        (0, 0.2),
        [*x[0], 0],
        "Radau",
        rtol=1e-8,
    )
    assert np.concatenate(plant.advance(x, u), axis=None) == pytest.approx(true.y[:, -1], abs=3e-3)


def test_the_rule_for_disturbances_has_their_means_and_covariance():
    rule = Disturbances.of([scipy.stats.expon(scale=2), (0, 6), scipy.stats.norm(1, 3)])
    assert rule.weights @ rule.points == pytest.approx([2, 3, 1], rel=1e-3)
    assert np.cov(rule.points.T, bias=True) == pytest.approx(np.diag([4, 3, 9]), abs=2e-3)


@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(0, 3))
def test_a_core_from_gradients_is_the_dense_least_squares_solution(seed, k):
    rng, count = np.random.default_rng(seed), 30
    cores = [rng.normal(size=shape) for shape in ((1, 3, 2), (2, 3, 3), (3, 3, 2), (2, 3, 1))]
    features, slopes = rng.normal(size=(2, 4, count, 3))
    wanted, weights = rng.normal(size=(5, count)), rng.random((2, count))
    samples = gradients.Samples(features, wanted[0], weights[0], slopes, wanted[1:].T, weights[1])

    def rows(core):
        dense = ttfit.TensorTrain([*cores[:k], core, *cores[k + 1 :]]).full()
        factors = ([slopes[i] if i == j else features[i] for i in range(4)] for j in range(-1, 4))
        return np.concatenate([np.einsum("abcd,ma,mb,mc,md->m", dense, *own) for own in factors])

    roots = np.sqrt(weights[[0, 1, 1, 1, 1]]).ravel()
    design = np.array([rows(unit.reshape(cores[k].shape)) for unit in np.eye(cores[k].size)]).T
    problem = gradients.GradientProblem(samples)
    sides = (gradients.Sides(problem, cores, forward).at(k) for forward in (True, False))
    expected = np.linalg.lstsq(design * roots[:, None], wanted.ravel() * roots)[0]
    assert problem.solve(k, *sides, cores[k]).ravel() == pytest.approx(expected, rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("budget", [30_000, 200_000])
def test_the_budget_counts_every_row(budget):
    problem, rows = plants.pendulums(np.array([[0, 1]])), []
    counted = problem | {"step": lambda x, u: rows.append(len(x)) or problem["step"](x, u), "discount": 0.9}
    assert ttfit.control(**counted, budget=budget).evaluations == sum(rows) <= budget


def test_a_target_that_is_not_worth_reaching_is_reported():
    with pytest.warns(ttfit.PoorFitWarning, match="do not reach the target"):
        solution = ttfit.control(**plants.pendulums(np.array([[0, 1]])) | {"discount": 0.5}, target=[0, 0])
    assert solution.poor and solution.missed > 0.2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"discount": 1.1}, "discount must be"),
        ({"final_cost": np.sum}, "needs a horizon"),
        ({"horizon": 10**6}, "between 1 and 2,000"),
        ({"states": [(0, 1)] * 101}, "between 1 and 100"),
        ({"controls": [["on", "off"]]}, "number the categories"),
        ({"disturbances": [(0, 1)]}, "give a discount or a horizon"),
        ({"target": [3]}, "within the states' ranges"),
        ({"target": [0.5]}, "holding the target costs"),
        ({"target": [1], "controls": [(0, 1)], "discount": 0.9}, "no control within the bounds holds"),
        ({"starts": [[np.nan]]}, "finite states"),
        ({"cost": lambda x, u: 1.0}, r"cost returned shape \(\)"),
        ({"step": lambda x, u: x * np.nan}, "NaN or infinity at all"),
        ({"budget": 10}, "too small"),
    ],
)
def test_bad_problems_are_refused(change, message):
    with pytest.raises(ttfit.InputError, match=message):
        ttfit.control(**LINE | change)


def test_the_command_saves_a_policy_that_predict_reads_without_the_plant(command, write, tmp_path):
    write("own/plant.py", UNSTABLE)
    write("own/line.yaml", CONFIG % (0.8, 0.8) + "expect: {cost: 0.1}\n")
    outcome = command("control", "own/line.yaml", "--json", status=3)
    assert not outcome.json["poor"] and "expected cost at most 0.1" in outcome.stderr
    folder = tmp_path / "results/line/control"
    assert "<b>" not in (folder / "report.html").read_text()
    shutil.rmtree("own")
    printed = command("predict", folder / "policy1.npz", write("x.csv", "x1\n0\n0.2\n1\n-30\n")).stdout
    rows = list(csv.DictReader(io.StringIO(printed)))
    gain = 1.5 - 1.5 / (1 + (2.25 + np.sqrt(2.25**2 + 4)) / 2)
    assert [float(row["prediction"]) for row in rows] == pytest.approx([0, -0.2 * gain, -0.8, 0.8], abs=0.01)
    assert [row["outside"] for row in rows] == ["0", "0", "0", "1"]
    command("plot", folder, "--out", "curve.svg")


def test_a_plant_that_cannot_be_held_exits_3(command, write):
    write("plant.py", UNSTABLE)
    outcome = command("control", write("weak.yaml", CONFIG % (0.2, 0.2)), "--json", status=3)
    # The control holds only |x| < 0.4.
    assert outcome.json["diverged"] == pytest.approx(0.6, abs=0.1) and outcome.json["cost"] is None
    assert "diverge" in outcome.stderr


def test_an_interrupt_saves_the_best_policy_so_far(command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(grid, "_stationary", interrupt)
    summary = command("control", ROOT / "configs/pendulum.yaml", "--json", status=130).json
    assert summary["reason"] == "interrupted" and summary["cost"] == summary["baseline_cost"]
    assert ttfit.Policy.load("results/pendulum/control")([[0.1, 0]])[0, 0] < 0


def test_a_config_error_names_its_line(command, write):
    write("plant.py", UNSTABLE)
    for line, message in (("discont: 0.9", "did you mean 'discount'"), ("target: [7]", "within the states")):
        said = command("control", write("bad.yaml", CONFIG % (1, 1) + line), status=2).stderr
        assert message in said and "line 5" in said


def test_a_smooth_plant_of_four_states_needs_no_grid():
    problem, value = plants.built_backwards(4)
    solution, x = ttfit.control(**problem), plants.uniform(problem, 300)
    assert relative(solution.value(x), value(x)) < 0.01 and solution.evaluations < 10**6

"""Few evaluations, ask and tell, goals, and the next rows of a table."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttfit
from tests.conftest import Counting, cube, fresh_error, noisy, rms
from ttfit.model.domain import Domain
from ttfit.regression.als.learner import AlsLearner
from ttfit.regression.coefficients import model_from_features
from ttfit.regression.kernel.learner import KernelLearner
from ttfit.regression.kernel.likelihood import Likelihood, Parameters
from ttfit.regression.learner import Effort, Learned
from ttfit.regression.polynomial.learner import PolynomialLearner
from ttfit.regression.state import FitState
from ttfit.study.greedy import most_informative

AXES = {"t": (20, 80), "alloy": ["brass", "steel"], "layers": ttfit.Axis(range=(1, 6), integer=True)}


def loss(x):
    t, layers = x[:, 0].astype(float), x[:, 2].astype(float)
    return ((t - 63) / 20) ** 2 + 0.3 * (x[:, 1] == "brass") + 0.1 * (layers - 2) ** 2


def bowl(x):
    return ((x - 0.3) ** 2).sum(1) + 0.3 * np.sin(3 * x[:, 0] - 0.9) ** 2


@pytest.mark.parametrize(
    "learner", [PolynomialLearner(), AlsLearner(), KernelLearner(True), KernelLearner(False)]
)
def test_each_learner_fits_and_is_the_same_function_as_a_train(learner):
    domain, rng = Domain([(0, 1), (0, 1), ["a", "b", "c"]]), np.random.default_rng(0)
    x, new = domain.sample(rng, 200), domain.sample(rng, 500)
    truth = [np.exp(points[:, 0] * points[:, 1] - points[:, 2] / 2) for points in (x, new)]
    state = FitState.blank(domain)
    data = state.at(x).replaced(truth[0] + 0.01 * rng.normal(size=200))
    earlier = PolynomialLearner().fit(data, Learned([], state.warm), Effort(0.3))
    surrogate = learner.fit(data, earlier, Effort(0.3)).candidates[1].surrogate
    predicted, std = surrogate.predict(state.at(new)), np.sqrt(surrogate.variance(state.at(new)))
    assert rms(predicted - truth[1]) < min(0.05, 3 * rms(std))
    model = model_from_features(surrogate.to_train([2, 0, 1]), state.features, [2, 0, 1], domain)
    assert rms(model.evaluate(new) - predicted) < 0.3 * rms(std)


@settings(max_examples=10)
@given(st.integers(0, 999), st.booleans(), st.integers(8, 15))
def test_the_likelihoods_derivatives_match_differences(seed, smooth, count):
    rng = np.random.default_rng(seed)
    places = np.vstack([rng.uniform(-1, 1, (2, count)), rng.integers(3, size=count) - 1])
    likelihood = Likelihood(places, np.array([False, False, True]), rng.random(count), np.ones(count), smooth)
    at = np.concatenate(Parameters.usual(3, smooth)) + 0.3 * rng.normal(size=12)

    def deviance(vector):
        return likelihood.deviance(Parameters(*np.split(vector, [3, 6, 9, 11])))

    differences = [(deviance(at + step)[0] - deviance(at - step)[0]) / 2e-5 for step in 1e-5 * np.eye(12)]
    # Categories do not bend.
    assert np.delete(np.concatenate(deviance(at)[1]) - differences, 8) == pytest.approx(0, abs=1e-4)


@given(st.integers(0, 999))
def test_greedy_choices_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    root, weights = rng.normal(size=(9, 6)), rng.random(9)
    covariance, chosen = root @ root.T, [0]

    def left(rows):
        explained = covariance[:, rows] @ np.linalg.solve(
            covariance[np.ix_(rows, rows)] + 0.1 * np.eye(len(rows)), covariance[rows]
        )
        return weights @ (covariance - explained).diagonal()

    for choice in most_informative(covariance, weights, 0.1, taken=1):
        assert choice == min(set(range(9)) - set(chosen), key=lambda row: left([*chosen, row]))
        chosen.append(choice)


@pytest.mark.parametrize(
    "function",
    [lambda x: np.exp(3 * x[:, 0] * x[:, 1] + 2 * x[:, 2]), lambda x: 100 / (1 + np.exp(4 * x.sum(1) - 1))],
    ids=["decades", "yield"],
)
def test_forty_values_are_enough_for_a_transformed_output(function):
    fit = ttfit.fit(function, cube(3), budget=40)
    assert fresh_error(fit, function) < min(0.05 * fit.model.variance() ** 0.5, 2 * fit.holdout_error)


def test_a_study_without_a_goal_asks_for_the_points_of_fit():
    function, study = Counting(bowl), ttfit.Study(cube(2), seed=4)
    ttfit.fit(function, cube(2), budget=20, seed=4)
    x = np.vstack([study.ask(7), study.ask(13)])
    assert list(map(tuple, x.tolist())) == function.points
    study.tell(x[::-1], bowl(x[::-1]))
    assert fresh_error(study.result(), bowl) < 0.2 and not len(study.pending)


def test_results_come_in_any_order_and_a_saved_study_goes_on_the_same(tmp_path):
    first, second = (ttfit.Study(AXES, goal="minimize") for _ in range(2))
    x = first.ask(12)
    y = np.r_[np.nan, loss(x)[1:]]
    first.tell(x[:10], y[:10])
    second.tell(second.ask(12)[9::-1], y[9::-1])
    second.save(tmp_path / "study.json")
    second = ttfit.Study.load(tmp_path / "study.json")
    new = first.ask(4)
    assert new.tolist() == second.ask(4).tolist() and len(second.pending) == 6
    assert len({*map(tuple, np.vstack([x, new]).tolist())}) == 16 and type(new[0, 2]) is int
    fit = second.result()
    assert (fit.evaluations, fit.failed_evaluations) == (10, 1)


@pytest.mark.parametrize("seed", range(2))
def test_a_goal_finds_the_optimum_under_noise_and_claims_no_more(seed):
    function = Counting(noisy(lambda x: -bowl(x), gaussian=0.02, seed=seed))
    fit = ttfit.fit(function, cube(3), budget=40, goal="maximize", seed=seed)
    assert bowl(fit.best.x[None])[0] < 0.02 and len(set(function.points)) == 40
    assert abs(fit.best.value + bowl(fit.best.x[None])[0]) < 3.5 * fit.best.std < 0.07
    assert fresh_error(fit, function.function) < 3 * fit.holdout_error


def test_a_goal_keeps_out_of_a_failing_region():
    fit = ttfit.fit(lambda x: np.where(x[:, 0] > 0, np.nan, bowl(x)), cube(2), budget=35, goal="minimize")
    assert fit.failed_evaluations < 18 and -0.35 < fit.best.x[0] < 0.05


def test_a_threshold_draws_points_to_its_boundary():
    function = Counting(bowl)
    fit = ttfit.fit(function, cube(2), budget=30, goal={"below": 0.5})
    x = fit.model.axes.sample(np.random.default_rng(0), 5_000)
    assert np.median(np.abs(bowl(np.array(function.points[15:])) - 0.5)) < 0.1 and fit.best is None
    assert np.mean((fit.model(x) < 0.5) != (bowl(x) < 0.5)) < 0.015


def test_a_small_grid_is_not_repeated_before_it_is_full():
    study = ttfit.Study([["a", "b", "c"], [1, 2, 4, 8]], goal="maximize")
    study.tell(x := study.ask(7), np.arange(7.0))
    assert len({*map(tuple, np.vstack([x, study.ask(5)]).tolist())}) == 12 and len(study.ask(3)) == 3


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: ttfit.Study(AXES, goal="best"), "goal must be"),
        (lambda: ttfit.Study(AXES).ask(0), "count"),
        (lambda: ttfit.Study(AXES).tell([[30, "tin", 1]], [1]), "no category 'tin'"),
        (lambda: ttfit.Study(AXES).tell([[30, "brass", 1]], [1, 2]), "2 values for 1"),
        (lambda: ttfit.Study(AXES).result(), "no value yet"),
        (lambda: ttfit.Study.load(__file__), "is not a study"),
    ],
)
def test_misuse_is_named(action, message):
    with pytest.raises(ttfit.InputError, match=message):
        action()


def test_suggest_keeps_to_the_table_and_repeats_no_row(command, write):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(100 * rng.dirichlet([2, 2, 2], 40), columns=["a", "b", "c"])
    frame["y"] = -((frame.a - 50) ** 2) - (frame.b - 20) ** 2

    def suggested():
        arguments = ("--target", "y", "--count", "3", "--goal", "maximize")
        return pd.read_csv(
            io.StringIO(command("suggest", write("lab.csv", frame.to_csv(index=False)), *arguments).stdout)
        )

    first = suggested()
    assert first.sum(axis=1).tolist() == pytest.approx([100] * 3, abs=1e-2)
    assert np.hypot(first.a - 50, first.b - 20).min() < 10
    frame = pd.concat([frame, first])
    assert not set(suggested().a) & set(frame.a)


def test_suggest_on_a_given_grid_and_its_errors(command, write):
    table = write("lab.csv", "T;solvent;y\n20;water;1,5\n30;water;2,5\n25;=oil;1,0\n")
    grid = write(
        "grid.yaml",
        "grid:\n- {name: T, range: [0, 100], integer: true}\n"
        "- {name: solvent, values: [water, '=oil', acid]}\n",
    )
    rows = pd.read_csv(
        io.StringIO(command("suggest", table, "--target", "y", "--count", "6", "--grid", grid).stdout)
    )
    assert rows["T"].max() > 50 and "acid" in set(rows.solvent) and "=oil" not in set(rows.solvent)
    assert "goal must be" in command("suggest", table, "--target", "y", "--goal", "up", status=2).stderr


def test_a_config_with_a_goal_and_analyze_with_conditions(command, write, tmp_path):
    write("f.py", "def f(x):\n    return (x[:, 0] - 0.3) ** 2 + x[:, 1]\n")
    config = write(
        "c.yaml",
        "function: {python: 'f.py:f', vectorized: true}\n"
        "grid: {dimensions: 2, range: [0, 1]}\nbudget: 14\ngoal: minimize\n",
    )
    assert command("fit", config, "--out", tmp_path, "--json").json["best"]["x"] == pytest.approx(
        {"x1": 0.3, "x2": 0}, abs=0.05
    )
    model = tmp_path / "fit/model.npz"
    found = command(
        "analyze", model, "--json", "--fix", "x2=0.5", "--bound", "x1=0.5:", "--subject-to", f"{model}<=0.7"
    ).json
    assert [found[key]["value"] for key in ("minimum", "maximum")] == pytest.approx([0.54, 0.7], abs=0.01)
    assert "needs LOW:HIGH" in command("analyze", model, "--bound", "x1=3", status=2).stderr

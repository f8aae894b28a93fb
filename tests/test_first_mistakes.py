"""Mistakes that newcomers make must be explained, and must not spoil later runs."""

from pathlib import Path

import numpy as np
import pytest

import ttfit
from ttfit.errors import EvaluationWarning, TTFitError
from ttfit.evaluation.evaluator import Evaluator
from ttfit.model.domain import Domain
from ttfit.tables.table import Table, measurements

DOMAIN = Domain({"a": (0, 1), "b": (1, 2)})
POINTS = DOMAIN.sample(np.random.default_rng(0), 16)


def test_a_program_that_could_not_start_gets_its_whole_budget_once_it_can(write, tmp_path):
    script = write("run.sh", "#!/bin/sh\necho $2\n")

    def run():
        program = ttfit.Command("./run.sh {a} {b}", tmp_path)
        with Evaluator(program, DOMAIN, store=tmp_path / "store") as evaluator:
            return evaluator.within(POINTS, len(POINTS) + 8), evaluator

    with pytest.raises(TTFitError, match="chmod"):
        run()
    script.chmod(0o755)
    for reused in (0, len(POINTS)):
        (values, _, cost, _), evaluator = run()
        assert np.array_equal(values, POINTS[:, 1]) and cost == len(POINTS)
        assert evaluator.counts.reused == reused and evaluator.last_error is None


def test_an_output_that_is_never_found_is_reported_after_three_runs(tmp_path):
    outputs = {"gain": {"pattern": r"gain (\S+)"}, "loss": {"pattern": r"Loss (\S+)"}}
    with Evaluator(ttfit.Command("echo gain {a} loss {b}", tmp_path, outputs=outputs), DOMAIN) as evaluator:
        with pytest.warns(EvaluationWarning, match=r"(?s)a value for loss\..*matches Loss"):
            evaluator.within(POINTS[:3], 3)
        evaluator.within(POINTS[3:6], 3)
    assert len(evaluator.notes) == 1


@pytest.mark.parametrize(("dimensions", "options"), [(2, {"timeout": 60}), (8, {})])
def test_a_function_of_one_point_never_gives_values_for_a_square_array(dimensions, options):
    def one_point(x):
        return x[0] * x[dimensions - 1]

    domain = Domain([(0, 1)] * dimensions)
    refusal = pytest.raises(TTFitError, match="set vectorized to false")
    with Evaluator(one_point, domain, **options) as evaluator, refusal:
        evaluator.within(domain.sample(np.random.default_rng(0), 30), 100)


@pytest.mark.parametrize(("high", "cut"), [(1, True), (6, False)])
def test_a_range_that_cuts_a_density_off_is_named(command, write, high, cut):
    write("normal.py", "def log_p(x):\n    return -(x**2).sum(axis=1) / 2\n")
    grid = f"[{{name: a, range: [-6, 6]}}, {{name: b, range: [-6, {high}]}}]"
    write("normal.yaml", f"function: {{python: 'normal.py:log_p'}}\ngrid: {grid}\nbudget: 2000\nstore: false")
    said = command("density", "normal.yaml", "--quiet").stderr
    report = Path("results/normal/density/report.html").read_text()
    assert ("off at b = 1, where" in said) == ("cut the density off" in report) == cut


def test_a_config_for_another_command_names_that_command(command):
    command("init", "control")
    command("init", "posterior")
    assert "ttfit control" in command("fit", "pendulum.yaml", status=2).stderr
    assert "ttfit density" in command("control", "epidemic.yaml", status=2).stderr


def test_suggest_says_when_it_has_no_goal(command, write):
    write("runs.csv", "x,y\n0.1,3\n0.5,4\n0.9,2\n1.4,1\n")
    assert "without --goal" in command("suggest", "runs.csv", "--target", "y").stderr
    assert "--goal" not in command("suggest", "runs.csv", "--target", "y", "--goal", "maximize").stderr


@pytest.mark.parametrize(
    ("labels", "last", "rows"),
    [
        ("1 2 3 4 5 6", "Mean,2.5,7\nStd. dev.,1.9,3.7", 6),
        ("S1 S2 S3 S4 S5 S6", "Total:,15,42", 6),
        ("low mid low mid low mid", "Average,,7", 6),
        ("low mid low mid low mid", "max,6,14", 7),
    ],
)
def test_statistics_below_a_table_are_no_measurements(write, labels, last, rows):
    lines = [f"{label},{k},{2 * k + 2}" for k, label in enumerate(labels.split())]
    found = measurements(Table(write("t.csv", "\n".join(["run,x,y", *lines, last]))), "y", ["x"], {})
    assert found.values.tolist() == [2 * k + 2 for k in range(rows)]
    assert any("statistics" in note for note in found.notes) == (rows == 6)


def test_suggest_says_when_it_cannot_read_the_runs_under_way(command, write):
    write("runs.csv", "x,y\n0.1,3\n0.5,4\n0.9,2\n1.4,1\nabout 1,\n")
    assert "suggested again" in command("suggest", "runs.csv", "--target", "y", "--goal", "maximize").stderr


def test_a_file_or_folder_of_the_wrong_kind_gets_advice(command, write):
    write("f.py", "def f(x):\n    return x\n")
    write("results/p/density/report.html", "")
    assert "ttfit init" in command("fit", "f.py", status=2).stderr
    assert "density/report.html" in command("analyze", "results/p", status=2).stderr


@pytest.mark.parametrize("date", ["2026-03-0{}", "0{}.03.2026", "3/{}/2026"])
def test_dates_that_repeat_are_an_input_only_on_request(write, date):
    lines = [f"{date.format(k % 4 + 1)},{a},{b}" for k, (a, b) in enumerate(POINTS)]
    path = write("t.csv", "\n".join(["day,x,y", *lines]))
    assert list(measurements(Table(path), "y", None, {}).columns) == ["x"]
    assert list(measurements(Table(path), "y", None, {"day": "category"}).columns) == ["day", "x"]

import csv
import shlex
from pathlib import Path

import pytest

import ttfit
from ttfit.app import cli, help
from ttfit.app.starters import STARTERS


def next_commands(command, *choice):
    lines = command("init", *choice).stdout.split("\n\n")[0].splitlines()
    return [shlex.split(line)[1:] for line in lines[1:]]


def test_the_default_starter_runs_under_any_name(command):
    [fit] = next_commands(command)
    assert command(*fit, "--json", "--set", "budget=200").json["true_error"] < 0.01
    assert "exists" in command("init", status=2).stderr
    assert next_commands(command, "my files/a b.yaml") == [["fit", "my files/a b.yaml"]]
    assert Path("my files/a b.yaml").exists()


@pytest.mark.parametrize("job", STARTERS)
def test_a_starter_writes_nothing_if_a_file_is_in_its_way(command, write, job):
    mine = write(STARTERS[job][1][-1], "mine")
    assert "exists" in command("init", job, status=2).stderr
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "mine"


def test_the_program_starter_agrees_with_beam_theory(command):
    fit, overview, _ = next_commands(command, "program")
    command(*fit)
    assert "deflection" in command(*overview).stdout
    beam = ttfit.load(overview[1])({"length": 600, "height": 30, "load": 1_000, "material": "steel"})
    assert beam["stress"] == pytest.approx(6 * 1_000 * 600 / 30**3, rel=1e-3)
    assert beam["deflection"] == pytest.approx(4 * 1_000 * 600**3 / (210e3 * 30**4), rel=1e-3)


def test_the_table_starter_suggests_the_best_solvent(command):
    fit, analyze, suggest = next_commands(command, "table")
    assert command(*fit, "--json").json["evaluations"] == 24
    assert command(*analyze, "--json").json["maximum"]["x"]["solvent"] == "ethanol"
    rows = list(csv.DictReader(command(*suggest).stdout.splitlines()))
    assert len(rows) == 4 and rows[0]["solvent"] == "ethanol"


def test_the_posterior_starter_finds_the_rates_behind_its_observations(command):
    density, sample = next_commands(command, "posterior")
    command(*density)
    rows = list(csv.DictReader(command(*sample).stdout.splitlines()))
    assert [float(row["infection"]) for row in rows] == pytest.approx([0.9] * 5, abs=0.07)


def test_the_control_starter_beats_the_linear_regulator(command):
    [control] = next_commands(command, "control")
    summary = command(*control, "--json", "--set", "budget=1.5e6", "--set", "expect=null").json
    assert summary["cost"] < 0.7 * summary["baseline_cost"]


def test_the_paper_starter_draws_its_figure(command):
    *solvers, plot = next_commands(command, "paper")
    for als in solvers:
        command(*als, "--set", "fibers=50", "--set", "sweeps=1", "--set", "expect.true_error=5")
    assert Path(command(*plot).stdout.strip()).read_bytes().startswith(b"\x89PNG")


def test_the_help_lists_every_command_once():
    listed = [name for names in help.SECTIONS.values() for name in names]
    assert sorted(listed) == sorted(one.name or one.callback.__name__ for one in cli.app.registered_commands)

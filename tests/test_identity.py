"""The store must never serve one function's values to another."""

import functools
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest

import ttfit
from tests.conftest import cube


def logged(method):
    @functools.wraps(method)
    def wrapper(*arguments):
        return method(*arguments)

    return wrapper


class Simulator:
    def __init__(self, factor):
        self.factor = factor

    @logged
    def run(self, x):
        return self.factor * x[:, 0]


class Scaled:
    def __init__(self, function, factor):
        functools.update_wrapper(self, function)
        self.factor = factor

    def __call__(self, x):
        return self.factor * self.__wrapped__(x)


def with_attribute(factor):
    def function(x):
        return function.factor * x[:, 0]

    function.factor = factor
    return function


def top(function, store):
    fit = ttfit.svd(function, cube(1, 3), store=store)
    return fit.model([1.0])[0], fit.new_evaluations


@pytest.mark.parametrize(
    "make", [lambda k: Simulator(k).run, lambda k: Scaled(lambda x: x[:, 0], k), with_attribute]
)
def test_state_behind_a_wrapper_counts(make, tmp_path):
    found = [top(make(factor), tmp_path / "s") for factor in (1.0, 100.0, 1.0)]
    assert np.allclose(found, [(1, 3), (100, 3), (1, 0)])


def test_the_main_module_of_a_package_counts(write, tmp_path):
    write("package/__init__.py", "")
    for factor in (1, 100):
        write("package/__main__.py", f"import sys\nprint({factor} * float(sys.argv[1]))")
        program = ttfit.Command([sys.executable, "-B", "-m", "package", "{x1}"], tmp_path)
        assert top(program, tmp_path / "s")[0] == pytest.approx(factor)


def test_a_script_edited_during_a_run_stops_it(write, tmp_path):
    original = 'echo "$1"; if [ -e edit ]; then rm edit; echo "echo 7" > new; mv new s.sh; fi\n'
    write("s.sh", original), write("edit", "")
    program = ttfit.Command("sh s.sh {x1}", tmp_path)
    with pytest.raises(ttfit.TTFitError, match="changed during the run"):
        top(program, tmp_path / "s")
    write("s.sh", original)
    assert top(program, tmp_path / "s") == (pytest.approx(1), 2)


def test_either_version_key_stops_old_values(command, write):
    write("s.sh", 'echo "$1"')
    write("c.yaml", "function: {command: 'sh s.sh {a}', version: a}\ngrid: [{name: a, values: [1, 2]}]")
    runs = [command("svd", "c.yaml", "--json", "--set", f"version={version}") for version in "bbc"]
    assert [run.json["new_evaluations"] for run in runs] == [2, 0, 2]


def test_a_foreign_database_keeps_its_journal(tmp_path):
    with closing(sqlite3.connect(tmp_path / "s")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE theirs (x)")
    before = (tmp_path / "s").read_bytes()
    with pytest.raises(ttfit.InputError, match="not a ttfit store"):
        top(lambda x: x[:, 0], tmp_path / "s")
    assert (tmp_path / "s").read_bytes() == before

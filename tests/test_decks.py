import csv
import io
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import ttfit
from tests.conftest import ROOT
from ttfit.evaluation import deck, store
from ttfit.evaluation.simulators import Failure

PROGRAM = """\
. ./deck.in
[ "$code" = "007" ] || [ "$code" = "{a}" ] || exit 4
echo "Twice = 0"
awk -v a=$a 'BEGIN { OFMT = "%.17g"; if (a < 0.8) print "Twice =", 2 * a; else print "Twice = diverged"
  print "t,v" > "out.csv"; for (t = 0; t < 3; t++) printf "%d,%.17g\\n", t, a + t > "out.csv" }'
"""
CONFIG = r"""
function:
  command: sh run.sh out.csv
  templates: [deck.in]
  outputs:
    Twice: {pattern: 'Twice = (\S+)'}
    trace: {file: out.csv, column: v}
grid:
  - {name: a, range: [0, 1]}
  - {name: code, values: ["007", "{a}"]}
budget: 16
"""


def test_a_deck_goes_through_fit_the_store_predict_eval_and_analyze(command, write):
    write("run.sh", PROGRAM)
    write("deck.in", "a={a}\ncode='{code}' # ${other} {{braces}}\n")
    own = write("out.csv", "mine")
    write("deck.yaml", CONFIG)
    first = command("fit", "deck.yaml", "--json", "--workers", 2).json
    rows = list(csv.DictReader(io.StringIO(command("export", "results/deck").stdout)))
    failed = [row for row in rows if float(row["a"]) >= 0.8]
    assert failed and all(row["Twice"] == "" and "diverged" in row["error"] for row in failed)
    assert all(float(row["trace[2]"]) == float(row["a"]) + 2 for row in rows)
    kept = list(Path("results/deck/runs").glob("*/deck.in"))
    assert len(kept) == len(failed) and kept[0].read_text().endswith("# ${other} {{braces}}\n")
    assert own.read_text() == "mine"

    again = command("fit", "deck.yaml", "--json").json
    assert again["reused_evaluations"] == 16 and again["outputs"] == first["outputs"]
    write("new.csv", "a,code\n0.25,007\n")
    [row] = csv.DictReader(io.StringIO(command("predict", "results/deck", "new.csv").stdout))
    assert [float(row[f"{name} prediction"]) for name in ("Twice", "trace[1]")] == pytest.approx(
        [0.5, 1.25], abs=1e-3
    )
    assert (
        command("eval", "deck.yaml", "--points", 5, "--json").json["models"]["fit"]["outputs"]["trace[0]"]
        < 1e-3
    )
    found = command("analyze", "results/deck/fit/model.npz", "--json").json["outputs"]["trace"]
    assert np.allclose(found["quantiles"], np.add.outer(range(3), [0.05, 0.5, 0.95]), atol=1e-3)
    assert "--output" in command("analyze", "results/deck/fit/model.npz", "--fix", "a=0", status=2).stderr


def test_one_output_is_a_plain_value_and_a_failure_keeps_its_folder(write, tmp_path):
    write("in/deck.txt", b"\xb5 x = {x}\r\n")
    write("extra.dat", "1")
    line = [sys.executable, "-c", "import sys; open(sys.argv[1])", "extra.dat"]
    outputs = {"x": {"file": "in/deck.txt", "pattern": r"x = ([\d.]+)"}}
    program = ttfit.Command(
        line, tmp_path, templates=["in/deck.txt"], outputs=outputs, runs=tmp_path / "runs"
    ).taking(["x"])
    assert program.run([[0.1]]) == [0.1] and not list((tmp_path / "runs").iterdir())
    with pytest.raises(Failure, match="nothing in in/deck"):
        program.run([[-1.0]])
    [kept] = (tmp_path / "runs").glob("*/in/deck.txt")
    assert kept.read_bytes() == b"\xb5 x = -1\r\n"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("templates: [missing.in]", "cannot read"),
        ("templates: [../deck.in]", "relative path"),
        ("templates: [bad.yaml]", "never receives 'a'"),
        ("outputs: {y: {pattern: 'y'}}", "parentheses"),
        ("outputs: {y: {pattern: '('}}", "no regular expression"),
        ("outputs: {y: {column: v}}", "a file and a column"),
        ("outputs: {y: {patern: v}}", "did you mean 'pattern'"),
        ("batch: 5, templates: [bad.yaml]", "neither templates"),
        (f"templates: [{'d, ' * 1_001}]", "between 0 and 1,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_deck_is_refused_before_anything_runs(command, write, keys, words):
    write(
        "bad.yaml", f"function: {{command: ./sim, {keys}}}\ngrid: [{{name: a, range: [0, 1]}}]\nbudget: 9\n"
    )
    assert words in command("fit", "bad.yaml", status=2).stderr
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "content",
    [
        "```\nv\n1\nfailed\n3\n```\n",
        "```csv\nt,v\n0,1\n1,\n2,3\n```",
        "t v\n0 1\n1 nan\n2 3\n~~~\n",
        "t,v\n0,1\nnan,\n2,3\nFinished in 3 s\n",
    ],
)
def test_fences_and_remarks_in_a_result_file_are_no_rows(write, tmp_path, content):
    write("out.txt", content)
    sources = {"v": deck.Source(file="out.txt", column="v")}
    [row] = deck.Reader(sources, tmp_path, b"").results().rows
    assert np.array_equal(row["v"], [1, np.nan, 3], equal_nan=True)


def test_an_interrupted_migration_leaves_the_store_as_it_was(tmp_path, monkeypatch):
    def content():
        with closing(sqlite3.connect(path)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0], set(database.iterdump())

    path = shutil.copy(ROOT / "tests/formats/store-1/store.db", tmp_path)
    version, lines = content()
    with monkeypatch.context() as patch, pytest.raises(ttfit.TTFitError):
        patch.setattr(store, "_SINCE_VERSION_1", (*store._SINCE_VERSION_1, "SELECT * FROM interruption"))
        store.Store(path)
    assert content() == (version, lines) and version == 1
    store.Store(path).close()
    assert content()[0] == 2 and content()[1] > lines


@pytest.mark.skipif(not shutil.which("ngspice"), reason="ngspice is not installed")
def test_the_amplifier_has_the_gain_and_bandwidth_of_its_formulas(command):
    command(
        "fit",
        ROOT / "configs/amplifier.yaml",
        "--set",
        "budget=12",
        "--set",
        "function.outputs.response=null",
    )
    found = ttfit.load("results/amplifier/fit/model.npz")([47e3, 10e3, 3900, 100, 1e-10, 200])
    load, bias = 1 / (1 / 3900 + 1 / 47e3), 1 / (1 / 47e3 + 1 / 10e3)
    emitter = 100 + 0.026 / ((12 * 10 / 57 - 0.66) / (1000 + bias / 200))
    entering = 1 / (1 / bias + 1 / (200 * emitter))
    assert found["gain"] == pytest.approx(
        20 * np.log10(load / emitter * entering / (entering + 600)), abs=0.3
    )
    # The load and the collector's capacitance, which the source sees multiplied by the gain.
    lag = load * 1e-10 + 2e-12 * (load + 600 * load / emitter)
    assert found["bandwidth"] == pytest.approx(1 / (2 * np.pi * lag), rel=0.1)

import base64
import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttfit
from tests.conftest import ROOT, TTFIT
from ttfit.app.experiment import Experiment
from ttfit.app.request import Request

SMALL = """\
function: rosenbrock
grid: {dimensions: 4, range: [-2, 2], points: 11}
noise: {round: 1}
ranks: 3
fibers: [10, 30]
sweeps: 2
budget: 2e4
"""


def test_an_experiment_from_start_to_finish(command, write):
    write("small.yaml", SMALL)
    for name in ("svd", "cross", "als", "fit"):
        summary = command(name, "small.yaml", "--json", *["--set", "budget=700"] * (name == "fit")).json
        folder = Path("results/small", name)
        last = list(csv.DictReader((folder / "curve.csv").read_text().splitlines()))[-1]
        assert summary == json.loads((folder / "summary.json").read_text())
        assert (
            float(last["true_error"]) == summary["true_error"] < 2
            and int(last["evaluations"]) == summary["evaluations"]
        )
        assert list(ttfit.load(folder / "model.npz").ranks) == summary["ranks"]
    for row in command("eval", "small.yaml", "--json").json["models"].values():
        assert row["sampled_error"] == pytest.approx(row["true_error"], abs=4 * row["standard_error"])
        assert row["cross_error"] == pytest.approx(row["true_error"], rel=0.05)
    assert "ε_TTD" in command("eval", "small.yaml", "--model", "results/small/als/model.npz").stdout
    assert "choose one of" in command("analyze", "results/small", status=2).stderr
    command("plot", "results/small", "results/small/als", "--out", "figure.png")
    assert Path("figure.png").read_bytes().startswith(b"\x89PNG")


def test_missed_bounds_exit_3_and_still_save(command, write):
    write("small.yaml", SMALL + "expect: {true_error: 1e-3}")
    assert "expected true_error at most 0.001" in command("als", "small.yaml", "--quiet", status=3).stderr
    assert Path("results/small/als/model.npz").exists()
    assert command("als", "small.yaml", "--quiet", "--set", "expect.true_error=5").stdout == ""
    command("cross", "small.yaml", "--set", "expect=null", "--set", "rtol=1e-9", status=3)


FITTED = [path for path in sorted((ROOT / "configs").glob("*.yaml")) if "function:" in path.read_text()]


@pytest.mark.parametrize("config", FITTED, ids=lambda path: path.stem)
def test_shipped_configs_plan_without_writing(command, config):
    assert (
        command("als" if "paper" in config.name else "fit", config, "--dry-run", "--json").json["evaluations"]
        > 100
    )
    assert not Path("results").exists()


def test_a_dry_run_foresees_the_evaluations(command, write):
    write("c.yaml", SMALL.replace("dimensions: 4", "dimensions: 12").replace("budget: 2e4", ""))
    planned, spent = (
        command("als", "c.yaml", "--json", *more).json["evaluations"] for more in (["--dry-run"], [])
    )
    assert planned == pytest.approx(spent, rel=0.25)


BAD = {
    "unknown key": ("sweeps: 2", "sweps: 2", "line 6: unknown key 'sweps'; did you mean 'sweeps'"),
    "unknown inner key": ("points", "pionts", "line 2: unknown key 'pionts'; did you mean 'points'"),
    "duplicate": ("sweeps: 2", "Ranks: 2", "line 6: duplicate key 'ranks', first set at c.yaml, line 4"),
    "ranks": ("ranks: 3", "ranks: [3, 3]", "line 4: 4 variables need 3 ranks"),
    "zero rank": ("ranks: 3", "ranks: 0", "line 4: ranks must be between 1"),
    "reversed": ("[-2, 2]", "[2, -2]", "line 2: range [2, -2] is reversed"),
    "matlab range": ("[-2, 2]", "'-2:0.1:2'", "line 2: grid.range"),
    "names as keys": (
        "{dimensions: 4, range: [-2, 2], points: 11}",
        "{a: [0, 1]}",
        "line 2: write grid as a list",
    ),
    "fraction": ("sweeps: 2", "sweeps: 2.5", "line 6: sweeps"),
    "falling": ("[10, 30]", "[30, 10]", "line 5: fibers are cumulative"),
    "function": (
        "rosenbrock",
        "rosenbrok",
        "line 1: there is no built-in function 'rosenbrok'; did you mean",
    ),
    "source": ("rosenbrock", "{comand: x}", "line 1: unknown key 'comand'; did you mean 'command'"),
    "placeholder": ("rosenbrock", "{command: 'sim {x9}'}", "line 1: no axis is named 'x9'"),
    "missing file": ("rosenbrock", "{python: 'no.py:f'}", "line 1: no.py: no such file"),
    "memory": (
        "[10, 30]\nsweeps: 2\nbudget: 2e4",
        "1e7\n",
        "line 5: this many fibers at these ranks needs about",
    ),
    "budget": ("2e4", "20", "line 7: a budget of 20 is too small"),
    "expect": ("sweeps: 2", "expect: {true_eror: 1}", "line 6: cannot expect 'true_eror'; did you mean"),
    "syntax": ("[10, 30]", "[10, 30", "line 6: not valid YAML"),
    "tab": ("sweeps: 2", "expect:\n\tmax_rank: 2", "line 7: not valid YAML: a tab is not allowed"),
    "deep": ("ranks: 3", "ranks: " + "[" * 40 + "]" * 40, "line 4: nested deeper"),
    "very deep": ("ranks: 3", "ranks: " + "[" * 100_000, "line 4: n"),
    "loop": ("ranks: 3", "ranks: &a [*a]", "line 4: nested deeper"),
    "aliases": (
        "ranks: 3",
        "a0: &a0 [1]\n" + "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k},' * 9}]\n" for k in range(12)),
        "line",
    ),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_config_names_file_line_and_cause(command, write, fault):
    old, new, message = BAD[fault]
    text = SMALL.replace(old, new)
    write("c.yaml", text.replace("dimensions: 4", "dimensions: 400") if fault == "memory" else text)
    earlier = write("results/c/als/summary.json", "earlier")
    assert f"c.yaml, {message}" in command("als", "c.yaml", status=2).stderr
    assert earlier.read_text() == "earlier"


def test_other_bad_input(command, write):
    write("c.yaml", SMALL)
    assert (
        "--set grid.points=0: points must be"
        in command("als", "c.yaml", "--set", "grid.points=0", status=2).stderr
    )
    assert "line 2: the SVD of" in command("svd", "c.yaml", "--set", "grid.dimensions=30", status=2).stderr
    assert "cannot read no.yaml" in command("fit", "no.yaml", status=2).stderr
    assert "not a writable folder" in command("fit", "c.yaml", "--out", "c.yaml/x", status=2).stderr
    assert "holds no model" in command("eval", "c.yaml", status=2).stderr
    assert "larger than the limit" in command("fit", write("big.yaml", "#" * 2**21), status=2).stderr


@pytest.mark.parametrize("setting", ["grid.dimensions=1e6", "grid.points=1e9", "ranks=1e5", "fibers=1e7"])
def test_refusals_are_quick_under_a_cap_on_memory(write, tmp_path, setting):
    write("c.yaml", SMALL.replace("budget: 2e4", ""))
    capped = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", *TTFIT, "als", "c.yaml", "--set", setting]
    done = subprocess.run(capped, cwd=tmp_path, capture_output=True, text=True, timeout=30)
    assert done.returncode == 2 and done.stderr.startswith(f"ttfit: --set {setting}")


def test_scalars_mean_what_people_mean(write):
    text = "function: {command: 'sim {a} {b} {c}'}\nRTOL: 1e-3\nbudget: 1e6\ngrid:\n"
    text += "- {name: a, values: [no, on]}\n- {name: b, values: [1e3, 5]}\n- {name: c, values: ['1', '01']}"
    experiment = Experiment(Request(write("c.yaml", text.encode("utf-16"))))
    assert (experiment.config.rtol, experiment.config.budget) == (0.001, 1_000_000)
    assert [axis.values for axis in experiment.domain] == [("no", "on"), (5, 1_000), ("1", "01")]


KEYS = "function grid noise ranks fibers degree budget seed expect name range points values dimensions add"
SCRAPS = st.recursive(
    st.sampled_from(
        [
            "0",
            "-1",
            "3",
            "1e9",
            "1e999",
            "nan",
            "2.5",
            "log",
            "piston",
            "quadratic",
            "~",
            "''",
            "*a",
            "&a x",
            "é",
        ]
    ),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3).map(
            lambda d: "{" + ", ".join(f"{k}: {v}" for k, v in d.items()) + "}"
        )
    ),
    max_leaves=6,
)
PATHS = st.sampled_from(
    [*KEYS.split()[:9], *(f"{a}.{b}" for a in ("grid", "function", "fibers") for b in KEYS.split()[7:])]
)


@given(st.binary(max_size=60) | st.just(SMALL.encode()), st.lists(st.tuples(PATHS, SCRAPS), max_size=2))
def test_any_config_gives_a_job_or_a_named_error(tmp_path, content, overrides):
    (path := tmp_path / "c.yaml").write_bytes(content)
    for method in ("als", "fit"):
        try:
            assert (
                Experiment(Request(path, overrides=["=".join(pair) for pair in overrides]))
                .job(method)
                .plan()
                .evaluations
                > 0
            )
        except ttfit.InputError as error:
            assert "c.yaml" in str(error) or "--set" in str(error)


@pytest.mark.parametrize("name", ["svd", "cross"])
def test_a_dense_array(command, name):
    dense = np.sin(np.indices((6, 1, 7, 8)).sum(0))
    np.save("array.npy", dense)
    assert command(name, "array.npy", "--json").json["ranks"] == [1, 2, 2, 2, 1]
    assert np.allclose(ttfit.load(f"results/array/{name}/model.npz").train.full(), dense)


def test_names_stay_text_in_the_report_and_in_csv(command, write):
    rng, names = np.random.default_rng(0), ["<script>alert(1)</script>", "=cmd|$x_{$", "[/y]\x1b[2J"]
    rows = [(a, kind, a * len(kind)) for a, kind in zip(rng.random(80), rng.choice(["=1+1", "<b>"], 80))]
    write("t.csv", "\n".join(",".join(map(str, row)) for row in [names, *rows]))
    fitted = command("fit", "t.csv", "--target", "3")
    assert "\x1b" not in fitted.stderr + command("analyze", "results/t/fit/model.npz").stdout
    page = Path("results/t/fit/report.html").read_text()
    images = [base64.b64decode(part.split('"')[0]).decode() for part in page.split("base64,")[1:]]
    assert len(images) == 6 and "&lt;script&gt;" in page
    assert all("<script" not in text and "<b>" not in text for text in (page, *images))
    findings = json.loads(Path("results/t/fit/analysis.json").read_text())
    assert findings["maximum"]["x"][names[1]] == "=1+1" and findings["linear_error"] > 0.05
    cells = [
        cell
        for row in csv.reader(command("predict", "results/t/fit/model.npz", "t.csv").stdout.splitlines())
        for cell in row
    ]
    assert "'=1+1" in cells and not any(cell.startswith("=") for cell in cells)


def test_predict_matches_names_and_flags_rows(command, write):
    ttfit.fit(
        lambda a, b: a * len(b), {"a": (0, 1), "b": ["x", "yy"]}, budget=100, vectorized=False
    ).model.save("m.npz")
    write("t.csv", "note; B ;A\nfirst;yy;0,25\nsecond;x;7\nthird;x;\n")
    rows = list(csv.DictReader(command("predict", "m.npz", "t.csv").stdout.splitlines()))
    assert [float(row["prediction"]) for row in rows[:2]] == pytest.approx([0.5, 1])
    assert [(row["note"], row["A"], row["outside"]) for row in rows] == [
        ("first", "0.25", "0"),
        ("second", "7", "1"),
        ("third", "", "0"),
    ]
    assert rows[2]["prediction"] == ""
    assert "'zz'" in command("predict", "m.npz", write("u.csv", "a,b\n0.1,zz"), status=2).stderr
    assert (
        "no column is named 'b'" in command("predict", "m.npz", write("v.csv", "a,c\n0.1,x"), status=2).stderr
    )


def test_an_interrupt_in_a_destructor_is_not_lost():
    script = """
import time, ttfit.app.cli as cli
class Unlucky:
    def __del__(self):
        raise KeyboardInterrupt
def run():
    try:
        Unlucky()
        time.sleep(5)
    except KeyboardInterrupt:
        raise SystemExit(130)
cli.run = run
cli.main()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 130

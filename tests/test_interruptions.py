"""Kills, Ctrl-C, full disks and damaged stores lose no evaluation."""

import json
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest

import ttfit
from tests.conftest import ROOT, TTFIT, cube, fresh_error
from tests.test_simulators import GRID, LOGGED, evaluate, gone, lines, wait_for


def start(tmp_path, *arguments):
    return subprocess.Popen(
        [*TTFIT, "fit", "c.yaml", *arguments],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job inherits an ignored SIGINT, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def logged_experiment(write, sleep, budget):
    write("sim.py", LOGGED.format(sleep=sleep))
    write("c.yaml", f"function: {{python: sim.py:f, vectorized: false}}\nbudget: {budget}\n{GRID}")


def test_twenty_kills_lose_no_finished_evaluation(command, write, tmp_path):
    logged_experiment(write, 0.002, 400)
    rng, calls = random.Random(0), tmp_path / "calls"
    for _ in range(20):
        goal, process = len(lines(calls)) + rng.randint(1, 12), start(tmp_path)
        wait_for(lambda goal=goal: len(lines(calls)) >= goal)
        time.sleep(0.004 * rng.random())
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.communicate()
        wait_for(lambda family=family: all(gone(child.pid) for child in family), 10)
    resumed = command("fit", "c.yaml", "--json").json
    # Each kill costs the evaluation in flight, and the check of the store when the run resumes.
    assert len(set(lines(calls))) == 400 and len(lines(calls)) <= 400 + 20 * (1 + 3)
    assert (
        command("fit", "c.yaml", "--json", "--out", "unbroken").json["holdout_error"]
        == resumed["holdout_error"]
    )


def test_ctrl_c_saves_the_best_model_so_far(write, tmp_path):
    logged_experiment(write, 0.003, 10_000)
    process = start(tmp_path, "--json", "--workers", "2")
    wait_for(lambda: len(lines(tmp_path / "calls")) > 200)
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate()
    assert (
        process.returncode == 130
        and "Traceback" not in errors
        and json.loads(output)["reason"] == "interrupted"
    )
    assert ttfit.load(tmp_path / "results/c/fit/model.npz")([0.5, 1]) == pytest.approx(np.sin(1.5), abs=0.02)


def test_two_runs_at_once_do_no_harm(command, write, tmp_path):
    logged_experiment(write, 0.001, 250)
    outputs = [process.communicate()[0] for process in [start(tmp_path, "--json") for _ in range(2)]]
    third = command("fit", "c.yaml", "--json").json
    assert third["new_evaluations"] == 0
    assert {json.loads(output)["holdout_error"] for output in outputs} == {third["holdout_error"]}


def test_a_full_disk_is_a_clear_error_and_destroys_nothing(command, write, tmp_path):
    write("sim.py", "import numpy as np\ndef f(x): return x[:, 0] + 0.01 * np.sin(1e9 * x[:, 1])")
    write("c.yaml", f"function: {{python: sim.py:f}}\nbudget: 200\n{GRID}")
    command("fit", "c.yaml")
    model = (tmp_path / "results/c/fit/model.npz").read_bytes()
    limited = subprocess.run(
        ["sh", "-c", 'ulimit -f 200; exec "$@"', "sh", *TTFIT, "fit", "c.yaml", "--set", "budget=20000"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert limited.returncode == 1 and "disk full" in limited.stderr and "Traceback" not in limited.stderr
    assert (tmp_path / "results/c/fit/model.npz").read_bytes() == model
    assert command("fit", "c.yaml", "--json").json["new_evaluations"] == 0


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:5000], "damaged"),
        (lambda data: data[:-4096] + b"\xff" * 4096, "damaged"),
        (lambda data: b"notes" * 100, "damaged"),
        (lambda data: data[:63] + b"\x03" + data[64:], "upgrade ttfit"),
        (lambda data: data[:68] + b"else" + data[72:], "not a ttfit store"),
    ],
)
def test_a_damaged_store_is_named_and_left_alone(tmp_path, spoil, message):
    evaluate(lambda x: x[:, 0], store=(path := tmp_path / "s"))
    path.write_bytes(content := spoil(path.read_bytes()))
    with pytest.raises(ttfit.InputError, match=message):
        evaluate(lambda x: x[:, 0], store=path)
    assert path.read_bytes() == content


def test_a_store_of_format_1_still_serves(command, tmp_path):
    shutil.copytree(ROOT / "tests/formats/store-1", tmp_path, dirs_exist_ok=True)
    shutil.copy("store.db", "evaluations.sqlite")
    assert command("svd", "config.yaml", "--json", "--out", ".").json["new_evaluations"] == 0
    assert "1,0.5,brass,-1.0," in command("export", ".").stdout


def test_dask_with_a_worker_killed_mid_run(command, write, tmp_path):
    from distributed import LocalCluster

    logged_experiment(write, 0.01, 200)
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=60
    ) as cluster:
        process = start(tmp_path, "--json", "--dask", cluster.scheduler_address)
        wait_for(lambda: len(lines(tmp_path / "calls")) > 30)
        psutil.Process(cluster.workers[0].pid).kill()
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        with cluster.get_client() as client:
            fit = ttfit.cross(
                lambda x: np.sin(x.sum(1)), cube(3, 9), executor=client.get_executor(pure=False)
            )
    assert fresh_error(fit, lambda x: np.sin(x.sum(1))) < 1e-10
    summary, local = (
        json.loads(output),
        command("fit", "c.yaml", "--json", "--out", "local", "--workers", 4).json,
    )
    assert summary["failed_evaluations"] == 0 and summary["holdout_error"] == local["holdout_error"]

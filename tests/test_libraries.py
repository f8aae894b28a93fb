"""Libraries as they behave on other systems, and when a cluster lets a run down."""

import runpy
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import numba.core.caching
import numpy as np
import pytest
import yaml
from threadpoolctl import threadpool_info, threadpool_limits

import ttfit
from tests.test_simulators import POINTS, evaluate, stored
from ttfit import limits
from ttfit.app import document
from ttfit.app.experiment import Experiment
from ttfit.app.request import Request
from ttfit.evaluation import dispatch
from ttfit.evaluation.pool import dask_executor
from ttfit.tensor import kernels, threads


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert kernels.compiled(lambda x: x + 1)(1) == 2


def test_a_file_system_without_locks_is_not_called_full(tmp_path, monkeypatch):
    def refuse(*_, **__):
        error = sqlite3.OperationalError("disk I/O error")
        error.sqlite_errorname = "SQLITE_IOERR_LOCK"
        raise error

    monkeypatch.setattr(sqlite3, "connect", refuse)
    with pytest.raises(ttfit.TTFitError, match="file system has no locks"):
        evaluate(lambda x: x[:, 0], store=tmp_path / "s")


def test_help_and_a_missing_argument(command):
    assert "--encoding" in command("fit", "--help").stdout
    assert "Missing argument" in command("fit", status=2).stderr


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_another_thread_can_limit_blas_after_ttfit_has():
    def limited():
        with threadpool_limits(3):
            return blas_threads()

    with threads.serial_blas():
        libraries = threads._libraries(per_thread=False)
    before = [library.num_threads for library in libraries]
    with ThreadPoolExecutor(1) as other:
        try:
            for library in libraries:
                library.set_num_threads(2)
            with threads.serial_blas():
                assert blas_threads() == {1}
            assert other.submit(limited).result() == {3}
        finally:
            for library, count in zip(libraries, before):
                library.set_num_threads(count)


def test_a_limit_that_holds_for_one_thread_is_set_in_each(monkeypatch):
    class LikeMkl(threading.local):
        internal_api, num_threads = "mkl", 2

        def set_num_threads(self, count):
            self.num_threads = count

    library, both = LikeMkl(), threading.Barrier(2, timeout=20)
    monkeypatch.setattr(threads, "_libraries", lambda per_thread: [library] if per_thread else [])
    assert threads.parallel_map(lambda _: (both.wait(), library.num_threads)[1], range(2)) == [1, 1]
    assert library.num_threads == 2


def test_an_undetected_blas_leaves_the_count_to_the_environment(monkeypatch):
    monkeypatch.setattr(threads, "_libraries", lambda per_thread: [])
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    with threads.serial_blas():
        assert threads._thread_count() == 5


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")]
)
def test_the_memory_of_a_container_or_batch_job_counts(write, tmp_path, monkeypatch, line, file):
    write("proc/self/cgroup", f"2:cpu:/\n{line}\n"), write("sys/fs/cgroup/job/step/memory.max", "max\n")
    write(f"sys/fs/cgroup/{file}", "500000000\n")
    monkeypatch.setattr(limits._control_group_limits, "__defaults__", (tmp_path,))
    with pytest.raises(ttfit.InputError, match=r"0\.5 GB are available"):
        limits.require_memory("this", 6e8)


@pytest.mark.parametrize("with_libyaml", [True, False])
def test_merge_keys_and_words_for_true(write, monkeypatch, with_libyaml):
    if not with_libyaml:
        monkeypatch.delattr(yaml, "CBaseLoader", raising=False)
        monkeypatch.setattr(document, "LOADER", runpy.run_path(document.__file__)["LOADER"])
    text = "function: {command: sim, batch: yes}\nstore: no\ngrid:\n"
    text += "- &first {name: a, range: [0, 2], points: 3}\n"
    experiment = Experiment(Request(write("c.yaml", text + "- {<<: *first, name: b}")))
    assert experiment.config.function.batch == 100
    assert [(axis.name, axis.points) for axis in experiment.domain] == [("a", 3), ("b", 3)]
    with pytest.raises(ttfit.InputError, match="line 5: << needs a mapping"):
        Experiment(Request(write("c.yaml", text + "- {<<: first}")))


def test_an_empty_cluster_is_named_and_a_lost_scheduler_stores_no_failure(tmp_path, monkeypatch):
    from distributed import LocalCluster

    def function(a, b):
        return a + b

    def close_the_cluster(note, *_):
        notes.append(note)
        cluster.close()

    notes, options = [], {"store": tmp_path / "s", "vectorized": False}
    monkeypatch.setattr(dispatch, "CLUSTER_POLL_SECONDS", 0.05)
    evaluate(function, POINTS[:4], **options)
    monkeypatch.setattr("warnings.warn", lambda *a, **k: "no workers" in str(a[0]) and close_the_cluster(*a))
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, silence_logs=60) as cluster,
        dask_executor(cluster.scheduler_address, timeout=1) as executor,
    ):
        for _ in range(2):  # while tasks wait, and when they are submitted
            with pytest.raises(ttfit.TTFitError, match="lost its scheduler"):
                evaluate(function, executor=executor, **options)
    assert len(notes) == 1 and [error for _, error in stored(tmp_path / "s")] == [None] * 4
    values, evaluator = evaluate(function, **options)
    assert np.array_equal(values, POINTS.sum(axis=1)) and evaluator.counts.new == 8

"""A child process that evaluates a simulator, so that a crash or a hang costs one evaluation and no more.

The child leads its own process group, which is killed whole on a timeout. It also kills that group itself
when its parent's end of a pipe closes, so not even `kill -9` of the parent leaves a process behind.
"""

import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from ttfit.errors import InputError, TTFitError
from ttfit.evaluation.returned import Failure, Several
from ttfit.evaluation.simulators import PythonFunction, PythonSource, Simulator

ERROR_TAIL = 2_000
NOT_FINITE = "the result was NaN, infinite or None"
_VECTORIZED_HINT = (
    "A vectorised function gets one array (m, d), of objects if there are categories (use .astype(float))."
    " For one point at a time, with whole numbers as integers, set vectorized to false."
)
_START = "import sys; sys.path[:] = sys.argv[3:]; {}from ttfit.evaluation.worker import serve; serve()"


class Outcome(NamedTuple):
    values: Any  # a number for each point; NaN where it failed
    seconds: float
    error: str | None = None
    outputs: list[Any] | None = None  # if there are several; `values` then holds their checksums


def failed(points: Any, seconds: float, error: str) -> Outcome:
    return Outcome([math.nan] * len(points), seconds, error)


def attempt(simulator: Simulator, points: Any) -> Outcome:
    """Evaluate in this process. Failures are returned; only an InputError is raised."""
    began = time.perf_counter()
    try:
        result, seconds = simulator.run(points), time.perf_counter() - began
        if isinstance(result, Several):
            return Outcome(result.checksums(), seconds, result.error, result.rows)
        return Outcome(result, seconds)
    except InputError:
        raise
    except Failure as failure:
        error = str(failure)
    except (Exception, SystemExit) as exception:
        place = traceback.extract_tb(exception.__traceback__)[-1]
        error = f"{type(exception).__name__}: {exception} ({place.filename}, line {place.lineno})"
        # These are the errors that a function of one point raises when it is given an array of points.
        if simulator.vectorized and (isinstance(exception, TypeError | IndexError) or "to unpack" in error):
            error += f"\n{_VECTORIZED_HINT}"
    return failed(points, time.perf_counter() - began, error[-ERROR_TAIL:])


class Worker:
    """The parent's handle on one child. A child that died is replaced at the next call."""

    def __init__(self, simulator: Simulator, timeout: float | None) -> None:
        self._simulator, self._timeout = simulator, timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._closed = self._has_simulator = False

    def start_early(self) -> None:
        """Start the child before it is needed. It loads the simulator only with its first evaluation."""
        with self._lock, contextlib.suppress(OSError):  # `evaluate` reports a failure
            if self._process is None and not self._closed:
                self._start()

    def _start(self) -> None:
        import fcntl

        self._link, theirs = Pipe()
        watched, self._lifeline = os.pipe()
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115  (closed in discard)
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)  # or writes after a truncation leave holes
        handles = (theirs.fileno(), watched)
        # A program needs no NumPy, and a file of the user's may set up its environment before importing it.
        code = _START.format("import numpy; " if isinstance(self._simulator, PythonFunction) else "")
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-c", code, *map(str, handles), *map(os.path.abspath, sys.path)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=handles,
            start_new_session=True,
        )
        self._has_simulator = False
        theirs.close()
        os.close(watched)

    def evaluate(self, points: Any) -> Outcome:
        """One call. A crash or a timeout is returned as a failure, with the end of the child's output."""
        began = time.perf_counter()
        with self._lock:
            if self._closed:
                return failed(points, 0.0, "cancelled")
            if self._process is None:
                try:
                    self._start()
                except OSError as cause:
                    raise TTFitError(f"cannot start a worker process: {cause}; try fewer workers") from cause
        self._log.truncate(0)
        try:
            if not self._has_simulator:
                # The child answers once it has imported the simulator, which the timeout should not count.
                self._link.send(self._simulator)
                self._receive()
                self._has_simulator = True
            self._link.send(points)
            if self._link.poll(self._timeout):
                outcome: Outcome = self._receive()
                clean = outcome.error is None and all(map(math.isfinite, outcome.values))
                return (
                    outcome if clean else outcome._replace(error=self._with_log(outcome.error or NOT_FINITE))
                )
            error = f"no result within the timeout of {self._timeout:g} s"
        except (EOFError, OSError):
            error = "the process that evaluated it crashed"
        self.kill()
        error = self._with_log(error)
        self.discard()
        return failed(points, time.perf_counter() - began, error)

    def _receive(self) -> Any:
        if isinstance(reply := self._link.recv(), InputError):
            raise reply
        return reply

    def _with_log(self, error: str) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - ERROR_TAIL, 0))
        return f"{error}\n{self._log.read().decode(errors='replace')}".strip()

    def kill(self, for_good: bool = False) -> None:
        """End the child and everything that it started. Safe to call from any thread."""
        with self._lock:
            self._closed |= for_good
            if self._process is not None and self._process.returncode is None:
                _kill_family(self._process.pid)
                self._process.wait()

    def discard(self) -> None:
        """Release the handles of a child that was killed."""
        with self._lock:
            if self._process is not None:
                self._process = None
                self._link.close()
                self._log.close()
                os.close(self._lifeline)

    def close(self) -> None:
        self.kill(for_good=True)
        self.discard()


def attempt_isolated(simulator: Simulator, timeout: float | None, points: Any) -> Outcome:
    """Evaluate in a child process that ends with the call, for remote workers that ttfit cannot clean up."""
    with contextlib.closing(Worker(simulator, timeout)) as worker:
        return worker.evaluate(points)


def _kill_family(leader: int) -> None:
    import psutil

    # Descendants that began a session of their own are outside the group.
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(leader).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if child.pid != os.getpid():
                    child.kill()
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def serve() -> None:
    """The child's main function: load the simulator, then evaluate points until the parent ends."""
    link, lifeline = Connection(int(sys.argv[1])), int(sys.argv[2])
    for handle in (link.fileno(), lifeline):
        os.set_inheritable(handle, False)
    del sys.argv[1:]

    # A watchdog waits for the parent to end. It is a process, since a simulator may never release the GIL.
    leader = os.getpid()
    if os.fork() == 0:
        link.close()
        os.read(lifeline, 1)
        _kill_family(leader)
    # A child that the simulator forks must not hold the link open after a crash.
    os.register_at_fork(after_in_child=link.close)
    try:
        try:
            simulator = pickle.loads(link.recv_bytes())
            if isinstance(simulator, PythonSource):
                simulator.prepare()
            link.send(None)
            while True:
                link.send(attempt(simulator, link.recv()))
        except InputError as error:
            link.send(error)
    except (EOFError, OSError):
        _kill_family(os.getpid())

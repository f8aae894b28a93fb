"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from ttfit.app.terminal import printable, say

if TYPE_CHECKING:
    from ttfit.evaluation.evaluator import Evaluator
    from ttfit.results import Step

# A command that ends sooner than this shows no bar.
BAR_DELAY_SECONDS = 0.5
BAR_REFRESH_SECONDS = 0.2
# A log gets a line for each stage of the job, and another whenever it has had none for this long.
LOG_SECONDS = 10.0


class Progress:
    """A context manager that shows how long a command has run, and what is known of its state.

    A thread does the showing, so the display goes on during a long evaluation or computation. Print results
    only after leaving the context; `say` may be used inside it.
    """

    def __init__(self, title: str, quiet: bool = False) -> None:
        self._title, self._quiet = title, quiet
        self._on_terminal = sys.stderr.isatty()
        self._began = self._logged = self._evaluations_began = time.monotonic()
        self._activity = ""
        self._evaluator: Evaluator | None = None
        self._total = 0
        self._step: Step | None = None
        self._ended = threading.Event()
        self._thread = threading.Thread(
            target=self._show_bar if self._on_terminal else self._log, daemon=True
        )

    def __enter__(self) -> "Progress":
        if not self._quiet:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if not self._quiet:
            self._thread.join()

    def doing(self, activity: str) -> None:
        """Name what the command is busy with, such as "reading runs.csv"."""
        self._activity = activity

    def follow(self, evaluator: "Evaluator | None", total: int) -> None:
        """Show the evaluator's counts from now on. `total` is the number of evaluations that are planned."""
        self._evaluator, self._total, self._activity = evaluator, total, ""
        self._evaluations_began = time.monotonic()

    def step(self, step: "Step") -> None:
        """Show the rank and the error of the solver's latest model."""
        last, self._step = self._step, step
        new_stage = last is None or (step.evaluations, step.fibers) != (last.evaluations, last.fibers)
        if new_stage and not (self._quiet or self._on_terminal):
            self._log_line()

    @property
    def _done(self) -> int:
        return self._evaluator.counts.new + self._evaluator.counts.reused if self._evaluator else 0

    def _state(self) -> str:
        now, done = time.monotonic(), self._done
        parts = [self._activity]
        if self._evaluator:
            counts = self._evaluator.counts
            parts.append(f"{done:,} evaluations ({counts.reused:,} reused, {counts.failed:,} failed)")
            if counts.new and done < self._total:
                left = (self._total - done) * (now - self._evaluations_began) / counts.new
                parts.append(f"{_minutes(left)} left")
            elif 0 < self._total <= done and not self._step:
                parts.append("computing the result")
        if step := self._step:
            error = step.train_error if step.holdout_error is None else step.holdout_error
            parts.append(f"rank {step.max_rank}" + ("" if error is None else f", error {error:.3g}"))
        return f"{self._title} [{_minutes(now - self._began)}]: {'; '.join(filter(None, parts)) or 'working'}"

    def _log_line(self) -> None:
        self._logged = time.monotonic()
        say(self._state())

    def _log(self) -> None:
        while not self._ended.wait(self._logged + LOG_SECONDS - time.monotonic()):
            if time.monotonic() >= self._logged + LOG_SECONDS:
                self._log_line()

    def _show_bar(self) -> None:
        if self._ended.wait(BAR_DELAY_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live

        with Live(
            self._bar(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        ) as live:
            while not self._ended.wait(BAR_REFRESH_SECONDS):
                live.update(self._bar(), refresh=True)

    def _bar(self) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        # Without a total, the bar pulses.
        total = self._total if 0 < self._done < self._total else None
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(total, self._done, width=10), Text(printable(self._state())))
        return line


def _minutes(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))

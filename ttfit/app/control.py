"""`ttfit control`: solving a control problem from a config, and writing its results."""

from contextlib import chdir
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ttfit import limits
from ttfit.app.command import INTERRUPTED, MISSED, announce, missed_expectations, require_writable, versions
from ttfit.app.control_config import control_problem
from ttfit.app.control_report import control_report, save_figure
from ttfit.app.document import Document
from ttfit.app.ownership import remove_ours, require_replaceable
from ttfit.app.plots import figure_format
from ttfit.app.progress import Progress
from ttfit.app.request import Request
from ttfit.app.terminal import facts, say
from ttfit.bellman.feedback import policy_file
from ttfit.bellman.solution import VALUE_FILE, Iteration, Solution
from ttfit.bellman.solver import Solver
from ttfit.files import replacing, strict_json, write_csv

POLICY_FILES = [policy_file(k) for k in range(limits.CONTROLS)]
SUMMARISED = (
    *("method", "cost", "cost_error", "baseline", "baseline_cost", "residual", "value_error"),
    *("diverged", "missed", "poor", "stop", "reason", "evaluations", "seconds"),
)


def solve_control(request: Request, figure: Path | None) -> int:
    """Returns the exit status."""
    document, home = Document.read(request.source), request.source.parent.absolute()
    for assignment in request.overrides:
        document.override(assignment)
    folder = (request.out or Path("results") / request.source.stem) / "control"
    require_writable(folder)
    require_replaceable(folder, [VALUE_FILE, *POLICY_FILES, "curve.csv", "summary.json", "report.html"])
    if figure:
        figure_format(figure, "--figure")
    # The user's functions run in their config's folder, as simulators do.
    with chdir(home), document.blaming("step"), Progress("control", request.quiet):
        config, problem = control_problem(document, home)
        solver = Solver(problem, config.budget, config.seed)
        try:
            reason = solver.run(None if request.quiet else _show)
        except KeyboardInterrupt:
            if not solver.history:
                say("ttfit: interrupted before the first policy")
                return INTERRUPTED
            reason = "interrupted"
            say("ttfit: interrupted; checking the best policy so far. Interrupt again to discard it")
        solution = solver.concluded(reason)
    summary = {"command": "control", **{name: getattr(solution, name) for name in SUMMARISED}}
    summary["max_rank"] = max(solution.value.max_rank, solution.policy.max_rank)
    summary |= {
        "missed_expectations": missed_expectations(config.expect, summary),
        "policies": dict(zip(solution.plant.controls.names, POLICY_FILES)),
        "config": config.model_dump(exclude_none=True),
        "versions": versions(),
    }
    _write(folder, solution, summary, request.source.stem)
    if figure:
        save_figure(solution, figure)
    announce(request, summary, _in_words(solution, folder), [solution.stop] if solution.poor else [])
    if reason == "interrupted":
        return INTERRUPTED
    return MISSED if solution.poor or summary["missed_expectations"] else 0


def _show(iteration: Iteration) -> None:
    failures = f", {iteration.failed:.1%} of runs fail" if iteration.failed else ""
    outcome = "best so far" if iteration.kept else "discarded"
    say(f"control: {iteration.method}: cost {iteration.cost:.5g} in trial runs{failures}; {outcome}")


def _write(folder: Path, solution: Solution, summary: dict[str, Any], title: str) -> None:
    solution.save(folder)
    remove_ours(folder, ["analysis.json", *POLICY_FILES[len(solution.plant.controls) :]])
    with replacing(folder / "curve.csv") as stream:
        rows = (asdict(iteration) | {"kept": int(iteration.kept)} for iteration in solution.history)
        write_csv(stream, [column.name for column in fields(Iteration)], (list(row.values()) for row in rows))
    with replacing(folder / "summary.json") as stream:
        stream.write(strict_json(summary))
    with replacing(folder / "report.html") as stream:
        stream.write(control_report(solution, title))


def _in_words(solution: Solution, folder: Path) -> str:
    error = f" ± {solution.cost_error:.2g}" if solution.cost_error > 0 else ""
    starts = "new random starts" if solution.plant.starts is None else "the given starts"
    return facts(
        {
            "policy": solution.method,
            "mean cost": f"{solution.cost:.6g}{error}, from {starts}",
            "baseline cost": f"{solution.baseline_cost:.6g}, with a {solution.baseline} from the same starts",
            "value error": f"{100 * solution.value_error:.2g}% of the simulated cost",
            "Bellman residual": f"{solution.residual:.3g}",
            "evaluations": f"{solution.evaluations:,}",
            "stop": solution.stop,
            "report": folder / "report.html",
            "to use the policy": f"ttfit predict {folder / POLICY_FILES[0]} STATES.csv",
        }
    )

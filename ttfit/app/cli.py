"""The commands. Each imports its work when it runs, so that --help needs no NumPy."""

import atexit
import gc
import os
import signal
import sys
import threading
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import ttfit
from ttfit.app import options
from ttfit.app.help import CommandsInSections, OptionsInSections
from ttfit.app.options import argument, option, pairs
from ttfit.app.request import Request
from ttfit.app.starters import DEFAULT, JOBS, write_starter
from ttfit.app.terminal import say
from ttfit.errors import InputError, PoorFitWarning, TTFitError

app = typer.Typer(
    cls=CommandsInSections,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Run `ttfit COMMAND --help` for a command's options.\n\nExit status: 0 done, 1 the run failed,"
    " 2 bad input, 3 the result was saved but misses a tolerance or an `expect`, or is a poor policy.",
)
command = partial(app.command, cls=OptionsInSections)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ttfit {ttfit.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Tensor-train models of noisy, expensive functions of many variables."""


# The \b keeps Click from rewrapping the list.
@command(help=f"Write a commented starter that runs as it is.\n\n\b\nThere is one for each job:\n{JOBS}")
def init(
    choice: Annotated[
        str, argument("JOB|FILE", "A job from the list, or the name for a general config for `ttfit fit`.")
    ] = DEFAULT,
) -> None:
    write_starter(choice)


@command()
def fit(
    source: Annotated[Path, argument("CONFIG|TABLE", "A YAML config, or a CSV, text or xlsx table.")],
    overrides: options.Set = None,
    outliers: Annotated[
        str | None, option("keep|drop", "Fit all values, or leave out gross outliers.  [default: keep]")
    ] = None,
    target: options.Targets = None,
    inputs: options.Inputs = None,
    column: options.Columns = None,
    groups: options.Groups = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    workers: options.Workers = 1,
    dask: options.Dask = None,
    dry_run: options.DryRun = False,
    out: options.Out = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Fit a model to a function, a program or a table.

    The points, bases, ranks and noise model are chosen automatically. A function or a program is evaluated
    at most as often as the config's `budget` allows.
    """
    from ttfit.app.run import run

    table = _table_keys(target, inputs, column, sheet, decimal, encoding) | {"groups": groups}
    if outliers is not None:
        if outliers.lower() not in ("keep", "drop"):
            raise InputError(f"--outliers must be keep or drop, not {outliers!r}")
        overrides = [*(overrides or ()), f"outliers={outliers}"]
    request = Request(source, out, overrides or (), as_json, quiet, workers, dask, dry_run, table)
    raise typer.Exit(run("fit", request))


@command()
def suggest(
    table: Annotated[Path, argument("TABLE", "The runs so far: CSV, text or xlsx.")],
    count: Annotated[int, option("N", "How many runs to suggest.")] = 1,
    goal: Annotated[
        str | None,
        option(
            "AIM",
            "maximize or minimize; or above=NUMBER or below=NUMBER, to find where the result crosses a"
            " limit.  [default: improve the model everywhere]",
        ),
    ] = None,
    grid: Annotated[
        Path | None, option("CONFIG", "Search the axes of this config, also beyond the measured rows.")
    ] = None,
    overrides: options.Set = None,
    target: options.Target = None,
    inputs: options.Inputs = None,
    column: options.Columns = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Suggest the next runs of an experiment, as CSV."""
    from ttfit.app.suggest import suggest

    keys = _table_keys(target, inputs, column, sheet, decimal, encoding)
    suggest(Request(table, overrides=overrides or (), table=keys, grid=grid), count, goal)


def _table_keys(
    target: str | None, inputs: str | None, kinds: list[str] | None, *reading: Any
) -> dict[str, Any]:
    """The options for a table by their config keys. `reading` is the sheet, decimal mark and encoding."""
    keys = {"target": target, "inputs": inputs, "columns": pairs("--column", kinds, "batch=category")}
    return keys | dict(zip(("sheet", "decimal", "encoding"), reading))


def _add_solver(method: str, summary: str) -> None:
    @command(method, help=summary)
    def solve(
        config: options.Config,
        overrides: options.Set = None,
        workers: options.Workers = 1,
        dask: options.Dask = None,
        dry_run: options.DryRun = False,
        out: options.Out = None,
        as_json: options.Json = False,
        quiet: options.Quiet = False,
    ) -> None:
        request = Request(config, out, overrides or (), as_json, quiet, workers, dask, dry_run)
        if method == "density":
            from ttfit.app.density import fit_density

            raise typer.Exit(fit_density(request))
        from ttfit.app.run import run

        raise typer.Exit(run(method, request))


_add_solver("svd", "TT-SVD: compress a small grid or a .npy array.")
_add_solver("cross", "TT-cross: interpolate a function, to a tolerance or at given ranks.")
_add_solver("als", "The paper's method: alternating least squares on random fibers.")
_add_solver("density", "Fit a density to a function that returns its logarithm.")


@command()
def sample(
    file: Annotated[Path, argument("FILE", "The density.npz that `ttfit density` wrote.")],
    count: Annotated[int, option("N", "How many samples to draw.")] = 1_000,
    seed: Annotated[int, option("N", "The seed of the random numbers.")] = 0,
) -> None:
    """Draw independent samples from a fitted density, as CSV."""
    from ttfit.app.density import print_samples

    print_samples(file, count, seed)


@command()
def control(
    config: Annotated[Path, argument("CONFIG", "A YAML config; `ttfit init control` writes one.")],
    overrides: options.Set = None,
    out: options.Out = None,
    figure: Annotated[
        Path | None, option("FILE", "Also save the report's figure as .png, .pdf or .svg.", options.RESULTS)
    ] = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Compute a feedback policy from dynamics and a cost."""
    from ttfit.app.control import solve_control

    raise typer.Exit(solve_control(Request(config, out, overrides or (), as_json, quiet), figure))


@command("eval")
def evaluate(
    config: options.Config,
    model: Annotated[Path | None, option("FILE", "Test this model.  [default: all of the config's]")] = None,
    points: Annotated[
        int | None,
        option(
            "N",
            "The number of random test points. A second estimate, by a TT-cross of the residual, takes five"
            " times as many.  [default: 200 for a simulator]",
        ),
    ] = None,
    overrides: options.Set = None,
    workers: options.Workers = 1,
    dask: options.Dask = None,
    dry_run: options.DryRun = False,
    out: options.Out = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Measure the error of saved models against their function."""
    from ttfit.app.scoring import score

    request = Request(config, out, overrides or (), as_json, quiet, workers, dask, dry_run)
    raise typer.Exit(score(request, model, points))


@command()
def plot(
    folders: Annotated[list[Path], argument("FOLDER...", "Results folders; each gets a panel.")],
    out: Annotated[Path, option("FILE", "The .png, .pdf or .svg file to write.")],
    x: Annotated[
        str | None,
        typer.Option("--x", metavar="COLUMN", help="The horizontal axis: evaluations, fibers or seconds."),
    ] = None,
) -> None:
    """Plot how the error fell during earlier runs."""
    from ttfit.app.plots import plot_folders

    plot_folders(folders, out, x)


@command()
def predict(
    model: options.ModelFile,
    table: Annotated[Path, argument("TABLE", "Rows of inputs. Columns are matched by name.")],
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Add predictions and error bars to the rows of a table, as CSV.

    The new columns are `prediction`, its standard error `std`, and `outside`, which is 1 where the model has
    no data.
    """
    from ttfit.app.predict import predict

    predict(model, table, sheet=sheet, decimal=decimal, encoding=encoding)


@command()
def analyze(
    model: options.ModelFile,
    output: Annotated[str | None, option("NAME", "Choose one of several outputs: gain, or trace[3].")] = None,
    above: Annotated[float | None, option("LIMIT", "Add the probability of a value above LIMIT.")] = None,
    below: Annotated[float | None, option("LIMIT", "Add the probability of a value below LIMIT.")] = None,
    fix: options.Fix = None,
    bound: options.Bound = None,
    subject_to: options.SubjectTo = None,
    out: Annotated[
        Path | None, option("DIR", "The folder for the report.  [default: the model's]", options.RESULTS)
    ] = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Report a model's sensitivities, distribution and extremes.

    Prints a summary, and writes analysis.json and report.html.
    """
    from ttfit.app.analyze import analyze
    from ttfit.app.conditions import Conditions

    fixed, bounds = pairs("--fix", fix, "alloy=steel"), pairs("--bound", bound, "t=20:60")
    event = {side: limit for side, limit in (("above", above), ("below", below)) if limit is not None}
    request = Request(model, out, as_json=as_json, quiet=quiet)
    analyze(request, output, Conditions(fixed, bounds, subject_to or []), event)


@command()
def export(store: Annotated[Path, argument("STORE", "An evaluations.sqlite, or its folder.")]) -> None:
    """Print all stored evaluations of a simulator, as CSV."""
    from ttfit.app.export import export

    export(store)


def run(arguments: list[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PoorFitWarning)  # the summary says it
            app(arguments)
    except (TTFitError, MemoryError, OSError) as error:
        say(f"ttfit: out of memory: {error}" if isinstance(error, MemoryError) else f"ttfit: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)


def _interrupt_again(ignored: Any) -> None:
    """Send a Ctrl-C again if Python dropped it because it arrived in a destructor, as while numba loads."""
    if ignored.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(ignored)


def main() -> None:
    # A batch system ends a job with SIGTERM; that should save the model as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _interrupt_again
    # Results are UTF-8 whatever the locale, like every file that ttfit writes.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Imports make most of a short run's objects, and looking for cycles among them takes a fifth of its time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    run()

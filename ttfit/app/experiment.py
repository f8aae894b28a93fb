"""A config turned into the objects that a solver needs: axes, and a function or a table."""

import re
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property, partial
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.analysis.error import exact_error
from ttfit.app import config as keys
from ttfit.app.document import Document
from ttfit.app.request import Request
from ttfit.app.terminal import say
from ttfit.densities.fitting import DensityFit
from ttfit.errors import InputError, suggestion
from ttfit.evaluation.evaluator import Evaluator
from ttfit.evaluation.identity import content_hash
from ttfit.evaluation.simulators import Command, PythonSource
from ttfit.evaluation.store import STORE_NAME
from ttfit.functions.array import DenseArray
from ttfit.functions.builtins import Builtin, builtin
from ttfit.functions.noise import Noise
from ttfit.jobs import Settings, make_data_job, make_density_job, make_job
from ttfit.meter import Answer, Costly
from ttfit.model.axis import Axis
from ttfit.model.copula import correlated
from ttfit.model.domain import Domain
from ttfit.model.file import load, load_any
from ttfit.model.model import Model
from ttfit.output_jobs import TableJob
from ttfit.results import Function, Job
from ttfit.tables.table import Measurements, Table, measurements
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.seeds import generator

TRUTH_POINTS = 20_000


class Experiment:
    """The constructor checks the config and reads any table. It evaluates nothing and writes nothing."""

    def __init__(self, request: Request, executor: Executor | None = None) -> None:
        self.request = request
        self.folder = request.out or Path("results") / request.source.stem
        self._base = request.source.parent
        self.document = _document(request)
        self.config = keys.validated(self.document)
        self.notes: list[str] = []
        self.record: dict[str, Any] = {"target": request.source.stem}  # is saved with the model
        self.evaluator: Evaluator | None = None
        self.builtin: Builtin | None = None
        self.table: Measurements | None = None
        source = self.config.function
        with self.document.blaming("function"):
            generator(self.config.seed)
            if isinstance(source, keys.TableKeys):
                self.table = self._measurements(source)
                return
            function, options = self._source(source)
            self.domain: Domain = correlated(self.domain, self.config.correlation)
            stored = self.simulated if self.config.store is None else self.config.store
            store = self.folder / STORE_NAME if stored else None
            versions = filter(None, (options.get("version"), self.config.version))
            options["version"] = " ".join(dict.fromkeys(versions)) or None
            options["recheck"] = self.config.recheck
            self.evaluator = Evaluator(
                function, self.domain, workers=request.workers, executor=executor, store=store, **options
            )
            self.evaluator.on_note = lambda note: say(f"ttfit: {note}")

    @property
    def simulated(self) -> bool:
        """Whether the function is the user's own, whose evaluations may be expensive."""
        return isinstance(self.config.function, keys.SimulatorKeys)

    def _axes(self, usual: Domain | None = None) -> Domain:
        """The axes that `grid` describes. `usual` are a built-in's own, which supply what it leaves out."""
        grid = self.config.grid
        with self.document.blaming("grid"):
            if isinstance(grid, list):
                return Domain(self._axis(axis.model_dump(), k) for k, axis in enumerate(grid))
            if grid is None or (usual is None and grid.dimensions is None):
                if usual is None:
                    raise InputError("grid must list the axes, or give their dimensions and range")
                return usual
            shared = grid.model_dump(exclude={"dimensions"}, exclude_none=True)
            if usual is None:
                return Domain(
                    [Axis(**shared)] * limits.whole_number("dimensions", grid.dimensions, 1, limits.VARIABLES)
                )
            return Domain(
                Axis(
                    **{
                        "name": axis.name,
                        "range": None if grid.values or grid.distribution else axis.range,
                        **shared,
                    }
                )
                for axis in usual
            )

    def _axis(self, given: dict[str, Any], position: int) -> Axis:
        with self.document.blaming("grid", position):
            return Axis(**given)

    def _source(
        self, source: keys.BuiltinKeys | keys.ArrayKeys | keys.PythonKeys | keys.CommandKeys
    ) -> tuple[Any, dict[str, Any]]:
        """The function and the options for its evaluator. This also sets `domain`."""
        grid = self.config.grid
        if isinstance(source, keys.BuiltinKeys):
            asked = len(grid) if isinstance(grid, list) else (grid and grid.dimensions) or source.dimensions
            self.builtin = builtin(**{**source.model_dump(exclude_none=True), "dimensions": asked})
            self.domain = self._axes(self.builtin.axes)
            if self.domain.any_categorical:
                raise InputError(f"{source.name} takes numbers, not categories", "grid")
            return self.builtin, {"version": source.model_dump_json()}
        if isinstance(source, keys.ArrayKeys):
            path = self._base / source.array
            domain = None if grid is None else self._axes()
            listed = [
                axis.values for axis in (grid if isinstance(grid, list) else [grid] * len(domain or ()))
            ]
            array = DenseArray(path, domain, listed)
            self.domain = array.axes
            return array, {"version": f"{path} {path.stat().st_mtime_ns} {listed}"}
        self.domain = self._axes()
        options = {"timeout": source.timeout, "retries": source.retries, "version": source.version}
        if isinstance(source, keys.PythonKeys):
            return PythonSource(source.python, self._base), {"vectorized": source.vectorized, **options}
        if source.outputs and len(source.outputs) == 1:
            [self.record["target"]] = source.outputs
        command = Command(
            source.command,
            self._base,
            source.batch or None,
            templates=source.templates or (),
            outputs=source.outputs or {},
            runs=self.folder / "runs",
        )
        return command, options

    def _measurements(self, source: keys.TableKeys) -> Measurements:
        if source.target is None:
            names = Table(self._base / source.table, (), source.sheet, source.decimal, source.encoding).names
            raise InputError(
                f"name the column to model with --target, or in a config with target; {suggestion('', names)}"
            )
        inputs = source.inputs
        if isinstance(self.config.grid, list) and not inputs:
            inputs = [axis.name for axis in self.config.grid if axis.name] or None
        path, wanted = self._base / source.table, [source.target, *source.target.split(","), *(inputs or ())]
        self.opened_table = partial(Table, path, wanted, source.sheet, source.decimal, source.encoding)
        groups = source.groups or self.config.groups
        limits.whole_number("the number of inputs", len(inputs or ()), 0, limits.VARIABLES)
        others = len(source.target.split(",")) + list(source.columns.values()).count("ignore") + bool(groups)
        table = self.opened_table(other_columns=None if inputs else others)
        if options := source.model_dump(include={"sheet", "decimal", "encoding"}, exclude_none=True):
            self.record["read_with"] = {"hash": content_hash(table.path).hex(), "options": options}
        found = measurements(table, source.target, inputs, source.columns, groups)
        self.notes += found.notes
        self.record["target"] = found.target
        return found

    def choose_folder(self, target: str) -> None:
        """Move `folder` to a new name if it already holds the model of another column of the table."""
        usual, own = self.folder, re.sub(r"[^\w.-]+", "_", target)[:100]
        folders = chain([str(usual), f"{usual}-{own}"], (f"{usual}-{own}-{k}" for k in count(2)))
        self.folder = next(Path(folder) for folder in folders if _target_in(Path(folder)) in (None, target))
        if self.folder != usual:
            taken = f"{usual} holds the model of {_target_in(usual)}"
            if self.request.out:
                raise InputError(
                    f"{taken}; choose another folder for {target} with --out, or delete that one"
                )
            self.notes.append(f"{taken}, so the model of {target} goes to {self.folder}")

    def noisy(self, points: Array, values: Array) -> Array:
        """The values with the noise that the config adds, if any."""
        noise = self.config.noise
        return (
            values
            if noise is None
            else Noise(**noise.model_dump(), seed=self.config.seed).added(points, values)
        )

    def job(self, method: str) -> Job | TableJob:
        """The job of svd, cross, als or fit, checked but not started."""
        config = self.config
        with self.document.blaming("start"):
            path = self._base / config.start if config.start and method != "svd" else None
            # A config may name the model that cross is yet to write, as the start of als or fit.
            unwritten = method == "cross" and path and path.parent.name == method and not path.exists()
            start = load(path) if path and not unwritten else None
        settings = replace(Settings(*(getattr(config, key.name) for key in fields(Settings))), start=start)
        with self.document.blaming():
            if self.table is None:
                return make_job(method, _WithNoise(self), self.domain, settings)
            if method != "fit":
                raise InputError(
                    f"{method} chooses its own points, so it cannot use a table; use fit", "function"
                )
            self.choose_folder(self.table.target)
            axes: Any = self.table.kinds
            if config.grid is not None:
                given = self._axes()
                axes = {**axes, **dict(zip(given.names, given))} if given.named else given
            job = make_data_job(
                self.table.columns,
                self.table.values,
                axes,
                None,
                settings,
                self.table.failed,
                self.table.groups,
                config.correlation,
            )
            self.domain = job.domain
            return job

    def density_job(self) -> DensityFit:
        settings = Settings(budget=self.config.budget, seed=self.config.seed, pivots=self.config.pivots)
        with self.document.blaming():
            if self.table is not None:
                raise InputError("density needs a function that gives a log density, not a table", "function")
            return make_density_job(_WithNoise(self), self.domain, settings)

    @cached_property
    def _exact(self) -> Model | None:
        if (
            self.builtin is None
            or self.builtin.exact is None
            or any(axis.scale == "log" or axis.distribution for axis in self.domain)
        ):
            return None
        return self.builtin.exact(self.domain)

    def exact_error(self, model: Model) -> float | None:
        """The paper's error φ, if the function has an exact train with the model's order of variables."""
        exact = self._exact
        if exact is None or (exact.order, exact.axes.names) != (model.order, model.axes.names):
            return None
        return exact_error(model, exact)

    def true_error(self) -> Callable[[Model], float] | None:
        """For a built-in, a function for a model's error: exact if possible, else at random points."""
        truth: Function | None = self.builtin
        if truth is None:
            return None
        points = self.domain.sample(generator(self.config.seed, 3), TRUTH_POINTS)
        with np.errstate(all="ignore"):
            values = truth(points)
        return lambda model: (
            rms(values - model.evaluate(points)) if (error := self.exact_error(model)) is None else error
        )

    def resolved(self) -> dict[str, Any]:
        """The config with its overrides and defaults, for summary.json."""
        return self.config.model_dump(exclude_none=True)


class _WithNoise(Costly):
    """What solvers see: the evaluator's values with the config's noise."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    def within(self, coordinates: Array, allowance: int) -> Answer:
        assert self._experiment.evaluator is not None
        answer = self._experiment.evaluator.within(coordinates, allowance)
        if answer.outputs and self._experiment.config.noise:
            raise InputError("noise can be added only to a function with one output")
        return answer._replace(values=self._experiment.noisy(coordinates, answer.values))


def _target_in(folder: Path) -> str | None:
    """The column that the fit in this folder models, if there is one."""
    with suppress(InputError):
        return load_any(folder / "fit" / "model.npz").record.get("target")
    return None


def _document(request: Request) -> Document:
    """The config with the command line's options applied. A bare table or array gets an empty one."""
    source, options = request.source, {key: value for key, value in request.table.items() if value}
    if source.suffix.lower() == ".py":
        raise InputError(
            f"{source} is a Python file, not a config or a table. Run ttfit init to get a config, and name"
            f' your function in it as python: "{source}:NAME"'
        )
    if source.suffix.lower() in (".yaml", ".yml", ".json") or not (options or source.suffix):
        document = Document.read(source)
        if options and isinstance(document.content.get("function"), dict):
            function = document.content["function"]
            if "columns" in options and isinstance(function.get("columns"), dict):
                options["columns"] = function["columns"] | options["columns"]
            function.update(options)
        elif options:
            raise InputError(f"--{next(iter(options))} applies to a table, and {source} names none")
    else:
        document = Document.read(request.grid) if request.grid else Document(str(source))
        if request.grid and "grid" not in document.content:
            raise InputError(f"{request.grid} has no key grid")
        kind = "array" if source.suffix.lower() == ".npy" else "table"
        document.content["function"] = {kind: source.name, **options}
    for assignment in request.overrides:
        document.override(assignment)
    return document

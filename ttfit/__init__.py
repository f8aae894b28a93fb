"""Tensor-train models of noisy, expensive functions of many variables."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Names load on first use, so that `ttfit --help` and worker processes start without NumPy.
_HOMES = {
    "api.automatic": "fit fit_data",
    "api.on_grids": "als cross density svd",
    "api.scoring": "cross_error sampled_error",
    "analysis.error": "exact_error",
    "analysis.extremes": "maximize minimize",
    "analysis.sensitivity": "main_effects sobol",
    "analysis.tails": "probability quantile",
    "densities.density": "Density load",
    "bellman.feedback": "Policy",
    "bellman.solution": "Solution",
    "bellman.solver": "control",
    "errors": "EvaluationWarning InputError PoorFitWarning TTFitError",
    "model.axis": "Axis",
    "model.model": "Model",
    "model.outputs": "Outputs",
    "fibers.samples": "Fibers",
    "results": "Fit Step",
    "functions.builtins": "builtin",
    "functions.exact": "quadratic_model rosenbrock_model",
    "functions.noise": "Noise",
    "evaluation.simulators": "Command",
    "study.study": "Study",
    "tensor.dense": "maxvol skeleton tt_svd",
    "tensor.train": "TensorTrain",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)
_HOME_OF["TTRegressor"] = "estimator"  # not in __all__: it needs an optional extra


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'ttfit' has no attribute {name!r}")
    return getattr(import_module(f"ttfit.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOME_OF, "__version__"]

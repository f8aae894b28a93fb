"""Reading model files, whose container `archive.py` writes. Loading runs no code."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable
from itertools import starmap
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.errors import InputError
from ttfit.model.archive import FORMAT, VERSION
from ttfit.model.basis import basis_from_dict
from ttfit.model.domain import Domain
from ttfit.model.layout import Layout, Output
from ttfit.model.model import Model
from ttfit.model.outputs import Outputs, Part
from ttfit.model.series import Series
from ttfit.model.support import Rows, Support
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain

DENSITY = "density"  # the key in the record that marks the file of a density

# What zipfile, NumPy and json raise on damaged content, and what a wrong structure raises here.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError, MemoryError),
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError),
)


def as_model(given: Any) -> Model:
    """The model of one output, given as itself, as the `Fit` that holds it, or as its file."""
    if not isinstance(model := as_model_or_outputs(given), Model):
        raise InputError(
            "this needs the model of one real output; select one, as in model['gain'] or model[3]"
        )
    return model


def as_model_or_outputs(given: Any) -> Model | Outputs:
    """Like `as_model`, but the model may have several outputs."""
    model = load_any(given) if isinstance(given, str | Path) else getattr(given, "model", given)
    if not isinstance(model, Model | Outputs):
        raise InputError(f"expected a Model, a Fit or a model file, not {type(given).__name__}")
    return model


def load(path: str | Path) -> Model:
    """The model of one output that `Model.save` wrote to `path`."""
    if isinstance(model := load_any(path), Outputs):
        raise InputError(f"{path} holds a model of several outputs, and this needs one of a single output")
    return model


def load_any(path: str | Path, density: bool = False) -> Model | Outputs:
    """The model of one output or of several. With `density`, it may be the square root of a density."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    try:
        with zipfile.ZipFile(path) as archive:
            model = _read(archive)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is not a ttfit model, or is truncated or damaged ({error!r})") from error
    if DENSITY in model.record and not density:
        raise InputError(f"{path} holds a density, not a model; ttfit sample draws from it")
    return model


def _read(archive: zipfile.ZipFile) -> Model | Outputs:
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > limits.MODEL_BYTES:
        raise InputError(f"it unpacks to {unpacked:,} bytes; the limit is {limits.MODEL_BYTES:,}")

    def array(name: str) -> Array:
        with archive.open(f"{name}.npy") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    meta = json.loads(array("meta").item()) if "meta.npy" in archive.namelist() else {}
    if meta.get("format") != FORMAT:
        raise InputError("this archive is not a ttfit model")
    if meta["version"] > VERSION:
        raise InputError(
            f"it has format version {meta['version']}, and this ttfit reads {VERSION}; upgrade ttfit"
        )
    if "outputs" not in meta:
        return _model(meta, array, "")

    def part(k: int, fields: Any) -> Part:
        if fields is None or "axes" in fields:
            return fields and _model(fields, array, f"{k}_")
        joint, typical = (_model(fields[key], array, f"{k}_{key}_") for key in ("joint", "typical"))
        return Series(joint, typical, array(f"{k}_factors").reshape(joint.train.shape[0]))

    layout, parts = (
        Layout(Output(**one) for one in meta["outputs"]),
        list(starmap(part, enumerate(meta["parts"]))),
    )
    return Outputs(Domain(meta["axes"]), layout, parts, dict(meta["record"]))


def _model(meta: dict[str, Any], array: Callable[[str], Array], start: str) -> Model:
    axes = Domain(meta["axes"])

    def part(description: dict[str, Any], prefix: str) -> Model:
        order = description["order"]
        bases = [
            basis_from_dict(basis, axes[k]) for basis, k in zip(description["bases"], order, strict=True)
        ]
        return Model(
            TensorTrain(array(f"{start}{prefix}_{k}") for k in range(len(axes))), axes, bases, order=order
        )

    log_std = meta["log_std"]
    if isinstance(log_std, dict):
        log_std = part(log_std, "log_std")
    elif log_std is not None and not math.isfinite(log_std):
        raise InputError("its error bar is not finite")
    support = None
    if fields := meta.get("support"):
        rows = fields["rows"] and Rows(axes, array(f"{start}rows"), array(f"{start}metric"), **fields["rows"])
        failures = fields["failures"] and part(fields["failures"], "failures")
        support = Support(axes, float(fields["spread"]), rows, failures)
        if rows and not np.isfinite(rows.remoteness(rows.coordinates[:1])[0]):
            raise InputError("its measured rows are damaged")
    return part(meta, "core").annotated(log_std, dict(meta["record"]), support)

"""`ttfit analyze`: what a model says, in the terminal, as JSON and as a page."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ttfit.analysis.extremes import Extreme, maximize, minimize
from ttfit.analysis.sensitivity import linear_misfit, main_effects, sobol
from ttfit.analysis.tails import LEVELS, probability, typical_points
from ttfit.app.overview import findings_of, overview_page, overview_words
from ttfit.app.ownership import earlier_summary, require_replaceable
from ttfit.app.report import report
from ttfit.app.terminal import printable
from ttfit.errors import InputError
from ttfit.files import replacing, strict_json
from ttfit.model.file import load, load_any
from ttfit.model.model import Model
from ttfit.model.names import find_name
from ttfit.model.outputs import Outputs
from ttfit.tensor.linalg import Array

SHOWN_VARIABLES = 20


def analyze(
    model_file: Path,
    out: Path | None,
    as_json: bool,
    quiet: bool,
    fixed: dict[str, str],
    bounds: dict[str, str],
    limits: list[str],
    output: str | None,
    event: dict[str, float],
) -> None:
    """`output` chooses one of several, and `event` holds the keyword of `probability`, if any."""
    model, folder = load_any(model_file), out or model_file.parent
    if out is None and earlier_summary(folder).get("command") in ("control", "density"):
        folder /= model_file.stem  # these runs have a report of their own
    require_replaceable(folder, ["analysis.json", "report.html"])
    if output is not None:
        if not isinstance(model, Outputs):
            raise InputError(f"{model_file} has one output, so leave out --output")
        model = model[output]
    if isinstance(model, Outputs):
        if fixed or bounds or limits:
            raise InputError("extremes are those of one real output; choose it with --output")
        findings = findings_of(model, event)
        page, words = overview_page(model, findings), overview_words(findings, folder)
    else:
        findings, page = _analysis(model, model_file, fixed, bounds, limits, event)
        words = _in_words(findings, folder)
    with replacing(folder / "analysis.json") as stream:
        stream.write(strict_json(findings))
    with replacing(folder / "report.html") as stream:
        stream.write(page)
    if as_json:
        print(strict_json(findings), end="")
    elif not quiet:
        print(printable(words))


def _analysis(
    model: Model,
    model_file: Path,
    fixed: dict[str, str],
    bounds: dict[str, str],
    limits: list[str],
    event: dict[str, float],
) -> tuple[dict[str, Any], str]:
    """The findings, and their page."""
    chance = event | probability(model, **event)._asdict() if event else None
    conditions = _conditions(model, fixed, bounds, limits)
    extremes = {"minimum": minimize(model, **conditions), "maximum": maximize(model, **conditions)}
    said = [f"{name} = {value}" for name, value in fixed.items()]
    said += [f"{name} in {pair}" for name, pair in bounds.items()] + limits
    try:
        findings = _findings(model, extremes) | {"conditions": said, "probability": chance}
        values = model.evaluate(typical_points(model))
        findings |= {"levels": LEVELS, "quantiles": np.quantile(values, LEVELS)}
        return findings, report(model, findings, values)
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(f"{model_file}: its record of the fit is damaged ({error!r})") from error


def _conditions(
    model: Model, fixed: dict[str, str], bounds: dict[str, str], limits: list[str]
) -> dict[str, Any]:
    def value(name: str, text: str) -> Any:
        k = find_name(name, model.axes.names)
        return text if k is None or model.axes[k].categorical else _number(text, f"--fix {name}")

    def ends(name: str, text: str) -> list[float]:
        if text.count(":") != 1:
            raise InputError(f"--bound {name} needs LOW:HIGH, not {text!r}")
        return [
            _number(end or open_end, f"--bound {name}")
            for end, open_end in zip(text.split(":"), ("-inf", "inf"))
        ]

    def margin(text: str) -> Callable[[Array], Array]:
        if not (found := re.fullmatch(r"(.+?)\s*([<>])=?\s*([^<>]+)", text)):
            raise InputError(
                f"--subject-to needs a model file and a limit, such as 'cost.npz<=12', not {text!r}"
            )
        other, sign, limit = load(found[1]), -1 if found[2] == "<" else 1, _number(found[3], "--subject-to")
        return lambda x: sign * (other(dict(zip(model.axes.names, x.T)), outside="clip") - limit)

    return {
        "fixed": {name: value(name, text) for name, text in fixed.items()},
        "bounds": {name: ends(name, text) for name, text in bounds.items()},
        "subject_to": list(map(margin, limits)),
    }


def _number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} needs a number, not {text!r}") from None


def _findings(model: Model, found: dict[str, Extreme]) -> dict[str, Any]:
    indices, record, names = sobol(model), model.record, model.axes.names
    first, second = np.unravel_index(indices.pairs.argmax(), indices.pairs.shape)
    extremes = {
        key: {"value": point.value, "std": point.std, "x": dict(zip(names, point.x.tolist()))}
        for key, point in found.items()
    }
    variance, share = model.variance(), float(indices.pairs[first, second])
    return {
        "target": record.get("target", "f"),
        "names": names,
        "axes": [axis.describe() for axis in model.axes],
        "measure": indices.measure,
        "mean": model.mean(),
        "variance": variance,
        "standard_deviation": math.sqrt(variance),
        "integral": model.integral(),
        "sobol": {"first": indices.first, "total": indices.total, "pairs": indices.pairs},
        "strongest_interaction": {"names": [names[first], names[second]], "index": share}
        if share > 1e-9
        else None,
        "main_effects": [effect._asdict() for effect in main_effects(model)],
        **extremes,
        "ranks": model.ranks,
        "order": [names[k] for k in model.order],
        **{key: record.get(key) for key in ("evaluations", "holdout_error", "noise", "stop", "poor")},
        "linear_error": record.get("linear_error")
        or math.hypot(linear_misfit(model), record.get("noise") or 0.0),
    }


def _in_words(findings: dict[str, Any], folder: Path) -> str:
    names, indices = findings["names"], findings["sobol"]
    lines = ["This model is poor, so what follows says little about the function."] * bool(findings["poor"])
    lines += [f"The fit ended so: {findings['stop']}", ""] * bool(findings["stop"])
    for key in ("mean", "standard_deviation", "holdout_error", "linear_error"):
        if findings[key] is not None:
            lines.append(f"{key.replace('_', ' '):<20}{findings[key]:.5g}")
    quantiles = (f"{value:.5g} ({level:.0%})" for value, level in zip(findings["quantiles"], LEVELS))
    lines.append(f"{'quantiles':<20}{', '.join(quantiles)}")
    if chance := findings["probability"]:
        side = "above" if "above" in chance else "below"
        lines.append(
            f"{f'{side} {chance[side]:g}':<19} "
            + "{value:.3g}, between {low:.3g} and {high:.3g}".format(**chance)
        )
    for key in ("minimum", "maximum"):
        value, std = findings[key]["value"], findings[key]["std"]
        lines.append(f"{key:<20}{value:.5g}" + ("" if std is None else f" ± {std:.2g}"))
    if findings["conditions"]:
        lines.append(f"{'both where':<20}{', '.join(findings['conditions'])}")
    if pair := findings["strongest_interaction"]:
        lines.append(
            f"{'strongest pair':<20}{' and '.join(pair['names'])}, {pair['index']:.1%} of the variance"
        )
    width = max(8, *map(len, names)) + 2
    lines += ["", f"{'variable':<{width}}{'first':>7}{'total':>8}  {'at minimum':<14}  at maximum"]
    for k in np.argsort(-indices["total"], kind="stable")[:SHOWN_VARIABLES]:
        low, high = (
            format(x, "" if isinstance(x, str) else ".5g")
            for x in (findings[key]["x"][names[k]] for key in ("minimum", "maximum"))
        )
        lines.append(
            f"{names[k]:<{width}}{indices['first'][k]:>7.3f}{indices['total'][k]:>8.3f}  {low:<14}  {high}"
        )
    return "\n".join([*lines, "", f"Assuming {findings['measure']}.", f"Report: {folder / 'report.html'}"])

"""`ttfit analyze`: sensitivities, distribution and extremes, in the terminal, as JSON and as a page."""

import math
from pathlib import Path

import numpy as np

from ttfit.analysis.extremes import Extreme, maximize, minimize
from ttfit.analysis.sensitivity import linear_misfit, main_effects, sobol
from ttfit.analysis.tails import LEVELS, probability, typical_points
from ttfit.app.conditions import Conditions
from ttfit.app.effects import Findings
from ttfit.app.overview import findings_of, overview_page, overview_words
from ttfit.app.ownership import earlier_summary, model_file, require_replaceable
from ttfit.app.progress import Progress
from ttfit.app.report import LIKELY_INPUTS, most_influential, report
from ttfit.app.request import Request
from ttfit.app.terminal import cell, facts, paragraph, point_cells, printable, table
from ttfit.errors import InputError
from ttfit.files import strict_json, write_text
from ttfit.model.file import load_any
from ttfit.model.model import Model
from ttfit.model.outputs import Outputs

PRINTED_VARIABLES = 20


def analyze(request: Request, output: str | None, conditions: Conditions, event: dict[str, float]) -> None:
    """`output` chooses one of several. `event` is {"above": limit}, {"below": limit} or empty."""
    path = model_file(request.source)
    with Progress("analyze", request.quiet) as progress:
        model, folder = load_any(path), request.out or path.parent
        if request.out is None and earlier_summary(folder).get("command") in ("control", "density"):
            folder /= path.stem  # these runs have a report of their own
        require_replaceable(folder, ["analysis.json", "report.html"])
        if output is not None:
            if not isinstance(model, Outputs):
                raise InputError(f"{path} has one output, so leave out --output")
            model = model[output]
        if isinstance(model, Outputs):
            if conditions.in_words():
                raise InputError(
                    "--fix, --bound and --subject-to need one real output; choose it with --output"
                )
            findings = findings_of(model, event)
            page, words = overview_page(model, findings), overview_words(findings)
        else:
            findings, page = _analysis(model, path, conditions, event, progress)
            words = _in_words(findings, model)
        write_text(folder / "analysis.json", as_json := strict_json(findings))
        write_text(folder / "report.html", page)
    if request.as_json:
        print(as_json, end="")
    elif not request.quiet:
        stop = [paragraph(findings["stop"])] if findings["stop"] else []
        measure = paragraph(f"Means, quantiles and Sobol indices assume {findings['measure']}.")
        print(printable("\n\n".join([*stop, words, f"{measure}\nReport: {folder / 'report.html'}"])))


def _analysis(
    model: Model, path: Path, conditions: Conditions, event: dict[str, float], progress: Progress
) -> tuple[Findings, str]:
    """The findings for a model of one output, and their page."""
    chance = event | probability(model, **event)._asdict() if event else None
    progress.doing("searching for the extremes")
    keywords = conditions.keywords(model.axes)
    extremes = {"minimum": minimize(model, **keywords), "maximum": maximize(model, **keywords)}
    try:
        progress.doing("computing sensitivities")
        findings = _findings(model, extremes) | {"conditions": conditions.in_words(), "probability": chance}
        values = model.evaluate(typical_points(model))
        findings |= {"levels": LEVELS, "quantiles": np.quantile(values, LEVELS)}
        progress.doing("writing the report")
        return findings, report(model, findings, values)
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(f"{path}: its record of the fit is damaged ({error!r})") from error


def _findings(model: Model, found: dict[str, Extreme]) -> Findings:
    """Most of the content of analysis.json."""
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


def _in_words(findings: Findings, model: Model) -> str:
    def number(value: float) -> str:
        return cell(value, 5, findings["standard_deviation"])

    titles = {
        "mean": "mean",
        "standard_deviation": "standard deviation",
        "holdout_error": "holdout error",
        "linear_error": "error of a linear fit",
    }
    rows = {title: number(findings[key]) for key, title in titles.items() if findings[key] is not None}
    quantiles = zip(findings["quantiles"], LEVELS)
    rows["quantiles"] = ", ".join(f"{number(value)} ({level:.0%})" for value, level in quantiles)
    if chance := findings["probability"]:
        side = "above" if "above" in chance else "below"
        rows[f"probability {side} {chance[side]:g}"] = "{value:.3g}, between {low:.3g} and {high:.3g}".format(
            **chance
        )
    for key in ("minimum", "maximum"):
        value, std = findings[key]["value"], findings[key]["std"]
        rows[key] = number(value) + ("" if std is None else f" ± {std:.2g}")
    if findings["conditions"]:
        rows["both subject to"] = ", ".join(findings["conditions"])
    if pair := findings["strongest_interaction"]:
        rows["strongest interaction"] = f"{' and '.join(pair['names'])}, {pair['index']:.1%} of the variance"
    parts = [facts(rows), _variables(findings, model)]
    if model.axes.uncertain:
        parts.append(paragraph(LIKELY_INPUTS))
    if findings["poor"]:
        parts.insert(0, paragraph("This model is poor, so what follows says little about the function."))
    return "\n\n".join(parts)


def _variables(findings: Findings, model: Model) -> str:
    """A row for each of the most influential variables."""
    names, indices = findings["names"], findings["sobol"]
    low, high = (point_cells(model.axes, findings[key]["x"]) for key in ("minimum", "maximum"))
    rows = [["variable", "Sobol first", "Sobol total", "at minimum", "at maximum"]]
    for k in most_influential(indices["total"])[:PRINTED_VARIABLES]:
        rows.append([names[k], f"{indices['first'][k]:.3f}", f"{indices['total'][k]:.3f}", low[k], high[k]])
    omitted = len(names) - PRINTED_VARIABLES
    return table(rows, "<>><<") + (f"\nand {omitted:,} more, in the report" if omitted > 0 else "")

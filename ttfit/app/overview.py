"""`ttfit analyze` for a model of several outputs: a row for each number, and bands along each array."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ttfit.analysis.sensitivity import measure_of, sobol
from ttfit.analysis.tails import LEVELS, common_quantiles, probability, typical_points
from ttfit.app.command import SHOWN_OUTPUTS
from ttfit.app.labels import shortened
from ttfit.app.plots import embedded
from ttfit.app.report import BLUE, draw_distribution, rendered
from ttfit.model.layout import Layout, Output
from ttfit.model.model import Model
from ttfit.model.outputs import Outputs

SHOWN_VARIABLES = 8
Findings = dict[str, Any]


def findings_of(model: Outputs, event: dict[str, float]) -> Findings:
    """Under `outputs`, each real number or array. `event` holds the keyword of `probability`, if any."""
    real = Outputs(model.axes, Layout(_real_outputs(model.layout)), model.parts, model.record)
    indices, formed = sobol(real), real.layout.formed
    columns = {
        "holdout_error": formed(np.array(model.record["errors"]["holdout_error"], dtype=float)),
        "mean": real.mean(),
        "standard_deviation": formed(np.sqrt(real.moments[:, 1])),
        "quantiles": formed(common_quantiles(real, np.array(LEVELS))),
        "first": indices.first,
        "total": indices.total,
    }
    if event:
        columns["probability"] = formed(real.each(lambda one: probability(one, **event)))
    return {
        "target": model.record.get("target", "f"),
        "names": model.axes.names,
        "axes": [axis.describe() for axis in model.axes],
        "measure": measure_of(model.representatives[0]),
        "levels": LEVELS,
        "event": event,
        "outputs": {o.name: {key: found[o.name] for key, found in columns.items()} for o in real.layout},
        **{key: model.record.get(key) for key in ("evaluations", "stop", "poor")},
    }


def _real_outputs(layout: Layout) -> list[Output]:
    return [
        Output((output.name or "y") + part, output.length, False)
        for output in layout
        for part in ((".real", ".imag") if output.complex else ("",))
    ]


def _numbers(findings: Findings) -> Findings:
    return {name: row for name, row in findings["outputs"].items() if np.ndim(row["mean"]) == 0}


def overview_page(model: Outputs, findings: Findings) -> str:
    figures = {}
    for name, row in list(findings["outputs"].items())[:SHOWN_OUTPUTS]:
        if np.isnan(row["mean"]).all():
            continue
        if np.ndim(row["mean"]):
            figures[name] = embedded(_along_array, 9, 3.4, name, row, findings["names"])
        else:
            figures[name] = embedded(_of_number, 9, 2.6, model[name], name, row, findings["names"])
    return rendered("overview.html", figures=figures, numbers=_numbers(findings), **findings)


def _of_number(drawing: Figure, model: Model, name: str, row: Findings, names: list[str]) -> None:
    left, right = drawing.subplots(1, 2)
    draw_distribution(left, model.evaluate(typical_points(model)), row["quantiles"], name)
    shown = np.argsort(-row["total"], kind="stable")[:SHOWN_VARIABLES]
    right.barh(range(len(shown)), row["total"][shown], color="#a9c6e8", label="total")
    right.barh(range(len(shown)), row["first"][shown], 0.4, color=BLUE, label="first order")
    right.set_yticks(range(len(shown)), [shortened(names[k]) for k in shown])
    right.set(xlabel="share of the variance", ylim=(len(shown) - 0.5, -0.5))
    right.grid(axis="y", visible=False)
    right.legend(loc="lower right")


def _along_array(drawing: Figure, name: str, row: Findings, names: list[str]) -> None:
    (left, right), (low, median, high) = drawing.subplots(1, 2), row["quantiles"].T
    entries = np.arange(len(median))
    left.fill_between(entries, low, high, color="#a9c6e8", label=f"{LEVELS[0]:.0%} to {LEVELS[-1]:.0%}")
    left.plot(entries, median, color=BLUE, label="median")
    left.set(xlabel="entry", ylabel=shortened(name))
    left.legend()
    shown = np.argsort(-np.nanmax(row["total"], axis=0), kind="stable")[:SHOWN_VARIABLES]
    lines = right.plot(entries, row["total"][:, shown])
    right.set(xlabel="entry", ylabel="total Sobol index", ylim=(0, None))
    right.legend(lines, [shortened(names[k], 16) for k in shown], loc="upper left", bbox_to_anchor=(1, 1))


def overview_words(findings: Findings, folder: Path) -> str:
    lines = [f"The fit ended so: {findings['stop']}", ""] * bool(findings["stop"])
    numbers, width = _numbers(findings), max(8, *map(len, findings["outputs"])) + 2
    titles = ("held-out", "mean", "deviation", *(f"{level:.0%}" for level in LEVELS))
    titles += ("probability", "at least", "at most") * bool(findings["event"])
    if numbers:
        lines.append(
            f"{'output':<{width}}" + "".join(f"{title:>12}" for title in titles) + "  depends most on"
        )
    for name, row in list(numbers.items())[:SHOWN_OUTPUTS]:
        cells = (
            row["holdout_error"],
            row["mean"],
            row["standard_deviation"],
            *row["quantiles"],
            *row.get("probability", ()),
        )
        leader = findings["names"][row["total"].argmax()] if row["total"].max() > 0 else "-"
        lines.append(f"{name:<{width}}" + "".join(f"{cell:>12.4g}" for cell in cells) + f"  {leader}")
    for name, row in [pair for pair in findings["outputs"].items() if pair[0] not in numbers][:SHOWN_OUTPUTS]:
        worst = np.fmax.reduce(row["holdout_error"])
        lines.append(f"{name:<{width}}{len(row['mean']):,} entries, with held-out errors up to {worst:.4g}")
    advice = "For one output's effects and extremes, give --output NAME."
    return "\n".join(
        [*lines, "", f"Assuming {findings['measure']}.", advice, f"Report: {folder / 'report.html'}"]
    )

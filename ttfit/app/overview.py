"""`ttfit analyze` for a model of several outputs: a row for each number, and bands along each array."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ttfit.analysis.sensitivity import measure_of, sobol
from ttfit.analysis.tails import LEVELS, common_quantiles, probability, typical_points
from ttfit.app.command import SHOWN_OUTPUTS
from ttfit.app.effects import Findings
from ttfit.app.labels import distinct_labels, rows_height, shortened
from ttfit.app.plots import BLUE, PAGE, PALE_BLUE, ROW, embedded
from ttfit.app.report import draw_distribution, draw_sensitivity, most_influential, rendered
from ttfit.app.terminal import cell, facts, paragraph, table
from ttfit.model.layout import Layout, Output
from ttfit.model.model import Model
from ttfit.model.outputs import Outputs

SHOWN_VARIABLES = 8


def findings_of(model: Outputs, event: dict[str, float]) -> Findings:
    """The content of analysis.json, with each number or array under `outputs`."""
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
    """The outputs, with each complex one split into its two parts."""
    return [
        Output((output.name or "y") + part, output.length, False)
        for output in layout
        for part in ((".real", ".imag") if output.complex else ("",))
    ]


def _numbers(findings: Findings) -> Findings:
    """The findings for the outputs that are single numbers."""
    return {name: row for name, row in findings["outputs"].items() if np.ndim(row["mean"]) == 0}


def overview_page(model: Outputs, findings: Findings) -> str:
    """The report: a table of the numbers, and a figure for each of the first outputs."""
    figures, labels = {}, distinct_labels(findings["names"])
    height = max(ROW, rows_height(sorted(labels, key=len)[-SHOWN_VARIABLES:]))
    for name, row in list(findings["outputs"].items())[:SHOWN_OUTPUTS]:
        if np.isnan(row["mean"]).all():
            continue
        if np.ndim(row["mean"]):
            figures[name] = embedded(_along_array, PAGE, max(height, 3.2), name, row, labels)
        else:
            figures[name] = embedded(_of_number, PAGE, height, model[name], name, row, labels)
    return rendered(
        "overview.html", figures=figures, numbers=_numbers(findings), shown=SHOWN_OUTPUTS, **findings
    )


def _of_number(drawing: Figure, model: Model, name: str, row: Findings, labels: list[str]) -> None:
    left, right = drawing.subplots(1, 2)
    draw_distribution(left, model.evaluate(typical_points(model)), row["quantiles"], name)
    draw_sensitivity(right, row, labels, SHOWN_VARIABLES)


def _along_array(drawing: Figure, name: str, row: Findings, labels: list[str]) -> None:
    (left, right), (low, median, high) = drawing.subplots(1, 2), row["quantiles"].T
    entries = np.arange(len(median))
    band = f"{LEVELS[0]:.0%} to {LEVELS[-1]:.0%}"
    # As a vector drawing, the band of a long array would take megabytes.
    left.fill_between(entries, low, high, color=PALE_BLUE, label=band, rasterized=len(entries) > 1_000)
    left.plot(entries, median, color=BLUE, label="median")
    left.set(xlabel="entry", ylabel=shortened(name))
    left.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0)
    shown = most_influential(np.nanmax(row["total"], axis=0))[:SHOWN_VARIABLES]
    lines = right.plot(entries, row["total"][:, shown])
    right.set(xlabel="entry", ylabel="total Sobol index", ylim=(0, None))
    right.legend(lines, [labels[k] for k in shown], loc="upper left", bbox_to_anchor=(1, 1))
    for panel in (left, right):
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def overview_words(findings: Findings) -> str:
    """The summary for the terminal."""
    outputs = dict(list(findings["outputs"].items())[:SHOWN_OUTPUTS])
    header = ["output", "holdout error", "mean", "std", *(f"{level:.0%}" for level in LEVELS)]
    if findings["event"]:
        header += ["probability", "at least", "at most"]
    numbers, arrays = [], {}
    for name, row in outputs.items():
        if np.ndim(row["mean"]):
            worst = cell(np.fmax.reduce(row["holdout_error"]))
            arrays[name] = f"{len(row['mean']):,} entries, with holdout errors up to {worst}"
            continue
        values = row["holdout_error"], row["mean"], row["standard_deviation"], *row["quantiles"]
        cells = (cell(value, 4, row["standard_deviation"]) for value in values)
        leader = findings["names"][row["total"].argmax()] if row["total"].max() > 0 else "–"
        numbers.append([name, *cells, *map(cell, row.get("probability", ())), leader])
    parts = []
    if numbers:
        parts.append(table([[*header, "depends most on"], *numbers], "<" + ">" * (len(header) - 1) + "<"))
    if arrays:
        parts.append(facts(arrays))
    if omitted := len(findings["outputs"]) - len(outputs):
        parts.append(f"{omitted:,} more outputs are in analysis.json.")
    return "\n\n".join([*parts, paragraph("For one output's effects and extremes, give --output NAME.")])

"""The report on a model of one output: a page with its figures inside.

The templates escape all text, and the figures are images, so users' names cannot become markup or scripts.
"""

from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ttfit.analysis.tails import LEVELS
from ttfit.app.effects import LABELLED_CATEGORIES, Effects, Findings, draw_interaction
from ttfit.app.labels import distinct_labels, log_axes, rows_height, shortened
from ttfit.app.plots import BLUE, ORANGE, PAGE, PALE_BLUE, ROW, embedded
from ttfit.app.terminal import cell, point_cells
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array

# The figures show at most this many variables. The table lists them all.
SHOWN_BARS = 20
SHOWN_EFFECTS = 12
LIKELY_INPUTS = "By default, extremes are sought between the 0.1% and 99.9% quantiles of uncertain inputs."


def report(model: Model, findings: Findings, values: Array) -> str:
    """The page. `values` are the model's at random inputs, for the histogram."""
    indices, names = findings["sobol"], distinct_labels(findings["names"], 44)
    ranking = most_influential(indices["total"])
    effects = Effects(model, findings, ranking[:SHOWN_EFFECTS])
    images = {
        "sensitivity": embedded(
            _sensitivity, PAGE, rows_height([names[k] for k in ranking[:SHOWN_BARS]]), indices, names
        ),
        "effects": embedded(effects.draw, PAGE, effects.height),
        "distribution": embedded(_distribution, PAGE, ROW, values, findings),
        "ranks": embedded(_ranks, PAGE, ROW + 0.6, findings),
    }
    curve = [row for row in model.record.get("curve", ()) if row[1] or row[2]]
    if curve and curve[0][0] < curve[-1][0]:  # a table is fitted once, and has no curve
        images["curve"] = embedded(_curve, PAGE / 2, 3.3, curve, findings)
    if (held_out := model.record.get("held_out")) and held_out[0]:
        images["held_out"] = embedded(_held_out, PAGE / 2, 3.3, held_out)
    if pair := findings["strongest_interaction"]:
        # Categories go on the vertical axis if they can, where their labels have room.
        across, up = sorted(
            map(findings["names"].index, pair["names"]), key=lambda k: model.axes[k].categorical
        )
        rows = min(len(model.axes[up].nodes), LABELLED_CATEGORIES) if model.axes[up].categorical else 0
        height = max(4.0, 1.0 + 0.17 * rows) + (2.5 if model.axes[across].categorical else 0.0)
        images["interaction"] = embedded(draw_interaction, PAGE, height, model, findings, across, up)
    categories = {
        effect["name"]: sorted(zip(effect["mean"].tolist(), effect["x"].tolist()), reverse=True)
        for axis, effect in zip(model.axes, findings["main_effects"])
        if axis.categorical
    }
    places = [point_cells(model.axes, findings[key]["x"]) for key in ("minimum", "maximum")]
    return rendered(
        "report.html",
        images=images,
        ranking=ranking,
        categories=categories,
        places=places,
        remark=LIKELY_INPUTS if model.axes.uncertain else "",
        **findings,
    )


def rendered(template: str, **content: Any) -> str:
    """A template of this package, filled in. It may use the filter `number`."""
    loader = jinja2.PackageLoader("ttfit.app", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["number"] = cell
    return environment.get_template(template).render(**content)


def most_influential(total_indices: Array) -> list[int]:
    """The variables in falling order of their total Sobol index."""
    return np.argsort(-total_indices, kind="stable").tolist()


def _distribution(drawing: Figure, values: Array, findings: Findings) -> None:
    draw_distribution(drawing.subplots(), values, findings["quantiles"], findings["target"])


def draw_distribution(panel: Axes, values: Array, quantiles: Array, name: str) -> None:
    """A histogram of the values, with lines at the quantiles of `LEVELS`."""
    low, high = np.quantile(values, [0.001, 0.999])
    margin = 0.0 if high - low > 1e-9 * abs(high) else 1e-3 * abs(high) or 1.0  # for a constant
    counts, edges = np.histogram(values, min(60, 5 + len(values) // 20), (low - margin, high + margin))
    panel.stairs(counts / len(values), edges, fill=True, color=PALE_BLUE)
    for value, level in zip(quantiles, LEVELS):
        panel.axvline(
            value, color=BLUE, linestyle="-" if level == 0.5 else "--", linewidth=1, label=f"{level:.0%}"
        )
    panel.set(xlabel=shortened(name, 48), ylabel="probability of each bin")
    panel.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=len(LEVELS), borderpad=0)


def _curve(drawing: Figure, curve: list[list[float]], findings: Findings) -> None:
    panel = drawing.subplots()
    for column, label, colour in ((1, "held out", BLUE), (2, "true", ORANGE)):
        if points := {row[0]: row[column] for row in curve if row[column]}:
            panel.plot(list(points), list(points.values()), "o-", color=colour, label=label, markersize=4)
    for key, label, style in (("linear_error", "linear fit", "--"), ("noise", "noise", ":")):
        if findings[key]:
            panel.axhline(findings[key], color="#666", linestyle=style, label=label)
    log_axes(panel, "xy")
    panel.set(xlabel="evaluations", ylabel="root mean square error")
    panel.legend()


def _held_out(drawing: Figure, pairs: list[list[float]]) -> None:
    panel = drawing.subplots()
    panel.plot(*pairs, "o", color=BLUE, markersize=3, alpha=0.5, markeredgewidth=0)
    panel.axline((pairs[0][0], pairs[0][0]), slope=1, color="#666", linewidth=0.8)
    panel.set(xlabel="observed, held out", ylabel="predicted")


def _sensitivity(drawing: Figure, indices: dict[str, Array], labels: list[str]) -> None:
    draw_sensitivity(drawing.subplots(), indices, labels, SHOWN_BARS)


def draw_sensitivity(panel: Axes, indices: dict[str, Array], labels: list[str], most: int) -> None:
    """Bars for the "first" and the "total" Sobol indices of the `most` influential variables."""
    shown = most_influential(indices["total"])[:most]
    places = range(len(shown))
    panel.barh(places, indices["total"][shown], color=PALE_BLUE, label="total")
    panel.barh(places, indices["first"][shown], 0.4, color=BLUE, label="first order")
    panel.set_yticks(places, [labels[k] for k in shown])
    panel.set(xlabel="share of the variance", xlim=(0, None), ylim=(len(shown) - 0.5, -0.5))
    panel.grid(axis="y", visible=False)
    panel.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0)


def _ranks(drawing: Figure, findings: Findings) -> None:
    panel, order = drawing.subplots(), findings["order"]
    panel.plot(np.arange(len(order) + 1) - 0.5, findings["ranks"], "o-", color=BLUE, markersize=4)
    if len(order) <= 8:
        panel.set_xticks(range(len(order)), distinct_labels(order, 104 // len(order), 3))
    elif len(order) <= 40:
        panel.set_xticks(range(len(order)), distinct_labels(order, 20, 1), rotation=90)
    panel.yaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set(xlabel="variables, in the order of the tensor train", ylabel="rank between them")
    panel.set_ylim(0, 1.1 * max(findings["ranks"]))

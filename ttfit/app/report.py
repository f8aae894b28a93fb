"""The report: one page with its figures inside. The template escapes all text; figures are inert images."""

from typing import Any, Literal

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ttfit.analysis.sensitivity import curve_points, pair_effect
from ttfit.analysis.tails import LEVELS
from ttfit.app.labels import log_axes, shortened
from ttfit.app.plots import COLOURS, embedded
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array

BLUE, ORANGE = COLOURS["als"], COLOURS["fit"]
SHOWN_BARS = 20
SHOWN_EFFECTS = 12
Findings = dict[str, Any]


def report(model: Model, findings: Findings, values: Array) -> str:
    """`values` are the model's at typical points."""
    ranking = np.argsort(-findings["sobol"]["total"], kind="stable").tolist()
    rows = -(-min(len(ranking), SHOWN_EFFECTS) // 3)

    curve = [row for row in model.record.get("curve", ()) if row[1] or row[2]]
    held_out, pair = model.record.get("held_out"), findings["strongest_interaction"]
    images = {
        "curve": curve and embedded(_curve, 4.5, 3.3, curve, findings),
        "held_out": held_out and held_out[0] and embedded(_held_out, 4.5, 3.3, held_out),
        "sensitivity": embedded(
            _sensitivity, 9, 0.9 + 0.3 * min(len(ranking), SHOWN_BARS), findings, ranking[:SHOWN_BARS]
        ),
        "effects": embedded(
            _effects,
            9,
            (2.3 + 0.7 * model.axes.any_categorical) * rows,
            model,
            findings,
            ranking[:SHOWN_EFFECTS],
        ),
        "interaction": pair and embedded(_interaction, 4.5, 3.6, model, findings),
        "distribution": embedded(_distribution, 9, 2.4, values, findings),
        "ranks": embedded(_ranks, 4.5, 3.6, findings),
    }
    return rendered("report.html", images=images, ranking=ranking, **findings)


def rendered(template: str, **content: Any) -> str:
    loader = jinja2.PackageLoader("ttfit.app", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["number"] = lambda value: (
        "–" if value is None else value if isinstance(value, str) else f"{value:.4g}"
    )
    return environment.get_template(template).render(**content)


def _distribution(drawing: Figure, values: Array, findings: Findings) -> None:
    draw_distribution(drawing.subplots(), values, findings["quantiles"], findings["target"])


def draw_distribution(panel: Axes, values: Array, quantiles: Array, name: str) -> None:
    low, high = np.quantile(values, [0.001, 0.999])
    margin = 0.0 if high - low > 1e-9 * abs(high) else 1e-3 * abs(high) or 1.0  # for a constant
    counts, edges = np.histogram(values, min(60, 5 + len(values) // 20), (low - margin, high + margin))
    panel.stairs(counts / len(values), edges, fill=True, color="#a9c6e8")
    for value, level in zip(quantiles, LEVELS):
        panel.axvline(
            value, color=BLUE, linestyle="-" if level == 0.5 else "--", linewidth=1, label=f"{level:.0%}"
        )
    panel.set(xlabel=shortened(name), ylabel="probability of each bin")
    panel.legend()


def _curve(drawing: Figure, curve: list[list[Any]], findings: Findings) -> None:
    panel = drawing.subplots()
    for column, label, colour in ((1, "held out", BLUE), (2, "true", ORANGE)):
        if points := {row[0]: row[column] for row in curve if row[column]}:
            panel.plot(list(points), list(points.values()), "o-", color=colour, label=label, markersize=4)
    for key, label, style in (("linear_error", "linear fit", "--"), ("noise", "noise", ":")):
        if findings[key]:
            panel.axhline(findings[key], color="#666", linestyle=style, label=label)
    log_axes(panel, "xy" if curve[0][0] < curve[-1][0] else "y")
    if curve[0][0] == curve[-1][0]:
        panel.set_xticks([curve[0][0]])
    panel.set(xlabel="evaluations", ylabel="root mean square error")
    panel.legend()


def _held_out(drawing: Figure, pairs: list[list[float]]) -> None:
    panel = drawing.subplots()
    panel.plot(*pairs, "o", color=BLUE, markersize=3, alpha=0.5, markeredgewidth=0)
    panel.axline((pairs[0][0], pairs[0][0]), slope=1, color="#666", linewidth=0.8)
    panel.set(xlabel="observed, held out", ylabel="predicted")


def _sensitivity(drawing: Figure, findings: Findings, shown: list[int]) -> None:
    panel, places = drawing.subplots(), range(len(shown))
    panel.barh(places, findings["sobol"]["total"][shown], color="#a9c6e8", label="with interactions (total)")
    panel.barh(places, findings["sobol"]["first"][shown], 0.4, color=BLUE, label="alone (first order)")
    panel.set_yticks(places, [shortened(findings["names"][k]) for k in shown])
    panel.set(xlabel="share of the variance", ylim=(len(shown) - 0.5, -0.5))
    panel.grid(axis="y", visible=False)
    drawing.legend(loc="outside upper right", ncols=2)


def _label(panel: Axes, model: Model, k: int, which: Literal["x", "y"]) -> None:
    axis = model.axes[k]
    panel.set(**{f"{which}label": shortened(model.axes.names[k], 40)})
    if axis.categorical:
        labels = [shortened(str(level), 22 if len(axis.nodes) > 4 else 12) for level in axis.values or ()]
        step = -(-len(labels) // 24)
        style: dict[str, Any] = {"rotation": 90 * (which == "x" and len(labels) > 4), "fontsize": 7}
        (panel.set_xticks if which == "x" else panel.set_yticks)(axis.nodes[::step], labels[::step], **style)
    elif axis.scale == "log":
        log_axes(panel, which)
    else:
        panel.locator_params(axis=which, nbins=4)


def _effects(drawing: Figure, model: Model, findings: Findings, shown: list[int]) -> None:
    panels = drawing.subplots(-(-len(shown) // 3), 3, sharey=True, squeeze=False)
    for panel, k in zip(panels.flat, shown):
        x = curve_points(model, k)
        style = "o" if model.axes[k].categorical or len(x) == 1 else "-"
        panel.plot(x, findings["main_effects"][k]["mean"], style, color=BLUE, markersize=4)
        panel.axhline(findings["mean"], color="#999", linewidth=0.6)
        _label(panel, model, k, "x")
    for panel in panels[:, 0]:
        panel.set_ylabel(shortened(findings["target"]))
    for panel in panels.flat[len(shown) :]:
        panel.set_visible(False)


def _interaction(drawing: Figure, model: Model, findings: Findings) -> None:
    first, second = map(findings["names"].index, findings["strongest_interaction"]["names"])
    panel = drawing.subplots()
    x, y = curve_points(model, first, 41), curve_points(model, second, 41)
    mesh = panel.pcolormesh(x, y, pair_effect(model, first, second).T, shading="nearest", rasterized=True)
    drawing.colorbar(mesh, label=shortened(findings["target"]))
    panel.grid(visible=False)
    _label(panel, model, first, "x")
    _label(panel, model, second, "y")


def _ranks(drawing: Figure, findings: Findings) -> None:
    panel, order = drawing.subplots(), findings["order"]
    panel.plot(np.arange(len(order) + 1) - 0.5, findings["ranks"], "o-", color=BLUE, markersize=4)
    if len(order) <= 24:
        panel.set_xticks(
            range(len(order)), [shortened(name, 12) for name in order], rotation=90 * (len(order) > 5)
        )
    panel.yaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set(xlabel="variables, in the train's order", ylabel="rank between them", ylim=(0, None))

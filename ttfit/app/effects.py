"""The report's figures of the model against its variables: main effects, and the strongest interaction."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from ttfit.analysis.sensitivity import curve_points, pair_effect
from ttfit.app.labels import distinct_labels, log_axes, rows_height, shortened, widest
from ttfit.app.plots import BLUE, ROW
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array

CURVES_IN_A_ROW = 3
# Of a variable with more categories than this, the highest and the lowest are shown.
SHOWN_CATEGORIES = 16
# The heat map labels at most this many categories along an axis.
LABELLED_CATEGORIES = 48
Findings = dict[str, Any]  # the content of analysis.json


class Effects:
    """Curves for the numeric variables among those `shown`, and below them dot plots for the categorical."""

    def __init__(self, model: Model, findings: Findings, shown: list[int]) -> None:
        self._model, self._findings = model, findings
        self._numeric = [k for k in shown if not model.axes[k].categorical]
        self._dots = {k: _categories(findings["main_effects"][k]) for k in shown if k not in self._numeric}
        self._curve_rows = -(-len(self._numeric) // CURVES_IN_A_ROW)
        self._dot_heights = [rows_height(labels) for labels, _ in self._dots.values()]
        self.height = ROW * self._curve_rows + sum(self._dot_heights)
        # All panels have the same range for the model's value, so that the effects can be compared.
        means = np.concatenate([findings["main_effects"][k]["mean"] for k in shown])
        low, high = np.nanmin(means), np.nanmax(means)
        margin = 0.06 * max(high - low, 1e-9 * abs(high)) or 1.0
        self._limits = low - margin, high + margin

    def draw(self, drawing: Figure) -> None:
        both = (self._draw_curves, ROW * self._curve_rows), (self._draw_dots, sum(self._dot_heights))
        parts = {draw: height for draw, height in both if height}
        strips = drawing.subfigures(len(parts), squeeze=False, height_ratios=list(parts.values()))
        for draw, strip in zip(parts, strips[:, 0]):
            draw(strip)

    def _draw_curves(self, strip: SubFigure) -> None:
        findings, names = self._findings, distinct_labels(self._findings["names"], 32)
        panels = strip.subplots(self._curve_rows, CURVES_IN_A_ROW, sharey=True, squeeze=False)
        for panel, k in zip(panels.flat, self._numeric):
            x = curve_points(self._model, k)
            panel.plot(x, findings["main_effects"][k]["mean"], "o" if len(x) == 1 else "-", color=BLUE)
            panel.axhline(findings["mean"], color="#999", linewidth=0.6)
            _label_axis(panel, self._model, k, "x", names[k])
        for panel in panels[:, 0]:
            panel.set(ylabel=shortened(findings["target"], 24), ylim=self._limits)
        for panel in panels.flat[len(self._numeric) :]:
            panel.set_visible(False)

    def _draw_dots(self, strip: SubFigure) -> None:
        findings, names = self._findings, distinct_labels(self._findings["names"], 60, 1)
        ratios = [height - 0.8 for height in self._dot_heights]  # less the room for the title and the ticks
        panels = strip.subplots(len(self._dots), squeeze=False, height_ratios=ratios)
        for panel, (k, (labels, means)) in zip(panels[:, 0], self._dots.items()):
            panel.plot(means, range(len(labels)), "o", color=BLUE, markersize=5)
            panel.axvline(findings["mean"], color="#999", linewidth=0.6)
            panel.set_yticks(range(len(labels)), labels)
            panel.set(xlabel=shortened(findings["target"], 64, 1), xlim=self._limits)
            panel.set_ylim(len(labels) - 0.5, -0.5)
            panel.set_title(names[k], loc="left", fontsize="medium", fontweight="bold")


def _categories(effect: dict[str, Any]) -> tuple[list[str], Array]:
    """The labels and the main effects of a variable's categories, in falling order."""
    order, labels = np.argsort(-effect["mean"], kind="stable"), distinct_labels(effect["x"].tolist(), 44)
    labels, means, half = [labels[j] for j in order], effect["mean"][order], SHOWN_CATEGORIES // 2
    if len(order) > SHOWN_CATEGORIES + 1:
        labels[half:-half] = [f"({len(order) - SHOWN_CATEGORIES:,} others)"]
        means = np.r_[means[:half], np.nan, means[-half:]]
    return labels, means


def _label_axis(panel: Axes, model: Model, k: int, which: Literal["x", "y"], name: str) -> None:
    axis = model.axes[k]
    panel.set(**{f"{which}label": name})
    if axis.categorical:
        labels = distinct_labels(axis.values or (), 36, 1)
        upright = which == "x" and len(labels) * (widest(labels) + 2) > 70
        step = -(-len(labels) // LABELLED_CATEGORIES)
        set_ticks = panel.set_xticks if which == "x" else panel.set_yticks
        set_ticks(axis.nodes[::step], labels[::step], rotation=90 if upright else 0, fontsize=8)
    elif axis.scale == "log":
        log_axes(panel, which)
    else:
        panel.locator_params(axis=which, nbins=5, integer=axis.integer)


def draw_interaction(drawing: Figure, model: Model, findings: Findings, across: int, up: int) -> None:
    """A heat map of the mean over all variables but two."""
    panel, names = drawing.subplots(), distinct_labels(findings["names"], 44)
    x, y = curve_points(model, across, 41), curve_points(model, up, 41)
    mesh = panel.pcolormesh(
        _cell_edges(x, model, across),
        _cell_edges(y, model, up),
        pair_effect(model, across, up).T,
        rasterized=True,
    )
    drawing.colorbar(mesh, label=shortened(findings["target"], 44))
    panel.grid(visible=False)
    _label_axis(panel, model, across, "x", names[across])
    _label_axis(panel, model, up, "y", names[up])


def _cell_edges(centres: Array, model: Model, k: int) -> Array:
    margin = 0.5 if model.axes[k].categorical else 0.0
    return np.r_[centres[0] - margin, (centres[1:] + centres[:-1]) / 2, centres[-1] + margin]

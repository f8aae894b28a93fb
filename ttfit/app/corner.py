"""The corner plot: every marginal of one variable and of two, from draws."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from scipy.ndimage import gaussian_filter

from ttfit.app.labels import shortened
from ttfit.app.plots import COLOURS
from ttfit.model.axis import Axis
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array

BINS = 60
MASSES, SHADES = (0.99, 0.9, 0.5), ("#d9e6f5", "#8fb4de", COLOURS["als"])


def corner_plot(drawing: Figure, axes: Domain, draws: Array) -> None:
    """`draws` are coordinates (m, d). Panels use unit coordinates, so that a logarithmic axis is one."""
    units = axes.units(draws)
    edges = [_edges(axis, column) for axis, column in zip(axes, units)]
    panels = drawing.subplots(len(axes), len(axes), squeeze=False)
    for (row, column), panel in np.ndenumerate(panels):
        panel.set_visible(column <= row)
        panel.grid(visible=False)
        if column == row:
            panel.stairs(np.histogram(units[row], edges[row])[0], edges[row], fill=True, color=SHADES[1])
            panel.set_yticks([])
            panel.spines["left"].set_visible(False)
        elif column < row:
            counts = np.histogram2d(units[row], units[column], (edges[row], edges[column]))[0]
            _pair(panel, counts, edges[column], edges[row], axes[row].continuous and axes[column].continuous)
            places, labels = _ticks(axes[row], edges[row])
            panel.set_yticks(places, labels if column == 0 else [])
            panel.set(ylim=edges[row][[0, -1]], ylabel=shortened(axes.names[row]) if column == 0 else "")
        bottom, (places, labels) = row == len(axes) - 1, _ticks(axes[column], edges[column])
        panel.set_xticks(places, labels if bottom else [], rotation=45)
        panel.set(xlim=edges[column][[0, -1]], xlabel=shortened(axes.names[column]) if bottom else "")


def _edges(axis: Axis, units: Array) -> Array:
    if axis.continuous:
        low, high = np.quantile(units, [2e-4, 1 - 2e-4])
        return np.linspace(low, high, BINS + 1)
    nodes = axis.to_unit(axis.nodes)
    nodes = nodes[(nodes >= units.min()) & (nodes <= units.max())]
    half = np.diff(nodes).min(initial=1) / 2
    edges = np.r_[nodes[0] - half, (nodes[1:] + nodes[:-1]) / 2, nodes[-1] + half]
    return edges[:: -(-len(edges) // (BINS + 1))]


def _pair(panel: Axes, counts: Array, x: Array, y: Array, smooth: bool) -> None:
    counts = gaussian_filter(counts, 1.0 if smooth else 0.0)
    ranked = np.sort(counts, axis=None)[::-1]
    levels = ranked[np.searchsorted(np.cumsum(ranked), np.array(MASSES) * ranked.sum())]
    bounds = [*(levels * (1 - 1e-9 * np.arange(len(levels), 0, -1))), 2 * ranked[0]]
    if smooth:
        panel.contourf((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2, counts, bounds, colors=SHADES)
    else:
        panel.pcolormesh(
            x, y, np.digitize(counts, bounds), cmap=ListedColormap(["white", *SHADES]), vmin=0, vmax=3
        )


def _ticks(axis: Axis, edges: Array) -> tuple[Array, list[str]]:
    if axis.categorical:
        step = -(-len(axis.nodes) // 6)
        return axis.to_unit(axis.nodes[::step]), [shortened(str(v), 10) for v in (axis.values or ())[::step]]
    low, high = axis.from_unit(edges[[0, -1]])
    wide = axis.scale == "log" and high > 4 * low
    locator = LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,), numticks=5) if wide else MaxNLocator(4)
    values = np.array([v for v in locator.tick_values(low, high) if low <= v <= high])
    return axis.to_unit(values), [f"{value:.6g}" for value in values]

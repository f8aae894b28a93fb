"""The corner plot: every marginal of one variable and of two, from draws."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter

from ttfit.app.labels import distinct_labels, log_locator, tick_text
from ttfit.app.plots import BLUE
from ttfit.model.axis import Axis
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array

BINS = 60
MASSES, SHADES = (0.99, 0.9, 0.5), ("#d9e6f5", "#8fb4de", BLUE)


def corner_plot(drawing: Figure, axes: Domain, draws: Array) -> None:
    """`draws` are coordinates (m, d). Panels use unit coordinates, which handles logarithmic axes."""
    units = axes.units(draws)
    edges = [_edges(axis, column) for axis, column in zip(axes, units)]
    ticks, names = list(map(_ticks, axes, edges)), distinct_labels(axes.names, 16, 3)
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
            places, labels = ticks[row]
            panel.set_yticks(places, labels if column == 0 else [])
            panel.set(ylim=edges[row][[0, -1]], ylabel=names[row] if column == 0 else "")
        bottom, (places, labels) = row == len(axes) - 1, ticks[column]
        panel.set_xticks(places, labels if bottom else [], rotation=90)
        panel.set(xlim=edges[column][[0, -1]], xlabel=names[column] if bottom else "")


def _edges(axis: Axis, units: Array) -> Array:
    """The edges of the histogram's bins, in unit coordinates."""
    if axis.continuous:
        low, high = np.quantile(units, [2e-4, 1 - 2e-4])
        return np.linspace(low, high, BINS + 1)
    nodes = axis.to_unit(axis.nodes)
    nodes = nodes[(nodes >= units.min()) & (nodes <= units.max())]
    half = np.diff(nodes).min(initial=1) / 2
    edges = np.r_[nodes[0] - half, (nodes[1:] + nodes[:-1]) / 2, nodes[-1] + half]
    return edges[:: -(-len(edges) // (BINS + 1))]


def _pair(panel: Axes, counts: Array, x: Array, y: Array, smooth: bool) -> None:
    """Shade the smallest regions that hold each of the `MASSES`."""
    counts = gaussian_filter(counts, 1.0 if smooth else 0.0)
    ranked = np.sort(counts, axis=None)[::-1]
    levels = ranked[np.searchsorted(np.cumsum(ranked), np.array(MASSES) * ranked.sum())]
    bounds = [*(levels * (1 - 1e-9 * np.arange(len(levels), 0, -1))), 2 * ranked[0]]
    if smooth:
        panel.contourf((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2, counts, bounds, colors=SHADES)
    else:
        panel.pcolormesh(
            x,
            y,
            np.digitize(counts, bounds),
            cmap=ListedColormap(["white", *SHADES]),
            vmin=0,
            vmax=3,
            rasterized=True,
        )


def _ticks(axis: Axis, edges: Array) -> tuple[Array, list[str]]:
    """The positions of the ticks in unit coordinates, and their labels."""
    if axis.categorical:
        step = -(-len(axis.nodes) // 12)
        return axis.to_unit(axis.nodes[::step]), distinct_labels(axis.values or (), 18, 1)[::step]
    low, high = axis.from_unit(edges[[0, -1]])
    locator = log_locator(low, high) if axis.scale == "log" else MaxNLocator(4, integer=axis.integer)
    values = [value for value in locator.tick_values(low, high) if low <= value <= high]
    return axis.to_unit(np.array(values)), tick_text(values)

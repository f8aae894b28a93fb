"""The figure and the page that show a value function, a policy and its runs."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ttfit.app.labels import distinct_labels
from ttfit.app.plots import COLOURS, embedded, figure, figure_format, save
from ttfit.app.report import rendered
from ttfit.bellman.solution import Solution
from ttfit.files import replacing
from ttfit.tensor.linalg import Array

SIZE = 9.0, 6.4
SLICE_POINTS = 161
SHOWN_CONTROLS = 4
# Runs are drawn until they stay within this many half-widths of where they end.
SETTLED = 0.01


def control_report(solution: Solution, title: str) -> str:
    others = range(1, min(len(solution.plant.controls), SHOWN_CONTROLS))
    return rendered(
        "control.html",
        title=title,
        solution=solution,
        overview=embedded(_overview, *SIZE, solution),
        other_controls=[embedded(_other_control, SIZE[0], SIZE[1] / 2, solution, k) for k in others],
    )


def save_figure(solution: Solution, path: Path) -> None:
    with figure(*SIZE) as drawing, replacing(path, binary=True) as stream:
        _overview(drawing, solution)
        save(drawing, stream, figure_format(path, "--figure"))


def _overview(drawing: Figure, solution: Solution) -> None:
    (value, policy), (states, controls) = drawing.subplots(2, 2)
    _slice(value, solution, 0, show_value=True)
    _slice(policy, solution, 0)
    _controls(controls, solution, 0)
    plant, shown = solution.plant, _steering_states(solution, 0)[0]
    runs = _runs(solution)[0]
    for run in runs:
        states.plot(_with_gaps(solution, run)[:, shown], linewidth=1.2)
    states.set(xlabel="step", ylabel=distinct_labels(plant.states.names)[shown])
    states.xaxis.set_major_locator(MaxNLocator(integer=True))
    states.set_title("runs in closed loop", loc="left")


def _other_control(drawing: Figure, solution: Solution, control: int) -> None:
    policy, controls = drawing.subplots(1, 2)
    _slice(policy, solution, control)
    _controls(controls, solution, control)


def _runs(solution: Solution) -> tuple[Array, Array]:
    """The states and the controls of a few runs, up to when they have settled."""
    states, controls = solution.examples.states, solution.examples.controls
    moving = np.abs(solution.plant.offset(states, states[:, -1:])).max(axis=(0, 2)) > SETTLED
    steps = int(1.2 * np.flatnonzero(moving).max(initial=0)) + 2
    return states[:, : steps + 1], controls[:, :steps]


def _with_gaps(solution: Solution, run: Array) -> Array:
    """The run with a gap wherever a periodic state wraps round."""
    plant = solution.plant
    wraps = (np.abs(np.diff(run, axis=0)) > plant.scale)[:, plant.states.periodic].any(axis=1)
    return np.where(np.r_[False, wraps][:, None], np.nan, run)


def _slice_points(solution: Solution, k: int) -> Array:
    axis = solution.plant.states[k]
    few = not axis.continuous and len(axis.nodes) <= SLICE_POINTS
    return axis.nodes if few else np.linspace(*axis.bounds, SLICE_POINTS)


def _steering_states(solution: Solution, control: int) -> list[int]:
    """The one or two states along which the control varies most, through the steady state."""
    spreads = []
    for k in range(len(solution.rest)):
        x = np.tile(solution.rest, (len(along := _slice_points(solution, k)), 1))
        x[:, k] = along
        spreads.append(solution.policy(x)[:, control].std())
    return sorted(np.argsort(spreads, kind="stable")[-2:].tolist())


def _slice(panel: Axes, solution: Solution, control: int, show_value: bool = False) -> None:
    plant, shown = solution.plant, _steering_states(solution, control)
    lines = [_slice_points(solution, k) for k in shown]
    mesh = np.meshgrid(*lines)
    x = np.tile(solution.rest, (mesh[0].size, 1))
    x[:, shown] = np.column_stack([part.ravel() for part in mesh])
    heights = (solution.value(x) if show_value else solution.policy(x)[:, control]).reshape(mesh[0].shape)
    names = [distinct_labels(plant.states.names)[k] for k in shown]
    label = "value" if show_value else distinct_labels(plant.controls.names)[control]
    title = ["value" if show_value else "policy"]
    if len(shown) < len(plant.states):
        title.append("other states at rest")
    if plant.horizon:
        title.append("step 0")
    panel.set_title(", ".join(title), loc="left")
    if len(shown) == 1:
        panel.plot(lines[0], heights, color=COLOURS["als"])
        panel.set(xlabel=names[0], ylabel=label)
        return
    colours = panel.pcolormesh(*lines, heights, cmap="viridis" if show_value else "coolwarm", rasterized=True)
    panel.figure.colorbar(colours, ax=panel, label=label)
    if show_value and len(shown) == len(plant.states):
        for run in _runs(solution)[0]:
            panel.plot(
                *_with_gaps(solution, run).T, "o-", color="white", linewidth=0.8, markevery=[0], markersize=3
            )
    panel.set(xlabel=names[0], ylabel=names[1], xlim=lines[0][[0, -1]], ylim=lines[1][[0, -1]])
    panel.grid(visible=False)


def _controls(panel: Axes, solution: Solution, control: int) -> None:
    for run in _runs(solution)[1]:
        panel.stairs(run[:, control], baseline=None, linewidth=1.2)
    panel.set(xlabel="step", ylabel=distinct_labels(solution.plant.controls.names)[control])
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set_title("the control in those runs", loc="left")

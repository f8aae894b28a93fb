"""Error curves from result folders, and the style that all figures share."""

import base64
import csv
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ttfit import limits
from ttfit.app.labels import lay_out, log_axes, shortened
from ttfit.errors import InputError
from ttfit.files import read_text, replacing

BLUE, PALE_BLUE, ORANGE = "#1f5fa8", "#a9c6e8", "#c8501e"
# Sizes in inches: the width of a report's page, and the height of a row of panels.
PAGE, ROW = 9.0, 2.4
COLOURS = {"als": BLUE, "fit": ORANGE, "cross": "#5d8a3a", "svd": "#7a5aa6"}
FORMATS = ("png", "pdf", "svg")
_STYLE = {
    "text.parse_math": False,  # a $ in a user's name is a dollar
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "axes.axisbelow": True,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ttfit",
}
Curve = list[dict[str, float]]


@contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """A figure in the common style, with its size in inches. Draw and `save` it inside the context."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # Matplotlib warns of letters that its own font lacks, but in SVG the viewer draws the text.
        warnings.simplefilter("ignore", UserWarning)
        yield Figure(figsize=(width, height), layout="constrained")


def save(drawing: Figure, stream: IO[bytes], kind: str) -> None:
    """Write a finished figure in one of `FORMATS`, without tick labels that overlap."""
    lay_out(drawing)
    undated = dict.fromkeys(("Date", "Creator", "Type", "Format")) if kind == "svg" else None
    drawing.savefig(stream, format=kind, dpi=130, metadata=undated)


def embedded(draw: Callable[..., None], width: float, height: float, *arguments: Any) -> str:
    """The figure that `draw(figure, *arguments)` makes, as a data URL for an <img>, which runs no script."""
    stream = io.BytesIO()
    with figure(width, height) as drawing:
        draw(drawing, *arguments)
        save(drawing, stream, "svg")
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()


def figure_format(path: Path, option: str) -> str:
    """The format that the file's suffix names. `option` is the one that gave the path, for the message."""
    if (kind := path.suffix.lower().lstrip(".")) not in FORMATS:
        raise InputError(f"{option} must end in one of {', '.join(FORMATS)}, not {path.name!r}")
    return kind


def plot_folders(folders: Sequence[Path], out: Path, x: str | None) -> None:
    """Draw a panel for each folder, with a line for each command that has a curve.csv there."""
    kind = figure_format(out, "--out")
    if x not in (None, "evaluations", "fibers", "seconds"):
        raise InputError(f"--x must be evaluations, fibers or seconds, not {x!r}")
    panels = [_curves(folder) for folder in folders]
    x = x or ("fibers" if all(list(curves) == ["als"] for curves in panels) else "evaluations")
    with figure(6.4, 0.4 + 2.5 * len(panels)) as drawing:
        for panel, folder, curves in zip(drawing.subplots(len(panels), squeeze=False)[:, 0], folders, panels):
            _draw(panel, curves, x, folder)
        with replacing(out, binary=True) as stream:
            save(drawing, stream, kind)
    print(out)


def _curves(folder: Path) -> dict[str, Curve]:
    curves = {}
    for path in sorted([*folder.glob("curve.csv"), *folder.glob("*/curve.csv")]):
        try:
            rows = csv.DictReader(io.StringIO(read_text(path, limits.TABLE_BYTES)[0]))
            curves[path.resolve().parent.name] = [
                {key: float(text) for key, text in row.items() if text and key != "method"} for row in rows
            ]
        except (ValueError, TypeError, csv.Error) as error:
            raise InputError(f"{path} is not a curve that ttfit wrote: {error}") from error
    if not curves:
        raise InputError(f"{folder} holds no curve.csv; run svd, cross, als or fit first")
    return curves


def _draw(panel: Axes, curves: dict[str, Curve], x: str, folder: Path) -> None:
    measures = set()
    for name, rows in curves.items():
        measure = next(
            (
                m
                for m in ("true_error", "holdout_error", "train_error", "residual")
                if any(m in row for row in rows)
            ),
            "",
        )
        # The last row with a given x is that stage's result. An error of zero cannot go on a log scale.
        points = {row[x]: max(row[measure], 1e-17) for row in rows if x in row and measure in row}
        if points:
            measures.add(measure.replace("_", " "))
            panel.plot(
                list(points), list(points.values()), "o-", markersize=4, color=COLOURS.get(name), label=name
            )
            end = list(points.items())[-1]
            panel.annotate(f"{end[1]:.3g}", end, xytext=(0, 7), textcoords="offset points", ha="center")
    if not measures:
        raise InputError(f"no curve in {folder} has {x}")
    log_axes(panel, "xy" if x == "evaluations" else "y")
    label = "random fibers for each variable (0: the cross alone)" if x == "fibers" else x
    panel.set(xlabel=label, ylabel=" / ".join(sorted(measures)))
    panel.set_title(shortened(folder.resolve().name.replace("_", " "), 60), loc="left", fontweight="bold")
    panel.legend()

"""Labels in figures: names that fit and can still be told apart, and ticks that do not overlap."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FixedLocator,
    Formatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    ScalarFormatter,
)

from ttfit.app.terminal import printable, text_width, wrapped

# A label is cut at a space if there is one within this many characters.
WORD = 6
# The least space between two tick labels, in points.
TICK_GAP = {"x": 6.0, "y": 0.0}


def shortened(name: object, width: int = 28, lines: int = 2) -> str:
    """One name as a label of at most `lines` lines, each `width` characters wide."""
    return distinct_labels([name], width, lines)[0]


def distinct_labels(names: Sequence[object], width: int = 28, lines: int = 2) -> list[str]:
    """A label for each name. One that is too long keeps the part in which it differs from the others."""
    texts = [" ".join(printable(str(name)).split()) or "(empty)" for name in names]
    # In alphabetical order, the name that shares the longest beginning with another is its neighbour.
    shared = dict.fromkeys(texts, 0)
    for pair in pairwise(sorted(shared)):
        for text in pair:
            shared[text] = max(shared[text], len(commonprefix(pair)))  # noqa: RUF071  (these are no paths)
    labels = [_fitted(text, shared[text], width, lines) for text in texts]
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} ({k})" for k, label in enumerate(labels, 1)]


def _fitted(text: str, first_difference: int, width: int, lines: int) -> str:
    for length in range(width * lines, 3, -1):
        label = wrapped(_cut(text, first_difference, length), width)
        if len(label) <= lines:
            break
    return "\n".join(label)


def _cut(text: str, first_difference: int, length: int) -> str:
    """About `length` characters of the text: its two ends, or its beginning and where it differs."""
    if len(text) <= length:
        return text
    head, tail = length // 2, (length - 1) // 2
    if first_difference < head - WORD or first_difference > len(text) - tail + WORD:
        kept = [(0, head), (len(text) - tail, len(text))]
    else:
        head = length // 4
        start = max(min(first_difference - length // 3, len(text) - length + head + 2), head)
        kept = [(0, head), (start, start + length - head - 2)] if start > head else [(0, length - 1)]
    parts = []
    for start, end in kept:
        # Drop the remains of a word that was cut, unless the difference is in them.
        if start and 0 <= (space := text.find(" ", start - 1, start + WORD)) < first_difference:
            start = space + 1
        space = text.rfind(" ", max(end - WORD, start + 1), end + 1)
        if end < len(text) and space > 0 and not space <= first_difference < end:
            end = space
        parts.append(text[start:end])
    return "…".join([*parts, ""] if end < len(text) else parts)


def rows_height(labels: Sequence[str]) -> float:
    """The height in inches of a panel with these labels down its side."""
    lines = max(label.count("\n") + 1 for label in labels)
    return 1.0 + len(labels) * (0.15 * lines + 0.1)


def widest(labels: Sequence[str]) -> int:
    """The width of the longest line, in characters."""
    return max(text_width(line) for label in labels for line in label.split("\n"))


def tick_text(values: Sequence[float]) -> list[str]:
    """Each tick in full, such as 0.25 or 3e-9, with no common factor or offset to look for."""
    # A tick at zero may be off by rounding. That needs negative ticks, which a logarithmic axis lacks.
    step = abs(values[1] - values[0]) if len(values) > 1 and min(values) < 0 else 0.0
    values = [0.0 if abs(value) <= 1e-9 * step else float(f"{value:.13g}") for value in values]
    grouping = "," if max(map(abs, values), default=0) >= 1e4 else ""
    plain = [np.format_float_positional(v, trim="-") if abs(v) < 1 else f"{v:{grouping}.13g}" for v in values]
    scientific = [
        np.format_float_scientific(v, trim="-", exp_digits=1).replace("e+", "e").removesuffix("e0")
        for v in values
    ]
    longest = max(map(len, plain), default=0)
    return plain if longest <= 7 or longest <= widest(scientific) else scientific


class _TickFormatter(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return tick_text([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        return tick_text(values)


def log_locator(low: float, high: float) -> LogLocator | MaxNLocator:
    """Ticks for a logarithmic axis, with several in view even if it spans less than a decade."""
    if high < 5 * low:
        return MaxNLocator(4)
    return LogLocator(subs=(1, 2, 5) if high < 150 * low else (1,))


def log_axes(panel: Axes, which: str) -> None:
    """Make the axes in `which` logarithmic. Matplotlib's own labels need mathtext, which is turned off."""
    for name in which:
        panel.set(**{f"{name}scale": "log"})
        axis = panel.xaxis if name == "x" else panel.yaxis
        axis.set_major_locator(log_locator(*axis.get_view_interval()))
        axis.set_major_formatter(_TickFormatter())
        axis.set_minor_formatter(NullFormatter())


def lay_out(drawing: Figure) -> None:
    """Fix the positions of the panels, and then drop ticks whose labels would overlap."""
    axes = [axis for panel in drawing.axes if panel.get_visible() for axis in (panel.xaxis, panel.yaxis)]
    for axis in axes:
        if isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_formatter(_TickFormatter())
    if engine := drawing.get_layout_engine():
        engine.execute(drawing)
    drawing.set_layout_engine(None)
    for axis in axes:
        _thin_ticks(axis, drawing.dpi)


def _thin_ticks(axis: Axis, dpi: float) -> None:
    """Keep every second tick, or third, and so on, until their labels have room."""
    name, (low, high) = axis.axis_name, sorted(axis.get_view_interval())  # type: ignore[attr-defined]
    slack = 1e-9 * (high - low) if axis.get_scale() == "linear" else 0.0
    ticks = [
        (place, label)
        for place, label in zip(axis.get_majorticklocs(), axis.get_majorticklabels())
        if low - slack <= place <= high + slack and label.get_text() and label.get_rotation() in (0, 90)
    ]
    extents = [getattr(label.get_window_extent(), f"interval{name}") for _, label in ticks]
    gap = TICK_GAP[name] * dpi / 72
    for step in range(1, len(ticks) + 1):
        kept = sorted(map(tuple, extents[::step]))
        if all(after[0] - before[1] >= gap for before, after in pairwise(kept)):
            if step > 1:
                axis.set_major_locator(FixedLocator([place for place, _ in ticks[::step]]))
            return

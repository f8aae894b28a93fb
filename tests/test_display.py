"""Labels in figures, tables in the terminal, and progress."""

import io
import sys
import threading
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttfit.app import progress
from ttfit.app.labels import distinct_labels, log_axes, tick_text
from ttfit.app.plots import figure, save
from ttfit.app.terminal import cell, table

ROWS = [
    ["variable", "mean", "std", "note"],
    ["反応温度", "1.5", "-2.25e+09", "ok"],
    ["e\u0301tage of a rather long name " * 2, "12345", "3", "remark\x1b[2J"],
]


def columns(text):
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def test_columns_line_up_whatever_the_script():
    lines = table(ROWS, "<>><").splitlines()
    assert len(lines) == 3 and "\x1b" not in lines[2]
    assert len({columns(line.partition(row[3][:4])[0]) for line, row in zip(lines, ROWS)}) == 1


@pytest.mark.parametrize("width", [36, 60])
def test_a_narrow_terminal_loses_no_cell(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    text = table(ROWS, "<>><")
    assert max(map(columns, text.splitlines())) <= width
    assert {"反応温度", "-2.25e+09", "12345", "rather", "ok"} <= set(text.split())


def test_numbers_show_their_spread():
    assert [cell(1e6 + 2.5, 4, 3.0), cell(123456.7), cell(2.5e-9), cell(None)] == [
        "1000002.5",
        "123457",
        "2.5e-09",
        "–",
    ]


@given(st.integers(0, 90), st.integers(0, 90), st.sampled_from(["ab ", "x", "温度"]), st.integers(1, 3))
def test_a_label_keeps_what_sets_its_name_apart(before, after, filler, lines):
    names = [(filler * 90)[:before] + mark + (filler * 90)[:after] for mark in "QR"]
    labels = distinct_labels(names, 18, lines)
    assert "Q" in labels[0] and "R" in labels[1]
    assert all(columns(line) <= 18 for label in labels for line in label.split("\n"))


@pytest.mark.parametrize("low, high", [(-0.3, 0.3), (1e6, 1e6 + 10), (1e-12, 5e-12), (-3e15, 7e15)])
def test_ticks_read_as_their_values(low, high):
    values = np.linspace(low, high, 11).tolist()
    read = [float(text.replace(",", "")) for text in tick_text(values)]
    assert read == pytest.approx(values, rel=0, abs=1e-6 * (high - low))


@pytest.mark.parametrize("ends, logarithmic", [((123456.701, 123456.709), False), ((1e4, 1.4e6), True)])
def test_ticks_do_not_overlap(ends, logarithmic):
    with figure(3, 2) as drawing:
        panel = drawing.subplots()
        panel.plot(ends, [0, 1])
        log_axes(panel, "x" if logarithmic else "")
        save(drawing, io.BytesIO(), "png")
        low, high = panel.get_xlim()
        shown = [label for label in panel.get_xticklabels() if low <= label.get_position()[0] <= high]
        boxes = [label.get_window_extent(dpi=drawing.dpi) for label in shown]
    assert len(boxes) > 1 and all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_a_log_gets_lines_while_a_job_reports_nothing(monkeypatch):
    lines, enough = [], threading.Event()
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    monkeypatch.setattr(progress, "say", lambda line: lines.append(line) or (len(lines) > 2 and enough.set()))
    with progress.Progress("fit") as shown:
        shown.doing("reading t.csv")
        assert enough.wait(30)
    assert lines[-1].startswith("fit [") and lines[-1].endswith("reading t.csv")

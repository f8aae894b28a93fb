"""Which columns become inputs, and what their cells mean."""

import csv
import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttfit
from tests.test_tables import read
from ttfit.tables.table import Table

RNG = np.random.default_rng(0)
ROWS = np.arange(120)
A, B, NOISE = RNG.random((3, 120)).round(4)
BATCH_SETTINGS = RNG.uniform(100, 200, 12).round(1)[ROWS // 10]
METALS = np.array(["steel", "brass", "tin"])[ROWS % 3]


@pytest.fixture
def table(write):
    return lambda **columns: write("t.csv", pd.DataFrame(columns).to_csv(index=False))


def predictions(command, *arguments):
    rows = csv.DictReader(io.StringIO(command("predict", "results/t/fit/model.npz", *arguments).stdout))
    return np.array([float(row["prediction"] or "nan") for row in rows])


LEFT_OUT = {
    "a counter": (ROWS + 1, "counts the rows"),
    "a counter with deleted rows": (1_001 + ROWS + ROWS // 9, "counts the rows"),
    "a counter in a sorted table": (np.argsort(NOISE), "counts the rows"),
    "a constant": (["ok"] * 120, "constant"),
    "one remark": (["redo"] + [""] * 119, "remarks"),
    "free text": ([f"sample {k}" for k in ROWS], "own text"),
    "other labels": (np.char.add(METALS, " alloy"), "under other labels"),
}


@pytest.mark.parametrize("kind", LEFT_OUT)
def test_what_says_nothing_is_left_out_and_named(table, kind):
    column, reason = LEFT_OUT[kind]
    columns = {"first": column, "a": A, "metal": METALS, "y": A + NOISE / 10}
    found = read(table(**({"metal": METALS} | columns if kind == "other labels" else columns)))
    assert sorted(found.columns) == ["a", "metal"]
    assert [note.startswith("first is not an input") and reason in note for note in found.notes] == [True]


KEPT = {
    "a gas named like a counter": ("NO", B, B),
    "a rare category": ("catalyst", np.where(B < 0.1, "Pt", ""), B < 0.1),
    "a sweep with a trend": ("run", ROWS + 1, ROWS / 200),
    "a sweep with a wave": ("id", ROWS + 1, np.sin(ROWS / 5)),
    "a setting that follows from a category": ("hard", METALS == "steel", 0),
    "nearly another input": ("b", A + (B / 50).round(4), 0),
}


@pytest.mark.parametrize("kind", KEPT)
def test_a_column_in_doubt_is_kept(table, kind):
    name, column, effect = KEPT[kind]
    found = read(table(**{name: column}, a=A, metal=METALS, y=A + effect + NOISE / 10))
    assert list(found.columns) == [name, "a", "metal"] and not found.notes


def test_the_counter_of_a_sorted_design_is_left_out_though_the_target_follows_it(table):
    a, b, c = np.indices((4, 5, 6)).reshape(3, -1)
    found = read(table(entry=ROWS + 1, a=a**2, b=np.array(list("vwxyz"))[b], c=c, y=a * b + np.sin(3 * a)))
    assert list(found.columns) == ["a", "b", "c"]


def test_a_place_on_a_plate_is_left_out(table):
    found = read(table(metal=METALS, gas=np.array(list("vwxyz"))[ROWS % 5], well=1 + ROWS % 15, y=A))
    assert found.notes == ["well is not an input: it only numbers the combinations of metal and gas"]


@given(st.sampled_from([(1.8, 32), (1, 273.15), (-25.4, 0), (1e5, 0)]), st.integers(1, 6))
def test_one_quantity_in_two_units_is_one_input(tmp_path, conversion, digits):
    celsius = 20 + 80 * B
    converted = conversion[0] * celsius + conversion[1]
    frame = pd.DataFrame({"C": celsius.round(2), "a": A, "other": converted.round(digits), "y": A * B})
    frame.to_csv(tmp_path / "t.csv", index=False)
    found = read(tmp_path / "t.csv")
    assert list(found.columns) == ["C", "a"] and found.notes == [
        "other is not an input: it is C in other units"
    ]


@pytest.mark.parametrize("labels", [[f"B{k}" for k in ROWS // 10], 1 + ROWS // 10])
def test_a_batch_is_the_group_and_its_setting_the_input(table, labels):
    found = read(table(batch=labels, temp=BATCH_SETTINGS, a=A, y=BATCH_SETTINGS / 10 + A))
    assert list(found.columns) == ["temp", "a"] and list(found.groups) == list(map(str, labels))


def test_groups_and_outliers_are_options_and_keys(command, table, write):
    y = A + 0.3 * np.sin(1e3 * BATCH_SETTINGS) + 50 * (ROWS == 7)
    table(lot=(ROWS // 10) * 7, a=A, y=y)
    by_option = command(
        "fit", "t.csv", "--target", "y", "--groups", "lot", "--outliers", "drop", "--json"
    ).json
    write("c.yaml", "function: {table: t.csv, target: y}\ngroups: lot\noutliers: Drop")
    assert command("fit", "c.yaml", "--json").json["holdout_error"] == by_option["holdout_error"] < 1
    assert (by_option["order"], by_option["outliers"]) == (["a"], 1)
    assert by_option["notes"] == ["rows with the same lot are held out together"]
    assert "keep or drop" in command("fit", "t.csv", "--target", "y", "--outliers", "trim", status=2).stderr


def test_predict_flags_rows_far_from_every_measured_one(command, table, write):
    table(a=A, b=A + B / 10, y=A + B)
    command("fit", "t.csv", "--target", "y")
    printed = command(
        "predict", "results/t/fit/model.npz", write("new.csv", "a,b\n0.5,0.55\n0.1,0.9\n,1")
    ).stdout
    assert [row["outside"] for row in csv.DictReader(io.StringIO(printed))] == ["0", "1", "0"]


def test_an_input_that_is_often_empty_has_that_as_a_state(command, table):
    width = np.where(B < 0.6, np.nan, (200 * NOISE).round())
    y = A + np.where(B < 0.6, 3, width / 100)
    table(a=np.r_[np.nan, A[1:]], width=width, y=y)
    summary = command("fit", "t.csv", "--target", "y", "--json").json
    assert summary["evaluations"] == 119 and "left out because a is empty: line 2" in summary["notes"]
    assert any(note.startswith("width is empty in") for note in summary["notes"])
    assert predictions(command, "t.csv")[1:] == pytest.approx(y[1:], abs=0.05)


@pytest.mark.parametrize("stand_in", [-999, 9999, 1e30])
def test_a_placeholder_costs_only_its_row(command, table, stand_in):
    x, y = np.r_[stand_in, A[1:] - 0.5], np.sin(3 * A) + B
    table(x=x, b=B, y=y)
    run = command("fit", "t.csv", "--target", "y", "--json", "--quiet")
    assert run.json["holdout_error"] < 0.01 and f"x is {stand_in:g} or empty: line 2" in run.stderr


def test_placeholders_in_arrays():
    x = np.c_[np.r_[-999, A[1:]], np.where(B < 0.3, -999, B)]
    with pytest.warns(UserWarning, match=r"x1 is -999 in the rows \[0\]"):
        fit = ttfit.fit_data(x, A + np.where(B < 0.3, 2, B))
    assert fit.model([[0.5, -999], [0.5, 0.6]]) == pytest.approx([2.5, 1.1], abs=0.02)


@pytest.mark.parametrize("doses", [10.0 ** (ROWS % 12 - 4), np.r_[A[1:], 30], np.r_[ROWS[1:] * 8, 999]])
def test_a_wide_range_is_no_placeholder(table, doses):
    assert not read(table(a=B, dose=doses, y=B)).notes


@pytest.mark.parametrize("labels", [["mPa", "MPa"], ["1E1", "1D1", "2E1"], ["SiN", "Sin"]])
def test_different_labels_stay_different(table, labels):
    assert set(read(table(label=labels * 5, y=range(5 * len(labels)))).columns["label"]) == set(labels)


def test_one_label_in_both_normal_forms_is_one(table):
    assert set(read(table(label=["é", "e\u0301", "x"] * 3, y=range(9))).columns["label"]) == {"é", "x"}


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("shift_jis", ["鋼", "鉄", "銅", "金", "ア", "ャ"]), ("cp1250", ["měď", "síť", "síž", "síň", "SÍŤ."])],
)
def test_any_code_page_keeps_labels_apart(write, encoding, labels):
    path = write("t.csv", "".join(["m,y\n", *(f"{label},1\n" for label in labels * 2)]).encode(encoding))
    assert len(set(read(path).columns["m"])) == len(labels)
    assert set(read(path, encoding=encoding).columns["m"]) == set(labels)
    for wrong, message in (("utf-8", "cannot be read as utf-8"), ("klingon", "not a text encoding")):
        with pytest.raises(ttfit.InputError, match=message):
            read(path, encoding=wrong)


@pytest.mark.parametrize("text", ["rpm;y\n1.100;1\n2.772;2\n", "rpm,y\n870,1\n1.200,2\n950,3\n"])
def test_points_that_may_mark_thousands_are_refused(write, text):
    with pytest.raises(ttfit.InputError, match="is ambiguous"):
        read(write("t.csv", text))
    assert read(write("t.csv", text), decimal=",").columns["rpm"].min() > 800


def workbook(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    hidden = book.create_sheet("old")
    hidden.append(rows[0]), hidden.append([-1] * len(rows[0]))
    hidden.sheet_state = "hidden"
    book.save(path)
    return path


def test_merged_cells_fill_their_range(tmp_path):
    rows = [["Trial"], ["alloy", "T", "y"], ["tin", 20, 1], [None, None, 2], [None, 30, 3], ["zinc", None, 4]]
    found = read(workbook(tmp_path / "t.xlsx", rows, ["A1:C1", "A3:A5", "B3:B4", "B5:B6"]))
    assert [column.tolist() for column in found.columns.values()] == [
        ["tin"] * 3 + ["zinc"],
        [20, 20, 30, 30],
    ]


def test_typed_cells_stay_typed_and_durations_are_seconds(tmp_path, write):
    times = [datetime.timedelta(seconds=302), datetime.time(0, 2, 59), datetime.timedelta(hours=30)]
    path = workbook(tmp_path / "t.xlsx", [["a", "t", "y"], *zip([6.096, "2,5", 1.328], times, [1, 2, 3])])
    for found in (
        read(path),
        read(write("t.csv", "a;t;y\n6,096;0:05:02;1\n2,5;00:02:59;2\n1,328;30:00:00;3")),
    ):
        assert found.columns["a"].tolist() == [6.096, 2.5, 1.328]
        assert found.columns["t"].tolist() == [302, 179, 108_000]
    assert Table(path, sheet="old").numbers(0).tolist() == [-1]


def test_predict_takes_the_csv_of_a_frame_with_booleans(command, tmp_path):
    frame = pd.DataFrame({"on": B[:30] > 0.5, "a": A[:30], "y": A[:30] + (B[:30] > 0.5)})
    ttfit.fit_data(frame, "y").model.save("results/t/fit/model.npz")
    frame.to_csv("t.csv")
    assert predictions(command, "t.csv") == pytest.approx(frame["y"], abs=1e-6)


def test_predict_reads_the_fitted_table_as_fit_did(command, write):
    write("t.csv", "速さ;y\n1.100;11\n2.700;27\n2.000;20\n1.500;15\n3.000;30\n".encode("shift_jis"))
    command("fit", "t.csv", "--target", "y", "--decimal", ",", "--encoding", "shift_jis")
    assert predictions(command, "t.csv") == pytest.approx([11, 27, 20, 15, 30], abs=0.1)


def test_predict_takes_the_rows_that_fit_passed_over(command, write):
    rows = [f"{a},{metal},{a + len(metal)}" for a, metal in zip(A[:20], METALS)]
    write("t.csv", "\n".join(["a,metal,y", *rows, "0.5,gold,failed", "see above,,"]))
    command("fit", "t.csv", "--target", "y")
    found = predictions(command, "t.csv")
    assert found[0] == pytest.approx(A[0] + 5) and np.isnan(found).tolist() == [False] * 20 + [True] * 2


CELLS = st.sampled_from(["", "0", "1", "2", "3", "-999", "1e308", "-1e308", "1e-320", "2.5", "p", "q", "B1"])


@given(st.lists(st.lists(CELLS, min_size=1, max_size=9), min_size=2, max_size=4), st.integers(1, 20))
def test_any_columns_give_inputs_or_a_named_error(tmp_path, cycles, count):
    rows = [",".join([str(k + 1), *(cells[k % len(cells)] for cells in cycles)]) for k in range(count)]
    (path := tmp_path / "t.csv").write_text("\n".join([",".join("nyabc"[: len(cycles) + 1]), *rows]))
    try:
        found = read(path)
    except ttfit.InputError as error:
        assert "t.csv" in str(error)
    else:
        left_out = [note for note in found.notes if "is not an input" in note]
        assert found.columns and len(found.columns) + len(left_out) == len(cycles)

import csv

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttfit
from ttfit.tables.table import Table, measurements

CLEAN = (
    "Größe,alloy,temp °C,y\n1.5,steel,20,3.25\n2.5,brass,-1000.5,4\n0.125,steel,40,-5e-3\n7,brass,50,6.5\n"
)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1000", "1.000"),
    "quoted thousands": CLEAN.replace("-1000.5", '"-1,000.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace("temp °C", '"temp °C"').replace(",", "   ").replace("\n", " \n "),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": SEMICOLONS.encode("cp1252"),
    "title": "Trial 7, as run in May\n\n" + CLEAN,
    "padded title": "Trial 7;;;\n;;;\n" + SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "units": CLEAN.replace("y\n", "y\n[m],-,°C,kg\n", 1),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "stray spaces and case": CLEAN.replace(",y", ", Y ").replace("0.125,steel", " 0.125 , Steel "),
    "comments": "# made by sim 2\n#" + CLEAN + "# end\n",
    "row labels": "".join(f"{k or ''},{line}\n" for k, line in enumerate(CLEAN.splitlines())),
    "repeated header": CLEAN.replace("0.125", CLEAN.splitlines()[0] + "\n0.125"),
    "fortran and minus signs": CLEAN.replace("-5e-3", "−5D-3"),
    "failed rows": CLEAN.replace("\n", "\n1,steel,2,FAILED\n", 1)
    + "1,steel,2,\n1,steel,2,#DIV/0!\nTotal,,,\n",
}


def read(path, target="y", **options):
    return measurements(Table(path, [target], **options), target, None, {})


def assert_clean(found):
    assert [column.tolist() for column in found.columns.values()] == [
        [1.5, 2.5, 0.125, 7],
        ["steel", "brass"] * 2,
        [20, -1000.5, 40, 50],
    ]
    assert found.values.tolist() == [3.25, 4, -0.005, 6.5]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it(write, variant):
    found = read(write("t.csv", VARIANTS[variant]))
    assert_clean(found)
    assert list(found.columns) == ["Größe", "alloy", "temp °C"]
    assert found.failed == 3 * (variant == "failed rows")


@pytest.mark.parametrize("title", ["", "Runs of May\n"])
def test_no_header(write, title):
    assert_clean(read(write("t.csv", title + CLEAN.partition("\n")[2]), "4"))


@pytest.mark.parametrize("word", ["犁菠饥巨", "Возе", "ok ✅"])
def test_utf_8_is_never_taken_for_another_encoding(write, word):
    assert read(write("t.csv", CLEAN.replace("steel", word))).columns["alloy"][0] == word


def test_a_workbook_with_notes_and_a_title(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Read me"], ["Measured in May"]):
        workbook.active.append(row)
    sheet = workbook.create_sheet("runs")
    rows = [line.split(",") for line in CLEAN.splitlines()]
    for row in [["Trial 7"], [], rows[0], *([float(a), b, float(c), float(y)] for a, b, c, y in rows[1:])]:
        sheet.append([None, *row])
    workbook.save(tmp_path / "t.xlsx")
    assert_clean(read(tmp_path / "t.xlsx"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;y\n1,234;1\n2,345;2\n", r"line 2: '1,234' in column 'a' is ambiguous"),
        ("a,y\n1,1\n2,2\n3o,3\n4,4\n", r"line 4: '3o' in column 'a' is not a number"),
        ("a,y\n1,1\n2,<0.1\n", r"line 3: '<0.1' in column 'y' is not a number"),
        ("a,y\n1 kg,1\n2 kg,2\n", "is not a number"),
        ("a,y\n1,1\n2,2\n3,3,5\n4,4\n", "line 4: 3 values where 2"),
        ("a,y\n1,1\n2,2\n3,3,5,5,5\n4,4\n", "line 4: 5 values where 2"),
        ("a b y\n1 1 1\n2 2\n3 3 3\n", "line 3: 2 values where 3"),
        ("a,y,Y \n1,1,2\n".replace("y,", " y,").replace("Y ", "y"), "ambiguous"),
        ("a,yy\n1,1\n2,2\n", "did you mean 'yy'"),
        ("a,y\n1,high\n2,low\n", "holds no numbers"),
        ("a,y\n", "no rows"),
        ("", "no rows"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "not a text file"),
    ],
)
def test_what_cannot_be_read_is_named(write, content, message):
    with pytest.raises(ttfit.InputError, match=message):
        read(write("t.csv", content))


@pytest.mark.parametrize(("mark", "value"), [(",", 1.234), (".", 1234)])
def test_the_decimal_mark_can_be_given(write, mark, value):
    assert read(write("t.csv", "a;y\n1,234;1\n2,345;2\n"), decimal=mark).columns["a"][0] == value


def test_empty_is_a_category_and_repeats_are_no_inputs(write):
    rows = [
        f"{kind},{kind[::-1]}!,{side},{len(side)},{k * k % 11},{k % 7}"
        for k, (kind, side) in enumerate([(a, b) for a in ("", "Co", "CO ") for b in ("l", "rr")] * 5)
    ]
    found = read(write("t.csv", "\n".join(["kind,code,side,number,x,y", *rows])))
    assert list(found.columns) == ["kind", "side", "x"] and set(found.columns["kind"]) == {"", "Co", "CO"}


@given(
    st.integers(0, 999),
    st.sampled_from([",", ";", "\t", " ", "|"]),
    st.booleans(),
    st.integers(2, 5),
    st.booleans(),
)
def test_numbers_survive_any_layout(tmp_path, seed, separator, commas, width, header):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(6, width)) * 10.0 ** rng.integers(-6, 6, width)
    text = "\n".join(separator.join(map(repr, row)) for row in numbers.tolist())
    text = text.replace(".", ",") if commas and separator != "," else text
    (path := tmp_path / "t.txt").write_text((separator.join("abcde"[:width]) + "\n") * header + text)
    found = read(path, "1")
    assert np.array_equal(np.c_[found.values, *found.columns.values()], numbers)


@given(st.text('ab1.,;\t "#\n\r-', max_size=60))
def test_any_text_gives_a_table_or_a_named_error(tmp_path, text):
    (path := tmp_path / "t.csv").write_text(text)
    try:
        assert np.isfinite(read(path, "1").values).all()
    except ttfit.InputError as error:
        assert "t.csv" in str(error)


def test_kinds_are_shown_and_can_be_overridden(command, write):
    write(
        "t.csv",
        "batch,x,y\n" + "".join(f"{k % 3},{k + 1},{k % 3 + k / 10}\n" for k in range(40)) + "1,1,failed\n",
    )
    assert "batch: 3 nodes" in command("fit", "t.csv", "--target", "y", "--dry-run").stderr
    summary = command(
        "fit",
        "t.csv",
        "--target",
        "Y",
        "--inputs",
        "2,batch",
        "--column",
        "batch=category",
        "--column",
        "x=log",
        "--json",
    ).json
    assert (summary["axes"][0]["scale"], summary["axes"][1]["values"], summary["failed_evaluations"]) == (
        "log",
        ["0", "1", "2"],
        1,
    )
    write("c.yaml", "function: {table: t.csv, target: y}")
    assert command("fit", "c.yaml", "--json").json["holdout_error"] < 1e-6
    assert "--target" in command("fit", "t.csv", status=2).stderr


def test_dates_and_remarks_are_no_inputs(command, write):
    rows = [f"2026-03-{k + 1:02},{'redo' * (k == 3)},{k % 5},{k},{k / 2}" for k in range(30)]
    write("t.csv", "\n".join(["date,notes,other,x,y", *rows]))
    assert command("fit", "t.csv", "--target", "y", "--column", "other=ignore", "--json").json["order"] == [
        "x"
    ]


@pytest.mark.parametrize("separator", [",", ", ", ";", " "])
def test_quoted_text_is_echoed_to_the_letter(command, write, separator):
    ttfit.svd(lambda x: x[:, 0], {"a": ttfit.Axis(values=[0, 1])}).model.save("m.npz")
    texts = ['he said, "ok"', 'B; "best"', 'two  spaces, "', "plain"]
    quoted = [text.replace('"', '""') for text in texts]
    write("t.csv", "".join(f'{cell}{separator}"{text}"\n' for cell, text in zip("a0101", ["note", *quoted])))
    rows = csv.DictReader(command("predict", "m.npz", "t.csv").stdout.splitlines())
    assert [row["note"] for row in rows] == texts

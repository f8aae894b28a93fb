import numpy as np
import pandas as pd
import pytest

import ttfit
from ttfit import limits
from ttfit.tables import layout
from ttfit.tables.table import Table


@pytest.fixture
def few_variables(monkeypatch):
    monkeypatch.setattr(limits, "VARIABLES", 5)
    monkeypatch.setattr(limits, "TABLE_COLUMNS", 20)


def frame(inputs, rows=24):
    values = np.random.default_rng(0).random((rows, inputs + 1))
    return pd.DataFrame(values, columns=[*(f"c{k}" for k in range(inputs)), "y"])


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("inputs, words", [(6, "6 input columns"), (20, "limit of 20 columns")])
def test_too_wide_a_table_is_refused_from_its_first_rows(
    command, few_variables, monkeypatch, suffix, inputs, words
):
    (frame(inputs).to_csv if suffix == ".csv" else frame(inputs).to_excel)(f"t{suffix}", index=False)
    monkeypatch.setattr(layout, "Column", None)  # so that reading the whole table would fail
    monkeypatch.setattr(layout, "parsed", None)
    assert words in command("fit", f"t{suffix}", "--target", "y", status=2).stderr


def test_columns_that_are_no_inputs_do_not_count(command, few_variables):
    table, ligand = frame(4), np.arange(24) % 4
    table.insert(0, "run", np.arange(24) + 1)
    table = table.assign(
        ligand=np.array(list("pqrs"))[ligand],
        pressure=1.0,
        remark=[f"run {k} went" for k in "abcdefghijklmnopqrstuvwx"],
    )
    table = table.assign(**{f"descriptor{k}": np.sin(k * ligand + 1) for k in range(1, 7)})
    table.to_csv("t.csv", index=False)
    assert "ligand: 4 categories" in command("fit", "t.csv", "--target", "y", "--dry-run").stderr
    frame(9).to_csv("u.csv", index=False)
    command("fit", "u.csv", "--target", "y", "--inputs", "c0,c1", "--dry-run")


def test_too_wide_a_frame_is_refused_before_its_columns_are_read(few_variables):
    for x in (pd.DataFrame(np.full((3, 6), 1j)), np.full((3, 6), 1j)):
        with pytest.raises(ttfit.InputError, match="between 1 and 5, not 6"):
            ttfit.fit_data(x, np.zeros(3))


def test_a_line_may_be_longer_than_the_limit_of_the_csv_module_for_a_cell(write):
    names = [f"{'long_' * 300}{k}" for k in range(100)]
    table = Table(write("t.csv", ",".join(names) + "\n" + (",".join(["1.5"] * 100) + "\n") * 2))
    assert table.names == names

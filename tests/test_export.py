import csv
import io

import numpy as np

from ttfit.app import export
from ttfit.evaluation.evaluator import Evaluator
from ttfit.model.domain import Domain


def test_export_keeps_every_digit_and_gives_each_simulator_its_columns(command, monkeypatch):
    monkeypatch.setattr(export, "BLOCK_NUMBERS", 16)
    numbers, kinds = [0.1 + 0.2, -3.0, 1e-300, 1e22, 2.0**53, 1 / 3], ["=1+1", 'a,"b"\n温', ""]

    def first(a, kind):
        if a == -3:
            raise ValueError("bad, very bad")
        return a / 7

    with Evaluator(
        first, Domain({"a": (-9, 1e23), "kind": kinds}), store="s", vectorized=False, retries=0
    ) as f:
        f(np.column_stack([numbers, [0, 1, 2] * 2]))
    with Evaluator(lambda x: x[:, 0], Domain({"kind": (0, 9), "b": (0, 9)}), store="s") as f:
        f(np.array([[2.5, 4.0]]))
    *rows, last = csv.DictReader(io.StringIO(command("export", "s").stdout))
    assert [float(row["a"]) for row in rows] == numbers
    assert [row["kind"] for row in rows] == ["'=1+1", *kinds[1:]] * 2
    assert [row["value"] and float(row["value"]) for row in rows] == [
        "" if a == -3 else a / 7 for a in numbers
    ]
    assert [bool(row["error"]) for row in rows] == [a == -3 for a in numbers] and "very bad" in rows[1][
        "error"
    ]
    assert [last[key] for key in ("simulator", "a", "kind", "b", "value")] == ["2", "", "2.5", "4.0", "2.5"]

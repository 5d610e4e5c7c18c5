import csv
import json
import math

import numpy as np
import pyarrow.parquet
import pytest

import detmap
from detmap.display import rows as rows_module
from detmap.display.rows import Lookup, RowTable

EXPECTED = [
    {"name": "=cat", "count": 7, "score": 0.1 + 0.2, "seen": True, "mixed": "1", "none": None},
    {"name": None, "count": None, "score": None, "seen": None, "mixed": "a", "none": None},
    {"name": "d\\udcffg", "count": 5, "score": -1.5, "seen": False, "mixed": '["b"]', "none": None},
]


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(rows_module, "ROWS_AT_ONCE", 2)
    return RowTable(
        {
            "name": Lookup(["d\udcffg", None, "=cat"], np.array([2, 1, 0])),
            "count": Lookup(np.array([5, 7]), np.array([1, -1, 0])),
            "score": np.array([0.1 + 0.2, math.nan, -1.5]),
            "seen": [True, None, False],
            "mixed": [1, "a", ["b"]],
            "none": [None] * 3,
        }
    )


@pytest.mark.parametrize("count", [3, 0])
def test_every_form_holds_the_same_cells(table, tmp_path, count):
    table, expected = table.take(slice(count)), EXPECTED[:count]
    table.save(tmp_path / "rows.JSON")
    table.save(tmp_path / "rows.parquet")
    frame = table.to_pandas()
    assert table.to_list() == expected and list(frame) == list(EXPECTED[0])
    assert frame.astype(object).where(frame.notna(), None).to_dict("records") == expected
    assert table.to_polars().to_dicts() == expected
    assert pyarrow.parquet.read_table(tmp_path / "rows.parquet").to_pylist() == expected
    document = json.loads((tmp_path / "rows.JSON").read_text())
    assert document == {"format_version": 1, "rows": expected}


def test_csv_keeps_numbers_exact_and_text_inert(table, capsys):
    table.save("-")
    header, first, second, third = csv.reader(capsys.readouterr().out.splitlines())
    assert (header, first[:4]) == (table.columns, ["'=cat", "7", repr(0.1 + 0.2), "True"])
    assert (second[:4], third[2]) == ([""] * 4, "-1.5")


def test_an_unknown_extension_is_refused(table, tmp_path):
    with pytest.raises(detmap.InputError, match=r"\.csv, \.parquet or \.json"):
        table.save(tmp_path / "rows.xlsx")
    assert not list(tmp_path.iterdir())

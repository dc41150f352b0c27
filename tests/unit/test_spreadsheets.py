import csv

import numpy as np
import pandas as pd
import pytest

from frozencal.spreadsheets import read_csv, write_csv

AWKWARD = ["NA", "007", "=1+1", "'x", "", " a ", 'a"b,\nc', "-1", "+cmd", "@x", "é", "True", "\r=1"]


@pytest.mark.parametrize("first", AWKWARD)
def test_text_and_numbers_read_back_unchanged(tmp_path, first):
    frame = pd.DataFrame(
        {
            "=name": [first, first],
            "score": [np.nan, -0.1 - 0.2],
            "count": [1, 2],
            "flag": [True, False],
            "other": ["1e3", first],
        }
    )
    write_csv(tmp_path / "t.csv", frame)
    pd.testing.assert_frame_equal(read_csv(tmp_path / "t.csv"), frame, check_exact=True)


def test_no_cell_starts_a_formula(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=a": ["=1+1", "+a", "-a", "@a", " =a", "-1+1"]}))
    with open(tmp_path / "t.csv", newline="") as file:
        assert all(row[0].startswith("'") for row in csv.reader(file))


def test_an_empty_table_keeps_its_header(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame(columns=["a", "b"]))
    assert list(read_csv(tmp_path / "t.csv")) == ["a", "b"]

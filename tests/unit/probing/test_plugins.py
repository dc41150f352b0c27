"""A head of the user's own."""

import re
from pathlib import Path

import numpy as np
import pytest

from frozencal.errors import InputError
from frozencal.probing.search import HEADS
from frozencal.probing.selection import read_cell
from frozencal.workflow.probing import ProbeCell
from tests.unit.probing.plain import write_blobs

HEADER = "from frozencal import head\n@head(grid={'size': [1, 2]})\n"


@pytest.fixture
def solve(tmp_path, monkeypatch):
    list(HEADS)  # imports the built-in ones, which must outlast this test
    monkeypatch.setattr(HEADS, "_entries", dict(HEADS._entries))
    train, val = write_blobs(tmp_path, dtype=np.float32)

    def cell_of(source, method="mine"):
        (plugin := tmp_path / "my_heads.py").write_text(source)
        sets = {"train": train, "val": val, "variant": "1L", "folds_of_seeds": {1: None}}
        ProbeCell(method=method, grid={}, plugin=plugin, **sets).run(tmp_path / "cell")
        return read_cell(tmp_path / "cell")

    return cell_of


def test_the_example_in_the_docs_learns(solve):
    page = (Path(__file__).parents[3] / "docs/extending.md").read_text()
    [example] = (code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "@head" in code)
    cell = solve(example, "nearest_mean")
    assert [trial.params for trial in cell.trials] == [{"power": 0}, {"power": 0.5}, {"power": 1}]
    assert min(trial.scores["nll"] for trial in cell.trials) < 0.7 * np.log(4)
    assert cell.heads[0].weight.shape == (4, 6)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def mines(rows, size): ...", 'no objective or head "mine".*did you mean "mines"'),
        ("def mine(rows, other): ...", r"line 2: head mine takes the parameters \['other'\]"),
        ("def mine(rows, size): return rows.class_means", r"\[\(4, 6\), \(4,\)\], but returned"),
        ("def mine(rows, size):\n    return rows.medians", "line 4: head mine failed"),
    ],
)
def test_a_faulty_head_names_its_file_and_the_cause(solve, source, message):
    with pytest.raises(InputError, match=rf"my_heads\.py.*{message}"):
        solve(HEADER + source)


def test_a_configuration_that_is_not_finite_has_diverged(solve):
    cell = solve(HEADER + "def mine(rows, size): return rows.class_means / (size - 1), rows.shares")
    assert [trial.diverged for trial in cell.trials] == [True, False]
    assert cell.heads[0].run.params == {"size": 2}

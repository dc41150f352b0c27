import numpy as np
import pandas as pd
import pytest

from frozencal.data.manifest import Manifest, select_rows


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_numbered_as_they_appear_and_a_row_without_one_is_alone(seed):
    groups = np.random.default_rng(seed).choice(["", "", "0", "1", "-1", "ward"], 40)
    rows = pd.DataFrame({"id": map(str, range(40)), "image": "", "label": 0, "group": groups})
    numbers = {}
    expected = [numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(groups)]
    assert Manifest(rows, ["a"], ["a"]).examples().groups.tolist() == expected


def test_a_sample_of_cases_keeps_them_whole_and_apart_from_their_families():
    groups = [f"p{row % 10}" for row in range(40)]
    rows = {"id": map(str, range(40)), "image": "", "label": 0, "split": "test", "family": "one"}
    manifest = Manifest(pd.DataFrame(rows | {"group": groups}), ["a"], ["a"])
    drawn = select_rows(manifest, splits=["test"], at_most=12, whole_groups=True).examples()
    assert list(pd.Series(drawn.cases).value_counts()) == [4, 4, 4]
    assert not drawn.groups.any()

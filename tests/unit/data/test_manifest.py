import numpy as np
import pandas as pd
import pytest

from frozencal.data.manifest import Manifest


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_numbered_as_they_appear_and_a_row_without_one_is_alone(seed):
    groups = np.random.default_rng(seed).choice(["", "", "0", "1", "-1", "ward"], 40)
    rows = pd.DataFrame({"id": map(str, range(40)), "image": "", "label": 0, "group": groups})
    numbers = {}
    expected = [numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(groups)]
    assert Manifest(rows, ["a"], ["a"]).examples().groups.tolist() == expected

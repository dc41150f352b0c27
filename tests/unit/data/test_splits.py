import numpy as np
import pandas as pd
import pytest

from frozencal.data.manifest import Manifest, select_rows
from frozencal.data.splits import make_folds, make_splits, take_subset
from tests.unit.data.examples import refusal

FRACTIONS = {"val": 0.1, "test": 0.2}


def manifest_of(sizes, **columns):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    rows = pd.DataFrame({"id": [f"i{n}" for n in range(len(labels))], "image": "", "label": labels})
    classes = [f"c{n}" for n in range(len(sizes))]
    return Manifest(rows.assign(**columns), classes, classes)


def counts(rows, splits):
    table = pd.crosstab(rows["label"], np.asarray(splits))
    return table[["train", "val", "test"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([100, 50], [[70, 10, 20], [35, 5, 10]]),
        ([990, 10], [[693, 99, 198], [7, 1, 2]]),
        ([1, 2, 3, 4], [[1, 0, 0], [2, 0, 0], [2, 0, 1], [2, 1, 1]]),
        ([3, 3], [[1, 1, 1], [1, 1, 1]]),
    ],
)
def test_splits_are_stratified_and_train_is_filled_first(sizes, expected):
    rows = manifest_of(sizes).rows
    assert counts(rows, make_splits(rows, FRACTIONS, 0)) == expected


@pytest.mark.parametrize("seed", range(8))
def test_random_groups_stay_whole_and_near_their_shares_in_any_order(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(60, 200, random.integers(2, 5))
    groups = random.integers(0, 80, sizes.sum())
    if seed % 2:  # groups that mostly hold one class
        groups.sort()
    rows = manifest_of(sizes, group=groups.astype(str)).rows
    shuffled = rows.sample(frac=1, random_state=seed)
    for part in (rows, shuffled):
        part["split"] = make_splits(part, FRACTIONS, seed)
        part["fold"] = make_folds(part, 5, seed)
    pd.testing.assert_frame_equal(shuffled.sort_index(), rows, check_index_type=False)
    assert (rows.groupby("group")[["split", "fold"]].nunique() == 1).all(axis=None)
    # No class misses its share by more than the rows that it has in one group.
    slack = pd.crosstab(rows["label"], rows["group"]).to_numpy().max(axis=1, keepdims=True)
    assert (abs(counts(rows, rows["split"]) - np.outer(sizes, [0.7, 0.1, 0.2])) <= slack).all()
    in_folds = pd.crosstab(rows["label"], rows["fold"]).to_numpy()
    assert (abs(in_folds - sizes[:, None] / 5) <= slack).all()


def test_three_unequal_groups_fill_three_splits():
    rows = manifest_of([60, 60], group=(["big"] * 50 + ["mid"] * 8 + ["small"] * 2) * 2).rows
    splits = dict(zip(rows["group"], make_splits(rows, FRACTIONS, 0), strict=True))
    assert splits == {"big": "train", "mid": "test", "small": "val"}


def test_the_seed_changes_the_split_and_a_new_image_hardly_does():
    rows = manifest_of([100, 101]).rows
    splits = make_splits(rows, FRACTIONS, 0)
    assert (make_splits(rows, FRACTIONS, 1) != splits).sum() > 50
    assert (make_splits(rows[:-1], FRACTIONS, 0) != splits[:-1]).sum() <= 2


def test_folds_are_even_even_when_classes_are_smaller_than_their_number():
    rows = manifest_of([2] * 10).rows
    folds = make_folds(rows, 5, 0)
    assert np.bincount(folds).tolist() == [4] * 5
    assert (folds[::2] != folds[1::2]).all()


def test_a_subset_keeps_the_shares_of_splits_and_classes_and_loses_no_class():
    rows = manifest_of([800, 190, 10]).rows
    rows["split"] = make_splits(rows, FRACTIONS, 0)
    subset = take_subset(rows, 100, 0)
    assert counts(subset, subset["split"]) == [[56, 7, 15], [13, 2, 4], [1, 1, 1]]
    assert take_subset(rows, 5000, 0).equals(rows)
    assert set(take_subset(rows, 3, 0)["split"]) == {"train", "val", "test"}


def test_shots_are_nested_within_a_seed_and_short_classes_are_named():
    manifest = manifest_of([30, 30, 3], split="train")
    few, more, other = (
        select_rows(manifest, splits=["train"], shots=shots, seed=seed)
        for shots, seed in [(2, 1), (8, 1), (8, 2)]
    )
    assert np.bincount(more.rows["label"]).tolist() == [8, 8, 3]
    assert set(few.rows["id"]) < set(more.rows["id"]) != set(other.rows["id"])
    assert few.warnings == []
    assert str(more.warnings[0]).endswith(": c2 (3).")


def test_selecting_base_classes_and_domains():
    manifest = manifest_of([4, 4, 4], split="train", domain=["x", "y"] * 6)
    base = select_rows(manifest, splits=["train"], base_classes=True, exclude_domains=["x"])
    assert base.rows["id"].tolist() == ["i1", "i3", "i5", "i7"]
    assert base.classes == manifest.classes
    assert len(select_rows(manifest, splits=["train"], domains=["x"]).rows) == 6
    assert "no val images in x" in refusal(select_rows, manifest, splits=["val"], domains=["x"])


def test_splits_and_folds_are_those_of_the_first_release():
    groups = (np.arange(24) ** 2 % 17).astype(str)
    rows = manifest_of([14, 10], group=groups, domain=["x", "x", "y"] * 8).rows
    assert (
        "".join(split[1] for split in make_splits(rows, FRACTIONS, 0)) == "rrarerrreerrrerarrrarerr"
    )
    assert "".join(map(str, make_folds(rows, 5, 0))) == "010443221122344010104432"

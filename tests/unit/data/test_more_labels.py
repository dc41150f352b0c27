import shutil
from pathlib import Path

import pytest

from tests.unit.data.examples import built, refusal, survey, write_folders, write_image

KEYS = {"folder": "photos", "more_labels": ["next.csv"]}


@pytest.fixture(autouse=True)
def photos(workdir):
    write_folders({"cat": 15, "dog": 15})


def write_table(labels, header="path,label"):
    for number in range(len(labels)):
        write_image(f"new/{number}_x.png")
    rows = [f"new/{number}_x.png,{label}" for number, label in enumerate(labels)]
    Path("next.csv").write_text("\n".join([header, *rows]))


def splits(manifest):
    return dict(zip(manifest.rows["id"], manifest.rows["split"], strict=True))


@pytest.mark.parametrize("keys", [{}, {"resplit": True}, {"group_pattern": r"\d+"}])
def test_added_rows_only_train_and_the_others_keep_their_splits(keys):
    before = splits(built(folder="photos", **keys))
    write_table(["cat", "", "Dog", "?"] * 5)
    after = built(**KEYS, **keys)
    assert splits(after) == before | {f"new/{n}_x.png": "train" for n in range(0, 20, 2)}
    assert after.classes == ["cat", "dog"]


@pytest.mark.parametrize("split", ["train", "test"])
def test_copies_move_no_image_and_those_of_test_images_never_train(split):
    before = splits(built(folder="photos"))
    copied = [name for name in before if before[name] == split][:4]
    write_table([name[:3] for name in copied])
    for number, name in enumerate(copied):
        shutil.copy(f"photos/{name}", f"new/{number}_x.png")
    added = {f"new/{number}_x.png": "train" for number in range(4) if split == "train"}
    assert splits(built(**KEYS)) == before | added


def test_a_label_that_is_filled_in_later_changes_the_fingerprint():
    write_table(["cat", "cat"])
    before = survey(KEYS).fingerprint
    write_table(["cat", "dog"])
    assert survey(KEYS).fingerprint != before


def test_a_new_class_must_be_meant():
    write_table(["cat", "dgo"])
    assert 'next.csv, line 3: "dgo" (did you mean "dog"?)' in refusal(built, **KEYS)
    assert built(**KEYS, classes="all").classes == ["cat", "dgo", "dog"]


def test_a_table_that_was_not_filled_in_or_was_moved_stops():
    write_table(["", ""])
    assert "A table without labels" in refusal(built, **KEYS)
    write_table(["cat"])
    shutil.rmtree("new")
    assert 'no file "new/0_x.png"' in refusal(built, **KEYS)


def test_added_rows_need_a_group_if_the_others_have_one():
    rows = [f"{file},{file.parent.name},{file.stem}" for file in Path("photos").glob("*/*")]
    Path("all.csv").write_text("\n".join(["path,label,group", *rows]))
    keys = {"table": "all.csv", "more_labels": ["next.csv"]}
    write_table(["cat"])
    assert "Added rows without a group" in refusal(built, **keys)
    write_table([f"cat,{number:03}" for number in range(15)], "path,label,group")
    assert (built(**keys).rows.groupby("group")["split"].nunique() == 1).all()

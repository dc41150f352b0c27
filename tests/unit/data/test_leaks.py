"""What the names of files and folders say about groups, splits and images that are none."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

from frozencal.data.reading import list_labelled
from tests.unit.data.examples import built, listed, refusal, write_folders, write_image
from tests.warned import codes, fields_of

pytestmark = pytest.mark.usefixtures("workdir")


def told(manifest):
    return "\n".join(map(str, manifest.warnings))


def hexadecimal(*parts):
    return hashlib.md5(repr(parts).encode()).hexdigest()


def uuid(*parts):
    digits = hexadecimal(*parts)
    return "-".join(digits[a:b] for a, b in [(0, 8), (8, 12), (12, 16), (16, 20), (20, 32)])


COPIES = {
    "roboflow": lambda photo, copy: f"{photo}_jpg.rf.{hexadecimal(photo, copy)}.jpg",
    "augmentor": lambda photo, copy: f"x_original_{photo}.jpg_{uuid(photo, copy)}.jpg",
    "suffix": lambda photo, copy: photo + ["", "_aug1", "_flipLR"][copy] + ".png",
    "prefix": lambda photo, copy: ["", "aug_1_", "rot90_"][copy] + f"{photo}.png",
    "exported twice": lambda photo, copy: (
        f"{photo}_jpg.rf.{hexadecimal(photo, copy)}_jpg.rf.{hexadecimal(copy, photo)}.jpg"
    ),
    "no original": lambda photo, copy: f"{photo}_aug_{copy}.png",
    "all marked": lambda photo, copy: photo + ["_orig", "_flip_h", "_rotate_90"][copy] + ".png",
    "amounts": lambda photo, copy: photo + ["", "_blur", "_brightness_1.2"][copy] + ".png",
    "joined marks": lambda photo, copy: photo + ["", "_90deg", "_new30degFlipLR"][copy] + ".JPG",
    "in words": lambda photo, copy: ["", "rotated_by_15_", "vertical_flip_"][copy] + f"{photo}.png",
    "inner extension": lambda photo, copy: f"{photo}.png" + ["", "_aug1.png", "_aug2.png"][copy],
}


def write_copies(name_of, folder_of=lambda copy: ""):
    photos = {}
    for label, number, copy in np.ndindex(2, 12, 3):
        photo = f"{'ab'[label]}{number}"
        name = f"{folder_of(copy)}{'ab'[label]}/{name_of(photo, copy)}"
        write_image(f"photos/{name}")
        photos[name] = photo
    return photos


def is_any_photo_parted(rows, photos):
    return (rows.groupby(rows["id"].map(photos))[["split", "fold"]].nunique() > 1).any(axis=None)


@pytest.mark.parametrize("tool", COPIES)
def test_augmented_copies_of_a_photo_share_a_split_and_a_fold(tool):
    photos = write_copies(COPIES[tool])
    manifest = built(folder="photos")
    assert manifest.rows["group"].nunique() == 24
    assert not is_any_photo_parted(manifest.rows, photos)
    assert "augmented copies" in told(manifest)


def test_given_splits_that_part_a_photo_are_told_of_and_one_key_mends_them(capfd):
    photos = write_copies(COPIES["roboflow"], lambda copy: "train/" if copy else "test/")
    assert (built(folder="photos").rows["split"] == "test").sum() == 24
    assert "inflates scores (24): a0_jpg" in (terminal := capfd.readouterr().err)
    assert "resplit: true" in terminal
    manifest = built(folder="photos", resplit=True)
    assert not is_any_photo_parted(manifest.rows, photos)
    assert manifest.made_splits == ["train", "val", "test"]


@pytest.mark.parametrize(
    "names", [("carrot", "aug"), ("black_rot", "brown_rot"), ("motion_blur", "crop")]
)
def test_names_that_only_resemble_copies_make_no_groups(names):
    for label, number in np.ndindex(2, 12):
        write_image(f"photos/{label}/{names[label]}_{number}.png")
    manifest = built(folder="photos")
    assert (set(manifest.rows["group"]), manifest.warnings) == ({""}, [])


def write_table(labels):
    for path in labels:
        write_image(path)
    Path("t.csv").write_text("path,label\n" + "".join(f"{p},{n}\n" for p, n in labels.items()))


@pytest.mark.parametrize("around", ["", "data/", "train/"])
def test_a_tables_paths_give_its_splits(around):
    train = {f"{around}Train/{n % 2}/{n}.png": n % 2 for n in range(40)}
    test = {f"{around}Test/{n}.png": n % 2 for n in range(30)}
    write_table(train | test)
    assert set(built(table="t.csv").rows.query("split == 'test'")["id"]) == set(test)
    assert built(table="t.csv", resplit=True).made_splits == ["train", "val", "test"]


@pytest.mark.parametrize(
    ("folders", "warned"),
    [
        ({"train": "train", "test": "test"}, False),
        ({"train/a": "a", "train/b": "b"}, False),
        ({"seg_train": "a", "seg_test": "b"}, True),
    ],
)
def test_folders_that_are_not_surely_splits_give_none(folders, warned):
    write_table({f"{folder}/1.png": label for folder, label in folders.items()})
    listing = listed({"table": "t.csv"})
    assert {entry.split for entry in listing.entries} == {""}
    assert ("folders_like_splits" in codes(listing.problems.warnings)) == warned


@pytest.mark.parametrize("labels", [("a", "b"), ("train", "test")])
def test_splits_in_file_names_are_pointed_out_unless_they_are_the_classes(labels):
    write_table({"train_1.png": labels[0], "test_1.png": labels[1]})
    warnings = listed({"table": "t.csv"}).problems.warnings
    assert any("test_1.png, train_1.png look like" in str(w) for w in warnings) == ("a" in labels)


@pytest.mark.parametrize(("header", "value"), [("path", "{}/{}.png"), ("subset", "{}")])
def test_a_feature_table_gives_its_splits_as_a_label_table_does(header, value):
    splits = ["train"] * 30 + ["test"] * 10
    rows = (f"{n}.5,1.5,{n % 2},{value.format(split, n)}\n" for n, split in enumerate(splits))
    Path("f.csv").write_text(f"f0,f1,label,{header}\n" + "".join(rows))
    assert built(features="f.csv").rows.query("split == 'test'")["row"].tolist() == [*range(30, 40)]


def test_of_two_columns_that_name_splits_neither_is_chosen():
    rows = (f"{n}.5,1.5,{n % 2},train,test\n" for n in range(40))
    Path("f.csv").write_text("f0,f1,label,run_a,run_b\n" + "".join(rows))
    assert '"run_a" and "run_b" could each be the split' in refusal(listed, {"features": "f.csv"})


def test_copies_are_grouped_by_ids_without_an_extension():
    ids = [f"a{n // 3}_jpg.rf.{hexadecimal(n)}" for n in range(60)]
    np.savez("f.npz", x=np.eye(60), y=np.arange(60) // 30, id=ids)
    assert built(features="f.npz").rows["group"].tolist() == [f"a{n // 3}_jpg" for n in range(60)]


def test_a_group_pattern_sees_the_whole_path_and_its_absence_is_pointed_out():
    views = [(p, s) for p in range(12) for s in (1, 2)]
    write_table({f"train/patient{p:05}/study{s}/front.jpg": p % 2 for p, s in views})
    assert r"group_pattern: '(patient\d+)'" in told(built(table="t.csv"))
    rows = built(table="t.csv", group_pattern=r"(patient\d+)").rows
    assert rows["group"].tolist() == [f"patient{p:05}" for p, _ in views]


def test_a_pattern_that_matches_file_names_never_falls_to_the_folders():
    write_table({"my_a/p1_x.png": "a", "my_b/p2_x.png": "b"})
    keys = {"table": "t.csv", "group_pattern": "^([^_]+)_"}
    assert [entry.group for entry in listed(keys).entries] == ["p1", "p2"]
    write_table({"my_a/p1_x.png": "a", "my_b/p2.png": "b"})
    assert "does not match (1)" in refusal(built, **keys)


@pytest.mark.parametrize(
    ("labels", "warned"),
    [
        (["0", "1", "-1"], '"no label" or "uncertain", each taken as a class (1): -1'),
        (["Effusion", "Mass", "Effusion|Mass"], "several labels joined"),
        (["Effusion", "Mass", "Mass; Effusion"], "several labels joined"),
        (["3", "7", "3 7"], "several labels joined"),
        (["-1", "1"], ""),
        (["dog", "hot dog", "salt & pepper"], ""),
    ],
)
def test_labels_that_look_like_no_class_are_pointed_out(labels, warned):
    write_table({f"{number}.png": label for number, label in enumerate(labels)})
    warnings = listed({"table": "t.csv"}).problems.warnings
    assert [warned in str(text) for text in warnings] == ([True] if warned else [])


@pytest.mark.parametrize(
    ("mask", "pattern"),
    [
        ("{}_mask.png", "_mask"),
        ("{}_mask_1.png", "_mask"),
        ("{}-seg.png", "-seg"),
        ("masks/{}.png", "masks/"),
        ("lung masks/{}.png", "lung masks/"),
        ("{}_anno.png", "_anno"),
        ("mask_{}.png", "mask_"),
    ],
)
def test_masks_are_pointed_out_and_can_be_left_out(mask, pattern):
    write_folders({"a": 6, "b": 6})
    for label, number in np.ndindex(2, 6):
        write_image(f"photos/{'ab'[label]}/{mask.format(f'{number:03}')}")
    warnings = told(built(folder="photos"))
    assert "masks of other images (12)" in warnings
    assert f"exclude: '{pattern}'" in warnings
    manifest = built(folder="photos", exclude=pattern)
    assert len(manifest.rows) == 12
    assert "left out 12 files" in told(manifest)


def test_masks_are_pointed_out_beside_images_that_are_marked_too():
    write_table({f"{n}_{kind}.png": n for n in range(2) for kind in ("img", "mask")})
    assert fields_of(listed({"table": "t.csv"}).problems.warnings, "masks")["count"] == 2


def test_a_class_called_mask_is_no_mask():
    write_folders({"mask": 6, "no_mask": 6, "with_mask": 6})
    assert "look like masks" not in told(built(folder="photos"))


def test_exclude_applies_to_a_tables_rows():
    write_table({"a.png": "x", "b.png": "y", "b_mask.png": "y"})
    Path("b_mask.png").unlink()
    assert list_labelled("t.csv", exclude="_mask").paths == ["a.png", "b.png"]


@pytest.mark.parametrize("split", ["val", "test"])
def test_an_unlabelled_split_folder_stops_the_data_check(split):
    write_folders({"train/cat": 8, "train/dog": 8, f"{split}/images": 4})
    assert f"A {split} set with no class that train has" in refusal(built, folder="photos")
    assert built(folder="photos", exclude=f"^{split}/").classes == ["cat", "dog"]


def test_labelled_images_are_listed_whole_even_of_one_class():
    write_folders({"train/cat": 2, "test/cat": 1})
    found = list_labelled("photos", group_pattern=r"\d+")
    assert found.paths == [
        f"photos/{name}.png" for name in ("test/cat/000", "train/cat/000", "train/cat/001")
    ]
    assert (found.labels, found.groups) == (["cat"] * 3, ["000", "000", "001"])

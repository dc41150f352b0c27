"""What the names of files and folders say about groups, splits and images that are none."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from frozencal.data.reading import list_labelled
from tests.related import scene
from tests.unit.data.examples import built, listed, refusal, write_folders, write_image
from tests.warned import codes, fields_of

pytestmark = pytest.mark.usefixtures("workdir")


def told(manifest):
    return "\n".join(map(str, manifest.warnings))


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
    "paths",
    [
        {"train/1.png": "train", "test/1.png": "test"},
        {"train/a/1.png": "a", "train/b/1.png": "b"},
        {"train_1.png": "train", "test_1.png": "test"},
        {"bullet_train/1.png": 0, "test_tube/1.png": 1},
    ],
)
def test_words_that_name_classes_give_no_splits(paths):
    write_table(paths)
    assert {entry.split for entry in listed({"table": "t.csv"}).entries} == {""}


@pytest.mark.parametrize("source", [{"table": "t.csv"}, {"folder": "im"}])
@pytest.mark.parametrize(
    "form",
    ["{split}_{n}.png", "img-{split}{n}.png", "{label}_{n}_{split}.png", "s_{split}/{n}.png"],
)
@pytest.mark.parametrize("held_out", ["test", "eval"])
def test_a_word_in_each_path_gives_the_splits(source, form, held_out):
    paths = {
        f"im/{label}/" + form.format(split=split, n=n, label=label): (label, split)
        for label in ("car", "bus", "train")
        for split, n in [("train", 0), ("train", 1), (held_out, 2)]
    }
    write_table({path: label for path, (label, _) in paths.items()})
    listing = listed(source | {"domain_folders": False})
    assert {entry.image: entry.split == "test" for entry in listing.entries} == {
        path: split == held_out for path, (_, split) in paths.items()
    }
    assert "splits_from_paths" in codes(listing.problems.warnings)
    assert {entry.split for entry in listed(source | {"resplit": True}).entries} == {""}


def test_a_path_without_the_split_that_the_others_have_stops():
    write_table({f"{s}_{n}.png": n for s in ("train", "test", "new") for n in range(2)})
    assert "`resplit: true`" in (told := refusal(built, table="t.csv"))
    assert "new_0.png" in told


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


def test_a_group_pattern_sees_the_whole_path():
    views = [(p, s) for p in range(12) for s in (1, 2)]
    write_table({f"train/patient{p:05}/study{s}/front.jpg": p % 2 for p, s in views})
    rows = built(table="t.csv", group_pattern=r"(patient\d+)").rows
    assert rows["group"].tolist() == [f"patient{p:05}" for p, _ in views]


def test_a_pattern_that_matches_file_names_never_falls_to_the_folders():
    write_table({"my_a/p1_x.png": "a", "my_b/p2_x.png": "b"})
    keys = {"table": "t.csv", "group_pattern": "^([^_]+)_"}
    assert [entry.group for entry in listed(keys).entries] == ["p1", "p2"]
    write_table({"my_a/p1_x.png": "a", "my_b/p2.png": "b"})
    assert "does not match (1)" in refusal(built, **keys)


@pytest.mark.parametrize(
    "mask",
    [
        *("{}_mask.png", "{}_mask_1.png", "{}-seg.png", "{}_anno.png", "mask_{}.png"),
        *("masks/{}.png", "lung masks/{}.png"),
    ],
)
def test_files_named_as_masks_are_left_out_unless_they_are_wanted(mask):
    write_folders({"a": 6, "b": 6})
    for label, number in np.ndindex(2, 6):
        write_image(f"photos/{'ab'[label]}/{mask.format(f'{number:03}')}")
    manifest = built(folder="photos")
    assert manifest.rows["id"].tolist() == [f"{c}/{n:03}.png" for c in "ab" for n in range(6)]
    assert fields_of(manifest.warnings, "masks_left_out")["count"] == 12
    assert len(built(folder="photos", masks="keep").rows) == 24


@pytest.mark.parametrize("mask", ["{}_lesion.png", "m-{}.png", "{}m.png", "outlines/{}.png"])
def test_masks_under_any_name_are_told_by_their_few_colours(mask):
    random = np.random.default_rng(0)
    for label, number in np.ndindex(2, 6):
        photo = random.integers(0, 256, (16, 16, 3), np.uint8)
        drawing = (photo[..., 1] > 99).astype(np.uint8) * 255
        files = {f"p{number}.png": photo, mask.format(f"p{number}"): drawing}
        for name, pixels in (files | {f"drawn{number}.png": ~drawing}).items():
            Path(f"photos/{label}/{name}").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"photos/{label}/{name}")
    kept = {name.split("/", 1)[1] for name in built(folder="photos").rows["id"]}
    assert kept == {f"{kind}{number}.png" for kind in ("p", "drawn") for number in range(6)}


def test_masks_are_left_out_beside_images_that_are_marked_too():
    write_table({f"{n}_{kind}.png": n for n in range(2) for kind in ("img", "mask")})
    assert [entry.id for entry in listed({"table": "t.csv"}).entries] == ["0_img.png", "1_img.png"]


def test_a_class_called_mask_is_no_mask():
    write_folders({"mask": 6, "no_mask": 6, "with_mask": 6})
    assert len(built(folder="photos").rows) == 18


def test_a_folder_of_the_masks_of_all_classes_is_no_class():
    write_folders({"cat": 6, "dog": 6, "masks/cat": 6, "masks/dog": 6})
    assert "`exclude: 'masks/'`" in refusal(built, folder="photos")
    assert built(folder="photos", exclude="masks/").classes == ["cat", "dog"]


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


def test_masks_with_a_smoothed_outline_are_left_out_and_grey_versions_are_not():
    for number in range(12):
        photo = Image.fromarray(scene(np.random.default_rng(number), 96))
        disc = 20 + number - np.hypot(*np.mgrid[-48:48, -47.7:48])
        Path(f"photos/{number % 2}/maps").mkdir(parents=True, exist_ok=True)
        photo.save(f"photos/{number % 2}/{number}.png")
        photo.convert("L").save(f"photos/{number % 2}/{number}-grey.png")
        mask = Image.fromarray((255 * disc.clip(0, 1)).astype(np.uint8))
        assert len(mask.getcolors()) > 32
        mask.save(f"photos/{number % 2}/maps/{number}-map.png")
    names = built(folder="photos").rows["id"]
    assert (len(names), names.str.contains("map").sum()) == (24, 0)

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import frozencal
from frozencal.data.folders import list_images
from frozencal.data.names import readable_name
from tests.unit.data.examples import built, refusal, survey, write_folders, write_image
from tests.warned import fields_of

pytestmark = pytest.mark.usefixtures("workdir")


def found(manifest, *columns):
    rows = manifest.rows.assign(label=[manifest.classes[n] for n in manifest.rows["label"]])
    return Counter(rows[list(columns)].itertuples(index=False, name=None))


def test_clutter_is_passed_over_and_odd_names_are_not():
    wanted = ["a/DEEP/er/x.JPG", "a/cafe\u0301 noir.jpeg", "a/no_extension", "b/y.png"]
    clutter = ["a/.x.png", "a/._y.png", "__MACOSX/a/x.png", ".git/z.png", "b/Thumbs.db"]
    for name in wanted + clutter:
        write_image(f"photos/{name}")
    Path("photos/b/notes.txt").write_text("hello")
    assert list_images("photos") == [Path("photos", name) for name in wanted]


def test_links_are_followed_and_loops_end():
    write_folders({"cat": 5})
    write_folders({"dog": 5}, root="elsewhere")
    Path("photos/dog").symlink_to("../elsewhere/dog")
    Path("photos/cat/loop").symlink_to("..")
    Path("photos/cat/above").symlink_to("../..")
    assert found(built(folder="photos"), "label") == {("cat",): 5, ("dog",): 5}
    Path("photos/cat/gone.png").symlink_to("nowhere.png")
    assert "photos/cat/gone.png: a broken link" in refusal(survey, {"folder": "photos"})
    assert sum(survey({"folder": "photos", "unreadable": "skip"}).sizes.values()) == 10


@pytest.mark.parametrize(
    "layout",
    ["{split}/{label}", "{label}/{split}", "wrap/{split}/{label}/nested", "{split}/images/{label}"],
)
def test_split_folders_wherever_they_are(layout):
    sizes = {"Training": 4, "valid": 2, "test_set": 1}
    write_folders(
        {layout.format(split=s, label=label): n for s, n in sizes.items() for label in ("a", "b")}
    )
    manifest = built(folder="photos")
    expected = {"train": 4, "val": 2, "test": 1}
    assert found(manifest, "split", "label") == {
        (split, label): n for split, n in expected.items() for label in "ab"
    }
    assert manifest.made_splits == []


def test_a_class_may_be_called_train():
    write_folders({"train/steam": 5, "car": 5, "bus": 5})
    assert built(folder="photos").classes == ["bus", "car", "train"]


def test_with_only_train_and_test_val_comes_out_of_train():
    write_folders({"train/a": 20, "train/b": 10, "test/a": 3, "test/b": 3})
    assert not survey({"folder": "photos"}).has_val
    manifest = built(folder="photos")
    val = manifest.rows.query("split == 'val'")
    assert val["label"].tolist() == [0, 0, 1]
    assert val["id"].str.startswith("train/").all()
    assert manifest.made_splits == ["val"]


def test_a_class_only_in_test_keeps_every_label_and_is_named():
    write_folders({"train/a": 9, "train/c": 9, "test/a": 2, "test/b": 2, "test/c": 2})
    manifest = built(folder="photos")
    for name, label in zip(manifest.rows["id"], manifest.rows["label"], strict=True):
        assert manifest.classes[label] == name.split("/")[1]
    assert fields_of(manifest.warnings, "classes_not_in_train")["cases"] == ["b"]


def test_whatever_is_left_out_is_reported():
    write_folders({"train/cat": 6, "train/dog": 6, "test": 2})
    Path("photos/train/cat/a.xml").write_text("<a/>")
    warnings = "\n".join(map(str, built(folder="photos").warnings))
    assert "in no class folder (2): test/000.png" in warnings
    assert "not images (1): photos/train/cat/a.xml" in warnings


@pytest.mark.parametrize("layout", ["{domain}/{label}", "{domain}/train/{label}"])
def test_train_domains_leave_the_others_for_test(layout):
    domains = ["photo", "sketch"]
    write_folders({layout.format(domain=d, label=label): 10 for d in domains for label in "ab"})
    source = {"folder": "photos", "domain_folders": True, "train_domains": ["photo"]}
    assert survey(source).domains == domains
    assert found(built(**source), "domain", "split") == {
        ("photo", "train"): 14, ("photo", "val"): 2, ("photo", "test"): 4, ("sketch", "test"): 20,
    }  # fmt: skip
    assert 'did you mean "photo"' in refusal(survey, source | {"train_domains": ["foto"]})


def test_two_levels_that_could_be_the_classes_stop_until_one_is_chosen():
    write_folders({f"{domain}/{label}": 5 for domain in ("photo", "sketch") for label in "ab"})
    assert "`domain_folders: true`" in refusal(built, folder="photos")
    assert built(folder="photos", domain_folders=True).classes == ["a", "b"]
    assert built(folder="photos", domain_folders=False).classes == ["photo", "sketch"]


@pytest.mark.parametrize("inner", [["clip1", "clip2"], ["1", "2"], ["{}_small", "{}_large"]])
def test_clips_and_subclasses_are_no_second_level_of_classes(inner):
    write_folders({f"{label}/{name.format(label)}": 2 for label in "ab" for name in inner})
    assert survey({"folder": "photos"}).classes == 2


@pytest.mark.parametrize("around", ["", "train/"])
def test_an_empty_class_folder_is_named(around):
    write_folders({f"{around}cat/deep": 5, f"{around}dog": 5})
    for folder in ("fox", "cat/nothing"):
        Path("photos", around, folder).mkdir()
    manifest = built(folder="photos")
    assert manifest.classes == ["cat", "dog"]
    assert fields_of(manifest.warnings, "empty_folders")["cases"] == [f"{around}fox"]


def test_one_class_in_train_cannot_be_learned():
    write_folders({"train/good": 9, "test/good": 4, "test/scratch": 4, "test/dent": 4})
    assert "One class cannot be learned" in (told := refusal(built, folder="photos"))
    assert "`resplit: true`" in told
    assert (
        built(folder="photos", resplit=True).rows.query("split == 'train'")["label"].nunique() == 3
    )


def write_table_beside(labels, header="label"):
    write_folders({"cat": 6, "dog": 6})
    names = [f"{label}/{number:03}.png" for label in ("cat", "dog") for number in range(6)]
    rows = (f"{name},{label}\n" for name, label in zip(names, labels, strict=True))
    Path("photos/checked.csv").write_text(f"file,{header}\n" + "".join(rows))


@pytest.mark.parametrize(
    "labels", [["cat"] * 5 + ["dog"] * 7, ["dog"] * 6 + ["cat"] * 6, [0] * 5 + [1] * 7, "xy" * 6]
)
def test_a_table_that_disagrees_with_the_class_folders_stops(labels):
    write_table_beside(labels)
    told = refusal(built, folder="photos")
    assert all(fact in told for fact in ["disagree", "`table: photos/checked.csv`", "`exclude: "])
    assert built(folder="photos", exclude=r"checked\.csv").classes == ["cat", "dog"]


@pytest.mark.parametrize("names", [("Cat", "dog"), (0, 1)])
def test_a_table_that_agrees_with_the_class_folders_adds_its_groups(names):
    write_table_beside([f"{names[n // 6]},p{n % 6}" for n in range(12)], "label,patient")
    manifest = built(folder="photos")
    assert manifest.classes == ["cat", "dog"]
    assert manifest.rows["group"].tolist() == [f"p{n % 6}" for n in range(12)]
    before = survey({"folder": "photos"}).fingerprint
    write_table_beside([f"{names[n // 6]},p{n % 5}" for n in range(12)], "label,patient")
    assert survey({"folder": "photos"}).fingerprint != before


def test_a_table_that_labels_no_image_is_named_and_passed_over():
    write_folders({"cat": 6, "dog": 6})
    Path("photos/costs.csv").write_text("day,euros\n1,20\n2,30\n")
    assert fields_of(built(folder="photos").warnings, "tables_not_read")["cases"] == ["costs.csv"]


def test_group_pattern_keeps_a_patient_in_one_split_and_fold():
    for patient in range(15):
        for label in "ab":
            write_image(f"photos/{label}/p{patient}_{label}.png")
    rows = built(folder="photos", group_pattern=r"^(p\d+)_").rows
    assert rows["group"].nunique() == 15
    assert (rows.groupby("group")[["split", "fold"]].nunique() == 1).all(axis=None)
    assert "a/p0_a.png" in refusal(survey, {"folder": "photos", "group_pattern": "^site"})


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"cat": 5}, "two or more"),
        ({".": 5}, "Arrange them as photos/CLASS/IMAGE"),
        ({"a": 2, "b": 2}, "Too few examples"),
        ({"val/a": 3, "val/b": 3, "test/a": 3, "test/b": 3}, "No training examples"),
        ({"train/a": 5, "train/b": 5, "test/a": 3, "holdout/a": 3}, "holdout/a"),
        ({}, 'There is no folder "photos"'),
    ],
)
def test_folders_that_cannot_be_used(counts, message):
    write_folders(counts)
    assert message in refusal(built, folder="photos")


@pytest.mark.parametrize("name", ["1.dcm", "IM0001"])
def test_dicom_is_refused_while_planning(name):
    write_folders({"a": 3, "b": 3})
    Path("photos/a", name).write_bytes(bytes(128) + b"DICM")
    assert f"photos/a/{name}: DICOM is not supported" in refusal(survey, {"folder": "photos"})


@pytest.mark.parametrize(
    ("class_id", "name"),
    [
        ("AnnualCrop", "annual crop"),
        ("pickup_truck", "pickup truck"),
        ("001.Black_footed_Albatross", "black footed albatross"),
        ("MRIScan", "MRI scan"),
        ("737-800", "737-800"),
        ("007", "007"),
        ("1.5", "1.5"),
    ],
)
def test_readable_names(class_id, name):
    assert readable_name(class_id) == name


def test_classes_are_in_natural_order_and_can_be_renamed():
    write_folders({"10": 5, "2": 5, "SeaLake": 5})
    manifest = built(folder="photos", names={"2": "two"})
    assert manifest.classes == ["2", "10", "SeaLake"]
    assert manifest.class_names == ["two", "10", "sea lake"]
    assert 'mean "SeaLake"' in refusal(survey, {"folder": "photos", "names": {"SeaLak": "x"}})


def test_survey_imports_nothing_heavy():
    write_folders({"a": 3, "b": 3})
    program = f"""
import sys
sys.path.insert(0, {str(Path(frozencal.__file__).parents[1])!r})
from frozencal.data.survey import survey
from frozencal.data.source import Source
from frozencal.files import Fingerprints
assert survey(Source(folder="photos"), Fingerprints())[0].classes == 2
assert "numpy" not in sys.modules
survey(Source(embedded="digits"), Fingerprints())
assert not {{"pandas", "sklearn", "scipy", "torch"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("folders", "told"),
    [
        (["train/cat", "train/dog", "test1"], "look like splits"),
        (["train", "valid", "test"], "look like splits"),
        (["seg_train/cat", "seg_train/dog", "seg_test/cat", "seg_test/dog"], "look like splits"),
        (["train/cat", "train/dog", "test/cats"], 'did you mean "cat"'),
    ],
)
def test_splits_are_never_taken_for_classes_nor_scored_on_none_of_them(folders, told):
    write_folders(dict.fromkeys(folders, 4))
    assert told in refusal(built, folder="photos")

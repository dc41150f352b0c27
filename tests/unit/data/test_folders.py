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


def test_forgetting_domain_folders_is_pointed_out():
    write_folders({f"{domain}/{label}": 5 for domain in ("photo", "sketch") for label in "ab"})
    assert built(folder="photos").warnings[0].code == "nested_classes"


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
assert not {{"pandas", "PIL", "sklearn", "scipy", "torch"}} & sys.modules.keys()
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

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from frozencal.data.build import build_manifest
from frozencal.data.catalogue.digits import DIGIT_NAMES
from frozencal.data.images import open_image
from frozencal.data.source import Source
from tests.unit.data.examples import built, refusal, survey, write_folders, write_image
from tests.warned import codes, fields_of

pytestmark = pytest.mark.usefixtures("workdir")

SPLIT_FOLDERS = {"train/a": 12, "train/b": 12, "test/a": 3, "test/b": 3}


def write_faulty():
    write_folders(SPLIT_FOLDERS)
    for number in range(30):
        Path(f"photos/train/a/broken{number}.jpg").write_bytes(b"junk")
    write_image("photos/test/b/leak.bmp", content="photos/train/a/000.png")
    write_image("photos/train/b/twin.png", content="photos/train/a/001.png")


def test_all_problems_are_listed_at_once_and_briefly():
    write_faulty()
    before = {path: path.read_bytes() for path in Path("photos").rglob("*.*")}
    message = refusal(built, folder="photos", group_pattern="^[^.]+")
    assert "unreadable images (30)" in message
    assert "test/b/leak.bmp in test = train/a/000.png in train" in message
    assert "train/a/001.png as a = train/b/twin.png as b" in message
    assert "Groups in two splits (3)" in message
    assert len(message.splitlines()) < 20
    assert not Path("out").exists()
    assert before == {path: path.read_bytes() for path in Path("photos").rglob("*.*")}


def test_a_refusal_while_planning_includes_what_opening_the_images_shows():
    write_faulty()
    Path("photos/train/a/scan.dcm").touch()
    message = refusal(survey, {"folder": "photos"})
    assert "DICOM" in message
    assert "The same image in two splits" in message


def test_skipping_and_dropping_are_reported():
    write_faulty()
    manifest = built(folder="photos", unreadable="skip", duplicates="drop")
    ids = set(manifest.rows["id"])
    assert len(ids) == 29
    assert "train/a/000.png" in ids
    assert not ids & {"test/b/leak.bmp", "train/a/001.png", "train/b/twin.png"}
    assert fields_of(manifest.warnings, "unreadable_skipped")["count"] == 30
    assert fields_of(manifest.warnings, "copies_dropped")["count"] == 3


def test_kept_duplicates_are_reported():
    write_faulty()
    manifest = built(folder="photos", unreadable="skip", duplicates="keep")
    assert len(manifest.rows) == 31
    assert {"copies_with_two_labels", "relatives_not_scored"} <= {*codes(manifest.warnings)}
    manifest = built(folder="photos", unreadable="skip", duplicates="keep", find_relatives=False)
    assert len(manifest.rows) == 32
    assert "copies_in_two_splits" in codes(manifest.warnings)


def test_copies_share_a_made_split_and_fold():
    for number in range(40):
        write_image(f"photos/{number % 2}/{number}.png", content=f"picture {number % 20}")
    rows = built(folder="photos").rows
    assert len(rows) == 40
    assert (rows.groupby("hash")[["split", "fold"]].nunique() == 1).all(axis=None)


def test_one_file_on_two_rows_under_two_labels():
    write_folders({"a": 2})
    Path("t.csv").write_text("file,label\n000,cat\n001,cat\n000,dog\n")
    message = refusal(built, table="t.csv", root="photos")
    assert "(line 2) as cat" in message
    assert "(line 4) as dog" in message


def test_tiny_classes_imbalance_and_dark_images_are_warnings():
    write_folders({"common": 30, "rare": 2})
    Image.fromarray(np.full((4, 4), 9, np.uint8)).save("photos/common/dark.png")
    manifest = built(folder="photos")
    assert manifest.rows.query("label == 1")["split"].tolist() == ["train", "train"]
    assert fields_of(manifest.warnings, "tiny_classes")["cases"] == ['"rare" has 2']
    assert {"imbalance", "classes_not_in_test", "nearly_black"} <= set(codes(manifest.warnings))


def test_too_few_groups_for_the_folds_is_a_warning():
    write_folders({"a": 4, "b": 4})
    warnings = built(folder="photos", group_pattern=r"\d+").warnings
    assert fields_of(warnings, "too_few_groups")["cases"] == ["3 groups outside test for 5 folds"]


def test_threads_change_nothing():
    write_folders(SPLIT_FOLDERS)
    one, three = (build_manifest(Source(folder="photos"), Path(), threads=n) for n in (1, 3))
    pd.testing.assert_frame_equal(one.rows, three.rows)


@pytest.mark.parametrize("keys", [{}, {"limit": 25}, {"duplicates": "drop"}])
def test_test_labels_and_row_order_have_no_say_in_train_and_val(keys):
    write_folders({"all": 60})
    if "duplicates" in keys:
        write_image("photos/all/059.png", content="photos/all/000.png")
    table = pd.DataFrame({"path": [f"all/{n:03}.png" for n in range(60)], "label": [*"aab"] * 20})
    table["split"] = ["train"] * 42 + ["test"] * 18

    def outside_test(table):
        table.to_csv("photos/t.csv")
        rows = built(table="photos/t.csv", **keys).rows
        return rows[rows["split"] != "test"].reset_index(drop=True)

    expected = outside_test(table)
    table.loc[table["split"] == "test", "label"] = "a"
    pd.testing.assert_frame_equal(outside_test(table.sample(frac=1, random_state=0)), expected)


def test_the_digits_and_their_halves():
    parts = {}
    for part in (None, "captions", "adaptation"):
        manifest = built(embedded="digits", part=part)
        assert sum(survey({"embedded": "digits", "part": part}).sizes.values()) == len(
            manifest.rows
        )
        assert manifest.class_names == list(DIGIT_NAMES)
        parts[part] = manifest.rows
    halves = parts["captions"], parts["adaptation"]
    assert sorted(pd.concat(halves)["id"]) == sorted(parts[None]["id"])
    assert abs(np.subtract(*(np.bincount(half["label"]) for half in halves))).max() <= 1
    pixels = np.asarray(open_image(*parts[None][["image", "row"]].iloc[0]))
    assert pixels.shape == (8, 8, 3)
    assert pixels.max() > 200


def test_a_style_changes_the_digits_and_not_their_splits():
    from frozencal.data.catalogue.digits import STYLES

    plain = built(embedded="digits", limit=50).rows
    styled = built(embedded="digits", limit=50, style=next(iter(STYLES))).rows
    assert plain[["id", "split"]].equals(styled[["id", "split"]])
    assert not set(plain["hash"]) & set(styled["hash"])


def test_white_strokes_on_a_transparent_ground_are_shown_on_black():
    strokes = np.random.default_rng(0).integers(0, 2, (12, 8, 8), np.uint8) * 255
    for number, alpha in enumerate(strokes):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        pixels = np.dstack([np.full((8, 8, 3), 255, np.uint8), alpha])
        Image.fromarray(pixels).save(f"photos/{number % 2}/{number}.png")
    assert fields_of(built(folder="photos").warnings, "blank_on_white")["count"] == 12
    np.testing.assert_array_equal(np.asarray(open_image("photos/0/0.png"))[..., 0], strokes[0])


def test_a_few_deep_images_that_would_flatten_the_others_stop():
    values = np.random.default_rng(0).integers(0, 1000, (24, 8, 8), np.uint16)
    values[:2] *= 60
    for number, each in enumerate(values):
        folder = Path("photos", "train" if number < 20 else "test", str(number % 2))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(folder / f"{number}.png")
    assert "Set `intensity_range`, such as [" in refusal(built, folder="photos")
    assert len(built(folder="photos", intensity_range=(0, 1000)).rows) == 24

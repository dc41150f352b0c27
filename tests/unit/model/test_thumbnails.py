import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from frozencal.data.manifest import Manifest, write_manifest
from frozencal.model.audit import (
    GALLERY_SIZE,
    Audit,
    Mistake,
    SetScores,
    Suspect,
    read_thumbnails,
    write_audit,
)
from frozencal.workflow.model import MakeThumbnails

SCORES = SetScores(images=1, accuracy=0, ece=0, nll=0, answered=0, wrong_answers=0)


def audit_with(findings=(), mistakes=()):
    return Audit(
        images=1, findings=findings, mistakes=mistakes, test=SCORES, test_without_copies=None
    )


def finding(image_id, kind, other=""):
    return Suspect(id=image_id, finding=kind, other=other, label="a", split="test", strength=1)


@pytest.fixture
def thumbnails_of(tmp_path):
    """Of one large photo, and of small packed images whose grey level is 10 times their id."""
    Image.new("RGB", (900, 600), "red").save(tmp_path / "photo.jpg", comment="patient 7")
    np.save(tmp_path / "store.npy", 10 * np.arange(20, dtype=np.uint8).repeat(64).reshape(20, 8, 8))
    rows = [("кошка/<b>.jpg", str(tmp_path / "photo.jpg"), -1, 0)]
    rows += [(str(row), str(tmp_path / "store.npy"), row, 0) for row in range(20)]
    frame = pd.DataFrame(rows, columns=["id", "image", "row", "label"])
    write_manifest(tmp_path / "manifest", Manifest(frame, ["a"], ["a"]))

    def make(audit):
        write_audit(tmp_path / "audit", audit)
        files = {name: str(tmp_path / name) for name in ("audit", "manifest")}
        MakeThumbnails(**files).run(str(tmp_path / "thumbnails"))
        return read_thumbnails(tmp_path / "thumbnails")

    return make


def test_only_the_images_that_the_report_shows_get_one(thumbnails_of):
    doubts = [finding(str(row), "label_doubt", "b") for row in range(GALLERY_SIZE + 3)]
    mistake = Mistake(id="17", label="a", predicted="b", confidence=1, abstain=False)
    made = thumbnails_of(audit_with([*doubts, finding("18", "near_copy", "19")], [mistake]))
    assert set(made) == set(map(str, [*range(GALLERY_SIZE), 17, 18, 19]))
    for image_id, jpeg in made.items():
        assert np.asarray(Image.open(io.BytesIO(jpeg))).mean() == pytest.approx(
            10 * int(image_id), abs=1
        )


def test_a_photo_is_shrunk_and_loses_its_metadata(thumbnails_of):
    [jpeg] = thumbnails_of(audit_with([finding("кошка/<b>.jpg", "unfamiliar")])).values()
    assert Image.open(io.BytesIO(jpeg), formats=["JPEG"]).size == (128, 85)
    assert b"patient" not in jpeg


@pytest.mark.parametrize("audit", [None, audit_with()])
def test_nothing_to_show_gives_an_empty_file(audit, thumbnails_of):
    assert thumbnails_of(audit) == {}

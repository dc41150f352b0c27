import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

import frozencal
from frozencal.heads import Heads, write_heads
from tests.unit.model import made_up

ROWS = made_up.features(50, seed=9).values


def edit_card(folder, change):
    card = json.loads((folder / "model.json").read_text())
    change(card)
    (folder / "model.json").write_text(json.dumps(card))


def as_first_release(folder):
    (folder / "examples.safetensors").unlink()
    head = folder / "head.safetensors"
    head.write_bytes(head.read_bytes().replace(b'"crc32"', b'"other"'))
    added = ("rules", "shift", "checksums", "history", "rendering")
    edit_card(
        folder, lambda card: [card.pop(key) for key in added] and card.update(format_version=1)
    )


def zero_second_half(file):
    data = file.read_bytes()
    file.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def zero_last_rows(file):
    file.write_bytes(file.read_bytes()[:-150] + bytes(150))


def swap_head(folder):
    head = made_up.model().head
    other = replace(head, run=replace(head.run, epoch=7), weight=-head.weight)
    write_heads(folder / "head.safetensors", Heads([other], made_up.CLASSES))


def set_in_card(**values):
    return lambda folder: edit_card(folder, lambda card: card.update(values))


DAMAGE = [
    (set_in_card(classes=["cat", "eel"]), "lists 2 classes, and the head has 3"),
    (set_in_card(classes=["dog", "cat", "eel"]), '"dog" where the head has "cat"'),
    (set_in_card(calibrator={"kind": "ts", "temperature": 0}), "temperature is not above 0"),
    (set_in_card(calibrator={"kind": "ts", "temperature": "2"}), "calibrator ts is not valid"),
    (set_in_card(calibrator={"kind": "mine"}), "import the file that defines it"),
    (
        set_in_card(
            calibrator={"kind": "vector", "temperature": 1, "strength": 1}
            | {"weight": [1, 1], "bias": [0, 0]}
        ),
        "does not fit 3 classes",
    ),
    (set_in_card(threshold="0.9"), "threshold: Input should be a valid number"),
    (set_in_card(threshold=90), "threshold is 90"),
    (set_in_card(threshold=float("nan")), "threshold is nan"),
    (set_in_card(features={"width": 9, "final_width": 9}), "gives 9 features"),
    (lambda folder: edit_card(folder, lambda card: card.pop("classes")), "classes: Field required"),
    (lambda folder: zero_second_half(folder / "model.json"), "model.json is cut short"),
    (lambda folder: zero_second_half(folder / "head.safetensors"), "head.safetensors"),
    (lambda folder: zero_last_rows(folder / "head.safetensors"), "not the file|zeroed"),
    (lambda folder: (folder / "head.safetensors").unlink(), "has no head.safetensors"),
    (swap_head, "not the file|another training run"),
]


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(("damage", "cause"), DAMAGE)
def test_a_damaged_folder_is_refused_at_loading(folder, damage, cause, is_old):
    if is_old:
        as_first_release(folder)
    damage(folder)
    with pytest.raises(frozencal.InputError, match=cause) as raised:
        frozencal.load_model(folder)
    assert str(folder) in str(raised.value)


def test_a_damaged_reference_is_refused(folder):
    zero_second_half(folder / "examples.safetensors")
    with pytest.raises(frozencal.InputError, match=r"examples\.safetensors is not the file"):
        frozencal.load_model(folder)


def test_a_model_without_rules_answers_by_its_threshold_alone(folder):
    as_first_release(folder)
    model = frozencal.load_model(folder)
    table = model.predict(features=-ROWS)
    assert list(table["abstain"]) == list(table["confidence"] < model.card["threshold"])
    assert not table["unfamiliar"].any()
    assert table["label_set"].isna().all()


def test_a_threshold_set_by_hand_is_used_and_promises_nothing(folder):
    assigned = frozencal.load_model(folder)
    assigned.threshold = 0.99
    edit_card(folder, lambda card: card.update(threshold=0.99))
    for model in (assigned, frozencal.load_model(folder)):
        table = model.predict(features=ROWS)
        assert list(table["abstain"]) == list((table["confidence"] < 0.99) | table["unfamiliar"])
        assert model.promise.assurance is None


def test_what_is_saved_loads_again(folder):
    model = frozencal.load_model(folder).recalibrate(
        class_shares=[1, 1, 1], target_error=np.float32(0.25), sets_per_class=1
    )
    model.threshold = np.float32(0.75)
    model.save(folder, overwrite=True)
    model.threshold = 90
    with pytest.raises(frozencal.InputError, match="would not load again"):
        model.save(folder, overwrite=True)
    found = frozencal.load_model(folder).promise
    assert (found.threshold, found.target_error) == (0.75, 0.25)


def test_a_target_edited_in_the_card_is_the_one_that_recalibration_meets(folder):
    edit_card(folder, lambda card: card.update(target_error=0.2))
    new = frozencal.load_model(folder).recalibrate(class_shares=[1, 1, 1])
    assert new.promise.target_error == 0.2


def test_a_saved_model_is_the_same_model(folder, tmp_path):
    model = frozencal.load_model(folder)
    copy = frozencal.load_model(model.save(tmp_path / "new" / "copy"))
    assert copy.card == model.card
    assert copy.predict(features=ROWS).equals(model.predict(features=ROWS))
    assert (folder / "model.json").read_bytes() == (tmp_path / "new/copy/model.json").read_bytes()


def test_saving_replaces_a_model_only_on_request_and_nothing_else_ever(folder):
    (folder / "notes.txt").write_text("mine")
    new = made_up.features(200, seed=5, signal=1.5)
    model = frozencal.load_model(folder)
    changed = model.recalibrate(features=new.values, labels=new.examples.labels)
    with pytest.raises(frozencal.InputError, match="overwrite=True"):
        changed.save(folder)
    assert frozencal.load_model(folder).card == model.card

    changed.save(folder, overwrite=True)

    found = frozencal.load_model(folder).predict_proba(features=ROWS)
    np.testing.assert_array_equal(found, changed.predict_proba(features=ROWS))
    assert sorted(file.name for file in folder.iterdir() if file.stem != "model") == [
        "examples.safetensors",
        "head.safetensors",
        "notes.txt",
    ]


@pytest.mark.parametrize("name", ["model.json", "backbone.safetensors"])
def test_another_programs_file_is_never_replaced(folder, tmp_path, name):
    (tmp_path / name).write_text('{"format": "layers-model"}')
    with pytest.raises(frozencal.InputError, match="would be lost"):
        frozencal.load_model(folder).save(tmp_path, overwrite=True)
    with pytest.raises(frozencal.InputError, match="is a file"):
        frozencal.load_model(folder).save(tmp_path / name, overwrite=True)
    assert (tmp_path / name).read_text() == '{"format": "layers-model"}'


def test_a_failed_save_leaves_the_earlier_model_whole(folder, monkeypatch):
    model = frozencal.load_model(folder)
    before = shutil.copytree(folder, folder.with_name("before"))

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("frozencal.model.folder.write_json", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.recalibrate(class_shares=[1, 1, 5]).save(folder, overwrite=True)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {
        file.name: file.read_bytes() for file in before.iterdir()
    }


@pytest.mark.parametrize("renames", range(8))
def test_a_kill_at_any_rename_leaves_the_old_model_or_the_new_one(folder, monkeypatch, renames):
    old = frozencal.load_model(folder)
    new = made_up.model(signal=4, target_error=0.2)
    countdown = iter(range(renames, -99, -1))
    killed = folder.with_name("killed")

    def rename(source, target, real=os.replace):
        if next(countdown) == 0:
            shutil.copytree(folder, killed)
        real(source, target)

    monkeypatch.setattr(os, "replace", rename)
    monkeypatch.setattr(os, "rename", rename)
    new.save(folder, overwrite=True)
    left = killed if killed.exists() else folder

    assert frozencal.load_model(left).rules == (old if renames < 4 else new).rules
    assert frozencal.load_model(old.save(left, overwrite=True)).rules == old.rules

import io
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import frozencal
from frozencal.cli import main
from frozencal.model import labelling
from frozencal.spreadsheets import read_csv
from tests.unit.model.test_folder import edit_card, zero_second_half


def run(*arguments):
    main([str(each) for each in arguments])


def test_predict_records_an_unreadable_image_and_goes_on(
    cnn_model, photos, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(labelling, "IMAGES_AT_ONCE", 2)
    new = tmp_path / "new"
    new.mkdir()
    for name in ("a.jpg", "b.jpg", "d.jpg"):
        (new / name).write_text("broken")
    shutil.copy(photos / "dog/p0_dog.png", new / "cé.png")
    shutil.copy(photos / "eel/p0_eel.png", new / "=e.png")

    run("predict", cnn_model, new, "--output", tmp_path / "labels.csv")

    table = read_csv(tmp_path / "labels.csv").set_index("path")
    assert list(table.index) == ["=e.png", "a.jpg", "b.jpg", "cé.png", "d.jpg"]
    assert list(table["label"]) == ["eel", "", "", "dog", ""]
    assert table.loc["a.jpg", ["abstain", "reason", "problem"]].tolist() == [
        True,
        "unreadable",
        "not an image",
    ]
    [expected] = frozencal.load_model(cnn_model).predict(new / "cé.png").to_dict("records")
    assert table["confidence"]["cé.png"] == pytest.approx(expected["confidence"], abs=1e-4)
    assert json.loads(table["label_set"]["cé.png"]) == expected["label_set"]
    assert "3 unreadable" in capsys.readouterr().err
    assert '\n"=' not in (tmp_path / "labels.csv").read_text("utf-8")


def test_rows_are_written_before_later_images_are_read(cnn_model, photos, monkeypatch):
    monkeypatch.setattr(labelling, "IMAGES_AT_ONCE", 4)
    model, stream, lines_so_far = frozencal.load_model(cnn_model), io.StringIO(), []
    fit = model.reader.pixels
    model.reader.pixels = lambda file: (
        lines_so_far.append(stream.getvalue().count("\n")) or fit(file)
    )
    labelling.stream_labels(stream, model, sorted(photos.glob("cat/*"))[:9], photos)
    assert lines_so_far[::4] == [0, 5, 9]


def test_predict_prints_rows_and_keeps_a_corrected_table(cnn_model, photos, tmp_path, capsys):
    image, output = photos / "cat/p0_cat.png", tmp_path / "labels.csv"
    run("predict", cnn_model, image)
    printed = capsys.readouterr().out
    assert pd.read_csv(io.StringIO(printed))["path"].tolist() == [str(image)]
    run("predict", cnn_model, image, "--output", output)
    assert output.read_text() == printed
    output.write_text(corrected := printed + "new.png,dog\n")
    with pytest.raises(SystemExit, match="--overwrite"):
        run("predict", cnn_model, image, "--output", output)
    assert output.read_text() == corrected
    run("predict", cnn_model, image, "--output", output, "--overwrite")
    assert output.read_text() == printed


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_an_output_that_is_no_plain_file_is_neither_read_nor_replaced(folder, tmp_path, make):
    make(output := tmp_path / "output")
    for command, *options in (["predict", tmp_path, "--output"], ["export", "--onnx"]):
        with pytest.raises(SystemExit, match="no plain file"):
            run(command, folder, *options, output, "--overwrite")


def test_evaluate_reads_a_folder_and_a_table_alike(cnn_model, photos, tmp_path, capsys):
    rows = [f"{path},{path.parent.name.upper()}\n" for path in photos.glob("*/*")]
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(rows))
    found = []
    for source in (photos, tmp_path / "labels.csv"):
        run("evaluate", cnn_model, source, "--json")
        found.append(json.loads(capsys.readouterr().out))
    assert found[0]["assessment"] == found[1]["assessment"]
    assert found[0]["scores"]["examples"] == 60
    assert found[0]["scores"]["accuracy"] > 0.9


def test_recalibrate_writes_a_whole_new_model(cnn_model, photos, tmp_path, capsys):
    output = tmp_path / "new"
    options = ["--target-error", 0.2, "--unfamiliar-rate", "none", "--group-pattern", r"p\d+"]
    run("recalibrate", cnn_model, photos, "--output", output, *options)
    assert "60 labelled images in 20 groups" in capsys.readouterr().out
    model = frozencal.load_model(output)
    assert model.card["target_error"] == 0.2
    assert model.evaluate(photos, find_relatives=False).assessment.share_flagged is None
    with pytest.raises(frozencal.InputError, match="fitted on 60 of these 60"):
        model.evaluate(photos)
    with pytest.raises(SystemExit, match="already holds a model"):
        run("recalibrate", cnn_model, photos, "--output", output)


def test_recalibrate_takes_class_shares_given_or_estimated(cnn_model, photos, tmp_path, capsys):
    given = ["--class-shares", "cat=2", "dog=1", "eel=1"]
    run("recalibrate", cnn_model, "--output", tmp_path / "given", *given)
    assert "cat 50.0%, dog 25.0%, eel 25.0%" in capsys.readouterr().out
    batch = shutil.copytree(photos / "dog", tmp_path / "batch")
    estimate = ["recalibrate", cnn_model, batch, "-o", tmp_path / "dogs", given[0], "estimate"]
    with pytest.raises(SystemExit, match=r"from 20 images\. Give at least 30"):
        run(*estimate)
    shutil.copytree(photos / "dog", batch / "more")
    run(*estimate)
    assert frozencal.load_model(tmp_path / "dogs").card["shift"]["shares"][1] > 0.9


def test_a_damaged_backbone_stops_a_command_with_its_name(cnn_model, photos, tmp_path):
    folder = shutil.copytree(cnn_model, tmp_path / "model")
    zero_second_half(folder / "backbone.safetensors")
    with pytest.raises(SystemExit, match=r"backbone\.safetensors is not the file"):
        run("predict", folder, photos)


def test_a_labelled_image_that_is_cut_short_stops_unless_skipped(cnn_model, photos, tmp_path):
    folder, model = shutil.copytree(photos, tmp_path / "photos"), frozencal.load_model(cnn_model)
    (folder / "cat/p0_cat.png").write_bytes((photos / "cat/p0_cat.png").read_bytes()[:200])
    with pytest.raises(frozencal.InputError, match=r"p0_cat\.png cannot be read"):
        model.evaluate(folder)
    with pytest.raises(frozencal.InputError, match='did you mean "unreadable"'):
        model.evaluate(folder, unredable="skip")
    with pytest.warns(UserWarning, match="p0_cat.png is left out|already fitted"):
        assert model.evaluate(folder, unreadable="skip")["examples"] == 59


def test_a_model_shows_deep_images_in_the_range_that_it_was_trained_with(cnn_model, tmp_path):
    folder = shutil.copytree(cnn_model, tmp_path / "model")
    edit_card(folder, lambda card: card["rendering"].update(intensity_range=[1000, 1255]))
    model = frozencal.load_model(frozencal.load_model(folder).save(tmp_path / "copy"))
    scan = Image.fromarray(np.full((40, 40), 1100, np.uint16))
    scan.save(tmp_path / "scan.png")
    assert (model.reader.pixels(scan) == 100).all()
    assert (model.reader.pixels(tmp_path / "scan.png") == 100).all()

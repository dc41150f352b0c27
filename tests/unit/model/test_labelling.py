"""`predict` on cases, and after it was stopped."""

import shutil

import pytest

import frozencal
from frozencal import progress
from frozencal.model import labelling
from frozencal.model.reader import ImageReader
from frozencal.spreadsheets import read_csv
from tests.unit.model.test_commands import run
from tests.unit.model.test_folder import edit_card

PATTERN = ["--group-pattern", r"^(p1?)\d_(\w+)"]  # six cases of ten images


@pytest.fixture(scope="module")
def case_model(cnn_model, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases") / "model"
    options = ["--answer-for", "group", "--target-error", 0.5, *PATTERN]
    run("recalibrate", cnn_model, photos, "--output", folder, *options)
    return folder


@pytest.fixture
def predict(photos, tmp_path, monkeypatch, capsys):
    """Label a copy of the photos, in batches of 16. Returns what was read, and what was said."""
    monkeypatch.setattr(labelling, "IMAGES_AT_ONCE", 16)
    images, pixels = shutil.copytree(photos, tmp_path / "images"), ImageReader.pixels

    def labelled(model, output, *options, stop_after=None):
        read = []

        def counted(reader, file):
            if len(read) == stop_after:
                raise KeyboardInterrupt
            read.append(file)
            return pixels(reader, file)

        monkeypatch.setattr(ImageReader, "pixels", counted)
        capsys.readouterr()
        run("predict", model, images, "--output", tmp_path / "out" / output, *options)
        return len(read), capsys.readouterr().err

    return labelled


@pytest.mark.parametrize(
    ("kind", "options", "kept"), [("cnn_model", [], 32), ("case_model", PATTERN, 40)]
)
def test_a_stopped_run_goes_on_to_the_same_file_and_verdict(
    request, kind, options, kept, predict, tmp_path, monkeypatch
):
    model, out, verdicts = request.getfixturevalue(kind), tmp_path / "out", []
    drift_from = frozencal.Model.drift_from
    monkeypatch.setattr(
        frozencal.Model, "drift_from", lambda *given: verdicts.append(drift_from(*given))
    )
    predict(model, "whole.csv", *options)
    with pytest.raises(SystemExit):
        predict(model, "labels.csv", *options, stop_after=45)
    assert not (out / "labels.csv").exists()
    assert not list(out.rglob(".*"))

    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    read, said = predict(model, "labels.csv", *options)

    assert read == 60 - kept
    assert f"Going on after {kept} of 60 images" in said
    assert f"Labelling the rest: {read} of {read} images" in said
    assert (out / "labels.csv").read_bytes() == (out / "whole.csv").read_bytes()
    assert verdicts[0] == verdicts[1]
    assert sorted(each.name for each in out.iterdir()) == ["labels.csv", "whole.csv"]


@pytest.mark.parametrize(
    ("change", "read"), [("model", 60), ("image", 28), ("name", 28), ("cut", 28)]
)
def test_rows_of_another_model_or_other_images_or_cut_short_are_not_kept(
    change, read, cnn_model, predict, tmp_path
):
    model, images = shutil.copytree(cnn_model, tmp_path / "model"), tmp_path / "images"
    with pytest.raises(SystemExit):
        predict(model, "labels.csv", stop_after=50)
    if change == "model":
        edit_card(model, lambda card: card.update(threshold=0.999))
    elif change == "image":
        shutil.copy2(images / "eel/p0_eel.png", images / "cat/p0_cat.png")
    elif change == "cut":
        file = next((tmp_path / "out/labels.csv.unfinished").iterdir())
        file.write_bytes(file.read_bytes()[:100])
    else:
        (images / "cat/p0_cat.png").rename(images / "cat/p0.png")

    assert predict(model, "labels.csv")[0] == read

    predict(model, "whole.csv")
    assert (tmp_path / "out/labels.csv").read_bytes() == (tmp_path / "out/whole.csv").read_bytes()


def test_a_case_is_answered_from_its_readable_images_wherever_they_lie(
    case_model, cnn_model, predict, tmp_path
):
    images = tmp_path / "images"
    (images / "cat/p0_cat.png").rename(images / "eel/p0_cat.png")
    for name in ("cat/p1_cat.png", "p1_owl.png"):
        (images / name).write_text("broken")

    _, said = predict(case_model, "labels.csv", *PATTERN)

    table = read_csv(tmp_path / "out/labels.csv").set_index("group")
    assert table["images"].to_dict() == {"p/cat": 9, "p/owl": 0} | dict.fromkeys(
        ["p1/cat", "p/dog", "p1/dog", "p/eel", "p1/eel"], 10
    )
    assert table["problem"]["p/cat"] == "cat/p1_cat.png: not an image"
    assert table["reason"]["p/owl"] == "unreadable"
    files = [*images.glob("*/p[02-9]_cat.png")]
    [expected] = frozencal.load_model(case_model).predict(files, groups=[1] * 9).itertuples()
    assert table["label"]["p/cat"] == expected.label == "cat"
    assert table["confidence"]["p/cat"] == pytest.approx(expected.confidence, abs=1e-4)
    assert "Of 7 cases" in said
    for model, options, fix in [
        (case_model, [], "--group-pattern"),
        (case_model, ["--group-pattern", "cat"], "does not match"),
        (cnn_model, PATTERN, "answers for each image"),
    ]:
        with pytest.raises(SystemExit, match=fix):
            predict(model, "other.csv", *options)
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["labels.csv"]


def test_a_pattern_also_makes_the_cases_to_evaluate_and_to_adapt_to(case_model, photos, tmp_path):
    model = frozencal.load_model(case_model)
    with pytest.warns(UserWarning, match="already fitted"):
        found = model.evaluate(photos, group_pattern=PATTERN[1], find_relatives=False)
    assert (found.assessment.images, found["accuracy"]) == (6, 1)
    with pytest.raises(SystemExit, match="estimated from 6 cases"):
        run(
            "recalibrate",
            case_model,
            photos,
            *PATTERN,
            "-o",
            tmp_path,
            "--class-shares",
            "estimate",
        )

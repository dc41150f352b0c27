"""A practitioner's way through the workflow, and the examples of the docs."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit

import frozencal
from frozencal.config.loading import overlay
from tests.unit.backbones.tiny import write_tiny_checkpoint
from tests.workflow.harness import (
    ROOT,
    Project,
    write_class_folders,
    write_image,
)


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.mark.xdist_group("own")
def test_the_estimator_gives_the_workflows_probabilities_on_the_same_rows_and_folds(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 400, p=[0.8, 0.1, 0.1])
    values = (rng.normal(size=(400, 8)) + 1.5 * np.eye(3, 8)[labels]).astype(np.float32)
    np.savez(tmp_path / "scans.npz", x=values, y=labels)
    project = Project(tmp_path)

    project.run("--config", "images=scans.npz")

    results = project.results("scans")
    pool, test = (
        frozencal.read_features(results / f"features/scans/precomputed/{name}.safetensors")
        for name in ("pool", "test")
    )
    probe = frozencal.CalibratedProbe(cv=PredefinedSplit(pool.examples.folds))
    probe.fit(pool.values, pool.examples.labels)
    model = frozencal.load_model(results / "models")
    found = model.predict_proba(features=test.values)
    np.testing.assert_allclose(found, probe.predict_proba(test.values), atol=1e-4)
    assert model.threshold == pytest.approx(probe.promise_.threshold, abs=1e-4)
    # The tables describe the exported model, which is the average of the folds' heads.
    [reported] = project.table("decisions", "scans").to_dict("records")
    assert reported["nll"] == pytest.approx(log_loss(test.examples.labels, found))
    assert len(set(found.argmax(axis=1))) == 3


def test_a_users_predictions_reach_a_report_with_their_known_answers(tmp_path, real_data):
    project = Project(tmp_path)

    project.run("--config", f"predictions={real_data / 'wrn16_cifar10.npz'}")

    scores = project.table("probing", "wrn16_cifar10").set_index("method")
    assert scores["temperature"]["given_ts"] == pytest.approx(2.0592, abs=1e-3)
    assert list(scores["ece"][["given", "given_ts"]]) == pytest.approx([0.05517, 0.00692], abs=2e-5)
    assert project.table("decisions", "wrn16_cifar10")["error"][0] < 0.05
    assert (project.results("wrn16_cifar10") / "report.html").exists()


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples("python.md", "python")), names)
    assert "label_set" in capsys.readouterr().out
    assert names["probe"].score(names["X_test"], names["y_test"]) > 0.93


@pytest.mark.xdist_group("own")
def test_the_examples_of_the_docs_run(tmp_path, monkeypatch, capsys):
    """The tutorial's config, with all the examples of extending.md added."""
    rows = ["Image;Diagnosis"]
    for index in range(75):
        label = ("benign", "None", "007")[index % 3]
        write_image(tmp_path / f"scans/patient{index // 3}_{index}.png", index % 3, index)
        rows.append(f"patient{index // 3}_{index};{label}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    write_image(tmp_path / "new_photos/a.png", 0, 999)
    (tmp_path / "photos").mkdir()
    write_tiny_checkpoint(tmp_path / "my_weights.safetensors")
    (tmp_path / "my_methods.py").write_text("\n".join(examples("extending.md", "python")))
    config = {}
    for text in examples("tutorial.md", "yaml") + examples("extending.md", "yaml"):
        config = overlay(config, yaml.safe_load(text))
    shrunk = {
        "probing": {"seeds": [42, 123], "variants": ["1L"], "learning_rates": [0.1]},
        "shift": {"corruptions": ["noise"], "strengths": [5]},
        "analysis": {"resamples": 100},
        "predict": {"model": "scans"},
    }
    config["backbones"]["mine"] |= {"library": "cifar", "model": "resnet8"}
    project = Project(tmp_path, overlay(config, shrunk))

    project.run()

    scores = project.table("probing")
    assert {"ce_shares", "entropy_bonus", "nearest_mean_ts"} <= set(scores["method"])
    assert scores["confident_mistakes"].between(0, 1 - scores["accuracy"] + 1e-9).all()
    assert "Nearest class mean" in (project.results() / "report.html").read_text()
    assert set(scores["eval_set"]) == {"test", "noise-5"}
    card = json.loads((project.results() / "models/scans/model.json").read_text())
    assert card["classes"] == ["007", "benign", "None"]
    monkeypatch.chdir(tmp_path)
    for code in examples("tutorial.md", "python"):
        exec(re.sub(r"models/\w+", "models/scans", code), {})
    assert re.search(r"new_photos/a.png +(007|benign|None) ", capsys.readouterr().out)


@pytest.mark.xdist_group("own")
def test_long_pictures_inside_a_parquet_file_reach_a_model_of_cases_that_sees_them_whole(tmp_path):
    images = []
    for index in range(60):
        write_image(tmp_path / "subject.png", index % 2, index)
        picture, content = Image.new("RGB", (96, 32), "grey"), io.BytesIO()
        picture.paste(Image.open(tmp_path / "subject.png").resize((24, 32)))
        picture.save(content, "PNG")
        images.append({"bytes": content.getvalue(), "path": None})
    groups = [f"listing{index % 30}" for index in range(60)]
    table = pd.DataFrame({"image": images, "label": ["a", "b"] * 30, "group": groups})
    table.to_parquet(tmp_path / "hub.parquet")
    for name in ("x_1", "x_2", "y_1"):
        write_image(tmp_path / f"new/{name}.png", 0, ord(name[-1]))
    write_tiny_checkpoint(tmp_path / "tiny.safetensors")
    tiny = {"library": "cifar", "model": "resnet8", "checkpoint": "tiny.safetensors"}
    config = {
        "backbones": {"tiny": tiny},
        "analysis": {"resamples": 100, "answer_for": "group"},
        "predict": {"folder": "new", "group_pattern": "^(.+)_"},
    }
    project = Project(tmp_path, config)

    project.run("--config", "images=hub.parquet", "backbone=tiny")

    model = frozencal.load_model(project.results("hub") / "models")
    with pytest.warns(UserWarning, match="48 of these 60 images were left out"):
        assert model.evaluate(tmp_path / "hub.parquet")["accuracy"] > 0.9
    # Each listing of two pictures is one case, also where its pictures are damaged.
    assert (model.promise.answer_for, model.promise.images) == ("group", 24)
    assert list(project.table("decisions", "hub")["images"]) == [6, 6]
    assert set(project.table("images", "hub")["id"]) < set(groups)
    labelled = pd.read_csv(project.results("hub") / "predictions.csv")
    assert labelled[["group", "images"]].values.tolist() == [["x", 2], ["y", 1]]


def test_bad_images_end_in_a_few_lines_and_change_no_file(tmp_path):
    write_class_folders(tmp_path / "pets", sizes={"train": 4, "test": 2})
    (tmp_path / "pets/train/cat/00.png").write_bytes(b"broken")
    (tmp_path / "pets/test/dog/00.png").write_bytes(
        (tmp_path / "pets/train/dog/00.png").read_bytes()
    )
    before = {file: file.read_bytes() for file in (tmp_path / "pets").rglob("*.png")}

    failed = Project(tmp_path).run(
        "--until", "build_manifest", "--config", "images=pets", check=False
    )

    told = failed.text.partition("Failed: build_manifest pets")[2]
    assert failed.status == 1
    assert "train/cat/00.png" in told
    assert "test/dog/00.png" in told
    assert len(told.strip().splitlines()) <= 12
    assert not re.search("Traceback|CalledProcessError|check log", failed.text)
    assert {file: file.read_bytes() for file in (tmp_path / "pets").rglob("*.png")} == before


def test_a_misspelt_key_stops_the_run_before_any_job(tmp_path):
    config = {"name": "mine", "probing": {"settings": ["digits/resnet18"], "seed": [1]}}

    failed = Project(tmp_path, config).run(check=False)

    assert failed.status == 1
    assert 'mine.yaml, line 5: probing.seed: unknown key (did you mean "seeds"?)' in failed.text
    assert "Traceback" not in failed.text
    assert not (tmp_path / "results").exists()

"""A practitioner's way through the workflow, and the examples of the docs."""

import re
import sys

import numpy as np
import pytest
import yaml

import frozencal
from frozencal.config.load import overlay
from tests.unit.backbones.tiny import write_tiny_checkpoint
from tests.workflow.harness import (
    ROOT,
    Project,
    write_class_folders,
    write_feature_file,
    write_image,
)


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.mark.xdist_group("own")
def test_on_imbalanced_features_the_model_does_not_always_answer_the_majority(tmp_path):
    write_feature_file(tmp_path / "scans.npz", rows=(400, 200, 400), shares=(0.9, 0.1), gap=1.2)
    project = Project(tmp_path)
    project.python = sys.executable  # one run in which every job starts cold, as a user's does
    # The smallest rate leaves a head near its start, and the largest finds the majority at once.
    probing = "probing={methods: [ce], seeds: [1], learning_rates: [1e-5, 0.03, 3]}"

    project.run("--config", "images=scans.npz", probing)

    stored = np.load(tmp_path / "scans.npz")
    model = frozencal.load_model(project.results("scans") / "models")
    answers = model.predict_proba(features=stored["test_x"]).argmax(axis=1)
    assert (answers[stored["test_y"] == 1] == 1).mean() > 0.2
    assert answers.mean() < 0.5


@pytest.mark.xdist_group("own")
def test_the_examples_of_the_docs_run(tmp_path, monkeypatch, capsys):
    """The tutorial's config, with the backbone, dataset and objective of extending.md added."""
    rows = ["Image;Diagnosis"]
    for index in range(75):
        label = ("benign", "NA", "007")[index % 3]
        write_image(tmp_path / f"scans/patient{index // 3}_{index}.png", index % 3, index)
        rows.append(f"patient{index // 3}_{index};{label}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    write_image(tmp_path / "new_photos/a.png", 0, 999)
    (tmp_path / "photos").mkdir()
    write_tiny_checkpoint(tmp_path / "my_weights.safetensors")
    [objective] = examples("extending.md", "python")
    (tmp_path / "my_losses.py").write_text(objective)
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
    assert {"ce", "entropy_bonus"} <= set(scores["objective"])
    assert set(scores["eval_set"]) == {"test", "noise-5"}
    plan = (project.results() / "plan.json").read_text()
    assert '"fold": 0' in plan
    assert '"fold": 1' in plan
    monkeypatch.chdir(tmp_path)
    for code in examples("tutorial.md", "python"):
        exec(re.sub(r"models/\w+", "models/scans", code), {})
    assert "confidence" in capsys.readouterr().out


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

"""What 0.1.0 and 51b046b wrote still opens, with the same results."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import frozencal
from frozencal.analysis.archive import read_index
from frozencal.config.loading import defaults
from tests.released.conftest import EXPERIMENTS
from tests.workflow.harness import Project

MODELS = [
    *(f"results/old/models/{name}" for name in ("shapes", "table", "pets.prompt")),
    *(f"results/newer/models/{name}" for name in ("shapes", "table")),
    *(f"saved/{name}" for name in ("probe", "shares", "vector", "by_hand", "prompt")),
    *(f"saved/{name}" for name in ("first_saved_again", "first_kept")),
]


def recorded(released, file):
    return json.loads((released / file).read_text())


def answers_then(released, folder):
    if folder.startswith("results/old/"):
        return recorded(released, "predicted.json")["models"][folder.rpartition("/")[2]]
    return recorded(released, "newer.json")["models"][folder]


def assert_answers(model, then):
    assert (model.classes, model.threshold) == (then["classes"], then["threshold"])
    probabilities = model.predict_proba(features=then["features"])
    np.testing.assert_allclose(probabilities, then["probabilities"], atol=1e-6)
    table = model.predict(features=then["features"]).to_dict("list")
    assert list(table)[: len(then["table"])] == list(then["table"])
    for column, values in then["table"].items():
        assert table[column] == (pytest.approx(values) if column == "confidence" else values)


@pytest.mark.parametrize("folder", MODELS)
def test_a_model_answers_as_it_did_and_again_once_saved_anew(released, folder, tmp_path):
    then = answers_then(released, folder)

    model = frozencal.load_model(released / folder, device="cpu")
    model.save(tmp_path / "again")

    assert_answers(model, then)
    assert_answers(frozencal.load_model(tmp_path / "again", device="cpu"), then)
    if (released / folder / "backbone.safetensors").exists():
        images = [released / each for each in recorded(released, "predicted.json")["images"]]
        features = then["features"][: len(images)]
        np.testing.assert_allclose(model.encode(images), features, rtol=1e-4, atol=1e-5)


def test_a_model_still_takes_new_class_shares_from_the_logits_that_it_kept(released):
    model = frozencal.load_model(released / "results/newer/models/table")

    shifted = model.recalibrate(class_shares={"0": 3, "1": 2, "2": 1})

    then = answers_then(released, "saved/shares")
    probabilities = shifted.predict_proba(features=then["features"])
    np.testing.assert_allclose(probabilities, then["probabilities"], atol=1e-5)


def described(examples):
    ids, labels, classes = examples.ids, examples.labels, examples.classes
    return {"ids": list(ids), "labels": labels.tolist(), "classes": list(classes)}


def test_published_features_and_logits_hold_what_they_held(released):
    files = recorded(released, "newer.json")["arrays"]
    assert len(files) == 6
    for file, then in files.items():
        if "/features/" in file:
            features = frozencal.read_features(released / file)
            first = {"final_width": features.final_width, "first": features.values[0].tolist()}
            assert described(features.examples) | first == then
        else:
            assert then == [
                described(block.examples)
                | {"eval_set": block.eval_set, "first": block.logits[:, 0].tolist()}
                for block in frozencal.read_logits(released / file)
            ]


def test_the_first_releases_features_and_logits_give_the_accuracy_in_its_tables(released):
    cache, study = released / "results/cache", "table/precomputed"
    features = frozencal.read_features(
        cache / f"imported_features/{study}/test-e1973ee143bb.safetensors"
    )
    blocks = frozencal.read_logits(cache / f"predictions/{study}-1045351be4ea.safetensors")

    np.testing.assert_array_equal(features.values, np.load(released / "table.npz")["test_x"])
    table = pd.read_csv(released / "results/old/tables/probing.csv")
    table = table.query("dataset == 'table' and eval_set == 'test'").set_index(["method", "seed"])
    [test] = (block for block in blocks if block.eval_set == "test")
    for run, logits in zip(test.runs, test.logits, strict=True):
        accuracy = (logits.argmax(1) == features.examples.labels).mean()
        assert accuracy == pytest.approx(table["accuracy"][run.method, run.seed])


@pytest.mark.parametrize("name", EXPERIMENTS.values())
def test_an_archive_rebuilds_its_tables_with_the_same_values(released, name, tmp_path):
    reviewer = Project(tmp_path / "reviewer")
    archive = shutil.copy(released / f"results/{name}/artifact.zip", reviewer.folder)

    reviewer.run("--config", f"archive={archive}", "name=again")

    tables = sorted((released / f"results/{name}/tables").glob("*.csv"))
    assert len(tables) > 10
    for file in tables:
        then, now = (pd.read_csv(f) for f in (file, reviewer.results("again/tables") / file.name))
        pd.testing.assert_frame_equal(
            now[then.columns], then, check_dtype=False, rtol=0, atol=1e-6, obj=file.name
        )


@pytest.mark.parametrize("name", EXPERIMENTS.values())
def test_every_key_of_the_old_defaults_is_still_known(released, name):
    def keys(settings, prefix=""):
        for name, value in settings.items():
            yield prefix + name
            if isinstance(value, dict) and prefix == "":
                yield from keys(value, f"{name}.")

    used = read_index(released / f"results/{name}/artifact.zip")[0].config
    used = {key: value for key, value in used.items() if key not in ("datasets", "backbones")}
    given = yaml.safe_load((released / f"{name}.yaml").read_text())
    assert set(keys(used)) - set(keys(given)) <= set(keys(defaults()))


def test_the_old_public_names_work():
    assert {"InputError", "Logits", "objective", "load_model"} <= set(dir(frozencal))
    labels, logits = np.array([0, 0, 0, 1]), np.log([[0.9, 0.1]] * 4)
    assert frozencal.ece(np.exp(logits), labels) == pytest.approx(0.15)
    assert frozencal.fit_temperature(logits, labels) == pytest.approx(2, rel=1e-3)

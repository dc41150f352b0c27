"""What release 0.1.0 wrote still opens, with the same results."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import frozencal
from frozencal.analysis.predictions import read_predictions
from frozencal.analysis.results import read_results
from frozencal.analysis.significance import read_comparisons
from frozencal.arrays import read_arrays
from frozencal.backbones.weights import read_weights
from frozencal.config.loading import defaults
from frozencal.data.manifest import read_manifest
from frozencal.features import read_features
from frozencal.heads import read_heads
from frozencal.plan.stored import read_plan
from frozencal.probing.selection import read_cell, read_selection
from tests.workflow.harness import Project

MODELS = ["shapes", "table", "pets.prompt"]
READERS = {
    "manifests/*.parquet": read_manifest,
    "training_rows/*.parquet": read_manifest,
    "checkpoints/*/*.safetensors": lambda path: read_arrays(path, "checkpoint"),
    "weights/*": read_weights,
    "features/**/*.safetensors": read_features,
    "imported_features/**/*.safetensors": read_features,
    "cells/**/*.parquet": read_cell,
    "selections/**/*.json": read_selection,
    "probes/**/*.safetensors": read_heads,
    "prompts/**/*.safetensors": read_heads,
    "predictions/**/*.safetensors": read_predictions,
    "scores/**/*.safetensors": read_results,
    "significance/**/*.parquet": read_comparisons,
    "../old/plan*.json": read_plan,
}


@pytest.mark.parametrize("pattern", READERS)
def test_each_kind_of_cached_file_opens(released, pattern):
    files = list((released / "results/cache").glob(pattern))
    assert files
    for file in files:
        READERS[pattern](file)


def test_cached_heads_on_cached_features_give_the_accuracy_in_the_tables(released):
    [heads] = (released / "results/cache/probes").glob("table/*")
    [test] = (released / "results/cache/imported_features").glob("table/*/test-*")
    features, table = read_features(test), pd.read_csv(released / "results/old/tables/probing.csv")
    table = table.query("dataset == 'table' and eval_set == 'test'").set_index(["method", "seed"])
    for head in read_heads(heads).heads:
        accuracy = (head.logits(features.values).argmax(1) == features.examples.labels).mean()
        assert accuracy == pytest.approx(table["accuracy"][head.run.method, head.run.seed])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_what_it_predicted_then(released, name):
    recorded = json.loads((released / "predicted.json").read_text())
    then, images = recorded["models"][name], [released / each for each in recorded["images"]]

    model = frozencal.load_model(released / "results/old/models" / name, device="cpu")

    assert (model.classes, model.threshold) == (then["classes"], then["threshold"])
    probabilities = model.predict_proba(features=then["features"])
    np.testing.assert_allclose(probabilities, then["probabilities"], atol=1e-6)
    for table in (model.predict(features=then["features"]), model.decide(probabilities)):
        assert list(table)[:3] == list(then["table"])
        assert table["label"].tolist() == then["table"]["label"]
        assert table["abstain"].tolist() == then["table"]["abstain"]
    if then["fitted"]:
        assert model.fit(images[0]).tolist() == then["fitted"]
        assert model.fit(Image.open(images[0])).tolist() == then["fitted"]
        np.testing.assert_allclose(model.encode(images), then["features"], rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(model.predict_proba(images), then["probabilities"], atol=1e-3)
        fitted = model.encode_fitted([model.fit(image) for image in images])
        np.testing.assert_array_equal(fitted, model.encode(images))


def test_the_archive_rebuilds_the_old_tables_with_the_same_values(released, tmp_path):
    reviewer = Project(tmp_path / "reviewer")
    archive = shutil.copy(released / "results/old/artifact.zip", reviewer.folder)

    reviewer.run("--config", f"archive={archive}", "name=again")

    tables = sorted((released / "results/old/tables").glob("*.csv"))
    assert len(tables) > 10
    for file in tables:
        then, now = (pd.read_csv(f) for f in (file, reviewer.results("again/tables") / file.name))
        pd.testing.assert_frame_equal(
            now[then.columns], then, check_dtype=False, rtol=0, atol=1e-6, obj=file.name
        )


def test_every_key_of_the_old_defaults_is_still_known(released):
    def keys(settings, prefix=""):
        for name, value in settings.items():
            yield prefix + name
            if isinstance(value, dict) and prefix == "":
                yield from keys(value, f"{name}.")

    recorded = json.loads((released / "results/old/plan.json").read_text())["config"]
    given = yaml.safe_load((released / "old.yaml").read_text())
    assert set(keys(recorded)) - set(keys(given)) <= set(keys(defaults()))


def test_the_old_public_names_work():
    assert {"InputError", "Logits", "objective", "load_model"} <= set(dir(frozencal))
    labels, logits = np.array([0, 0, 0, 1]), np.log([[0.9, 0.1]] * 4)
    assert frozencal.ece(np.exp(logits), labels) == pytest.approx(0.15)
    assert frozencal.fit_temperature(logits, labels) == pytest.approx(2, rel=1e-3)

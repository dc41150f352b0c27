"""Small hand-made studies for the analysis tests."""

import numpy as np

from frozencal.analysis.tables import write_tables
from frozencal.records.predictions import Block
from frozencal.storage.files import read_json, write_json
from frozencal.storage.predictions import write_predictions
from frozencal.storage.spreadsheets import read_csv
from tests.simulated import (
    SETTINGS,
    analyse,
    calibrated_logits,
    make_examples,
    make_study,
    predictions_of,
)

QUICK = SETTINGS | {"resamples": 200}


def sample(seed=0, rows=600, classes=4, signal=2.0):
    """Calibrated logits and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    return calibrated_logits(rng, labels, classes, signal), labels


def probe(method, seed=1, variant="1L", fold=None):
    return {"variant": variant, "method": method, "seed": seed, "fold": fold} | {
        "params": {"lr": 0.1},
        "epoch": 3,
    }


def prompt(method, seed=1, shots=4, **params):
    return {"method": method, "seed": seed, "shots": shots, "params": params, "epoch": 3}


def block(eval_set, labels, runs, logits, *, subset="all", classes=None, groups=None):
    logits = np.asarray(logits, np.float32)
    classes = classes or [f"c{index}" for index in range(logits.shape[2])]
    return Block(eval_set, subset, make_examples(labels, classes, groups), runs, logits)


def scored(folder, blocks, *, backbone="net", settings=QUICK, **study):
    study = make_study(folder, "data", backbone, **study)
    write_predictions(predictions_of(study), blocks)
    if study["track"] == "probing":
        selection = {"choices": [], "warnings": [], "sweep": []}
        write_json(study["files"]["selection"], "selection", selection)
    analyse(study, settings)
    return study


class Tables:
    def __init__(self, folder, studies, settings=QUICK):
        self.folder = folder / "tables"
        write_tables(studies, self.folder, settings=settings)
        stored = read_json(self.folder / "recommendations.json", "recommendations")
        self.recommendations = stored["recommendations"]

    def __getitem__(self, name):
        return read_csv(self.folder / f"{name}.csv")


def tables_of(folder, blocks, *, settings=QUICK, **study):
    return Tables(folder, [scored(folder, blocks, settings=settings, **study)], settings)

"""Small hand-made studies for the analysis tests."""

from dataclasses import replace

import numpy as np

from frozencal.analysis.predictions import Block, write_predictions
from frozencal.heads import Run
from frozencal.probing.selection import Selection, write_selection
from tests.simulated import (
    SETTINGS,
    analyse,
    calibrated_logits,
    make_examples,
    make_study,
    predictions_of,
    tables_of_studies,
)

QUICK = replace(SETTINGS, resamples=200)


def sample(seed=0, rows=600, classes=4, signal=2.0):
    """Calibrated logits and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    return calibrated_logits(rng, labels, classes, signal), labels


def probe(method, seed=1, variant="1L", fold=None):
    return Run(method=method, seed=seed, variant=variant, fold=fold, params={"lr": 0.1}, epoch=3)


def prompt(method, seed=1, shots=4, **params):
    return Run(method=method, seed=seed, shots=shots, params=params, epoch=3)


def block(eval_set, labels, runs, logits, *, subset="all", classes=None, rows=None):
    """`rows` number the examples, if they are not the first of their set."""
    logits = np.asarray(logits, np.float32)
    classes = classes or [f"c{index}" for index in range(logits.shape[2])]
    return Block(eval_set, subset, make_examples(labels, classes, rows=rows), runs, logits)


def scored(folder, blocks, *, backbone="net", settings=QUICK, policy=None, **study):
    study = make_study(folder, "data", backbone, **study)
    write_predictions(predictions_of(study), blocks)
    if study.track == "probing":
        write_selection(study.files["selection"], Selection([], [], []))
    analyse(study, settings, policy)
    return study


class Tables:
    def __init__(self, studies, settings=QUICK):
        tables = tables_of_studies(studies, settings)
        self.frames, self.recommendations = tables.frames, tables.recommendations.recommendations

    def __getitem__(self, name):
        return self.frames[name]


def tables_of(folder, blocks, *, settings=QUICK, **study):
    return Tables([scored(folder, blocks, settings=settings, **study)], settings)

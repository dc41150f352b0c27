"""Small sets of features, and the heads that train on them."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from frozencal.features import Examples, FeatureSet
from frozencal.probing.training import train_probes

CONVERGED = ["blend", "lda", "logistic"]
FOLDS = {seed: seed for seed in range(3)}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param(
        "mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS")
    ),
]


def blobs(counts, width, apart=2.0, seed=0):
    """Gaussian classes with correlated columns, away from the origin. `seed` draws the rows."""
    shape, random = np.random.default_rng(100), np.random.default_rng(seed)
    centres = shape.normal(size=(len(counts), width)) * apart / width**0.5
    mixing = np.eye(width) + shape.normal(size=(width, width)) * 0.5 / width**0.5
    labels = np.repeat(np.arange(len(counts)), counts)
    values = (centres[labels] + random.normal(size=(len(labels), width))) @ mixing + 3
    return values.astype(np.float32), labels


def feature_set(values, labels, classes=None, final_width=None, folds=3):
    rows, names = np.arange(len(labels)), [str(c) for c in range(classes or labels.max() + 1)]
    examples = Examples([str(row) for row in rows], labels, rows, rows % folds, names)
    return FeatureSet(values, final_width or values.shape[1], examples)


def cross_validated(pool, methods=CONVERGED, **options):
    options = {"folds_of_seeds": FOLDS, "device": "cpu"} | options
    return train_probes(pool, pool, methods=methods, **options)


def log_probabilities(trained, method, values):
    """Of the average of the method's heads."""
    logits = [head.logits(values) for head in trained.heads if head.run.method == method]
    return log_softmax(np.mean(logits, axis=0), axis=1)


def nll(trained, method, values, labels):
    return -log_probabilities(trained, method, values)[np.arange(len(labels)), labels].mean()

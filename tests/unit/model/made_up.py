"""Seeded features whose classes are Gaussian, with the head that is calibrated for them."""

import numpy as np

from frozencal.calibrators import TemperatureScaling
from frozencal.features import Examples, FeatureSet
from frozencal.heads import Head, Run
from frozencal.model.building import fit_model
from frozencal.model.rules import Policy

CLASSES, WIDTH = ("cat", "dog", "eel"), 24


def features(rows, seed=0, signal=2.5, shares=None, group_size=1):
    """The last column is large in all of them, so that its opposite is unfamiliar."""
    random = np.random.default_rng(seed)
    labels = random.choice(len(CLASSES), rows, p=shares)
    values = random.normal(size=(rows, WIDTH)).astype(np.float32)
    values[np.arange(rows), labels] += signal
    values[:, -1] += 8
    ids, groups = [f"{seed}/{row}" for row in range(rows)], np.arange(rows) // group_size
    return FeatureSet(values, WIDTH, Examples(ids, labels, groups, groups % 5, CLASSES))


def model(train=None, val=None, signal=2.5, **policy):
    train, val = train or features(300, 1, signal), val or features(600, 2, signal)
    weight = 2 * signal * np.eye(len(CLASSES), WIDTH, dtype=np.float32)
    head = Head(Run(method="made_up", seed=0, epoch=3), weight, np.zeros(len(CLASSES), np.float32))
    calibrator = TemperatureScaling(2.0)
    logits, rows = calibrator.apply(head.logits(val.values)), np.arange(len(val.values))
    return fit_model(head, calibrator, train, val, rows, logits, Policy(**policy))

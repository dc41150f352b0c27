"""Audit plain arrays through a logistic regression, and plant faults in them."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from frozencal.calibrators import best_temperature
from frozencal.features import Examples, FeatureSet
from frozencal.heads import Head, Run
from frozencal.model.audit import audit_data
from frozencal.model.building import fit_model
from frozencal.model.rules import Policy

FOLDS = 5


@dataclass(frozen=True)
class Data:
    """An image's id is its row. Data without a `val` split are cross-validated."""

    features: np.ndarray
    labels: np.ndarray
    splits: np.ndarray

    def split(self, name):
        rows = np.flatnonzero(self.splits == name)
        classes = [f"class {label}" for label in range(self.labels.max() + 1)]
        groups = np.arange(len(rows))
        folds = np.random.default_rng(0).permutation(len(rows)) % FOLDS
        examples = Examples(list(map(str, rows)), self.labels[rows], groups, folds, classes)
        return FeatureSet(self.features[rows].astype(np.float32), self.features.shape[1], examples)

    def with_swaps(self, share, rng):
        """Give a share of the images another label. Return the data, and the swapped ids."""
        rows = rng.choice(len(self.labels), round(share * len(self.labels)), replace=False)
        labels, classes = self.labels.copy(), self.labels.max() + 1
        labels[rows] = (labels[rows] + rng.integers(1, classes, len(rows))) % classes
        return replace(self, labels=labels), set(map(str, rows))

    def with_copies(self, twins, features, split="test"):
        """Add copies of the rows `twins`. Return the data, and the (copy, twin) ids."""
        data = Data(
            np.vstack([self.features, features]),
            np.append(self.labels, self.labels[twins]),
            np.append(self.splits, [split] * len(twins)),
        )
        return data, {(str(row), str(twin)) for row, twin in enumerate(twins, len(self.labels))}


def draw_splits(rows, rng, folds=False):
    return rng.choice(["train", "train" if folds else "val", "test"], rows, p=[0.6, 0.2, 0.2])


def fitted(data, policy=None):
    """The arguments of `audit_data`."""
    train = data.split("train")
    head = _head(train.values, train.examples.labels)
    if "val" in data.splits:
        val = data.split("val")
        logits = head.logits(val.values)
    else:
        val, logits = train, np.empty((len(train.values), len(head.bias)))
        for held_out in (train.examples.folds == fold for fold in range(FOLDS)):
            others = _head(train.values[~held_out], train.examples.labels[~held_out])
            logits[held_out] = others.logits(train.values[held_out])
    temperature, _ = best_temperature(logits, val.examples.labels)
    head = replace(head, weight=head.weight / temperature, bias=head.bias / temperature)
    held_out = (np.arange(len(logits)), logits / temperature)
    model = fit_model(head, None, train, val, *held_out, policy or Policy())
    return model, train, val, data.split("test")


def audit_of(data, policy=None):
    return audit_data(*fitted(data, policy))


def ids_of(audit, kind):
    return {each.id for each in audit.of_kind(kind)}


def pairs_of(audit):
    return {(each.id, each.other) for each in audit.of_kind("near_copy")}


def _head(features, labels):
    centre = features.mean(axis=0)
    spread = np.linalg.norm(features - centre, axis=1).mean() or 1
    model = LogisticRegression(C=10, max_iter=300).fit((features - centre) / spread, labels)
    weight, bias = model.coef_ / spread, model.intercept_
    if len(bias) == 1:
        weight, bias = np.vstack([0 * weight, weight]), np.append(0, bias)
    return Head(Run(method="reference", seed=0), weight, bias - weight @ centre)

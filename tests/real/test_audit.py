from functools import partial

import numpy as np
import pytest

from frozencal import relatives
from frozencal.neighbours import Neighbours
from tests.audited import Data, audit_of, ids_of, pairs_of

SPLITS = ("train", "val", "test")


@pytest.fixture(scope="module")
def cifar(real_data):
    stored = np.load(real_data / "cifar10_dinov2_b14.npz")
    features, labels = ([stored[f"{split}_{part}"] for split in SPLITS] for part in "xy")
    splits = np.repeat(SPLITS, list(map(len, labels)))
    return Data(np.vstack(features), np.concatenate(labels).astype(int), splits)


def test_swapped_labels_are_found_and_are_most_of_the_list(cifar):
    data, swaps = cifar.with_swaps(0.05, np.random.default_rng(7))
    audit = audit_of(data)
    found = swaps & ids_of(audit, "label_doubt")
    assert len(found) >= 0.8 * len(swaps)
    assert len(found) >= 0.5 * len(audit.findings)


def test_the_clustered_search_lists_the_copies_that_the_exact_one_does(cifar, monkeypatch):
    exact = pairs_of(audit_of(cifar))
    monkeypatch.setattr(relatives, "Neighbours", partial(Neighbours, exact_up_to=0))
    clustered = pairs_of(audit_of(cifar))
    print(f"exact {len(exact)}, clustered {len(clustered)}, both {len(exact & clustered)}")
    assert 20 <= len(exact) <= 60  # CIFAR-10 does repeat pictures across its splits
    assert len(exact & clustered) >= 0.8 * len(exact | clustered)

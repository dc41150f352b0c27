"""A user's own predictions as a study: their logits pass through a head that changes nothing."""

from collections.abc import Sequence

import numpy as np

from frozencal.records.heads import Head, Heads, Run
from frozencal.records.methods import Method

GIVEN = Method("given", "Your model", "The predictions as you gave them.", role="given")
GIVEN_SEED = 0


def identity_heads(classes: Sequence[str]) -> Heads:
    weight, bias = np.eye(len(classes), dtype=np.float32), np.zeros(len(classes), np.float32)
    return Heads([Head(Run(method=GIVEN.name, seed=GIVEN_SEED), weight, bias)], classes)

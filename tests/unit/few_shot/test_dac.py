import numpy as np
import pytest

from frozencal.calibrators import DistanceAware, LabelledLogits, text_drift
from frozencal.heads import Head, Run


def head_of(vectors, **extras):
    return Head(Run(method="any", seed=1), vectors, np.zeros(len(vectors)), extras=extras)


@pytest.mark.parametrize(("classes", "base"), [(4, 2), (15, 8)])
def test_logits_are_scaled_by_the_drift_of_the_predicted_class(classes, base):
    random = np.random.default_rng(classes)
    before, after = random.normal(size=(2, classes, 6))
    logits = random.normal(size=(40, classes))

    def distance(vectors, label):
        unit = [vector / np.linalg.norm(vector) for vector in vectors]
        return np.mean(sorted(np.linalg.norm(unit[label] - each) for each in unit[:base])[:5])

    factors = [
        1 if label < base else np.exp(distance(before, label) - distance(after, label))
        for label in logits.argmax(1)
    ]
    drift = text_drift(head_of(100 * before), head_of(after, context=np.ones(1)))
    np.testing.assert_allclose(DistanceAware(drift).apply(logits), np.c_[factors] * logits)


def test_it_leaves_base_classes_and_heads_without_a_prompt_alone():
    logits = np.random.default_rng(0).normal(size=(9, 3))
    fitted = DistanceAware.fit(LabelledLogits(logits, np.arange(9) % 3))
    assert np.array_equal(fitted.apply(logits), logits)
    assert text_drift(head_of(logits), head_of(-logits)) is None

import numpy as np
import pytest

from frozencal.analysis.predictions import read_predictions
from frozencal.errors import InputError
from frozencal.features import Examples, write_features
from frozencal.heads import Head, Heads, Run, write_heads
from frozencal.workflow.analysis import PredictStudy, StoredSet

CLASSES = list("abcde")
RNG = np.random.default_rng(0)
WEIGHT, VALUES = RNG.normal(size=(5, 3)).astype("f"), RNG.normal(size=(10, 4)).astype("f")
LOGITS = VALUES[:, :3] @ WEIGHT.T + 1


@pytest.fixture
def predict(tmp_path):
    def run(classes=CLASSES, **entry):
        runs = [Run(method="zero_shot", seed=0, shots=0), Run(method="coop", seed=2, shots=1)]
        heads = [Head(run, WEIGHT, np.ones(5, "f")) for run in runs]
        write_heads(tmp_path / "heads", Heads(heads, CLASSES))
        rows = np.arange(10)
        examples = Examples([*map(str, rows)], rows % len(classes), rows, rows % 2, classes)
        write_features(tmp_path / "features", VALUES, 3, examples)
        sets = [StoredSet(eval_set="test", features=tmp_path / "features", **entry)]
        PredictStudy(heads=[tmp_path / "heads"], sets=sets, seeds=[1, 2]).run(tmp_path / "out")
        [block], warnings = read_predictions(tmp_path / "out")
        return block, warnings

    return run


def test_zero_shot_stands_for_every_seed(predict):
    block, _ = predict()
    assert [(run.method, run.seed) for run in block.runs] == [
        ("zero_shot", 1),
        ("zero_shot", 2),
        ("coop", 2),
    ]
    np.testing.assert_allclose(block.logits, [LOGITS] * 3, atol=1e-6)


def test_new_classes_are_those_after_the_first_half_rounded_up(predict):
    block, _ = predict(subset="new")
    assert block.examples.classes == ["d", "e"]
    assert block.examples.labels.tolist() == [0, 1, 0, 1]
    np.testing.assert_allclose(block.logits[0], LOGITS[[3, 4, 8, 9], 3:], atol=1e-6)


def test_a_shifted_set_is_matched_by_class_id(predict):
    block, [warning] = predict(classes=["e", "z", "b"])
    assert block.examples.classes == ["b", "e"]
    assert block.examples.labels.tolist() == [1, 0, 1, 0, 1, 0, 1]
    np.testing.assert_allclose(block.logits[0], LOGITS[[0, 2, 3, 5, 6, 8, 9]][:, [1, 4]], atol=1e-6)
    assert (warning.code, warning.fields["classes"]) == ("untrained_classes", ["z"])
    with pytest.raises(InputError, match="matched by folder name"):
        predict(classes=["x", "y"])


def test_a_fold_is_scored_by_its_own_runs(predict):
    block, _ = predict(fold=1, runs={"seed": 1})
    assert block.examples.ids == ["1", "3", "5", "7", "9"]
    assert [run.seed for run in block.runs] == [1]

import numpy as np
import pytest
import torch

from frozencal.errors import InputError
from frozencal.probing.recipe import Recipe
from frozencal.probing.sweep import resolve_auto, retrain
from tests.unit.probing.plain import configurations_of, problem_of, write_blobs, write_set

AUTO = {"batch_size": "auto", "select_on": "auto"}


def test_prototypes_are_unit_class_means_of_the_training_rows(tmp_path):
    values = np.array([[9, 9], [3, 0], [3, 8], [9, 9], [0, -2]], np.float32)
    pool = write_set(tmp_path / "pool", values, np.array([0, 0, 0, 1, 2]), classes=3)
    start = problem_of([pool, pool], fold=0).start
    np.testing.assert_allclose(start, [[0.6, 0.8, 0], [0, 0, 0], [0, -1, 0]], atol=1e-7)


def test_the_backbones_own_head_is_padded_with_zeros(tmp_path):
    weight, bias = np.arange(16.0).reshape(4, 4), np.arange(4.0)
    files = write_blobs(tmp_path, final_width=4, head=(weight, bias))
    np.testing.assert_array_equal(problem_of(files, variant="1L").start, np.c_[weight, bias])
    np.testing.assert_array_equal(problem_of(files).start, np.c_[weight, np.zeros((4, 2)), bias])


@pytest.mark.parametrize("order", [[1, 2, 3, 0], [0, 1, 3, 2]])
def test_an_own_head_with_its_classes_in_another_order_stops(tmp_path, order):
    labels = np.arange(200) % 4
    values = 5 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(200, 4))
    right = write_set(tmp_path / "right", values, labels, 4, head=(np.eye(4), np.zeros(4)))
    np.testing.assert_array_equal(problem_of([right, right]).start, np.eye(4, 5))
    wrong = write_set(tmp_path / "wrong", values, labels, 4, head=(np.eye(4)[order], np.zeros(4)))
    with pytest.raises(InputError, match=r"not in the order of the classes.*`family`"):
        problem_of([wrong, wrong])


@pytest.mark.parametrize("seed", range(3))
def test_a_constant_in_a_large_middle_feature_or_its_scale_changes_no_logit(tmp_path, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(4, size=200)
    values = random.normal(size=(4, 12))[labels] + random.normal(size=(200, 12))
    larger = np.repeat([1, 5], 6)
    constant = np.r_[np.zeros(6), 30 * random.normal(size=6)]

    def logits(values):
        file = write_set(tmp_path / "set", values, labels, classes=4, final_width=6)
        ((head, _),) = retrain(problem_of([file, file]), configurations_of("ce", [0.01]), [3])
        return values @ head[:, :-1].T + head[:, -1]

    np.testing.assert_allclose(
        logits(values * larger**2 + constant), logits(values * larger), atol=1e-6
    )


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [((7, 499), (1, "nll")), ((1019, 500), (50, "ece")), ((45_000, 5000), (2048, "ece"))],
)
def test_auto_follows_the_sizes(sizes, expected):
    assert resolve_auto(Recipe(), *sizes) == expected


def test_every_fold_resolves_the_recipe_alike(tmp_path):
    pool = write_blobs(tmp_path, rows=(510 + 29, 1))[0]  # the folds differ by one row
    problems = [problem_of([pool, pool], fold=fold, **AUTO) for fold in range(3)]
    assert {(p.batch_size, p.select_on) for p in problems} == {(17, "ece")}
    for problem in problems:
        assert problem.train.features is problem.val.features
        assert sorted([*problem.train.rows, *problem.val.rows]) == list(range(539))


def test_an_epoch_has_every_row_once_and_keeps_the_last_partial_batch(tmp_path):
    problem = problem_of(write_blobs(tmp_path, final_width=4), variant="1L")
    inputs, labels = zip(*problem.training_batches(1), strict=True)
    assert [len(each) for each in labels] == [40, 40, 20]
    seen = torch.column_stack([torch.cat(inputs), torch.cat(labels)])
    expected = torch.column_stack([problem.train.features, torch.ones(100), problem.train.labels])
    assert sorted(seen.tolist()) == sorted(expected.tolist())
    assert not torch.equal(inputs[0], next(problem.training_batches(2))[0])


def test_an_empty_fold_is_refused(tmp_path):
    with pytest.raises(InputError, match="0 validation examples"):
        problem_of(write_blobs(tmp_path), fold=4)

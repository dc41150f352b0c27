"""The search itself: what it ties together, and what it leaves alone."""

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.datasets import load_digits, load_iris, make_blobs

from frozencal import neighbours, relatives
from frozencal.relatives import families_of_predictions, find_families, find_originals, sizes_of
from tests.related import cases, is_same_grouping


def share_related(families):
    return (sizes_of(families) > 1).mean()


@pytest.mark.parametrize("seed", range(12))
def test_cases_of_any_size_share_and_width_are_found(seed):
    random = np.random.default_rng(seed)
    sizes = np.where(random.random(150) < random.uniform(0.05, 1), random.integers(2, 12, 150), 1)
    width, noise = random.choice([64, 200, 1000]), random.choice([0, 0.01, 0.3])
    values, labels, case = cases(sizes, random, width, noise, random.integers(2, 6))
    assert is_same_grouping(find_families(values, labels), case)


@pytest.mark.parametrize(("clips", "frames"), [(8, 15), (8, 100), (20, 40)])
@pytest.mark.parametrize("drift", [0, 0.1])
def test_few_long_clips_are_found_still_or_drifting(clips, frames, drift):
    random = np.random.default_rng(0)
    values, labels, case = cases([frames] * clips, random, noise=0.05)
    values += drift * random.normal(size=(clips, frames, 64)).cumsum(axis=1).reshape(-1, 64)
    assert is_same_grouping(find_families(values, labels), case)


def test_a_column_in_large_units_hides_nothing_and_makes_no_families():
    random = np.random.default_rng(0)
    values, labels, case = cases([3] * 80, random)
    values[:, 0] = 1e4 * (case % 5)
    assert is_same_grouping(find_families(values, labels), case)


@pytest.mark.parametrize("width", [1, 2, 5, 20, 100])
@pytest.mark.parametrize("rows", [15, 600])
def test_tight_classes_are_no_families(rows, width):
    values, labels = make_blobs(rows, width, cluster_std=0.3, random_state=0)
    assert share_related(find_families(values, labels)) == 0


def test_dense_data_and_true_sub_classes_are_left_alone():
    values, digits = load_digits(return_X_y=True)
    for labels in (digits, digits % 2):
        assert share_related(find_families(values, labels, [digits.astype(str)])) == 0
    for start in range(0, 1200, 150):  # they lie in runs by writer, which are no recordings
        some = slice(start, start + 600)
        assert sizes_of(find_families(values[some], digits[some])).max() < 20
    assert share_related(find_families(*load_iris(return_X_y=True))) < 0.02
    values, labels, breed = cases([60] * 12 + [12] * 16, np.random.default_rng(0), noise=0.8)
    assert share_related(find_families(values, labels, [breed.astype(str)])) < 0.02


def test_a_clue_counts_only_if_neighbours_share_it_and_the_finest_is_enough():
    random = np.random.default_rng(0)
    values, labels, case = cases([5] * 100, random, noise=1.3)
    shuffled, coarse = random.permutation(case).astype(str), (case // 6).astype(str)
    assert share_related(find_families(values, labels, [shuffled])) == 0
    clues = [shuffled, coarse, case.astype(str)]
    assert is_same_grouping(find_families(values, labels, clues), case)


@pytest.mark.parametrize(
    ("groups", "rows", "are_looks", "are_cases"),
    [(40, 30, False, True), (16, 40, True, True), (16, 40, False, False), (10, 40, True, False)],
)
def test_large_loose_groups_count_if_each_class_is_many_of_them(groups, rows, are_looks, are_cases):
    values, labels, case = cases([rows] * groups, np.random.default_rng(0), noise=1)
    families = find_families(values, labels, [case.astype(str)], are_looks=are_looks)
    assert is_same_grouping(families, case if are_cases else range(len(case)))


@pytest.mark.parametrize("frames", [15, 200])
def test_a_class_that_is_one_recording_is_one_family_and_a_tight_one_is_not(frames):
    random = np.random.default_rng(0)
    values, labels, _ = cases([frames] * 3, random, noise=0.05, classes=3)
    values[:frames] += 0.1 * random.normal(size=(frames, 64)).cumsum(axis=0)
    families = find_families(values, labels)
    assert is_same_grouping(families, np.where(labels == 0, -1, range(len(labels))))


def test_equal_rows_are_one_case_whatever_each_rater_called_it():
    random = np.random.default_rng(0)
    values, _, case = cases([3] * 60, random, noise=0)
    assert is_same_grouping(find_families(values, random.integers(2, size=180)), case)


@pytest.mark.parametrize("seed", range(6))
def test_versions_are_traced_to_their_originals_and_new_rows_to_none(seed):
    random = np.random.default_rng(seed)
    originals, new = random.normal(size=(2, 300, random.choice([100, 384])))
    damaged = 0.3 * (originals + random.normal(size=originals.shape)) + random.normal(size=1)
    assert find_originals(damaged, originals).tolist() == [*range(300)]
    assert (find_originals(new, originals) == -1).all()
    found = find_originals(np.vstack([originals[:20] + 0.3 * new[:20], new[20:]]), originals)
    assert found[:20].tolist() == [*range(20)]
    assert (found[20:] >= 0).sum() <= 2
    votes = random.integers(2, size=(2, 300, 16)).astype(float)
    assert (find_originals(*votes) == -1).all()


def test_a_clue_joins_the_scenes_of_a_long_clip():
    values, labels, scene = cases([10] * 40, np.random.default_rng(0))
    clip = scene % 8
    assert is_same_grouping(find_families(values, labels, [clip.astype(str)]), clip)


def test_repeated_predictions_are_found_and_votes_and_rounding_are_not():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(600, 10))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert share_related(families_of_predictions(logits, labels)) == 0
    case = np.arange(100).repeat(4)
    for noise in (0, 0.02):
        copies = logits[case] + noise * random.normal(size=(400, 10))
        assert is_same_grouping(families_of_predictions(copies, labels[case]), case)
    shares = np.exp(log_softmax(logits[:, :2], axis=1))
    labels = (random.random(600) < shares[:, 1]).astype(int)
    for coarse in (random.multinomial(10, shares) / 10, shares.round(2), shares.round()):
        assert share_related(families_of_predictions(np.log(coarse.clip(1e-12)), labels)) == 0


def test_the_search_of_a_large_set_finds_the_same_with_far_fewer_comparisons(monkeypatch):
    compared, largest = [], neighbours._largest

    def counting(values, count):
        compared.append(values.size)
        return largest(values, count)

    monkeypatch.setattr(neighbours, "_largest", counting)
    monkeypatch.setattr(relatives, "Neighbours", lambda points: neighbours.Neighbours(points, 0))
    values, labels, case = cases([3] * 2000, np.random.default_rng(0), noise=0.1)
    families = find_families(values, labels)
    assert len(set(zip(families, case, strict=True))) == 2000
    assert len(set(families)) > 1980
    assert sum(compared) < len(values) ** 2 / 5

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from frozencal import neighbours
from frozencal import neighbours as space
from frozencal.calibrators import best_temperature
from frozencal.model.audit import by_class_means
from frozencal.neighbours import Neighbours, unit_length


def clustered(rows, rng, width=24, clusters=30):
    centres = rng.normal(size=(clusters, width))
    return unit_length(centres[rng.integers(clusters, size=rows)] + rng.normal(size=(rows, width)))


@pytest.mark.parametrize("seed", range(8))
def test_a_small_set_is_searched_exactly(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(space, "ROWS_AT_ONCE", int(rng.integers(5, 60)))
    points, queries = np.split(clustered(150, rng), [rng.integers(12, 140)])
    count = rng.integers(1, 12)
    rows, distances = Neighbours(points).of(queries, count)
    plain = cdist(queries, points)
    assert np.array_equal(rows, plain.argsort(axis=1)[:, :count])
    assert np.allclose(distances, np.sort(plain)[:, :count], atol=1e-5)


def test_the_clustered_search_finds_the_twins_and_the_scale_of_the_plain_one():
    rng = np.random.default_rng(0)
    points = clustered(6000, rng)
    queries = unit_length(points[:500] + 0.07 * rng.normal(size=(500, 24)))
    rows, distances = Neighbours(points, exact_up_to=0).of(queries, 10)
    plain = cdist(queries, points)
    assert (rows[:, 0] == plain.argmin(axis=1)).mean() >= 0.99
    assert np.allclose(distances, np.take_along_axis(plain, rows, 1), atol=1e-5)
    assert np.median(distances[:, -1] / np.sort(plain)[:, 9]) < 1.02


def test_the_comparisons_grow_far_more_slowly_than_the_pairs(monkeypatch):
    compared, largest = [], neighbours._largest

    def counting(values, count):
        compared[-1] += values.size
        return largest(values, count)

    monkeypatch.setattr(neighbours, "_largest", counting)
    for rows in (1000, 16000):
        compared.append(0)
        points = clustered(rows, np.random.default_rng(0))
        Neighbours(points, exact_up_to=0).of(points, 10)
    assert compared[1] / compared[0] < 16**1.6


def test_equal_points_leave_clusters_empty_and_are_still_searched():
    points = unit_length(np.ones((400, 4)))
    rows, _ = Neighbours(points, exact_up_to=0).of(points[:3], 5)
    assert [len(set(row)) for row in rows] == [5, 5, 5]


def test_class_means_equal_a_refit_without_each_row():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 4
    points = unit_length(np.eye(8)[labels] + 0.5 * rng.normal(size=(60, 8)))
    cosines = np.empty((60, 4))
    for row, others in enumerate(~np.eye(60, dtype=bool)):
        means = [points[others & (labels == label)].mean(axis=0) for label in range(4)]
        cosines[row] = unit_length(means) @ points[row]
    shares = np.exp(cosines / best_temperature(cosines, labels)[0])
    [(_, probabilities)] = by_class_means(points, labels, np.arange(60))
    assert np.allclose(probabilities, shares / shares.sum(axis=1, keepdims=True), atol=1e-4)

"""Who drops out of a race, and on how many images."""

import numpy as np
import pytest

from frozencal.features import Examples, FeatureSet
from frozencal.model.choosing import HeldOutLosses
from frozencal.model.race import blend_losses, clear_losers, run_race, runners_up, sample_sizes


def held_out(losses, groups=None, first=0):
    rows = np.arange(len(losses))
    return HeldOutLosses([*map(str, first + rows)], rows if groups is None else groups, losses)


def features(values, labels, folds=None):
    rows = np.arange(len(labels))
    classes = [*map(str, range(labels.max() + 1))]
    examples = Examples(
        [*map(str, rows)], labels, rows, rows % 5 if folds is None else folds, classes
    )
    return FeatureSet(values.astype(np.float32), values.shape[1], examples)


@pytest.mark.parametrize(
    ("rows", "classes", "sizes"),
    [
        (0, 2, []),
        (399, 7, []),
        (400, 7, [200]),
        (2400, 101, [300, 600, 1200]),
        (2400, 500, [1000]),
        (10**6, 1000, [5000, 10_000, 20_000]),
    ],
)
def test_samples_double_up_to_half_of_the_images(rows, classes, sizes):
    assert sample_sizes(rows, classes) == sizes


def test_a_loser_is_behind_by_more_than_noise_and_by_a_tenth():
    rng = np.random.default_rng(0)
    best = rng.exponential(0.3, 200)
    one_blunder = best + 20 * (np.arange(200) == 0)
    field = {"far": 1.5 * best, "best": best, "near": 1.05 * best, "unlucky": one_blunder}

    losers = clear_losers({name: held_out(losses) for name, losses in field.items()})

    assert list(losers) == ["far"]
    assert losers["far"].fields == {
        "backbone": "far",
        "nll": pytest.approx(1.5 * best.mean()),
        "leader": "best",
        "leader_nll": pytest.approx(best.mean()),
        "images": 200,
    }


def test_related_images_count_as_one():
    groups = np.arange(200) // 40
    ours, theirs = np.full(200, 0.3), np.array([0.9, 0.1, 0.8, 0.1, 0.3])[groups]
    assert clear_losers({"a": held_out(ours), "b": held_out(theirs)})
    assert not clear_losers({"a": held_out(ours, groups), "b": held_out(theirs, groups)})


def test_equal_backbones_seldom_lose():
    rng, sizes = np.random.default_rng(0), [300, 600, 1200]

    def has_a_loser(losses):
        return any(
            clear_losers({n: held_out(x[:size]) for n, x in enumerate(losses)}) for size in sizes
        )

    assert np.mean([has_a_loser(rng.gamma(0.2, 1.5, (2, 1200))) for _ in range(200)]) < 0.15


def race(gaps, labels, folds=None):
    """A backbone's losses are its one feature. Also returns the samples that were asked for."""
    noise, asked = np.random.default_rng(0).normal(size=(len(gaps), len(labels) // 2)), []
    noise = np.stack([noise, -noise], axis=2).reshape(len(gaps), -1)  # of mean 0 in each sample

    def sample_of(name, size):
        asked.append((name, size))
        losses = 0.5 + gaps[name] + noise[list(gaps).index(name), :size]
        return features(losses[:, None], labels[:size], folds)

    losers = run_race(list(gaps), [200, 400, 800], sample_of, lambda s: held_out(s.values[:, 0]))
    return {name: why.fields["images"] for name, why in losers.items()}, asked


def test_a_backbone_encodes_until_it_has_lost_or_is_alone():
    lost_at, asked = race({"best": 0, "fair": 0.19, "poor": 2}, np.arange(800) % 3)
    assert lost_at == {"poor": 200, "fair": 400}
    assert dict(asked) == {"best": 400, "fair": 400, "poor": 200}
    assert race({"a": 0, "b": 0.01}, np.arange(800) % 3)[0] == {}


def test_a_sample_of_nearly_one_class_or_of_one_fold_decides_nothing():
    gaps = {"best": 0, "poor": 2}
    assert race(gaps, (np.arange(800) % 10 == 0).astype(int))[0] == {"poor": 800}
    assert race(gaps, np.arange(800) % 3, folds=np.zeros(800, int))[0] == {}


def test_the_head_is_scored_on_folds_that_it_never_saw():
    """Each row has a twin, and its label is noise. Only a parted pair can be learned."""
    rng = np.random.default_rng(0)
    values, labels = rng.normal(size=(40, 60)).repeat(2, 0), (np.arange(40) % 2).repeat(2)
    labels[-2:] = 2  # a class that lies in one fold cannot be scored

    together = blend_losses(features(values, labels, np.arange(80) // 2 % 5))
    parted = blend_losses(features(values, labels, np.arange(80) % 5))

    assert together.ids == [*map(str, range(78))]
    assert together.losses.mean() > 0.6 > 0.2 > parted.losses.mean()


def test_a_backbone_stands_or_falls_with_its_best_study():
    studies = [("a", 0.5), ("b", 0.4), ("a", 0.3), ("b", 0.9), ("c", 0.3)]
    losers = runners_up([(name, held_out(np.full(4, nll))) for name, nll in studies])
    assert {name: why.fields["nll"] for name, why in losers.items()} == {"b": 0.4, "c": 0.3}
    apart = [("a", held_out(np.ones(4))), ("b", held_out(np.zeros(4), first=4))]
    assert list(runners_up(apart)) == ["a"]

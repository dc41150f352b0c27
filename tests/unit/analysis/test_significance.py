import numpy as np
import pytest
from scipy import stats

from frozencal.analysis import bootstrap
from frozencal.analysis.bootstrap import Interval, resample
from frozencal.analysis.results import Evaluation, Outcomes
from frozencal.analysis.significance import compare_pair, holm, seed_tests
from frozencal.metrics import mean_recall, noise_floor, top_label_ece

PLAIN = {
    "ece": lambda model, rows: top_label_ece(model.confidence[rows], model.correct[rows], 15),
    "accuracy": lambda model, rows: model.correct[rows].mean(),
    "balanced_accuracy": lambda m, rows: mean_recall(m.labels[rows], m.correct[rows]),
    "loss": lambda model, rows: model.loss[rows].mean(),
}


def model(rng, accuracy, true_ece=0.0, rows=5000, copies=1):
    """An over-confident model whose errors are independent of any other's."""
    mean = accuracy + true_ece
    confidence = rng.beta(5 * mean, 5 * (1 - mean), rows).clip(0.1)
    correct = rng.random(rows) < confidence - true_ece
    groups = np.arange(rows).repeat(copies)
    labels = groups % 3
    predicted = np.where(correct[groups], labels, 3)
    return Outcomes(labels, groups, predicted, confidence[groups], 1 - confidence[groups])


def verdict(a, b, resamples=200):
    """Compare two lists of outcomes, a seed each, on ECE."""

    def evaluation(name, each):
        scores = {"ece": top_label_ece(each.confidence, each.correct, 15)}
        _, scores["ece_floor_high"] = noise_floor(each.confidence, each.correct, each.groups, 15)
        return Evaluation(name, {}, "test", "all", 0, scores, each)

    draws_a, draws_b = np.split(resample(a + b, "ece", bins=15, resamples=resamples)[1], 2)
    evaluations = [evaluation("a", each) for each in a], [evaluation("b", each) for each in b]
    return compare_pair(*evaluations, draws_a - draws_b, "ece", 0.05)


def winners(a, b, trials=200, resamples=200, **size):
    rng = np.random.default_rng(0)
    pairs = (([model(rng, *a, **size)], [model(rng, *b, **size)]) for _ in range(trials))
    found = np.array([verdict(*pair, resamples).winner for pair in pairs])
    print(f"{a} against {b}: a wins {(found == 'a').mean():.1%}, b {(found == 'b').mean():.1%}")
    return found


@pytest.mark.parametrize("accuracies", [(0.75, 0.75), (0.95, 0.75)])
def test_two_calibrated_models_rarely_yield_a_winner(accuracies):
    assert (winners(accuracies[:1], accuracies[1:]) != "").mean() <= 0.07


def test_true_eces_of_2_and_5_points_are_told_apart():
    assert (winners((0.75, 0.02), (0.75, 0.05)) == "a").mean() >= 0.9


def test_groups_of_copies_yield_no_false_winners():
    assert (winners((0.95,), (0.75,), trials=100, rows=200, copies=10) != "").mean() <= 0.07


def test_one_bad_seed_widens_the_interval():
    rng = np.random.default_rng(0)
    good, bad = model(rng, 0.7), model(rng, 0.7, 0.2)
    assert verdict([good] * 3, [bad] * 3).winner == "a"
    assert verdict([good] * 3, [good, good, bad]).winner == ""


def test_a_single_group_names_no_winner():
    rng = np.random.default_rng(0)
    a, b = (model(rng, 0.5, error, rows=1, copies=50) for error in (0, 0.4))
    assert verdict([a], [b]).winner == ""


@pytest.mark.parametrize("metric", PLAIN)
def test_the_sparse_bootstrap_equals_drawing_whole_groups(metric, monkeypatch):
    monkeypatch.setattr(bootstrap, "_WEIGHTS_AT_ONCE", 30)  # several chunks
    models = [model(np.random.default_rng(seed), 0.7, rows=8, copies=3) for seed in (0, 1)]
    scores, draws = resample(models, metric, bins=15, resamples=20)
    rng = np.random.default_rng(0)
    samples = [(3 * rng.integers(8, size=8)[:, None] + np.arange(3)).ravel() for _ in range(20)]
    for each, score, drawn in zip(models, scores, draws, strict=True):
        assert score == pytest.approx(PLAIN[metric](each, slice(None)), abs=1e-6)
        assert drawn == pytest.approx([PLAIN[metric](each, rows) for rows in samples], abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_seed_tests_agree_with_scipy(seed):
    a, b = np.random.default_rng(seed).normal([[0.02], [0.03]], 0.005, (2, 5))
    found, note = seed_tests(a - b, lower_is_better=True, alpha=0.05)
    assert found.p_t == pytest.approx(stats.ttest_rel(a, b).pvalue)
    assert found.p_wilcoxon == pytest.approx(stats.wilcoxon(a, b).pvalue)
    assert (found.wins, found.losses) == ((a < b).sum(), (a > b).sum())
    assert found.seed_verdict == ("win" if found.p_t < 0.05 else "tie")
    assert "0.0625" in note
    mirrored, _ = seed_tests(a - b, lower_is_better=False, alpha=0.05)
    assert mirrored.seed_verdict == found.seed_verdict.replace("win", "loss")


@pytest.mark.parametrize(
    "differences",
    [np.zeros(5), np.full(5, 0.01), 0.01 + 1e-7 * np.arange(5), 1e-8 * np.arange(1, 6), np.ones(1)],
)
def test_no_seed_variance_gives_no_p_value(differences):
    found, note = seed_tests(differences, lower_is_better=True, alpha=0.05)
    assert note.startswith("no seed variance")
    assert (found.p_t, found.p_wilcoxon, found.seed_verdict) == (None, None, "tie")


def test_holm_on_a_worked_example():
    found = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.005, 0.9]))
    np.testing.assert_allclose(found, [0.09, np.nan, 0.04, 0.09, 0.025, 0.9])


@pytest.mark.parametrize("seed", range(8))
def test_a_difference_of_one_example_never_excludes_zero(seed):
    times_drawn = np.random.default_rng(seed).binomial(60, 1 / 60, 1000)
    interval = Interval.around(1 / 60, times_drawn / 60, 0.05)
    assert interval.low == 0
    assert not interval.excludes_zero
    assert interval.p > 0.5

"""What suggested labels gain over random ones, and how often `compare` is right, on real features.

They come from FROZENCAL_TEST_DATA and FROZENCAL_DATASETS. No set here had a part in choosing the
methods or their constants.
"""

import itertools
import os
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

import frozencal
from frozencal.model.checking import Given, decide_on
from frozencal.model.comparing import in_common, judge
from tests.benchmarks.promise import cifar_features
from tests.benchmarks.shifted_sets import features_of
from tests.benchmarks.timing import against, print_table, run

START, SUGGESTED, RANDOM = 150, 100, 150
TEST, GAIN, GAIN_TOLERANCE = 1000, 0.03, 0.0025
LADDER = (100, 130, 170, 220, 300, 400, 550, 800)


def pooled(case, *names):
    width, sets = features_of(case)
    x, y = (np.concatenate(each) for each in zip(*(sets[name] for name in names), strict=True))
    return x[:, :width].astype(np.float32), y


def fitted(x, y, rows):
    return frozencal.CalibratedProbe().fit(x[rows], y[rows]).model_


def one_round_of_labels(x, y, seed):
    """Accuracy, share answered and wrong answers in 100 images: before, and after each addition."""
    order = np.random.default_rng(seed).permutation(len(y))
    start, test, pool = np.split(order, [START, START + len(y) // 3])
    first = fitted(x, y, start)
    chosen = first.suggest(features=x[pool], count=SUGGESTED).index
    later = (fitted(x, y, np.r_[start, more]) for more in (pool[:RANDOM], pool[chosen]))
    found = []
    for model in (first, *later):
        table = model.predict(features=x[test])
        right, answered = table["label"] == y[test].astype(str), ~table["abstain"]
        found.append([right.mean(), answered.mean(), (answered & ~right).mean()])
    return found


def suggesting(sets, draws):
    rows = []
    for name, (x, y) in sets.items():
        found = np.array([one_round_of_labels(x, y, seed) for seed in range(draws)])
        accuracy, answered, wrong = found.mean(axis=0).T
        lead = 100 * (found[:, 2, 0] - found[:, 1, 0])
        rows.append([
            name, *(f"{share:.1%}" for share in accuracy),
            against(lead.mean(), "{:+.2f}", least=0), f"{lead.std(ddof=1) / draws**0.5:.2f}",
            " / ".join(f"{share:.0%}" for share in answered),
            " / ".join(f"{share:.1%}" for share in wrong / answered.clip(1e-9)),
        ])  # fmt: skip
    header = ["Set", "Before", f"{RANDOM} random", f"{SUGGESTED} suggested", "Lead", "Its error"]
    print_table(f"Accuracy, in {draws} draws", [*header, "Answered", "Wrong answers"], rows)


def tried(x, y, rows, test):
    """A model and its decisions, as `compare` makes them, so that many pairs can share them."""
    model = fitted(x, y, rows)
    given = Given(features=x[test], labels=y[test], find_relatives=False)
    return model, decide_on(model, given)[0]


def pairs_of(models):
    for (old, by_old), (new, by_new) in itertools.combinations(models, 2):
        yield old, new, *in_common(by_old, by_new)


def named_among_equals(x, y, size, seed):
    order = np.random.default_rng(seed).permutation(len(y))
    draws = [order[TEST:][at : at + size] for at in range(0, len(y) - TEST - size + 1, size)]
    models = [tried(x, y, rows, order[:TEST]) for rows in draws[:6]]
    return [judge(*pair, []).better is not None for pair in pairs_of(models)]


def gains_found(x, y, seed):
    """For pairs that are 3 points apart on all unseen rows: the share of test sets that show it."""
    random = np.random.default_rng(seed)
    pool, unseen = np.split(random.permutation(len(y)), [max(LADDER)])
    found = []
    for old, new, *both in pairs_of([tried(x, y, pool[:size], unseen) for size in LADDER]):
        before, after = (rows.decisions.predicted == rows.labels for rows in both)
        if abs(after.mean() - before.mean() - GAIN) > GAIN_TOLERANCE:
            continue
        verdicts = []
        for drawn in random.integers(len(after), size=(50, TEST)):
            samples = (replace(rows.take(drawn), groups=np.arange(TEST)) for rows in both)
            verdicts.append(judge(old, new, *samples, []).better)
        found.append([verdicts.count("new") / len(verdicts), (before != after).mean()])
    return found


def comparing(sets, draws):
    equal, unequal = [], []
    for name, (x, y) in sets.items():
        for size in (200, 500):
            named = [n for seed in range(draws) for n in named_among_equals(x, y, size, seed)]
            equal.append([name, size, len(named), against(np.mean(named), "{:.1%}", most=0.1)])
        if pairs := [pair for seed in range(draws) for pair in gains_found(x, y, seed)]:
            power, differing = np.mean(pairs, axis=0)
            unequal.append([name, len(pairs), f"{differing:.1%}", against(power, "{:.0%}", 0.8)])
    print_table("Equal draws", ["Set", "Labelled", "Pairs", "One is named better"], equal)
    print_table("A true gain of 3 points", ["Set", "Pairs", "Only one is right", "Found"], unequal)


def main(quick):
    if not {"FROZENCAL_TEST_DATA", "FROZENCAL_DATASETS"} <= set(os.environ):
        print("Set FROZENCAL_TEST_DATA and FROZENCAL_DATASETS to measure suggest and compare.")
        return
    warnings.simplefilter("ignore")
    x, y = cifar_features(Path(os.environ["FROZENCAL_TEST_DATA"]))
    pacs = pooled("PACS photos", "labelled", "clean", "art_painting", "cartoon", "sketch")
    sets = {"CIFAR-10, DINOv2-B": (x, y), "PACS, DINOv2-S": pacs}
    groceries = pooled("Groceries", "labelled", "clean")
    suggesting(sets | {"Groceries, DINOv2-S": groceries}, 2 if quick else 24)
    comparing(sets | {"CIFAR-10, 80 columns": (x[:, :80], y)}, 1 if quick else 6)


if __name__ == "__main__":
    run(main)

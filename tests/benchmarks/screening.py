"""A class with 3% of 2,000 real rows: how much of it is lost, by default and with `catch`."""

import os
import warnings
from pathlib import Path

import numpy as np

import frozencal
from frozencal.model.recalibration import with_new_rules
from tests.benchmarks.promise import cifar_features
from tests.benchmarks.shift import by_threshold_alone
from tests.benchmarks.timing import against, print_table, run

POSITIVES, ROWS, CATCH = 60, 2000, 0.95
CAT, BIRD = 3, 2


def tasks(folder):
    """Only rows that the network never trained on."""
    x, y = cifar_features(folder)
    yield "Birds, 48 columns of DINOv2-B", x[:, :48], y == BIRD
    data = np.load(folder / "cifar10_resnet56.npz")
    x, y = (np.concatenate([data[f"{split}_{name}"] for split in ("val", "test")]) for name in "xy")
    yield "Cats, ResNet-56", x.astype(np.float32), y == CAT


def one_draw(x, positive, seed):
    """For each rule, the share of positives lost, and of rows answered at the same class shares."""
    random = np.random.default_rng(seed)
    sizes = {True: POSITIVES, False: ROWS - POSITIVES}
    drawn = np.concatenate(
        [random.permutation(np.flatnonzero(positive == k))[:n] for k, n in sizes.items()]
    )
    model = frozencal.CalibratedProbe(random_state=seed).fit(x[drawn], 1 * positive[drawn]).model_
    asked = frozencal.Policy(catch={"1": CATCH})
    models = {
        "Threshold and flag alone": by_threshold_alone(model),
        "Default": model,
        f"catch of {CATCH}": with_new_rules(model, model.held_out, asked, "out_of_fold"),
    }
    x, positive = np.delete(x, drawn, axis=0), np.delete(positive, drawn)
    found = {}
    for rule, each in models.items():
        decisions = each.decisions(x)
        answered = ~decisions.abstain
        share = sum(n * answered[positive == k].mean() for k, n in sizes.items()) / ROWS
        found[rule] = (answered & (decisions.predicted == 0))[positive].mean(), share
    return found


def main(quick):
    if not (folder := os.environ.get("FROZENCAL_TEST_DATA")):
        print("Set FROZENCAL_TEST_DATA to measure screening.")
        return
    warnings.simplefilter("ignore")
    rows, seeds = [], range(3 if quick else 200)
    for name, x, positive in tasks(Path(folder)):
        draws = [one_draw(x, positive, seed) for seed in seeds]
        for rule in draws[0]:
            lost, answered = np.array([each[rule] for each in draws]).T
            is_default, is_catch = rule == "Default", rule.startswith("catch")
            rows.append([
                name, rule,
                against(lost.mean(), "{:.1%}", most=0.12 if is_default else None),
                against(answered.mean(), "{:.1%}", least=0.7 if is_default else None),
                against((lost > 1 - CATCH).mean(), "{:.1%}", most=0.15 if is_catch else None),
            ])  # fmt: skip
    header = ["Task", "Rules", "Positives lost", "Answered", "Draws that lose over 5%"]
    print_table(f"Screening, in {len(seeds)} draws", header, rows)


if __name__ == "__main__":
    run(main)

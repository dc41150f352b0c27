"""How often the threshold misses its target on unseen rows, and how much it answers.

The rows are DINOv2-B features of 5,000 CIFAR-10 images, from FROZENCAL_TEST_DATA. Only their
first columns are used, as many as bring accuracy down to between 85 and 90%.
"""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import frozencal
from frozencal.model.recalibration import with_new_rules
from frozencal.model.rules import Assessment, Policy, assess
from tests.benchmarks.timing import against, print_table, run

POLICY = Policy()
HEADER = ["Labelled rows", "Rule", "Accuracy", "Over target", "Answered", "Set coverage", "Flagged"]
_COPY_NOISE = 0.1  # of each column's spread


@dataclass(frozen=True)
class Case:
    name: str
    images: int
    columns: int
    most_copies: int = 1


CASES = [
    Case("200", images=200, columns=80),
    Case("600", images=600, columns=48),
    Case("About 600, in 200 groups", images=200, columns=80, most_copies=5),
]


def cifar_features(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    data = np.load(folder / "cifar10_dinov2_b14.npz")
    x, y = (np.concatenate([data[f"{s}_{n}"] for s in ("train", "val", "test")]) for n in "xy")
    return x.astype(np.float32), y


def one_draw(x: np.ndarray, y: np.ndarray, case: Case, seed: int) -> dict[str, Assessment]:
    """Train the default probe on a draw, and try each rule on all the other images."""
    random, x = np.random.default_rng(seed), x[:, : case.columns]
    drawn, unseen = np.split(random.permutation(len(y)), [case.images])
    groups = drawn.repeat(random.integers(1, case.most_copies + 1, case.images))
    is_copy = np.diff(groups, prepend=-1) == 0
    noise = random.normal(0, _COPY_NOISE * x.std(axis=0), x[groups].shape) * is_copy[:, None]
    probe = frozencal.CalibratedProbe(random_state=seed, device="cpu")
    with warnings.catch_warnings(action="ignore"):
        tested = probe.fit(x[groups] + noise, y[groups], groups).model_
    held_out, untested = tested.held_out, replace(POLICY, assurance=None)
    rules = {
        "Tested": tested,
        "Untested": with_new_rules(tested, held_out, untested, "out_of_fold"),
    }
    if is_copy.any():
        alone = replace(held_out, groups=np.arange(len(groups)))
        rules["Tested, groups ignored"] = with_new_rules(tested, alone, POLICY, "out_of_fold")
    return {name: assess(each.decisions(x[unseen]), y[unseen]) for name, each in rules.items()}


def summary(case: Case, draws: list[dict[str, Assessment]]) -> list[list[str]]:
    rows = []
    for rule in draws[0]:
        found = [draw[rule] for draw in draws]
        missed = np.mean([(each.error or 0) > POLICY.target_error for each in found])
        accuracy, *others = (
            f"{np.mean([getattr(each, name) for each in found]):.1%}"
            for name in ("accuracy", "share_answered", "set_coverage", "share_flagged")
        )
        over = against(missed, "{:.1%}", most=0.1 if rule == "Tested" else None)
        rows.append([case.name, rule, accuracy, over, *others])
    return rows


def main(quick: bool) -> None:
    if not (folder := os.environ.get("FROZENCAL_TEST_DATA")):
        print("Set FROZENCAL_TEST_DATA to measure the promise.")
        return
    x, y = cifar_features(Path(folder))
    seeds = range(5 if quick else 200)
    rows = (
        row for case in CASES for row in summary(case, [one_draw(x, y, case, s) for s in seeds])
    )
    print_table(f"Error among answered rows against 5%, in {len(seeds)} draws", HEADER, rows)


if __name__ == "__main__":
    run(main)

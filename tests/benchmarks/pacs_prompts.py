"""What limits CoOp on PACS, and how large CalShift's penalties are.

It reads what `frozencal domains --configfile clip` leaves in FROZENCAL_CLIP_RESULTS, or else in
results/. CoOp takes the run's 600 steps, on images without augmentation.
"""

import contextlib
import io
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from frozencal.backbones.weights import read_weights
from frozencal.features import read_features
from frozencal.heads import Run, read_heads
from frozencal.prompting.coop import tune_prompt
from frozencal.prompting.methods import PromptRecipe
from frozencal.prompting.prompts import load_text_tower
from tests.benchmarks.timing import print_table, run

RESULTS = Path(os.environ.get("FROZENCAL_CLIP_RESULTS", "results"))
CACHE = RESULTS / "cache"
DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
SHOTS, EPOCHS, WEIGHT = 16, 200, 0.4


def accuracy_on(test, sources, tower, is_redrawn, seed):
    """An epoch's "view" of a shot is the same image, or else any of its class."""
    values = np.concatenate([each.values for each in sources])
    labels = np.concatenate([each.examples.labels for each in sources])
    random, classes = np.random.default_rng(seed), np.unique(labels)
    by_class = [np.flatnonzero(labels == label) for label in classes]
    rows = [
        np.concatenate([random.choice(each, SHOTS, replace=False) for each in by_class])
        for _ in range(EPOCHS if is_redrawn else 1)
    ]
    examples = replace(test.examples.take(np.arange(len(rows[0]))), labels=labels[rows[0]])
    shots = replace(test, values=values[np.array(rows)], examples=examples)
    with contextlib.redirect_stdout(io.StringIO()):
        head = tune_prompt(tower, shots, Run(method="coop", seed=seed), PromptRecipe(epochs=EPOCHS))
    return np.mean(head.logits(test.values).argmax(1) == test.examples.labels)


def penalty_shares(plan):
    """Each weighted term over the loss, both summed over the epochs of a cell."""
    shares, planned = {}, plan.read_text()
    for file in sorted(CACHE.glob("prompts/pacs/clip_b16/*/*/16shot/*.safetensors")):
        if file.name not in planned:
            continue
        [head] = read_heads(file).heads
        for term in head.extras.keys() & {"fisher", "cmp"}:
            share = WEIGHT * head.extras[term].sum() / head.extras["loss"].sum()
            shares.setdefault((head.run.method, term), []).append(share)
    for cell, found in sorted(shares.items()):
        yield [
            plan.parent.name,
            *cell,
            len(found),
            *map("{:.1%}".format, (np.mean(found), min(found), max(found))),
        ]


def main(quick):
    files = [sorted(CACHE.glob(f"features/pacs/clip_b16/{name}-*")) for name in DOMAINS]
    if not all(files):
        print("Run `frozencal domains --configfile clip` to measure prompts on PACS.")
        return
    rows = [row for plan in RESULTS.glob("*.domains/plan.json") for row in penalty_shares(plan)]
    header = ["Run", "Method", "Term", "Cells", "Mean", "Least", "Most"]
    print_table("Each penalty's share of the loss", header, rows)
    sets = [read_features(each[0]) for each in files]
    weights = read_weights(next(CACHE.glob("weights/clip_b16-*.safetensors")))
    tower, rows = load_text_tower(weights, torch.device("cpu")), []
    for is_redrawn, seed in [(False, 1), (False, 2), (False, 3), (True, 1)][: 1 if quick else None]:
        found = [
            accuracy_on(test, [each for each in sets if each is not test], tower, is_redrawn, seed)
            for test in sets[: 1 if quick else None]
        ]
        name = "Drawn anew for each epoch" if is_redrawn else "16 a class"
        rows.append([name, seed, *map("{:.1%}".format, [np.mean(found), *found])])
    print_table("CoOp's accuracy", ["Source images", "Seed", "Mean", *DOMAINS[: len(found)]], rows)


if __name__ == "__main__":
    run(main)

"""Whether a model of cases keeps its promise, and whether it answers more than from one image.

FROZENCAL_DATASETS holds ETH-80 and what shifted_sets.py reads, and FROZENCAL_TEST_DATA the
features of CIFAR-10. The pooling was settled on the DINOv2-B features alone.
"""

import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

import frozencal
from frozencal.backbones.encoder import load_encoder
from frozencal.model.recalibration import with_new_rules
from tests.benchmarks.promise import cifar_features
from tests.benchmarks.shifted_sets import features_of
from tests.benchmarks.timing import against, print_table, run
from tests.unit.backbones.tiny import store_weights

TEST_CASES = 1000
OTHER_SIZES = (1, 2, 4, 16)


def eth80():
    """41 views of each of 80 objects, through ResNet-18 at 64 px. The features are kept."""
    root = Path(os.environ["FROZENCAL_DATASETS"])
    files, kept = sorted(root.glob("ETH-80/*/*/*.png")), root / "eth80-resnet18.npy"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            store_weights({"library": "timm", "model": "resnet18.a1_in1k"}, Path(folder, "weights"))
            encoder = load_encoder(Path(folder, "weights"), {"image_size": 64})
        values = np.concatenate([encoder.encode([Image.open(file)]) for file in files])
        np.save(kept, values[:, : encoder.final_width])
    labels, objects = zip(*((file.parts[-3], file.parent) for file in files), strict=True)
    return np.load(kept), np.array(labels), np.array(objects, str)


def pacs():
    """The rows of a case share their class and their domain."""
    width, sets = features_of("PACS photos")
    domains = {"labelled": "photo", "clean": "photo"}
    domains |= {name: name for name in ("art_painting", "cartoon", "sketch")}
    x, y = (np.concatenate([sets[name][part] for name in domains]) for part in (0, 1))
    kinds = [domain + label for name, domain in domains.items() for label in sets[name][1]]
    return x[:, :width], y, np.array(kinds)


def cifar_on_resnet():
    data = np.load(Path(os.environ["FROZENCAL_TEST_DATA"], "cifar10_resnet56.npz"))
    x, y = (np.concatenate([data[f"{s}_{n}"] for s in ("val", "test")]) for n in "xy")
    return x[:, :12].astype(np.float32), y, y


def cifar_on_dinov2():
    x, y = cifar_features(Path(os.environ["FROZENCAL_TEST_DATA"]))
    return x[:, :24], y, y


@dataclass(frozen=True)
class Source:
    name: str
    read: Callable  # features, labels, and the kinds within which rows are put together
    cases: int = 250  # labelled ones
    sizes: tuple[int, int] = (1, 4)
    targets: tuple[float, ...] = (0.05,)
    has_objects: bool = False  # a kind is one real case, and is trained on or tested on


SOURCES = [
    Source("ETH-80", eth80, 64, (1, 12), (0.05, 0.1, 0.2), has_objects=True),
    Source("PACS, DINOv2-S", pacs, targets=(0.02, 0.05)),
    Source("CIFAR-10, 12 columns of ResNet-56", cifar_on_resnet),
    Source("The same, labelled in cases of 4", cifar_on_resnet, sizes=(4, 4)),
    Source("CIFAR-10, 24 columns of DINOv2-B", cifar_on_dinov2),
]


def labelled_cases(source, y, kinds, random):
    """Each case's rows, none of which is used twice, and the rows that are left to test on."""
    left = {
        kind: iter(random.permutation(np.flatnonzero(kinds == kind))) for kind in np.unique(kinds)
    }
    if source.has_objects:
        by_class = [random.permutation(np.unique(kinds[y == label])) for label in np.unique(y)]
        chosen = np.transpose(by_class).ravel()[: source.cases]
    else:
        chosen = random.choice(kinds, source.cases)
    sizes = random.integers(*source.sizes, len(chosen), endpoint=True)
    drawn = ([*islice(left[kind], size)] for kind, size in zip(chosen, sizes, strict=True))
    cases = [each for each in drawn if each]  # a small kind can run out
    seen = np.isin(kinds, chosen) if source.has_objects else np.concatenate(cases)
    return cases, np.delete(np.arange(len(y)), seen)


def new_cases(unseen, kinds, sizes, random):
    members = {kind: unseen[kinds[unseen] == kind] for kind in np.unique(kinds[unseen])}
    chosen = kinds[random.choice(unseen, TEST_CASES)]
    counts = random.integers(*sizes, TEST_CASES, endpoint=True)
    return [random.permutation(members[k])[:n] for k, n in zip(chosen, counts, strict=True)]


def flat(cases):
    return np.concatenate(cases), np.arange(len(cases)).repeat([len(each) for each in cases])


def outcome(table, truth):
    right, answered = table["label"] == truth.astype(str), ~table["abstain"]
    return {
        "accuracy": right.mean(),
        "confidence": table["confidence"].mean(),
        "answered": answered.mean(),
        "wrong": (answered & ~right).mean(),
    }


def one_draw(source, x, y, kinds, seed):
    """Outcomes by target, and by what was answered: the cases, their first images, or a size."""
    random = np.random.default_rng(seed)
    cases, unseen = labelled_cases(source, y, kinds, random)
    rows, groups = flat(cases)
    models = {}
    for answer_for in ("group", "image"):
        probe = frozencal.CalibratedProbe(answer_for=answer_for, random_state=seed, device="cpu")
        with warnings.catch_warnings(action="ignore"):
            models[answer_for] = probe.fit(x[rows], y[rows], groups).model_
    sizes = {"cases": source.sizes} | {size: (size, size) for size in OTHER_SIZES}
    tests = {name: new_cases(unseen, kinds, each, random) for name, each in sizes.items()}
    for target in source.targets:
        of_cases, of_images = (
            with_new_rules(
                m, m.held_out, replace(m.rules.policy, target_error=target), "out_of_fold"
            )
            for m in models.values()
        )
        for name, cases in tests.items():
            (rows, groups), first = flat(cases), [each[0] for each in cases]
            if name == "cases":
                yield (target, "first"), outcome(of_images.predict(features=x[first]), y[first])
            if name == "cases" or target == source.targets[-1]:
                table = of_cases.predict(features=x[rows], groups=groups)
                yield (target, name), outcome(table, y[first])


def mean(draws, name):
    return np.mean([each[name] for each in draws])


def missed(draws, target):
    return np.mean([each["wrong"] > target * each["answered"] for each in draws])


def main(quick: bool) -> None:
    if not {"FROZENCAL_TEST_DATA", "FROZENCAL_DATASETS"} <= os.environ.keys():
        print("Set FROZENCAL_TEST_DATA and FROZENCAL_DATASETS to measure cases.")
        return
    seeds, promises, by_size = range(2 if quick else 60), [], []
    for source in SOURCES:
        data, found = source.read(), defaultdict(list)
        for seed in seeds:
            for key, each in one_draw(source, *data, seed):
                found[key].append(each)
        for target in source.targets:
            cases, first = found[target, "cases"], found[target, "first"]
            promises.append([
                source.name, f"{target:.0%}",
                f"{mean(cases, 'accuracy'):.1%} / {mean(first, 'accuracy'):.1%}",
                against(missed(cases, target), "{:.0%}", most=0.15),
                against(mean(cases, "answered"), "{:.1%}", least=mean(first, "answered") + 1e-9),
                f"{mean(first, 'answered'):.1%}",
            ])  # fmt: skip
        cells = (
            f"{100 * (mean(draws, 'confidence') - mean(draws, 'accuracy')):+.1f} / "
            f"{100 * mean(draws, 'wrong') / max(mean(draws, 'answered'), 1e-9):.1f}"
            for draws in (found[target, size] for size in OTHER_SIZES)
        )
        by_size.append([source.name, f"{target:.0%}", *cells])
    header = ["Accuracy, case / first image", "Over target", "Answered", "By the first image"]
    print_table(f"Cases, in {len(seeds)} draws", ["Data", "Target", *header], promises)
    title = "By images in a case: confidence less accuracy / wrong among the answered, in points"
    print_table(title, ["Data", "Target", *map(str, OTHER_SIZES)], by_size)


if __name__ == "__main__":
    run(main)

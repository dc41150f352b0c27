"""The backbone that `images=` chooses by a race, against the one that a full comparison chooses.

Both models are scored on the same test images. None of these datasets had a part in setting the
race's rule. photo_sets.py says where they are looked for.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

import frozencal
from frozencal.arrays import Array
from frozencal.model.choosing import is_clearly_lower
from tests.benchmarks import photo_sets
from tests.benchmarks.photo_sets import class_folders, race_in_words, run_workflow
from tests.benchmarks.timing import print_table, run

IMAGES = 1200
SOURCES = {
    photo_sets.eth80: ["group_pattern=([a-z]+[0-9]+)-"],  # the views of one object
    photo_sets.groceries: [],
    photo_sets.solar_cells: [],
    photo_sets.sketches: [],
    photo_sets.cifar10: [],
}


def main(quick: bool = False) -> None:
    if not all(map(os.environ.get, ("FROZENCAL_TEST_DATA", "FROZENCAL_DATASETS"))):
        print("Set FROZENCAL_TEST_DATA and FROZENCAL_DATASETS to measure the race's choice.")
        return
    photo_sets.download_networks()

    def rows():
        for source, keys in list(SOURCES.items())[: 1 if quick else None]:
            with tempfile.TemporaryDirectory() as scratch:
                photos = class_folders(source, 520 if quick else IMAGES, Path(scratch))
                yield _compare(photos, [*keys, *["image_size=56"] * quick])

    header = ["Dataset", "The race", "Its choice", "Test NLL", "The full choice", "Test NLL"]
    print_table("The race's choice of backbone", [*header, "Worse beyond noise"], rows())


def _compare(photos: Path, keys: list[str]) -> list[str]:
    """The two runs share their encoded images. Rehearsal changes no NLL, so it is left out."""
    work = photos.with_name("work")
    for name, races in {"raced": True, "full": False}.items():
        given = [f"images={photos}", f"name={name}", f"race={races}", "analysis={rehearse: false}"]
        run_workflow(work, "--config", *given, *keys)
    ours, our_losses, groups = _tested(work / "results/raced")
    theirs, their_losses, _ = _tested(work / "results/full")
    is_worse = is_clearly_lower(their_losses, our_losses, groups, alpha=0.05)
    return [
        *(photos.name, race_in_words(work / "results/raced")),
        *(ours, f"{our_losses.mean():.3f}", theirs, f"{their_losses.mean():.3f}"),
        "MISSED: yes" if is_worse else "no",
    ]


def _tested(results: Path) -> tuple[str, Array, Array]:
    """The exported model's backbone, its loss on each test image, and their groups."""
    model = frozencal.load_model(results / "models")
    backbone = model.about.backbone.name
    [file] = results.glob(f"features/*/{backbone}/test.safetensors")
    test = frozencal.read_features(file)
    log_p = log_softmax(model.logits(test.values), axis=1)
    return backbone, -log_p[np.arange(len(log_p)), test.examples.labels], test.examples.groups


if __name__ == "__main__":
    run(main)

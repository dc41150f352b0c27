"""What a default model of PACS photos makes of other photos, of vehicles and of sketches.

The images are in FROZENCAL_TEST_DATA. Encoding them with DINOv2-S takes a few minutes on a CPU.
"""

import os
import tarfile
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

import frozencal
from frozencal.backbones.encoder import load_encoder
from frozencal.data.images import open_image
from tests.benchmarks.timing import against, print_table, run
from tests.unit.backbones.tiny import store_weights

Labelled = tuple[np.ndarray, np.ndarray]

_VEHICLES = ("airplane", "ship", "truck")
_HELD_OUT_PHOTOS, _NEW_SKETCHES = 0.2, 60
_TARGETS = {("Held-out photos", "flagged"): 0.05, ("CIFAR-10 vehicles", "answered"): 0.05}


def one_split(sets: Mapping[str, Labelled], seed: int, folder: Path) -> dict[str, np.ndarray]:
    """For each set: its images, then sums of right, confidence, flagged, answered and wrong."""

    def split(name: str, **size: float) -> list[np.ndarray]:
        return train_test_split(*sets[name], stratify=sets[name][1], random_state=seed, **size)

    x, photos, y, photo_labels = split("photo", test_size=_HELD_OUT_PHOTOS)
    new, sketches, new_labels, sketch_labels = split("sketch", train_size=_NEW_SKETCHES)
    with warnings.catch_warnings(action="ignore"):
        probe = frozencal.CalibratedProbe(random_state=seed, device="cpu").fit(x, y)
        model = frozencal.load_model(probe.save(folder / str(seed)))
        adapted = model.recalibrate(features=new, labels=new_labels)
        looser = model.recalibrate(features=new, labels=new_labels, target_error=0.2)
    trials = {
        "Held-out photos": (model, photos, photo_labels),
        "CIFAR-10 vehicles": (model, *sets["vehicle"]),
        "Sketches": (model, sketches, sketch_labels),
        "Sketches, recalibrated": (adapted, sketches, sketch_labels),
        "Sketches, recalibrated for 20%": (looser, sketches, sketch_labels),
        "CIFAR-10 vehicles, recalibrated for 20%": (looser, *sets["vehicle"]),
    }
    return {name: _counts(*trial) for name, trial in trials.items()}


def _counts(model: frozencal.Model, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    table = model.predict(features=x)
    right, answered = table["label"] == labels, ~table["abstain"]
    columns = [right, table["confidence"], table["unfamiliar"], answered, answered & ~right]
    return np.array([len(x), *map(np.sum, columns)])


def measure(sets: Mapping[str, Labelled], splits: int, folder: Path) -> None:
    found = [one_split(sets, seed, folder) for seed in range(splits)]
    rows = []
    for name in found[0]:
        images, right, confidence, flagged, answered, wrong = sum(each[name] for each in found)
        shares = {"right": right, "sure": confidence, "flagged": flagged, "answered": answered}
        shown = [
            against(count / images, "{:.1%}", most=_TARGETS.get((name, kind)))
            for kind, count in shares.items()
        ]
        rows.append([name, *shown, f"{wrong / answered:.1%}" if answered else ""])
    header = ["Images", "Accuracy", "Mean confidence", "Flagged", "Answered", "Wrong of those"]
    print_table(f"A model of PACS photos, over {splits} splits", header, rows)


def _encoded(data: Path, folder: Path, image_size: int) -> dict[str, Labelled]:
    for name in ("pacs_small", "cifar10_5k"):
        with tarfile.open(data / f"{name}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    files = {name: sorted(folder.glob(f"**/{name}/*/*")) for name in ("photo", "sketch")}
    files["vehicle"] = [f for c in _VEHICLES for f in sorted(folder.glob(f"**/test/{c}/*"))[:70]]
    store_weights({"library": "transformers", "model": "facebook/dinov2-small"}, folder / "weights")
    encoder = load_encoder(folder / "weights", {"image_size": image_size})
    return {
        name: (
            encoder.encode([open_image(str(file)) for file in each])[:, : encoder.final_width],
            np.array([file.parent.name for file in each]),
        )
        for name, each in files.items()
    }


def main(quick: bool) -> None:
    if not (data := os.environ.get("FROZENCAL_TEST_DATA")):
        print("Set FROZENCAL_TEST_DATA to measure the unfamiliar flag.")
        return
    with tempfile.TemporaryDirectory() as folder:
        sets = _encoded(Path(data), Path(folder), image_size=56 if quick else 224)
        measure(sets, 2 if quick else 20, Path(folder))


if __name__ == "__main__":
    run(main)

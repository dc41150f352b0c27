"""What the audit finds of swapped labels and near copies that are planted in real images.

    python -m tests.real.planted_faults FOLDER [--model facebook/dinov2-base]

FOLDER holds images in class folders, at any depth.
"""

import argparse
import io
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.weights import WeightsSpec, fetch_weights, write_weights
from frozencal.data.images import open_image
from frozencal.model.audit import KINDS
from tests.audited import Data, audit_of, draw_splits, ids_of, pairs_of
from tests.benchmarks.timing import print_table

SWAPPED_SHARE = 0.05
COPIES = 20
HEADER = [
    "Seed",
    "Validation",
    "Swaps found",
    "Copies found",
    "Listed",
    "Planted, of those",
    *KINDS,
]


def altered(image, number, scale=0.5, quality=50):
    """In turn: resized, recompressed, mirrored, and all three."""
    resize, recompress, mirror = (number % 4 in (change, 3) for change in range(3))
    if resize:
        size = (round(image.width * scale), round(image.height * scale))
        image = image.resize(size, Image.Resampling.LANCZOS)
    if mirror:
        image = ImageOps.mirror(image)
    if recompress:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        image = Image.open(file)
    return image


def plant_and_audit(data, encode_copies, seed):
    """One row of the table. `encode_copies` gives the features of altered copies of some rows."""
    rng = np.random.default_rng(seed)
    twins = rng.choice(np.flatnonzero(data.splits == "train"), COPIES, replace=False)
    data, copies = data.with_copies(twins, encode_copies(twins))
    data, swaps = data.with_swaps(SWAPPED_SHARE, rng)
    audit = audit_of(data)
    found_swaps, found_copies = swaps & ids_of(audit, "label_doubt"), copies & pairs_of(audit)
    listed = Counter(each.finding for each in audit.findings)
    return [
        seed,
        "split" if "val" in data.splits else "folds",
        f"{len(found_swaps)} of {len(swaps)}",
        f"{len(found_copies)} of {COPIES}",
        listed.total(),
        f"{(len(found_swaps) + len(found_copies)) / listed.total():.0%}",
        *(listed[kind] for kind in KINDS),
    ]


def table_rows(files, features, encode, seeds):
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]

    def encode_copies(rows):
        return encode([altered(open_image(str(files[row])), i) for i, row in enumerate(rows)])

    for seed in seeds:
        splits = draw_splits(len(files), np.random.default_rng([seed, 1]), folds=seed % 2)
        yield plant_and_audit(Data(features, labels, splits), encode_copies, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5, 6])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        weights = f"{folder}/weights.safetensors"
        write_weights(weights, fetch_weights(WeightsSpec("transformers", given.model)))
        encoder = load_encoder(weights, {})

        def encode(images):
            return encoder.encode(images)[:, : encoder.final_width]

        files = sorted(file for file in given.folder.rglob("*") if file.is_file())
        batches = (files[start : start + 64] for start in range(0, len(files), 64))
        features = np.vstack(
            [encode([open_image(str(file)) for file in batch]) for batch in batches]
        )
        print_table("Planted faults", HEADER, table_rows(files, features, encode, given.seeds))


if __name__ == "__main__":
    main()

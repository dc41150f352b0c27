"""CoOp's splits: read from its published file, or made anew by its rule."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from frozencal.data.catalogue.entries import CatalogueEntry, Draw
from frozencal.data.catalogue.layouts.items import Item, Tree
from frozencal.data.manifest import SPLITS, Manifest
from frozencal.errors import InputError
from frozencal.findings import Finding

_VAL_SHARE = 0.2  # of each class's official training images


def read_split(tree: Tree, path: Path) -> Iterator[Item]:
    try:
        published = json.loads(path.read_bytes())
        for split in SPLITS:
            for image, label, name in published[split]:
                yield Item(*tree.locate(image), name, rank=int(label), split=split)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not one of CoOp's split files ({error}). Replace it, or remove it to "
            "have a split made."
        ) from error


def make_split(manifest: Manifest, entry: CatalogueEntry, seed: int) -> Manifest:
    """Keep an official test set and take val from train; without one, divide the whole."""
    layout = entry.layout
    rows = manifest.rows.sort_values("id", ignore_index=True)
    has_test = (rows["split"] == "test").any()
    shares = layout.draw or Draw()
    splits = rows["split"].to_numpy(object, copy=True)
    for label, members in rows[rows["split"] != "test"].groupby("label"):
        order = np.random.default_rng([seed, label]).permutation(members.index)
        if has_test:
            splits[order[: round(len(order) * _VAL_SHARE)]] = "val"
        else:
            order = order[: shares.per_class]
            train, val = (round(len(order) * share) for share in (shares.train, shares.val))
            splits[order] = np.repeat(SPLITS, [train, val, len(order) - train - val])
    made = ["val"] if has_test else list(SPLITS)
    warning = Finding(
        "coop_split_missing", file=layout.split_file, dataset=entry.title, splits=made
    )
    return replace(
        manifest.with_rows(rows.assign(split=splits)[splits != ""], warning), made_splits=made
    )

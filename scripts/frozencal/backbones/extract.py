"""One set of a dataset through one backbone, encoding only what the cache lacks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from frozencal.backbones.prefetch import prefetched
from frozencal.backbones.shards import CachedRows, append_shards
from frozencal.backbones.stored import Weights, read_weights
from frozencal.backbones.views import View
from frozencal.data.images import open_image
from frozencal.data.manifest import read_manifest
from frozencal.data.rows import select_rows
from frozencal.errors import InputError
from frozencal.records.arrays import Array, Streamed
from frozencal.records.features import unit_parts
from frozencal.storage.features import write_features
from frozencal.storage.files import PathLike, Record


def extract_features(
    manifest: PathLike,
    weights: PathLike,
    output: PathLike,
    *,
    shards: PathLike,
    selection: Record,
    view: Record,
    options: Record,
    normalize: bool = False,
    use_head: bool = False,
    device: str = "auto",
    threads: int = 1,
) -> None:
    """Write the features of the selected rows. `shards` must be these weights' and options' own."""
    selected = select_rows(read_manifest(manifest), **selection)
    rows, shown, stored = selected.rows, View(**view), read_weights(weights)
    head = _own_head(stored, len(selected.classes), normalize) if use_head else None

    keys = np.concatenate([shown.keys(rows["hash"], copy) for copy in range(shown.views)])
    cached = CachedRows(Path(shards) / shown.name, keys)
    missing = cached.missing()
    if len(missing):
        # Imported here because a job that finds everything cached needs neither torch nor a model.
        from frozencal.backbones.encoder import load_encoder

        encoder = load_encoder(weights, options, device)
        preprocessing = stored.preprocessing.with_options(options)

        def decode(positions: Array) -> tuple[Array, Array]:
            images = _open_rows(rows, positions % len(rows))
            pairs = zip(images, keys[positions], strict=True)
            pixels = [np.asarray(shown.render(image, key, preprocessing)) for image, key in pairs]
            return keys[positions], np.stack(pixels)

        def encoded() -> Iterator[tuple[Array, Array]]:
            step = encoder.batch_size
            batches = (missing[start : start + step] for start in range(0, len(missing), step))
            label = f"{stored.model}, {shown.name}"
            with tqdm(desc=label, total=len(missing), unit="image", disable=None, delay=2) as bar:
                for batch_keys, pixels in prefetched(decode, batches, threads):
                    yield batch_keys, encoder.encode_pixels(pixels, pad=True)
                    bar.update(len(pixels))

        append_shards(cached.folder, encoded(), encoder.final_width)
        cached.refresh()
        if len(cached.missing()):
            raise InputError(f"Shards vanished from {cached.folder} during the job. Run it again.")
    print(f"encoded {len(missing)} of {len(keys)} images")

    if head is not None and head[0].shape[1] != cached.final_width:
        raise _no_head(stored, "its classifier does not read the pooled features alone")
    pieces = cached.pieces()
    if normalize:
        pieces = (unit_parts(piece, cached.final_width) for piece in pieces)
    copies = (shown.views,) if shown.kind == "augmented" else ()
    write_features(
        output,
        Streamed((*copies, len(rows), cached.width), np.float32, pieces),
        cached.final_width,
        selected.examples(),
        class_names=selected.class_names,
        head=head,
        warnings=selected.warnings,
    )


def _open_rows(rows: pd.DataFrame, indices: Array) -> Iterator[Image.Image]:
    return map(open_image, rows["image"].array[indices], rows["row"].to_numpy()[indices])


def _own_head(stored: Weights, classes: int, normalize: bool) -> tuple[Array, Array]:
    if stored.head is None:
        raise _no_head(stored, "its weights hold no linear classifier")
    if len(stored.head[1]) != classes:
        raise _no_head(stored, f"it has {len(stored.head[1])} classes and the dataset {classes}")
    if normalize:
        raise _no_head(stored, "it was trained on features that were not normalised")
    return stored.head


def _no_head(stored: Weights, reason: str) -> InputError:
    return InputError(
        f"Probes cannot start from the classifier of {stored.model}: {reason}. "
        "Check the backbone's settings, or let the probes start from class prototypes."
    )

"""Tiny datasets on disk, in the working directory."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from frozencal.config.schema import Dataset
from frozencal.data import survey as surveying
from frozencal.data.manifest import RowSelection, read_manifest
from frozencal.data.reading import read_source
from frozencal.data.source import Source
from frozencal.errors import InputError
from frozencal.features import read_features
from frozencal.files import Fingerprints
from frozencal.workflow.data import BuildManifest, DownloadDataset
from frozencal.workflow.features import ImportFeatures


def write_image(path, content=None):
    """Write noise that is the same for the same `content`, by default the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(zlib.crc32(str(content or path).encode()))
    image_format = "BMP" if path.suffix == ".bmp" else "PNG"
    Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).save(path, image_format)


def write_folders(counts, root="photos"):
    for folder, count in counts.items():
        for number in range(count):
            write_image(f"{root}/{folder}/{number:03}.png")


def built(**keys):
    BuildManifest(name="data", source=Source(**keys)).run(Path("out/manifest.parquet"))
    return read_manifest("out/manifest.parquet")


def features_of(*splits, normalize=False):
    """One set of the dataset that was built last."""
    manifest, selection = Path("out/manifest.parquet"), RowSelection(splits=splits)
    ImportFeatures(manifest=manifest, selection=selection, normalize=normalize).run(Path("out/f"))
    return read_features("out/f")


def listed(keys):
    return read_source(Source(**keys))


def survey(keys):
    return surveying.survey(Source(**keys), Fingerprints())[0]


def entry_of(keys):
    return Dataset(**keys).source().catalogued


def download(name, keys, archives, output):
    entry = entry_of(keys)
    DownloadDataset(name=name, title=entry.title, offers=entry.offers, archives=archives).run(
        output
    )


def labelled_ids(manifest):
    return dict(
        zip(manifest.rows["id"], (manifest.classes[n] for n in manifest.rows["label"]), strict=True)
    )


def refusal(function, *arguments, **keywords):
    with pytest.raises(InputError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)

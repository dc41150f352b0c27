"""Tiny datasets on disk, in the working directory."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from frozencal.data.build import build_manifest
from frozencal.data.manifest import read_manifest
from frozencal.errors import InputError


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


def built(**source):
    build_manifest(source, "out/manifest.parquet")
    return read_manifest("out/manifest.parquet")


def refusal(function, *arguments, **keywords):
    with pytest.raises(InputError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)

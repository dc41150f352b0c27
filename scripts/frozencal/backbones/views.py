"""What a backbone is shown of an image: the image itself, a corrupted or an augmented copy."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from frozencal.backbones.augmentation import augment
from frozencal.backbones.corruptions import corrupt
from frozencal.backbones.preprocessing import Preprocessing
from frozencal.backbones.shards import KEY
from frozencal.data.images import open_image
from frozencal.data.manifest import Manifest
from frozencal.records.arrays import Array


@dataclass(frozen=True)
class View:
    kind: str = "plain"  # plain, augmented or corrupted
    views: int = 1
    seed: int = 0
    corruption: str = ""
    strength: int = 0

    @property
    def name(self) -> str:
        """Its folder in the cache. The number of views is left out, so raising it reuses them."""
        if self.kind == "augmented":
            return f"augmented-seed{self.seed}"
        return f"{self.corruption}-{self.strength}" if self.kind == "corrupted" else "plain"

    def keys(self, hashes: Iterable[str], copy: int) -> Array:
        """Name one copy of each image. A key finds the cached row and seeds the random draws."""
        texts = (f"{content}/{self.name}/{copy}".encode() for content in hashes)
        digests = (hashlib.blake2b(text, digest_size=KEY.itemsize).digest() for text in texts)
        return np.fromiter(digests, KEY)

    def render(self, image: Image.Image, key: bytes, preprocessing: Preprocessing) -> Image.Image:
        if self.kind == "plain":
            return preprocessing.fit(image)
        random = np.random.default_rng(int.from_bytes(key, "little"))
        if self.kind == "augmented":
            return augment(image, preprocessing.size, random)
        return preprocessing.fit(corrupt(image, self.corruption, self.strength, random))


class ShownImages:
    """Every copy of a manifest's images, by position: all first copies, then all second ones."""

    def __init__(self, manifest: Manifest, view: View, preprocessing: Preprocessing) -> None:
        self.view = view
        self.keys = np.concatenate([view.keys(manifest.rows["hash"], n) for n in range(view.views)])
        self._images, self._rows = manifest.rows["image"].array, manifest.rows["row"].to_numpy()
        self._rendering, self._preprocessing = manifest.rendering, preprocessing

    def pixels(self, positions: Array) -> Array:
        """The network's input: uint8 [positions, size, size, 3]. Safe in threads."""
        shown = []
        for index, key in zip(positions % len(self._rows), self.keys[positions], strict=True):
            image = open_image(self._images[index], self._rows[index], self._rendering)
            shown.append(np.asarray(self.view.render(image, key, self._preprocessing)))
        return np.stack(shown)

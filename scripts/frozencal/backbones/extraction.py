"""From a manifest's rows to their features, encoding only what no earlier job has."""

import hashlib
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from frozencal.arrays import Array
from frozencal.backbones import shards
from frozencal.backbones.shards import CachedRows, Encoded, append_shards, in_batches
from frozencal.backbones.views import ShownImages, View
from frozencal.backbones.weights import Weights, installed_versions, read_weights
from frozencal.data.manifest import Manifest, RowSelection, read_manifest, select_rows
from frozencal.errors import InputError
from frozencal.files import PathLike, Record, digest
from frozencal.progress import Progress

if TYPE_CHECKING:
    from frozencal.backbones.encoder import Encoder


@dataclass(frozen=True)
class Shards:
    folder: str  # of one backbone
    code: str  # the key of all the code that extracts
    rendering_code: str  # the key of the part that turns an image into the network's input


Task = TypeVar("Task")
Result = TypeVar("Result")


def prefetched(
    prepare: Callable[[Task], Result], tasks: Iterable[Task], threads: int
) -> Iterator[Result]:
    """Like `map`, but a bounded way ahead. Threads suffice, as Pillow releases the GIL."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for task in tasks:
            pending.append(pool.submit(prepare, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


# Filling a folder of shards with a set's features, encoding only what no earlier job has.
#
# Each version of the code and libraries has its own folder. It takes over the rows of another
# version's folder once a few of them, encoded again, come out the same.

SPOT_CHECK_IMAGES = 4
_RENDERED_AT_ONCE = 32


@dataclass(frozen=True)
class Folders:
    """The shards of one backbone with one set of options."""

    own: Path
    renderer: str  # names the code and library that turn an image into pixels
    earlier: Sequence[Path] = ()  # of other versions, the newest first
    backbone: str = ""  # its name in the config


@dataclass(frozen=True)
class Extraction:
    images: ShownImages
    folders: Folders
    encoder: Callable[[], "Encoder"]  # not called if all is cached, so torch is not imported
    threads: int = 1

    def fill(self, part: int = 0, parts: int = 1) -> CachedRows:
        """Have the own folder hold every image, or those of one of several equal parts."""
        cached = self._rows_in(self.folders.own)

        def missing() -> Array:
            positions = cached.missing()
            return positions[positions * parts // len(self.images.keys) == part]

        unseen = np.ones(len(self.images.keys), bool)
        for folder in self.folders.earlier:
            if not len(wanted := missing()):
                break
            other = self._rows_in(folder)
            wanted = wanted[other.holds(wanted)]
            if len(wanted) and self._passes_spot_check(other, wanted):
                self._store(cached, self._shown_as_before(other, wanted, unseen))
            unseen[wanted] = False

        wanted = missing()
        if len(wanted):
            self._store(cached, self._encode_all(wanted))
        if len(missing()):
            raise InputError(f"Shards vanished from {cached.folder} during the job. Run it again.")
        print(f"encoded {len(wanted)} of {len(self.images.keys)} images")
        return cached

    def _rows_in(self, folder: Path) -> CachedRows:
        return CachedRows(folder / self.images.view.name, self.images.keys)

    def _store(self, cached: CachedRows, batches: Iterator[Encoded]) -> None:
        append_shards(cached.folder, batches, self.folders.renderer)
        cached.refresh()

    def _render(self, positions: Array) -> tuple[Array, Array, Array]:
        pixels = self.images.pixels(positions)
        return positions, pixels, np.array([zlib.crc32(each.data) for each in pixels], np.int64)

    def _encode(self, positions: Array, pixels: Array, checksums: Array, pad: bool) -> Encoded:
        encoder = self.encoder()
        values = encoder.encode_pixels(pixels, pad=pad)
        return Encoded(self.images.keys[positions], values, checksums, encoder.final_width)

    def _encode_all(self, positions: Array) -> Iterator[Encoded]:
        batches = in_batches(positions, self.encoder().batch_size)
        started = time.monotonic()
        with Progress(len(positions), f"encoding, {self.images.view.name}") as progress:
            for rendered in prefetched(self._render, batches, self.threads):
                yield self._encode(*rendered, pad=True)
                progress.update(len(rendered[0]))
        seconds = time.monotonic() - started
        shards.PACES.append(
            shards.Pace(self.folders.backbone, len(positions), seconds, self.threads)
        )

    def _passes_spot_check(self, other: CachedRows, positions: Array) -> bool:
        spread = np.linspace(0, len(positions) - 1, SPOT_CHECK_IMAGES).astype(int)
        sample = positions[np.unique(spread)]
        then, now = other.read(sample), self._encode(*self._render(sample), pad=False)
        is_same = _agree(then, now, self.encoder().rounding)
        print(
            f"spot check of {len(sample)} images against {other.folder}: "
            + ("the same" if is_same else "they differ, so its features are not used")
        )
        return is_same

    def _shown_as_before(
        self, other: CachedRows, positions: Array, unseen: Array
    ) -> Iterator[Encoded]:
        """A change in rendering may touch few images, which a spot check would miss.

        A row without a checksum gets one now, unless a newer folder had its say on that image.
        """
        if other.renderer == self.folders.renderer:
            yield from map(other.read, in_batches(positions, shards.SHARD_ROWS))
            return
        batches = in_batches(positions, _RENDERED_AT_ONCE)
        for batch, _, now in prefetched(self._render, batches, self.threads):
            then = other.read(batch).pixel_checksums
            same = (then == now) | ((then == shards.UNKNOWN) & unseen[batch])
            if same.any():
                yield other.read(batch[same])._replace(pixel_checksums=now[same])


def _agree(then: Encoded, now: Encoded, rounding: float) -> bool:
    """Whether each image's final and middle features differ by no more than rounding does."""
    if (then.values.shape, then.final_width) != (now.values.shape, now.final_width):
        return False
    return all(
        (np.linalg.norm(old - new, axis=1) <= rounding * np.linalg.norm(new, axis=1)).all()
        for old, new in zip(
            np.hsplit(then.values, [now.final_width]),
            np.hsplit(now.values, [now.final_width]),
            strict=True,
        )
    )


# From a set of a manifest's rows and a weights file to the shards that hold its features.

_NAME_LENGTH = 12


@dataclass(frozen=True)
class ImageSet:
    manifest: str
    selection: RowSelection
    view: View
    trained_on: str | None = None  # another dataset's manifest, whose deep images set the look

    def read(self) -> Manifest:
        selected = select_rows(read_manifest(self.manifest), **vars(self.selection))
        if self.trained_on:
            return selected.rendered_as(read_manifest(self.trained_on).rendering)
        return selected


class SetEncoder:
    """One backbone with one set of options. Its network is loaded at most once."""

    def __init__(
        self, weights: str, options: Record, shards: Shards, device: str, threads: int
    ) -> None:
        self.weights = read_weights(weights)
        self.folders = _folders(self.weights, options, shards)
        self._preprocessing = self.weights.preprocessing.with_options(options)
        self._encoder = cache(partial(_load_encoder, weights, options, device))
        self._threads = threads

    def extraction(self, rows: Manifest, view: View) -> Extraction:
        images = ShownImages(rows, view, self._preprocessing)
        return Extraction(images, self.folders, self._encoder, self._threads)


def _load_encoder(weights: str, options: Record, device: str) -> "Encoder":
    from frozencal.backbones.encoder import load_encoder  # imports torch

    return load_encoder(weights, options, device)


def encoding_folder(of_backbone: PathLike, content: str, options: Record) -> Path:
    """By the weights' content and not their key, which changes with the code that stores them."""
    return Path(of_backbone, digest([content, options])[:_NAME_LENGTH])


def _folders(weights: Weights, options: Record, shards: Shards) -> Folders:
    versions = installed_versions(weights.library)
    encoding = encoding_folder(shards.folder, content_of(weights), options)
    own = encoding / digest([shards.code, versions, weights.built_size])[:_NAME_LENGTH]
    earlier = sorted(set(encoding.glob("*/")) - {own}, key=lambda each: -each.stat().st_mtime)
    renderer = digest([shards.rendering_code, versions["pillow"]])[:_NAME_LENGTH]
    return Folders(own, renderer, earlier, Path(shards.folder).name)


def content_of(weights: Weights) -> str:
    described = [weights.library, weights.architecture, vars(weights.preprocessing)]
    content = hashlib.sha256(digest(described).encode())
    for name, array in sorted(weights.state.items()):
        content.update(f"{name}{array.shape}".encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()

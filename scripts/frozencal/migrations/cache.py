"""Adopting the costly work that 0.1.0 or 51b046b left in a working folder.

The first live run lists that work, once, and `clean` spares what is listed. A piece is moved to
where today's code looks for it when a config first asks for it, since only the config tells what
an old key stands for. Every change is one rename or one atomic write, so a run may be killed.
"""

import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from frozencal.arrays import read_arrays
from frozencal.backbones.extraction import content_of, encoding_folder
from frozencal.backbones.shards import KEY, UNKNOWN, Encoded, append_shards
from frozencal.backbones.weights import read_weights
from frozencal.data.catalogue.entries import UNPACKED_MARK
from frozencal.errors import DamagedFileError
from frozencal.files import CACHE, Record, read_json, write_json, write_text
from frozencal.migrations import cache_keys
from frozencal.migrations.cache_keys import ANY_KEY

_LISTED = Path(CACHE, "listed")  # an empty file, there once the old work has been listed
# A user deletes this folder to let `clean` remove the old work.
_INHERITED = Path(CACHE, "inherited")
_FOUND = _INHERITED / "found.json"
_MOVED_TO = _INHERITED / "moved_to.txt"  # only ever appended to, so that runs can share it

_MISREAD_IN_TIMM = "/|swin|clip|dist|levit|efficientformer"  # in a name

# Patterns of the files that show a piece of work, and how many levels above them the piece lies.
_PIECES = {
    f"datasets/*-{ANY_KEY}/{UNPACKED_MARK}": 1,
    f"weights/*-{ANY_KEY}.safetensors": 0,
    f"miniatures/*-{ANY_KEY}/open_clip_config.json": 1,
    f"checkpoints/*/*-{ANY_KEY}/*.safetensors": 1,
    f"shards/*-{ANY_KEY}/*/*.safetensors": 2,  # 0.1.0
    f"shards/*/{ANY_KEY}/{ANY_KEY}/*/*.safetensors": 2,  # 51b046b, where they are still looked for
}


class PlannedJob(Protocol):
    @property
    def rule(self) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def output(self) -> str: ...
    @property
    def arguments(self) -> Record: ...


def adopt_old_work(config: Record, jobs: Iterable[PlannedJob]) -> None:
    """For live runs only, before Snakemake looks for the jobs' outputs."""
    _list_old_work()
    if not _FOUND.exists():
        return
    old = _OldWork(config)
    for job in jobs:
        arguments, output = job.arguments, Path(job.output)
        if job.rule == "download_dataset":
            old.move_download(job.label, Path(arguments["archives"]), output)
        elif job.rule == "store_weights":
            old.move_weights(job.label, output)
        elif job.rule == "train_miniature":
            old.move_miniature(job.label, output)
        elif job.rule == "train_cnn":
            old.move_training_states(job.label, Path(arguments["state_dir"]))
        elif job.rule == "encode_part":
            old.move_shards(arguments["options"], Path(arguments["shards"]["folder"]))


def inherited_paths() -> set[Path]:
    """What `clean` spares: a config that needs it may not have run again yet."""
    found = read_json(_FOUND, "inherited")["pieces"] if _FOUND.exists() else []
    moved_to = _MOVED_TO.read_text("utf-8").splitlines() if _MOVED_TO.exists() else []
    return {*map(Path, [*found, *moved_to])}


def _list_old_work() -> None:
    """The one-time step. In a new folder it finds nothing."""
    if _LISTED.exists():
        return
    pieces = {
        Path(*file.parts[: len(file.parts) - levels])
        for pattern, levels in _PIECES.items()
        for file in Path(CACHE).glob(pattern)
    }
    if pieces:
        found = {"pieces": sorted(map(str, pieces)), "contents": dict(_contents_of_weights())}
        write_json(_FOUND, "inherited", found)
    write_text(_LISTED, "")


class _OldWork:
    """Each method moves a piece to the place that it is given, if there is such a piece.

    Once moved it is today's work, so a later edit to the code that makes it takes effect.
    """

    def __init__(self, config: Record) -> None:
        found = read_json(_FOUND, "inherited")
        self._config = config
        self._pieces = {*map(Path, found["pieces"])}
        self._contents: dict[str, str] = found["contents"]

    def move_download(self, name: str, archives: Path, place: Path) -> None:
        """Not if a file has come since it was unpacked: it may give the dataset another split."""
        folders = self._with_keys("datasets", name, cache_keys.of_download(name, self._config))
        unpacked_at = {each: (each / UNPACKED_MARK).stat().st_ctime for each in folders}
        awaited = (archives / file for file in cache_keys.awaited_files(name, self._config))
        came_at = max((file.stat().st_ctime for file in awaited if file.exists()), default=0)
        if folders and unpacked_at[last := max(folders, key=unpacked_at.__getitem__)] >= came_at:
            _move(last, place)

    def move_weights(self, name: str, place: Path) -> None:
        keys = cache_keys.of_published_weights(name, self._config)
        for file in self._with_keys("weights", name, keys, ".safetensors"):
            with suppress(DamagedFileError):
                if not place.exists() and not _may_be_corrected(read_arrays(file, "weights")[1]):
                    _move(file, place)

    def move_miniature(self, name: str, place: Path) -> None:
        keys = cache_keys.of_miniature(name, self._config)
        for folder in self._with_keys("miniatures", name, keys):
            _move(folder, place)

    def move_training_states(self, label: str, place: Path) -> None:
        """A state is named by its images and recipe, so the job finds its own among them."""
        folders = self._with_keys("checkpoints", f"{label}-state", [cache_keys.CNN_TRAINING])
        first = Path(CACHE, "checkpoints").glob(f"{label}-{ANY_KEY}")
        files = [f for each in [*folders, *self._pieces & {*first}] for f in _arrays_in(each)]
        for file in sorted(files, key=_epochs_done, reverse=True):
            if file.parent != place and _epochs_done(file):
                _move(file, place / file.name, kept=place)
                file.unlink(missing_ok=True)  # it is behind the one that was moved there

    def move_shards(self, options: Record, place: Path) -> None:
        """Rewrite those of 0.1.0 as an earlier version's, which a job takes after a spot check."""
        for key, content in self._contents.items():
            keys = [cache_keys.of_first_shards(key, options)]
            for folder in self._with_keys("shards", place.name, keys):
                version = encoding_folder(place, content, options) / folder.name
                if shards := sorted(folder.glob("*/*.safetensors")):
                    print(f"Adopting the encoded images in {folder}", file=sys.stderr)
                    _keep(version)
                for shard in shards:
                    with suppress(DamagedFileError, FileNotFoundError):
                        append_shards(version / shard.parent.name, [_read_shard(shard)], "")
                        os.utime(version, (0, 0))  # the oldest, so that it is asked last
                    shard.unlink(missing_ok=True)

    def _with_keys(
        self, folder: str, label: str, keys: Iterable[str], suffix: str = ""
    ) -> list[Path]:
        paths = (Path(CACHE, folder, f"{label}-{key}{suffix}") for key in keys)
        return [path for path in paths if path in self._pieces and path.exists()]


def _keep(path: Path) -> None:
    with _MOVED_TO.open("a", encoding="utf-8") as file:
        file.write(f"{path}\n")


def _move(piece: Path, place: Path, kept: Path | None = None) -> None:
    if not place.exists():
        _keep(kept or place)
        place.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # another run was quicker
            piece.rename(place)


def _may_be_corrected(weights: Record) -> bool:
    """Whether today's code may read these published weights in another way than those releases.

    They misread Swin's windows, timm's QuickGELU towers and two-headed networks, and some configs
    of timm and transformers. Such weights are stored again from the library's own download cache.
    """
    model, architecture = weights["model"], weights["architecture"]
    if weights["library"] == "transformers":
        return not model.startswith(("facebook/dinov2-", "google/siglip-"))
    if weights["library"] == "timm":
        return "img_size" in architecture or bool(re.search(_MISREAD_IN_TIMM, model))
    return "swin" in json.dumps(architecture.get("vision_cfg", {}))


def _contents_of_weights() -> Iterator[tuple[str, str]]:
    """By key, for those that have shards of 0.1.0. The files may be moved before the shards are."""
    for file in sorted(Path(CACHE, "weights").glob(f"*-{ANY_KEY}.safetensors")):
        backbone, _, key = file.stem.rpartition("-")
        if any(Path(CACHE, "shards").glob(f"{backbone}-{ANY_KEY}")):
            with suppress(DamagedFileError):
                yield key, content_of(read_weights(file))


def _arrays_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors"))


def _epochs_done(state: Path) -> int:
    try:
        return int(read_arrays(state, "training state")[1]["done"])
    except (FileNotFoundError, DamagedFileError):
        return 0


def _read_shard(path: Path) -> Encoded:
    """0.1.0 kept a checksum of its own among the metadata, and none of the pixels."""
    arrays, metadata = read_arrays(path, "shard")
    keys, values = arrays["keys"].view(KEY), arrays["values"]
    if zlib.crc32(values.data, zlib.crc32(keys.tobytes())) != metadata["checksum"]:
        raise DamagedFileError(path, "its checksum is wrong")
    return Encoded(keys, values, np.full(len(keys), UNKNOWN, np.int64), metadata["final_width"])

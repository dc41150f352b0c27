"""Costly work that release 0.1.0 left in the cache, and that need not be done again.

Its files are found by working out the keys that it would have given them, so no old plan is
needed. Nothing here moves or changes one.
"""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from frozencal.config.checks import STAGES
from frozencal.config.schema import Config
from frozencal.errors import DamagedFileError
from frozencal.features import shards_behind
from frozencal.files import CACHE, Record, digest, write_text
from frozencal.plan.code_keys import STORAGE, code_key, part_key
from frozencal.plan.jobs import KEY_LENGTH, Job, UserFile, output_of

# The hash of each rule's code in that release. It is the same under Python 3.11 to 3.14.
_RELEASED_CODE = {
    "download_dataset": "e56545050494434d27fdd0a6e20e51d1297fb69c6236a0f7462c63137b179d09",
    "build_manifest": "ea0946171bfa1fd6cb6629f97b955e3e4ddc5afa69c96862ed82ff126991c453",
    "store_weights": "1594c3ddeccaa030ec5b7210cf3c7968057dbde011c2fefc86dd09bc2922ac98",
    "train_miniature": "1d1436de4c9f4af8a1e618c2521507c73b4f5ed101e3df568b9d95e0852a1d6e",
    "extract_features": "aa870874ce5a4e23e4413507070ce06b409369165b88661df4e1df289019aa0e",
}
_ANY_KEY = "[0-9a-f]" * KEY_LENGTH

# The code that first ran here after that release. Its files stand in for this code's and no other.
_FIRST_RUN = Path(CACHE, "upgraded.json")


def note_first_run() -> None:
    """For live runs only. Until one has called this, any code may adopt."""
    if not _FIRST_RUN.exists():
        write_text(_FIRST_RUN, json.dumps(_current_code(), indent=1))


def cnn_code() -> str:
    """The key of the arithmetic that trains a CNN. Its images are told apart by their content."""
    without = (*STORAGE, "data/", "errors.py", "devices.py")
    return part_key("backbones/cnn_training.py", without=without)


def adopted_download(name: str, entry: Record) -> str | None:
    """Some datasets have gained a fallback since."""
    offers = [entry["files"], entry["files"] + entry["layout"].get("fallback", [])]
    checksums = [[[file["name"], file.get("checksum")] for file in files] for files in offers]
    return _adopted("download_dataset", name, [[{"name": name}, each] for each in checksums])


def adopted_weights(name: str, spec: Record, checkpoint: Job | UserFile | None) -> str | None:
    if isinstance(checkpoint, UserFile):
        return None  # it needs no download, and is now checked more strictly
    arguments = {"spec": spec, "checkpoint": checkpoint and checkpoint.key}
    return _adopted("store_weights", name, [[arguments, None]])


def adopted_miniature(name: str, arguments: Record, config: Config) -> tuple[str, Job] | None:
    """Its key and its old manifest, since Snakemake would train it again on a new one.

    Only one that learnt from the embedded digits is adopted: readers of files have changed since.
    """
    manifest = arguments["manifest"]
    captions = config.datasets[manifest.label]
    source = captions.model_dump(exclude_none=True, exclude={"title", "template"})
    keyed = [{}, [source | {"folds": config.probing.folds}, [], digest({})]]
    manifest_key = _released_key("build_manifest", manifest.label, keyed)
    manifest = replace(manifest, name=f"{manifest.label}-{manifest_key}", key=manifest_key)
    inputs = {"manifest": manifest_key, "tower_weights": arguments["tower_weights"].key}
    key = _adopted("train_miniature", name, [[arguments | inputs, None]])
    return (key, manifest) if key and captions.embedded else None


def cnn_states(label: str) -> list[str]:
    """The folders of training state, finished or not. The job picks by its training images."""
    folders = sorted(Path(CACHE, "checkpoints").glob(f"{label}-{_ANY_KEY}"))
    return [*map(str, folders)] if folders and _may_adopt("train_cnn") else []


def released_shards(backbone: str, options: Record) -> dict[str, str]:
    """Each weights file that has shards, and their folder. The job picks by the file's content."""
    found = {}
    for weights in _weights_files(backbone):
        encoding = digest([_RELEASED_CODE["extract_features"], weights.stem[-KEY_LENGTH:], options])
        folder = Path(CACHE, "shards", f"{backbone}-{encoding[:KEY_LENGTH]}")
        if folder.is_dir():
            found[str(weights)] = str(folder)
    return found


def kept_work(job: Job) -> set[Path]:
    """What a job would reuse besides its inputs, and so must not be cleaned away."""
    kept = [*job.arguments.get("state_dirs", [])]
    shards = job.arguments.get("shards")
    if isinstance(shards, str):  # in a plan of that release
        kept.append(shards)
    elif shards:
        used = shards["folder"] if job.rule == "extract_features" else ""
        with suppress(FileNotFoundError, DamagedFileError):
            used = used and shards_behind(job.output)
        # Also with other options: that release kept no list of the configs that it ran.
        backbone = Path(shards["folder"]).name
        folders = [*Path(CACHE, "shards").glob(f"{backbone}-{_ANY_KEY}")]
        kept += [used, *folders, *(_weights_files(backbone) if folders else [])]
    return {Path(each) for each in kept if each}


def _weights_files(backbone: str) -> list[Path]:
    return sorted(Path(CACHE, "weights").glob(f"{backbone}-{_ANY_KEY}.safetensors"))


def _adopted(rule: str, label: str, candidates: list[Any]) -> str | None:
    for keyed in candidates:
        key = _released_key(rule, label, keyed)
        if Path(output_of(rule).format(job=f"{label}-{key}")).exists() and _may_adopt(rule):
            return key
    return None


def _released_key(rule: str, label: str, keyed: Any) -> str:
    return digest([_RELEASED_CODE[rule], label, keyed])[:KEY_LENGTH]


def _may_adopt(rule: str) -> bool:
    try:
        return bool(json.loads(_FIRST_RUN.read_bytes())[rule] == _current_code()[rule])
    except FileNotFoundError:
        return True
    except (ValueError, KeyError) as error:
        raise DamagedFileError(_FIRST_RUN, "it is cut short") from error


def _current_code() -> dict[str, str]:
    rules = ("download_dataset", "store_weights", "train_miniature")
    return {rule: code_key(STAGES / f"{rule}.py") for rule in rules} | {"train_cnn": cnn_code()}

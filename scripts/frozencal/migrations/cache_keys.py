"""The keys under which 0.1.0 and 51b046b cached downloads, weights and the miniature CLIP.

Working them out from today's config needs no old plan, which a later run may have replaced. Each
function gives every key that the work may have, since 51b046b kept the keys of what it adopted.
`config` is the resolved config as plain values, without those that are None.
"""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

from frozencal.files import Record, digest

# The hash of each rule's code in 51b046b, and in 0.1.0. It is the same under Python 3.11 to 3.14.
_DOWNLOAD = (
    "6f6415baf4512ff0d96796934eb38fe49ffc72ea1b2b5c76b5c626217a49beed",
    "e56545050494434d27fdd0a6e20e51d1297fb69c6236a0f7462c63137b179d09",
)
_MANIFEST = (
    "25e7aea813bb9adb39bc05b13f24e71ccf97b703122ed7dc4b1bc447d04948b8",
    "ea0946171bfa1fd6cb6629f97b955e3e4ddc5afa69c96862ed82ff126991c453",
)
_WEIGHTS = (
    "b1c6f7d52d6271c8bebac854c2c09147c3a369b6eaa163eae77fc6de9b61105b",
    "1594c3ddeccaa030ec5b7210cf3c7968057dbde011c2fefc86dd09bc2922ac98",
)
_MINIATURE = (
    "69458808fea58e0f92fd430336ab05149b474a9eac57c37ca00818454cf70401",
    "1d1436de4c9f4af8a1e618c2521507c73b4f5ed101e3df568b9d95e0852a1d6e",
)
_FIRST_EXTRACTION = "aa870874ce5a4e23e4413507070ce06b409369165b88661df4e1df289019aa0e"
CNN_TRAINING = "b0a3a6680c27"  # in 51b046b, which named the folders of training state by it

_LENGTH = 12
ANY_KEY = "[0-9a-f]" * _LENGTH  # as a glob

_WEIGHTS_FIELDS = {"library", "model", "pretrained", "revision", "prefix", "arguments"}
# 51b046b keyed a manifest by every field of its source, given or not.
_SOURCE_DEFAULTS: Record = {
    "folder": None, "table": None, "features": None, "predictions": None, "embedded": None,
    "catalogued": None, "root": None, "labels": None, "columns": {}, "encoding": None,
    "outputs": None, "exclude": None, "group_pattern": None, "domain_folders": False, "names": {},
    "intensity_range": None, "bands": None, "part": None, "style": None, "unreadable": "stop",
    "duplicates": None, "train_domains": [], "resplit": False, "test_only": None,
    "is_only_scored": False, "limit": None, "split_seed": 0, "val_fraction": 0.1,
    "test_fraction": None, "folds": 5,
}  # fmt: skip


def of_download(name: str, config: Record) -> list[str]:
    """A key held the names of files that came after a first unpacking, and a fallback if any."""
    dataset = config["datasets"][name]
    files, fallback = dataset.get("files", []), dataset["layout"].get("fallback", [])
    awaited = awaited_files(name, config)
    came_later = (each for n in range(len(awaited) + 1) for each in combinations(awaited, n))
    keyed = (
        [{"name": name}, [*([file["name"], file.get("checksum")] for file in offered), *later]]
        for later in came_later
        for offered in (files + fallback, files)
    )
    return _keys(_DOWNLOAD, name, keyed)


def awaited_files(name: str, config: Record) -> list[str]:
    """The files that a dataset could be unpacked without."""
    dataset = config["datasets"][name]
    optional = [file for file in dataset.get("files", []) if file.get("optional")]
    return [file["name"] for file in optional + dataset["layout"].get("fallback", [])]


def of_published_weights(name: str, config: Record) -> list[str]:
    """Weights from a checkpoint have none: they are stored again without a download."""
    backbone = config["backbones"][name]
    if backbone.keys() & {"checkpoint", "train", "miniature"}:
        return []
    spec = {key: backbone[key] for key in backbone.keys() & _WEIGHTS_FIELDS}
    return _keys(_WEIGHTS, name, [[{"spec": spec, "checkpoint": None}, None]])


def of_miniature(name: str, config: Record) -> list[str]:
    """Only of one that learnt from the embedded digits: the readers of files have changed."""
    miniature = config["backbones"][name]["miniature"]
    captions = config["datasets"][miniature["captions"]]
    if "embedded" not in captions:
        return []
    given = {key: captions[key] for key in captions.keys() - {"title", "template"}}
    folds = {"folds": config["probing"]["folds"]}
    source = _SOURCE_DEFAULTS | {key: given[key] for key in given.keys() & _SOURCE_DEFAULTS}
    manifests = [
        *([{"name": miniature["captions"]}, [each, ""]] for each in (source | folds, source)),
        [{}, [given | folds, [], digest({})]],  # 0.1.0
    ]
    fixed = {
        "template": captions.get("template", "a photo of a {}."),
        "recipe": miniature["recipe"],
    }
    keyed = (
        [fixed | {"manifest": manifest, "tower_weights": tower}, None]
        for manifest in _keys(_MANIFEST, miniature["captions"], manifests)
        for tower in of_published_weights(miniature["image_tower"], config)
    )
    return _keys(_MINIATURE, name, keyed)


def of_first_shards(weights_key: str, options: Record) -> str:
    """0.1.0 named its shards by the weights' key. Later releases take the weights' content."""
    return digest([_FIRST_EXTRACTION, weights_key, options])[:_LENGTH]


def _keys(codes: Iterable[str], label: str, keyed: Iterable[Any]) -> list[str]:
    keys = (digest([code, label, each])[:_LENGTH] for each in keyed for code in codes)
    return list(dict.fromkeys(keys))

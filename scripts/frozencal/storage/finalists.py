"""The finalist file of a study: its best model's results and, in the cache, the model itself."""

from collections.abc import Mapping
from typing import Any

from frozencal.findings import pack_findings, unpack_findings
from frozencal.records.arrays import Array
from frozencal.records.recommendations import DecidedImages, Finalist, HeldOutLosses, Recommendation
from frozencal.records.results import Outcomes
from frozencal.storage.arrays import pack_texts, read_arrays, unpack_texts, write_arrays
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain, to_plain

Packed = tuple[Mapping[str, Array], Mapping[str, Any]]  # arrays and metadata

_OUTCOMES = ("labels", "groups", "predicted", "confidence")
_WARNINGS = ("study_warnings", "model_warnings")
_MODEL = "model/"


def write_finalist(path: PathLike, finalist: Finalist | None, model: Packed | None = None) -> None:
    """`finalist` is None if no run is left in the study."""
    if finalist is None:
        write_arrays(path, "finalist", {}, {"finalist": None, "model": None})
        return
    metadata = vars(finalist) | {"recommendation": to_plain(finalist.recommendation)}
    metadata |= {name: pack_findings(metadata[name]) for name in _WARNINGS}
    held_out = metadata.pop("held_out")
    arrays = {"ids": pack_texts(held_out.ids), "groups": held_out.groups, "losses": held_out.losses}
    for index, images in enumerate(finalist.images.values()):
        columns = {name: getattr(images.outcomes, name) for name in _OUTCOMES}
        columns |= {"abstain": images.abstain, "unfamiliar": images.unfamiliar}
        columns["ids"] = pack_texts(images.ids)
        arrays |= {f"{index}/{name}": column for name, column in columns.items()}
    metadata["images"] = list(finalist.images)
    if model:
        arrays |= {_MODEL + name: array for name, array in model[0].items()}
    write_arrays(path, "finalist", arrays, {"finalist": metadata, "model": model and model[1]})


def read_finalist(path: PathLike) -> Finalist | None:
    arrays, metadata = read_arrays(path, "finalist")
    if (stored := metadata["finalist"]) is None:
        return None
    stored |= {name: unpack_findings(stored[name]) for name in _WARNINGS}
    images = {
        name: DecidedImages(
            unpack_texts(arrays[f"{index}/ids"]),
            Outcomes(*(arrays[f"{index}/{column}"] for column in _OUTCOMES)),
            arrays[f"{index}/abstain"],
            arrays[f"{index}/unfamiliar"],
        )
        for index, name in enumerate(stored.pop("images"))
    }
    return Finalist(
        recommendation=from_plain(Recommendation, stored.pop("recommendation"), path),
        held_out=HeldOutLosses(unpack_texts(arrays["ids"]), arrays["groups"], arrays["losses"]),
        images=images,
        **stored,
    )


def read_packed_model(path: PathLike) -> Packed | None:
    """None if there is no finalist. An archive leaves the model out too."""
    arrays, metadata = read_arrays(path, "finalist")
    own = {name.removeprefix(_MODEL): arrays[name] for name in arrays if name.startswith(_MODEL)}
    return (own, metadata["model"]) if own else None

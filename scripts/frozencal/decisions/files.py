"""The classifier file."""

from collections.abc import Mapping
from typing import Any

from frozencal.calibrators.registry import calibrator_from_card
from frozencal.decisions.classifier import Classifier
from frozencal.records.arrays import Array
from frozencal.records.decisions import Rules
from frozencal.records.heads import Head, Run
from frozencal.storage.arrays import read_arrays, write_arrays
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain, to_plain

_EXTRA = "extras/"


def write_classifier(path: PathLike, classifier: Classifier) -> None:
    write_arrays(path, "classifier", *pack_classifier(classifier))


def read_classifier(path: PathLike) -> Classifier:
    return unpack_classifier(*read_arrays(path, "classifier"), path)


def pack_classifier(classifier: Classifier) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and the metadata of a safetensors file."""
    head, calibrator = classifier.head, classifier.calibrator
    arrays = {"weight": head.weight, "bias": head.bias}
    arrays |= {_EXTRA + name: array for name, array in head.extras.items()}
    if classifier.reference is not None:
        arrays["reference"] = classifier.reference
    metadata = {
        "classes": list(classifier.classes),
        "run": to_plain(head.run),
        "unit_length": head.unit_length,
        "calibrator": None if calibrator is None else calibrator.to_card(),
        "rules": to_plain(classifier.rules),
        "class_shares": classifier.class_shares,
    }
    return arrays, metadata


def unpack_classifier(
    arrays: Mapping[str, Array], metadata: Mapping[str, Any], path: PathLike
) -> Classifier:
    head = Head(
        from_plain(Run, metadata["run"], path),
        arrays["weight"],
        arrays["bias"],
        metadata["unit_length"],
        {name.removeprefix(_EXTRA): arrays[name] for name in arrays if name.startswith(_EXTRA)},
    )
    return Classifier(
        tuple(metadata["classes"]),
        head,
        metadata["calibrator"] and calibrator_from_card(metadata["calibrator"]),
        from_plain(Rules, metadata["rules"], path),
        arrays.get("reference"),
        metadata["class_shares"] and tuple(metadata["class_shares"]),
    )

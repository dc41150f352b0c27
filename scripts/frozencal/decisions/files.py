"""A classifier as the arrays and metadata of a safetensors file."""

from collections.abc import Mapping
from typing import Any

from frozencal.calibrators.registry import calibrator_from_card
from frozencal.decisions.classifier import Classifier
from frozencal.records.arrays import Array
from frozencal.records.decisions import HeldOut, Rules, ShareShift
from frozencal.records.heads import Head, Run
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain, to_plain

_EXTRAS, _HELD_OUT = "extras/", "held_out/"


def pack_classifier(classifier: Classifier) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and the metadata of a safetensors file."""
    head, calibrator = classifier.head, classifier.calibrator
    arrays = {"weight": head.weight, "bias": head.bias, **pack_examples(classifier)}
    arrays |= {_EXTRAS + name: array for name, array in head.extras.items()}
    metadata = {
        "classes": list(classifier.classes),
        "run": to_plain(head.run),
        "unit_length": head.unit_length,
        "calibrator": None if calibrator is None else calibrator.to_card(),
        "rules": to_plain(classifier.rules),
        "shift": classifier.shift and to_plain(classifier.shift),
    }
    return arrays, metadata


def unpack_classifier(
    arrays: Mapping[str, Array], metadata: Mapping[str, Any], path: PathLike
) -> Classifier:
    run, extras = from_plain(Run, metadata["run"], path), _under(_EXTRAS, arrays)
    return Classifier(
        tuple(metadata["classes"]),
        Head(run, arrays["weight"], arrays["bias"], metadata["unit_length"], extras),
        metadata["calibrator"] and calibrator_from_card(metadata["calibrator"]),
        from_plain(Rules, metadata["rules"], path),
        *unpack_examples(arrays),
        shift=metadata["shift"] and from_plain(ShareShift, metadata["shift"], path),
    )


def pack_examples(classifier: Classifier) -> dict[str, Array]:
    """What a classifier keeps of its labelled rows: the reference and the held-out logits."""
    held_out = vars(classifier.held_out) if classifier.held_out else {}
    arrays = {"reference": classifier.reference} | {_HELD_OUT + n: a for n, a in held_out.items()}
    return {name: array for name, array in arrays.items() if array is not None}


def unpack_examples(arrays: Mapping[str, Array]) -> tuple[Array | None, HeldOut | None]:
    held_out = _under(_HELD_OUT, arrays)
    return arrays.get("reference"), HeldOut(**held_out) if held_out else None


def _under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}

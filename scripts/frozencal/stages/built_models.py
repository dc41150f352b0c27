"""The built model inside a finalist file, for the stages that write and read it."""

from frozencal.files import PathLike
from frozencal.model.choosing import BuiltModel
from frozencal.model.classifier import pack_classifier, unpack_classifier
from frozencal.model.recommendation import Packed, read_packed_model


def pack_built_model(model: BuiltModel) -> Packed:
    arrays, metadata = pack_classifier(model.classifier)
    held_out = {"held_out_rows": model.held_out_rows, "held_out_logits": model.held_out_logits}
    return arrays | held_out, metadata


def read_built_model(finalist: PathLike) -> BuiltModel | None:
    if (packed := read_packed_model(finalist)) is None:
        return None
    arrays, metadata = packed
    classifier = unpack_classifier(arrays, metadata, finalist)
    return BuiltModel(classifier, arrays["held_out_rows"], arrays["held_out_logits"])

"""What a model learnt from and was tested on, by content: a 64-bit hash of each image or row."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from frozencal.arrays import Array
from frozencal.features import FeatureSet
from frozencal.files import PathLike
from frozencal.model.familiarity import REFERENCE_ROWS, final_features
from frozencal.relatives import WIDE_ENOUGH

if TYPE_CHECKING:
    from PIL.Image import Image

    from frozencal.model.model import Model

_DIGITS = 16  # hexadecimal
_LEAST_DISTINCT = 0.9  # the share of narrow rows that must differ, for them to be remembered


def content_ids(hashes: Iterable[str]) -> Array:
    """Hexadecimal hashes, such as a manifest's, cut to one integer each."""
    packed = bytes.fromhex("".join(each[:_DIGITS] for each in hashes))
    return np.frombuffer(packed, "<i8").astype(np.int64)


def row_ids(final: Array) -> Array:
    return content_ids(
        hashlib.sha256(np.asarray(row, "<f4").tobytes()).hexdigest() for row in final
    )


def group_ids(groups: Iterable[object], labels: Iterable[str]) -> Array:
    """For each row, 0 unless its group has a name. Any two datasets may both have a group 17."""
    named = [
        hashlib.sha256(f"{group}\0{label}".encode(errors="replace")).hexdigest()
        if any(map(str.isalpha, str(group)))
        else "0" * _DIGITS
        for group, label in zip(groups, labels, strict=True)
    ]
    return content_ids(named)


def learnt_rows(*sets: FeatureSet | None) -> Array:
    """The memory of a model that was fitted on these features."""
    found = [np.empty(0, np.int64)]
    for rows in filter(None, sets):
        distinct = np.unique(row_ids(final_features(rows)))
        # A few coarse values, such as votes, are equal without being the same example.
        is_wide = rows.final_width >= WIDE_ENOUGH
        if is_wide or len(distinct) >= _LEAST_DISTINCT * len(rows.examples.ids):
            found.append(distinct)
    return np.unique(np.concatenate(found))


def after_learning(model: "Model", ids: Array) -> "Model":
    """A model without a memory gets none, since it would pass for a whole one."""
    if model.learnt_from is None:
        return model
    return replace(model, learnt_from=np.union1d(model.learnt_from, ids))


def recognised(
    model: "Model",
    known: Array | None,
    features: Array,
    pictures: "Sequence[PathLike | Image] | None",
) -> Array:
    """Which rows are among the `known` ids, by their features or by their images."""
    if known is None:
        return np.zeros(len(features), bool)
    found = np.isin(row_ids(features[:, : model.about.features.final_width]), known)
    for row, picture in enumerate(pictures or []):
        found[row] = found[row] or _any_in(content_ids(model.images().hashes(picture)), known)
    return found


def _any_in(ids: Array, ordered: Array) -> bool:
    return bool((ordered.searchsorted(ids, "right") > ordered.searchsorted(ids)).any())


def labelled_ids(model: "Model") -> Array | None:
    """All that had a label when the model was made, in order."""
    if model.learnt_from is None or model.tested is None:
        return model.learnt_from
    return np.union1d(model.learnt_from, model.tested[:, 0])


def knows_its_images(model: "Model") -> bool:
    """An earlier release's model does only if the flag's reference holds every one of them."""
    if model.learnt_from is not None:
        return True
    if model.reference is None or model.promise.evidence != "out_of_fold":
        return False
    return len(model.reference) < REFERENCE_ROWS and model.reference.shape[1] >= WIDE_ENOUGH

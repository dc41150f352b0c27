"""A file of features or predictions: which of its arrays are what, and whether they fit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from frozencal.arrays import Array
from frozencal.data.feature_source import FeatureSource, Outputs
from frozencal.data.names import bare
from frozencal.data.own import roles
from frozencal.data.own.label_files import arrays_of
from frozencal.data.own.predictions import to_logits
from frozencal.data.own.stored_arrays import StoredArray, held
from frozencal.data.problems import Problems
from frozencal.errors import InputError, did_you_mean, some
from frozencal.findings import Finding

MEND = "Save the file again with this mended."

_NO_LABELS = "; name a file of labels under `labels`, or a column with `columns: {label: HEADER}`"
_PART_ORDER = ("train", "", "val", "test")  # plain `x` and `y` have no split

Part = dict[str, StoredArray]  # by role


@dataclass(frozen=True)
class FeatureFile:
    """A file of sound shapes. Its rows are numbered on through its parts."""

    parts: dict[str, Part]  # by split
    shared: Part
    outputs: Outputs | None  # what a file of predictions holds

    @property
    def has_ids(self) -> bool:
        return any("id" in part for part in self.parts.values())

    def width(self, role: str) -> int:
        part = next(iter(self.parts.values()))
        stored = part[role].shape[1] if role in part else 0
        return 2 if self.outputs and stored == 1 else stored

    def pieces(self) -> Iterator[Array]:
        """All rows in order, as float32 [some rows, final + middle]. Predictions come as logits."""
        for part in self.parts.values():
            streams = [part[role].pieces() for role in ("x", "mid") if role in part]
            for sides in zip(*streams, strict=True):
                columns = [to_logits(sides[0], self.outputs)] if self.outputs else sides
                with np.errstate(over="ignore"):  # the data check reports the infinities
                    piece = np.concatenate(columns, axis=1, dtype=np.float32)
                yield piece

    def head(self) -> tuple[Array, Array] | None:
        if "head_weight" not in self.shared:
            return None
        weight = self.shared["head_weight"].read().astype(np.float32)
        bias = self.shared["head_bias"].read() if "head_bias" in self.shared else 0 * weight[:, 0]
        return weight, bias.astype(np.float32)


def open_feature_file(source: FeatureSource, problems: Problems) -> FeatureFile:
    arrays = arrays_of(source, problems)
    parts, shared = _by_split_and_role(arrays, source, problems), _shared(arrays)
    used = {array.name for part in (*parts.values(), shared) for array in part.values()}
    unused = [array.name for array in arrays if array.name not in used]
    parts = {s: p for s, p in parts.items() if any(a.shape[:1] != (0,) for a in p.values())}
    if not any("x" in part for part in parts.values()):
        wanted = (source.outputs or "logits or probabilities") if source.holds_predictions else "x"
        found = some([array.name for array in arrays]) or "nothing"
        raise InputError(
            f"{source.path} has no {wanted} rows. It holds {found}. "
            f"Write it with np.savez(path, {wanted.split()[0]}=values, y=labels)."
        )
    for part in parts.values():
        part |= _in_plain_shapes(part, source, problems)
    for fault in _shape_faults(parts, shared, unused):
        problems.error("Arrays that do not fit", fault, MEND)
    problems.stop_if_any()
    for name in unused:
        problems.warn(Finding("arrays_unused"), name)
    return FeatureFile(parts, shared, _outputs(source, parts, problems))


def _by_split_and_role(
    arrays: list[StoredArray], source: FeatureSource, problems: Problems
) -> dict[str, Part]:
    parts: dict[str, Part] = {split: {} for split in _PART_ORDER}
    for role, ranks in {"x": _value_names(source), **roles.SURE}.items():
        for split, array in roles.best_named(arrays, ranks):
            if (first := parts[split].setdefault(role, array)) is not array:
                case = f"{first.name} and {array.name}"
                problems.error("Arrays of one meaning", case, "Keep one.")
    # Names such as `patient` and `split` count only where they give a plain value for each row.
    for role in ("group", "split"):
        for split, array in roles.best_named(arrays, roles.PER_ROW[role][-1:]):
            values = parts[split].get("x")
            fits = values and array.shape == values.shape[:1] and not array.dtype.hasobject
            if fits and not (role == "split" and split):
                parts[split].setdefault(role, array)
    return parts


def _shared(arrays: list[StoredArray]) -> Part:
    names = {name: role for role, words in roles.SHARED.items() for name in words.split()}
    return {names[bare(array.name)]: array for array in arrays if bare(array.name) in names}


def _value_names(source: FeatureSource) -> Sequence[str]:
    if not source.holds_predictions:
        return roles.VALUES
    kinds = {"logits": roles.LOGITS, "probabilities": roles.PROBABILITIES}
    return [*([kinds[source.outputs]] if source.outputs else kinds.values()), roles.UNNAMED_OUTPUTS]


def _in_plain_shapes(part: Part, source: FeatureSource, problems: Problems) -> Part:
    """One-hot labels as positions, and predictions for two classes as one column."""
    changed, x, y = {}, part.get("x"), part.get("y")
    if y and len(y.shape) == 2 and y.shape[1] > 1:
        values = y.read()
        if not (np.isin(values, [0, 1]).all() and (values.astype(int).sum(axis=1) == 1).all()):
            fix = "frozencal takes one class a row, not multi-label data or soft labels."
            problems.error("Labels with several columns that are not one-hot", y.name, fix)
        changed["y"] = held(y.name, values.argmax(axis=1))
    if x and source.holds_predictions and len(x.shape) == 1:
        changed["x"] = held(x.name, x.read()[:, None])
    return changed


def _outputs(source: FeatureSource, parts: dict[str, Part], problems: Problems) -> Outputs | None:
    """As the key, the array or the file is named. The values never decide."""
    if source.outputs or not source.holds_predictions:
        return source.outputs
    for name in (next(iter(parts.values()))["x"].name, Path(source.path).stem):
        if re.search("logit|log.?prob", name, re.I):
            return "logits"
        if re.search("prob(?!e|l|ing)|softmax", name, re.I):
            return "probabilities"
    problems.warn(Finding("read_as_probabilities"))
    return "probabilities"


def _shape_faults(parts: dict[str, Part], shared: Part, unused: list[str]) -> Iterator[str]:
    if {"train", ""} <= parts.keys():
        yield f"{some([a.name for a in parts[''].values()])}: no split in the name, as train_x has"
        return
    models = {role: array for part in reversed(parts.values()) for role, array in part.items()}
    for split, part in parts.items():
        for role in ("x", "y", *models.keys() & {"mid"}):
            if role not in part:
                name = f"{split}_{role}".lstrip("_")
                where = _NO_LABELS if role == "y" else ""
                yield f"{name} is missing{did_you_mean(name, unused) or where}"
        for role, array in part.items():
            described = f"{array.name} has shape {array.shape}"
            if role not in ("x", "mid"):
                if not array.shape or array.shape[1:] not in ((), (1,)):
                    yield f"{described}, not one value a row"
            elif array.dtype.kind not in "fiub":
                yield f"{array.name} holds {array.dtype}, not numbers"
            elif len(array.shape) != 2 or not array.shape[1]:
                yield f"{described}, not (rows, features)"
            elif array.shape[1:] != models[role].shape[1:]:
                yield f"{described}, but {models[role].name} has {models[role].shape}"
            if "x" in part and array.shape[:1] != part["x"].shape[:1]:
                yield f"{described}, but {part['x'].name} has {part['x'].shape}"
    weight, bias = shared.get("head_weight"), shared.get("head_bias")
    if weight and "x" in models and weight.shape[1:] != models["x"].shape[1:]:
        yield f"{weight.name} has shape {weight.shape}, not (classes, width of {models['x'].name})"
    if bias and not (weight and bias.shape == weight.shape[:1]):
        yield f"{bias.name} has shape {bias.shape}, and needs a head_weight with as many rows"
    yield from (
        f"{a.name} holds no numbers" for a in (weight, bias) if a and a.dtype.kind not in "fiu"
    )

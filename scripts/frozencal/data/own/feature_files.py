"""Feature files: an .npz with `train_x`, `train_y` and the like."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from frozencal.data.folders import require_file
from frozencal.data.listing import Entry, Listing
from frozencal.data.names import bare, natural_order, split_named
from frozencal.data.own.npz import StoredArray, list_arrays
from frozencal.data.problems import Problems, some
from frozencal.errors import InputError, did_you_mean
from frozencal.records.arrays import Array
from frozencal.storage.freshness import require_unchanged

_ROLES = {
    "x": "x", "features": "x", "y": "y", "labels": "y", "label": "y", "mid": "mid",
    "id": "id", "ids": "id", "group": "group", "groups": "group",
    "domain": "domain", "domains": "domain",
}  # fmt: skip
_SHARED = {
    "classes": "classes", "classnames": "classes",
    "headweight": "head_weight", "headbias": "head_bias",
}  # fmt: skip
_PART_ORDER = ("train", "", "val", "test")  # plain `x` and `y` have no split
_MEND = "Save the file again with this mended."

Part = dict[str, StoredArray]


@dataclass(frozen=True)
class FeatureFile:
    """A file of sound shapes. Its rows are numbered on through its parts."""

    path: str
    parts: dict[str, Part]  # by split, then by role
    shared: Part
    unused: list[str]

    def width(self, role: str) -> int:
        part = next(iter(self.parts.values()))
        return part[role].shape[1] if role in part else 0

    def pieces(self) -> Iterator[Array]:
        """All rows in order, as float32 [some rows, final + middle]."""
        for part in self.parts.values():
            streams = [part[role].pieces() for role in ("x", "mid") if role in part]
            for sides in zip(*streams, strict=True):
                with np.errstate(over="ignore"):  # the data check reports the infinities
                    piece = np.concatenate(sides, axis=1, dtype=np.float32)
                yield piece

    def head(self) -> tuple[Array, Array] | None:
        if "head_weight" not in self.shared:
            return None
        weight = self.shared["head_weight"].read().astype(np.float32)
        bias = self.shared["head_bias"].read() if "head_bias" in self.shared else 0 * weight[:, 0]
        return weight, bias.astype(np.float32)


def open_feature_file(path: str) -> FeatureFile:
    require_file(path)
    require_unchanged(path)
    problems = Problems(path)
    parts: dict[str, Part] = {split: {} for split in _PART_ORDER}
    shared: Part = {}
    unused = []
    arrays = list_arrays(path)
    for array in arrays:
        split, role = _meaning(array.name)
        if not role:
            unused.append(array.name)
            continue
        first = (shared if split is None else parts[split]).setdefault(role, array)
        if first is not array:
            problems.error("Arrays of one meaning", f"{first.name} and {array.name}", "Keep one.")
    parts = {
        s: part for s, part in parts.items() if any(a.shape[:1] != (0,) for a in part.values())
    }
    if not parts.keys() & {"train", ""}:
        raise InputError(
            f"{path} has no train_x rows. It holds {some([a.name for a in arrays]) or 'nothing'}. "
            "Write it with np.savez(path, train_x=features, train_y=labels)."
        )
    for fault in _shape_faults(parts, shared, unused):
        problems.error("Arrays that do not fit", fault, _MEND)
    problems.stop_if_any()
    return FeatureFile(path, parts, shared, unused)


def _meaning(name: str) -> tuple[str | None, str]:
    """The split and role of `train_x`, `X_valid` or `x`. Shared arrays have the split None."""
    name = bare(name)
    for word, role in _ROLES.items():
        for rest in {name.removeprefix(word), name.removesuffix(word)} - {name}:
            if not rest or split_named(rest):
                return split_named(rest), role
    return None, _SHARED.get(name, "")


def _shape_faults(parts: dict[str, Part], shared: Part, unused: list[str]) -> Iterator[str]:
    if {"train", ""} <= parts.keys():
        yield f"{some([a.name for a in parts[''].values()])}: no split in the name, as train_x has"
        return
    models = {role: array for part in reversed(parts.values()) for role, array in part.items()}
    for split, part in parts.items():
        for role in ("x", "y", *models.keys() & {"mid"}):
            if role not in part:
                name = f"{split}_{role}".lstrip("_")
                yield f"{name} is missing{did_you_mean(name, unused)}"
        for role, array in part.items():
            described = f"{array.name} has shape {array.shape}"
            if role not in ("x", "mid"):
                if not array.shape or array.shape[1:] not in ((), (1,)):
                    yield f"{described}, not one value a row (for one-hot rows, save the argmax)"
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


def read_feature_file(path: str) -> Listing:
    file = open_feature_file(path)
    problems = Problems(path)
    for name in file.unused:
        problems.warn("Arrays that were not used", name)
    entries: list[Entry] = []
    for split, part in file.parts.items():
        rows = part["x"].shape[0]
        texts = {role: _texts(array) for role, array in part.items() if role not in ("x", "mid")}
        ids = texts.get("id") or [str(row) for row in range(rows)]
        groups, domains = (texts.get(role) or [""] * rows for role in ("group", "domain"))
        for row, label in enumerate(texts["y"]):
            if not label:
                problems.error("Rows without a label", f"{part['y'].name}[{row}]", _MEND)
            name = f"{split}/{ids[row]}".lstrip("/")
            entries.append(Entry(name, path, label, split, groups[row], domains[row], len(entries)))
    listing = Listing(entries, problems)
    _name_classes(file, listing)
    return listing


def _texts(array: StoredArray) -> list[str]:
    """Whole numbers lose their `.0`, and NaN is blank."""
    values = array.read().reshape(-1)
    if values.dtype.kind == "f":
        return [str(v).removesuffix(".0") if np.isfinite(v) else "" for v in values.tolist()]
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    return [str(value).strip() for value in values.tolist()]


def _name_classes(file: FeatureFile, listing: Listing) -> None:
    """Settle the classes and their order, which the head's rows must share."""
    problems, head = listing.problems, file.head()
    labels = sorted({entry.label for entry in listing.entries} - {""}, key=natural_order)
    if "classes" in file.shared:
        names = _texts(file.shared["classes"])
    elif head:
        names = [str(index) for index in range(len(head[0]))]
    else:
        names = labels
        if fractions := [
            label for label in labels if label.replace(".", "", 1).isdigit() and "." in label
        ]:
            problems.warn("Labels that are fractions, each taken as a class", some(fractions))
        if "-1" in labels and "0" in labels:
            problems.warn("A label taken as a class, not as unlabelled", "-1")
    repeats = Counter(names)
    listing.classes = [f"{n} ({i})" if repeats[n] > 1 else n for i, n in enumerate(names)]
    listing.names = {c: n for c, n in zip(listing.classes, names, strict=True) if c != n}

    # Labels are the classes themselves or positions in them. Where both fit, as with classes
    # "0", "1", "10", "2"..., numbers beside text are positions.
    by_name = {name: name for name in listing.classes}
    by_position = {str(index): name for index, name in enumerate(listing.classes)}
    arrays = next(iter(file.parts.values()))["y"], file.shared.get("classes")
    is_text = [array is not None and array.dtype.kind in "US" for array in arrays]
    readings = [by_position, by_name] if is_text == [False, True] else [by_name, by_position]
    meaning = max(readings, key=lambda known: len(known.keys() & labels))
    for label in labels:
        if label not in meaning:
            fix = f"Number them 0 to {len(names) - 1}, or list them all in `classes`, in order."
            problems.error("Labels that are no class", label, fix)
    listing.entries = [
        e._replace(label=meaning[e.label]) for e in listing.entries if e.label in meaning
    ]
    if head and len(head[0]) != len(names):
        case = f"head_weight has {len(head[0])} rows for {len(names)} classes"
        problems.error("Arrays that do not fit", case, _MEND)
    if head and not all(np.isfinite(array).all() for array in head):
        problems.error("Values that are not finite", "head_weight or head_bias", _MEND)

"""A file of features or predictions: which of its arrays are what, and its examples and classes."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from frozencal.arrays import Array, Streamed
from frozencal.data.array_files import StoredArray, held, list_arrays
from frozencal.data.columns import (
    FEATURE_SPELLINGS,
    FEATURES,
    NAME_THE_SPLITS,
    OUTPUTS,
    from_split_numbers,
    mostly,
    split_in,
)
from frozencal.data.feature_tables import table_arrays
from frozencal.data.folders import is_named_as_image
from frozencal.data.labels import LABEL_OR_LEAVE, check_listed, is_missing
from frozencal.data.manifest import Manifest
from frozencal.data.names import as_spelt_in, bare, natural_order, split_named
from frozencal.data.source import Entry, FeatureSource, Listing, Outputs, Problems, Source
from frozencal.errors import InputError, did_you_mean, some
from frozencal.features import unit_parts
from frozencal.findings import Finding
from frozencal.inputs import as_logits, checked_predictions, require_column_order

MEND = "Save the file again with this mended."

_NO_LABELS = "; name a file of labels under `labels`, or a column with `columns: {label: HEADER}`"
_PREDICTIONS_AT_ONCE = 1 << 22  # values
_PART_ORDER = ("train", "", "val", "test")  # plain `x` and `y` have no split
# The names that give an array its role whatever it holds. An array of `paths` is no id.
_SURE_NAMES = {
    "y": FEATURE_SPELLINGS["label"],
    "mid": ["mid"],
    "id": FEATURE_SPELLINGS["path"][:1],
    **{role: FEATURE_SPELLINGS[role][:1] for role in ("group", "domain")},
}
_SHARED_ROLE_OF = {
    "classes": "classes", "classnames": "classes",
    "headweight": "head_weight", "headbias": "head_bias",
}  # fmt: skip

Part = dict[str, StoredArray]  # by role


@dataclass(frozen=True)
class FeatureFile:
    """A file of sound shapes. Its rows are numbered on through its parts."""

    path: str
    parts: dict[str, Part]  # by split
    shared: Part
    outputs: Outputs | None  # what a file of predictions holds
    spare: Sequence[StoredArray] = ()  # arrays and columns that have no role

    @property
    def has_ids(self) -> bool:
        return any("id" in part for part in self.parts.values())

    def width(self, role: str) -> int:
        part = next(iter(self.parts.values()))
        stored = part[role].shape[1] if role in part else 0
        return 2 if self.outputs and stored == 1 else stored

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the features, if a table gives them."""
        return () if self.outputs else next(iter(self.parts.values()))["x"].columns

    def pieces(self) -> Iterator[Array]:
        """All rows in order, as float32 [some rows, final + middle]. Predictions come as logits."""
        for part in self.parts.values():
            streams = [part[role].pieces() for role in ("x", "mid") if role in part]
            if self.outputs:
                streams = [_logits(f"{self.path}: {part['x'].name}", part["x"], self.outputs)]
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


def _logits(name: str, array: StoredArray, outputs: Outputs) -> Iterator[Array]:
    """Rows that are not finite stay so, for the data check to report or skip."""
    step = _PREDICTIONS_AT_ONCE // array.shape[1]
    for number, piece in enumerate(array.pieces(step)):
        is_finite = np.asarray((piece < np.inf).all(axis=1) & (piece > -np.inf).any(axis=1))
        logits = np.full((len(piece), max(2, piece.shape[1])), np.nan)
        if is_finite.any():
            stand_ins = np.where(is_finite[:, None], piece, piece[is_finite.argmax()])
            place = f"{name}[{number * step}:]" if number else name
            table = checked_predictions(place, stand_ins, outputs, "`outputs: {}`")
            logits[is_finite] = as_logits(table, outputs)[is_finite]
        yield logits


def open_feature_file(source: FeatureSource, problems: Problems) -> FeatureFile:
    arrays = arrays_of(source, problems)
    parts, shared = _by_split_and_role(arrays, source, problems), _shared(arrays)
    used = {array.name for part in (*parts.values(), shared) for array in part.values()}
    spare = [array for array in arrays if array.name not in used]
    unused = [array.name for array in spare]
    parts = {s: p for s, p in parts.items() if any(a.shape[:1] != (0,) for a in p.values())}
    shapes = [part["x"].shape for part in parts.values() if "x" in part]
    if not any(len(s) < 3 and (source.holds_predictions or s[1:] != (1,)) for s in shapes):
        _refuse_images(source.path, arrays)
    if not any("x" in part for part in parts.values()):
        wanted = (source.outputs or "logits or probabilities") if source.holds_predictions else "x"
        found = some([array.name for array in arrays]) or "nothing"
        raise InputError(
            f"{source.path} has no {wanted} rows. It holds {found}. "
            f"Write it with np.savez(path, {wanted.split()[0]}=values, y=labels)."
        )
    for part in parts.values():
        if source.ignores_splits:
            part.pop("split", None)
        part |= _in_plain_shapes(part, source, problems)
    for fault in _shape_faults(parts, shared, unused):
        problems.error("Arrays that do not fit", fault, MEND)
    problems.stop_if_any()
    for name in unused:
        problems.warn(Finding("arrays_unused"), name)
    return FeatureFile(source.path, parts, shared, _outputs(source, parts, problems), spare)


def _refuse_images(path: str, arrays: list[StoredArray]) -> None:
    for array in arrays:
        sides = sorted(array.shape[1:])
        if len(sides) in (2, 3) and sides[-2] >= 8 and (len(sides) == 2 or sides[0] <= 4):
            raise InputError(
                f"{path}: {array.name} has shape {array.shape}, as the pixels of images have. Save "
                "them as image files in class folders, or give one vector of features for each."
            )
        is_text = array.dtype.kind == "U" and len(array.shape) == 1
        if is_text and mostly(map(is_named_as_image, _texts(array))):
            raise InputError(
                f"{path} is a list of images, and holds no features. Give one table with a row "
                "for each image, under the header `path,label`."
            )


def _by_split_and_role(
    arrays: list[StoredArray], source: FeatureSource, problems: Problems
) -> dict[str, Part]:
    parts: dict[str, Part] = {split: {} for split in _PART_ORDER}
    for role, ranks in {"x": _value_names(source), **_SURE_NAMES}.items():
        for split, array in _best_named(arrays, ranks):
            if (first := parts[split].setdefault(role, array)) is not array:
                case = f"{first.name} and {array.name}"
                problems.error("Arrays of one meaning", case, "Keep one.")
    # Names such as `patient` and `split` count only where they give a plain value for each row.
    for role in ("group", "split"):
        for split, array in _best_named(arrays, FEATURE_SPELLINGS[role]):
            values = parts[split].get("x")
            fits = values and array.shape == values.shape[:1] and not array.dtype.hasobject
            if fits and not (role == "split" and split):
                parts[split].setdefault(role, array)
    return parts


def _best_named(arrays: list[StoredArray], ranks: Sequence[str]) -> list[tuple[str, StoredArray]]:
    """The arrays of the best rank that any has, each with its split."""
    for words in ranks:
        named = [(split_in(array.name, words), array) for array in arrays]
        if found := [(split, array) for split, array in named if split is not None]:
            return found
    return []


def _shared(arrays: list[StoredArray]) -> Part:
    """The arrays that belong to no split, by role."""
    return {role: array for array in arrays if (role := _SHARED_ROLE_OF.get(bare(array.name)))}


def _value_names(source: FeatureSource) -> Sequence[str]:
    if not source.holds_predictions:
        return FEATURES
    return [OUTPUTS[source.outputs], OUTPUTS[""]] if source.outputs else [*OUTPUTS.values()]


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
        changed["x"] = x = held(x.name, x.read()[:, None])
    is_single = x and source.holds_predictions and x.shape[1:] == (1,) and x.dtype.kind in "fiub"
    if x and is_single and not (x.read() != np.round(x.read().astype(float))).any():
        fix = "Save a logit or a probability for each class."
        problems.error("Predicted labels in place of scores", x.name, fix)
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
    # The first array of each role, which the others must match.
    firsts = {role: array for part in reversed(parts.values()) for role, array in part.items()}
    for split, part in parts.items():
        for role in ("x", "y", *firsts.keys() & {"mid"}):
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
            elif array.shape[1:] != firsts[role].shape[1:]:
                yield f"{described}, but {firsts[role].name} has {firsts[role].shape}"
            if "x" in part and array.shape[:1] != part["x"].shape[:1]:
                yield f"{described}, but {part['x'].name} has {part['x'].shape}"
    weight, bias = shared.get("head_weight"), shared.get("head_bias")
    if weight and "x" in firsts and weight.shape[1:] != firsts["x"].shape[1:]:
        yield f"{weight.name} has shape {weight.shape}, not (classes, width of {firsts['x'].name})"
    if bias and not (weight and bias.shape == weight.shape[:1]):
        yield f"{bias.name} has shape {bias.shape}, and needs a head_weight with as many rows"
    yield from (
        f"{a.name} holds no numbers" for a in (weight, bias) if a and a.dtype.kind not in "fiu"
    )


# The arrays of a feature file, together with those of its separate file of labels.


def arrays_of(source: FeatureSource, problems: Problems) -> list[StoredArray]:
    """Labels follow the order of the rows, or are matched by id if both files have ids."""
    arrays = _file_arrays(source.path, "x", source, problems)
    if not source.labels:
        return arrays
    labels = _file_arrays(source.labels, "y", source, problems)
    ours, theirs = (_best_named(side, FEATURE_SPELLINGS["path"]) for side in (arrays, labels))
    if len(ours) == len(theirs) == 1:
        ids = theirs[0][1]
        order = _order(_texts(ours[0][1]), _texts(ids), source)
        labels = [
            held(array.name, array.read()[order]) if array.shape[:1] == ids.shape[:1] else array
            for array in labels
            if array is not ids
        ]
    replaced = {array.name for array in labels if not array.name.startswith("column ")}
    return [array for array in arrays if array.name not in replaced] + labels


def _order(wanted: list[str], ids: list[str], source: FeatureSource) -> list[int]:
    if wanted == ids:
        return list(range(len(ids)))
    position = {name: row for row, name in enumerate(ids)}
    absent = sorted(set(wanted) - position.keys())
    if absent or len(position) < len(ids):
        cause = f"lacks the ids {some(absent)}" if absent else "repeats an id"
        raise InputError(f"{source.labels} {cause}. It needs each id of {source.path} once.")
    return [position[name] for name in wanted]


def _file_arrays(
    path: str, name: str, source: FeatureSource, problems: Problems
) -> list[StoredArray]:
    """A file's only array is what the file was given as, its `name`, whatever it is called."""
    arrays = list_arrays(path)
    arrays = table_arrays(path, source, problems) if arrays is None else arrays
    known = " ".join([*FEATURES, OUTPUTS["logits"], OUTPUTS["probabilities"], *_SURE_NAMES["y"]])
    if len(arrays) == 1 and split_in(arrays[0].name, known) is None:
        return [replace(arrays[0], name=name)]
    return [array if array.name else replace(array, name=name) for array in arrays]


# The examples and classes of a file of features or predictions.


def read_feature_rows(source: Source) -> Listing:
    stored = source.feature_source
    assert stored
    problems = Problems(stored.path)
    file = open_feature_file(stored, problems)
    if source.needs_training_rows and not (source.resplit or file.parts.keys() & {"train", ""}):
        raise InputError(
            f"{stored.path} has no train_x rows. Add them, or name it under shift.test_on alone."
        )
    labels = {split: _texts(part["y"]) for split, part in file.parts.items()}
    files = {"values": stored.path} | ({"labels": stored.labels} if stored.labels else {})
    listing = Listing([], problems, files=files, feature_file=file)
    class_of = _name_classes(file, set().union(*labels.values()) - {""}, listing, source)

    start = 0
    for split, part in file.parts.items():
        classes = [class_of.get(label, "") for label in labels[split]]
        entries = _entries(stored.path, split, part, file.spare, classes, start, problems)
        listing.entries += [entry for entry in entries if entry.label]
        for row in (row for row, name in enumerate(classes) if not name):
            place, label = f"{part['y'].name}[{row}]", labels[split][row]
            if label in class_of or (source.classes and not label):
                problems.warn(Finding("rows_without_class"), f'{place}: "{label}"')
            elif not label:
                problems.error("Rows without a label", place, LABEL_OR_LEAVE)
        start += len(classes)
    if file.outputs:
        _check_predictions(file, listing)
    if source.exclude:
        kept = [entry for entry in listing.entries if not source.excludes(entry.id)]
        listing.entries, listing.excluded = kept, len(listing.entries) - len(kept)
    return listing


def _check_predictions(file: FeatureFile, listing: Listing) -> None:
    """Reading them checks their values. Their columns must also fit the labels."""
    likeliest = np.concatenate([piece.argmax(axis=1) for piece in file.pieces()])
    if listing.entries and not listing.problems.errors:
        position = {name: index for index, name in enumerate(listing.classes)}
        rows, labels = np.array([(e.row, position[e.label]) for e in listing.entries]).T
        fix = (
            f"List the classes in the order of the columns of {file.path}, as "
            "`classes: [A, B, ...]`. If the file has names for them, correct those."
        )
        require_column_order(likeliest[rows], labels, listing.classes, fix)


def _entries(
    path: str,
    split: str,
    part: Part,
    spare: Sequence[StoredArray],
    classes: list[str],
    start: int,
    problems: Problems,
) -> Iterator[Entry]:
    rows = len(classes)
    ids = _texts(part["id"]) if "id" in part else map(str, range(rows))
    groups, domains = (_texts(part[r]) if r in part else [""] * rows for r in ("group", "domain"))
    splits = [split] * rows
    if "split" in part:
        written = from_split_numbers(_texts(part["split"]), problems)
        splits = list(map(split_named, written))
        for text in sorted({text for text in written if text and not split_named(text)}):
            problems.error("Unknown splits", f'"{text}"', NAME_THE_SPLITS)
    names = [f"{split}/{name}".lstrip("/") for name in ids]
    columns = names, [path] * rows, classes, splits, groups, domains, itertools.count(start)
    others = [_texts(a) for a in spare if a.shape == (rows,) and a.dtype.kind in "iufUS"]
    by_row = zip(*others, strict=True) if others else itertools.repeat(())
    return itertools.starmap(Entry, zip(*columns, itertools.repeat(0), by_row, strict=False))


def _texts(array: StoredArray) -> list[str]:
    """Whole numbers lose their `.0`, and NaN is blank."""
    values = array.read().reshape(-1)
    if values.dtype.kind == "f":
        return [str(v).removesuffix(".0") if np.isfinite(v) else "" for v in values.tolist()]
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    return [str(value).strip() for value in values.tolist()]


def _name_classes(
    file: FeatureFile, found: set[str], listing: Listing, source: Source
) -> dict[str, str]:
    """Settle the classes, if they must follow the head's rows, the outputs' columns or a list.

    Returns the class that each label means, which is "" if its rows are left out.
    """
    problems, head = listing.problems, file.head()
    labels = sorted((n for n in found if not is_missing(n, source)), key=natural_order)
    names = _texts(file.shared["classes"]) if "classes" in file.shared else []
    names, listed = (as_spelt_in(labels, each) for each in (names, source.listed_classes))
    # The user's list gives the order, unless the file names these classes itself.
    is_listed = bool(listed) and (not set(listed) <= set(names) or "".join(names).isdecimal())
    names = listed if is_listed else names
    if file.outputs:
        names = _classes_of_columns(names, labels, file.width("x"), problems)
    elif head and not names:
        names = [str(index) for index in range(len(head[0]))]
    elif not names:
        return {label: label for label in found}
    repeats = Counter(names)
    listing.classes = [f"{n} ({i})" if repeats[n] > 1 else n for i, n in enumerate(names)]
    listing.names = {c: n for c, n in zip(listing.classes, names, strict=True) if c != n}

    # Labels are the classes themselves or positions in them. Where both fit, as with classes
    # "0", "1", "10", "2"..., numbers beside text are positions.
    by_name = {name: name for name in listing.classes}
    by_position = {str(index): name for index, name in enumerate(listing.classes)}
    arrays = next(iter(file.parts.values()))["y"], file.shared.get("classes")
    is_text = [array is not None and array.dtype.kind in "US" for array in arrays]
    are_positions = is_text == [False, True] and not is_listed
    readings = [by_position, by_name] if are_positions else [by_name, by_position]
    reading = max(readings, key=lambda known: len(known.keys() & found))
    class_of = dict.fromkeys(found - set(labels), "") | reading
    for label in (label for label in labels if label not in class_of):
        if label == "-1" or (listed and reading is by_name):
            class_of[label] = ""
        else:
            fix = f"Number them 0 to {len(names) - 1}, or list them all in `classes`, in order."
            problems.error("Labels that are no class", label, fix)
    if listed:
        class_of = {label: name if name in listed else "" for label, name in class_of.items()}
    if listed and reading is by_name:
        check_listed(listed, found, problems)
    if head and len(head[0]) != len(names):
        case = f"head_weight has {len(head[0])} rows for {len(names)} classes"
        problems.error("Arrays that do not fit", case, MEND)
    if head and not all(np.isfinite(array).all() for array in head):
        problems.error("Values that are not finite", "head_weight or head_bias", MEND)
    return class_of


def _classes_of_columns(
    given: list[str], labels: list[str], width: int, problems: Problems
) -> list[str]:
    positions = [str(index) for index in range(width)]
    if len(given) == 1 and width == 2:  # a single column is about the second class
        both = positions if set(labels) <= set(positions) else labels
        given = sorted(both, key=given.__contains__) if given[0] in both else []
    if given and len(given) != width:
        problems.error("Arrays that do not fit", f"{len(given)} classes for {width} columns", MEND)
    is_numbered = not given or (given == positions and not set(labels) & set(positions))
    if not is_numbered or set(labels) <= set(positions) or len(labels) != width:
        return given or positions
    names = labels if all(label.lstrip("-").isdigit() for label in labels) else sorted(labels)
    problems.warn(Finding("column_order_guessed", classes=names))
    return names


# One set of a user's feature file, as the encoders would give it.


@dataclass(frozen=True)
class Precomputed:
    values: Streamed
    final_width: int
    head: tuple[Array, Array] | None
    warnings: list[Finding]
    columns: Sequence[str]


def read_precomputed(
    selected: Manifest, *, normalize: bool = False, columns: Sequence[str] = ()
) -> Precomputed:
    """The manifest's rows, with these `columns` of a table if any are given.

    `normalize` scales the final and middle parts to unit length.
    """
    source = selected.feature_source
    assert source
    file = open_feature_file(source, Problems(source.path))
    rows = selected.rows["row"].to_numpy()
    head, warnings = file.head(), selected.warnings
    if head and normalize:
        head, warnings = None, [*warnings, Finding("head_unused")]
    final, pieces = len(columns) or file.width("x"), _selected_pieces(file, rows)
    if columns:
        order = [*map(file.columns.index, columns)]
        pieces = (piece[:, order] for piece in pieces)
    if normalize:
        pieces = (unit_parts(piece, final) for piece in pieces)
    values = Streamed((len(rows), final + file.width("mid")), np.float32, pieces)
    return Precomputed(values, final, head, warnings, columns or file.columns)


def _selected_pieces(file: FeatureFile, rows: Array) -> Iterator[Array]:
    """`rows` ascend, since a feature file's manifest keeps the file's order."""
    start = 0
    for piece in file.pieces():
        first, last = np.searchsorted(rows, [start, start + len(piece)])
        yield piece[rows[first:last] - start]
        if last == len(rows):
            return
        start += len(piece)

"""Label any number of images, a batch at a time, into a CSV file. A broken run goes on."""

import io
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from frozencal import __version__
from frozencal.arrays import Array
from frozencal.data.folders import UnreadableImageError
from frozencal.errors import printable, some
from frozencal.files import PathLike, digest, file_digest, require_unchanged_code
from frozencal.model.cases import Cases, groups_by_pattern
from frozencal.model.drift import Drift
from frozencal.model.model import Model
from frozencal.model.reader import IMAGES_AT_ONCE
from frozencal.model.rules import ANSWER_COLUMNS, as_text
from frozencal.progress import Progress
from frozencal.spreadsheets import csv_text

_UNREADABLE = {"label": "", "abstain": True, "unfamiliar": False, "reason": "unreadable"}
_ANSWERS = (*ANSWER_COLUMNS[:3], "problem", *ANSWER_COLUMNS[3:])
COLUMNS = {"image": ("path", *_ANSWERS), "group": ("group", "images", *_ANSWERS)}
UNFINISHED = ".unfinished"  # ends the name of the folder that holds a run's work so far
_BATCH_SUFFIX = ".batch"  # of the files in it

# For each answer, the path or group that it goes by, and its images.
Batch = list[tuple[str, list[Path]]]


@dataclass(frozen=True)
class _LabelledBatch:
    """All that the file and the closing verdict need of one batch."""

    text: str
    reasons: list[str]
    drift_scores: dict[str, list[float]]


def write_labels(
    output: PathLike,
    model: Model,
    files: Sequence[Path],
    root: Path | None,
    group_pattern: str | None = None,
) -> tuple[Counter[str], Drift | None]:
    """As `stream_labels`, to a file that appears once it is whole.

    Until then a folder beside it holds the finished batches, so that the next run can go on.
    """
    batches, folder = _batches(model, files, root, group_pattern), Path(f"{output}{UNFINISHED}")
    rows = io.StringIO()
    try:
        found = _write(rows, model, _resumed(model, batches, root, folder))
        text, whole = rows.getvalue(), folder / f"{os.urandom(8).hex()}{_BATCH_SUFFIX}"
        folder.mkdir(exist_ok=True)  # another run may have finished meanwhile
        # Without the mark, Excel garbles accents.
        whole.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))
        require_unchanged_code()
        whole.replace(output)
    except OSError as error:
        error.filename = error.filename or str(folder)  # a full disk names no file by itself
        raise
    for file in folder.glob(f"*{_BATCH_SUFFIX}"):
        file.unlink(missing_ok=True)
    with suppress(OSError):  # it holds a file of the user's
        folder.rmdir()
    return found


def stream_labels(
    stream: TextIO,
    model: Model,
    files: Sequence[Path],
    root: Path | None,
    group_pattern: str | None = None,
) -> tuple[Counter[str], Drift | None]:
    """Write a row an image, with its path from `root` if given, or a row a case.

    Returns how often each `reason` occurred; "" is an answer. And the images' drift, if the
    model can tell.
    """
    batches = _with_progress(_batches(model, files, root, group_pattern))
    return _write(stream, model, (_label(model, batch, root) for batch in batches))


def _write(
    stream: TextIO, model: Model, batches: Iterator[_LabelledBatch]
) -> tuple[Counter[str], Drift | None]:
    header = ",".join(COLUMNS[model.promise.answer_for]) + "\n"
    reasons: Counter[str] = Counter()
    scores: dict[str, list[Array]] = {}
    for batch in batches:
        text = batch.text if reasons else header + batch.text
        stream.write(printable(text) if stream.isatty() else text)
        stream.flush()
        reasons.update(batch.reasons)
        for name, values in batch.drift_scores.items():
            scores.setdefault(name, []).append(np.array(values))
    joined = {name: np.concatenate(each) for name, each in scores.items()}
    return reasons, model.drift_from(joined) if model.held_out and joined else None


def _batches(
    model: Model, files: Sequence[Path], root: Path | None, group_pattern: str | None
) -> list[Batch]:
    """A case stays whole, wherever its files lie."""
    groups = groups_by_pattern(files, root, group_pattern) if group_pattern else None
    if cases := model.cases(groups, len(files)):
        answers: Batch = [(_as_unicode(name), []) for name in cases.names]
        for case, file in zip(cases.of_row, files, strict=True):
            answers[case][1].append(file)
    else:
        answers = [(_shown(file, root), [file]) for file in files]
    batches: list[Batch] = []
    room = 0
    for name, own in answers:
        if room <= 0:
            batches.append([])
            room = IMAGES_AT_ONCE
        batches[-1].append((name, own))
        room -= len(own)
    return batches


def _files_of(*batches: Batch) -> list[Path]:
    return [file for batch in batches for _, own in batch for file in own]


def _with_progress(batches: Sequence[Batch], doing: str = "Labelling") -> Iterator[Batch]:
    with Progress(len(_files_of(*batches)), doing) as bar:
        for batch in batches:
            yield batch
            bar.update(len(_files_of(batch)))


def _label(model: Model, batch: Batch, root: Path | None) -> _LabelledBatch:
    """A case is answered from those of its images that can be read."""
    features, problems = _encode(model, _files_of(batch))
    counts = np.array([sum(file not in problems for file in own) for _, own in batch])
    readable = counts[counts > 0]
    cases = Cases(np.arange(len(readable)).repeat(readable)) if model.pooling else None
    answers = iter(model.decisions(features, cases).table(model.classes).to_dict("records"))
    columns, rows = COLUMNS[model.promise.answer_for], []
    for (name, own), count in zip(batch, counts, strict=True):
        causes = [
            f"{_shown(file, root)}: {problems[file]}" if cases else problems[file]
            for file in own
            if file in problems
        ]
        about = {columns[0]: name, "images": count, "problem": some(causes, "; ")}
        rows.append((next(answers) if count else _UNREADABLE) | about)
    table = pd.DataFrame(rows, columns=columns)
    scores = {name: each.tolist() for name, each in model.drift_scores(features, cases).items()}
    return _LabelledBatch(csv_text(as_text(table), header=False), table["reason"].tolist(), scores)


def _encode(model: Model, files: Sequence[Path]) -> tuple[Array, dict[Path, str]]:
    """The features of the readable images, and why the others are not."""
    reader, layout, problems = model.images(), model.about.features, {}
    features = [np.empty((0, layout.final_width + layout.middle_width), np.float32)]
    for start in range(0, len(files), IMAGES_AT_ONCE):
        pixels = []
        for file in files[start : start + IMAGES_AT_ONCE]:
            try:
                pixels.append(reader.pixels(file))
            except UnreadableImageError as error:
                problems[file] = error.cause
        if pixels:
            features.append(layout.prepare(reader.encoder.encode_pixels(np.stack(pixels))))
    return np.concatenate(features), problems


def _shown(file: Path, root: Path | None) -> str:
    return _as_unicode((file.relative_to(root) if root else file).as_posix())


def _as_unicode(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


# Going on where a run stopped.


def _resumed(
    model: Model, batches: Sequence[Batch], root: Path | None, folder: Path
) -> Iterator[_LabelledBatch]:
    """Each batch is kept under a hash of the model and of its images' names and contents."""
    identity, done = _identity(model), 0

    def file_of(batch: Batch) -> Path:
        images = [[name, [[_shown(f, root), _content(f)] for f in own]] for name, own in batch]
        return folder / f"{digest([identity, images])}{_BATCH_SUFFIX}"

    while done < len(batches) and (kept := _read(file_of(batches[done]))):
        done += 1
        yield kept
    if done:
        counts = f"{len(_files_of(*batches[:done])):,} of {len(_files_of(*batches)):,}"
        print(f"Going on after {counts} images, labelled earlier.", file=sys.stderr, flush=True)
    for batch in _with_progress(batches[done:], "Labelling the rest" if done else "Labelling"):
        file = file_of(batch)
        if not (labelled := _read(file)):
            labelled = _label(model, batch, root)
            folder.mkdir(parents=True, exist_ok=True)
            if file_of(batch) == file:  # no image changed while it was read
                file.write_text(json.dumps(vars(labelled)))
        yield labelled


def _read(file: Path) -> _LabelledBatch | None:
    """None also for a file that a kill cut short."""
    with suppress(OSError, ValueError):
        return _LabelledBatch(**json.loads(file.read_bytes()))
    return None


def _identity(model: Model) -> str:
    """Some logits stand in for what a card may not pin down, such as a plugin's code."""
    trial = np.random.default_rng(0).normal(size=(3, model.about.features.width))
    computed_with = [str(model.images().encoder.device), __version__, version("torch")]
    return digest([model.card, model.logits(trial).tolist(), computed_with])


def _content(file: Path) -> str:
    try:
        return file_digest(file)
    except OSError as error:
        return str(error.strerror)

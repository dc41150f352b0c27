"""Label any number of images, a batch at a time, into a CSV file."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from frozencal.arrays import Array
from frozencal.data.folders import UnreadableImageError
from frozencal.errors import printable
from frozencal.files import PathLike, atomic
from frozencal.model.drift import Drift
from frozencal.model.model import Model
from frozencal.model.reader import IMAGES_AT_ONCE
from frozencal.model.rules import ANSWER_COLUMNS, as_text
from frozencal.progress import Progress
from frozencal.spreadsheets import csv_text

_UNREADABLE = {"label": "", "abstain": True, "unfamiliar": False, "reason": "unreadable"}
COLUMNS = ("path", *ANSWER_COLUMNS[:3], "problem", *ANSWER_COLUMNS[3:])


def holds_labels(file: Path) -> bool:
    """Whether `write_labels` wrote this file."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.readline().rstrip() == ",".join(COLUMNS)


def write_labels(
    output: PathLike, model: Model, files: Sequence[Path], root: Path | None
) -> tuple[Counter[str], Drift | None]:
    """As `stream_labels`, to a file that appears once it is whole."""
    is_ascii = all(str(text).isascii() for text in [*model.classes, *files])
    encoding = "utf-8" if is_ascii else "utf-8-sig"  # without the mark, Excel garbles accents
    with atomic(output) as partial, partial.open("w", encoding=encoding, newline="") as stream:
        return stream_labels(stream, model, files, root)


def stream_labels(
    stream: TextIO, model: Model, files: Sequence[Path], root: Path | None
) -> tuple[Counter[str], Drift | None]:
    """Write a row an image, with its path from `root` if given.

    Returns how often each `reason` occurred; "" is an answer. And the images' drift, if the
    model can tell.
    """
    reasons: Counter[str] = Counter()
    scores = []
    with Progress(len(files), "Labelling") as bar:
        for start in range(0, len(files), IMAGES_AT_ONCE):
            batch = files[start : start + IMAGES_AT_ONCE]
            features, problems = _encode(model, batch)
            answers = iter(model.decisions(features).table(model.classes).to_dict("records"))
            rows = [
                (_UNREADABLE if file in problems else next(answers))
                | {"path": _shown(file, root), "problem": problems.get(file, "")}
                for file in batch
            ]
            table = pd.DataFrame(rows, columns=COLUMNS)
            text = csv_text(as_text(table), header=start == 0)
            stream.write(printable(text) if stream.isatty() else text)
            stream.flush()
            reasons.update(table["reason"])
            scores.append(model.drift_scores(features))
            bar.update(len(table))
    joined = {name: np.concatenate([each[name] for each in scores]) for name in scores[0]}
    return reasons, model.drift_from(joined) if model.held_out else None


def _encode(model: Model, files: Sequence[Path]) -> tuple[Array, dict[Path, str]]:
    """The features of the readable images, and why the others are not."""
    reader, layout, pixels, problems = model.images(), model.about.features, [], {}
    for file in files:
        try:
            pixels.append(reader.pixels(file))
        except UnreadableImageError as error:
            problems[file] = error.cause
    if not pixels:
        return np.empty((0, layout.final_width + layout.middle_width), np.float32), problems
    return layout.prepare(reader.encoder.encode_pixels(np.stack(pixels))), problems


def _shown(file: Path, root: Path | None) -> str:
    return os.fsencode((file.relative_to(root) if root else file).as_posix()).decode(
        errors="replace"
    )

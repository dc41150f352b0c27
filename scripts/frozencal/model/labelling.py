"""Label any number of images, a batch at a time, into a CSV file."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from frozencal.data.folders import UnreadableImageError
from frozencal.files import PathLike, atomic
from frozencal.model.model import Model
from frozencal.model.reader import IMAGES_AT_ONCE, progress
from frozencal.model.rules import ANSWER_COLUMNS, as_text
from frozencal.spreadsheets import csv_text

_UNREADABLE = {"label": "", "abstain": True, "unfamiliar": False, "reason": "unreadable"}
COLUMNS = ("path", *ANSWER_COLUMNS[:3], "problem", *ANSWER_COLUMNS[3:])


def holds_labels(file: Path) -> bool:
    """Whether `write_labels` wrote this file."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.readline().rstrip() == ",".join(COLUMNS)


def write_labels(
    output: PathLike, model: Model, files: Sequence[Path], root: Path | None
) -> Counter[str]:
    """As `stream_labels`, to a file that appears once it is whole."""
    is_ascii = all(str(text).isascii() for text in [*model.classes, *files])
    encoding = "utf-8" if is_ascii else "utf-8-sig"  # without the mark, Excel garbles accents
    with atomic(output) as partial, partial.open("w", encoding=encoding, newline="") as stream:
        return stream_labels(stream, model, files, root)


def stream_labels(
    stream: TextIO, model: Model, files: Sequence[Path], root: Path | None
) -> Counter[str]:
    """Write a row an image, with its path from `root` if given.

    Returns how often each `reason` occurred; "" is an answer.
    """
    reasons: Counter[str] = Counter()
    with progress(len(files), "Labelling") as bar:
        for start in range(0, len(files), IMAGES_AT_ONCE):
            table = pd.DataFrame(
                _rows(model, files[start : start + IMAGES_AT_ONCE], root), columns=COLUMNS
            )
            stream.write(csv_text(as_text(table), header=start == 0))
            stream.flush()
            reasons.update(table["reason"])
            bar.update(len(table))
    return reasons


def _rows(model: Model, files: Sequence[Path], root: Path | None) -> Iterator[dict[str, object]]:
    """An unreadable image abstains, with the cause under `problem`."""
    reader, pixels, problems = model.images(), [], {}
    for file in files:
        try:
            pixels.append(reader.pixels(file))
        except UnreadableImageError as error:
            problems[file] = error.cause
    features = reader.encoder.encode_pixels(np.stack(pixels)) if pixels else None
    answers = iter(model.predict(features=features).to_dict("records") if pixels else [])
    for file in files:
        path = os.fsencode((file.relative_to(root) if root else file).as_posix()).decode(
            errors="replace"
        )
        row = _UNREADABLE if file in problems else next(answers)
        yield row | {"path": path, "problem": problems.get(file, "")}

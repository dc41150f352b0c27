"""Label any number of images, a batch at a time, into a CSV file."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import pandas as pd

from frozencal.data.folders import UnreadableImageError
from frozencal.files import PathLike, atomic
from frozencal.model.model import Model
from frozencal.model.reader import IMAGES_AT_ONCE, progress
from frozencal.spreadsheets import csv_text

_UNREADABLE = {
    "label": "",
    "confidence": None,
    "abstain": True,
    "problem": "",
    "unfamiliar": False,
    "reason": "unreadable",
    "label_set": "",
}
COLUMNS = ("path", *_UNREADABLE)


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
            table = pd.DataFrame(_rows(model, files[start : start + IMAGES_AT_ONCE], root))
            stream.write(csv_text(table[list(COLUMNS)], header=start == 0))
            stream.flush()
            reasons.update(table["reason"])
            bar.update(len(table))
    return reasons


def _rows(model: Model, files: Sequence[Path], root: Path | None) -> Iterator[dict[str, object]]:
    """An unreadable image abstains, with the cause under `problem`."""
    pixels, problems = [], {}
    for file in files:
        try:
            pixels.append(model.fit(file))
        except UnreadableImageError as error:
            problems[file] = error.cause
    decided = model.predict(features=model.encode_fitted(pixels)) if pixels else pd.DataFrame()
    answers = iter(decided.to_dict("records"))
    for file in files:
        path = os.fsencode((file.relative_to(root) if root else file).as_posix()).decode(
            errors="replace"
        )
        if file in problems:
            yield _UNREADABLE | {"path": path, "problem": problems[file]}
        else:
            row = next(answers)
            names = row["label_set"]
            label_set = "" if names is None else json.dumps(names, ensure_ascii=False)
            yield row | {"path": path, "problem": "", "label_set": label_set}

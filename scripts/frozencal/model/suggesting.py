"""Which unlabelled images are most worth labelling (active learning), as a table to fill in."""

import heapq
import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from frozencal.arrays import Array
from frozencal.errors import InputError
from frozencal.files import PathLike
from frozencal.model.familiarity import ROUNDING
from frozencal.model.memory import labelled_ids, recognised
from frozencal.model.rules import probabilities_of
from frozencal.neighbours import pieces, sample, unit_length, whiten
from frozencal.relatives import ROWS_A_DIRECTION, WIDE_ENOUGH, sketch

if TYPE_CHECKING:
    from PIL.Image import Image

    from frozencal.model.model import Model

_SHORTLIST, _SHORTLIST_A_PICK = 2048, 4
# A near copy lies within this share of the usual distance to the nearest of a few other images.
_COPY_DISTANCE, _DRAWN_ROWS = 0.6, 32


def require_count(count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
        raise InputError(f"count must be a whole number of at least 1, not {count!r}.")


def suggest(
    model: "Model", features: Array, pictures: "Sequence[PathLike | Image] | None", count: int
) -> pd.DataFrame:
    """Shortlist the rows of the smallest margin, and take those that best stand for the others."""
    if not len(features):
        raise InputError("features has no rows.")
    logits = model.logits(features)
    margins = np.diff(np.partition(logits, -2, axis=1)[:, -2:], axis=1).ravel()
    order = np.argsort(margins, kind="stable")
    order = order[~recognised(model, labelled_ids(model), features, pictures)[order]]
    directions = unit_length(features[:, : model.about.features.final_width])
    labelled = directions[:0] if model.reference is None else model.reference
    shortlist = _distinct(directions, labelled, order, max(_SHORTLIST, _SHORTLIST_A_PICK * count))
    chosen = shortlist[_covering(directions[shortlist], labelled, count)]

    probabilities = probabilities_of(logits[chosen])
    columns = {
        "label": "",
        "guess": [model.classes[label] for label in probabilities.argmax(axis=1)],
        "confidence": probabilities.max(axis=1),
    }
    table = pd.DataFrame(columns, index=chosen)
    if pictures and all(isinstance(picture, str | Path) for picture in pictures):
        table.insert(0, "path", [str(pictures[row]) for row in chosen])
    return table


def _distinct(directions: Array, labelled: Array, order: Array, count: int) -> Array:
    """The first rows of `order` that are near copies of no earlier row, and of no labelled one."""
    points = whiten(sketch(np.concatenate([directions, labelled])), ROWS_A_DIRECTION)
    least_cosine, known = _cosine_of_copies(points), points[len(directions) :]
    kept: list[int] = []
    for rows in (order[piece] for piece in pieces(len(order))):
        rows = rows[(points[rows] @ known.T < least_cosine).all(axis=1)]
        is_free = (points[rows] @ points[kept].T).max(axis=1, initial=-1) < least_cosine
        for position, row in enumerate(rows):
            if is_free[position]:
                kept.append(row)
                is_free &= points[rows] @ points[row] < least_cosine
            if len(kept) == count:
                return np.array(kept)
    return np.array(kept, np.int64)


def _cosine_of_copies(points: Array) -> float:
    """A few rows drawn at random are seldom copies of a row, however many copies it has."""
    cosines = points[sample(len(points), 1024)] @ points[sample(len(points), _DRAWN_ROWS)].T
    nearest = np.where(cosines < 1 - ROUNDING, cosines, -1).max(axis=1)
    # Few columns leave no room between rows.
    near = _COPY_DISTANCE if points.shape[1] >= WIDE_ENOUGH else 0
    return 1 - max(near**2 * (1 - float(np.median(nearest))), ROUNDING)


def _covering(candidates: Array, labelled: Array, count: int) -> Array:
    """Greedy coverage, weighted by uncertainty: the candidates come with the least sure first.

    Each pick is the one that most raises the candidates' likeness to their nearest labelled row.
    """
    if not len(candidates):
        return np.arange(0)
    centre, size = candidates.mean(axis=0), len(candidates)
    points, weights = unit_length(candidates - centre), np.linspace(1, 1 / size, size)
    covered = np.exp((points @ unit_length(labelled - centre).T).max(axis=1, initial=-1))
    # Gains only fall, so a row whose fresh gain still leads the stale ones is the best.
    waiting, chosen = [(-np.inf, row) for row in range(size)], list[int]()
    while waiting and len(chosen) < count:
        row = heapq.heappop(waiting)[1]
        likeness = np.exp(points @ points[row])
        entry = -float((likeness - covered).clip(0) @ weights), row
        if waiting and entry > waiting[0]:
            heapq.heappush(waiting, entry)
        else:
            chosen.append(row)
            covered = np.maximum(covered, likeness)
    return np.array(chosen)


def as_label_table(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """With paths from the `folder` that it is saved in, as a label table has them."""
    paths = [Path(os.path.relpath(path, folder)).as_posix() for path in table["path"]]
    # "./" keeps a spreadsheet from taking a name for a formula, and the reader for a comment.
    paths = [path if path[0].isalnum() or path.startswith("../") else f"./{path}" for path in paths]
    return table.assign(path=paths, confidence=table["confidence"].round(3))

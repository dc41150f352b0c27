"""Keeping what a model learnt from out of another dataset that it is scored on."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from frozencal.arrays import Array
from frozencal.data.appearance import appearance
from frozencal.data.feature_files import read_precomputed
from frozencal.data.images import open_image
from frozencal.data.manifest import Manifest
from frozencal.data.relatives import path_clues, search_for
from frozencal.data.source import Problems
from frozencal.findings import Finding
from frozencal.neighbours import Neighbours, pieces, unit_length
from frozencal.relatives import LEAST_UNRELATED, find_originals, sketch

_TURNED_DISTANCE = 0.5  # the most that a turned image may have of the upright one's


def points_of(
    manifest: Manifest, columns: Sequence[str] = (), threads: int = 1, like: Array | None = None
) -> Array:
    """What the search for relatives compares of each row. `columns` orders a table's features.

    An image is turned by quarters if that brings it far nearer to one of the points `like`.
    """
    if manifest.feature_source:
        found = read_precomputed(manifest, columns=columns)
        return np.concatenate(
            [sketch(each[:, : found.final_width]) for each in found.values.pieces]
        )

    angles = [0] if like is None else [0, 90, 180, 270]

    def look(image: str, row: int) -> list[Array]:
        picture = open_image(image, row, manifest.rendering)
        return [appearance(picture.rotate(angle, expand=True)) for angle in angles]

    images, rows = manifest.rows["image"].tolist(), manifest.rows["row"].tolist()
    with ThreadPoolExecutor(threads) as pool:
        looks = (pool.map(look, images[some], rows[some]) for some in pieces(len(rows)))
        turns = np.concatenate([np.array(list(each)) for each in looks])
    if like is None or like.shape[1] != turns.shape[2]:
        return turns[:, 0]
    return _nearest_turns(turns, like)


def _nearest_turns(turns: Array, like: Array) -> Array:
    """One point for each image, from `turns` [images, angles, width] that start upright."""
    each_turn = unit_length(turns.reshape(-1, like.shape[1]))
    distances = Neighbours(unit_length(like)).of(each_turn, 1)[1].reshape(len(turns), -1)
    distances[:, 0] *= _TURNED_DISTANCE
    chosen: Array = turns[np.arange(len(turns)), distances.argmin(axis=1)]
    return chosen


def without_learnt(
    scored: Manifest, points: Array, trained: Manifest, trained_points: Array, problems: Problems
) -> Manifest:
    """The scored rows that have no relative among the other dataset's train and val rows.

    Versions of its test rows stay: they are what a shifted set is often made of.
    """
    if points.shape[1] != trained_points.shape[1]:  # no head can read both
        return scored
    is_test = (trained.rows["split"] == "test").to_numpy()
    twins = _twins(scored, points, trained, trained_points, is_test)
    has_test_twin, has_learnt_twin = (twins >= 0) & is_test[twins], (twins >= 0) & ~is_test[twins]
    if not has_learnt_twin.any():
        return scored
    groups = scored.examples().groups
    is_kept = ~np.isin(groups, groups[has_learnt_twin])
    if (is_kept & ~has_test_twin).sum() < LEAST_UNRELATED * (~has_test_twin).sum():
        is_kept &= has_test_twin  # the few that match nothing are probably missed versions

    ids = scored.rows["id"]
    # Versions of a whole dataset leave its test split's share. Far fewer are matches by chance.
    if is_kept.mean() <= LEAST_UNRELATED * is_test.mean():
        kind = "Nearly all examples are copies or versions of those that the model learns from"
        fix = "Use test images alone. If they are independent, give it `find_relatives: false`."
        twin_ids = trained.rows["id"][twins[has_learnt_twin]]
        for name, twin in zip(ids[has_learnt_twin], twin_ids, strict=True):
            problems.error(kind, f"{name} ~ {twin}", fix)
        problems.stop_if_any()
    problems.warn(Finding("learnt_rows_not_scored", scored=problems.subject), *ids[~is_kept])
    return scored.with_rows(scored.rows[is_kept], *problems.warnings)


def _twins(
    scored: Manifest, points: Array, trained: Manifest, trained_points: Array, is_test: Array
) -> Array:
    """For each scored row, the row of `trained` that it stands for, or -1.

    That is its original if it has one, or else a relative, from outside test if possible.
    """
    rows = pd.concat([trained.rows, scored.rows], ignore_index=True)
    classes = np.concatenate([np.array(m.classes)[m.rows["label"]] for m in (trained, scored)])
    labels, count = pd.factorize(classes)[0], len(trained_points)
    # Two datasets may both have a patient 1, so a group's name is only a clue.
    clues = [rows["group"].to_numpy(object)]
    clues += path_clues(rows["id"].tolist(), zip(classes, rows["domain"], strict=True))
    families = search_for(scored.feature_source)(np.vstack([trained_points, points]), labels, clues)
    test_last = np.argsort(is_test, kind="stable")
    first_of_family = pd.Series(test_last).groupby(families[test_last]).first()
    relatives = first_of_family.reindex(families[count:], fill_value=-1).to_numpy()

    originals = find_originals(points, trained_points)
    has_original = (originals >= 0) & (labels[originals] == labels[count:])
    return np.where(has_original, originals, relatives)

"""Completing a dataset's splits and folds, around those that it gives."""

import numpy as np
import pandas as pd

from frozencal.data.manifest import SPLITS
from frozencal.data.problems import Problems
from frozencal.data.source import Source
from frozencal.data.splits import make_folds, make_splits
from frozencal.findings import Finding

_MIXED = 0.8  # rows in no order change their label at least this share of the expected times


def complete_splits(
    rows: pd.DataFrame, source: Source, problems: Problems
) -> tuple[pd.DataFrame, list[str]]:
    """Carve what is missing out of the training rows. Also returns the splits that were made."""
    if source.test_only:
        return rows.assign(split="test"), []
    home = rows[rows["domain"].isin(source.train_domains)] if source.train_domains else rows
    given = set(home["split"])
    pool = home[home["split"].isin(["train", ""])]
    if pool.empty:
        if source.needs_training_rows and not source.catalogued and not problems.errors:
            case = f"found {', '.join(sorted(given)) or 'nothing readable'}"
            fix = "Add a train split, or set `resplit: true` to have all splits made."
            problems.error("No training examples", case, fix)
        return rows, []

    wanted = ["test"] if source.predictions else ["val", "test"]
    fractions = {split: source.fractions[split] for split in wanted if split not in given}
    if min(fractions.values(), default=1) <= 0 or sum(fractions.values()) >= 1:
        case = ", ".join(f"{split}_fraction is {share}" for split, share in fractions.items())
        problems.error("Impossible fractions", case, "Each must be above 0, and their sum below 1.")
        return rows, []
    if not fractions:
        splits = np.full(len(pool), "train")
    elif source.predictions and not source.split_seed and _can_be_cut(pool):
        is_test = np.arange(len(pool)) >= round(len(pool) * (1 - fractions["test"]))
        splits = np.where(is_test, "test", "train")
    else:
        splits = make_splits(pool, fractions, source.split_seed)
    rest = "val" if source.predictions else "train"
    rows = rows.copy()
    rows.loc[pool.index, "split"] = np.where(splits == "train", rest, splits)

    empty = [split for split in fractions if split not in splits]
    if empty and not problems.errors:
        groups = pool["group"][pool["group"] != ""].nunique()
        case = f"{len(pool)} examples" + (f" in {groups} groups" if groups else "")
        fix = (
            f"Some class needs three or more{', in separate groups' if groups else ''}: one each "
            "to train, choose and test on. Add examples."
        )
        problems.error(f"Too few examples to make {' and '.join(empty)}", case, fix)
    if source.limit and source.limit < len(SPLITS):
        problems.error("Too small a `limit`", str(source.limit), "Each split needs an example.")
    return rows, [*fractions] if rest in given else [rest, *fractions]


def with_folds(rows: pd.DataFrame, source: Source, problems: Problems) -> pd.DataFrame:
    pool = rows[rows["split"] != "test"]
    if pool.empty:
        return rows
    dealt = pd.Series(make_folds(pool, source.folds, source.split_seed), pool.index)
    if dealt.nunique() < source.folds and source.needs_training_rows:
        case = f"{dealt.nunique()} groups outside test for {source.folds} folds"
        problems.warn(Finding("too_few_groups"), case)
    return rows.assign(fold=dealt.reindex(rows.index, fill_value=-1))


def _can_be_cut(rows: pd.DataFrame) -> bool:
    """Whether the first rows can be val and the rest test, as the calibration literature has it.

    They cannot if they have groups or domains, or are sorted by class.
    """
    labels = rows["label"].to_numpy()
    expected = 1 - np.square(np.bincount(labels) / len(labels)).sum()
    is_mixed = np.count_nonzero(np.diff(labels)) >= _MIXED * expected * (len(labels) - 1)
    return bool(is_mixed and (rows[["group", "domain"]] == "").all(axis=None))

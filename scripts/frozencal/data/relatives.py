"""Keeping a dataset's related rows on one side of every split."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from frozencal.arrays import Array
from frozencal.data.names import folded, natural_order, split_named, without_extension
from frozencal.data.source import FeatureSource, Problems, Source
from frozencal.errors import some
from frozencal.findings import Finding
from frozencal.relatives import (
    LEAST_UNRELATED,
    families_of_predictions,
    find_families,
    merged,
    numbered,
    sizes_of,
)

_WORD, _LETTERS_OR_DIGITS = re.compile(r"[^\W_]+"), re.compile(r"[^\W\d_]+|\d+")
_MOST_WORDS = 4


def with_families(
    rows: pd.DataFrame, classes: Sequence[str], source: Source, problems: Problems
) -> pd.DataFrame:
    """Name each row's `family`, and mend given splits that part one.

    Such a val row joins train. Such a test row is left out, since test rows have no say in what
    is learnt. For the same reason the other rows' families are found without them.
    """
    if not source.searches_relatives or rows.empty:
        return rows
    # The order of a file's rows means nothing. That of the names is a clip's, in whichever split.
    keys = [(natural_order(name.rpartition("/")[2]), name) for name in rows["id"].tolist()]
    ordered = rows.iloc[sorted(range(len(rows)), key=keys.__getitem__)]
    is_test = ordered["split"] == "test"
    families = _families(ordered, classes, source)
    leaked = ordered.index[:0]
    if is_test.any() and not is_test.all():
        if source.needs_training_rows or source.predictions:
            leaked = _leaked(ordered.assign(family=families), source, problems)
        families[~is_test] = _families(ordered[~is_test], classes, source)
    rows = rows.assign(family=families).drop(index=leaked)

    if source.needs_training_rows:
        is_trained = rows["split"].isin(["train", ""])
        moved = _twins(rows[rows["split"] == "val"], rows[is_trained]).dropna().index
        if len(moved):
            problems.warn(Finding("relatives_moved_to_train"), *rows["place"][moved])
            rows.loc[moved, "split"] = "train"
    related = rows[rows["family"] != ""].groupby(["split", "family"])["id"].agg(list)
    for ids in (ids for ids in related if len(ids) > 1):
        problems.warn(Finding("relatives_grouped"), some(ids, " ~ "))
    return rows


def search_for(file: FeatureSource | None) -> Callable[[Array, Array, Iterable[Array]], Array]:
    """The search that suits the rows of this file, or else images."""
    if file and file.holds_predictions:
        return families_of_predictions
    return partial(find_families, are_looks=file is None)


def _families(rows: pd.DataFrame, classes: Sequence[str], source: Source) -> pd.Series:
    """The first id of each row's family, or "" if it has no relative beyond its given group."""
    points, labels = np.stack(rows["point"].tolist()), rows["label"].to_numpy()
    search = search_for(source.feature_source)
    meanings = zip((classes[label] for label in labels), rows["domain"], strict=True)
    columns = pd.DataFrame(rows["spare"].tolist()).fillna("").to_numpy().T
    found = search(points, labels, [*columns, *path_clues(rows["id"].tolist(), meanings)])
    given = numbered(rows["group"])
    families = merged(found, given)
    names = rows["id"].groupby(families).transform("first")
    return names.where(sizes_of(families) > sizes_of(given), "")


def _twins(later: pd.DataFrame, earlier: pd.DataFrame) -> pd.Series:
    """The id of an earlier relative of each later row that has one."""
    firsts = earlier[earlier["family"] != ""].groupby("family")["id"].first()
    return later["family"].map(firsts).astype(object)


def _leaked(rows: pd.DataFrame, source: Source, problems: Problems) -> pd.Index:
    """The test rows that have a relative outside test."""
    test = rows[rows["split"] == "test"]
    twins = _twins(test, rows.drop(index=test.index))
    cases = (test["place"] + " ~ " + twins.fillna("").astype(str))[twins.notna()]
    is_shifted = ~test["domain"].isin(source.train_domains) & bool(source.train_domains)
    for domain, part in twins.groupby(test["domain"].where(is_shifted, "")):
        if part.isna().mean() < LEAST_UNRELATED:
            whose = f' of the domain "{domain}"' if domain else ""
            kind = f"Most test examples{whose} have a relative, such as a copy, outside test"
            fix = (
                f"{'Remove them' if domain else 'Set `resplit: true` to have the splits made'}. "
                "If they are independent, set `find_relatives: false`."
            )
            for case in cases[part.dropna().index]:
                problems.error(kind, case, fix)
    if len(cases):
        problems.warn(Finding("relatives_not_scored"), *cases)
    return cases.index


def path_clues(paths: Sequence[str], meanings: Iterable[Iterable[str]]) -> Iterator[Array]:
    """Every way in which folders or file names might tell a group.

    None is believed for its spelling: the search tests each against the data. `meanings` are the
    names of each row's folders that are known to be something else, such as its class.
    """
    folders, stems = [], []
    for path, known in zip(paths, meanings, strict=True):
        *parts, name = path.split("/")
        taken = set(map(folded, known))
        folders.append([p for p in parts if folded(p) not in taken and not split_named(p)])
        stems.append(without_extension(name))
    for depth in range(1, max(map(len, folders)) + 1):
        yield _joined([each[:depth] for each in folders])
    words = [tuple(_WORD.findall(stem)) for stem in stems]
    yield from _word_clues(words)
    # In `dog7aug2` nothing parts the words.
    if (runs := [tuple(_LETTERS_OR_DIGITS.findall(stem)) for stem in stems]) != words:
        yield from _word_clues(runs)


def _word_clues(words: Sequence[tuple[str, ...]]) -> Iterator[Array]:
    for count in range(1, min(_MOST_WORDS, max(map(len, words))) + 1):
        yield _joined([each[:count] for each in words])
        yield _joined([each[-count:] for each in words])
    # The longest start that a name shares with another.
    starts = [[each[:count] for count in range(len(each), 0, -1)] for each in words]
    uses = Counter(start for each in starts for start in each)
    yield _joined([next((start for start in each if uses[start] > 1), ()) for each in starts])


def _joined(names: Sequence[Sequence[str]]) -> Array:
    return np.array(["/".join(parts) for parts in names], object)

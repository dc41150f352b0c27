"""Missing splits, subsets and folds: stratified, by group, and blind to the order of rows."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from frozencal.arrays import Array
from frozencal.data.manifest import SPLITS, lottery, unit_names
from frozencal.data.source import Problems, Source
from frozencal.findings import Finding
from frozencal.relatives import merged, numbered

# Completing a dataset's splits and folds, around those that it gives.

_MIXED = 0.8  # rows in no order change their label at least this share of the expected times


def complete_splits(
    rows: pd.DataFrame, source: Source, problems: Problems
) -> tuple[pd.DataFrame, list[str]]:
    """Carve what is missing out of the training rows. Also returns the splits that were made."""
    if source.test_only:
        return rows.assign(split="test"), []
    if source.more_labels and rows["is_added"].any():
        return _with_added_rows(rows, source, problems)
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
        groups = unit_names(pool).replace("", None).nunique()
        case = f"{len(pool)} examples" + (f" in {groups} groups" if groups else "")
        fix = (
            f"Some class needs three or more{', in separate groups' if groups else ''}: one each "
            "to train, choose and test on. Add examples."
        )
        if (unit_names(pool) != pool["group"]).any():
            fix += " Related ones count as a group, unless you set `find_relatives: false`."
        problems.error(f"Too few examples to make {' and '.join(empty)}", case, fix)
    if source.limit and source.limit < len(SPLITS):
        problems.error("Too small a `limit`", str(source.limit), "Each split needs an example.")
    return rows, [*fractions] if rest in given else [rest, *fractions]


def _with_added_rows(
    rows: pd.DataFrame, source: Source, problems: Problems
) -> tuple[pd.DataFrame, list[str]]:
    """The others are split as if these were not there, so that the test set stays the same."""
    units, own = pd.Series(_units(rows), rows.index), rows[~rows["is_added"]]
    is_alone = ~own["family"].duplicated(keep=False)  # all its relatives were added
    own, made = complete_splits(
        own.assign(family=own["family"].mask(is_alone, "")), source, problems
    )
    splits = units.map(own["split"].groupby(units).first()).fillna("train")
    splits[own.index] = own["split"]
    if (is_tested := rows["is_added"] & (splits == "test")).any():
        problems.warn(Finding("added_rows_left_out"), *rows["place"][is_tested])
    return rows.assign(split=splits)[~is_tested], made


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
    return bool(is_mixed and (unit_names(rows) + rows["domain"] == "").all())


# Dealing rows into parts.

# A class keeps this many rows in train before another split gets one. With two, each fold of
# cross-validation still has one to learn from.
TRAIN_RESERVE = 2

Stratum = tuple[int, str | None]  # a class, or a class within a domain
Makeup = tuple[tuple[tuple[int, str], int], ...]  # a unit's row count by class and domain


def make_splits(rows: pd.DataFrame, fractions: dict[str, float], seed: int) -> Array:
    """Divide `rows` into train and the splits of `fractions`.

    A split stays empty only if the rows or groups are too few.
    """
    names = np.array(["train", *fractions])
    shares = [1 - sum(fractions.values()), *fractions.values()]
    for reserve in (TRAIN_RESERVE, 1):
        parts = _deal(rows, shares, f"splits{seed}", reserve)
        if len(set(parts)) == len(shares):
            break
    return names[parts]


def make_folds(rows: pd.DataFrame, folds: int, seed: int) -> Array:
    return _deal(rows, [1 / folds] * folds, f"folds{seed}", reserve=0)


def take_subset(rows: pd.DataFrame, limit: int, seed: int) -> pd.DataFrame:
    """Keep `limit` rows. Each split keeps its share, and is drawn from by itself."""
    if limit >= len(rows):
        return rows
    keyed = rows.assign(ticket=lottery(rows["id"], f"limit{seed}")).sort_values("ticket")
    keyed = keyed.assign(order=keyed["split"].map(SPLITS.index))
    # The sizes of the splits alone set their quotas: no label has a say.
    quotas = keyed.assign(turn=_turn(keyed, ["split"])).sort_values(["turn", "order"])
    kept: list[int] = []
    for split, quota in quotas.head(limit)["split"].value_counts().items():
        part = keyed[keyed["split"] == split]
        part = part.assign(turn=_turn(part, ["label", "domain"])).sort_values(["turn", "ticket"])
        part = part.assign(turn=_turn(part, ["label"])).sort_values(["turn", "ticket"])
        kept += part.index[:quota].tolist()
    return rows.loc[sorted(kept)]


def _turn(rows: pd.DataFrame, strata: list[str]) -> pd.Series:
    """A key whose order takes one row of each stratum, and then of each in proportion."""
    grouped = rows.groupby(strata)["id"]
    rank = grouped.cumcount()
    return ((rank + 0.5) / grouped.transform("size")).where(rank > 0, 0)


def _deal(rows: pd.DataFrame, shares: Sequence[float], seed: str, reserve: int) -> Array:
    """Give each row a part, so that every class is spread by `shares` and no unit is divided."""
    units = _units(rows)
    ids, labels, domains = (rows[name].tolist() for name in ("id", "label", "domain"))
    first_ids: dict[int, str] = {}
    strata: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for unit, name, stratum in zip(
        units.tolist(), ids, zip(labels, domains, strict=True), strict=True
    ):
        first_ids[unit] = min(name, first_ids.get(unit, name))
        strata[unit].append(stratum)
    alike: dict[Makeup, list[int]] = defaultdict(list)
    drawn = np.argsort(lottery(first_ids.values(), seed), kind="stable")
    for unit in np.array(list(first_ids))[drawn].tolist():
        alike[_makeup(tuple(strata[unit]))].append(unit)

    dealer = _Dealer({makeup: len(alike[makeup]) for makeup in alike}, shares, reserve)
    parts = np.empty(len(rows), np.int64)
    for makeup in sorted(alike, key=dealer.urgency):
        # Units of one makeup can be swapped. Sorting leaves most in place when one is added.
        counts = dealer.place(makeup, len(alike[makeup]))
        parts[alike[makeup]] = np.repeat(range(len(shares)), counts)
    return parts[units]


@functools.lru_cache(maxsize=1 << 16)
def _makeup(strata: tuple[tuple[int, str], ...]) -> Makeup:
    return tuple(sorted(Counter(strata).items()))


def _units(rows: pd.DataFrame) -> Array:
    """Number the rows so that those tied together by a group or equal content share a number."""
    return merged(numbered(unit_names(rows)), numbered(rows["hash"]))


class _Dealer:
    """Places units one at a time where they least upset the parts' proportions.

    For single rows this is Sainte-Laguë apportionment within each class. scikit-learn's
    StratifiedGroupKFold has no unequal shares, and refuses classes smaller than its folds.
    """

    def __init__(self, units: dict[Makeup, int], shares: Sequence[float], reserve: int) -> None:
        self.shares, self.reserve = shares, reserve
        self.counts = {makeup: _by_stratum(makeup) for makeup in units}
        self.totals: Counter[Stratum] = Counter()
        self.units_left: Counter[Stratum] = Counter()
        for makeup, number in units.items():
            for stratum, count in self.counts[makeup].items():
                self.totals[stratum] += number * count
                self.units_left[stratum] += number
        self.rarest = {
            makeup: min((s for s in counts if s[1] is None), key=self.units_left.__getitem__)
            for makeup, counts in self.counts.items()
        }
        self.held: list[Counter[Stratum]] = [Counter() for _ in shares]
        self.sizes = [0] * len(shares)

    def urgency(self, makeup: Makeup) -> tuple[int, int, int]:
        """Rare classes and large units come first, while there is room to make up for them."""
        rarest = self.rarest[makeup]
        size = sum(count for _, count in makeup)
        return self.units_left[rarest], rarest[0], -size.bit_length()

    def place(self, makeup: Makeup, units: int) -> list[int]:
        """Place that many units of one makeup. Returns how many each part got."""
        counts, rarest = self.counts[makeup], self.rarest[makeup]
        size = sum(count for _, count in makeup)
        terms = [(stratum, count, self.totals[stratum] ** 2) for stratum, count in counts.items()]

        def cost(part: int) -> tuple[float, float]:
            held, share = self.held[part], self.shares[part]
            upset = sum([n * (held[stratum] + n / 2) / square for stratum, n, square in terms])
            return upset / share, self.sizes[part] / share

        costs, placed = [cost(part) for part in range(len(self.shares))], [0] * len(self.shares)
        for _ in range(units):
            part = min(self._open_parts(rarest), key=costs.__getitem__)
            for stratum, count, _ in terms:
                self.held[part][stratum] += count
                self.units_left[stratum] -= 1
            self.sizes[part] += size
            costs[part] = cost(part)  # no other part's has changed
            placed[part] += 1
        return placed

    def _open_parts(self, label: Stratum) -> Sequence[int]:
        """Fill the first part's reserve, and keep a class's last units for parts without it."""
        if self.held[0][label] < self.reserve:
            return [0]
        if self.units_left[label] > len(self.shares):
            return range(len(self.shares))
        lacking = [part for part, held in enumerate(self.held) if not held[label]]
        return lacking if len(lacking) >= self.units_left[label] else range(len(self.shares))


def _by_stratum(makeup: Makeup) -> Counter[Stratum]:
    counts: Counter[Stratum] = Counter()
    for (label, domain), count in makeup:
        counts[label, None] += count
        if domain:
            counts[label, domain] += count
    return counts

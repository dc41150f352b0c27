"""Missing splits, subsets and folds: stratified, by group, and blind to the order of rows."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from frozencal.arrays import Array
from frozencal.data.manifest import SPLITS
from frozencal.data.rows import lottery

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
    for unit in np.array(list(first_ids))[
        np.argsort(lottery(first_ids.values(), seed), kind="stable")
    ].tolist():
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
    count = len(rows)
    # A graph of rows, then groups, then hashes, with an edge from each row to its own.
    groups, hashes = (pd.factorize(rows[name].replace("", None))[0] for name in ("group", "hash"))
    ends = np.concatenate([count + groups, 2 * count + hashes])
    is_given = np.concatenate([groups, hashes]) >= 0
    edges = np.tile(np.arange(count), 2)[is_given], ends[is_given]
    graph = coo_array((np.ones(is_given.sum()), edges), shape=(3 * count, 3 * count))
    units: Array = pd.factorize(connected_components(graph, directed=False)[1][:count])[0]
    return units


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

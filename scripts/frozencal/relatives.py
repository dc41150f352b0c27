"""Which rows are relatives: copies, frames of one clip, views of one case.

Relatives on both sides of a split leak, and they are not independent evidence for a promise. No
fixed distance tells them: handwritten digits lie closer to each other than a photo does to its
mirror image. So each test compares a distance with what is usual around those rows.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import pdtrc

from frozencal.arrays import Array
from frozencal.findings import Finding
from frozencal.neighbours import (
    Neighbours,
    distance_of,
    pieces,
    sample,
    sums_by,
    unit_length,
    whiten,
)

# If less than this share of some rows is unrelated, much of it is relatives that were missed.
LEAST_UNRELATED = 0.2
WIDE_ENOUGH = 16  # columns; in fewer, clusters are the shape of the data

SKETCH_WIDTH = 384
_FEWEST_ROWS = 8
ROWS_A_DIRECTION = 8  # more whitening would flatten the few directions that tell few clips apart
_NEIGHBOURS = 32
_MOST_OF_A_CLASS = 0.75  # a family that holds more of its class is just a tight class
_MOST_MIXED = 0.1  # the share of the sets of equal rows that may hold two labels

# Close pairs. A limit is for a pair's distance, over the distance to its farther neighbours. It
# comes with the highest chance that one neighbour of an ordinary row may have to be within it.
Limit = tuple[float, float]
_CLOSE = 0.5, 1e-6
# Relatives are common if such a share of the rows has one within such a limit...
_COMMON = {(0.6, 1e-4): 0.18, (0.75, 1e-4): 0.8}
_FAIRLY_CLOSE = (0.6, 1e-3), (0.75, 1e-3), (0.8, 1e-3)  # ...and then these count too

# Islands: clips too long for their rows to have unrelated neighbours.
_STEP = 0.6  # the longest step within one, over the usual distance between classmates
_ISOLATED = 0.4  # the usual step, over the distance to the nearest row outside
_ISLAND_ROWS = 8
_OUTSIDERS = 2048

# Recordings: a class that is one clip has no other rows to stand out from, but it has an order.
_RECORDING_ROWS = 15
_NEXT_FRAMES = 3  # so that one odd frame does not end a recording
# The usual step, over the distance between rows a third of the class apart. Digits that are sorted
# by their writers come down to 0.7.
_FRAME_STEP = 0.66

# Clues: names or columns that may hold a grouping.
_LARGEST_CASE = 20  # rows; more that are merely alike are a sub-class...
_CASES_A_CLASS = 7  # ...unless most classes consist of this many such groups
_LEAST_SHARED = 0.5  # of the nearest neighbours, beyond chance
_MOST_ROWS = 0.8  # as a share
_CLUE_CHANCE = 1e-6  # the most that luck may have of giving so many shared neighbours

# Versions of another set's rows.
_GAPS = 16  # between farther neighbours, which give the usual one
_FALSE_MATCHES = 0.01  # as a share of all matches

# Predictions.
_GAP_TO_ZERO = 25  # a logit this far under the next stands for a probability of 0
_FEWEST_RELATED = 0.05  # so few columns give close pairs by chance, but not this share


@dataclass(frozen=True)
class Pairs:
    rows: Array
    twins: Array
    ratios: Array  # their distance, over what is usual there

    def take(self, kept: Array) -> "Pairs":
        return Pairs(self.rows[kept], self.twins[kept], self.ratios[kept])

    def families(self, count: int) -> Array:
        """A number for each of `count` rows, shared by those that a chain of pairs joins."""
        graph = coo_array((np.ones(len(self.rows)), (self.rows, self.twins)), (count, count))
        numbers: Array = connected_components(graph, directed=False)[1].astype(np.int64)
        return numbers


def find_families(
    values: Array, labels: Array, clues: Iterable[Array] = (), *, are_looks: bool = False
) -> Array:
    """A number for each row, which relatives share. Unless equal, they are of one class.

    A clue gives each row a name that might be its group's, or "". Frames should be in order.
    `are_looks` says that the values tell how images look, and not what they show.
    """
    return related_pairs(values, labels, clues, are_looks=are_looks).families(len(values))


def related_pairs(
    values: Array,
    labels: Array,
    clues: Iterable[Array] = (),
    close: Limit = _CLOSE,
    are_looks: bool = False,
) -> Pairs:
    """The links that make the families. A pair within the limit `close` is always one."""
    equal = _pairs_within(np.array([hash(row.tobytes()) for row in values]))
    distinct = np.setdiff1d(np.arange(len(values)), equal.rows)
    equal = _without_coincidences(equal, values, labels)
    if len(distinct) < _FEWEST_ROWS:
        return _within_classes(equal, labels)
    space = _Space(sketch(values)[distinct], labels[distinct])
    near = _concatenated(space.close_pairs(close), space.islands(), space.recordings())
    named = space.named_groups([clue[distinct] for clue in clues], near, are_looks)
    found = _concatenated(near, *named)
    return _concatenated(equal, Pairs(distinct[found.rows], distinct[found.twins], found.ratios))


def _without_coincidences(equal: Pairs, values: Array, labels: Array) -> Pairs:
    """Rows of few values, such as votes, can be equal by chance. They often differ in label."""
    mixed = np.unique(equal.twins[labels[equal.rows] != labels[equal.twins]])
    mixed = mixed[np.array([len(np.unique(values[row])) < WIDE_ENOUGH for row in mixed], bool)]
    is_coarse = len(mixed) > max(2, _MOST_MIXED * len(np.unique(equal.twins)))
    return equal.take(~np.isin(equal.twins, mixed) & (not is_coarse))


def families_of_predictions(logits: Array, labels: Array, clues: Iterable[Array] = ()) -> Array:
    """As `find_families`. Predictions say far less of a row than features do, so it asks more."""
    alone, ordered = np.arange(len(logits)), np.sort(logits, axis=1)
    # Rows with zeros are equal or alike without being related.
    gaps = ordered[:, 1] - ordered[:, 0]
    rows = alone[(gaps > 0) & (gaps < _GAP_TO_ZERO)]
    if len(np.unique(ordered[rows, -1] - ordered[rows, 0])) < _FEWEST_ROWS:
        return alone
    centred = logits[rows] - logits[rows].mean(axis=1, keepdims=True)
    found = find_families(centred, labels[rows], [clue[rows] for clue in clues])
    is_related = (sizes_of(found) > 1) & (sizes_of(found) <= _NEIGHBOURS)
    if is_related.sum() >= _FEWEST_RELATED * len(logits):
        alone[rows[is_related]] = len(logits) + found[is_related]
    return merged(alone)


def find_originals(versions: Array, originals: Array) -> Array:
    """For each row of `versions`, the row of `originals` that it was made from, or -1.

    Noise or blur moves a whole set away from its originals, and brings its rows closer to each
    other. So each set is centred by itself, and a row is compared with the other set alone.
    """
    is_coarse = len(np.unique(originals[: _GAPS + 2])) < WIDE_ENOUGH  # then distances tie
    if is_coarse or len(originals) < _GAPS + 2 or originals.shape[1] < WIDE_ENOUGH:
        return np.full(len(versions), -1)
    centred = [unit_length(each - each.mean(axis=0)) for each in (originals, versions)]
    theirs, ours = np.split(whiten(np.concatenate(centred), ROWS_A_DIRECTION), [len(originals)])
    nearest, distances = Neighbours(theirs).of(ours, _GAPS + 2)
    # For an unrelated row these all have one exponential distribution, in any dimension.
    gaps = np.diff(np.log(distances), axis=1) * np.arange(1, _GAPS + 2)
    chances = (1 + gaps[:, 0] / gaps[:, 1:].sum(axis=1).clip(1e-9)) ** -_GAPS
    chances[np.median(gaps, axis=1) < 1e-6] = 1  # the neighbours are copies of one row
    # Half of the unrelated rows have a chance over a half. If there are few, all are versions.
    if 2 * (chances > 0.5).mean() < LEAST_UNRELATED and (chances < _FALSE_MATCHES).mean() > 0.5:
        return nearest[:, 0]
    ordered = np.sort(chances)  # Benjamini and Hochberg's procedure
    passed = ordered[ordered <= _FALSE_MATCHES * np.arange(1, len(ours) + 1) / len(ours)]
    return np.where(chances <= passed.max(initial=0), nearest[:, 0], -1)


def numbered(names: Array | pd.Series) -> Array:
    """A number for each row, shared by those of one name. A row without a name is alone."""
    numbers = pd.factorize(names)[0]
    is_alone = (numbers < 0) | (names == "")
    shared: Array = pd.factorize(np.where(is_alone, -1 - np.arange(len(names)), numbers))[0]
    return shared


def merged(*groupings: Array) -> Array:
    """A number for each row, shared by rows that any of the groupings puts together."""
    return _concatenated(*map(_pairs_within, groupings)).families(len(groupings[0]))


def joined(groups: Array, families: Array) -> tuple[Array, list[Finding]]:
    """The given groups, enlarged to hold whole families, and a finding if that changed them."""
    before, after = merged(groups), merged(groups, families)
    grown = sizes_of(after) > sizes_of(before)
    if not grown.any():
        return groups, []
    count = len(np.unique(after[grown]))
    return after, [Finding("relatives_count_as_one", rows=grown.sum(), groups=count)]


def sketch(values: Array) -> Array:
    """Wide rows in fewer columns, at nearly the same distances (a random projection)."""
    values = np.asarray(values, np.float32)
    return values if values.shape[1] <= SKETCH_WIDTH else values @ _projection(values.shape[1])


@functools.cache
def _projection(width: int) -> csr_array:
    """Each column is added to, or taken from, one of the new ones."""
    random = np.random.default_rng(0)
    signs, targets = random.choice([-1, 1], width), random.permutation(width) % SKETCH_WIDTH
    return csr_array((signs.astype(np.float32), (np.arange(width), targets)))


def _pairs_within(groups: Array) -> Pairs:
    """Each row with the first of its group."""
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    rows = np.flatnonzero(firsts[group_of] != np.arange(len(groups)))
    return Pairs(rows, firsts[group_of[rows]], np.zeros(len(rows)))


def _concatenated(*several: Pairs) -> Pairs:
    columns = zip(*((each.rows, each.twins, each.ratios) for each in several), strict=True)
    return Pairs(*map(np.concatenate, columns))


def _within_classes(pairs: Pairs, labels: Array) -> Pairs:
    pairs = pairs.take(labels[pairs.rows] == labels[pairs.twins])
    is_part = sizes_of(pairs.families(len(labels))) <= _MOST_OF_A_CLASS * sizes_of(labels)
    return pairs.take(is_part[pairs.rows])


def sizes_of(groups: Array) -> Array:
    """The size of each row's group."""
    sizes: Array = np.bincount(groups)[groups]
    return sizes


class _Space:
    """Distinct rows with their nearest neighbours, and the tests of them."""

    def __init__(self, values: Array, labels: Array) -> None:
        # A column in large units must not decide alone.
        spread = values[sample(len(values))].std(axis=0)
        values -= values.mean(axis=0)
        values /= spread.clip(np.median(spread[spread > 0]) if spread.any() else 1)
        self.points, self.labels = whiten(values, ROWS_A_DIRECTION), labels
        self.rows, count = np.arange(len(values)), min(_NEIGHBOURS, len(values) - 1)
        nearest, distances = Neighbours(self.points).of(self.points, count + 1)
        others = np.argsort(nearest == self.rows[:, None], axis=1, kind="stable")[:, :count]
        self.nearest = np.take_along_axis(nearest, others, 1)
        self.distances = np.take_along_axis(distances, others, 1)

    def close_pairs(self, always: Limit) -> Pairs:
        """Rows that are far closer to each other than to their other neighbours."""
        # The neighbour that sets the scale must be a classmate, or a small class is one family.
        rank = (sizes_of(self.labels) // 2).clip(2, self.nearest.shape[1])
        scale, dimensions = self._distance_at(rank), self._dimensions(rank)

        def within(ratio: float, chance: float) -> Pairs:
            # Data that vary in few ways have close pairs by chance: in d dimensions, a neighbour
            # falls within a share r of the scale with probability r ** d.
            pairs = self._pairs(scale, min(ratio, chance ** (1 / dimensions)))
            return _within_classes(pairs, self.labels)

        found = [within(*always)]
        shares = {limit: np.isin(self.rows, within(*limit).rows).mean() for limit in _COMMON}
        if all(shares[limit] < least for limit, least in _COMMON.items()):
            return found[0]
        for limit in _FAIRLY_CLOSE:
            looser = within(*limit)
            # Where a limit joins family to family, the stricter one holds.
            is_small = sizes_of(looser.families(len(self.rows))) <= _NEIGHBOURS
            found.append(looser.take(is_small[looser.rows]))
        return _concatenated(*found)

    def _dimensions(self, rank: Array) -> float:
        """In d dimensions, the distance to the k-th neighbour grows as k ** (1 / d).

        It also jumps where a family ends, so the slowest growth counts.
        """
        farthest = rank.clip(min(8, self.nearest.shape[1]))
        ranks = [farthest * quarters // 4 for quarters in (1, 2, 3, 4)]
        growth = min(
            np.median(np.log(self._distance_at(far) / self._distance_at(near)) / np.log(far / near))
            for near, far in itertools.pairwise(ranks)
        )
        on_sphere = max(self.points.shape[1] - 1, 1)
        return 1 / max(float(growth), 1 / on_sphere)

    def islands(self) -> Pairs:
        """Rows that short steps join, far from all others."""
        points, labels = self.points, self.labels
        means = sums_by(labels, points, labels.max() + 1) / np.bincount(labels).clip(1)[:, None]
        cosines = [(points[rows] * means[labels[rows]]).sum(axis=1) for rows in pieces(len(points))]
        steps = self._pairs(distance_of(np.concatenate(cosines)), _STEP)
        steps = _within_classes(steps, labels)
        island = steps.families(len(points))
        is_large = (sizes_of(island) >= _ISLAND_ROWS) & (points.shape[1] >= WIDE_ENOUGH)

        outside = np.where(island[self.nearest] != island[:, None], self.distances, 2).min(axis=1)
        drawn, members = sample(len(points), _OUTSIDERS), np.flatnonzero(is_large)
        for rows in (members[piece] for piece in pieces(len(members))):
            alike = np.where(
                island[rows, None] != island[drawn], points[rows] @ points[drawn].T, -1
            )
            outside[rows] = np.minimum(outside[rows], distance_of(alike.max(axis=1)))
        isolation = pd.Series(self.distances[:, 0] / outside).groupby(island).transform("median")
        return steps.take((is_large & (isolation.to_numpy() < _ISOLATED))[steps.rows])

    def recordings(self) -> Pairs:
        """Most of a class, if each of its rows is much like the next and unlike far later ones."""
        found = [_pairs_within(self.rows[:0])]
        for rows in pd.Series(self.rows).groupby(self.labels).indices.values():
            if len(rows) < _RECORDING_ROWS or self.points.shape[1] < WIDE_ENOUGH:
                continue
            # Where rows are sorted by sub-class, many that are this far apart are alike too.
            near, far = (self._steps(rows, ahead).ratios for ahead in (1, len(rows) // 3))
            step, usual = np.median(near), np.median(far)
            if step < _FRAME_STEP * usual and np.quantile(near, 0.8) < np.quantile(far, 0.2):
                steps = _concatenated(*(self._steps(rows, 1 + gap) for gap in range(_NEXT_FRAMES)))
                steps = Pairs(steps.rows, steps.twins, steps.ratios / usual)
                found.append(steps.take(steps.ratios < (1 + step / usual) / 2))
        steps = _concatenated(*found)
        sizes = sizes_of(steps.families(len(self.rows)))
        return steps.take((sizes > _MOST_OF_A_CLASS * sizes_of(self.labels))[steps.rows])

    def _steps(self, rows: Array, ahead: int) -> Pairs:
        """Each of the rows with the one that far ahead, and their plain distance."""
        earlier, later = rows[:-ahead], rows[ahead:]
        cosines = [
            (self.points[earlier[some]] * self.points[later[some]]).sum(axis=1)
            for some in pieces(len(later))
        ]
        return Pairs(later, earlier, distance_of(np.concatenate(cosines)))

    def named_groups(self, clues: Iterable[Array], near: Pairs, are_looks: bool) -> Iterator[Pairs]:
        """The groups of each clue that nearest neighbours share far above chance.

        The finest clue comes first, and a coarser one must explain what is left.
        """
        families = self.rows
        for groups, names in sorted(map(self._grouped, clues), key=lambda each: -each[0].max()):
            if groups.max() + 1 == len(groups):  # no two rows share a name
                continue
            for rows in self._confirmed(groups, names, families, near, are_looks):
                confirmed = np.where(rows, groups, -1 - self.rows)
                families = merged(families, confirmed)
                yield _pairs_within(confirmed)

    def _grouped(self, clue: Array) -> tuple[Array, Array]:
        """A number for each name within each class, and a number for each name."""
        names = numbered(clue)
        return pd.factorize(names * (self.labels.max() + 1) + self.labels)[0], names

    def _confirmed(
        self, groups: Array, names: Array, families: Array, near: Pairs, are_looks: bool
    ) -> Iterator[Array]:
        """A mask of the rows in a clue's small groups, and one of those in its large ones.

        Each comes only if its groups are cases or clips, and not sub-classes, whose rows are alike
        too. `families` are what finer clues have found.
        """
        is_shared, chance = self._shared_with_neighbour(groups, families)
        sizes = sizes_of(groups)
        is_tested = (chance > 0) & (sizes <= _MOST_OF_A_CLASS * sizes_of(self.labels))
        small, large = is_tested & (sizes <= _LARGEST_CASE), is_tested & (sizes > _LARGEST_CASE)

        # Sub-classes are few or mostly large, and cases many and small.
        evidence = is_shared - chance
        are_mostly_small = evidence[small].sum() > max(evidence[large].sum(), 0)
        are_cases = are_mostly_small and _are_many(names[small], sizes[small])
        # Large cases make up every class, and are many or alike in look, as poodles are not.
        sizable = is_tested & (sizes > _LARGEST_CASE / 2)
        groups_in_class = np.bincount(self.labels, sizable / sizes).round()[self.labels]
        if (sizable & (groups_in_class >= _CASES_A_CLASS)).mean() >= _MOST_ROWS:
            are_cases = are_cases or are_looks or _are_many(names[sizable], sizes[sizable])
        # Other groups count as clips if `near` pairs already tie most of their rows.
        is_tied = np.isin(self.rows, near.rows[families[near.rows] != families[near.twins]])

        for rows in (small, large):
            excess = _beyond_chance(is_shared[rows], chance[rows])
            are_clips = excess >= _MOST_ROWS and is_tied[rows].mean() >= _MOST_ROWS
            if are_clips or (are_cases and excess >= _LEAST_SHARED):
                yield rows

    def _shared_with_neighbour(self, groups: Array, families: Array) -> tuple[Array, Array]:
        """Whether each row's nearest one outside its family is in its group, and the chance."""
        is_outside = families[self.nearest] != families[:, None]
        neighbour = self.nearest[self.rows, is_outside.argmax(axis=1)]
        is_shared = is_outside.any(axis=1) & (groups[neighbour] == groups)
        newly_joined = sizes_of(merged(families, groups)) - sizes_of(families)
        classmates = (sizes_of(self.labels) - 1).clip(1)
        return is_shared, (newly_joined / classmates).clip(max=1)

    def _pairs(self, scale: Array, limit: float) -> Pairs:
        ratios = self.distances / np.sqrt(scale[:, None] * scale[self.nearest])
        rows, ranks = np.nonzero(ratios < limit)
        return Pairs(rows, self.nearest[rows, ranks], ratios[rows, ranks])

    def _distance_at(self, rank: Array) -> Array:
        """Each row's distance to its neighbour of that rank, the nearest being 1."""
        chosen: Array = self.distances[self.rows, rank - 1]
        return chosen


def _are_many(names: Array, sizes: Array) -> bool:
    """Whether there are more groups than rows in a group."""
    return bool(len(np.unique(names)) >= sizes.mean())


def _beyond_chance(hits: Array, chances: Array) -> float:
    """The share of the expected misses that were hits, or 0 if luck could explain them."""
    # Neighbours are often mutual, so two rows are one piece of evidence.
    if not hits.any() or pdtrc(hits.sum() // 2, chances.sum() / 2) > _CLUE_CHANCE:
        return 0.0
    return float((hits - chances).sum() / max((1 - chances).sum(), 1))

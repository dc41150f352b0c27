"""Time the data audit as the rows grow, against a search for copies that compares all pairs."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from frozencal.model.audit import audit_data
from frozencal.neighbours import pieces, whiten
from tests.audited import Data, draw_splits, fitted, pairs_of
from tests.benchmarks.timing import print_table, run

WIDTH, CLASSES, COPIES = 384, 10, 200
LOOKS, WAYS_TO_VARY = 500, 40  # images fall into clusters, and vary in fewer ways than WIDTH
PLAIN_QUERIES = 2048  # the plain search is timed on so many, and scaled up


def simulated(rows, rng):
    looks = rng.integers(LOOKS, size=rows)
    hidden = rng.normal(size=(LOOKS, WAYS_TO_VARY))[looks] + rng.normal(size=(rows, WAYS_TO_VARY))
    hidden[:, :CLASSES] += 6 * np.eye(CLASSES)[looks % CLASSES]
    mixing = rng.standard_normal((WAYS_TO_VARY, WIDTH), np.float32)
    data = Data(hidden.astype(np.float32) @ mixing, looks % CLASSES, draw_splits(rows, rng))
    twins = np.flatnonzero(data.splits == "train")[:COPIES]
    moved = hidden[twins] + 0.4 * rng.normal(size=(COPIES, WAYS_TO_VARY))
    return data.with_copies(twins, moved.astype(np.float32) @ mixing)


def all_pairs_seconds(data):
    points = whiten(data.features.astype(np.float32))
    train, queries = points[data.splits == "train"], points[data.splits != "train"]
    start = time.process_time()
    for rows in pieces(len(train)):
        np.argpartition(queries[:PLAIN_QUERIES] @ train[rows].T, -1, axis=1)
    return (time.process_time() - start) * len(queries) / len(queries[:PLAIN_QUERIES])


def measure(rows):
    data, planted = simulated(rows, np.random.default_rng(0))
    arguments = fitted(data)
    start = time.process_time()
    audit = audit_data(*arguments)
    seconds = time.process_time() - start
    return [
        f"{rows:,}",
        f"{seconds:.1f}",
        f"{1e6 * seconds / rows:.0f}",
        f"{all_pairs_seconds(data) / seconds:.1f}x",
        f"{len(planted & pairs_of(audit))} of {COPIES}",
    ]


def main(quick: bool = False) -> None:
    with threadpool_limits(1):
        print_table(
            f"The audit of {WIDTH} features on one core",
            ["Rows", "CPU seconds", "µs a row", "All pairs, against the audit", "Copies found"],
            map(measure, [5_000, 20_000] if quick else [25_000, 100_000, 400_000]),
        )


if __name__ == "__main__":
    run(main)

"""The rows that one study's results give to each table."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import binom

from frozencal.analysis.candidates import MDFL_NOTE, ROLES, mean_score, role_holders
from frozencal.analysis.metrics import SCORES
from frozencal.analysis.recommendation import pool
from frozencal.metrics.calibration_error import bin_edges, bin_of
from frozencal.records.results import Evaluation, Results
from frozencal.storage.files import Record


def run_rows(results: Results) -> Iterator[Record]:
    validation = {
        (each.candidate, each.run["seed"]): {f"val_{k}": v for k, v in each.scores.items()}
        for each in results.evaluations
        if each.eval_set == "val"
    }
    for where, seeds in _candidates_by_set(results):
        for each in seeds:
            yield {
                **results.candidates[each.candidate],
                **validation[each.candidate, each.run["seed"]],
                **where,
                **each.scores,
                "seed": each.run["seed"],
                "epoch": each.run["epoch"],
            }


def summary_rows(results: Results) -> Iterator[Record]:
    for where, seeds in _candidates_by_set(results):
        yield results.candidates[where["candidate"]] | where | _over_seeds(seeds)


def best_rows(results: Results) -> Iterator[Record]:
    test = results.on("test")
    methods = {candidate["method"] for candidate in results.candidates.values()}
    for chosen_on in ("test", "validation"):
        for role, holder in role_holders(results, chosen_on).items():
            notes = [MDFL_NOTE] if holder["objective"] == "mdfl" else []
            if (present := len(methods.intersection(ROLES[role]))) < len(ROLES[role]):
                notes.append(f"among {present} of the paper's {len(ROLES[role])} objectives")
            choice = {"role": role, "chosen_on": chosen_on, "note": "; ".join(notes)}
            yield holder | _over_seeds(test[holder["candidate"]]) | choice


def reliability_rows(results: Results, bins: int) -> Iterator[Record]:
    """The bins that hold examples, with the 95% range of a calibrated model's accuracy in each."""
    edges = bin_edges(bins)
    for where, seeds in _candidates_by_set(results, only="test"):
        pooled = pool([each.outcomes for each in seeds])
        filled, bin_index = np.unique(bin_of(pooled.confidence, bins), return_inverse=True)
        counts = np.bincount(bin_index)
        confidence = np.bincount(bin_index, pooled.confidence) / counts
        accuracy = np.bincount(bin_index, pooled.correct) / counts
        # Seeds share their test examples, so the band is that of one seed's count.
        trials = np.rint(counts / len(seeds)).clip(1)
        low, high = binom.ppf([[0.025], [0.975]], trials, confidence) / trials
        for row, number in enumerate(filled):
            yield where | {
                "bin": number,
                "lower": edges[number],
                "upper": edges[number + 1],
                "count": counts[row] / len(seeds),
                "confidence": confidence[row],
                "accuracy": accuracy[row],
                "band_low": low[row],
                "band_high": high[row],
            }


def recall_rows(results: Results) -> Iterator[Record]:
    for where, seeds in _candidates_by_set(results, only="test"):
        labels, classes = seeds[0].outcomes.labels, results.classes[seeds[0].block]
        counts = np.bincount(labels)
        hits = np.bincount(labels, np.mean([each.outcomes.correct for each in seeds], axis=0))
        for label in np.flatnonzero(counts).tolist():
            recall = hits[label] / counts[label]
            yield where | {"class": classes[label], "examples": counts[label], "recall": recall}


def _candidates_by_set(
    results: Results, only: str | None = None
) -> Iterator[tuple[Record, list[Evaluation]]]:
    for eval_set, subset in results.sets():
        if only in (None, eval_set):
            for label, seeds in results.on(eval_set, subset).items():
                yield {"eval_set": eval_set, "classes": subset, "candidate": label}, seeds


def _over_seeds(seeds: Sequence[Evaluation]) -> Record:
    row: Record = {
        name: mean_score(seeds, name) for name in SCORES if seeds[0].scores[name] is not None
    }
    if len(seeds) > 1:
        for name in ("accuracy", "ece"):
            row[f"{name}_sd"] = np.std([each.scores[name] for each in seeds], ddof=1)
    return row | {"seeds": len(seeds), "examples": seeds[0].scores["examples"]}

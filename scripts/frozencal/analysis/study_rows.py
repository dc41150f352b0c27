"""The rows that one study's results give to each table."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import binom

from frozencal.analysis.bootstrap import pool
from frozencal.analysis.candidates import mean_score
from frozencal.analysis.columns import Row
from frozencal.analysis.summaries import SUMMARIES, members_of, summary_holders
from frozencal.methods.declarations import built_in
from frozencal.metrics.calibration_error import bin_edges, bin_of
from frozencal.records.results import Evaluation, Results
from frozencal.records.studies import Study


def run_rows(results: Results) -> Iterator[Row]:
    validation = {
        (each.candidate, each.run.seed): {f"val_{k}": v for k, v in each.scores.items()}
        for each in results.evaluations
        if each.eval_set == "val"
    }
    for where, seeds in _candidates_by_set(results):
        for each in seeds:
            yield {
                **vars(results.candidates[each.candidate]),
                **validation[each.candidate, each.run.seed],
                **where,
                **each.scores,
                "seed": each.run.seed,
                "epoch": each.run.epoch,
            }


def summary_rows(results: Results) -> Iterator[Row]:
    for where, seeds in _candidates_by_set(results):
        yield vars(results.candidates[seeds[0].candidate]) | where | _over_seeds(seeds)


def best_rows(study: Study, results: Results) -> Iterator[Row]:
    test = results.on("test")
    papers_roles = [each.method.role for each in built_in("objective").values()]
    for chosen_on in ("test", "validation"):
        for summary, holder in summary_holders(study, results, chosen_on).items():
            notes = [study.method(holder.objective).caveat]
            present = len({each.method for each in members_of(summary, study, results)})
            wanted = sum(role in SUMMARIES[summary][0] for role in papers_roles)
            if present < wanted:
                notes.append(f"among {present} of the paper's {wanted} objectives")
            note = "; ".join(filter(None, notes))
            choice = {"role": summary, "chosen_on": chosen_on, "note": note}
            yield vars(holder) | _over_seeds(test[holder.candidate]) | choice


def reliability_rows(results: Results, bins: int) -> Iterator[Row]:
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


def recall_rows(results: Results) -> Iterator[Row]:
    for where, seeds in _candidates_by_set(results, only="test"):
        labels, classes = seeds[0].outcomes.labels, results.classes[seeds[0].block]
        counts = np.bincount(labels)
        hits = np.bincount(labels, np.mean([each.outcomes.correct for each in seeds], axis=0))
        for label in np.flatnonzero(counts).tolist():
            recall = hits[label] / counts[label]
            yield where | {"class": classes[label], "examples": counts[label], "recall": recall}


def _candidates_by_set(
    results: Results, only: str | None = None
) -> Iterator[tuple[Row, list[Evaluation]]]:
    for eval_set, subset in results.sets():
        if only in (None, eval_set):
            for label, seeds in results.on(eval_set, subset).items():
                yield {"eval_set": eval_set, "classes": subset, "candidate": label}, seeds


def _over_seeds(seeds: Sequence[Evaluation]) -> Row:
    row: Row = {
        name: mean_score(seeds, name)
        for name, value in seeds[0].scores.items()
        if value is not None
    }
    if len(seeds) > 1:
        for name in ("accuracy", "ece"):
            row[f"{name}_sd"] = np.array([each.scores[name] for each in seeds]).std(ddof=1)
    return row | {"seeds": len(seeds), "examples": seeds[0].scores["examples"]}

"""Which candidates of a study are compared, and which of each pair is really better."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from frozencal.analysis.bootstrap import Interval, resample, resample_seeds
from frozencal.analysis.candidates import MDFL_NOTE, best_on_validation, mean_score, role_holders
from frozencal.analysis.seed_tests import seed_tests
from frozencal.records.arrays import Array
from frozencal.records.results import Evaluation, Results
from frozencal.storage.files import PathLike, Record
from frozencal.storage.results import read_results
from frozencal.storage.tables import write_table

_PAPER_PAIRS = (("best_v", "bcalerr"), ("best_v", "ts"), ("best_lp", "ts"), ("bcalerr", "ts"))
_FEWEST_GROUPS = 5  # resampling fewer shows next to none of their variation


class _Pair(NamedTuple):
    comparison: str
    chosen_on: str
    a: Record
    b: Record


def compare_study(results: PathLike, output: PathLike, *, study: Record, settings: Record) -> None:
    scored = read_results(results)
    probing = study["track"] == "probing"
    against_baseline = list(_probe_pairs(scored) if probing else _prompt_pairs(scored))
    rows = []
    for eval_set, subset in scored.sets():
        paper = list(_paper_pairs(scored)) if probing and eval_set == "test" else []
        evaluations = scored.on(eval_set, subset)
        for metric, pairs in {
            "ece": paper + against_baseline,
            "accuracy": against_baseline,
        }.items():
            where = {"eval_set": eval_set, "classes": subset, "metric": metric}
            rows += [where | row for row in _compare(pairs, evaluations, metric, settings)]
    write_table(output, "significance", pa.Table.from_pylist(rows), {})


def _paper_pairs(results: Results) -> Iterator[_Pair]:
    for chosen_on in ("test", "validation"):
        holders = role_holders(results, chosen_on)
        for a, b in _PAPER_PAIRS:
            if a in holders and b in holders:
                yield _Pair(f"{a}_vs_{b}", chosen_on, holders[a], holders[b])


def _probe_pairs(results: Results) -> Iterator[_Pair]:
    variants: dict[str, list[Record]] = {}
    for candidate in results.candidates.values():
        variants.setdefault(candidate["method"], []).append(candidate)
    best = {name: best_on_validation(each, results.select_on) for name, each in variants.items()}
    if baseline := best.pop("ce_ts", None) or best.pop("ce", None):
        yield from (_Pair("vs_baseline", "validation", each, baseline) for each in best.values())


def _prompt_pairs(results: Results) -> Iterator[_Pair]:
    selected = {
        (each["method"], each["shots"]): each
        for each in results.candidates.values()
        if each["selected"]
    }
    for (method, shots), candidate in selected.items():
        if baseline := selected.get(("zero_shot", 0) if method == "coop" else ("coop", shots)):
            yield _Pair("vs_baseline", "validation", candidate, baseline)


def _compare(
    pairs: Sequence[_Pair],
    evaluations: Mapping[str, Sequence[Evaluation]],
    metric: str,
    settings: Record,
) -> Iterator[Record]:
    labels = {each["candidate"] for pair in pairs for each in (pair.a, pair.b)}
    runs = {
        (label, each.run["seed"]): each
        for label in sorted(labels & evaluations.keys())
        for each in evaluations[label]
    }
    if not runs:
        return
    outcomes = [each.outcomes for each in runs.values()]
    _, draws = resample(outcomes, metric, bins=settings["bins"], resamples=settings["resamples"])
    draws_of = dict(zip(runs, draws, strict=True))
    for comparison, chosen_on, first, second in pairs:
        a, b = first["candidate"], second["candidate"]
        seeds = [seed for label, seed in runs if label == a and (b, seed) in runs]
        if not seeds:
            continue
        verdict = compare_pair(
            [runs[a, seed] for seed in seeds],
            [runs[b, seed] for seed in seeds],
            np.array([draws_of[a, seed] - draws_of[b, seed] for seed in seeds]),
            metric,
            settings["alpha"],
        )
        if "mdfl" in (first["objective"], second["objective"]):
            verdict["note"] = "; ".join(filter(None, [verdict["note"], MDFL_NOTE]))
        yield {
            "shots": first["shots"],
            "comparison": comparison,
            "chosen_on": chosen_on,
            "method_a": first["method"],
            "method_b": second["method"],
            **verdict,
        }


def compare_pair(
    a: Sequence[Evaluation], b: Sequence[Evaluation], draws: Array, metric: str, alpha: float
) -> Record:
    """Test `a` against `b`, seed by seed. `draws` [seeds, resamples] are resampled differences."""
    differences = np.array([x.scores[metric] - y.scores[metric] for x, y in zip(a, b, strict=True)])
    difference = float(differences.mean())
    lower_is_better = metric == "ece"
    over_seeds, seed_note = seed_tests(differences, lower_is_better=lower_is_better, alpha=alpha)
    interval = Interval.around(difference, resample_seeds(draws), alpha)
    ahead, behind = (a, b) if (difference < 0) == lower_is_better else (b, a)

    objection = ""
    if interval.excludes_zero and len(np.unique(a[0].outcomes.groups)) < _FEWEST_GROUPS:
        objection = "too few independent test examples to name a winner"
    elif interval.excludes_zero and metric == "ece" and _within_floor(behind):
        objection = f"{behind[0].candidate} is within its noise floor"
    mean_b = mean_score(b, metric)
    return {
        "a": a[0].candidate,
        "b": b[0].candidate,
        "seeds": len(a),
        "mean_a": mean_score(a, metric),
        "mean_b": mean_b,
        "difference": difference,
        "relative_difference": difference / mean_b if mean_b else None,
        "ci_low": interval.low,
        "ci_high": interval.high,
        "p_bootstrap": interval.p,
        **over_seeds,
        "winner": ahead[0].candidate if interval.excludes_zero and not objection else "",
        "note": "; ".join(filter(None, [seed_note, objection])),
    }


def _within_floor(seeds: Sequence[Evaluation]) -> bool:
    return mean_score(seeds, "ece") <= mean_score(seeds, "ece_floor_high")

"""The experiment's tables: their columns, and the rows that each study and model gives them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import groupby
from math import comb
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.stats import binom

from frozencal.analysis.bootstrap import pool
from frozencal.analysis.results import (
    VALIDATION_SCORES,
    Evaluation,
    Results,
    mean_score,
    read_results,
)
from frozencal.analysis.significance import (
    SUMMARIES,
    Comparison,
    holm,
    members_of,
    read_comparisons,
    summary_holders,
)
from frozencal.analysis.studies import AnalysisSettings, DatasetFacts, Study, StudyEntry
from frozencal.arrays import read_table, write_table
from frozencal.files import PathLike
from frozencal.findings import Finding
from frozencal.metrics import METRICS, bin_edges, bin_of, risk_coverage
from frozencal.model.audit import Audit, read_audit
from frozencal.model.choosing import on_shared_examples
from frozencal.model.recommendation import (
    Finalist,
    NoModel,
    Recommendation,
    Recommendations,
    read_finalist,
)
from frozencal.model.rules import ANSWER_COLUMNS, as_text, verdict
from frozencal.probing.selection import Selection, SweptConfiguration, read_selection
from frozencal.registry import built_in
from frozencal.report.contents import RACE_CODES
from frozencal.report.decision import why_it_holds_back
from frozencal.report.warning_groups import compares_methods, is_aside, with_titles
from frozencal.sentences import sentence
from frozencal.spreadsheets import write_csv


@dataclass(frozen=True)
class ScoredStudy:
    study: Study
    results: Results
    comparisons: Sequence[Comparison]
    selection: Selection | None = None  # of a sweep
    finalist: Finalist | None = None
    audit: Audit | None = None


def read_scored_study(study: StudyEntry) -> ScoredStudy:
    files = study.files
    finalist = read_finalist(files["finalist"]) if "finalist" in files else None
    return ScoredStudy(
        study,
        read_results(files["results"]),
        read_comparisons(files["significance"]),
        read_selection(files["selection"]) if "selection" in files else None,
        finalist,
        read_audit(files["audit"]) if finalist and "audit" in files else None,
    )


def write_tables(folder: PathLike, tables: Mapping[str, pd.DataFrame]) -> None:
    for name, frame in tables.items():
        write_csv(Path(folder, f"{name}.csv"), frame)
        typed = pa.Table.from_pandas(frame, preserve_index=False)
        write_table(Path(folder, f"{name}.parquet"), name, typed, {})


def read_tables(folder: PathLike, names: Iterable[str]) -> dict[str, pd.DataFrame]:
    return {
        name: read_table(Path(folder, f"{name}.parquet"), name)[0].to_pandas(use_threads=False)
        for name in names
    }


# The columns of each table, in order. docs/tables.md explains them.

Row = dict[str, Any]  # of a table, by column

STUDY_COLUMNS = (
    *("dataset", "backbone", "family", "track"),
    *("protocol", "held_out", "miniature", "conditioning"),
)


def columns_of_tables(scored: Set[str] = frozenset()) -> dict[str, list[str]]:
    """`scored` names the scores at hand. Those of users' metrics become the last columns."""
    built_in = METRICS.built_in_names
    own = " ".join(sorted(scored - {*built_in, "temperature"}))
    setting = "study dataset backbone family"
    study = f"{setting} track protocol held_out"
    validation = " ".join(f"val_{name}" for name in VALIDATION_SCORES)
    scores = " ".join(built_in)
    counts = """images answered wrong share_answered error error_low error_high share_flagged
        set_coverage set_size"""
    tables = {
        "probing": f"""{setting} variant method seed eval_set candidate objective calibrator params
            epoch temperature {validation} {scores} conditioning {own}""",
        "prompting": f"""{study} classes method lambda1 lambda2 shots seed eval_set candidate
            objective calibrator params selected miniature epoch temperature {validation} {scores}
            {own}""",
        "summary": f"""{study} eval_set classes candidate method objective calibrator variant shots
            lambda1 lambda2 selected miniature params seeds {validation} {scores} accuracy_sd
            ece_sd conditioning standing choice_nll {own}""",
        "best": f"""{study} role chosen_on candidate method variant ece ece_sd ece_floor
            ece_floor_high accuracy note""",
        "significance": f"""{study} eval_set classes shots comparison chosen_on metric a b method_a
            method_b seeds mean_a mean_b difference relative_difference ci_low ci_high effect_size
            p_t p_wilcoxon p_bootstrap p_t_holm p_bootstrap_holm holm_tests wins ties losses
            seed_verdict winner note too_few_examples""",
        "reliability": f"""{study} eval_set classes candidate bin lower upper count confidence
            accuracy band_low band_high""",
        "recall": f"{study} candidate class examples recall",
        "budget": f"""{study} variant method budget grid_size expected_val_ece expected_val_nll
            expected_val_accuracy chance_of_none equal_budget""",
        "sweep": f"{study} variant method params {validation} eligible selected at_edge select_on",
        "confusion": f"{study} candidate true predicted count answered",
        "abstention": f"{study} candidate class examples answered error",
        "decisions": f"{study} candidate eval_set threshold target_error {counts} {scores} {own}",
        "domains": f"{study} candidate domain verdict {counts} accuracy",
        "backbones": f"{study} candidate outcome choice_nll val_accuracy val_share_answered",
        "coverage": f"{study} candidate eval_set threshold share_answered error",
        "images": f"id label predicted {' '.join(ANSWER_COLUMNS[1:4])} study dataset "
        + " ".join([*ANSWER_COLUMNS[4:], "domain"]),
        "audit": "id finding other label split other_split strength study dataset",
        "warnings": f"{study} message code aside",
    }
    return {table: names.split() for table, names in tables.items()}


def budget_rows(sweep: Sequence[SweptConfiguration]) -> Iterator[Row]:
    """Exact expectations over every subset of each grid, for every size of subset."""
    grids = [list(rows) for _, rows in groupby(sweep, lambda row: (row.variant, row.method))]
    smallest = min((len(grid) for grid in grids), default=0)
    for grid in grids:
        ranked = sorted((row for row in grid if row.eligible), key=lambda row: row.criterion)
        for budget in range(1, len(grid) + 1) if ranked else ():
            # A configuration is chosen if it is drawn and all the others drawn rank below it.
            subsets = comb(len(grid), budget)
            chances = [comb(len(grid) - 1 - r, budget - 1) / subsets for r in range(len(ranked))]
            yield {
                "variant": grid[0].variant,
                "method": grid[0].method,
                "budget": budget,
                "grid_size": len(grid),
                **{
                    f"expected_{name}": np.average(
                        [getattr(row, name) for row in ranked], weights=chances
                    )
                    for name in ("val_ece", "val_nll", "val_accuracy")
                },
                "chance_of_none": comb(len(grid) - len(ranked), budget) / subsets,
                "equal_budget": budget == smallest,
            }


# The rows that one study's results give to each table.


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


def summary_rows(results: Results, finalist: Finalist | None = None) -> Iterator[Row]:
    for where, seeds in _candidates_by_set(results):
        label, choice = seeds[0].candidate, {"standing": "", "choice_nll": np.nan}
        if finalist and (entrant := finalist.entrants.get(label)):
            standing = "chosen" if label == finalist.recommendation.candidate else entrant.standing
            choice = {"standing": standing, "choice_nll": entrant.nll}
        yield vars(results.candidates[label]) | where | _over_seeds(seeds) | choice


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


# The rows that a recommended model gives to each table.

_CURVE_POINTS = 200


def decision_rows(model: Finalist) -> Iterator[Row]:
    chosen = model.recommendation
    scores = {"test": chosen.test, **chosen.shifted}
    for name, assessment in chosen.assessments.items():
        promised = {"threshold": chosen.threshold, "target_error": chosen.target_error}
        yield {"eval_set": name, **scores[name], **vars(assessment), **promised}


def domain_rows(model: Finalist) -> Iterator[Row]:
    chosen = model.recommendation
    for name, assessment in chosen.domains.items():
        yield vars(assessment) | {
            "domain": name,
            "verdict": verdict(assessment, chosen.target_error),
        }


def image_rows(model: Finalist) -> Iterator[Row]:
    test = model.images["test"]
    answers = as_text(test.decisions.table(model.classes)).to_dict("records")
    domains = test.domains or [""] * len(test.ids)
    for name, label, answer, domain in zip(test.ids, test.labels, answers, domains, strict=False):
        known = {"id": name, "label": model.classes[label], "domain": domain}
        yield answer | known | {"predicted": answer["label"]}


def coverage_rows(model: Finalist) -> Iterator[Row]:
    """What other thresholds would give. An unfamiliar image stays unanswered at all of them."""
    for name, images in model.images.items():
        familiar, outcomes = ~images.decisions.unfamiliar, images.outcomes
        if not familiar.any():
            continue
        levels, answered, error = risk_coverage(
            outcomes.confidence[familiar], outcomes.correct[familiar]
        )
        for point in np.unique(np.linspace(0, len(levels) - 1, _CURVE_POINTS).round().astype(int)):
            yield {
                "eval_set": name,
                "threshold": float(levels[point]),
                "share_answered": answered[point] / len(familiar),
                "error": error[point],
            }


def abstention_rows(model: Finalist) -> Iterator[Row]:
    test = model.images["test"]
    for label in np.unique(test.outcomes.labels):
        members = test.outcomes.labels == label
        right = test.outcomes.correct[members & ~test.decisions.abstain]
        yield {
            "class": model.classes[label],
            "examples": int(members.sum()),
            "answered": len(right),
            "error": float(1 - right.mean()) if len(right) else None,
        }


def confusion_rows(model: Finalist) -> Iterator[Row]:
    """The entries of the confusion matrix that are not 0."""
    test = model.images["test"]
    pairs = np.stack([test.outcomes.labels, test.outcomes.predicted], axis=1)
    answered = Counter(map(tuple, pairs[~test.decisions.abstain].tolist()))
    for (true, predicted), count in sorted(Counter(map(tuple, pairs.tolist())).items()):
        yield {
            "true": model.classes[true],
            "predicted": model.classes[predicted],
            "count": count,
            "answered": answered[true, predicted],
        }


# Choosing among a dataset's backbones. No test score has a part in it.


def _contest(rivals: Sequence[ScoredStudy]) -> tuple[list[Finalist], list[float], str]:
    """The finalists that beat chance, their NLLs, and in words the images that those are on."""
    finalists = [each.finalist for each in rivals if each.finalist and each.finalist.beats_chance]
    if finalists and (losses := on_shared_examples([each.held_out for each in finalists])[0]).size:
        rows = f"the same {losses.shape[1]:,} held-out images"
        return finalists, losses.mean(axis=1).tolist(), rows
    # Fewer seeds than folds can leave two studies without a common image.
    own = (each.held_out.losses for each in finalists)
    nll = [float(losses.mean()) if losses.size else np.nan for losses in own]
    return finalists, nll, "each one's own held-out images"


def backbone_rows(
    rivals: Sequence[ScoredStudy], winner: Finalist | None
) -> Iterator[tuple[Study, Row]]:
    finalists, losses, _ = _contest(rivals)
    nll = {each.recommendation.study: loss for each, loss in zip(finalists, losses, strict=True)}
    for each in rivals:
        row: Row = {"outcome": "no_model", "candidate": ""}
        if each.finalist:
            own = each.finalist.recommendation
            outcome = "competed" if own.study in nll else "at_chance"
            is_winner = winner and winner.recommendation.study == own.study
            row = {
                "outcome": "recommended" if is_winner else outcome,
                "candidate": own.candidate,
                "choice_nll": nll.get(own.study),
                "val_accuracy": own.validation["accuracy"],
                "val_share_answered": own.validation["coverage"],
            }
        yield each.study, row


def _with_race(rows: Iterable[Row], datasets: Mapping[str, DatasetFacts]) -> list[Row]:
    """A backbone that lost its race has one row, which says how."""
    losers = {
        (name, "probing", each.fields["backbone"]): each
        for name, facts in datasets.items()
        for each in facts.warnings
        if each.code in RACE_CODES
    }
    key = "dataset", "track", "backbone"
    return [row for row in rows if tuple(map(row.get, key)) not in losers] + [
        dict(zip(key, values, strict=True))
        | {"study": "", "candidate": "", "outcome": why.code}
        | {"choice_nll": why.fields["nll"] if why.code == "runner_up" else None}
        for values, why in losers.items()
    ]


def recommend(rivals: Sequence[ScoredStudy]) -> Finalist | None:
    """The one with the lowest NLL on the images that all held out. None if all are at chance."""
    finalists, nll, rows = _contest(rivals)
    if len(finalists) < 2:
        return finalists[0] if finalists else None
    first, second = sorted(range(len(nll)), key=nll.__getitem__)[:2]
    best, runner_up = finalists[first].recommendation, finalists[second].recommendation
    reason = (
        f"{best.reason} On {rows}, the model so chosen in {best.study} then beats those of the "
        f"other studies ({nll[first]:.3f}; {runner_up.study} is next with {nll[second]:.3f})."
    )
    return replace(finalists[first], recommendation=replace(best, reason=reason))


# Gather all studies into the experiment's tables and recommendations.


@dataclass(frozen=True)
class Tables:
    frames: Mapping[str, pd.DataFrame]  # by name; docs/tables.md explains them
    recommendations: Recommendations


def build_tables(
    studies: Sequence[ScoredStudy],
    settings: AnalysisSettings,
    datasets: Mapping[str, DatasetFacts] | None = None,
) -> Tables:
    rows = _Rows()
    rivals = defaultdict(list)
    for scored in studies:
        if scored.study.model_name:
            rivals[scored.study.dataset, scored.study.track].append(scored)
    winners = {contest: recommend(field) for contest, field in rivals.items()}
    for scored in studies:
        model = winners.get((scored.study.dataset, scored.study.track))
        _add_study(rows, scored, settings.bins, model.recommendation if model else None)

    recommended, without_model = [], []
    for (dataset, track), field in rivals.items():
        for study, row in backbone_rows(field, winners[dataset, track]):
            rows.add("backbones", study, [row])
        if model := winners[dataset, track]:
            chosen = next(each for each in field if each.study.id == model.recommendation.study)
            _add_model(rows, chosen, model)
            recommended.append(model.recommendation)
        else:
            reason = Finding("no_model", dataset=dataset)
            rows.warn(field[0].study, [reason])
            without_model.append(NoModel(dataset, track, sentence(reason)))
    rows.by_table["backbones"] = _with_race(rows.by_table["backbones"], datasets or {})
    scores = (each.scores for scored in studies for each in scored.results.evaluations)
    columns = columns_of_tables({name for each in scores for name in each})
    return Tables(rows.frames(columns), Recommendations(recommended, without_model))


class _Rows:
    def __init__(self) -> None:
        self.by_table: dict[str, list[Row]] = defaultdict(list)

    def add(self, table: str, study: Study, rows: Iterable[Row], **shared: str) -> None:
        prefix = {"study": study.id, **{name: getattr(study, name) for name in STUDY_COLUMNS}}
        self.by_table[table] += (prefix | shared | row for row in rows)

    def warn(self, study: Study, findings: Iterable[Finding], aside: bool = False) -> None:
        titled = (with_titles(each, study) for each in dict.fromkeys(findings))
        rows = ({"message": sentence(each), "code": each.code, "aside": aside} for each in titled)
        self.add("warnings", study, rows)

    def frames(self, columns: Mapping[str, list[str]]) -> dict[str, pd.DataFrame]:
        frames = {
            name: pd.DataFrame(self.by_table[name], columns=columns[name]) for name in columns
        }
        for frame in frames.values():
            if "shots" in frame:
                frame["shots"] = frame["shots"].astype("Int64")
        if len(frames["significance"]):
            _adjust_p_values(frames["significance"])
        return frames


def _add_study(rows: _Rows, scored: ScoredStudy, bins: int, chosen: Recommendation | None) -> None:
    study, results = scored.study, scored.results
    rows.add(study.track, study, run_rows(results))
    rows.add("summary", study, summary_rows(results, scored.finalist))
    rows.add("reliability", study, reliability_rows(results, bins))
    rows.add("recall", study, recall_rows(results))
    rows.add("significance", study, map(vars, scored.comparisons))
    warnings = list(results.warnings)
    if selection := scored.selection:
        rows.add("best", study, best_rows(study, results))
        rows.add("sweep", study, map(vars, selection.sweep))
        by_adam = [
            each for each in selection.sweep if study.method(each.method).role != "converged"
        ]
        rows.add("budget", study, budget_rows(by_adam))
        warnings += selection.warnings
    if scored.finalist:
        warnings += scored.finalist.study_warnings
    if not results.candidates:
        warnings.append(Finding("no_runs"))
    objectives = [each.objective for each in results.candidates.values()]
    objectives += [each.method for each in selection.sweep] if selection else []
    all_matter = compares_methods(study, objectives)
    for each in dict.fromkeys(warnings):
        rows.warn(study, [each], bool(chosen and not all_matter and is_aside(each, study, chosen)))


def _add_model(rows: _Rows, scored: ScoredStudy, model: Finalist) -> None:
    study, chosen = scored.study, model.recommendation
    for table, make_rows in {
        "decisions": decision_rows,
        "domains": domain_rows,
        "images": image_rows,
        "coverage": coverage_rows,
        "confusion": confusion_rows,
        "abstention": abstention_rows,
    }.items():
        rows.add(table, study, make_rows(model), candidate=chosen.candidate)
    if scored.audit:
        rows.add("audit", study, map(vars, scored.audit.findings))
    if chosen.threshold is None:
        rows.warn(study, filter(None, [why_it_holds_back(chosen, scored.audit)]))
    rows.warn(study, model.model_warnings)


def _adjust_p_values(frame: pd.DataFrame) -> None:
    """A family is one study's methods against its baseline, or one paper comparison everywhere."""
    study = frame["study"].where(frame["comparison"] == "vs_baseline", "")
    families = frame.groupby([study, "comparison", "chosen_on", "metric", "eval_set", "classes"])
    frame["holm_tests"] = families["a"].transform("size")
    for name in ("p_t", "p_bootstrap"):
        frame[f"{name}_holm"] = families[name].transform(lambda p: holm(p.to_numpy(float)))

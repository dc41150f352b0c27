"""Gather all studies into the experiment's tables and recommendations."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from frozencal.analysis import model_rows, study_rows
from frozencal.analysis.budget import budget_rows
from frozencal.analysis.columns import STUDY_COLUMNS, Row, columns_of_tables
from frozencal.analysis.recommending import recommend
from frozencal.analysis.seed_tests import holm
from frozencal.findings import Finding
from frozencal.records.recommendations import Finalist, NoModel, Recommendations
from frozencal.records.scored import ScoredStudy
from frozencal.records.studies import AnalysisSettings, Study
from frozencal.sentences import sentence


@dataclass(frozen=True)
class Tables:
    frames: Mapping[str, pd.DataFrame]  # by name; docs/tables.md explains them
    recommendations: Recommendations


def build_tables(studies: Sequence[ScoredStudy], settings: AnalysisSettings) -> Tables:
    rows = _Rows()
    rivals = defaultdict(list)
    for scored in studies:
        _add_study(rows, scored, settings.bins)
        if scored.study.model_name:
            rivals[scored.study.dataset, scored.study.track].append(scored)

    recommended, without_model = [], []
    for (dataset, track), field in rivals.items():
        if model := recommend(field, settings):
            chosen = next(each for each in field if each.study.id == model.recommendation.study)
            _add_model(rows, chosen, model)
            recommended.append(model.recommendation)
        else:
            reason = Finding("no_model", dataset=dataset)
            rows.warn(field[0].study, [reason])
            without_model.append(NoModel(dataset, track, sentence(reason)))
    scores = (each.scores for scored in studies for each in scored.results.evaluations)
    columns = columns_of_tables({name for each in scores for name in each})
    return Tables(rows.frames(columns), Recommendations(recommended, without_model))


class _Rows:
    def __init__(self) -> None:
        self._rows: dict[str, list[Row]] = defaultdict(list)

    def add(self, table: str, study: Study, rows: Iterable[Row], **shared: str) -> None:
        prefix = {"study": study.id, **{name: getattr(study, name) for name in STUDY_COLUMNS}}
        self._rows[table] += (prefix | shared | row for row in rows)

    def warn(self, study: Study, findings: Iterable[Finding]) -> None:
        rows = ({"message": sentence(each), "code": each.code} for each in dict.fromkeys(findings))
        self.add("warnings", study, rows)

    def frames(self, columns: Mapping[str, list[str]]) -> dict[str, pd.DataFrame]:
        frames = {name: pd.DataFrame(self._rows[name], columns=columns[name]) for name in columns}
        for frame in frames.values():
            if "shots" in frame:
                frame["shots"] = frame["shots"].astype("Int64")
        if len(frames["significance"]):
            _adjust_p_values(frames["significance"])
        return frames


def _add_study(rows: _Rows, scored: ScoredStudy, bins: int) -> None:
    study, results = scored.study, scored.results
    rows.add(study.track, study, study_rows.run_rows(results))
    rows.add("summary", study, study_rows.summary_rows(results))
    rows.add("reliability", study, study_rows.reliability_rows(results, bins))
    rows.add("recall", study, study_rows.recall_rows(results))
    rows.add("significance", study, map(vars, scored.comparisons))
    warnings = list(results.warnings)
    if selection := scored.selection:
        rows.add("best", study, study_rows.best_rows(study, results))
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
    rows.warn(study, warnings)


def _add_model(rows: _Rows, scored: ScoredStudy, model: Finalist) -> None:
    study, chosen = scored.study, model.recommendation
    for table, make_rows in {
        "decisions": model_rows.decision_rows,
        "images": model_rows.image_rows,
        "coverage": model_rows.coverage_rows,
        "confusion": model_rows.confusion_rows,
        "abstention": model_rows.abstention_rows,
    }.items():
        rows.add(table, study, make_rows(model), candidate=chosen.candidate)
    if scored.audit:
        rows.add("audit", study, map(vars, scored.audit.findings))
    always_abstains = [chosen.promise.as_caution()] if chosen.threshold is None else []
    rows.warn(study, [*always_abstains, *model.model_warnings])


def _adjust_p_values(frame: pd.DataFrame) -> None:
    """A family is one study's methods against its baseline, or one paper comparison everywhere."""
    study = frame["study"].where(frame["comparison"] == "vs_baseline", "")
    families = frame.groupby([study, "comparison", "chosen_on", "metric", "eval_set", "classes"])
    frame["holm_tests"] = families["a"].transform("size")
    for name in ("p_t", "p_bootstrap"):
        frame[f"{name}_holm"] = families[name].transform(lambda p: holm(p.to_numpy(float)))

"""The few lines printed when a run ends."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from frozencal.papers.claims import claims_table
from frozencal.papers.reproduction import TOLERANCES, reference_check
from frozencal.papers.results import HELD_OUT, Results, where
from frozencal.report.findings import less_accurate, like_for_like
from frozencal.report.shown import NOT_RUN, percent
from frozencal.storage.files import PathLike, read_json
from frozencal.storage.spreadsheets import read_csv

MAX_LINES, MAX_COLUMNS = 25, 100

_SETTING_WIDTH, _METHOD_WIDTH = 42, 34
_SECTION_LINES = 3
_BASELINES = {"ce_ts": "CE+TS", "ce": "CE", "coop": "CoOp"}


def closing_summary(tables_folder: PathLike, experiment: Mapping[str, Any]) -> str:
    """Best rows, what really beats the baselines, the recommendations, and the papers' checks."""
    results = Results.read(tables_folder, experiment)
    advice = read_json(Path(tables_folder) / "recommendations.json", "recommendations")
    findings = [
        *_real_winners(results, experiment["config"]["analysis"]["alpha"]),
        *_at_most(_SECTION_LINES, _recommendations(results, advice["recommendations"])),
        *_at_most(_SECTION_LINES, _zero_shot_check(results, experiment["paper"])),
        *_verdicts(results, experiment["paper"]),
        *_not_run(results),
        *_warnings(tables_folder),
    ]
    findings = "\n".join(findings).splitlines()
    lines = [*_scores(results, room=MAX_LINES - len(findings) - 1), "", *findings]
    return "\n".join(_fit(line, MAX_COLUMNS) for line in lines).strip("\n")


def _scores(results: Results, room: int) -> list[str]:
    """Each study's leading rows, or only its best one where there is no room for more."""
    studies = [
        [_score_line(row) for row in _leading_rows(study, results).itertuples()]
        for _, study in _on_own_test_set(results.summary).groupby("study", sort=False)
    ]
    if not studies:
        return []
    header = [
        "Mean test scores in percent, chosen on validation. Floor: the ECE if fully calibrated.",
        _columns("Setting", "Method", "Accuracy", "ECE", "Floor"),
    ]
    room -= len(header)
    lines = [line for study in studies for line in study]
    return header + (lines if len(lines) <= room else _at_most(room, [s[-1] for s in studies]))


def _on_own_test_set(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of each study's test set (its held-out domain, if any) and trained classes."""
    return table[table.eval_set.isin(["test", HELD_OUT]) & (table.classes != "new")]


def _leading_rows(study: pd.DataFrame, results: Results) -> pd.DataFrame:
    """The baselines, then the objective that is best calibrated on validation."""
    study = study[study.shots.fillna(0).isin([0, study.shots.max()])].sort_values("val_ece")
    roles = where(results.best, study=study.study.iloc[0], chosen_on="validation")
    ts, best_lp = (
        study[study.candidate.isin(where(roles, role=role).candidate)] for role in ("ts", "best_lp")
    )
    others = where(study, calibrator="", selected=True).query("method not in ['zero_shot', 'coop']")
    baselines = [where(study, method="zero_shot"), where(study, method="coop"), ts]
    rivals = pd.concat([best_lp, others[others.method != "ce"]]).sort_values(
        "val_ece", kind="stable"
    )
    return pd.concat([*baselines, (rivals if len(rivals) else others).head(1)])


def _score_line(row: Any) -> str:
    scores = map(percent, (row.accuracy, row.ece, row.ece_floor))
    return _columns(_label(row, _SETTING_WIDTH), _method(row.candidate), *scores)


def _columns(setting: str, method: str, *scores: str) -> str:
    accuracy, ece, floor = scores
    return f"{setting:{_SETTING_WIDTH}} {method:{_METHOD_WIDTH}} {accuracy:>8} {ece:>6} {floor:>6}"


def _real_winners(results: Results, alpha: float) -> list[str]:
    tests = _on_own_test_set(where(results.significance, comparison="vs_baseline"))
    lines = []
    for method, baseline in _BASELINES.items():
        compared = like_for_like(where(tests, method_b=method), results.summary)
        wins = compared[compared.winner == compared.a]
        if len(wins):
            best = wins.loc[wins.difference.abs().idxmax()]
            firm = wins[wins.p_bootstrap_holm < alpha].study.nunique()
            costly = best.a in less_accurate(where(compared, study=best.study))
            lines += [
                f"{baseline} is beaten beyond noise in {wins.study.nunique()} of "
                f"{compared.study.nunique()} studies ({firm} after Holm's correction), "
                "by most in:",
                f"  {_label(best, _SETTING_WIDTH)}: {_method(best.a)}, "
                f"{percent(abs(best.difference))} points of {best.metric.replace('ece', 'ECE')}",
                *["  but it is clearly less accurate there."] * costly,
            ]
        elif len(compared):
            lines.append(f"Nothing beats {baseline} by more than noise.")
    return lines


def _recommendations(results: Results, recommendations: list[dict[str, Any]]) -> list[str]:
    """The scores are those of the exported seed, as on its card."""
    studies = results.studies.set_index("study")
    return [
        f"Recommended: {_label(studies.loc[advice['study']], _SETTING_WIDTH)}, "
        f"{_method(advice['candidate'])}\n  as exported: accuracy "
        f"{percent(advice['test']['accuracy'])}, balanced "
        f"{percent(advice['test']['balanced_accuracy'])}, ECE {percent(advice['test']['ece'])}"
        for advice in recommendations
    ]


def _zero_shot_check(results: Results, papers: list[str]) -> list[str]:
    """Our zero-shot accuracy beside the published one, disagreements first."""
    if "calshift" not in papers:
        return []
    checks = where(reference_check(results), method="zero_shot")
    ran = checks[checks.outcome != NOT_RUN].sort_values("outcome", ascending=False, kind="stable")
    if ran.empty:
        reason = next(filter(None, checks.note), "no setting has a published figure")
        return [f"Zero-shot check: {NOT_RUN} ({reason})"]
    tolerance = f"tolerance {percent(TOLERANCES['zero_shot'], digits=1)}"
    return [
        f"Zero-shot {row.dataset if row.eval_set == 'test' else row.eval_set}, {row.classes} "
        f"classes: ours {percent(row.ours)}, published {percent(row.published)}, {row.outcome} "
        f"({tolerance})"
        for row in ran.itertuples()
    ]


def _verdicts(results: Results, papers: list[str]) -> list[str]:
    if not papers:
        return []
    counts = Counter(claims_table(results, papers).values.verdict)
    return [
        "Claims: " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    ]


def _not_run(results: Results) -> list[str]:
    settings = results.not_run.setting.unique()
    return [f"Not run ({len(settings)}): {', '.join(settings)}"] if len(settings) else []


def _warnings(tables_folder: PathLike) -> list[str]:
    count = read_csv(Path(tables_folder) / "warnings.csv")["message"].nunique()
    return [f"Warnings on these results: {count}, in the report."] if count else []


def _label(study: Any, width: int) -> str:
    """A study's name within `width`. What is cut is never the domain, nor "miniature"."""
    protocol = "" if study.protocol == "few_shot" else study.protocol
    suffix = f" {_fit(study.held_out or protocol, 14)}".rstrip() + " (miniature)" * bool(
        study.miniature
    )
    return _fit(f"{study.dataset}/{study.backbone}", width - len(suffix)) + suffix


def _method(candidate: str) -> str:
    return _fit(candidate.replace("lambda", "l"), _METHOD_WIDTH)


def _fit(text: str, width: int) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= width else text[: width - 3] + "..."


def _at_most(count: int, lines: list[str]) -> list[str]:
    if len(lines) <= count:
        return lines
    return [*lines[: count - 1], f"... and {len(lines) - count + 1} more in the report"]

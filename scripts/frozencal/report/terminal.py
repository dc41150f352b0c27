"""The lines printed when a run ends."""

import textwrap
from collections.abc import Iterator, Sequence

import pandas as pd

from frozencal.papers.claims import claims_table, tally, zero_shot_check
from frozencal.papers.measurements import Measurements
from frozencal.papers.shown import percent
from frozencal.report.comparisons import CHOSEN_ON_VALIDATION, controls, headlines, held_out_means
from frozencal.report.contents import Contents, RecommendedModel, StudyTables
from frozencal.report.decision import Decision, decide, without_model
from frozencal.report.model_details import audit_summary, domain_table
from frozencal.report.warning_groups import compares_methods, warning_groups
from frozencal.report.wording import listed
from frozencal.sentences import sentence

COLUMNS = 100
MOST_SCORE_LINES = 45
MOST_ZERO_SHOT_LINES = 3
MOST_DOMAIN_LINES = 8

_METHOD_WIDTH = 62


def closing_summary(contents: Contents) -> str:
    """A terminal shows the end of its output, so the decisions and the claims come last."""
    blocks = [
        _scores(contents),
        _held_out_means(contents.studies),
        _wrapped(_findings(contents)),
        _wrapped(_warnings(contents)),
        *(_decision(decide(model)) for model in contents.models),
        _wrapped(without_model(contents)),
        _wrapped(_claims(contents)),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _decision(decision: Decision) -> list[str]:
    model = decision.model
    lines = [f"{model.subject}: {model.title}", f"  {decision.verdict}"]
    if decision.wrong and decision.right:
        lines += [
            f"  Answers {decision.answered.count} test {model.noun}s ({decision.answered.detail}).",
            f"  Wrong answers: {decision.wrong.count} ({decision.wrong.detail}).",
            f"  Right if made to answer all: {decision.right.count} ({decision.right.detail}).",
            f"  {decision.calibration}",
            f"  {model.choice.promise}",
            f"  {decision.damaged}",
        ]
    last = [f"  ! {sentence(caution)}" for caution in decision.cautions]
    if model.audit and model.audit.findings:
        last.append(f"  {audit_summary(model)}")
    last += [f"  {sentence(each)}" for each in model.losers]
    if model.folder:
        last.append(f"  Model: {model.folder}")
    if model.predict_command:
        last.append(f"  To label new images: {model.predict_command}")
    return [*_wrapped(lines), *_domains(model), *_wrapped(last)]


def _domains(model: RecommendedModel) -> list[str]:
    """The first columns of the page's table, which has the worst domains first."""
    if (shown := domain_table(model).frame.iloc[:, :6]).empty:
        return []
    rows = [list(shown.columns), *shown.to_numpy().tolist()]
    lines = [
        f"  {_printable(name):24.24} {outcome:15}" + "".join(f"{each:>14}" for each in counts)
        for name, outcome, *counts in rows
    ]
    return _at_most(1 + MOST_DOMAIN_LINES, [line.rstrip() for line in lines])


def _findings(contents: Contents) -> list[str]:
    studies, alpha = contents.studies, contents.experiment.settings.alpha
    compared = [
        study
        for study in studies
        if not contents.models or compares_methods(study.entry, study["summary"]["objective"])
    ]
    lines = [f"{subject}: {text}" for subject, text in headlines(compared, alpha)]
    if lines and contents.models:
        lines.append(CHOSEN_ON_VALIDATION)
    lines += [f"Controls, {each.setting}: {each.answer}" for each in controls(studies)]
    missing = dict.fromkeys(f"{e.dataset}/{e.backbone}" for e in contents.experiment.not_run)
    if missing:
        lines.append(f"Not run ({len(missing)}): {', '.join(missing)}")
    return lines


def _warnings(contents: Contents) -> list[str]:
    lines = []
    for group in warning_groups(contents):
        subjects = listed(dict.fromkeys(each.subject for each in group.alike or [group.first]))
        more = f" ({len(group.alike)} more like this, on {subjects}.)" if group.alike else ""
        lines.append(f"Warning, {group.first.subject}: {group.first.message}{more}")
    return lines


def _claims(contents: Contents) -> list[str]:
    if not (papers := contents.experiment.paper):
        return []
    measured = Measurements.of(contents.experiment, contents.tables)
    checks = zero_shot_check(measured) if "calshift" in papers else []
    return [*_at_most(MOST_ZERO_SHOT_LINES, checks), tally(claims_table(measured, papers))]


def _scores(contents: Contents) -> list[str]:
    """The leading rows of each study, in a run that is for its scores and not for a model."""
    if contents.models and not contents.experiment.paper:
        return []
    studies = [study for study in contents.studies if not study.entry.held_out]
    lines = [line for study in studies for line in _leading_rows(study)]
    if not lines:
        return []
    heading = _columns("Test scores in percent, as means over seeds", "Accuracy", "ECE")
    return [heading, *_at_most(MOST_SCORE_LINES, lines)]


def _leading_rows(study: StudyTables) -> Iterator[str]:
    leaders = study.finalists[study.finalists["candidate"].isin(study.leaders)]
    for classes, rows in leaders.groupby("classes"):
        yield from _wrapped([study.label + ("" if classes == "all" else f", {classes} classes")])
        yield from _score_lines(rows.assign(method=rows["candidate"].map(study.title)))


def _held_out_means(studies: Sequence[StudyTables]) -> list[str]:
    lines = []
    for setting, rows in held_out_means(studies).groupby("setting", sort=False):
        heading = _columns(
            f"  Mean over {rows['domains'].max()} held-out domains", "Accuracy", "ECE"
        )
        lines += [*_wrapped([str(setting)]), heading, *_score_lines(rows)]
    return lines


def _score_lines(rows: pd.DataFrame) -> list[str]:
    return [
        _columns(f"  {row['method']}", percent(row["accuracy"]), percent(row["ece"]))
        for row in rows.to_dict("records")
    ]


def _columns(method: str, accuracy: str, ece: str) -> str:
    return f"{_printable(method):{_METHOD_WIDTH}.{_METHOD_WIDTH}} {accuracy:>8} {ece:>6}"


def _wrapped(paragraphs: Sequence[str]) -> list[str]:
    return [
        line
        for text in map(_printable, paragraphs)
        for line in textwrap.wrap(text, COLUMNS, subsequent_indent="    ", break_on_hyphens=False)
    ]


def _printable(text: str) -> str:
    """A user's names must not move the cursor or break a line."""
    return "".join(character if character.isprintable() else " " for character in text)


def _at_most(count: int, lines: list[str]) -> list[str]:
    if len(lines) <= count:
        return lines
    return [*lines[: count - 1], f"... and {len(lines) - count + 1} more lines in the report"]

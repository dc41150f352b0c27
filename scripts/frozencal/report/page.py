"""report.html: one file, with its figures, styles and script inside."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
import pandas as pd

from frozencal.papers.measurements import Measurements
from frozencal.papers.probing import UNTESTED
from frozencal.papers.tables import cost_table, paper_tables
from frozencal.papers.verdicts import tally
from frozencal.records.figures import FigureFiles
from frozencal.records.shown import NOT_RUN, ShownTable
from frozencal.report import findings, galleries, glossary, provenance
from frozencal.report.cautions import without_copies
from frozencal.report.contents import Contents
from frozencal.report.controls import controls
from frozencal.report.decision import decide, without_model
from frozencal.report.model_details import model_details
from frozencal.report.study_tables import held_out_table, study_tables
from frozencal.report.warning_groups import warning_groups
from frozencal.sentences import detail, headline, target

ASSETS = Path(__file__).with_name("assets")
STARTS_WITH_NUMBER = re.compile(r"[-+]?\d[\d,.]*(?:e-?\d+)?(?:$|[\s%/])")


@dataclass(frozen=True)
class _PaperSection:
    tally: str
    claims: ShownTable
    criteria: ShownTable
    tables: list[ShownTable]


def render_page(contents: Contents, figures: Sequence[FigureFiles]) -> str:
    experiment, studies = contents.experiment, contents.studies
    alpha = experiment.settings.alpha

    def figures_of(section: str, study: str = "") -> list[FigureFiles]:
        return [f for f in figures if (f.entry.section, f.entry.study) == (section, study)]

    return _template().render(
        experiment=experiment,
        papers=_paper_section(contents) if experiment.paper else None,
        decisions=[decide(model) for model in contents.models],
        without_model=without_model(contents),
        warnings=warning_groups(contents),
        not_run=provenance.not_run_table(experiment),
        headlines=findings.headlines(studies, alpha),
        chosen_on_validation=findings.CHOSEN_ON_VALIDATION,
        level=target(1 - alpha),
        controls=list(controls(studies)),
        held_out=held_out_table(studies),
        studies=studies,
        terms=glossary.TERMS,
        methods=glossary.method_summaries(studies),
        usage=provenance.usage_table(experiment),
        sources=provenance.source_tables(experiment),
        config=json.dumps(experiment.config, indent=2, ensure_ascii=False),
        # What the template calls for each model and study.
        figures_of=figures_of,
        model_details=model_details,
        galleries=galleries,
        without_copies=without_copies,
        caution_headline=headline,
        caution_detail=detail,
        study_verdict=lambda study: findings.verdict(study, alpha),
        study_tables=study_tables,
        target=target,
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["column_kinds"] = _column_kinds
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("report.html.j2")


def _paper_section(contents: Contents) -> _PaperSection:
    experiment = contents.experiment
    built = paper_tables(Measurements.of(experiment, contents.tables), experiment.paper)
    (claims,) = (each for each in built if each.shown.name == "claims")
    tables = [each.shown for each in built if each is not claims]
    tables += [cost_table(experiment.usage)] * ("probing" in experiment.paper)
    rows = claims.shown.frame.sort_values("Verdict", key=lambda v: v == NOT_RUN, kind="stable")
    return _PaperSection(
        tally(claims),
        ShownTable(
            "claims", "Verdicts", claims.shown.caption, rows[["Claim", "Verdict", "Evidence"]]
        ),
        ShownTable("criteria", "Each claim's criterion", "", rows[["Claim", "Paper", "Criterion"]]),
        tables,
    )


def _column_kinds(frame: pd.DataFrame) -> list[str]:
    """How each column is aligned, wrapped and sorted: as "number", "prose" or short "text"."""
    kinds = []
    for column in zip(*frame.astype(str).to_numpy().tolist(), strict=True):
        entries = set(column) - {"", NOT_RUN, UNTESTED}
        longest = max(map(len, entries), default=0)
        if longest <= 32 and all(map(STARTS_WITH_NUMBER.match, entries)):
            kinds.append("number")
        else:
            kinds.append("prose" if longest > 60 else "text")
    return kinds

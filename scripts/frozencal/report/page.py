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

from frozencal.analysis.studies import Experiment
from frozencal.papers.claims import tally
from frozencal.papers.measurements import Measurements
from frozencal.papers.probing import UNTESTED
from frozencal.papers.shown import NOT_RUN, ShownTable
from frozencal.papers.tables import cost_table, paper_tables
from frozencal.report import comparisons as findings
from frozencal.report import model_details as galleries
from frozencal.report import wording as glossary
from frozencal.report.comparisons import controls, held_out_table, study_tables
from frozencal.report.contents import Contents, protocol_in_words, usage_by_rule
from frozencal.report.decision import decide, without_copies, without_model
from frozencal.report.model_details import backbone_table, model_details
from frozencal.report.style import FigureFiles
from frozencal.report.warning_groups import warning_groups
from frozencal.report.wording import number, table
from frozencal.sentences import detail, headline, sentence, target

# The page's tables of what ran, on what, and at what cost.


def not_run_table(experiment: Experiment) -> ShownTable:
    return table(
        "not_run",
        f"Not run ({len(experiment.not_run)})",
        "These have no result here and count in no finding.",
        experiment.not_run,
        lambda entry: {
            "Dataset": entry.dataset,
            "Backbone": entry.backbone,
            "Study": protocol_in_words(entry.protocol),
            "Reason": entry.reason,
        },
    )


def usage_table(experiment: Experiment) -> ShownTable:
    return table(
        "usage",
        "By rule",
        "",
        usage_by_rule(experiment.usage).reset_index().to_dict("records"),
        lambda rule: {
            "Rule": rule["rule"],
            "Jobs": f"{rule['jobs']:,}",
            "All jobs, s": number(rule["seconds"], ",.1f"),
            "Longest job, s": number(rule["longest"], ",.1f"),
            "Peak memory, MB": number(rule["peak_mb"], ",.0f"),
            "Device": rule["devices"],
        },
    )


def source_tables(experiment: Experiment) -> list[ShownTable]:
    datasets, weights = experiment.datasets, experiment.weights
    return [
        table(
            "datasets",
            "Datasets",
            "All images of all domains; a model's card says if it counts fewer. Under "
            "cross-validation, the folds are drawn from train and val together.",
            datasets,
            lambda name: {
                "Dataset": name,
                "Classes": datasets[name].classes,
                **{
                    split.capitalize(): number(datasets[name].sizes.get(split), ",")
                    for split in ("train", "val", "test")
                },
                "Splits made here": ", ".join(datasets[name].made_splits) or "none",
                "Checksum": datasets[name].checksum,
            },
        ),
        table(
            "weights",
            "Weights",
            "",
            weights,
            lambda name: {
                "Backbone": name,
                "Source": weights[name].source,
                "Checksum": weights[name].checksum,
            },
        ),
    ]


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
        not_run=not_run_table(experiment),
        headlines=findings.headlines(studies, alpha),
        chosen_on_validation=findings.CHOSEN_ON_VALIDATION,
        level=target(1 - alpha),
        controls=list(controls(studies)),
        held_out=held_out_table(studies),
        studies=studies,
        study_numbers={study.entry.id: number for number, study in enumerate(studies, 1)},
        terms=glossary.TERMS,
        methods=glossary.method_summaries(studies),
        usage=usage_table(experiment),
        sources=source_tables(experiment),
        config=json.dumps(experiment.config, indent=2, ensure_ascii=False),
        # What the template calls for each model and study.
        figures_of=figures_of,
        model_details=model_details,
        backbone_table=lambda model: backbone_table(model, contents),
        galleries=galleries,
        without_copies=without_copies,
        caution_headline=headline,
        caution_detail=detail,
        study_verdict=lambda study: findings.verdict(study, alpha),
        study_tables=study_tables,
        sentence=sentence,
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
    environment.filters["after_separators"] = re.compile(r"(?<=[/_-])").split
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

"""Write report.html: one file, with its figures, styles and script inside."""

import base64
import json
from pathlib import Path

import jinja2
import pandas as pd

from frozencal.report import findings, page_tables
from frozencal.report.advice import advise
from frozencal.report.paper_tables import paper_tables
from frozencal.report.studies import Study, load_studies
from frozencal.storage.files import PathLike, Record, read_json, write_text

ASSETS = Path(__file__).with_name("assets")
STARTS_WITH_NUMBER = r"[-+]?\d[\d,.]*(?:e-?\d+)?(?:$|[\s%/])"


def write_report(
    tables_folder: PathLike, figures_folder: PathLike, output: PathLike, experiment: Record
) -> None:
    studies = load_studies(tables_folder, experiment)
    figures = _embedded_figures(Path(figures_folder))
    alpha = experiment["config"]["analysis"]["alpha"]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["column_kinds"] = _column_kinds
    page = environment.get_template("report.html.j2").render(
        experiment=experiment,
        headlines=findings.headlines(studies, alpha),
        studies=[
            {
                "label": study.label,
                "deviations": study.record["deviations"],
                "verdict": findings.verdict(study, alpha),
                "figures": [figure for figure in figures if figure["study"] == study.record["id"]],
                "tables": page_tables.study_tables(study),
            }
            for study in studies
        ],
        level=f"{100 * (1 - alpha):g}%",
        not_run=page_tables.not_run_table(experiment),
        recommendations=[advise(s, s.recommendation) for s in studies if s.recommendation],
        overview=[f for f in figures if not f["study"] and f["name"] != "usage"],
        paper_tables=sorted(
            paper_tables(tables_folder, experiment), key=lambda shown: shown.name != "claims"
        ),
        usage_figures=[figure for figure in figures if figure["name"] == "usage"],
        usage=page_tables.usage_table(experiment),
        warnings=_warnings(studies, experiment),
        provenance=page_tables.provenance_tables(experiment),
        config=json.dumps(experiment["config"], indent=2, ensure_ascii=False),
    )
    write_text(output, page)


def _embedded_figures(folder: Path) -> list[Record]:
    return [
        {
            **figure,
            "png": base64.b64encode((folder / f"{figure['name']}.png").read_bytes()).decode(),
        }
        for figure in read_json(folder / "index.json", "figures")["figures"]
    ]


def _warnings(studies: list[Study], experiment: Record) -> dict[str, list[str]]:
    """Messages by what they concern. A dataset's are not repeated under each of its studies."""
    datasets = {name: entry["warnings"] for name, entry in experiment["datasets"].items()}
    groups = dict(datasets)
    for study in studies:
        said = datasets.get(study.record["dataset"], [])
        messages = dict.fromkeys(study["warnings"]["message"])
        groups[study.label] = [message for message in messages if message not in said]
    return {subject: messages for subject, messages in groups.items() if messages}


def _column_kinds(frame: pd.DataFrame) -> list[str]:
    """How each column is aligned, wrapped and sorted: as "number", "prose" or short "text"."""
    kinds = []
    for _, column in frame.astype(str).items():
        cells = column[~column.isin(["", "not run"])]
        if cells.str.match(STARTS_WITH_NUMBER).all() and not (cells.str.len() > 32).any():
            kinds.append("number")
        else:
            kinds.append("prose" if cells.str.len().max() > 40 else "text")
    return kinds

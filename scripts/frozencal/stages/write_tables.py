"""Write the tables, the papers' among them, and the closing summary."""

from pathlib import Path

from frozencal.analysis.studies import read_experiment
from frozencal.files import write_text
from frozencal.model.recommendation import write_recommendations
from frozencal.papers.measurements import Measurements
from frozencal.papers.shown import to_latex
from frozencal.papers.tables import paper_tables
from frozencal.report.contents import Contents
from frozencal.report.tables import build_tables, read_scored_study, write_tables
from frozencal.report.terminal import closing_summary
from frozencal.spreadsheets import write_csv


def run(output: str, *, experiment: str) -> None:
    described = read_experiment(experiment)
    studies = [read_scored_study(study) for study in described.studies]
    tables = build_tables(studies, described.settings)
    write_tables(output, tables.frames)
    write_recommendations(output, tables.recommendations)

    for table in paper_tables(Measurements.of(described, tables.frames), described.paper):
        write_csv(Path(output, f"{table.shown.name}.csv"), table.values)
        write_text(Path(output, f"{table.shown.name}.tex"), to_latex(table.shown))

    audits = {each.study.id: each.audit for each in studies if each.audit}
    contents = Contents(described, tables.frames, tables.recommendations, audits)
    write_text(Path(output, "summary.txt"), closing_summary(contents) + "\n")

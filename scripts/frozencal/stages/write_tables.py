"""Write the tables, the papers' among them, and the closing summary."""

from pathlib import Path

from frozencal.analysis.tables import build_tables
from frozencal.papers.latex import to_latex
from frozencal.papers.measurements import Measurements
from frozencal.papers.tables import paper_tables
from frozencal.report.contents import Contents
from frozencal.report.terminal import closing_summary
from frozencal.storage.experiments import read_experiment
from frozencal.storage.files import write_text
from frozencal.storage.recommendations import write_recommendations
from frozencal.storage.scored import read_scored_study
from frozencal.storage.spreadsheets import write_csv
from frozencal.storage.table_folder import write_tables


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

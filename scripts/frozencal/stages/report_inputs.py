"""Read what the figures and the page are made from."""

from frozencal.analysis.studies import read_experiment
from frozencal.model.audit import read_audit, read_thumbnails
from frozencal.model.recommendation import read_recommendations
from frozencal.report.contents import TABLES_READ, Contents
from frozencal.report.tables import read_tables


def read_contents(experiment: str, tables: str) -> Contents:
    described, recommendations = read_experiment(experiment), read_recommendations(tables)
    chosen = {each.study for each in recommendations.recommendations}
    files = {study.id: study.files for study in described.studies if study.id in chosen}

    def of_kind(kind: str) -> dict[str, str]:
        return {study: paths[kind] for study, paths in files.items() if kind in paths}

    return Contents(
        described,
        read_tables(tables, TABLES_READ),
        recommendations,
        {study: audit for study, path in of_kind("audit").items() if (audit := read_audit(path))},
        {study: read_thumbnails(path) for study, path in of_kind("thumbnails").items()},
    )

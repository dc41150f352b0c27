"""Test the differences between a study's methods."""

from frozencal.analysis.significance import compare_study
from frozencal.records.studies import AnalysisSettings, Study
from frozencal.storage.comparisons import write_comparisons
from frozencal.storage.results import read_results


def run(output: str, *, results: str, study: Study, settings: AnalysisSettings) -> None:
    write_comparisons(output, compare_study(study, read_results(results), settings))

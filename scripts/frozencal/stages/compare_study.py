"""Test the differences between a study's methods."""

from frozencal.analysis.results import read_results
from frozencal.analysis.significance import compare_study, write_comparisons
from frozencal.analysis.studies import AnalysisSettings, Study


def run(output: str, *, results: str, study: Study, settings: AnalysisSettings) -> None:
    write_comparisons(output, compare_study(study, read_results(results), settings))

"""Read all the files of one study."""

from frozencal.records.experiment import StudyEntry
from frozencal.records.scored import ScoredStudy
from frozencal.storage.audits import read_audit
from frozencal.storage.comparisons import read_comparisons
from frozencal.storage.finalists import read_finalist
from frozencal.storage.results import read_results
from frozencal.storage.selections import read_selection


def read_scored_study(study: StudyEntry) -> ScoredStudy:
    files = study.files
    finalist = read_finalist(files["finalist"]) if "finalist" in files else None
    return ScoredStudy(
        study,
        read_results(files["results"]),
        read_comparisons(files["significance"]),
        read_selection(files["selection"]) if "selection" in files else None,
        finalist,
        read_audit(files["audit"]) if finalist and "audit" in files else None,
    )

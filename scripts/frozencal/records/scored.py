"""All that the analysis found for one study."""

from collections.abc import Sequence
from dataclasses import dataclass

from frozencal.records.audit import Audit
from frozencal.records.comparisons import Comparison
from frozencal.records.recommendations import Finalist
from frozencal.records.results import Results
from frozencal.records.selection import Selection
from frozencal.records.studies import Study


@dataclass(frozen=True)
class ScoredStudy:
    study: Study
    results: Results
    comparisons: Sequence[Comparison]
    selection: Selection | None = None  # of a sweep
    finalist: Finalist | None = None
    audit: Audit | None = None

"""A run's warnings: naming their methods, which of them to print, and gathering those alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from frozencal.analysis.studies import Study
from frozencal.findings import Finding
from frozencal.model.recommendation import Recommendation
from frozencal.report.contents import RACE_CODES, Contents, variant_in_words
from frozencal.sentences import sentence

# Training calls a method "focal", or with its variant "focal 2L". Scoring gives its title.


def with_titles(finding: Finding, study: Study) -> Finding:
    """Put titles in the fields that hold names of methods."""

    def titled(label: str) -> str:
        name, _, variant = label.partition(" ")
        return study.title_of(name) + (f" ({variant_in_words(variant)})" if variant else "")

    fields = dict(finding.fields)
    if "method" in fields:
        fields["method"] = titled(fields["method"])
    if "variant" in fields:
        fields["variant"] = f"({variant_in_words(fields['variant'])})"
    if "probes" in fields:
        fields["probes"] = [
            titled(each) if isinstance(each, str) else each | {"name": titled(each["name"])}
            for each in fields["probes"]
        ]
    return Finding(finding.code, **fields)


def compares_methods(study: Study, objectives: Iterable[str]) -> bool:
    """Otherwise it only looks for a model, among converged heads and the baseline beside them."""
    roles = {study.method(name).role for name in objectives}
    return study.track != "probing" or not roles <= {"baseline", "converged"}


def is_aside(finding: Finding, study: Study, chosen: Recommendation) -> bool:
    """Whether it is only about methods that are not the recommended model's."""
    names, titles = _methods_in(finding.fields)
    is_of_chosen = chosen.study == study.id and (
        chosen.run.method in names or chosen.title in titles
    )
    return bool(names or titles) and not is_of_chosen


def _methods_in(fields: Mapping[str, Any]) -> tuple[set[str], set[str]]:
    """The names, and the titles, of the methods that a finding concerns."""
    labels = [each if isinstance(each, str) else each["name"] for each in fields.get("probes", [])]
    labels += [fields["method"]] if "method" in fields else []
    titles = {*fields.get("methods", []), *fields.get("behind", [])}
    return {label.partition(" ")[0] for label in labels}, titles


# Warnings with one code, gathered together.

_SHOWN_BY_THE_DECISION = ("no_model", "always_abstains", "all_referred", "labels_in_doubt")


@dataclass(frozen=True)
class RunWarning:
    subject: str  # a dataset or a study
    message: str


@dataclass(frozen=True)
class WarningGroup:
    first: RunWarning
    alike: list[RunWarning] = field(default_factory=list)


def warning_groups(contents: Contents) -> list[WarningGroup]:
    """The datasets' come first, and each stands alone: two leaks are not one warning.

    Those that are set aside stand with their study instead.
    """
    datasets = contents.experiment.datasets
    of_datasets = [
        RunWarning(name, sentence(each))
        for name in datasets
        for each in datasets[name].warnings
        if each.code not in RACE_CODES
    ]
    repeats = {warning.message for warning in of_datasets}  # each study passes its datasets' on

    by_code: dict[tuple[str, str], list[RunWarning]] = {}
    for study in contents.studies:
        rows = study["warnings"][["code", "message", "aside"]].drop_duplicates()
        for code, message, aside in rows.itertuples(index=False):
            if not aside and code not in _SHOWN_BY_THE_DECISION and message not in repeats:
                # Warnings that are only text share a code, whatever they are about.
                kind = code, message if code == "text" else ""
                by_code.setdefault(kind, []).append(RunWarning(study.setting, message))
    of_studies = [WarningGroup(first, alike) for first, *alike in by_code.values()]
    return [*map(WarningGroup, of_datasets), *of_studies]

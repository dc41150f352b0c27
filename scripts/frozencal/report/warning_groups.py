"""A run's warnings, with those of one code gathered together."""

from dataclasses import dataclass, field

from frozencal.report.contents import Contents
from frozencal.sentences import sentence

_SHOWN_BY_THE_DECISION = ("no_model", "always_abstains")


@dataclass(frozen=True)
class RunWarning:
    subject: str  # a dataset or a study
    message: str


@dataclass(frozen=True)
class WarningGroup:
    first: RunWarning
    alike: list[RunWarning] = field(default_factory=list)


def warning_groups(contents: Contents) -> list[WarningGroup]:
    """The datasets' come first, and each stands alone: two leaks are not one warning."""
    datasets = contents.experiment.datasets
    of_datasets = [
        RunWarning(name, sentence(each)) for name in datasets for each in datasets[name].warnings
    ]
    repeats = {warning.message for warning in of_datasets}  # each study passes its datasets' on

    by_code: dict[tuple[str, str], list[RunWarning]] = {}
    for study in contents.studies:
        rows = study["warnings"][["code", "message"]].drop_duplicates()
        for code, message in rows.itertuples(index=False):
            if code not in _SHOWN_BY_THE_DECISION and message not in repeats:
                # Warnings that are only text share a code, whatever they are about.
                kind = code, message if code == "text" else ""
                warning = RunWarning(study.setting, study.with_titles(message))
                by_code.setdefault(kind, []).append(warning)
    of_studies = [WarningGroup(first, alike) for first, *alike in by_code.values()]
    return [*map(WarningGroup, of_datasets), *of_studies]

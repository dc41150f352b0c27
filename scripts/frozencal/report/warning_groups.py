"""A run's warnings, with those that say the same thing of different runs gathered together."""

import re
from dataclasses import dataclass, field

from frozencal.report.contents import Contents

_LEAST_SHARED_WORDS = 0.75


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
    of_datasets = [RunWarning(name, each) for name in datasets for each in datasets[name].warnings]
    # The decision words these itself.
    said = {each.reason for each in contents.recommendations.without_model}
    said |= {str(model.choice.promise) for model in contents.models}
    said |= {warning.message for warning in of_datasets}

    groups: dict[str, WarningGroup] = {}  # by the first message, as it is in warnings.csv
    for study in contents.studies:
        for message in dict.fromkeys(study["warnings"]["message"]):
            if message in said:
                continue
            warning = RunWarning(study.setting, study.with_titles(message))
            if first := next((each for each in groups if _are_alike(each, message)), None):
                groups[first].alike.append(warning)
            else:
                groups[message] = WarningGroup(warning)
    return [*map(WarningGroup, of_datasets), *groups.values()]


def _are_alike(one: str, other: str) -> bool:
    first, second = (set(re.findall(r"[^\W\d]+", message)) for message in (one, other))
    return len(first & second) >= _LEAST_SHARED_WORDS * len(first | second)

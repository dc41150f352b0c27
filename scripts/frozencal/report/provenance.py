"""The page's tables of what ran, on what, and at what cost."""

from frozencal.records.experiment import Experiment
from frozencal.records.shown import ShownTable
from frozencal.report.studies import protocol_in_words
from frozencal.report.table_builder import table
from frozencal.report.usage import usage_by_rule
from frozencal.report.wording import number


def not_run_table(experiment: Experiment) -> ShownTable:
    return table(
        "not_run",
        f"Not run ({len(experiment.not_run)})",
        "These have no result here and count in no finding.",
        experiment.not_run,
        lambda entry: {
            "Dataset": entry.dataset,
            "Backbone": entry.backbone,
            "Study": protocol_in_words(entry.protocol),
            "Reason": entry.reason,
        },
    )


def usage_table(experiment: Experiment) -> ShownTable:
    return table(
        "usage",
        "By rule",
        "",
        usage_by_rule(experiment.usage).reset_index().to_dict("records"),
        lambda rule: {
            "Rule": rule["rule"],
            "Jobs": f"{rule['jobs']:,}",
            "All jobs, s": number(rule["seconds"], ",.1f"),
            "Longest job, s": number(rule["longest"], ",.1f"),
            "Peak memory, MB": number(rule["peak_mb"], ",.0f"),
            "Device": rule["devices"],
        },
    )


def source_tables(experiment: Experiment) -> list[ShownTable]:
    datasets, weights = experiment.datasets, experiment.weights
    return [
        table(
            "datasets",
            "Datasets",
            "Under cross-validation, the folds are drawn from train and val together.",
            datasets,
            lambda name: {
                "Dataset": name,
                "Classes": datasets[name].classes,
                **{
                    split.capitalize(): number(datasets[name].sizes.get(split), ",")
                    for split in ("train", "val", "test")
                },
                "Splits made here": ", ".join(datasets[name].made_splits) or "none",
                "Checksum": datasets[name].checksum,
            },
        ),
        table(
            "weights",
            "Weights",
            "",
            weights,
            lambda name: {
                "Backbone": name,
                "Source": weights[name].source,
                "Checksum": weights[name].checksum,
            },
        ),
    ]

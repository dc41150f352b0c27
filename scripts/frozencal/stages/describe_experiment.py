"""Record what was run, on what, and at what cost."""

from collections.abc import Mapping
from dataclasses import replace

from frozencal.analysis.studies import Experiment, read_experiment, write_experiment
from frozencal.runtime.provenance import with_provenance


def run(
    output: str,
    *,
    outline: Experiment,
    manifests: Mapping[str, str],
    weights: Mapping[str, str],
    recorded: str | None,
) -> None:
    """Complete `outline` from the jobs' outputs, or from what an archive `recorded`."""
    if recorded:
        write_experiment(output, replace(read_experiment(recorded), studies=outline.studies))
    else:
        write_experiment(output, with_provenance(outline, manifests, weights))

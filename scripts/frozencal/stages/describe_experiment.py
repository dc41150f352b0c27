"""Record what was run, on what, and at what cost."""

from typing import Any

from frozencal.runtime.provenance import describe_experiment


def run(output: str, **arguments: Any) -> None:
    describe_experiment(output=output, **arguments)

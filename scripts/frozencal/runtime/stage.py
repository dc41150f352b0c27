"""Call a stage with its planned arguments."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from pydantic import validate_call


def run_stage(rule: str, output: str, threads: int, arguments: Mapping[str, Any]) -> None:
    """Plain values become the records that the stage's `run` is annotated with."""
    run = import_module(f"frozencal.stages.{rule}").run
    if "threads" in inspect.signature(run).parameters:
        arguments = {**arguments, "threads": threads}
    validate_call(run)(output=output, **arguments)

"""Test the differences between a study's methods."""

from typing import Any

from frozencal.analysis.significance import compare_study


def run(output: str, **arguments: Any) -> None:
    compare_study(output=output, **arguments)

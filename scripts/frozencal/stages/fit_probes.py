"""Retrain the chosen configurations and keep their heads."""

from typing import Any

from frozencal.probing.fit import fit_selected


def run(output: str, **arguments: Any) -> None:
    fit_selected(output=output, **arguments)

"""Calibrate and score a study's predictions."""

from typing import Any

from frozencal.analysis.scoring import score_study


def run(output: str, **arguments: Any) -> None:
    score_study(output=output, **arguments)

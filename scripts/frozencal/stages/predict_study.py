"""Apply a study's heads to its validation, test and shifted sets."""

from typing import Any

from frozencal.analysis.predict import predict_study


def run(output: str, **arguments: Any) -> None:
    predict_study(output=output, **arguments)

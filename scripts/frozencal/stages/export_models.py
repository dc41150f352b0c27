"""Export the recommended models."""

from typing import Any

from frozencal.serving.export import export_models


def run(output: str, **arguments: Any) -> None:
    export_models(output=output, **arguments)

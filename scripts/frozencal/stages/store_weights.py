"""Store a backbone in one file that works offline."""

from typing import Any

from frozencal.backbones.weights import store_weights


def run(output: str, **arguments: Any) -> None:
    store_weights(output=output, **arguments)

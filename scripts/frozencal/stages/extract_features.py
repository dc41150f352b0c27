"""Encode one set of images."""

from typing import Any

from frozencal.backbones.extract import extract_features


def run(output: str, *, threads: int, **arguments: Any) -> None:
    extract_features(output=output, threads=threads, **arguments)

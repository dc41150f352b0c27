"""Train the demo's miniature CLIP."""

from typing import Any

from frozencal.prompting.miniature import train_miniature


def run(output: str, *, threads: int, **arguments: Any) -> None:
    train_miniature(output_dir=output, threads=threads, **arguments)

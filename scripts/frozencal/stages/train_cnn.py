"""Train a same-domain CNN, resuming from the state kept beside its output."""

from typing import Any

from frozencal.backbones.cnn_training import train_cnn


def run(output: str, *, threads: int, **arguments: Any) -> None:
    state_dir = output.removesuffix(".safetensors")
    train_cnn(output=output, state_dir=state_dir, threads=threads, **arguments)

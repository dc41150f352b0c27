"""Download, verify and unpack a catalogue dataset."""

from typing import Any

from frozencal.data.catalogue.download import fetch_dataset


def run(output: str, **arguments: Any) -> None:
    fetch_dataset(output_dir=output, **arguments)

"""Download, verify and unpack a catalogue dataset."""

from pathlib import Path

from frozencal.data.catalogue.download import fetch_dataset
from frozencal.data.catalogue.entries import Offer
from frozencal.data.catalogue.unpack import unpack_all


def run(output: Path, *, name: str, title: str, offers: list[Offer], archives: Path) -> None:
    fetched = fetch_dataset(name, title, offers, archives)
    unpack_all({archives / file.name: file.into for file in fetched}, output)

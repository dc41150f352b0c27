"""A drawn figure, and its entry in figures/index.json."""

from dataclasses import dataclass
from typing import Literal

Section = Literal["model", "overview", "study", "papers", "cost"]  # of the report


@dataclass(frozen=True, kw_only=True)
class FigureEntry:
    name: str  # of its files
    study: str  # "" for a figure of the whole experiment
    title: str
    caption: str
    section: Section
    inches: float  # wide


@dataclass(frozen=True)
class FigureFiles:
    entry: FigureEntry
    png: bytes
    pdf: bytes

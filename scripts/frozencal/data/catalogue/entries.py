"""An entry of the catalogue. docs/datasets.md explains each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from frozencal.data.catalogue.files import Offer

Landmark = str | Sequence[str]  # a glob, or several of which one must match


@dataclass(frozen=True)
class Draw:
    """The shares of each class in a split that is made by CoOp's rule. Test takes the rest."""

    train: float = 0.5
    val: float = 0.2
    per_class: int | None = None


@dataclass(frozen=True, kw_only=True)
class Layout:
    reader: str
    images: Landmark
    needs: Sequence[Landmark] = ()
    copies: Sequence[str] = ()
    split_file: str | None = None
    fallback: Offer = ()
    fallback_reader: str | None = None

    # Options of single readers.
    ignore: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    naming: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    batches: Mapping[str, str] = field(default_factory=dict)
    meta: str = ""
    lists: Mapping[str, str] = field(default_factory=dict)
    line: str = ""
    image: str = ""
    order: str | None = None
    draw: Draw | None = None


@dataclass(frozen=True, kw_only=True)
class CatalogueEntry:
    layout: Layout
    title: str = "The dataset"
    classes: int | None = None
    domains: Sequence[str] = ()
    files: Offer = ()
    manual: str = ""  # what to get by hand

    @property
    def offers(self) -> list[Offer]:
        """The preferred one first."""
        return [offer for offer in (self.files, self.layout.fallback) if offer]

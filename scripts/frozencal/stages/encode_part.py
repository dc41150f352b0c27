"""Encode images, or one share of them, into the shards that extract_features gathers from."""

from frozencal.backbones.views import View
from frozencal.data.rows import RowSelection
from frozencal.records.extraction import Shards
from frozencal.stages.extract_features import extraction_of, read_selected
from frozencal.storage.files import Record, write_json


def run(
    output: str,
    *,
    manifest: str,
    selection: RowSelection,
    weights: str,
    options: Record,
    view: View,
    shards: Shards,
    part: int,
    parts: int,
    trained_on: str | None = None,
    device: str = "auto",
    threads: int = 1,
) -> None:
    selected = read_selected(manifest, selection, trained_on)
    extraction = extraction_of(selected, weights, options, view, shards, device, threads)
    cached = extraction.fill(part, parts)
    write_json(output, "encoded part", {"shards": str(cached.folder)})

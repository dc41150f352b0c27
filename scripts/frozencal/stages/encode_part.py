"""Encode several sets, or one share of each, into the shards that extract_features gathers from."""

from collections.abc import Sequence

from frozencal.backbones.extraction import ImageSet, SetEncoder, Shards
from frozencal.files import Record, write_json


def run(
    output: str,
    *,
    sets: Sequence[ImageSet],
    weights: str,
    options: Record,
    shards: Shards,
    part: int,
    parts: int,
    device: str = "auto",
    threads: int = 1,
) -> None:
    encoder = SetEncoder(weights, options, shards, device, threads)
    for each in sets:
        encoder.extraction(each.read(), each.view).fill(part, parts)
    write_json(output, "encoded part", {"shards": str(encoder.folders.own)})

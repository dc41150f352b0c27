"""Datasets whose labels are in text files."""

import math
import re
from collections.abc import Iterator

import pandas as pd

from frozencal.data.catalogue.layouts.items import Item, Tree, read_lines
from frozencal.data.catalogue.sources import find, require
from frozencal.data.folders import list_images
from frozencal.errors import InputError


def read_lists(tree: Tree) -> Iterator[Item]:
    """A list for each split, parsed by the regex `line` with groups `stem`, `name` and `rank`.

    Where the lines have no rank, the file `order` lists the names in label order.
    """
    layout = tree.layout
    order = read_lines(require(tree.root, layout.order)) if layout.order else []
    ranks = {name: rank for rank, name in enumerate(order)}
    for split, lines in _lines_by_split(tree).items():
        for line in lines:
            match = re.fullmatch(layout.line, line)
            if not match:
                raise InputError(
                    f"The {split} list under {tree.root} has a line that cannot be read: "
                    f"{line!r}. Restore the published list."
                )
            class_id = tree.class_id(match["name"])
            image = layout.image.format(stem=match["stem"], class_id=class_id)
            rank = match.groupdict().get("rank") or ranks.get(match["name"], math.inf)
            yield Item(*tree.locate(image), class_id, float(rank), split=split)


def _lines_by_split(tree: Tree) -> dict[str, list[str]]:
    lists = tree.layout.lists
    if tree.layout.draw and not any(find(tree.root, name) for name in lists.values()):
        images = list_images(tree.images)
        return {"": [f"/{image.relative_to(tree.images).as_posix()}" for image in images]}
    return {split: read_lines(require(tree.root, name)) for split, name in lists.items()}


def read_table(tree: Tree) -> Iterator[Item]:
    """One table, comma or tab separated, that names images by stem wherever they lie."""
    (pattern,) = tree.layout.needs
    table = pd.read_csv(require(tree.root, pattern), sep=None, engine="python", dtype=str)
    images = {image.stem: image for image in list_images(tree.root)}
    columns = [table[tree.layout.columns[role]] for role in ("stem", "class_id", "group")]
    for stem, class_id, group in zip(*columns, strict=True):
        image = images.get(stem, tree.images / stem)
        yield Item(stem, str(image), class_id, name=tree.layout.names[class_id], group=group)

"""Segmentation masks that lie among the images, told by their names or by their few colours."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from frozencal.data.names import without_extension
from frozencal.data.source import Listing, Problems, Source
from frozencal.findings import Finding

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_COLOURS = 32  # in a mask
_SOFT_RIM = 0.1  # the most of a two-colour mask that lies in the shades between

_WORDS = (
    "masks?|seg|segmentations?|segmented|gt|ground_?truth|labels?|anno(?:tations?)?|superpixels"
)
# The last or first word of a file's name, or a folder whose name ends in such a word.
_MASK = re.compile(
    rf"[_. -](?:{_WORDS})(?:[_-]?\d+)?$|(?<![^/])(?:{_WORDS})[_-](?=[^/]*$)"
    rf"|(?<![^/])(?:[^/]*[_ -])?(?:{_WORDS})/",
    re.I,
)
_IMAGE_WORD = re.compile(r"[_. -](?:image|img|raw|rgb|sat)$|^(?:image|img)[_-]", re.I)
# A first or last word, which may also follow a number directly.
_OUTER_WORDS = [
    re.compile(each) for each in (r"^[^_. -]+[_. -]", r"[_. -][^_. -]+$", r"(?<=\d)\D+$")
]


def has_few_colours(picture: "Image") -> bool:
    """As a mask has, also one whose outline is smoothed."""
    counts = sorted((count for count, _ in picture.getcolors(256) or []), reverse=True)
    if len(counts) <= _MOST_COLOURS:
        return bool(counts)
    return sum(counts[2:]) < min(counts[1], _SOFT_RIM * sum(counts))


def is_mask_folder(name: str) -> bool:
    return bool(_MASK.search(f"{name}/"))


def drop_named_masks(listing: Listing, source: Source) -> None:
    """Those named as another image of their class is, but for a word such as `mask`."""
    entries = listing.entries
    # A class may be called `with_mask`.
    stems = [f"/{without_extension(e.id)}".replace(f"/{e.label}/", "/", 1) for e in entries]
    is_marked = [bool(_MASK.search(stem)) for stem in stems]
    classes = {entry.label for entry in entries}
    doubted = [label for label in classes if is_mask_folder(label) and listing.has_class_folders]
    if source.masks == "keep" or not (any(is_marked) or doubted):
        return
    names = [_MASK.sub("", stem).rpartition("/")[2] for stem in stems]
    images = {
        (entry.label, form)
        for entry, name, marked in zip(entries, names, is_marked, strict=True)
        for form in (name, _IMAGE_WORD.sub("", name))
        if not marked
    }
    listing.entries = []
    for entry, name, marked in zip(entries, names, is_marked, strict=True):
        if marked and (entry.label, name) in images:
            listing.problems.warn(Finding("masks_left_out"), entry.id)
        else:
            listing.entries.append(entry)
    if len(doubted) == 1 and doubted[0] not in source.known_classes:
        others = {name for label, name in images if label != doubted[0]}
        own = [name for e, name in zip(entries, names, strict=True) if e.label == doubted[0]]
        if others.issuperset(own):
            fix = f"Leave it out with `exclude: '{doubted[0]}/'`, or set `masks: keep`."
            listing.problems.error("A class that looks like the others' masks", doubted[0], fix)


def plain_twins(rows: Sequence[Any], is_plain: Sequence[bool], problems: Problems) -> list[bool]:
    """Whether each row has few colours, and is named as one of many is but for one word."""
    places = [(row.label, row.split, row.domain) for row in rows]
    names = [without_extension(row.id).rpartition("/")[2] for row in rows]
    photos = {
        (place, name)
        for place, name, plain in zip(places, names, is_plain, strict=True)
        if not plain
    }
    found = []
    for row, place, name, plain in zip(rows, places, names, is_plain, strict=True):
        forms = (name, *(word.sub("", name) for word in _OUTER_WORDS))
        found.append(plain and any((place, form) in photos for form in forms))
        if found[-1]:
            problems.warn(Finding("masks_left_out"), row.id)
    return found

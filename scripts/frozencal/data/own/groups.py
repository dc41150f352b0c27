"""Groups that the paths give: by the user's pattern, or as copies of one photo."""

import re

from frozencal.data.listing import Entry, Listing
from frozencal.data.problems import Problems
from frozencal.errors import InputError

# Exports that name each augmented copy after its photo, which is the first group.
_EXPORTED_COPY = re.compile(
    r"(.+)\.rf\.[0-9a-f]{32}\.\w+"  # Roboflow
    r"|(.+_original_.+)_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\.\w+"  # Augmentor
)
_COPY_MARK = r"(?:aug(?:mented)?|[hv]?flip(?:ped)?(?:lr|tb|ud)?|rot(?:ated)?|mirror(?:ed)?)[_-]?\d*"
_MARKED_COPY = re.compile(
    rf"(?:{_COPY_MARK}[_-])*(.+?)(?:[_ -](?:{_COPY_MARK}|\d+deg))*\.\w+", re.I
)
_MAY_BE_MARKED = re.compile("aug|flip|rot|mirror|deg", re.I)


def grouped_by_pattern(entries: list[Entry], pattern: str, problems: Problems) -> list[Entry]:
    """Search each file name, or else its path if the pattern means the same in both."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"`group_pattern` {pattern} is not a regular expression ({error}). "
            "To take p12 from p12_left.jpg, write '^([^_]+)_'."
        ) from error

    def group_in(text: str) -> str:
        match = compiled.search(text)
        return "/".join(filter(None, match.groups() or [match[0]])) if match else ""

    groups = [group_in(_file_name(entry)) for entry in entries]
    if not all(groups):
        by_path = [group_in(entry.id) for entry in entries]
        if all(by_name in ("", group) for by_name, group in zip(groups, by_path, strict=True)):
            groups = by_path
    for entry, group in zip(entries, groups, strict=True):
        if not group:
            kind = f"Paths that `group_pattern` {pattern} does not match"
            problems.error(kind, entry.place, "Mend the pattern or the names.")
    return [entry._replace(group=group) for entry, group in zip(entries, groups, strict=True)]


def group_copies(listing: Listing) -> None:
    """Make the augmented copies of each photo a group, if the dataset has such copies."""
    names = [_file_name(entry) for entry in listing.entries]
    stems = [name.rpartition(".")[0] or name for name in names]
    photos = _photos(names, stems)
    if len(set(photos)) == len(set(stems)):
        return
    copied = {photo for photo, stem in zip(photos, stems, strict=True) if photo != stem}
    listing.entries = [
        entry._replace(group=photo) if photo in copied else entry
        for entry, photo in zip(listing.entries, photos, strict=True)
    ]
    listing.groups_are_copies = True
    example = next(
        name for name, photo, stem in zip(names, photos, stems, strict=True) if photo != stem
    )
    listing.problems.note(
        f"Names such as {example} mark augmented copies. The copies of each photo count as one "
        "group, which no split that is made divides."
    )


def _photos(names: list[str], stems: list[str]) -> list[str]:
    """The photo behind each file. A mark such as `_aug2` counts only beside the unmarked photo."""
    known, photos = set(stems), []
    for name, stem in zip(names, stems, strict=True):
        exported = _EXPORTED_COPY.fullmatch(name) if len(name) > 32 else None
        marked = _MAY_BE_MARKED.search(name) and _MARKED_COPY.fullmatch(name)
        if exported:
            photos.append(exported[1] or exported[2])
        else:
            photos.append(marked[1] if marked and marked[1] in known else stem)
    return photos


def _file_name(entry: Entry) -> str:
    return entry.id.rpartition("/")[2]

"""Groups that the paths give: by the user's pattern, or as copies of one photo."""

import re
from collections import Counter

from frozencal.data.source import Entry, Listing, Problems
from frozencal.errors import InputError
from frozencal.findings import Finding

_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,4}$")  # the ids in a feature file may have none
# Exports that name each augmented copy after its photo, which is the first group.
_EXPORTED_COPY = re.compile(
    r"(.+?)[.-]rf[.-][0-9a-zA-Z]{20}"  # Roboflow, which may have exported an export again
    r"|(.+_original_.+)_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # Augmentor
)
_CHANGE = re.compile(
    r"aug(?:ment(?:ed|ation))?|orig(?:inal)?|[hv]?flip(?:ped)?|mirror(?:ed)?|horizontal|vertical"
    r"|rot(?:at(?:ed?|ion))?|(?:new)?\d+deg|shift(?:ed)?|translat(?:ed|ion)|shear(?:ed)?"
    r"|zoom(?:ed)?|crop(?:ped)?|blur(?:red)?|nois[ey]|bright(?:ness)?|contrast",
    re.I,
)
# A change with its direction and amount: `flipLR`, `rotated_by_15`, `zoom_1.2`.
_MARK = rf"(?:{_CHANGE.pattern})(?:[_-]?(?:lr|tb|ud|h|v|by))?(?:[_-]?[\d.]++)?"
_MARKED_COPY = re.compile(rf"(?:{_MARK}[_-])*(.+?)(?:[_ -]{_MARK}(?:[_ -]?{_MARK})*)?", re.I)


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
    stems = list(map(_stem, names))
    photos = _photos(stems)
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
    listing.problems.warn(Finding("augmented_copies_grouped", name=example))


def _photos(stems: list[str]) -> list[str]:
    """The photo behind each file. A mark such as `_rot_2` may also be part of a photo's name."""
    known = set(stems)
    unmarked = {stem: _without_marks(stem) for stem in known if _CHANGE.search(stem)}
    absent = Counter(photo for photo in unmarked.values() if photo not in known)
    # Many photos have a few copies each, whereas `black_rot_1` to `black_rot_500` is a class.
    if absent and len(absent) > max(absent.values()) and absent.total() >= 2 * len(absent):
        known |= absent.keys()
    marked = {stem: photo for stem, photo in unmarked.items() if photo in known}
    return [_exported_photo(stem) or marked.get(stem, stem) for stem in stems]


def _exported_photo(stem: str) -> str | None:
    match = _EXPORTED_COPY.match(stem)
    return match and (match[1] or match[2])


def _without_marks(stem: str) -> str:
    match = _MARKED_COPY.fullmatch(stem)
    return _stem(match[1]) if match else stem


def _stem(name: str) -> str:
    return _EXTENSION.sub("", name)


def _file_name(entry: Entry) -> str:
    return entry.id.rpartition("/")[2]

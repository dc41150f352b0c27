"""The selection file of a probing study."""

from frozencal.records.selection import Selection
from frozencal.storage.files import PathLike, read_json, write_json
from frozencal.storage.records import from_plain, to_plain


def write_selection(path: PathLike, selection: Selection) -> None:
    write_json(path, "selection", to_plain(selection))


def read_selection(path: PathLike) -> Selection:
    return from_plain(Selection, read_json(path, "selection"), path)

"""Finding the image that a cell of a label table means."""

import functools
import os
import unicodedata
from collections import defaultdict

from frozencal.data.folders import Parts, list_files
from frozencal.data.formats import is_image
from frozencal.data.names import folded
from frozencal.errors import did_you_mean

_PADDED = "/"  # in no file's name; marks a number whose leading zeros a spreadsheet dropped


class ImageFinder:
    def __init__(self, root: str) -> None:
        self.root = root
        self._absolute_root = os.path.join(os.path.abspath(root), "")

    def find(self, written: str) -> list[str]:
        """The paths that fit best: none, one, or several if `written` is ambiguous.

        A path that is not there as written may differ in letter case, lack its extension, lack
        outer folders, or have the outer folders of another computer.
        """
        written = written.replace("\\", "/")
        direct = os.path.normpath(os.path.join(self.root, written))
        if os.path.isfile(direct):
            return [direct]
        *folders, name = [folded(part) for part in written.split("/") if part != "."] or [""]
        by_fit = defaultdict(list)
        for parts in self._by_name.get(name) or self._by_name.get(_PADDED + name, []):
            pairs = list(zip(reversed(folders), map(folded, reversed(parts[:-1])), strict=False))
            path = os.path.normpath(os.path.join(self.root, *parts))
            if all(ours == theirs for ours, theirs in pairs) and is_image(path):
                by_fit[len(pairs)].append(path)
        return by_fit[max(by_fit)] if by_fit else []

    def name_of(self, path: str) -> str:
        """A stable id: the path below the root, however the table spelled it."""
        absolute = os.path.abspath(path)
        inside = absolute.startswith(self._absolute_root)
        name = absolute.removeprefix(self._absolute_root) if inside else path
        return unicodedata.normalize("NFC", name.replace(os.sep, "/"))

    def hint(self, written: str) -> str:
        """The nearest file name. Slow, so ask only for the cases that are shown."""
        name = folded(written.replace("\\", "/").rpartition("/")[2])
        near = self._by_name.get(name) or self._by_name.get(os.path.splitext(name)[0])
        return did_you_mean(written, ["/".join(parts) for parts in near or self._files[:20_000]])

    @functools.cached_property
    def _files(self) -> list[Parts]:
        return list_files(self.root)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Parts]]:
        index = defaultdict(list)
        for parts in self._files:
            name = folded(parts[-1])
            stem = os.path.splitext(name)[0]
            unpadded = [f"{_PADDED}{int(stem)}"] if stem.isdecimal() else []
            for key in {name, stem, *unpadded}:
                index[key].append(parts)
        return index

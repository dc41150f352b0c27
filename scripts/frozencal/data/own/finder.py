"""Finding the image that a value in a label table means."""

import filecmp
import functools
import os
import unicodedata
from collections import defaultdict
from contextlib import suppress

from frozencal.data.folders import Parts, walk
from frozencal.data.formats import is_image
from frozencal.data.names import folded, split_named
from frozencal.errors import did_you_mean

_PADDED = "/"  # in no file's name; marks a number whose leading zeros a spreadsheet dropped


def name_below(base: str, path: str) -> str:
    """A stable id: the path below `base`, however the table spelled it."""
    inside, absolute = os.path.join(os.path.abspath(base), ""), os.path.abspath(path)
    name = absolute.removeprefix(inside) if absolute.startswith(inside) else path
    return unicodedata.normalize("NFC", name.replace(os.sep, "/"))


class ImageFinder:
    def __init__(self, root: str) -> None:
        self.root = root
        self.consulted: list[str] = []  # paths on which the answers so far rest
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
        if not os.path.abspath(direct).startswith(self._absolute_root):
            self.consulted.append(direct)  # no listing of the root would show it appear
        *folders, name = [folded(part) for part in written.split("/") if part != "."] or [""]
        by_fit = defaultdict(list)
        for parts in self._by_name.get(name) or self._by_name.get(_PADDED + name, []):
            pairs = list(zip(reversed(folders), map(folded, reversed(parts[:-1])), strict=False))
            path = os.path.normpath(os.path.join(self.root, *parts))
            if all(ours == theirs for ours, theirs in pairs) and is_image(path):
                by_fit[len(pairs)].append(path)
        return by_fit[max(by_fit)] if by_fit else []

    def narrow(self, paths: list[str], split: str) -> list[str]:
        """Of several files that fit, those in the row's split folder; and one of equal files."""
        if len(paths) < 2:
            return paths
        self.consulted += paths
        folders = {path: name_below(self.root, path).split("/")[:-1] for path in paths}
        paths = [p for p in paths if split and split in map(split_named, folders[p])] or paths
        with suppress(OSError):  # an unreadable file is equal to no other
            if all(filecmp.cmp(paths[0], other, shallow=False) for other in paths[1:]):
                return paths[:1]
        return paths

    def hint(self, written: str) -> str:
        """The nearest file name. Slow, so ask only for the cases that are shown."""
        name = folded(written.replace("\\", "/").rpartition("/")[2])
        near = self._by_name.get(name) or self._by_name.get(os.path.splitext(name)[0])
        return did_you_mean(written, ["/".join(parts) for parts in near or self._files[:20_000]])

    @functools.cached_property
    def _files(self) -> list[Parts]:
        found = walk(self.root)
        self.consulted += found.folders
        return found.files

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

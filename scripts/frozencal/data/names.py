"""Names as people spell them: of classes and of splits."""

import functools
import re
import unicodedata

_SPLIT_WORDS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "validate": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_SPLIT_NAME = re.compile(rf"({'|'.join(_SPLIT_WORDS)})(?:set|split|data|images)?")


def folded(text: str) -> str:
    """Ignore letter case and width, and whether accents are stored composed (macOS does not)."""
    return unicodedata.normalize("NFKC", text).casefold()


def bare(text: str) -> str:
    """Also ignore spaces and punctuation: `File name` is `file_name`."""
    return re.sub(r"[\W_]+", "", folded(text))


@functools.lru_cache(maxsize=4096)
def split_named(text: str) -> str:
    """The split that `Validation` or `test_set` means; "" if none."""
    match = _SPLIT_NAME.fullmatch(bare(text))
    return _SPLIT_WORDS[match[1]] if match else ""


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    pieces = re.split(r"([0-9]+)", folded(name))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def readable_name(class_id: str) -> str:
    """`AnnualCrop` -> `annual crop`, `001.Sooty_Albatross` -> `sooty albatross`."""
    text = re.sub(r"^\d+\.(?=[^\W\d])|^0\d+[_-](?=[^\W\d])", "", class_id)
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})|_", " ", text)
    words = [word.lower() if len(word) > 1 and word.istitle() else word for word in text.split()]
    return " ".join(words) or class_id

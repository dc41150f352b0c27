"""Names as people spell them: of classes and of splits."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

_SPLIT_WORDS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "validate": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_SPLIT_NAME = re.compile(rf"({'|'.join(_SPLIT_WORDS)})(?:set|split|data|images)?")
_LIKE_A_SPLIT = re.compile(
    r"(?<![a-z])(train(ing)?|test(ing)?|val(id|idation)?|eval(uation)?|dev|holdout|pred)(?![a-z])"
)
# A whole number as programs write it. `007` and `1.10` are codes, and stay as they are.
_WHOLE_NUMBER = re.compile(r"-?(0|[^\D0]\d{0,14})(\.0)?|-?\d(\.\d+)?[eE]\+0\d")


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


def looks_like_a_split(name: str) -> bool:
    """Such as `seg_train` or `test1`, which are too unsure to be taken for one."""
    return bool(_LIKE_A_SPLIT.search(folded(name)))


def split_words(text: str) -> list[str]:
    return [match[0] for match in _LIKE_A_SPLIT.finditer(folded(text))]


def plain_number(text: str) -> str:
    """`3.0` and `3.00E+00` are `3`. Other text stays."""
    is_whole = _WHOLE_NUMBER.fullmatch(text) and float(text).is_integer()
    return str(int(float(text))) if is_whole else text


def numbered_family(header: str) -> str:
    """`f0` and `f17` are both `f#`."""
    return re.sub(r"\d+$", "#", header)


def without_extension(name: str) -> str:
    """The ids in a feature file may have none, and `scan.12` has none."""
    return re.sub(r"\.[A-Za-z]\w{1,4}$", "", name)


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


def as_spelt_in(labels: Collection[str], names: Sequence[str]) -> list[str]:
    """`HOT_DOG` becomes the label `hot dog`, if no other name or label could be meant."""

    def loose(text: str) -> str:
        return re.sub(r"(?<=[^\W\d])[\s_.-]+(?=\w)", "", folded(plain_number(text)))

    label_of, uses = {loose(label): label for label in labels}, Counter(map(loose, names))
    return [
        name if name in labels or uses[loose(name)] > 1 else label_of.get(loose(name), name)
        for name in names
    ]

"""Text files in the encodings that editors and spreadsheets save."""

import json
from contextlib import suppress
from pathlib import Path

from frozencal.errors import InputError
from frozencal.storage.files import PathLike

_WESTERN = "cp1252"
_ENCODINGS = (
    *("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"),
    *(_WESTERN, "cp1250", "cp1251", "cp932", "gb18030", "cp949", "mac-roman"),
)
# A few labels are little evidence, so another encoding must score this many times the Western one.
_USUAL_LEAD = 2.5
_LEADS = {
    "mac-roman": 1.4,  # it shares the Western languages, so it never leads by much
    "cp1250": 4.0,  # it turns Western words into likely ones: lièvre into ličvre
    "cp932": 10.0,  # it turns a dash and the next letter into a common character
}
_END_OF_FILE = "\x1a"  # as DOS marked it


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """Return the file's text, without byte-order marks and with "\\n" for every line end."""
    return read_text_and_encoding(path, encoding)[0]


def read_text_and_encoding(path: PathLike, encoding: str | None = None) -> tuple[str, str]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    encoding = encoding or _unicode_form(data) or _guess(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in {encoding}. Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} is not text: it holds zero bytes. Save it as UTF-8.")
    text = text.replace("\ufeff", "").removesuffix(_END_OF_FILE)
    return text.replace("\r\n", "\n").replace("\r", "\n"), encoding


def _unicode_form(data: bytes) -> str | None:
    """Valid Unicode is never left to a guess. chardet misjudges UTF-16 that is mostly digits."""
    form = json.detect_encoding(data)  # by the first four bytes, of any text
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode(form):
            return form
    return None


def _guess(data: bytes) -> str:
    import chardet

    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=len(data) + 1,
        include_encodings=_ENCODINGS,
        compat_names=False,
    )
    scores = {guess["encoding"] or _WESTERN: guess["confidence"] for guess in guesses}
    best = max(scores, key=scores.__getitem__)
    is_clear = scores[best] > _LEADS.get(best, _USUAL_LEAD) * scores.get(_WESTERN, 0)
    return best if is_clear else _WESTERN

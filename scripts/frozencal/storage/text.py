"""Text files in the encodings that editors and spreadsheets save."""

from pathlib import Path

from frozencal.errors import InputError
from frozencal.storage.files import PathLike

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp932", "gb18030", "cp949", "mac-roman"),
)
_END_OF_FILE = "\x1a"  # as DOS marked it
# Short texts score almost alike in several encodings. The commonest one wins such a tie.
_HEAD_START = {"cp1252": 1.02}


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """Return the file's text, without byte-order marks and with "\\n" for every line end."""
    return read_text_and_encoding(path, encoding)[0]


def read_text_and_encoding(path: PathLike, encoding: str | None = None) -> tuple[str, str]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    encoding = encoding or _detect(data.removesuffix(_END_OF_FILE.encode()))
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in {encoding}. Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} is not text: it holds zero bytes. Save it as UTF-8.")
    text = text.replace("\ufeff", "").removesuffix(_END_OF_FILE)
    return text.replace("\r\n", "\n").replace("\r", "\n"), encoding


def _detect(data: bytes) -> str:
    import chardet

    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=len(data) + 1,
        include_encodings=_ENCODINGS,
        compat_names=False,
    )
    best = max(guesses, key=lambda g: g["confidence"] * _HEAD_START.get(g["encoding"] or "", 1))
    return best["encoding"] or "utf-8"

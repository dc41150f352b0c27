"""Text files in the encodings that editors and spreadsheets save."""

import codecs
from pathlib import Path

from frozencal.errors import InputError
from frozencal.storage.files import PathLike

LEGACY_ENCODING = "cp1252"

# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}  # fmt: skip


def read_text(path: PathLike) -> str:
    """Return the file's text, without byte-order marks and with "\\n" for every line end."""
    return read_text_and_encoding(path)[0]


def read_text_and_encoding(path: PathLike) -> tuple[str, str]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    for encoding in _likely_encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            text = text.replace("\ufeff", "").removesuffix("\x1a")  # DOS's end-of-file mark
            return text.replace("\r\n", "\n").replace("\r", "\n"), encoding
    raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _likely_encodings(data: bytes) -> list[str]:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return [encoding]
    # Unmarked UTF-16 shows in the zero byte beside each ASCII character.
    even, odd = data[0:4096:2].count(0), data[1:4096:2].count(0)
    if max(even, odd) > len(data[:4096]) / 8:
        return ["utf-16-be" if even > odd else "utf-16-le"]
    return ["utf-8", LEGACY_ENCODING]

"""Tokenizers of any library, reduced to what building a prompt needs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from frozencal.backbones.stored import TOKENIZER_FILES

CLIP_VOCABULARY = 49408
ANY_WORD = "x"


class NoTextTowerError(Exception):
    """The weights cannot run prompts. The message says why."""


@dataclass(frozen=True)
class Tokenizer:
    encode: Callable[[str], list[int]]  # without special tokens
    start: tuple[int, ...]
    end: tuple[int, ...]
    padding: int = 0

    def encode_after_a_word(self, text: str) -> list[int]:
        """Some vocabularies spell a word differently at the start of a text."""
        return self.encode(f"{ANY_WORD} {text}")[len(self.encode(ANY_WORD)) :]


def clip_tokenizer(**options: Any) -> Tokenizer:
    simple = _open_clip_tokenizers().SimpleTokenizer(**options)
    return Tokenizer(simple.encode, (simple.sot_token_id,), (simple.eot_token_id,))


def hugging_face_tokenizer(encode: Callable[..., list[int]], padding: int) -> Tokenizer:
    """Find the special tokens by seeing what `encode` puts around a word."""
    word, framed = (encode(ANY_WORD, add_special_tokens=special) for special in (False, True))
    first = framed.index(word[0])
    start, end = tuple(framed[:first]), tuple(framed[first + len(word) :])
    return Tokenizer(lambda text: encode(text, add_special_tokens=False), start, end, padding)


@contextmanager
def tokenizer_folder(files: Mapping[str, bytes]) -> Iterator[str]:
    """A stored tokenizer as a temporary folder, which is the form that the libraries read."""
    if not files:
        raise NoTextTowerError(
            "no tokenizer was found beside its weights. Save the tokenizer in the checkpoint's "
            "folder, with tokenizer.save_pretrained(folder), and set `checkpoint` to that folder"
        )
    with TemporaryDirectory() as folder:
        for name in files.keys() & TOKENIZER_FILES:
            Path(folder, name).write_bytes(files[name])
        yield folder


@cache
def _open_clip_tokenizers() -> Any:
    """open_clip's tokenizer module without the rest of its package, which takes seconds."""
    package: Any = find_spec("open_clip")
    spec: Any = PathFinder.find_spec("tokenizer", package.submodule_search_locations)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

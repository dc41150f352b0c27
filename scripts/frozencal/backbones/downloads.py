"""Fetching published weights, with errors that say what to do."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from frozencal.backbones.stored import TOKENIZER_FILES, VOCABULARY_FILES
from frozencal.errors import InputError, did_you_mean

# One repository may hold the same weights in several formats, and for several libraries.
HUB_NAMES = ("model.safetensors", "model-*.safetensors", "pytorch_model*.bin")
OPEN_CLIP_NAMES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # every library and HTTP client has its own exceptions
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Could not download {name} ({type(error).__name__}: {cause}).\n"
            "Check the name and the connection; a gated model needs `hf auth login`. "
            "Or fetch the weights elsewhere and set the backbone's `checkpoint` to them."
        ) from error


def hub_folder(repository: str, revision: str | None, names: Iterable[str] = HUB_NAMES) -> Path:
    """Download a Hugging Face model's settings and tokenizer, and the first of `names` in it."""
    from huggingface_hub import snapshot_download

    with downloading(repository):
        for name in names:
            wanted = ["*config.json", *TOKENIZER_FILES, name]
            folder = Path(snapshot_download(repository, revision=revision, allow_patterns=wanted))
            if any(folder.glob(name)):
                break
    return folder


def tokenizer_in(folder: Path) -> dict[str, bytes]:
    """The files of the tokenizer that was saved in a folder, if there is one."""
    files = {name: folder / name for name in TOKENIZER_FILES if (folder / name).is_file()}
    has_vocabulary = any(name in files for name in VOCABULARY_FILES)
    return {name: file.read_bytes() for name, file in files.items()} if has_vocabulary else {}


def require_known(what: str, name: str, known: Iterable[str]) -> None:
    known = list(known)
    if name not in known:
        nearest = did_you_mean(name, known)
        choices = f" Choose from: {', '.join(known)}." if 0 < len(known) <= 12 else ""
        raise InputError(f'There is no {what} "{name}"{nearest}.{choices}')

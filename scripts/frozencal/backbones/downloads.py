"""Fetching published weights, with errors that say what to do."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from frozencal.storage.errors import InputError, did_you_mean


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


def hub_folder(repository: str, revision: str | None, *, weights: bool = True) -> Path:
    """Download a Hugging Face model's JSON files and one copy of its weights."""
    from huggingface_hub import snapshot_download

    def download(*patterns: str) -> Path:
        wanted = ["*config.json", *patterns]
        return Path(snapshot_download(repository, revision=revision, allow_patterns=wanted))

    with downloading(repository):
        if not weights:
            return download()
        folder = download("*model*.safetensors")
        return folder if any(folder.glob("*.safetensors")) else download("*pytorch_model*.bin")


def require_known(what: str, name: str, known: Iterable[str]) -> None:
    known = list(known)
    if name not in known:
        nearest = did_you_mean(name, known)
        choices = f" Choose from: {', '.join(known)}." if 0 < len(known) <= 12 else ""
        raise InputError(f'There is no {what} "{name}"{nearest}.{choices}')

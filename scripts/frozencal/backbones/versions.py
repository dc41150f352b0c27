"""The versions of the libraries that encode an image. None of them is imported."""

import re
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_ALWAYS = ("torch", "pillow")
_BY_LIBRARY = {
    "timm": ("timm",),
    "open_clip": ("open_clip_torch", "timm"),
    "transformers": ("transformers",),
    "torchvision": ("torchvision",),
}


@cache
def installed_versions(library: str) -> dict[str, str]:
    """Builds of one version for different devices count as the same."""
    versions = {}
    for name in (*_ALWAYS, *_BY_LIBRARY.get(library, ())):
        with suppress(metadata.PackageNotFoundError):  # jobs may have it in their conda env
            versions[name] = metadata.version(name).partition("+")[0]
    return versions


@cache
def pinned_versions(library: str, envs: Path) -> list[str]:
    """What jobs get in the conda envs of the folder `envs`."""
    names = "|".join((*_ALWAYS, *_BY_LIBRARY.get(library, ())))
    text = "".join(file.read_text("utf-8") for file in sorted(envs.glob("torch-*.yaml")))
    return re.findall(rf"(?:{names})[\w-]*=+[\w.]+", text)

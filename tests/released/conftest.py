import shutil
from pathlib import Path

import pytest

RELEASES = ["980fcc0", "51b046b"]  # the first is 0.1.0
EXPERIMENTS = {"980fcc0": "old", "51b046b": "newer"}


def unpack(folder, release=RELEASES[-1]):
    """A working folder as `release` left it, after the releases before it ran there (make.py)."""
    for each in RELEASES[: RELEASES.index(release) + 1]:
        shutil.unpack_archive(Path(__file__).with_name(f"{each}.tar.xz"), folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """It holds both releases' files. Only to be read."""
    return unpack(tmp_path_factory.mktemp("released"))

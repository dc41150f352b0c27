import tarfile
from pathlib import Path

import pytest
import yaml

from tests.workflow.harness import Project


def unpack(folder):
    with tarfile.open(Path(__file__).with_name("folder.tar.xz")) as packed:
        packed.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A working folder as release 0.1.0 left it (see make.py). Only to be read."""
    return unpack(tmp_path_factory.mktemp("released"))


@pytest.fixture
def project(tmp_path):
    folder = unpack(tmp_path / "project")
    return Project(folder, yaml.safe_load((folder / "old.yaml").read_text()))

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.unit.backbones.tiny import write_tiny_checkpoint, write_tiny_clip
from tests.workflow import warm_python
from tests.workflow.harness import (
    TINY_CLIP,
    TINY_CNN,
    Project,
    environment,
    write_class_folders,
    write_image,
)


@pytest.fixture(scope="session", autouse=sys.platform == "linux")  # elsewhere forking is unsafe
def _warm_python():
    with tempfile.TemporaryDirectory() as folder:  # short, as a socket's path must be
        address, executable = f"{folder}/socket", Path(folder, "python")
        command = [sys.executable, "-P", warm_python.__file__]
        client = shlex.join([sys.executable, "-PS", warm_python.__file__, address])
        executable.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        executable.chmod(0o755)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command += ["--serve", address, executable]
        with subprocess.Popen(command, env=environment(), **pipes) as server:
            assert server.stdout.readline() == b"ready\n"
            Project.python = str(executable)
            yield


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small experiment on both tracks, run to its end. Tests change copies of it."""
    project = Project(tmp_path_factory.mktemp("finished") / "project")
    write_class_folders(project.folder / "pets")
    write_class_folders(project.folder / "toys", classes=("car", "top"))
    for index in range(3):
        write_image(project.folder / "new" / f"={index}.png", index, 1000)
    (project.folder / "new" / "broken.jpg").write_text("not a picture")
    write_tiny_checkpoint(project.folder / "tiny.safetensors")
    write_tiny_clip(project.folder / "clip")
    project.config = {
        "name": "mine",
        "datasets": {"pets": {"folder": "pets"}, "toys": {"folder": "toys"}},
        "backbones": {"cnn": TINY_CNN, "clip": TINY_CLIP},
        "probing": {
            "settings": ["pets/cnn"],
            "variants": ["2L"],
            "methods": ["ce", "v1"],
            "seeds": [1, 2],
            "learning_rates": [0.03, 0.1],
            "grids": {"v1": {"gamma": [2, 3], "tau": [2]}},
            "epochs": 12,
        },
        "prompting": {
            "settings": ["toys/clip"],
            "methods": ["coop"],
            "shots": [4],
            "seeds": [1],
            "epochs": 150,
            "views": 2,
            "learning_rate": 1e-4,
            "validation_shots": "all",
        },
        "analysis": {"resamples": 100, "calibrators": ["ts"], "target_error": 0.3},
        "predict": {"folder": "new", "model": "pets"},
    }
    project.first_run = project.run("artifact")
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy_to(tmp_path / "project")

import pytest

from tests.unit.backbones.tiny import write_tiny_checkpoint, write_tiny_clip
from tests.workflow.harness import (
    TINY_CLIP,
    TINY_CNN,
    Project,
    write_class_folders,
    write_image,
)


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

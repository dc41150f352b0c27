from types import SimpleNamespace

import pytest
import torch

from frozencal.prompting.loading import load_text_tower
from tests.unit.prompting.plain import TINY, random_clip


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small random CLIP as open_clip's model, as a weights file and as our tower."""
    path = tmp_path_factory.mktemp("tiny_clip") / "weights.safetensors"
    model = random_clip(TINY, path)
    return SimpleNamespace(model=model, path=path, tower=load_text_tower(path, torch.device("cpu")))

from types import SimpleNamespace

import pytest

from tests.unit.prompting.plain import TINY, random_clip, tower_in


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small random CLIP as open_clip's model, as a weights file and as our tower."""
    path = tmp_path_factory.mktemp("tiny_clip") / "weights.safetensors"
    model = random_clip(TINY, path)
    return SimpleNamespace(model=model, path=path, tower=tower_in(path))

import pytest

from frozencal.serving.card import Card, FeatureLayout
from frozencal.serving.folder import write_model
from tests.unit.decisions import made_up


@pytest.fixture
def folder(tmp_path):
    """A model of precomputed features."""
    card = Card(features=FeatureLayout(width=made_up.WIDTH, final_width=made_up.WIDTH))
    return write_model(tmp_path / "model", made_up.classifier(), card)

import re

import numpy as np
import pytest
import torch

import frozencal
from frozencal.backbones.weights import WeightsSpec, fetch_weights
from frozencal.heads import Run
from frozencal.prompting.prompts import load_text_tower, zero_shot_head
from tests.unit.backbones.tiny import write_tiny_clip

NAMES, LABELS = ["cat", "dog"], np.repeat([0, 1], 8)
VIEWS = np.random.default_rng(0).normal(size=(2, 16, 32)) + LABELS[:, None] * 2 - 1


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = write_tiny_clip(tmp_path_factory.mktemp("clip"))
    return {"library": "open_clip", "model": "tiny", "checkpoint": folder}


def test_the_example_in_the_docs_runs(backbone, request):
    page = (request.config.rootpath / "docs/prompting.md").read_text()
    example = re.search(r"```py\n(.*?)```", page, re.S)[1].replace('"siglip_b16"', "tiny")
    found = {"views": VIEWS, "labels": LABELS, "names": NAMES, "tiny": backbone}
    exec(example.replace("epochs=100", "epochs=20"), found)
    assert found["coop"].run.epoch == 20
    assert list(found["logits"].argmax(1)) == list(LABELS)


def test_zero_shot_is_the_workflows(backbone):
    weights = fetch_weights(WeightsSpec("open_clip", "tiny"), backbone["checkpoint"])
    tower = load_text_tower(weights, torch.device("cpu"))
    expected = zero_shot_head(tower, NAMES, ["my {}"], Run(method="zero_shot", seed=0))
    found = frozencal.fit_few_shot(
        VIEWS, LABELS, NAMES, backbone=backbone, method="zero_shot", template="my {}", device="cpu"
    )
    np.testing.assert_array_equal(found.weight, expected.weight)


@pytest.mark.parametrize(
    "given",
    [
        {"method": "gda", "validation": (VIEWS[1], LABELS)},
        {"method": "clap"},
        {"method": "focal", "params": {"gamma": 2}, "epochs": 20},
    ],
)
def test_each_kind_of_method_learns(backbone, given):
    head = frozencal.fit_few_shot(VIEWS[0], LABELS, NAMES, backbone=backbone, **given)
    assert list(head.logits(VIEWS[1]).argmax(1)) == list(LABELS)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "cop"}, 'did you mean "coop"'),
        ({"method": "gda"}, "Give validation"),
        ({"epoch": 3}, 'did you mean "epochs"'),
        ({"backbone": "siglip"}, 'did you mean "siglip_b16"'),
        ({"template": "a photo"}, "template needs"),
        ({"labels": LABELS + 1}, "from 0 to 1"),
        ({"labels": LABELS[1:]}, "a label for each"),
        ({"features": VIEWS * np.nan}, "NaN"),
        ({"features": VIEWS[..., :8]}, "8 columns"),
    ],
)
def test_bad_input_is_refused(backbone, given, message):
    good = {"features": VIEWS, "labels": LABELS, "names": NAMES, "backbone": backbone}
    with pytest.raises(frozencal.InputError, match=message):
        frozencal.fit_few_shot(**good | given)

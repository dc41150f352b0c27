import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import frozencal
from frozencal.cli import main
from tests.unit.backbones.tiny import write_tiny_clip
from tests.unit.model import made_up
from tests.unit.model.image_models import image_model

PAGE = Path(__file__).parents[3] / "docs/models.md"
WITHOUT_TORCH = "import sys; sys.modules.update(torch=None, frozencal=None, scipy=None)\n"


@pytest.fixture
def transformer_model(tmp_path):
    spec, checkpoint = {"library": "open_clip", "model": "tiny"}, write_tiny_clip(tmp_path / "clip")
    return image_model(tmp_path, spec, checkpoint, "dirichlet", normalize=True, resize="pad")


@pytest.mark.parametrize("kind", ["cnn_model", "transformer_model"])
def test_the_docs_example_gives_the_models_answers_without_torch(request, kind, photos, tmp_path):
    folder, file = request.getfixturevalue(kind), tmp_path / "model.onnx"
    Image.new("RGBA", (30, 50), (0, 0, 0, 200)).save(tmp_path / "unfamiliar.png")
    paths = [*sorted(photos.glob("*/p[01]_*")), tmp_path / "unfamiliar.png"]
    expected = frozencal.load_model(folder).predict(paths)
    [example] = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)

    main(["export", str(folder), "--onnx", str(file)])
    command = [sys.executable, "-c", WITHOUT_TORCH + example, file, *paths]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    _, labels, confidences, abstains = zip(*map(str.split, printed.splitlines()), strict=True)
    assert list(labels) == list(expected["label"])
    np.testing.assert_allclose(np.array(confidences, float), expected["confidence"], atol=1e-3)
    assert [each == "True" for each in abstains] == list(expected["abstain"])
    assert {"", "unfamiliar"} <= set(expected["reason"])
    assert expected["confidence"].median() < 0.95  # saturated ones would agree in any case
    assert str(Path(__file__).parents[3]).encode() not in file.read_bytes()


def test_a_model_of_features_exports_with_its_class_shares(folder, tmp_path):
    model = frozencal.load_model(folder).recalibrate(class_shares=[8, 1, 1])
    rows = made_up.features(40, seed=7).values
    model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [each.name for each in session.get_outputs()]
    found = dict(zip(names, session.run(None, {"features": rows}), strict=True))
    assert (names[0], names[-1]) == ("probabilities", "abstain")
    expected = model.decisions(rows).arrays() | {
        "probabilities": model.predict_proba(features=rows)
    }
    assert found.keys() == expected.keys()
    for name in names:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5)
    reasons = json.loads(session.get_modelmeta().custom_metadata_map["reasons"])
    assert [reasons[each] for each in found["reason"]] == [*model.predict(features=rows)["reason"]]
    with pytest.raises(frozencal.InputError, match="--overwrite"):
        model.export_onnx(tmp_path / "model.onnx")


def test_the_size_limit_counts_the_image_tower_alone(transformer_model, tmp_path, monkeypatch):
    model = frozencal.load_model(transformer_model)
    monkeypatch.setattr("frozencal.model.onnx._LARGEST_FILE", 100_000)  # under the image tower
    with pytest.raises(frozencal.InputError, match="one ONNX file holds"):
        model.export_onnx(tmp_path / "model.onnx")
    monkeypatch.setattr("frozencal.model.onnx._LARGEST_FILE", 1_000_000)
    model.export_onnx(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 1_000_000 < model.weights.stat().st_size


def test_a_graph_that_disagrees_is_not_kept(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("frozencal.model.onnx.normalize", lambda features: features)
    with pytest.raises(frozencal.InputError, match="differs from the model"):
        frozencal.load_model(folder).export_onnx(tmp_path / "out" / "model.onnx")
    assert not list((tmp_path / "out").iterdir())


def test_a_calibrator_without_an_onnx_form_is_refused(folder, tmp_path):
    @dataclass
    class Squashing:
        def apply(self, logits):
            return np.tanh(logits)

        def to_card(self):
            return {"kind": "squashing"}

    model = frozencal.load_model(folder)
    model.calibrator = Squashing()
    with pytest.raises(frozencal.InputError, match="not affine"):
        model.export_onnx(tmp_path / "model.onnx")

"""A model as one ONNX file, which is kept only if it agrees with the model."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.special import logsumexp
from torch import Tensor, nn
from torch.nn.functional import normalize

from frozencal.arrays import Array
from frozencal.backbones.encoder import Encoder, load_encoder
from frozencal.errors import InputError
from frozencal.files import atomic, seal
from frozencal.model.cases import SAME_IMAGE, Cases
from frozencal.model.change import along, squared_distance
from frozencal.model.familiarity import rival_cosine
from frozencal.model.folder import Card
from frozencal.model.model import Model
from frozencal.model.rules import decide, probabilities_of, reasons_of

# A model as one torch module, from pixels to decisions, in operations that ONNX has.

_EXACT = 1e-5


class Backbone(nn.Module):
    """uint8 [images, size, size, 3] to final and middle features."""

    def __init__(self, encoder: Encoder, card: Card) -> None:
        super().__init__()
        assert card.preprocessing
        self.network, self.tower = encoder.tower.network, encoder.tower
        self.middle = card.backbone.options.get("middle")
        self.mean = _constant(255 * np.reshape(card.preprocessing.mean, (3, 1, 1)))
        self.std = _constant(255 * np.reshape(card.preprocessing.std, (3, 1, 1)))

    def forward(self, pixels: Tensor) -> Tensor:
        standardised = (pixels.float().permute(0, 3, 1, 2) - self.mean) / self.std
        return torch.cat(self.tower.features(standardised, self.middle), dim=1)


class Decider(nn.Module):
    """Pixels or features to the probabilities and the table of answers. `abstain` comes last.

    With `groups`, each image's row holds the answer for its case.
    """

    def __init__(self, model: Model, backbone: nn.Module) -> None:
        super().__init__()
        self.model, self.backbone = model, backbone
        self.layout, self.rules = model.about.features, model.rules
        self.unit_length = model.head.unit_length
        self.weight = _constant(model.head.weight.T)
        self.bias = _constant(model.head.bias)
        self.temperature = float(getattr(model.calibrator, "temperature", 1.0))
        self.calibration = _constant(_calibration_matrix(model, self.temperature))
        self.reference = None
        if model.reference is not None and self.rules.unfamiliar_above is not None:
            self.reference = _constant(model.reference.T)
        self.labels = None
        if model.reference_labels is not None and self.rules.rival_ratio is not None:
            self.labels = _constant(model.reference_labels)
        self.look = None
        if model.look is not None and self.rules.changed_above is not None:
            self.look = _constant(model.look)
        self.damage_axis = None if model.damage_axis is None else _constant(model.damage_axis)

    def forward(self, images: Tensor, groups: Tensor | None = None) -> dict[str, Tensor]:
        features, pooling, shift = self.backbone(images), self.model.pooling, self.model.shift
        final, change = features[:, : self.layout.final_width], None
        if self.layout.normalize:
            parts = [final, features[:, self.layout.final_width :]]
            features = torch.cat([normalize(part) for part in parts if part.shape[1]], dim=1)
        if self.look is not None:
            change = squared_distance(normalize(features[:, -self.look.shape[1] :]), self.look)
            if self.damage_axis is not None:
                change = torch.maximum(change, along(features, self.damage_axis))
        features = features[:, : self.layout.width]
        logits = (normalize(features) if self.unit_length else features) @ self.weight + self.bias
        total = (logits / self.temperature).logsumexp(dim=1, keepdim=True)
        terms = torch.cat([logits, total, torch.ones_like(total)], dim=1)
        logits, unfamiliarity, rival, sizes = terms @ self.calibration, None, None, None
        if self.reference is not None:
            cosines = normalize(final) @ self.reference
            unfamiliarity = (1 - cosines.amax(dim=1)).clamp(0, 2)
            if self.labels is not None:
                rival = (1 - rival_cosine(cosines, self.labels, torch)).clamp(0, 2)
        if pooling and groups is not None:
            means, sizes = _means_and_sizes(groups, logits)
            logits = pooling.apply(means @ logits, sizes, torch)
            change, unfamiliarity, rival = (
                None if each is None else means @ each for each in (change, unfamiliarity, rival)
            )
        if shift:
            logits = logits * shift.scale + torch.asarray(shift.offsets)
        probabilities = logits.softmax(dim=1)
        decisions = decide(self.rules, probabilities, unfamiliarity, change, rival, torch)
        decisions = self.model.for_sizes(decisions, probabilities, sizes, torch)
        answers: dict[str, Any] = decisions.arrays()
        first = {"probabilities": probabilities}
        first |= {} if unfamiliarity is None else {"unfamiliarity": unfamiliarity}
        abstain = answers.pop("abstain")
        return first | answers | {"abstain": abstain}


def _means_and_sizes(groups: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """As `Cases` has them: a matrix that averages over each image's case, and that case's size."""
    same, spreads = groups[:, None] == groups, logits.std(dim=1, correction=0)
    order = torch.arange(groups.shape[0])
    repeats = same & ((spreads[:, None] - spreads).abs() <= SAME_IMAGE) & (order[:, None] > order)
    members = same.float()
    return members / members.sum(dim=1, keepdim=True), members @ (~repeats.any(dim=1)).float()


def _calibration_matrix(model: Model, temperature: float) -> Array:
    """Calibrators are NumPy code, which cannot be traced. Their map is recovered from examples.

    This is exact for any that is affine in the logits or in their log-softmax at `temperature`.
    """
    classes = len(model.classes)
    logits = np.random.default_rng(0).normal(0, 3 * temperature, (2 * classes + 50, classes))
    total = logsumexp(logits / temperature, axis=1, keepdims=True)
    terms = np.hstack([logits, total, np.ones_like(total)])
    calibrated = model.calibrator.apply(logits) if model.calibrator else logits
    matrix: Array = np.linalg.lstsq(terms, calibrated - calibrated.mean(axis=1, keepdims=True))[0]
    if np.abs(probabilities_of(terms @ matrix) - probabilities_of(calibrated)).max() > _EXACT:
        raise InputError(
            "This model's calibrator is not affine in the logits, so it has no ONNX form. "
            "Recalibrate the model with a built-in calibrator, and export that."
        )
    return matrix


def _constant(values: Array) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.array(values, np.float32, order="C")), requires_grad=False)


# Write a model as one ONNX file, which is kept only if it agrees with the model.

TOLERANCE = 1e-3
_LARGEST_FILE = 2**31  # protobuf's limit
_TRACED_ROWS, _CHECKED_ROWS = 2, 5
_CHECKED_GROUPS = np.array([0, 1, 0, 0, 2], np.int64)


def export_onnx(file: Path, model: Model, overwrite: bool) -> float:
    """Return the largest difference from the model. Without a backbone the input is `features`."""
    card, weights = model.about, model.weights
    _require_possible(file, overwrite)
    if weights and card.preprocessing:
        encoder = load_encoder(weights, card.backbone.options | {"precision": "float32"}, "cpu")
        module = Decider(model, Backbone(encoder, card))
        inputs = {"pixels": _test_pictures(card.preprocessing.size)}
        features = encoder.encode_pixels(inputs["pixels"])
    else:
        module, shape = Decider(model, nn.Identity()), (_CHECKED_ROWS, card.features.width)
        features = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        inputs = {"features": features}
    inputs |= {"groups": _CHECKED_GROUPS} if model.pooling else {}
    _require_room(module)
    traced = tuple(torch.from_numpy(each[:_TRACED_ROWS]) for each in inputs.values())

    with _quietly():
        try:
            program = torch.onnx.export(
                module.eval(),
                traced,
                input_names=list(inputs),
                output_names=list(module(*traced)),
                dynamic_shapes=({0: torch.export.Dim("images")},) * len(traced),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                f"torch cannot export {card.backbone.model} to ONNX ({cause}). "
                "Serve it with frozencal.load_model, or train on another backbone."
            ) from error
    assert program
    program.model.metadata_props["frozencal"] = seal("model", model.card)
    program.model.metadata_props["reasons"] = json.dumps(reasons_of(model.classes))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
    with atomic(file) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
        gap = _gap(partial, inputs, model, card.features.prepare(features))
        if not gap <= TOLERANCE:
            raise InputError(
                f"The ONNX graph differs from the model by {gap:.1e}, so {file} was not written. "
                "Serve the model with frozencal.load_model."
            )
    return gap


def _require_possible(file: Path, overwrite: bool) -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("ONNX export needs more packages: pip install onnx onnxruntime onnxscript")
    if file.exists() and not file.is_file():
        raise InputError(f"{file} is no plain file. Name one, such as model.onnx.")
    if file.exists() and not overwrite:
        raise InputError(
            f"{file} exists. Give another name, or replace it with overwrite=True "
            "(--overwrite on the command line)."
        )


def _require_room(module: nn.Module) -> None:
    """Only what is exported counts: a weights file may hold a text tower too."""
    size = sum(tensor.nbytes for tensor in module.state_dict().values())
    if size > _LARGEST_FILE:
        raise InputError(
            f"This model's weights take {size / 2**30:.1f} GB, and one ONNX file holds 2 GB. "
            "Serve it with frozencal.load_model, or train on a smaller backbone."
        )


def _test_pictures(size: int) -> Array:
    """Blotches from coarse to fine."""
    random = np.random.default_rng(0)
    sides = 2 ** np.arange(1, _CHECKED_ROWS + 1)
    small = (Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)) for n in sides)
    return np.stack([np.asarray(picture.resize((size, size))) for picture in small])


def _gap(file: Path, inputs: dict[str, Array], model: Model, features: Array) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    found = dict(zip(names, session.run(None, inputs), strict=True))
    cases = Cases(inputs.get("groups", np.arange(len(features))))
    gaps = [found["probabilities"][cases.first] - probabilities_of(model.logits(features, cases))]
    if "unfamiliarity" in found:
        gaps.append(found["unfamiliarity"][cases.first] - model.unfamiliarity(features, cases))
    return float(np.abs(np.column_stack(gaps)).max())


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are about its own insides. The check afterwards is what counts."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)

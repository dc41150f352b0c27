"""Write a model as one ONNX file, which is kept only if it agrees with the model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from frozencal.backbones.encoder import load_encoder
from frozencal.decisions.classifier import Classifier
from frozencal.decisions.rules import probabilities_of
from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.serving.card import StoredCard
from frozencal.serving.onnx_graph import Backbone, Decider
from frozencal.storage.files import atomic, seal
from frozencal.storage.records import to_plain

TOLERANCE = 1e-3
_LARGEST_FILE = 2**31  # protobuf's limit
_TRACED_ROWS, _CHECKED_ROWS = 2, 5


def export_onnx(
    file: Path, classifier: Classifier, card: StoredCard, weights: Path | None, overwrite: bool
) -> float:
    """Return the largest difference from the model. Without `weights` the input is `features`."""
    _require_possible(file, weights, overwrite)
    decider = Decider(classifier, card)
    if weights and card.preprocessing:
        encoder = load_encoder(weights, card.backbone.options | {"precision": "float32"}, "cpu")
        module: torch.nn.Module = torch.nn.Sequential(Backbone(encoder, card), decider)
        name, inputs = "pixels", _test_pictures(card.preprocessing.size)
        features = encoder.encode_pixels(inputs)
    else:
        module, name = torch.nn.Sequential(decider), "features"
        shape = (_CHECKED_ROWS, card.features.width)
        inputs = features = np.random.default_rng(0).normal(size=shape).astype(np.float32)

    with _quietly():
        try:
            program = torch.onnx.export(
                module.eval(),
                (torch.from_numpy(inputs[:_TRACED_ROWS]),),
                input_names=[name],
                output_names=decider.names,
                dynamic_shapes=({0: torch.export.Dim("images")},),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                f"torch cannot export {card.backbone.model} to ONNX ({cause}). "
                "Serve it with frozencal.load_model, or train on another backbone."
            ) from error
    assert program
    program.model.metadata_props["frozencal"] = seal("model", to_plain(card))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
    with atomic(file) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
        gap = _gap(partial, {name: inputs}, classifier, card.features.prepare(features))
        if not gap <= TOLERANCE:
            raise InputError(
                f"The ONNX graph differs from the model by {gap:.1e}, so {file} was not written. "
                "Serve the model with frozencal.load_model."
            )
    return gap


def _require_possible(file: Path, weights: Path | None, overwrite: bool) -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("ONNX export needs more packages: pip install onnx onnxruntime onnxscript")
    if file.exists() and not file.is_file():
        raise InputError(f"{file} is no plain file. Name one, such as model.onnx.")
    if file.exists() and not overwrite:
        raise InputError(
            f"{file} exists. Give another name, or replace it with overwrite=True "
            "(--overwrite on the command line)."
        )
    if weights and weights.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{weights} is over 2 GB, which is the most that one ONNX file can hold.")


def _test_pictures(size: int) -> Array:
    """Blotches from coarse to fine."""
    random = np.random.default_rng(0)
    sides = 2 ** np.arange(1, _CHECKED_ROWS + 1)
    small = (Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)) for n in sides)
    return np.stack([np.asarray(picture.resize((size, size))) for picture in small])


def _gap(file: Path, inputs: dict[str, Array], classifier: Classifier, features: Array) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    probabilities, *scores, _ = session.run(None, inputs)
    gaps = [probabilities - probabilities_of(classifier.logits(features))]
    gaps += [each - classifier.unfamiliarity(features) for each in scores]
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

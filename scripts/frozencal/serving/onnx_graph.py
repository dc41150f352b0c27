"""A model as one torch module, from pixels to decisions, in operations that ONNX has."""

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor, nn
from torch.nn.functional import normalize

from frozencal.backbones.encoder import Encoder
from frozencal.decisions.classifier import Classifier
from frozencal.decisions.rules import probabilities_of
from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.serving.card import Card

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
    """Features to the outputs in `names`."""

    def __init__(self, classifier: Classifier, card: Card) -> None:
        super().__init__()
        self.layout, self.rules = card.features, classifier.rules
        self.unit_length = classifier.head.unit_length
        self.weight = _constant(classifier.head.weight.T)
        self.bias = _constant(classifier.head.bias)
        self.temperature = float(getattr(classifier.calibrator, "temperature", 1.0))
        self.calibration = _constant(_calibration_matrix(classifier, self.temperature))
        self.reference = None
        if classifier.reference is not None and self.rules.unfamiliar_above is not None:
            self.reference = _constant(classifier.reference.T)

    @property
    def names(self) -> list[str]:
        return ["probabilities", *["unfamiliarity"] * (self.reference is not None), "abstain"]

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        final, threshold = features[:, : self.layout.final_width], self.rules.promise.threshold
        features = features[:, : self.layout.width]
        if self.layout.normalize:
            parts = [final, features[:, self.layout.final_width :]]
            features = torch.cat([normalize(part) for part in parts if part.shape[1]], dim=1)
        logits = (normalize(features) if self.unit_length else features) @ self.weight + self.bias
        total = (logits / self.temperature).logsumexp(dim=1, keepdim=True)
        terms = torch.cat([logits, total, torch.ones_like(total)], dim=1)
        probabilities = (terms @ self.calibration).softmax(dim=1)
        unsure = probabilities.amax(dim=1) < (np.inf if threshold is None else threshold)
        if self.reference is None or self.rules.unfamiliar_above is None:
            return probabilities, unsure
        unfamiliarity = (1 - (normalize(final) @ self.reference).amax(dim=1)).clamp(0, 2)
        return probabilities, unfamiliarity, unsure | (unfamiliarity > self.rules.unfamiliar_above)


def _calibration_matrix(classifier: Classifier, temperature: float) -> Array:
    """Calibrators are NumPy code, which cannot be traced. Their map is recovered from examples.

    This is exact for any that is affine in the logits or in their log-softmax at `temperature`.
    """
    classes = len(classifier.classes)
    logits = np.random.default_rng(0).normal(0, 3 * temperature, (2 * classes + 50, classes))
    total = logsumexp(logits / temperature, axis=1, keepdims=True)
    terms = np.hstack([logits, total, np.ones_like(total)])
    calibrated = classifier.calibrated(logits)
    matrix: Array = np.linalg.lstsq(terms, calibrated - calibrated.mean(axis=1, keepdims=True))[0]
    if np.abs(probabilities_of(terms @ matrix) - probabilities_of(calibrated)).max() > _EXACT:
        raise InputError(
            "This model's calibrator is not affine in the logits, so it has no ONNX form. "
            "Recalibrate the model with a built-in calibrator, and export that."
        )
    return matrix


def _constant(values: Array) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.array(values, np.float32, order="C")), requires_grad=False)

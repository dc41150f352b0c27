"""An exported classifier: predict with it, check it, recalibrate it, save it."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image

from frozencal.arrays import Array
from frozencal.errors import InputError
from frozencal.files import PathLike, to_plain
from frozencal.metrics import Answers, score
from frozencal.model import recalibration as refitting
from frozencal.model.evaluation import Scorecard
from frozencal.model.folder import find_model, read_model, stored_card, write_model
from frozencal.model.promise import Promise
from frozencal.model.reader import FeatureReader, Picture, Pictures, listed
from frozencal.model.rules import (
    assess,
    decide_on_probabilities,
    decision_table,
    probabilities_of,
    with_threshold,
)


def load_model(path: PathLike, device: str = "auto") -> "Model":
    """Open a folder under `results/<name>/models/`. It needs no network."""
    return Model(find_model(path), device)


class Model:
    """A backbone, a head, a calibrator and the rules that say when to answer.

    Methods take `images` (a folder, a file, a PIL image, or a list of files or PIL images) or
    `features` [rows, width], the final ones followed by the middle ones if the head uses them.
    """

    def __init__(self, folder: Path, device: str = "auto") -> None:
        stored = read_model(Path(folder))
        self.classifier, self._card = stored.classifier, stored.card
        self.classes: list[str] = list(stored.classifier.classes)
        self._checksums = stored.checksums
        self._reader = FeatureReader(Path(folder), stored.card, device)

    def __repr__(self) -> str:
        return (
            f"<frozencal.Model: {self._card.method}, {len(self.classes)} classes. {self.promise}>"
        )

    @property
    def card(self) -> dict[str, Any]:
        """Everything in model.json."""
        card: dict[str, Any] = to_plain(stored_card(self.classifier, self._card, self._checksums))
        return card

    @property
    def promise(self) -> Promise:
        return self.classifier.promise

    @property
    def threshold(self) -> float | None:
        """The lowest confidence that is answered. Setting it by hand voids the promise."""
        return self.promise.threshold

    @threshold.setter
    def threshold(self, value: float | None) -> None:
        value = None if value is None else float(value)
        rules = with_threshold(self.classifier.rules, value, self.promise.target_error)
        self.classifier = replace(self.classifier, rules=rules)

    def predict_proba(self, images: Pictures | None = None, *, features: Any = None) -> Array:
        """Calibrated probabilities [rows, classes], in the order of `classes`."""
        return probabilities_of(self.classifier.logits(self._reader.read(images, features)))

    def predict(self, images: Pictures | None = None, *, features: Any = None) -> pd.DataFrame:
        """A row an input: label, confidence, abstain, unfamiliar, reason and label_set.

        They follow the path if files were given.
        """
        pictures = None if images is None else listed(images)
        decisions = self.classifier.decide(self._reader.read(pictures, features))
        table = decision_table(decisions, self.classes)
        if pictures and not any(isinstance(picture, Image.Image) for picture in pictures):
            table.insert(0, "path", [str(picture) for picture in pictures])
        return table

    def decide(self, probabilities: Array) -> pd.DataFrame:
        """As `predict`, but probabilities alone cannot show that an image is unfamiliar."""
        decisions = decide_on_probabilities(self.classifier.rules, probabilities)
        return decision_table(decisions, self.classes)

    def evaluate(
        self,
        images: Pictures | None = None,
        labels: Any = None,
        *,
        features: Any = None,
        groups: Any = None,
        **dataset_keys: Any,
    ) -> Scorecard:
        """Score the model on labelled rows, and check its promise.

        Without `labels`, `images` is a folder of class folders or a label table, which is read as
        a dataset with `dataset_keys` is.
        """
        rows = self._reader.read_labelled(
            images, features, labels, groups, self.classes, dataset_keys
        )
        refitting.warn_of_reuse(self.classifier, rows.values)
        truth = rows.examples.labels, rows.examples.groups
        return Scorecard(
            scores=score(Answers(self.classifier.logits(rows.values), *truth)),
            promise=self.promise,
            assessment=assess(self.classifier.decide(rows.values), *truth),
        )

    def recalibrate(
        self,
        images: Pictures | None = None,
        labels: Any = None,
        *,
        features: Any = None,
        groups: Any = None,
        calibrator: str | None = None,
        class_shares: Any = None,
        **options: Any,
    ) -> Self:
        """A new model with the same head, for images like these. This one is unchanged.

        Labelled rows, as for `evaluate`, refit the calibrator, the threshold, the label sets and
        the flag. `calibrator` names another kind, or is "keep" for threshold and sets alone.
        `class_shares` needs no labels: it gives each class's new share, or is "estimate" to
        find them from unlabelled rows. `options` are fields of `Policy`, or keys of a dataset.
        """
        policy, dataset_keys = refitting.split_options(self.classifier, options)
        if class_shares is None:
            rows = self._reader.read_labelled(
                images, features, labels, groups, self.classes, dataset_keys
            )
            refit = refitting.on_labelled(self.classifier, rows, policy, calibrator)
        elif dataset_keys or any(each is not None for each in (labels, groups, calibrator)):
            raise InputError("class_shares is for when there are no labels. Give one or the other.")
        elif isinstance(class_shares, str) and class_shares == "estimate":
            unlabelled = self._reader.read(images, features)
            refit = refitting.on_estimated_shares(self.classifier, unlabelled, policy)
        elif images is None and features is None:
            refit = refitting.on_given_shares(self.classifier, class_shares, policy)
        else:
            raise InputError('Given class_shares need no images. To use them, pass "estimate".')
        model = copy.copy(self)
        model.classifier, model._checksums = refit.classifier, {}
        # The stored scores were measured with the earlier calibrator and rules.
        model._card = replace(self._card, scores={}, history=[*self._card.history, refit.note])
        return model

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Other files in `folder` stay. A model in it is replaced only with `overwrite`."""
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(
                f"A model with a threshold of {self.threshold:g} would not load again. "
                "Set one from 0 to 1, or None to answer nothing."
            )
        weights = self._reader.weights
        return write_model(folder, self.classifier, self._card, weights, overwrite=overwrite)

    def export_onnx(self, file: PathLike, *, overwrite: bool = False) -> float:
        """Write one ONNX file, and return how far it was from this model on test inputs."""
        from frozencal.model.onnx import export_onnx  # imports torch

        card = stored_card(self.classifier, self._card, {})
        return export_onnx(Path(file), self.classifier, card, self._reader.weights, overwrite)

    def encode(self, images: Pictures) -> Array:
        """The backbone's features [rows, final + middle]."""
        return self._reader.encode(images)

    def fit(self, picture: Picture) -> Array:
        """Decode an image to the backbone's input, uint8 [size, size, 3]."""
        return self._reader.fit(picture)

    def encode_fitted(self, pixels: list[Array]) -> Array:
        return self._reader.encoder.encode_pixels(np.stack(pixels))

"""From a model's inputs, images or feature arrays, to the features that its head takes."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from frozencal.data.images import open_image, upright_rgb
from frozencal.decisions.given import class_indices, group_indices
from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.records.features import Examples, FeatureSet
from frozencal.serving.card import Card
from frozencal.serving.folder import BACKBONE_FILE, require
from frozencal.serving.pictures import Picture, Pictures, listed, with_own_labels

if TYPE_CHECKING:
    from frozencal.backbones.encoder import Encoder

IMAGES_AT_ONCE = 128


def progress(images: int, doing: str) -> tqdm:
    """Shown on a terminal only, and only once the work takes a while."""
    return tqdm(total=images, desc=doing, unit=" images", leave=False, disable=None, delay=1)


class FeatureReader:
    def __init__(self, folder: Path, card: Card, device: str) -> None:
        self._folder, self._card, self._device = folder, card, device

    @property
    def weights(self) -> Path | None:
        """The backbone's file. A model of precomputed features has none."""
        return None if self._card.preprocessing is None else require(self._folder, BACKBONE_FILE)

    @cached_property
    def encoder(self) -> "Encoder":
        weights = self.weights
        if weights is None:
            raise self._no_backbone()
        from frozencal.backbones.encoder import load_encoder  # features alone need no torch

        return load_encoder(weights, self._card.backbone.options, self._device)

    def fit(self, picture: Picture) -> Array:
        fit, rendering = self.encoder.fit, self._card.rendering
        if isinstance(picture, Image.Image):
            return np.asarray(fit(upright_rgb(picture, rendering)))
        return np.asarray(fit(open_image(str(picture), rendering=rendering)))

    def encode(self, images: Pictures) -> Array:
        pictures, batches = listed(images), []
        with progress(len(pictures), "Encoding") as bar:
            for start in range(0, len(pictures), IMAGES_AT_ONCE):
                pixels = [self.fit(each) for each in pictures[start : start + IMAGES_AT_ONCE]]
                batches.append(self.encoder.encode_pixels(np.stack(pixels)))
                bar.update(len(pixels))
        return np.concatenate(batches)

    def read(self, images: Pictures | None, features: Any) -> Array:
        if (images is None) == (features is None):
            raise InputError("Give either images or features=.")
        values = self._checked(features) if images is None else self.encode(images)
        return self._card.features.prepare(values)

    def read_labelled(
        self,
        images: Pictures | None,
        features: Any,
        labels: Any,
        groups: Any,
        classes: list[str],
        dataset_keys: dict[str, Any],
    ) -> FeatureSet:
        """Labels are checked before any image is encoded."""
        if images is not None and self.weights is None:
            raise self._no_backbone()
        if labels is None:
            images, labels, own_groups = with_own_labels(images, self._card.rendering, dataset_keys)
            groups = own_groups if groups is None else groups
        elif dataset_keys:
            raise InputError(
                f"{next(iter(dataset_keys))}= is unknown, or has no use beside labels=."
            )
        images = None if images is None else listed(images)
        rows = len(self.read(None, features) if images is None else images)
        if not rows:
            raise InputError("features has no rows.")
        examples = Examples(
            ids=[str(row) for row in range(rows)],
            labels=class_indices(labels, classes, rows),
            groups=group_indices(groups, rows),
            folds=np.full(rows, -1),
            classes=classes,
        )
        return FeatureSet(self.read(images, features), self._card.features.final_width, examples)

    def _no_backbone(self) -> InputError:
        return InputError(
            f"{self._folder} was trained on precomputed features and has no backbone. "
            "In Python, pass features= in place of images."
        )

    def _checked(self, features: Any) -> Array:
        trained_on, given = list(self._card.features.columns), getattr(features, "columns", None)
        if trained_on and given is not None and list(given) != trained_on:
            raise InputError(
                "The columns of features differ from those that the model was trained on, in name "
                'or order. Select them as model.card["features"]["columns"] lists them.'
            )
        if hasattr(features, "detach"):
            features = features.detach().cpu().float()
        try:
            values = np.asarray(features, np.float32)
        except (ValueError, TypeError) as error:
            raise InputError("features must hold numbers only, in rows of one length.") from error
        layout = self._card.features
        allowed = {layout.width, layout.final_width + layout.middle_width}
        if values.ndim != 2 or values.shape[1] not in allowed:
            raise InputError(
                f"features has shape {values.shape}, and this model takes "
                f"[rows, {layout.width}]. Use the backbone that it was trained on."
            )
        if not np.isfinite(values).all():
            raise InputError("features holds NaN or infinity. Remove those rows.")
        return values

"""An exported classifier, ready to predict."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy.special import softmax

from frozencal.analysis.calibrators import apply_calibrator
from frozencal.data.folders import list_images
from frozencal.data.images import open_image, upright_rgb
from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.records.features import unit_parts
from frozencal.serving.card import BACKBONE_FILE, CARD_FILE, HEAD_FILE, find_model, require
from frozencal.storage.files import PathLike, read_json
from frozencal.storage.heads import read_heads

if TYPE_CHECKING:
    from frozencal.backbones.encoder import Encoder

Picture = PathLike | Image.Image
Pictures = Picture | Iterable[Picture]

_IMAGES_AT_ONCE = 256


def load_model(path: PathLike, device: str = "auto") -> "Model":
    """Open a folder under `results/<name>/models/`. It needs no network."""
    return Model(find_model(path), device)


class Model:
    """A backbone, a head and a calibrator. `card` holds everything in model.json."""

    def __init__(self, folder: Path, device: str = "auto") -> None:
        self._folder, self._device = folder, device
        self.card = read_json(folder / CARD_FILE, "model")
        self.classes: list[str] = self.card["classes"]
        self.threshold: float | None = self.card["threshold"]
        self._head = read_heads(require(folder, HEAD_FILE)).heads[0]

    def predict_proba(self, images: Pictures | None = None, *, features: Any = None) -> Array:
        """Calibrated probabilities [rows, classes], in the order of `classes`.

        Give `images` (a folder, a file, a PIL image, or a list of files or PIL images) or
        `features` [rows, width], the final ones followed by the middle ones if the head uses them.
        """
        if (images is None) == (features is None):
            raise InputError("Give either images or features=.")
        values = self._checked(features) if images is None else self.encode(images)
        if self.card["features"]["normalize"]:
            values = unit_parts(values, self.card["features"]["final_width"])
        logits = apply_calibrator(self.card["calibrator"], self._head.logits(values).astype(float))
        probabilities: Array = softmax(logits, axis=1)
        return probabilities

    def predict(self, images: Pictures | None = None, *, features: Any = None) -> pd.DataFrame:
        """A row an input: label, confidence and abstain, after the path if files were given."""
        pictures = None if images is None else _listed(images)
        table = self.decide(self.predict_proba(pictures, features=features))
        if pictures and not any(isinstance(picture, Image.Image) for picture in pictures):
            table.insert(0, "path", [str(picture) for picture in pictures])
        return table

    def decide(self, probabilities: Array) -> pd.DataFrame:
        """Labels for probabilities. If validation found no safe threshold, all abstain."""
        confidence = probabilities.max(axis=1)
        return pd.DataFrame(
            {
                "label": [self.classes[index] for index in probabilities.argmax(axis=1)],
                "confidence": confidence,
                "abstain": confidence < (np.inf if self.threshold is None else self.threshold),
            }
        )

    def encode(self, images: Pictures) -> Array:
        """The backbone's features [rows, final + middle]."""
        fitted = (self.fit(picture) for picture in _listed(images))
        batches = iter(lambda: list(islice(fitted, _IMAGES_AT_ONCE)), [])
        return np.concatenate([self.encode_fitted(batch) for batch in batches])

    def fit(self, picture: Picture) -> Array:
        """Decode an image to the backbone's input, uint8 [size, size, 3]."""
        image = (
            upright_rgb(picture) if isinstance(picture, Image.Image) else open_image(str(picture))
        )
        return np.asarray(self._encoder.fit(image))

    def encode_fitted(self, pixels: list[Array]) -> Array:
        return self._encoder.encode_pixels(np.stack(pixels))

    @cached_property
    def _encoder(self) -> "Encoder":
        if self.card["preprocessing"] is None:
            raise InputError(
                f"{self._folder} was trained on precomputed features and has no backbone. "
                "Pass features= in place of images."
            )
        from frozencal.backbones.encoder import load_encoder  # features alone need no torch

        weights = require(self._folder, BACKBONE_FILE)
        return load_encoder(weights, self.card["backbone"]["options"], self._device)

    def _checked(self, features: Any) -> Array:
        if hasattr(features, "detach"):
            features = features.detach().cpu().float()
        try:
            values = np.asarray(features, np.float32)
        except (ValueError, TypeError) as error:
            raise InputError("features must hold numbers only, in rows of one length.") from error
        widths = self.card["features"]
        allowed = {widths["width"], widths["final_width"] + widths["middle_width"]}
        if values.ndim != 2 or values.shape[1] not in allowed:
            raise InputError(
                f"features has shape {values.shape}, and this model takes "
                f"[rows, {widths['width']}]. Use the backbone that it was trained on."
            )
        if not np.isfinite(values).all():
            raise InputError("features holds NaN or infinity. Remove those rows.")
        return values


def _listed(images: Pictures) -> list[Picture]:
    given = [images] if isinstance(images, str | Path | Image.Image) else list(images)
    pictures: list[Picture] = []
    for each in given:
        if isinstance(each, str | Path) and not os.path.isfile(each):
            pictures += list_images(each)  # or the error for a path that is missing
        else:
            pictures.append(each)
    if not pictures:
        raise InputError(f"There are no images in {images}. Check the path.")
    if not all(isinstance(picture, str | Path | Image.Image) for picture in pictures):
        raise InputError(
            "images takes paths or PIL images. Pass feature arrays as features=, and pixel arrays "
            "through PIL.Image.fromarray."
        )
    return pictures

"""Label a folder of new images."""

from pathlib import Path

import pandas as pd
from tqdm import tqdm

from frozencal.data.folders import list_images
from frozencal.data.images import UnreadableImageError
from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.serving.model import Model, load_model
from frozencal.storage.files import PathLike
from frozencal.storage.spreadsheets import write_csv

_IMAGES_AT_ONCE = 256


def label_images(
    output: PathLike, *, models: PathLike, name: str, folder: PathLike, device: str
) -> None:
    """Write a row for every image. An unreadable one abstains, with the cause under `problem`."""
    if not Path(models, name).is_dir():
        raise InputError(
            f"predict: no model for {name} did better than chance, so {folder} was not labelled. "
            "See the warnings in the report."
        )
    model, files = load_model(Path(models, name), device), list_images(folder)
    starts = tqdm(range(0, len(files), _IMAGES_AT_ONCE), "Labelling", leave=False, disable=None)
    table = pd.concat(_label(model, files[start : start + _IMAGES_AT_ONCE]) for start in starts)
    table.insert(0, "path", [file.relative_to(folder).as_posix() for file in files])
    write_csv(output, table)


def _label(model: Model, files: list[Path]) -> pd.DataFrame:
    def fit(file: Path) -> Array | str:
        try:
            return model.fit(file)
        except UnreadableImageError as error:
            return error.cause

    fitted = [fit(file) for file in files]
    readable = {row: pixels for row, pixels in enumerate(fitted) if not isinstance(pixels, str)}
    table = pd.DataFrame(columns=["label", "confidence", "abstain"])
    if readable:
        features = model.encode_fitted(list(readable.values()))
        table = model.decide(model.predict_proba(features=features)).set_axis(list(readable))
    table = table.reindex(range(len(files)))
    return table.assign(
        abstain=table["abstain"].ne(False),
        problem=[cause if isinstance(cause, str) else "" for cause in fitted],
    )

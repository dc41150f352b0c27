"""The thumbnails file: small JPEG files by image id."""

import numpy as np

from frozencal.records.audit import Thumbnails
from frozencal.storage.arrays import read_arrays, write_arrays
from frozencal.storage.files import PathLike


def write_thumbnails(path: PathLike, thumbnails: Thumbnails) -> None:
    arrays = {str(i): np.frombuffer(jpeg, np.uint8) for i, jpeg in enumerate(thumbnails.values())}
    write_arrays(path, "thumbnails", arrays, {"ids": list(thumbnails)})


def read_thumbnails(path: PathLike) -> Thumbnails:
    arrays, metadata = read_arrays(path, "thumbnails")
    return {image: arrays[str(i)].tobytes() for i, image in enumerate(metadata["ids"])}

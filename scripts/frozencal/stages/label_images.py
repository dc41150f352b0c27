"""Label a folder of new images with a recommended model."""

from typing import Any

from frozencal.serving.labelling import label_images


def run(output: str, **arguments: Any) -> None:
    label_images(output=output, **arguments)

"""Small copies of the images that the report shows."""

import io

from PIL import Image

from frozencal.data.images import open_image
from frozencal.data.manifest import read_manifest
from frozencal.model.audit import read_audit, write_thumbnails

_LONGEST_SIDE = 128  # pixels


def run(output: str, *, audit: str, manifest: str) -> None:
    found, dataset = read_audit(audit), read_manifest(manifest)
    shown = dataset.rows[dataset.rows["id"].isin(found.pictured_ids() if found else [])]
    thumbnails = {
        image_id: _small_jpeg(open_image(image, row, dataset.rendering))
        for image_id, image, row in zip(shown["id"], shown["image"], shown["row"], strict=True)
    }
    write_thumbnails(output, thumbnails)


def _small_jpeg(image: Image.Image) -> bytes:
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.info.clear()  # a photo's comment is private, and JPEG would carry it along
    file = io.BytesIO()
    # Tiny images are enlarged by the page, where compression would show.
    image.save(file, "JPEG", quality=75 if max(image.size) == _LONGEST_SIDE else 95, optimize=True)
    return file.getvalue()

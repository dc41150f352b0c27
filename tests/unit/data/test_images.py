import io

import numpy as np
import pytest
from PIL import Image

from frozencal.data import images
from frozencal.data.images import open_image
from tests.unit.data.examples import refusal

RED, WHITE = (255, 0, 0), (255, 255, 255)


def flat(value, dtype):
    return Image.fromarray(np.full((8, 8), value, dtype))


def encoded(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("image", "image_format", "colour"),
    [
        (Image.new("RGB", (8, 8), RED), "PNG", RED),
        (Image.new("RGB", (8, 8), RED), "GIF", RED),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", RED),
        (Image.new("L", (8, 8), 100), "JPEG", (100,) * 3),
        (Image.new("1", (8, 8), 1), "PNG", WHITE),
        (flat(100 * 257, np.uint16), "PNG", (100,) * 3),
        (flat(100 * 257, ">u2"), "TIFF", (100,) * 3),
        (flat(0.4, np.float32), "TIFF", (102,) * 3),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", WHITE),
        (Image.new("RGBA", (8, 8), (*RED, 255)), "PNG", RED),
        (Image.new("LA", (8, 8), (0, 128)), "PNG", (127,) * 3),
    ],
)
def test_any_format_named_jpg_is_decoded_by_content(tmp_path, image, image_format, colour):
    path = tmp_path / "a.jpg"
    path.write_bytes(encoded(image, image_format))
    opened = open_image(str(path))
    assert opened.mode == "RGB"
    assert opened.getpixel((3, 3)) == pytest.approx(colour, abs=1)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
def test_exif_rotation_is_undone(tmp_path, image_format):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / "a.jpg"
    path.write_bytes(encoded(Image.fromarray(np.rot90(upright)), image_format, exif=exif))
    np.testing.assert_allclose(np.asarray(open_image(str(path)), int), upright, atol=4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "an empty file"),
        (b"<html>quota exceeded</html>", "not an image"),
        (bytes(128) + b"DICM" + bytes(20), "DICOM is not supported"),
        (b"\0\0\0\x18ftypheic" + bytes(20), "HEIC is not supported"),
        (encoded(Image.effect_noise((64, 64), 50), "JPEG")[:900], "damaged"),
    ],
    ids=["empty", "html", "dicom", "heic", "cut"],
)
def test_an_unreadable_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    assert f"a.jpg cannot be read ({cause}" in refusal(open_image, str(tmp_path / "a.jpg"))


@pytest.mark.parametrize("side", [9000, 20_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    assert side**2 > images.MAX_PIXELS
    (tmp_path / "a.pgm").write_bytes(f"P5 {side} {side} 255\n".encode())
    assert "80 megapixels" in refusal(open_image, str(tmp_path / "a.pgm"))


@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 4, 5, 3)])
def test_a_row_of_a_packed_store(tmp_path, shape):
    store = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    np.save(tmp_path / "store.npy", store)
    opened = np.asarray(open_image(str(tmp_path / "store.npy"), 2))
    np.testing.assert_array_equal(opened, np.broadcast_to(store[2].reshape(4, 5, -1), (4, 5, 3)))

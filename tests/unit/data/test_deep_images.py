"""Images of several bands, or of more than 8 bits."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from frozencal.data import images
from frozencal.data.images import Rendering, open_image, upright_rgb
from frozencal.model.model import load_model
from tests.unit.data.examples import built, refusal, write_image
from tests.unit.model import made_up

pytestmark = pytest.mark.usefixtures("workdir")

COLOUR = (40, 120, 200)
RGB = np.full((20, 24, 3), COLOUR, np.uint8)
PLANES = np.moveaxis(RGB, -1, 0)
WITH_INFRARED = np.dstack([RGB, np.full((20, 24), 30, np.uint8)])
TIFFS = {
    "infrared as alpha": (WITH_INFRARED, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    "infrared as premultiplied": (WITH_INFRARED, {"photometric": "rgb", "extrasamples": [1]}),
    "16-bit infrared": (WITH_INFRARED * np.uint16(257), {"photometric": "rgb"}),
    "16-bit": (RGB * np.uint16(257), {"photometric": "rgb", "compression": "zlib"}),
    "planar": (PLANES, {"photometric": "rgb", "planarconfig": "separate"}),
    "planar 16-bit": (PLANES * np.uint16(257), {"photometric": "rgb", "planarconfig": "separate"}),
    "planar bands": (PLANES, {"photometric": "minisblack", "planarconfig": "separate"}),
    "interleaved bands": (RGB, {"photometric": "minisblack", "planarconfig": "contig"}),
    "bands as pages": (PLANES, {"photometric": "minisblack"}),
    "channels": (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
    "float": ((RGB / 255).astype(np.float32), {"photometric": "rgb"}),
    "float up to 255": (RGB.astype(np.float64), {"photometric": "rgb"}),
}


def pixel(path, **rendering):
    return open_image(path, rendering=Rendering(**rendering)).getpixel((3, 3))


@pytest.mark.parametrize("kind", TIFFS)
def test_a_tiff_shows_the_colour_that_it_holds(kind):
    tifffile.imwrite("a.tif", TIFFS[kind][0], **TIFFS[kind][1])
    assert open_image("a.tif").size == (24, 20)
    assert pixel("a.tif") == COLOUR
    assert pixel("a.tif", bands=(3, 2, 1)) == COLOUR[::-1]


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_real_transparency_is_laid_on_white_and_a_fourth_band_is_not(compression):
    cut_out = np.dstack([RGB, np.full((20, 24), 255, np.uint8)])
    cut_out[:5, :, 3] = 0
    for values, colour in [(cut_out, (255, 255, 255)), (WITH_INFRARED, COLOUR)]:
        Image.fromarray(values).save("a.tif", compression=compression)
        assert pixel("a.tif") == colour


@pytest.mark.parametrize("orientation", range(1, 9))
def test_bands_are_turned_upright_as_pillow_turns_colour(orientation):
    noise = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise).save("a.png", exif=exif)
    tifffile.imwrite("a.tif", noise * np.uint16(257), extratags=[(0x0112, "H", 1, orientation)])
    np.testing.assert_array_equal(open_image("a.tif"), open_image("a.png"))


def test_many_bands_must_be_chosen_from_and_count_towards_the_size_limit(monkeypatch):
    bands = np.arange(13, dtype=np.uint8)[:, None, None] * np.ones((20, 24), np.uint8)
    tifffile.imwrite("a.tif", bands, photometric="minisblack", planarconfig="separate")
    assert "it has 13 bands: choose one" in refusal(pixel, "a.tif")
    assert "it has 13 bands" in refusal(pixel, "a.tif", bands=(14,))
    assert pixel("a.tif", bands=(4, 3, 2)) == (3, 2, 1)
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    assert "over the limit" in refusal(pixel, "a.tif", bands=(1,))


RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(
    ("dtype", "white"),
    [("u1", 255), ("u2", 65535), ("i2", 255), ("u4", 255), ("f4", 1), ("f8", 1)],
)
def test_zero_is_black_or_white_at_any_depth(dtype, white, byteorder, compression):
    keys = {"byteorder": byteorder, "compression": compression}
    for meaning, levels in {"minisblack": RAMP, "miniswhite": 255 - RAMP}.items():
        stored = (levels * float(white) / 255).astype(dtype)
        tifffile.imwrite("a.tif", stored, photometric=meaning, **keys)
        picture = open_image("a.tif", rendering=Rendering((0, white)))
        np.testing.assert_array_equal(picture.convert("L"), RAMP)


def test_a_model_of_an_earlier_release_still_gets_the_negatives_that_it_learnt():
    tifffile.imwrite("a.tif", RAMP * np.uint16(257), photometric="miniswhite")
    made_up.model().save("new")
    load_model("new").save("old")
    card = json.loads(Path("old/model.json").read_text())
    del card["rendering"]["negatives"]
    Path("old/model.json").write_text(json.dumps(card | {"format_version": 1}))
    load_model("old").save("saved again")
    for folder, expected in {"new": 255 - RAMP, "old": RAMP, "saved again": RAMP}.items():
        rendering = load_model(folder).about.rendering
        with Image.open("a.tif") as opened:
            for picture in (upright_rgb(opened, rendering), open_image("a.tif", -1, rendering)):
                np.testing.assert_array_equal(picture.convert("L"), expected)


def write_deep_png(path, values):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in values))
    parts = b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + lines, b"IEND"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))


def test_deep_colour_that_would_be_read_as_black_stops_the_run():
    for folder, top in {"full": 65536, "dark": 4096}.items():
        for number, values in enumerate(np.random.default_rng(0).integers(top, size=(8, 8, 8, 3))):
            write_deep_png(Path(f"{folder}/{number % 2}/{number}.png"), values)
    assert "nearly black in the upper 8 bits" in refusal(built, folder="dark")
    Path("dark/0/0.png").rename("full/0/night.png")
    assert len(built(folder="full").rows) == 9


def write_deep(ranges, dtype, folder="scans"):
    """Six images a class, each spanning that class's range."""
    for label, (low, high) in enumerate(ranges):
        Path(folder, str(label)).mkdir(parents=True)
        for number in range(6):
            values = np.random.default_rng(number).permutation(np.linspace(low, high, 64))
            Image.fromarray(values.reshape(8, 8).astype(dtype)).save(
                f"{folder}/{label}/{number}.tif"
            )


def shown(manifest, name):
    return np.asarray(open_image(f"scans/{name}.tif", rendering=manifest.rendering))


@pytest.mark.parametrize(("low", "high"), [(31744, 33792), (0, 4095)])
def test_a_narrow_band_of_16_bit_values_fills_the_greys(low, high):
    write_deep([(low, high), (low, high - 100)], np.uint16)
    manifest = built(folder="scans")
    assert manifest.rendering == Rendering((low, high))
    assert len(np.unique(shown(manifest, "0/0"))) == 64
    assert f"{low} as black and {high} as white" in "".join(map(str, manifest.warnings))
    with Image.open("scans/0/0.tif") as opened:
        np.testing.assert_array_equal(
            upright_rgb(opened, manifest.rendering), shown(manifest, "0/0")
        )


@pytest.mark.parametrize("mark", [-9999, -3.4e38, np.nan, -5555])
def test_a_mark_for_missing_pixels_does_not_set_the_range(mark):
    write_deep([(300, 400), (350, 500)], np.float32)
    for path in Path("scans").rglob("*.tif"):
        values = tifffile.imread(path)
        values.flat[np.argsort(values, axis=None)[30]] = mark
        tifffile.imwrite(path, values)
    manifest = built(folder="scans")
    assert manifest.rendering.intensity_range == (300, 500)
    assert shown(manifest, "0/0").max() == 128


def test_floats_of_different_levels_stay_different():
    write_deep([(20, 30), (200, 210)], np.float32)
    manifest = built(folder="scans")
    assert shown(manifest, "0/0").max() < 50 < 190 < shown(manifest, "1/0").min()


def test_test_images_have_no_say_in_the_range():
    write_deep([(1000, 2000), (1000, 1900)], np.uint16, "scans/train")
    write_deep([(500, 3000), (500, 2900)], np.uint16, "scans/test")
    assert built(folder="scans", find_relatives=False).rendering.intensity_range == (1000, 2000)


def test_a_negative_is_no_copy_of_the_image_with_the_same_values():
    write_deep([(0, 65535), (0, 60000)], np.uint16)
    tifffile.imwrite("scans/1/6.tif", tifffile.imread("scans/0/0.tif"), photometric="miniswhite")
    assert built(folder="scans").rows["hash"].nunique() == 13


def test_a_hash_changes_with_the_range_only_if_the_image_is_deep():
    write_deep([(0, 65535), (0, 60000)], np.uint16)
    write_image("scans/0/plain.png")
    usual, narrow = built(folder="scans"), built(folder="scans", intensity_range=(0, 30000))
    is_deep = usual.rows["id"].str.endswith(".tif")
    for other in (narrow, usual.rendered_as(narrow.rendering)):
        assert other.rendering == Rendering((0, 30000))
        assert (other.rows["hash"] != usual.rows["hash"]).tolist() == is_deep.tolist()
    open_image("scans/0/0.tif").save("scans/0/0.tif", "PNG")  # as every release has shown it
    assert built(folder="scans").rows["hash"].equals(usual.rows["hash"])

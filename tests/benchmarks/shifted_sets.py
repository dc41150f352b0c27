"""Real images, clean and shifted, as features for the benchmark in shift.py.

FROZENCAL_TEST_DATA holds cifar10_5k.tar.gz. FROZENCAL_DATASETS holds whole copies of PACS and of
the Grocery Store Dataset, and the features are kept there between runs.
"""

import hashlib
import os
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.views import CORRUPTIONS, corrupt, damage
from frozencal.config.loading import defaults
from tests.unit.backbones.tiny import store_weights

LABELLED, REHEARSED, CLEAN, SHIFTED, OTHER = 800, 600, 400, 200, 300
# Where each shuffle is read from. Images before these and at its end settled the method.
FIRST_LABELLED, FIRST_CLEAN, FIRST_OTHER = 1600, 3600, 2040
FIRST_PHOTOS = 800, 1600  # PACS has too few photos for new ones


def from_array(pixels):
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def pixelate(image):
    side = max(12, image.width // 10)
    return image.resize((side, side), Image.BOX).resize(image.size, Image.NEAREST)


def shake(image):
    pixels, steps = np.asarray(image, float), range(max(3, image.width // 12))
    return from_array(np.mean([np.roll(pixels, step, 1) for step in steps], axis=0))


def fog(image):
    thickness = np.linspace(0.85, 0.5, image.height)[:, None, None]
    return from_array((1 - thickness) * np.asarray(image) + thickness * 220)


def screenshot(image):
    page = Image.new("RGB", (320, 320), "white")
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, 320, 45), "navy")
    for line in range(4):
        draw.text((30, 235 + 16 * line), "Add to basket    Reviews (12)    Share    Help", "black")
    page.paste(image.resize((160, 160), Image.BICUBIC), (80, 60))
    return page


def ripple(image):
    pixels = np.asarray(image)
    shifts = image.width / 25 * np.sin(np.linspace(0, 8 * np.pi, image.height))
    return from_array(
        np.array([np.roll(row, round(by), 0) for row, by in zip(pixels, shifts, strict=True)])
    )


NEVER_REHEARSED = {
    "grey": lambda image: image.convert("L").convert("RGB"),
    "pixelate": pixelate,
    "shake": shake,
    "fog": fog,
    "tilt": lambda image: image.rotate(20, Image.BICUBIC),
    "screenshot": screenshot,
    "dark": lambda image: from_array(120 * (np.asarray(image) / 255) ** 2),
    "ripple": ripple,
}
ALSO_REHEARSED = {"inverted": ImageOps.invert, "upside down": lambda image: image.rotate(180)}


def shuffled(files, label_of, random):
    """(file, class name) pairs."""
    files = sorted(files)
    return [(files[index], label_of(files[index])) for index in random.permutation(len(files))]


def opened(rows, start, count):
    """Past the end it starts again."""
    return [(Image.open(file).convert("RGB"), label) for file, label in (rows * 2)[start:][:count]]


def labelled_and_clean(files, label_of, random, first=(FIRST_LABELLED, FIRST_CLEAN)):
    rows = shuffled(files, label_of, random)
    return {"labelled": opened(rows, first[0], LABELLED), "clean": opened(rows, first[1], CLEAN)}


def with_damage(sets, random):
    test = sets["clean"][:SHIFTED]
    for kind in CORRUPTIONS:
        sets[kind] = [(corrupt(image, kind, 3, random), label) for image, label in test]
    for kind, change in (ALSO_REHEARSED | NEVER_REHEARSED).items():
        sets[kind] = [(change(image), label) for image, label in test]
    return sets


def folder_name(file):
    return file.parent.name


def pacs(random):
    root = Path(os.environ["FROZENCAL_DATASETS"], "PACS")

    others = {
        name: opened(shuffled(root.glob(f"{name}/*/*"), folder_name, random), FIRST_OTHER, OTHER)
        for name in ("art_painting", "cartoon", "sketch")
    }
    return labelled_and_clean(root.glob("photo/*/*"), folder_name, random, FIRST_PHOTOS) | others


def cifar_sets(random):
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(Path(os.environ["FROZENCAL_TEST_DATA"], "cifar10_5k.tar.gz")) as packed:
            packed.extractall(folder, filter="data")
        return labelled_and_clean(Path(folder).glob("*/*/*/*.png"), folder_name, random)


def cifar10(random):
    return with_damage(cifar_sets(random), random)


def noisy_cifar10(random):
    sets = cifar_sets(random)
    noisy = [(corrupt(image, "noise", 2, random), label) for image, label in sets["clean"][:300]]
    return sets | {"noise": noisy}


def groceries(random):
    """Phone photos, labelled with their coarse class."""
    root = Path(os.environ["FROZENCAL_DATASETS"], "GroceryStoreDataset/dataset")
    files = [file for split in ("train", "test") for file in root.glob(f"{split}/**/*.jpg")]
    sets = labelled_and_clean(files, lambda file: file.relative_to(root).parts[2], random)
    return with_damage(sets, random)


CASES = {
    "PACS photos": (pacs, "dinov2_s14", 224),
    "CIFAR-10": (cifar10, "dinov2_s14", 224),
    "Groceries": (groceries, "dinov2_s14", 224),
    "CIFAR-10 on SigLIP": (noisy_cifar10, "siglip_b16", 224),
    "PACS photos on ResNet-18": (pacs, "resnet18", 224),
    "The same at 96 px": (pacs, "resnet18", 96),
}


@cache
def encoder_of(backbone, size):
    spec = {key: each for key, each in defaults()["backbones"][backbone].items() if key != "family"}
    with tempfile.TemporaryDirectory() as folder:
        store_weights(spec, Path(folder, "weights"))
        return load_encoder(Path(folder, "weights"), {"image_size": size})


def kept_file(images, backbone, size):
    content = hashlib.sha256(b"".join(hashlib.sha256(each.tobytes()).digest() for each in images))
    name = f"{backbone}-{size}-{content.hexdigest()[:16]}.npy"
    return Path(os.environ["FROZENCAL_DATASETS"], "features", name)


def images_of(make):
    random = np.random.default_rng(0)
    sets = make(random)
    originals = {"rehearsed": sets["labelled"][:REHEARSED]}
    if make is pacs:
        originals["other copies"] = sets["labelled"][REHEARSED:] + sets["clean"]
    return sets | {
        name: [(damage(im, random), y) for im, y in originals[name]] for name in originals
    }


@cache
def features_of(case):
    """The final width, and each set's features and class names."""
    make, backbone, size = CASES[case]
    encoder, sets = encoder_of(backbone, size), {}
    for name, rows in images_of(make).items():
        images, labels = zip(*rows, strict=True)
        if not (file := kept_file(images, backbone, size)).exists():
            file.parent.mkdir(exist_ok=True)
            np.save(file, encoder.encode(images))
        sets[name] = np.load(file), np.array(labels)
    return encoder.final_width, sets


def draws_of(sets):
    """The sets of each model. PACS's photos are drawn anew, as no shifted set is made from them."""
    if "other copies" not in sets:
        return [sets] * 5

    def joined(*names):
        return [np.concatenate(parts) for parts in zip(*map(sets.get, names), strict=True)]

    (values, names), (copies, _) = joined("labelled", "clean"), joined("rehearsed", "other copies")
    shifted, draws = {name: sets[name] for name in sets if name != "other copies"}, []
    for seed in range(10):
        labelled, clean = np.split(np.random.default_rng(seed).permutation(len(names)), [LABELLED])
        drawn = {"labelled": (values, labelled), "clean": (values, clean)}
        drawn["rehearsed"] = copies, labelled[:REHEARSED]
        draws.append(shifted | {name: (x[rows], names[rows]) for name, (x, rows) in drawn.items()})
    return draws

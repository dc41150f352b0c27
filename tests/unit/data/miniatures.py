"""Miniatures of the catalogue's datasets, each in its documented layout with its oddities.

A class's images share a colour, so that they can be learnt and a wrong label can be seen.
"""

import io
import json
import pickle
import struct
import zlib
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from scipy.io import savemat

CATALOGUE = yaml.safe_load((Path(__file__).parents[3] / "config/datasets.yaml").read_text())
COLOURS = np.array([(200, 50, 50), (50, 200, 50), (50, 50, 200), (200, 200, 50), (50, 200, 200)])
WNIDS = {2: "n01484850", 10: "n01530575", 657: "n03773504", 744: "n04008634"}
IMAGENET_NAMES = ["great white shark", "brambling", "missile", "missile"]
OFFICIAL = {"train": range(20), "test": range(20, 30)}  # a class's 30 images, by split
COOP = {"train": range(10), "val": range(10, 20), "test": range(20, 30)}


@dataclass
class Miniature:
    files: dict[str, bytes]  # by path, as published; class i has COLOURS[i]
    class_names: list[str]  # what a reader should find
    split_file: dict[str, bytes] = field(default_factory=dict)


def pixels(label, key, size=16):
    """The class's colour with noise that `key` fixes, and a dark top row to show the way up."""
    noise = np.random.default_rng(zlib.crc32(f"{label} {key}".encode()))
    image = COLOURS[label] + noise.integers(-20, 21, 3) + noise.integers(-25, 26, (size, size, 3))
    image[0] //= 4
    return image.astype(np.uint8)


def picture(label, key, kind="JPEG", mode="RGB"):
    buffer = io.BytesIO()
    Image.fromarray(pixels(label, key)).convert(mode).save(buffer, kind)
    return buffer.getvalue()


def lines(rows, end="\n"):
    return "".join(f"{row}{end}" for row in rows).encode()


def mat(**variables):
    buffer = io.BytesIO()
    savemat(buffer, variables)
    return buffer.getvalue()


def records(fields, rows):
    return np.array(rows, dtype=[(name, object) for name in fields])


def under(prefix, files):
    return {f"{prefix}/{path}": content for path, content in files.items()}


def photos(path_of, numbers=range(30), classes=4, salt=""):
    """Files by `path_of(label, number)`. Among each class's JPEGs are a PNG and a CMYK one."""
    odd = {3: ("PNG", "RGB"), 4: ("JPEG", "CMYK")}
    return {
        path_of(label, n): picture(label, salt + path_of(label, n), *odd.get(n, ()))
        for label in range(classes)
        for n in numbers
    }


def each(numbers, classes=4):
    return [(label, n) for label in range(classes) for n in numbers]


def with_coop_split(name, root, path_of, coop_names, others=None):
    classes = len(coop_names)
    split = {
        split: [[path_of(label, n), label, coop_names[label]] for label, n in each(part, classes)]
        for split, part in COOP.items()
    }
    return Miniature(
        under(root, photos(path_of, classes=classes)) | (others or {}),
        [coop_name.replace("_", " ") for coop_name in coop_names],
        {CATALOGUE[name]["layout"]["split_file"]: json.dumps(split).encode()},
    )


def python2_batch(images, **lists):
    """A pickle as Python 2 and an old NumPy wrote it, which no later version does."""
    data = images.transpose(0, 3, 1, 2).tobytes()
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01"
        + struct.pack("<cHcH", b"M", len(images), b"M", 3072)
        + b"\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        + b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
        + struct.pack("<cI", b"T", len(data))
        + data
        + b"tb"
    )
    return pickle.dumps(lists, protocol=2)[:-1] + b"U\x04data" + array + b"s."


def packed(split, size, salt):
    pairs = sorted(each(OFFICIAL[split]), key=lambda pair: pair[1])
    images = np.stack([pixels(label, f"{salt}{n}", size) for label, n in pairs])
    return images, [label for label, _ in pairs]


def cifar10():
    names = ["airplane", "automobile", "bird", "cat"]
    (train, labels), (test, test_labels) = packed("train", 32, "10"), packed("test", 32, "10")
    files = {
        f"data_batch_{n + 1}": python2_batch(train[n::5], labels=labels[n::5]) for n in range(5)
    }
    files["test_batch"] = python2_batch(test, labels=test_labels)
    files["batches.meta"] = pickle.dumps({"label_names": names}, protocol=2)
    return Miniature(under("cifar-10-batches-py", files), names)


def cifar100():
    names = ["apple", "aquarium_fish", "baby", "pickup_truck"]
    files = {"meta": pickle.dumps({"fine_label_names": names, "coarse_label_names": ["x"]}, 2)}
    for split in OFFICIAL:
        images, labels = packed(split, 32, "100-")
        files[split] = python2_batch(images, fine_labels=labels, coarse_labels=[0] * len(labels))
    return Miniature(under("cifar-100-python", files), [name.replace("_", " ") for name in names])


def stl10():
    names = ["airplane", "bird", "car", "cat"]
    files = {"class_names.txt": lines(names), "unlabeled_X.bin": bytes(3 * 96 * 96)}
    for split in OFFICIAL:
        images, labels = packed(split, 96, "")
        files[f"{split}_X.bin"] = b"".join(image.tobytes(order="F") for image in images)
        files[f"{split}_y.bin"] = bytes(label + 1 for label in labels)
    return Miniature(under("stl10_binary", files), names)


def tiny_imagenet():
    ids = ["n01443537", "n01629819", "n01641577", "n01644900"]
    names = ["goldfish", "European fire salamander", "bullfrog", "tailed frog"]
    files = photos(lambda c, n: f"train/{ids[c]}/images/{ids[c]}_{n}.JPEG", OFFICIAL["train"])
    files |= photos(lambda c, n: f"val/images/val_{n}{c}.JPEG", OFFICIAL["test"])
    files |= {
        "wnids.txt": lines(reversed(ids)),
        "words.txt": lines(f"{i}\t{name}, a synonym" for i, name in zip(ids, names, strict=True)),
        "val/val_annotations.txt": lines(
            f"val_{n}{c}.JPEG\t{ids[c]}\t0\t0\t9\t9" for c, n in each(OFFICIAL["test"])
        ),
        f"train/{ids[0]}/{ids[0]}_boxes.txt": b"boxes",
        "test/images/test_0.JPEG": picture(0, "unlabelled", mode="L"),
    }
    return Miniature(under("tiny-imagenet-200", files), names)


def ham10000():
    codes = ["akiec", "bcc", "mel", "nv"]
    rows = [f"HAM_{c}{n // 2:06},ISIC_{n:06}{c},{codes[c]},histo" for c, n in each(range(40))]
    files = photos(lambda c, n: f"ISIC_{n:06}{c}.jpg", range(40))
    files["HAM10000_metadata.csv"] = lines(["lesion_id,image_id,dx,dx_type", *rows])
    return Miniature(files, [CATALOGUE["ham10000"]["layout"]["names"][code] for code in codes])


def imagenet():
    ids = list(WNIDS.values())
    files = photos(lambda c, n: f"train/{ids[c]}/{ids[c]}_{n}.JPEG", range(50))
    files |= photos(lambda c, n: f"val/ILSVRC2012_val_{4 * n + c + 1:08}.JPEG", range(10))
    synsets = records(["ILSVRC2012_ID", "WNID"], list(enumerate([*ids[::-1], "n00001740"], 1)))
    devkit = {
        "meta.mat": mat(synsets=synsets),
        "ILSVRC2012_validation_ground_truth.txt": lines([4, 3, 2, 1] * 10),
    }
    return Miniature(files | under("ILSVRC2012_devkit_t12/data", devkit), IMAGENET_NAMES)


def shifted(root, folders):
    files = photos(lambda c, n: f"{folders[c]}/{n}.jpeg", range(10), salt=root)
    return Miniature(under(root, files | {"README.txt": b"Read me"}), IMAGENET_NAMES)


def class_folders(name, root, folders, names, others=None):
    return with_coop_split(name, root, lambda c, n: f"{folders[c]}/{n:04}.jpg", names, others)


def caltech101():
    root = "101_ObjectCategories"
    dropped = {f"{root}/{f}/1.jpg": picture(0, f) for f in ("BACKGROUND_Google", "Faces_easy")}
    folders = ["Faces", "Leopards", "Motorbikes", "accordion", "airplanes"]
    names = ["face", "leopard", "motorbike", "accordion", "airplane"]
    return class_folders("caltech101", root, folders, names, dropped)


def oxford_pets():
    breeds = ["Abyssinian", "american_bulldog", "beagle", "Egyptian_Mau"]
    others = {
        f"annotations/{file}.txt": lines(f"{breeds[c]}_{n} {c + 1} 1 1" for c, n in each(numbers))
        for file, numbers in zip(["trainval", "test"], OFFICIAL.values(), strict=True)
    }
    others["images/Abyssinian_100.mat"] = mat(stray=1)
    names = [breed.lower() for breed in breeds]
    return with_coop_split(
        "oxford_pets", "images", lambda c, n: f"{breeds[c]}_{n}.jpg", names, others
    )


def stanford_cars():
    cars = [
        ("AM General Hummer SUV", 2000),
        ("Acura RL", 2012),
        ("Ram C/V", 2012),
        ("BMW M5", 2010),
    ]

    def labels(split):
        rows = [(c + 1, f"{n:04}{c}.jpg") for c, n in each(OFFICIAL[split])]
        return mat(annotations=records(["class", "fname"], rows))

    written = np.array([f"{model} {year}" for model, year in cars], dtype=object)
    others = {
        "stanford_cars/devkit/cars_meta.mat": mat(class_names=written),
        "stanford_cars/devkit/cars_train_annos.mat": labels("train"),
        "stanford_cars/cars_test_annos_withlabels.mat": labels("test"),
    }
    return with_coop_split(
        "stanford_cars",
        "stanford_cars",
        lambda c, n: f"cars_{'train' if n in OFFICIAL['train'] else 'test'}/{n:04}{c}.jpg",
        [f"{year} {model}" for model, year in cars],
        others,
    )


def flowers102():
    labels = {"imagelabels.mat": mat(labels=np.tile(np.uint8([1, 2, 10, 102]), 30))}
    names = ["pink primrose", "hard-leaved pocket orchid", "globe thistle", "blackberry lily"]
    return with_coop_split(
        "flowers102", "jpg", lambda c, n: f"image_{4 * n + c + 1:05}.jpg", names, labels
    )


def fgvc_aircraft():
    names = ["707-320", "F/A-18", "Cessna 172", "A300B4"]
    files = photos(lambda c, n: f"images/{n:06}{c}.jpg") | {"variants.txt": lines(names)}
    for split, numbers in COOP.items():
        rows = (f"{n:06}{c} {names[c]}" for c, n in reversed(each(numbers)))
        files[f"images_variant_{split}.txt"] = lines(rows)
    return Miniature(under("fgvc-aircraft-2013b/data", files), names)


def sun397():
    scenes = ["a/abbey", "a/airplane_cabin", "c/church/indoor", "c/church/outdoor"]
    others = {
        file: lines((f"/{scenes[c]}/sun_{n}.jpg" for c, n in each(numbers)), "\r\n")
        for file, numbers in zip(
            ["Training_01.txt", "Testing_01.txt"], OFFICIAL.values(), strict=True
        )
    }
    others["SUN397/ClassName.txt"] = lines(f"/{scene}" for scene in scenes)
    others["SUN397/a/abbey/sun_unlisted.jpg"] = picture(0, "unlisted", "BMP")
    names = ["abbey", "airplane_cabin", "indoor church", "outdoor church"]
    return with_coop_split(
        "sun397", "SUN397", lambda c, n: f"{scenes[c]}/sun_{n}.jpg", names, others
    )


def ucf101():
    names = ["Apply_Eye_Makeup", "Hammering", "Hammer_Throw", "Yo_Yo"]  # not in sorted order
    actions = [name.replace("_", "") for name in names]

    def videos(split, suffix):
        rows = each(OFFICIAL[split])
        return lines((f"{actions[c]}/v_{actions[c]}_{n}.avi{suffix(c)}" for c, n in rows), "\r\n")

    lists = {
        "ucfTrainTestlist/trainlist01.txt": videos("train", lambda c: f" {c + 1}"),
        "ucfTrainTestlist/testlist01.txt": videos("test", lambda c: ""),
    }
    return with_coop_split(
        "ucf101",
        "UCF-101-midframes",
        lambda c, n: f"{names[c]}/v_{actions[c]}_{n}.jpg",
        names,
        lists,
    )


def domains(root, folders, classes, absent=None):
    files = {}
    for folder in folders:
        images = photos(lambda c, n: f"{classes[c]}/{n}.jpg", range(10), salt=root + folder)
        files |= under(f"{root}/{folder}".lstrip("/"), images)
    kept = {path: image for path, image in files.items() if not absent or absent not in path}
    return Miniature(kept, [name.replace("_", " ") for name in classes])


FOODS = ["apple_pie", "baby_back_ribs", "baklava", "waffles"]
TEXTURES = ["banded", "blotchy", "braided", "waffled"]
BUILDERS = {
    **{
        build.__name__: build
        for build in (
            *(cifar10, cifar100, stl10, tiny_imagenet, ham10000, imagenet, caltech101),
            *(oxford_pets, stanford_cars, flowers102, fgvc_aircraft, sun397, ucf101),
        )
    },
    "food101": partial(class_folders, "food101", "food-101/images", FOODS, FOODS),
    "dtd": partial(
        class_folders,
        "dtd",
        "dtd/images",
        TEXTURES,
        TEXTURES,
        {"dtd/images/waffled/.directory": b"x"},
    ),
    "eurosat": partial(
        class_folders,
        "eurosat",
        "2750",
        ["AnnualCrop", "Forest", "Highway", "SeaLake"],
        ["Annual Crop Land", "Forest", "Highway or Road", "Sea or Lake"],
    ),
    "pacs": partial(
        domains, "kfold", CATALOGUE["pacs"]["domains"], ["dog", "elephant", "giraffe", "guitar"]
    ),
    "vlcs": partial(
        domains,
        "VLCS",
        ["Caltech101", "LabelMe", "SUN09", "VOC2007"],
        ["bird", "car", "chair", "dog"],
    ),
    "office_home": partial(
        domains,
        "OfficeHomeDataset_10072016",
        ["Art", "Clipart", "Product", "Real World"],
        ["Alarm_Clock", "Backpack", "Bed", "TV"],
    ),
    "domainnet": partial(
        domains,
        "",
        CATALOGUE["domainnet"]["domains"],
        ["The_Eiffel_Tower", "axe", "t-shirt", "zebra"],
        absent="painting/t-shirt",
    ),
    "imagenet_v2": partial(shifted, "imagenetv2-matched-frequency-format-val", list(WNIDS)),
    "imagenet_sketch": partial(shifted, "sketch", list(WNIDS.values())),
    "imagenet_a": partial(shifted, "imagenet-a", list(WNIDS.values())),
    "imagenet_r": partial(shifted, "imagenet-r", list(WNIDS.values())),
}


def write_files(folder, files) -> Path:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def write_copy(name, folder) -> Path:
    """Write an unpacked miniature, with CoOp's split if it has one, to `folder`/`name`."""
    miniature = BUILDERS[name]()
    return write_files(Path(folder) / name, miniature.files | miniature.split_file)

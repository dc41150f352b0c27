"""Copies that the user already has: found, read in place, and split where they must be."""

import os
import pickle
import shutil

import pytest

from frozencal.data.catalogue import entries
from frozencal.data.catalogue.layouts import read_catalogued, shipped_names
from frozencal.errors import InputError
from frozencal.files import file_digest
from tests.unit.data.examples import built, entry_of, write_folders
from tests.unit.data.miniatures import BUILDERS, CATALOGUE, WNIDS, write_copy, write_files

# Library, dataset, and what the start of each published path becomes under its data folder.
ARRANGEMENTS = [
    ("torchvision", "cifar10", "", ""),
    ("torchvision", "cifar100", "", ""),
    ("torchvision", "stl10", "", ""),
    ("torchvision", "caltech101", "", "caltech101/"),
    ("torchvision", "oxford_pets", "", "oxford-iiit-pet/"),
    ("torchvision", "stanford_cars", "", ""),
    ("torchvision", "flowers102", "", "flowers-102/"),
    ("torchvision", "food101", "", ""),
    ("torchvision", "fgvc_aircraft", "", ""),
    ("torchvision", "dtd", "", "dtd/"),
    ("torchvision", "eurosat", "", "eurosat/"),
    ("CoOp", "caltech101", "", "caltech-101/"),
    ("CoOp", "flowers102", "", "oxford_flowers/"),
    ("CoOp", "fgvc_aircraft", "fgvc-aircraft-2013b/data/", "fgvc_aircraft/"),
    ("CoOp", "sun397", "", "sun397/"),
    ("CoOp", "ucf101", "", "ucf101/"),
    ("CoOp", "imagenet_v2", "", "imagenetv2/"),
    ("CoOp", "imagenet_sketch", "sketch/", "imagenet-sketch/images/"),
    ("CoOp", "imagenet_a", "", "imagenet-adversarial/"),
    ("CoOp", "imagenet_r", "", "imagenet-rendition/"),
    ("DomainBed", "pacs", "kfold/", "PACS/"),
    ("DomainBed", "vlcs", "", ""),
    ("DomainBed", "office_home", "OfficeHomeDataset_10072016/", "office_home/"),
    ("DomainBed", "domainnet", "", "domain_net/"),
]
POOLED, KEPT_TEST = {"train": 15, "val": 6, "test": 9}, {"train": 16, "val": 4, "test": 10}


@pytest.fixture
def read(tmp_path):
    def run(name, root, split_seed=0, **keys):
        return read_catalogued(entry_of(CATALOGUE[name] | keys), root, tmp_path / "s", split_seed)

    return run


def locate(name, keys, *places, **named):
    return entries.locate(name, entry_of(keys), *places, **named)


def state(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def per_class(manifest):
    counts = manifest.rows.groupby(["label", "split"]).size().unstack()
    return counts.drop_duplicates().to_dict("records")


@pytest.mark.parametrize(("library", "name", "old", "new"), ARRANGEMENTS)
def test_another_librarys_copy_is_found_and_only_read(tmp_path, read, library, name, old, new):
    miniature, data = BUILDERS[name](), tmp_path / "data"
    files = miniature.files | (miniature.split_file if library == "CoOp" else {})
    write_files(data, {new + path.removeprefix(old): content for path, content in files.items()})
    before = state(data)
    location = locate(name, CATALOGUE[name], data)
    assert location.kind == "copy"
    assert location.path.parent == data
    assert locate(name, CATALOGUE[name], tmp_path / "elsewhere", path=data) == location
    manifest = read(name, location.path)
    assert manifest.class_names == miniature.class_names
    assert bool(manifest.made_splits) == (library != "CoOp" and bool(miniature.split_file))
    assert state(data) == before


@pytest.mark.parametrize("splits", [["train", "test"], ["train", "val", "test"]])
@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_may_be_a_copy_in_class_folders(tmp_path, monkeypatch, name, splits):
    monkeypatch.chdir(tmp_path)
    keys, root = CATALOGUE[name] | {"classes": 3}, tmp_path / "data" / name
    write_folders({f"{split}/{label}": 10 for split in splits for label in "abc"}, root)
    assert locate(name, keys, tmp_path / "data") == ("copy", root, "")
    assert locate(name, keys, tmp_path / "elsewhere", path=root) == ("copy", root, "")
    with pytest.raises(InputError, match="each with 4 class folders"):
        locate(name, keys | {"classes": 4}, tmp_path / "elsewhere", path=root)
    manifest = built(catalogued=entry_of(keys), root=str(root))
    assert manifest.classes == ["a", "b", "c"]
    assert manifest.made_splits == ([] if "val" in splits else ["val"])
    sizes = manifest.rows["split"].value_counts()[["train", "val", "test"]].tolist()
    assert sizes == ([30, 30, 30] if "val" in splits else [27, 3, 30])


def test_each_copy_in_a_shared_folder_is_told_from_the_others(tmp_path):
    copies = {name: write_copy(name, tmp_path / "data") for name in CATALOGUE}
    for name, entry in CATALOGUE.items():
        assert locate(name, entry, tmp_path / "data") == ("copy", copies[name], "")
        assert locate(name, entry, tmp_path, path=copies[name]).kind == "copy"
    for name, entry in CATALOGUE.items():
        shutil.move(copies[name], tmp_path / "aside")
        with pytest.raises(InputError, match="holds neither a copy"):
            locate(name, entry, tmp_path, path=tmp_path / "data")
        shutil.move(tmp_path / "aside", copies[name])


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        *((name, POOLED) for name in ("caltech101", "flowers102", "food101", "dtd", "eurosat")),
        *((name, KEPT_TEST) for name in ("oxford_pets", "stanford_cars", "sun397", "ucf101")),
    ],
)
def test_a_made_split_follows_coops_rule_and_keeps_its_classes(tmp_path, read, name, sizes):
    root, split_file = write_copy(name, tmp_path), CATALOGUE[name]["layout"]["split_file"]
    published = read(name, root)
    (root / split_file).unlink()
    made = read(name, root)
    assert per_class(made) == [sizes]
    assert made.classes == published.classes
    assert made.rows.set_index("id")["label"].to_dict() == (
        published.rows.set_index("id")["label"].to_dict()
    )
    assert made.made_splits == (["val"] if sizes is KEPT_TEST else ["train", "val", "test"])
    assert split_file in str(made.warnings[-1])
    assert made.rows.equals(read(name, root).rows)
    assert not made.rows.equals(read(name, root, split_seed=1).rows)


def test_torchvisions_sun397_has_no_lists_so_a_partition_is_drawn(tmp_path, read):
    files = {path: data for path, data in BUILDERS["sun397"]().files.items() if "/" in path}
    location = locate("sun397", CATALOGUE["sun397"], write_files(tmp_path / "data", files))
    layout = CATALOGUE["sun397"]["layout"]
    smaller = layout | {"draw": layout["draw"] | {"per_class": 20}}
    manifest = read("sun397", location.path, layout=smaller)
    assert per_class(manifest) == [{"train": 8, "val": 2, "test": 10}]
    assert manifest.class_names == BUILDERS["sun397"]().class_names


def test_imagenet_reads_alike_with_val_flat_or_in_linked_class_folders(tmp_path, read):
    root = write_copy("imagenet", tmp_path / "flat")
    flat = read("imagenet", root)
    for row in flat.rows[flat.rows["split"] == "test"].itertuples():
        os.renames(row.image, tmp_path / "val" / flat.classes[row.label] / row.image.split("/")[-1])
    images = tmp_path / "data/imagenet/images"
    images.mkdir(parents=True)
    (images / "train").symlink_to(root / "train")
    (images / "val").symlink_to(tmp_path / "val")
    foldered = read("imagenet", locate("imagenet", CATALOGUE["imagenet"], tmp_path / "data").path)
    assert sorted(foldered.rows["id"]) == sorted(flat.rows["id"])
    assert "1000 classes, and this copy has 4" in str(foldered.warnings[0])


def test_the_shipped_imagenet_classes_are_a_thousand_despite_repeated_names():
    names = shipped_names("imagenet.txt")
    assert list(names) == sorted(names)
    assert (len(names), len(set(names.values()))) == (1000, 998)
    assert {label: list(names)[label] for label in WNIDS} == WNIDS


@pytest.mark.parametrize("name", ["imagenet", "vlcs"])
def test_a_gated_dataset_says_what_to_get_and_where_to_put_it(tmp_path, name):
    entry = CATALOGUE[name]
    kind, _, instructions = locate(name, entry, tmp_path)
    assert kind == "missing"
    facts = [entry["manual"], str(tmp_path / name), *(file["name"] for file in entry["files"])]
    assert all(fact in instructions for fact in facts)
    write_files(tmp_path / "mine", {file["name"]: b"" for file in entry["files"]})
    assert locate(name, entry, tmp_path, tmp_path / "mine") == ("download", tmp_path / "mine", "")


def test_a_pickle_that_would_run_code_is_refused(tmp_path, read):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    root = write_copy("cifar10", tmp_path)
    (root / "cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match=r"test_batch is no CIFAR file .*mkdir"):
        read("cifar10", root)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("dtd", "split_zhou_DescribableTextures.json", b"<html>", "not one of CoOp's split files"),
        ("dtd", "dtd/images/banded/0001.jpg", None, r"lacks 1 of the images.*0001\.jpg"),
        ("ham10000", "ISIC_0000010.jpg", None, "lacks 1 of the images.*ISIC_0000010"),
        ("stl10", "stl10_binary/test_X.bin", bytes(3 * 96 * 96), "not STL-10 as published"),
        ("cifar100", "cifar-100-python/train", b"", "train is no CIFAR file"),
        ("imagenet", "ILSVRC2012_devkit_t12/data/meta.mat", b"", "no readable `synsets`"),
        ("imagenet", "ILSVRC2012_devkit_t12/data/meta.mat", None, r"has no meta\.mat"),
        ("fgvc_aircraft", "fgvc-aircraft-2013b/data/images_variant_val.txt", b"?", "val list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_copy_is_explained(tmp_path, read, name, file, content, message):
    root = write_copy(name, tmp_path)
    (root / file).unlink()
    if content is not None:
        (root / file).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(name, root)


def test_a_missing_domain_is_named(tmp_path, read):
    root = write_copy("office_home", tmp_path)
    shutil.rmtree(root / "OfficeHomeDataset_10072016/Real World")
    with pytest.raises(InputError, match="no folder for the domain real_world"):
        read("office_home", root)


@pytest.mark.usefixtures("workdir")
def test_a_truncated_jpeg_is_skipped_and_the_others_keep_the_hash_of_their_bytes(tmp_path):
    root = write_copy("vlcs", tmp_path)
    cut = root / "VLCS/LabelMe/car/0.jpg"
    cut.write_bytes(cut.read_bytes()[:-40])
    manifest = built(catalogued=entry_of(CATALOGUE["vlcs"]), root=str(root), unreadable="skip")
    assert len(manifest.rows) == 159
    assert any(
        "skipped (1): labelme/car/0.jpg: damaged" in text for text in map(str, manifest.warnings)
    )
    first = manifest.rows.iloc[0]
    assert file_digest(first["image"]).startswith(first["hash"])

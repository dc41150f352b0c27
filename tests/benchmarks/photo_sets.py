"""Folders of real images for the benchmarks of whole runs, and running `images=` on them.

FROZENCAL_DATASETS holds clones of the datasets' repositories under the names below, and PACS.
FROZENCAL_TEST_DATA holds cifar10_5k.tar.gz.
"""

import os
import random
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download

from frozencal.analysis.studies import read_experiment
from tests.workflow.harness import ROOT

NETWORKS = ("facebook/dinov2-small", "timm/resnet50.a1_in1k")
Labelled = dict[Path, str]  # each image's class


def _in(pattern: str) -> list[Path]:
    return sorted(Path(os.environ["FROZENCAL_DATASETS"]).glob(pattern))


def caltech101(_scratch: Path) -> Labelled:
    files = _in("Homework2-Caltech101/101_ObjectCategories/*/*.jpg")
    return {file: file.parent.name for file in files if file.parent.name != "BACKGROUND_Google"}


def groceries(_scratch: Path) -> Labelled:
    """Phone photos of 81 products."""
    splits = (_in(f"GroceryStoreDataset/dataset/{each}/**/*.jpg") for each in ("train", "test"))
    return {file: file.parent.name for files in splits for file in files}


def sketches(_scratch: Path) -> Labelled:
    return {file: file.parent.name for file in _in("PACS/sketch/*/*")}


def eth80(_scratch: Path) -> Labelled:
    """41 views of each of 80 objects, such as apple1-022-090.png."""
    return {file: file.name.split("-")[0].rstrip("0123456789") for file in _in("ETH-80/*/*/*.png")}


def solar_cells(_scratch: Path) -> Labelled:
    """Electroluminescence images of ELPV, by whether their annotator saw a defect."""
    [table] = _in("elpv-dataset/src/elpv_dataset/data/labels.csv")
    rows = map(str.split, table.read_text().splitlines())
    return {table.parent / row[0]: "defective" if float(row[1]) > 0.5 else "sound" for row in rows}


def cifar10(scratch: Path) -> Labelled:
    packed = Path(os.environ["FROZENCAL_TEST_DATA"], "cifar10_5k.tar.gz")
    shutil.unpack_archive(packed, scratch / "unpacked")
    return {file: file.parent.name for file in sorted(scratch.glob("unpacked/*/*/*/*.png"))}


def class_folders(source: Callable[[Path], Labelled], count: int, scratch: Path) -> Path:
    """Copy a seeded sample into a folder of the source's name."""
    folder, labelled = scratch / source.__name__, list(source(scratch).items())
    for number, (file, label) in enumerate(random.Random(0).sample(labelled, count)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / label / f"{file.stem}~{number}{file.suffix}")
    return folder


def download_networks(*others: str) -> None:
    for network in (*NETWORKS, *others):
        snapshot_download(network, allow_patterns=["*.json", "*.safetensors"])


def race_in_words(results: Path) -> str:
    [dataset] = read_experiment(results / "experiment.json").datasets.values()
    for each in dataset.warnings:
        if each.code == "lost_on_sample":
            return f"{each.fields['backbone']} lost on {each.fields['images']:,} images"
    return "both were trained"


def run_workflow(folder: Path, *arguments: object, checkout: Path = ROOT) -> None:
    run_python(
        "-m", "snakemake", "-s", checkout / "Snakefile", "-d", folder, "-c", "all", *arguments
    )


def run_python(*arguments: object) -> None:
    """With every core, and with no other copy of the package on the path."""
    variables = {k: v for k, v in os.environ.items() if k not in {"OMP_NUM_THREADS", "PYTHONPATH"}}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])

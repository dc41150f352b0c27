"""Feature extraction from JPEG files to disk: its speed, and its memory as rows grow tenfold."""

import contextlib
import io
import math
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import DataLoader

from frozencal.backbones import encoder
from frozencal.backbones import extraction as sets
from frozencal.backbones.encoder import Tower, stage_taps
from frozencal.backbones.extraction import Shards
from frozencal.backbones.views import Preprocessing, View
from frozencal.backbones.weights import Weights, load_library, read_weights, write_weights
from frozencal.data.manifest import Manifest, RowSelection, write_manifest
from frozencal.devices import pick_device, product
from frozencal.features import read_features
from frozencal.workflow.features import ExtractFeatures
from tests.benchmarks.timing import against, interleaved, print_table, run

# Name: (spec, images on a CPU, GFLOP an image). DINOv2's leave out the last MLP, which we skip.
BACKBONES = {
    "ResNet-50": ({"library": "timm", "model": "resnet50.a1_in1k"}, 72, 8.2),
    "DINOv2-B": ({"library": "transformers", "model": "facebook/dinov2-base"}, 48, 43.9),
}
GPU_IMAGES = 2048
MATMUL, MATMULS = (2048, 768, 3072), 16  # rows, inputs and outputs; and how many are timed
FLAT = 1.1  # the growth in memory that still counts as none
TRIVIAL_WIDTH = 512  # final and middle each, so 500,000 rows are 2 GB of features


def write_manifest_of(folder: Path, images: list[str] | str, rows: object, count: int) -> None:
    names = [f"{number:064x}" for number in range(count)]
    table = {"id": names, "hash": names, "image": images, "row": rows, "label": 0, "split": "train"}
    write_manifest(folder / "manifest", Manifest(pd.DataFrame(table), ["a"], ["a"]))


def write_photos(folder: Path, count: int) -> list[str]:
    """Textured JPEGs of an ImageNet photo's usual size."""
    (folder / "photos/a").mkdir(parents=True)
    random = np.random.default_rng(0)
    paths = [f"{folder}/photos/a/{number:05}.jpg" for number in range(count)]
    for path in paths:
        texture = Image.fromarray(random.integers(0, 256, (94, 125, 3), np.uint8))
        texture.resize((500, 375)).save(path, quality=90)
    return paths


def extract(folder: Path, loaded: encoder.Encoder) -> None:
    """A whole job on an empty cache, but for loading the model, which no side is timed on."""
    with (
        mock.patch.object(encoder, "load_encoder", return_value=loaded),
        mock.patch.object(sets, "content_of", return_value=""),
        tempfile.TemporaryDirectory(dir=folder) as shards,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        ExtractFeatures(
            manifest=folder / "manifest",
            weights=folder / "weights",
            shards=Shards(shards, "", ""),
            selection=RowSelection(splits=["train"]),
            view=View(),
            options={},
            threads=torch.get_num_threads(),
        ).run(folder / "features")


def speed(folder: Path, count: int, repeats: int) -> dict[str, float]:
    """Seconds for `count` photos with the network in `folder / "weights"`."""
    from torchvision import datasets, transforms

    write_manifest_of(folder, write_photos(folder, count), -1, count)
    ours, weights = encoder.load_encoder(folder / "weights", {}), read_weights(folder / "weights")
    device, published = ours.device, weights.preprocessing
    untuned = load_library(weights.library).build(weights, published.size)
    untuned.network.eval().to(device)
    tokens, layer = (
        torch.randn(MATMUL[:2], device=device),
        torch.randn(MATMUL[:0:-1], device=device),
    )
    transform = transforms.Compose(
        [
            transforms.Resize(published.scale_to, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(published.size),
            transforms.ToTensor(),
            transforms.Normalize(published.mean, published.std),
        ]
    )

    @torch.inference_mode()
    def matmul(kernel) -> None:
        for _ in range(MATMULS):
            kernel(tokens, layer.T)

    loader = DataLoader(
        datasets.ImageFolder(folder / "photos", transform),
        batch_size=ours.batch_size,
        num_workers=torch.get_num_threads(),
        persistent_workers=True,
        pin_memory=device.type == "cuda",
    )

    @torch.inference_mode()
    def script() -> None:
        features = [
            untuned.pooled(batch.to(device, non_blocking=True)).cpu() for batch, _ in loader
        ]
        np.save(folder / "plain.npy", torch.cat(features).numpy())

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # float32 on every side
        tasks = {"ours": lambda: extract(folder, ours), "script": script}
        tasks |= {"matmul": lambda: matmul(product), "torch.mm": lambda: matmul(torch.mm)}
        seconds = interleaved(tasks, repeats)
    seconds["matmul"] = min(seconds["matmul"], seconds.pop("torch.mm"))
    plain = np.load(folder / "plain.npy")
    found = read_features(folder / "features").variant("1L")
    assert np.linalg.norm(found - plain) < 0.01 * np.linalg.norm(plain)
    return seconds


def extraction_peak(folder: Path) -> float:
    """Run in a fresh process: extract with a one-layer network, and report the peak."""
    from frozencal.workflow.worker import peak_megabytes

    network = torch.nn.Conv2d(3, TRIVIAL_WIDTH, 2)
    tower = Tower(network, lambda pixels: network(pixels).flatten(1), stage_taps([network]))
    preprocessing = read_weights(folder / "weights").preprocessing
    extract(folder, encoder.Encoder(tower, preprocessing, {}, pick_device("cpu")))
    return peak_megabytes()


def memory(folder: Path, count: int) -> float:
    np.save(folder / "store.npy", np.zeros((count, 2, 2, 3), np.uint8))
    write_manifest_of(folder, str(folder / "store.npy"), np.arange(count), count)
    preprocessing = Preprocessing(2, 2, "nearest", [0.5] * 3, [0.5] * 3)
    write_weights(folder / "weights", Weights("none", "trivial", {}, preprocessing, {}))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(extraction_peak, folder).result()


def main(quick: bool = False) -> None:
    from tests.unit.backbones.tiny import store_weights

    device, rows = pick_device("auto"), []
    for name, (spec, count, gigaflops) in BACKBONES.items():
        count = GPU_IMAGES if device.type != "cpu" else count // (3 if quick else 1)
        with tempfile.TemporaryDirectory() as folder:
            store_weights(spec, Path(folder, "weights"))
            took = speed(Path(folder), count, repeats=1 if quick else 7)
        rate, peak = count / took["ours"], 2 * MATMULS * math.prod(MATMUL) / took["matmul"] / 1e9
        lead = against(took["script"] / took["ours"], "{:.2f}x", 1.25)
        rows.append([name, count, f"{rate:.1f}", f"{rate * gigaflops / peak:.0%}", lead])
    header = ["Backbone", "Images", "Images/s", "Share of the matmul peak"]
    title = f"Extraction from JPEG files to disk ({device.type}, {torch.get_num_threads()} threads)"
    print_table(title, [*header, "Against a DataLoader script"], rows)

    rows, peaks = [], []
    for count in (5_000, 50_000) if quick else (50_000, 500_000):
        with tempfile.TemporaryDirectory() as folder:
            peaks.append(memory(Path(folder), count))
        shown = f"{peaks[-1]:.0f}", against(peaks[-1] / peaks[0], "{:.2f}x", most=FLAT)
        rows.append([f"{count:,}", f"{count * 8 * TRIVIAL_WIDTH / 1e6:.0f}", *shown])
    header = ["Rows", "Features written (MB)", "Peak memory (MB)", "Against the first row"]
    print_table("Extraction memory, with a one-layer network", header, rows)


if __name__ == "__main__":
    run(main)

"""Make folder.tar.xz: a working folder left by release 0.1.0, with what its models predicted.

    git worktree add /tmp/release 980fcc0
    PYTHONPATH=/tmp/release/scripts python tests/released/make.py /tmp/release

All data is synthetic. Run this only to add a case: the point of the file is that it stays old.
"""

import hashlib
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import open_clip
import torch
import yaml
from PIL import Image
from safetensors.torch import save_file

import frozencal

PACKED = Path(__file__).resolve().with_name("folder.tar.xz")
CLASSES = ("cat", "dog", "eel")

CLIP = {
    "embed_dim": 8,
    "vision_cfg": {"image_size": 16, "patch_size": 8, "width": 16, "head_width": 8, "layers": 2},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
}
RECIPE = {
    "epochs": 4, "batch_size": 8, "learning_rate": 0.02, "nesterov": False, "weight_decay": 1e-4,
    "milestones": [3], "decay": 0.1,
}  # fmt: skip
OBJECTIVE = """from frozencal import objective


@objective
def scaled(logits, weight):
    return weight * logits.cross_entropy
"""


def write_images(folder, count, seed):
    """Blurry pictures whose tint gives their class away, though not always."""
    rng = np.random.default_rng(seed)
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            tint = 110 + 60 * np.eye(3)[label] + rng.normal(0, 18, 3)
            pixels = (tint + rng.normal(0, 25, (5, 7, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{index:02d}.png")


def write_clip(folder):
    torch.manual_seed(0)
    state = open_clip.CLIP(**CLIP).state_dict()
    words = state["token_embedding.weight"]
    words.copy_(words[torch.arange(len(words)) % 101])  # repeated, so that it packs to nothing
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CLIP}))
    save_file(state, folder / "open_clip_model.safetensors")


def write_download(scratch):
    """A catalogue entry whose archive is at hand. It is not packed, as if the user deleted it."""
    write_images(scratch / "shapes", 30, seed=1)
    archive = Path("data/shapes/shapes.zip")
    archive.parent.mkdir(parents=True)
    with zipfile.ZipFile(archive, "w") as packed:
        for file in sorted(scratch.glob("shapes/*/*")):
            packed.write(file, file.relative_to(scratch))
    checksum = f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}"
    return {
        "title": "Shapes",
        "classes": 3,
        "template": "a photo of a {}.",
        "val_fraction": 0.25,
        "test_fraction": 0.25,
        "layout": {"reader": "folders", "images": ["cat"]},
        "files": [{"name": "shapes.zip", "urls": ["http://localhost:9/"], "checksum": checksum}],
    }


def write_inputs(scratch):
    for seed, (split, count) in enumerate({"train": 8, "val": 6, "test": 6}.items()):
        write_images(Path("pets", split), count, seed=10 + seed)
    write_images(Path("new"), 2, seed=20)
    write_clip(Path("clip"))
    rng, arrays = np.random.default_rng(0), {}
    for split, count in {"train": 120, "val": 240, "test": 120}.items():
        labels = rng.integers(3, size=count)
        values = rng.normal(size=(count, 4)) + 2.5 * np.eye(3, 4)[labels]
        arrays |= {f"{split}_x": values.astype(np.float32), f"{split}_y": labels}
    np.savez("table.npz", **arrays)
    Path("objectives.py").write_text(OBJECTIVE)

    config = {
        "name": "old",
        "objectives": ["objectives.py"],
        "datasets": {
            "shapes": write_download(scratch),
            "pets": {"folder": "pets"},
            "table": {"features": "table.npz"},
        },
        "backbones": {
            "cnn": {"library": "cifar", "model": "resnet8", "train": RECIPE},
            "clip": {"library": "open_clip", "model": "tiny", "checkpoint": "clip"},
        },
        "probing": {
            "settings": ["shapes/cnn", "table/precomputed"],
            "variants": ["1L"],
            "methods": ["ce", "scaled"],
            "seeds": [1, 2],
            "learning_rates": [0.1],
            "grids": {"scaled": {"weight": [0.5, 2]}},
            "epochs": 8,
        },
        "prompting": {
            "settings": ["pets/clip"],
            "methods": ["zero_shot", "coop"],
            "shots": [4],
            "seeds": [1],
            "epochs": 60,
            "views": 2,
            "validation_shots": "all",
        },
        "analysis": {"resamples": 100, "target_error": 0.2},
    }
    Path("old.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    # It runs first and under the same name, so no plan of it is left.
    config["backbones"]["clip"]["resize"] = "pad"
    config |= {"probing": config["probing"] | {"settings": ["pets/clip"]}, "prompting": {}}
    Path("earlier.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def predictions():
    images = sorted(map(str, Path("new").glob("*/*.png")))
    found = {"images": images, "models": {}}
    for folder in sorted(Path("results/old/models").glob("[!.]*")):
        model = frozencal.load_model(folder, device="cpu")
        has_backbone = model.card["preprocessing"] is not None
        features = model.encode(images) if has_backbone else np.load("table.npz")["test_x"][:20]
        found["models"][folder.name] = {
            "classes": model.classes,
            "threshold": model.threshold,
            "features": features.tolist(),
            "probabilities": model.predict_proba(features=features).tolist(),
            "table": model.predict(features=features).to_dict("list"),
            "fitted": model.fit(images[0]).tolist() if has_backbone else None,
        }
    return found


def pack():
    def anonymous(entry):
        is_local = {"logs", "fingerprints", "figures", "__pycache__"} & {*Path(entry.name).parts}
        if is_local or entry.name.endswith("report.html"):
            return None
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=int(entry.mtime), deep=False)

    with tarfile.open(PACKED, "w:xz", preset=9) as packed:
        for name in sorted({*os.listdir()} - {".snakemake", "data"}):
            packed.add(name, filter=anonymous)


def main(release):
    assert Path(frozencal.__file__).is_relative_to(release), "set PYTHONPATH to the release"
    snakemake = [sys.executable, "-m", "snakemake", "-s", release / "Snakefile", "--cores", "1"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        os.chdir(folder)
        write_inputs(Path(scratch))
        for arguments in (
            ["--until", "extract_features", "--configfile", "earlier.yaml"],
            ["artifact", "--configfile", "old.yaml"],
        ):
            subprocess.run([*snakemake, *arguments], check=True)
        Path("predicted.json").write_text(json.dumps(predictions()))
        pack()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

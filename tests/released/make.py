"""Make RELEASE.tar.xz: a working folder left by that release, with what its files gave then.

    git worktree add /tmp/release 51b046b
    PYTHONPATH=/tmp/release/scripts python tests/released/make.py 51b046b /tmp/release

980fcc0 is 0.1.0. 51b046b goes on in the folder that 0.1.0 left, so it holds adopted work beside its
own, and only what it added is packed. All data is synthetic. Run this only to add a case: the point
of the files is that they stay old.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import open_clip
import torch
import yaml
from PIL import Image
from safetensors.torch import save_file

import frozencal

HERE = Path(__file__).resolve().parent
# What names this machine, and bulky files that are remade anyway.
LEFT_OUT = {
    "logs", "benchmarks", "fingerprints", "__pycache__", "figures", "report.html",
    "cells", "finalists", "manifests", "scores", "significance", "thumbnails",
}  # fmt: skip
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


def write_clip(folder, seed=0):
    torch.manual_seed(seed)
    state = open_clip.CLIP(**CLIP).state_dict()
    words = state["token_embedding.weight"]
    words.copy_(words[torch.arange(len(words)) % 101])  # repeated, so that it packs to nothing
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CLIP}))
    save_file(state, folder / "open_clip_model.safetensors")


def write_download(scratch, name="shapes", count=30, seed=1):
    """A catalogue entry whose archive is at hand. It is not packed, as if the user deleted it."""
    write_images(scratch / name, count, seed)
    archive = Path("data", name, f"{name}.zip")
    archive.parent.mkdir(parents=True)
    with zipfile.ZipFile(archive, "w") as packed:
        for file in sorted(scratch.glob(f"{name}/*/*")):
            packed.write(file, file.relative_to(scratch))
    checksum = f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}"
    return {
        "title": name.title(),
        "classes": 3,
        "template": "a photo of a {}.",
        "val_fraction": 0.25,
        "test_fraction": 0.25,
        "layout": {"reader": "folders", "images": ["cat"]},
        "files": [{"name": archive.name, "urls": ["http://localhost:9/"], "checksum": checksum}],
    }


def write_first_inputs(scratch):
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


def write_later_inputs(scratch):
    """With a second download, and published weights from a hub cache that is not packed either."""
    repository = scratch / "hub/models--nobody--tiny"
    write_clip(repository / "snapshots" / ("0" * 40), seed=1)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    os.environ.update(HF_HUB_CACHE=str(scratch / "hub"), HF_HUB_OFFLINE="1")

    config = yaml.safe_load(Path("old.yaml").read_text()) | {"name": "newer"}
    config["datasets"]["tiles"] = write_download(scratch, "tiles", 12, seed=2)
    config["backbones"]["published"] = {"library": "open_clip", "model": "hf-hub:nobody/tiny"}
    Path("newer.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    config["probing"]["settings"] = ["tiles/published"]
    config["prompting"] = {}
    Path("before_newer.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def save_models_from_python():
    table, classes = np.load("table.npz"), np.array(CLASSES)
    probe = frozencal.CalibratedProbe(target_error=0.2)
    probe.fit(table["val_x"], classes[table["val_y"]]).save("saved/probe")
    model = frozencal.load_model("results/newer/models/table")
    model.recalibrate(class_shares={"0": 3, "1": 2, "2": 1}).save("saved/shares")
    labelled = {"features": table["test_x"], "labels": table["test_y"]}
    model.recalibrate(**labelled, calibrator="vector", sets_per_class=True).save("saved/vector")
    model.threshold = 0.8
    model.save("saved/by_hand")
    first = frozencal.load_model("results/old/models/table")
    first.save("saved/first_saved_again")
    first.recalibrate(**labelled, calibrator="keep").save("saved/first_kept")
    prompt = frozencal.load_model("results/old/models/pets.prompt", device="cpu")
    prompt.recalibrate("pets/test").save("saved/prompt")


def predictions(folders):
    images = sorted(map(str, Path("new").glob("*/*.png")))
    found = {"images": images, "models": {}}
    for name, folder in folders.items():
        model = frozencal.load_model(folder, device="cpu")
        has_backbone = model.card["preprocessing"] is not None
        features = model.encode(images) if has_backbone else np.load("table.npz")["test_x"][:20]
        if name == str(folder):  # of 51b046b, whose flag needs something to fall on
            features = np.vstack([features, -9 * features[:2]])
        found["models"][name] = {
            "classes": model.classes,
            "threshold": model.threshold,
            "features": features.tolist(),
            "probabilities": model.predict_proba(features=features).tolist(),
            "table": model.predict(features=features).to_dict("list"),
        }
    return found


def published_arrays():
    def examples(of):
        return {"ids": list(of.ids), "labels": of.labels.tolist(), "classes": list(of.classes)}

    found = {}
    for file in sorted(Path("results/newer/features").rglob("test.safetensors")):
        features = frozencal.read_features(file)
        found[str(file)] = examples(features.examples) | {
            "final_width": features.final_width,
            "first": features.values[0].tolist(),
        }
    for file in sorted(Path("results/newer/logits").rglob("*.safetensors")):
        found[str(file)] = [
            examples(block.examples)
            | {"eval_set": block.eval_set, "first": block.logits[:, 0].tolist()}
            for block in frozencal.read_logits(file)
        ]
    return found


def files_here():
    return {str(f): f.read_bytes() for f in Path().rglob("*") if f.is_file() and not f.is_symlink()}


def pack(release, before):
    """A file that the release only copied from `before` is packed as a link to the original."""
    now, originals = files_here(), {v: k for k, v in before.items() if len(v) > 50_000}

    def anonymous(entry):
        if LEFT_OUT & {*Path(entry.name).parts} or fnmatch(entry.name, "*/tables/*.parquet"):
            return None
        if entry.isfile() and before.get(entry.name) == now[entry.name]:
            return None
        if entry.isfile() and now[entry.name] in originals:
            entry.type, entry.size, entry.linkname = tarfile.LNKTYPE, 0, originals[now[entry.name]]
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=int(entry.mtime), deep=False)

    with tarfile.open(HERE / f"{release}.tar.xz", "w:xz", preset=9) as packed:
        for name in sorted({*os.listdir()} - {".snakemake", "data"}):
            packed.add(name, filter=anonymous)


def run(checkout, earlier, config):
    snakemake = [sys.executable, "-m", "snakemake", "-s", checkout / "Snakefile", "--cores", "1"]
    subprocess.run([*snakemake, "--until", "extract_features", "--configfile", earlier], check=True)
    subprocess.run([*snakemake, "artifact", "--configfile", config], check=True)


def make_first(checkout, scratch):
    write_first_inputs(scratch)
    run(checkout, "earlier.yaml", "old.yaml")
    models = {folder.name: folder for folder in sorted(Path("results/old/models").glob("[!.]*"))}
    Path("predicted.json").write_text(json.dumps(predictions(models)))
    pack("980fcc0", {})


def make_later(checkout, scratch):
    shutil.unpack_archive(HERE / "980fcc0.tar.xz", filter="data")
    before = files_here()
    write_later_inputs(scratch)
    run(checkout, "before_newer.yaml", "newer.yaml")
    save_models_from_python()
    folders = sorted([*Path("results/newer/models").glob("[!.]*"), *Path("saved").iterdir()])
    recorded = predictions({str(folder): folder for folder in folders})
    Path("newer.json").write_text(json.dumps(recorded | {"arrays": published_arrays()}))
    pack("51b046b", before)


def main(release, checkout):
    assert Path(frozencal.__file__).is_relative_to(checkout), "set PYTHONPATH to the release"
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        os.chdir(folder)
        {"980fcc0": make_first, "51b046b": make_later}[release](checkout, Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())

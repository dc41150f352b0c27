"""Whole runs from an empty cache, with the networks' weights already downloaded.

`images=` on 280 photos of PACS against a script that only encodes them, which needs
FROZENCAL_TEST_DATA; and the first release's demo against that release, which needs git.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import yaml
from huggingface_hub import snapshot_download

from tests.benchmarks.timing import against, interleaved, print_table, run
from tests.workflow.harness import ROOT

FIRST_RELEASE = "980fcc0"
NETWORKS = ("facebook/dinov2-small", "timm/resnet50.a1_in1k", "timm/resnet18.a1_in1k")
SCORES = ["accuracy", "ece", "nll"]


def main(quick: bool = False) -> None:
    for network in NETWORKS:
        snapshot_download(network, allow_patterns=["*.json", "*.safetensors"])
    with tempfile.TemporaryDirectory() as folder:
        _own_images(Path(folder), quick)
        _demo(Path(folder), quick)


def _own_images(folder: Path, quick: bool) -> None:
    if "FROZENCAL_TEST_DATA" not in os.environ:
        print("\nSet FROZENCAL_TEST_DATA to time `images=` on the photos of PACS.")
        return
    shutil.unpack_archive(Path(os.environ["FROZENCAL_TEST_DATA"], "pacs_small.tar.gz"), folder)
    photos = next(folder.glob("**/photo"))
    for unwanted in sorted(photos.iterdir())[2:] if quick else []:
        shutil.rmtree(unwanted)
    script = Path(__file__).with_name("plain_encoding.py")
    tasks = {
        "ours": lambda: _workflow(ROOT, folder / "images", "--config", f"images={photos}"),
        "script": lambda: _python(script, photos, folder / "plain.npz"),
    }
    ours, plain = interleaved(tasks, repeats=1 if quick else 3, warm_up=False).values()
    print_table(
        f"`images=` on {len(list(photos.glob('*/*')))} photos, to a report and a model",
        ["Workflow", "Encoding script", "Ratio"],
        [[f"{ours:.0f} s", f"{plain:.0f} s", against(ours / plain, "{:.2f}x", most=1.5)]],
    )


def _demo(folder: Path, quick: bool) -> None:
    release, packed = folder / "release", folder / "release.zip"
    subprocess.run(["git", "-C", ROOT, "archive", "--output", packed, FIRST_RELEASE], check=True)
    shutil.unpack_archive(packed, release)
    config = yaml.safe_load((release / "config/config.yaml").read_text())
    if quick:
        config["datasets"]["digits"]["limit"] = 200
        config["probing"] |= {"settings": ["digits/resnet18"], "methods": ["ce"], "seeds": [42]}
        del config["prompting"]
    (folder / "demo.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    given = ("--configfile", folder / "demo.yaml")
    tasks = {
        "now": lambda: _workflow(ROOT, folder / "now", *given),
        "then": lambda: _workflow(release, folder / "then", *given),
    }
    now, then = interleaved(tasks, repeats=1, warm_up=False).values()
    difference = _largest_difference(*(folder / name / "results/demo/tables" for name in tasks))
    ratio = against(now / then, "{:.2f}x", most=0.55)
    print_table(
        f"The demo of {FIRST_RELEASE}",
        ["Now", f"At {FIRST_RELEASE}", "Ratio", "Largest difference in a probe's score"],
        [[f"{now:.0f} s", f"{then:.0f} s", ratio, f"{difference:.1e}"]],
    )


def _largest_difference(ours: Path, theirs: Path) -> float:
    keys = ["dataset", "backbone", "variant", "method", "seed", "eval_set"]
    new, old = (pd.read_csv(t / "probing.csv", index_col=keys)[SCORES] for t in (ours, theirs))
    return float((new.loc[old.index] - old).abs().max().max())


def _workflow(checkout: Path, folder: Path, *arguments: object) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _python("-m", "snakemake", "-s", checkout / "Snakefile", "-d", folder, "-c", "all", *arguments)


def _python(*arguments: object) -> None:
    """With every core, and with no other copy of the package on the path."""
    variables = {k: v for k, v in os.environ.items() if k not in {"OMP_NUM_THREADS", "PYTHONPATH"}}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])


if __name__ == "__main__":
    run(main)

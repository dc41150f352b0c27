"""Whole runs from an empty cache, with the networks' weights already downloaded.

`images=` against a script that only encodes with both of its networks: on 280 photos of PACS, which
needs FROZENCAL_TEST_DATA, and on 3,000 of Caltech101 and of groceries, which needs
FROZENCAL_DATASETS. Then the first release's demo against that release, which needs git.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import yaml

from tests.benchmarks import photo_sets
from tests.benchmarks.photo_sets import class_folders, race_in_words, run_python, run_workflow
from tests.benchmarks.timing import against, interleaved, print_table, run
from tests.workflow.harness import ROOT

FIRST_RELEASE = "980fcc0"
SCORES = ["accuracy", "ece", "nll"]


def main(quick: bool = False) -> None:
    photo_sets.download_networks("timm/resnet18.a1_in1k")
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            "`images=` to a report and a model, rehearsal included",
            ["Photos", "The race", "Workflow", "Encoding script", "Ratio"],
            _own_images(Path(folder), quick),
        )
        _demo(Path(folder), quick)


def _own_images(folder: Path, quick: bool) -> Iterator[list[str]]:
    if "FROZENCAL_TEST_DATA" in os.environ:
        shutil.unpack_archive(Path(os.environ["FROZENCAL_TEST_DATA"], "pacs_small.tar.gz"), folder)
        photos = next(folder.glob("**/photo"))
        for unwanted in sorted(photos.iterdir())[2:] if quick else []:
            shutil.rmtree(unwanted)
        yield _against_the_script("PACS", photos, folder, 1 if quick else 3, most=1.75)
    else:
        yield ["Set FROZENCAL_TEST_DATA to time the photos of PACS."]
    if "FROZENCAL_DATASETS" in os.environ:
        sources = {"Caltech101": photo_sets.caltech101, "groceries": photo_sets.groceries}
        for title, source in list(sources.items())[: 1 if quick else None]:
            photos = class_folders(source, 3000, folder)
            for unwanted in sorted(photos.iterdir())[:-2] if quick else []:
                shutil.rmtree(unwanted)
            yield _against_the_script(title, photos, folder, repeats=1, most=0.85)
    else:
        yield ["Set FROZENCAL_DATASETS to time 3,000 photos."]


def _against_the_script(
    title: str, photos: Path, folder: Path, repeats: int, most: float
) -> list[str]:
    script = Path(__file__).with_name("plain_encoding.py")
    tasks = {
        "ours": lambda: _workflow(ROOT, folder / "images", "--config", f"images={photos}"),
        "script": lambda: run_python(script, photos, folder / "plain.npz"),
    }
    ours, plain = interleaved(tasks, repeats, warm_up=False).values()
    return [
        f"{len(list(photos.glob('*/*'))):,} of {title}",
        race_in_words(folder / "images/results" / photos.name),
        *(f"{ours:.0f} s", f"{plain:.0f} s", against(ours / plain, "{:.2f}x", most=most)),
    ]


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
    run_workflow(folder, *arguments, checkout=checkout)


if __name__ == "__main__":
    run(main)

"""A second dry run on a large unchanged dataset, against one on a small dataset."""

import io
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from frozencal.config.checks import SCRIPTS
from frozencal.data.survey import CLOCK_TICK_NS
from tests.benchmarks.timing import against, interleaved, print_table, run

SMALL, LARGE = 200, 200_000


def main(quick: bool = False) -> None:
    large, rows = 5000 if quick else LARGE, []
    for kind, write in {"Label table": _write_table, "Feature file": _write_features}.items():
        with tempfile.TemporaryDirectory() as scratch:
            tasks = {}
            for size in (SMALL, large):
                folder = Path(scratch, str(size))
                folder.mkdir()
                tasks[str(size)] = partial(_dry_run, folder, write(folder, size))
            time.sleep(CLOCK_TICK_NS / 1e9)  # a file that was only just written is not trusted
            few, many = interleaved(tasks, repeats=1 if quick else 5).values()
        rows.append([kind, f"{few:.2f}", f"{many:.2f}", against(many / few, "{:.2f}x", most=2)])
    header = ["Source", f"{SMALL} rows (s)", f"{large:,} rows (s)", "Ratio"]
    print_table("A second dry run", header, rows)


def _write_table(folder: Path, size: int) -> str:
    """Each row has a file of its own. A dry run decodes none, so they can all be alike."""
    image = io.BytesIO()
    Image.new("RGB", (4, 4)).save(image, "PNG")
    names = [f"images/{row // 1000}/{row}.png" for row in range(size)]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(image.getvalue())
    lines = [f"{name},class{row % 10}\n" for row, name in enumerate(names)]
    (folder / "labels.csv").write_text("".join(["path,label\n", *lines]))
    return "labels.csv"


def _write_features(folder: Path, size: int) -> str:
    values = np.random.default_rng(0).random((size, 16), np.float32)
    np.savez(folder / "features.npz", x=values, y=np.arange(size) % 10)
    return "features.npz"


def _dry_run(folder: Path, source: str) -> None:
    command = ["-c", "from frozencal.cli import main; main()", "-n", "--config", f"images={source}"]
    environment = os.environ | {"PYTHONPATH": str(SCRIPTS)}
    subprocess.run(
        [sys.executable, *command],
        cwd=folder,
        env=environment,
        check=True,
        stdout=subprocess.DEVNULL,
    )


if __name__ == "__main__":
    run(main)

"""A whole cell job on next to no data, against a process that only imports torch."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from frozencal.config.locations import SCRIPTS
from frozencal.records.features import Examples
from frozencal.storage.features import write_features
from tests.benchmarks.timing import against, interleaved, print_table, run

RECIPE = {"epochs": 1, "batch_size": 64, "patience": 5, "weight_decay": 1e-4, "select_on": "ece"}


def main(quick: bool = False) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        commands = {
            "bare": ["-c", "import torch"],
            # A job skips the interpreter's teardown, so this import does too.
            "bare, no teardown": ["-c", "import os, torch; os._exit(0)"],
            "cell": [str(_cell_script(folder))],
        }
        times = interleaved(
            {key: lambda command=command: _python(command) for key, command in commands.items()},
            repeats=2 if quick else 9,
        )
    cell = times.pop("cell")
    print_table(
        f"Start-up of a cell job ({cell:.2f} s)",
        ["Against", "Seconds", "Ratio"],
        [
            [
                f"`{commands[key][1]}`",
                f"{seconds:.2f}",
                against(cell / seconds, "{:.2f}x", most=1.3),
            ]
            for key, seconds in times.items()
        ],
    )


def _cell_script(folder: Path) -> Path:
    """The rule's own script, behind a preamble like Snakemake's."""
    rows, features = np.arange(64), folder / "features.safetensors"
    examples = Examples([*map(str, rows)], rows % 4, rows, rows % 5, list("abcd"))
    write_features(features, np.random.default_rng(0).random((64, 8), np.float32), 8, examples)
    arguments = {
        **{"train": features, "val": features, "variant": "1L", "method": "v1", "seed": 1},
        **{"grid": {"lr": [1e-3], "gamma": [2.0], "tau": [2.0]}, "recipe": RECIPE},
    }
    job = SimpleNamespace(
        scriptdir=str(SCRIPTS),
        log=[folder / "log"],
        output=[folder / "cell.parquet"],
        params=SimpleNamespace(arguments=arguments),
    )
    preamble = f"""
import contextlib, pickle
with contextlib.suppress(ImportError):
    import snakemake.iocontainers, snakemake.logging
snakemake = pickle.loads({pickle.dumps(job)})
"""
    script = folder / "cell.py"
    script.write_text(preamble + (SCRIPTS / "probe_cell.py").read_text())
    return script


def _python(arguments: list[str]) -> None:
    subprocess.run(
        [sys.executable, *arguments], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )


if __name__ == "__main__":
    run(main)

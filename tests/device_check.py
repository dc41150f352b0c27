"""Test and time heads, prompts and encoding on the best device at hand, in under 8 minutes.

It needs no Snakemake and no network. Run it from the repository's root.
"""

import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from tests.benchmarks.timing import print_table, run

ROOT = Path(__file__).parents[1]
TOTAL_SECONDS, MOST_SECONDS_A_PART = 460, 150


@dataclass(frozen=True)
class Part:
    title: str
    needs: tuple[str, ...]  # modules that a bare GPU machine may lack
    arguments: tuple[str, ...]  # of Python


def tests(title, needs, *targets):
    return Part(title, ("pytest", *needs), ("-m", "pytest", "-q", "-rs", "--tb=short", *targets))


def speed(title, needs, name, quick):
    return Part(title, needs, ("-m", "tests.devices.speed", name, *["--quick"] * quick))


def parts(quick):
    """The tests come first, in case a slow machine runs out of time."""
    sweep = "tests/unit/probing/test_sweep.py::test_float32_on_each_device_follows_float64"
    return [
        tests("Heads follow float64", (), sweep, "tests/devices/check_heads.py"),
        tests("Prompts equal transformers'", ("transformers",), "tests/devices/check_prompts.py"),
        tests(
            "Encoding equals the libraries'",
            ("timm", "transformers"),
            "tests/devices/check_encoding.py",
        ),
        speed("Speed of heads", ("pydantic", "yaml"), "heads", quick),
        speed("Speed of prompts", ("transformers",), "prompts", quick),
        speed("Speed of encoding", ("timm", "torchvision", "transformers"), "encoding", quick),
        tests(
            "Prompts equal open_clip's",
            ("open_clip",),
            "tests/unit/prompting/test_text_path.py",
            "-k",
            "real_towers",
        ),
    ]


def attempt(part, seconds):
    """Run a part in a process of its own, so that a crash or a full card spoils no other."""
    if missing := [name for name in part.needs if not find_spec(name)]:
        return f"skipped: needs {', '.join(missing)}"
    if seconds <= 0:
        return "FAILED: no time left"
    print(f"\n{part.title} ...", flush=True)
    paths = [str(ROOT / "scripts"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, *part.arguments]
    try:
        finished = subprocess.run(command, cwd=ROOT, env=environment, timeout=seconds)
    except subprocess.TimeoutExpired:
        return "FAILED: out of time"
    return "FAILED" if finished.returncode else "passed"


def describe_device():
    sys.path.insert(0, str(ROOT / "scripts"))
    import torch

    from frozencal.devices import pick_device

    # A card that PyTorch cannot use stops the check, where "auto" would go on with the CPU.
    device = pick_device("cuda" if torch.cuda.device_count() else "auto")
    name = f"{device.type.upper()}, {platform.machine()}"
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        name = f"{card.name}, {card.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}"
    return f"{name}, torch {version('torch')}, {torch.get_num_threads()} CPU threads"


def main(quick: bool = False) -> None:
    deadline = time.monotonic() + TOTAL_SECONDS
    device, rows = describe_device(), []
    print(device, flush=True)
    for part in parts(quick):
        start = time.monotonic()
        result = attempt(part, min(MOST_SECONDS_A_PART, deadline - start))
        rows.append([part.title, result, f"{time.monotonic() - start:.0f}"])
    print_table(f"Device check: {device}", ["Part", "Result", "Seconds"], rows)
    sys.exit(any(result.startswith("FAILED") for _, result, _ in rows))


if __name__ == "__main__":
    run(main)

"""Runs the workflow as a user does, in a folder of its own."""

import atexit
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from frozencal.config.loading import overlay
from frozencal.files import FINGERPRINTS, write_text
from frozencal.spreadsheets import read_csv
from frozencal.workflow.experiment import Planner
from tests.unit.backbones.tiny import write_tiny_checkpoint
from tests.workflow.preloaded_python import preloaded_python

ROOT = Path(__file__).resolve().parents[2]
WORKFLOW_PARTS = ("Snakefile", "config", "envs", "profiles", "rules", "scripts")

TARGETS_WITHOUT_CORES = {"plan", "clean", "artifact"}  # as the docs write them

TINY_CNN = {"library": "cifar", "model": "resnet8", "checkpoint": "tiny.safetensors"}
TINY_CLIP = {"library": "open_clip", "model": "miniature", "checkpoint": "clip"}

# What the first run remembered of the source. It spares each new project two seconds of parsing.
_PARSED_CODE = []

PUBLISHING = {
    "describe_experiment",
    "link_features",
    "link_logits",
    "write_tables",
    "draw_figures",
    "write_report",
    "export_models",
}


@dataclass
class Outcome:
    status: int
    text: str

    @property
    def jobs(self):
        """(rule, label) of each job that ran, or that a dry run would run."""
        ran = re.findall(r"^\[ *\d+/\d+\] (\w+) (.+)$", self.text, re.M)
        planned = re.findall(
            r"^ *(?:local)?rule (\w+):\n(?:    .*\n)*? +wildcards: \w+=(.+)$", self.text, re.M
        )
        return ran + [(rule, re.sub(r"-[0-9a-f]{12}.*$", "", name)) for rule, name in planned]

    @property
    def rules(self):
        return Counter(rule for rule, _ in self.jobs)

    def labels(self, rule):
        return sorted(label for name, label in self.jobs if name == rule)


@dataclass
class LiveRun:
    process: subprocess.Popen

    def wait_for(self, text=r"^\[ *\d+/\d+\]", times=1):
        """Read until so many lines match, by default those of finished jobs. False at the end."""
        matching = (line for line in self.process.stdout if re.search(text, line))
        return len(list(islice(matching, times))) == times

    def send(self, number):
        """Signal the run and its jobs, as a terminal does."""
        os.killpg(self.process.pid, number)

    def finish(self):
        text = self.process.stdout.read()
        return Outcome(self.process.wait(), text)


class Project:
    """A working directory with a config, and optionally a private copy of the workflow."""

    def __init__(self, folder, config=None):
        self.folder, self.config = Path(folder), config
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def workflow(self):
        private = self.folder / "workflow_copy"
        return private if private.exists() else ROOT

    def copy_to(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True)
        return Project(folder, self.config)

    def change(self, **changes):
        self.config = overlay(self.config, changes)

    def source(self, path):
        """A file of the workflow, in a copy that may be edited."""
        private = self.folder / "workflow_copy"
        if not private.exists():
            private.mkdir()
            for part in WORKFLOW_PARTS:
                copy = shutil.copytree if (ROOT / part).is_dir() else shutil.copy
                copy(ROOT / part, private / part)
        return private / path

    def command(self, *arguments, snakefile=None, python=sys.executable):
        command = [python, "-m", "snakemake", *map(str, arguments)]
        if not TARGETS_WITHOUT_CORES & set(arguments):
            command += ["--cores", "2"]
        snakefile = self.folder / snakefile if snakefile else self.workflow / "Snakefile"
        command += ["-s", str(snakefile), "-d", str(self.folder)]
        if self.config is not None:
            (self.folder / "mine.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
            command += ["--configfile", str(self.folder / "mine.yaml")]
        return command

    def run(self, *arguments, check=True, variables=None, snakefile=None, **options):
        """Variables that Python reads as it starts need the real interpreter."""
        is_real = any(name.startswith("PYTHON") for name in variables or {})
        python = sys.executable if is_real else quick_python()
        parsed = self.folder / FINGERPRINTS / "code.json"
        # A run that should fail, or that starts cold, gets its folder untouched.
        if _PARSED_CODE and check and not is_real and not parsed.exists():
            write_text(parsed, _PARSED_CODE[0])
        done = subprocess.run(
            self.command(*arguments, snakefile=snakefile, python=python),
            cwd=self.folder.parent,
            env=environment() | (variables or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1200,
            **options,
        )
        assert not (check and done.returncode), done.stdout[-6000:]
        if not _PARSED_CODE and parsed.exists():
            _PARSED_CODE.append(parsed.read_text())
        return Outcome(done.returncode, done.stdout)

    @contextmanager
    def running(self, *arguments, variables=None):
        """A live run in a session of its own, which is killed if the block leaves it alive."""
        with subprocess.Popen(
            self.command(*arguments),
            cwd=self.folder.parent,
            env=environment() | (variables or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield LiveRun(process)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def dry_run(self, *arguments):
        return self.run(*arguments, "--dry-run")

    def plan(self):
        """The plan of the whole experiment, made in this process."""
        self.command()
        with chdir(self.folder):
            return Planner(self.config, ["mine.yaml"]).plans.plans[""]

    def results(self, name=None):
        return self.folder / "results" / (name or self.config["name"])

    def table(self, table, name=None):
        return read_csv(self.results(name) / "tables" / f"{table}.csv")

    def contents(self, part="tables", name=None):
        files = sorted((self.results(name) / part).glob("[!.]*"))
        assert files
        return {file.name: file.read_bytes() for file in files}

    def log_of(self, pattern):
        logs = (self.folder / "results/cache/logs").glob(f"{pattern}-*.log")
        return max(logs, key=lambda log: log.stat().st_mtime_ns).read_text()


@cache
def quick_python():
    """Started on first use, and ended with this process."""
    # Benchmarks must time the real interpreter, and only Linux forks safely.
    if "PYTEST_CURRENT_TEST" not in os.environ or sys.platform != "linux":
        return sys.executable
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    return until_exit.enter_context(preloaded_python(environment()))


def environment():
    """Offline, so that no test can come to depend on a download."""
    quick = {"PYTHONDONTWRITEBYTECODE": "", "OMP_NUM_THREADS": "1"}
    return os.environ | quick | {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}


def write_image(path, label, seed):
    """A noisy picture whose tint gives its class away, though not always."""
    rng = np.random.default_rng([label, seed])
    tint = 110 + 45 * np.eye(3)[label % 3] + rng.normal(0, 16, 3)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = (tint + rng.normal(0, 25, (32, 32, 3))).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(path)


def write_class_folders(folder, classes=("cat", "dog", "eel"), sizes=None):
    seed = 0
    for split, count in (sizes or {"train": 20, "val": 10, "test": 10}).items():
        for label, name in enumerate(classes):
            for index in range(count):
                seed += 1
                write_image(folder / split / name / f"{index:02d}.png", label, seed)


def write_feature_file(path, *, rows=(300, 150, 150), width=8, shares=(0.4, 0.3, 0.3), gap=1.5):
    rng, arrays = np.random.default_rng(0), {}
    for split, count in zip(("train", "val", "test"), rows, strict=True):
        labels = rng.choice(len(shares), count, p=shares)
        values = rng.normal(size=(count, width)) + gap * np.eye(len(shares), width)[labels]
        arrays |= {f"{split}_x": values.astype(np.float32), f"{split}_y": labels}
    np.savez(path, **arrays)


def small_project(folder):
    """The least that passes through every stage of the probing track."""
    config = {
        "name": "mine",
        "datasets": {"pets": {"folder": "pets"}},
        "backbones": {"cnn": TINY_CNN},
        "probing": {
            "settings": ["pets/cnn"],
            "variants": ["1L"],
            "methods": ["ce", "mixup"],
            "seeds": [1],
            "learning_rates": [0.1],
        },
        "analysis": {"resamples": 100},
    }
    project = Project(folder, config)
    write_class_folders(project.folder / "pets")
    write_tiny_checkpoint(project.folder / "tiny.safetensors")
    return project


def features_project(folder):
    """The quickest experiment that trains and exports a model."""
    config = {
        "name": "mine",
        "datasets": {"blobs": {"features": "blobs.npz"}},
        "probing": {
            "settings": ["blobs/precomputed"],
            "variants": ["1L"],
            "methods": ["ce"],
            "seeds": [1],
            "learning_rates": [0.1],
            "epochs": 3,
        },
        "analysis": {"resamples": 100, "calibrators": ["ts"]},
    }
    project = Project(folder, config)
    write_feature_file(project.folder / "blobs.npz")
    return project

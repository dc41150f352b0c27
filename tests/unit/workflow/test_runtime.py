import os
import subprocess
import sys

import pytest

from frozencal.config.checks import SCRIPTS
from frozencal.workflow.live_runs import RUNS


def start(code, tmp_path, **variables):
    """A process that runs `code`, prints one line, and lives until its input closes."""
    process = subprocess.Popen(
        [sys.executable, "-c", f"import os, sys\n{code}\nsys.stdout.flush()\nsys.stdin.read()"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(SCRIPTS), "TMPDIR": str(tmp_path), **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    return process, process.stdout.readline().strip()


def test_jobs_spread_over_the_gpus_and_a_killed_one_frees_its_place(tmp_path):
    code = (
        "from frozencal.workflow.worker import claim_gpu; claim_gpu();"
        "print(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    jobs = [start(code, tmp_path, CUDA_VISIBLE_DEVICES="2,5") for _ in range(4)]
    assert [gpu for _, gpu in jobs] == ["2", "5", "2", "5"]
    jobs[1][0].kill()
    jobs[1][0].wait()
    jobs.append(start(code, tmp_path, CUDA_VISIBLE_DEVICES="2,5"))
    assert jobs[-1][1] == "5"
    for process, _ in jobs:
        process.communicate()


CLAIM = """
from frozencal.errors import InputError
from frozencal.workflow.live_runs import LiveRun
try:
    LiveRun().claim({reads}, {writes})
    print("started")
except InputError as error:
    print(error)
"""
FLOCKS = {
    "works": "",
    "is missing": "import fcntl\ndef flock(*_): raise OSError(38, 'no')\nfcntl.flock = flock",
    "sees nobody": "import fcntl\nfcntl.flock = lambda *_: None",
}
ELSEWHERE = """
import pathlib, socket, frozencal.workflow.live_runs as runs
socket.gethostname, runs._BOOT_ID = lambda: "node7", pathlib.Path("none")
"""


@pytest.fixture
def claim(tmp_path):
    """Start a run that claims some files. Return its process and what it was told."""
    started = []

    def claim(reads="", writes="", before=""):
        started.append(start(before + CLAIM.format(reads=[*reads], writes=[*writes]), tmp_path))
        return started[-1]

    yield claim
    for process, _ in started:
        process.kill()
        process.wait()


def test_runs_clash_only_over_a_file_that_one_of_them_makes(claim):
    assert claim(reads="a", writes="b")[1] == "started"
    assert claim(reads="a", writes="c")[1] == "started"
    assert "both need b" in claim(reads="b", writes="d")[1]
    assert "both need a" in claim(writes="a")[1]
    assert "both need the cache" in claim(writes="*")[1]
    assert claim(writes="d")[1] == "started"  # a run that was refused holds nothing


@pytest.mark.parametrize("flock", FLOCKS)
def test_a_live_run_keeps_its_claim_and_a_killed_one_loses_it(claim, tmp_path, flock):
    first, _ = claim(writes="a", before=FLOCKS[flock])
    [folder] = (tmp_path / RUNS).iterdir()

    assert f"is alive in this folder (process {first.pid}" in claim("a", "", FLOCKS[flock])[1]
    assert folder.exists()

    first.kill()
    assert claim(writes="a", before=FLOCKS[flock])[1] == "started"
    assert not folder.exists()


def test_a_run_that_cannot_be_seen_from_this_machine_is_not_taken_for_dead(claim, tmp_path):
    claim(writes="a", before=ELSEWHERE + FLOCKS["sees nobody"])
    [folder] = (tmp_path / RUNS).iterdir()

    told = claim(writes="a")[1]

    assert "may be alive" in told
    assert f"delete {folder.relative_to(tmp_path)}." in told
    assert claim(writes="b")[1] == "started"
    assert (folder / "claim.json").exists()

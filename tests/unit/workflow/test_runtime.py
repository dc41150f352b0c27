import os
import subprocess
import sys

from frozencal.config.checks import SCRIPTS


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


def test_locks_are_released_only_when_no_other_run_is_alive(tmp_path):
    code = "from frozencal.workflow.run import *; release_stale_locks(); mark_alive(); print(1)"
    first, _ = start(code, tmp_path)
    locks = tmp_path / ".snakemake/locks"
    locks.mkdir()

    start(code, tmp_path)[0].communicate()
    assert locks.exists()

    first.kill()
    first.communicate()
    start(code, tmp_path)[0].communicate()
    assert not locks.exists()

import subprocess
import sys

import pytest

from frozencal.config.checks import SCRIPTS

# Twelve jobs of 0.3 s on one core, so that jobs are waiting for over three seconds.
SNAKEFILE = f"""
import sys
sys.path.insert(0, {str(SCRIPTS)!r})
from frozencal.workflow.snakemake_internals import Internals

rule all:
    input: expand("{{job}}.done", job=range(12))

rule wait:
    output: touch("{{job}}.done")
    shell: "sleep 0.3"

onstart:
    Internals(workflow).drop_default_rate_limit()
"""


@pytest.mark.parametrize("limit", [[], ["--max-jobs-per-timespan", "99/1s"]])
def test_the_scheduler_looks_once_a_job_unless_the_user_set_a_rate(tmp_path, limit):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    command = [sys.executable, "-m", "snakemake", "-c1", "--scheduler", "greedy", "--verbose"]

    done = subprocess.run([*command, *limit], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    passes = done.stderr.count("Resources before job selection")
    assert passes > 13 if limit else passes == 13

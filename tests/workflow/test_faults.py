"""Kills, full disks and damaged files end in the undisturbed tables, or name the file."""

import os
import re
import resource
import shutil
import signal
import subprocess
from itertools import cycle, islice

import pytest

from tests.workflow.harness import environment, small_project

pytestmark = pytest.mark.xdist_group("faults")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    project = small_project(tmp_path_factory.mktemp("undisturbed") / "project")
    project.run()
    return project


def killed_after(project, jobs, delay):
    """Kill a run `delay` seconds after so many jobs have ended. False if it ends by itself."""
    with subprocess.Popen(
        project.command(),
        env=environment(),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        ended = (line for line in process.stderr if re.match(r"\[ *\d+/\d+\]", line))
        list(islice(ended, jobs))
        try:
            assert process.wait(delay) == 0
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return True
    return False


def test_a_fresh_run_killed_again_and_again_ends_with_the_same_tables(undisturbed, tmp_path):
    project, delays = small_project(tmp_path / "project"), cycle([0.05, 0.15, 0.3])
    kills = 0
    while not (project.results() / "tables/summary.txt").exists():
        assert kills < 20
        assert killed_after(project, 2, next(delays)) or (project.results() / "tables").exists()
        kills += 1

    project.run()

    assert kills >= 4
    assert project.contents() == undisturbed.contents()


def test_remaking_a_cached_file_still_leads_on_to_what_is_missing(undisturbed, tmp_path):
    """This is also how Snakemake treats a job that was killed just as it had written its file."""
    project = undisturbed.copy_to(tmp_path / "project")
    project.change(analysis={"alpha": 0.01})

    planned = project.dry_run("--forcerun", "fit_probes").rules

    assert {"fit_probes", "score_study", "write_tables"} <= set(planned)


def test_a_full_disk_is_named_and_the_next_run_recovers(undisturbed, tmp_path):
    project = undisturbed.copy_to(tmp_path / "project")
    shutil.rmtree(project.results())
    for stage in ("weights", "features", "shards", "predictions", "scores", "significance"):
        shutil.rmtree(project.folder / "results/cache" / stage)

    def no_room_for_weights():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    failed = project.run(check=False, preexec_fn=no_room_for_weights)

    assert failed.status == 1
    assert "no room on the disk for results/cache/weights/cnn-" in failed.text
    assert "Traceback" not in failed.text
    project.run()
    assert project.contents() == undisturbed.contents()


def test_a_truncated_table_is_named_and_remade(undisturbed, tmp_path):
    project = undisturbed.copy_to(tmp_path / "project")
    project.dry_run("--config", "note=another plan in between")
    os.truncate(project.results() / "tables/probing.csv", 300)

    assert "results/mine/tables/probing.csv is not as" in project.run().text

    assert project.contents() == undisturbed.contents()


@pytest.mark.parametrize(
    ("stage", "reader"),
    [("cells", "select_probes"), ("features", "predict_study"), ("scores", "compare_study")],
)
def test_a_truncated_cached_file_is_named(undisturbed, tmp_path, stage, reader):
    project = undisturbed.copy_to(tmp_path / "project")
    cache = project.folder / "results/cache"
    damaged = min(file for file in (cache / stage).rglob("*") if file.is_file())
    os.truncate(damaged, damaged.stat().st_size - 9)

    failed = project.run("--forcerun", reader, check=False)

    assert failed.status == 1
    assert f"{damaged.relative_to(project.folder)} is damaged" in failed.text
    assert "Traceback" not in failed.text


def test_code_edited_during_a_run_stops_it_and_caches_nothing(undisturbed, tmp_path):
    project = undisturbed.copy_to(tmp_path / "project")
    code = project.source("scripts/frozencal/training/objectives.py")
    project.change(probing={"methods": ["ce"], "seeds": [7]})
    with subprocess.Popen(
        project.command(), env=environment(), stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("Job stats" in line for line in process.stderr)
        code.write_text(code.read_text().replace("return logits.cross", "return 9 * logits.cross"))
        told = process.stderr.read()

    assert "objectives.py changed after this run was planned" in told
    assert "may be from an earlier run" in told
    assert not list((project.folder / "results/cache/cells").rglob("seed7*"))

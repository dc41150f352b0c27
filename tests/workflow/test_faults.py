"""Kills, full disks and damaged files end in the undisturbed tables, or name the file."""

import os
import resource
import shutil
import signal
import subprocess

import pytest

from tests.workflow.harness import environment, small_project

pytestmark = pytest.mark.xdist_group("faults")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    project = small_project(tmp_path_factory.mktemp("undisturbed") / "project")
    project.run()
    return project


def kill_after(project, rule):
    """Start a run, and kill it and its jobs as soon as a job of `rule` ends and others begin."""
    with subprocess.Popen(
        project.command(),
        env=environment(),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert any(f"] {rule} " in line for line in process.stderr)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        os.killpg(process.pid, signal.SIGKILL)


def test_a_fresh_run_killed_at_every_stage_ends_with_the_same_tables(undisturbed, tmp_path):
    project = small_project(tmp_path / "project")
    stages = ["store_weights", "extract_features", "probe_cell", "fit_probes"]
    for rule in [*stages, "describe_experiment", "write_tables"]:
        kill_after(project, rule)

    project.run()

    assert project.contents() == undisturbed.contents()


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

"""Kills, full disks and damaged files end in the undisturbed tables, or name the file."""

import os
import re
import resource
import shutil
import signal
import time

import pytest

from frozencal import load_model
from tests.workflow.harness import PUBLISHING, Project, small_project

pytestmark = pytest.mark.xdist_group("faults")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """Its jobs start cold, so each stage has to import all that it needs."""
    project = small_project(tmp_path_factory.mktemp("undisturbed") / "project")
    project.run(variables={"FROZENCAL_COLD": "1", "PYTHONHASHSEED": "1"})
    return project


def test_warm_runs_killed_again_and_again_end_with_the_bytes_of_a_cold_one(undisturbed, tmp_path):
    project = small_project(tmp_path / "project")
    for kill, delay in enumerate([0.05, 0.15, 0.3]):
        with project.running(variables={"PYTHONHASHSEED": str(2 + kill)}) as run:
            assert run.wait_for(times=4)
            time.sleep(delay)
            run.send(signal.SIGKILL)

    last = project.run(variables={"PYTHONHASHSEED": "9"})

    assert not {"build_manifest", "store_weights", "extract_features"} & set(last.rules)
    assert project.contents() == undisturbed.contents()


def test_remaking_a_cached_file_still_leads_on_to_what_is_missing(undisturbed, tmp_path):
    """This is also how Snakemake treats a job that was killed just as it had written its file."""
    project = undisturbed.copy_to(tmp_path / "project")
    project.change(analysis={"alpha": 0.01})

    planned = project.dry_run("--forcerun", "fit_probes").rules

    assert {"fit_probes", "score_study", "write_tables"} <= set(planned)


def test_remaking_a_deleted_input_retrains_no_finished_cell(undisturbed, tmp_path):
    project = undisturbed.copy_to(tmp_path / "project")
    for stage in ("weights", "features"):
        shutil.rmtree(project.folder / "results/cache" / stage)
    project.change(probing={"seeds": [1, 77], "validation": "split"})
    missing = [job for job in project.plan().jobs if not (project.folder / job.output).exists()]

    planned = project.dry_run().rules

    assert planned["probe_cell"] == sum(job.rule == "probe_cell" for job in missing) > 0
    assert not {"prompt_cell", "encode_part"} & set(planned)


def test_forcing_everything_still_encodes_in_the_encoding_jobs(undisturbed, tmp_path):
    project = undisturbed.copy_to(tmp_path / "project")
    for stage in ("shards", "encoded_parts"):
        shutil.rmtree(project.folder / "results/cache" / stage)
    encoding = sum(job.rule == "encode_part" for job in project.plan().jobs)

    assert project.dry_run("--forceall").rules["encode_part"] == encoding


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
    files = (file for file in (cache / stage).rglob("*") if file.is_file())
    damaged = min(file for file in files if not file.name.startswith(("damaged", "rehearsed")))
    os.truncate(damaged, damaged.stat().st_size - 9)

    failed = project.run("--forcerun", reader, check=False)

    assert failed.status == 1
    assert f"{damaged.relative_to(project.folder)} is damaged" in failed.text
    assert "Traceback" not in failed.text


def test_code_edited_during_a_run_stops_it_and_caches_nothing(undisturbed, tmp_path):
    project = undisturbed.copy_to(tmp_path / "project")
    code = project.source("scripts/frozencal/probing/objectives.py")
    project.change(probing={"methods": ["ce"], "seeds": [7]})
    with project.running() as run:
        assert run.wait_for("Job stats")
        code.write_text(code.read_text().replace("return logits.cross", "return 9 * logits.cross"))
        told = run.finish().text

    assert "objectives.py changed after this run was planned" in told
    assert "may be from an earlier run" in told
    assert not list((project.folder / "results/cache/cells").rglob("seed7*"))


def test_the_last_good_model_outlasts_a_failure_and_a_kill_in_its_export(undisturbed, tmp_path):
    project = undisturbed.copy_to(tmp_path / "project")
    project.change(analysis={"target_error": 0.2})
    model = project.results() / "models/pets"
    [weights] = project.folder.glob("results/cache/weights/*")
    whole = weights.read_bytes()

    weights.write_bytes(whole[:-9])
    assert "Failed: export_models" in project.run(check=False).text
    assert load_model(model).promise.target_error == 0.05
    assert not (project.results() / "outdated").exists()

    weights.write_bytes(whole)
    code = project.source("scripts/frozencal/workflow/model.py")
    text, writing = code.read_text(), "write_model(folder,"
    code.write_text(text.replace(writing, f"__import__('os').killpg(0, 9); {writing}"))
    with project.running() as run:
        assert run.finish().status == -signal.SIGKILL
    assert load_model(model).promise.target_error == 0.05

    code.write_text(text)
    told = project.run().text
    assert load_model(model).promise.target_error == 0.2
    [kept] = re.findall(r"The earlier results/mine/models/pets was moved to (.+)", told)
    assert load_model(project.folder / kept).promise.target_error == 0.05


def test_a_run_outlasts_a_second_run_and_hard_links_and_prints_no_escape(tmp_path):
    """Three faults in one run, since a run from nothing is slow."""
    project = small_project(tmp_path / "project")
    for split in ("train", "val", "test"):
        (project.folder / f"pets/{split}/cat").rename(project.folder / f"pets/{split}/\x1b[2Jcat")
    second = Project(project.folder, project.config | {"name": "second"})

    with project.running() as run:
        assert run.wait_for(r"3 classes \(.*\\x1b\[2Jcat")
        run.send(signal.SIGSTOP)
        refused = second.run(check=False)
        shutil.copytree(project.folder / "pets", tmp_path / "backup", copy_function=os.link)
        os.link(project.folder / "tiny.safetensors", tmp_path / "backup/tiny")
        run.send(signal.SIGCONT)
        finished = run.finish()

    assert refused.status == 1
    assert f"Another run is alive in this folder (process {run.process.pid}" in refused.text
    assert not re.search("Traceback|Exception", refused.text)
    assert finished.status == 0, finished.text
    assert "\x1b" not in finished.text
    assert set(second.dry_run().rules) == PUBLISHING
    assert not list((project.folder / ".snakemake/frozencal.runs").glob("*/claim.json"))

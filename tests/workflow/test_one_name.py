"""Runs, dry runs, changes of config and kills, all under one experiment's name."""

import random
import re
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from frozencal.files import file_digest
from tests.workflow.harness import ROOT, Project, features_project

pytestmark = pytest.mark.xdist_group("one_name")


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """Two configs, each run in an empty folder. Their datasets, and so their models, differ."""
    first = features_project(tmp_path_factory.mktemp("first") / "project")
    second = features_project(tmp_path_factory.mktemp("second") / "project")
    second.config["datasets"] = {"renamed": first.config["datasets"]["blobs"]}
    second.change(probing={"settings": ["renamed/precomputed"], "learning_rates": [0.03]})
    for project in (first, second):
        project.run()
    assert first.contents() != second.contents()
    return first, second


@pytest.fixture
def project(fresh, tmp_path):
    """The first config's folder, with the second's cache too, so that little is left to compute."""
    project = fresh[0].copy_to(tmp_path / "project")
    cache = "results/cache"
    shutil.copytree(fresh[1].folder / cache, project.folder / cache, dirs_exist_ok=True)
    return project


def heads(project):
    """The exported models that can still be found, in place or set aside."""
    return {file_digest(file) for file in project.results().rglob("models/*/head.safetensors")}


def files_under(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in files}


def test_a_dry_run_during_a_live_run_leaves_no_stale_tables(fresh, project):
    first, second = fresh
    project.config = second.config
    with project.running() as run:
        assert run.wait_for(r"\] write_tables")
        run.send(signal.SIGSTOP)
        before = files_under(project.results()) | files_under(project.folder / ".snakemake")
        assert "write_tables" in Project(project.folder, first.config).dry_run().rules
        assert before.items() <= files_under(project.folder).items()
        servers = [process for process in psutil.process_iter() if serves(process, project)]
        run.send(signal.SIGINT)
        run.send(signal.SIGCONT)
        interrupted = run.finish()
        assert servers
        assert not any(map(lives_on, servers))

    assert interrupted.status != 0
    [line] = re.findall(r"^(?!\[ *\d+/|The earlier ).+$", interrupted.text, re.M)
    assert line.startswith("Interrupted.")

    project.config = first.config
    project.run()
    assert project.contents() == first.contents()


def serves(process, project):
    """Whether it is a warm server of this project, or a job that one has forked."""
    try:
        return "--serve" in process.cmdline() and Path(process.cwd()) == project.folder
    except psutil.Error:
        return False


def lives_on(process):
    _, alive = psutil.wait_procs([process], timeout=20)
    return bool(alive) and process.status() != psutil.STATUS_ZOMBIE


def test_a_model_that_is_no_longer_made_is_set_aside_with_the_users_files(fresh, project):
    (project.results() / "models/blobs/notes.txt").write_text("mine")
    project.config = fresh[1].config

    told = project.run().text

    [moved] = project.results().glob("outdated/*/models/blobs")
    assert f"models/blobs was moved to {moved.relative_to(project.folder)}" in told
    assert (moved / "notes.txt").read_text() == "mine"
    assert heads(project) == heads(fresh[0]) | heads(fresh[1])


def test_any_interleaving_gives_the_configs_own_tables_and_loses_no_model(fresh, project):
    rng, exported = random.Random(16), heads(project)
    endings = [signal.SIGKILL, signal.SIGKILL, signal.SIGINT, None]
    rng.shuffle(endings)
    (wanted, other), is_finished = fresh, True
    for step, ending in enumerate([*endings, None]):
        if is_finished or rng.random() < 0.5:
            wanted, other = other, wanted
        project.config = wanted.config
        with project.running(variables={"PYTHONHASHSEED": str(step)}) as run:
            if run.wait_for(times=rng.randint(1, 6)):
                run.send(signal.SIGSTOP)
                if rng.random() < 0.5:
                    Project(project.folder, other.config).dry_run()
                run.send(ending or signal.SIGCONT)
                run.send(signal.SIGCONT)
            outcome = run.finish()

        assert ending or outcome.status == 0, outcome.text
        if is_finished := outcome.status == 0:
            assert project.contents() == wanted.contents()
            exported |= heads(wanted)
        assert exported <= heads(project)


def test_the_docs_example_of_a_users_own_rule(project):
    docs = (ROOT / "docs/extending.md").read_text()
    snakefile, script = re.findall(r"```(?:snakemake|py)\n(.*?)```", docs, re.S)
    (project.folder / "my.smk").write_text(snakefile.replace("CHECKOUT", str(ROOT)))
    (project.folder / "margins.py").write_text(script.replace("pets/cnn", "blobs/precomputed"))

    profile = ROOT / "profiles/default"
    outcome = project.run("margins", "--workflow-profile", profile, snakefile="my.smk")

    assert not {"probe_cell", "write_tables"} & set(outcome.rules)
    rows = (project.results() / "margins.csv").read_text().splitlines()
    assert (rows[0], len(rows)) == ("id,length,margin", 151)

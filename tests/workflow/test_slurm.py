"""The real Slurm plugin, against stand-ins for Slurm's commands."""

import os
import re
import shlex
import shutil

import pytest

from frozencal.workflow.costs import megabytes_allowed, minutes_allowed
from tests.workflow.harness import ROOT, Project, features_project, write_class_folders

pytest.importorskip("snakemake_executor_plugin_slurm")
pytestmark = pytest.mark.xdist_group("slurm")

COMMANDS = {
    # It notes its arguments, runs the job there and then, and notes how that ended.
    "sbatch": """
        echo "$*" >> submitted
        for word; do case $word in --wrap=*) job=${word#--wrap=};; esac; done
        [ -z "$QUEUE_IS_CLOSED" ] || exit 1
        SLURM_JOB_ID=$$ sh -c "$job" >> jobs.log 2>&1 && state=COMPLETED || state=FAILED
        echo "$$|$state" >> states
        echo $$
    """,
    "srun": 'echo step >> steps; while [ "${1#-}" != "$1" ]; do shift; done; exec "$@"',
    "squeue": "cat states 2> /dev/null; true",
    "sinfo": "echo 'all*'",
    "scontrol": "echo 'MinJobAge = 3600 sec'",
    "sacct": "exit 1",
    "scancel": "true",
}
ON_SLURM = (
    *("--profile", ROOT / "profiles/slurm", "--slurm-no-account", "--retries", "0"),
    *("--slurm-status-command", "squeue", "--slurm-init-seconds-before-status-checks", "1"),
    *("--seconds-between-status-checks", "1", "--latency-wait", "1", "--until", "probe_cell"),
)
# A group's jobs run in any order, so the one that fails is whichever comes second.
FRAGILE = """
from pathlib import Path
from frozencal import objective

def loss(name, logits):
    if (first := Path("only_the_first")).exists():
        first.write_text(first.read_text() or name)
        assert first.read_text() == name
    return logits.cross_entropy

@objective
def one(logits):
    return loss("one", logits)

@objective
def two(logits):
    return loss("two", logits)
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The variables under which the stand-ins are found."""
    folder = tmp_path_factory.mktemp("slurm")
    for name, script in COMMANDS.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def with_features(tmp_path_factory):
    project = features_project(tmp_path_factory.mktemp("features") / "project")
    project.run("--until", "import_features")
    return project


@pytest.fixture
def project(with_features, tmp_path):
    return with_features.copy_to(tmp_path / "project")


def test_a_group_of_cells_asks_for_one_gpu_and_the_time_of_all(project, slurm):
    project.change(device="cuda", probing={"seeds": [1, 2, 3, 4, 5, 6], "validation": "split"})
    cells = [job for job in project.plan().jobs if job.rule == "probe_cell"]

    project.run(*ON_SLURM, variables=slurm | {"QUEUE_IS_CLOSED": "1"}, check=False)

    [call] = (project.folder / "submitted").read_text().splitlines()
    options = shlex.split(call.partition("--wrap")[0])
    assert [word for word in options if "gpu" in word and "/" not in word] == ["--gpus=1"]
    assert int(options[options.index("-t") + 1]) == sum(minutes_allowed(c, True) for c in cells)
    assert int(options[options.index("--mem") + 1]) == megabytes_allowed(cells[0], True)


def test_a_failure_in_a_group_loses_none_of_its_finished_cells(project, slurm):
    (project.folder / "fragile.py").write_text(FRAGILE)
    project.change(plugins=["fragile.py"], probing={"methods": ["one", "two"]})
    (first := project.folder / "only_the_first").touch()

    failed = project.run(*ON_SLURM, variables=slurm, check=False)

    [second] = {"one", "two"} - {first.read_text()}
    assert re.search(rf"Failed: probe_cell \S+/{second}/", failed.text)
    assert (project.folder / "steps").read_text().split() == ["step"]  # one start-up for both
    first.unlink()
    shutil.rmtree(project.folder / "results/cache/logs/cells")

    project.run(*ON_SLURM, variables=slurm)

    cache = project.folder / "results/cache"
    assert len(list(cache.glob("cells/**/*.parquet"))) == 2
    assert [log.parent.name for log in cache.glob("logs/cells/**/*.usage.json")] == [second]
    assert not list(cache.glob("spares/**/*.parquet"))


def test_without_a_profile_a_gpu_takes_four_cells_at_once(project):
    project.change(device="cuda")
    two_cards = {"CUDA_VISIBLE_DEVICES": "0,1"}

    with project.running("--until", "probe_cell", variables=two_cards) as run:
        assert run.wait_for(r"Provided resources: gpu_shares\D+8\b")


def test_a_limit_on_jobs_does_not_make_one_machine_a_cluster(project):
    planned = project.run("--jobs", "2", "--verbose", "--until", "probe_cell").text

    assert set(re.findall(r"gpu_shares=(\d+)", planned)) == {"1"}


def test_gathering_and_a_studys_analysis_each_take_one_allocation_without_a_gpu(tmp_path, slurm):
    project = features_project(tmp_path / "project")
    project.change(device="cuda")

    planned = project.run(*ON_SLURM[:-2], "--dry-run", variables=slurm).text

    groups = dict(re.findall(r"Group job (\S+) .*\n((?:\n|    .*\n)+)", planned))
    rules = {name: re.findall(r"rule (\w+):", text) for name, text in groups.items()}
    assert rules["import_features-blobs-precomputed"] == ["import_features"] * 3
    assert {"predict_study", "score_study", "build_model"} <= set(rules["study_analysis"])
    assert [name for name, text in groups.items() if "gpu=1" in text] == ["short_cells"]


def test_a_plan_for_gpus_is_priced_on_a_machine_without_one(project):
    project.change(device="cuda")

    assert "on a GPU*" in project.run("plan").text


def test_a_killed_cell_is_named_without_snakemakes_traceback(project):
    killing = FRAGILE.replace('loss("one", logits)', "os.kill(os.getpid(), 9)") + "import os"
    (project.folder / "fragile.py").write_text(killing)
    project.change(plugins=["fragile.py"], probing={"methods": ["one"]})

    failed = project.run("--until", "probe_cell", check=False).text

    assert re.search(r"The job for \S+/one/\S+ was killed", failed)
    assert "RuleException" not in failed


def test_the_docs_partitions_send_only_jobs_with_a_gpu_to_the_gpus(project, slurm):
    [partitions] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/running.md").read_text(), re.S)
    (project.folder / "partitions.yaml").write_text(partitions)
    project.change(device="cuda")
    [test] = project.folder.glob("results/cache/imported_features/*/*/test-*")
    test.unlink()
    options = ("import_features", "--slurm-partition-config", project.folder / "partitions.yaml")

    project.run(*ON_SLURM, *options, variables=slurm | {"QUEUE_IS_CLOSED": "1"}, check=False)

    calls = [c.partition("--wrap")[0] for c in (project.folder / "submitted").open()]
    sent = {(re.search(r" -p '?(\w+)", call)[1], "--gpus=1" in call) for call in calls}
    assert sent == {("cpu", False), ("gpu", True)}


def test_no_group_holds_jobs_from_both_sides_of_a_race(tmp_path, slurm):
    """Such a group would wait for itself."""
    write_class_folders(tmp_path / "pets", sizes={"train": 6, "test": 2})
    options = ("--dry-run", "--config", "images=pets")

    planned = Project(tmp_path).run(*ON_SLURM[:-2], *options, variables=slurm).text

    for _, text in re.findall(r"Group job (\S+) .*\n((?:\n|    .*\n)+)", planned):
        assert not ("rule score_study" in text and "rule build_model" in text)
        assert not ("/pool-" in text and "/rehearsed-" in text and "rule extract_features" in text)
    assert "rule pick_winner" in planned

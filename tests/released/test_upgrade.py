"""A working folder left by release 0.1.0 repeats no download, encoding or CNN training.

Its dataset's archive is gone, and its link leads nowhere, so a download would fail.
"""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from frozencal.backbones.shards import CachedRows
from frozencal.backbones.views import View
from frozencal.features import read_features
from frozencal.plan import upgrade
from frozencal.plan.cleaning import clean_cache
from tests.released.conftest import unpack
from tests.workflow.harness import Project
from tests.workflow.test_reruns import add_code


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("first"), "980fcc0")


@pytest.fixture
def project(tmp_path):
    folder = unpack(tmp_path / "project", "980fcc0")
    return Project(folder, yaml.safe_load((folder / "old.yaml").read_text()))


def encoded_and_trained(project):
    logs = "".join(log.read_text() for log in project.folder.glob("results/cache/logs/**/*.log"))
    counts = re.findall(r"^encoded (\d+) of", logs, re.M)
    assert counts
    return sum(map(int, counts)), len(re.findall(r"^epoch \d+ of", logs, re.M))


def files_of(project):
    files = (f for f in project.folder.glob("results/**/*") if "fingerprints" not in f.parts)
    return {file: file.read_bytes() for file in files if file.is_file()}


def test_both_configs_that_ran_there_repeat_nothing_even_after_cleaning(project, released):
    before = files_of(project)
    planned = project.dry_run("artifact", "shapes/cnn", "results/old/report.html")
    assert "download_dataset" not in planned.rules
    assert files_of(project) == before

    project.run()

    # That release encoded the 12 shots only as augmented views.
    assert encoded_and_trained(project) == (12, 0)
    for table in ("probing", "prompting"):
        then = pd.read_csv(released / f"results/old/tables/{table}.csv")
        now = pd.read_csv(project.results() / f"tables/{table}.csv")
        keys = ["dataset", "method", "seed", "eval_set"]
        both = then.merge(now, on=keys)
        assert len(both) == len(then)
        np.testing.assert_allclose(both["nll_y"], both["nll_x"], atol=1e-4)

    project.run("clean")
    shutil.rmtree(project.folder / "results/cache/logs")
    project.config = yaml.safe_load((project.folder / "earlier.yaml").read_text())
    project.run("--until", "extract_features")

    assert encoded_and_trained(project) == (0, 0)


def test_an_edit_that_changes_the_features_adopts_no_shard(project, released):
    file = project.source("scripts/frozencal/backbones/encoder.py")
    file.write_text(file.read_text().replace("return final.float()", "return 2 * final.float()"))
    project.change(probing={"settings": ["shapes/cnn"]}, prompting={"settings": []})

    project.run("--until", "extract_features")

    assert encoded_and_trained(project) == (90, 0)
    [old] = released.glob("results/cache/features/shapes/cnn/test-*")
    [new] = (
        f
        for f in project.folder.glob("results/cache/features/shapes/cnn/test-*")
        if f.name != old.name
    )
    then, now = (read_features(file).variant("1L") for file in (old, new))
    np.testing.assert_allclose(now, 2 * then, rtol=1e-4, atol=1e-5)


def test_edits_to_a_reader_and_a_storage_helper_repeat_nothing(project):
    project.change(probing={"settings": ["shapes/cnn"]}, prompting={"settings": []})
    project.run("--until", "extract_features")
    for module in ("data/label_tables.py", "arrays.py"):
        add_code(project, f"frozencal/{module}")

    ran = project.run("--until", "extract_features").rules

    assert {"build_manifest", "train_cnn", "encode_part"} <= set(ran)
    assert "download_dataset" not in ran
    assert encoded_and_trained(project) == (0, 0)


def jobs_by_rule(project):
    return {job.rule: job for job in project.plan().jobs}


@pytest.mark.parametrize("rule", ["download_dataset", "train_cnn"])
def test_old_work_stands_in_only_for_the_code_that_first_ran_there(project, monkeypatch, rule):
    def adopted():
        jobs = jobs_by_rule(project)
        found = {
            "download_dataset": (project.folder / jobs["download_dataset"].output).exists(),
            "train_cnn": len(jobs["train_cnn"].arguments["state_dirs"]) == 2,
        }
        return {name for name in found if found[name]}

    monkeypatch.chdir(project.folder)
    upgrade.note_first_run()
    assert adopted() == {"download_dataset", "train_cnn"}

    edited = upgrade._current_code() | {rule: "edited"}
    monkeypatch.setattr(upgrade, "_current_code", lambda: edited)
    upgrade.note_first_run()
    assert adopted() == {"download_dataset", "train_cnn"} - {rule}


def test_cleaning_before_the_first_run_keeps_what_can_be_adopted(project, monkeypatch):
    def adoptable():
        patterns = ("datasets/*", "checkpoints/*/*/*", "weights/*", "shards/*")
        return sorted(f for each in patterns for f in project.folder.glob(f"results/cache/{each}"))

    before = adoptable()
    for plan in project.results().glob("plan*.json"):
        plan.unlink()
    monkeypatch.chdir(project.folder)

    clean_cache([project.plan()])

    assert adoptable() == before


def test_a_damaged_old_shard_is_dropped(project):
    [shard] = project.folder.glob("results/cache/shards/clip-*/augmented-seed1/*")
    [manifest] = project.folder.glob("results/cache/manifests/pets-*.parquet")
    keys = View("augmented", 2, 1).keys(pd.read_parquet(manifest)["hash"], 0)
    assert len(CachedRows(shard.parent, keys).missing()) == len(keys) - 12

    shard.write_bytes(shard.read_bytes()[:-3] + b"bad")

    assert len(CachedRows(shard.parent, keys).missing()) == len(keys)

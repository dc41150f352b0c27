import os
import shutil

import pytest

from frozencal.workflow.jobs import Job, Plan, RunSettings
from frozencal.workflow.results_folder import (
    drop_unchanged_models,
    keep_models,
    set_aside_unplanned,
)


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = [Job(rule, "mine", "", [], {}) for rule in ("describe_experiment", "pack_archive")]
    plan = Plan("mine", RunSettings(), [], jobs)
    plan.folder.mkdir(parents=True)
    return plan


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    return {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*") if f.is_file()}


def test_what_an_earlier_plan_made_is_set_aside_under_its_date(plan):
    for name in ("artifact.zip", "predictions.csv"):
        (plan.folder / name).write_text(name)
        os.utime(plan.folder / name, (1e9, 1e9))
    (plan.folder / "experiment.json").touch()

    moved = set_aside_unplanned(plan)

    assert {new.read_text() for new in moved.values()} == {"artifact.zip", "predictions.csv"}
    assert all(new.parent.name.startswith("2001-09-") for new in moved.values())
    assert not any(old.exists() for old in moved)


def test_only_models_that_changed_stay_aside_and_no_file_of_the_users_is_lost(plan):
    models = plan.folder / "models"
    outdated = {"refitted/head": "old", "refitted/notes": "a", "gone/head": "old", "todo": "b"}
    write(models, {"same/head": "head", "same/notes": "c", **outdated})

    kept = keep_models(plan)
    shutil.rmtree(models)
    write(models, {"same/head": "head", "refitted/head": "new"})
    moved = drop_unchanged_models(plan, kept)

    assert read(models) == {"same/head": "head", "same/notes": "c", "refitted/head": "new"}
    assert read(kept) == outdated
    assert {path.name for path in moved} == {"refitted", "gone", "todo"}


def test_a_run_that_never_got_to_the_models_leaves_nothing_aside(plan):
    write(plan.folder / "models", {"pets/head": "head", "todo": "a"})

    assert not drop_unchanged_models(plan, keep_models(plan))

    assert [entry.name for entry in plan.folder.iterdir()] == ["models"]
    assert read(plan.folder / "models") == {"pets/head": "head", "todo": "a"}

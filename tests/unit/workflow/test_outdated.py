import os

import pytest

from frozencal.files import Fingerprints, write_text
from frozencal.workflow.jobs import Job, Plan, RunSettings
from frozencal.workflow.results_folder import ResultsFolder, replacing, set_aside_unplanned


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


def export(model, head):
    with replacing(model):
        write_text(model / "head", head)


def test_a_replaced_model_is_kept_with_the_users_files_and_an_unchanged_one_is_not(plan):
    models = plan.folder / "models"
    write(models, {"same/head": "head", "same/notes": "a", "refitted/head": "old"})
    write(models, {"refitted/model.onnx": "b", "refitted/more/notes": "c"})
    folder = ResultsFolder(plan, Fingerprints())

    export(models / "same", "head")
    export(models / "refitted", "new")

    assert read(models) == {"same/head": "head", "same/notes": "a", "refitted/head": "new"}
    [(place, kept)] = folder.models_set_aside().items()
    assert place == models / "refitted"
    assert read(kept) == {"head": "old", "model.onnx": "b", "more/notes": "c"}


def test_a_failed_export_leaves_the_model_in_place_and_nothing_aside(plan):
    write(plan.folder / "models", {"pets/head": "head", "pets/notes": "a"})

    with pytest.raises(ZeroDivisionError), replacing(plan.folder / "models/pets"):
        raise ZeroDivisionError

    assert read(plan.folder) == {"models/pets/head": "head", "models/pets/notes": "a"}
    assert [entry.name for entry in plan.folder.iterdir()] == ["models"]

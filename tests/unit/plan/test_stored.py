import os

from frozencal.plan.jobs import Job
from frozencal.plan.stored import Plan


def test_what_an_earlier_plan_made_is_set_aside_under_its_date(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = [Job(rule, "mine", "", [], {}) for rule in ("describe_experiment", "pack_archive")]
    plan = Plan("mine", {}, [], jobs)
    plan.folder.mkdir(parents=True)
    for name in ("artifact.zip", "predictions.csv"):
        (plan.folder / name).write_text(name)
        os.utime(plan.folder / name, (1e9, 1e9))
    (plan.folder / "experiment.json").touch()

    moved = plan.set_aside_unplanned()

    assert {new.read_text() for new in moved.values()} == {"artifact.zip", "predictions.csv"}
    assert all(new.parent.name.startswith("2001-09-") for new in moved.values())
    assert not any(old.exists() for old in moved)

"""Exactly which jobs each kind of change reruns, with and without Snakemake's own records."""

import os
import shutil
import time
from contextlib import chdir

import pytest

from frozencal.workflow.live_runs import LiveRun
from tests.unit.backbones.tiny import write_tiny_checkpoint
from tests.workflow.harness import PUBLISHING, write_image

pytestmark = pytest.mark.xdist_group("finished")

PUBLISH = dict.fromkeys([*PUBLISHING, "label_images"], 1)
AFTER_SCORES = ("compare_study", "build_model", "test_model", "audit_data", "make_thumbnails")
ANALYSE = dict.fromkeys(["predict_study", "score_study", *AFTER_SCORES], 1)
BOTH_SCORED = dict.fromkeys(["score_study", *AFTER_SCORES], 2) | PUBLISH
AFTER_PROBES = {"select_probes": 1, "fit_probes": 1, **ANALYSE, **PUBLISH}
ALL_PROBES = {"probe_cell": 4, **AFTER_PROBES}
# Train, val and test, and damaged copies of the last two.
ALL_FEATURES = {"encode_part": 2, "extract_features": 5, **ALL_PROBES}


def edit(project, path, old, new):
    file = project.source(f"scripts/{path}")
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def add_code(project, path):
    """An edit to a module's functions that changes no result, though no key can tell."""
    file = project.source(f"scripts/{path}")
    assert "\n    return " in file.read_text()
    file.write_text(file.read_text().replace("\n    return ", "\n    pass\n    return "))


def touch_everything(project):
    project.source("Snakefile")
    later = time.time() + 5
    for folder in ("workflow_copy", "pets", "toys", "clip", "new"):
        for file in (project.folder / folder).rglob("*"):
            os.utime(file, (later, later))


def reword(project):
    edit(project, "frozencal/probing/sweep.py", '"""', '# A comment.\n"""Reworded. ')
    edit(project, "frozencal/workflow/features.py", '"""', '"""Reworded. ')


def reorder(project):
    lists = {"seeds": [2, 1], "methods": ["v1", "ce"], "learning_rates": ["1e-1", 0.03]}
    project.change(probing=lists | {"grids": {"v1": {"gamma": [3.0, 2]}}})


def fix_label(project):
    (project.folder / "pets/train/cat/00.png").rename(project.folder / "pets/train/dog/cat.png")


def move_data(project):
    (project.folder / "pets").rename(project.folder / "moved")
    project.change(datasets={"pets": {"folder": "moved"}})


CHANGES = {
    "nothing": (lambda p: None, {}),
    "every file touched": (touch_everything, {}),
    "comments and docstrings": (reword, {}),
    "an objective's sentence": (
        lambda p: edit(
            p, "frozencal/probing/objectives.py", 'Tensor:\n    """', 'Tensor:\n    """Reworded. '
        ),
        PUBLISH,
    ),
    "a cell's log line": (
        lambda p: edit(p, "frozencal/workflow/probing.py", " diverged, on ", " failed, on "),
        ALL_PROBES,
    ),
    "lists reordered": (reorder, {}),
    "experiment renamed": (lambda p: p.change(name="other"), PUBLISH),
    "device and memory": (lambda p: p.change(device="cpu", memory_mb=500), PUBLISH),
    "seed added": (
        lambda p: p.change(probing={"seeds": [0, 1, 2]}),
        {"probe_cell": 2, **AFTER_PROBES},
    ),
    "method added": (
        lambda p: p.change(probing={"methods": ["ce", "focal", "v1"]}),
        {"probe_cell": 2, **AFTER_PROBES},
    ),
    "variant added": (lambda p: p.change(probing={"variants": ["1L", "2L"]}), ALL_PROBES),
    "setting added": (
        lambda p: p.change(probing={"settings": ["pets/cnn", "toys/cnn"]}),
        ALL_FEATURES | {"extract_features": 4},  # its small val split is pooled with train
    ),
    "prompt seed added": (
        lambda p: p.change(prompting={"seeds": [1, 2]}),
        {"encode_part": 2, "extract_features": 2, "prompt_cell": 1, **ANALYSE, **PUBLISH},
    ),
    "one grid": (
        lambda p: p.change(probing={"grids": {"v1": {"tau": [2, 4]}}}),
        {"probe_cell": 2, **AFTER_PROBES},
    ),
    "one objective's code": (
        lambda p: edit(p, "frozencal/probing/objectives.py", "+ q.rival", "+ 2 * q.rival"),
        {"probe_cell": 2, **AFTER_PROBES},
    ),
    "an unused objective's code": (
        lambda p: edit(p, "frozencal/probing/objectives.py", "gamma / 2", "gamma / 3"),
        {},
    ),
    "sweep code": (lambda p: add_code(p, "frozencal/probing/sweep.py"), ALL_PROBES),
    "a figure": (lambda p: add_code(p, "frozencal/report/figures.py"), PUBLISH),
    "a reported metric": (
        lambda p: add_code(p, "frozencal/analysis/scoring.py"),
        BOTH_SCORED,
    ),
    "alpha": (
        lambda p: p.change(analysis={"alpha": 0.01}),
        BOTH_SCORED,
    ),
    "image added": (
        lambda p: write_image(p.folder / "pets/train/cat/new.png", 0, 777),
        {"build_manifest": 1, **ALL_FEATURES},
    ),
    "image replaced": (
        lambda p: write_image(p.folder / "pets/train/cat/00.png", 0, 777),
        {"build_manifest": 1, **ALL_FEATURES},
    ),
    "image removed": (
        lambda p: (p.folder / "pets/train/cat/00.png").unlink(),
        {"build_manifest": 1, **ALL_FEATURES},
    ),
    "label fixed": (fix_label, {"build_manifest": 1, **ALL_FEATURES}),
    "data moved": (move_data, {"build_manifest": 1, **PUBLISH}),
    "weights": (
        lambda p: write_tiny_checkpoint(p.folder / "tiny.safetensors", seed=1),
        {"store_weights": 1, **ALL_FEATURES},
    ),
    "preprocessing": (lambda p: p.change(backbones={"cnn": {"resize": "pad"}}), ALL_FEATURES),
}
# One change of each kind is also tried without Snakemake's own records.
ALSO_WITHOUT_RECORDS = {
    "nothing",
    "every file touched",
    "one grid",
    "sweep code",
    "alpha",
    "label fixed",
}
CELLS = {
    "seed added": ["ce/seed0", "v1/seed0"],
    "method added": ["focal/seed1", "focal/seed2"],
    "one grid": ["v1/seed1", "v1/seed2"],
    "one objective's code": ["v1/seed1", "v1/seed2"],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_reruns_exactly_what_it_touches(project, change):
    apply, expected = CHANGES[change]
    apply(project)

    planned = project.dry_run()

    assert dict(planned.rules) == expected
    if change in CELLS:
        assert planned.labels("probe_cell") == [f"pets/cnn/2L/{cell}" for cell in CELLS[change]]
    if change in ALSO_WITHOUT_RECORDS:
        shutil.rmtree(project.folder / ".snakemake")
        assert sorted(project.dry_run().jobs) == sorted(planned.jobs)


def test_a_config_changed_and_changed_back_gives_its_own_tables_without_training(project):
    original, tables = project.config, project.contents()

    project.change(probing={"methods": ["ce"]})
    assert "probe_cell" not in project.run().rules
    assert set(project.table("probing")["objective"]) == {"ce"}
    assert not (project.results() / "artifact.zip").exists()

    project.config = original
    shutil.rmtree(project.folder / ".snakemake")
    assert dict(project.run().rules) == PUBLISH
    assert project.contents() == tables


def test_only_new_images_are_encoded_and_test_labels_choose_nothing(project):
    def choices():
        columns = ["method", "variant", "seed", "params", "epoch", "val_ece"]
        return project.table("probing")[columns].to_dict("records")

    chosen, accuracy = choices(), project.table("probing")["accuracy"]
    reason = (project.results() / "models/pets/model.json").read_text().split('"reason"')[1][:400]
    test = project.folder / "pets/test"
    for old, new in [("cat", "swap"), ("dog", "cat"), ("swap", "dog")]:
        (test / old).rename(test / new)
    write_image(test / "eel/new.png", 2, 777)

    told = project.run().text

    assert "The test set changed (1 added, 20 relabelled)" in told
    assert "encoded 1 of 31" in project.log_of("encoded_parts/pets/cnn/plain-1of1")
    assert choices() == chosen
    assert reason in (project.results() / "models/pets/model.json").read_text()
    assert project.table("probing")["accuracy"].mean() < accuracy.mean() - 0.2


def test_a_damaged_cached_tensor_is_named_and_can_be_remade(project):
    [train] = project.folder.glob("results/cache/features/pets/cnn/train-*")
    whole = train.read_bytes()
    train.write_bytes(whole[:4000] + bytes(8192) + whole[4000 + 8192 :])
    project.change(probing={"seeds": [1, 2, 3], "methods": ["ce"]})

    failed = project.run("--until", "probe_cell", check=False)

    assert failed.status
    assert f"{train.name} is damaged" in failed.text
    train.unlink()
    project.run("--until", "probe_cell")
    assert train.read_bytes() == whole


def test_clean_removes_only_what_neither_a_plan_nor_published_results_rest_on(project):
    cells = project.folder / "results/cache/cells/pets/cnn/2L"
    stray = cells / "focal/seed1-000000000000.parquet"
    stray.parent.mkdir()
    stray.touch()
    original = project.config
    project.change(probing={"methods": ["ce"]})

    with chdir(project.folder):
        other = LiveRun()
        other.claim([], ["results/other/report.html"])
        assert "Another run is alive" in project.run("clean", check=False).text
        shutil.rmtree(other.folder)
    assert "Removed 1 cached" in project.run("clean").text

    assert not stray.parent.exists()
    project.config = original
    assert set(project.dry_run().rules) <= set(PUBLISH)

"""Two backbones race on a dataset with enough images for a sample, and on one without."""

import re
import zipfile

import pytest
from safetensors.torch import load_file, save_file

import frozencal
from frozencal.analysis.studies import read_experiment
from frozencal.arrays import read_arrays
from frozencal.errors import InputError
from tests.unit.backbones.tiny import write_tiny_checkpoint
from tests.workflow.harness import TINY_CNN, Project, write_class_folders

pytestmark = pytest.mark.xdist_group("race")


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("race")
    write_class_folders(folder / "many", sizes={"train": 140, "test": 10})
    write_class_folders(folder / "few", ("cat", "dog"), sizes={"train": 20, "test": 5})
    state = load_file(write_tiny_checkpoint(folder / "tiny.safetensors"))
    [first] = (weight for weight in state.values() if weight.ndim == 4 and weight.shape[1] == 3)
    first[:] = first.mean(1, keepdim=True)  # the classes differ only in colour
    save_file(state, folder / "blind.safetensors")
    config = {
        "name": "mine",
        "race": True,
        "archive_logits": True,
        "datasets": {name: {"folder": name, "find_relatives": False} for name in ("many", "few")},
        "backbones": {"blind": TINY_CNN | {"checkpoint": "blind.safetensors"}, "cnn": TINY_CNN},
        "probing": {
            "settings": ["many/blind", "many/cnn", "few/blind", "few/cnn"],
            "variants": ["1L"],
            "methods": ["lda"],
        },
        "analysis": {"resamples": 100, "calibrators": ["ts"]},
    }
    project = Project(folder, config)
    return project, project.run("all", "artifact", "--cores", "2")


def test_a_clear_loser_is_not_trained_and_a_runner_up_makes_no_model(raced):
    project, outcome = raced
    described = read_experiment(project.results() / "experiment.json")

    assert {study.id: "finalist" in study.files for study in described.studies} == {
        "many/cnn": True,
        "few/blind": False,
        "few/cnn": True,
    }
    assert set(project.table("summary")["study"]) == {"many/cnn", "few/blind", "few/cnn"}
    for name, code in {"many": "lost_on_sample", "few": "runner_up"}.items():
        why = described.datasets[name].warnings[-1]
        assert (why.code, why.fields["backbone"], why.fields["leader"]) == (code, "blind", "cnn")
        model = frozencal.load_model(project.results() / "models" / name)
        assert model.about.backbone.name == "cnn"
        assert model.rehearsed is not None
    rows = project.table("backbones").query("backbone == 'blind'").set_index("dataset")
    assert rows["outcome"].to_dict() == {"many": "lost_on_sample", "few": "runner_up"}
    assert rows["choice_nll"]["few"] == pytest.approx(why.fields["nll"])
    page = (project.results() / "report.html").read_text()
    assert "blind lost the race and was not trained: on a sample of 200 held-out" in page
    assert "No sample showed blind clearly behind, so it was trained too" in page
    assert "many/blind (skipped: another backbone leads)" in outcome.labels("fit_probes")


def test_a_loser_encodes_no_more_than_its_sample_and_the_winner_nothing_twice(raced):
    project, _ = raced
    shards = project.folder.glob("results/cache/shards/blind/**/*.safetensors")
    rows = [(file.parent.name, len(read_arrays(file, "shard")[0]["values"])) for file in shards]

    assert {view for view, _ in rows} == {"plain"}
    # The small dataset's first 20 cats are also the large one's.
    assert 200 + 30 <= sum(count for _, count in rows) <= 200 + 50
    log = project.log_of("encoded_parts/many/cnn/plain")
    assert int(re.search(r"encoded (\d+) of 420 images", log)[1]) <= 420 - 200


def test_no_mark_is_handed_on(raced):
    project, _ = raced
    linked = sorted((project.results() / "logits").glob("*/*"))
    assert [f"{f.parent.name}/{f.stem}" for f in linked] == ["few/blind", "few/cnn", "many/cnn"]
    assert not (project.results() / "features/many/blind").exists()
    studies = read_experiment(project.results() / "experiment.json").studies
    with zipfile.ZipFile(project.results() / "artifact.zip") as archive:
        for index, study in enumerate(studies):
            own = project.results() / f"logits/{study.id}.safetensors"
            assert archive.read(f"studies/{index:03d}/logits.safetensors") == own.read_bytes()


def test_a_rerun_has_nothing_to_do(raced):
    assert raced[0].dry_run().jobs == []


def test_a_misspelt_catch_stops_the_planning_of_a_dataset_that_has_been_read(raced):
    project = Project(raced[0].folder, raced[0].config)
    project.change(analysis={"catch": {"dgo": 0.9}})
    with pytest.raises(InputError, match=r'"dgo".*analysis\.catch'):
        project.plan()

"""What a finished run leaves: tables, models, labels and the archive."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import frozencal
from frozencal.analysis.archive import read_index, unpack_member
from frozencal.analysis.predictions import read_predictions
from frozencal.analysis.studies import read_experiment
from frozencal.calibrators import calibrator_from_card
from frozencal.features import read_features
from frozencal.heads import Run
from frozencal.spreadsheets import read_csv
from tests.workflow.harness import ROOT, Project, environment

pytestmark = pytest.mark.xdist_group("finished")


def jobs_of(project, rule):
    return [job for job in project.plan().jobs if job.rule == rule]


def test_a_run_ends_with_a_summary_and_the_promised_columns(finished):
    assert "results/mine/report.html" in finished.first_run.text
    assert "models/pets" in finished.first_run.text.rpartition("] done")[2]
    scores = {"seed", "eval_set", "accuracy", "ece", "nll", "brier", "dataset", "backbone"}
    probing, prompting = finished.table("probing"), finished.table("prompting")
    assert scores | {"variant", "method", "params", "epoch", "val_ece"} <= set(probing)
    assert scores | {"protocol", "classes", "held_out", "lambda1", "lambda2"} <= set(prompting)
    assert set(probing["method"]) == {"ce", "ce_ts", "v1", "v1_ts"}
    assert probing["accuracy"].min() > 0.6


def test_each_backbone_is_weighed_and_timed(finished):
    costs = read_experiment(finished.results() / "experiment.json").backbone_costs
    for job in jobs_of(finished, "store_weights"):
        assert costs[job.label].megabytes == (finished.folder / job.output).stat().st_size / 1e6
        assert costs[job.label].seconds_an_image > 0
    assert set(costs) == {"cnn", "clip"}


def test_no_job_that_trains_or_selects_has_test_features_upstream(finished):
    jobs = {job.output: job for job in finished.plan().jobs}

    def splits_seen(job):
        if job.rule == "extract_features":
            return set(job.arguments["selection"]["splits"])
        return set().union(*(splits_seen(jobs[path]) for path in job.inputs))

    for rule in ("probe_cell", "select_probes", "fit_probes", "prompt_cell"):
        for job in jobs_of(finished, rule):
            assert "train" in splits_seen(job)
            assert "test" not in splits_seen(job)
    assert all("test" in splits_seen(job) for job in jobs_of(finished, "predict_study"))


@pytest.mark.parametrize(("model", "study"), [("pets", "pets/cnn"), ("toys.prompt", "toys/clip")])
def test_a_model_moved_elsewhere_gives_the_workflows_probabilities(
    finished, tmp_path, model, study
):
    shutil.copytree(finished.results() / "models" / model, tmp_path / "model")
    card = json.loads((tmp_path / "model/model.json").read_text())
    [job] = [job for job in jobs_of(finished, "predict_study") if job.label.startswith(study)]
    [test] = [b for b in read_predictions(finished.folder / job.output)[0] if b.eval_set == "test"]
    logits = test.logits[test.runs.index(Run(**card["run"]))]
    expected = softmax(calibrator_from_card(card["calibrator"]).apply(logits), axis=1)
    folder = finished.folder / study.split("/")[0] / "test"
    script = (
        "import sys, numpy, frozencal;"
        "numpy.save('found.npy', frozencal.load_model('model').predict_proba(sys.argv[1]))"
    )

    subprocess.run(
        [sys.executable, "-c", script, folder],
        cwd=tmp_path,
        env=environment() | {"PYTHONPATH": str(ROOT / "scripts")},
        check=True,
    )

    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), expected, atol=1e-3)


def test_a_model_takes_files_pictures_and_features_alike(finished):
    model = frozencal.load_model(finished.results() / "models/pets")
    [job] = [j for j in jobs_of(finished, "extract_features") if j.label == "pets/cnn/test"]
    features = read_features(finished.folder / job.output).values
    first = finished.folder / "pets/test/cat/00.png"

    from_features = model.predict(features=features)

    assert model.classes == ["cat", "dog", "eel"]
    for given in (first, str(first), [Image.open(first).convert("RGBA")]):
        [row] = model.predict(given).to_dict("records")
        assert row["label"] == from_features["label"][0]
        assert row["confidence"] == pytest.approx(from_features["confidence"][0], abs=1e-4)
    with pytest.raises(frozencal.InputError, match=r"takes \[rows, 96\]"):
        model.predict(features=features[:, :5])
    with pytest.raises(frozencal.InputError, match="features="):
        model.predict(features)
    with pytest.raises(frozencal.InputError, match=r"has no model\.json"):
        frozencal.load_model(finished.folder / "pets")


def test_new_images_are_labelled_and_an_unreadable_one_abstains(finished):
    path = finished.results() / "predictions.csv"
    labels = read_csv(path).set_index("path")
    model = frozencal.load_model(finished.results() / "models/pets")

    expected = model.predict([finished.folder / "new" / name for name in labels.index[:3]])

    assert list(labels.index) == ["=0.png", "=1.png", "=2.png", "broken.jpg"]
    assert list(labels["label"][:3]) == list(expected["label"])
    assert list(labels["abstain"]) == [*expected["abstain"], True]
    assert labels["problem"]["broken.jpg"] == "not an image"
    assert '\n"=' not in path.read_text()


@pytest.mark.parametrize("name", [[], ["name=mine"]])
def test_a_rebuild_never_takes_the_place_of_the_original(project, name):
    before = (project.results() / "plan.json").read_bytes()

    planned = Project(project.folder).dry_run(
        "--config", "archive=results/mine/artifact.zip", *name
    )

    assert planned.labels("write_report") == ["mine.rebuilt"]
    assert (project.results() / "plan.json").read_bytes() == before


def test_the_archive_alone_rebuilds_every_table_and_figure(finished, tmp_path):
    reviewer = Project(tmp_path / "reviewer")
    reviewer.results("mine").mkdir(parents=True)
    archive = shutil.copy(finished.results() / "artifact.zip", reviewer.results("mine"))

    rebuilt = reviewer.run("--config", f"archive={archive}")

    assert (reviewer.results("mine") / "artifact.zip").exists()
    assert not {"extract_features", "probe_cell", "predict_study"} & set(rebuilt.rules)
    for part in ("tables", "figures"):
        assert reviewer.contents(part, "mine") == finished.contents(part)
    ours, theirs = (
        (each.results("mine") / "report.html").read_text() for each in (reviewer, finished)
    )
    assert "data:image/jpeg" in theirs
    assert "data:image/jpeg" not in ours
    assert ours.partition("</section>")[0] == theirs.partition("</section>")[0]


def test_logits_and_thumbnails_are_packed_only_on_request_and_the_model_never(project, tmp_path):
    def packed():
        with zipfile.ZipFile(project.results() / "artifact.zip") as archive:
            assert not [name for name in archive.namelist() if "model" in name or "head" in name]
            return {
                kind for kind in ("logits", "thumbnails") if kind in " ".join(archive.namelist())
            }

    assert packed() == set()
    project.change(archive_logits=True, archive_thumbnails=True)
    project.run("results/mine/artifact.zip")
    assert packed() == {"logits", "thumbnails"}


@pytest.mark.parametrize("unpacked", [True, False])
def test_an_archive_that_was_zipped_again_inside_a_folder_opens(finished, tmp_path, unpacked):
    original, folder = finished.results() / "artifact.zip", tmp_path / "sent/artifact"
    folder.mkdir(parents=True)
    (shutil.unpack_archive if unpacked else shutil.copy)(original, folder)
    (folder / "._SHA256SUMS").touch()  # as macOS leaves it
    again = shutil.make_archive(tmp_path / "again", "zip", folder.parent)

    experiment, checksums = read_index(again)

    assert (experiment, checksums) == read_index(original)
    member = "studies/000/results.safetensors"
    unpack_member(again, tmp_path / "out", member=member, checksum=checksums[member])
    assert (tmp_path / "out").read_bytes() == zipfile.Path(original, member).read_bytes()


def test_an_altered_archive_is_refused(finished, tmp_path):
    reviewer = Project(tmp_path / "reviewer")
    with (
        zipfile.ZipFile(finished.results() / "artifact.zip") as source,
        zipfile.ZipFile(reviewer.folder / "altered.zip", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name) + (b" " if "results" in name else b""))

    outcome = reviewer.run("--config", "archive=altered.zip", check=False)

    assert outcome.status == 1
    assert "results.safetensors fails its checksum" in outcome.text


def test_snakemakes_own_report_has_captions(project):
    project.run("--report", "snakemake_report.html")
    assert "opens with the decision" in (project.folder / "snakemake_report.html").read_text()

"""What planning makes of a dataset: its sizes, its key, and what it need not read again."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from frozencal.analysis.studies import Experiment, read_experiment
from frozencal.backbones.views import Preprocessing
from frozencal.config.loading import load_config
from frozencal.data import survey as surveying
from frozencal.data.manifest import RowSelection, read_manifest
from frozencal.features import read_features
from frozencal.files import Fingerprints
from frozencal.model.promise import Curve, find_threshold
from frozencal.workflow.data import plan_dataset, retry_downloads
from frozencal.workflow.experiment import plan_experiment
from frozencal.workflow.features import FeaturePlanner
from frozencal.workflow.jobs import Jobs
from frozencal.workflow.publishing import DescribeExperiment
from frozencal.workflow.worker import run_stage
from tests.unit.data.examples import refusal, write_folders, write_image
from tests.unit.data.miniatures_served import running_host, sends, serve_entry
from tests.warned import codes

pytestmark = pytest.mark.usefixtures("workdir")


def config_of(keys, name="mine", scored=False):
    backbone = "precomputed" if keys.keys() & {"features", "predictions"} else "resnet18"
    trained = "digits/resnet18" if scored else f"{name}/{backbone}"
    shift = {"test_on": {"digits": [name]}} if scored else {}
    return load_config(
        {"datasets": {name: keys}, "probing": {"settings": [trained]}, "shift": shift}
    )


def planned(keys, scored=False):
    return plan_dataset("mine", config_of(keys, scored=scored), Jobs(), Fingerprints())


def run(job):
    run_stage(job.rule, job.output, 1, job.arguments)
    return job.output


def test_given_splits_are_planned_at_their_real_sizes():
    sizes = {"train": 190, "val": 4, "test": 6}
    arrays = {f"{s}_x": np.random.default_rng(n).random((n, 3)) for s, n in sizes.items()}
    np.savez("f.npz", **arrays, **{f"{s}_y": np.arange(n) % 2 for s, n in sizes.items()})
    assert planned({"features": "f.npz"}).sizes == sizes
    assert planned({"features": "f.npz", "resplit": True}).sizes == {
        "train": 140,
        "val": 20,
        "test": 40,
    }


def write_splits(train, val, group_size=1):
    arrays = {}
    for split, rows in {"train": train, "val": val, "test": 20}.items():
        if rows:
            arrays[f"{split}_x"] = np.random.default_rng(len(split)).random((rows, 3))
            arrays[f"{split}_y"] = np.arange(rows) % 2
            arrays[f"{split}_group"] = [f"{split}{row // group_size}" for row in range(rows)]
    np.savez("f.npz", **arrays)


@pytest.mark.parametrize(
    ("sizes", "probing", "analysis", "uses_folds"),
    [
        ((300, 60), {}, {}, True),
        ((5000, 150), {}, {}, True),
        ((300, 160), {}, {}, False),
        ((300, 160, 4), {}, {}, True),
        ((300, 160), {}, {"target_error": 0.01}, True),
        ((300, 160), {}, {"assurance": 0.99}, True),
        ((300, 60), {}, {"target_error": 0.2}, False),
        ((300, 70), {}, {"assurance": None}, False),
        ((300, 60), {"validation": "split"}, {}, False),
        ((100, 60), {"seeds": [1]}, {}, False),  # one fold would be smaller still
        ((5000, 0), {}, {}, False),
        ((5000, 0), {}, {"target_error": 0.01}, True),
    ],
)
def test_a_val_split_too_small_for_the_target_joins_the_folds(sizes, probing, analysis, uses_folds):
    write_splits(*sizes)
    probing = probing | {"settings": ["mine/precomputed"], "methods": ["ce"]}
    datasets = {"mine": {"features": "f.npz", "find_relatives": False}}
    config = load_config({"datasets": datasets, "probing": probing, "analysis": analysis})
    (study,) = plan_experiment(config, Fingerprints()).studies
    assert study.study.folds == uses_folds
    manifest = run(study.trained.setting.dataset.manifest.job)
    outline = Experiment(
        name="mine", config=config.model_dump(exclude_none=True), studies=[study.study]
    )
    DescribeExperiment(outline=outline, manifests={"mine": manifest}, weights={}, logs=[]).run("e")
    warnings = read_experiment("e").datasets["mine"].warnings
    assert ("val_joins_folds" in codes(warnings)) == (uses_folds and sizes[1] > 0)


def test_the_smallest_val_split_that_is_kept_has_room_for_three_errors():
    for rows, is_kept in {150: False, 156: True}.items():
        write_splits(300, rows)
        assert planned({"features": "f.npz"}).prefers_folds != is_kept
        correct = ~np.isin(range(rows), [0, rows - 2, rows - 1])
        curve = Curve.of(np.linspace(1, 0.6, rows), correct, np.arange(rows))
        assert (find_threshold(curve, 0.05, 0.9) == 0.6) == is_kept


def test_predictions_are_planned_without_training_rows():
    np.savez("p.npz", logits=np.linspace(-3, 3, 40), y=np.arange(40) % 2)
    dataset = planned({"predictions": "p.npz"})
    assert (dataset.holds_predictions, dataset.width) == (True, 2)
    assert dataset.sizes == {"train": 0, "val": 20, "test": 20}


@pytest.mark.parametrize(
    ("folders", "keys", "scored"),
    [
        (["test/a", "test/b", "test/c"], {}, 63),
        (["val/a", "val/b", "val/c"], {}, 63),
        (["a", "b", "c"], {}, 63),
        (["a"], {}, 21),
        (["val/a", "test/a", "test/b"], {}, 42),
        (["train/a", "train/b", "test/a"], {}, 21),
        (["a", "b", "c"], {"test_only": False}, 12),
    ],
)
def test_a_dataset_that_is_only_scored_is_not_split_again(folders, keys, scored):
    write_folders(dict.fromkeys(folders, 21))
    dataset = planned({"folder": "photos", **keys}, scored=True)
    rows = read_manifest(run(dataset.manifest.job)).rows
    assert (rows["split"] == "test").sum() == scored
    assert dataset.sizes["test"] == pytest.approx(scored, abs=1)


def test_a_manifest_is_refused_if_files_were_removed_after_planning():
    write_folders({"a": 5, "b": 5, "c": 5})
    job = planned({"folder": "photos"}).manifest.job
    Path("photos/c").rename("c")
    assert "photos changed after" in refusal(run, job)
    assert not Path(job.output).exists()


def test_moving_the_data_keeps_the_key_and_swapping_its_tables_does_not():
    write_folders({"x": 4})
    for name, numbers in {"one": (0, 1), "two": (2, 3)}.items():
        Path(f"photos/{name}.csv").write_text("".join(f"x/00{n}.png,{n % 2}\n" for n in numbers))

    def key(folder, train, test):
        tables = {"train": f"{folder}/{train}.csv", "test": f"{folder}/{test}.csv"}
        return planned({"table": tables}).manifest.job.key

    before = key("photos", "one", "two")
    Path("photos").rename("moved")
    assert key("moved", "one", "two") == before != key("moved", "two", "one")


CHANGES = {
    "an image is rewritten": lambda: write_image("photos/a/000.png", content="other"),
    "an image is removed": lambda: Path("photos/a/000.png").unlink(),
    "a missing image appears": lambda: write_image("photos/b/late.png"),
    "a folder appears": lambda: write_image("photos/b/new/late.png"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    "source", [{"folder": "photos"}, {"table": "t.csv"}], ids=["folder", "table"]
)
def test_an_unchanged_source_is_not_read_again_and_a_changed_one_is(monkeypatch, source, change):
    monkeypatch.setattr(surveying, "CLOCK_TICK_NS", 0)
    write_folders({"a": 3, "b": 3})
    rows = [f"{label}/00{n}.png,{label}\n" for label in "ab" for n in range(3)]
    Path("t.csv").write_text("".join(["path,label\n", *rows, "late.png,b\n"]))
    Path("results/cache/fingerprints").mkdir(parents=True)
    keys, readings, survey = source | {"unreadable": "skip"}, [], surveying.survey
    monkeypatch.setattr(surveying, "survey", lambda *given: readings.append(1) or survey(*given))

    first = planned(keys)
    assert (planned(keys), len(readings)) == (first, 1)
    time.sleep(0.02)  # file dates come from a coarser clock
    CHANGES[change]()
    assert planned(keys).manifest.job.key != first.manifest.job.key


def test_a_source_written_within_the_clocks_tick_is_not_remembered():
    write_folders({"a": 3, "b": 3})
    planned({"folder": "photos"})
    assert not list(Path("results").rglob("survey-*"))


def test_a_split_file_that_failed_is_fetched_before_the_next_run(monkeypatch):
    def split_was_made():
        retry_downloads(config)
        jobs = Jobs()
        manifest = plan_dataset("dtd", config, jobs, Fingerprints()).manifest
        for job in jobs.upstream_of([manifest]):
            if not Path(job.output).exists():
                run(job)
        return bool(read_manifest(manifest).made_splits)

    with running_host(monkeypatch) as host:
        config = config_of(serve_entry("dtd", host, Path("data/dtd")), "dtd")
        working = dict(host.answers)
        for name in ("split_zhou_DescribableTextures.json", "dtd.zip"):
            host.add(name, sends(b"", status=404))
        assert split_was_made()
        host.answers = working
        time.sleep(0.02)
        assert not split_was_made()
        host.asked.clear()
        assert not split_was_made()
        assert host.asked == []


@pytest.mark.parametrize(
    ("size", "keys", "published", "expected"),
    [
        ((90, 30), {}, "crop", "pad"),
        ((30, 60), {}, "crop", "pad"),
        ((90, 30), {}, "squash", "squash"),
        ((90, 30), {"resize": "crop"}, "crop", "crop"),
        ((45, 30), {}, "crop", "crop"),
    ],
)
def test_long_pictures_are_seen_whole(size, keys, published, expected):
    write_folders({"a": 3, "b": 3})
    for path in Path("photos/a").iterdir():
        Image.open(path).resize(size).save(path)
    config = load_config(
        {
            "datasets": {"mine": {"folder": "photos"}},
            "backbones": {"resnet18": keys},
            "probing": {"settings": ["mine/resnet18"]},
        }
    )
    setting = FeaturePlanner(config, Jobs(), Fingerprints()).setting("mine/resnet18")
    own = Preprocessing(8, 8, "bilinear", (0, 0, 0), (1, 1, 1), published)
    assert own.with_options(setting.options).resize == expected
    warnings = read_manifest(run(setting.dataset.manifest.job)).warnings
    assert ("pictures_seen_whole" in [each.code for each in warnings]) == (size != (45, 30))


def test_a_scored_table_of_features_is_matched_by_its_columns_names():
    values = np.random.default_rng(0).random((20, 12), np.float32)
    table = pd.DataFrame(values).add_prefix("f").assign(label=np.arange(20) % 2)
    table.to_parquet("mine.parquet"), table.sort_index(axis=1).to_parquet("sorted.parquet")
    table.drop(columns="f3").to_parquet("short.parquet")
    config = load_config(
        {
            "datasets": {n: {"features": f"{n}.parquet"} for n in ("mine", "sorted", "short")},
            "probing": {"settings": ["mine/precomputed"]},
            "shift": {"test_on": {"mine": ["sorted", "short"]}},
        }
    )
    planner = FeaturePlanner(config, Jobs(), Fingerprints())

    def scored(name):
        setting, rows = planner.setting("mine/precomputed"), RowSelection(splits=["test"])
        return planner.features(setting, "test", rows, of=planner.dataset(name))

    run(planner.dataset("sorted").manifest.job)
    np.testing.assert_array_equal(read_features(run(scored("sorted").job)).values, values)
    assert 'short lacks the column "f3"' in refusal(scored, "short")

"""A dataset under `shift.test_on` is scored without versions of what is trained on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from frozencal.backbones.views import corrupt
from frozencal.config.loading import load_config
from frozencal.data.manifest import read_manifest
from frozencal.features import read_features
from frozencal.files import Fingerprints
from frozencal.workflow.analysis import scored_sets
from frozencal.workflow.features import FeaturePlanner
from frozencal.workflow.jobs import Jobs
from frozencal.workflow.worker import run_stage
from tests.related import cases, near_copies, scene
from tests.unit.data.examples import refusal
from tests.warned import codes, fields_of

pytestmark = pytest.mark.usefixtures("workdir")

TRAIN, TEST, NEW = range(60), range(60, 80), range(80, 120)


def plan(datasets, trained="mine", scored="other"):
    """The jobs, and the features of the shifted set."""
    label = f"{trained}/{'precomputed' if 'features' in datasets.get(scored, {}) else 'resnet18'}"
    shift = {"test_on": {trained: [scored]}}
    config = load_config({"datasets": datasets, "probing": {"settings": [label]}, "shift": shift})
    planner = FeaturePlanner(config, Jobs(), Fingerprints())
    return planner.jobs, scored_sets(planner, planner.setting(label))[scored]


def make(jobs, output):
    for job in jobs.upstream_of([output]):
        if not Path(job.output).exists():
            run_stage(job.rule, job.output, 1, job.arguments)
    return output


def scored_images(trained="mine", **keys):
    jobs, features = plan(
        {"mine": {"folder": "mine"}, "other": {"folder": "other", **keys}}, trained
    )
    return read_manifest(make(jobs, features.job.arguments["manifest"]))


def write(folder, numbers, change=lambda picture, random: picture, suffix=0):
    for number in numbers:
        random = np.random.default_rng(number)
        path = Path(folder, ["cat", "dog"][number % 2], f"{number + suffix}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        change(Image.fromarray(scene(random)), random).save(path)


def numbers_in(manifest):
    return sorted(int(Path(name).stem) % 1000 for name in manifest.rows["id"])


CHANGES = {
    "copied": lambda picture, random: picture,
    "cropped": lambda picture, random: Image.fromarray(
        [*near_copies(np.array(picture), random)][1]
    ),
    "turned": lambda picture, random: picture.rotate(90 * random.integers(1, 4), expand=True),
    "noisy": lambda picture, random: corrupt(picture, "noise", 4, random),
}


@pytest.mark.parametrize("change", CHANGES)
def test_versions_of_test_images_are_scored_and_those_of_training_images_are_not(change):
    write("mine/train", TRAIN), write("mine/test", TEST)
    write("other", TEST, CHANGES[change], suffix=1000)
    manifest = scored_images()
    assert (numbers_in(manifest), codes(manifest.warnings)) == ([*TEST], [])
    write("other", TRAIN, CHANGES[change], suffix=1000)
    manifest = scored_images()
    assert numbers_in(manifest) == [*TEST]
    assert fields_of(manifest.warnings, "learnt_rows_not_scored")["count"] == 60


def test_a_set_made_of_training_images_stops_and_its_key_goes_on():
    write("mine/train", TRAIN), write("mine/test", TEST)
    write("other", TRAIN[:30], CHANGES["noisy"])
    message = refusal(scored_images)
    assert "other cannot be used" in message
    assert "cat/0.png ~ train/cat/0.png" in message
    assert "`find_relatives: false`" in message
    assert numbers_in(scored_images(find_relatives=False)) == [*TRAIN[:30]]


def test_new_images_stay_though_they_have_the_names_of_training_images():
    write("mine/train", TRAIN), write("mine/test", TEST)
    write("other", NEW, suffix=-80)
    assert len(scored_images().rows) == 40


def test_feature_rows_are_matched_by_class_and_column_and_take_their_group_along():
    x, y, _ = cases([1] * 300, np.random.default_rng(0))
    table = pd.DataFrame(x).add_prefix("f").assign(label=np.array(["b", "c"])[y], id=range(300))
    mine = table[:200].assign(split=np.repeat(["train", "val", "test"], [120, 30, 50]))
    mine.loc[:9, "label"] = "a"
    mine.to_parquet("mine.parquet")
    other = table[100:].assign(group=[*range(199), 0])
    other.iloc[::2, :64] += 0.05
    other.sort_index(axis=1).to_parquet("other.parquet")
    features = read_features(
        make(*plan({n: {"features": f"{n}.parquet"} for n in ("mine", "other")}))
    )
    assert list(map(int, features.examples.ids)) == [*range(150, 299)]
    assert fields_of(features.warnings, "learnt_rows_not_scored")["count"] == 51


def test_a_catalogue_dataset_is_scored_as_published_and_a_users_is_searched_beside_one():
    write("mine", TRAIN)
    datasets = {"mine": {"folder": "mine"}}
    for pair, rule in {
        ("mine", "stl10"): "build_manifest",
        ("stl10", "mine"): "drop_learnt_rows",
    }.items():
        jobs, features = plan(datasets, *pair)
        assert jobs.by_output[features.job.arguments["manifest"]].rule == rule

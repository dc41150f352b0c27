"""A working folder left by either release repeats no download, encoding or CNN training.

Its datasets' archives and its hub cache are gone, so a download would fail.
"""

import itertools
import re
import shutil
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from frozencal.arrays import read_arrays, write_arrays
from frozencal.config.loading import load_config
from frozencal.features import read_features
from frozencal.migrations.cache import adopt_old_work, inherited_paths
from frozencal.workflow.targets import clean_cache
from tests.released.conftest import EXPERIMENTS, RELEASES, unpack
from tests.workflow.harness import Project

CACHE = Path("results/cache")
FIRST_STATE = CACHE / "checkpoints/shapes/cnn-873803700865"
FIRST_CNN_SHARDS = CACHE / "shards/cnn-c6bae8da10ce"


def config_of(folder, name):
    config = yaml.safe_load((folder / f"{name}.yaml").read_text())
    config["plugins"] = config.pop("objectives")
    # Neither release made damaged copies, so encoding them would be counted, yet repeat nothing.
    config.setdefault("analysis", {})["rehearse"] = False
    return config


def left_by(release, tmp_path):
    folder = unpack(tmp_path / "project", release)
    return Project(folder, config_of(folder, EXPERIMENTS[release]))


def encoded_and_trained(project):
    """Since the last call."""
    logs = "".join(log.read_text() for log in project.folder.glob("results/cache/logs/**/*.log"))
    shutil.rmtree(project.folder / CACHE / "logs")
    counts = re.findall(r"^encoded (\d+) of", logs, re.M)
    assert counts
    return sum(map(int, counts)), len(re.findall(r"^epoch \d+ of", logs, re.M))


def files_of(folder):
    files = (f for f in folder.glob("results/**/*") if "fingerprints" not in f.parts)
    return {file.relative_to(folder): file.read_bytes() for file in files if file.is_file()}


def cnn_features(project):
    [job] = (job for job in project.plan().jobs if job.label == "shapes/cnn/test")
    return read_features(project.folder / job.output).variant("1L")


@pytest.fixture
def features_then(released):
    return read_features(released / CACHE / "features/shapes/cnn/test-ed2b07d9d575.safetensors")


@pytest.mark.parametrize("release", RELEASES)
def test_each_config_that_ran_there_repeats_nothing_even_after_cleaning(
    release, tmp_path, features_then
):
    project, is_first = left_by(release, tmp_path), release == RELEASES[0]
    if not is_first:  # as its manual advised, so that only its own copies are left
        shutil.rmtree(project.folder / FIRST_STATE)
        shutil.rmtree(project.folder / FIRST_CNN_SHARDS)
    before = files_of(project.folder)
    project.dry_run()
    assert files_of(project.folder) == before
    then = {table: project.table(table) for table in ("probing", "prompting")}

    ran = project.run().rules

    assert "download_dataset" not in ran
    # 0.1.0 encoded the 12 shots only as augmented views.
    assert encoded_and_trained(project) == (12 if is_first else 0, 0)
    np.testing.assert_array_equal(cnn_features(project), features_then.variant("1L"))
    for name, table in then.items():
        both = table.merge(project.table(name), on=["dataset", "method", "seed", "eval_set"])
        assert len(both) == len(table)
        np.testing.assert_allclose(both["nll_y"], both["nll_x"], atol=1e-4)

    project.run("clean")
    assert not (project.folder / CACHE / "probes/shapes/cnn-e5cbb3718f1a.safetensors").exists()
    project.config = config_of(project.folder, "earlier")
    if not is_first:
        later = config_of(project.folder, "before_newer")
        tiles, published = later["datasets"]["tiles"], later["backbones"]["published"]
        project.change(datasets={"tiles": tiles}, backbones={"published": published})
        project.change(probing={"settings": ["pets/clip", "tiles/published"]})
    project.run("--until", "extract_features")

    assert encoded_and_trained(project) == (0, 0)


def test_an_edit_that_changes_the_features_adopts_no_shard(tmp_path, features_then):
    project = left_by("51b046b", tmp_path)
    file = project.source("scripts/frozencal/backbones/encoder.py")
    file.write_text(file.read_text().replace("return final.float()", "return 2 * final.float()"))
    project.change(probing={"settings": ["shapes/cnn"]}, prompting={"settings": []})

    project.run("--until", "extract_features")

    assert encoded_and_trained(project) == (90, 0)
    new = max(project.folder.glob("results/cache/features/shapes/cnn/test-*"), key=changed_at)
    now, then = read_features(new).variant("1L"), features_then.variant("1L")
    np.testing.assert_allclose(now, 2 * then, rtol=1e-4, atol=1e-5)


def changed_at(file):
    return file.stat().st_mtime


# The step alone, in this process.


def plain(config):
    return load_config(config).model_dump(exclude_none=True)


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """In the later release's folder, with a config that asks for every kind of old work there."""
    project = left_by("51b046b", tmp_path)
    project.change(probing={"settings": ["shapes/cnn", "tiles/published"]})
    monkeypatch.chdir(project.folder)
    plan = project.plan()
    jobs = {(job.rule, job.label): job for job in plan.jobs}
    config = plain(project.config)
    return SimpleNamespace(
        jobs=jobs, config=config, adopt=lambda: adopt_old_work(config, plan.jobs)
    )


def costly_files():
    folders = {"datasets", "weights", "checkpoints", "shards"}
    return {file: held for file, held in files_of(Path()).items() if file.parts[2] in folders}


class KilledError(BaseException):
    pass


def test_a_kill_at_any_step_loses_nothing(planned, tmp_path, monkeypatch):
    shutil.copytree("results", tmp_path / "before")
    planned.adopt()
    whole = costly_files()
    shutil.rmtree("results")
    shutil.copytree(tmp_path / "before", "results")

    def killed_after_one_change(change):
        def changing(path, *arguments, **options):
            is_change = path.exists() and not (change is unlink and path.suffix == ".partial")
            change(path, *arguments, **options)
            if is_change:
                raise KilledError

        return changing

    unlink = Path.unlink
    with monkeypatch.context() as patch:
        for name in ("rename", "unlink"):
            patch.setattr(Path, name, killed_after_one_change(getattr(Path, name)))
        for kills in itertools.count():  # noqa: B007
            with suppress(KilledError):
                planned.adopt()
                break

    assert kills > 8
    assert costly_files() == whole
    clean_cache([])
    kept = costly_files()
    assert {file.parent for file in whole.keys() - kept.keys()} == {CACHE / "checkpoints/shapes"}


def test_cleaning_frees_old_work_once_its_list_is_deleted(planned):
    planned.adopt()
    for plan in Path("results").glob("*/plan*.json"):
        plan.unlink()
    shutil.rmtree(CACHE / "inherited")

    planned.adopt()
    clean_cache([])

    assert not costly_files()


def test_a_new_folder_inherits_nothing_from_its_own_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adopt_old_work({}, [])
    write_arrays(CACHE / "weights/net-0123456789ab.safetensors", "weights", {}, {})

    adopt_old_work({}, [])

    assert not inherited_paths()


def job(rule, label, output, **arguments):
    return SimpleNamespace(rule=rule, label=label, output=output, arguments=arguments)


def test_the_furthest_state_is_adopted_and_only_by_the_code_that_first_asks(planned):
    [first] = FIRST_STATE.iterdir()
    arrays, metadata = read_arrays(first, "training state")
    write_arrays(first, "training state", arrays, metadata | {"done": 9})

    for place in ("today", "edited"):
        adopt_old_work(planned.config, [job("train_cnn", "shapes/cnn", "", state_dir=place)])

    assert read_arrays(Path("today", first.name), "training state")[1]["done"] == 9
    assert not Path("edited").exists()


def test_a_damaged_old_shard_is_dropped(planned):
    damaged, *sound = sorted(FIRST_CNN_SHARDS.glob("plain/*"))
    damaged.write_bytes(damaged.read_bytes()[:-3] + b"bad")

    planned.adopt()

    adopted = CACHE.glob(f"shards/cnn/*/{FIRST_CNN_SHARDS.name}/plain/*")
    assert sorted(file.name for file in adopted) == [file.name for file in sound]


# The keys below are those of each release's own plans.


@pytest.mark.parametrize(
    ("weights", "miniature"), [("f9abd0eb392a", "48e9480dde33"), ("73dd6203ef0b", "a85c9f2c5654")]
)
def test_the_demos_weights_and_miniature_are_found(weights, miniature, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = {"library": "timm", "model": "resnet18.a1_in1k", "architecture": {}}
    write_arrays(CACHE / f"weights/resnet18-{weights}.safetensors", "weights", {}, stored)
    (folder := CACHE / f"miniatures/miniature_clip-{miniature}").mkdir(parents=True)
    (folder / "open_clip_config.json").touch()
    jobs = [job("store_weights", "resnet18", "a"), job("train_miniature", "miniature_clip", "b")]

    changed = plain({})
    changed["backbones"]["resnet18"]["revision"] = "another"
    adopt_old_work(changed, jobs)
    assert not Path("a").exists()
    assert not Path("b").exists()

    adopt_old_work(plain({}), jobs)
    assert Path("a").is_file()
    assert Path("b/open_clip_config.json").is_file()


def test_weights_that_the_releases_misread_are_not_adopted(planned):
    [file] = CACHE.glob("weights/published-*")
    arrays, metadata = read_arrays(file, "weights")
    metadata["architecture"]["vision_cfg"]["timm_model_name"] = "swin_base_patch4_window7_224"
    write_arrays(file, "weights", arrays, metadata)

    planned.adopt()

    assert not Path(planned.jobs["store_weights", "published"].output).exists()
    assert Path(planned.jobs["download_dataset", "tiles"].output).exists()


@pytest.mark.parametrize("key", ["cdc23ac96af0", "894c4c540d65"])
@pytest.mark.parametrize("split_came_later", [False, True])
def test_a_download_is_adopted_unless_its_split_file_came_later(
    key, split_came_later, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config = plain({})
    [split] = (Path(f["name"]) for f in config["datasets"]["dtd"]["files"] if f.get("optional"))
    split.touch()
    (mark := CACHE / f"datasets/dtd-{key}/.frozencal-unpacked").parent.mkdir(parents=True)
    mark.touch()
    while split_came_later and split.stat().st_ctime <= mark.stat().st_ctime:
        split.touch()

    adopt_old_work(config, [job("download_dataset", "dtd", "today", archives=".")])

    assert Path("today").exists() != split_came_later
